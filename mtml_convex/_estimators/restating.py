"""States a fitted model for one further task: with its group, its coefficients and the groups of its rows."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from mtml_convex.formulations import Constant, Distances, Problem, Symmetric, Term
from mtml_convex.formulations.atoms.indicators import terms_of
from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.columns import MISSING
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.axes import RowGroups
from mtml_convex.formulations.metrics.base import Expression
from mtml_convex.formulations.metrics.expressions import TaskScaled, in_words
from mtml_convex.formulations.metrics.pair_measures import PairMeasures
from mtml_convex.formulations.metrics.spanned import Held, gathered, held
from mtml_convex.formulations.metrics.vectors import ScalarValues
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.term import Objective
from mtml_convex.scores._measures import searched_rows
from mtml_convex.scores._shortlists import nearest_rows
from mtml_convex.solvers.core.result import Result

_DECLARED = (Term, Expression, Constraint, PairMeasures, ScalarValues)


@dataclass(frozen=True)
class Placement:
    """Where a further task stands among the fitted ones. What is not given is the mean over those.

    Attributes:
        task_group: Its group, or a group for each variable that has `task_groups`, by the variable's name.
        coefficients: Its coefficient on each matrix that has one for each task, by the matrix's name.
    """

    task_group: Hashable | Mapping[str, Hashable] = None
    coefficients: Mapping[str, float] | None = None

    def check(self, problem: Problem) -> None:
        grouped = {part.name: part for part in parts_of(problem) if _has_task_groups(part)}
        if self.task_group is not None and not grouped:
            raise ValueError(f"This model has no groups of tasks; got task_group={self.task_group!r}. Leave it out.")
        if isinstance(self.task_group, Mapping):
            _check_keys("task_group", self.task_group, grouped)
        for name, variable in grouped.items():
            if (group := self.group_in(name)) is not None and group not in variable.task_groups.names:
                raise ValueError(
                    f"task_group must be one of {checks.listing(variable.task_groups.names)}, the groups of {name}; "
                    f"got {group!r}. For a new group, fit again. For several variables, pass a dict by their names."
                )
        if self.coefficients is not None:
            self._check_coefficients(problem, self.coefficients)

    def group_in(self, variable: str) -> Hashable:
        return self.task_group.get(variable) if isinstance(self.task_group, Mapping) else self.task_group

    @staticmethod
    def _check_coefficients(problem: Problem, given: Mapping[str, float]) -> None:
        if not isinstance(given, Mapping):
            raise TypeError(f"coefficients must be a dict by the names of matrices; got {given!r}.")
        distinct: dict[str, set[bytes]] = {}
        for part in parts_of(problem, stop_at=TaskScaled):
            if isinstance(part, TaskScaled):
                factors, core = _unscaled(part, problem.tasks)
                distinct.setdefault(in_words(core), set()).add(factors.tobytes())
        _check_keys("coefficients", given, distinct)
        for name, coefficient in given.items():
            if checks.number(f"coefficients[{name!r}]", coefficient) < 0:
                raise ValueError(
                    f"coefficients[{name!r}] must be at least 0, or the new task's metric need not be positive "
                    f"semidefinite; got {coefficient!r}."
                )
        if ambiguous := [name for name in given if len(distinct[name]) > 1]:
            raise ValueError(f"{ambiguous[0]} has several sets of coefficients, so one number cannot place a new task.")


TYPICAL = Placement()


class Restatement:
    """Rewrites the parts of a fitted declaration for one further task, and collects what they are then held at.

    Without `tasks`, the groups of rows stay those of the fitted table.
    """

    def __init__(self, fitted: Result, placement: Placement, tasks: Tasks | None = None) -> None:
        self._problem: Problem = fitted.problem
        self._placement = placement
        self._tasks = tasks
        self._fitted_values = held(fitted.variables or {})
        self._restated: dict[str, Symmetric] = {}
        #: The value of each variable that is not per task.
        self.shared: dict[str, Held] = {
            name: value for name, value in self._fitted_values.items() if not self._problem.variables[name].per_task
        }

    def of(self, part: Any) -> Any:
        """A metric, a term or a constraint, for the further task."""
        return _substituted(part, self._replacement)

    def problem(self, stated: Problem) -> Problem:
        """What `stated` says of the further task's own variables, with the others fixed."""
        assert self._tasks is not None

        def is_open(terms: Any) -> bool:
            return any(variable.per_task for term in terms for variable in term.depends_on(stated.metric))

        objective = Objective(tuple(self.of(term) for term in stated.terms.values() if is_open([term])))
        constraints = [self.of(one) for one in stated.constraints.values() if is_open(terms_of(one))]
        problem = Problem(self._tasks, self.of(stated.metric), objective, stated.name, constraints=constraints)
        return problem.fix(**{name: value for name, value in self.shared.items() if name in problem.variables})

    def without_terms(self, typical: Mapping[str, Held]) -> Problem:
        """The metric alone, with every variable fixed. `typical` holds the values of those that are per task."""
        problem = self._problem.with_parts({}, {})
        problem.metric = self.of(problem.metric)
        problem.variables = {variable.name: variable for variable in problem.metric.variables}
        problem.tasks = problem.tasks if self._tasks is None else self._tasks
        problem.fixed = gathered({name: {**self.shared, **typical}[name] for name in problem.variables})
        return problem

    def _replacement(self, part: object) -> object | None:
        if isinstance(part, TaskScaled):
            return self._scaled(part)
        if isinstance(part, Constant) and part.per_task:
            return Constant(np.mean(np.asarray(part.value), axis=0), part.name)
        if not isinstance(part, Symmetric) or part.grouping is None:
            return None
        if part.name not in self._restated:
            fitted: Any = self._problem.variables[part.name]
            self._restated[part.name] = self._in_group(fitted) if _has_task_groups(fitted) else self._on_rows(fitted)
        return self._restated[part.name]

    def _scaled(self, part: TaskScaled) -> object:
        name = in_words(_innermost(part))
        if name in (given := self._placement.coefficients or {}):
            coefficient = given[name]
        else:
            fitted = [one for one in parts_of(self._problem, stop_at=TaskScaled) if isinstance(one, TaskScaled)]
            namesakes = [one for one in fitted if in_words(_innermost(one)) == name]
            # A recipe that was called on the new task alone knows nothing of the fitted tasks' coefficients.
            source = next((one for one in namesakes if np.array_equal(one.factors, part.factors)), namesakes[0])
            coefficient = float(_unscaled(source, self._problem.tasks)[0].mean())
        core = self.of(_innermost(part))
        return coefficient * core if self._tasks is None else TaskScaled([coefficient], core)

    def _in_group(self, variable: Symmetric) -> Symmetric:
        stack = np.asarray(self._fitted_values[variable.name])
        if (group := self._placement.group_in(variable.name)) is None:
            self.shared[variable.name] = stack[variable.task_groups.codes(self._problem.tasks)].mean(axis=0)
        else:
            self.shared[variable.name] = stack[variable.task_groups.names.index(group)]
        return replace(variable, task_groups=None)

    def _on_rows(self, variable: Symmetric) -> Symmetric:
        if self._tasks is None:
            return variable
        weights = _row_weights(variable.row_groups, self._problem.tasks, self._tasks)
        is_used = weights.any(axis=0)
        stack = np.asarray(self._fitted_values[variable.name])
        if not is_used.any():  # a variable needs a group with a member
            self.shared[variable.name] = np.zeros_like(stack[:1])
            return replace(variable, row_groups=np.ones((len(weights), 1)))
        self.shared[variable.name] = stack[is_used]
        return replace(variable, row_groups=weights[:, is_used])


