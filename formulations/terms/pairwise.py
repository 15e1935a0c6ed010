"""Losses that are a sum of one smooth convex function of each listed pair's distance."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from mtml_convex.formulations.data.comparisons import PairGrid, listed_pairs, warn_of_idle_tasks
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.terms.loss import Loss


@dataclass(frozen=True, eq=False, kw_only=True)
class PairwiseLoss(Loss):
    """Over all pairs i < j of a task, or the user's; with `sample`, at most that many, drawn by `random_state`."""

    sample: int | None = None
    random_state: int = 0

    def __post_init__(self) -> None:
        checks.sampling(self.sample, self.random_state)

    @abstractmethod
    def of_distances(self, distances: Floats, similar: Bools, index: int) -> Floats:
        """Each pair's loss, in the task at `index`."""

    def bind(self, tasks: Tasks) -> Self:
        useful = [not self.pairs(tasks, index)[1].all() for index in range(len(tasks))]
        warn_of_idle_tasks(tasks, useful, "two different rows of different classes")
        return self

    def pairs(self, tasks: Tasks, index: int) -> tuple[Ints, Bools]:
        """The pairs and whether each is similar, less those of two equal rows, which no metric can move."""
        task = tasks.members[index]
        pairs, similar = listed_pairs(task, self.sample, self.random_state)
        codes = np.unique(tasks.X[task.rows], axis=0, return_inverse=True)[1].ravel()
        apart = codes[pairs[:, 0]] != codes[pairs[:, 1]]
        return pairs[apart], similar[apart]

    def comparison_count(self, tasks: Tasks, index: int) -> int:
        """At least as many as `pairs` lists, found without listing a labelled task's."""
        task = tasks.members[index]
        count = PairGrid(task).count if task.has_labels else len(listed_pairs(task)[0])
        return min(count, self.sample or count)

    def value(self, point: Point) -> Floats:
        losses = np.empty(len(point.tasks))
        for index in range(len(losses)):
            pairs, similar = self.pairs(point.tasks, index)
            losses[index] = self.of_distances(point.distances(index).pairs(*pairs.T), similar, index).sum()
        return losses
