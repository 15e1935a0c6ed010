"""The terms of information-theoretic metric learning."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Affine, as_affine, identity
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats
from mtml_convex.formulations.numerics.linalg import compose, symmetrise
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.pairwise import PairwiseLoss

#: The percentiles of a task's distances under the prior that are its default bounds.
PERCENTILES = (5, 95)


def burg(ratios: Floats) -> Floats:
    """r − log r − 1, which is +∞ unless r > 0."""
    positive = np.where(ratios > 0, ratios, 1.0)
    return np.where(ratios > 0, positive - 1 - np.log(positive), np.inf)


@dataclass(frozen=True, eq=False)
class LogDet(Term):
    """tr(M P⁻¹) − log det(M P⁻¹) − d for a given positive definite `prior` P; +∞ unless M is so too."""

    M: PSD
    prior: Affine = identity
    floor = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", as_affine("prior", self.prior))
        if not isinstance(self.M, PSD) or self.M.by_view:
            raise TypeError(f"M must be a PSD variable without views; got {self.M!r}.")
        if self.prior.variables or self.prior.per_task:
            raise ValueError(f"prior must be one given matrix; got {self.prior.latex()}.")

    @property
    def per_task(self) -> bool:
        return self.M.per_task

    def bind(self, tasks: Tasks) -> Self:
        super().bind(tasks)
        least = np.linalg.eigvalsh(self.prior.evaluate({}, tasks)).min()
        if least <= 0:
            raise ValueError(
                f"prior must be positive definite; got an eigenvalue of {least:g}. "
                "Add a small multiple of the identity."
            )
        return self

    def whitener(self, tasks: Tasks) -> Floats:
        """P^-½."""
        values, vectors = np.linalg.eigh(self.prior.evaluate({}, tasks))
        return compose(values**-0.5, vectors)

    def value(self, point: Point) -> Floats:
        whitener = self.whitener(point.tasks)
        return burg(np.linalg.eigvalsh(symmetrise(whitener @ point[self.M] @ whitener))).sum(axis=-1)

    def latex(self) -> str:
        ratio = self.M.latex() if self.prior is identity else f"{self.M.latex()} {self.prior.bracketed()}^{{-1}}"
        return rf"\big(\operatorname{{tr}}({ratio}) - \log\det({ratio}) - d\big)"


@dataclass(frozen=True, eq=False)
class BoundLoss(PairwiseLoss):
    """Σ_S φ(max(d/u, 1)) + Σ_D φ(min(d/l, 1)) with φ(r) = r − log r − 1: the least price of ITML's slack.

    `bounds` is (u, l), or one such pair per task. By default they are the 5th and 95th percentiles of the
    distances of each task's pairs under `prior`.
    """

    bounds: Any = None
    prior: Any = field(default=None, repr=False)

    def bind(self, tasks: Tasks) -> Self:
        super().bind(tasks)
        given = [self._percentiles(tasks, t) for t in range(len(tasks))] if self.bounds is None else self.bounds
        bounds = checks.finite_array("bounds", given, (len(tasks), 2) if np.ndim(given) == 2 else (2,))
        if bounds.min() <= 0:
            raise ValueError(f"bounds must be positive squared distances (upper, lower); got {bounds.min():g}.")
        return self._with(bounds=np.array(np.broadcast_to(bounds, (len(tasks), 2))))

    def targets(self, similar: Bools, index: int) -> Floats:
        """Each pair's own bound."""
        return np.where(similar, *self.bounds[index])

    def of_distances(self, distances: Floats, similar: Bools, index: int) -> Floats:
        ratios = distances / self.targets(similar, index)
        return burg(np.where(similar, np.maximum(ratios, 1.0), np.minimum(ratios, 1.0)))

    def settings(self) -> dict[str, float]:
        is_common = self.bounds is not None and len(np.unique(np.atleast_2d(self.bounds), axis=0)) == 1
        return dict(zip("ul", np.ravel(self.bounds).tolist(), strict=False)) if is_common else {}

    def latex(self) -> str:
        return (
            r"\Big( \sum_{S_t} \varphi\big(\max(d_t(i, j)/u, 1)\big) + \sum_{D_t} \varphi\big(\min(d_t(i, j)/l, 1)\big)"
            r" \Big)\big|_{\varphi(r) = r - \log r - 1}"
        )

    def _percentiles(self, tasks: Tasks, index: int) -> Floats:
        pairs, _ = self.pairs(tasks, index)
        if not len(pairs):
            return np.ones(2)
        prior = identity if self.prior is None else as_affine("prior", self.prior)
        prior.check(tasks)
        distances = Distances.under(tasks.centred(index), prior.matrix({}, tasks, index)).pairs(*pairs.T)
        return np.percentile(distances, PERCENTILES)
