"""The LogDet divergence, which keeps a matrix positive definite and near a prior."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.minorant import Conjugate, Minorant
from mtml_convex.formulations.atoms.proximal import Jacobian, Proximal
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.matrix_term import MatrixTerm
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.metrics.expressions import Affine, as_affine, identity
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.distance_shapes import burg
from mtml_convex.formulations.numerics.linalg import EPSILON, as_stack, compose, symmetrise
from mtml_convex.formulations.numerics.rounding import dominating_diagonal, least_log_det


@dataclass(frozen=True, eq=False)
class LogDet(MatrixTerm, Atom):
    """The LogDet divergence tr(A P⁻¹) − log det(A P⁻¹) − d. It is +∞ unless A is positive definite.

    Args:
        A: Any matrix expression. The term is per task if A is.
        prior: A given positive definite matrix P. By default it is the identity.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> penalty = F.LogDet(F.PSD("M0") + F.PSD("M", per_task=True))
    """

    A: Affine
    prior: Affine = identity
    floor = 0.0
    is_euclidean = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "prior", as_affine("prior", self.prior))
        object.__setattr__(self, "A", as_affine("A", self.A))
        if self.prior.variables or self.prior.per_task:
            raise ValueError(f"prior must be one given matrix; got {self.prior.latex()}.")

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
        return burg(np.linalg.eigvalsh(symmetrise(whitener @ point[self.A] @ whitener))).sum(axis=-1)

    def proximal_map(self, fixed: Point) -> Proximal:
        return _LogDetProximal(self, fixed.tasks)

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        """From the multiplier if the conjugate is surely finite there, and otherwise the tangent at `point`."""
        tasks = point.tasks
        weights = self.weights(point.tasks)
        at = point[self.A]
        if isinstance(multiplier, np.ndarray):
            gradient = symmetrise(checks.finite_array(self.multiplier_name, multiplier, at.shape))
            gradient = gradient * (weights > 0).reshape((-1, 1, 1) if self.is_vector else ())
            if np.isfinite(least := self._least(-gradient, tasks)):
                return Minorant.linear(self.A, gradient, tasks, least)
        whitener = self.whitener(tasks)
        values, vectors = np.linalg.eigh(symmetrise(whitener @ as_stack(at) @ whitener))
        values = np.maximum(values, np.sqrt(EPSILON))
        gradients = weights[:, None, None] * (whitener @ compose(1 - 1 / values, vectors) @ whitener)
        return Minorant.linear(self.A, gradients.reshape(at.shape), tasks, -float(weights @ np.log(values).sum(axis=1)))

    def safe_minorant(self, point: Point) -> Minorant:
        """The gradient P⁻¹/2, which is deep inside the cone."""
        half = np.linalg.inv(self.prior.evaluate({}, point.tasks)) / 2
        gradients = self.weights(point.tasks)[:, None, None] * half
        return self.affine_minorant(point, gradients if self.is_vector else gradients[0], point)

    def conjugate_map(self, fixed: Point) -> Conjugate | None:
        """That of a full matrix variable."""
        variable = self.A
        tasks = fixed.tasks
        if not (isinstance(variable, Variable) and variable.present(tasks).all() and self.weights(tasks).all()):
            return None
        return Conjugate((variable,), lambda gradients, *_: self._least(gradients[variable.name], tasks))

    def _least(self, gradient: Floats, tasks: Tasks) -> float:
        """A number below the least of w·LogDet(A, P) + ⟨G, A⟩, which is w·(log det(P⁻¹ + G/w) + log det P)."""
        weights = self.weights(tasks)
        prior = self.prior.evaluate({}, tasks)
        inverse = np.linalg.inv(prior)
        of_prior = least_log_det(prior)
        inverse -= dominating_diagonal(EPSILON * np.abs(inverse) @ np.abs(prior) @ np.abs(inverse))
        divisors = np.where(weights > 0, weights, np.inf)[:, None, None]
        logs = least_log_det(symmetrise(inverse + as_stack(gradient) / divisors))
        return -np.inf if logs is None or of_prior is None else float(weights @ (logs + of_prior))

    @property
    def is_rotation_invariant(self) -> bool:
        return True

    def idle_outside(self) -> tuple[Affine, ...]:
        return (self.A - self.prior,)

    def latex(self) -> str:
        ratio = self.A.latex() if self.prior is identity else f"{self.A.bracketed()} {self.prior.bracketed()}^{{-1}}"
        return rf"\big(\operatorname{{tr}}({ratio}) - \log\det({ratio}) - d\big)"


class _LogDetProximal(Proximal):
    def __init__(self, term: LogDet, tasks: Tasks) -> None:
        super().__init__(term.A, term.weights(tasks))
        self._whitener = term.whitener(tasks)

    def values(self, at: Floats) -> Floats:
        losses = burg(np.linalg.eigvalsh(symmetrise(self._whitener @ as_stack(at) @ self._whitener))).sum(axis=1)
        return self.weights * np.where(self.weights > 0, losses, 0.0)

    def linearised(self, value: Floats, step: float) -> tuple[Floats, Jacobian]:
        """With the trace moved into `value`, each eigenvalue v goes to the positive root of x² − v·x = step."""
        steps = step * self.weights[:, None]
        given, vectors = np.linalg.eigh(as_stack(value) - steps[:, :, None] * (self._whitener @ self._whitener))
        roots = np.sqrt(given**2 + 4 * steps) + 1e-300
        image = np.where(given > 0, (given + roots) / 2, 2 * steps / (roots + np.abs(given)))
        kept = (image[:, :, None] + image[:, None]) / (roots[:, :, None] + roots[:, None])

        def derivative(direction: Floats) -> Floats:
            return (vectors @ (kept * (vectors.mT @ direction @ vectors)) @ vectors.mT).reshape(value.shape)

        return compose(image, vectors).reshape(value.shape), derivative
