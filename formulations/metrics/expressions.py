"""Symmetric matrices that are affine in the variables, and linear matrix inequalities between them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NoReturn, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import NotConvexError
from mtml_convex.formulations.metrics import spanned
from mtml_convex.formulations.metrics.axes import BY_TASK, NO_AXES, Axes, Combinations, RowGroups
from mtml_convex.formulations.metrics.base import (
    AffineMap,
    Cone,
    Expression,
    Metric,
    Variable,
    joint_axes,
    refuse_local,
)
from mtml_convex.formulations.metrics.spanned import Compact, Held, Spanned
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.gradients import Gradients, add_gradients, scale_gradients
from mtml_convex.formulations.numerics.linalg import as_stack, is_nearly_psd, symmetrise
from mtml_convex.formulations.numerics.types import PerTask
from mtml_convex.formulations.weight import per_task_numbers


class Affine(AffineMap, Metric):
    """A symmetric matrix that is affine in the variables. Sums, differences and multiples are so too."""

    convex = True
    # An array or a Series on the left leaves the operation to this class.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    @abstractmethod
    def pull_back(self, gradients: Floats) -> Gradients:
        """The gradient of Σ_t ⟨gradients[t], self_t⟩ in each variable; `gradients` has three axes."""

    def adjoint(self, gradient: Floats) -> Gradients:
        return self.pull_back(symmetrise(as_stack(gradient)))

    def over(self, values: Values, tasks: Tasks, combinations: Combinations) -> Floats:
        """The matrix of each of some combinations, which are at least as fine as its own; or its one matrix."""
        value = self.evaluate(values, tasks)
        return value[combinations.places(*self.axes)] if self.axes else value

    @property
    def summands(self) -> tuple[Affine, ...]:
        return (self,)

    @property
    def unscaled(self) -> tuple[float, Affine]:
        """A summand as a number times a variable, a constant or a basis metric."""
        return 1.0, self

    @property
    def is_psd(self) -> bool:
        """Whether the matrix is PSD by construction, wherever the variables lie in their sets."""
        return all(variable.cone is not Cone.FREE for variable in self.variables)

    def is_diagonal(self, tasks: Tasks) -> bool:
        """Whether the matrix is diagonal by construction."""
        for factor, core in (part.unscaled for part in self.summands):
            if factor and isinstance(core, Variable) and len(core.blocks(tasks)) < tasks.n_features:
                return False  # decided without a d × d array, which may not fit in memory
        ones = {variable.name: variable.in_span(np.ones(variable.shape(tasks)), tasks) for variable in self.variables}
        off_diagonal = 1 - np.eye(tasks.n_features)
        are_matrices = all(variable.is_matrix for variable in self.variables)
        return are_matrices and not any((part.evaluate(ones, tasks) * off_diagonal).any() for part in self.summands)

    def width(self, tasks: Tasks) -> int:
        """How many numbers a distance under the matrix depends on."""
        d = tasks.n_features
        return d if self.is_diagonal(tasks) else d * (d + 1) // 2

    def coefficients(self, fixed: Container[str]) -> dict[Variable, float] | None:
        """The multiple that the matrix holds of each free variable; None if it is not made of such multiples."""
        return {} if all(variable.name in fixed for variable in self.variables) else None

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        value = self.evaluate(values, tasks)
        return value[index] if self.per_task else value

    def held_matrix(self, values: Values, tasks: Tasks, index: int) -> Held:
        """`matrix`, left in a span if its variables are held in one."""
        return self.matrix(values, tasks, index)

    def embed(self, values: Values, tasks: Tasks, index: int, rows: Floats) -> Floats:
        return spanned.product(rows, spanned.root(self.held_matrix(values, tasks, index)))

    def coordinates(self, values: Values, tasks: Tasks, index: int, rows: Floats) -> Floats:
        """Each summand's embedding side by side, since the root of their sum would cost d³ for every task."""
        parts = [part.unscaled for part in self.summands]
        apart = (factor >= 0 and (core is identity or (core.variables and core.is_psd)) for factor, core in parts)
        if not (isinstance(values, Compact) and all(apart)):
            return self.embed(values, tasks, index, rows)
        sides = []
        for factor, core in parts:
            if isinstance(core, Variable) and not core.is_stacked:
                root = values.root(core.name)
            else:
                root = spanned.root(core.held_matrix(values, tasks, index))
            if isinstance(root, Spanned) and not root.level:
                root = root.basis @ root.core
            sides.append(spanned.product(rows, root))
            sides[-1] *= np.sqrt(factor)
        return np.hstack(sides)

    def matrices(self, values: Values, tasks: Tasks) -> Floats:
        """Every task's matrix, shape (T, d, d)."""
        if self.axes <= BY_TASK:
            matrices = self.evaluate(values, tasks)
        else:
            refuse_local(self)
            matrices = self.over(values, tasks, Combinations(tasks, BY_TASK))
        return np.broadcast_to(matrices, (len(tasks), tasks.n_features, tasks.n_features))

    def __add__(self, other: Affine | ArrayLike) -> Affine:
        if isinstance(other, Constraint):
            return NotImplemented
        return self if _is_zero(other) else MatrixSum(self.summands + _matrix(other, "+").summands)

    def __radd__(self, other: ArrayLike) -> Affine:
        return self if _is_zero(other) else _matrix(other, "+") + self

    def __sub__(self, other: Affine | ArrayLike) -> Affine:
        return self if _is_zero(other) else self + -_matrix(other, "-")

    def __rsub__(self, other: ArrayLike) -> Affine:
        return -self if _is_zero(other) else _matrix(other, "-") - self

    def __neg__(self) -> Affine:
        return self * -1

    def __mul__(self, factor: PerTask) -> Affine:
        if isinstance(factor, Metric):
            raise NotConvexError("A product of two matrices is not affine. For M = LᵀL use the metric Factored(L).")
        if isinstance(factor, Expression):
            return NotImplemented
        parts = [part.unscaled for part in self.summands]
        if isinstance(factor, Mapping) or np.ndim(factor) > 0:
            return sum_of([_scaled(number, TaskScaled(factor, core)) for number, core in parts])
        factor = checks.number("A matrix's factor", factor)
        return sum_of([_scaled(factor * number, core) for number, core in parts])

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Affine:
        if checks.number("A matrix's divisor", divisor) == 0:
            raise ValueError("A matrix's divisor must not be zero; got 0.")
        return self * (1 / divisor)

    def __lshift__(self, other: Affine | ArrayLike) -> MatrixInequality:
        return MatrixInequality(self, None if _is_zero(other) else _matrix(other, "<<"))

    def __rshift__(self, other: Affine | ArrayLike) -> MatrixInequality:
        return MatrixInequality(None if _is_zero(other) else _matrix(other, ">>"), self)

    __rlshift__ = __rshift__
    __rrshift__ = __lshift__

    def __le__(self, other: object) -> NoReturn:
        raise TypeError(
            "Matrices are ordered with << and >>, as in `M << 2 * identity` or `M >> 0`; got <= or >=. To bound a "
            "number, bound a term, as in `Trace(M) <= 1`."
        )

    __ge__ = __lt__ = __gt__ = __le__


