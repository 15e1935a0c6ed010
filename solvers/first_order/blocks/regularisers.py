"""Quadratic, smooth and proximal terms as blocks."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.proximal import Proximal, by_differences
from mtml_convex.formulations.atoms.sum_squares import SumSquares
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import diagonal_scale, symmetrise
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.quadratic_form import QuadraticForm
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.arrow_matrix import ArrowMatrix
from mtml_convex.solvers.first_order.blocks.block import AtomBlock, Block, Boost, FactorJobs, HessianModel, Product
from mtml_convex.solvers.first_order.space import Space


class QuadraticBlock(Block):
    has_dense_hessian = is_smooth = True

    def __init__(self, space: Space, form: QuadraticForm) -> None:
        super().__init__(space)
        self._form = form
        self._slots = [(name, t) for name, span in form.slots.items() for t in range(span.stop - span.start)]
        task = np.array([t if space.variables[name].per_task else -1 for name, t in self._slots])
        self._links = (np.flatnonzero(form.diagonal),) * 2 if form.is_diagonal else np.nonzero(form.K)
        first, second = (task[ends] for ends in self._links)
        self.couples_tasks = bool(((first != second) & (first >= 0) & (second >= 0)).any())

    def evaluate(self, x: Floats, gradient: Floats) -> float:
        value, part_gradient = self._form.evaluate(self.space.stack(x, self._form))
        self.space.stack(gradient, self._form)[:] += part_gradient
        return value

    def factor_jobs(self, factors: Values) -> FactorJobs | None:
        if factors[self._slots[0][0]].dtype == np.float64:  # small, so calls cost the most
            return None
        halves = {name: np.empty_like(factors[name]) for name in self._form.slots}
        jobs: list[Callable[[], float]] = [partial(self._coupled_on_factors, factors, halves)] if self._coupled else []
        jobs += [partial(_ridge_on_factors, ridge, factors[name], halves[name]) for name, ridge in self._ridges.items()]
        return FactorJobs(jobs, list(halves.items()))

    def _coupled_on_factors(self, factors: Values, halves: dict[str, Floats]) -> float:
        form = self._coupled
        dtype = next(iter(halves.values())).dtype
        assert form is not None
        stack = np.empty((form.size, form.order, form.order), dtype)
        for name, span in form.slots.items():
            np.matmul(factors[name], factors[name].mT, out=stack[span])
        value, gradients = form.evaluate(stack)
        for name, span in form.slots.items():
            np.matmul(gradients[span], factors[name], out=halves[name])
        return value

    @cached_property
    def _levels(self) -> Floats:
        """Between a matrix's curvature when it moves alone, and that when those it is coupled to follow."""
        alone = self._form.diagonal
        if self._form.is_diagonal or len(self._form.slots) > 1:  # around a centre, the lower level costs steps
            return 2 * alone
        K = self._form.K
        least = tuning.LEAST_COUPLED**2
        shares = 1 / np.diag(np.linalg.inv(K / diagonal_scale(K) + least / len(K) * np.eye(len(K))))
        return 2 * alone * np.sqrt(np.minimum(shares, 1.0))

    @cached_property
    def _ridges(self) -> dict[str, Floats]:
        return self._form.ridges()

    @cached_property
    def _coupled(self) -> QuadraticForm | None:
        return self._form.without(self._ridges) if len(self._ridges) < len(self._form.slots) else None

    def exact_value(self, x: Floats) -> float:
        point = self.space.point(x)
        return sum(self.space.problem.terms[name].weighted_value(point) for name in sorted(self._form.terms))

    def product(self, dtype: type) -> Product:
        form = self._form
        twice: Floats = (2 * (form.diagonal[:, None] if form.is_diagonal else form.K)).astype(dtype)

        def apply(direction: Floats, out: Floats) -> None:
            stack = self.space.stack(direction, self._form)
            self.space.stack(out, self._form)[:] += twice * stack if form.is_diagonal else twice @ stack

        return apply

    def add_to_model(self, hessian_model: HessianModel) -> None:
        for name, span in self._form.slots.items():
            hessian_model.add_level(name, self._levels[span])

    def add_dense_hessian(self, matrix: ArrowMatrix) -> None:
        form = self._form
        for a, b in zip(*self._links, strict=True):
            matrix.add_identity(self._slots[a], self._slots[b], 2 * (form.diagonal[a] if a == b else form.K[a, b]))


def _ridge_on_factors(weights: Floats, factors: Floats, halves: Floats) -> float:
    """‖Y Yᵀ‖ = ‖YᵀY‖, which has only the order of the rank."""
    grams = factors.mT @ factors
    np.matmul(factors, grams * (2 * weights.astype(grams.dtype))[:, None, None], out=halves)
    return float(weights @ np.vecdot(grams, grams).sum(axis=1, dtype=np.float64))


