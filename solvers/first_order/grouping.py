"""Which kind of group takes which tasks."""

from collections.abc import Sequence

from mtml_convex.solvers.first_order.group import HingeTask, SoftmaxTask, TaskGroup
from mtml_convex.solvers.first_order.hinge_loss import HingeSum, suits_kernels
from mtml_convex.solvers.first_order.listed_loss import ListedSum
from mtml_convex.solvers.first_order.softmax_loss import SoftmaxSum
from mtml_convex.solvers.first_order.threaded_group import ThreadedGroup, ThreadedHinges, ThreadedThresholds
from mtml_convex.solvers.first_order.workers import Workers


def softmax_group(tasks: Sequence[SoftmaxTask], workers: Workers) -> TaskGroup:
    return ThreadedGroup([SoftmaxSum(*task) for task in tasks], workers)


def hinge_group(tasks: Sequence[HingeTask], workers: Workers) -> TaskGroup:
    return ThreadedHinges([(HingeSum if suits_kernels(task.hinges) else ListedSum)(*task) for task in tasks], workers)


def threshold_group(tasks: Sequence[HingeTask], workers: Workers) -> TaskGroup:
    return ThreadedThresholds([ListedSum(*task) for task in tasks], workers)
