"""The terms of information-theoretic metric learning."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.hinges import ListedHinges
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Affine, as_affine, identity
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import EPSILON, as_stack, compose, symmetrise
from mtml_convex.formulations.numerics.rounding import dominating_diagonal, least_log_det
from mtml_convex.formulations.numerics.shapes import Overshoot, burg
from mtml_convex.formulations.numerics.slopes import Slopes
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.offers import Conjugate, LinearMap, Minorant, Proximal
from mtml_convex.formulations.terms.pairs import similar_pairs
from mtml_convex.formulations.terms.smooth_pairs import MovablePairSum

#: The percentiles of a task's distances under the prior that are its default bounds.
PERCENTILES = (5, 95)


@dataclass(frozen=True, eq=False)
class LogDet(Term):
    """tr(M P⁻¹) − log det(M P⁻¹) − d for a given positive definite `prior` P; +∞ unless M is so too."""

    M: PSD
    prior: Affine = identity
    floor = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", as_affine("prior", self.prior))
        if not isinstance(self.M, PSD) or self.M.by_view or self.M.diagonal:
            raise TypeError(f"M must be a full PSD variable; got {self.M!r}.")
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

    def proximal_map(self, fixed: Point) -> Proximal:
        return _LogDetProximal(self, fixed.tasks)

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        """The tangent at `point`. A subgradient adds nothing, since the conjugate gives the bound."""
        weights, whitener = self.weights(point.tasks), self.whitener(point.tasks)
        values, vectors = np.linalg.eigh(symmetrise(whitener @ as_stack(point[self.M]) @ whitener))
        values = np.maximum(values, np.sqrt(EPSILON))
        slopes = weights[:, None, None] * (whitener @ compose(1 - 1 / values, vectors) @ whitener)
        return Minorant(-float(weights @ np.log(values).sum(axis=1)), self.M.pull_back(slopes))

    def conjugate_map(self, fixed: Point) -> Conjugate | None:
        weights, prior = self.weights(fixed.tasks), self.prior.evaluate({}, fixed.tasks)
        inverse, log_det = np.linalg.inv(prior), least_log_det(prior)
        if log_det is None or not weights.all():
            return None
        inverse -= dominating_diagonal(EPSILON * np.abs(inverse) @ np.abs(prior) @ np.abs(inverse))

        def minimum(slopes: Slopes, point: Point, multiplier: object) -> float:
            """The least of w·LogDet(M, P) + ⟨G, M⟩ is w·(log det(P⁻¹ + G/w) + log det P)."""
            logs = least_log_det(symmetrise(inverse + as_stack(slopes[self.M.name]) / weights[:, None, None]))
            return -np.inf if logs is None else float(weights @ (logs + log_det))

        return Conjugate((self.M,), minimum)

    def latex(self) -> str:
        ratio = self.M.latex() if self.prior is identity else f"{self.M.latex()} {self.prior.bracketed()}^{{-1}}"
        return rf"\big(\operatorname{{tr}}({ratio}) - \log\det({ratio}) - d\big)"


class _LogDetProximal(Proximal):
    def __init__(self, term: LogDet, tasks: Tasks) -> None:
        super().__init__(term.M, term.weights(tasks))
        self._whitener = term.whitener(tasks)

    def values(self, at: Floats) -> Floats:
        losses = burg(np.linalg.eigvalsh(symmetrise(self._whitener @ as_stack(at) @ self._whitener))).sum(axis=1)
        return self.weights * np.where(self.weights > 0, losses, 0.0)

    def linearised(self, value: Floats, step: float) -> tuple[Floats, LinearMap]:
        """With the trace moved into `value`, each eigenvalue v goes to the positive root of x² − v·x = step."""
        steps = step * self.weights[:, None]
        given, vectors = np.linalg.eigh(as_stack(value) - steps[:, :, None] * (self._whitener @ self._whitener))
        roots = np.sqrt(given**2 + 4 * steps) + 1e-300
        image = np.where(given > 0, (given + roots) / 2, 2 * steps / (roots + np.abs(given)))
        kept = (image[:, :, None] + image[:, None]) / (roots[:, :, None] + roots[:, None])

        def derivative(direction: Floats) -> Floats:
            return (vectors @ (kept * (vectors.mT @ direction @ vectors)) @ vectors.mT).reshape(value.shape)

        return compose(image, vectors).reshape(value.shape), derivative


@dataclass(frozen=True, eq=False)
class BoundLoss(MovablePairSum):
    """Σ_S φ(max(d/u, 1)) + Σ_D φ(min(d/l, 1)) with φ(r) = r − log r − 1: the least price of ITML's slack.

    `bounds` is (u, l), or one such pair per task. By default they are the 5th and 95th percentiles of the
    distances of each task's pairs under `prior`.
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

    def hinges(self, tasks: Tasks, index: int) -> ListedHinges:
        pairs, (upper, lower) = self.pairs(tasks, index), np.asarray(self.bounds)[index]
        return replace(pairs, offsets=np.where(pairs.signs > 0, -upper, lower), shape=Overshoot())

    def safe_minorant(self, point: Point) -> Minorant:
        similar = (similar_pairs(self.hinges(point.tasks, index)) for index in range(len(point.tasks)))
        return self.of_priced(point, ([(c, np.asarray(c.shape.most) / 2) for c, _ in own] for own in similar))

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
