"""Refuses declarations that are mistaken, or that the solvers would take for another problem."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
from scipy.optimize import linprog

from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import NotConvexError, UnsupportedError
from mtml_convex.formulations.metrics.axes import RowGroups
from mtml_convex.formulations.metrics.base import Metric, Variable
from mtml_convex.formulations.metrics.expressions import Affine, MatrixInequality, in_words, require_psd_constants
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import is_nearly_psd
from mtml_convex.formulations.term import Objective, ScalarConstraint, Term

#: A value this close to its set, relative to its size, is outside it only by rounding.
FEASIBILITY = 1e-9
_IDENTITY = (
    "`==` makes a constraint only between a linear term and numbers. Equal matrices are one variable; a dataclass "
    "term of your own needs eq=False."
)


def check_terms(tasks: Tasks, metric: Metric, terms: Mapping[str, Term], variables: Mapping[str, Variable]) -> None:
    for name, term in terms.items():
        _check_auxiliary(name, metric, terms)
        if not is_built_in(type(term).value):
            _check_base(type(term))
            term.check_weights(tasks)
            _check_reads(name, term, tasks, metric, variables)


def listed_constraints(given: Iterable[Constraint]) -> list[Constraint]:
    if isinstance(given, Constraint | Term | bool) or not isinstance(given, Iterable):
        raise TypeError(f"constraints must be a list, as in constraints=[Trace(M) <= 1]; got {type(given).__name__}.")
    constraints = list(given)
    for place, one in enumerate(constraints):
        if not isinstance(one, Constraint):
            advice = "A term needs a bound." if isinstance(one, Term | Objective) else ""
            advice += _IDENTITY * isinstance(one, bool | np.bool_)
            raise TypeError(
                f"constraints[{place}] must be a constraint, such as `Trace(M) <= 1` or `M >> 0`; got "
                f"{one if isinstance(one, bool) else type(one).__name__}. {advice}".strip()
            )
    return constraints


def check_constraints(
    tasks: Tasks, metric: Metric, constraints: Collection[Constraint], with_metric: bool = True
) -> None:
    if constraints and not metric.convex:
        raise NotConvexError(
            f"Constraints need a metric that is affine in its variables; got {type(metric).__name__}. Use PSD "
            "variables, or move the term into the objective."
        )
    for bounded in (constraint for constraint in constraints if isinstance(constraint, ScalarConstraint)):
        term = bounded.terms[0]
        for other in bounded.terms[1:] if bounded.moved else ():
            _check_scalar_bound(bounded, other)
        if len(bounded.bounds(tasks)) > 1 and any(map(term.offers, ("gradient", "prox", "conjugate"))):
            raise UnsupportedError(
                f"The term {term.name!r} has one gradient, prox or conjugate for all tasks, so it cannot be bounded in "
                "each. Bound its sum, as in total(term) <= c."
            )
    slacks = [constraint.slack for constraint in constraints if isinstance(constraint, MatrixInequality)]
    slacks = [slack for slack in slacks if _holds_for_every_row(slack)]
    if with_metric and isinstance(metric, Affine) and not (metric.is_psd or _is_implied_psd(metric, slacks, tasks)):
        if all(part.is_psd for part in metric.summands if part.unscaled[1].variables):
            require_psd_constants(metric)
        raise ValueError(
            f"A metric must be PSD, or distances could be negative; {in_words(metric)} need not be. Add the constraint "
            f"`{in_words(metric)} >> 0` to constraints=[...]."
        )


def _check_scalar_bound(constraint: ScalarConstraint, term: Term) -> None:
    is_bound = any(term is moved for moved in constraint.terms[-constraint.moved :])
    if is_bound and term.per_task and (constraint.is_total or not constraint.terms[0].per_task):
        raise ValueError(
            f"The constraint {constraint.name!r} has no value for each task, so its bound cannot have one either; "
            f"got {checks.listing(variable.name for variable in term.variables)}. Use a scalar that all tasks share."
        )


def _holds_for_every_row(slack: Affine) -> bool:
    """An inequality on each group's matrix plus others holds for a row only if the row's weights add up to 1."""
    groupings = [axis for axis in slack.axes if isinstance(axis, RowGroups)]
    are_all_local = len(groupings) == 1 and all(part.is_local for part in slack.summands)
    return are_all_local or all(grouping.is_convex_combination for grouping in groupings)


def _is_implied_psd(metric: Affine, slacks: list[Affine], tasks: Tasks) -> bool:
    """Whether the metric is a non-negative combination of the slack matrices plus a matrix that is plainly PSD."""
    parts = [[part.unscaled for part in matrix.summands if part.variables] for matrix in (metric, *slacks)]
    cores = list(dict.fromkeys(core for of_matrix in parts for _, core in of_matrix))
    multiples = np.array([[sum(factor for factor, other in some if other == core) for some in parts] for core in cores])
    multiples = multiples.reshape(len(cores), len(parts))
    # The linear program's tolerance is absolute, and a variable can be large enough to make up for a tiny factor.
    multiples = multiples / np.abs(multiples).max(axis=1, keepdims=True, initial=np.finfo(float).tiny)
    constants = [_constant_part(matrix, tasks) for matrix in (metric, *slacks)]
    is_free = np.array([not core.is_psd for core in cores], dtype=bool)
    # Among the multiples that suit the variables, these leave the constant part with the largest trace.
    costs = [np.diagonal(constant, axis1=-2, axis2=-1).mean() for constant in constants[1:]]
    # A column of zeros keeps the linear program well formed when there is no matrix inequality.
    table = np.column_stack([multiples[:, 1:], np.zeros(len(cores))])
    solution = linprog(
        [*costs, 0.0], table[~is_free], multiples[~is_free, 0], table[is_free], multiples[is_free, 0], bounds=(0, 1e9)
    )
    if solution.x is None:
        return False
    left = multiples[:, 0] - table @ solution.x
    if (np.where(is_free, np.abs(left), -left) > 1e-12 * (np.abs(table) @ solution.x)).any():
        return False
    summands = [constants[0], *(-share * constant for share, constant in zip(solution.x, constants[1:], strict=False))]
    cancelled = sum(np.abs(summand) * np.eye(tasks.n_features) for summand in summands)
    return is_nearly_psd(np.asarray(sum(summands, FEASIBILITY * cancelled)))


def _constant_part(matrix: Affine, tasks: Tasks) -> Floats:
    constants = (part.evaluate({}, tasks) for part in matrix.summands if not part.variables)
    return sum(constants, np.zeros((tasks.n_features,) * 2))


def is_built_in(definition: object) -> bool:
    return definition.__module__.startswith("mtml_convex.")


def _check_auxiliary(owner: str, metric: Metric, terms: Mapping[str, Term]) -> None:
    """The closed form of Ω or b is best for its own term only."""
    others = {f"the term {name!r}": term.variables for name, term in terms.items() if name != owner}
    for variable in terms[owner].auxiliary:
        for other, held in (others | {"the metric": metric.variables}).items():
            if variable in held:
                raise UnsupportedError(
                    f"The variable {variable.name!r} is set in closed form by the term {owner!r}, so nothing else may "
                    f"hold it; {other} does. Give that a variable of its own, or write the two as one term."
                )


def _check_base(kind: type[Term]) -> None:
    """A built-in term's gradient, prox and kernels would not follow another `value`."""
    for base in kind.__mro__:
        if is_built_in(base) and base not in Term.__mro__:
            raise UnsupportedError(
                f"{kind.__name__} changes the value of the built-in {base.__name__}, but would be solved as that. "
                "Derive it from Term instead."
            )


def _check_reads(name: str, term: Term, tasks: Tasks, metric: Metric, variables: Mapping[str, Variable]) -> None:
    """A term is taken to be constant in whatever it does not declare, so it must do without those values."""
    declared = {*term.variables, *(metric.variables if term.uses_metric else ())}
    if len(declared) == len(variables):
        return
    values = {variable.name: variable.start(tasks) for variable in declared}
    try:
        with np.errstate(all="ignore"):
            term.value(Point(tasks, metric, values))
    except KeyError as error:
        if not any(key in variables for key in error.args):
            raise
        raise ValueError(
            f"The term {name!r} reads the variable {error.args[0]!r} without declaring it. Keep the variable as an "
            "attribute of the term, or set uses_metric = True if it reads point.metrics or point.distances."
        ) from None