@dataclass(frozen=True, eq=False)
class Constant(Affine):
    """A given symmetric matrix, such as a prior.

    Args:
        value: A d × d matrix, or a stack of one for each task. None is the identity.
        name: Its symbol in formulas and messages.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> prior = F.Constant([[2.0, 0.0], [0.0, 1.0]], "P")
        >>> (F.PSD("M") - prior).latex()
        'M - P'
    """

    value: ArrayLike | None = None
    name: str = "P"

    def __post_init__(self) -> None:
        if self.value is not None:
            array = checks.finite_array(self.name, self.value)
            stack = [checks.symmetric_matrix(self.name, m) for m in (array if array.ndim == 3 else [array])]
            object.__setattr__(self, "value", np.reshape(stack, array.shape))

    def __reduce__(self) -> str | tuple[type, tuple[Any, ...]]:
        """A pickled or copied `identity` must be that very object, since it is recognised by `is`."""
        return "identity" if self is identity else (type(self), (self.value, self.name))

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return self.value is not None and np.ndim(self.value) == 3

    @property
    def variables(self) -> tuple[Variable, ...]:
        return ()

    @property
    def is_psd(self) -> bool:
        return self.value is None or is_nearly_psd(np.asarray(self.value))

    def check(self, tasks: Tasks) -> None:
        if self.value is not None:
            shape = (len(tasks),) * self.per_task + (tasks.n_features,) * 2
            checks.finite_array(self.name, self.value, shape)

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        return np.eye(tasks.n_features) if self.value is None else np.asarray(self.value)

    def held_matrix(self, values: Values, tasks: Tasks, index: int) -> Held:
        if self.value is None:
            return spanned.multiple_of_identity(tasks.n_features, 1.0)
        return self.matrix(values, tasks, index)

    def pull_back(self, gradients: Floats) -> Gradients:
        return {}

    def latex(self) -> str:
        return latex.symbol(self.name, "t" if self.per_task else "")


identity = Constant(None, "I")


