"""Learnt weights of the views, as in M2SL."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD, NonNegative, Variable
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.weight import Weight


@dataclass(frozen=True, eq=False)
class ViewWeighting(Term):
    """Σ_v γ‖M^v‖²/(2 b^v) + (η/2)‖b‖_p² over the diagonal blocks M^v of M, with 0/0 = 0."""

    M: PSD
    b: NonNegative
    gamma: Any = 1.0
    eta: float = 1.0
    p: float = 2.0
    floor = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.gamma, Weight):
            object.__setattr__(self, "gamma", Weight(self.gamma, "gamma"))
        checks.number("eta", self.eta, above=0)
        checks.number("p", self.p, above=1)

    @property
    def per_task(self) -> bool:
        return self.M.per_task

    @property
    def auxiliary(self) -> tuple[Variable, ...]:
        return (self.b,)

    def bind(self, tasks: Tasks) -> Self:
        if (self.b.size, self.b.per_task) != (len(self.M.blocks(tasks)), self.M.per_task):
            raise ValueError(f"b must hold one weight for each block of {self.M}; got {self.b}.")
        checks.number(self.gamma.name or "gamma", self.gammas(tasks).min(), above=0)
        return self

    def gammas(self, tasks: Tasks) -> Floats:
        """γ for each task, or the one γ of a shared matrix, as an array."""
        return self.gamma.each(tasks) if self.per_task else np.array([float(self.gamma)])

    def block_squares(self, matrices: Floats, tasks: Tasks) -> Floats:
        """‖M^v‖², with a row for each matrix and a column for each view."""
        stack = matrices.reshape(-1, *matrices.shape[-2:])
        return np.stack([np.square(stack[:, v, v]).sum(axis=(1, 2)) for v in self.M.blocks(tasks)], axis=1)

    def value(self, point: Point) -> Floats:
        loads = self.gammas(point.tasks)[:, None] * self.block_squares(point[self.M], point.tasks)
        b = point[self.b].reshape(loads.shape)
        ratios = np.divide(loads, 2 * b, out=np.where(loads > 0, np.inf, 0.0), where=b > 0)
        return ratios.sum(axis=1) + self.eta / 2 * p_norm(np.abs(b), self.p) ** 2

    def best_auxiliary(self, point: Point) -> dict[str, Floats]:
        p = self.p
        loads = self.gammas(point.tasks)[:, None] * self.block_squares(point[self.M], point.tasks)
        total = (loads ** (p / (p + 1))).sum(axis=1, keepdims=True)
        scale = np.cbrt(np.where(total > 0, total, 1.0) ** (1 - 2 / p) / (2 * self.eta))
        return {self.b.name: (loads ** (1 / (p + 1)) * scale).reshape(self.b.shape(point.tasks))}

    def settings(self) -> dict[str, float]:
        shown = {} if self.gamma.per_task else {self.gamma.name or "gamma": self.gamma.value}
        return {**shown, "eta": self.eta, "p": self.p}

    def latex(self) -> str:
        M, b = self.M.latex(), self.b.latex()
        return (
            rf"\Big( \sum_v \frac{{{self.gamma.latex()} \|{M}^v\|_F^2}}{{2 {b}^v}} "
            rf"+ \frac{{\eta}}{{2}} \|{b}\|_p^2 \Big)"
        )


def p_norm(rows: Floats, p: float) -> Floats:
    """The p-norm of each non-negative row, without overflow for a large p."""
    top = rows.max(axis=-1, keepdims=True)
    return top[..., 0] * ((rows / np.where(top > 0, top, 1.0)) ** p).sum(axis=-1) ** (1 / p)
