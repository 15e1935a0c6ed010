"""What every variable, metric and argument of a term has to offer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

import numpy as np

from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.axes import BY_TASK, NO_AXES, TASKS, Axes, TaskGroups, count_of, has_row_groups
from mtml_convex.formulations.numerics import latex
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Values
from mtml_convex.formulations.numerics.gradients import Gradients
from mtml_convex.formulations.numerics.linalg import square_root, symmetrise


class Cone(Enum):
    FREE = auto()
    NON_NEGATIVE = auto()
    SEMIDEFINITE = auto()


class Expression(ABC):
    """An array that depends on the variables: one for all tasks, or one per task."""

    per_task: bool

    @property
    @abstractmethod
    def variables(self) -> tuple["Variable", ...]: ...

    @abstractmethod
    def latex(self) -> str:
        """The symbol, with index t if there is one per task."""

    @property
    def axes(self) -> Axes:
        """What the value's first axis runs over. Without any, there is one value for all."""
        return BY_TASK if self.per_task else NO_AXES

    @property
    def is_stacked(self) -> bool:
        return bool(self.axes)

    @property
    def is_local(self) -> bool:
        """Whether the value differs between groups of rows."""
        return has_row_groups(self.axes)

    def count(self, tasks: Tasks) -> int:
        """The length of the first axis, or 1 if the value is not stacked."""
        return count_of(tasks, self.axes)

    def value_at(self, values: Values, tasks: Tasks, metric: "Metric") -> Floats:
        """The value at a point of a problem with this metric."""
        return values[self.variables[0].name]

    def check(self, tasks: Tasks) -> None:  # noqa: B027
        """Raise if the expression does not fit these tasks."""


class AffineMap(Expression):
    """An array that is affine in the variables."""

    @abstractmethod
    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        """The value, with a first axis if it `is_stacked`."""

    def value_at(self, values: Values, tasks: Tasks, metric: "Metric") -> Floats:
        return self.evaluate(values, tasks)

    @abstractmethod
    def adjoint(self, gradient: Floats) -> Gradients:
        """The gradient of ⟨gradient, self⟩ in each variable."""

    def adjoint_sizes(self, gradient: Floats) -> Gradients:
        """The size of the numbers that cancel in `adjoint`, as in a shared variable's sum over the tasks."""
        return {name: np.abs(part) for name, part in self.adjoint(np.abs(gradient)).items()}

    def change(self, direction: Values, tasks: Tasks) -> Floats | float:
        """How the value changes along `direction`, which may leave variables out. It may lack the tasks' axis."""
        return self.evaluate(direction, tasks) if any(v.name in direction for v in self.variables) else 0.0

    def at_zero(self, tasks: Tasks) -> Floats:
        """The value where every variable is zero."""
        return self.evaluate({v.name: np.zeros(v.shape(tasks)) for v in self.variables}, tasks)


