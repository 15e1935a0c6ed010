"""Vectors that are affine in the variables, as users declare them: distances, inner products and scalars."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from mtml_convex.formulations.atoms.linear import Entries
from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import NotConvexError
from mtml_convex.formulations.maps.local import canonical_metric
from mtml_convex.formulations.maps.measurements import NO_TASK, Measurements, measurements, pair_blocks
from mtml_convex.formulations.metrics.base import Expression, Metric, Variable
from mtml_convex.formulations.metrics.expressions import Affine, as_affine
from mtml_convex.formulations.metrics.pair_measures import PairMeasures
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values
from mtml_convex.formulations.term import STRICT, ScalarConstraint, Sense, Summable

PRODUCT = "A product of two variables is not affine. Multiply by numbers only; for r², use Sum(r, 'quadratic')."
_INSTEAD = (
    "Make a term of it with F.Sum: F.Sum(r) is the sum of its entries, and F.Sum(r, 'hinge') that of max(0, r). There "
    "are also F.SumLargest(r, k), which with k = 1 is the largest entry, and F.LogSumExp(r)."
)
#: The operators that NumPy turns into ufuncs when an array stands on the left, with the method that answers each.
_REFLECTED: dict[np.ufunc, str] = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.matmul: "__rmatmul__",
    np.less_equal: "__ge__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.less: "__gt__",
    np.greater: "__lt__",
}
_INDEX_LETTERS = "ijlmpquv"


@dataclass(frozen=True, eq=False)
class ScalarValues:
    """A scalar variable's value for each entry of the vector `like`: that of the entry's task, if it is per task."""

    variable: Variable
    like: Vector

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.variable,)

    def owners(self, tasks: Tasks) -> Ints:
        if self.like.parts or not self.variable.per_task:
            owners = self.like.owners(tasks)
        else:
            owners = np.arange(len(tasks)) if len(self.like) == len(tasks) else np.full(len(self.like), NO_TASK)
        if self.variable.per_task and (owners == NO_TASK).any():
            raise ValueError(
                f"{self.variable.name} has a value for each task, but entry {np.argmin(owners)} of the vector that it "
                "is added to belongs to no single task. Add it before entries of different tasks are combined."
            )
        return owners

    def places(self, tasks: Tasks) -> Ints:
        """Each entry's position among the variable's values."""
        return self.owners(tasks) if self.variable.per_task else np.zeros(len(self.like), dtype=np.int64)

    def value_at(self, values: Values, tasks: Tasks, metric: Metric) -> Floats:
        return np.ravel(values[self.variable.name])[self.places(tasks)]


Part: TypeAlias = tuple[sparse.csr_array, PairMeasures | ScalarValues]


@dataclass(frozen=True, eq=False)
class Vector(Expression):
    """A vector that is affine in the variables. `sqdist` and `inner` make one.

    It takes `r + s`, `r - s`, `-r`, `2 * r`, `array * r`, `r + array`, `r[index]` and `A @ r`, and scalar variables
    may be added to it. `r <= b`, `r >= b` and `r == b` are constraints with one multiplier for each entry.

    NumPy's functions do not take it. For `r.sum()` write `Sum(r)`, and for `np.maximum(r, 0).sum()` write
    `Sum(r, "hinge")`. `SumLargest` and `LogSumExp` also make a loss of it.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> residuals = 1 + F.sqdist([0, 1], [2, 3]) - F.sqdist([0, 1], [4, 5])
        >>> len(residuals), len(residuals[:1])
        (2, 1)
    """

    offsets: Floats
    #: Each source of numbers, with the matrix that takes them to the entries.
    parts: tuple[Part, ...] = ()
    #: Scalar variables, each with its coefficient in each entry. An entry's task is known only from `parts`.
    scalars: tuple[tuple[Floats, Variable], ...] = ()

    per_task = False
    __pandas_priority__ = 5000  # so that a Series on the left leaves the operation to this class
    __hash__ = object.__hash__

    def __len__(self) -> int:
        return len(self.offsets)

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[np.object_]:
        """One opaque object. SciPy then leaves `A @ r` to this class, and NumPy does not take the vector apart."""
        wrapped = np.empty((), dtype=object)
        wrapped[()] = self
        return wrapped

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc not in _REFLECTED or method != "__call__" or options or inputs[-1] is not self:
            raise _not_numbers(f"np.{ufunc.__name__}")
        return getattr(self, _REFLECTED[ufunc])(inputs[0])

    def __array_function__(self, function: Callable[..., Any], *_: object) -> NoReturn:
        raise _not_numbers(f"np.{function.__name__}")

    def sum(self, *_: object, **__: object) -> NoReturn:
        """Refused, as an array's other reductions are."""
        raise _not_numbers("An array's sum, mean, max or min")

    mean = max = min = sum

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variable for _, source in self._sources() for variable in source.variables)

    @property
    def uses_metric(self) -> bool:
        """Whether some entry is measured under the problem's metric."""
        return any(isinstance(source, PairMeasures) and source.metric is None for _, source in self.parts)

    def check(self, tasks: Tasks) -> None:
        for _, source in self._sources():
            source.owners(tasks)
            if isinstance(source, PairMeasures) and source.metric is not None:
                source.metric.check(tasks)

    def owners(self, tasks: Tasks) -> Ints:
        """Each entry's task, as a position in `tasks.names`, or `NO_TASK`."""
        lowest = np.full(len(self), len(tasks))
        highest = np.full(len(self), NO_TASK)
        for mixing, source in self._sources():
            if isinstance(source, PairMeasures) or source.variable.per_task:
                entries = np.repeat(np.arange(len(self)), np.diff(mixing.indptr))
                owners = source.owners(tasks)[mixing.indices]
                np.minimum.at(lowest, entries, owners)
                np.maximum.at(highest, entries, owners)
        return np.where(lowest == highest, lowest, NO_TASK)

    def value_at(self, values: Values, tasks: Tasks, metric: Metric) -> Floats:
        return sum(
            (mixing @ source.value_at(values, tasks, metric) for mixing, source in self._sources()), self.offsets
        )

    def lower(self, tasks: Tasks, metric: Metric) -> Measurements:
        """The canonical form, in a problem with this canonical metric."""
        blocks = []
        scalars = []
        canonical: dict[tuple[tuple[float, Affine], ...], Metric] = {}
        for mixing, source in self._sources():
            if isinstance(source, ScalarValues):
                picks = sparse.eye_array(source.variable.count(tasks), format="csr")[source.places(tasks)]
                scalars.append((source.variable, mixing @ picks))
                continue
            measuring = metric
            if source.metric is not None:  # equal expressions have to be one object for their pairs to be merged
                key = tuple(part.unscaled for part in source.metric.summands)
                measuring = canonical.setdefault(key, canonical_metric(source.metric, tasks))
            owners = source.owners(tasks)
            blocks += pair_blocks(measuring, owners, source.first, source.second, mixing, source.is_inner)
        return measurements(tasks, self.offsets, blocks, scalars, self.owners(tasks), self.latex())

    def _sources(self) -> Iterator[Part]:
        yield from self.parts
        for coefficients, variable in self.scalars:
            yield _rows_scaled(coefficients, _identity(len(self))), ScalarValues(variable, replace(self, scalars=()))

    def __add__(self, other: Vector | ArrayLike) -> Vector:
        if not isinstance(other, Vector):
            if isinstance(other, Summable | Metric):
                raise TypeError(
                    f"A vector cannot be added to a {'term' if isinstance(other, Summable) else 'matrix'}. Make a "
                    "term of it first, as in Sum(r) or Sum(r, 'hinge')."
                )
            if isinstance(other, Expression | Constraint):
                return NotImplemented
            return replace(self, offsets=self.offsets + self._numbers("The array added to", other))
        if len(self) != len(other) and 1 not in (len(self), len(other)):
            raise ValueError(f"Vectors must have equal lengths to be combined; got {len(self)} and {len(other)}.")
        length = max(len(self), len(other))
        left, right = (side if len(side) == length else side[np.zeros(length, dtype=int)] for side in (self, other))
        return Vector(left.offsets + right.offsets, left.parts + right.parts, left.scalars + right.scalars)

    __radd__ = __add__

    def __neg__(self) -> Vector:
        return self * -1.0

    def __sub__(self, other: Any) -> Vector:
        negatable: Any = other if isinstance(other, Expression) else self._numbers("The array taken from", other)
        return self + -negatable

    def __rsub__(self, other: ArrayLike) -> Vector:
        return -self + other

    def __mul__(self, other: ArrayLike) -> Vector:
        if isinstance(other, Expression | Summable):
            raise NotConvexError(PRODUCT)
        factors = self._numbers("The array that multiplies", other)
        return Vector(
            factors * self.offsets,
            tuple((_rows_scaled(factors, mixing), source) for mixing, source in self.parts),
            tuple((factors * coefficients, variable) for coefficients, variable in self.scalars),
        )

    __rmul__ = __mul__

    def __truediv__(self, other: ArrayLike) -> Vector:
        if isinstance(other, Expression):
            raise NotConvexError("A quotient of two variables is not affine. Divide by numbers only.")
        divisors = self._numbers("The array that divides", other)
        if not divisors.all():
            raise ValueError(f"A vector's divisor must not be zero; got 0 at position {np.argmin(divisors != 0)}.")
        return self * (1 / divisors)

    def __pow__(self, other: object) -> NoReturn:
        raise NotConvexError(PRODUCT)

    def __abs__(self) -> NoReturn:
        raise NotConvexError(
            "|r| is not affine. For its sum use Sum(r, 'absolute'), and to bound it, r <= b and r >= -b."
        )

    def __getitem__(self, index: Any) -> Vector:
        places = np.atleast_1d(np.arange(len(self))[index])
        if places.ndim != 1 or not len(places):
            raise ValueError(f"An index must choose a list of at least one entry; got the shape {places.shape}.")
        return Vector(
            self.offsets[places],
            tuple((mixing[places], source) for mixing, source in self.parts),
            tuple((coefficients[places], variable) for coefficients, variable in self.scalars),
        )

    def __rmatmul__(self, matrix: Any) -> Vector:
        if isinstance(matrix, Expression):
            raise NotConvexError(PRODUCT)
        matrix = sparse.csr_array(
            matrix if sparse.issparse(matrix) else np.atleast_2d(checks.finite_array("A", matrix))
        )
        checks.finite_array("A", matrix.data)
        if matrix.ndim != 2 or matrix.shape[1] != len(self) or not matrix.shape[0]:
            raise ValueError(f"In A @ r, A must have a column for each of {len(self)} entries; got {matrix.shape}.")
        return Vector(matrix @ self.offsets, tuple((matrix @ mixing, source) for mixing, source in self._sources()))

    def __matmul__(self, matrix: Any) -> Vector:
        if isinstance(matrix, Expression):
            raise NotConvexError(PRODUCT)
        return self.__rmatmul__(matrix.T if sparse.issparse(matrix) else np.transpose(matrix))

    def __le__(self, bound: Any) -> ScalarConstraint:
        return self._constraint("<=", bound)

    def __ge__(self, bound: Any) -> ScalarConstraint:
        return self._constraint(">=", bound)

    def __eq__(self, bound: Any) -> Any:
        return self._constraint("==", bound)

    def __lt__(self, bound: object) -> NoReturn:
        raise TypeError(STRICT)

    __gt__ = __lt__

    def _constraint(self, sense: Sense, bound: Any) -> ScalarConstraint:
        if isinstance(bound, Expression):
            return ScalarConstraint((Entries(self - bound),), sense, 0.0, is_total=False)
        if isinstance(bound, list | tuple | np.ndarray) and np.shape(bound) not in ((), (len(self),)):
            raise ValueError(f"The bound must be one number, or one for each of {len(self)} entries; got {len(bound)}.")
        return ScalarConstraint((Entries(self),), sense, bound, is_total=False)

    def _numbers(self, role: str, given: ArrayLike) -> Floats:
        numbers = checks.finite_array(f"{role} a vector", given)
        if numbers.shape not in ((), (1,), (len(self),)):
            raise ValueError(f"{role} a vector must have the vector's length, {len(self)}; got shape {numbers.shape}.")
        return numbers + np.zeros(len(self))

    def latex(self) -> str:
        """Entry k. Each distinct array of rows has a letter, and other arrays are a, b and A."""
        letters: dict[bytes, str] = {}

        def row(rows: Ints, index: str) -> str:
            letter = letters.setdefault(rows.tobytes(), _INDEX_LETTERS[len(letters) % len(_INDEX_LETTERS)])
            return f"{letter}_{index}"

        is_constant = (self.offsets == self.offsets[0]).all()
        summands = [(float(self.offsets[0]), "") if is_constant else (1.0, "b_k")]
        for mixing, source in self._sources():
            is_entrywise = (np.diff(mixing.indptr) == 1).all()
            index = "k" if is_entrywise else "h"
            if isinstance(source, ScalarValues):
                symbol = source.variable.latex()
            else:
                symbol = source.latex(row(source.first, index), row(source.second, index))
            if is_entrywise and (mixing.data == mixing.data[0]).all():
                summands.append((float(mixing.data[0]), symbol))
            else:
                summands.append((1.0, (r"a_k \, " if is_entrywise else r"\sum_h A_{kh} \, ") + symbol))
        return latex.linear_combination(summands)

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def __repr__(self) -> str:
        return f"<affine vector of {len(self)} entries>"


