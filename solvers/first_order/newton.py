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

    def minimise(self, looseness: float, most: int) -> bool:
        """Step until the gradient is small beside the multipliers' movement, and say whether that was reached."""
        lagrangian = self._lagrangian
        for step in range(most + 1):
            size = self.finder.gradient_size()
            if step and size <= looseness * lagrangian.movement:
                return True
            if step == most or self._out_of_time():
                break
            before = lagrangian.value
            p0 = self.finder.products
            direction = self.finder.find(self.damping, TUNE["acc"])
            gain = -float(direction @ lagrangian.gradient)
            length = self._search(direction)
            if TUNE["v"] > 1: print(f"      size {size:.2e} gain {gain:.2e} got {before-lagrangian.value:.2e} len {length:.3f} mu {self.damping:.1e} cg {self.finder.products-p0} mov {lagrangian.movement:.2e}")
            self.steps += 1
            self.damping *= TUNE["down"] if length == 1 else 1.0 if length > TUNE["keep"] else TUNE["up"] if length > 0.05 else 10.0
            self.damping = float(np.clip(self.damping, 1e-12, 1e6))
            if gain <= 1e-24 * abs(before) or not length:
                return True
        return False

    def _search(self, direction: Floats) -> float:
        """Move along `direction` to near the minimum, and give the length taken."""
        lagrangian = self._lagrangian
        start, value, slope = lagrangian.x, lagrangian.value, float(direction @ lagrangian.gradient)
        rounding = _ROUNDING * (abs(value) + abs(lagrangian.plain_value))
        length = 1.0
        for _ in range(_TRIALS if slope < 0 else 0):
            rise = lagrangian.evaluate(start + length * direction) - value
            if not np.isfinite(rise):
                length *= 0.4
                continue
            end_slope = float(direction @ lagrangian.gradient)
            # By convexity a slope that is still downhill proves descent, whatever rounding does to the values.
            if end_slope <= 0 or rise <= TUNE["armijo"] * length * slope or (end_slope <= -0.5 * slope and rise <= rounding):
                return length
            length *= _shortening(slope * length, end_slope * length, rise)
        lagrangian.evaluate(start)
        return 0.0


def _shortening(slope: float, end_slope: float, rise: float) -> float:
    """The minimum on (0, 1) of slope · s + c · s^power, fitted to the rise and the slope at 1."""
    excess = rise - slope
    power = np.clip((end_slope - slope) / excess, 1.5, 6.0) if excess > 0 else 2.0
    return float(np.clip((-slope / (end_slope - slope)) ** (1 / (power - 1)), 0.01, 0.8))
