"""A problem's declaration as a CVXPY problem, and the way back to named values and multipliers."""

from collections.abc import Mapping
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from mtml_convex.formulations.errors import NotConvexError, UnsupportedError, warn
from mtml_convex.formulations.hierarchy import Hierarchy
from mtml_convex.formulations.metrics.expressions import Affine, Expression
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.problem import Problem, check_problem
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.offers import Proximal
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.routes import route_for
from mtml_convex.solvers.exact import entropy, losses, penalties  # noqa: F401 - they register forms
from mtml_convex.solvers.exact.model import Model
from mtml_convex.solvers.exact.scope import Scope, form_of
from mtml_convex.solvers.exact.size import MEMORY_LIMIT, estimate
from mtml_convex.solvers.exact.triangle import slope_matrix, upper
from mtml_convex.solvers.exact.working_set import WorkingSet, as_working_set


@dataclass(frozen=True, eq=False)
class Translation:
    """`cvxpy` has the problem's optimum; on a working set, one that is no higher."""

    cvxpy: cp.Problem
    model: Model

    @property
    def variables(self) -> dict[str, cp.Expression | list[cp.Expression]]:
        """Each free variable's expression, or a list of one per task."""
        items, free = self.model.items, self.model.problem.free
        return {name: items[name] if variable.per_task else items[name][0] for name, variable in free.items()}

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
                leaf.save_value(np.zeros(leaf.shape))
            elif leaves is not None:
                leaf.save_value(checks.finite_array(name, leaves[name], leaf.shape))
            elif leaf.value is None:
                raise ValueError(f"The CVXPY variable {name!r} has no value. Solve the problem first.")
        return {
            name: np.reshape([item.value for item in self.model.items[name]], variable.shape(self.model.tasks))
            for name, variable in self.model.problem.free.items()
        }

    def multipliers(self) -> dict[str, object]:
        """The last solve's duals, as the certificate takes them; none if the solver gave none."""
        if any(constraint.dual_value is None for constraint in self.cvxpy.constraints):
            return {}
        return {name: read() for name, read in self.model.readers.items()}


def to_cvxpy(problem: Problem, *, memory_limit: float = MEMORY_LIMIT) -> cp.Problem:
    """The problem as an ordinary `cvxpy.Problem`, to read, change or solve.

    `var_dict` has a shared variable under its own name, such as "M0", and a per-task one under "M[0]",
    "M[1]" and so on, in the order of the tasks. Name a solver when you solve it, and project the matrices
    before use. A model that would need more than `memory_limit` gigabytes raises `TooLargeError`.
    """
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
) -> Translation:
    """Build the model.

    Args:
        problem: A convex problem.
        working_set: The hinges to keep, as a `WorkingSet` or as multipliers that list them.
        memory_limit: Gigabytes, beyond which nothing is built.
        subgradients: Give each term with a prox its own copy of its variable, so that the dual of the
            equality is the term's multiplier.
        entropy_cones: As in `Model`.
        units: The features' scales, for `Model`.
    """
    check_translatable(problem)
    chosen = as_working_set(problem, working_set)
    size = estimate(problem, chosen)
    size.check(size.gigabytes(), memory_limit)
    model = Model(problem, chosen, entropy_cones=entropy_cones, units=units)
    summands = [part for name, term in problem.terms.items() for part in _summands(model, name, term, subgradients)]
    total = sum(summands[1:], summands[0]) if summands else cp.Constant(0.0)
    return Translation(cp.Problem(cp.Minimize(total), model.constraints), model)


def check_translatable(problem: Problem) -> None:
    """Raise unless the problem is convex and each term that matters has a form."""
    if isinstance(problem, Hierarchy):
        raise TypeError(
            "HMML is a problem for each node of its tree, each posed on the answer above it, and not one Problem. "
            "In Python, take a node's: hierarchy.problem(node, parent_part), or result.nodes[node].problem."
        )
    route_for(check_problem(problem), "clarabel", "The exact route")


def obstacles(problem: Problem) -> list[str]:
    return [
        f"the term {name!r} ({type(term).__name__}) has no CVXPY form; register one with "
        f"@mtml_convex.cvxpy_form({type(term).__name__})"
        for name, term in problem.terms.items()
        if term.weights(problem.tasks).any() and not _is_constant(problem, term) and form_of(term) is None
    ]


def _is_constant(problem: Problem, term: Term) -> bool:
    variables = term.depends_on(problem.metric)
    return bool(variables or term.arguments) and all(variable.name in problem.fixed for variable in variables)


def _summands(model: Model, name: str, term: Term, subgradients: bool) -> list[cp.Expression]:
    problem, weights = model.problem, term.weights(model.tasks)
    if not weights.any():
        return []
    if _is_constant(problem, term):
        value = term.weighted_value(Point(model.tasks, problem.metric, problem.fixed))
        if not np.isfinite(value):
            raise ValueError(f"The term {name!r} must be finite at the fixed variables; got {value}.")
        return [cp.Constant(value)]
    form, summands = form_of(term), []
    copies: dict[Expression, list[cp.Expression]] = {}
    assert form is not None
    if subgradients and (proximal := term.proximal_map(problem.fixed_point)) and _needs_subgradient(term, proximal):
        copies = {proximal.operand: _copies(Scope(model, name, None), proximal)}
    for index in np.flatnonzero(weights).tolist():
        summand = form(term, Scope(model, name, index if term.per_task else None, copies))
        summands.append(float(weights[index]) * _checked(name, summand))
    return summands


def _needs_subgradient(term: Term, proximal: Proximal) -> bool:
    """A copy costs the solver accuracy, so a term whose own conjugate proves the bound goes without."""
    return not term.offers("conjugate_map") or proximal.keeps_feasible


def _copies(at: Scope, proximal: Proximal) -> list[cp.Expression]:
    """The operand's own copy for one term. The dual of the equality is the term's multiplier."""
    operand, given = proximal.operand, at[proximal.operand]
    is_symmetric = isinstance(operand, Affine) and proximal.is_over_symmetric
    items = given if operand.per_task else [given]
    copies: list[cp.Expression] = [at.variable("copy", item.shape, symmetric=is_symmetric) for item in items]
    ties = [at.require(upper(a) == upper(b) if is_symmetric else a == b) for a, b in zip(items, copies, strict=True)]

    def subgradient() -> Floats:
        slopes = [slope_matrix(tie.dual_value, at.tasks.n_features) if is_symmetric else tie.dual_value for tie in ties]
        return np.reshape(slopes, operand.at_zero(at.tasks).shape)

    at.model.readers[at.name] = subgradient
    return copies


def _checked(name: str, summand: object) -> cp.Expression:
    if isinstance(summand, int | float):
        return cp.Constant(summand)
    if not isinstance(summand, cp.Expression) or not summand.is_scalar():
        got = f"shape {summand.shape}" if isinstance(summand, cp.Expression) else type(summand).__name__
        raise UnsupportedError(f"The CVXPY form of {name!r} must return one scalar expression; got {got}.")
    if not summand.is_convex():
        raise NotConvexError(
            f"The CVXPY form of {name!r} must be convex by CVXPY's rules (DCP); got curvature {summand.curvature}."
        )
    return summand
