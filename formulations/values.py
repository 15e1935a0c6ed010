"""The values of a problem's variables, as users give them and as they get them back."""

from collections.abc import Hashable, Iterator, Mapping
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Metric, Variable
from mtml_convex.formulations.metrics.scalars import ScalarVariable
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Values


class TaskMetrics(Mapping[Hashable, Floats]):
    """Builds a matrix only when it is asked for, since low-rank methods run where d × d per task is too much."""

    def __init__(self, tasks: Tasks, metric: Metric, values: Values) -> None:
        self._tasks = tasks
        self._metric = metric
        self._values = values

    def __getitem__(self, name: Hashable) -> Floats:
        return np.array(self._metric.matrix(self._values, self._tasks, self._tasks.index(name)))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._tasks.names)

    def __len__(self) -> int:
        return len(self._tasks)

    def __repr__(self) -> str:
        return f"<metrics of the tasks {checks.listing(self)}>"


def checked_value(variable: Variable, value: object, tasks: Tasks) -> Floats:
    """The value as an array of its variable's shape. One per task may be keyed by task, or bare for one task."""
    name = variable.name
    if variable.per_task and isinstance(value, Mapping):
        if set(value) != set(tasks.names):
            raise ValueError(f"{name} must name the tasks {checks.listing(tasks.names)}; got {checks.listing(value)}.")
        value = [value[task] for task in tasks.names]
    elif variable.per_task and len(tasks) == 1 and np.shape(cast(ArrayLike, value)) == variable.item_shape(tasks):
        value = [value]
    shape = variable.shape(tasks)
    if isinstance(variable, ScalarVariable) and variable.item_shape(tasks) == (1,):  # a scalar needs no axis of its own
        numbers = checks.finite_array(name, value)
        value = numbers[..., None] if numbers.shape == shape[:-1] else numbers
    return checks.finite_array(name, value, shape)
