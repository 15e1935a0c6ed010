"""A primal-dual interior-point method for a few hinges over PSD matrices with ridges, started near the optimum.

It minimises Σ_s ridge_s ‖X_s‖²/2 + ⟨linear, X⟩ + Σ_k load_k · huber(r_k). A hinge's multiplier y lies between 0 and
its load, and the slacks of those two bounds make up its residual: r = width · y/load + above − below. The steps are
Mehrotra's, with the scaling of Nesterov and Todd.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import compose, symmetrise
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.kernels import packed_products

_BOTH_WAYS = np.array([[1.0], [-1.0]])


class Kinks(NamedTuple):
    """Hinges whose residuals change by Σ_s mixing_s · leftᵀ ΔX_s right."""

    left: Floats
    right: Floats
    mixing: Floats
    loads: Floats
    widths: Floats
    residuals: Floats

    def changes(self, direction: Floats) -> Floats:
        found: Floats = np.vecdot(np.vecdot(self.left @ direction, self.right).T, self.mixing)
        return found


class _Step(NamedTuple):
    """The changes of the hinges' four bounded numbers and residuals, and of X and its multiplier in the scaling."""

    bounded: Floats
    residuals: Floats
    matrices: Floats


class Interior:
    """Starts at about the matrices `x` and their cones' multipliers `z`, where each product of slacks is `mu`.

    Each X is R Λ Rᵀ and its multiplier R⁻ᵀ Λ R⁻¹, with a diagonal Λ.
    """

    def __init__(self, kinks: Kinks, ridges: Floats, linear: Floats, x: Floats, z: Floats, mu: float) -> None:
        self._kinks, self._ridges, self._linear = kinks, ridges[:, None, None], linear
        values, vectors, rho = self._split(x, z)
        larger = (np.abs(values) + np.sqrt(values**2 + 4 * mu / rho)) / 2
        self._scaling = vectors * np.sqrt(np.where(values > 0, larger, mu / rho / larger) / np.sqrt(mu))[:, None]
        self._scaled = np.full(values.shape, np.sqrt(mu))
        self._residuals = kinks.residuals + kinks.changes(self.x - x)
        multipliers = _centred(kinks, mu)
        #: The multipliers and what they lack of their loads, and then the slacks of those two.
        self._bounded = np.array([multipliers, mu / multipliers])
        self._first, self._second = (np.array(part) for part in np.triu_indices(x.shape[1]))
        self._units = np.where(self._first == self._second, 1.0, np.sqrt(2))

    @property
    def gap(self) -> float:
        """The duality gap, once the equations hold."""
        return float(np.vdot(*self._bounded) + np.vdot(self._scaled, self._scaled))

    @property
    def multipliers(self) -> Floats:
        found: Floats = self._bounded[0, 0]
        return found

    @property
    def x(self) -> Floats:
        return compose(self._scaled, self._scaling)

    def purified(self) -> tuple[Floats, Floats]:
        """The matrices, without the eigenvalues that only the barrier keeps from zero, and their multipliers."""
        x, z = self.x, compose(self._scaled, np.linalg.inv(self._scaling).mT)
        values, vectors, _ = self._split(x, z)
        kept = vectors * (values > 0)[:, None]
        projector = kept @ kept.mT
        return symmetrise(projector @ x @ projector), z

    def step(self) -> bool:
        """Take one step, and say whether that was possible."""
        kinks, scaled, (multipliers, slacks) = self._kinks, self._scaled, self._bounded
        first, second, eye = self._first, self._second, np.eye(self._scaling.shape[-1])
        # In the singular vectors of R, the Hessian of the ridges and the cones is diagonal.
        basis, singular, turn = np.linalg.svd(self._scaling)
        into_scaling, ratios = turn.mT / singular[:, None], slacks / multipliers
        softness = kinks.widths / kinks.loads
        curvatures = 1 / (softness + ratios[0] + ratios[1])
        roots, features = np.sqrt(curvatures), self._features(basis, curvatures)
        hessian = blas.dsyrk(1.0, features.T, lower=1)
        cones = self._ridges[:, 0] + 1 / np.square(singular[:, first] * singular[:, second])
        np.einsum("ii->i", hessian)[:] += cones.ravel()
        factor, failed = lapack.dpotrf(hessian, lower=1, overwrite_a=1, clean=0)
        if failed:
            return False
        slope = basis.mT @ (self._ridges * self.x + self._linear) @ basis
        apart, diagonal = self._residuals - softness * multipliers[0], scaled[:, None] * eye

        def towards(of_hinges: Floats, of_cones: Floats) -> _Step:
            """The step after which the slacks would be these, if the other halves of their products stayed."""
            wanted = apart + of_hinges[0] - of_hinges[1]
            right = (into_scaling.mT @ of_cones @ into_scaling - slope)[:, first, second] * self._units
            right = right.ravel() - (multipliers[0] / roots + roots * wanted) @ features
            packed = lapack.dpotrs(factor, right, lower=1)[0]
            residuals, x = features @ packed / roots, np.empty_like(slope)
            x[:, first, second] = x[:, second, first] = packed.reshape(len(x), -1) / self._units
            x, changes = into_scaling @ x @ into_scaling.mT, _BOTH_WAYS * (curvatures * (residuals + wanted))
            bounded = np.array([changes, of_hinges - slacks - ratios * changes])
            return _Step(bounded, residuals, np.array([x, of_cones - diagonal - x]))

        trial = towards(np.zeros_like(slacks), np.zeros_like(slope))
        length, gap = min(self._reach(trial), 1.0), self.gap
        reached = np.vdot(*(self._bounded + length * trial.bounded)) + np.vdot(*(diagonal + length * trial.matrices))
        mu = (reached / gap) ** tuning.CENTRING * gap / (slacks.size + scaled.size)
        crossed = trial.matrices[0] @ trial.matrices[1]
        step = towards(
            (mu - trial.bounded[0] * trial.bounded[1]) / multipliers,
            (2 * mu * eye - crossed - crossed.mT) / (scaled[:, None] + scaled[:, :, None]),
        )
        length = min(tuning.TO_BOUNDARY * self._reach(step), 1.0)
        self._bounded, self._residuals = (
            self._bounded + length * step.bounded,
            self._residuals + length * step.residuals,
        )
        x, z = diagonal + length * step.matrices
        root = np.linalg.cholesky(x)
        squares, vectors = np.linalg.eigh(root.mT @ z @ root)
        self._scaled = np.sqrt(squares)
        self._scaling = self._scaling @ root @ vectors / np.sqrt(self._scaled)[:, None]
        return True

    def _split(self, x: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The eigenpairs of x − z/ρ, and the ρ that makes the two alike in size. Those of x are the positive ones."""
        sizes = np.linalg.norm([x, z], axis=(2, 3), keepdims=True)
        rho = np.maximum(sizes[1] / (sizes[0].max() or np.inf), self._ridges)
        return *np.linalg.eigh(x - z / rho), rho[:, 0]

    def _features(self, basis: Floats, weights: Floats) -> Floats:
        """A row for each hinge: the root of its weight times its gradient in these bases, packed."""
        kinks = self._kinks
        pairs = zip(kinks.mixing.T[:, :, None] * (kinks.left @ basis), kinks.right @ basis, strict=True)
        parts = [packed_products(left, right, weights, self._first, self._second) for left, right in pairs]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def _reach(self, step: _Step) -> float:
        """The length at which the step meets a boundary."""
        roots = np.sqrt(self._scaled)
        least = np.linalg.eigvalsh(step.matrices / (roots[:, None] * roots[:, :, None])).min()
        return -1 / min(float(least), float((step.bounded / self._bounded).min()), -1e-300)


def _centred(kinks: Kinks, mu: float) -> Floats:
    """Multipliers, and what they lack of their loads, whose slacks under `mu` about make up the residuals."""
    share, past = mu / kinks.loads, kinks.residuals - kinks.widths / 2
    # The slack of the further bound is taken as linear, which leaves a quadratic equation for the nearer.
    outside = np.abs(past) - kinks.widths / 2 + share
    nearer = 2 * share / (np.sqrt(outside**2 + 4 * (kinks.widths + 2 * share) * share) + outside)
    return kinks.loads * np.where(past < 0, [nearer, 1 - nearer], [1 - nearer, nearer])