@dataclass(frozen=True, eq=False)
class Scaled(Affine):
    """A number times a variable, a constant or a basis metric."""

    factor: float
    core: Affine

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return self.core.per_task

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.core.variables

    @property
    def axes(self) -> Axes:
        return self.core.axes

    @property
    def unscaled(self) -> tuple[float, Affine]:
        return self.factor, self.core

    def over(self, values: Values, tasks: Tasks, combinations: Combinations) -> Floats:
        return self.factor * self.core.over(values, tasks, combinations)

    def adjoint_sizes(self, gradient: Floats) -> Gradients:
        return scale_gradients(abs(self.factor), self.core.adjoint_sizes(gradient))

    @property
    def is_psd(self) -> bool:
        return self.factor == 0 or (self.factor > 0 and self.core.is_psd)

    def check(self, tasks: Tasks) -> None:
        self.core.check(tasks)

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        return self.factor * self.core.evaluate(values, tasks)

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        return self.factor * self.core.matrix(values, tasks, index)

    def held_matrix(self, values: Values, tasks: Tasks, index: int) -> Held:
        return self.factor * self.core.held_matrix(values, tasks, index)

    def pull_back(self, gradients: Floats) -> Gradients:
        return scale_gradients(self.factor, self.core.pull_back(gradients))

    def coefficients(self, fixed: Container[str]) -> dict[Variable, float] | None:
        multiples = self.core.coefficients(fixed)
        return multiples and {variable: self.factor * multiple for variable, multiple in multiples.items()}

    def latex(self) -> str:
        size = "" if abs(self.factor) == 1 else rf"{latex.number(abs(self.factor))}\, "
        return "-" * (self.factor < 0) + size + self.core.bracketed()

    def bracketed(self) -> str:
        return f"({self.latex()})"


@dataclass(frozen=True, eq=False)
class TaskScaled(Affine):
    """A matrix times a number for each task, such as a membership or a time."""

    #: A sequence in the order of the tasks, or a mapping from their names.
    factors: Any
    core: Affine

    per_task = True

    def __post_init__(self) -> None:
        label = "A matrix's coefficients"
        if isinstance(self.factors, Mapping | pd.Series):
            factors: Any = {name: checks.number(label, factor) for name, factor in self.factors.items()}
        elif np.ndim(self.factors) == 1:
            factors = checks.finite_array(label, self.factors).copy()
        else:
            raise TypeError(
                "A matrix is multiplied by a number, or by one for each task; got an array of shape "
                f"{np.shape(self.factors)}. A product with another matrix need not be symmetric."
            )
        object.__setattr__(self, "factors", factors)

    def each(self, tasks: Tasks) -> Floats:
        """The coefficient of every task."""
        return per_task_numbers(f"The coefficients of {in_words(self.core)}", self.factors, tasks)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.core.variables

    @property
    def axes(self) -> Axes:
        return BY_TASK | {axis for axis in self.core.axes if isinstance(axis, RowGroups)}

    @property
    def is_psd(self) -> bool:
        factors = self.factors.values() if isinstance(self.factors, dict) else self.factors
        return min(factors, default=0.0) >= 0 and self.core.is_psd

    def check(self, tasks: Tasks) -> None:
        self.each(tasks)
        self.core.check(tasks)

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        return self.over(values, tasks, Combinations(tasks, self.axes))

    def over(self, values: Values, tasks: Tasks, combinations: Combinations) -> Floats:
        return self.each(tasks)[combinations.tasks, None, None] * self.core.over(values, tasks, combinations)

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        return np.asarray(self.held_matrix(values, tasks, index))

    def held_matrix(self, values: Values, tasks: Tasks, index: int) -> Held:
        return float(self.each(tasks)[index]) * self.core.held_matrix(values, tasks, index)

    def pull_back(self, gradients: Floats) -> Gradients:
        raise TypeError("Coefficients by task have an adjoint only once the expression is aligned to the tasks.")

    def latex(self) -> str:
        factors = list(self.factors.values()) if isinstance(self.factors, dict) else self.factors.tolist()
        return rf"{latex.numbers(factors)}_t \, {self.core.bracketed()}"

    def bracketed(self) -> str:
        return f"({self.latex()})"


