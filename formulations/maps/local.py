"""A local metric: a matrix for each task, plus matrices that follow the group of the row measured to."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.maps.mixed import aligned_to_tasks
from mtml_convex.formulations.metrics.axes import Axes, RowGroups
from mtml_convex.formulations.metrics.base import Metric, Variable
from mtml_convex.formulations.metrics.expressions import Affine, TaskScaled, identity, sum_of
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values
from mtml_convex.formulations.numerics.context import Context
from mtml_convex.formulations.numerics.gradients import Gradients, add_gradients


class LocalPart(NamedTuple):
    """In task t, table row j adds factors[t] · Σ_k weights[j, k] · variable[k] to the metric."""

    variable: Variable
    weights: Floats
    factors: Floats


@dataclass(frozen=True, eq=False)
class LocalMetric(Metric):
    """d_t(i, j) = (x_i − x_j)ᵀ (base_t + the parts of row j) (x_i − x_j).

    It is not an `Affine`, so that nothing can mistake it for one matrix a task.
    """

    base: Affine
    parts: tuple[LocalPart, ...]
    declared: Affine

    convex = True
    per_task = True

    @classmethod
    def of(cls, metric: Affine, tasks: Tasks) -> "LocalMetric":
        parts = []
        for factor, core in (part.unscaled for part in metric.summands if part.is_local):
            factors = np.full(len(tasks), factor)
            while isinstance(core, TaskScaled):
                factors *= core.each(tasks)
                core = core.core
            (grouping,) = core.axes
            parts.append(LocalPart(core.variables[0], cast(RowGroups, grouping).weights, factors))
        others = [part for part in metric.summands if not part.is_local] or [0 * identity]
        return cls(aligned_to_tasks(sum_of(others), tasks), tuple(parts), metric)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.declared.variables

    @property
    def axes(self) -> Axes:
        return self.declared.axes

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        return self.declared.matrix(values, tasks, index)  # it explains that there is none

    def distances(self, values: Values, tasks: Tasks, index: int) -> "LocalDistances":
        return self.distances_among(values, tasks, index, tasks.members[index].rows, tasks.centred(index))

    def distances_among(
        self, values: Values, tasks: Tasks, index: int, table_rows: Ints, rows: Floats
    ) -> "LocalDistances":
        """Under the metric of the task at `index`, between any `table_rows`, whose features are `rows`."""
        layers = [
            (part.factors[index] * weights, Distances.under(rows, matrix))
            for part in self.parts
            for weights, matrix in zip(part.weights[table_rows].T, values[part.variable.name], strict=True)
            if weights.any()
        ]
        return LocalDistances(Distances.under(rows, self.base.matrix(values, tasks, index)), layers)

    @cached_property
    def row_weights(self) -> Floats:
        """For each table row, how much each of a task's `layers` counts in the distances to it."""
        return np.column_stack([np.ones(len(self.parts[0].weights)), *(part.weights for part in self.parts)])

    def layers(self, base: Floats | float, values: Values, tasks: Tasks) -> Floats:
        """For each task its base and then its local matrices, shape (T, L, d, d). A missing variable counts as zero."""
        stack = np.empty((len(tasks), self.row_weights.shape[1], tasks.n_features, tasks.n_features))
        stack[:, 0] = base
        for part, places in self.placed_parts():
            np.multiply(part.factors[:, None, None, None], values.get(part.variable.name, 0.0), out=stack[:, places])
        return stack

    def pull_back(self, gradients: Floats) -> Gradients:
        """The adjoint of `layers`."""
        local: list[Gradients] = []
        for part, places in self.placed_parts():
            of_part = gradients[:, places]
            summed = part.factors @ of_part.reshape(len(of_part), -1)  # tensordot would copy the slice first
            local.append({part.variable.name: summed.reshape(of_part.shape[1:])})
        return add_gradients(self.base.pull_back(gradients[:, 0]), *local)

    def placed_parts(self) -> Iterator[tuple[LocalPart, slice]]:
        """Each part, with its places among the layers."""
        end = 1
        for part in self.parts:
            yield part, slice(end, end := end + part.weights.shape[1])

    def latex(self) -> str:
        return self.declared.latex()

    def bracketed(self) -> str:
        return self.declared.bracketed()


class LocalDistances(Distances):
    """d(i, j) = base(i, j) + Σ weights[j] · layer(i, j), which need not be d(j, i)."""

    def __init__(self, base: Distances, layers: list[tuple[Floats, Distances]], is_unordered: bool = False) -> None:
        super().__init__(base.left, base.right)
        self._base = base
        self._layers = layers
        self._is_unordered = is_unordered

    def in_context(self, context: Context) -> Distances:
        self._base.in_context(context)
        return self

    def unordered(self) -> "LocalDistances":
        return LocalDistances(self._base, self._layers, is_unordered=True)

    def pairs(self, first: Ints, second: Ints) -> Floats:
        distances = self._base.pairs(first, second)
        for weights, layer in self._layers:
            shares = (weights[first] + weights[second]) / 2 if self._is_unordered else weights[second]
            used = np.flatnonzero(shares)
            distances[used] += shares[used] * layer.pairs(first[used], second[used])
        return distances

    def block(self, first: Ints, second: Ints) -> Floats:
        distances = self._base.block(first, second)
        share = 0.5 if self._is_unordered else 1.0
        for weights, layer in self._layers:
            used = np.flatnonzero(weights[second])
            distances[:, used] += share * weights[second[used]] * layer.block(first, second[used])
            if self._is_unordered:
                used = np.flatnonzero(weights[first])
                distances[used] += share * weights[first[used], None] * layer.block(first[used], second)
        return distances


def canonical_metric(metric: Metric, tasks: Tasks) -> Metric:
    """A metric as the solvers take it: aligned to the tasks, or split into its local parts and the rest."""
    if not isinstance(metric, Affine):
        return metric
    return LocalMetric.of(metric, tasks) if metric.is_local else aligned_to_tasks(metric, tasks)
