"""Follows a path of weights on a problem with few unknowns.

The last two solutions predict the next, and the last prediction's error tells which hinges may reach their kink. The
others count as linear or as zero, which leaves so few that an interior-point method is cheap. That is a guess, so the
value and the bound are taken over all hinges, and those that were misjudged join the next round.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.core.monitor import Monitor
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.interior import Interior
from mtml_convex.solvers.first_order.whole_list import WholeList, whole_list


class _Solution(NamedTuple):
    """The logarithms of the weights, and the stacks of the matrices and of their cones' multipliers."""

    place: Floats
    x: Floats
    z: Floats


class Follower:
    """Lives as long as a path. For each value, `attempt` may finish the solve, and `record` comes last."""

    def __init__(self) -> None:
        self._hinges: WholeList | None = None
        self._solved: list[_Solution] = []
        self._predicted: Floats | None = None
        self._error: Floats | None = None

    def attempt(self, monitor: Monitor, certificate: Certificate) -> None:
        """The monitor's status stays None if the usual rounds have to take over."""
        before, self._predicted = self._hinges, None
        self._hinges = hinges = whole_list(certificate.forms, before)
        if hinges is not before:
            self._solved, self._error = [], None
        if hinges is None or len(self._solved) < 2:
            return
        earlier, last = self._solved
        stride, step = last.place - earlier.place, hinges.place - last.place
        length = max(float(stride @ stride), 1e-300)
        ahead = float(np.clip(step @ stride / length, -1.0, 1.0))  # kinks make the path too rough for more
        x, z = (now + ahead * (now - then) for now, then in ((last.x, earlier.x), (last.z, earlier.z)))
        error = (last.x - earlier.x if self._error is None else self._error) * np.sqrt(step @ step / length)
        self._predicted = x
        with suppress(np.linalg.LinAlgError):  # rounding has ended the steps, at a tolerance too fine for them
            _Rounds(monitor, certificate, hinges).finish(x, z, error)

    def record(self, monitor: Monitor) -> None:
        hinges, values, multipliers = self._hinges, monitor.values, monitor.multipliers
        if hinges is None or values is None or multipliers is None or not monitor.proven:
            self._solved, self._error = [], None
            return
        x = hinges.form.stack(values)
        cones = {name: np.asarray(multipliers.get(name, 0 * values[name])) for name in hinges.form.slots}
        self._error = None if self._predicted is None else x - self._predicted
        self._solved = [*self._solved[-1:], _Solution(hinges.place, x, hinges.form.stack(cones))]


class _Rounds:
    def __init__(self, monitor: Monitor, certificate: Certificate, hinges: WholeList) -> None:
        self._monitor, self._certificate, self._hinges = monitor, certificate, hinges

    def finish(self, x: Floats, z: Floats, error: Floats) -> None:
        """Start from a prediction, which may be off by a matrix like `error`."""
        monitor, hinges = self._monitor, self._hinges
        residuals = hinges.residuals(x)
        distances = hinges.distances_to_kinks(residuals)
        least = min(tuning.LEAST_KINKS * hinges.unknowns, int(np.isfinite(distances).sum()))
        if not least:
            return
        nearest = np.argpartition(distances, least - 1)[:least]
        changes = hinges.kinks(nearest, residuals).changes(error)
        reach = tuning.KINK_REACH * np.sqrt(np.mean(np.square(changes / hinges.sizes[nearest])))
        is_near = distances <= (reach := max(reach, distances[nearest].max()))
        allowed = monitor.options.allowance(objective := hinges.objective(x, residuals))
        digits = np.log10(abs(objective) / max(allowed, 1e-12 * abs(objective), 1e-300) + 10)
        mu = tuning.FIRST_MU * float(np.mean(hinges.loads[nearest] * np.abs(changes)))
        for number in range(tuning.INTERIOR_ROUNDS if np.isfinite(reach) else 0):
            near = np.flatnonzero(is_near)
            if (len(near) + hinges.unknowns / 3) * hinges.unknowns**2 > tuning.INTERIOR_WORK * digits**3:
                return
            if number == 0 and self._begins_and_ends():
                return
            missed = self._round(near, x, z, residuals, max(mu, allowed / len(near)))
            if missed is None:
                return
            is_near |= (missed > 0) | (distances <= (reach := tuning.REACH_GROWTH * reach))

    def _begins_and_ends(self) -> bool:
        """Offer the last solution, as any solve first offers its start."""
        monitor, hinges = self._monitor, self._hinges
        assert monitor.options.start is not None
        self._offer(hinges.form.stack(monitor.options.start))
        monitor.offer_bound(self._certificate.floor, {})
        return monitor.step()

    def _round(self, near: Ints, x: Floats, z: Floats, residuals: Floats, mu: float) -> Floats | None:
        """Solve with the other hinges held on their sides. If those were wrong, give what each cost."""
        monitor, hinges = self._monitor, self._hinges
        shares = (residuals > hinges.widths / 2).astype(np.float64)
        shares[near] = 0.0
        interior = Interior(hinges.kinks(near, residuals), hinges.ridges, hinges.slope(shares), x, z, mu)
        enough = tuning.INTERIOR_GAP * monitor.options.allowance(monitor.objective)
        for _ in range(tuning.INTERIOR_CERTIFICATES):
            for _ in range(tuning.INTERIOR_STEPS):
                if monitor.seconds_left <= 0 or not interior.step() or interior.gap <= enough:
                    break
            x, z = interior.purified()
            reached = self._offer(x)
            shares[near] = np.minimum(interior.multipliers / hinges.loads[near], 1.0)
            multipliers = hinges.multipliers(shares) | hinges.form.unstack(z)
            bound = self._certificate.bound(multipliers, hinges.form.unstack(x), hinges.minorants(shares))
            monitor.offer_bound(bound, multipliers)
            if monitor.step() or not interior.gap <= enough:
                return None
            missed = hinges.loads * np.maximum((1 - 2 * shares) * (reached - shares * hinges.widths), 0.0)
            missed[near] = 0.0
            if missed.sum() > enough:
                return missed
            enough = tuning.INTERIOR_GAP * interior.gap
        return None

    def _offer(self, x: Floats) -> Floats:
        residuals = self._hinges.residuals(x)
        self._monitor.offer_point(self._hinges.form.unstack(x), self._hinges.objective(x, residuals))
        return residuals
