"""Newton directions by preconditioned conjugate gradients, which need only products with the Hessian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.arrays import Floats
from mtml_convex.solvers.first_order.blocks import BlockLayout, BlockMatrix
from mtml_convex.solvers.first_order.lagrangian import Lagrangian

Operator = Callable[[Floats], Floats]

_MOST_BLOCK_ENTRIES = 1 << 26
_MOST_WHOLE = 1500  # unknowns of a Hessian whose blocks between tasks are kept
_CALL = 4e6  # the interpreter's share of one iteration, in floating-point operations


class Direction(NamedTuple):
    """A step, with each item's share of its curvature under the undamped Hessian and of its square in the frame."""

    step: Floats
    curvatures: Floats
    squares: Floats


class Frame:
    """The cones' frames at the point last evaluated, as maps of whole vectors."""

    def __init__(self, lagrangian: Lagrangian, dtype: type, inverse: bool = False) -> None:
        self._space, self._workers, self._dtype = lagrangian.space, lagrangian.workers, dtype
        self._variables = [cone.variable for cone in lagrangian.cones]
        self._maps = [cone.frame(dtype, inverse) for cone in lagrangian.cones]

    def leave(self, vector: Floats) -> Floats:
        return self._apply(0, vector)

    def enter(self, vector: Floats) -> Floats:
        return self._apply(1, vector)

    def _apply(self, side: int, vector: Floats) -> Floats:
        out, items, jobs = np.empty(len(vector), self._dtype), self._space.items, []
        for variable, maps in zip(self._variables, self._maps, strict=True):
            given, target = items(vector, variable), items(out, variable)
            parts = range(len(given)) if self._workers.parallel else [slice(None)]
            jobs += [(maps[side], given, target, part) for part in parts]
        self._workers.map(lambda job: job[0](*job[1:]), jobs)
        return out


class DirectionFinder:
    """Starts with the frame's diagonal as preconditioner, and turns to dense blocks once those are cheaper."""

    def __init__(self, lagrangian: Lagrangian, out_of_time: Callable[[], bool]) -> None:
        self._lagrangian, self._out_of_time = lagrangian, out_of_time
        space = lagrangian.space
        self._layout = BlockLayout(space, whole=False)
        if self._layout.size <= _MOST_WHOLE and any(piece.couples_tasks for piece in lagrangian.pieces):
            self._layout = BlockLayout(space, whole=True)
        self._matrix: BlockMatrix | None = None
        self._uses_blocks = False
        self.products = self.factorisations = 0

    def gradient_size(self) -> float:
        """The gradient's squared length in the diagonal preconditioner's measure: about twice what a step gains."""
        lagrangian = self._lagrangian
        gradient = Frame(lagrangian, np.float64).enter(lagrangian.gradient)
        return float(gradient @ (self._diagonals(0.0)[1] * gradient))

    def find(self, damping: Floats, accuracy: float) -> Direction:
        """Solve (Hessian + damping) · direction = −gradient until the residual has shrunk by `accuracy`."""
        lagrangian, budget = self._lagrangian, self._budget()
        least, damping = damping.min(), lagrangian.space.repeat_by_item(damping)
        if not self._uses_blocks and budget > 3:
            most = min(budget, TUNE["cgmax"])
            dtype = np.float32 if lagrangian.space.tasks.n_features >= TUNE["f32"] and least >= 1e-9 else np.float64
            direction, converged = self._solve(damping, accuracy, most, dtype, None)
            if converged or most < budget:
                return direction
        self._uses_blocks = True
        return self._solve(damping, accuracy, 30, np.float64, self._factor(damping))[0]

    def _solve(
        self, damping: Floats, accuracy: float, most: int, dtype: type, blocks: BlockMatrix | None
    ) -> tuple[Direction, bool]:
        lagrangian = self._lagrangian
        exact = Frame(lagrangian, np.float64)
        frame = exact if dtype is np.float64 else Frame(lagrangian, dtype)
        products = [piece.product(dtype) for piece in lagrangian.pieces]
        diagonal, inverse = (part.astype(dtype, copy=False) for part in self._diagonals(damping))

        def apply(direction: Floats) -> Floats:
            self.products += 1
            outside, image = frame.leave(direction), np.zeros_like(direction)
            for product in products:
                product(outside, image)
            image = frame.enter(image)
            image += diagonal * direction
            return image

        def precondition(residual: Floats) -> Floats:
            return inverse * residual if blocks is None else undo.enter(blocks.solve(undo.leave(residual)))

        if blocks is not None:
            undo = Frame(lagrangian, dtype, inverse=True)
        right = -exact.enter(lagrangian.gradient)
        size = np.linalg.norm(right) or 1.0  # keeps single precision in range
        right = (right / size).astype(dtype, copy=False)
        scaled, residual, converged = conjugate_gradients(apply, precondition, right, accuracy, most, self._out_of_time)
        space, solution = lagrangian.space, size * scaled.astype(np.float64, copy=False)
        squares, curvatures = solution * solution, solution * (size * (right - residual))
        step = space.symmetrised(exact.leave(solution))
        return Direction(step, space.sum_by_item(curvatures - damping * squares), space.sum_by_item(squares)), converged

    def _diagonals(self, damping: Floats | float) -> tuple[Floats, Floats]:
        """The part of the system that is diagonal in the frame, and the inverse of the diagonal preconditioner."""
        lagrangian, space = self._lagrangian, self._lagrangian.space
        diagonal, inverse, extra = np.zeros(space.size) + damping, np.empty(space.size), np.zeros(space.size)
        for piece in lagrangian.pieces:
            if getattr(piece, "is_on_vector", False):
                piece.add_diagonal(extra)
        for cone in lagrangian.cones:
            own = space.items(diagonal, cone.variable)
            own += cone.curvature
            more = space.items(extra, cone.variable) / cone._scales**2 if hasattr(cone, "_scales") else 0.0
            space.items(inverse, cone.variable)[:] = cone.present / (TUNE["base"] + own + more)
        return diagonal, inverse

    def _budget(self) -> int:
        """How many iterations cost as much as building and factoring the blocks."""
        lagrangian, layout, space = self._lagrangian, self._layout, self._lagrangian.space
        if layout.entries > _MOST_BLOCK_ENTRIES:
            return np.iinfo(np.int64).max
        iteration, building = _CALL + 8.0 * space.matrix_count * space.tasks.n_features**3, layout.factor_cost
        for name, (first, _) in space.entries.items():
            building += space.count(space.variables[name]) * (len(first) ** 2 * (len(first) + 60.0) + 1e6)
        for piece in lagrangian.pieces:
            product, blocks = piece.cost()
            iteration += product
            if piece.has_blocks:
                building += blocks
            elif layout.whole or not piece.couples_tasks:
                building += (layout.shared + layout.own) * (product + 1e6)
        return int(TUNE["budget"] * building / iteration)

    def _factor(self, damping: Floats) -> BlockMatrix:
        lagrangian = self._lagrangian
        matrix = self._matrix = self._matrix or BlockMatrix(self._layout)
        matrix.clear()
        diagonal = np.zeros(lagrangian.space.size)
        for piece in lagrangian.pieces:
            if piece.has_blocks:
                piece.add_blocks(matrix)
            elif self._layout.whole or not piece.couples_tasks:
                matrix.add_by_probing(piece.product(np.float64))
            else:
                piece.add_diagonal(diagonal)
        matrix.add_diagonal(diagonal)
        for cone in lagrangian.cones:
            cone.add_blocks(matrix, lagrangian.space.items(damping, cone.variable))
        matrix.factor()
        self.factorisations += 1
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
