"""The canonical form as a CVXPY problem, and the way back to named values and multipliers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Literal, TypeAlias, cast

import cvxpy as cp
import numpy as np

from mtml_convex.formulations.atoms.indicators import as_multiplier, terms_of
from mtml_convex.formulations.errors import warn
from mtml_convex.formulations.hierarchy import Hierarchy
from mtml_convex.formulations.metrics.expressions import MatrixInequality
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.problem import Problem, check_problem
from mtml_convex.formulations.program import Program, lower
from mtml_convex.formulations.term import ScalarConstraint
from mtml_convex.solvers.core.domains import confinement
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.dispatch.table import solver_for
from mtml_convex.solvers.exact.cvxpy_internals import set_value
from mtml_convex.solvers.exact.duality.derivation import Dual, maximisation
from mtml_convex.solvers.exact.model import Model
from mtml_convex.solvers.exact.scope import Scope
from mtml_convex.solvers.exact.size import MEMORY_LIMIT, estimate
from mtml_convex.solvers.exact.summands import as_total, as_vector, has_form, weighted_values
from mtml_convex.solvers.exact.triangle import diagonal
from mtml_convex.solvers.exact.working_set import WorkingSet, as_working_set

#: Whether phase one holds the equalities while it seeks slack in the other constraints, or may miss them too.
PhaseOne: TypeAlias = Literal["equalities held", "equalities too"]
_ENOUGH_SLACK = 0.1  # as a share of each bound


@dataclass(frozen=True, eq=False)
class Translation:
    """`cvxpy` has the problem's optimum; on a working set, one that is no higher."""

    cvxpy: cp.Problem
    model: Model

    @property
    def variables(self) -> dict[str, cp.Expression | list[cp.Expression]]:
        """Each free variable's expression, or a list of one per task or group."""
        items = self.model.items
        return {
            name: items[name] if one.is_stacked else items[name][0] for name, one in self.model.problem.free.items()
        }

    @property
    def leaves(self) -> dict[str, cp.Variable]:
        """The CVXPY variables, by name, that `variables` are made of."""
        items = (item for name in self.variables for item in self.model.items[name])
        return {leaf.name(): leaf for item in items for leaf in item.variables()}

    @property
    def approximations(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.model.approximations))

    def values(self, leaves: Mapping[str, Floats] | None = None) -> dict[str, Floats]:
        """The free variables, not projected, from the last solve or from given values of `leaves`."""
        used = {leaf.name() for leaf in self.cvxpy.variables()}
        for name, leaf in self.leaves.items():
            if name not in used:  # its only terms have weight zero
                set_value(leaf, np.zeros(leaf.shape))
            elif leaves is not None:
                set_value(leaf, checks.finite_array(name, leaves[name], leaf.shape))
            elif leaf.value is None:
                raise ValueError(f"The CVXPY variable {name!r} has no value. Solve the problem first.")
        return {name: self.model.value_of(variable) for name, variable in self.model.problem.free.items()}

    def multipliers(self) -> dict[str, object]:
        """The last solve's duals, as the certificate takes them; none if the solver gave none."""
        if any(constraint.dual_value is None for constraint in self.cvxpy.constraints):
            return {}
        return {name: read() for name, read in self.model.readers.items()}


def to_cvxpy(problem: Problem | Dual, *, memory_limit: float = MEMORY_LIMIT) -> cp.Problem:
    """The problem as an ordinary `cvxpy.Problem`, to read, change or solve.

    Its `var_dict` has a shared variable under its own name, such as "M0", and a stack under "M[0]", "M[1]" and so on,
    in the order of the tasks or groups. Name a solver when you solve it, and project the matrices before use.

    Args:
        problem: A convex problem, or a `Dual`. That gives a maximisation, whose multipliers have the names of their
            terms and constraints.
        memory_limit: In gigabytes. A model that would need more raises `TooLargeError` before it is built.

    Returns:
        A CVXPY problem with the same optimum.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> problem = F.mt_lmnn(mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)[0])
        >>> mc.to_cvxpy(problem).var_dict["M[1]"].shape
        (3, 3)
    """
    if isinstance(problem, Dual):
        return maximisation(problem, checks.number("memory_limit", memory_limit, above=0))
    translation = translate(problem, memory_limit=checks.number("memory_limit", memory_limit, above=0))
    for note in translation.approximations:
        warn(note, UserWarning)
    return translation.cvxpy


