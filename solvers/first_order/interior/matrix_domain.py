"""PSD matrices with ridges, as a domain of the interior-point method."""

import numpy as np
from scipy.linalg import blas, lapack

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import compose, symmetrise
from mtml_convex.solvers.first_order.interior.steps import Domain, Kinks, Solve, cholesky, distinct_entries
from mtml_convex.solvers.first_order.kernels import packed_products


class Matrices(Domain):
    """Σ_s ridge_s ‖X_s‖²/2 + ⟨linear, X⟩ over a stack of PSD matrices, of which task t's metric holds mixing_ts X_s.

    In the scaling of Nesterov and Todd, X is R Λ Rᵀ and its multiplier R⁻ᵀ Λ R⁻¹, with a diagonal Λ.
    """

    def __init__(self, kinks: Kinks, mixing: Floats, ridges: Floats, linear: Floats) -> None:
        self._left, self._right = mixing[kinks.task].T[:, :, None] * kinks.left, kinks.right
        self._ridges, self._linear, self.degree = ridges[:, None, None], linear, linear[:, 0].size
        self._eye, self._entries = np.eye(linear.shape[-1]), distinct_entries(linear.shape[-1])

    def start_near(self, x: Floats, z: Floats, mu: float) -> None:
        values, vectors, rho = self._split(x, z)
        larger = (np.abs(values) + np.sqrt(values**2 + 4 * mu / rho)) / 2
        sizes = np.where(values > 0, larger, mu / rho / larger)
        self._place(vectors * np.sqrt(sizes / np.sqrt(mu))[:, None], np.full(values.shape, np.sqrt(mu)))

    @property
    def x(self) -> Floats:
        return compose(self._scaled, self._scaling)

    def changes(self, direction: Floats) -> Floats:
        """Those of the residuals."""
        found: Floats = np.vecdot(self._left @ direction, self._right).sum(axis=0)
        return found

    def purified(self) -> tuple[Floats, Floats]:
        """The matrices, without the eigenvalues that only the barrier keeps from zero, and their multipliers."""
        x, z = self.x, compose(self._scaled, np.linalg.inv(self._scaling).mT)
        values, vectors, _ = self._split(x, z)
        projector = compose(1.0 * (values > 0), vectors)
        return symmetrise(projector @ x @ projector), z

    def factor(self, curvatures: Floats) -> Solve | None:
        # In the singular vectors of R, the Hessian of the ridges and the cones is diagonal.
        (first, second), (basis, singular, turn) = self._entries, np.linalg.svd(self._scaling)
        ends = zip(self._left @ basis, self._right @ basis, strict=True)
        features = np.hstack([packed_products(left, right, curvatures, first, second) for left, right in ends])
        own = self._ridges[:, 0] + 1 / np.square(singular[:, first] * singular[:, second])
        if (factor := cholesky(blas.dsyrk(1.0, features.T, lower=1), own.ravel())) is None:
            return None
        slope, units = basis.mT @ (self._ridges * self.x + self._linear) @ basis, np.sqrt(1.0 + (first != second))
        into_scaling, roots = turn.mT / singular[:, None], np.sqrt(curvatures)

        def solve(forces: Floats, aim: Floats) -> tuple[Floats, Floats]:
            right = (into_scaling.mT @ aim @ into_scaling - slope)[:, first, second] * units
            packed, x = lapack.dpotrs(factor, right.ravel() - forces / roots @ features, lower=1)[0], np.empty_like(aim)
            x[:, first, second] = x[:, second, first] = packed.reshape(len(x), -1) / units
            x = into_scaling @ x @ into_scaling.mT
            return features @ packed / roots, np.array([x, aim - self.pair[1] - x])

        return solve

    def aim(self, mu: float, trial: Floats) -> Floats:
        crossed = trial[0] @ trial[1]
        found: Floats = (2 * mu * self._eye - crossed - crossed.mT) / (self._scaled[:, None] + self._scaled[:, :, None])
        return found

    def steepest(self, step: Floats) -> float:
        return float(np.linalg.eigvalsh(step / np.sqrt(self._scaled[:, None] * self._scaled[:, :, None])).min())

    def move(self, step: Floats) -> None:
        x, z = self.pair + step
        root = np.linalg.cholesky(x)
        squares, vectors = np.linalg.eigh(root.mT @ z @ root)
        self._place(self._scaling @ root @ vectors / squares[:, None] ** 0.25, np.sqrt(squares))

    def _place(self, scaling: Floats, scaled: Floats) -> None:
        self._scaling, self._scaled, self.pair = scaling, scaled, np.array([scaled[:, None] * self._eye] * 2)

    def _split(self, x: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The eigenpairs of x − z/ρ, and the ρ that makes the two alike in size. Those of x are the positive ones."""
        sizes = np.linalg.norm([x, z], axis=(2, 3), keepdims=True)
        rho = np.maximum(sizes[1] / (sizes[0].max() or np.inf), self._ridges)
        return *np.linalg.eigh(x - z / rho), rho[:, 0]
