"""The loss of information-theoretic metric learning."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.data.comparison_sets import ListedComparisons
from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Affine, as_affine, identity
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.distance_shapes import Overshoot
from mtml_convex.formulations.terms.smooth_pairs import MovablePairSum

#: The percentiles of a task's distances under the prior that are its default bounds.
PERCENTILES = (5, 95)


@dataclass(frozen=True, eq=False)
class BoundLoss(MovablePairSum):
    """Σ_S φ(max(d/u, 1)) + Σ_D φ(min(d/l, 1)) with φ(r) = r − log r − 1: the least cost of ITML's slack.

    S and D are a task's similar and dissimilar pairs, and d is a pair's squared distance.

    Args:
        bounds: (u, l), or one such pair per task. By default they are the 5th and 95th percentiles of the distances of
            each task's pairs under `prior`.
        prior: The matrix under which those percentiles are taken; the identity by default.
        sample: Use at most this many pairs a task, drawn uniformly.
        random_state: The seed of that sample.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)
        >>> M = F.PSD("M", per_task=True)
        >>> mc.solve(F.Problem(train, M, F.BoundLoss((1.0, 4.0)) + F.LogDet(M))).status.value
        'optimal'
    """

    bounds: ArrayLike | None = None
    prior: Affine | None = field(default=None, repr=False)

    def bind(self, tasks: Tasks) -> Self:
        super().bind(tasks)
        given = [self._percentiles(tasks, t) for t in range(len(tasks))] if self.bounds is None else self.bounds
        bounds = checks.finite_array("bounds", given, (len(tasks), 2) if np.ndim(given) == 2 else (2,))
        if bounds.min() <= 0:
            raise ValueError(f"bounds must be positive squared distances (upper, lower); got {bounds.min():g}.")
        return self._with(bounds=np.array(np.broadcast_to(bounds, (len(tasks), 2))))

    def comparisons(self, tasks: Tasks, index: int) -> ListedComparisons:
        pairs = self.pairs(tasks, index)
        upper, lower = np.asarray(self.bounds)[index]
        return replace(pairs, offsets=np.where(pairs.signs > 0, -upper, lower), shape=Overshoot())

    def settings(self) -> dict[str, float]:
        distinct = np.unique(np.reshape([] if self.bounds is None else self.bounds, (-1, 2)), axis=0)
        return dict(zip("ul", distinct[0].tolist(), strict=True)) if len(distinct) == 1 else {}

    def latex(self) -> str:
        return (
            r"\Big( \sum_{S_t} \varphi\big(\max(d_t(i, j)/u, 1)\big) + \sum_{D_t} \varphi\big(\min(d_t(i, j)/l, 1)\big)"
            r" \Big)\big|_{\varphi(r) = r - \log r - 1}"
        )

    def _percentiles(self, tasks: Tasks, index: int) -> Floats:
        pairs = self.pairs(tasks, index).pairs
        if not len(pairs):
            return np.ones(2)
        prior = identity if self.prior is None else as_affine("prior", self.prior)
        prior.check(tasks)
        distances = Distances.under(tasks.centred(index), prior.matrix({}, tasks, index)).pairs(*pairs.T)
        return np.percentile(distances, PERCENTILES)
