"""Quadratic terms, which lower to sums of squares."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.atoms.sum_squares import SumSquares
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.maps.mixed import Differences, difference_latex
from mtml_convex.formulations.matrix_term import MatrixTerm
from mtml_convex.formulations.metrics.expressions import Affine, as_affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import Symmetric, require_per_task
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.term import Term


@dataclass(frozen=True, eq=False)
class Frobenius(MatrixTerm):
    """The squared Frobenius norm ‖A − B‖², summed over the tasks or groups that A and B have a matrix for.

    Args:
        A: Any matrix expression.
        B: Another, such as a prior. Without it the term is the ridge ‖A‖².

    Examples:
        >>> from mtml_convex import formulations as F
        >>> ridges = F.Frobenius(F.PSD("M0"), F.identity) + 10 * F.Frobenius(F.PSD("M", per_task=True))
    """

    A: Affine
    B: Affine | None = None
    floor = 0.0
    is_bregman = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "A", as_affine("A", self.A))
        object.__setattr__(self, "B", None if self.B is None else as_affine("B", self.B))

    def value(self, point: Point) -> float | Floats:
        return np.square(point[self.A if self.B is None else self.A - self.B]).sum(axis=(-2, -1))

    def lower(self, tasks: Tasks) -> list[Term]:
        return [SumSquares(self.A if self.B is None else self.A - self.B)]

    def latex(self) -> str:
        return rf"\|{self.A.latex()}{'' if self.B is None else ' - ' + self.B.bracketed()}\|_F^2"


@dataclass(frozen=True, eq=False)
class GraphCoupling(Term):
    """Σ_s Σ_t W_st ‖M_s − M_t‖² over ordered pairs of tasks, which draws the metrics of linked tasks together.

    Args:
        M: A matrix variable that is per task.
        graph: W, a symmetric T × T matrix with no negative entry; all ones by default.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> chain = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
        >>> coupling = F.GraphCoupling(F.PSD("M", per_task=True), chain)
    """

    M: Symmetric
    graph: ArrayLike | None = None
    floor = 0.0

    def __post_init__(self) -> None:
        require_per_task(self.M)

    def bind(self, tasks: Tasks) -> Self:
        return self._with(graph=checked_graph(self.graph, tasks))

    @property
    def laplacian(self) -> Floats:
        links = np.asarray(self.graph) * (1 - np.eye(len(np.asarray(self.graph))))
        return np.diag(links.sum(axis=1)) - links

    def value(self, point: Point) -> float:
        graph = np.asarray(self.graph)
        flat = point[self.M].reshape(len(point.tasks), -1)
        # Differences, not the Laplacian's quadratic form, which cancels badly under a huge coupling.
        total = 0.0
        for s in range(1, len(flat)):
            apart = flat[:s] - flat[s]
            total += float(graph[s, :s] @ np.vecdot(apart, apart))
        return 2 * total

    def lower(self, tasks: Tasks) -> list[Term]:
        edges, links = graph_edges(self.graph)
        return [SumSquares(Differences.along(self.M, edges, tasks), scales=2 * links)]

    def latex(self) -> str:
        return rf"\sum_s \sum_t W_{{st}} \|{difference_latex(self.M)}\|_F^2"


def checked_graph(given: ArrayLike | None, tasks: Tasks) -> Floats:
    graph = checks.symmetric_matrix("graph", np.ones((len(tasks),) * 2) if given is None else given, len(tasks))
    if (graph < 0).any():
        raise ValueError(f"graph must have no negative weight; got {graph.min():g}.")
    return graph


def graph_edges(graph: ArrayLike | None) -> tuple[Ints, Floats]:
    """The pairs s < t that a checked graph links, and the weights of those links."""
    edges = np.argwhere(np.triu(np.asarray(graph), 1))
    return edges, np.asarray(graph)[*edges.T]
