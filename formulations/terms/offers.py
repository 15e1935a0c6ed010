"""What a term can offer the solvers, its weight included."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, singledispatch
from typing import NamedTuple, TypeAlias

import numpy as np

from mtml_convex.formulations.data.distances import Line
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Cone, Operand, Variable
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import EPSILON, symmetrise
from mtml_convex.formulations.numerics.rounding import ROUNDING, dominating_diagonal
from mtml_convex.formulations.numerics.slopes import Slopes, add_slopes, scale_slopes

LinearMap: TypeAlias = Callable[[Floats], Floats]
MANY_MATRICES = 64
_DIFFERENCE_STEP = 1e-7  # about the root of the precision, where rounding and curvature err alike


@dataclass(frozen=True, eq=False)
class Minorant:
    """constant + Σ ⟨slopes[name], variable⟩, which a weighted term never falls below on the feasible set."""

    constant: float = 0.0
    slopes: Slopes = field(default_factory=dict)
    #: The size of the numbers that were cancelled to get `constant`.
    size: float = 0.0
    #: For losses, each task's part of `constant`.
    by_task: Floats | float = 0.0
    #: The size of the numbers that were cancelled to get each entry of `slopes`, if it is not their own.
    cancelled: Slopes | None = None

    @property
    def sizes(self) -> Slopes:
        return (
            {name: np.abs(slope) for name, slope in self.slopes.items()} if self.cancelled is None else self.cancelled
        )

    def sure_slope(self, variable: Variable) -> Floats:
        """The slope, lowered by what rounding may have added. Over a cone that leaves a minorant."""
        slope = self.slopes[variable.name]
        if variable.cone is Cone.FREE:
            return slope
        error = 4 * EPSILON * self.sizes[variable.name]
        return slope - (dominating_diagonal(error) if variable.is_matrix else error)

    @classmethod
    def tangent(cls, value: float, slopes: Slopes, at: Values) -> "Minorant":
        products = [slope * at[name] for name, slope in slopes.items()]
        size = abs(value) + sum(float(np.abs(product).sum()) for product in products)
        return cls(value - sum(float(product.sum()) for product in products), slopes, size)

    @classmethod
    def linear(cls, operand: Operand, slope: Floats, tasks: Tasks, constant: float = 0.0) -> "Minorant":
        """constant + ⟨slope, operand⟩."""
        products = slope * operand.at_zero(tasks)
        size = abs(constant) + float(np.abs(products).sum())
        return cls(constant + float(products.sum()), operand.adjoint(slope), size, 0.0, operand.adjoint_sizes(slope))

    @classmethod
    def of_tasks(cls, metric: Affine, lines: Sequence[Line], weights: Floats, tasks: Tasks) -> "Minorant":
        """The weighted sum of a line for each task, less what rounding may have added while the metric is PSD."""
        constants, slopes, loads, sizes = (np.array(part) for part in zip(*lines, strict=True))
        # No difference of two rows is longer than twice the largest row, in any feature.
        errors = 4 * ROUNDING * tasks.n_features * loads[:, None] * np.square(tasks.extents)
        slopes = weights[:, None, None] * (slopes - errors[:, None] * np.eye(tasks.n_features))
        constants = weights * np.where(weights > 0, constants - ROUNDING * sizes, 0.0)
        return replace(cls.linear(metric, slopes, tasks, float(constants.sum())), by_task=constants)

    def __add__(self, other: "Minorant") -> "Minorant":
        slopes, sizes = add_slopes(self.slopes, other.slopes), add_slopes(self.sizes, other.sizes)
        return Minorant(
            self.constant + other.constant, slopes, self.size + other.size, self.by_task + other.by_task, sizes
        )

    def __rmul__(self, share: float) -> "Minorant":
        return Minorant(
            share * self.constant,
            scale_slopes(share, self.slopes),
            share * self.size,
            0.0,
            scale_slopes(share, self.sizes),
        )


class Squares(NamedTuple):
    """Σ_r weights[r] · ‖Σ mixings[v][r] · v + offsets[r]‖², over the stacks of the matrix variables v.

    Past `MANY_MATRICES` a mixing may be sparse, so that memory does not grow with the square of the tasks.
    """

    weights: Floats
    mixings: dict[str, Floats]
    offsets: Floats = np.zeros((1, 1))


class Proximal(ABC):
    """A term as a function of one `operand`, with any auxiliary variables at their best."""

    #: Whether `prox` lands in the variable's set, so that no separate cone is needed. Such a prox also takes a step
    #: for each column.
    keeps_feasible = False
    #: Whether the term is infinite unless the entries that `prox` sets to zero are exactly zero.
    needs_zeros = False
    #: Whether the term stands for a constraint, and what turns its subgradient into its multiplier.
    is_constraint, multiplier_sign = False, 1.0
    #: Whether the prox of a symmetric matrix is symmetric.
    is_over_symmetric = True

    def __init__(self, operand: Operand, weights: Floats) -> None:
        self.operand, self.weights = operand, weights
        self.couples_tasks = len(weights) == 1 and any(variable.per_task for variable in operand.variables)

    @abstractmethod
    def values(self, at: Floats) -> Floats:
        """The weighted term, or each task's part of it if it has a weight for each."""

    @abstractmethod
    def linearised(self, value: Floats, step: float) -> tuple[Floats, LinearMap]:
        """The x that minimises step · term(x) + ‖x − value‖²/2, and its derivative in `value`."""

    @property
    def makes_zeros(self) -> bool:
        return type(self).zeroed is not Proximal.zeroed and not self.keeps_feasible

    def zeroed(self, values: dict[str, Floats], multiplier: Floats, fixed: Point) -> None:
        """Change `values` so that the zeros or ties which this subgradient implies there are exact."""
        return

    def without_small_groups(self, values: dict[str, Floats], length: float, fixed: Point) -> None:
        """Change `values` so that every group of the operand that is shorter than `length` is zero."""
        return

    def minorant(self, value: Floats, step: float, tasks: Tasks) -> Minorant:
        """What a prox takes off its argument is a subgradient at its image, so no conjugate is needed."""
        value = symmetrise(value) if isinstance(self.operand, Affine) else value
        image = self.linearised(value, step)[0]
        tangent = Minorant.tangent(float(self.values(image).sum()), {"": (value - image) / step}, {"": image})
        blurred = Minorant.linear(self.operand, np.abs(value) / step, tasks)
        lost = Minorant(
            tangent.constant, size=tangent.size + float(np.abs(value * image).sum()) / step, cancelled=blurred.sizes
        )
        return Minorant.linear(self.operand, tangent.slopes[""], tasks) + lost


