"""Minimises the augmented Lagrangian for fixed multipliers, by damped semismooth Newton steps."""

from collections.abc import Callable

import numpy as np

from mtml_convex.formulations.arrays import Floats
from mtml_convex.solvers.first_order.directions import DirectionFinder
from mtml_convex.solvers.first_order.lagrangian import Lagrangian

_TRIALS = 25
_ROUNDING = 1e-13


class Newton:
    """The damping stands for the hinges and eigenvalues that a step is about to carry into their kink."""

    def __init__(self, lagrangian: Lagrangian, out_of_time: Callable[[], bool]) -> None:
        self._lagrangian, self._out_of_time = lagrangian, out_of_time
        self.finder = DirectionFinder(lagrangian, out_of_time)
        self.damping = TUNE["mu"]
        self.steps = 0
        # Steps since all pairs were last searched, and how many may pass between searches.
        self._unchecked, self._interval = 0, 1

    def minimise(self, looseness: float, most: int) -> bool:
        """Step until the gradient is small beside the multipliers' movement, and say whether that was reached."""
        lagrangian = self._lagrangian
        for step in range(most + 1):
            size = self.finder.gradient_size()
            if step and size <= looseness * lagrangian.movement:
                return True
            if step == most or self._out_of_time():
                break
            value, gradient = lagrangian.value, lagrangian.gradient
            p0 = self.finder.products
            direction = self.finder.find(self.damping, TUNE["acc"])
            promised = -float(direction @ gradient)
            length = self._search(direction)
            if TUNE["v"] > 1: print(f"      size {size:.2e} gain {promised:.2e} got {value-lagrangian.value:.2e} len {length:.3f} mu {self.damping:.1e} cg {self.finder.products-p0} mov {lagrangian.movement:.2e}")
            self.steps += 1
            if promised <= 1e-24 * abs(value) or not length:
                return True
            curvature = length * (float(direction @ lagrangian.gradient) + promised)
            # The step that the slopes at both ends suggest; 1 if the damped model was right.
            ideal = length**2 * promised / max(curvature, 1e-3 * length * promised)
            factor = TUNE["down"] / min(ideal, 2.0) if length == 1 else min(TUNE["up"] / length, 10.0)
            self.damping = float(np.clip(self.damping * factor, 1e-12, 1e6))
        return False

    def _search(self, direction: Floats) -> float:
        """Move along `direction` to near the minimum, and give the length taken."""
        lagrangian = self._lagrangian
        start, value, slope = lagrangian.x, lagrangian.value, float(direction @ lagrangian.gradient)
        rounding = _ROUNDING * (abs(value) + abs(lagrangian.plain_value))
        length, self._unchecked = 1.0, self._unchecked + 1

        def accepted() -> bool:
            rise, end_slope = lagrangian.value - value, float(direction @ lagrangian.gradient)
            # By convexity a slope that is still downhill proves descent, whatever rounding does to the values.
            levelled = end_slope <= -0.5 * slope and rise <= rounding
            return end_slope <= 0 or rise <= TUNE["armijo"] * length * slope or levelled

        for _ in range(_TRIALS if slope < 0 else 0):
            if not np.isfinite(lagrangian.evaluate(start + length * direction)):
                length *= 0.4
                continue
            if accepted() and (self._unchecked < self._interval or not self._misled(value) or accepted()):
                return length
            end_slope = float(direction @ lagrangian.gradient)
            length *= _shortening(slope * length, end_slope * length, lagrangian.value - value)
        lagrangian.evaluate(start)
        return 0.0

    def _misled(self, before: float) -> bool:
        """Search all pairs, and say whether the working set had missed much of what the step seemed to gain."""
        gained, missed = before - self._lagrangian.value, self._lagrangian.refresh()
        if missed is not None and missed > TUNE["miss"] * gained:
            self._interval = 1
            return True
        self._unchecked, self._interval = 0, min(2 * self._interval, 16)
        return False


def _shortening(slope: float, end_slope: float, rise: float) -> float:
    """The minimum on (0, 1) of slope · s + c · s^power, fitted to the rise and the slope at 1."""
    excess = rise - slope
    power = np.clip((end_slope - slope) / excess, 1.5, 6.0) if excess > 0 else 2.0
    return float(np.clip((-slope / (end_slope - slope)) ** (1 / (power - 1)), 0.01, 0.8))
