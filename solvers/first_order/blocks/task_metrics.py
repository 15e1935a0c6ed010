"""The map from the variables to what each task's loss measures with: one matrix, or a local metric's layers."""

from functools import cached_property
from itertools import accumulate, pairwise
from operator import call
from typing import NamedTuple, cast

import numpy as np

from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.data.distances import TaskMinorant
from mtml_convex.formulations.maps.in_spans import InSpans
from mtml_convex.formulations.maps.local import LocalMetric
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.gradients import add_gradients
from mtml_convex.formulations.numerics.linalg import EPSILON, symmetrise
from mtml_convex.formulations.numerics.rounding import ROUNDING
from mtml_convex.solvers.first_order.blocks.block import FactorJobs, HessianModel
from mtml_convex.solvers.first_order.groups.group import TaskGroup
from mtml_convex.solvers.first_order.per_task.geometry import Geometry, LocalGeometry
from mtml_convex.solvers.first_order.simd import padded
from mtml_convex.solvers.first_order.space import Space
from mtml_convex.solvers.first_order.workers import Workers

# Past so many columns, the joined factors cost more than the matrix that they stand for.
_COLUMNS_PER_FEATURE = 0.8
_EXTRA_COLUMNS = 20
_COLUMNS_PER_FEATURE_IN_SPANS = 2


class _Summand(NamedTuple):
    """A matrix variable that the metric adds as it is, or as the tasks see it in their `spans`."""

    name: str
    spans: InSpans | None


class TaskMetrics:
    """A matrix for each task."""

    def __init__(self, space: Space, metric: Affine) -> None:
        self._space = space
        self._tasks = space.tasks
        self.matrix = metric

    def geometry(self, index: int, is_unordered: bool) -> Geometry:
        return Geometry(self._tasks.centred(index))

    def evaluate(self, x: Floats) -> Floats:
        return symmetrise(self._space.point(x).metrics)

    def change(self, direction: Floats, dtype: type) -> Floats:
        changes: Floats = self._space.change(self.matrix, direction).astype(dtype, copy=False)
        if changes.ndim == 3:
            return changes
        return changes + np.zeros((len(self._tasks), self._tasks.n_features, self._tasks.n_features), dtype)

    def add_adjoint(self, gradients: Floats, out: Floats) -> None:
        self._space.add(out, self.matrix.pull_back(gradients))

    @cached_property
    def factored_summands(self) -> list[_Summand]:
        """The summands of `matrix`, if their factors side by side are a factor of it; and otherwise none."""
        summands = []
        for outer in self.matrix.summands:
            spans = outer if isinstance(outer, InSpans) else None
            for inner in spans.whole.summands if spans else [outer]:
                multiples = inner.coefficients(()) or {}
                names = [variable.name for variable in multiples if variable.name in self._space.variables]
                if not names or list(multiples.values()) != [1]:
                    return []
                summands.append(_Summand(names[0], spans))
        return summands

    def factor_jobs(self, factors: Values, group: TaskGroup, workers: Workers) -> FactorJobs | None:
        """Hand each task its `factored_summands`' factors side by side, unless the matrices are the cheaper way."""
        summands = self.factored_summands
        ends = list(accumulate((factors[name].shape[2] for name, _ in summands), initial=0))
        dtype = factors[summands[0].name].dtype
        order = self._tasks.n_features
        in_spans = any(spans for _, spans in summands)
        widest = _COLUMNS_PER_FEATURE_IN_SPANS * order if in_spans else _COLUMNS_PER_FEATURE * order + _EXTRA_COLUMNS
        is_wide = ends[-1] > widest
        if is_wide and dtype.itemsize == 8 and not in_spans:
            return None
        joined = np.zeros((len(self._tasks), order, padded(ends[-1], dtype)), dtype)
        parts = [joined[:, :, start:end] for start, end in pairwise(ends)]
        for (name, spans), part in zip(summands, parts, strict=True):
            part[:] = spans.restrict(factors[name]) if spans else factors[name]
        halves = [(name, part) for (name, _), part in zip(summands, parts, strict=True)]
        if not in_spans:
            return FactorJobs(group.factor_jobs(joined), halves)

        def job() -> float:
            value = _through_matrices(group, joined) if is_wide else sum(workers.map(call, group.factor_jobs(joined)))
            for place, (name, spans) in enumerate(summands):
                if spans:
                    halves[place] = (name, spans.extend(parts[place], len(factors[name]) == 1))
            return value

        return FactorJobs([job], halves)

    def add_roots(self, roots: Floats, hessian_model: HessianModel) -> None:
        hessian_model.add_roots(self.matrix, roots)

    def minorant(self, task_minorants: list[TaskMinorant], weights: Floats) -> Minorant:
        return Minorant.of_tasks(self.matrix, task_minorants, weights, self._tasks)

    def as_multiplier(self, x: Floats, metrics: Floats) -> object:
        """The metrics at `x`, in the form in which a loss's multiplier refers to them."""
        return metrics