def sqdist(
    first: ArrayLike, second: ArrayLike, metric: Affine | ArrayLike | None = None, *, task: Any = None
) -> Vector:
    """The vector of squared Mahalanobis distances (x_i − x_j)ᵀ M (x_i − x_j), which is linear in M.

    Args:
        first: The row numbers i, which index `tasks.X`. A task's own are `tasks[name].rows`.
        second: As many row numbers j. A local metric uses the matrix of j's group.
        metric: Any matrix expression. By default it is the problem's metric.
        task: The task whose matrices and scalars an entry uses: one name, or one for each entry. By default it is
            the task that holds both rows.

    Returns:
        A `Vector` with an entry for each pair. `Sum`, `SumLargest` and `LogSumExp` make a loss of it.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> F.Sum(1 + F.sqdist([0], [1]) - F.sqdist([0], [2]), "hinge").name
        'sum'
    """
    return _measured(first, second, metric, task, is_inner=False)


def inner(first: ArrayLike, second: ArrayLike, metric: Affine | ArrayLike | None = None, *, task: Any = None) -> Vector:
    """The vector of bilinear similarities x_iᵀ M x_j, on the rows as they are given, not centred.

    Args:
        first: The row numbers i, as for `sqdist`.
        second: As many row numbers j.
        metric: Any matrix expression. By default it is the problem's metric.
        task: As for `sqdist`.

    Returns:
        A vector with an entry for each pair.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> len(F.inner([0, 1, 2], [3, 4, 5]))
        3
    """
    return _measured(first, second, metric, task, is_inner=True)


