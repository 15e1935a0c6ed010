"""Terms, and objectives as their weighted sums."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Expression, Metric, Variable
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.slopes import Slopes
from mtml_convex.formulations.numerics.types import PerTask
from mtml_convex.formulations.terms.offers import Conjugate, Minorant, PlainProximal, Proximal, Squares
from mtml_convex.formulations.weight import Weight


class Term(ABC):
    """One summand of an objective. Weight it with `*` and add it to others with `+`.

    A subclass keeps its variables as attributes, alone or in a list, and gives `value` and `latex`. `gradient`
    or `prox` opens the first-order route to it, and `conjugate` lets it close the certificate where no other term
    can. None of these includes the term's weight.

    Solvers ask for `weighted_gradient`, `proximal_map`, `conjugate_map`, `affine_minorant` and `quadratic_parts`,
    which follow from those three unless a term knows better. In them `fixed` holds the fixed variables alone.
    """

    convex: ClassVar[bool] = True
    #: Whether the term's minimiser is an estimate that is computed, not searched for.
    closed_form: ClassVar[bool] = False
    #: Whether the term depends on the problem's metric, besides any variables that it holds.
    uses_metric: ClassVar[bool] = False
    #: A number that the term never falls below, if there is one.
    floor: ClassVar[float] = -np.inf

    #: Whether the term is affine in its variables.
    is_linear: ClassVar[bool] = False
    #: Whether the term is a Bregman divergence of its two `arguments`, so that a mean of the first is the best second.
    is_bregman: ClassVar[bool] = False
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
        """Whether the term has a method of this name of its own."""
        return getattr(type(self), method, None) is not getattr(Term, method, None)

    @property
    def is_differentiable(self) -> bool:
        return self.offers("gradient") or self.offers("weighted_gradient")

    def has_subgradient(self, fixed: Point) -> bool:
        """Whether `affine_minorant` touches the term at every feasible point."""
        return self.is_differentiable or self.offers("embedded_slope") or self.proximal_map(fixed) is not None

    def weighted_gradient(self, point: Point) -> Slopes:
        weight, gradient = self.sole_weight(point.tasks), self.gradient(point)
        if not isinstance(gradient, dict) or not set(gradient) <= set(point.values):
            raise TypeError(
                f"The gradient of {self.name!r} must be a dict keyed by the names {checks.listing(point.values)}; "
                f"got {checks.listing(gradient) if isinstance(gradient, dict) else type(gradient).__name__}."
            )
        return {name: weight * np.broadcast_to(slope, point.values[name].shape) for name, slope in gradient.items()}

    def proximal_map(self, fixed: Point) -> Proximal | None:
        variable = self._sole_variable(fixed)
        if variable is None or not self.offers("prox"):
            return None

        def value(at: Floats) -> float:
            point = fixed.moved({variable.name: at})
            return float(np.sum(self.value(point.moved(self.best_auxiliary(point) | dict(point.values)))))

        return PlainProximal(variable, self.sole_weight(fixed.tasks), value, self.prox)

    def conjugate_map(self, fixed: Point) -> Conjugate | None:
        variable = self._sole_variable(fixed)
        if variable is None or not self.offers("conjugate") or any(v.name in fixed.values for v in self.auxiliary):
            return None
        weight = self.sole_weight(fixed.tasks)
        return Conjugate(
            (variable,), lambda slopes, *_: -weight * self.conjugate(-slopes[variable.name] / weight), ignores_cone=True
        )

    def quadratic_parts(self, fixed: Point) -> Squares | None:
        """The weighted term as a sum of squares of the free matrices, if it is one."""
        return None

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        """From the term's multiplier, repaired if need be; without one, its tangent at `point`."""
        proximal = self.proximal_map(fixed)
        if proximal is not None and (isinstance(multiplier, np.ndarray) or not self.is_differentiable):
            at = point[proximal.operand]
            size = float(np.linalg.norm(at)) or 1.0
            slope = checks.finite_array(self._multiplier_name, 0 * at if multiplier is None else multiplier, at.shape)
            step = size / (float(np.linalg.norm(slope)) or 1e6 * (abs(proximal.values(at).sum()) or 1.0) / size)
            return proximal.minorant(at + step * slope, step, point.tasks)
        if not self.is_differentiable:
            return self.floor_minorant(point.tasks)
        point = self.tangent_point(point, multiplier)
        return Minorant.tangent(self.weighted_value(point), self.weighted_gradient(point), point.values)

    def safe_minorant(self, point: Point) -> Minorant | None:
        """A minorant whose slopes lie as deep inside the dual cones as can be had, if the term knows of one."""
        return None

    def floor_minorant(self, tasks: Tasks) -> Minorant:
        return Minorant(float(self.weights(tasks).sum()) * self.floor)

    def tangent_point(self, point: Point, multiplier: object) -> Point:
        """`point`, moved to where a smooth term's multiplier says that its tangent is to be taken."""
        if multiplier is None:
            return point
        if not isinstance(multiplier, Mapping):
            raise TypeError(f"{self._multiplier_name} must map variables' names to arrays; got {type(multiplier)}.")
        moved = {}
        for variable in self.depends_on(point.metric):
            if variable.name in multiplier:
                value = checks.finite_array(variable.name, multiplier[variable.name], variable.shape(point.tasks))
                moved[variable.name] = variable.in_span(value, point.tasks)
        return point.moved(moved)

    def convex_relaxation(self) -> "Term | None":
        """A convex term that is nowhere above this one, if one is known."""
        return self if self.convex else None

    def unbounded_because(self, fixed: Point) -> str | None:
        """In words, why the term falls without limit if it is the whole objective, where the data show that."""
        return None

    def closed_form_values(self, tasks: Tasks) -> dict[str, Floats]:
        """The variables that minimise a `closed_form` term."""
        return {}

    def chosen_targets(self) -> Ints | None:
        """The rows (task position, anchor, target), if the term has target neighbours."""
        return None

    def depends_on(self, metric: Metric) -> tuple[Variable, ...]:
        return self.variables + (metric.variables if self.uses_metric else ())

    def _sole_variable(self, fixed: Point) -> Variable | None:
        free = [v for v in self.variables if v.name not in fixed.values and v not in self.auxiliary]
        return free[0] if len(free) == 1 and not self.uses_metric else None

    @property
    def _multiplier_name(self) -> str:
        return f"multipliers[{self.name!r}]"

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

    def sole_weight(self, tasks: Tasks) -> float:
        """The weight of a term that has the same for all tasks."""
        return float(self.weights(tasks)[0])

    def weighted_value(self, point: Point) -> float:
        weights = self.weights(point.tasks)
        if not weights.any():
            return 0.0
        return float(weights @ np.where(weights > 0, self.value(point), 0.0))

    def named(self, name: str) -> Self:
        """The same term under another name."""
        return self._with(_name=name)

    def _with(self, **attributes: object) -> Self:
        changed = copy(self)
        vars(changed).update(attributes)
        return changed

    def __mul__(self, weight: Weight | PerTask) -> Self:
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

    def __mul__(self, weight: Weight | PerTask) -> "Objective":
        return Objective(tuple(term * weight for term in self.terms))

    __rmul__ = __mul__
