"""The von Neumann divergence D(A, B) between metrics.

D is jointly convex and positively homogeneous, so for any A', B' ≻ 0 it lies above the linear function
⟨log A' − log B', A⟩ + ⟨I − Dlog_B'[A'], B⟩, with Dlog the derivative of the logarithm.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import xlogy

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.minorant import Conjugate, Minorant
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.maps.mixed import aligned
from mtml_convex.formulations.matrix_term import MatrixTerm
from mtml_convex.formulations.metrics.expressions import Affine, as_affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.gradients import Gradients
from mtml_convex.formulations.numerics.linalg import (
    EPSILON,
    as_stack,
    compose,
    diagonal_scale,
    log_differences,
    symmetrise,
)
from mtml_convex.formulations.numerics.rounding import ROUNDING, dominating_diagonal, is_psd, least_log_det

_ROUNDING = 1e-9
_LARGEST_EXPONENT = 200.0
_WEAK = 1e3
_SHORT_BY = (1e-12, 1e-9, 1e-6, 1e-3)  # fractions by which a factor is shortened, until it is surely feasible
# Exponents larger than the first are clipped, to a range that starts the second above the logarithms and is as wide as
# the third.
_STEEP = 1e3
_HEADROOM = 20.0
_DEEPEST = 100.0
_RAISED_BY = (1e-14, 1e-13, 1e-12, 1e-10, 1e-8)


@dataclass(frozen=True, eq=False)
class VonNeumann(MatrixTerm, Atom):
    """The von Neumann divergence tr(A log A − A log B − A + B), summed over the tasks if either is per task.

    It is jointly convex, and +∞ unless both are PSD and A's range lies in B's.

    Args:
        A: Any matrix expression. A given matrix must be positive definite.
        B: Another, such as a common metric or a prior.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> common = F.PSD("Mc")
        >>> coupling = F.VonNeumann(F.PSD("M", per_task=True), common) + F.VonNeumann(F.identity, common)
    """

    A: Affine
    B: Affine
    floor = 0.0
    is_bregman = True
    is_euclidean = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "A", as_affine("A", self.A))
        object.__setattr__(self, "B", as_affine("B", self.B))

    def bind(self, tasks: Tasks) -> Self:
        super().bind(tasks)
        for argument in (self.A, self.B):
            least = np.inf if argument.variables else np.linalg.eigvalsh(argument.evaluate({}, tasks)).min()
            if least <= 0:
                raise ValueError(
                    f"A prior in the von Neumann divergence must be positive definite; got an eigenvalue of "
                    f"{least:g}. Add a small multiple of the identity."
                )
        return self

    def value(self, point: Point) -> float | Floats:
        A, B = aligned(point.tasks, self.A, self.B)
        a, of_a = np.linalg.eigh(symmetrise(point[A]))
        b, of_b = np.linalg.eigh(symmetrise(point[B]))
        slack = _ROUNDING * np.maximum(np.abs(a).max(axis=-1), np.abs(b).max(axis=-1))
        outside = (a.min(axis=-1) < -slack) | (b.min(axis=-1) < -slack)
        a = np.maximum(a, 0.0)[..., :, None]
        b = np.maximum(b, 0.0)[..., None, :]
        # A sum of scalar divergences, none negative, so nothing cancels when A is close to B.
        overlap = np.square(of_a.mT @ of_b)
        outside |= (overlap * a * (b == 0)).sum(axis=(-2, -1)) > slack * 1e-4
        scalar = xlogy(a, a / np.where(b > 0, b, np.maximum(a, 1e-300))) - a + b
        return np.where(outside, np.inf, (overlap * np.maximum(scalar, 0.0)).sum(axis=(-2, -1)))

    @property
    def is_rotation_invariant(self) -> bool:
        return True

    def idle_outside(self) -> tuple[Affine, ...]:
        return (self.A - self.B,)

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        point = self.tangent_point(point, multiplier)
        first = _Spectrum(point[self.A])
        second = _Spectrum(point[self.B])
        in_first = self.weights(point.tasks)[:, None, None] * (first.log - second.log)
        in_second = self._in_second(first.matrices, second, first.reach + second.reach, point.tasks)
        return Minorant.linear(self.A, in_first, point.tasks) + in_second

    def conjugate_map(self, fixed: Point) -> Conjugate | None:
        def whole(side: Affine) -> bool:
            """Whether `side` is a free matrix that each summand of the term has to itself."""
            is_free = isinstance(side, PSD) and side.present(fixed.tasks).all() and side.name not in fixed.values
            return bool(is_free) and side.axes == self.axes and bool(self.weights(fixed.tasks).all())

        # Against large features the term is weak, and a gradient that is slightly off leaves its conjugate's domain.
        weak = bool(np.square(fixed.tasks.extents).max() > _WEAK * self.weights(fixed.tasks).min())
        if whole(self.A) and self.A.variables[0] not in self.B.variables:
            return Conjugate(
                self.A.variables, self._least_over_first, hands_on=self.B.variables, has_restricted_domain=weak
            )
        is_given = all(variable.name in fixed.values for variable in self.A.variables)
        if is_given and whole(self.B):
            return Conjugate(self.B.variables, self._least_over_second, has_restricted_domain=weak)
        return None

    def _least_over_first(self, gradients: Gradients, point: Point, multiplier: object) -> Minorant | float:
        """A' = exp(log B' − gradient/weight) cancels A's gradient, and leaves a linear function of B."""
        weights = self.weights(point.tasks)
        second = _Spectrum(self.tangent_point(point, multiplier)[self.B])
        gradient = as_stack(gradients[self.A.variables[0].name]) / weights[:, None, None]
        powers, logs = np.broadcast_arrays(second.log - symmetrise(gradient), second.log)
        exponents, vectors = np.linalg.eigh(np.array(list(map(_clipped_below, powers, logs))))
        # Where clipping has failed, rounding may have put a large eigenvalue far below zero.
        exponents = exponents + 4 * exponents.shape[1] * EPSILON * np.abs(exponents).max(axis=1, keepdims=True)
        if exponents.max() > _LARGEST_EXPONENT:
            return -np.inf
        # The gradient in A cancels only to the precision of the logarithms.
        reach = np.abs(exponents).max(axis=1) + second.reach
        left = Minorant(size=float(weights @ (reach * np.exp(exponents).sum(axis=1))))
        return self._in_second(compose(np.exp(exponents), vectors), second, reach, point.tasks) + left

    def _least_over_second(self, gradients: Gradients, point: Point, multiplier: object) -> Minorant | float:
        """The least of D(P, B) + ⟨gradient, B⟩ over B, for a given prior P."""
        weights = self.weights(point.tasks)
        prior = as_stack(point[self.A])
        identity = np.eye(prior.shape[-1])
        shifted = identity + symmetrise(as_stack(gradients[self.B.variables[0].name])) / weights[:, None, None]
        if not np.isfinite(shifted).all() or (log_dets := least_log_det(shifted)) is None:
            return -np.inf
        if (prior == identity).all():
            return float(weights @ log_dets)
        # The tangent of −tr P log B at B'/c, with c as large as leaves the gradient PSD.
        second = _Spectrum(self.tangent_point(point, multiplier)[self.B])
        whiten = _Spectrum(shifted).power(-0.5)
        pushed = symmetrise(second.log_derivative(prior))
        pushed += ROUNDING * (_norms(prior) / second.least)[:, None, None] * identity
        largest = 1 / np.linalg.eigvalsh(whiten @ pushed @ whiten)[:, -1:, None]
        c = next((c for share in _SHORT_BY if is_psd(shifted - (c := (1 - share) * largest) * pushed)), None)
        if c is None:
            return -np.inf
        products = (
            weights[:, None, None]
            * prior
            * np.array(np.broadcast_arrays(_Spectrum(prior).log, -second.log, np.log(c) * identity))
        )
        return Minorant(
            float(products.sum()), size=float(np.abs(products).sum() + (weights[:, None, None] * np.abs(prior)).sum())
        )

    def _in_second(self, first: Floats, second: "_Spectrum", reach: Floats, tasks: Tasks) -> Minorant:
        """The tangent's part in B. `reach` is the size of the logarithms, to whose precision `first` is known.

        Dlog_B preserves the order of matrices and maps I to B⁻¹. So an error of norm e in `first` changes the gradient
        by at most e B⁻¹, which is large only where B is small and costs the bound little.
        """
        weights = self.weights(tasks)
        error = (ROUNDING + 2 * EPSILON * reach) * _norms(first)
        derivative = second.log_derivative(first) + error[:, None, None] * second.power(-1.0)
        level = 1 - ROUNDING * (1 + _norms(derivative))
        gradient = weights[:, None, None] * (level[:, None, None] * np.eye(first.shape[-1]) - derivative)
        return Minorant.linear(self.B, gradient, tasks) + Minorant(size=float((weights * second.trace).sum()))

    def latex(self) -> str:
        a = self.A.bracketed()
        b = self.B.bracketed()
        return rf"\operatorname{{tr}}\big({a} \log {a} - {a} \log {b} - {a} + {b}\big)"