class SmoothBlock(AtomBlock):
    """A term with a gradient. Its Hessian comes from differences of that."""

    is_smooth = True

    def __init__(self, space: Space, term: Atom) -> None:
        super().__init__(space, term)
        self._term = term
        self._is_linear = term.is_linear
        self._is_one_line = term.is_linear and len(self.coefficients) == 1
        self.couples_tasks = not term.per_task and not self._is_linear
        self.has_dense_hessian = self._is_linear
        self._levels: dict[str, float] = {}
        self.allows_single = self._is_linear
        self.allows_factors = self._is_linear or isinstance(term, SumSquares)

    def evaluate(self, x: Floats, gradient: Floats) -> float:
        if not self._is_linear or self.coefficients is not self._unit_coefficients:
            return super().evaluate(x, gradient)
        self._x = x
        constant, self._gradient = self._line
        gradient += self._gradient
        return constant + float(self._gradient @ x)

    @cached_property
    def _line(self) -> tuple[float, Floats]:
        """A linear term's value at zero, and its gradient."""
        zero = np.zeros(self.space.size)
        return self.exact_value(zero), self._term_gradient(zero, self._unit_coefficients)

    def measure(self, x: Floats) -> Floats:
        self._x = x
        if self._is_one_line:
            constant, gradient = self._line
            return np.array([constant + gradient.dot(x)])
        return self._term.weighted_values(self.space.point(x))

    def set_coefficients(self, coefficients: Floats, gradient: Floats) -> None:
        self.coefficients = coefficients
        self._gradient = self._gradient_at(self._x)
        gradient += self._gradient

    def add_gradient(self, factors: Floats, out: Floats) -> None:
        out += self._gradient_at(self._x, factors) if self._jacobian is None else factors @ self._jacobian

    @cached_property
    def _jacobian(self) -> Floats | None:
        """That of a linear term's values, if it is small. A constraint's Hessian takes hundreds of products with it."""
        if self._is_one_line:
            return self._line[1][None]
        count = len(self.coefficients)
        if not self._is_linear or count * self.space.size > tuning.MOST_JACOBIAN_ENTRIES:
            return None
        return np.array([self._gradient_at(self._x, factors) for factors in np.eye(count)])

    def along(self, direction: Floats) -> Floats:
        """By central differences, which are exact for linear and quadratic terms."""
        if self._jacobian is not None:
            return self._jacobian @ direction
        length = (
            (1.0 if self._is_linear else 1e-5) * (np.linalg.norm(self._x) or 1.0) / (np.linalg.norm(direction) or 1.0)
        )
        step = length * direction.astype(np.float64)
        above, below = (self._term.weighted_values(self.space.point(x)) for x in (self._x + step, self._x - step))
        return np.nan_to_num((above - below) / (2 * length), posinf=0.0, neginf=0.0)

    def exact_value(self, x: Floats) -> float:
        return self._term.weighted_value(self.space.point(x))

    def product(self, dtype: type) -> Product:
        derivative = by_differences(self._gradient_at, self._x, self._gradient)

        def apply(direction: Floats, out: Floats) -> None:
            if not self._is_linear:
                out += derivative(direction)

        return apply

    def add_to_model(self, hessian_model: HessianModel) -> None:
        self._levels = (
            {} if self._is_linear else sampled_curvature(self.space, self.product(np.float64), self.space.variables)
        )
        for name, level in self._levels.items():
            hessian_model.add_level(name, level)

    def add_dense_hessian(self, matrix: ArrowMatrix) -> None:
        """A linear term has none."""

    def add_diagonal(self, diagonal: Floats) -> None:
        for name, level in self._levels.items():
            diagonal[self.space.spans[name]] += level

    def multipliers(self) -> dict[str, object]:
        return {} if self._is_linear else {self._term.name: self.space.views(self._x)}

    def _gradient_at(self, x: Floats, factors: Floats | None = None) -> Floats:
        factors = self.coefficients if factors is None else factors
        return factors[0] * self._line[1] if self._is_one_line else self._term_gradient(x, factors)

    def _term_gradient(self, x: Floats, factors: Floats) -> Floats:
        gradient = np.zeros(self.space.size)
        gradients = self._term.scaled(factors).weighted_gradient(self.space.point(x))
        self.space.add(gradient, {n: symmetrise(s) if n in self.space.entries else s for n, s in gradients.items()})
        return gradient


