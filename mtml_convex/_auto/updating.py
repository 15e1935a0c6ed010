"""The part of the automatic model that learns from rows once its choices are made."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex._auto import candidates, explanation, local, supervision
from mtml_convex._auto.budget import Budget
from mtml_convex._auto.candidates import EUCLIDEAN
from mtml_convex._auto.choice import Choice
from mtml_convex._auto.metrics import Metrics, Step, all_steps, steps_of
from mtml_convex._estimators import limits, weighing
from mtml_convex._estimators.base import MetricEstimator
from mtml_convex._estimators.inputs import Data, Target
from mtml_convex._solve import solve
from mtml_convex._subsets import append_rows, keep_rows
from mtml_convex.formulations import PSD, Problem
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.types import Column, Mask, TaskIds
from mtml_convex.formulations.term import Objective
from mtml_convex.solvers.core import interrupts
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.core.solution import Status


class UnderChoices(MetricEstimator):
    """Learns the chosen blend of metrics: from all rows, from further ones, or for a further task."""

    choice_: Choice
    fits_: list[Result]
    added_fits_: list[Result]

    __metadata_request__partial_fit = {"task": True, "groups": False}  # noqa: RUF012

    def partial_fit(
        self,
        X: Data,
        y: Target = None,
        task: TaskIds = None,
        classes: Column | None = None,
        *,
        unlabelled: Mask = None,
        groups: Column | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Take in more rows under the choices already made, with no new search. The first call is `fit`.

        Rows of the tasks of `fit` join their training rows, and those tasks' metrics are learnt again from all of
        them. Any other task is learnt as by `add_task`, so it changes no other. If this fails, the model stays as it
        was.

        Args:
            X: Rows with the fitted columns; or a `Tasks`, which may hold pairs or triplets.
            y: A label per row. New classes may appear.
            task: A task per row, or one name for all. It replaces the task column.
            classes: Not needed. scikit-learn's tools pass it.
            unlabelled: A boolean mask of rows whose labels are to be ignored.
            groups: The subject of each row, if `fit` had subjects. They count as new ones.
            sample_weight: A weight for each row.

        Returns:
            The estimator.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_wine
            >>> X, y = load_wine(return_X_y=True)
            >>> model = mc.AutoMetric(families=["covariance"]).fit(X[y < 2], y[y < 2])
            >>> model.partial_fit(X[y == 2], y[y == 2]).classes_
            array([0, 1, 2])
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, task, unlabelled=unlabelled, groups=groups, sample_weight=sample_weight)
        if self.class_weight is not None:
            raise ValueError(
                "partial_fit cannot weigh the old rows again, so class_weight must be None. Use "
                "scoring='balanced_accuracy' for rare classes, or fit all rows."
            )
        started = time.perf_counter()
        weighing.check_unweighted(X, sample_weight)
        chunk = weighing.weigh_rows(self._later_tasks(X, y, task, unlabelled), sample_weight).grouped(groups)
        if chunk.groups is None and self.result_.problem.tasks.groups is not None:
            raise ValueError("The model was fitted with subjects, so the new rows need them too. Pass groups.")
        updated = copy(self)
        updated.added_fits_ = list(self.added_fits_)
        with interrupts.held() as request:
            updated._take_in(supervision.by_subject(chunk), Budget.of(self.time_limit, started, request))
            if request.made:
                raise KeyboardInterrupt
        self.__dict__ = updated.__dict__
        return self

    def _take_in(self, chunk: Tasks, budget: Budget) -> None:
        fitted = self.result_.problem.tasks
        if known := [name for name in chunk.names if name in fitted.names]:
            tasks = _appended(fitted, _of_tasks(chunk, known))
            limits.check_tasks(tasks, 0)
            solving = {name: value for name, value in self._solving().items() if name != "time_limit"}
            result = self._fit_chosen(tasks, self._chosen_fits(), budget, solving)
            self.result_ = replace(result, notes=(*result.notes, explanation.UPDATED))
            self.thresholds_ = {name: one for name, one in self.thresholds_.items() if name not in fitted.names}
            self.__dict__.pop("calibration_", None)
        added = {result.problem.tasks.names[0]: result for result in self.added_}
        for name in (name for name in chunk.names if name not in fitted.names):
            tasks = _of_tasks(chunk, [name])
            tasks = _appended(added[name].problem.tasks, tasks) if name in added else tasks
            added[name] = self._learn_later(tasks, None if name in getattr(self, "apart_", ()) else self.result_)
            self.thresholds_ = {other: one for other, one in self.thresholds_.items() if other != name}
        self.added_ = list(added.values())

    def _solving(self) -> dict[str, Any]:
        return {name: value for name, value in self._arguments(solve).items() if name != "warm_start"}

    def _chosen_fits(self) -> dict[Step, Result]:
        """The fits behind the blend. That of the classes' matrices, if any, comes after them in `fits_`."""
        return dict(zip(all_steps(self.choice_.metric), self.fits_, strict=False))

    def _fit_chosen(
        self, tasks: Tasks, starts: Mapping[Step, Result], budget: Budget, solving: Mapping[str, Any]
    ) -> Result:
        """Learn the chosen metric from all rows, and set `fits_`."""
        metrics = Metrics(tasks)
        steps = all_steps(self.choice_.metric)
        count = len(steps) + self.choice_.is_local
        for done, step in enumerate(steps):
            metrics.learn(step, starts.get(step), **solving, time_limit=budget.limit(1 / (count - done)))
        blend = metrics.blend(self.choice_.metric)
        local_fits = self._fit_local(metrics, blend, {**solving, "time_limit": budget.limit()})
        self.fits_ = [*metrics.fits.values(), *local_fits]
        has_labels = all(task.has_labels for task in tasks)
        notes = explanation.sentences(self.choice_, metrics, self.preprocessor_ is not None, has_labels)
        notes += [explanation.certificate(None, fit) for fit in local_fits]
        return _as_result(tasks, blend, metrics.has_task_matrices, notes)

    def _fit_local(self, metrics: Metrics, blend: Floats, solving: Mapping[str, Any]) -> list[Result]:
        if not self.choice_.is_local:
            return []
        return [candidates.fit_convex(local.problem(metrics.tasks, blend), **solving)]

    def _solve_later(self, tasks: Tasks, fitted: Result | None = None) -> Result:
        return self._learn_later(tasks if self._is_a_fold(tasks) else supervision.by_subject(tasks), fitted)

    def _is_a_fold(self, tasks: Tasks) -> bool:
        """Whether these are rows of the tasks of `fit`, whose weights are already divided among their subjects."""
        return tasks.names[0] in self.result_.problem.tasks.names

    def _learn_later(self, tasks: Tasks, fitted: Result | None) -> Result:
        """Learn tasks against the shared parts of `fitted`, or else by themselves."""
        sources = None
        shares = dict(self.choice_.metric)
        if fitted is not None:
            sources = Metrics(fitted.problem.tasks)
            sources.fits = self._chosen_fits()
        metrics = Metrics(tasks, sources)
        if sources is None and not metrics.can_learn:
            shares = {one: share for one, share in shares.items() if not any(steps_of(one))} or {EUCLIDEAN: 1.0}
        for step in all_steps(shares):
            metrics.learn(step, None, **self._solving())
        blend = metrics.blend(shares) / sum(shares.values())
        if self._is_a_fold(tasks):  # then this is a copy of the model, whose own classes' matrices have seen all rows
            self.fits_ = [*metrics.fits.values(), *self._fit_local(metrics, blend, self._solving())]
        else:
            others = [fit for fit in self.added_fits_ if fit.problem.tasks.names != tasks.names]
            self.added_fits_[:] = [*others, *metrics.fits.values()]  # in place, since add_task calls this on a copy
        notes = [explanation.certificate(step, fit) for step, fit in metrics.fits.items()]
        result = _as_result(tasks, blend, metrics.has_task_matrices, notes)
        if any(fit.status is Status.INTERRUPTED for fit in metrics.fits.values()):
            return replace(result, status=Status.INTERRUPTED)
        return result


def _of_tasks(tasks: Tasks, names: Sequence[Any]) -> Tasks:
    """Some tasks, over just their own rows if they have labels."""
    chosen = tasks.select(names)
    return keep_rows(chosen) if all(task.has_labels for task in chosen) else chosen


def _appended(old: Tasks, new: Tasks) -> Tasks:
    tasks = append_rows(old, new)
    if old.groups is None or new.groups is None:
        return tasks
    return replace(tasks, groups=np.concatenate([old.groups, new.groups + old.groups.max() + 1]))


def _as_result(tasks: Tasks, matrices: Floats, per_task: bool, notes: Sequence[str]) -> Result:
    """A blend as the answer to a problem with nothing left to solve."""
    value = np.broadcast_to(matrices, (len(tasks), *matrices.shape[1:])) if per_task else matrices[0]
    problem = Problem(tasks, PSD("M", per_task=per_task), Objective(()), "auto").fix(M=value)
    return Result(problem, Status.CLOSED_FORM, "auto", variables=problem.fixed, notes=tuple(notes))