class LocalTaskMetrics(TaskMetrics):
    """A stack of layers for each task. `matrix` is the first of them."""

    def __init__(self, space: Space, metric: LocalMetric) -> None:
        super().__init__(space, metric.base)
        self._metric = metric

    def geometry(self, index: int, is_unordered: bool) -> Geometry:
        weights = self._metric.row_weights[self._tasks.members[index].rows]
        return LocalGeometry(self._tasks.centred(index), weights, is_unordered)

    def evaluate(self, x: Floats) -> Floats:
        point = self._space.point(x)
        return self._metric.layers(point[self.matrix], point.values, self._tasks)

    def change(self, direction: Floats, dtype: type) -> Floats:
        base = self._space.change(self.matrix, direction)
        return self._metric.layers(base, self._space.views(direction), self._tasks).astype(dtype, copy=False)

    def add_adjoint(self, gradients: Floats, out: Floats) -> None:
        self._space.add(out, self._metric.pull_back(gradients))

    def factor_jobs(self, factors: Values, group: TaskGroup, workers: Workers) -> FactorJobs | None:
        """Hand each task a stack of factors of one width: first those of the base's summands, then the layers'.

        A wider factor of the base is cut into several. There are no jobs unless each part is a plain variable.
        """
        parts = self._metric.parts
        summands = [name for name, spans in self.factored_summands if spans is None]
        if len(summands) < len(self.factored_summands):
            return None
        if any(part.variable.name not in factors or (part.factors != 1).any() for part in parts):
            return None
        dtype = factors[summands[0]].dtype
        width = padded(max(1, *(factors[part.variable.name].shape[2] for part in parts)), dtype)
        ends = np.cumsum([0, *(factors[name].shape[2] for name in summands)]).tolist()
        cuts = ends[-1] // width + 1
        count = len(self._tasks)
        order = self._tasks.n_features
        # With this layout in memory, the base's cuts lie side by side.
        side_by_side = np.zeros((count, order, cuts + self._metric.row_weights.shape[1] - 1, width), dtype)
        stacks = side_by_side.swapaxes(1, 2)
        base = side_by_side.reshape(count, order, -1)
        halves = [(name, base[:, :, start:end]) for name, (start, end) in zip(summands, pairwise(ends), strict=True)]
        for part, places in self._metric.placed_parts():
            name = part.variable.name
            halves += [(name, stack[cuts - 1 :][places, :, : factors[name].shape[2]]) for stack in stacks]
        for name, half in halves:
            half[:] = factors[name]
        return FactorJobs(group.factor_jobs(stacks), halves)

    def add_roots(self, roots: Floats, hessian_model: HessianModel) -> None:
        hessian_model.add_roots(self.matrix, roots[:, 0])
        for part, places in self._metric.placed_parts():
            if part.variable.name in hessian_model.roots:
                scaled = np.abs(part.factors)[:, None, None, None] * roots[:, places]
                sizes = np.trace(scaled, axis1=2, axis2=3)
                shares = sizes / np.maximum(np.linalg.norm(sizes, axis=0), 1e-300)
                hessian_model.roots[part.variable.name] += np.einsum("tk,tkab->kab", shares, scaled)

    def minorant(self, task_minorants: list[TaskMinorant], weights: Floats) -> Minorant:
        constants, gradients, totals, sizes = (np.array(column) for column in zip(*task_minorants, strict=True))
        gradients = weights[:, None, None, None] * gradients
        # No difference of two rows is longer than twice the largest row, in any feature.
        extents = 2 * self._tasks.extents
        cancelled = (ROUNDING / EPSILON / 4 * weights * totals)[:, None, None] * extents[:, :, None] * extents[:, None]
        of_parts = []
        for part in self._metric.parts:
            largest = part.weights.max(axis=0)[:, None, None]
            of_parts.append({part.variable.name: largest * np.tensordot(np.abs(part.factors), cancelled, 1)})
        base = self.matrix.at_zero(self._tasks)
        return Minorant(
            float(weights @ constants + (gradients[:, 0] * base).sum()),
            self._metric.pull_back(gradients),
            float(weights @ sizes + (cancelled * np.abs(base)).sum()),
            cancelled=add_gradients(self.matrix.adjoint_sizes(cancelled), *of_parts),
        )

    def as_multiplier(self, x: Floats, metrics: Floats) -> object:
        views = self._space.views(x)
        return {
            variable.name: views[variable.name].copy() for variable in self._metric.variables if variable.name in views
        }


def _through_matrices(group: TaskGroup, factors: Floats) -> float:
    """The group's value at Y Yᵀ, where Y has more columns than rows. Y is overwritten with half the gradient in it."""
    metrics = symmetrise(np.asarray(factors @ factors.mT, np.float64))
    measurement = group.measure(metrics, np.zeros(len(factors)))
    factors[:] = measurement.gradients.astype(factors.dtype, copy=False) @ factors
    return float(measurement.values.sum())


def task_metrics(space: Space) -> TaskMetrics:
    metric = space.problem.metric
    if isinstance(metric, LocalMetric):
        return LocalTaskMetrics(space, metric)
    return TaskMetrics(space, cast(Affine, metric))
