"""What terms take as arguments and problems as their metric."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import square_root

if TYPE_CHECKING:
    from mtml_convex.formulations.metrics.variables import Variable


class Expression(ABC):
    """An array that depends on the variables: one for all tasks, or one per task."""

    per_task: bool

    @property
    @abstractmethod
    def variables(self) -> tuple["Variable", ...]: ...

    @abstractmethod
    def latex(self) -> str:
        """The symbol, with index t if there is one per task."""

    def check(self, tasks: Tasks) -> None:  # noqa: B027
        """Raise if the expression does not fit these tasks."""


class Metric(Expression):
    """A distance for each task. Subclasses give `matrix`, or `embed` and `distances` if they have none."""

    convex: ClassVar[bool] = False
    #: Whether the distance is zᵀMz for some matrix M.
    has_matrix: ClassVar[bool] = True

    @abstractmethod
    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        """The d × d matrix of the task at `index`."""

    def embed(self, values: Values, tasks: Tasks, index: int, rows: Floats) -> Floats:
        """`rows` mapped to where the task's distance is Euclidean."""
        return rows @ square_root(self.matrix(values, tasks, index))

    def distances(self, values: Values, tasks: Tasks, index: int) -> Distances:
        return Distances.under(tasks.centred(index), self.matrix(values, tasks, index))

    def distance_latex(self) -> str:
        return rf"(x_i - x_j)^\top {self.bracketed()} (x_i - x_j)"

    def bracketed(self) -> str:
        return self.latex()


class Affine(Metric):
    """A symmetric matrix that is affine in the variables. Adding two gives another."""

    convex = True

    @abstractmethod
    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        """Shape (T, d, d) if `per_task`, else (d, d)."""

    @abstractmethod
    def pull_back(self, slopes: Floats) -> dict[str, Floats]:
        """The gradient of Σ_t ⟨slopes[t], self_t⟩ in each variable; `slopes` has three axes."""

    @property
    def summands(self) -> tuple["Affine", ...]:
        return (self,)

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        value = self.evaluate(values, tasks)
        return value[index] if self.per_task else value

    def matrices(self, values: Values, tasks: Tasks) -> Floats:
        """Every task's matrix, shape (T, d, d)."""
        return np.broadcast_to(self.evaluate(values, tasks), (len(tasks), tasks.n_features, tasks.n_features))

    def __add__(self, other: "Affine") -> "Sum":
        return Sum(self.summands + other.summands) if isinstance(other, Affine) else NotImplemented


@dataclass(frozen=True, eq=False)
class Constant(Affine):
    """A given symmetric matrix, such as a prior, or a stack of one per task. None is the identity."""

    value: Any = None
    name: str = "P"

    def __post_init__(self) -> None:
        if self.value is not None:
            array = checks.finite_array(self.name, self.value)
            stack = [checks.symmetric_matrix(self.name, m) for m in (array if array.ndim == 3 else [array])]
            object.__setattr__(self, "value", np.reshape(stack, array.shape))

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return np.ndim(self.value) == 3

    @property
    def variables(self) -> tuple["Variable", ...]:
        return ()

    def check(self, tasks: Tasks) -> None:
        if self.value is not None:
            shape = (len(tasks),) * self.per_task + (tasks.n_features,) * 2
            checks.finite_array(self.name, self.value, shape)

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        return np.eye(tasks.n_features) if self.value is None else self.value

    def pull_back(self, slopes: Floats) -> dict[str, Floats]:
        return {}

    def latex(self) -> str:
        return latex.symbol(self.name, "t" if self.per_task else "")


identity = Constant(None, "I")


@dataclass(frozen=True, eq=False)
class Sum(Affine):
    """A sum of matrices, such as a shared part plus each task's own."""

    parts: tuple[Affine, ...]

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return any(part.per_task for part in self.parts)

    @property
    def variables(self) -> tuple["Variable", ...]:
        return tuple(variable for part in self.parts for variable in part.variables)

    @property
    def summands(self) -> tuple[Affine, ...]:
        return self.parts

    def check(self, tasks: Tasks) -> None:
        for part in self.parts:
            part.check(tasks)

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        first, *rest = (part.evaluate(values, tasks) for part in self.parts)
        return sum(rest, first)

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        first, *rest = (part.matrix(values, tasks, index) for part in self.parts)
        return sum(rest, first)

    def pull_back(self, slopes: Floats) -> dict[str, Floats]:
        total: dict[str, Floats] = {}
        for part in self.parts:
            for name, slope in part.pull_back(slopes).items():
                total[name] = total[name] + slope if name in total else slope
        return total

    def latex(self) -> str:
        return " + ".join(part.latex() for part in self.parts)

    def bracketed(self) -> str:
        return f"({self.latex()})"


def as_affine(name: str, value: Any) -> Affine:
    """`value` itself, or a Constant if it is an array."""
    if isinstance(value, Affine):
        return value
    if isinstance(value, Expression) or value is None:
        raise TypeError(f"{name} must be a PSD variable, a matrix or a sum of those; got {value!r}.")
    return Constant(value, name if name == "L" else "P")


def require_psd_constants(expression: Expression) -> None:
    """Refuse a given summand that could make a distance or a trace negative."""
    for part in getattr(expression, "summands", ()):
        if isinstance(part, Constant) and part.value is not None:
            values = np.linalg.eigvalsh(part.value)
            if values.min() < -1e-9 * values.max():
                raise ValueError(f"{part.name} must be positive semidefinite; got an eigenvalue of {values.min():g}.")
