"""The weights of a basis with a group norm, as a domain of the interior-point method."""

import numpy as np
from scipy.linalg import blas

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.interior.steps import Domain, Kinks, Solve, cholesky, distinct_entries, recentring
from mtml_convex.solvers.first_order.kernels import packed_products

_LIFT = 100  # roundings of a diagonal, since the hinges may leave some directions of a metric without curvature


class Weights(Domain):
    """radius · Σ_b ‖W_:b‖ + ⟨linear, W⟩ over W ≥ 0, where task t's metric holds Σ_b W_tb b bᵀ.

    A column of `pair` holds a vector's weights in the orthant, and then a bound on their length and the weights again
    in the second-order cone. The hinges see only the entries of the metrics, which are few, so Newton's equations are
    solved among those by Woodbury's identity.
    """

    correctors, most_centring = tuning.CORRECTORS, tuning.MOST_CENTRING

    def __init__(self, kinks: Kinks, basis: Floats, radius: float, linear: Floats) -> None:
        entries, self._radius, self._linear = distinct_entries(basis.shape[1]), radius, linear
        self._tasks, self._count, self.degree = len(linear), len(kinks.task), linear.size + len(basis)
        self._outer = packed_products(basis, basis, np.ones(len(basis)), *entries)
        self._of_task = [np.flatnonzero(kinks.task == t) for t in range(len(linear))]
        self._features = [
            packed_products(kinks.left[own], kinks.right[own], np.ones(len(own)), *entries) for own in self._of_task
        ]
        #: While the equations are well conditioned, they are factored in single precision.
        self._singles: list[Floats] | None = [features.astype(np.float32) for features in self._features]

    def start_at(self, x: Floats, mu: float) -> None:
        half = mu / (2 * self._radius)
        bounds = half + np.hypot(half, np.linalg.norm(x, axis=0))
        multipliers = np.vstack([mu / x, np.full(len(bounds), self._radius), -self._radius * x / bounds])
        self._place(np.array([np.vstack([x, bounds, x]), multipliers]))
        self._is_used = np.ones(x.shape, bool)

    def slope(self, forces: Floats) -> Floats:
        """That of all but the norm, under these multipliers of the hinges."""
        parts = zip(self._of_task, self._singles or self._features, strict=True)
        slopes = [forces[own].astype(features.dtype, copy=False) @ features for own, features in parts]
        found: Floats = self._linear + np.array(slopes) @ self._outer.T
        return found

    def purified(self) -> Floats:
        """The weights, with zeros for those that the last step shrank more than it did their multipliers."""
        found: Floats = self.pair[0, : self._tasks] * self._is_used
        return found

    def factor(self, curvatures: Floats) -> Solve | None:
        n, bends, (head, tail) = self._tasks, self._stretch**-2, (self._axis[0], self._axis[1:])
        ratios, tilt = self.pair[1, :n] / self.pair[0, :n], 2 * head**2 - 1
        # Without the bound, the second-order cone's Hessian is bends · (I − unit · unitᵀ). With the orthant's it has
        # the inverse diag(own) + tied · tiedᵀ.
        units, own = tail * np.sqrt(2 / tilt), 1 / (ratios + bends)
        tied = units * own * np.sqrt(bends / (1 / tilt + (units**2 * ratios * own).sum(axis=0)))
        if (factored := self._factor_among_entries(curvatures, own, tied)) is None:
            return None
        (roots, factor), trsv = factored, blas.get_blas_funcs("trsv", dtype=factored[0].dtype)

        def of_cone(x: Floats) -> Floats:
            found: Floats = bends * (x - units * (units * x).sum(axis=0))
            return found

        def without_hinges(right: Floats) -> Floats:
            found: Floats = own * right + tied * (tied * right).sum(axis=0)
            return found

        def inverse(right: Floats) -> Floats:
            met = (roots @ without_hinges(right).astype(roots.dtype, copy=False)[:, :, None]).ravel()
            met = trsv(factor, trsv(factor, met, lower=1), lower=1, trans=1)
            return without_hinges(right - (met.reshape(n, 1, -1) @ roots)[:, 0])

        def solve(forces: Floats, aim: Floats) -> tuple[Floats, Floats]:
            in_bounds = (aim[n] - self.pair[1, n]) / tilt
            from_cone = aim[n + 1 :] + 2 * head * tail * in_bounds
            x = inverse(right := aim[:n] + from_cone - self.slope(forces))
            for _ in range(
                0 if roots.dtype == np.float32 else tuning.REFINEMENTS
            ):  # the identity cancels more and more digits
                x += inverse(right - ratios * x - of_cone(x) - ((roots @ x[:, :, None]).mT @ roots)[:, 0])
            bounds = in_bounds / bends + 2 * head * (tail * x).sum(axis=0) / tilt
            reached = [aim[:n] - ratios * x, self.pair[1, n], from_cone - of_cone(x)]
            return self._changes(x), np.array([np.vstack([x, bounds, x]), np.vstack(reached) - self.pair[1]])

        return solve

    def aim(self, mu: float, trial: Floats) -> Floats:
        n = self._tasks
        at, first, second = (
            self._scaled(self.pair[1, n:], 1),
            self._scaled(trial[0, n:], -1),
            self._scaled(trial[1, n:], 1),
        )
        # The centre less the Jordan product of the two changes, divided by the scaled point.
        head, tail = mu - (first * second).sum(axis=0), -first[0] * second[1:] - second[0] * first[1:]
        head = (at[0] * head - (at[1:] * tail).sum(axis=0)) / _norms(at) ** 2
        in_cone = self._scaled(np.vstack([head, (tail - head * at[1:]) / at[0]]), -1)
        return np.vstack([(mu - trial[0, :n] * trial[1, :n]) / self.pair[0, :n], in_cone])

    def correction(self, step: Floats, mu: float) -> Floats:
        n, found = self._tasks, np.zeros_like(step[0])
        found[:n] = recentring(self.pair[:, :n] + step[:, :n], mu) / self.pair[0, :n]
        return found

    def steepest(self, step: Floats) -> float:
        n, least = self._tasks, float((step[:, : self._tasks] / self.pair[:, : self._tasks]).min())
        for at, change in zip(self.pair[:, n:], step[:, n:], strict=True):
            relative = _boosted(change, at / (norms := _norms(at)), -1) / norms
            least = min(least, float((relative[0] - np.linalg.norm(relative[1:], axis=0)).min()))
        return least

    def move(self, step: Floats) -> None:
        self._is_used = np.greater(*(step[:, : self._tasks] / self.pair[:, : self._tasks]))
        self._place(self.pair + step)

    def _place(self, pair: Floats) -> None:
        """The scaling of Nesterov and Todd is a stretch times the boost along an axis."""
        self.pair, (point, multiplier) = pair, pair[:, self._tasks :]
        sizes = _norms(point), _norms(multiplier)
        point, multiplier = point / sizes[0], multiplier / sizes[1]
        axis = np.vstack([point[0] + multiplier[0], point[1:] - multiplier[1:]])
        self._axis = axis / np.sqrt(2 + 2 * (point * multiplier).sum(axis=0))
        self._stretch = np.sqrt(sizes[0] / sizes[1])

    def _scaled(self, columns: Floats, power: int) -> Floats:
        found: Floats = self._stretch**power * _boosted(columns, self._axis, power)
        return found

    def _changes(self, direction: Floats) -> Floats:
        found = np.empty(self._count)
        for own, features, metric in zip(self._of_task, self._features, direction @ self._outer, strict=True):
            found[own] = features @ metric
        return found

    def _factor_among_entries(self, curvatures: Floats, own: Floats, tied: Floats) -> tuple[Floats, Floats] | None:
        """E, for which EᵀE is the hinges' Hessian in each task, and the factor of I + E (own + tied · tiedᵀ) Eᵀ."""
        all_features, (vectors, order) = self._singles or self._features, self._outer.shape
        dtype = all_features[0].dtype
        syrk, trmm = blas.get_blas_funcs(("syrk", "trmm"), dtype=dtype)
        roots, outer = np.zeros((self._tasks, order, vectors), dtype), self._outer.T.astype(dtype)
        for t, (places, features) in enumerate(zip(self._of_task, all_features, strict=True)):
            if len(places):
                hessian = syrk(1.0, (features * np.sqrt(curvatures[places], dtype=dtype)[:, None]).T, lower=1)
                root = cholesky(hessian, _LIFT * np.finfo(dtype).eps * np.diag(hessian) + np.finfo(dtype).tiny)
                roots[t] = np.nan if root is None else trmm(1.0, root, outer, lower=1, trans_a=1)
        inner = syrk(1.0, (roots * tied.astype(dtype)[:, None]).reshape(-1, vectors).T, trans=1, lower=1)
        for t, part in enumerate(roots * np.sqrt(own, dtype=dtype)[:, None]):
            inner[t * order : (t + 1) * order, t * order : (t + 1) * order] += part @ part.T
        largest = np.diag(inner).max()
        factor = cholesky(inner, 1.0) if np.isfinite(largest) else None
        if self._singles and (factor is None or largest > tuning.MOST_SINGLE_CONDITION):
            self._singles = None
            if factor is None:
                return self._factor_among_entries(curvatures, own, tied)
        return None if factor is None else (roots, factor)


def _norms(columns: Floats) -> Floats:
    """√(head² − ‖tail‖²) of points inside the second-order cone."""
    lengths = np.linalg.norm(columns[1:], axis=0)
    found: Floats = np.sqrt((columns[0] - lengths) * (columns[0] + lengths))
    return found


def _boosted(columns: Floats, axis: Floats, sign: int) -> Floats:
    """The hyperbolic rotation that takes (1, 0) to `axis`, or with the sign −1 its inverse."""
    tail = sign * axis[1:]
    along = (tail * columns[1:]).sum(axis=0)
    return np.vstack([axis[0] * columns[0] + along, columns[1:] + tail * (columns[0] + along / (1 + axis[0]))])
