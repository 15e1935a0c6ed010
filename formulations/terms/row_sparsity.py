"""The norm that switches whole features off."""

from dataclasses import dataclass

import numpy as np

from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.term import Term


@dataclass(frozen=True, eq=False)
class RowSparsity(Term):
    """‖M‖₂,₁, the sum of the lengths of M's rows. Shrinking the rows is not its prox, since M is symmetric."""

    M: PSD
    floor = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.M, PSD):
            raise TypeError(f"M must be a PSD variable; got {self.M!r}.")

    @property
    def per_task(self) -> bool:
        return self.M.per_task

    def value(self, point: Point) -> Floats:
        return np.linalg.norm(point[self.M], axis=-1).sum(axis=-1)

    def latex(self) -> str:
        return rf"\|{self.M.latex()}\|_{{2,1}}"
