"""The fitting part of every estimator: from tasks to a problem and its result."""

from __future__ import annotations

import time
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping
from copy import copy
from dataclasses import dataclass
from inspect import signature
from numbers import Integral
from typing import Any, ClassVar, Self, TypeVar, cast, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin, clone
from sklearn.utils import check_random_state

from mtml_convex._estimators import cautions, limits, neighbour_rules, warm, weighing
from mtml_convex._estimators.inputs import Data, Target
from mtml_convex._estimators.layout import TableReader
from mtml_convex._estimators.task_index import TaskIndex
from mtml_convex._estimators.weighing import ClassWeight
from mtml_convex._solve import solve
from mtml_convex._subsets import share_rows
from mtml_convex.formulations import Hierarchy, Problem, Weight
from mtml_convex.formulations.data.kernels import kernel_features
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.embedding import Embedding
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.types import (
    Auxiliary,
    Column,
    Mask,
    PerTask,
    Seed,
    TaskIds,
)
from mtml_convex.solvers.core import interrupts
from mtml_convex.solvers.core.options import without_client
from mtml_convex.solvers.core.result import Result

_Class = TypeVar("_Class")


def defaults(function: Callable[..., object]) -> dict[str, Any]:
    """A builder's arguments after the first, with their defaults. Estimators take theirs from here."""
    return {name: parameter.default for name, parameter in list(signature(function).parameters.items())[1:]}


@dataclass_transform(eq_default=False, kw_only_default=True)
def parameters(cls: type[_Class]) -> type[_Class]:
    """Write the `__init__` that scikit-learn asks for: every argument named, and stored unchanged."""
    return dataclass(eq=False, repr=False, kw_only=True)(cls)


_solve = defaults(solve)
KERNEL_ARGUMENTS = ("kernel", "components", "bandwidth")


