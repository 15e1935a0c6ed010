"""Terms, objectives as their weighted sums, and limits on either."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Real
from typing import Any, ClassVar, Literal, NoReturn, Self, TypeAlias

import numpy as np

from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import NotConvexError, UnsupportedError
from mtml_convex.formulations.metrics.base import Expression, Metric, Variable
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.slopes import Slopes
from mtml_convex.formulations.numerics.types import PerTask
from mtml_convex.formulations.terms.offers import (
    Conjugate,
    FormOffers,
    Minorant,
    PlainProximal,
    Proximal,
    Squares,
    form_offers,
)
from mtml_convex.formulations.weight import Weight, per_task_numbers

Sense: TypeAlias = Literal["<=", ">=", "=="]
_NEGATED = "Minus a convex term is not convex. A linear one takes the sign inside, as in Trace(A - B)."


class Summable(ABC):
    """A term or a sum of terms. Comparing it with numbers makes a constraint."""

    __array_ufunc__ = None  # so that an array on the left leaves the operation to this class
    __hash__ = object.__hash__

    @abstractmethod
    def _limit(self, sense: Sense, bound: object) -> "Limit": ...

    @abstractmethod
    def __mul__(self, weight: Weight | PerTask) -> Self: ...

    def __truediv__(self, divisor: float) -> Self:
        return self * (1 / checks.number("A term's divisor", divisor, above=0))

    def __le__(self, bound: Weight | PerTask) -> "Limit":
        return self._limit("<=", bound)

    def __ge__(self, bound: Weight | PerTask) -> "Limit":
        return self._limit(">=", bound)

    def __eq__(self, bound: object) -> Any:
        return self._limit("==", bound) if _is_numbers(bound) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __lt__(self, bound: object) -> NoReturn:
        raise TypeError("A strict inequality has no optimum at its edge. Use <= or >=.")

    __gt__ = __lt__

    def __neg__(self, other: object = None) -> NoReturn:
        raise NotConvexError(_NEGATED)

    __sub__ = __rsub__ = __neg__


class Term(Summable):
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
    #: All that the term was multiplied by, kept so that any named weight can be changed.
    _factors: tuple[Weight, ...] = ()
    #: The multipliers of a limit, which make the term one more of the objective's.
    _prices: Floats | float = 1.0
    _name: str | None = None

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
            (variable,),
            lambda slopes, *_: -weight * self.conjugate(-slopes[variable.name] / weight),
            ignores_cone=True,
            is_limited=True,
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
            form = self.bounding_form(fixed)
            return (form and form.minorant(point, multiplier, fixed)) or self.floor_minorant(point.tasks)
        point = self.tangent_point(point, multiplier)
        return Minorant.tangent(self.weighted_value(point), self.weighted_gradient(point), point.values)

    def safe_minorant(self, point: Point) -> Minorant | None:
        """A minorant whose slopes lie as deep inside the dual cones as can be had, if the term knows of one."""
        nothing = Point(point.tasks, point.metric, {})
        if (form := self.bounding_form(nothing)) is None:
            return None
        size = 1 + 10 * sum(float(np.abs(point[v]).sum()) for v in self.depends_on(point.metric))
        further = {v.name: point[v] + size * v.start(point.tasks) for v in self.depends_on(point.metric)}
        return form.minorant(point.moved(further), None, nothing)

    def bounding_form(self, fixed: Point) -> FormOffers | None:
        """A user's CVXPY form, if the term's minorants have to come from that."""
        form = form_offers(self)
        return None if form is None or self.has_subgradient(fixed) else form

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

    def _measured_pairs(self, tasks: Tasks, index: int) -> tuple[Floats, Floats] | None:
        """If the term sees a task's metric only in distances, the two ends of pairs whose differences span theirs."""
        return None

    def _idle_outside(self) -> tuple[Affine, ...] | None:
        """What must vanish outside the span of the rows for the term to be that of the matrices' part inside it.

        None unless rotating the features leaves the term as it is, and cutting the matrices down to that part never
        raises it. Outside the span each variable is one multiple of I in all tasks.
        """
        return None

    def unbounded_because(self, fixed: Point, constraints: Collection[Constraint]) -> str | None:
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
        # Solvers ask often, and isinstance is slow for an abstract class.
        return tuple(item for items in held for item in items if Expression in type(item).__mro__)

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

    def weighted_latex(self, summed: bool = True) -> str:
        """`latex` with the weight, and with the sum over the tasks if `summed`."""
        coefficient, total = self.weight.latex(), r"\sum_t" if self.per_task and summed else ""
        factors = [total, coefficient] if self.weight.per_task else [coefficient, total]
        return " ".join(filter(None, [*factors, self.latex()]))

    def settings(self) -> dict[str, float]:
        """The values of the symbols in `latex`, by name."""
        return {}

    def weights(self, tasks: Tasks) -> Floats:
        """One weight per task if `per_task`, else the one weight, as an array."""
        return self._prices * (self.weight.each(tasks) if self.per_task else np.array([float(self.weight)]))

    def bounds_from(self, given: PerTask, tasks: Tasks) -> Floats:
        """A limit's right side as one number for each of `weights`."""
        return per_task_numbers(f"The bound on {self.name!r}", given, tasks if self.per_task else None)

    def _part_names(self, tasks: Tasks) -> Sequence[Hashable]:
        """What each of `weights` belongs to."""
        return tasks.names if self.per_task else [""]

    def priced(self, prices: Floats | float) -> Self:
        """The term with each of its `weights` multiplied by a number."""
        return self._with(_prices=self._prices * prices)

    def reweighted(self, values: Mapping[str, PerTask]) -> Self:
        """The term under other values of the named weights that multiply it or that it holds."""
        held = {key: own.changed(values) for key, own in vars(self).items() if isinstance(own, Weight)}
        plain = self._with(**held | {"weight": Weight(), "_factors": ()})
        return reduce(Term.__mul__, (factor.changed(values) for factor in self._factors), plain)

    def named_weights(self) -> tuple[Weight, ...]:
        held = [own for key, own in vars(self).items() if isinstance(own, Weight) and key != "weight"]
        return tuple(weight for weight in (*self._factors, *held) if weight.name is not None)

    def check_weights(self, tasks: Tasks) -> None:
        """Raise if a weight does not suit the tasks or the term."""
        offered = [method for method in ("gradient", "prox", "conjugate") if self.offers(method)]
        if self.weights(tasks).size > 1 and offered and self.weight.per_task:
            raise UnsupportedError(
                f"The term {self.name!r} has one {offered[0]} for all tasks, so it takes one weight; got one per task. "
                "Apply the tasks' weights inside the term."
            )

    def sole_weight(self, tasks: Tasks) -> float:
        """The weight of a term that has the same for all tasks."""
        return float(self.weights(tasks)[0])

    def weighted_value(self, point: Point) -> float:
        return float(self.weighted_values(point).sum())

    def weighted_values(self, point: Point) -> Floats:
        """One number for each of `weights`."""
        weights = self.weights(point.tasks)
        weighted = np.count_nonzero(weights)
        if weighted == len(weights):
            return weights * self.value(point)
        return weights * np.where(weights != 0, self.value(point), 0.0) if weighted else weights

    def named(self, name: str) -> Self:
        """The same term under another name."""
        return self._with(_name=name)

    def _with(self, **attributes: object) -> Self:
        changed = copy(self)
        vars(changed).update(attributes)
        return changed

    def __mul__(self, weight: Weight | PerTask) -> Self:
        if isinstance(weight, Real) and weight < 0:
            raise ValueError(f"A weight must be a finite number of at least 0; got {weight!r}. {_NEGATED}")
        factor = weight if isinstance(weight, Weight) else Weight(weight)
        return self._with(weight=self.weight.times(factor), _factors=(*self._factors, factor))

    __rmul__ = __mul__

    def _limit(self, sense: Sense, bound: object) -> "Limit":
        return Limit((self,), sense, bound, is_total=False)

    def __add__(self, other: "Term | Objective") -> "Objective":
        return Objective((self,)) + other

    def __radd__(self, other: int) -> "Objective":
        return other + Objective((self,))


