"""Norms that switch groups of entries off."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Operand
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD, NonNegative
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import EPSILON
from mtml_convex.formulations.numerics.slopes import Slopes
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.offers import ROUNDING, Conjugate, LinearMap, Minorant, Proximal


class GroupNorm(Term):
    """The sum of the lengths of groups of an operand's entries. Its multiplier has the operand's shape."""

    floor = 0.0
    #: The axes along which one group's entries lie.
    group_axes: ClassVar[tuple[int, ...]]

    @property
    @abstractmethod
    def operand(self) -> Operand: ...

    def prices(self, tasks: Tasks) -> Floats | float:
        """What each group's length counts, in a shape that broadcasts against the operand."""
        return 1.0

    def lengths(self, array: Floats) -> Floats:
        return np.sqrt(np.square(array).sum(axis=self.group_axes, keepdims=True))

    def value(self, point: Point) -> Floats:
        return self.totals(self.prices(point.tasks) * self.lengths(point[self.operand]))

    def totals(self, parts: Floats) -> Floats:
        return parts.reshape(len(parts), -1).sum(axis=1) if self.per_task else parts.sum()

    def radii(self, tasks: Tasks) -> Floats:
        """The length that the weighted term's subgradient may have in each group."""
        return self.weights(tasks).reshape((-1, 1, 1) if self.per_task else ()) * self.prices(tasks)

    def proximal_map(self, fixed: Point) -> Proximal:
        return _Shrinkage(self, fixed.tasks)

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        radii, at = self.radii(point.tasks), point[self.operand]
        slope = at / EPSILON if multiplier is None else checks.finite_array(self._multiplier_name, multiplier, at.shape)
        lengths = self.lengths(slope) * (1 + 4 * EPSILON)
        return Minorant.linear(self.operand, slope * np.minimum(radii / (lengths + 1e-300), 1.0), point.tasks)

    def safe_minorant(self, point: Point) -> Minorant:
        start = point.moved({variable.name: variable.start(point.tasks) for variable in self.variables})
        return self.affine_minorant(point, (start[self.operand] - self.operand.at_zero(point.tasks)) / EPSILON, point)


class _Shrinkage(Proximal):
    """The prox over all arrays, symmetric or not. Over a non-negative variable it clips first and shrinks second."""

    def __init__(self, term: GroupNorm, tasks: Tasks) -> None:
        super().__init__(term.operand, term.weights(tasks))
        self._term, self._radii = term, term.radii(tasks)
        self.keeps_feasible = isinstance(term.operand, NonNegative)
        self.is_over_symmetric = (-1 in term.group_axes) == (-2 in term.group_axes)

    def values(self, at: Floats) -> Floats:
        return np.atleast_1d(self._term.totals(self._radii * self._term.lengths(at)))

    def linearised(self, value: Floats, step: float) -> tuple[Floats, LinearMap]:
        inside, cut = value > 0 if self.keeps_feasible else True, step * self._radii
        lengths = np.maximum(self._term.lengths(inside * value), np.maximum(cut, 1e-300))
        lost = cut / lengths
        unit, kept = inside * (lost < 1) * value / lengths, inside * (1 - lost)

        def derivative(direction: Floats) -> Floats:
            return kept * direction + lost * unit * (unit * direction).sum(axis=self._term.group_axes, keepdims=True)

        return kept * value, derivative

    def minorant(self, value: Floats, step: float, tasks: Tasks) -> Minorant:
        return Minorant.linear(self.operand, (value - self.linearised(value, step)[0]) / step * (1 - ROUNDING), tasks)


@dataclass(frozen=True, eq=False)
class GroupSparsity(GroupNorm):
    """Σ_b ‖W_:b‖₂: each basis element's weights across the tasks form a group."""

    W: NonNegative

    def __post_init__(self) -> None:
        if not isinstance(self.W, NonNegative):
            raise TypeError(f"W must be a NonNegative variable; got {self.W!r}.")

    @property
    def operand(self) -> Operand:
        return self.W

    @property
    def group_axes(self) -> tuple[int, ...]:  # type: ignore[override]
        return (0,) if self.W.per_task else ()

    def conjugate_map(self, fixed: Point) -> Conjugate:
        def minimum(slopes: Slopes, point: Point, multiplier: object) -> float:
            is_bounded = (self.lengths(np.minimum(slopes[self.W.name], 0.0)) <= self.radii(point.tasks)).all()
            return 0.0 if is_bounded else -np.inf

        return Conjugate((self.W,), minimum)

    def latex(self) -> str:
        return rf"\sum_b \|{latex.symbol(self.W.name, ':b')}\|_2"


@dataclass(frozen=True, eq=False)
class RowSparsity(GroupNorm):
    """‖M‖₂,₁, the sum of the lengths of M's rows."""

    M: PSD
    group_axes = (-1,)

    def __post_init__(self) -> None:
        if not isinstance(self.M, PSD):
            raise TypeError(f"M must be a PSD variable; got {self.M!r}.")

    @property
    def operand(self) -> Operand:
        return self.M

    @property
    def per_task(self) -> bool:
        return self.M.per_task

    def latex(self) -> str:
        return rf"\|{self.M.latex()}\|_{{2,1}}"
