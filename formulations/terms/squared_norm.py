"""Weight decay."""

from dataclasses import dataclass

import numpy as np

from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import Free
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.term import Term

_MOST_NAMED = 6


@dataclass(frozen=True, eq=False)
class SquaredNorm(Term):
    """The sum of the squares of every entry of some variables, over all tasks."""

    parts: tuple[Free, ...]
    floor = 0.0

    def value(self, point: Point) -> float:
        return sum(float(np.vdot(point[part], point[part])) for part in self.variables)

    def gradient(self, point: Point) -> dict[str, Floats]:
        return {part.name: 2 * point[part] for part in self.variables}

    def latex(self) -> str:
        if len(self.parts) > _MOST_NAMED:
            return r"\|\text{all weights and biases}\|^2"
        norms = [(r"\sum_t " if part.per_task else "") + rf"\|{part.latex()}\|^2" for part in self.parts]
        return rf"\Big({' + '.join(norms)}\Big)"
