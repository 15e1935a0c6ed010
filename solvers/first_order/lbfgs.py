"""Limited-memory BFGS steps, in coordinates where the Hessian already resembles the identity."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsv

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.first_order import tuning


class Position(NamedTuple):
    at: Floats
    value: float
    gradient: Floats


class LBFGS:
    """In the compact form of Byrd, Nocedal and Schnabel (1994), so that a step is two passes over the memory.

    Attributes:
        scale: The step per unit of gradient in directions of which nothing has been learnt.
        gain: How far the last step lowered the value.
    """

    gain = 0.0

    def __init__(self, start: Position, scale: float) -> None:
        memory = tuning.LBFGS_MEMORY if len(start.at) < tuning.LONG_VECTOR else tuning.SHORT_MEMORY
        # Moves and changes of the gradient in turn, in a ring; and their products, oldest first.
        self._pairs = np.empty((2 * memory, len(start.at)), start.at.dtype)
        self._crossed, self._squares = np.zeros((2, memory, memory))
        self._slots, self.scale = np.empty(0, np.intp), scale
        #: A gradient, and its products with the pairs in the ring's order.
        self._gradient, self._along = start.gradient, np.zeros((memory, 2))
        self._noise = tuning.VALUE_NOISE * float(np.finfo(start.at.dtype).eps)

    def step(self, start: Position, evaluate: Callable[[Floats], Position]) -> Position | None:
        """A lower position, or None if backtracking finds none."""
        move = self._direction(start.gradient)
        slope = float(start.gradient @ move)
        for _ in range(tuning.LBFGS_TRIALS if slope < 0 else 0):
            end = evaluate(start.at + move)
            rise = end.value - start.value
            if abs(rise) <= self._noise * abs(start.value):  # the gradients still tell what the values cannot
                rise = (slope + float(end.gradient @ move)) / 2
            if rise <= tuning.LBFGS_ARMIJO * slope:
                self._learn(move, start.gradient, end.gradient)
                self.gain = -rise
                return end
            best = -slope / (2 * (rise - slope))  # of the fitted parabola
            kept = min(best, tuning.MOST_KEPT) if best > tuning.LEAST_KEPT else tuning.LEAST_KEPT
            move, slope = kept * move, kept * slope
        return None

    def _direction(self, gradient: Floats) -> Floats:
        slots, scale, count = self._slots, self.scale, len(self._slots)
        if not count:
            return -scale * gradient
        pairs, crossed = self._pairs[: 2 * count], self._crossed[:count, :count]
        if gradient is not self._gradient:
            self._measure(gradient)
        along = self._along[slots]
        inner = dtrsv(crossed, along[:, 0])
        outer = crossed.diagonal() * inner + scale * (self._squares[:count, :count] @ inner - along[:, 1])
        shares = np.empty((count, 2), gradient.dtype)
        shares[slots, 0], shares[slots, 1] = -dtrsv(crossed, outer, trans=1), scale * inner
        direction = shares.ravel() @ pairs
        direction -= scale * gradient
        return direction

    def _learn(self, move: Floats, before: Floats, after: Floats) -> None:
        change, slots = after - before, self._slots
        curvature, square = float(move @ change), float(change @ change)
        if not (curvature > 0 and square > 0):
            return
        if len(slots) == len(self._crossed):
            self._crossed[:-1, :-1], self._squares[:-1, :-1] = self._crossed[1:, 1:], self._squares[1:, 1:]
            self._slots = slots = (slots + 1) % len(slots)
        else:
            self._slots = slots = np.arange(len(slots) + 1)
        last = len(slots) - 1
        self._pairs[2 * slots[last]], self._pairs[2 * slots[last] + 1] = move, change
        known = self._along.copy()
        self._measure(after)
        along = (self._along - known)[slots]
        along[last] = curvature, square
        self._crossed[: last + 1, last] = along[:, 0]
        self._squares[: last + 1, last] = self._squares[last, : last + 1] = along[:, 1]
        self.scale = curvature / square

    def _measure(self, gradient: Floats) -> None:
        count = len(self._slots)
        self._gradient, self._along[:count] = gradient, (self._pairs[: 2 * count] @ gradient).reshape(count, 2)
