"""Linear and quadratic terms."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Affine, as_affine, identity, require_psd_constants
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.term import Term


@dataclass(frozen=True, eq=False)
class Frobenius(Term):
    """‖A − B‖², or ‖A‖² without B; summed over tasks if either is per task."""

    A: Affine
    B: Affine | None = None
    floor = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "A", as_affine("A", self.A))
        object.__setattr__(self, "B", None if self.B is None else as_affine("B", self.B))

    @property
    def per_task(self) -> bool:
        return any(argument.per_task for argument in self.arguments)

    def value(self, point: Point) -> float | Floats:
        difference = point[self.A] if self.B is None else point[self.A] - point[self.B]
        return np.square(difference).sum(axis=(-2, -1))

    def latex(self) -> str:
        return rf"\|{self.A.latex()}{'' if self.B is None else ' - ' + self.B.bracketed()}\|_F^2"


@dataclass(frozen=True, eq=False)
class Trace(Term):
    """tr(L A) for a given PSD matrix L, by default the identity; summed over tasks if A is per task."""

    A: Affine
    L: Affine = identity
    floor = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "A", as_affine("A", self.A))
        object.__setattr__(self, "L", as_affine("L", self.L))
        if self.L.variables:
            raise ValueError(f"L must be a given matrix; got {self.L}, which holds variables.")

    @property
    def per_task(self) -> bool:
        return self.A.per_task or self.L.per_task

    def bind(self, tasks: Tasks) -> Self:
        super().bind(tasks)
        for argument in self.arguments:
            require_psd_constants(argument)
        return self

    def value(self, point: Point) -> float | Floats:
        return (point[self.L] * point[self.A]).sum(axis=(-2, -1))

    def latex(self) -> str:
        inside = self.A.latex() if self.L is identity else f"{self.L.bracketed()} {self.A.bracketed()}"
        return rf"\operatorname{{tr}}({inside})"


@dataclass(frozen=True, eq=False)
class GraphCoupling(Term):
    """Σ_s Σ_t W_st ‖M_s − M_t‖² over ordered pairs of tasks. W is `graph`, all ones by default."""

    M: PSD
    graph: Any = None
    floor = 0.0

    def __post_init__(self) -> None:
        require_per_task(self.M)

    def bind(self, tasks: Tasks) -> Self:
        given = np.ones((len(tasks), len(tasks))) if self.graph is None else self.graph
        graph = checks.symmetric_matrix("graph", given, len(tasks))
        if (graph < 0).any():
            raise ValueError(f"graph must have no negative weight; got {graph.min():g}.")
        return self._with(graph=graph)

    @property
    def laplacian(self) -> Floats:
        links = self.graph - np.diag(np.diag(self.graph))
        return np.diag(links.sum(axis=1)) - links

    def value(self, point: Point) -> float:
        flat = point[self.M].reshape(len(self.graph), -1)
        # Differences, not the Laplacian's quadratic form, which cancels badly under a huge coupling.
        return float(
            sum(links @ np.square(flat - own).sum(axis=1) for links, own in zip(self.graph, flat, strict=True))
        )

    def latex(self) -> str:
        own = self.M.latex()
        return rf"\sum_s \sum_t W_{{st}} \|{own[:-2]}s}} - {own}\|_F^2"


def require_per_task(variable: Any) -> None:
    if not isinstance(variable, PSD) or not variable.per_task:
        raise ValueError(f"A coupling of tasks needs a variable PSD(name, per_task=True); got {variable!r}.")
