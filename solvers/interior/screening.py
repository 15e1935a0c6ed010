"""The working set around a predicted solution: the comparisons that the prediction's error may take to a breakpoint."""

import numpy as np

from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Bools
from mtml_convex.solvers.core.working_set import Band, Partition, clearances
from mtml_convex.solvers.interior.losses import ListedLoss
from mtml_convex.solvers.interior.prediction import Prediction

_LEAST_PER_UNKNOWN = 2  # listed comparisons
_REACH = 6.0  # of the band, in the prediction's typical errors
_REACH_GROWTH = 1.5
_FIRST_MU = 0.4  # against what the prediction's error costs a comparison; from less, the first steps are short


class Screening:
    """The band's reach is a distance between metrics. Each comparison's sensitivity turns it into one of residuals.

    Attributes:
        partitions: That of each loss.
        mu: The μ to start with.
    """

    def __init__(self, losses: list[ListedLoss], fixed: Point, prediction: Prediction, unknowns: int) -> None:
        point = fixed.moved(prediction.values)
        erring = fixed.moved({name: value + prediction.error[name] for name, value in prediction.values.items()})
        self._losses = losses
        self._residuals = [loss.residuals(point) for loss in losses]
        self._sensitivities = [loss.sensitivities() for loss in losses]

        # The arrays below run over the comparisons of all losses, end to end.
        weights = np.concatenate([loss.weights for loss in losses])
        sensitivities = np.concatenate(self._sensitivities)
        to_breakpoints = np.concatenate(list(map(clearances, (loss.shape for loss in losses), self._residuals)))
        distances = np.where(weights > 0, to_breakpoints / sensitivities, np.inf)
        least = max(min(_LEAST_PER_UNKNOWN * unknowns, int(np.count_nonzero(weights))), 1)
        nearest = np.argpartition(distances, least - 1)[:least]
        errors = np.concatenate([loss.residuals(erring) for loss in losses]) - np.concatenate(self._residuals)
        typical_error = np.sqrt(np.mean(np.square(errors[nearest] / sensitivities[nearest])))
        self._reach = max(_REACH * typical_error, distances[nearest].max(), 0.0)
        self.mu = _FIRST_MU * float(np.mean(weights[nearest] * np.abs(errors[nearest])))

        # The farthest of the nearest may lie on the band's edge, where rounding would decide.
        are_nearest = np.split(distances <= distances[nearest].max(), np.cumsum(list(map(len, self._residuals)))[:-1])
        self.partitions = self._partitions(are_nearest)

    def widen(self, misjudged: list[Bools]) -> None:
        """List each loss's misjudged comparisons too, and those in a wider band."""
        self._reach *= _REACH_GROWTH
        pairs = zip(self.partitions, misjudged, strict=True)
        self.partitions = self._partitions([partition.is_listed | more for partition, more in pairs])

    def _partitions(self, also_listed: list[Bools]) -> list[Partition]:
        partitions = []
        for index, loss in enumerate(self._losses):
            band = Band.around_breakpoints(loss.shape, self._reach * self._sensitivities[index])
            partitions.append(
                band.partition(self._residuals[index]).listing(also_listed[index]).among(loss.weights > 0)
            )
        return partitions