def has_structure(problem: Problem) -> bool:
    """Whether the problem says something of each task or row that a further task's problem has to be told."""
    return any(
        isinstance(part, TaskScaled) or (isinstance(part, Symmetric) and part.grouping is not None)
        for part in parts_of(problem)
    )


def named_rows(problem: Problem) -> list[Ints]:
    """The table rows that the problem's terms and constraints name."""
    pairs = [(part.first, part.second) for part in parts_of(problem) if isinstance(part, PairMeasures)]
    listed = [np.asarray(part.pairs) for part in parts_of(problem) if isinstance(part, Distances)]
    return [*map(np.column_stack, pairs), *listed]


def parts_of(problem: Problem, stop_at: type | tuple[type, ...] = ()) -> Iterator[Any]:
    """Every term, constraint and expression of a declaration, but for those inside one of the class `stop_at`."""
    pending: list[object] = [problem.metric, *problem.terms.values(), *problem.constraints.values()]
    while pending:
        part = pending.pop()
        if isinstance(part, tuple | list):
            pending += part
        elif isinstance(part, _DECLARED):
            yield part
            pending += () if isinstance(part, stop_at) else _attributes(part).values()


def _attributes(part: Any) -> dict[str, Any]:
    if is_dataclass(part) and not isinstance(part, Term):
        return {field.name: getattr(part, field.name) for field in fields(part) if field.init}
    return dict(vars(part))


