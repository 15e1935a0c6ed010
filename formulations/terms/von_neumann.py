"""The von Neumann divergence between metrics."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import xlogy

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Affine, as_affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import symmetrise
from mtml_convex.formulations.term import Term

_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class VonNeumann(Term):
    """tr(A log A − A log B − A + B), summed over tasks if either is per task.

    It is +∞ unless both are PSD and A's range lies in B's.
    """

    A: Affine
    B: Affine
    floor = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "A", as_affine("A", self.A))
        object.__setattr__(self, "B", as_affine("B", self.B))

    @property
    def per_task(self) -> bool:
        return self.A.per_task or self.B.per_task

    def bind(self, tasks: Tasks) -> Self:
        super().bind(tasks)
        for argument in (self.A, self.B):
            least = np.inf if argument.variables else np.linalg.eigvalsh(argument.evaluate({}, tasks)).min()
            if least <= 0:
                raise ValueError(
                    f"A prior in the von Neumann divergence must be positive definite; got an eigenvalue of "
                    f"{least:g}. Add a small multiple of the identity."
                )
        return self

    def value(self, point: Point) -> float | Floats:
        a, of_a = np.linalg.eigh(symmetrise(point[self.A]))
        b, of_b = np.linalg.eigh(symmetrise(point[self.B]))
        slack = _ROUNDING * np.maximum(np.abs(a).max(axis=-1), np.abs(b).max(axis=-1))
        outside = (a.min(axis=-1) < -slack) | (b.min(axis=-1) < -slack)
        a, b = np.maximum(a, 0.0)[..., :, None], np.maximum(b, 0.0)[..., None, :]
        # A sum of scalar divergences, none negative, so nothing cancels when A is close to B.
        overlap = np.square(of_a.mT @ of_b)
        outside |= (overlap * a * (b == 0)).sum(axis=(-2, -1)) > slack * 1e-4
        scalar = xlogy(a, a / np.where(b > 0, b, np.maximum(a, 1e-300))) - a + b
        return np.where(outside, np.inf, (overlap * np.maximum(scalar, 0.0)).sum(axis=(-2, -1)))

    def latex(self) -> str:
        a, b = self.A.bracketed(), self.B.bracketed()
        return rf"\operatorname{{tr}}\big({a} \log {a} - {a} \log {b} - {a} + {b}\big)"