def _measured(first: ArrayLike, second: ArrayLike, metric: Any, task: Any, is_inner: bool) -> Vector:
    starts = _rows("first", first)
    ends = _rows("second", second)
    if len(starts) != len(ends):
        raise ValueError(f"first and second must have equal lengths; got {len(starts)} and {len(ends)}.")
    if not isinstance(task, tuple) and np.ndim(task) == 1:  # a tuple is one task's name
        task = task if isinstance(task, list) else np.asarray(task).tolist()
        if len(task) != len(starts):
            raise ValueError(f"task must be one name, or one for each of {len(starts)} pairs; got {len(task)}.")
    source = PairMeasures(starts, ends, None if metric is None else as_affine("metric", metric), task, is_inner)
    return Vector(np.zeros(len(starts)), ((_identity(len(starts)), source),))


def _rows(name: str, given: ArrayLike) -> Ints:
    rows = np.atleast_1d(np.asarray(given))
    if rows.ndim != 1 or not len(rows) or rows.dtype == bool:
        advice = " For a mask, pass np.flatnonzero(mask)." * (rows.dtype == bool)
        raise ValueError(f"{name} must be a list of at least one row number; got {rows.dtype} of {rows.shape}.{advice}")
    return checks.row_numbers(name, rows[:, None], np.iinfo(np.int32).max, 1)[:, 0]


def _not_numbers(operation: str) -> TypeError:
    return TypeError(f"{operation} takes numbers, and a vector of distances depends on the variables. {_INSTEAD}")


def _identity(length: int) -> sparse.csr_array:
    return sparse.eye_array(length, format="csr")


def _rows_scaled(factors: Floats, mixing: sparse.csr_array) -> sparse.csr_array:
    """Zeros stay listed, so that an entry with the factor 0 still belongs to its task."""
    data = mixing.data * np.repeat(factors, np.diff(mixing.indptr))
    return sparse.csr_array((data, mixing.indices, mixing.indptr), shape=mixing.shape)