@dataclass(frozen=True, eq=False)
class Objective(Summable):
    """A sum of terms."""

    terms: tuple[Term, ...]

    def _limit(self, sense: Sense, bound: object) -> "Limit":
        return Limit(self.terms, sense, bound, is_total=True)

    def __add__(self, other: "Term | Objective") -> "Objective":
        if isinstance(other, Real):
            return self.__radd__(other)
        if isinstance(other, Term):
            return Objective((*self.terms, other))
        return Objective(self.terms + other.terms) if isinstance(other, Objective) else NotImplemented

    def __radd__(self, other: object) -> "Objective":
        if not isinstance(other, Real):
            return NotImplemented
        if other != 0:  # sum() starts from 0
            raise TypeError(
                f"Only terms can be added; got the number {other!r}. Leave it out, or move it to the bound."
            )
        return self

    def __mul__(self, weight: Weight | PerTask) -> "Objective":
        return Objective(tuple(term * weight for term in self.terms))

    __rmul__ = __mul__


def total(term: Term | Objective) -> Objective:
    """A term's sum over the tasks, so that `total(term) <= c` bounds that, and not the term in each task."""
    if not isinstance(term, Term | Objective):
        raise TypeError(f"total takes a term or a sum of terms; got {type(term).__name__}.")
    return term if isinstance(term, Objective) else Objective((term,))


