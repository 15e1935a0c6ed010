"""The logarithm of a sum of exponentials, over groups of an affine vector's entries."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import entr

from mtml_convex.formulations.atoms.grouped_loss import GroupedLoss
from mtml_convex.formulations.atoms.vector_atom import IN_GROUP, Envelope
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.rounding import ROUNDING


@dataclass(frozen=True, eq=False)
class LogSumExp(GroupedLoss):
    """Σ over the groups of log Σ exp r_k, a smooth maximum of each group.

    Its multiplier is the weight times a probability distribution over each group.

    Args:
        r: An affine vector.
        groups: A label for each entry. By default all entries form one group.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> loss = F.LogSumExp(F.sqdist([0, 0], [1, 1]) - F.sqdist([0, 0], [2, 3]))
    """

    groups: Any = None

    is_smooth = True

    def values(self, z: Floats, tasks: Tasks) -> Floats:
        tops = self.partition.maxima(z)
        return (tops + np.log(self.partition.sums(np.exp(z - tops[self.partition.codes])))).sum(keepdims=True)

    def subgradient(self, z: Floats) -> Floats:
        return self._normalised(np.exp(z - self.partition.maxima(z)[self.partition.codes]))

    def envelope(self, z: Floats, old: Floats, sigma: float) -> Envelope:
        probabilities = self.subgradient(z)
        groups = self.partition

        def jacobian(direction: Floats) -> Floats:
            return probabilities * (direction - groups.sums(probabilities * direction)[groups.codes])

        return Envelope(probabilities, jacobian, probabilities)

    def dual_point(self, y: Floats) -> tuple[Floats, Floats]:
        probabilities = self._normalised(np.maximum(y, 1e-300))
        # The second summand allows for their adding up to 1 only to rounding.
        return probabilities, -entr(probabilities) + ROUNDING * probabilities

    def latex(self) -> str:
        formula = rf"\log \sum_{{k{'' if self.groups is None else IN_GROUP}}} \exp\big({self.r.latex()}\big)"
        return formula if self.groups is None else rf"\sum_g {formula}"

    def _normalised(self, entries: Floats) -> Floats:
        return entries / self.partition.sums(entries)[self.partition.codes]
