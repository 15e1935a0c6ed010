"""Terms, objectives as their weighted sums, and scalar constraints on either."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Real
from typing import Any, Literal, NoReturn, Self, TypeAlias

import numpy as np

from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import NotConvexError, UnsupportedError
from mtml_convex.formulations.metrics.base import Expression, Metric, Variable
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.types import PerTask
from mtml_convex.formulations.weight import Weight, numbers_for, per_task_numbers

Sense: TypeAlias = Literal["<=", ">=", "=="]
MIRRORED: dict[Sense, Sense] = {"<=": ">=", ">=": "<=", "==": "=="}
STRICT = "A strict inequality has no optimum at its edge. Use <= or >=."
_NEGATED = "Minus a convex term is not convex. A linear one takes the sign inside, as in Trace(A - B)."


class Summable(ABC):
    """A term or a sum of terms. Comparing it with numbers makes a constraint."""

    # An array or a Series on the left leaves the operation to this class.
    __array_ufunc__ = None
    __pandas_priority__ = 5000
    __hash__ = object.__hash__

    @abstractmethod
    def _constraint(self, sense: Sense, bound: object) -> "ScalarConstraint": ...

    @abstractmethod
    def __mul__(self, weight: Weight | PerTask) -> Self: ...

    def __truediv__(self, divisor: float) -> Self:
        return self * (1 / checks.number("A term's divisor", divisor, above=0))

    def __le__(self, bound: Weight | PerTask) -> "ScalarConstraint":
        return NotImplemented if _is_scalar(bound) else self._constraint("<=", bound)

    def __ge__(self, bound: Weight | PerTask) -> "ScalarConstraint":
        return NotImplemented if _is_scalar(bound) else self._constraint(">=", bound)

    def __eq__(self, bound: object) -> Any:
        return self._constraint("==", bound) if is_numbers(bound) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __lt__(self, bound: object) -> NoReturn:
        raise TypeError(STRICT)

    __gt__ = __lt__

    @abstractmethod
    def negated(self) -> Self: ...

    def __neg__(self) -> Self:
        return self.negated()

    def __sub__(self, other: Any) -> "Objective":
        return NotImplemented if isinstance(other, Expression) else total(self) + -other

    def __rsub__(self, other: Any) -> "Objective":
        return other + total(-self)


class Term(Summable):
    r"""One summand of an objective. Weight it with `*` and add it to others with `+`.

    A subclass keeps its variables as attributes, alone or in a list, and gives `value` and `latex`. If it also says
    in `lower` how it is made of other terms, every solver and tool takes it. Otherwise `gradient` or `prox` opens the
    first-order solver to it, and `conjugate` lets it close the certificate where no other term can. None of these
    includes the term's weight.

    Examples:
        >>> from dataclasses import dataclass
        >>> import numpy as np
        >>> from mtml_convex import formulations as F
        >>> @dataclass(frozen=True, eq=False)
        ... class ElasticNet(F.Term):
        ...     M: F.PSD
        ...
        ...     def value(self, point):
        ...         return np.abs(point[self.M]).sum() + np.square(point[self.M]).sum() / 2
        ...
        ...     def latex(self):
        ...         return r"\operatorname{enet}(M)"
        ...
        ...     def lower(self, tasks):
        ...         return [F.L1(self.M), F.Frobenius(self.M) / 2]
        >>> ElasticNet(F.PSD("M")).name
        'elastic_net'
    """

    convex: bool = True
    #: Whether the term's minimiser is an estimate that is computed, not searched for.
    closed_form: bool = False
    #: Whether the term depends on the problem's metric, besides any variables that it holds.
    uses_metric: bool = False
    #: A number that the term never falls below, if there is one.
    floor: float = -np.inf

    #: Whether the term is affine in its variables.
    is_linear: bool = False
    #: Whether the term is a Bregman divergence of its two `arguments`, so that a mean of the first is the best second.
    is_bregman: bool = False
    #: Whether `bind` has already been called on the terms that `lower` gives, so that they keep their neighbours.
    lowers_to_bound_terms: bool = False
    weight = Weight()
    #: All that the term was multiplied by, kept so that any named weight can be changed.
    _factors: tuple[Weight, ...] = ()
    #: Further factors, such as the multipliers of a constraint, which make the term one more of the objective's.
    _scale: Floats | float = 1.0
    _name: str | None = None

    @abstractmethod
    def value(self, point: Point) -> float | Floats:
        """The term's value; one per task if `per_task`."""

    @abstractmethod
    def latex(self) -> str:
        """The formula; task t's summand if `per_task`."""

    def lower(self, tasks: Tasks) -> "Sequence[Term | Constraint]":
        """Simpler terms whose sum is this one, without its weight. They are lowered in turn, down to atoms."""
        return [self]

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
        """Whether the term's class gives this one of the optional methods."""
        return getattr(type(self), method) is not getattr(Term, method)

    def convex_relaxation(self) -> "Term | None":
        """A convex term that is nowhere above this one, if one is known."""
        return self if self.convex else None

    def unbounded_because(self, fixed: Point, constraints: Collection[Constraint]) -> str | None:
        """In words, why the term is unbounded below if it is the whole objective, where the data show that."""
        return None

    def closed_form_values(self, tasks: Tasks) -> dict[str, Floats]:
        """The variables that minimise a `closed_form` term."""
        return {}

    def chosen_targets(self) -> Ints | None:
        """The rows (task position, anchor, target), if the term has target neighbours."""
        return None

    def depends_on(self, metric: Metric) -> tuple[Variable, ...]:
        return self.variables + (metric.variables if self.uses_metric else ())

    @property
    def per_task(self) -> bool:
        """Whether the term is a sum over tasks, and so can take a weight for each."""
        return False

    @property
    def is_vector(self) -> bool:
        """Whether the term has a value for each task, group or entry, which a constraint then bounds one by one."""
        return self.per_task

    def size(self, tasks: Tasks) -> int:
        """How many values the term has."""
        return len(tasks) if self.per_task else 1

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
        coefficient = self.weight.latex()
        total = self.sum_latex() if summed else ""
        factors = [total, coefficient] if self.weight.per_task else [coefficient, total]
        return " ".join(filter(None, [*factors, self.latex()]))

    def sum_latex(self) -> str:
        """The sign of the sum over the term's values, if it has several."""
        return r"\sum_t" if self.per_task else ""

    def settings(self) -> dict[str, float]:
        """The values of the symbols in `latex`, by name."""
        return {}

    def weights(self, tasks: Tasks) -> Floats:
        """The weight of each of the term's values."""
        if self.per_task:
            return self._scale * self.weight.each(tasks)
        return self._scale * np.full(self.size(tasks), float(self.weight))

    def bounds_from(self, given: PerTask, tasks: Tasks, unbounded: float) -> Floats:
        """A constraint's right side as one number for each value. `unbounded` is the bound that leaves a value free."""
        label = f"The bound on {self.name!r}"
        if self.per_task or not self.is_vector:
            return per_task_numbers(label, given, tasks if self.per_task else None, unbounded)
        if isinstance(given, Mapping):
            names = list(self.part_names(tasks))
            if unknown := [name for name in given if name not in names]:
                raise ValueError(f"{label} must be keyed by {checks.listing(names)}; got {checks.listing(unknown)}.")
            given = [given.get(name, unbounded) for name in names]
        return numbers_for(label, given, self.size(tasks), "values", unbounded)

    def part_names(self, tasks: Tasks) -> Sequence[Hashable]:
        """What each value belongs to."""
        if self.per_task:
            return tasks.names
        return range(self.size(tasks)) if self.is_vector else [""]

    def scaled(self, factors: Floats | float) -> Self:
        """The term with each of its `weights` multiplied by a number."""
        return self._with(_scale=self._scale * factors)

    def reweighted(self, values: Mapping[str, PerTask]) -> Self:
        """The term under other values of the named weights that multiply it or that it holds."""
        held = {key: value.changed(values) for key, value in vars(self).items() if isinstance(value, Weight)}
        plain = self._with(**held | {"weight": Weight(), "_factors": ()})
        return reduce(Term.__mul__, (factor.changed(values) for factor in self._factors), plain)

    def named_weights(self) -> tuple[Weight, ...]:
        held = [value for key, value in vars(self).items() if isinstance(value, Weight) and key != "weight"]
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

    def negated(self) -> Self:
        """Minus the term, which only a linear one can give."""
        raise NotConvexError(_NEGATED)

    def named(self, name: str) -> Self:
        """The same term under another name."""
        return self._with(_name=name)

    def _with(self, **attributes: object) -> Self:
        changed = copy(self)
        vars(changed).update(attributes)
        return changed

    def __mul__(self, weight: Weight | PerTask) -> Self:
        if isinstance(weight, Expression | Summable):
            raise NotConvexError("A product of a term and a variable is not convex. Weight a term by numbers only.")
        if isinstance(weight, Real) and weight < 0 and self.offers("negated"):
            return self.negated() * -weight
        if isinstance(weight, Real) and weight < 0:
            raise ValueError(f"A weight must be a finite number of at least 0; got {weight!r}. {_NEGATED}")
        factor = weight if isinstance(weight, Weight) else Weight(weight)
        return self._with(weight=self.weight.times(factor), _factors=(*self._factors, factor))

    __rmul__ = __mul__

    def _constraint(self, sense: Sense, bound: object) -> "ScalarConstraint":
        return ScalarConstraint((self,), sense, bound, is_total=False)

    def __add__(self, other: Any) -> "Objective":
        return Objective((self,)) + other

    def __radd__(self, other: int) -> "Objective":
        return other + Objective((self,))


