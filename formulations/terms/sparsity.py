"""Norms that switch groups of entries off."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.atoms.group_norm import GroupNorm
from mtml_convex.formulations.atoms.nuclear_norm import NEEDS_A_STACK
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.maps.mixed import Differences, difference_latex
from mtml_convex.formulations.matrix_term import MatrixTerm
from mtml_convex.formulations.metrics.axes import NO_AXES, Axes
from mtml_convex.formulations.metrics.expressions import Affine, as_affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import NonNegative
from mtml_convex.formulations.numerics import latex
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import as_stack
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.quadratic import checked_graph, graph_edges


@dataclass(frozen=True, eq=False)
class GroupSparsity(Term):
    """Σ_b ‖W_:b‖₂, in which each basis element's weights across the tasks form a group.

    Args:
        W: The non-negative weights of a `BasisMetric`.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> penalty = F.GroupSparsity(F.NonNegative("W", per_task=True, size=20))
    """

    W: NonNegative

    floor = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.W, NonNegative):
            raise TypeError(f"W must be a NonNegative variable; got {self.W!r}.")

    def value(self, point: Point) -> float:
        return float(np.linalg.norm(np.atleast_2d(point[self.W]), axis=0).sum())

    def lower(self, tasks: Tasks) -> list[Term]:
        return [GroupNorm(self.W, (0,) if self.W.per_task else (), is_summed=True)]

    def latex(self) -> str:
        return rf"\sum_b \|{latex.symbol(self.W.name, ':b')}\|_2"


@dataclass(frozen=True, eq=False)
class _MatrixNorm(MatrixTerm):
    M: Affine

    floor = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "M", as_affine("M", self.M))


@dataclass(frozen=True, eq=False)
class RowSparsity(_MatrixNorm):
    """‖M‖₂,₁, the sum of the lengths of M's rows. It drops features from each task on its own.

    Args:
        M: Any matrix expression.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> penalty = F.RowSparsity(F.PSD("M", per_task=True))
    """

    def value(self, point: Point) -> Floats:
        return np.linalg.norm(point[self.M], axis=-1).sum(axis=-1)

    def lower(self, tasks: Tasks) -> list[Term]:
        return [GroupNorm(self.M, (-1,))]

    def latex(self) -> str:
        return rf"\|{self.M.latex()}\|_{{2,1}}"


@dataclass(frozen=True, eq=False)
class L1(MatrixTerm):
    """The sum of the absolute values of A's entries, with both triangles counted. It gives few interactions.

    Args:
        A: Any matrix expression.
        off_diagonal: Whether the diagonal is left out.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> penalty = F.L1(F.PSD("M"), off_diagonal=True)
    """

    A: Affine
    off_diagonal: bool = False

    floor = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "A", as_affine("A", self.A))

    def value(self, point: Point) -> Floats:
        sizes = np.abs(point[self.A])
        counted = np.triu(sizes, 1) + np.tril(sizes, -1) if self.off_diagonal else sizes
        return counted.sum(axis=(-2, -1))

    def lower(self, tasks: Tasks) -> list[Term]:
        return [GroupNorm(self.A, (), scales=1 - np.eye(tasks.n_features) if self.off_diagonal else 1.0)]

    def latex(self) -> str:
        return rf"\sum_{{a \ne b}} |{self.A.bracketed()}_{{ab}}|" if self.off_diagonal else rf"\|{self.A.latex()}\|_1"


@dataclass(frozen=True, eq=False)
class TaskSparsity(_MatrixNorm):
    """The Frobenius norm ‖M_t‖, not squared, of each task. It leaves some tasks with no task-specific part.

    Args:
        M: Any matrix expression.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> penalty = F.TaskSparsity(F.PSD("M", per_task=True))
    """

    def value(self, point: Point) -> Floats:
        return np.linalg.norm(point[self.M], axis=(-2, -1))

    def lower(self, tasks: Tasks) -> list[Term]:
        return [GroupNorm(self.M, (-2, -1))]

    def latex(self) -> str:
        return rf"\|{self.M.latex()}\|_F"


@dataclass(frozen=True, eq=False)
class FeatureSparsity(_MatrixNorm):
    """Σ_a (Σ_t ‖row a of M_t‖²)^½. It drops features from all tasks together.

    Args:
        M: Any matrix expression.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> penalty = F.FeatureSparsity(F.PSD("M0") + F.PSD("M", per_task=True))
    """

    @property
    def axes(self) -> Axes:
        return NO_AXES

    def value(self, point: Point) -> float:
        return float(np.sqrt(np.square(as_stack(point[self.M])).sum(axis=(0, 2))).sum())

    def lower(self, tasks: Tasks) -> list[Term]:
        return [GroupNorm(self.M, (0, -1) if self.M.is_stacked else (-1,), is_summed=True)]

    def latex(self) -> str:
        total = r"\sum_t " if self.M.is_stacked else ""
        return rf"\sum_a \Big( {total}\|e_a^\top {self.M.bracketed()}\|_2^2 \Big)^{{1/2}}"


@dataclass(frozen=True, eq=False)
class Fusion(Term):
    """Σ_{s<t} W_st ‖M_s − M_t‖, not squared. It gives groups of tasks with one metric.

    Its multiplier has a matrix for each pair s < t with W_st > 0.

    Args:
        M: A matrix expression that is per task.
        graph: The symmetric, non-negative weights W. By default all are 1.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> penalty = F.Fusion(F.PSD("M", per_task=True))
    """

    M: Affine
    graph: ArrayLike | None = None

    floor = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "M", as_affine("M", self.M))
        if not self.M.per_task or self.M.is_local:
            raise ValueError(NEEDS_A_STACK.format(self.M))

    def bind(self, tasks: Tasks) -> Self:
        return super().bind(tasks)._with(graph=checked_graph(self.graph, tasks))

    def value(self, point: Point) -> float:
        edges, links = graph_edges(self.graph)
        stack = point[self.M]
        return float(links @ np.linalg.norm(stack[edges[:, 0]] - stack[edges[:, 1]], axis=(1, 2)))

    def lower(self, tasks: Tasks) -> list[Term]:
        edges, links = graph_edges(self.graph)
        return [GroupNorm(Differences.along(self.M, edges, tasks), (-2, -1), links[:, None, None], is_summed=True)]

    def latex(self) -> str:
        return rf"\sum_{{s < t}} W_{{st}} \|{difference_latex(self.M)}\|_F"
