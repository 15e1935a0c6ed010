"""How the penalties and the effort change from round to round.

A stiffer penalty moves the multipliers faster and makes each round harder, so it rises after easy rounds and
falls after hard ones. None of this affects what is proven. The numbers were tuned on `validation.benchmark`,
`validation.random_problems` and parts of the USPS and sentiment data.
"""

from typing import NamedTuple

import numpy as np

_LEVELS = (-3.0, 23.0)
_FACTORED_ROUNDS = 12
_PLAIN_ROUNDS = 2  # far from the optimum, quick multipliers only chase hinges that will not stay violated
_LEAST_SHIFTING_STEPS = 32.0
_EASY_STEPS, _HARD_STEPS = 9, 22  # of Newton's method
_LOOSENESS = 0.1
_PATIENCE = 15  # rounds without progress before giving up


class Round(NamedTuple):
    """How a round over factors ended.

    Attributes:
        plain: The Lagrangian without penalties, which exact rounds would only raise.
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
    """The settings of the next round.

    Attributes:
        looseness: How large the gradient may stay in a Newton round, beside the multipliers' movement.
        shifts: Whether the multipliers also move within a round over factors.
    """

    def __init__(self, is_cold: bool, on_factors: bool, features: int) -> None:
        self.is_cold, self.looseness, self.shifts = is_cold, _LOOSENESS, not is_cold
        if on_factors:
            self._level, self._steps = (1.0, 12.0) if is_cold else (2.5, 40.0)
        else:
            self._level, self._steps = (0.0 if is_cold else 1.0), 0.0
        self._entries = features * (features + 1) / 2
        self._rounds: list[Round] = []
        self._least, self._stalled, self._plain = np.inf, 0, -np.inf

    @property
    def penalty(self) -> float:
        """That of the hinges."""
        return 2.0**self._level

    @property
    def rho(self) -> float:
        """The penalty of the cones, whose scaling already follows that of the hinges."""
        return min(10 * 1.4**self._level, 1e3)

    @property
    def steps(self) -> int:
        """How many to take in a round over factors. A whole one cuts the gap about five times, so the last is short."""
        if not (self.shifts and self._rounds):
            return int(self._steps)
        needed = np.log(max(1.5 * self._rounds[-1].excess, 1.0)) / np.log(5)
        return int(self._steps * np.clip(needed, 0.4, 1.0))

    @property
    def has_stalled(self) -> bool:
        return self._stalled > _PATIENCE

    def stays_on_factors(self, outcome: Round, is_dear: bool) -> bool:
        """Set the next round, and say whether it is over factors too. `is_dear` is whether their steps are."""
        rounds = self._rounds = [*self._rounds, outcome]
        usual, growth = (1.2, 1.0) if self.shifts else (0.12, 1.15)  # each shift gives the steps more to gain
        hardness = float(np.log(np.clip(outcome.unfinished / usual, 0.03, 100.0)))
        if len(rounds) == 1:  # from a start, any number of steps leaves much undone
            hardness = min(hardness, 0.0)
        if self._crawls():
            self._level = -1.0
            return False
        lags = len(rounds) > 4 and not outcome.gap < rounds[-3].gap / 2
        # Once a round needs more steps than a matrix has entries, factoring the Hessian is cheaper.
        is_long = self.shifts and self._steps > self._entries
        if lags or is_long or len(rounds) >= (2 if is_dear else _FACTORED_ROUNDS):
            self._level = max(self._level - max(hardness, 0.0), min(self._level, 0.0))
            return False
        self._level += 0.65 - 0.22 * hardness
        self._steps *= growth * float(np.exp(0.15 * hardness))
        if not self.shifts and len(rounds) >= _PLAIN_ROUNDS:
            self.shifts, self._steps = True, max(self._steps, _LEAST_SHIFTING_STEPS)
        return True

    def follow_newton(self, steps: int, plain: float, error: float, movement: float, allowed: float) -> None:
        """Set the next round after one of Newton's method. The arguments are as in `Round`."""
        progressed = 0.01 * allowed < error + movement < 0.9 * self._least
        self._least, self._stalled = (error + movement, 0) if progressed else (self._least, self._stalled + 1)
        # If the Lagrangian falls, the penalties hide how far off the minimum is.
        fell, self._plain = plain < self._plain - 2 * error, plain
        self.looseness = max(self.looseness / 10, 1e-6) if fell else min(2 * self.looseness, _LOOSENESS)
        change = -1 if steps > _HARD_STEPS else 0 if fell else int(steps <= _EASY_STEPS and error > 0.3 * allowed)
        self._level = float(np.clip(self._level + change, *_LEVELS))

    def _crawls(self) -> bool:
        """Whether the Lagrangian keeps falling at the same pace while nothing is proven."""
        if len(self._rounds) < 4:
            return False
        first, second, last = self._rounds[-3:]
        fall, earlier = second.plain - last.plain, abs(first.plain - second.plain) + second.error
        return last.gap > 0.1 and fall > last.error and fall + last.error > 0.6 * earlier