class PlainProximal(Proximal):
    """From a function's value and prox alone. The derivative comes from differences."""

    def __init__(
        self, operand: Operand, weight: float, value: Callable[[Floats], float], prox: Callable[[Floats, float], Floats]
    ) -> None:
        super().__init__(operand, np.array([weight]))
        self._weight, self._value, self._prox = weight, value, prox

    def values(self, at: Floats) -> Floats:
        return self.weights * self._value(at)

    def linearised(self, value: Floats, step: float) -> tuple[Floats, LinearMap]:
        image = self._prox(value, step * self._weight)
        return image, by_differences(lambda near: self._prox(near, step * self._weight), value, image)


def by_differences(function: Callable[[Floats], Floats], at: Floats, image: Floats) -> LinearMap:
    """The derivative of a function whose value at `at` is `image`."""
    reach = _DIFFERENCE_STEP * (np.linalg.norm(at) or 1.0)

    def derivative(direction: Floats) -> Floats:
        length = reach / (np.linalg.norm(direction) or 1.0)
        return (function(at + length * direction) - image) / length

    return derivative


@dataclass(frozen=True, eq=False)
class Conjugate:
    """A term's conjugate, by which the certificate minimises over `variables` in closed form.

    Attributes:
        minimum: Takes the slopes, a point and the term's multiplier. It gives at most the least value of the term
            + Σ ⟨slopes, variables⟩ over the variables' sets: a number, −∞, or a function of `hands_on`.
        ignores_cone: Whether the minimum is over all arrays, so that a cone's multiplier should be taken off first.
        is_limited: Whether the optimal slopes may lie at the very edge of those whose minimum is finite.
    """

    variables: tuple[Variable, ...]
    minimum: Callable[[Slopes, Point, object], Minorant | float]
    hands_on: tuple[Variable, ...] = ()
    ignores_cone: bool = False
    is_limited: bool = False


class FormOffers(ABC):
    """What a user's CVXPY form tells of its term."""

    @abstractmethod
    def minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant | None:
        """From a dual point of the form's cones, if a feasible one is found."""

    @abstractmethod
    def missed_by(self, point: Point, fixed: Point) -> float:
        """How far the point is from what the form requires, relative to its size."""


@singledispatch
def form_offers(term: object) -> FormOffers | None:
    """The exact route registers the answer. No term has a form until that is loaded."""
    return None


class SingularShrinkage(Proximal):
    """A function of the sum of a stack's singular values, whose prox takes one amount off each."""

    _last: tuple[Floats | None, float] = None, 0.0

    @abstractmethod
    def cut(self, values: Floats, step: float) -> tuple[float, float]:
        """That amount, and how much it grows with each of the singular values that are kept."""

    def nuclear_norm(self, at: Floats) -> float:
        image, norm = self._last  # solvers ask for that of the prox's image, which came with it
        return norm if at is image else float(np.linalg.norm(at.reshape(len(at), -1), "nuc"))

    def linearised(self, value: Floats, step: float) -> tuple[Floats, LinearMap]:
        image, derivative, norm = _shrink_singular_values(value, lambda values: self.cut(values, step))
        self._last = image, norm
        return image, derivative


def _shrink_singular_values(
    value: Floats, cut: Callable[[Floats], tuple[float, float]]
) -> tuple[Floats, LinearMap, float]:
    """A stack, as a matrix with a row for each item, with the same amount taken off each singular value.

    The last result is the sum of what is left of them.
    """
    left, s, right = np.linalg.svd(value.reshape(len(value), -1), full_matrices=False)
    amount, pooled = cut(s)
    shrunk = np.maximum(s - amount, 0.0)
    kept, tiny = shrunk > 0, np.finfo(float).tiny

    @cache
    def ratios() -> tuple[Floats, Floats, Floats]:
        gaps, both = np.abs(s[:, None] - s), kept[:, None] & kept
        even = np.where(both, 1.0, np.abs(shrunk[:, None] - shrunk) / np.maximum(gaps, tiny))
        return even, (shrunk[:, None] + shrunk) / np.maximum(s[:, None] + s, tiny), shrunk / np.maximum(s, tiny)

    def derivative(direction: Floats) -> Floats:
        flat, (even, odd, outer) = direction.reshape(len(value), -1), ratios()
        rows = left.T @ flat
        core = rows @ right.T
        inner = (even * (core + core.T) + odd * (core - core.T)) / 2 - outer[:, None] * core
        inner -= np.diag(kept * pooled * np.diag(core)[kept].sum())
        change = left @ (inner @ right + outer[:, None] * rows)
        if len(left) > len(s):  # more tasks than entries, so `left` does not span them all
            change += ((flat @ right.T - left @ core) * outer) @ right
        return change.reshape(value.shape)

    return ((left * shrunk) @ right).reshape(value.shape), derivative, float(shrunk.sum())
