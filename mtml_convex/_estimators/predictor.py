"""The part of every estimator that classifies new rows by the training rows of their task."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from mtml_convex._estimators import neighbour_rules, preprocessing, weighing
from mtml_convex._estimators.calibration import Calibration
from mtml_convex._estimators.embedding import Embedder
from mtml_convex._estimators.groups import Group, in_row_order
from mtml_convex._estimators.inputs import Data, Target
from mtml_convex._estimators.local_rules import LocalReferenceRows
from mtml_convex._estimators.pool import Pool, ReferenceRows
from mtml_convex._estimators.task_index import array_bytes
from mtml_convex.formulations.data.columns import MISSING, label_array
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.numerics.types import Features, TaskIds
from mtml_convex.scores._inputs import codes_of
from mtml_convex.scores._local import Gallery, LocalGallery
from mtml_convex.scores._measures import is_local
from mtml_convex.scores._shortlists import nearest_rows


class Predictor(ClassifierMixin, Embedder):
    """Applies the nearest-neighbour rule within each row's task."""

    #: The fields of a `Calibration`.
    calibration_: tuple[Any, ...]

    # Routed groups are often the tasks, for the splitter, so fit takes them only if set_fit_request asks.
    __metadata_request__fit = {"task": True, "groups": False}  # noqa: RUF012
    __metadata_request__predict = {"task": True}  # noqa: RUF012
    __metadata_request__predict_proba = {"task": True}  # noqa: RUF012
    __metadata_request__score = {"task": True}  # noqa: RUF012

    @property
    def classes_(self) -> Any:
        """The classes of all tasks, sorted; with label columns, a list of each column's."""
        index = self._index
        if index.has_label_columns:
            return [label_array(home.problem.tasks[name].labels.classes) for name, home in index.homes.items()]
        return index.class_array.copy()

    def predict(self, X: Features, task: TaskIds = None) -> np.ndarray:
        """Classify each row by the rule `vote`: by default, the majority of its task's `n_neighbors` nearest rows.

        Rows at the same distance share the last votes equally, and a tied vote goes to the tied class with the
        nearest row.

        Args:
            X: Rows with the fitted columns.
            task: A task per row, or one name for all. It replaces the task column.

        Returns:
            A label for each row. With label columns and no `task`, there is a column per task.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> mc.TMTL().fit(X, y, ["north", "south"] * 75).predict(X[[0, 60]], "south")
            array([0, 1])
        """
        rows, groups = self._locate(X, task)
        winners = [self._probabilities(group, group.among(rows)).argmax(axis=1) for group in groups]
        if not self._index.has_label_columns:
            return self._index.class_array[in_row_order(groups, winners)]
        parts = [label_array(group.classes)[won] for group, won in zip(groups, winners, strict=True)]
        if len({part.dtype.kind for part in parts}) > 1:
            parts = [part.astype(object) for part in parts]
        return np.column_stack(parts) if task is None else parts[0]

    def predict_proba(self, X: Features, task: TaskIds = None) -> Any:
        """Each class's share of the vote, or its probability after `calibrate_probabilities`.

        Args:
            X: Rows with the fitted columns.
            task: A task per row, or one name for all. It replaces the task column.

        Returns:
            An array with a column for each of `classes_`. With label columns and no `task`, a list of those.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> mc.TMTL().fit(X, y).predict_proba(X[:1])
            array([[1., 0., 0.]])
        """
        rows, groups = self._locate(X, task)
        parts = [self._calibrated(group, group.among(rows)) for group in groups]
        return parts if self._by_column(task) else in_row_order(groups, parts)

    def score(
        self, X: Data, y: Target = None, task: TaskIds = None, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """The accuracy of `predict`.

        Args:
            X: Rows with the fitted columns; or a `Tasks`, such as `read_table` gives, with nothing else.
            y: Their labels. Rows without one are left out.
            task: A task per row, or one name for all. It replaces the task column.
            sample_weight: A weight for each row.

        Returns:
            The weighted share of the labels that are predicted rightly.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> site = ["north", "south"] * 75
            >>> mc.TMTL().fit(X, y, site).score(X, y, site) > 0.9
            True
        """
        if isinstance(X, Tasks):
            if y is not None or task is not None:
                raise ValueError("A Tasks holds its own labels and tasks; got others beside it. Pass it alone.")
            return self._accuracy(self.held_out(X, sample_weight=sample_weight))
        predicted = pd.DataFrame(self.predict(X, task)).astype(object).to_numpy()
        truth = pd.DataFrame(self._labels(y, task)).astype(object).to_numpy()
        if truth.shape != predicted.shape:
            raise ValueError(f"y must have shape {predicted.shape}, like the predictions; got {truth.shape}.")
        weights = np.ones(len(truth)) if sample_weight is None else weighing.read_weights(sample_weight, len(truth))
        known = ~pd.isna(truth) & (weights[:, None] > 0)
        if not known.any():
            raise ValueError("y must hold at least one label; all are missing, or have no weight.")
        return float(np.average(truth[known] == predicted[known], weights=weights[np.nonzero(known)[0]]))

    def _accuracy(self, held_out: Tasks) -> float:
        tested = [task for task in held_out if len(task.anchors) or not task.has_labels]
        hits = [self.hits(held_out, task) for task in tested]
        weights = [task.row_weights[task.local(task.anchors)] for task in tested]
        if not any(part.any() for part in weights):
            raise ValueError("The tasks must hold at least one label; all are missing, or have no weight.")
        return float(np.average(np.concatenate(hits), weights=np.concatenate(weights)))

    def kneighbors(
        self, X: Features, n_neighbors: int | None = None, return_distance: bool = True, task: TaskIds = None
    ) -> Any:
        """Each row's nearest training rows within its task.

        Args:
            X: Rows with the fitted columns.
            n_neighbors: How many to find, if not the estimator's `n_neighbors`.
            return_distance: Whether to give the distances too.
            task: A task per row, or one name for all. It replaces the task column.

        Returns:
            The distances and the row numbers in `fit`, nearest first. For a task from `add_task` that has labels, the
            row numbers count within the rows given there.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> mc.TMTL().fit(X, y).kneighbors(X[[7]], 1, return_distance=False)
            array([[7]])
        """
        k = checks.integer("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        rows, groups = self._locate(X, task, each_column=False)
        distances = []
        numbers = []
        for group in groups:
            sources = self._sources(group)
            known = np.vstack([tasks.X[source.candidates] for tasks, source in sources])
            if len(known) < k:
                raise ValueError(f"n_neighbors must be at most {len(known)}, the rows of task {group.name!r}; got {k}.")
            gallery, queries = self.measure().search(group.name, known, group.among(rows))
            nearest = nearest_rows(gallery, queries, k)
            distances.append(np.column_stack([_distances_to(gallery, one, queries) for one in nearest.T]))
            numbers.append(np.concatenate([source.candidates for _, source in sources])[nearest])
        indices = in_row_order(groups, numbers)
        return (in_row_order(groups, distances), indices) if return_distance else indices

    def classify(self, name: Hashable, rows: Floats) -> tuple[tuple[Hashable, ...], Floats]:
        """A task's classes, and the shares behind `predict` for rows that are preprocessed."""
        group = self._group(name)
        return group.classes, self._probabilities(group, rows)

    def hits(self, held_out: Tasks, task: Task) -> Bools:
        """Whether each anchor of a task of `held_out` is predicted rightly."""
        group = self._group(task.name)
        places = {label: place for place, label in enumerate(group.classes)}
        truth = np.array([places.get(label, MISSING) for label in task.labels.classes])[codes_of(task, task.anchors)]
        return self._probabilities(group, held_out.X[task.anchors]).argmax(axis=1) == truth

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = self._takes_label_columns
        tags.input_tags.sparse = self.preprocessor is None and self.task_column is None
        tags.input_tags.allow_nan = preprocessing.fills_gaps(self.preprocessor)
        return tags

    def _probabilities(self, group: Group, rows: Floats) -> Floats:
        """The vote shares, with a column for each of the group's classes."""
        shares = np.zeros((len(rows), len(group.classes)))
        if is_local(group.home):
            local = self._local_references(group)
            shares[:, local.references.classes] = local.shares(*self._rule(), rows)
        else:
            references = self._embedded_references(group)
            shares[:, references.classes] = self._apply_rule(references, self._measured(group, rows))
        return shares

    def _apply_rule(self, references: ReferenceRows, queries: Floats) -> Floats:
        return neighbour_rules.shares_by_name(*self._rule(), references, queries)

    def _rule(self) -> tuple[str, float, int]:
        """The nearest-neighbour rule's name, the weight of borrowed rows, and the number of neighbours."""
        k = checks.integer("n_neighbors", self.n_neighbors)
        borrow = checks.number("borrow", self.borrow or 0, least=0)
        return checks.choice("vote", self.vote, self._rule_names), borrow, k

    def _local_references(self, group: Group) -> LocalReferenceRows:
        def build() -> LocalReferenceRows:
            references = self._references(group)
            are_of_fit = ~references.is_in_task | (not group.has_labelled_rows)
            return LocalReferenceRows(references, self._local_gallery(group, references.table_rows, are_of_fit))

        return self._index.cached(("references", group.key, self._borrows), build, lambda one: 2 * one.gallery.nbytes)

    @property
    def _borrows(self) -> bool:
        return bool(self.borrow)

    def _embedded_references(self, group: Group) -> ReferenceRows:
        def embedded() -> ReferenceRows:
            return self._references(group).embedded(partial(self._measured, group))

        # The rows are held as they are and aligned, and each of those centred as well.
        return self._index.cached(("references", group.key, self._borrows), embedded, lambda one: 4 * one.rows.nbytes)

    def _references(self, group: Group) -> ReferenceRows:
        """The task's own rows and those that it borrows; or, if it has none, those of all the tasks of `fit`."""
        index = self._index
        for _, source in self._sources(group):
            codes_of(source, source.candidates)  # refuses pairs and triplets
        if not group.has_labelled_rows:
            if group.fitted and index.has_label_columns:
                raise ValueError(f"Task {group.name!r} has no labelled row with a weight above 0 to predict from.")
            return index.pool.references(None, borrowing=False)
        itself = (group.home.problem.tasks, group.task)
        if not self._borrows or index.has_label_columns or group.name in getattr(self, "apart_", ()):
            return Pool([itself], group.classes).references(0, borrowing=False)
        if group.home is self.result_:
            return index.pool.references(itself[0].index(group.name), borrowing=True, unseen=True)
        return Pool([itself, *index.lenders], group.classes).references(0, borrowing=True, unseen=True)

    def _class_counts(self, group: Group) -> Floats:
        """How many of the rows that are searched have each of the group's classes."""

        def count() -> Floats:
            places = {label: place for place, label in enumerate(group.classes)}
            counts = np.zeros(len(places))
            for _, source in self._sources(group):
                codes = source.labels.codes
                classes = source.labels.classes
                counts[[places[label] for label in classes]] += np.bincount(codes[codes != MISSING], None, len(classes))
            return counts

        return self._index.cached(("counts", group.key), count, array_bytes)

    def _log_counts(self, group: Group) -> Floats:
        return np.log(self._class_counts(group) + 0.5)  # Jeffreys' prior, for a class that is only borrowed

    def _possible(self, group: Group) -> Bools:
        """Which of the group's classes may be predicted."""
        possible = self._class_counts(group) > 0
        if self._borrows:
            references = (
                self._local_references(group).references if is_local(group.home) else self._embedded_references(group)
            )
            possible[references.classes] = True
        return possible

    def _calibrated(self, group: Group, rows: Floats) -> Floats:
        shares = self._probabilities(group, rows)
        if not hasattr(self, "calibration_"):
            return shares
        calibration = Calibration(*self.calibration_)
        offsets = calibration.offsets(group.name, group.classes, self._log_counts(group))
        return calibration.probabilities(shares, np.where(self._possible(group), offsets, -np.inf))


def _distances_to(gallery: Gallery, positions: Ints, queries: Floats) -> Floats:
    """The distance from each query to the gallery row that was found for it."""
    if isinstance(gallery, LocalGallery):
        return np.sqrt(gallery.squared_pairs(queries, np.arange(len(queries)), positions))
    return np.linalg.norm(gallery[positions] - queries, axis=1)