class EnvelopeBlock(AtomBlock):
    """The Moreau envelope of a term with a prox, centred on its multiplier."""

    uses_hessian_model = True
    #: Under a constraint, the size of its bound. The penalty then follows that, since the others' units are not the
    #: term's.
    unit: float | None = None

    def __init__(self, space: Space, term: Atom, proximal: Proximal) -> None:
        super().__init__(space, term)
        self.proximal = proximal
        self._operand = proximal.operand
        self._moved = [variable.name for variable in self._operand.variables if variable.name in space.variables]
        self.couples_tasks = proximal.couples_tasks
        self._old = np.zeros_like(self._operand.at_zero(space.tasks))
        self._levels: dict[str, float] = {}
        self._boost = Boost()
        self._rho: Any = 1.0  # a number, or one for each group

    def measure(self, x: Floats) -> Floats:
        self._at = at = self.space.point(x)[self._operand]
        self._is_evaluated = True
        shifted = at + self._old / self._rho
        self._image, self._derivative = self.proximal.linearised(shifted, 1 / self._rho)
        self._new = self._rho * (shifted - self._image)
        apart = at - self._image
        self.operand_gradients = [(self._operand, self._new)]
        self.movements = self.by_value(self._rho * apart * apart) / 2
        return self.proximal.values(self._image) + self.by_value(self._old * apart) + self.movements

    def exact_value(self, x: Floats) -> float:
        return float(self.proximal.values(self.space.point(x)[self._operand]).sum())

    def product(self, dtype: type) -> Product:
        def apply(direction: Floats, out: Floats) -> None:
            change = self.space.change(self._operand, direction) + np.zeros(self._old.shape)
            self.space.add(
                out,
                self._operand.adjoint(self.times(self.coefficients, self._rho * (change - self._derivative(change)))),
            )

        return apply

    def set_penalty(self, penalty: float, hessian_model: Callable[[], HessianModel]) -> None:
        self._rho = penalty**tuning.ENVELOPE_GROWTH
        others = hessian_model()
        if self.unit is not None:
            problem = self.space.problem
            at = (
                self._at
                if self._is_evaluated
                else self._operand.evaluate(problem.fixed | problem.start(), problem.tasks)
            )
            mean_square = np.vdot(at, at) / len(self.coefficients) or 1.0
            self._rho = tuning.CONSTRAINED_PROX_PENALTY * penalty * self.unit / mean_square
        elif self.proximal.keeps_feasible:  # on raw features the groups' curvatures lie far apart
            groups = np.square(others.roots[self._moved[0]]).mean(axis=0)
            self._rho *= tuning.ENVELOPE_AS_CONE * np.maximum(groups, 1e-12 * groups.max() or 1.0)
        else:
            self._rho *= min(map(others.level, self._moved)) or max(map(others.level, self._moved)) or 1.0
            if self._is_evaluated and (value := self.proximal.values(self._at).sum()) > 0:
                self._rho = min(self._rho, tuning.RESOLVED_PENALTY * value / np.vdot(self._at, self._at))
        self._rho *= self._boost.factor

    def balance(self, total: float) -> None:
        self._boost.follow(self.movement, total)

    def add_to_model(self, hessian_model: HessianModel) -> None:
        if self._is_evaluated and not self.proximal.keeps_feasible:
            self._levels = sampled_curvature(self.space, self.product(np.float64), self._moved)
            for name, level in self._levels.items():
                hessian_model.add_level(name, level)

    def add_diagonal(self, diagonal: Floats) -> None:
        if self.proximal.keeps_feasible:  # entries that the prox sets to zero feel the whole penalty
            kept = self._image / np.where(self._image > 0, self._image + self._new / self._rho, 1.0)
            diagonal[self.space.spans[self._moved[0]]] += self.coefficients[0] * (self._rho * (1 - kept)).ravel()
        for name, level in self._levels.items():
            diagonal[self.space.spans[name]] += level

    def update_multipliers(self) -> None:
        self._old = self._new

    def multipliers(self) -> dict[str, object]:
        return {self.name: self.times(self.coefficients, self._new)}

    def start_from(self, multipliers: Multipliers) -> None:
        given = multipliers.get(self.name)
        if isinstance(given, np.ndarray) and given.shape == self._old.shape:
            self._old = given

    def settle(self, x: Floats) -> None:
        if self.proximal.keeps_feasible:
            x[self.space.spans[self._moved[0]]] = self._image.ravel()
        elif self.proximal.needs_zeros:
            x[self.space.spans[self._moved[0]]][(self._image == 0).ravel()] = 0.0

    def cost(self) -> tuple[float, float]:
        return 100.0 * self._old.size + 1e6, 0.0


def sampled_curvature(space: Space, apply: Product, names: Iterable[str]) -> dict[str, float]:
    """A Hessian's curvature in each variable, along one fixed direction with no special structure."""
    levels = {}
    for name in names:
        direction, image = np.zeros((2, space.size))
        entries = space.items(direction, space.variables[name])
        entries[:] = np.random.default_rng(0).standard_normal(entries.shape)
        if name in space.entries:
            inside = np.zeros(entries.shape[1:])
            inside[space.entries[name]] = 1
            entries[:] = symmetrise(entries * inside)
        apply(direction, image)
        levels[name] = max(float(direction @ image / (direction @ direction)), 0.0)
    return levels
