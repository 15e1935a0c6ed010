"""Cone data out of CVXPY. Nothing else in the package leans on how CVXPY lays those out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.solvers.exact.translation import Translation
from mtml_convex.solvers.export.names import Labels, Words, part, words
from mtml_convex.solvers.export.program import ConeProgram, Cones, Readout


def translated_program(translation: Translation, quadratic: bool = False) -> tuple[ConeProgram, dict[str, Readout]]:
    """A problem as a cone program, and how to read each of its free variables."""
    model, problem = translation.model, translation.model.problem
    flat = {name: cp.hstack([cp.vec(item, order="C") for item in model.items[name]]) for name in problem.free}
    owners = {constraint.id: name for name, own in model.named.items() for constraint in own}
    program, readouts = cone_program(translation.cvxpy, flat, quadratic, owners)
    columns = program.named.columns.copy()
    for name, variable in problem.free.items():
        readouts[name] = replace(readouts[name], shape=variable.shape(problem.tasks))
        _label_entries(columns, variable, problem.tasks, readouts[name])
    return replace(program, labels=replace(program.named, columns=columns)), readouts


def _label_entries(columns: Words, variable: Variable, tasks: Tasks, readout: Readout) -> None:
    """Call each of the file's variables after the first entry that it alone makes, by task and features."""
    features = [part(name, place) for place, name in enumerate(tasks.feature_names or range(tasks.n_features))]
    matrix = readout.matrix
    for entry in np.flatnonzero(np.diff(matrix.indptr) == 1)[::-1]:
        index = [int(place) for place in np.unravel_index(entry, readout.shape)]
        task = [part(tasks.names[index[0]], index.pop(0))] if variable.per_task else []
        within = [features[place] for place in dict.fromkeys(index)] if variable.is_matrix else map(str, index)
        columns[matrix.indices[matrix.indptr[entry]]] = ".".join([variable.name, *task, *within])


def cone_program(
    problem: cp.Problem,
    named: Mapping[str, cp.Expression],
    quadratic: bool = False,
    owners: Mapping[int, str] | None = None,
) -> tuple[ConeProgram, dict[str, Readout]]:
    """A minimisation as a cone program, and how to read each affine expression of `named` off its variables.

    CVXPY reorders and packs variables. So the expressions are compiled along with the problem, as one last
    equality, whose rows are then taken out again: they say where everything went.

    With `quadratic`, squares in the objective stay there. `owners` names some constraints, by their ids.
    """
    if not isinstance(problem.objective, cp.Minimize) or problem.is_mixed_integer():
        raise UnsupportedError("Only a minimisation over continuous variables can be exported.")
    # The leading 1 shows with which sign CVXPY writes the equality.
    probe = cp.hstack([np.ones(1), *(cp.vec(expression, order="C") for expression in named.values())])
    probed = cp.Problem(problem.objective, [*problem.constraints, cp.constraints.Zero(probe)])
    data, _, inverse = probed.get_problem_data(cp.SCS, solver_opts={"use_quad_obj": quadratic})
    cones = _cones(data["dims"], probe.size)
    _check_layout(data, cones, probe.size, quadratic)

    A, b = sparse.csr_array(-data["A"]), data["b"]  # CVXPY means b − A x ∈ K
    A.eliminate_zeros()
    is_probe = np.zeros(len(b), dtype=bool)
    is_probe[cones.zero : cones.zero + probe.size] = True
    sign = b[cones.zero]
    probe_A, probe_b, A, b = sign * A[is_probe], sign * b[is_probe], A[~is_probe], b[~is_probe]
    # Readers refuse a variable that appears nowhere. Any value suits it, so it is read back as 0.
    used = (np.bincount(A.indices, minlength=A.shape[1]) > 0) | (data["c"] != 0)
    P = sparse.csr_array(data.get("P", (len(used), len(used))))
    P.eliminate_zeros()
    used[P.indices] = True
    if not used.all():
        A, probe_A = A[:, used], probe_A[:, used]

    scale = np.ones(len(b))
    _, row, column = cones.matrix_entries().T
    scale[cones.rows()["semidefinite"]] = np.where(row == column, 1.0, np.sqrt(2))
    A.data /= np.repeat(scale, np.diff(A.indptr))
    A.sort_indices()
    columns, rows = _labels(problem, data["param_prob"], inverse, owners or {})
    labels = Labels(columns[used], rows[~is_probe], frozenset((owners or {}).values()))
    offset = float(inverse[-1]["offset"])
    program = ConeProgram(data["c"][used], offset, A, b / scale, cones, P[used][:, used] if P.nnz else None, labels)

    readouts, start = {}, 1
    for name, expression in named.items():
        own = slice(start, start + expression.size)
        readouts[name], start = Readout(expression.shape, probe_A[own], probe_b[own]), own.stop
    return program.without_scalar_matrices(), readouts


def _labels(problem: cp.Problem, compiled: Any, steps: list[Any], owners: Mapping[int, str]) -> tuple[Words, Words]:
    """For the variables and the rows. A row without an owner is called after the variable that it brings in."""
    given = {leaf.id: leaf.name() for leaf in problem.variables()}
    leaves = sorted(compiled.variables, key=lambda leaf: compiled.var_id_to_col[leaf.id])
    columns = np.repeat(words(given.get(leaf.id, "auxiliary") for leaf in leaves), [leaf.size for leaf in leaves])
    known = {c.id: given[max(leaf.id for leaf in c.variables())] + ".row" for c in problem.constraints if c.variables()}
    known.update(owners)
    for step in steps:  # some give a constraint a new id
        known |= {new: known[old] for old, new in getattr(step, "cons_id_map", {}).items() if old in known}
    labels = (known.get(constraint.id, "auxiliary.row") for constraint in compiled.constraints)
    return columns, np.repeat(words(labels), [constraint.size for constraint in compiled.constraints])


def _cones(dims: Any, probe_rows: int) -> Cones:
    return Cones(
        zero=int(dims.zero) - probe_rows,
        nonnegative=int(dims.nonneg),
        second_order=tuple(map(int, dims.soc)),
        semidefinite=tuple(map(int, dims.psd)),
        exponential=int(dims.exp),
        power=tuple(map(float, dims.p3d)),
    )


def _check_layout(data: dict[str, Any], cones: Cones, probe_rows: int, quadratic: bool) -> None:
    equalities = [c for c in data["param_prob"].constraints if isinstance(c, cp.constraints.Zero)]
    as_expected = (
        (quadratic or data.get("P") is None)
        and sum(c.size for c in data["param_prob"].constraints) == len(data["b"])
        and equalities[-1].size == probe_rows
        and abs(data["b"][cones.zero]) == 1
        and cones.rows()["power"].stop + probe_rows == len(data["b"])
    )
    if not as_expected:
        raise UnsupportedError(
            f"CVXPY {cp.__version__} lays out its cone data in a way that this release does not know. "
            "Export a .py script, or install CVXPY 1.9."
        )
    numbers = (data["b"], data["c"], *(data[key].data for key in "AP" if key in data))
    if not all(np.isfinite(array).all() for array in numbers):
        raise ValueError("The problem's coefficients must be finite; some overflowed. Standardise the features.")
