"""Estimators of the methods that can also learn from a stream."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from mtml_convex._estimators import limits, weighing
from mtml_convex._estimators.base import AdditiveEstimator
from mtml_convex._estimators.docstrings import with_arguments
from mtml_convex._estimators.factored import FactoredEstimator
from mtml_convex._estimators.inputs import Data, Target
from mtml_convex._estimators.learner import defaults, parameters, solution
from mtml_convex._subsets import append_rows, has_both_kinds_of_pair
from mtml_convex.formulations import Problem, Task, cp_mtml, online_smdm
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Values
from mtml_convex.formulations.numerics.types import Column, Mask, TaskIds
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.core.solution import Status

_smdm = defaults(online_smdm)
_cp = defaults(cp_mtml)

_NOTE = "Learnt online by partial_fit. verify(result.problem, result) gives the objective and the gap."
#: How many earlier rows of its task a chunk of CP-mtML is paired with.
_REMEMBERED = 256


class _StreamingEstimator(AdditiveEstimator):
    __metadata_request__partial_fit = {"task": True}  # noqa: RUF012

    def partial_fit(
        self,
        X: Data,
        y: Target = None,
        task: TaskIds = None,
        classes: Column | None = None,
        *,
        unlabelled: Mask = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Take one pass of online steps over more rows, going on from `fit` or from earlier calls.

        A chunk may bring new tasks and new classes, so `classes` is not needed. The first chunk must hold two
        classes of some task; the preprocessor is fitted on it alone. All rows are kept as neighbours.

        Args:
            X: The new rows, or a `Tasks`.
            y: Their labels.
            task: A task per row, or one name for all. It replaces the task column.
            classes: Ignored.
            unlabelled: A boolean mask of rows whose labels are to be ignored.
            sample_weight: A weight for each row.

        Returns:
            The estimator.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> model = mc.OnlineSMDM().partial_fit(X[::2], y[::2]).partial_fit(X[1::2], y[1::2])
            >>> model.predict(X[[0, 60]])
            array([0, 1])
        """
        if self.class_weight is not None:
            raise ValueError("partial_fit does not know the classes to come, so class_weight must be None. Use fit.")
        first = not self.__sklearn_is_fitted__()
        learner = clone(self) if first else self
        if first:
            tasks = learner._read(X, y, task, unlabelled, sample_weight=sample_weight)
            seen = 0
        else:
            earlier = self.result_.problem.tasks
            weighing.check_unweighted(X, sample_weight)
            chunk = weighing.weigh_rows(self._chunk(X, y, task, unlabelled), sample_weight)
            tasks = append_rows(earlier, chunk)
            seen = len(earlier.X)
        problem = self._problem(tasks)
        stream, values = self._advance(problem, seen, getattr(self, "stream_", None))
        passes = 1 if first else self.result_.iterations + 1
        result = Result(problem, Status.ITERATION_LIMIT, "online", variables=values, iterations=passes, notes=(_NOTE,))
        if first:
            self._adopt(learner, result)
        self.result_ = result
        self.stream_ = stream
        self.thresholds_ = {}
        self.__dict__.pop("calibration_", None)
        return self

    def _advance(self, problem: Problem, seen: int, stream: Any) -> tuple[Any, Values]:
        """A new stream that has also learnt from the table's rows after the first `seen`, and its variables."""
        raise NotImplementedError

    def _chunk(self, X: Data, y: Target, task: TaskIds, unlabelled: Mask) -> Tasks:
        chunk = self._later_tasks(X, y, task, unlabelled)
        added = set(chunk.names) & set(self.task_names_) - set(self.result_.problem.tasks.names)
        if added:
            raise ValueError(
                f"Task {checks.listing(added)} came from add_task, and is frozen. Stream it from the start."
            )
        return chunk


@with_arguments
@parameters
class OnlineSMDM(_StreamingEstimator):
    """A shared matrix plus one per task, from labelled and unlabelled rows. See `formulations.online_smdm`.

    `fit` solves the batch problem. `partial_fit` steps once on every pair that has a new row.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.OnlineSMDM().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    k: int = _smdm["k"]
    beta: float = _smdm["beta"]
    ridge: float = _smdm["ridge"]
    gamma: float = _smdm["gamma"]
    margin: float = _smdm["margin"]
    sample: int | None = _smdm["sample"]

    _builder = online_smdm
    _suits_spans = True
    _path = tuple({"ridge": factor, "gamma": factor} for factor in (10.0, 1.0, 0.1))

    def _can_learn_from(self, task: Task) -> bool:
        has_unlabelled = len(task.candidates) < len(task.rows)
        return super()._can_learn_from(task) or (has_unlabelled and len(task.labels.classes) > 1)

    def _advance(self, problem: Problem, seen: int, stream: Any) -> tuple[Any, Values]:
        from mtml_convex.solvers.classic.stream import Stream  # loads Numba

        limits.check_tasks(problem.tasks, problem.tasks.n_features, limits.DIRECT_BYTES)  # of whole matrices
        if stream is not None:
            stream = deepcopy(stream)  # so that Ctrl-C leaves the model as it was
        elif seen:
            stream = Stream.resume(self.result_.problem, solution(self.result_), seed=self._seed())
        else:
            stream = Stream(seed=self._seed())
        return stream, stream.update(problem)


@with_arguments
@parameters
class CPMTML(FactoredEstimator, _StreamingEstimator):
    """A shared projection beside one per task. See `formulations.cp_mtml`.

    `partial_fit` pairs the new rows with each other and with a sample of their task's earlier rows.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.CPMTML().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    rank: int | None = _cp["rank"]
    sample: int | None = _cp["sample"]

    _builder = cp_mtml

    def _advance(self, problem: Problem, seen: int, stream: Any) -> tuple[Any, Values]:
        from mtml_convex.solvers.local.stream import Stream, advance

        if stream is None and seen:
            stream = Stream.at(self.result_.problem, solution(self.result_))
        rng = np.random.default_rng([self._seed(), seen])
        tasks = problem.tasks
        members = [_recent(task, seen, rng) for task in tasks if task.rows[-1] >= seen]
        if not any(map(has_both_kinds_of_pair, members)):
            # A chunk with nothing to teach may still bring a task. Old tasks' last rows make it a problem.
            members += [_recent(task, task.rows[-1], rng) for task in tasks if task.rows[-1] < seen]
        stream = advance(self._problem(replace(tasks, members=tuple(members))), stream, random_state=rng)
        return stream, stream.values


def _recent(task: Task, seen: int, rng: np.random.Generator) -> Task:
    """The task's comparisons that involve a row from `seen` on."""
    if not task.has_labels:
        listed = task.triplets if task.pairs is None else task.pairs
        assert listed is not None
        new = listed.max(axis=1) >= seen
        return Task.compared(
            task.name, listed[new], None if task.similar is None else task.similar[new], task.weights_at(new)
        )
    earlier = rng.permutation(task.candidates[task.candidates < seen])[:_REMEMBERED]
    anchors = task.anchors[task.anchors >= seen]
    candidates = np.union1d(earlier, task.candidates[task.candidates >= seen])
    rows = np.union1d(task.rows[task.rows >= seen], candidates)
    return Task(
        task.name,
        rows,
        task.labels.take(task.local(rows)),
        anchors,
        candidates,
        weights=task.weights_at(task.local(rows)),
    )
