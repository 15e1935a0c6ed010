"""Tells when the constraints' multipliers have converged.

A small duality gap does not show that: a constraint that costs little can have twice its multiplier within the
tolerance. But users read multipliers as shadow prices, so a constrained solve goes on until they stop moving.
"""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.reductions.bounded_sums import FormerCone


class Settling:
    """Follows the declared constraints' multipliers from one outer iteration to the next.

    Attributes:
        has_settled: Whether those last followed have converged.
    """

    def __init__(self, program: Program) -> None:
        self._names = [name for name, one in program.open_constraints.items() if not isinstance(one, FormerCone)]
        self._last: dict[str, Floats] = {}
        self._slacks: Floats | float = 0.0
        self._last_change = 0.0
        self._waited = 0
        self.has_settled = False

    def follow(self, multipliers: Multipliers, slacks: Floats, is_proven: bool) -> None:
        """Call once an iteration, with the slack of every bound whose multiplier is zero, and ∞ for the others.

        A zero multiplier is believed only if the slack is large beside its own change.
        """
        change = self._change_to(multipliers)
        # One small change may be a turning point, so the one before it counts too.
        are_still = change + tuning.EARLIER_CHANGE_WEIGHT * self._last_change <= tuning.SETTLED_CHANGE or not change
        is_inactive = np.isfinite(slacks)
        changes = np.abs(slacks[is_inactive] - (self._slacks + np.zeros(len(slacks)))[is_inactive])
        may_turn_active = ~(changes <= tuning.SLACK_CHANGE * slacks[is_inactive])
        # Of thousands of bounds some are always about to, and they hardly change the multipliers' norm.
        are_clear = may_turn_active.sum() <= tuning.SETTLED_CHANGE * np.count_nonzero(~is_inactive)
        self._last = self._flat(multipliers)
        self._last_change = change
        self._slacks = slacks
        self._waited += is_proven
        self.has_settled = are_still and bool(are_clear)

    def agrees_with(self, multipliers: Multipliers) -> bool:
        """Whether these are as good as the latest ones."""
        return self._change_to(multipliers) <= tuning.SETTLED_CHANGE

    def _flat(self, multipliers: Multipliers) -> dict[str, Floats]:
        return {name: np.ravel(cast(ArrayLike, multipliers.get(name, 0.0))) for name in self._names}

    def _change_to(self, multipliers: Multipliers) -> float:
        given = self._flat(multipliers)
        return max((_change(value, self._last.get(name, 0 * value)) for name, value in given.items()), default=0.0)

    @property
    def has_waited_enough(self) -> bool:
        """Multipliers that are not unique may drift, so the wait after a proof is limited."""
        return not self._names or self._waited > tuning.SETTLING_ITERATIONS


def _change(value: Floats, last: Floats) -> float:
    """Relative to the larger of the two."""
    return float(np.linalg.norm(value - last) / (max(np.linalg.norm(value), np.linalg.norm(last)) or 1.0))