@dataclass(frozen=True, eq=False)
class Objective(Summable):
    """A sum of terms."""

    terms: tuple[Term, ...]

    def _constraint(self, sense: Sense, bound: object) -> "ScalarConstraint":
        return ScalarConstraint(self.terms, sense, bound, is_total=True)

    def negated(self) -> "Objective":
        return Objective(tuple(term.negated() for term in self.terms))

    def __add__(self, other: Any) -> "Objective":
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


def total(term: Any) -> Objective:
    """A term's sum over the tasks, so that `total(term) <= c` bounds that, and not the term in each task.

    Args:
        term: A term, a sum of terms, or an affine function of scalar variables.

    Returns:
        A sum of terms.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> budget = F.total(F.Trace(F.PSD("M", per_task=True))) <= 1
    """
    if _is_scalar(term):
        return term.as_objective()
    if not isinstance(term, Term | Objective):
        raise TypeError(f"total takes a term or a sum of terms; got {type(term).__name__}.")
    return term if isinstance(term, Objective) else Objective((term,))


def _is_scalar(value: object) -> bool:
    """Scalar variables are built on terms, so here they are known only by what they offer."""
    return hasattr(value, "as_objective")


class _Bounds(np.ndarray):
    """A constraint's right side that already has one number for each value."""