def translate(
    problem: Problem,
    working_set: WorkingSet | Multipliers | None = None,
    *,
    memory_limit: float = MEMORY_LIMIT,
    subgradients: bool = False,
    entropy_cones: bool = False,
    units: Floats | None = None,
    phase_one: PhaseOne | None = None,
) -> Translation:
    """Build the model.

    Args:
        problem: A convex problem, or its canonical form.
        working_set: The comparisons to keep, as a `WorkingSet` or as multipliers that list them.
        memory_limit: Gigabytes, beyond which nothing is built.
        subgradients: As in `Model`.
        entropy_cones: As in `Model`.
        units: The features' scales, for `Model`.
        phase_one: In place of the objective, minimise the largest violation of the constraints. A negative optimum
            gives a strictly feasible point, and the duals of a positive one prove that no point is feasible.
    """
    program = translatable(problem)
    chosen = as_working_set(program, working_set)
    size = estimate(program, chosen)
    size.check(size.gigabytes(), memory_limit)
    model = Model(program, chosen, subgradients=subgradients, entropy_cones=entropy_cones, units=units)
    violation = model.leaf("violation") if phase_one else None
    for constraint in program.open_constraints.values():
        if isinstance(constraint, ScalarConstraint):
            is_held = constraint.sense == "==" and phase_one == "equalities held"
            _require_scalar_constraint(model, constraint, None if is_held else violation)
        else:
            _require_matrix_inequality(model, cast(MatrixInequality, constraint), violation)
    if violation is not None:
        return Translation(cp.Problem(cp.Minimize(violation), [*model.constraints, violation >= -_ENOUGH_SLACK]), model)
    objective = as_total([part for atom in program.terms.values() for part in weighted_values(model, atom)])
    return Translation(cp.Problem(cp.Minimize(objective), model.constraints), model)


def _require_scalar_constraint(model: Model, constraint: ScalarConstraint, violation: cp.Expression | None) -> None:
    bounds = constraint.bounds(model.tasks)
    values = [weighted_values(model, atom) for atom in terms_of(constraint)]
    if constraint.is_total:
        values = [[as_total([part for parts in values for part in parts])]]
    excess = constraint.sign * (reduce(add, map(as_vector, values)) - bounds)
    sizes = np.where(bounds != 0, np.abs(bounds), 1.0)
    row_units = np.ones_like(sizes)
    if model.units is not None:  # a bound in the features' own units may be far below the solver's tolerance
        row_units = np.minimum(sizes, 1.0)
        excess = cp.multiply(1 / row_units, excess)
    if violation is None:
        sides = [model.require(excess == 0 if constraint.sense == "==" else excess <= 0)]
    else:
        allowed = violation * (sizes / row_units)
        sides = [model.require(sign * excess <= allowed) for sign in ((1, -1) if constraint.sense == "==" else (1,))]
    model.named[constraint.name] = sides[:1]
    model.readers[constraint.name] = lambda: as_multiplier(
        constraint, (np.ravel(sides[0].dual_value) - sum(np.ravel(side.dual_value) for side in sides[1:])) / row_units
    )


def _require_matrix_inequality(model: Model, constraint: MatrixInequality, violation: cp.Expression | None) -> None:
    name = constraint.name
    order = model.tasks.n_features
    constant = constraint.slack.at_zero(model.tasks)
    slacks = Scope(model, name).each(constraint.slack)
    if violation is not None:
        slacks = [slack + violation * (np.abs(constant).max() or 1.0) * np.eye(order) for slack in slacks]
    first = len(model.constraints)
    if constraint.slack.is_diagonal(model.tasks):
        model.readers[name] = model.require_diagonals([diagonal(slack) for slack in slacks], constant.shape)
    else:
        units = np.ones((order, order)) if model.units is None else model.units
        cones = [model.require(cp.multiply(units, slack) >> 0) for slack in slacks]
        model.readers[name] = lambda: np.reshape([cone.dual_value * units for cone in cones], constant.shape)
    model.named[name] = model.constraints[first:]


def translatable(problem: Problem) -> Program:
    """The canonical form, if the problem is convex and each atom that matters has a CVXPY form."""
    if isinstance(problem, Hierarchy):
        raise TypeError(
            "HMML is a problem for each node of its tree, each posed on the answer above it, and not one Problem. "
            "In Python, take a node's: hierarchy.problem(node, parent_part), or result.nodes[node].problem."
        )
    problem = lower(problem) if check_problem(problem).convex else problem
    solver_for(problem, "clarabel", "A cone program")
    return lower(problem)


def obstacles(problem: Program) -> list[str]:
    reasons = []
    for name, atom in problem.all_terms.items():
        if name not in problem.constraints and not has_form(problem, atom):
            kind = type(getattr(atom, "term", atom)).__name__
            reasons.append(
                confinement(problem, atom)
                or f"the term {name!r} ({kind}) has no CVXPY form; give it a `lower`, or register a form with "
                f"@mtml_convex.cvxpy_form({kind})"
            )
    return reasons
