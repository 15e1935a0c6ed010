"""The semismooth Newton method (Qi and Sun 1993), with Levenberg–Marquardt damping and a line search.

It minimises the augmented Lagrangian L for fixed multipliers. With a generalised Hessian H, one step is

    solve (H + λI) d = −∇L approximately, in the cones' scaled eigenbases
    x ← x + t·d, where t is found by backtracking
    λ ← towards the curvature that the step met and H lacked
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.directions import DirectionFinder
from mtml_convex.solvers.first_order.lagrangian import Lagrangian


class _Trial(NamedTuple):
    value: float
    derivative: float


class Newton:
    """The damping stands for the comparisons and eigenvalues that a step is about to carry into their breakpoint.

    Each matrix has its own, so that one awkward task does not hold back the steps of all.
    """

    def __init__(self, lagrangian: Lagrangian, out_of_time: Callable[[], bool]) -> None:
        self._lagrangian = lagrangian
        self._out_of_time = out_of_time
        self._finder = DirectionFinder(lagrangian, out_of_time)
        self._damping = np.ones(len(lagrangian.space.item_starts))
        # Steps since all pairs were last searched, and how many may pass between searches.
        self._unchecked = 0
        self._interval = 1
        self._longest_interval = tuning.NEWTON_INTERVAL

    def minimise(self, looseness: float) -> int:
        """Step until the gradient is small beside the multipliers' movement, and say how many steps that took."""
        for steps in range(1, tuning.NEWTON_STEPS):
            if not self.step() or self._finder.gradient_size() <= looseness * self._lagrangian.movement:
                return steps
        return tuning.NEWTON_STEPS

    def step(self) -> bool:
        """Take one step, and say whether another is worth trying."""
        lagrangian = self._lagrangian
        by_item = self._lagrangian.space.sum_by_item
        if self._out_of_time():
            return False
        value = lagrangian.value
        gradient = lagrangian.gradient
        direction = self._finder.find(self._damping, tuning.NEWTON_ACCURACY)
        length, change = self._search(direction.step)
        if not length:
            return self._started_misled(value) or self._finder.use_double_precision()
        # The curvature that the step met, beyond what the Hessian knew of, is what the damping should have been.
        met = by_item(direction.step * change)
        missing = (met - direction.curvatures) / np.maximum(direction.squares, 1e-300)
        fall, rise = tuning.DAMPING_CHANGE
        wanted = np.clip(missing * np.sqrt(length) / 2, self._damping * fall**length, self._damping * rise)
        self._damping = np.clip(wanted, *tuning.DAMPING)
        return -float(direction.step @ gradient) > tuning.LEAST_GAIN * abs(value)

    def _search(self, direction: Floats) -> tuple[float, Floats]:
        """Move along `direction`, backtracking from a whole step until the value falls enough.

        Returns the length taken, and the change in gradient per unit length over the longest step tried.
        """
        lagrangian = self._lagrangian
        start = lagrangian.x
        gradient = lagrangian.gradient
        first = _Trial(lagrangian.value, float(direction @ gradient))
        rounding = tuning.ROUNDING * (abs(first.value) + abs(lagrangian.plain_value))
        length = 1.0
        change = None
        self._unchecked += 1

        def current() -> _Trial:
            return _Trial(lagrangian.value, float(direction @ lagrangian.gradient))

        def descends(trial: _Trial) -> bool:
            # By convexity a derivative that is still downhill proves descent, whatever rounding does to the values.
            rise = trial.value - first.value
            levelled = trial.derivative <= -tuning.OVERSHOOT * first.derivative and rise <= rounding
            sufficient = rise <= tuning.NEWTON_ARMIJO * length * first.derivative
            return rise < np.inf and (trial.derivative <= 0 or sufficient or levelled)

        for _ in range(tuning.NEWTON_TRIALS if first.derivative < 0 else 0):
            if not np.isfinite(lagrangian.evaluate(start + length * direction)):
                length *= tuning.RETREAT
                continue
            trial = current()
            if descends(trial) and (not self._misled(first.value) or descends(trial := current())):
                return length, (lagrangian.gradient - gradient) / length if change is None else change
            change = (lagrangian.gradient - gradient) / length if change is None else change
            length *= _secant_share(first, trial)
        lagrangian.evaluate(start)
        lagrangian.refresh()
        return 0.0, np.zeros_like(gradient)

    def _misled(self, before: float) -> bool:
        """Search all pairs if that is due, and say whether the working set had missed much of the step's gain."""
        if self._unchecked < self._interval and not any(block.has_drifted for block in self._lagrangian.blocks):
            return False
        gained = before - self._lagrangian.value
        missed = self._lagrangian.refresh()
        if missed is not None and missed > tuning.MUCH_MISSED * gained:
            self._interval = 1
            return True
        self._unchecked = 0
        self._interval = min(2 * self._interval, self._longest_interval)
        return False

    def _started_misled(self, before: float) -> bool:
        """After a failed line search, whether its start had been undervalued by a working set that was out of date.

        The same unchecked step would then be taken and undone again and again, so from now on fewer go unchecked.
        """
        lagrangian = self._lagrangian
        rounding = tuning.ROUNDING * (abs(before) + abs(lagrangian.plain_value))
        if self._longest_interval == 1 or not rounding < lagrangian.value - before < np.inf:
            return False
        self._longest_interval = max(self._interval // 2, 1)
        self._interval = 1
        return True


def _secant_share(first: _Trial, trial: _Trial) -> float:
    """The share of the trial's length at which the derivative would be zero, if it were linear."""
    rise = trial.derivative - first.derivative
    return float(np.clip(-first.derivative / rise if rise > 0 else 0.5, *tuning.KEPT_SHARES))
