"""Smooth losses on pairs, with s = +1 for a similar pair and −1 for a dissimilar one."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from mtml_convex.formulations.data.comparisons import PairGrid, listed_pairs
from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.terms.loss import Loss
from mtml_convex.formulations.terms.pairs import PairLoss

_COINCIDENT = 1e-6  # of the margin: rows this close give no direction to push in


@dataclass(frozen=True, eq=False, kw_only=True)
class PairSum(Loss):
    """A sum over the same pairs as `PairLoss`: all i < j, the user's, or a `sample` drawn with `random_state`."""

    sample: int | None = None
    random_state: int = 0

    def bind(self, tasks: Tasks) -> Self:
        PairLoss(sample=self.sample, random_state=self.random_state).bind(tasks)  # the same checks and warnings
        return self


class SmoothPairLoss(PairSum):
    """Σ over a task's pairs of a smooth function of the pair's squared distance."""

    @abstractmethod
    def penalty(self, squared: Floats, similar: Bools) -> Floats: ...

    @abstractmethod
    def derivative(self, squared: Floats, similar: Bools) -> Floats:
        """The derivative of `penalty` in the squared distance."""

    def measured(self, task: Task, distances: Distances) -> Iterator[tuple[Ints, Ints, Floats, Bools]]:
        """The pairs' two ends, squared distances and similarity, a few megabytes at a time."""
        if not task.has_labels or self.sample is not None:
            pairs, similar = listed_pairs(task, self.sample, self.random_state)
            yield pairs[:, 0], pairs[:, 1], distances.pairs(*pairs.T), similar
            return
        grid = PairGrid(task)
        for anchors, counted, similar in grid.blocks():
            row, column = np.nonzero(counted)
            yield (
                anchors[row],
                grid.candidates[column],
                distances.block(anchors, grid.candidates)[counted],
                similar[counted],
            )

    def value(self, point: Point) -> Floats:
        losses = np.zeros(len(point.tasks))
        for index, task in enumerate(point.tasks):
            for _, _, squared, similar in self.measured(task, point.distances(index)):
                losses[index] += self.penalty(squared, similar).sum()
        return losses


@dataclass(frozen=True, eq=False)
class SoftplusLoss(SmoothPairLoss):
    """½ Σ softplus_β(1 − s(τ − d(i, j))), with softplus_β(u) = log(1 + e^{βu})/β."""

    tau: float = 3.0
    beta: float = 1.0

    def __post_init__(self) -> None:
        checks.number("tau", self.tau)
        checks.number("beta", self.beta, above=0)

    def penalty(self, squared: Floats, similar: Bools) -> Floats:
        return np.logaddexp(0.0, self._argument(squared, similar)) / (2 * self.beta)

    def derivative(self, squared: Floats, similar: Bools) -> Floats:
        return np.where(similar, 0.5, -0.5) * expit(self._argument(squared, similar))

    def _argument(self, squared: Floats, similar: Bools) -> Floats:
        return self.beta * (1 - np.where(similar, 1, -1) * (self.tau - squared))

    def settings(self) -> dict[str, float]:
        return {"tau": self.tau, "beta": self.beta}

    def latex(self) -> str:
        return (
            r"\frac{1}{2\beta} \sum_{(i, j) \in P_t} "
            r"\log\big(1 + e^{\beta (1 - s_{ij} (\tau - d_t(i, j)))}\big)"
        )


@dataclass(frozen=True, eq=False)
class ContrastiveLoss(SmoothPairLoss):
    """Σ of D²/2 over similar pairs and [margin − D]₊²/2 over the others, with D = √d(i, j)."""

    margin: float = 1.0

    def __post_init__(self) -> None:
        checks.number("margin", self.margin, above=0)

    def penalty(self, squared: Floats, similar: Bools) -> Floats:
        shortfall = np.maximum(self.margin - np.sqrt(np.maximum(squared, 0.0)), 0.0)
        return np.where(similar, squared, np.square(shortfall)) / 2

    def derivative(self, squared: Floats, similar: Bools) -> Floats:
        distance = np.sqrt(np.maximum(squared, 0.0))
        pushed = (distance > _COINCIDENT * self.margin) & (distance < self.margin)
        push = np.divide(distance - self.margin, 2 * distance, out=np.zeros(len(distance)), where=pushed)
        return np.where(similar, 0.5, push)

    def settings(self) -> dict[str, float]:
        return {"m": self.margin}

    def latex(self) -> str:
        return (
            r"\frac{1}{2} \Big( \sum_{s_{ij} = 1} d_t(i, j) + "
            r"\sum_{s_{ij} = -1} \big[m - \sqrt{d_t(i, j)}\big]_+^2 \Big)"
        )