@parameters
class Learner(TableReader):
    """A subclass names its builder, declares that builder's arguments, and says what its tasks share.

    Beside the documented methods, `compare` and the scorers rely on these alone: `fit_with`, `add_apart`,
    `path_weights`, `weight_path`, `held_out`, `locate`, `hits`, `classify`, `preprocess`, `measure`, `embed` and
    `vectors`.
    """

    task_column: str | int | None = None
    n_neighbors: int = 3
    preprocessor: TransformerMixin | None = None
    unseen_task: str = "error"
    solver: str = _solve["solver"]
    tol: float = _solve["tol"]
    max_iter: int | None = _solve["max_iter"]
    time_limit: float | None = _solve["time_limit"]
    random_state: Seed = _solve["random_state"]
    warm_start: bool | Result = False
    solver_options: Mapping[str, object] | None = _solve["solver_options"]
    vote: str = "majority"
    borrow: float | None = 0.0
    class_weight: ClassWeight = None
    n_components: int | None = None
    unit_length: bool = False

    _builder: ClassVar[Callable[..., Any]]
    #: Whether the problem is built with no d × d matrix, and may then be solved in the spans of few rows.
    _suits_spans: ClassVar[bool] = False
    #: The least memory that a fit takes for each entry of the metrics.
    _bytes_per_entry: ClassVar[float] = limits.ITERATIVE_BYTES
    _rule_names: ClassVar[tuple[str, ...]] = neighbour_rules.NAMES
    #: The settings of `weight_path`, as factors on the estimator's own, from the most regularised down.
    _path: ClassVar[tuple[dict[str, float], ...]] = ({},)

    def fit(
        self,
        X: Data,
        y: Target = None,
        task: TaskIds = None,
        *,
        unlabelled: Mask = None,
        aux: Auxiliary = None,
        groups: Column | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn a metric for each task.

        Args:
            X: An array or a DataFrame; or a `Tasks`, which may hold pairs or triplets, with nothing else.
            y: A label per row, None or NaN where there is none. With several columns, each is a task.
            task: A task per row, if `task_column` is not set. With neither there is one task.
            unlabelled: A boolean mask of rows whose labels are to be ignored.
            aux: Auxiliary label columns by name, for the methods that use them.
            groups: The subject of each row. Its rows stay in one fold, and are not each other's target neighbours.
            sample_weight: A weight for each row, in the loss and in the vote.

        Returns:
            The estimator.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> mc.TMTL().fit(X, y, ["north", "south"] * 75).task_names_
            ('north', 'south')
        """
        # Working on a copy means that a failed fit leaves an earlier one whole.
        fresh = clone(self)
        started = time.perf_counter()
        with interrupts.held():
            return self._fit(fresh, fresh._read(X, y, task, unlabelled, aux, groups, sample_weight), started)

    def make_problem(
        self,
        X: Data,
        y: Target = None,
        task: TaskIds = None,
        *,
        unlabelled: Mask = None,
        aux: Auxiliary = None,
        groups: Column | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Any:
        """The problem that `fit` would solve, on the preprocessed features. The estimator is not changed."""
        fresh = clone(self)
        return fresh._problem(fresh._read(X, y, task, unlabelled, aux, groups, sample_weight))

    @property
    def task_names_(self) -> tuple[Hashable, ...]:
        """The tasks of `fit` in their order, and then those that were added."""
        return self._index.names

    @property
    def metrics_(self) -> Mapping[Hashable, Floats] | None:
        """Each task's matrix on the preprocessed features; None for a neural or a local metric."""
        parts: list[Any] = [result.metrics for result in (self.result_, *self.added_)]
        if len(parts) == 1 or parts[0] is None:
            return parts[0]
        return ChainMap(*reversed(parts))  # it builds no matrix until one is asked for

    @property
    def n_iter_(self) -> int:
        """The solver's iterations; a closed form, or a start that was already optimal, counts as one."""
        return max(1, self.result_.iterations)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def __getstate__(self) -> dict[str, object]:
        state = dict(cast(Mapping[str, object], super().__getstate__()))
        state.pop("_task_index", None)
        if isinstance(options := state.get("solver_options"), Mapping):
            state["solver_options"] = without_client(options)
        return state

    def __sklearn_clone__(self) -> Self:
        # A Dask client cannot be copied, and a result need not be.
        shared = {name: getattr(self, name) for name in ("solver_options", "warm_start")}
        bare = copy(self)
        bare.__dict__.update(dict.fromkeys(shared))
        twin: Self = TableReader.__sklearn_clone__(bare)
        twin.__dict__.update(shared)
        return twin

    def fit_with(self, tasks: Tasks, **solving: object) -> Self:
        """`fit`, with arguments of `solve` that replace the estimator's own or add to them, such as `warm_start`."""
        fresh = clone(self)
        started = time.perf_counter()
        return self._fit(fresh, fresh._read(tasks, None, None), started, **solving)

    @property
    def path_weights(self) -> tuple[str, ...]:
        """The arguments that only weigh terms, so that a fit at one value can start the fit at another."""
        return tuple(self._path[0])

    def weight_path(self, tasks: Tasks) -> tuple[dict[str, object], ...]:
        """Settings worth trying on these tasks: multiples of the estimator's weights, the most regularised first."""
        current = {weight: getattr(self, weight) for weight in self.path_weights}
        if any(value is None for value in current.values()):
            used = weights_used(self.make_problem(tasks))
            current = {weight: used[weight] if value is None else value for weight, value in current.items()}
        return tuple({weight: times(current[weight], factor) for weight, factor in step.items()} for step in self._path)

    def _read(
        self,
        X: Data,
        y: Target,
        task: TaskIds,
        unlabelled: Mask = None,
        aux: Auxiliary = None,
        groups: Column | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Tasks:
        """The tasks to learn from, with their subjects and weights."""
        checks.choice("vote", self.vote, self._rule_names)
        checks.number("borrow", 0 if self.borrow is None else self.borrow, least=0)
        checks.integer("n_components", 1 if self.n_components is None else self.n_components)
        if not isinstance(self.unit_length, bool | np.bool_):
            raise TypeError(f"unit_length must be True or False; got {self.unit_length!r}.")
        weighing.check_unweighted(X, sample_weight)
        tasks = self._learn_table(X, y, task, unlabelled, aux).grouped(groups)
        if (kernel := self._kernel_arguments()).get("kernel") is not None:
            tasks = kernel_features(tasks, **kernel, random_state=self._seed())
        if self.borrow and share_rows(tasks):
            raise ValueError(f"borrow must be 0 for tasks that label the same rows; got {self.borrow!r}.")
        weighing.check_classes(tasks, self.class_weight)
        tasks = weighing.weigh_rows(tasks, sample_weight)
        if self.class_weight is not None:  # calibration needs the classes at their true rates
            self.sample_weights_ = {task.name: task.weights for task in tasks}
        tasks = weighing.weigh_classes(tasks, self.class_weight)
        cautions.warn_of_weightless_tasks(tasks)
        return tasks

    def _kernel_arguments(self) -> dict[str, Any]:
        """Those of `kernel_features`, if the method takes a kernel."""
        return {}

    def _fit(self, fresh: Learner, tasks: Tasks, started: float, **solving: object) -> Self:
        if not isinstance(self.warm_start, bool | np.bool_ | Result):
            raise TypeError(f"warm_start must be True, False or a Result such as result_; got {self.warm_start!r}.")
        problem = fresh._problem(tasks)
        if not _is_embedding(problem):
            self._check_components(problem.tasks.n_features)
        earlier = self.warm_start and getattr(self, "result_", None)
        earlier = self.warm_start if isinstance(self.warm_start, Result) else earlier
        start = warm.start_from(earlier, problem) if earlier and "warm_start" not in solving else None
        if self.time_limit is not None:  # preprocessing and the search for neighbours count too
            left = checks.number("time_limit", self.time_limit, least=0) - (time.perf_counter() - started)
            solving = {"time_limit": max(left, 0.0)} | solving
        result = fresh._solve(problem, **{"warm_start": start} | solving)
        cautions.warn_of_zero_metrics(result)
        return self._adopt(fresh, result)

    def _check_components(self, width: int) -> None:
        if self.n_components is not None and checks.integer("n_components", self.n_components) > width:
            raise ValueError(
                f"n_components must be at most {width}, the width of the embedding; got {self.n_components}."
            )

    def _adopt(self, fresh: Learner, result: Result) -> Self:
        """Take over what `fresh` has learnt of the table, with this result."""
        if self.n_components is not None:
            self._check_components(embedding_width(result))
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        for name, value in vars(fresh).items():
            if name.endswith("_"):
                setattr(self, name, value)
        self.result_ = result
        self.added_: list[Result] = []
        self.thresholds_: dict[Hashable, float] = {}
        self._task_index = TaskIndex(result, [])  # made here, so that predicting adds no attribute
        return self

    def _arguments(self, builder: Callable[..., object] | None = None) -> dict[str, Any]:
        """This estimator's value for each argument of a builder."""
        values = self.get_params(deep=False) | {"random_state": self._seed()}
        return {name: values[name] for name in defaults(builder or type(self)._builder) if name in values}

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return checks.integer("random_state", self.random_state, least=0)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _problem(self, tasks: Tasks, **changes: object) -> Any:
        has_few_rows = self._suits_spans and min(len(task.rows) for task in tasks) < tasks.n_features
        limits.check_tasks(tasks, 0 if has_few_rows else self._matrix_order(tasks), self._bytes_per_entry)
        problem = type(self)._builder(tasks, **self._arguments() | changes)
        if has_few_rows:
            limits.check_problem(problem, self.solver, self._bytes_per_entry)
        return problem

    def _matrix_order(self, tasks: Tasks) -> int:
        """The order of the matrix that the method holds for each task."""
        return tasks.n_features

    def _solve(self, problem: Problem | Hierarchy, **solving: Any) -> Result:
        arguments: dict[str, Any] = self._arguments(solve) | {"warm_start": None} | solving
        result = solve(problem, **arguments)
        if result.variables is None and result.nodes is None:
            ending = f"There is no metric to keep: the solver ended {result.status.value!r}."
            raise ValueError(" ".join([ending, *result.notes]))
        return result

    @property
    def _index(self) -> TaskIndex:
        """The fitted tasks and their cache. It is made afresh whenever `result_` or `added_` has changed."""
        index: TaskIndex | None = vars(self).get("_task_index")
        if index is None or not index.describes(self.result_, self.added_):
            index = self._task_index = TaskIndex(self.result_, self.added_)
        return index

    def _fitted_name(self, name: Hashable) -> Hashable:
        return self._index.fitted_name(name, from_text=hasattr(self, "table_"))


def solution(result: Result) -> Mapping[str, Floats]:
    """The variables of a result that an estimator kept, which always has some."""
    assert result.variables is not None
    return result.variables


def embedding_width(result: Result) -> int:
    """How many numbers a row is mapped to."""
    tasks = result.problem.tasks
    if not _is_embedding(result.problem):
        return int(tasks.n_features)
    return int(result.problem.metric.embed(solution(result), tasks, 0, tasks.X[:1]).shape[1])


def _is_embedding(problem: Problem | Hierarchy) -> bool:
    return isinstance(problem, Problem) and isinstance(problem.metric, Embedding)


def weights_used(problem: Problem | Hierarchy) -> dict[str, object]:
    """The named weights of a problem, which tell what a builder made of a default of None."""
    if not isinstance(problem, Problem):
        return {name: value for name, value in vars(problem).items() if isinstance(value, float)}
    terms = problem.terms.values()
    weights = [value for term in terms for value in vars(term).values() if isinstance(value, Weight)]
    settings = {name: value for term in terms for name, value in term.settings().items()}
    return settings | {weight.name: weight.value for weight in weights if weight.name}


def times(weight: Any, factor: float) -> PerTask:
    if hasattr(weight, "items"):
        return {name: factor * value for name, value in weight.items()}
    return [factor * value for value in weight] if hasattr(weight, "__len__") else factor * weight
