"""A primal-dual interior-point method for hinges over a small domain, with Mehrotra's steps.

It minimises the domain's own terms + Σ_k load_k · huber(r_k). A hinge's multiplier y lies between 0 and its load, and
the slacks of those two bounds make up its residual: r = width · y/load + above − below.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order import tuning

_BOTH_WAYS = np.array([[1.0], [-1.0]])

#: Given a force on each hinge and the domain's `aim`, the changes of the residuals and of the domain's `pair`.
Solve = Callable[[Floats, Floats], tuple[Floats, Floats]]


class Kinks(NamedTuple):
    """Hinges whose residuals change by leftᵀ ΔM right, for the metric M of their task."""

    task: Ints
    left: Floats
    right: Floats
    loads: Floats
    widths: Floats


class Domain(ABC):
    """Variables inside their cones, with the terms other than the hinges.

    Attributes:
        pair: The variables and their cones' multipliers, scaled so that the two multiply to their part of the gap.
        degree: How many products that is a sum of.
        correctors: How often a short step is corrected.
        most_centring: The largest share of the present products that a step aims at.
    """

    pair: Floats
    degree: int
    correctors, most_centring = 0, 1.0

    @abstractmethod
    def factor(self, curvatures: Floats) -> Solve | None:
        """Newton's equations, given the hinges' curvatures. None if rounding has made them singular."""

    @abstractmethod
    def aim(self, mu: float, trial: Floats) -> Floats:
        """The multipliers that would make each product `mu`, less the second order of the step `trial`."""

    def correction(self, step: Floats, mu: float) -> Floats:
        """What to add to the aim, for this step to end with its products nearer to `mu`."""
        return np.zeros_like(step[0])

    @abstractmethod
    def steepest(self, step: Floats) -> float:
        """The most negative change, as a share of the distance to the boundary."""

    @abstractmethod
    def move(self, step: Floats) -> None: ...


class _Step(NamedTuple):
    bounded: Floats
    residuals: Floats
    pair: Floats


class Interior:
    """Starts where the domain stands and the hinges have these residuals, with each product of slacks at `mu`."""

    def __init__(self, domain: Domain, kinks: Kinks, residuals: Floats, mu: float) -> None:
        self._domain, self._residuals, self._loads = domain, residuals, kinks.loads
        self._softness, multipliers = kinks.widths / kinks.loads, _centred(kinks, residuals, mu)
        #: The multipliers and what they lack of their loads, and then the slacks of those two.
        self._bounded = np.array([multipliers, mu / multipliers])

    @property
    def gap(self) -> float:
        """The duality gap, once the equations hold."""
        return float(np.vdot(*self._bounded) + np.vdot(*self._domain.pair))

    @property
    def shares(self) -> Floats:
        """The multipliers, as shares of their loads."""
        found: Floats = np.minimum(self._bounded[0, 0] / self._loads, 1.0)
        return found

    def close_gap(self, enough: float, out_of_time: Callable[[], bool]) -> bool:
        """Step until the gap is small enough, and say whether it is."""
        for _ in range(tuning.INTERIOR_STEPS):
            if out_of_time() or not self._step():
                return False
            if self.gap <= enough:
                return True
        return False

    def _step(self) -> bool:
        domain, (multipliers, slacks) = self._domain, self._bounded
        ratios, apart = slacks / multipliers, self._residuals - self._softness * multipliers[0]
        curvatures = 1 / (self._softness + ratios[0] + ratios[1])
        if (solve := domain.factor(curvatures)) is None:
            return False

        def towards(aim: Floats, domain_aim: Floats) -> _Step:
            wanted = apart + aim[0] - aim[1]
            residuals, pair = solve(multipliers[0] + curvatures * wanted, domain_aim)
            changes = _BOTH_WAYS * (curvatures * (residuals + wanted))
            return _Step(np.array([changes, aim - slacks - ratios * changes]), residuals, pair)

        trial = towards(np.zeros_like(slacks), np.zeros_like(domain.pair[0]))
        length, gap = self._length(trial, 1.0), self.gap
        reached = np.vdot(*(self._bounded + length * trial.bounded)) + np.vdot(*(domain.pair + length * trial.pair))
        mu = min(float(reached / gap) ** tuning.CENTRING, domain.most_centring) * gap / (slacks.size + domain.degree)
        aims = (mu - trial.bounded[0] * trial.bounded[1]) / multipliers, domain.aim(mu, trial.pair)
        length = self._length(step := towards(*aims), tuning.TO_BOUNDARY)
        for _ in range(domain.correctors):
            if length > tuning.LONG_STEP:
                break
            hoped = min(tuning.HOPED_STEP[0] * length + tuning.HOPED_STEP[1], 1.0)
            aims = (
                aims[0] + recentring(self._bounded + hoped * step.bounded, mu) / multipliers,
                aims[1] + domain.correction(hoped * step.pair, mu),
            )
            if not (longer := self._length(corrected := towards(*aims), tuning.TO_BOUNDARY)) > length:
                break
            step, length = corrected, longer
        if not (length > tuning.STALLED_STEP and np.isfinite(step.bounded).all() and np.isfinite(step.pair).all()):
            return False
        self._bounded = self._bounded + length * step.bounded
        self._residuals = self._residuals + length * step.residuals
        domain.move(length * step.pair)
        return True

    def _length(self, step: _Step, share: float) -> float:
        """The whole step, or this share of the way to the first boundary."""
        return share / -min(self._domain.steepest(step.pair), float((step.bounded / self._bounded).min()), -share)


def distinct_entries(order: int) -> tuple[Ints, Ints]:
    first, second = np.nonzero(np.tri(order, dtype=bool))
    return first.copy(), second.copy()


def cholesky(matrix: Floats, diagonal: Floats | float) -> Floats | None:
    """The factor of a lower triangle in Fortran's order, which is overwritten, plus a diagonal."""
    np.einsum("ii->i", matrix)[:] += diagonal
    factor, failed = lapack.get_lapack_funcs("potrf", dtype=matrix.dtype)(matrix, lower=1, overwrite_a=1, clean=0)
    return None if failed else factor


def recentring(pair: Floats, mu: float) -> Floats:
    """Gondzio's correction: what brings the products that are far from `mu` nearer to it."""
    products, band = pair[0] * pair[1], tuning.CENTRAL_BAND
    found: Floats = np.maximum(np.clip(products, mu / band, mu * band) - products, -mu * band)
    return found


def _centred(kinks: Kinks, residuals: Floats, mu: float) -> Floats:
    """Multipliers, and what they lack of their loads, whose slacks under `mu` about make up the residuals."""
    share, past = mu / kinks.loads, residuals - kinks.widths / 2
    # The slack of the further bound is taken as linear, which leaves a quadratic equation for the nearer.
    outside, bend = np.abs(past) - kinks.widths / 2 + share, kinks.widths + 2 * share
    total = np.sqrt(outside**2 + 4 * bend * share) + np.abs(outside)
    nearer = np.where(outside > 0, 2 * share / total, total / (2 * bend))
    return kinks.loads * np.where(past < 0, [nearer, 1 - nearer], [1 - nearer, nearer])
