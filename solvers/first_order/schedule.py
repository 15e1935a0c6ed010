"""How the penalties and the effort change from one outer iteration to the next.

A larger penalty moves the multipliers faster and makes each outer iteration harder, so it rises after easy ones and
falls after hard ones. None of this affects what is proven.
"""

from typing import NamedTuple

import numpy as np

from mtml_convex.solvers.first_order import tuning


class Progress(NamedTuple):
    """How an outer iteration over factors ended.

    Attributes:
        plain: The Lagrangian without penalties, which exact outer iterations would only raise.
        error: Its distance from the objective: the part of the gap that better multipliers have to close.
        unfinished: What the last third of the steps gained, beside the multipliers' movement.
        excess: The gap as a multiple of the one asked for.
    """

    plain: float
    error: float
    gap: float
    unfinished: float
    excess: float


class Schedule:
    """The settings of the next outer iteration.

    Attributes:
        is_cold: Whether the solve began with no multipliers.
        barrier_gap: What a further weight on any barrier may cost the objective. Newton's method crawls along a
            barrier of little weight, so once it has run out of steps it follows the central path.
        looseness: How large the gradient may stay in a Newton iteration, beside the multipliers' movement.
        shifts: Whether the multipliers also move within an outer iteration over factors.
    """

    def __init__(
        self, is_cold: bool, on_factors: bool, features: int, is_smooth: bool = False, is_tall: bool = False
    ) -> None:
        self.is_cold = is_cold
        self.starts_on_factors = on_factors
        self.looseness = max(tuning.LOOSENESS)
        self.shifts = not is_cold
        self.barrier_gap = 0.0
        starts = tuning.FACTORED_START if on_factors else tuning.NEWTON_START
        self._level, self._steps = starts["cold" if is_cold else "warm"]
        self._level = max(self._level, tuning.TALL_LEVEL) if is_tall else self._level
        self._is_smooth = is_smooth
        self._is_large = features >= tuning.LARGE_ORDER
        self._entries = features * (features + 1) / 2
        self._iterations: list[Progress] = []
        self._least = np.inf
        self._stalled = 0
        self._plain = -np.inf

    @property
    def penalty(self) -> float:
        """That of the comparisons."""
        return 2.0**self._level

    @property
    def rho(self) -> float:
        """The penalty of the cones."""
        return min(tuning.RHO * tuning.RHO_GROWTH**self._level, tuning.MOST_RHO)

    @property
    def steps(self) -> int:
        """How many to take in an outer iteration over factors."""
        if not (self.shifts and self._iterations):
            return int(self._steps)
        needed = np.log(max(tuning.LAST_MARGIN * self._iterations[-1].excess, 1.0)) / np.log(tuning.GAP_CUT)
        return int(self._steps * np.clip(needed, tuning.SHORTEST_SHARE, 1.0))

    @property
    def is_early(self) -> bool:
        """Whether this is one of a cold solve's first iterations, whose bound the schedule can do without."""
        return self.is_cold and len(self._iterations) < tuning.EARLY_ITERATIONS

    @property
    def has_stalled(self) -> bool:
        return self._stalled > tuning.PATIENCE

    def stays_on_factors(self, outcome: Progress, is_costly: bool) -> bool:
        """Set the next iteration, and say whether it is over factors too. `is_costly` is whether their steps are."""
        iterations = self._iterations = [*self._iterations, outcome]
        usual = tuning.SHIFTING_UNFINISHED if self.shifts else tuning.USUAL_UNFINISHED
        hardness = float(np.log(np.clip(outcome.unfinished / usual, *tuning.HARDNESS)))
        if len(iterations) == 1:  # from a start, any number of steps leaves much undone
            hardness = min(hardness, 0.0)
        lags = len(iterations) > 4 and not outcome.gap < iterations[-3].gap / 2
        is_long = self.shifts and self._steps > tuning.LONG_SHARE * self._entries
        if (
            lags
            or is_long
            or len(iterations) >= (tuning.COSTLY_ITERATIONS if is_costly else tuning.FACTORED_ITERATIONS)
        ):
            self._level = max(self._level - max(hardness, 0.0), min(self._level, 0.0))
            return False
        if self._is_smooth:
            self.shifts = True
            self._steps = tuning.SMOOTH_STEPS[self._is_large]
            return True
        self._level += tuning.LEVEL_RISE - tuning.LEVEL_RESPONSE * hardness
        self._steps *= float(np.exp(tuning.STEP_RESPONSE * hardness))
        if not self.shifts and len(iterations) >= tuning.PLAIN_ITERATIONS:
            self.shifts = True
            self._steps = max(self._steps, tuning.LEAST_SHIFTING_STEPS)
        return True

    def follow_newton(self, steps: int, plain: float, error: float, movement: float, allowed: float) -> None:
        """Set the next outer iteration after one of Newton's method. The arguments are as in `Progress`."""
        progressed = tuning.NEGLIGIBLE * allowed < error + movement < tuning.PROGRESS * self._least
        if progressed:
            self._least = error + movement
            self._stalled = 0
        else:
            self._stalled += 1
        # If the Lagrangian falls, the penalties hide how far off the minimum is.
        fell = plain < self._plain - 2 * error
        self._plain = plain
        self.looseness = float(np.clip(self.looseness / 10 if fell else 2 * self.looseness, *tuning.LOOSENESS))
        raises_penalty = not fell and steps <= tuning.EASY_STEPS and error > tuning.LARGE_ERROR * allowed
        change = -1 if steps > tuning.HARD_STEPS else int(raises_penalty)
        self._level = float(np.clip(self._level + change, *tuning.LEVELS))
        first, factor, last = tuning.BARRIER_PATH
        if self.barrier_gap:
            self.barrier_gap = max(factor * self.barrier_gap, last * allowed)
        elif steps >= tuning.NEWTON_STEPS:
            self.barrier_gap = max(first * abs(plain), allowed)
