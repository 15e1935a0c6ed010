"""Terms, and objectives as their weighted sums."""

import re
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Expression
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import Variable
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.weight import Weight


class Term(ABC):
    """One summand of an objective. Weight it with `*` and add it to others with `+`.

    A subclass keeps its variables as attributes, alone or in a list, and gives `value` and `latex`. `gradient`
    or `prox` opens the first-order route to it, and `conjugate` lets it close the certificate where no other term
    can. None of these includes the term's weight.
    """

    convex: ClassVar[bool] = True
    #: Whether the term's minimiser is an estimate that is computed, not searched for.
    closed_form: ClassVar[bool] = False
    #: Whether the term depends on the problem's metric, besides any variables that it holds.
    uses_metric: ClassVar[bool] = False
    #: A number that the term never falls below, if there is one.
    floor: ClassVar[float] = -np.inf

    weight = Weight()
    _name: str | None = None
    __array_ufunc__ = None  # so that an array of weights times a term reaches __rmul__

    @abstractmethod
    def value(self, point: Point) -> float | Floats:
        """The term's value; one per task if `per_task`."""

    @abstractmethod
    def latex(self) -> str:
        """The formula; task t's summand if `per_task`."""

    def gradient(self, point: Point) -> dict[str, Floats]:
        """The gradient in each variable, by name. It must exist at all symmetric matrices."""
        raise NotImplementedError

    def prox(self, value: Floats, step: float) -> Floats:
        """For a term of one variable, the x that minimises step · term(x) + ‖x − value‖²/2."""
        raise NotImplementedError

    def conjugate(self, slope: Floats) -> float:
        """For a term of one variable, the supremum of ⟨slope, x⟩ − term(x), or a number above it."""
        raise NotImplementedError

    def offers(self, method: str) -> bool:
        """Whether the term has its own `gradient`, `prox` or `conjugate`."""
        return getattr(type(self), method) is not getattr(Term, method)

    @property
    def per_task(self) -> bool:
        """Whether the term is a sum over tasks, and so can take a weight for each."""
        return False

    @property
    def name(self) -> str:
        """The term's key in `Problem.terms` and `Result.terms`."""
        if self._name is not None:
            return self._name
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(self).__name__).lower()
        return words.strip("_")

    @property
    def arguments(self) -> tuple[Expression, ...]:
        held = (value if isinstance(value, tuple | list) else [value] for value in vars(self).values())
        return tuple(item for items in held for item in items if isinstance(item, Expression))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for argument in self.arguments for variable in argument.variables))

    @property
    def auxiliary(self) -> tuple[Variable, ...]:
        """Variables of this term alone whose best values `best_auxiliary` gives in closed form."""
        return ()

    def best_auxiliary(self, point: Point) -> dict[str, Floats]:
        return {}

    def bind(self, tasks: Tasks) -> Self:
        """The term checked against these tasks, with whatever it chooses from the data filled in."""
        for argument in self.arguments:
            argument.check(tasks)
        return self

    def settings(self) -> dict[str, float]:
        """The values of the symbols in `latex`, by name."""
        return {}

    def weights(self, tasks: Tasks) -> Floats:
        """One weight per task if `per_task`, else the one weight, as an array."""
        return self.weight.each(tasks) if self.per_task else np.array([float(self.weight)])

    def weighted_value(self, point: Point) -> float:
        weights = self.weights(point.tasks)
        if not weights.any():
            return 0.0
        return float(weights @ np.where(weights > 0, self.value(point), 0.0))

    def named(self, name: str) -> Self:
        """The same term under another name."""
        return self._with(_name=name)

    def _with(self, **attributes: Any) -> Self:
        changed = copy(self)
        vars(changed).update(attributes)
        return changed

    def __mul__(self, weight: Any) -> Self:
        return self._with(weight=self.weight.times(weight if isinstance(weight, Weight) else Weight(weight)))

    __rmul__ = __mul__

    def __add__(self, other: "Term | Objective") -> "Objective":
        return Objective((self,)) + other

    def __radd__(self, other: int) -> "Objective":
        return other + Objective((self,))


@dataclass(frozen=True, eq=False)
class Objective:
    """A sum of terms."""

    terms: tuple[Term, ...]
    __array_ufunc__ = None

    def __add__(self, other: "Term | Objective") -> "Objective":
        if isinstance(other, Term):
            return Objective((*self.terms, other))
        return Objective(self.terms + other.terms) if isinstance(other, Objective) else NotImplemented

    def __radd__(self, other: int) -> "Objective":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # sum() starts from 0

    def __mul__(self, weight: Any) -> "Objective":
        return Objective(tuple(term * weight for term in self.terms))

    __rmul__ = __mul__
