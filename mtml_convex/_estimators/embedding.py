"""The part of every estimator that maps rows by their task's metric, and measures distances there."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from mtml_convex._estimators import inputs, linear
from mtml_convex._estimators.groups import Group, in_row_order
from mtml_convex._estimators.inputs import Data, Target
from mtml_convex._estimators.learner import embedding_width, solution
from mtml_convex._estimators.locating import Locator
from mtml_convex._estimators.sampling import sample
from mtml_convex._estimators.task_index import array_bytes
from mtml_convex.formulations import Problem, Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.maps.local import LocalMetric
from mtml_convex.formulations.metrics import spanned
from mtml_convex.formulations.metrics.base import Metric
from mtml_convex.formulations.metrics.embedding import Embedding
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.spanned import Compact, Held, Spanned
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints, Values
from mtml_convex.formulations.numerics.types import Features, TaskIds
from mtml_convex.scores import verification
from mtml_convex.scores._inputs import Measure
from mtml_convex.scores._local import LocalGallery
from mtml_convex.scores._measures import EmbeddedMeasure, LocalMeasure, is_local, searched_rows, task_layers

NO_EMBEDDING = (
    "A local model measures the distance to each training row with the matrix of that row's group, so it has no single "
    "embedding to give. Use predict, kneighbors, pair_distance or the scores; or, for vectors, a model such as MTLMNN."
)
#: How many rows show the directions for `n_components`.
_SAMPLED_ROWS = 2000


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Locator):
    """Embeddings, distances and decisions on pairs, each within a task."""

    __metadata_request__transform = {"task": True}  # noqa: RUF012

    def transform(self, X: Features, task: TaskIds = None) -> Floats:
        """Map each row to where its task's distance is Euclidean. Only rows of one task are comparable.

        `n_components` narrows the vectors, and `unit_length` then scales each to a length of 1.

        Args:
            X: Rows with the fitted columns.
            task: A task per row, or one name for all. It replaces the task column.

        Returns:
            A vector for each row. With label columns and no `task`, every task's vector stands side by side.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> vectors = mc.TMTL(n_components=2, unit_length=True).fit(X, y).transform(X[:3])
            >>> vectors.shape, (vectors**2).sum(axis=1).round(9)
            ((3, 2), array([1., 1., 1.]))
        """
        rows, groups = self._locate(X, task)
        parts = [self._vectors(group, group.among(rows)) for group in groups]
        return np.hstack(parts) if self._by_column(task) else in_row_order(groups, parts)

    def fit_transform(self, X: Features, y: Target = None, task: TaskIds = None, **columns: Any) -> Floats:
        """`fit`, whose keywords it takes, and then `transform`."""
        inputs.as_table(X)  # refuses a Tasks before the fit, not after
        return self.fit(X, y, task, **columns).transform(X, task)

    def pair_distance(self, A: Features, B: Features, task: TaskIds = None) -> Floats:
        """The distance, not squared, from each row of `A` to the same row of `B` under their task's metric.

        Args:
            A: The first row of each pair.
            B: The second.
            task: A task per row, or one name for all. It replaces the task column.

        Returns:
            A distance for each pair. Under a local metric each row takes the group of its nearest training row, and the
            squared distance is the mean of the two directions.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> mc.TMTL().fit(X, y).pair_distance(X[:2], X[:2]).round(9)
            array([0., 0.])
        """
        return self._pair_distances(A, B, task)[0]

    def calibrate_threshold(
        self, X: Data, y: Target = None, task: TaskIds = None, *, false_accept_rate: float | None = None
    ) -> Self:
        """Set `thresholds_` for each task in `X`, which should be rows or a `Tasks` that `fit` did not see.

        The threshold balances false accepts and false rejects, or else keeps to `false_accept_rate`.

        Args:
            X: Rows with the fitted columns, or a `Tasks`, which may hold pairs.
            y: Their labels.
            task: A task per row, or one name for all. It replaces the task column.
            false_accept_rate: The largest share of dissimilar pairs that may be accepted.

        Returns:
            The estimator.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> model = mc.TMTL().fit(X[::2], y[::2]).calibrate_threshold(X[1::2], y[1::2])
            >>> list(model.thresholds_)
            [0]
        """
        tasks = self.held_out(X, y, task)
        curves = verification(tasks, self.measure(), random_state=self._seed())
        thresholds = {self._fitted_name(name): curve.threshold(false_accept_rate) for name, curve in curves.items()}
        self.thresholds_ = self.thresholds_ | thresholds
        return self

    def predict_pairs(self, A: Features, B: Features, task: TaskIds = None) -> Bools:
        """Whether each row of `A` is of the class of the same row of `B`, by the calibrated threshold.

        Args:
            A: The first row of each pair.
            B: The second.
            task: A task per row, or one name for all. It replaces the task column.

        Returns:
            A boolean for each pair.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> model = mc.TMTL().fit(X[::2], y[::2]).calibrate_threshold(X[1::2], y[1::2])
            >>> model.predict_pairs(X[[0, 0]], X[[4, 140]])
            array([ True, False])
        """
        distances, groups = self._pair_distances(A, B, task)
        lacking = [group.name for group in groups if group.name not in self.thresholds_]
        if lacking:
            raise ValueError(f"Task {checks.listing(lacking)} has no threshold. Call calibrate_threshold first.")
        return in_row_order(groups, [distances[group.rows] <= self.thresholds_[group.name] for group in groups])

    def preprocess(self, X: Features) -> Floats:
        """Rows with the fitted columns, of which the task's may be absent, in the features that the metric acts on."""
        return self._rows(X, task_given=True)[0]

    def embed(self, name: Hashable, rows: Floats) -> Floats:
        """Preprocessed rows, as `held_out` gives them, mapped by the metric of the task `name`."""
        return self._embed(self._group(name), rows)

    def vectors(self, name: Hashable, rows: Floats) -> Floats:
        """`embed`, with `n_components` and `unit_length` applied as `transform` applies them."""
        return self._vectors(self._group(name), rows)

    def measure(self, as_served: bool = False) -> Measure:
        """What the scores measure preprocessed rows by. `as_served` asks for the vectors of `transform`, if any."""
        if is_local(self.result_):
            return LocalMeasure(lambda name: self._training_rows(self._group(name)))
        if as_served:
            return EmbeddedMeasure(self.vectors)
        return EmbeddedMeasure(lambda name, rows: self._measured(self._group(name), rows))

    def _check_embeds(self) -> None:
        if is_local(self.result_):
            raise UnsupportedError(NO_EMBEDDING)

    def _training_rows(self, group: Group) -> LocalGallery:
        """Under a local metric, the rows that the task's queries are measured to."""

        def build() -> LocalGallery:
            sources = self._sources(group)
            table_rows = np.concatenate([searched_rows(task) for _, task in sources])
            is_fitted_table = sources[0][0] is self.result_.problem.tasks
            return self._local_gallery(group, table_rows, np.full(len(table_rows), is_fitted_table))

        return self._index.cached(("training rows", group.key), build, lambda gallery: gallery.nbytes)

    def _local_gallery(self, group: Group, table_rows: Ints, are_of_fit: Bools) -> LocalGallery:
        """Rows under the task's local metric. They are of the table of `fit`, or else of an added task's own."""
        values, tasks, index = self._at(group)
        metric = LocalMetric.of(cast(Affine, self._metric(group)), tasks)
        layers = task_layers(metric, values, tasks, index)
        if group.home is self.result_:
            return LocalGallery.of(tasks.X[table_rows], metric.row_weights[table_rows], layers)
        # An added task has only the groups of its own rows, and a row of `fit` may be in any.
        table = self.result_.problem.tasks
        fitted = LocalMetric.of(self.result_.problem.metric, table)
        fitted_layers = [part.factors[index] * solution(self.result_)[part.variable.name] for part in metric.parts]
        rows = np.empty((len(table_rows), table.n_features))
        rows[are_of_fit] = table.X[table_rows[are_of_fit]]
        rows[~are_of_fit] = tasks.X[table_rows[~are_of_fit]]
        weights = np.zeros((len(rows), len(layers) + fitted.row_weights.shape[1] - 1))
        weights[are_of_fit, 0] = 1.0
        weights[are_of_fit, len(layers) :] = fitted.row_weights[table_rows[are_of_fit], 1:]
        weights[~are_of_fit, : len(layers)] = metric.row_weights[table_rows[~are_of_fit]]
        return LocalGallery.of(rows, weights, np.concatenate([layers, *fitted_layers]))

    def _sources(self, group: Group) -> list[tuple[Tasks, Task]]:
        """Whose training rows are searched: the task's own, or for one unseen or without labels, those of `fit`."""
        if group.fitted and (group.has_labelled_rows or not group.task.has_labels or self._index.has_label_columns):
            return [(group.home.problem.tasks, group.task)]
        return [(tasks, task) for tasks, task in self._index.lenders if len(task.candidates)]

    def _embed(self, group: Group, rows: Floats) -> Floats:
        self._check_embeds()
        metric = self._metric(group)
        if isinstance(metric, Embedding):
            return metric.embed(*self._at(group), rows)
        # Under a metric with no task-specific part, all the tasks of one result have one root.
        key = ("root", group.key) if metric.is_stacked else ("common root", id(group.home), group.fitted)
        return spanned.product(rows, self._index.cached(key, partial(self._root, group), _held_bytes))

    def _root(self, group: Group) -> Held:
        """The symmetric square root of the task's matrix."""
        metric = self._metric(group)
        matrix_of = metric.held_matrix if isinstance(metric, Affine) else metric.matrix
        return spanned.root(matrix_of(*self._at(group)))

    def _measured(self, group: Group, rows: Floats) -> Floats:
        """As `_embed`, for callers that need only distances."""
        if not isinstance(group.home.variables, Compact):
            return self._embed(group, rows)
        return self._metric(group).coordinates(*self._at(group), rows)

    def _metric(self, group: Group) -> Metric:
        metric: Metric = (group.home.problem if group.fitted else self._unseen_problem).metric
        return metric

    @property
    def _unseen_problem(self) -> Problem:
        return self._index.cached("shared metric", self._shared_problem, lambda problem: _values_bytes(problem.fixed))

    def _at(self, group: Group) -> tuple[Values, Tasks, int]:
        """What the metric needs to know of a task."""
        tasks = group.home.problem.tasks
        if group.fitted:
            return solution(group.home), tasks, tasks.index(group.name)
        return self._unseen_problem.fixed, tasks, 0

    def _vectors(self, group: Group, rows: Floats) -> Floats:
        vectors = self._reduced(group, rows)
        if not self.unit_length:
            return vectors
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.where(lengths > 0, lengths, 1.0)

    def _reduced(self, group: Group, rows: Floats) -> Floats:
        """The embedding, in its `n_components` leading directions."""
        if self.n_components is None:
            return self._embed(group, rows)
        count = checks.integer("n_components", self.n_components)
        find = partial(self._leading_directions, group, count)
        return self._embed(group, rows) @ self._index.cached(("directions", group.key, count), find, array_bytes)

    def _leading_directions(self, group: Group, count: int) -> Floats:
        self._check_components(embedding_width(group.home))
        table = self.result_.problem.tasks.X
        task_rows = group.home.problem.tasks.X[group.task.rows] if group.fitted else table
        of_task, of_all = (self._embed(group, rows[sample(len(rows), _SAMPLED_ROWS)]) for rows in (task_rows, table))
        return linear.leading_directions(of_task, of_all, count)

    @property
    def _n_features_out(self) -> int:
        copies = len(self.task_names_) if self._index.has_label_columns else 1
        return copies * int(self.n_components or embedding_width(self.result_))

    def _pair_distances(self, A: Features, B: Features, task: TaskIds) -> tuple[Floats, list[Group]]:
        (first, groups), (second, others) = (self._locate(side, task, each_column=False) for side in (A, B))
        if len(first) != len(second):
            raise ValueError(f"A and B must have a row each per pair; got {len(first)} and {len(second)} rows.")
        if {g.name: g.rows.tolist() for g in groups} != {g.name: g.rows.tolist() for g in others}:
            raise ValueError("Both rows of a pair must be of one task; the task columns differ. Choose with task=.")
        parts = []
        for group in groups:
            rows = np.vstack([first[group.rows], second[group.rows]])
            ends = np.split(np.arange(len(rows)), 2)
            parts.append(np.sqrt(self.measure().squared_pairs(group.name, rows, *ends)))
        return in_row_order(groups, parts), groups


def _held_bytes(matrix: Held) -> int:
    return matrix.basis.nbytes + matrix.core.nbytes if isinstance(matrix, Spanned) else np.asarray(matrix).nbytes


def _values_bytes(values: Values) -> int:
    return sum(map(_held_bytes, spanned.held(values).values()))
