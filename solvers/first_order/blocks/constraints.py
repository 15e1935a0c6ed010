"""A scalar constraint as a block, by the Powell–Hestenes–Rockafellar penalty.

Let e be the constraint's excess over its bound, with each nonsmooth atom replaced by its envelope. With multipliers y
and penalty parameters ρ, the updated multipliers are μ = [y + ρ·e]₊ and the value is (μ² − y²)/2ρ. That is convex,
since it rises with e. In the gradient and the Hessian the atoms count with the coefficients μ.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.atoms.indicators import as_multiplier, checked_multipliers
from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.atoms.sum_squares import SumSquares
from mtml_convex.formulations.metrics.variables import Epigraph
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.term import ScalarConstraint
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.arrow_matrix import ArrowMatrix
from mtml_convex.solvers.first_order.blocks.block import AtomBlock, Block, Boost, HessianModel, Product
from mtml_convex.solvers.first_order.blocks.regularisers import EnvelopeBlock
from mtml_convex.solvers.first_order.blocks.vectors import LinearBlock, VectorLossBlock
from mtml_convex.solvers.first_order.space import Space, is_scalar


class ConstraintBlock(Block):
    uses_hessian_model = True
    has_dense_hessian = True
    _old: Floats
    _values: Floats
    _lacking: Floats

    def __init__(
        self, space: Space, constraint: ScalarConstraint, inner: list[AtomBlock], objective_size: Callable[[], float]
    ) -> None:
        super().__init__(space)
        self._constraint = constraint
        self._inner = inner
        self._objective_size = objective_size
        self._bounds = constraint.bounds(space.tasks)
        self._old, self._new, self._values, self._lacking = np.zeros((4, len(self._bounds)))
        self._rho = np.ones(len(self._bounds))
        self._boost = Boost()
        # Without a ridge, this constraint may be all that bounds the iterates.
        has_ridge = any(isinstance(atom, SumSquares) for atom in space.problem.varying_terms.values())
        self._ramp = tuning.FIRST_RAMP if has_ridge else 1.0
        self._missed = 0.0
        self._is_over_factors = False
        self._sizes: Floats | None = None
        # What is fixed, or has no weight, has no block.
        moving = {block.name for block in inner}
        unmoved = replace(
            constraint, terms=tuple(term for term in constraint.terms if term.name not in moving), is_total=True
        )
        self._constant = float(unmoved.values(space.problem.point(space.problem.start()))[0])
        spans_tasks = any(v.per_task for term in constraint.terms for v in term.depends_on(space.problem.metric))
        self._spans_tasks = (len(self._bounds) == 1 and spans_tasks) or any(
            block.values_couple_tasks for block in inner
        )
        self.couples_tasks = self._spans_tasks or any(
            block.couples_tasks and len(block.coefficients) == 1 for block in inner
        )
        held = {variable for term in constraint.terms for variable in term.variables}
        self._scalars = [name for name, v in space.variables.items() if v in held and is_scalar(v, space.tasks)]
        self.allows_single = all(block.allows_single for block in inner)
        self.allows_factors = all(block.allows_factors for block in inner)

    def evaluate(self, x: Floats, gradient: Floats) -> float:
        self._values = self._constant + self._gathered(block.measure(x) for block in self._inner)
        if not np.isfinite(self._values).all():
            return np.inf
        excess = self._constraint.sign * (self._values + self._lacking - self._bounds)
        self._new = self._old + self._rho * excess
        if self._constraint.sense != "==":
            self._new = np.maximum(self._new, 0.0)
        self._gradient = np.zeros_like(gradient)
        self._moved = float((np.square(self._new - self._old) / self._rho).sum()) / 2
        for block in self._inner:
            block.set_coefficients(
                self._constraint.sign * self._new + np.zeros(len(block.coefficients)), self._gradient
            )
        gradient += self._gradient
        self.movement = self._moved + sum(abs(block.movement) for block in self._inner)
        self._value = float(self._new @ excess) - self._moved
        self._is_evaluated = True
        return self._value

    def factor_jobs(self, factors: Values) -> None:
        """There are none, but the call shows that the steps are over factors. That holds until `set_penalty`."""
        self._is_over_factors = True

    def exact_value(self, x: Floats) -> float:
        return 0.0

    def product(self, dtype: type) -> Product:
        products = [block.product(dtype) for block in self._inner if block.coefficients.any()]

        if self._curvatures.any():
            products.append(self._penalty_product(self._curvatures, dtype))

        def apply(direction: Floats, out: Floats) -> None:
            for product in products:
                product(direction, out)

        return apply

    def _penalty_product(self, curvatures: Floats, dtype: type) -> Product:
        """The product with the penalty's own Hessian, Σ curvatures · g gᵀ over the gradients g of the values."""
        if len(self._inner) == 1 and not self._constraint.is_total:
            return self._inner[0].outer_product(curvatures, dtype)

        def apply(direction: Floats, out: Floats) -> None:
            factors = curvatures * self._gathered(block.along(direction) for block in self._inner)
            for block in self._inner:
                block.add_gradient(factors + np.zeros(len(block.coefficients)), out)

        return apply

    @property
    def _curvatures(self) -> Floats:
        return self._rho * ((self._new > 0) | (self._constraint.sense == "=="))

    def add_to(self, matrix: ArrowMatrix, diagonal: Floats) -> None:
        for block in self._inner:
            if block.coefficients.any():
                block.add_to(matrix, diagonal)
        if self._curvatures.any() and (matrix.layout.whole or not self._spans_tasks):
            matrix.add_by_probing(self._penalty_product(self._curvatures, np.float64))

    def add_to_model(self, hessian_model: HessianModel) -> None:
        if not self._is_evaluated:
            return
        for block in self._inner:
            block.add_to_model(hessian_model)
            if not self._constraint.is_total:
                block.add_outer_to_model(self._curvatures, self._rho, hessian_model)
        if len(self._bounds) <= len(self.space.tasks) or not any(isinstance(p, LinearBlock) for p in self._inner):
            # A scalar may have no other curvature, so it gets the penalty's even while the constraint is slack.
            for name in self._scalars:
                direction, image = np.zeros((2, self.space.size))
                direction[self.space.spans[name]] = 1.0
                self._penalty_product(self._rho, np.float64)(direction, image)
                hessian_model.add_level(name, image[self.space.spans[name]])

    def suit_scale(self, x: Floats) -> None:
        self._start = x
        for block in self._inner:
            if isinstance(block, VectorLossBlock):
                block.suit_scale(x)

    def set_penalty(self, penalty: float, hessian_model: Callable[[], HessianModel]) -> None:
        """The optimum bends in a bound about as the objective's size over that bound's square."""
        if self._sizes is None:
            self._sizes = np.where(self._bounds != 0, np.abs(self._bounds), self._typical_size())
        stake = self._ramp * self._objective_size() / len(self._bounds) ** 0.5
        # Over factors the multipliers move every few steps, and a high penalty only makes a narrow, curved valley.
        if not self._is_over_factors:
            stake = stake + tuning.ACTIVE_PENALTY * np.abs(self._old) * self._sizes
        self._is_over_factors = False
        self._rho = max(penalty, 1.0) ** tuning.CONSTRAINT_GROWTH * self._boost.factor * stake / self._sizes**2
        for block in self._inner:
            if isinstance(block, EnvelopeBlock):
                block.unit = float(self._sizes.mean())
            block.set_penalty(penalty, hessian_model)

    @property
    def slacks(self) -> Floats:
        """How far inside its bound each value is, or ∞ where the multiplier is not zero."""
        return np.where(self._new == 0, np.abs(self._bounds - self._values), np.inf)

    def _typical_size(self) -> float:
        """That of the atoms at the start, or else at the identity. A bound of zero is measured against it.

        A difference of variables may cancel there, so a point with each matrix slightly rescaled counts too.
        """
        space = self.space
        problem = space.problem
        rescaling = space.repeat_by_item(1 + tuning.RESCALING * np.cos(np.arange(len(space.item_starts))))
        # A loss under a maximum may all but vanish at the start, and then says nothing of its later size.
        is_epigraph = any(isinstance(v, Epigraph) for atom in self._constraint.terms for v in atom.variables)
        least = tuning.VANISHED_LEVEL * self._objective_size() * is_epigraph
        for x in (self._start, space.flatten(problem.start())):
            points = [problem.point(space.point(near).values) for near in (x, rescaling * x)]
            sizes = [np.abs(atom.weighted_values(point)).mean() for atom in self._constraint.terms for point in points]
            if least < max(sizes) < np.inf:
                return float(max(sizes))
        return 1.0

    def balance(self, total: float) -> None:
        assert self._sizes is not None
        missed = float((np.abs(self._new - self._old) / self._rho / self._sizes).max())
        if missed > max(tuning.FAR_MISS, self._missed / 2):
            self._ramp = min(self._ramp * tuning.RAMP_GROWTH, 1.0)
        self._missed = missed
        self._boost.follow(self._moved, total)
        for block in self._inner:
            block.balance(total)

    def update_multipliers(self) -> None:
        self._take_new_multipliers()
        # Folded comparisons are smoothed without moving. The offset is held for the outer iteration, so that the
        # function stays one.
        self._lacking = self._gathered(block.shortfalls for block in self._inner)
        for block in self._inner:
            block.update_multipliers()

    def shift_multipliers(self) -> None:
        self._take_new_multipliers()
        for block in self._inner:
            block.shift_multipliers()

    def _take_new_multipliers(self) -> None:
        """A few steps over factors may leave a steep penalty far from its minimum, which says nothing of these.

        A scalar in the constraint takes up any miss at once, so a large movement is then a real one.
        """
        is_wild = self._moved > tuning.WILD_MOVEMENT * self._objective_size()
        if not (is_wild and self._is_over_factors and not self._scalars):
            self._old = self._new

    def expire(self, insist: bool = False) -> None:
        for block in self._inner:
            block.expire(insist)

    def refresh(self, x: Floats, gradient: Floats) -> float | None:
        if not any(block.keeps_lists for block in self._inner):
            return None
        self.expire()
        gradient -= self._gradient
        return -self._value + self.evaluate(x, gradient)

    @property
    def has_drifted(self) -> bool:
        return any(block.has_drifted for block in self._inner)

    def multipliers(self) -> dict[str, object]:
        inner = {name: value for block in self._inner for name, value in block.multipliers().items()}
        return inner | {self._constraint.name: as_multiplier(self._constraint, self._new)}

    def minorants(self) -> dict[str, Minorant]:
        return {name: minorant for block in self._inner for name, minorant in block.minorants().items()}

    def start_from(self, multipliers: Multipliers) -> None:
        if np.size(cast(ArrayLike, given := multipliers.get(self._constraint.name, ()))) == len(self._old):
            self._old = checked_multipliers(self._constraint, given, self.space.tasks)

    def cost(self) -> tuple[float, float]:
        products, blocks = np.sum([block.cost() for block in self._inner], axis=0)
        penalty_cost = 30.0 * self.space.size + 3e6
        return products + penalty_cost, blocks + penalty_cost * self.space.tasks.n_features**2

    def _gathered(self, parts: Iterable[Floats]) -> Floats:
        """The terms' values, or their like, as one number for each bound."""
        by_bound = [part.sum(keepdims=True) if self._constraint.is_total else part for part in parts]
        return np.sum([np.zeros(len(self._bounds)), *by_bound], axis=0)
