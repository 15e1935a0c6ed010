"""The repair of a dual point at which the dual function is −∞.

The valid minorants of an atom form a convex set, so a dual point may be moved towards any other. The equalities come
first: `Stationarity` makes the gradient in the free variables vanish. Then the point is mixed with one that is
strictly feasible for the cones (a Slater point of the dual), by the least share that suffices:

    θ = −λ / (1 − λ),   for the least generalised eigenvalue λ of the two points' gradients.

Both points are stationary, so every mixture is. Where no Slater point is known, the adjustments that restore
stationarity also raise the gradient's least eigenvalues. Each result is judged by `Plan.minimum`, which tests it again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from mtml_convex.formulations.atoms.adjustments import Adjustments
from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.indicators import Indicator
from mtml_convex.formulations.atoms.metric_loss import MetricLoss
from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.atoms.vector_atom import VectorLoss
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.gradients import Gradients, add_gradients, scale_gradients
from mtml_convex.solvers.certificate.plan import Plan
from mtml_convex.solvers.certificate.stationarity import Stationarity
from mtml_convex.solvers.core.multipliers import Multipliers

#: The range of log(share / (1 − share)) that bisection searches, and how often it is halved.
_LOG_ODDS = (-40.0, 8.0)
_HALVINGS = 10
#: A constraint's plain multiplier is scaled to this many times the size of the bound, so that a small share will do.
_OVERWEIGHT = 100.0
#: Eigenvalues within these multiples of the violation are steered too, so that they stay positive.
_NEARLY_NULL = (1e2, 1e4)


class DualPoint(NamedTuple):
    """A minorant of the Lagrangian, less the atoms that are kept whole.

    Attributes:
        cones: The multipliers of the variables' cones that conjugates need.
        curvature: The share of the quadratic atoms' curvature that may be added to the minorant.
    """

    minorant: Minorant
    cones: Gradients
    curvature: float = 1.0

    def mixed(self, other: "DualPoint", share: float) -> "DualPoint":
        return DualPoint(
            share * other.minorant + (1 - share) * self.minorant,
            add_gradients(scale_gradients(share, other.cones), scale_gradients(1 - share, self.cones)),
            min(self.curvature, other.curvature),
        )


class Adjustable(NamedTuple):
    """Minorants by name, their adjustments, and the places of the steps that rescale a whole constraint."""

    parts: dict[str, Minorant]
    adjustments: Adjustments
    rescalings: list[int]


@dataclass
class Repair:
    """The best bound that one plan gets from a dual point.

    Attributes:
        tangent: That of the quadratic atoms.
        parts: The minorants of the other atoms that the plan does not keep whole, by name.
        safe_minorant: Gives an atom's, by name.
        adjustments: Gives those of the parts for some variables, with the parts that they were made for.
    """

    plan: Plan
    point: Point
    multipliers: Multipliers
    atoms: Mapping[str, Atom]
    tangent: Minorant
    parts: dict[str, Minorant]
    safe_minorant: Callable[[str], Minorant | None]
    adjustments: Callable[[Sequence[Variable]], Adjustable | None]

    def best_bound(self, is_near: bool) -> float:
        plan = self.plan
        given = DualPoint(self._total, plan.cone_multipliers(self.multipliers))
        if not given.minorant.is_finite or (start := self._stationary(given)) is None:
            return -np.inf
        if np.isfinite(bound := self._minimum(start)) or not plan.has_restricted_domain:
            return bound
        if start.cones and np.isfinite(bound := self._minimum(start._replace(cones={}))):
            return bound
        at_safe_points = -np.inf
        for tangent, replaced in self._safer_parts():
            if np.isfinite(bound) and tangent is not self.tangent:
                break  # the last resort costs the bound most
            safe = sum((self.parts | replaced).values(), tangent)
            if safe.is_finite and (end := self._safe_point(safe, given)) is not None:
                at_end = self._minimum(end)
                at_safe_points = max(at_safe_points, at_end)
                by_task = replaced if tangent is self.tangent else {}
                bound = max(bound, self._best_mixture(start, end, np.isfinite(at_end), by_task))
        return max(bound if np.isfinite(bound) or not is_near else self._raised(given), at_safe_points)

    @cached_property
    def _total(self) -> Minorant:
        return sum(self.parts.values(), self.tangent)

    def _minimum(self, dual: DualPoint) -> float:
        return self.plan.minimum(dual.minorant, dual.cones, self.point, self.multipliers, dual.curvature)

    @cached_property
    def _stationarity(self) -> tuple[Stationarity, list[int]] | None:
        if (adjustable := self.adjustments(self.plan.balanced)) is None:
            return None
        return Stationarity(self.plan.balanced, adjustable.adjustments, self.point.tasks), adjustable.rescalings

    def _stationary(self, dual: DualPoint) -> DualPoint | None:
        """The minorant must hold all of `parts`, since the adjustments are theirs."""
        if self.plan.is_stationary(dual.minorant) or self._stationarity is None:
            return dual
        return _restored(dual, *self._stationarity)

    def _raised(self, given: DualPoint) -> float:
        """The bound once the least eigenvalues of the tested gradients have been raised above zero."""
        plan = self.plan
        adjustable = None
        for reach in _NEARLY_NULL:
            if not (rises := plan.rises(given.minorant, reach)):
                break
            adjustable = adjustable or self.adjustments([*plan.balanced, *plan.semidefinite])
            if adjustable is None:
                break
            stationarity = Stationarity(plan.balanced, adjustable.adjustments, self.point.tasks, rises)
            total = sum(adjustable.parts.values(), self.tangent)
            raised = _restored(given._replace(minorant=total), stationarity, adjustable.rescalings)
            if raised is not None and np.isfinite(bound := self._minimum(raised)):
                return bound
        return -np.inf

    def _safe_point(self, safe: Minorant, given: DualPoint) -> DualPoint | None:
        """Only the given point has adjustments, so a safe one that is not stationary is averaged with it first."""
        cones = self.plan.cone_multipliers(safe.gradients)
        if self.plan.is_stationary(safe):
            return DualPoint(safe, cones)
        doubled = self._stationary(DualPoint(safe + given.minorant, add_gradients(cones, given.cones)))
        return doubled and DualPoint(0.5 * doubled.minorant, scale_gradients(0.5, doubled.cones), doubled.curvature)

    def _safer_parts(self) -> Iterator[tuple[Minorant, dict[str, Minorant]]]:
        """The fewer atoms are changed, the tighter the bound; but that may not be safe enough."""
        size = _OVERWEIGHT * (self._total.size + abs(self._total.constant) or 1.0)
        constraints = {
            name: size / (abs(safe.constant) or 1.0) * safe for name, safe in self._safe_minorants(Indicator).items()
        }
        if raised := {name: self.parts[name] + safe for name, safe in constraints.items() if safe.gradients}:
            yield self.tangent, raised
        losses = self._safe_minorants(MetricLoss, VectorLoss)
        if losses:
            yield self.tangent, losses
        everything = self._safe_minorants(Atom) | constraints
        if len(everything) > len(losses) or self.plan.has_flat_quadratics:
            zeros = 0.0 * self.tangent
            yield sum((one.safe_tangent(self.point) for one in self.plan.quadratics), zeros), everything

    def _safe_minorants(self, *kinds: type) -> dict[str, Minorant]:
        names = (name for name in self.parts if isinstance(self.atoms.get(name), kinds))
        return {name: safe for name in names if (safe := self.safe_minorant(name)) is not None}

    def _best_mixture(self, start: DualPoint, end: DualPoint, is_safe: bool, replaced: Mapping[str, Minorant]) -> float:
        """An end that is not safe in all tasks may still be so in those that need it."""
        shares = self.plan.least_shares(start.minorant, end.minorant)
        if shares is not None:
            by_task = self._mixed_by_task(shares, replaced)
            if by_task is not None and np.isfinite(bound := self._minimum(start._replace(minorant=by_task))):
                return bound
            if shares.max() < 1 and np.isfinite(bound := self._minimum(start.mixed(end, float(shares.max())))):
                return bound
        return bisect_share(lambda share: self._minimum(start.mixed(end, share))) if is_safe else -np.inf

    def _mixed_by_task(self, shares: Floats, replaced: Mapping[str, Minorant]) -> Minorant | None:
        """An atom that is a sum over the tasks is mixed in each only as far as that task requires."""
        if not replaced or shares.min() == shares.max() or not self.plan.is_stationary(self._total):
            return None
        mixed = {}
        for name, safe in replaced.items():
            given = self.parts[name].by_task
            if given is None or safe.by_task is None:
                return None
            mixed[name] = safe.by_task(shares) + given(1 - shares)
        return sum((self.parts | mixed).values(), self.tangent)


def _restored(dual: DualPoint, stationarity: Stationarity, rescalings: list[int]) -> DualPoint | None:
    """A constraint that is scaled down takes the curvature of its quadratic atoms with it."""
    if (stationary := stationarity.restore(dual.minorant)) is None:
        return None
    return DualPoint(stationary.minorant, dual.cones, 1 + float(stationary.least_steps[rescalings].min(initial=0.0)))


def bisect_share(bound_at: Callable[[float], float]) -> float:
    """The best bound met on the way to the least share at which the bound is finite."""
    low, high = _LOG_ODDS
    best = -np.inf
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if np.isfinite(bound := bound_at(float(expit(middle)))):
            high = middle
            best = max(best, bound)
        else:
            low = middle
    return best