def _substituted(part: Any, replacement: Callable[[object], object | None]) -> Any:
    """`part` with whatever has a replacement replaced, at any depth. It is itself if nothing has."""
    if isinstance(part, tuple | list):
        items = [_substituted(item, replacement) for item in part]
        return part if all(new is old for new, old in zip(items, part, strict=True)) else type(part)(items)
    if not isinstance(part, _DECLARED):
        return part
    if (replaced := replacement(part)) is not None:
        return replaced
    attributes = _attributes(part)
    changed = {name: new for name, old in attributes.items() if (new := _substituted(old, replacement)) is not old}
    if not changed:
        return part
    return part._with(**changed) if isinstance(part, Term) else replace(part, **changed)  # type: ignore[type-var]


def _row_weights(groups: RowGroups, fitted: Tasks, tasks: Tasks) -> Floats:
    """How much each row of a further task belongs to each fitted group.

    Where the groups follow the classes, a row takes its class's, and a new class the mean over the classes. Otherwise
    it takes those of its nearest fitted row.
    """
    by_class = _weights_by_class(groups, fitted)
    if by_class is None:
        known = np.unique(np.concatenate([searched_rows(task) for task in fitted]))
        return groups.weights[known[nearest_rows(fitted.X[known], tasks.X, 1)[:, 0]]]
    typical = np.mean(list(by_class.values()), axis=0)
    weights = np.tile(typical, (len(tasks.X), 1))
    for task in tasks:
        for code, label in enumerate(task.labels.classes):
            weights[task.rows[task.labels.codes == code]] = by_class.get(label, typical)
    return weights


def _weights_by_class(groups: RowGroups, tasks: Tasks) -> dict[Hashable, Floats] | None:
    """The weights of each class's rows, if they all have the same."""
    by_class: dict[Hashable, Floats] = {}
    for task in tasks:
        if not task.has_labels:
            return None
        for code in np.setdiff1d(task.labels.codes, [MISSING]):
            weights = groups.weights[task.rows[task.labels.codes == code]]
            if (weights != by_class.setdefault(task.labels.classes[code], weights[0])).any():
                return None
    return by_class or None


def _has_task_groups(part: object) -> bool:
    return isinstance(part, Symmetric) and part.task_groups is not None


def _innermost(part: Any) -> Any:
    return _innermost(part.core) if isinstance(part, TaskScaled) else part


def _unscaled(part: Any, tasks: Tasks) -> tuple[Floats, Any]:
    """Each task's coefficient, and the matrix that it multiplies."""
    if not isinstance(part, TaskScaled):
        return np.ones(len(tasks)), part
    factors, core = _unscaled(part.core, tasks)
    return part.each(tasks) * factors, core


def _check_keys(argument: str, given: Mapping[str, object], known: Mapping[str, object]) -> None:
    if unknown := [name for name in given if name not in known]:
        takes = f"may name {checks.listing(known)}" if known else "does not apply to this model"
        raise ValueError(f"{argument} {takes}; got {checks.listing(unknown)}.")
