"""The loss of maximally collapsing metric learning."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from mtml_convex.formulations.data.comparisons import PairGrid, warn_of_idle_tasks
from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints, row_blocks
from mtml_convex.formulations.terms.loss import Loss


@dataclass(frozen=True, eq=False)
class SoftNeighbours:
    """One task's anchors that have a class-mate, and its candidates, as positions in its rows."""

    anchors: Ints
    candidates: Ints
    codes: Ints

    def blocks(self) -> Iterator[Ints]:
        """A few anchors at a time."""
        for part in row_blocks(len(self.anchors), len(self.candidates)):
            yield self.anchors[part]

    def mates(self, anchors: Ints) -> Floats:
        """For each anchor, equal weights on its class-mates among the candidates, adding up to 1."""
        same = (self.codes[anchors, None] == self.codes[self.candidates]) & (anchors[:, None] != self.candidates)
        return same / same.sum(axis=1, keepdims=True)

    def softmax(self, anchors: Ints, block: Floats) -> tuple[Floats, Floats]:
        """From a block of distances, p ∝ exp(−d) over each anchor's other candidates, and log Σ exp(−d)."""
        scores = np.where(anchors[:, None] == self.candidates, -np.inf, -block)
        top = scores.max(axis=1, keepdims=True)
        scores = np.exp(scores - top, out=scores)
        totals = scores.sum(axis=1, keepdims=True)
        return scores / totals, (top + np.log(totals))[:, 0]

    def total(self, distances: Distances) -> float:
        total = 0.0
        for anchors in self.blocks():
            block = distances.block(anchors, self.candidates)
            total += np.vdot(self.mates(anchors), block) + self.softmax(anchors, block)[1].sum()
        return float(total)


@dataclass(frozen=True, eq=False)
class MCMLLoss(Loss):
    """Σ_i ( mean of d(i, j) over i's class-mates + log Σ_{l ≠ i} exp(−d(i, l)) ).

    An anchor with no class-mate is skipped. With `sample`, only as many anchors are drawn (with the seed
    `random_state`) as give that many pairs a task.
    """

    sample: int | None = None
    random_state: int = 0

    def __post_init__(self) -> None:
        checks.sampling(self.sample, self.random_state)

    def bind(self, tasks: Tasks) -> Self:
        unlabelled = [task.name for task in tasks if not task.has_labels]
        if unlabelled:
            raise ValueError(
                f"The MCML loss needs class labels; task {checks.listing(unlabelled)} has only pairs or "
                "triplets. Use a loss on pairs or triplets, as in tml or mt_lmnn."
            )
        sets = [self.neighbourhoods(tasks, index) for index in range(len(tasks))]
        useful = [len(s.anchors) > 0 and len(np.unique(s.codes[s.candidates])) > 1 for s in sets]
        warn_of_idle_tasks(tasks, useful, "two rows of one class and a row of another")
        return self

    def neighbourhoods(self, tasks: Tasks, index: int) -> SoftNeighbours:
        grid = PairGrid(tasks.members[index])
        sizes = np.bincount(grid.codes[grid.candidates], minlength=grid.codes.max(initial=0) + 1)
        anchors = grid.anchors[sizes[grid.codes[grid.anchors]] > grid.is_candidate[grid.anchors]]
        if self.sample is not None and len(anchors) * len(grid.candidates) > self.sample:
            kept = max(self.sample // len(grid.candidates), 1)
            anchors = np.sort(np.random.default_rng(self.random_state).choice(anchors, kept, replace=False))
        return SoftNeighbours(anchors, grid.candidates, grid.codes)

    def value(self, point: Point) -> Floats:
        indices = range(len(point.tasks))
        return np.array([self.neighbourhoods(point.tasks, t).total(point.distances(t)) for t in indices])

    def latex(self) -> str:
        return r"\sum_i \Big( \frac{1}{|C_i|} \sum_{j \in C_i} d_t(i, j) + \log \sum_{l \ne i} e^{-d_t(i, l)} \Big)"
