"""Norms that switch groups of entries off."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, cast

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Operand, Variable
from mtml_convex.formulations.metrics.expressions import Affine, as_affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import NonNegative
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Bools, Floats
from mtml_convex.formulations.numerics.linalg import EPSILON
from mtml_convex.formulations.numerics.rounding import ROUNDING
from mtml_convex.formulations.numerics.slopes import Slopes
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.offers import Conjugate, LinearMap, Minorant, Proximal

#: How far a subgradient is followed, as a share of the operand's size, to see which groups it would hold at zero.
_REACH = 1e-2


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

    def make_zero(self, values: dict[str, Floats], zero: Bools, fixed: Point) -> None:
        """Change the variables so that the operand is zero at these entries."""
        make_zero(self.operand, values, zero, fixed)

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
        return Minorant.linear(self.operand, slope * self.shares_within(slope, radii), point.tasks)

    def shares_within(self, slope: Floats, radii: Floats) -> Floats:
        """What shortens each group of a slope to be surely within its radius."""
        return np.minimum(radii / (self.lengths(slope) * (1 + ROUNDING) + 1e-300), 1.0)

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

    def zeroed(self, values: dict[str, Floats], multiplier: Floats, fixed: Point) -> None:
        point, term = fixed.moved(values), self._term
        at = point[self.operand]
        # An operand that is all zero says nothing of its own size.
        size = max(
            term.lengths(at).max(initial=0.0), _REACH * np.abs(point.metrics).max() if point.metric.convex else 0.0
        )
        zero = (
            term.lengths(at * self._radii + _REACH * size * multiplier) < _REACH * size * self._radii
        ) & np.ones_like(at, bool)
        if zero.any():
            term.make_zero(values, zero, fixed)

    def without_small_groups(self, values: dict[str, Floats], length: float, fixed: Point) -> None:
        at = fixed.moved(values)[self.operand]
        small = (self._term.lengths(at) < length) & (self._radii > 0) & np.ones_like(at, bool)
        if at[small].any():
            self._term.make_zero(values, small, fixed)

    def minorant(self, value: Floats, step: float, tasks: Tasks) -> Minorant:
        slope = value / step
        return Minorant.linear(self.operand, slope * self._term.shares_within(slope, self._radii), tasks)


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
            is_bounded = (self.shares_within(np.minimum(slopes[self.W.name], 0.0), self.radii(point.tasks)) == 1).all()
            return 0.0 if is_bounded else -np.inf

        return Conjugate((self.W,), minimum, is_limited=True)

    def latex(self) -> str:
        return rf"\sum_b \|{latex.symbol(self.W.name, ':b')}\|_2"


@dataclass(frozen=True, eq=False)
class _MatrixNorm(GroupNorm):
    """A group norm of any matrix expression, which is a sum over the tasks if that is per task."""

    M: Affine

    def __post_init__(self) -> None:
        object.__setattr__(self, "M", as_affine("M", self.M))

    @property
    def operand(self) -> Operand:
        return self.M

    @property
    def per_task(self) -> bool:
        return self.M.per_task


@dataclass(frozen=True, eq=False)
class RowSparsity(_MatrixNorm):
    """‖M‖₂,₁, the sum of the lengths of M's rows."""

    group_axes = (-1,)

    def latex(self) -> str:
        return rf"\|{self.M.latex()}\|_{{2,1}}"


@dataclass(frozen=True, eq=False)
class L1(GroupNorm):
    """The sum of the sizes of A's entries, both triangles counted; per task if A is. It gives few interactions.

    With `off_diagonal`, the diagonal is free.
    """

    A: Affine
    off_diagonal: bool = False
    group_axes = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "A", as_affine("A", self.A))

    @property
    def operand(self) -> Operand:
        return self.A

    @property
    def per_task(self) -> bool:
        return self.A.per_task

    def prices(self, tasks: Tasks) -> Floats | float:
        return 1 - np.eye(tasks.n_features) if self.off_diagonal else 1.0

    def latex(self) -> str:
        return rf"\sum_{{a \ne b}} |{self.A.bracketed()}_{{ab}}|" if self.off_diagonal else rf"\|{self.A.latex()}\|_1"


@dataclass(frozen=True, eq=False)
class TaskSparsity(_MatrixNorm):
    """‖M_t‖, not squared, per task. It leaves some tasks with no own part."""

    group_axes = (-2, -1)

    def _idle_outside(self) -> tuple[Affine, ...]:
        return (self.M,)

    def latex(self) -> str:
        return rf"\|{self.M.latex()}\|_F"


@dataclass(frozen=True, eq=False)
class FeatureSparsity(_MatrixNorm):
    """Σ_a (Σ_t ‖row a of M_t‖²)^½. It drops features from all tasks together."""

    @property
    def group_axes(self) -> tuple[int, ...]:  # type: ignore[override]
        return (0, -1) if self.M.per_task else (-1,)

    @property
    def per_task(self) -> bool:
        return False

    def latex(self) -> str:
        total = r"\sum_t " if self.M.per_task else ""
        return rf"\sum_a \Big( {total}\|e_a^\top {self.M.bracketed()}\|_2^2 \Big)^{{1/2}}"


def make_zero(operand: Operand, values: dict[str, Floats], zero: Bools, fixed: Point) -> None:
    """Let the freest of a matrix's variables cancel the rest at these entries and their mirror images."""
    multiples = operand.coefficients(fixed.values) if isinstance(operand, Affine) else None
    if not multiples:
        return
    zero = zero | zero.mT
    pivot = max(reversed(multiples), key=lambda v: (multiples[v] != 0, v.per_task, v.present(fixed.tasks).sum()))

    def clear(variable: Variable, entries: Bools) -> None:
        own = entries.any(axis=0) if entries.ndim > values[variable.name].ndim else entries
        values[variable.name] = np.where(own, 0.0, values[variable.name])

    # Where the pivot is zero already, or the sum is of PSD parts with a zero on its diagonal, all parts must be zero.
    unused = np.diagonal(zero, axis1=-2, axis2=-1) & cast(Affine, operand).is_psd
    stuck = zero & ((values[pivot.name] == 0) | unused[..., None] | unused[..., None, :])
    if not operand.at_zero(fixed.tasks).any() and all(multiple > 0 for multiple in multiples.values()):
        for variable in multiples:
            clear(variable, stuck)
    clear(pivot, zero)
    rest = np.where(zero, fixed.moved(values)[operand], 0.0)
    if multiples[pivot] and rest.shape == values[pivot.name].shape:
        values[pivot.name] = values[pivot.name] - rest / multiples[pivot]
