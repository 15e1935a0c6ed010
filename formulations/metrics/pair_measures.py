"""The distances or inner products of listed pairs of rows, and the task that measures each pair."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.maps.local import LocalMetric, canonical_metric
from mtml_convex.formulations.metrics.base import Metric, Variable
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values, row_blocks


@dataclass(frozen=True, eq=False)
class PairMeasures:
    """What `sqdist` and `inner` measure. `task` is None, one task's name, or a list with a name for each pair."""

    first: Ints
    second: Ints
    metric: Affine | None
    task: Any
    is_inner: bool

    @property
    def variables(self) -> tuple[Variable, ...]:
        return () if self.metric is None else self.metric.variables

    def owners(self, tasks: Tasks) -> Ints:
        """Each pair's task, as a position in `tasks.names`."""
        if (last := max(self.first.max(), self.second.max())) >= len(tasks.X):
            raise ValueError(f"Rows are numbered from 0 to {len(tasks.X) - 1} in this table; got the row {last}.")
        if self.task is not None:
            return self._named_owners(tasks)
        holders = tasks_holding(tasks, self.first, self.second)
        for place in np.flatnonzero(np.diff(holders.indptr) != 1)[:1]:
            pair = [int(self.first[place]), int(self.second[place])]
            if not (names := [tasks.names[index] for index in holders[[place]].indices]):
                raise ValueError(f"{in_no_task(tasks, pair)} Name the task whose metric is meant, with task=.")
            raise ValueError(
                f"The pair {pair} lies in the tasks {checks.listing(names)}. Say which is meant with task=, giving "
                "one name, or one for each pair."
            )
        return holders.indices.astype(np.int64)

    def _named_owners(self, tasks: Tasks) -> Ints:
        places = {name: index for index, name in enumerate(tasks.names)}
        names = self.task if isinstance(self.task, list) else [self.task]
        if unknown := [name for name in dict.fromkeys(names) if name not in places]:
            raise ValueError(f"task must be among {checks.listing(tasks.names)}; got {checks.listing(unknown)}.")
        return np.array([places[name] for name in names]) + np.zeros(len(self.first), dtype=np.int64)

    def value_at(self, values: Values, tasks: Tasks, metric: Metric) -> Floats:
        metric = canonical_metric(self.metric or metric, tasks)
        owners = self.owners(tasks)
        measures = np.empty(len(owners))
        for index in np.unique(owners).tolist():
            places = np.flatnonzero(owners == index)
            for part in row_blocks(len(places), 4 * tasks.n_features):
                measures[places[part]] = self._in_task(values, tasks, metric, index, places[part])
        return measures

    def _in_task(self, values: Values, tasks: Tasks, metric: Metric, index: int, places: Ints) -> Floats:
        left = tasks.X[self.first[places]]
        right = tasks.X[self.second[places]]
        if not self.is_inner:
            left = right = left - right
        if not isinstance(metric, LocalMetric):
            return np.vecdot(left @ metric.matrix(values, tasks, index), right)
        measures = np.vecdot(left @ metric.base.matrix(values, tasks, index), right)
        for part in metric.parts:
            for weights, matrix in zip(part.weights[self.second[places]].T, values[part.variable.name], strict=True):
                used = np.flatnonzero(weights)
                measures[used] += part.factors[index] * weights[used] * np.vecdot(left[used] @ matrix, right[used])
        return measures

    def latex(self, first: str, second: str) -> str:
        """The measure of the two rows with these symbols."""
        if self.is_inner:
            matrix = "M^{(t)}" if self.metric is None else self.metric.bracketed()
            return rf"x_{{{first}}}^\top {matrix} x_{{{second}}}"
        return f"d_{{{'t' if self.metric is None else self.metric.latex()}}}({first}, {second})"


def tasks_holding(tasks: Tasks, first: Ints, second: Ints) -> sparse.csr_array:
    """A row for each pair, with an entry for each task that holds both its rows."""
    rows = np.concatenate([task.rows for task in tasks])
    owners = np.repeat(np.arange(len(tasks)), [len(task.rows) for task in tasks])
    membership = sparse.csr_array((np.ones(len(rows)), (rows, owners)), shape=(len(tasks.X), len(tasks)))
    return membership[first] * membership[second]


def in_no_task(tasks: Tasks, pair: list[int]) -> str:
    owners = (checks.listing(task.name for task in tasks if row in task.rows) or "none" for row in pair)
    return f"The pair {pair} lies in no task, so no metric measures it: its rows belong to {' and to '.join(owners)}."
