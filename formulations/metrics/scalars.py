"""Affine functions of scalar variables. They join vectors, matrices, objectives and constraints."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from operator import neg
from typing import Any, NoReturn, cast

import numpy as np

from mtml_convex.formulations.atoms.linear import Entries
from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import NotConvexError
from mtml_convex.formulations.metrics.base import Cone, Expression, Metric, Variable
from mtml_convex.formulations.metrics.expressions import Affine, Constant, in_words, sum_of
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.vectors import PRODUCT, Vector
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.gradients import Gradients
from mtml_convex.formulations.numerics.linalg import as_stack
from mtml_convex.formulations.term import (
    MIRRORED,
    STRICT,
    Objective,
    ScalarConstraint,
    Sense,
    Summable,
    Term,
    is_numbers,
    total,
)
from mtml_convex.formulations.weight import Weight


class ScalarArithmetic(Expression):
    """The operators of whatever is an affine function of scalar variables."""

    # An array or a Series on the left leaves the operation to this class.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    @abstractmethod
    def as_scalar(self) -> "Scalar": ...

    def as_objective(self) -> Objective:
        """A per-task variable is summed over the tasks, and the rest counts once, however the sum was bracketed."""
        scalar = self.as_scalar()
        per_task = Scalar(0.0, tuple(part for part in scalar.parts if part[1].per_task))
        shared = Scalar(scalar.constant, tuple(part for part in scalar.parts if not part[1].per_task))
        return Objective(tuple(ScalarTerm(part) for part in (per_task, shared) if part.parts or part.constant))

    def __add__(self, other: Any) -> Any:
        scalar = self.as_scalar()
        if isinstance(other, ScalarArithmetic):
            other = other.as_scalar()
            return Scalar(scalar.constant + other.constant, scalar.parts + other.parts)
        if isinstance(other, Summable):
            return self.as_objective() + other
        if isinstance(other, Metric):
            raise TypeError("A scalar cannot be added to a matrix. Multiply the identity by it, as in s * identity.")
        if isinstance(other, Constraint):
            return NotImplemented
        if isinstance(other, Vector) or np.ndim(other):
            return scalar.repeated(len(other)) + other
        return Scalar(scalar.constant + checks.number("The number added to a scalar", other), scalar.parts)

    def __radd__(self, other: Any) -> Any:
        return other + self.as_objective() if isinstance(other, Summable) else self + other

    def __neg__(self) -> "Scalar":
        return self * -1.0

    def __sub__(self, other: Any) -> Any:
        negate: Callable[[Any], Any] = neg if isinstance(other, Expression | Summable) else np.negative
        return self + negate(other)

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def __mul__(self, other: Any) -> Any:
        scalar = self.as_scalar()
        if isinstance(other, Weight):
            return self.as_objective() * other
        if isinstance(other, Affine) and not other.variables:
            return scalar.times_matrix(other)
        if isinstance(other, Expression | Summable):
            raise NotConvexError(PRODUCT)
        if np.ndim(other) == 1:
            return scalar.repeated(len(other)) * other
        if np.ndim(other):
            return scalar.times_matrix(Constant(other))
        factor = checks.number("A scalar's factor", other)
        return Scalar(factor * scalar.constant, tuple((factor * number, variable) for number, variable in scalar.parts))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Scalar":
        if isinstance(divisor, Expression):
            raise NotConvexError("A quotient of two variables is not affine. Divide by numbers only.")
        if checks.number("A scalar's divisor", divisor) == 0:
            raise ValueError("A scalar's divisor must not be zero; got 0.")
        return self * (1 / divisor)

    def __pow__(self, other: object) -> NoReturn:
        raise NotConvexError(PRODUCT)

    def __le__(self, other: Any) -> ScalarConstraint:
        return self._constraint("<=", other)

    def __ge__(self, other: Any) -> ScalarConstraint:
        return self._constraint(">=", other)

    def __eq__(self, other: Any) -> Any:
        is_side = isinstance(other, Summable | ScalarArithmetic | Vector) or is_numbers(other)
        return self._constraint("==", other) if is_side else NotImplemented

    __hash__ = object.__hash__

    def __lt__(self, other: object) -> NoReturn:
        raise TypeError(STRICT)

    __gt__ = __lt__

    def _constraint(self, sense: Sense, other: Any) -> ScalarConstraint:
        scalar = self.as_scalar()
        if isinstance(other, Vector):
            return other._constraint(MIRRORED[sense], scalar)
        if isinstance(other, Summable):
            moved = ScalarTerm(-Scalar(0.0, scalar.parts))
            is_total = isinstance(other, Objective)
            return ScalarConstraint((*total(other).terms, moved), MIRRORED[sense], scalar.constant, is_total, moved=1)
        if isinstance(other, ScalarArithmetic):
            return ScalarConstraint((ScalarTerm(scalar - other),), sense, 0.0, is_total=False)
        return ScalarConstraint((ScalarTerm(scalar),), sense, other, is_total=False)


@dataclass(frozen=True, eq=False)
class Scalar(ScalarArithmetic):
    """constant + Σ number · variable. It has a value for each task if one of its variables does."""

    constant: float
    parts: tuple[tuple[float, Variable], ...]

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return any(variable.per_task for variable in self.variables)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variable for _, variable in self.parts)

    def as_scalar(self) -> "Scalar":
        return self

    def value_at(self, values: Values, tasks: Tasks, metric: Metric) -> Floats:
        summands = (number * np.ravel(values[variable.name]) for number, variable in self.parts)
        return sum(summands, np.full(self.count(tasks), self.constant))

    def repeated(self, length: int) -> Vector:
        """The scalar in every entry of a vector."""
        scalars = tuple((np.full(length, number), variable) for number, variable in self.parts)
        return Vector(np.full(length, self.constant), scalars=scalars)

    def times_matrix(self, matrix: Affine) -> Affine:
        parts = [
            number * factor * ScalarMultiple(variable, core)
            for number, variable in self.parts
            for factor, core in (part.unscaled for part in matrix.summands)
        ]
        return sum_of(parts) + (self.constant * matrix if self.constant else 0)

    def latex(self) -> str:
        summands = [(number, variable.latex()) for number, variable in self.parts]
        return latex.linear_combination([(self.constant, ""), *summands])


@dataclass(frozen=True, eq=False)
class ScalarVariable(Variable, ScalarArithmetic):
    """An array variable that takes part in arithmetic if it is a single number, or one for each task."""

    @property
    @abstractmethod
    def entries(self) -> int:
        """How many numbers one task's value has."""

    def as_scalar(self) -> Scalar:
        if self.entries != 1:
            raise TypeError(f"Only a variable of size one is a scalar; {self.name} has {self.entries} entries.")
        return Scalar(0.0, ((1.0, self),))

    def __eq__(self, other: Any) -> Any:
        """Two variables are compared as objects, so that they can be keys. For an equality, write `a - b == 0`."""
        if isinstance(other, Variable):
            return type(self) is type(other) and vars(self) == vars(other)
        return ScalarArithmetic.__eq__(self, other)

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class ScalarMultiple(Affine):
    """A scalar variable times a given matrix."""

    variable: Variable
    constant: Affine

    def __post_init__(self) -> None:
        if not isinstance(self.constant, Constant):
            raise TypeError(
                f"A scalar multiplies a given matrix, or a stack of one for each task; got {in_words(self.constant)}."
            )

    @property
    def name(self) -> str:
        return f"{self.variable.name} * {in_words(self.constant)}"

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return self.variable.per_task or self.constant.per_task

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.variable,)

    @property
    def is_psd(self) -> bool:
        return self.variable.cone is Cone.NON_NEGATIVE and self.constant.is_psd

    def check(self, tasks: Tasks) -> None:
        self.constant.check(tasks)

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        numbers = np.reshape(values[self.variable.name], (-1, 1, 1) if self.variable.per_task else ())
        return numbers * self.constant.evaluate({}, tasks)

    def pull_back(self, gradients: Floats) -> Gradients:
        return self._gathered(gradients * self._given(gradients))

    def adjoint_sizes(self, gradient: Floats) -> Gradients:
        return self._gathered(np.abs(as_stack(gradient) * self._given(gradient)))

    def latex(self) -> str:
        return rf"{self.variable.latex()} \, {self.constant.latex()}"

    def _given(self, like: Floats) -> Floats:
        value = cast(Constant, self.constant).value
        return np.eye(like.shape[-1]) if value is None else np.asarray(value)

    def _gathered(self, products: Floats) -> Gradients:
        totals = products.sum(axis=(1, 2))
        shape = self.variable.item_shape(cast(Tasks, None))  # a scalar's shape does not depend on the tasks
        return {
            self.variable.name: totals.reshape(-1, *shape) if self.variable.per_task else totals.sum().reshape(shape)
        }


@dataclass(frozen=True, eq=False)
class ScalarTerm(Term):
    """An affine function of scalar variables, as a term."""

    scalar: Scalar

    is_linear = True

    @property
    def per_task(self) -> bool:
        return self.scalar.per_task

    @property
    def name(self) -> str:
        return self._name or "_".join(["linear", *dict.fromkeys(variable.name for variable in self.variables)])

    def value(self, point: Point) -> Floats:
        return point[self.scalar]

    def negated(self) -> "ScalarTerm":
        return self._with(scalar=-self.scalar)

    def lower(self, tasks: Tasks) -> list[Term]:
        vector = self.scalar.repeated(self.size(tasks))
        return [Entries(vector, per_task=self.per_task, is_vector=self.per_task)]

    def latex(self) -> str:
        formula = self.scalar.latex()
        is_plain = not self.scalar.constant and len(self.scalar.parts) == 1 and self.scalar.parts[0][0] > 0
        return formula if is_plain else f"({formula})"
