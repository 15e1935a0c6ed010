"""The part of every estimator that finds the task of each new row."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import TypeGuard, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from mtml_convex._estimators import inputs, weighing
from mtml_convex._estimators.groups import Group
from mtml_convex._estimators.growing import GrowingLearner
from mtml_convex._estimators.inputs import Data, Target
from mtml_convex._estimators.layout import make_tasks
from mtml_convex.formulations.data import columns
from mtml_convex.formulations.data.frames import familiar
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.types import Features, Mask, TaskIds


class Locator(GrowingLearner):
    """Sorts the rows of a new table into the fitted tasks."""

    def held_out(
        self, X: Data, y: Target = None, task: TaskIds = None, sample_weight: ArrayLike | None = None
    ) -> Tasks:
        """New labelled data as tasks over the preprocessed rows."""
        check_is_fitted(self)
        weighing.check_unweighted(X, sample_weight)
        if isinstance(X, Tasks):
            return self._preprocess_tasks(X)
        rows, groups = self._locate(X, task)
        labels = self._labels(y, task)
        if self._by_column(task):
            return weighing.weigh_rows(make_tasks(rows, labels, None, None), sample_weight)
        known = columns.read_labels("y", labels, len(rows))
        members = tuple(Task.labelled(group.name, group.rows, known) for group in groups)
        return weighing.weigh_rows(Tasks(rows, members, (rows.shape[1],)), sample_weight)

    def locate(self, X: Features, task: TaskIds = None) -> tuple[Floats, list[Group]]:
        """The preprocessed rows of a new table, and which of them belong to which task."""
        return self._locate(X, task)

    def _later_tasks(self, X: Data, y: Target, task: TaskIds, unlabelled: Mask) -> Tasks:
        """Further training data as tasks over the preprocessed rows. They may be tasks that the model lacks."""
        if isinstance(X, Tasks):
            chunk = self._preprocess_tasks(X)
        else:
            rows, column = self._rows(X, task_given=task is not None)
            labels = inputs.check_labels(y, type(self).__name__)
            ids = column if task is None else familiar(task)
            if ids is None and labels.ndim == 1 and len(self.task_names_) > 1:
                raise ValueError(f"Each row needs a task, such as {checks.listing(self.task_names_)}; got none.")
            if labels.ndim == 1 and np.ndim(cast(ArrayLike, ids)) == 0:
                ids = [self.task_names_[0] if ids is None else ids] * len(rows)
            chunk = make_tasks(rows, labels, ids, None, unlabelled)
        return replace(chunk, members=tuple(replace(one, name=self._fitted_name(one.name)) for one in chunk))

    def _by_column(self, task: TaskIds) -> bool:
        return task is None and self._index.has_label_columns

    def _locate(self, X: Features, task: TaskIds, *, each_column: bool = True) -> tuple[Floats, list[Group]]:
        """The preprocessed rows of a new table, and which of them belong to which task."""
        check_is_fitted(self)
        rows, column = self._rows(X, task_given=task is not None)
        task = familiar(task)
        everyone = np.arange(len(rows))
        names = self.task_names_
        if self._index.has_label_columns:
            if (task is None and not each_column) or not (task is None or (_is_name(task, names) and task in names)):
                raise ValueError(f"task must be one of the label columns {checks.listing(names)}; got {task!r}.")
            chosen = names if task is None else [task]
            return rows, self._groups(chosen, [everyone] * len(chosen))
        ids = column if task is None else task
        # Adding a task must not move the rows of a model's only task to the shared metric without a word.
        if ids is None and len(self.result_.problem.tasks if self.unseen_task == "shared" else names) == 1:
            ids = names[0]
        if _is_name(ids, names):
            return rows, self._groups([ids], [everyone])
        given = columns.read_labels("task", ids, len(rows))
        # Two spellings may name one task. The code of a missing task is -1, which picks the entry appended.
        spelt = [*map(self._fitted_name, given.classes), None]
        places = {name: place for place, name in enumerate(spelt)}
        codes = np.array([places[name] for name in spelt])[given.codes]
        used, counts = np.unique(codes, return_counts=True)
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
        return rows, self._groups([spelt[code] for code in used], members)

    def _groups(self, names: Iterable[Hashable], members: Iterable[Ints]) -> list[Group]:
        index = self._index
        groups = []
        for name, rows in zip(map(self._fitted_name, names), members, strict=True):
            is_fitted = name in index.homes
            if not is_fitted:
                self._check_unseen(name, rows)
            home = index.homes.get(name, self.result_)
            has_task_classes = is_fitted and index.has_label_columns
            classes = home.problem.tasks[name].labels.classes if has_task_classes else index.classes
            groups.append(Group(name, rows, home, classes, is_fitted))
        return groups

    def _group(self, name: Hashable) -> Group:
        """A task, for rows that are all its own."""
        return self._groups([name], [np.arange(1)])[0]

    def _check_unseen(self, name: Hashable, rows: Ints) -> None:
        if checks.choice("unseen_task", self.unseen_task, ["error", "shared"]) == "shared":
            return
        if name is None:
            column = "" if self._task_column is None else f"the column {self._task_column!r} or "
            fault = f"it is missing at row {checks.listing(rows.tolist())}"
            remedy = f"Give it in {column}task="
        else:
            fault = f"got {name!r}, which fit did not see"
            remedy = "Learn it with add_task"
        raise ValueError(
            f"Each row's task must be one of {checks.listing(self.task_names_)}; {fault}. {remedy}, or set "
            "unseen_task='shared' to use the shared metric."
        )

    def _labels(self, y: Target, task: TaskIds) -> inputs.Checked:
        """`y` checked, with label columns in the order of the tasks."""
        labels = inputs.check_labels(y, type(self).__name__)
        if self._by_column(task) and labels.ndim == 2:
            names = list(self.task_names_)
            if set(names) <= set(labels.columns):
                return labels[names]
            if inputs.column_names(labels) is not None or labels.shape[1] != len(names):
                raise ValueError(f"y must have the columns {checks.listing(names)}; got {checks.listing(labels)}.")
            return labels.set_axis(names, axis=1)
        return labels


def _is_name(task: TaskIds, names: tuple[Hashable, ...]) -> TypeGuard[Hashable]:
    """Whether `task` is one name, and not a column of them. Camera pairs are named by tuples."""
    return task in names if isinstance(task, tuple) else pd.api.types.is_scalar(task)