@dataclass(frozen=True)
class Variable(AffineMap):
    """A named array to be learnt. With `per_task` its first axis runs over the tasks."""

    name: str
    per_task: bool = False
    #: The smallest cone that is known to hold the variable's set.
    cone: ClassVar[Cone] = Cone.FREE
    #: Whether the value is a symmetric matrix over the features.
    is_matrix: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.isidentifier():
            raise ValueError(f"A variable's name must be a Python identifier such as 'M0'; got {self.name!r}.")

    @abstractmethod
    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        """The shape of one task's value, or of the one shared value."""

    def shape(self, tasks: Tasks) -> tuple[int, ...]:
        return (self.count(tasks), *self.item_shape(tasks)) if self.is_stacked else self.item_shape(tasks)

    @property
    def fills_cone(self) -> bool:
        """Whether a solver may take the variable's set to be the whole of its cone."""
        return type(self).project is Variable.project

    def start(self, tasks: Tasks) -> Floats:
        """A plain point inside the variable's set."""
        return np.zeros(self.shape(tasks))

    def blocks(self, tasks: Tasks) -> tuple[slice, ...]:
        """The diagonal blocks, outside which a matrix is zero."""
        return (slice(0, self.item_shape(tasks)[-1] if self.is_matrix else tasks.n_features),)

    def present(self, tasks: Tasks) -> Bools:
        """Which entries of one task's value can differ from zero."""
        return np.ones(self.item_shape(tasks), dtype=bool)

    def in_span(self, value: Floats, tasks: Tasks) -> Floats:
        """`value` made symmetric and block diagonal, if the variable is."""
        return symmetrise(value) * self.present(tasks) if self.is_matrix else value

    def project(self, value: Floats, tasks: Tasks) -> Floats:
        """A point of the variable's set near `value`: the nearest, if the set `fills_cone`."""
        return self.project_cone(value, tasks)

    def project_cone(self, value: Floats, tasks: Tasks) -> Floats:
        return value

    def project_dual(self, gradient: Floats, tasks: Tasks) -> Floats:
        """The nearest gradient whose product with every point of the cone is at least 0."""
        return np.zeros_like(gradient)

    def in_dual_cone(self, gradient: Floats, tasks: Tasks) -> bool:
        """True only if ⟨gradient, x⟩ ≥ 0 for every x of the cone. `gradient` may be a stack of any length."""
        return not gradient.any()

    def violation(self, value: Floats, tasks: Tasks) -> float:
        """How far `value` lies outside the variable's set, relative to its own size; the worst task's if per task."""
        count = len(value) if self.is_stacked else 1
        sizes = np.linalg.norm(value.reshape(count, -1), axis=1)
        distances = np.linalg.norm((value - self.project(value, tasks)).reshape(count, -1), axis=1)
        return float((distances / np.where(sizes > 0, sizes, 1.0)).max())

    def constraint_latex(self) -> str | None:
        return None

    @property
    def variables(self) -> tuple["Variable", ...]:
        return (self,)

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        return values[self.name]

    def adjoint(self, gradient: Floats) -> Gradients:
        return {self.name: gradient}

    def latex(self) -> str:
        return latex.symbol(self.name, "t" if self.per_task else "")


class Metric(Expression):
    """A distance for each task. Subclasses give `matrix`, or `embed` and `distances` if they have none."""

    convex: ClassVar[bool] = False

    @property
    def has_matrix(self) -> bool:
        """Whether each task's distance is zᵀMz for one matrix M."""
        return not self.is_local

    @abstractmethod
    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        """The d × d matrix of the task at `index`."""

    def embed(self, values: Values, tasks: Tasks, index: int, rows: Floats) -> Floats:
        """`rows` mapped to where the task's distance is Euclidean."""
        return rows @ square_root(self.matrix(values, tasks, index))

    def coordinates(self, values: Values, tasks: Tasks, index: int, rows: Floats) -> Floats:
        """Points with the lengths and distances that `embed` gives, along whichever axes cost least."""
        return self.embed(values, tasks, index, rows)

    def distances(self, values: Values, tasks: Tasks, index: int) -> Distances:
        return Distances.under(tasks.centred(index), self.matrix(values, tasks, index))

    def distance_latex(self) -> str:
        return rf"(x_i - x_j)^\top {self.bracketed()} (x_i - x_j)"

    def bracketed(self) -> str:
        return self.latex()


def joint_axes(expressions: Iterable[Expression]) -> Axes:
    """The axes of a sum. Groups of tasks add nothing to an axis over the tasks themselves."""
    axes = NO_AXES.union(*(expression.axes for expression in expressions))
    return frozenset(axis for axis in axes if not (TASKS in axes and isinstance(axis, TaskGroups)))


def refuse_local(metric: Expression) -> None:
    if metric.is_local:
        raise UnsupportedError(
            "A local metric has a matrix for each group of rows, so a task has no single matrix and no embedding. "
            "Use its distances, or the matrices in result.variables."
        )
