"""Variables, each with the set that it must lie in."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Affine, Expression
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import project_psd, symmetrise


@dataclass(frozen=True)
class Variable(Expression):
    """A named array to be learnt. With `per_task` its first axis runs over the tasks."""

    name: str
    per_task: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.isidentifier():
            raise ValueError(f"A variable's name must be a Python identifier such as 'M0'; got {self.name!r}.")

    @abstractmethod
    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        """The shape of one task's value, or of the one shared value."""

    def shape(self, tasks: Tasks) -> tuple[int, ...]:
        return (len(tasks),) * self.per_task + self.item_shape(tasks)

    def project(self, value: Floats, tasks: Tasks) -> Floats:
        """A point of the variable's set near `value`."""
        return value

    def violation(self, value: Floats, tasks: Tasks) -> float:
        """How far `value` lies outside the variable's set, relative to its own size; the worst task's if per task."""
        count = len(value) if self.per_task else 1
        sizes = np.linalg.norm(value.reshape(count, -1), axis=1)
        distances = np.linalg.norm((value - self.project(value, tasks)).reshape(count, -1), axis=1)
        return float((distances / np.where(sizes > 0, sizes, 1.0)).max())

    def constraint_latex(self) -> str | None:
        return None

    @property
    def variables(self) -> tuple["Variable", ...]:
        return (self,)

    def latex(self) -> str:
        return latex.symbol(self.name, "t" if self.per_task else "")


@dataclass(frozen=True)
class PSD(Variable, Affine):
    """A positive semidefinite d × d matrix. With `by_view` it is block diagonal, one block per view."""

    by_view: bool = False

    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        return (tasks.n_features, tasks.n_features)

    def blocks(self, tasks: Tasks) -> tuple[slice, ...]:
        """The columns of each diagonal block."""
        return tasks.view_slices if self.by_view else (slice(0, tasks.n_features),)

    def project(self, value: Floats, tasks: Tasks) -> Floats:
        projected = np.zeros_like(value)
        for block in self.blocks(tasks):
            projected[..., block, block] = project_psd(value[..., block, block])
        return projected

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        return values[self.name]

    def pull_back(self, slopes: Floats) -> dict[str, Floats]:
        return {self.name: slopes if self.per_task else slopes.sum(axis=0)}

    def constraint_latex(self) -> str:
        return rf"{self.latex()} \succeq 0" + (r"\text{ (one block per view)}" if self.by_view else "")


@dataclass(frozen=True)
class NonNegative(Variable):
    """A vector of `size` numbers, none negative."""

    size: int = 1

    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        return (self.size,)

    def project(self, value: Floats, tasks: Tasks) -> Floats:
        return np.maximum(value, 0.0)

    def constraint_latex(self) -> str:
        return rf"{self.latex()} \ge 0"


@dataclass(frozen=True)
class Free(Variable):
    """An unconstrained array whose shape, for one task, is `dimensions`."""

    dimensions: tuple[int, ...] = ()

    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        return self.dimensions


@dataclass(frozen=True)
class TaskCovariance(Variable):
    """A PSD matrix of trace 1 that relates the tasks.

    With `sources` = n it relates n given metrics to one new task, as [[(1 − w)/n · I, v], [vᵀ, w]].
    """

    sources: int = 0

    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        return (len(tasks) + self.sources,) * 2

    def project(self, value: Floats, tasks: Tasks) -> Floats:
        projected = self._with_structure(symmetrise(value)) if self.sources else project_psd(value)
        trace = np.trace(projected)
        return projected / trace if trace > 0 else np.eye(len(value)) / len(value)

    def _with_structure(self, value: Floats) -> Floats:
        n = self.sources
        level, own = max(np.trace(value[:n, :n]) / n, 0.0), max(value[n, n], 0.0)
        link = value[:n, n]
        if link @ link > level * own:
            link = link * np.sqrt(level * own / (link @ link))
        return np.block([[level * np.eye(n), link[:, None]], [link, own]])

    def constraint_latex(self) -> str:
        if self.sources:
            blocks = r"\begin{pmatrix} \frac{1 - w}{n} I & v \\ v^\top & w \end{pmatrix}"
            return rf"{self.latex()} = {blocks} \succeq 0"
        return rf"{self.latex()} \succeq 0,\; \operatorname{{tr}} {self.latex()} = 1"


@dataclass(frozen=True, eq=False)
class BasisMetric(Affine):
    """Σ_b W_b · b bᵀ over the rows b of `basis`, with non-negative weights W."""

    weights: NonNegative
    basis: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "basis", checks.finite_array("basis", self.basis, (self.weights.size, None)))

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return self.weights.per_task

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.weights,)

    def check(self, tasks: Tasks) -> None:
        checks.finite_array("basis", self.basis, (None, tasks.n_features))

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        return (self.basis.T * values[self.weights.name][..., None, :]) @ self.basis

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        weights = values[self.weights.name]
        return (self.basis.T * (weights[index] if self.per_task else weights)) @ self.basis

    def pull_back(self, slopes: Floats) -> dict[str, Floats]:
        along = np.einsum("tbi,bi->tb", self.basis @ slopes, self.basis)
        return {self.weights.name: along if self.per_task else along.sum(axis=0)}

    def latex(self) -> str:
        return rf"\sum_b {latex.symbol(self.weights.name, 'tb' if self.per_task else 'b')}\, b b^\top"

    def bracketed(self) -> str:
        return rf"\Big({self.latex()}\Big)"
