"""The fitting half of every estimator: from a table to tasks, a problem and its result."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from numbers import Integral
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mtml_convex._estimators import inputs, limits
from mtml_convex._estimators.inputs import Data, Target
from mtml_convex._solve import solve
from mtml_convex.formulations import Hierarchy, Problem, Weight
from mtml_convex.formulations.data import columns
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import warn
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.types import (
    Auxiliary,
    Column,
    Features,
    Mask,
    PerTask,
    Seed,
    TaskIds,
)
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


@parameters
class Learner(BaseEstimator):
    """A subclass names its builder, declares that builder's arguments, and says what its tasks share.

    Beside the documented methods, `compare` and the scorers rely on these alone: `fit_with`, `add_apart`,
    `path_weights` and `weight_path` here, and `held_out`, `hits` and `embed` of `MetricEstimator`.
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

    _builder: ClassVar[Callable[..., Any]]
    _takes_label_columns: ClassVar[bool] = True
    #: The settings of `weight_path`, as factors on the estimator's own, from the most regularised down.
    _path: ClassVar[tuple[dict[str, float], ...]] = ({},)

    def fit(
        self, X: Data, y: Target = None, task: TaskIds = None, *, unlabelled: Mask = None, aux: Auxiliary = None
    ) -> Self:
        """Learn a metric for each task.

        Args:
            X: An array or a DataFrame; or a `Tasks`, which may hold pairs or triplets, with nothing else.
            y: A label per row, None or NaN where there is none. With several columns, each is a task.
            task: A task per row, if `task_column` is not set. With neither there is one task.
            unlabelled: A boolean mask of rows whose labels are to be ignored.
            aux: Auxiliary label columns by name, for the methods that use them.
        """
        # Working on a copy means that a failed fit leaves an earlier one whole.
        fresh = clone(self)
        return self._adopt(fresh, fresh._solve(fresh._problem(fresh._learn_table(X, y, task, unlabelled, aux))))

    def make_problem(
        self, X: Data, y: Target = None, task: TaskIds = None, *, unlabelled: Mask = None, aux: Auxiliary = None
    ) -> Any:
        """The problem that `fit` would solve, on the preprocessed features. The estimator is not changed."""
        fresh = clone(self)
        return fresh._problem(fresh._learn_table(X, y, task, unlabelled, aux))

    def add_task(self, X: Features, y: Target, name: Hashable, **settings: object) -> Self:
        """Learn a new task from its rows against the frozen shared part. No other task changes.

        `settings` override the estimator's arguments for this task, such as `gamma` if that is per task.
        """
        check_is_fitted(self)
        if name in self.task_names_:
            raise ValueError(f"name must be new; the model already has the task {name!r}. Use fit to relearn it.")
        rows = self._rows(X, task_given=True)[0]
        tasks = Tasks.from_arrays(rows, inputs.check_labels(y, type(self).__name__))
        tasks = self._like_fitted(replace(tasks, members=(replace(tasks.members[0], name=name),)))
        # Weights that the builder chose from the data stay as they were chosen for the fitted tasks.
        chosen = {n: value for n, value in _weights_used(self.result_.problem).items() if getattr(self, n, 0) is None}
        learner = clone(self).set_params(**chosen | settings)
        result = learner._solve(learner._transfer_problem(tasks, self.result_))
        self.added_: list[Result] = [*self.added_, result]
        return self

    @property
    def task_names_(self) -> tuple[Hashable, ...]:
        return tuple(self._homes)

    @property
    def metrics_(self) -> Mapping[Hashable, Floats] | None:
        """Each task's matrix on the preprocessed features; None for a neural metric."""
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

    def fit_with(self, tasks: Tasks, **solving: object) -> Self:
        """`fit`, with arguments of `solve` that replace the estimator's own or add to them, such as `warm_start`."""
        fresh = clone(self)
        return self._adopt(fresh, fresh._solve(fresh._problem(fresh._learn_table(tasks, None, None)), **solving))

    def add_apart(self, tasks: Tasks) -> None:
        """Add tasks over the unprocessed features, each learnt alone: it neither gives to the others nor takes."""
        tasks = self._preprocess_tasks(tasks)
        self.added_ += [self._solve(self._later_problem(tasks.select([name]))) for name in tasks.names]

    @property
    def path_weights(self) -> tuple[str, ...]:
        """The arguments that only weigh terms, so that a fit at one value can start the fit at another."""
        return tuple(self._path[0])

    def weight_path(self, tasks: Tasks) -> tuple[dict[str, object], ...]:
        """Settings worth trying on these tasks: multiples of the estimator's weights, the most regularised first."""
        own = {weight: getattr(self, weight) for weight in self.path_weights}
        if any(value is None for value in own.values()):
            used = _weights_used(self.make_problem(tasks))
            own = {weight: used[weight] if value is None else value for weight, value in own.items()}
        return tuple({weight: _times(own[weight], factor) for weight, factor in step.items()} for step in self._path)

    def _adopt(self, fresh: "Learner", result: Result) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        for name, value in vars(fresh).items():
            if name.endswith("_"):
                setattr(self, name, value)
        self.result_: Result = result
        self.added_ = []
        self.thresholds_: dict[Hashable, float] = {}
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
        limits.check_tasks(tasks, self._matrix_order(tasks))
        return type(self)._builder(tasks, **self._arguments() | changes)

    def _matrix_order(self, tasks: Tasks) -> int:
        """The order of the matrix that the method holds for each task."""
        return tasks.n_features

    def _later_problem(self, tasks: Tasks, **changes: object) -> Any:
        """The method's problem for tasks that come after the fit, over rows that `_rows` has prepared."""
        # Neighbours that the user chose are rows of the fitted table.
        return self._problem(tasks, **{name: None for name in ["neighbours"] if hasattr(self, name)} | changes)

    def _transfer_problem(self, tasks: Tasks, fitted: Result) -> Problem:
        """The problem of one new task, given the result for the others. By default it fixes the shared variables."""
        return self._with_shared_part(self._later_problem(tasks), fitted)

    @staticmethod
    def _with_shared_part(problem: Problem, fitted: Result) -> Problem:
        return problem.fix(**{name: solution(fitted)[name] for name, v in problem.variables.items() if not v.per_task})

    def _solve(self, problem: Problem | Hierarchy, **solving: Any) -> Result:
        result = solve(problem, **self._arguments(solve) | solving)
        if result.variables is None and result.nodes is None:
            raise ValueError(f"There is no metric to keep: the solver ended {result.status.value!r}.")
        return result

    @property
    def _homes(self) -> dict[Hashable, Result]:
        """The result that holds each task."""
        return {name: result for result in (self.result_, *self.added_) for name in result.problem.tasks.names}

    def _learn_table(self, X: Data, y: Target, task: TaskIds, unlabelled: Mask = None, aux: Auxiliary = None) -> Tasks:
        """Note the table's layout, fit the preprocessor, and give the tasks over its output."""
        checks.integer("n_neighbors", self.n_neighbors)
        checks.choice("unseen_task", self.unseen_task, ["error", "shared"])
        self.task_position_: int | None = None
        if isinstance(X, Tasks):
            if any(given is not None for given in (y, task, unlabelled, aux)):
                raise ValueError("A Tasks holds its own labels and tasks; got others beside it. Pass it alone.")
            return self._learn_tasks(X)
        table = inputs.as_table(X)
        labels = inputs.check_labels(y, type(self).__name__)
        if table.shape[0] == 1:
            raise ValueError("Nothing can be learnt from 1 sample. X must have a row per sample.")
        if not self._takes_label_columns and labels.ndim == 1 and np.asarray(y).ndim == 2:
            warn("A column-vector y was passed when a 1d array was expected. Pass y.ravel().", DataConversionWarning)
        self._note_columns(inputs.width(table), inputs.column_names(table))
        if self.task_column is not None:
            if task is not None:
                raise ValueError(f"Tasks come from task_column={self.task_column!r} or from task=; got both.")
            self.task_position_ = inputs.find_column(table, self.task_column)
            table, task = inputs.split_column(table, self.task_position_)
        features = self._learn_preprocessor(table, labels if labels.ndim == 1 else None)
        return make_tasks(features, labels, task, getattr(self, "views", None), unlabelled, aux)

    def _learn_tasks(self, tasks: Tasks) -> Tasks:
        self._note_columns(tasks.n_features, tasks.feature_names)
        views = getattr(self, "views", None)
        views = tasks.views if views is None and len(tasks.views) > 1 else views
        features = self._learn_preprocessor(tasks.X.reshape(len(tasks.X), *(tasks.image_shape or [-1])), None)
        if self.preprocessor is not None:
            table, names, image_shape = columns.read_features(features)
            tasks = replace(tasks, X=table, feature_names=names, image_shape=image_shape)
        return replace(tasks, views=columns.read_views(views, tasks.n_features))

    def _note_columns(self, count: int, names: Sequence[str] | None) -> None:
        self.n_features_in_ = count
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)

    def _learn_preprocessor(self, features: inputs.Raw, y: pd.Series | None) -> inputs.Raw:
        if self.preprocessor is None:
            self.preprocessor_ = None
            return inputs.checked_objects(features)
        if isinstance(self.preprocessor, type) or not hasattr(self.preprocessor, "fit_transform"):
            raise TypeError(f"preprocessor must be a transformer, such as StandardScaler(); got {self.preprocessor!r}.")
        self.preprocessor_ = clone(self.preprocessor)
        rows = inputs.flat(features, self._feature_names)
        output = inputs.preprocessed(partial(self.preprocessor_.fit_transform, y=y), rows)
        is_image = features.ndim > 2 and output.shape == rows.shape
        return np.reshape(np.asarray(output), features.shape) if is_image else output

    @property
    def _feature_names(self) -> list[str] | None:
        """The names of the fitted table's columns, less the task column."""
        if not hasattr(self, "feature_names_in_"):
            return None
        return [name for place, name in enumerate(self.feature_names_in_) if place != self.task_position_]

    def _like_fitted(self, tasks: Tasks) -> Tasks:
        """New tasks over preprocessed rows, with the layout of the fitted ones."""
        old = self.result_.problem.tasks
        return replace(tasks, views=old.views, feature_names=old.feature_names, image_shape=old.image_shape)

    def _preprocess_tasks(self, tasks: Tasks) -> Tasks:
        """New tasks with their table matched to the fitted one and preprocessed."""
        table = inputs.flat(tasks.X, list(tasks.feature_names) if tasks.feature_names else None)
        return self._like_fitted(replace(tasks, X=self._rows(table, task_given=True)[0]))

    def _rows(self, X: Features, *, task_given: bool = False) -> tuple[Floats, Column | None]:
        """The preprocessed features of a new table, and its task column if it has one."""
        table, names, ids = inputs.as_table(X), self._feature_names, None
        has_column = self.task_position_ is not None
        if names is not None and (given := inputs.column_names(table)) is not None:
            column: Any = self.feature_names_in_[self.task_position_] if has_column else self.task_column
            ids = inputs.select_columns(table, [column])[column] if column in given else None
            table = inputs.select_columns(table, names)
        elif inputs.width(table) == self.n_features_in_:
            if self.task_position_ is not None:
                table, ids = inputs.split_column(table, self.task_position_)
        elif not (has_column and task_given and inputs.width(table) == self.n_features_in_ - 1):
            raise ValueError(
                f"X has {inputs.width(table)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input{', the task column included' * has_column}."
            )
        if self.preprocessor_ is not None:
            table = inputs.preprocessed(self.preprocessor_.transform, inputs.flat(table, names))
        return self._coordinates(inputs.as_floats(table)), ids

    def _coordinates(self, rows: Floats) -> Floats:
        """Preprocessed rows in the coordinates that the metric acts on."""
        return rows


