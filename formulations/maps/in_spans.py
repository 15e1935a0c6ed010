"""Matrices over all features, in a problem whose tasks each have coordinates of their own."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.axes import Axes, Items
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.variables import PSD, Symmetric
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.gradients import Gradients
from mtml_convex.formulations.numerics.linalg import as_stack


@dataclass(frozen=True)
class _SizedSymmetric(Symmetric):
    """A variable whose order is not that of the tasks' coordinates. With `items` it is a stack of that length."""

    order: int = field(default=1, kw_only=True)
    items: int | None = field(default=None, kw_only=True)

    @property
    def axes(self) -> Axes:
        return super().axes if self.items is None else frozenset([Items(self.items)])

    def item_shape(self, tasks: Tasks) -> tuple[int, ...]:
        return (self.order, self.order)


@dataclass(frozen=True)
class _SizedPSD(_SizedSymmetric, PSD):
    pass


def resized(variable: Symmetric, name: str, order: int, tasks: Tasks, items: int | None = None) -> Symmetric:
    """A variable of full matrices under another name and order, in a program on these tasks."""
    if order == tasks.n_features and items is None:
        return replace(variable, name=name)
    kind = _SizedPSD if isinstance(variable, PSD) else _SizedSymmetric
    per_task = variable.per_task and items is None
    return kind(
        name, per_task, task_groups=variable.task_groups, row_groups=variable.row_groups, order=order, items=items
    )


@dataclass(frozen=True, eq=False)
class InSpans(Affine):
    """B_tᵀ · `whole` · B_t for each task's basis B_t: all that the task's rows see of a matrix."""

    whole: Affine
    bases: Floats
    per_task = True

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.whole.variables

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        whole = self.whole.evaluate(values, tasks)
        rows = self._rows(whole.dtype)
        # As one product, which is several times quicker than one for each task.
        mapped = rows @ whole if whole.ndim == 3 else (rows.reshape(-1, len(whole)) @ whole).reshape(rows.shape)
        return mapped @ rows.mT

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        return self.bases[index].T @ self.whole.matrix(values, tasks, index) @ self.bases[index]

    def pull_back(self, gradients: Floats) -> Gradients:
        return self.whole.adjoint(self._spread(gradients, self._rows(gradients.dtype)))

    def adjoint_sizes(self, gradient: Floats) -> Gradients:
        return self.whole.adjoint_sizes(self._spread(np.abs(as_stack(gradient)), np.abs(self._double)))

    def restrict(self, factors: Floats) -> Floats:
        """B_tᵀ Y for one Y or one for each task. If Y is a factor of `whole`, these are factors of this."""
        rows = self._rows(factors.dtype)
        if len(factors) > 1:
            return rows @ factors
        return (rows.reshape(-1, rows.shape[2]) @ factors[0]).reshape(*rows.shape[:2], factors.shape[2])

    def extend(self, gradients: Floats, is_shared: bool) -> Floats:
        """The adjoint of `restrict`, which adds up the tasks' B_t G_t if Y is shared."""
        rows = self._rows(gradients.dtype)
        if not is_shared:
            return rows.mT @ gradients
        flat = rows.reshape(-1, rows.shape[2])
        return (flat.T @ gradients.reshape(len(flat), gradients.shape[2]))[None]

    @property
    def is_psd(self) -> bool:
        return self.whole.is_psd

    def latex(self) -> str:
        return rf"B_t^\top {self.whole.bracketed()} B_t"

    def _spread(self, gradients: Floats, rows: Floats) -> Floats:
        mapped = gradients @ rows
        order = rows.shape[2]
        return rows.mT @ mapped if self.whole.per_task else rows.reshape(-1, order).T @ mapped.reshape(-1, order)

    def _rows(self, dtype: np.dtype) -> Floats:
        return self._single if dtype == np.float32 else self._double

    @cached_property
    def _double(self) -> Floats:
        return np.ascontiguousarray(self.bases.mT)

    @cached_property
    def _single(self) -> Floats:
        return self._double.astype(np.float32)
