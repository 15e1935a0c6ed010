"""Quadratic, smooth and proximal terms as pieces."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import symmetrise
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.quadratic import Trace
from mtml_convex.formulations.terms.views import ViewWeighting
from mtml_convex.solvers.core.gradients import weighted_gradient
from mtml_convex.solvers.core.proximal import Proximal
from mtml_convex.solvers.core.quadratic_form import QuadraticForm
from mtml_convex.solvers.first_order.blocks import BlockMatrix
from mtml_convex.solvers.first_order.piece import Piece, Product, Stiffness
from mtml_convex.solvers.first_order.space import Space


class QuadraticPiece(Piece):
    has_blocks = True

    def __init__(self, space: Space, form: QuadraticForm) -> None:
        super().__init__(space)
        self._form = form
        self._slots = [(name, t) for name, span in form.slots.items() for t in range(span.stop - span.start)]
        task = np.array([t if space.variables[name].per_task else -1 for name, t in self._slots])
        self.couples_tasks = bool(form.K[(task[:, None] != task) & (task[:, None] >= 0) & (task >= 0)].any())

    def evaluate(self, x: Floats, gradient: Floats) -> float:
        value, slope = self._form.evaluate(self.space.matrices(x))
        self.space.matrices(gradient)[:] += slope
        return value

    def exact_value(self, x: Floats) -> float:
        point = self.space.point(x)
        return sum(self.space.problem.terms[name].weighted_value(point) for name in sorted(self._form.terms))

    def product(self, dtype: type) -> Product:
        twice: Floats = (2 * self._form.K).astype(dtype)
        diagonal = np.diag(twice)[:, None] if np.count_nonzero(twice) == np.count_nonzero(np.diag(twice)) else None

        def apply(direction: Floats, out: Floats) -> None:
            stack = self.space.matrices(direction)
            self.space.matrices(out)[:] += twice @ stack if diagonal is None else diagonal * stack

        return apply

    def add_stiffness(self, stiffness: Stiffness) -> None:
        for name, span in self._form.slots.items():
            stiffness.add_level(name, 2 * np.diag(self._form.K)[span])

    def add_blocks(self, matrix: BlockMatrix) -> None:
        for a, b in zip(*np.nonzero(self._form.K), strict=True):
            matrix.add_identity(self._slots[a], self._slots[b], 2 * self._form.K[a, b])


class SmoothPiece(Piece):
    """A term with a gradient. Its Hessian comes from differences of that."""

    def __init__(self, space: Space, term: Term) -> None:
        super().__init__(space)
        self._term, self._is_linear = term, isinstance(term, Trace)
        self.couples_tasks, self.has_blocks = not term.per_task and not self._is_linear, self._is_linear
        self._levels: dict[str, float] = {}
        self.allows_single = self.allows_factors = self._is_linear

    def evaluate(self, x: Floats, gradient: Floats) -> float:
        value = self.exact_value(x)
        if np.isfinite(value):
            self._x, self._gradient = x, self._gradient_at(x)
            gradient += self._gradient
        return value

    def exact_value(self, x: Floats) -> float:
        return self._term.weighted_value(self.space.point(x))

    def product(self, dtype: type) -> Product:
        reach = 1e-7 * (np.linalg.norm(self._x) or 1.0)

        def apply(direction: Floats, out: Floats) -> None:
            if not self._is_linear:
                length = reach / (np.linalg.norm(direction) or 1.0)
                out += (self._gradient_at(self._x + length * direction) - self._gradient) / length

        return apply

    def add_stiffness(self, stiffness: Stiffness) -> None:
        self._levels = sampled_curvature(self)
        for name, level in self._levels.items():
            stiffness.add_level(name, level)

    def add_blocks(self, matrix: BlockMatrix) -> None:
        """A linear term has none."""

    def add_diagonal(self, diagonal: Floats) -> None:
        for name, level in self._levels.items():
            diagonal[self.space.spans[name]] += level

    def multipliers(self) -> dict[str, Any]:
        return {} if self._is_linear else {self._term.name: self.space.views(self._x)}

    def _gradient_at(self, x: Floats) -> Floats:
        gradient = np.zeros(self.space.size)
        slopes = weighted_gradient(self._term, self.space.point(x))
        self.space.add(gradient, {n: symmetrise(s) if n in self.space.entries else s for n, s in slopes.items()})
        return gradient


class EnvelopePiece(Piece):
    """The Moreau envelope of a term with a prox, centred on its multiplier."""

    def __init__(self, space: Space, shrinker: Proximal) -> None:
        super().__init__(space)
        self._shrinker, self._name = shrinker, shrinker.variable.name
        self._span, self._shape = space.spans[self._name], shrinker.variable.shape(space.tasks)
        self.couples_tasks = shrinker.variable.per_task and not isinstance(shrinker.term, ViewWeighting)
        self._old, self._level = np.zeros(self._shape), 0.0
        self._rho: Any = 1.0  # a number, or one for each group

    def evaluate(self, x: Floats, gradient: Floats) -> float:
        at = x[self._span].reshape(self._shape)
        shifted = at + self._old / self._rho
        self._image, self._derivative = self._shrinker.prox_and_derivative(shifted, 1 / self._rho)
        self._new, apart = self._rho * (shifted - self._image), at - self._image
        gradient[self._span] += self._new.ravel()
        self.movement = float(np.vdot(self._rho * apart, apart)) / 2
        return self._shrinker.value(self._image) + float(np.vdot(self._old, apart)) + self.movement

    def exact_value(self, x: Floats) -> float:
        return self._shrinker.value(x[self._span].reshape(self._shape))

    def product(self, dtype: type) -> Product:
        def apply(direction: Floats, out: Floats) -> None:
            own = direction[self._span].reshape(self._shape).astype(np.float64, copy=False)
            out[self._span] += (self._rho * (own - self._derivative(own))).ravel()

        return apply

    def set_penalty(self, penalty: float, stiffness: Callable[[], Stiffness]) -> None:
        self._rho = penalty**0.3  # the stiffness already follows the hinges' penalty
        if self._shrinker.keeps_feasible:
            # Standing for the cone too, it has to be stiffer. On raw features the groups' curvatures lie far apart.
            groups = np.square(stiffness().roots[self._name]).mean(axis=0)
            self._rho *= 20 * np.maximum(groups, 1e-12 * groups.max() or 1.0)
        else:
            self._rho *= stiffness().level(self._name) or 1.0

    def add_stiffness(self, stiffness: Stiffness) -> None:
        if hasattr(self, "_image") and not self._shrinker.keeps_feasible:
            self._level = sampled_curvature(self)[self._name]
            stiffness.add_level(self._name, self._level)

    def add_diagonal(self, diagonal: Floats) -> None:
        if self._shrinker.keeps_feasible:  # entries that the prox sets to zero feel the whole penalty
            kept = self._image / np.where(self._image > 0, self._image + self._new / self._rho, 1.0)
            diagonal[self._span] += (self._rho * (1 - kept)).ravel()
        else:
            diagonal[self._span] += self._level

    def update_multipliers(self) -> None:
        self._old = self._new

    def multipliers(self) -> dict[str, Any]:
        return {self._shrinker.term.name: self._new}

    def start_from(self, multipliers: Any) -> None:
        given = multipliers.get(self._shrinker.term.name)
        if isinstance(given, np.ndarray) and given.shape == self._shape:
            self._old = given

    def settle(self, x: Floats) -> None:
        if self._shrinker.keeps_feasible:
            x[self._span] = self._image.ravel()
        elif isinstance(self._shrinker.term, ViewWeighting):  # a view whose weight is fixed at 0 must be exactly 0
            x[self._span][(self._image == 0).ravel()] = 0.0

    def cost(self) -> tuple[float, float]:
        return 100.0 * self._old.size + 1e6, 0.0


def sampled_curvature(piece: Piece) -> dict[str, float]:
    """The piece's curvature in each variable, along one fixed direction with no special structure."""
    space, levels, apply = piece.space, {}, piece.product(np.float64)
    for name, variable in space.variables.items():
        direction, image = np.zeros((2, space.size))
        own = space.items(direction, variable)
        own[:] = np.random.default_rng(0).standard_normal(own.shape)
        if name in space.entries:
            inside = np.zeros(own.shape[1:])
            inside[space.entries[name]] = 1
            own[:] = symmetrise(own * inside)
        apply(direction, image)
        levels[name] = max(float(direction @ image / (direction @ direction)), 0.0)
    return levels