def make_tasks(
    features: Features,
    labels: inputs.Checked,
    task: TaskIds,
    views: Sequence[int] | None,
    unlabelled: Mask = None,
    aux: Auxiliary = None,
) -> Tasks:
    """Tasks from one label column and a task column, or from several label columns."""
    if not isinstance(labels, pd.DataFrame):
        return Tasks.from_arrays(features, labels, task, views=views, unlabelled=unlabelled, aux=aux)
    if any(given is not None for given in (task, unlabelled, aux)):
        raise ValueError(
            f"With {labels.shape[1]} label columns each is a task, so task_column, task, unlabelled and aux do "
            "not apply. Leave them out; a missing label marks an unlabelled row."
        )
    return Tasks.from_label_columns(features, labels, views=views)


def solution(result: Result) -> Mapping[str, Floats]:
    """The variables of a result that an estimator kept, which always has some."""
    assert result.variables is not None
    return result.variables


def _weights_used(problem: Problem | Hierarchy) -> dict[str, object]:
    """The named weights of a problem, which tell what a builder made of a default of None."""
    if not isinstance(problem, Problem):
        return {name: value for name, value in vars(problem).items() if isinstance(value, float)}
    terms = problem.terms.values()
    weights = [value for term in terms for value in vars(term).values() if isinstance(value, Weight)]
    settings = {name: value for term in terms for name, value in term.settings().items()}
    return settings | {weight.name: weight.value for weight in weights if weight.name}


def _times(weight: Any, factor: float) -> PerTask:
    if hasattr(weight, "items"):
        return {name: factor * value for name, value in weight.items()}
    return [factor * value for value in weight] if hasattr(weight, "__len__") else factor * weight