class _Bounds(np.ndarray):
    """A limit's right side that already has one number for each value."""


@dataclass(frozen=True, eq=False)
class Limit(Constraint):
    """A bound on one term in each task, or with `is_total` on the sum of some terms over all tasks."""

    terms: tuple[Term, ...]
    sense: Sense
    bound: Any
    is_total: bool

    def __post_init__(self) -> None:
        if not _is_numbers(self.bound):
            advice = " Move a linear term across, as in Trace(A - B) <= 0." * isinstance(self.bound, Summable)
            raise TypeError(f"A term must be bounded by numbers; got {type(self.bound).__name__}.{advice}")
        for term in self.terms:
            if not term.convex:
                raise NotConvexError(f"A constraint must be convex; the term {term.name!r} is not.")
            if self.sense != "<=" and not term.is_linear:
                raise NotConvexError(
                    f"`{term.name} {self.sense} c` is not convex: the term is convex but not linear, so only the "
                    "points where it is at most c form a convex set. Use <=, or bound a linear term such as Trace or "
                    "Distances."
                )

    @property
    def sign(self) -> float:
        return -1.0 if self.sense == ">=" else 1.0

    def with_bounds(self, bounds: Floats) -> Self:
        """The same limit with other numbers for `bounds`."""
        return replace(self, bound=bounds.view(_Bounds))

    def bounds(self, tasks: Tasks) -> Floats:
        if isinstance(self.bound, _Bounds):
            return np.asarray(self.bound)
        given = self.bound.scaled_value if isinstance(self.bound, Weight) else self.bound
        if isinstance(self.bound, Weight) and self.bound.per_task and not self.terms[0].per_task:
            raise ValueError(f"The Weight that bounds {self.name!r} must be one number, as that term is not per task.")
        if self.is_total:
            return per_task_numbers(f"The bound of {self.name!r}, a sum over all tasks,", given, None)
        return self.terms[0].bounds_from(given, tasks)

    def values(self, point: Point) -> Floats:
        """The left side, with one number for each of `bounds`."""
        if self.is_total:
            return np.array([sum(term.weighted_value(point) for term in self.terms)])
        return self.terms[0].weighted_values(point)

    def excess(self, point: Point) -> Floats:
        """How far each number is past its bound. An equality's has a sign."""
        return self.sign * (self.values(point) - self.bounds(point.tasks))

    def reweighted(self, values: Mapping[str, PerTask]) -> Self:
        bound = self.bound.changed(values) if isinstance(self.bound, Weight) else self.bound
        return replace(self, terms=tuple(term.reweighted(values) for term in self.terms), bound=bound)

    def latex(self) -> str:
        left = " + ".join(term.weighted_latex(summed=self.is_total) for term in self.terms)
        sense = {"<=": r"\le", ">=": r"\ge", "==": "="}[self.sense]
        if isinstance(self.bound, Weight):
            return f"{left} {sense} {self.bound.latex() or 1}"
        numbers = list(self.bound.values()) if isinstance(self.bound, Mapping) else np.ravel(self.bound).tolist()
        return f"{left} {sense} {latex.number(numbers[0]) if len(numbers) == 1 else latex.numbers(numbers)}"


def _is_numbers(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(isinstance(one, Real) for one in value)
    kind = getattr(getattr(value, "dtype", None), "kind", "")
    return (isinstance(value, Real | Weight) and not isinstance(value, bool)) or kind in ("i", "u", "f")
