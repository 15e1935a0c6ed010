"""Which kind of group takes which tasks."""

from collections.abc import Callable, Sequence

import numpy as np

from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.groups.group import ComparisonTask, SoftmaxTask, Task, TaskGroup
from mtml_convex.solvers.first_order.groups.remote_group import RemoteGroup
from mtml_convex.solvers.first_order.groups.split_group import JoinedGroups
from mtml_convex.solvers.first_order.groups.stacked_group import StackedComparisons, StackedSoftmax
from mtml_convex.solvers.first_order.groups.threaded_group import ThreadedComparisons, ThreadedGroup, ThreadedThresholds
from mtml_convex.solvers.first_order.per_task.comparison_loss import ComparisonLoss, suits_kernels
from mtml_convex.solvers.first_order.per_task.geometry import LocalGeometry
from mtml_convex.solvers.first_order.per_task.listed_loss import ListedSum
from mtml_convex.solvers.first_order.per_task.local_comparisons import LocalComparisonLoss
from mtml_convex.solvers.first_order.per_task.local_softmax import LocalSoftmaxSum
from mtml_convex.solvers.first_order.per_task.softmax_loss import SoftmaxSum
from mtml_convex.solvers.first_order.per_task.task_loss import TaskLoss
from mtml_convex.solvers.first_order.workers import Workers


def placed(make: Callable[[Sequence[Task], Workers], TaskGroup], tasks: Sequence[Task], workers: Workers) -> TaskGroup:
    """`make` is one of the functions below. With a cluster, each of its workers runs that for a share of the tasks."""
    if workers.cluster is not None:
        return RemoteGroup(workers.cluster, make, tasks)
    for task in tasks:
        task.geometry.context = workers.context
    return make(tasks, workers)


def softmax_group(tasks: Sequence[SoftmaxTask], workers: Workers) -> TaskGroup:
    def threaded(members: Sequence[SoftmaxTask]) -> TaskGroup:
        return ThreadedGroup(workers.map(_softmax_sum, members), workers)

    return _by_size(tasks, lambda _: True, StackedSoftmax, threaded, workers)


def _softmax_sum(task: SoftmaxTask) -> TaskLoss:
    geometry, weight, sets = task
    return LocalSoftmaxSum(geometry, weight, sets) if isinstance(geometry, LocalGeometry) else SoftmaxSum(*task)


def comparison_group(tasks: Sequence[ComparisonTask], workers: Workers) -> TaskGroup:
    def threaded(members: Sequence[ComparisonTask]) -> TaskGroup:
        return ThreadedComparisons(workers.map(_comparison_sum, members), workers)

    def stacks(task: ComparisonTask) -> bool:
        is_usual = (
            suits_kernels(task.comparisons) and task.comparisons.shape == tasks[0].comparisons.shape
        )  # a stack has one shape
        return is_usual and task.comparisons.count <= tuning.STACKED_COMPARISONS

    return _by_size(tasks, stacks, StackedComparisons, threaded, workers)


def _comparison_sum(task: ComparisonTask) -> ComparisonLoss:
    if not suits_kernels(task.comparisons):
        return ListedSum(*task)
    return LocalComparisonLoss(*task) if task.geometry.is_local else ComparisonLoss(*task)


def threshold_group(tasks: Sequence[ComparisonTask], workers: Workers) -> TaskGroup:
    return ThreadedThresholds([ListedSum(*task) for task in tasks], workers)


def _by_size(
    tasks: Sequence[Task],
    stacks: Callable[[Task], bool],
    stacked: Callable[[Sequence[Task]], TaskGroup],
    threaded: Callable[[Sequence[Task]], TaskGroup],
    workers: Workers,
) -> TaskGroup:
    """Small tasks are stacked with those of up to twice their rows, so that little is padding. Class 0 is the rest."""

    def size_class(task: Task) -> int:
        n, d = task.rows.shape
        is_small = (
            n <= tuning.STACKED_ROWS
            and n * d * d <= tuning.THREADED_WORK
            and not task.geometry.is_local
            and stacks(task)
        )
        return max(n - 1, 15).bit_length() if is_small else 0

    classes = np.array([size_class(task) for task in tasks])
    classes *= np.bincount(classes)[classes] >= tuning.STACKED_TASKS
    members = [np.flatnonzero(classes == one) for one in np.unique(classes)]
    groups = [(stacked if classes[places[0]] else threaded)([tasks[t] for t in places.tolist()]) for places in members]
    return groups[0] if len(groups) == 1 else JoinedGroups(groups, members, workers)
