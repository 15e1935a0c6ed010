"""Affine minorants and conjugates, from which lower bounds are built. They include the weight of their atom."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mtml_convex.formulations.data.distances import TaskMinorant
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.maps.measurements import Measurements
from mtml_convex.formulations.metrics.base import AffineMap, Cone, Variable
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.context import IDLE, Context
from mtml_convex.formulations.numerics.gradients import Gradients, add_gradients, scale_gradients
from mtml_convex.formulations.numerics.linalg import EPSILON
from mtml_convex.formulations.numerics.rounding import ROUNDING, dominating_diagonal

#: The error of a gradient's entry, relative to the numbers that were cancelled to get it.
GRADIENT_ROUNDING = 4 * EPSILON


@dataclass(frozen=True, eq=False)
class Minorant:
    """constant + Σ ⟨gradients[name], variable⟩, which a weighted term never falls below on the feasible set.

    The stored numbers are rounded. Those of a true minorant differ from them by at most `ROUNDING` times `size` in the
    constant, and by `errors` in the gradients.
    """

    constant: float = 0.0
    gradients: Gradients = field(default_factory=dict)
    #: The size of the numbers that were cancelled to get `constant`.
    size: float = 0.0
    #: The size of the numbers that were cancelled to get each entry of `gradients`, if it is not their own.
    cancelled: Gradients | None = None
    #: For a sum of one minorant for each task, the function that weights these by given numbers.
    by_task: "Callable[[Floats], Minorant] | None" = None

    @property
    def sizes(self) -> Gradients:
        if self.cancelled is not None:
            return self.cancelled
        return {name: np.abs(gradient) for name, gradient in self.gradients.items()}

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.constant)) and all(np.isfinite(part).all() for part in self.gradients.values())

    def errors(self, variable: Variable) -> Floats:
        """How far each entry of the gradient may be from the true one."""
        return GRADIENT_ROUNDING * self.sizes[variable.name]

    def as_uncertainty(self) -> "Minorant":
        """Zero, with allowances that cover this function, or any whose summands are no larger."""
        zeros = {name: np.zeros_like(size) for name, size in self.sizes.items()}
        size = (abs(self.constant) + self.size) / ROUNDING
        return Minorant(0.0, zeros, size, scale_gradients(1 / GRADIENT_ROUNDING, self.sizes))

    def without(self, names: Container[str]) -> "Minorant":
        """For variables in which the true gradient is known to be zero."""
        gradients = {name: 0 * part if name in names else part for name, part in self.gradients.items()}
        sizes = {name: 0 * part if name in names else part for name, part in self.sizes.items()}
        return Minorant(self.constant, gradients, self.size, sizes)

    def safe_gradient(self, variable: Variable, context: Context = IDLE) -> Floats:
        """The gradient, lowered by what rounding may have added. Over a cone that leaves a minorant."""
        gradient = self.gradients[variable.name]
        if variable.cone is Cone.FREE:
            return gradient
        error = self.errors(variable)
        return gradient - (context.by_matrix(dominating_diagonal, error) if variable.is_matrix else error)

    @classmethod
    def tangent(cls, value: float, gradients: Gradients, at: Values) -> "Minorant":
        products = [gradient * at[name] for name, gradient in gradients.items()]
        size = abs(value) + sum(float(np.abs(product).sum()) for product in products)
        return cls(value - sum(float(product.sum()) for product in products), gradients, size)

    @classmethod
    def linear(cls, operand: AffineMap, gradient: Floats, tasks: Tasks, constant: float = 0.0) -> "Minorant":
        """constant + ⟨gradient, operand⟩."""
        products = gradient * operand.at_zero(tasks)
        size = abs(constant) + float(np.abs(products).sum())
        cancelled = operand.adjoint_sizes(gradient)
        if isinstance(operand, Measurements):  # a sparse product adds in sequence, so its error grows with the count
            growth = max(np.count_nonzero(gradient) * EPSILON / ROUNDING / 2, 1.0)
            cancelled |= {scalar.name: growth * cancelled[scalar.name] for scalar, _ in operand.scalars}
        return cls(constant + float(products.sum()), operand.adjoint(gradient), size, cancelled)

    @classmethod
    def of_tasks(
        cls, metric: Affine, task_minorants: Sequence[TaskMinorant], weights: Floats, tasks: Tasks
    ) -> "Minorant":
        """The weighted sum of a minorant for each task, less what rounding may have added. The metric must be PSD."""
        constants, gradients, multiplier_sums, sizes = (np.array(part) for part in zip(*task_minorants, strict=True))
        # No difference of two rows is longer than twice the largest row, in any feature.
        errors = 4 * ROUNDING * tasks.n_features * multiplier_sums[:, None] * np.square(tasks.extents)
        gradients = weights[:, None, None] * (gradients - errors[:, None] * np.eye(tasks.n_features))
        constants = weights * np.where(weights > 0, constants - ROUNDING * sizes, 0.0)

        def by_task(factors: Floats) -> Minorant:
            offset = cls(float(factors @ constants), size=float(np.abs(factors) @ np.abs(constants)))
            return cls.linear(metric, factors[:, None, None] * gradients, tasks) + offset

        return replace(cls.linear(metric, gradients, tasks, float(constants.sum())), by_task=by_task)

    def __add__(self, other: "Minorant") -> "Minorant":
        first = self.by_task
        second = other.by_task
        return Minorant(
            self.constant + other.constant,
            add_gradients(self.gradients, other.gradients),
            self.size + other.size,
            add_gradients(self.sizes, other.sizes),
            None if first is None or second is None else lambda factors: first(factors) + second(factors),
        )

    def __rmul__(self, factor: float) -> "Minorant":
        by_task = self.by_task
        return Minorant(
            factor * self.constant,
            scale_gradients(factor, self.gradients),
            abs(factor) * max(self.size, abs(self.constant)),
            scale_gradients(abs(factor), self.sizes),
            None if by_task is None else lambda factors: by_task(factor * factors),
        )


@dataclass(frozen=True, eq=False)
class Conjugate:
    """A term's conjugate, by which the certificate minimises over `variables` in closed form.

    Attributes:
        minimum: Takes the gradients, a point and the term's multiplier. It gives at most the least value of the term
            + Σ ⟨gradients, variables⟩ over the variables' sets: a number, −∞, or a function of `hands_on`.
        ignores_cone: Whether the minimum is over all arrays, so that a cone's multiplier should be taken off first.
        has_restricted_domain: Whether the optimal gradients may lie at the very edge of those whose minimum is finite.
        has_rival: Whether the atom's minorant may give a bound where the conjugate gives none, so that both are tried.
    """

    variables: tuple[Variable, ...]
    minimum: Callable[[Gradients, Point, object], Minorant | float]
    hands_on: tuple[Variable, ...] = ()
    ignores_cone: bool = False
    has_restricted_domain: bool = False
    has_rival: bool = False
