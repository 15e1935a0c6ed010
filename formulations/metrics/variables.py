"""Variables, each with the set that it must lie in."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, ClassVar

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.axes import BY_TASK, NO_AXES, Axes, Grouping, RowGroups, TaskGroups
from mtml_convex.formulations.metrics.base import Cone, Variable, refuse_local
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.scalars import ScalarVariable
from mtml_convex.formulations.metrics.spanned import Held, held, of_task
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Values
from mtml_convex.formulations.numerics.gradients import Gradients
from mtml_convex.formulations.numerics.linalg import project_psd, symmetrise
from mtml_convex.formulations.numerics.rounding import is_psd, surely_psd


@dataclass(frozen=True)
class Symmetric(Variable, Affine):
    """A symmetric d × d matrix of any sign, or a stack of them.

    Args:
        name: The variable's key in `Result.variables`.
        per_task: Whether each task has a matrix of its own.
        task_groups: For one matrix for each group of tasks, each task's group: a list in the order of `tasks.names`,
            or a dict by name. The matrices are stacked in the sorted order of the groups.
        row_groups: For a local metric, each table row's group, or non-negative weights of shape (rows, groups). The
            distance from row i to row j uses the matrix of j's group, or j's weighted sum of the matrices.
        diagonal: Whether all entries off the diagonal are zero. The value is still given as a matrix.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> F.Symmetric("G", task_groups=["east", "east", "west"]).latex()
        'G_{g}'
    """

    task_groups: Any = field(default=None, kw_only=True)
    row_groups: Any = field(default=None, kw_only=True)
    # Only `PSD` takes this. It is named here to keep its place among that class's arguments.
    by_view: ClassVar[bool] = False
    diagonal: bool = field(default=False, kw_only=True)

    is_matrix = True
    adjoint = Affine.adjoint

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.per_task + (self.task_groups is not None) + (self.row_groups is not None) > 1:
            raise ValueError(
                f"{self.name} takes one of per_task, task_groups and row_groups; got several. To combine them, add a "
                "variable of each kind."
            )
        if not isinstance(self.task_groups, TaskGroups | None):
            object.__setattr__(self, "task_groups", TaskGroups(self.task_groups))
        if not isinstance(self.row_groups, RowGroups | None):
            object.__setattr__(self, "row_groups", RowGroups(self.row_groups))

    @property
    def grouping(self) -> Grouping | None:
        return self.row_groups if self.task_groups is None else self.task_groups

    @property
    def axes(self) -> Axes:
        if self.grouping is not None:
            return frozenset([self.grouping])
        return BY_TASK if self.per_task else NO_AXES

    def check(self, tasks: Tasks) -> None:
        if self.grouping is not None:
            self.grouping.check(self.name, tasks)

    def blocks(self, tasks: Tasks) -> tuple[slice, ...]:
        if self.diagonal:
            return tuple(slice(a, a + 1) for a in range(tasks.n_features))
        return super().blocks(tasks)

    def present(self, tasks: Tasks) -> Bools:
        starts = np.empty(self.item_shape(tasks)[-1])
        for block in self.blocks(tasks):
            starts[block] = block.start
        return starts[:, None] == starts

    def project_dual(self, gradient: Floats, tasks: Tasks) -> Floats:
        return gradient * ~self.present(tasks)

    def in_dual_cone(self, gradient: Floats, tasks: Tasks) -> bool:
        return not self.in_span(gradient, tasks).any()

    def constraint_latex(self) -> str | None:
        return rf"{self.latex()} \text{{ diagonal}}" if self.diagonal else None

    def latex(self) -> str:
        if self.grouping is None:
            return super().latex()
        return latex.symbol(self.name, "c" if self.task_groups is None else "g")

    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        return (tasks.n_features, tasks.n_features)

    def project_cone(self, value: Floats, tasks: Tasks) -> Floats:
        return self.in_span(value, tasks)

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        return np.asarray(self.held_matrix(values, tasks, index))

    def held_matrix(self, values: Values, tasks: Tasks, index: int) -> Held:
        value = held(values)[self.name]
        if self.grouping is None:
            return of_task(value, index) if self.per_task else value
        refuse_local(self)
        return of_task(value, int(self.task_groups.codes(tasks)[index]))

    def coefficients(self, fixed: Container[str]) -> dict[Variable, float]:
        return {} if self.name in fixed else {self: 1.0}

    def pull_back(self, gradients: Floats) -> Gradients:
        return {self.name: gradients if self.is_stacked else gradients.sum(axis=0)}


@dataclass(frozen=True)
class PSD(Symmetric):
    """A positive semidefinite d × d matrix, or a stack of them.

    Args:
        name: The variable's key in `Result.variables`.
        per_task: Whether each task has a matrix of its own.
        by_view: Whether it is block diagonal, with one block for each view.
        diagonal: Whether it is a non-negative weight for each feature. The value is still given as a matrix.
        task_groups: As for `Symmetric`: one matrix for each group of tasks.
        row_groups: As for `Symmetric`: a local metric, with one matrix for each group of table rows.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> (F.PSD("M0") + F.PSD("M", per_task=True)).latex()
        'M_{0} + M_{t}'
    """

    by_view: bool = False  # type: ignore[misc]
    diagonal: bool = False
    cone = Cone.SEMIDEFINITE

    def start(self, tasks: Tasks) -> Floats:
        return np.zeros(self.shape(tasks)) + np.eye(self.shape(tasks)[-1])

    def blocks(self, tasks: Tasks) -> tuple[slice, ...]:
        return tasks.view_slices if self.by_view and not self.diagonal else super().blocks(tasks)

    def project_cone(self, value: Floats, tasks: Tasks) -> Floats:
        if self.diagonal:
            return np.maximum(value, 0.0) * self.present(tasks)
        projected = np.zeros_like(value)
        for block in self.blocks(tasks):
            projected[..., block, block] = project_psd(value[..., block, block])
        return projected

    def project_dual(self, gradient: Floats, tasks: Tasks) -> Floats:
        return surely_psd(self.project_cone(gradient, tasks)) + gradient * ~self.present(tasks)

    def in_dual_cone(self, gradient: Floats, tasks: Tasks) -> bool:
        return is_psd(self.in_span(gradient, tasks))

    def constraint_latex(self) -> str:
        layout = "diagonal" if self.diagonal else "one block per view" if self.by_view else None
        return rf"{self.latex()} \succeq 0" + (rf"\text{{ ({layout})}}" if layout else "")


@dataclass(frozen=True, eq=False)
class NonNegative(ScalarVariable):
    """A vector of `size` numbers, none negative. With the size 1 it is a scalar.

    Args:
        name: The variable's key in `Result.variables`.
        per_task: Whether each task has a value of its own.
        size: How many numbers a value has. A result's value has this length as its last axis, even if it is 1.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> (1 - 2 * F.NonNegative("m")).latex()
        '1 - 2 \\\\, m'
    """

    size: int = 1
    cone = Cone.NON_NEGATIVE

    @property
    def entries(self) -> int:
        return self.size

    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        return (self.size,)

    def start(self, tasks: Tasks) -> Floats:
        return np.ones(self.shape(tasks))

    def project_cone(self, value: Floats, tasks: Tasks) -> Floats:
        return np.maximum(value, 0.0)

    def project_dual(self, gradient: Floats, tasks: Tasks) -> Floats:
        return np.maximum(gradient, 0.0)

    def in_dual_cone(self, gradient: Floats, tasks: Tasks) -> bool:
        return bool((gradient >= 0).all())

    def constraint_latex(self) -> str:
        return rf"{self.latex()} \ge 0"


@dataclass(frozen=True, eq=False)
class Free(ScalarVariable):
    """An unconstrained array. By default it is a scalar.

    Args:
        name: The variable's key in `Result.variables`.
        per_task: Whether each task has a value of its own.
        dimensions: The shape of one value. A scalar's is (), so a result holds one number, or one for each task.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> F.Free("b", per_task=True).latex()
        'b_{t}'
    """

    dimensions: tuple[int, ...] = ()

    @property
    def entries(self) -> int:
        return prod(self.dimensions)

    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        return self.dimensions


@dataclass(frozen=True)
class TaskCovariance(Variable):
    """A PSD matrix Ω of trace 1 that relates the tasks, for `TaskRelationship` and `SourceRelationship`.

    Args:
        name: The variable's key in `Result.variables`.
        per_task: It must stay False, since one Ω relates all tasks.
        sources: With n of them, Ω = [[(1 − w)/n · I, v], [vᵀ, w]] relates n given metrics to one new task.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)
        >>> F.TaskCovariance("Omega").shape(train)
        (2, 2)
    """

    sources: int = 0

    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        return (len(tasks) + self.sources,) * 2

    def start(self, tasks: Tasks) -> Floats:
        order = len(tasks) + self.sources
        return np.zeros(self.shape(tasks)) + np.eye(order) / order

    def project(self, value: Floats, tasks: Tasks) -> Floats:
        projected = self._with_structure(symmetrise(value)) if self.sources else project_psd(value)
        trace = np.trace(projected)
        return projected / trace if trace > 0 else np.eye(len(value)) / len(value)

    def _with_structure(self, value: Floats) -> Floats:
        n = self.sources
        level = max(np.trace(value[:n, :n]) / n, 0.0)
        variance = max(value[n, n], 0.0)
        link = value[:n, n]
        if link @ link > level * variance:
            link = link * np.sqrt(level * variance / (link @ link))
        return np.block([[level * np.eye(n), link[:, None]], [link, variance]])

    def constraint_latex(self) -> str:
        if self.sources:
            blocks = r"\begin{pmatrix} \frac{1 - w}{n} I & v \\ v^\top & w \end{pmatrix}"
            return rf"{self.latex()} = {blocks} \succeq 0"
        return rf"{self.latex()} \succeq 0,\; \operatorname{{tr}} {self.latex()} = 1"


@dataclass(frozen=True, eq=False)
class BasisMetric(Affine):
    """The metric Σ_b W_b · b bᵀ, which is PSD by construction and so needs no matrix cone.

    Args:
        weights: W, a `NonNegative` variable with an entry for each basis vector, shared or per task.
        basis: The vectors b, one a row, as `lda_basis` gives them.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)
        >>> W = F.NonNegative("W", per_task=True, size=2)
        >>> metric = F.BasisMetric(W, [[1.0, 0.0, 0.0], [0.0, 1.0, 1.0]])
        >>> mc.solve(F.Problem(train, metric, F.TripletLoss() + 0.1 * F.Trace(metric))).variables["W"].shape
        (2, 2)
    """

    weights: NonNegative
    basis: Floats

    def __post_init__(self) -> None:
        object.__setattr__(self, "basis", checks.finite_array("basis", self.basis, (self.weights.size, None)))

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return self.weights.per_task

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.weights,)

    def width(self, tasks: Tasks) -> int:
        return self.weights.size

    def check(self, tasks: Tasks) -> None:
        checks.finite_array("basis", self.basis, (None, tasks.n_features))

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        return (self.basis.T * values[self.weights.name][..., None, :]) @ self.basis

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        weights = values[self.weights.name]
        return (self.basis.T * (weights[index] if self.per_task else weights)) @ self.basis

    def pull_back(self, gradients: Floats) -> Gradients:
        along = np.einsum("tbi,bi->tb", self.basis @ gradients, self.basis)
        return {self.weights.name: along if self.per_task else along.sum(axis=0)}

    def adjoint_sizes(self, gradient: Floats) -> Gradients:
        return replace(self, basis=np.abs(self.basis)).adjoint(np.abs(gradient))

    def latex(self) -> str:
        return rf"\sum_b {latex.symbol(self.weights.name, 'tb' if self.per_task else 'b')}\, b b^\top"

    def bracketed(self) -> str:
        return rf"\Big({self.latex()}\Big)"


@dataclass(frozen=True, eq=False)
class Epigraph(Free):
    """The scalar that a lowering introduces to stand above some values, as in max(a, b) = min t with a, b ≤ t."""


def require_per_task(variable: object) -> None:
    if not isinstance(variable, Symmetric) or not variable.per_task:
        raise ValueError(f"A coupling of tasks needs a variable PSD(name, per_task=True); got {variable!r}.")
