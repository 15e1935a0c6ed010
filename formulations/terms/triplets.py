"""Losses on triplets: an anchor, a target that should be near it and an impostor that should not."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from mtml_convex.formulations.data.comparison_sets import AllTriplets, Comparisons, ListedComparisons
from mtml_convex.formulations.data.comparisons import (
    PairGrid,
    distinct_pairs,
    join_on_anchor,
    warn_of_idle_tasks,
    weighted_triplets,
)
from mtml_convex.formulations.data.neighbours import nearest_by_class, target_neighbours
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.types import ArraysByTask, Neighbours
from mtml_convex.formulations.terms.comparison_loss import ShapedLoss

_RESIDUAL = "1 + d_t(i, j) - d_t(i, l)"
_NEED = "two rows of one class and a row of another"
# A path asks for the same triplets at every weight.
_LAST_JOINED: WeakKeyDictionary[Task, tuple[int, Ints | None, Ints | None, Ints]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class LMNNLoss(ShapedLoss):
    """Σ_i Σ_{j ∈ N_k(i)} ( d(i, j) + push · Σ_{l: y_l ≠ y_i} [1 + d(i, j) − d(i, l)]₊ ), for each task.

    N_k(i) are the target neighbours of i: by default the k rows of its class that are nearest in Euclidean distance.
    d is the squared distance. An impostor is a row l of another class whose hinge is positive.
    A task given by triplets pulls each distinct (i, j) once and pushes on its triplets.

    Args:
        k: How many target neighbours each row has.
        push: The weight of pushing impostors away, against pulling target neighbours in.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.
        neighbour_metric: A matrix, or one per task name, under which to choose the neighbours.
        shape: What replaces the hinge [r]₊: any shape that `Sum` takes, such as "squared", "huber" or "logistic".
        width: The width of the Huber and logistic shapes.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)
        >>> M = F.PSD("M", per_task=True)
        >>> mc.solve(F.Problem(train, M, F.LMNNLoss(k=2) + F.Frobenius(M))).status.value
        'optimal'
    """

    k: int = 3
    push: float = 1.0
    neighbours: Neighbours = field(default=None, repr=False)
    neighbour_metric: ArraysByTask | None = field(default=None, repr=False)
    #: Once bound, the rows (task position, anchor, target).
    targets: Ints | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer("k", self.k)
        checks.number("push", self.push, least=0)

    def bind(self, tasks: Tasks) -> Self:
        bound = self._with(targets=target_neighbours(tasks, self.k, self.neighbours, self.neighbour_metric))
        warn_of_idle_tasks(tasks, [bound.comparisons(tasks, index).count > 0 for index in range(len(tasks))], _NEED)
        return bound

    def pulled(self, tasks: Tasks, index: int) -> Ints:
        task = tasks.members[index]
        if not task.has_labels:
            return _pulled_by_triplets(task)[0]
        return task.local(_of_task(self.targets, index))

    def pull_weights(self, tasks: Tasks, index: int, pulled: Ints) -> Floats:
        task = tasks.members[index]
        return task.row_weights[pulled[:, 0]] if task.has_labels else _pulled_by_triplets(task)[1]

    def comparisons(self, tasks: Tasks, index: int) -> Comparisons:
        task = tasks.members[index]
        if task.has_labels:
            return AllTriplets(
                len(task.rows), float(self.push), PairGrid(task), self.pulled(tasks, index), shape=self._shape
            )
        triplets, masses = weighted_triplets(task)
        return ListedComparisons(
            len(task.rows), float(self.push), triplets, np.ones(len(masses)), masses, shape=self._shape
        )

    def chosen_targets(self) -> Ints | None:
        return self.targets

    def settings(self) -> dict[str, float]:
        return {"k": self.k, "push": self.push, **self._shape.settings()}

    def latex(self) -> str:
        return (
            r"\sum_i \sum_{j \in N_k(i)} \Big( d_t(i, j) + \text{push} \sum_{l:\, y_l \ne y_i} "
            rf"{self._shape.latex(_RESIDUAL)} \Big)"
        )


@dataclass(frozen=True, eq=False)
class TripletLoss(ShapedLoss):
    """The mean of [1 + d(i, j) − d(i, l)]₊ over each task's triplets: the user's, or those of its nearest rows.

    d is the squared distance. Row j should be nearer to row i than row l is, by a margin of 1.

    Args:
        k: How many of its nearest class-mates j each row i has as target neighbours.
        impostors: How many of its nearest rows l of other classes each of those is set against.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.
        shape: What replaces the hinge [r]₊: any shape that `Sum` takes, such as "squared", "huber" or "logistic".
        width: The width of the Huber and logistic shapes.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)
        >>> M = F.PSD("M", per_task=True)
        >>> mc.solve(F.Problem(train, M, F.TripletLoss(k=2, impostors=3) + F.Frobenius(M))).status.value
        'optimal'
    """

    k: int = 3
    impostors: int = 10
    neighbours: Neighbours = field(default=None, repr=False)
    #: Once bound, the rows (task position, anchor, target) and (task position, anchor, impostor).
    targets: Ints | None = field(default=None, init=False, repr=False)
    intruders: Ints | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer("k", self.k)
        checks.integer("impostors", self.impostors)

    def bind(self, tasks: Tasks) -> Self:
        intruders = [np.empty((0, 3), dtype=np.int64)]
        for index, task in enumerate(tasks):
            if task.has_labels:
                pairs = nearest_by_class(tasks.X, task, self.impostors, same_class=False)
                intruders.append(np.column_stack([np.full(len(pairs), index), pairs]))
        targets = target_neighbours(tasks, self.k, self.neighbours)
        bound = self._with(targets=targets, intruders=np.concatenate(intruders))
        warn_of_idle_tasks(tasks, [bound.comparisons(tasks, index).count > 0 for index in range(len(tasks))], _NEED)
        return bound

    def comparisons(self, tasks: Tasks, index: int) -> ListedComparisons:
        task = tasks.members[index]
        if task.has_labels:
            triplets = _joined(task, index, self.targets, self.intruders)
            masses = task.row_weights[triplets[:, 0]]
        else:
            triplets, masses = weighted_triplets(task)
        weight = 1 / (float(masses.sum()) or 1.0)
        return ListedComparisons(len(task.rows), weight, triplets, np.ones(len(masses)), masses, shape=self._shape)

    def chosen_targets(self) -> Ints | None:
        return self.targets

    def settings(self) -> dict[str, float]:
        return {"k": self.k, "impostors": self.impostors, **self._shape.settings()}

    def latex(self) -> str:
        return r"\frac{1}{|\mathcal{T}_t|} \sum_{(i, j, l) \in \mathcal{T}_t} " + self._shape.latex(_RESIDUAL)


def _joined(task: Task, index: int, targets: Ints | None, impostors: Ints | None) -> Ints:
    """Each of a task's targets with each of its anchor's impostors."""
    known = _LAST_JOINED.get(task)
    if known is None or known[0] != index or known[1] is not targets or known[2] is not impostors:
        triplets = join_on_anchor(*(task.local(_of_task(pairs, index)) for pairs in (targets, impostors)))
        known = _LAST_JOINED[task] = index, targets, impostors, triplets
    return known[3]


def _pulled_by_triplets(task: Task) -> tuple[Ints, Floats]:
    triplets, weights = weighted_triplets(task)
    return distinct_pairs(triplets[:, :2], weights)


def _of_task(rows: Ints | None, index: int) -> Ints:
    if rows is None:
        raise ValueError("The loss has not chosen its neighbours yet. Take it from Problem(...).terms.")
    start, stop = np.searchsorted(rows[:, 0], [index, index + 1])
    return rows[start:stop, 1:]