@dataclass(frozen=True, eq=False)
class MatrixSum(Affine):
    """A sum of matrices, such as a shared part plus a task-specific one."""

    parts: tuple[Affine, ...]

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return any(part.per_task for part in self.parts)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variable for part in self.parts for variable in part.variables)

    @property
    def summands(self) -> tuple[Affine, ...]:
        return self.parts

    @property
    def is_psd(self) -> bool:
        return all(part.is_psd for part in self.parts)

    def check(self, tasks: Tasks) -> None:
        for part in self.parts:
            part.check(tasks)

    @cached_property
    def axes(self) -> Axes:
        return joint_axes(self.parts)

    @cached_property
    def _is_aligned(self) -> bool:
        return all(part.axes in (NO_AXES, self.axes) for part in self.parts)

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        if not self._is_aligned:
            return self.over(values, tasks, Combinations(tasks, self.axes))
        first, *rest = (part.evaluate(values, tasks) for part in self.parts)
        return sum(rest, first)

    def over(self, values: Values, tasks: Tasks, combinations: Combinations) -> Floats:
        first, *rest = (part.over(values, tasks, combinations) for part in self.parts)
        return sum(rest, first)

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        return np.asarray(self.held_matrix(values, tasks, index))

    def held_matrix(self, values: Values, tasks: Tasks, index: int) -> Held:
        return spanned.total([part.held_matrix(values, tasks, index) for part in self.parts])

    def pull_back(self, gradients: Floats) -> Gradients:
        return add_gradients(*(part.pull_back(gradients) for part in self.parts))

    def adjoint_sizes(self, gradient: Floats) -> Gradients:
        return add_gradients(*(part.adjoint_sizes(gradient) for part in self.parts))

    def change(self, direction: Values, tasks: Tasks) -> Floats | float:
        first, *rest = (part.change(direction, tasks) for part in self.parts)
        return sum(rest, first)

    def coefficients(self, fixed: Container[str]) -> dict[Variable, float] | None:
        total: dict[Variable, float] = {}
        for multiples in (part.coefficients(fixed) for part in self.parts):
            if multiples is None:
                return None
            total |= {variable: total.get(variable, 0.0) + multiple for variable, multiple in multiples.items()}
        return total

    def latex(self) -> str:
        first, *rest = (part.latex() for part in self.parts)
        return first + "".join(f" - {one[1:]}" if one[0] == "-" else f" + {one}" for one in rest)

    def bracketed(self) -> str:
        return f"({self.latex()})"


@dataclass(frozen=True, eq=False)
class MatrixInequality(Constraint):
    """`above` − `below` is PSD, in each task if either is per task. None stands for zero."""

    below: Affine | None
    above: Affine | None

    def __post_init__(self) -> None:
        if not self.slack.variables:
            raise ValueError("A matrix inequality must hold a variable; got given matrices on both sides.")

    @cached_property
    def slack(self) -> Affine:
        return cast(Affine, (self.above or 0) - (self.below or 0))

    def latex(self) -> str:
        below, above = ("0" if side is None else side.latex() for side in (self.below, self.above))
        return rf"{below} \preceq {above}" if self.below and self.below.variables else rf"{above} \succeq {below}"


def _is_zero(value: object) -> bool:
    return isinstance(value, Real) and value == 0


def _matrix(value: Affine | ArrayLike, operator: str) -> Affine:
    if isinstance(value, Affine):
        return value
    if isinstance(value, Real):
        raise TypeError(f"{operator} takes two matrices; got the number {value!r}. Write {value!r} * identity.")
    if not isinstance(value, np.ndarray | list | tuple) and not hasattr(value, "__array__"):
        raise TypeError(f"{operator} takes two matrices, such as PSD variables or arrays; got {type(value).__name__}.")
    return Constant(value)


def as_affine(name: str, value: Affine | ArrayLike | None) -> Affine:
    """`value` itself, or a Constant if it is an array."""
    if isinstance(value, Affine):
        return value
    if isinstance(value, Expression) or value is None:
        raise TypeError(f"{name} must be a matrix variable, an array or a sum of those; got {value!r}.")
    return Constant(value, name if name == "L" else "P")


def require_psd_constants(expression: Expression) -> None:
    """Refuse a given summand that could make a distance or a trace negative."""
    for part in getattr(expression, "summands", ()):
        if isinstance(part, Constant) and not part.is_psd:
            least = np.linalg.eigvalsh(np.asarray(part.value)).min()
            raise ValueError(f"{part.name} must be positive semidefinite; got an eigenvalue of {least:g}.")


def in_words(matrix: Affine) -> str:
    """The expression as Python code."""
    words = ""
    for factor, core in (part.unscaled for part in matrix.summands):
        if isinstance(core, TaskScaled):
            name = f"coefficients * {in_words(core.core)}"
        else:
            name = "identity" if core is identity else getattr(core, "name", type(core).__name__)
        words += (" - " if factor < 0 else " + ") + ("" if abs(factor) == 1 else f"{abs(factor):g} * ") + name
    return words[3:] if words[1] == "+" else "-" + words[3:]


def sum_of(parts: Sequence[Affine]) -> Affine:
    return parts[0] if len(parts) == 1 else MatrixSum(tuple(parts))


def _scaled(factor: float, core: Affine) -> Affine:
    return core if factor == 1 else Scaled(factor, core)
