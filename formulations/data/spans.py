"""Tasks in the coordinates of a span that holds the differences of their rows.

No direction is ever dropped for being small: a span has as many columns as there are differences.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from mtml_convex.formulations.data.distances import twins
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class JointSpan(Tasks):
    """All tasks in one span, whose orthonormal columns in the features before are `basis`."""

    basis: Floats = field(kw_only=True)

    @classmethod
    def width(cls, tasks: Tasks) -> int:
        return max(int((_origins(tasks) != np.arange(len(tasks.X))).sum()), 1)

    @classmethod
    def of(cls, tasks: Tasks) -> Self:
        return cls.including(tasks, [])

    @classmethod
    def including(cls, tasks: Tasks, others: Sequence[Floats]) -> Self:
        """The span also holds the columns of some other bases."""
        origins = _origins(tasks)
        differences = tasks.X - tasks.X[origins]
        directions = np.vstack([differences[origins != np.arange(len(origins))], *(other.T for other in others)])
        basis = _basis(directions, max(len(directions), 1))
        return cls(_coordinates(differences, basis), tasks.members, (basis.shape[1],), groups=tasks.groups, basis=basis)

    @cached_property
    def extents(self) -> Floats:
        """A rotation's rounding is as large in a small coordinate as in any, so the certificate must allow for that."""
        longest = [np.linalg.norm(self.X[task.rows], axis=1).max(initial=0.0) for task in self]
        return np.maximum(super().extents, 2 * np.array(longest)[:, None] / np.sqrt(self.n_features))


@dataclass(frozen=True, eq=False)
class OwnSpans(JointSpan):
    """Each task in a span of its own, so that `basis` has one for each. No two tasks may share a row."""

    @classmethod
    def width(cls, tasks: Tasks) -> int:
        return max(max(len(task.rows) for task in tasks) - 1, 1) if _are_apart(tasks) else tasks.n_features

    @classmethod
    def of(cls, tasks: Tasks) -> Self:
        width = cls.width(tasks)
        rows, bases = np.zeros((len(tasks.X), width)), np.empty((len(tasks), tasks.n_features, width))
        for task, basis in zip(tasks, bases, strict=True):
            differences = tasks.X[task.rows[1:]] - tasks.X[task.rows[:1]]
            basis[:] = _basis(differences, width)
            rows[task.rows[1:]] = _coordinates(differences, basis)
        return cls(rows, tasks.members, (width,), groups=tasks.groups, basis=bases)


def _basis(differences: Floats, width: int) -> Floats:
    return np.linalg.qr(np.pad(differences, ((0, width - len(differences)), (0, 0))).T).Q


def _coordinates(differences: Floats, basis: Floats) -> Floats:
    """A product may round equal rows differently, and some losses leave out just the pairs that are equal."""
    return (differences @ basis)[twins(differences)]


def _are_apart(tasks: Tasks) -> bool:
    return bool(np.bincount(np.concatenate([task.rows for task in tasks])).max(initial=0) <= 1)


def _origins(tasks: Tasks) -> Ints:
    """The row that each is measured from: its task's first, or one for all if tasks overlap, or itself if unused."""
    origins = np.arange(len(tasks.X))
    sets = [task.rows for task in tasks]
    for rows in sets if _are_apart(tasks) else [np.unique(np.concatenate(sets))]:
        origins[rows] = rows[:1]
    return origins
