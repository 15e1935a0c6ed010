"""Norms that switch whole basis elements or features off."""

from dataclasses import dataclass

import numpy as np

from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import NonNegative
from mtml_convex.formulations.numerics import latex
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.term import Term


@dataclass(frozen=True, eq=False)
class GroupSparsity(Term):
    """Σ_b ‖W_:b‖₂: each basis element's weights across the tasks form a group."""

    W: NonNegative
    floor = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.W, NonNegative):
            raise TypeError(f"W must be a NonNegative variable; got {self.W!r}.")

    def value(self, point: Point) -> float:
        return float(np.linalg.norm(np.atleast_2d(point[self.W]), axis=0).sum())

    def prox(self, value: Floats, step: float) -> Floats:
        """The prox over W ≥ 0, which clips first and shrinks second."""
        clipped = np.maximum(value, 0.0)
        norms = np.linalg.norm(np.atleast_2d(clipped), axis=0)
        return clipped * (1 - step / np.maximum(norms, step))

    def latex(self) -> str:
        return rf"\sum_b \|{latex.symbol(self.W.name, ':b')}\|_2"
