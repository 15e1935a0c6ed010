"""Linear and quadratic terms."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Affine, as_affine, identity, require_psd_constants
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import Symmetric
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import laplacian_root
from mtml_convex.formulations.numerics.slopes import Slopes, add_slopes
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.offers import MANY_MATRICES, Minorant, Squares


@dataclass(frozen=True, eq=False)
class Frobenius(Term):
    """‖A − B‖², or ‖A‖² without B; summed over tasks if either is per task."""

    A: Affine
    B: Affine | None = None
    floor = 0.0
    is_bregman = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "A", as_affine("A", self.A))
        object.__setattr__(self, "B", None if self.B is None else as_affine("B", self.B))

    @property
    def per_task(self) -> bool:
        return any(argument.per_task for argument in self.arguments)

    def value(self, point: Point) -> float | Floats:
        return np.square(self._difference(point)).sum(axis=(-2, -1))

    def weighted_gradient(self, point: Point) -> Slopes:
        slopes = 2 * self.weights(point.tasks)[:, None, None] * self._difference(point)
        return add_slopes(self.A.pull_back(slopes), {} if self.B is None else self.B.pull_back(-slopes))

    def safe_minorant(self, point: Point) -> Minorant:
        """The tangent at much larger variables."""
        size = 1 + 2 * float(np.abs(self._difference(point)).sum(axis=-1).max())
        further = {v.name: point[v] + size * v.start(point.tasks) for v in self.variables}
        return self.affine_minorant(point.moved(further), None, point)

    def quadratic_parts(self, fixed: Point) -> Squares | None:
        tasks, weights = fixed.tasks, self.weights(fixed.tasks)
        mixings: Slopes = {}
        each = sparse.eye_array(len(weights), format="csr") if len(weights) > MANY_MATRICES else np.eye(len(weights))
        for sign, side in [(1.0, self.A)] + ([] if self.B is None else [(-1.0, self.B)]):
            if (found := side.coefficients(fixed.values)) is None:
                return None
            picks = {True: each, False: np.ones((len(weights), 1))}
            mixings = add_slopes(mixings, {v.name: sign * factor * picks[v.per_task] for v, factor in found.items()})
        zeros = {v.name: np.zeros(v.item_shape(tasks)) for v in self.variables if v.name not in fixed.values}
        offsets = self._difference(fixed.moved(zeros))
        return Squares(weights, mixings, offsets.reshape(-1, offsets.shape[-1] ** 2))

    def _idle_outside(self) -> tuple[Affine, ...]:
        return (self.A if self.B is None else self.A - self.B,)

    def _difference(self, point: Point) -> Floats:
        return point[self.A] if self.B is None else point[self.A] - point[self.B]

    def latex(self) -> str:
        return rf"\|{self.A.latex()}{'' if self.B is None else ' - ' + self.B.bracketed()}\|_F^2"


@dataclass(frozen=True, eq=False)
class Trace(Term):
    """tr(L A) for a given PSD matrix L, by default the identity; summed over tasks if A is per task."""

    A: Affine
    L: Affine = identity
    is_linear = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "A", as_affine("A", self.A))
        object.__setattr__(self, "L", as_affine("L", self.L))
        if self.L.variables:
            raise ValueError(f"L must be a given matrix; got {self.L}, which holds variables.")

    @property
    def per_task(self) -> bool:
        return self.A.per_task or self.L.per_task

    @property
    def floor(self) -> float:  # type: ignore[override]
        return 0.0 if self.A.is_psd and self.L.is_psd else -np.inf

    def bind(self, tasks: Tasks) -> Self:
        super().bind(tasks)
        require_psd_constants(self.L)
        return self

    def value(self, point: Point) -> float | Floats:
        return (point[self.L] * point[self.A]).sum(axis=(-2, -1))

    def weighted_gradient(self, point: Point) -> Slopes:
        return self.A.pull_back(self.weights(point.tasks)[:, None, None] * point[self.L])

    def _idle_outside(self) -> tuple[Affine, ...] | None:
        return (self.A,) if self.L is identity and self.A.is_psd else None

    def latex(self) -> str:
        inside = self.A.latex() if self.L is identity else f"{self.L.bracketed()} {self.A.bracketed()}"
        return rf"\operatorname{{tr}}({inside})"


@dataclass(frozen=True, eq=False)
class GraphCoupling(Term):
    """Σ_s Σ_t W_st ‖M_s − M_t‖² over ordered pairs of tasks. W is `graph`, all ones by default."""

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
        graph, flat = np.asarray(self.graph), point[self.M].reshape(len(point.tasks), -1)
        # Differences, not the Laplacian's quadratic form, which cancels badly under a huge coupling.
        total = 0.0
        for s in range(1, len(flat)):
            apart = flat[:s] - flat[s]
            total += float(graph[s, :s] @ np.vecdot(apart, apart))
        return 2 * total

    def gradient(self, point: Point) -> Slopes:
        return {self.M.name: 4 * np.tensordot(self.laplacian, point[self.M] - point[self.M][0], 1)}

    def quadratic_parts(self, fixed: Point) -> Squares:
        values, rows = laplacian_root(self.laplacian)
        return Squares(2 * self.sole_weight(fixed.tasks) * values, {self.M.name: rows})

    def _idle_outside(self) -> tuple[Affine, ...]:
        return ()

    def latex(self) -> str:
        own = self.M.latex()
        return rf"\sum_s \sum_t W_{{st}} \|{own[:-2]}s}} - {own}\|_F^2"


def checked_graph(given: ArrayLike | None, tasks: Tasks) -> Floats:
    graph = checks.symmetric_matrix("graph", np.ones((len(tasks),) * 2) if given is None else given, len(tasks))
    if (graph < 0).any():
        raise ValueError(f"graph must have no negative weight; got {graph.min():g}.")
    return graph


def require_per_task(variable: object) -> None:
    if not isinstance(variable, Symmetric) or not variable.per_task:
        raise ValueError(f"A coupling of tasks needs a variable PSD(name, per_task=True); got {variable!r}.")