def _norms(matrices: Floats) -> Floats:
    """The largest absolute row sums, which are at least the spectral norms of symmetric matrices."""
    return np.abs(matrices).sum(axis=-1).max(axis=-1)


def _clipped_below(power: Floats, log: Floats) -> Floats:
    """A matrix that is surely above `power`, with about the same exponential and no hugely negative eigenvalue.

    Large features cause such eigenvalues, and rounding relative to them would hide those that matter. Raising the
    power lowers the gradient, which leaves a minorant over the cone. `log` is what the gradient was taken from.
    """
    if not _STEEP < np.abs(power).max() < np.inf:
        return power
    identity = np.eye(len(power))
    ceiling = np.diag(log).max() + _HEADROOM
    for share in _RAISED_BY:
        depths = ceiling * identity - power - share * np.abs(power * identity)
        if least_log_det(depths) is None:
            break
        # The eigenvalues that matter are the inverse's largest, so they keep their digits.
        scale = diagonal_scale(depths)
        values, vectors = np.linalg.eigh(symmetrise(np.linalg.inv(depths / scale) / scale))
        raised = compose(ceiling + share * _DEEPEST - 1 / np.maximum(values, 1 / _DEEPEST), vectors)
        error = dominating_diagonal(4 * EPSILON * (np.abs(raised) + np.abs(power) + np.abs(log)))
        if is_psd(raised - power - error):
            return raised
    return power


class _Spectrum:
    """A stack of matrices with their eigenvalues raised just enough to make them positive definite."""

    def __init__(self, matrices: Floats) -> None:
        values, self._vectors = np.linalg.eigh(symmetrise(as_stack(matrices)))
        self._values = np.maximum(values, EPSILON * np.maximum(values[:, -1:], EPSILON))
        self.matrices = self.power(1.0)
        self.least = self._values[:, 0]
        self.trace = self._values.sum(axis=1)
        self.log = compose(np.log(self._values), self._vectors)
        self.reach = _norms(self.log)

    def power(self, exponent: float) -> Floats:
        return compose(self._values**exponent, self._vectors)

    def log_derivative(self, direction: Floats) -> Floats:
        vectors = self._vectors
        return vectors @ (log_differences(self._values) * (vectors.mT @ direction @ vectors)) @ vectors.mT
