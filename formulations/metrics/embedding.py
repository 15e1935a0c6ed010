"""Metrics that map the rows and then measure Euclidean distance."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np

from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Metric, Variable
from mtml_convex.formulations.numerics.arrays import Floats, Values


class Embedding(Metric):
    """d_t(i, j) = ‖f_t(x_i) − f_t(x_j)‖², for a map f_t that depends on the variables."""

    @property
    def per_task(self) -> bool:  # type: ignore[override]
        return any(variable.per_task for variable in self.variables)

    @abstractmethod
    def embed(self, values: Values, tasks: Tasks, index: int, rows: Floats) -> Floats:
        """f_t of each of `rows`, for the task at `index`."""

    @abstractmethod
    def start(self, tasks: Tasks, rng: np.random.Generator) -> dict[str, Floats]:
        """The values from which a local solver usually starts."""

    def inputs(self, tasks: Tasks, index: int) -> Floats:
        """The rows of the task at `index`, as the map takes them."""
        return tasks.X[tasks.members[index].rows]

    def distances(self, values: Values, tasks: Tasks, index: int) -> Distances:
        return Distances.euclidean(self.embed(values, tasks, index, self.inputs(tasks, index)))


def task_values(variables: Iterable[Variable], values: Values, index: int) -> dict[str, Floats]:
    """The values as one task sees them: its own slice of each per-task variable, and the shared ones whole."""
    return {v.name: values[v.name][index] if v.per_task else values[v.name] for v in variables}
