"""Cone data out of CVXPY. Nothing else in the package leans on how CVXPY lays those out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.solvers.exact.translation import Translation
from mtml_convex.solvers.export.program import ConeProgram, Cones, Readout


def translated_program(translation: Translation) -> tuple[ConeProgram, dict[str, Readout]]:
    """A problem as a cone program, and how to read each of its free variables."""
    problem, items = translation.model.problem, translation.model.items
    flat = {name: cp.hstack([cp.vec(item, order="C") for item in items[name]]) for name in problem.free}
    program, readouts = cone_program(translation.cvxpy, flat)
    shapes = {name: variable.shape(problem.tasks) for name, variable in problem.free.items()}
    return program, {name: replace(readout, shape=shapes[name]) for name, readout in readouts.items()}


def cone_program(problem: cp.Problem, named: Mapping[str, cp.Expression]) -> tuple[ConeProgram, dict[str, Readout]]:
    """A minimisation as a cone program, and how to read each affine expression of `named` off its variables.

    CVXPY reorders and packs variables. So the expressions are compiled along with the problem, as one last
    equality, whose rows are then taken out again: they say where everything went.
    """
    if not isinstance(problem.objective, cp.Minimize) or problem.is_mixed_integer():
        raise UnsupportedError("Only a minimisation over continuous variables can be exported.")
    # The leading 1 shows with which sign CVXPY writes the equality.
    probe = cp.hstack([np.ones(1), *(cp.vec(expression, order="C") for expression in named.values())])
    probed = cp.Problem(problem.objective, [*problem.constraints, cp.constraints.Zero(probe)])
    # Without this option, squares go to a matrix P that no cone format holds.
    data, _, inverse = probed.get_problem_data(cp.SCS, solver_opts={"use_quad_obj": False})
    cones = _cones(data["dims"], probe.size)
    _check_layout(data, cones, probe.size)

    A, b = sparse.csr_array(-data["A"]), data["b"]  # CVXPY means b − A x ∈ K
    A.eliminate_zeros()
    is_probe = np.zeros(len(b), dtype=bool)
    is_probe[cones.zero : cones.zero + probe.size] = True
    sign = b[cones.zero]
    probe_A, probe_b, A, b = sign * A[is_probe], sign * b[is_probe], A[~is_probe], b[~is_probe]
    # Readers refuse a variable that appears nowhere. Any value suits it, so it is read back as 0.
    used = (np.bincount(A.indices, minlength=A.shape[1]) > 0) | (data["c"] != 0)
    if not used.all():
        A, probe_A = A[:, used], probe_A[:, used]

    scale = np.ones(len(b))
    _, row, column = cones.matrix_entries().T
    scale[cones.rows()["semidefinite"]] = np.where(row == column, 1.0, np.sqrt(2))
    A.data /= np.repeat(scale, np.diff(A.indptr))
    A.sort_indices()
    program = ConeProgram(data["c"][used], float(inverse[-1]["offset"]), A, b / scale, cones)

    readouts, start = {}, 1
    for name, expression in named.items():
        rows = slice(start, start + expression.size)
        readouts[name], start = Readout(expression.shape, probe_A[rows], probe_b[rows]), rows.stop
    return program.without_scalar_matrices(), readouts


def _cones(dims: Any, probe_rows: int) -> Cones:
    return Cones(
        zero=int(dims.zero) - probe_rows,
        nonnegative=int(dims.nonneg),
        second_order=tuple(map(int, dims.soc)),
        semidefinite=tuple(map(int, dims.psd)),
        exponential=int(dims.exp),
        power=tuple(map(float, dims.p3d)),
    )


def _check_layout(data: dict[str, Any], cones: Cones, probe_rows: int) -> None:
    equalities = [c for c in data["param_prob"].constraints if isinstance(c, cp.constraints.Zero)]
    as_expected = (
        data.get("P") is None
        and equalities[-1].size == probe_rows
        and abs(data["b"][cones.zero]) == 1
        and cones.rows()["power"].stop + probe_rows == len(data["b"])
    )
    if not as_expected:
        raise UnsupportedError(
            f"CVXPY {cp.__version__} lays out its cone data in a way that this release does not know. "
            "Export a .py script, or install CVXPY 1.9."
        )
    if not all(np.isfinite(part).all() for part in (data["A"].data, data["b"], data["c"])):
        raise ValueError("The problem's coefficients must be finite; some overflowed. Standardise the features.")
