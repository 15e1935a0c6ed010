"""Variables, each with the set that it must lie in."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Cone, Variable
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.spanned import Held, held, of_task
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Values
from mtml_convex.formulations.numerics.linalg import project_psd, symmetrise
from mtml_convex.formulations.numerics.rounding import is_psd, surely_psd
from mtml_convex.formulations.numerics.slopes import Slopes


@dataclass(frozen=True)
class Symmetric(Variable, Affine):
    """A symmetric d × d matrix of any sign."""

    is_matrix = True
    adjoint = Affine.adjoint

    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        return (tasks.n_features, tasks.n_features)

    def project_cone(self, value: Floats, tasks: Tasks) -> Floats:
        return symmetrise(value)

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        return np.asarray(self.held_matrix(values, tasks, index))

    def held_matrix(self, values: Values, tasks: Tasks, index: int) -> Held:
        value = held(values)[self.name]
        return of_task(value, index) if self.per_task else value

    def coefficients(self, fixed: Container[str]) -> dict[Variable, float]:
        return {} if self.name in fixed else {self: 1.0}

    def pull_back(self, slopes: Floats) -> Slopes:
        return {self.name: slopes if self.per_task else slopes.sum(axis=0)}


@dataclass(frozen=True)
class PSD(Symmetric):
    """A positive semidefinite d × d matrix.

    With `by_view` it is block diagonal, one block per view. With `diagonal` it is a non-negative weight for each
    feature, whose value is still given as a matrix.
    """

    by_view: bool = False
    diagonal: bool = False
    cone = Cone.SEMIDEFINITE

    def start(self, tasks: Tasks) -> Floats:
        return np.zeros(self.shape(tasks)) + np.eye(self.shape(tasks)[-1])

    def blocks(self, tasks: Tasks) -> tuple[slice, ...]:
        if self.diagonal:
            return tuple(slice(a, a + 1) for a in range(tasks.n_features))
        return tasks.view_slices if self.by_view else super().blocks(tasks)

    def present(self, tasks: Tasks) -> Bools:
        block = np.empty(self.shape(tasks)[-1])
        for own in self.blocks(tasks):
            block[own] = own.start
        return block[:, None] == block

    def project_cone(self, value: Floats, tasks: Tasks) -> Floats:
        if self.diagonal:
            return np.maximum(value, 0.0) * self.present(tasks)
        projected = np.zeros_like(value)
        for block in self.blocks(tasks):
            projected[..., block, block] = project_psd(value[..., block, block])
        return projected

    def project_dual(self, slope: Floats, tasks: Tasks) -> Floats:
        return surely_psd(self.project_cone(slope, tasks)) + slope * ~self.present(tasks)

    def in_dual_cone(self, slope: Floats, tasks: Tasks) -> bool:
        return is_psd(self.in_span(slope, tasks))

    def constraint_latex(self) -> str:
        layout = "diagonal" if self.diagonal else "one block per view" if self.by_view else None
        return rf"{self.latex()} \succeq 0" + (rf"\text{{ ({layout})}}" if layout else "")


@dataclass(frozen=True)
class NonNegative(Variable):
    """A vector of `size` numbers, none negative."""

    size: int = 1
    cone = Cone.NON_NEGATIVE

    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        return (self.size,)

    def start(self, tasks: Tasks) -> Floats:
        return np.ones(self.shape(tasks))

    def project_cone(self, value: Floats, tasks: Tasks) -> Floats:
        return np.maximum(value, 0.0)

    def project_dual(self, slope: Floats, tasks: Tasks) -> Floats:
        return np.maximum(slope, 0.0)

    def in_dual_cone(self, slope: Floats, tasks: Tasks) -> bool:
        return bool((slope >= 0).all())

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

    def start(self, tasks: Tasks) -> Floats:
        order = len(tasks) + self.sources
        return np.zeros(self.shape(tasks)) + np.eye(order) / order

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

    def pull_back(self, slopes: Floats) -> Slopes:
        along = np.einsum("tbi,bi->tb", self.basis @ slopes, self.basis)
        return {self.weights.name: along if self.per_task else along.sum(axis=0)}

    def latex(self) -> str:
        return rf"\sum_b {latex.symbol(self.weights.name, 'tb' if self.per_task else 'b')}\, b b^\top"

    def bracketed(self) -> str:
        return rf"\Big({self.latex()}\Big)"
