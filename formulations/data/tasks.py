"""Several tasks over one table of features."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.data import columns, reading
from mtml_convex.formulations.data.columns import Labels
from mtml_convex.formulations.data.gaps import Gaps
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.types import Auxiliary, Column, Features, Frame, LabelColumns, Mask


@dataclass(frozen=True, eq=False)
class Tasks:
    """Named tasks over a shared table. Make one with a `from_` method.

    Tasks and classes are in sorted order; per-task variables and weights follow `names`. `X` is a
    read-only float64 copy of the features, with images flattened (`image_shape` is their shape).
    `views` counts the columns of each view, and `aux` holds auxiliary labels by name. `groups`, if any, numbers
    the subject of each row. `task_column` is the column that `from_frame` took the tasks from. `gaps` marks the cells
    that `read_table` filled, so that each fold can fill them from its training rows.

    Examples:
        >>> import mtml_convex as mc
        >>> tasks = mc.Tasks.from_arrays([[0.0], [1.0], [2.0], [3.0]], [0, 1, 0, 1], ["b", "b", "a", "a"])
        >>> tasks.names, tasks["a"].rows
        (('a', 'b'), array([2, 3]))
    """

    X: Floats
    members: tuple[Task, ...]
    views: tuple[int, ...]
    feature_names: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None
    aux: Mapping[str, Labels] = field(default_factory=dict)
    groups: Ints | None = field(default=None, kw_only=True)
    task_column: str | None = field(default=None, kw_only=True)
    gaps: Gaps | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if self.gaps is not None and self.gaps.table is not self.X:  # the features have been replaced
            object.__setattr__(self, "gaps", None)
        if not isinstance(self.members, tuple | list) or not all(isinstance(one, Task) for one in self.members):
            raise TypeError("Tasks are made by a `from_` method, such as Tasks.from_arrays(X, y, task).")
        if not self.members:
            raise ValueError("There must be at least one task; got none.")
        repeated = [name for name, count in Counter(self.names).items() if count > 1]
        if repeated:
            raise ValueError(f"Tasks must have distinct names; got {checks.listing(repeated)} more than once.")

    @classmethod
    def from_arrays(
        cls,
        X: Features,
        y: Column,
        task: Column | None = None,
        *,
        views: Sequence[int] | None = None,
        unlabelled: Mask = None,
        aux: Auxiliary = None,
        weights: ArrayLike | None = None,
        groups: Column | None = None,
    ) -> Self:
        """Rows `X` with a label and a task each. Without `task` there is one task, named 0.

        A row is unlabelled if its label is None or NaN, or the boolean mask `unlabelled` says so.
        `weights` weigh the rows: a pull, a triplet or a softmax takes its anchor's weight, and a pair the product of
        both rows'. `groups` names the subject of each row, as for `grouped`.

        Args:
            X: The features, with a row per sample.
            y: A label per row.
            task: A task per row.
            views: How many columns each view has.
            unlabelled: A boolean mask of rows whose labels are to be ignored.
            aux: Auxiliary label columns by name.
            weights: A weight of at least 0 per row.
            groups: A subject per row.

        Returns:
            The tasks.

        Examples:
            >>> import mtml_convex as mc
            >>> X = [[0.0], [1.0], [2.0], [3.0]]
            >>> mc.Tasks.from_arrays(X, ["ill", "well", None, "ill"])[0].unlabelled
            array([2])
        """
        table, names, image_shape = columns.read_features(X)
        labels = columns.read_labels("y", y, len(table))
        if unlabelled is not None:
            labels = labels.without(columns.read_mask("unlabelled", unlabelled, len(table)))
        members = reading.labelled_tasks(labels, task, weights)
        extra = {n: columns.read_labels(f"aux[{n!r}]", column, len(table)) for n, column in (aux or {}).items()}
        tasks = cls(table, members, columns.read_views(views, table.shape[1]), names, image_shape, extra)
        return tasks.grouped(groups)

    @classmethod
    def from_frame(
        cls,
        frame: Frame,
        label: Hashable,
        task: Hashable | None = None,
        *,
        features: Sequence[Hashable] | None = None,
        views: Sequence[int] | None = None,
        unlabelled: Mask = None,
        aux: Sequence[Hashable] = (),
        weights: Hashable | ArrayLike = None,
        groups: Hashable | Column = None,
    ) -> Self:
        """A pandas, polars or pyarrow table with a label and a task column. The features default to the others.

        `weights` and `groups` each name a column, or hold an entry for each row.

        Args:
            frame: The table.
            label: The name of the label column.
            task: The name of the task column, if there is one.
            features: The names of the feature columns.
            views: How many columns each view has.
            unlabelled: A boolean mask of rows whose labels are to be ignored.
            aux: The names of auxiliary label columns.
            weights: The rows' weights.
            groups: The rows' subjects.

        Returns:
            The tasks.

        Examples:
            >>> import mtml_convex as mc
            >>> import pandas as pd
            >>> frame = pd.DataFrame({"age": [30, 50, 40, 60], "ill": [0, 1, 0, 1], "site": ["a", "a", "b", "b"]})
            >>> mc.Tasks.from_frame(frame, "ill", "site").feature_names
            ('age',)
        """
        is_column = weights is not None and np.isscalar(weights)
        roles = [label, *aux] + ([] if task is None else [task]) + [weights] * is_column
        roles += [groups] * np.isscalar(groups)
        frame, chosen = reading.feature_columns(frame, roles, features)
        ids = None if task is None else frame[task]
        extra = {str(name): frame[name] for name in aux}
        tasks = cls.from_arrays(
            frame[chosen],
            frame[label],
            ids,
            views=views,
            unlabelled=unlabelled,
            aux=extra,
            weights=frame[weights] if is_column else cast(ArrayLike, weights),
            groups=frame[groups] if np.isscalar(groups) else cast(Column, groups),
        )
        return replace(tasks, task_column=None if task is None else str(task))

    @classmethod
    def from_pairs(
        cls,
        X: Features,
        pairs: ArrayLike,
        similar: ArrayLike | None = None,
        task: Column | None = None,
        *,
        views: Sequence[int] | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        """Pairs of row numbers, each with a task, a weight and `similar` true or +1, or else false, 0 or -1.

        Without `similar` all are similar, and rows that no chain of them joins are drawn as dissimilar pairs.

        Args:
            X: The features, with a row per sample.
            pairs: Two row numbers for each pair.
            similar: Whether each pair is similar.
            task: A task per pair.
            views: How many columns each view has.
            weights: A weight of at least 0 per pair.

        Returns:
            The tasks.

        Examples:
            >>> import mtml_convex as mc
            >>> X = [[0.0], [1.0], [2.0], [3.0]]
            >>> mc.Tasks.from_pairs(X, [(0, 1), (0, 3)], [+1, -1])[0].similar
            array([ True, False])
        """
        table, names, image_shape = columns.read_features(X)
        members = reading.pair_tasks(len(table), pairs, similar, task, weights)
        return cls(table, members, columns.read_views(views, table.shape[1]), names, image_shape)

    @classmethod
    def from_triplets(
        cls,
        X: Features,
        triplets: ArrayLike,
        task: Column | None = None,
        *,
        views: Sequence[int] | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        """Row numbers (anchor, row that should be nearer, row that should be farther), each with a task and weight.

        Args:
            X: The features, with a row per sample.
            triplets: Three row numbers for each triplet.
            task: A task per triplet.
            views: How many columns each view has.
            weights: A weight of at least 0 per triplet.

        Returns:
            The tasks.

        Examples:
            >>> import mtml_convex as mc
            >>> X = [[0.0], [1.0], [2.0], [3.0]]
            >>> mc.Tasks.from_triplets(X, [(0, 1, 3)])[0].rows
            array([0, 1, 3])
        """
        table, names, image_shape = columns.read_features(X)
        members = reading.triplet_tasks(len(table), triplets, task, weights)
        return cls(table, members, columns.read_views(views, table.shape[1]), names, image_shape)

    @classmethod
    def from_label_columns(cls, X: Features, labels: LabelColumns, *, views: Sequence[int] | None = None) -> Self:
        """One task per column of `labels` (a DataFrame, a dict or a 2-D array), all on the same rows.

        Args:
            X: The features, with a row per sample.
            labels: A column of labels for each task, under its name.
            views: How many columns each view has.

        Returns:
            The tasks.

        Examples:
            >>> import mtml_convex as mc
            >>> X = [[0.0], [1.0], [2.0], [3.0]]
            >>> mc.Tasks.from_label_columns(X, {"odd": [0, 1, 0, 1], "large": [0, 0, 1, 1]}).names
            ('odd', 'large')
        """
        table, names, image_shape = columns.read_features(X)
        members = reading.column_tasks(len(table), labels)
        return cls(table, members, columns.read_views(views, table.shape[1]), names, image_shape)

    @classmethod
    def from_camera_pairs(
        cls,
        X: Features,
        y: Column,
        camera: Column,
        pairs: Iterable[tuple[Hashable, Hashable]] | None = None,
        *,
        views: Sequence[int] | None = None,
    ) -> Self:
        """One task, named (a, b), per pair of cameras: anchors seen by a, candidates seen by b.

        The default is every a < b that have seen someone in common.

        Args:
            X: The features, with a row per sample.
            y: The person in each row.
            camera: The camera of each row.
            pairs: The pairs of cameras to make tasks of.
            views: How many columns each view has.

        Returns:
            The tasks.

        Examples:
            >>> import mtml_convex as mc
            >>> X = [[0.0], [1.0], [2.0], [3.0]]
            >>> mc.Tasks.from_camera_pairs(X, ["Ann", "Bo", "Ann", "Bo"], [1, 1, 2, 2]).names
            ((1, 2),)
        """
        table, names, image_shape = columns.read_features(X)
        members = reading.camera_tasks(columns.read_labels("y", y, len(table)), camera, pairs)
        return cls(table, members, columns.read_views(views, table.shape[1]), names, image_shape)

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(task.name for task in self.members)

    @property
    def n_features(self) -> int:
        return int(self.X.shape[1])

    @property
    def view_slices(self) -> tuple[slice, ...]:
        """The columns of each view."""
        ends = np.cumsum(self.views).tolist()
        return tuple(slice(end - count, end) for end, count in zip(ends, self.views, strict=True))

    def index(self, name: Hashable) -> int:
        """The position of a task in `names`."""
        if not isinstance(name, Hashable) or name not in self._positions:
            raise KeyError(f"There is no task {name!r}; the tasks are {checks.listing(self.names)}.")
        return self._positions[name]

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {name: position for position, name in enumerate(self.names)}

    def select(self, names: Iterable[Hashable]) -> Self:
        """Some of the tasks, in the order given, over the same table."""
        return replace(self, members=tuple(self[name] for name in names))

    def grouped(self, groups: Column | None) -> Self:
        """The same tasks with a subject for each row of the table, such as the patient of each visit.

        Cross-validation keeps a subject's rows in one fold, and they are not each other's target neighbours.
        """
        return self if groups is None else replace(self, groups=reading.read_groups(groups, len(self.X)))

    def centred(self, index: int) -> Floats:
        """The rows of the task at `index`, less their mean: the same distances, with less rounding."""
        if index not in self._centred:
            rows = self.X[self.members[index].rows]
            if len(rows):
                rows -= rows[0].copy()  # makes constant columns exactly zero
                rows -= rows.mean(axis=0)
            self._centred[index] = rows
        return self._centred[index]

    @cached_property
    def extents(self) -> Floats:
        """For each task and feature, the largest size of an entry of `centred`."""
        return np.array([np.abs(self.centred(index)).max(axis=0, initial=0.0) for index in range(len(self))])

    @cached_property
    def _centred(self) -> dict[int, Floats]:
        return {}

    def __getitem__(self, name: Hashable) -> Task:
        return self.members[self.index(name)]

    def __iter__(self) -> Iterator[Task]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def __repr__(self) -> str:
        return f"Tasks({checks.listing(self.names)}; {len(self.X)} rows, {self.n_features} features)"


def check_tasks(tasks: object) -> Tasks:
    if not isinstance(tasks, Tasks):
        raise TypeError(f"tasks must be a Tasks; got {type(tasks).__name__}. Use Tasks.from_arrays(X, y, task).")
    return tasks
