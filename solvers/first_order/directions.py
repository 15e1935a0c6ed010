"""Newton directions by preconditioned conjugate gradients, which need only products with the Hessian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.blocks import BlockLayout, BlockMatrix
from mtml_convex.solvers.first_order.frame import Frame
from mtml_convex.solvers.first_order.lagrangian import Lagrangian

Operator = Callable[[Floats], Floats]


class Direction(NamedTuple):
    """A step, with each item's share of its curvature under the undamped Hessian and of its square in the frame."""

    step: Floats
    curvatures: Floats
    squares: Floats


class DirectionFinder:
    """Starts with the frame's diagonal as preconditioner, and turns to dense blocks once those are cheaper."""

    def __init__(self, lagrangian: Lagrangian, out_of_time: Callable[[], bool]) -> None:
        self._lagrangian, self._out_of_time = lagrangian, out_of_time
        space = lagrangian.space
        self._layout = BlockLayout(space, whole=False)
        coupling = [piece for piece in lagrangian.pieces if piece.couples_tasks]
        most = tuning.MOST_WHOLE if all(p.has_blocks for p in coupling) else tuning.MOST_PROBED
        if coupling and self._layout.size <= most:
            self._layout = BlockLayout(space, whole=True)
        self._matrix: BlockMatrix | None = None
        self._uses_blocks = False
        self._frame: tuple[int, Frame] | None = None
        self._is_single = max([space.tasks.n_features, *space.orders.values()]) >= tuning.SINGLE_FROM
        self._is_single &= all(p.allows_single for p in lagrangian.pieces)

    def gradient_size(self) -> float:
        """The gradient's squared length in the diagonal preconditioner's measure: about twice what a step gains."""
        frame = self._current_frame()
        unit, length = frame.gradient
        return float(unit @ (unit / frame.diagonals[1])) * length**2

    def find(self, damping: Floats, accuracy: float) -> Direction:
        """Solve (Hessian + damping) · direction = −gradient until the residual has shrunk by `accuracy`."""
        damping = self._lagrangian.space.repeat_by_item(damping)
        if not self._uses_blocks and (budget := self._budget()) > tuning.LEAST_ITERATIONS:
            frame = self._current_frame()
            inverse = 1 / (frame.diagonals[1] + damping.astype(frame.dtype))
            most = min(budget, tuning.MOST_ITERATIONS)
            direction, converged = self._solve(frame, damping, inverse.__mul__, accuracy, most)
            if converged or most < budget:
                return direction
        self._uses_blocks = True
        self.use_double_precision()
        blocks, undo = self._factor(damping), Frame(self._lagrangian, np.float64, inverse=True)

        def precondition(residual: Floats) -> Floats:
            return undo.enter(blocks.solve(undo.leave(residual)))

        return self._solve(self._current_frame(), damping, precondition, accuracy, tuning.MOST_WITH_BLOCKS)[0]

    def use_double_precision(self) -> bool:
        """Leave single precision for good, and say whether it was in use."""
        was_single, self._is_single = self._is_single, False
        self._frame = None if was_single else self._frame
        return was_single

    def _current_frame(self) -> Frame:
        lagrangian = self._lagrangian
        if self._frame is None or self._frame[0] != lagrangian.evaluations:
            self._frame = (lagrangian.evaluations, Frame(lagrangian, np.float32 if self._is_single else np.float64))
        return self._frame[1]

    def _solve(
        self, frame: Frame, damping: Floats, precondition: Operator, accuracy: float, most: int
    ) -> tuple[Direction, bool]:
        space, products = self._lagrangian.space, [piece.product(frame.dtype) for piece in self._lagrangian.pieces]
        diagonal = frame.diagonals[0] + damping.astype(frame.dtype, copy=False)

        def apply(direction: Floats) -> Floats:
            outside, image = frame.leave(direction), np.zeros_like(direction)
            for product in products:
                product(outside, image)
            image = frame.enter(image)
            image += diagonal * direction
            return image

        unit, length = frame.gradient
        solution, residual, converged = conjugate_gradients(
            apply, precondition, unit, accuracy, most, self._out_of_time
        )
        squares = np.square(solution, dtype=np.float64)
        curvatures = length**2 * space.sum_by_item(solution * (unit - residual) - damping * squares)
        step = space.symmetrised(-length * frame.leave(solution).astype(np.float64, copy=False))
        return Direction(step, curvatures, length**2 * space.sum_by_item(squares)), converged

    def _budget(self) -> int:
        """How many iterations cost as much as building and factoring the blocks."""
        lagrangian, layout, space = self._lagrangian, self._layout, self._lagrangian.space
        if layout.entries > tuning.MOST_BLOCK_ENTRIES:
            return np.iinfo(np.int64).max
        cubes = sum(space.count(space.variables[name]) * order**3 for name, order in space.orders.items())
        iteration = tuning.ITERATION_COST + 8.0 * cubes
        building = layout.factor_cost
        for name, (first, _) in space.entries.items():
            each = len(first) ** 2 * (len(first) + tuning.ENTRY_COST) + tuning.CALL_COST
            building += space.count(space.variables[name]) * each
        for piece in lagrangian.pieces:
            product, blocks = piece.cost()
            iteration += product
            if piece.has_blocks:
                building += blocks
            elif layout.whole or not piece.couples_tasks:
                building += (layout.shared + layout.own) * (product + tuning.CALL_COST)
        return int(tuning.BLOCKS_BIAS * building / iteration)

    def _factor(self, damping: Floats) -> BlockMatrix:
        lagrangian = self._lagrangian
        matrix = self._matrix = self._matrix or BlockMatrix(self._layout)
        matrix.clear()
        diagonal = np.zeros(lagrangian.space.size)
        for piece in lagrangian.pieces:
            piece.add_to(matrix, diagonal)
        matrix.add_diagonal(diagonal)
        for cone in lagrangian.cones:
            cone.add_blocks(matrix, lagrangian.space.items(damping, cone.variable))
        matrix.factor()
        return matrix


def conjugate_gradients(
    apply: Operator, precondition: Operator, right: Floats, accuracy: float, most: int, out_of_time: Callable[[], bool]
) -> tuple[Floats, Floats, bool]:
    """An approximate solution, which is always a descent direction, its residual, and whether it met the accuracy."""
    solution, residual = np.zeros_like(right), right.copy()
    direction = precondition(residual)
    size = first = float(residual @ direction)
    for iteration in range(most):
        image = apply(direction)
        curvature = float(direction @ image)
        if not curvature > 0:
            return (solution if iteration else direction), residual, True
        solution += size / curvature * direction
        residual -= size / curvature * image
        preconditioned = precondition(residual)
        size, previous = float(residual @ preconditioned), size
        if size <= accuracy**2 * first or out_of_time():
            return solution, residual, True
        direction *= size / previous
        direction += preconditioned
    return solution, residual, False
