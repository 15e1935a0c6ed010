"""The predicting part of every estimator: embeddings, neighbours, votes and pair decisions within a task."""

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, Self, TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mtml_convex._estimators import inputs, judging, linear, votes
from mtml_convex._estimators.groups import Group, in_row_order
from mtml_convex._estimators.inputs import Data, Target
from mtml_convex._estimators.layout import make_tasks
from mtml_convex._estimators.learner import Learner, solution
from mtml_convex._estimators.votes import Pool, Voters
from mtml_convex.formulations.data import columns
from mtml_convex.formulations.data.columns import MISSING
from mtml_convex.formulations.data.frames import familiar
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.spanned import Compact
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints, Values
from mtml_convex.formulations.numerics.types import Features, TaskIds
from mtml_convex.scores import verification
from mtml_convex.scores._inputs import codes_of
from mtml_convex.scores._knn import label_array, nearest_rows

#: How many rows show the directions for `n_components`.
_SAMPLED_ROWS = 2000


class Predictor(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, Learner):
    """Finds each new row's task, maps the row by its metric, and takes the vote there."""

    calibration_: tuple[float, float]

    # Routed groups are often the tasks, for the splitter, so fit takes them only if set_fit_request asks.
    __metadata_request__fit = {"task": True, "groups": False}  # noqa: RUF012
    __metadata_request__transform = {"task": True}  # noqa: RUF012
    __metadata_request__predict = {"task": True}  # noqa: RUF012
    __metadata_request__predict_proba = {"task": True}  # noqa: RUF012
    __metadata_request__score = {"task": True}  # noqa: RUF012

    @property
    def classes_(self) -> Any:
        """The classes of all tasks, sorted; with label columns, a list of each column's."""
        if self._has_label_columns:
            return [label_array(home.problem.tasks[name].labels.classes) for name, home in self._homes.items()]
        return label_array(self._classes)

    def transform(self, X: Features, task: TaskIds = None) -> Floats:
        """Each row mapped to where its task's distance is Euclidean. Only rows of one task are comparable.

        With label columns and no `task`, every task's embedding stands side by side.
        """
        rows, groups = self._locate(X, task)
        parts = [self._reduction(group)(group.among(rows)) for group in groups]
        return np.hstack(parts) if self._by_column(task) else in_row_order(groups, parts)

    def fit_transform(self, X: Features, y: Target = None, task: TaskIds = None, **columns: Any) -> Floats:
        """`fit`, whose keywords it takes, and then `transform`."""
        inputs.as_table(X)  # refuses a Tasks before the fit, not after
        return self.fit(X, y, task, **columns).transform(X, task)

    def predict(self, X: Features, task: TaskIds = None) -> np.ndarray:
        """The class that wins the `vote`: by default, that of the `n_neighbors` nearest training rows of its task.

        Rows at the same distance share the last votes equally, and a tied vote goes to the tied class with the
        nearest row. With label columns there is a column per task.
        """
        rows, groups = self._locate(X, task)
        winners = [self._probabilities(group, group.among(rows)).argmax(axis=1) for group in groups]
        if not self._has_label_columns:
            return self.classes_[in_row_order(groups, winners)]
        parts = [label_array(group.classes)[won] for group, won in zip(groups, winners, strict=True)]
        if len({part.dtype.kind for part in parts}) > 1:
            parts = [part.astype(object) for part in parts]
        return np.column_stack(parts) if task is None else parts[0]

    def predict_proba(self, X: Features, task: TaskIds = None) -> Any:
        """Each class's share of the vote, in the order of `classes_`; with label columns, a list of those."""
        rows, groups = self._locate(X, task)
        parts = [self._calibrated(group, group.among(rows)) for group in groups]
        return parts if self._by_column(task) else in_row_order(groups, parts)

    def score(self, X: Features, y: Target, sample_weight: ArrayLike | None = None, task: TaskIds = None) -> float:
        """The share of labels that `predict` gets right. Rows without a label are left out."""
        predicted = self.predict(X, task)
        truth = pd.DataFrame(self._labels(y, task)).to_numpy(dtype=object)
        predicted = predicted.astype(object).reshape(len(predicted), -1)
        if truth.shape != predicted.shape:
            raise ValueError(f"y must have shape {predicted.shape}, like the predictions; got {truth.shape}.")
        given = np.ones(len(truth)) if sample_weight is None else familiar(sample_weight)
        weights = checks.finite_array("sample_weight", given, (len(truth),))
        known = ~pd.isna(truth)
        if not known.any():
            raise ValueError("y must hold at least one label; all are missing.")
        return float(np.average(truth[known] == predicted[known], weights=weights[np.nonzero(known)[0]]))

    def kneighbors(
        self, X: Features, n_neighbors: int | None = None, return_distance: bool = True, task: TaskIds = None
    ) -> Any:
        """Each row's nearest training rows within its task: their distances, and their row numbers in `fit`.

        For a task from `add_task`, the row numbers count within the rows given there.
        """
        k = checks.integer("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        rows, groups = self._locate(X, task, each_column=False)
        distances, numbers = [], []
        for group in groups:
            sources = self._sources(group)
            known = np.vstack([tasks.X[source.candidates] for tasks, source in sources])
            gallery, queries = np.split(self._measured(group, np.vstack([known, group.among(rows)])), [len(known)])
            if len(gallery) < k:
                raise ValueError(
                    f"n_neighbors must be at most {len(gallery)}, the rows of task {group.name!r}; got {k}."
                )
            found = nearest_rows(gallery, queries, k)
            distances.append(np.column_stack([np.linalg.norm(gallery[one] - queries, axis=1) for one in found.T]))
            numbers.append(np.concatenate([source.candidates for _, source in sources])[found])
        indices = in_row_order(groups, numbers)
        return (in_row_order(groups, distances), indices) if return_distance else indices

    def pair_distance(self, A: Features, B: Features, task: TaskIds = None) -> Floats:
        """The distance, not squared, from each row of `A` to the same row of `B` under their task's metric."""
        return self._pair_distances(A, B, task)[0]

    def calibrate_threshold(
        self, X: Data, y: Target = None, task: TaskIds = None, *, false_accept_rate: float | None = None
    ) -> Self:
        """Set `thresholds_` for each task in `X`, which should be rows or a `Tasks` that `fit` did not see.

        The threshold balances false accepts and false rejects, or else keeps to `false_accept_rate`.
        """
        tasks = self.held_out(X, y, task)
        curves = verification(
            tasks, lambda name, rows: self._measured(self._group(name), rows), random_state=self._seed()
        )
        self.thresholds_ = self.thresholds_ | {name: c.threshold(false_accept_rate) for name, c in curves.items()}
        return self

    def predict_pairs(self, A: Features, B: Features, task: TaskIds = None) -> Bools:
        """Whether each row of `A` is of the class of the same row of `B`, by the calibrated threshold."""
        distances, groups = self._pair_distances(A, B, task)
        lacking = [group.name for group in groups if group.name not in self.thresholds_]
        if lacking:
            raise ValueError(f"Task {checks.listing(lacking)} has no threshold. Call calibrate_threshold first.")
        return in_row_order(groups, [distances[group.rows] <= self.thresholds_[group.name] for group in groups])

    def held_out(self, X: Data, y: Target = None, task: TaskIds = None) -> Tasks:
        """New labelled data as tasks over the preprocessed rows."""
        check_is_fitted(self)
        if isinstance(X, Tasks):
            return self._preprocess_tasks(X)
        rows, groups = self._locate(X, task)
        labels = self._labels(y, task)
        if self._by_column(task):
            return make_tasks(rows, labels, None, None)
        known = columns.read_labels("y", labels, len(rows))
        members = tuple(Task.labelled(group.name, group.rows, known) for group in groups)
        return Tasks(rows, members, (rows.shape[1],))

    def hits(self, held_out: Tasks, task: Task) -> Bools:
        """Whether each anchor of a task of `held_out` is predicted rightly."""
        group = self._group(task.name)
        places = {label: place for place, label in enumerate(group.classes)}
        truth = np.array([places.get(label, MISSING) for label in task.labels.classes])[codes_of(task, task.anchors)]
        return self._probabilities(group, held_out.X[task.anchors]).argmax(axis=1) == truth

    def embed(self, name: Hashable, rows: Floats) -> Floats:
        """Preprocessed rows, as `held_out` gives them, mapped by the metric of the task `name`."""
        return self._embed(self._group(name), rows)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = self._takes_label_columns
        tags.input_tags.sparse = self.preprocessor is None and self.task_column is None
        return tags

    def _embed(self, group: Group, rows: Floats) -> Floats:
        return group.home.problem.metric.embed(*self._at(group), rows)

    def _measured(self, group: Group, rows: Floats) -> Floats:
        """`_embed`, for where only distances matter."""
        if not isinstance(group.home.variables, Compact):
            return self._embed(group, rows)
        return group.home.problem.metric.coordinates(*self._at(group), rows)

    def _at(self, group: Group) -> tuple[Values, Tasks, int]:
        """What the metric needs to know of a task."""
        tasks = group.home.problem.tasks
        return (
            (solution(group.home), tasks, tasks.index(group.name))
            if group.fitted
            else (self._shared_values(), tasks, 0)
        )

    def _reduction(self, group: Group) -> Callable[[Floats], Floats]:
        """The embedding, in its `n_components` leading directions."""
        if self.n_components is None:
            return partial(self._embed, group)
        table = self.result_.problem.tasks.X
        own = group.home.problem.tasks.X[group.task.rows] if group.fitted else table
        samples = [part[:: len(part) // _SAMPLED_ROWS + 1] for part in (own, table)]
        own, table = np.split(self._embed(group, np.vstack(samples)), [len(samples[0])])
        directions = linear.leading_directions(own, table, checks.integer("n_components", self.n_components))
        return lambda rows: self._embed(group, rows) @ directions

    def _probabilities(self, group: Group, rows: Floats) -> Floats:
        """The vote shares, with a column for each of the group's classes."""
        voters, shares = self._voters(group), np.zeros((len(rows), len(group.classes)))
        shares[:, voters.classes] = self._vote(*voters.mapped(partial(self._measured, group), rows))
        return shares

    def _vote(self, voters: Voters, queries: Floats) -> Floats:
        k = checks.integer("n_neighbors", self.n_neighbors)
        borrow = checks.number("borrow", self.borrow or 0, least=0)
        return votes.named_vote(checks.choice("vote", self.vote, self._votes), borrow, k, voters, queries)

    @property
    def _borrows(self) -> bool:
        return bool(self.borrow)

    def _voters(self, group: Group) -> Voters:
        sources = self._sources(group)
        for _, source in sources:
            codes_of(source, source.candidates)  # refuses pairs and triplets
        if len(sources) > 1 or not self._borrows:
            return Pool(sources, group.classes).voters(None, False)
        others = [(tasks, task) for tasks, task in self._labelled if task is not sources[0][1] and task.has_labels]
        return Pool(sources + others, group.classes).voters(0, True)

    def _sources(self, group: Group) -> list[tuple[Tasks, Task]]:
        """Whose training rows are searched: the task's own, or for one unseen or without labels everyone's."""
        if group.fitted and (len(group.task.candidates) or self._has_label_columns):
            return [(group.home.problem.tasks, group.task)]
        return self._labelled

    @property
    def _labelled(self) -> list[tuple[Tasks, Task]]:
        every = (result.problem.tasks for result in (self.result_, *self.added_))
        return [(tasks, task) for tasks in every for task in tasks if len(task.candidates)]

    def _possible(self, group: Group) -> Bools:
        """Which of the group's classes may be predicted."""
        known = {label for _, source in self._sources(group) for label in source.labels.classes}
        return np.array([label in known for label in group.classes])

    def _calibrated(self, group: Group, rows: Floats) -> Floats:
        shares = self._probabilities(group, rows)
        if not hasattr(self, "calibration_"):
            return shares
        return judging.calibrated(shares, self._possible(group), *self.calibration_)

    @property
    def _classes(self) -> tuple[Hashable, ...]:
        results = (self.result_, *self.added_)
        every = [label for result in results for task in result.problem.tasks for label in task.labels.classes]
        return columns.read_labels("y", every, len(every)).classes

    @property
    def _has_label_columns(self) -> bool:
        """Whether several tasks label the very same rows, so that a new row has no task of its own."""
        tasks = self.result_.problem.tasks
        return len(tasks) > 1 and all(
            task.has_labels and len(task.rows) == len(tasks.X) and np.array_equal(task.anchors, task.candidates)
            for task in tasks
        )

    def _by_column(self, task: TaskIds) -> bool:
        return task is None and self._has_label_columns

    @property
    def _n_features_out(self) -> int:
        row = self.result_.problem.tasks.X[:1]
        copies = len(self.task_names_) if self._has_label_columns else 1
        return int(copies * (self.n_components or self._embed(self._group(self.task_names_[0]), row).shape[1]))

    def _locate(self, X: Features, task: TaskIds, *, each_column: bool = True) -> tuple[Floats, list[Group]]:
        """The preprocessed rows of a new table, and which of them belong to which task."""
        check_is_fitted(self)
        rows, column = self._rows(X, task_given=task is not None)
        task = familiar(task)
        everyone, names = np.arange(len(rows)), self.task_names_
        if self._has_label_columns:
            if (task is None and not each_column) or not (task is None or (_is_name(task, names) and task in names)):
                raise ValueError(f"task must be one of the label columns {checks.listing(names)}; got {task!r}.")
            chosen = names if task is None else [task]
            return rows, self._groups(chosen, [everyone] * len(chosen))
        ids = column if task is None else task
        if ids is None and len(names) == 1:
            ids = names[0]
        if _is_name(ids, names):
            return rows, self._groups([ids], [everyone])
        given = columns.read_labels("task", ids, len(rows))
        codes, counts = np.unique(given.codes, return_counts=True)
        members = np.split(np.argsort(given.codes, kind="stable"), np.cumsum(counts)[:-1])
        return rows, self._groups([None if code == MISSING else given.classes[code] for code in codes], members)

    def _groups(self, names: Iterable[Hashable], rows: Iterable[Ints]) -> list[Group]:
        homes, classes, groups = self._homes, None if self._has_label_columns else self._classes, []
        for name, own in zip(names, rows, strict=True):
            if name not in homes:
                self._check_unseen(name, own)
            home = homes.get(name, self.result_)
            known = home.problem.tasks[name].labels.classes if classes is None and name in homes else classes
            groups.append(Group(name, own, home, known or (), name in homes))
        return groups

    def _group(self, name: Hashable) -> Group:
        """A task, for rows that are all its own."""
        return self._groups([name], [np.arange(1)])[0]

    def _check_unseen(self, name: Hashable, rows: Ints) -> None:
        if checks.choice("unseen_task", self.unseen_task, ["error", "shared"]) == "shared":
            return
        if name is None:
            column = "" if self.task_column is None else f"the column {self.task_column!r} or "
            fault, remedy = f"it is missing at row {checks.listing(rows.tolist())}", f"Give it in {column}task="
        else:
            fault, remedy = f"got {name!r}, which fit did not see", "Learn it with add_task"
        raise ValueError(
            f"Each row's task must be one of {checks.listing(self.task_names_)}; {fault}. {remedy}, or set "
            "unseen_task='shared' to use the shared metric."
        )

    def _pair_distances(self, A: Features, B: Features, task: TaskIds) -> tuple[Floats, list[Group]]:
        (first, groups), (second, others) = (self._locate(side, task, each_column=False) for side in (A, B))
        if len(first) != len(second):
            raise ValueError(f"A and B must have a row each per pair; got {len(first)} and {len(second)} rows.")
        if {g.name: g.rows.tolist() for g in groups} != {g.name: g.rows.tolist() for g in others}:
            raise ValueError("Both rows of a pair must be of one task; the task columns differ. Choose with task=.")
        parts = []
        for group in groups:
            a, b = np.split(self._measured(group, np.vstack([first[group.rows], second[group.rows]])), 2)
            parts.append(np.linalg.norm(a - b, axis=1))
        return in_row_order(groups, parts), groups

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
