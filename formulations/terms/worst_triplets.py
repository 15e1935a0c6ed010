"""The loss of robust metric learning."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mtml_convex.formulations.data.hinges import ListedHinges
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.terms.loss import Loss
from mtml_convex.formulations.terms.triplets import TripletLoss


@dataclass(frozen=True, eq=False)
class WorstTriplets(Loss):
    """The sum of the largest ⌈ηN⌉ of a task's N hinges [1 + d(i, j) − d(i, l)]₊, on the triplets of `triplets`."""

    triplets: TripletLoss
    eta: float = 0.8

    def __post_init__(self) -> None:
        if checks.number("eta", self.eta, above=0) > 1:
            raise ValueError(f"eta must be a share of the triplets, above 0 and at most 1; got {self.eta!r}.")

    def bind(self, tasks: Tasks) -> Self:
        return self._with(triplets=self.triplets.bind(tasks))

    @property
    def targets(self) -> Ints | None:
        return self.triplets.targets

    def hinges(self, tasks: Tasks, index: int) -> ListedHinges:
        return self.triplets.hinges(tasks, index)

    def comparison_count(self, tasks: Tasks, index: int) -> int:
        return self.hinges(tasks, index).count

    def counted(self, count: int) -> int:
        """⌈ηN⌉, where 0.07 × 100 is 7 though its float is a little more."""
        return math.ceil(self.eta * count * (1 - 1e-12))

    def value(self, point: Point) -> Floats:
        losses = np.empty(len(point.tasks))
        for index in range(len(losses)):
            residuals = np.sort(self.hinges(point.tasks, index).residuals(point.distances(index)))[::-1]
            losses[index] = np.maximum(residuals[: self.counted(len(residuals))], 0.0).sum()
        return losses

    def settings(self) -> dict[str, float]:
        return {**self.triplets.settings(), "eta": self.eta}

    def latex(self) -> str:
        return (
            r"\max_{\mathcal{W} \subseteq \mathcal{T}_t,\, |\mathcal{W}| = \lceil \eta |\mathcal{T}_t| \rceil} "
            r"\sum_{(i, j, l) \in \mathcal{W}} \big[1 + d_t(i, j) - d_t(i, l)\big]_+"
        )