@dataclass(frozen=True, eq=False)
class ScalarConstraint(Constraint):
    """Bounds each value of a sum of terms, or with `is_total` the sum of all their values.

    The last `moved` terms were written on the right side, and stand here with the opposite sign.
    """

    terms: tuple[Term, ...]
    sense: Sense
    bound: Any
    is_total: bool
    moved: int = 0

    def __post_init__(self) -> None:
        if not is_numbers(self.bound):
            advice = " Move a linear term across, as in Trace(A - B) <= 0." * isinstance(self.bound, Summable)
            raise TypeError(
                f"A term must be bounded by numbers or a scalar variable; got {type(self.bound).__name__}.{advice}"
            )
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

    @property
    def is_vector(self) -> bool:
        """Whether there is a bound, and so a multiplier, for each task, group or entry."""
        return not self.is_total and self.terms[0].is_vector

    def with_bounds(self, bounds: Floats) -> Self:
        """The same constraint with other numbers for `bounds`."""
        return replace(self, bound=bounds.view(_Bounds))

    def bounds(self, tasks: Tasks) -> Floats:
        """The right side, with one number for each value. An infinite one leaves that value free."""
        if isinstance(self.bound, _Bounds):
            return np.asarray(self.bound)
        given = self.bound.scaled_value if isinstance(self.bound, Weight) else self.bound
        if isinstance(self.bound, Weight) and self.bound.per_task and not self.terms[0].per_task:
            raise ValueError(f"The Weight that bounds {self.name!r} must be one number, as that term is not per task.")
        if self.is_total:
            return per_task_numbers(
                f"The bound of {self.name!r}, a sum over all tasks,", given, None, self.sign * np.inf
            )
        return self.terms[0].bounds_from(given, tasks, self.sign * np.inf)

    def values(self, point: Point) -> Floats:
        """The left side, with one number for each of `bounds`."""
        if self.is_total:
            return np.array([sum(term.weighted_value(point) for term in self.terms)])
        first, *rest = (term.weighted_values(point) for term in self.terms)
        return sum(rest, first)

    def excess(self, point: Point) -> Floats:
        """How far each number is past its bound. An equality's has a sign."""
        bounds = self.bounds(point.tasks)
        excess = self.sign * (self.values(point) - bounds)
        return np.where(np.isinf(bounds), 0.0, excess) if self.sense == "==" else excess

    def reweighted(self, values: Mapping[str, PerTask]) -> Self:
        bound = self.bound.changed(values) if isinstance(self.bound, Weight) else self.bound
        return replace(self, terms=tuple(term.reweighted(values) for term in self.terms), bound=bound)

    def latex(self) -> str:
        kept = len(self.terms) - self.moved
        left = " + ".join(term.weighted_latex(summed=self.is_total) for term in self.terms[:kept])
        sense = {"<=": r"\le", ">=": r"\ge", "==": "="}[self.sense]
        if self.moved:
            moved = [(1.0, term.negated().latex()) for term in self.terms[kept:]]
            return f"{left} {sense} {latex.linear_combination([*moved, (self.bound, '')])}"
        if isinstance(self.bound, Weight):
            return f"{left} {sense} {self.bound.latex() or 1}"
        numbers = list(self.bound.values()) if isinstance(self.bound, Mapping) else np.ravel(self.bound).tolist()
        return f"{left} {sense} {latex.number(numbers[0]) if len(numbers) == 1 else latex.numbers(numbers)}"


def is_numbers(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(isinstance(one, Real) for one in value)
    kind = getattr(getattr(value, "dtype", None), "kind", "")
    return (isinstance(value, Real | Weight) and not isinstance(value, bool)) or kind in ("i", "u", "f")
