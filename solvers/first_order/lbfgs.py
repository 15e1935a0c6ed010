"""Limited-memory BFGS steps, in coordinates where the Hessian already resembles the identity."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.kernels import compiled


class Position(NamedTuple):
    at: Floats
    value: float
    gradient: Floats


class LBFGS:
    """`scale` is the step per unit of gradient in directions of which nothing has been learnt."""

    def __init__(self, size: int, scale: float) -> None:
        self._moves, self._changes = np.empty((2, tuning.LBFGS_MEMORY, size))
        self._count, self.scale = 0, scale

    def step(self, start: Position, evaluate: Callable[[Floats], Position]) -> Position | None:
        """A lower position, or None if backtracking finds none."""
        direction = _direction(start.gradient, self._moves, self._changes, self._count, self.scale)
        length, slope = 1.0, float(start.gradient @ direction)
        for _ in range(tuning.LBFGS_TRIALS if slope < 0 else 0):
            end = evaluate(start.at + length * direction)
            if end.value <= start.value + tuning.LBFGS_ARMIJO * length * slope < np.inf:
                self._learn(end.at - start.at, end.gradient - start.gradient)
                return end
            best = -slope * length / (2 * (end.value - start.value - slope * length))  # of the fitted parabola
            length *= min(best, tuning.MOST_KEPT) if best > tuning.LEAST_KEPT else tuning.LEAST_KEPT
        return None

    def _learn(self, move: Floats, change: Floats) -> None:
        curvature, square = float(move @ change), float(change @ change)
        if curvature > 0 and square > 0:
            slot = self._count % len(self._moves)
            self._moves[slot], self._changes[slot] = move, change
            self._count, self.scale = self._count + 1, curvature / square


@compiled
def _direction(gradient: Floats, moves: Floats, changes: Floats, count: int, scale: float) -> Floats:
    """The two-loop recursion, over the last of `count` pairs in a ring."""
    direction, memory = -gradient, len(moves)
    shares, curvatures = np.empty(memory), np.empty(memory)
    for age in range(count - 1, max(count - memory, 0) - 1, -1):
        m = age % memory
        curvatures[m] = np.dot(moves[m], changes[m])
        shares[m] = np.dot(moves[m], direction) / curvatures[m]
        for entry in range(len(direction)):
            direction[entry] -= shares[m] * changes[m, entry]
    direction *= scale
    for age in range(max(count - memory, 0), count):
        m = age % memory
        share = shares[m] - np.dot(changes[m], direction) / curvatures[m]
        for entry in range(len(direction)):
            direction[entry] += share * moves[m, entry]
    return direction
