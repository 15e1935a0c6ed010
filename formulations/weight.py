"""The weight of a term: one number, or one per task."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Weight:
    """A non-negative weight whose `name` appears in error messages and in the typeset problem.

    `value` is a number, a sequence in the order of the tasks, or a mapping from task names.
    `Weight(ridge, "ridge") / 2` keeps the half apart, as `factor`, so that the formula shows it.
    """

    value: Any = 1.0
    name: str | None = None
    factor: float = 1.0

    def __post_init__(self) -> None:
        label, value = self.name or "A weight", self.value
        if isinstance(value, Mapping | pd.Series):
            value = {task: checks.number(f"{label}[{task!r}]", one, least=0) for task, one in value.items()}
        elif np.ndim(value) == 1:
            value = np.array([checks.number(f"{label}[{t}]", one, least=0) for t, one in enumerate(value)])
        else:
            value = checks.number(label, value, least=0)
        object.__setattr__(self, "value", value)
        checks.number(label, self.factor, least=0)

    @property
    def per_task(self) -> bool:
        return not isinstance(self.value, float)

    def each(self, tasks: Tasks) -> Floats:
        """The weight of every task."""
        label, value = self.name or "A weight", self.value
        if isinstance(value, dict):
            if set(value) != set(tasks.names):
                raise ValueError(
                    f"{label} must name the tasks {checks.listing(tasks.names)}; got {checks.listing(value)}."
                )
            value = np.array([value[name] for name in tasks.names])
        if self.per_task and len(value) != len(tasks):
            raise ValueError(f"{label} must be one number, or one for each of {len(tasks)} tasks; got {len(value)}.")
        return np.full(len(tasks), self.factor) * value

    def __float__(self) -> float:
        if self.per_task:
            raise ValueError(f"{self.name or 'This weight'} must be one number; got one per task: {self.value}.")
        return float(self.factor * self.value)

    def __mul__(self, other: float) -> "Weight":
        if not isinstance(other, int | float | np.number):
            return NotImplemented
        return replace(self, factor=self.factor * float(other))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Weight":
        return replace(self, factor=self.factor / divisor)

    def times(self, other: "Weight") -> "Weight":
        """The product, of which one side at most may be per task."""
        kept, scalar = (self, other) if self.per_task or (self.name and not other.per_task) else (other, self)
        return kept * float(scalar)

    def latex(self) -> str:
        """The coefficient as it stands before its term."""
        if self.name is None and not self.per_task:
            return "" if float(self) == 1 else latex.number(float(self))
        fraction = Fraction(self.factor).limit_denominator(12)
        if float(fraction) != self.factor:
            return rf"{latex.number(self.factor)}\,{self._symbol}"
        top = self._symbol if fraction.numerator == 1 else rf"{fraction.numerator}\,{self._symbol}"
        return top if fraction.denominator == 1 else rf"\frac{{{top}}}{{{fraction.denominator}}}"

    def setting(self, tasks: Tasks) -> str | None:
        """The symbol's value, for the line under the formula."""
        if not self.per_task:
            return None if self.name is None else f"{self._symbol} = {latex.number(self.value)}"
        shown = [latex.number(value) for value in replace(self, factor=1.0).each(tasks)]
        return f"{self._symbol} = ({', '.join(shown if len(shown) <= 6 else [*shown[:5], _DOTS])})"

    @property
    def _symbol(self) -> str:
        return latex.symbol(self.name or "w", "t" if self.per_task else "")


_DOTS = r"\dots"
