"""Terms of matrix expressions, which have a value for each matrix that their arguments combine to."""

from collections.abc import Hashable, Sequence

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.axes import (
    BY_TASK,
    TASKS,
    Axes,
    Combinations,
    Grouping,
    RowGroups,
    TaskGroups,
    count_of,
)
from mtml_convex.formulations.metrics.base import joint_axes
from mtml_convex.formulations.term import Term


class MatrixTerm(Term):
    """It has a value for each task, each group, or each distinct combination of those that its arguments have."""

    @property
    def axes(self) -> Axes:
        return joint_axes(self.arguments)

    @property
    def per_task(self) -> bool:
        return self.axes == BY_TASK

    @property
    def is_vector(self) -> bool:
        return bool(self.axes)

    def size(self, tasks: Tasks) -> int:
        return count_of(tasks, self.axes)

    def part_names(self, tasks: Tasks) -> Sequence[Hashable]:
        if any(isinstance(axis, Grouping) for axis in self.axes):
            return Combinations(tasks, self.axes).names
        return super().part_names(tasks)

    def sum_latex(self) -> str:
        kinds = {type(axis) for axis in self.axes}
        if not kinds & {TaskGroups, RowGroups}:
            return super().sum_latex()
        # Within a task's own matrix, its group is given.
        indices = ["t" if TASKS in self.axes else "g" * (TaskGroups in kinds), "c" * (RowGroups in kinds)]
        return rf"\sum_{{{', '.join(filter(None, indices))}}}"
