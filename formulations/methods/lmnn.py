"""Large margin nearest neighbours (Weinberger and Saul, 2009)."""

from __future__ import annotations

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.types import ArraysByTask, Neighbours
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.terms.triplets import LMNNLoss
from mtml_convex.formulations.weight import Weight


def lmnn(
    tasks: Tasks,
    k: int = 3,
    push: float = 1.0,
    ridge: float = 0.0,
    *,
    shared: bool = False,
    neighbours: Neighbours = None,
    neighbour_metric: ArraysByTask | None = None,
) -> Problem:
    """Σ_t ( LMNN_t(M_t) + ridge‖M_t‖² ), over PSD `M`: each task on its own.

    With `shared`, all tasks use one matrix `M`, still learnt from triplets within each task.

    Args:
        tasks: The data.
        k: How many target neighbours each row has.
        push: The weight of pushing impostors away, against pulling target neighbours in.
        ridge: The weight of the penalty on the metric's size.
        shared: Learn one metric for all tasks, still from comparisons within each task.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.
        neighbour_metric: A matrix, or one per task name, under which to choose the neighbours.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.lmnn(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    M = PSD("M", per_task=not shared)
    loss = LMNNLoss(k, push, neighbours, neighbour_metric).named("loss")
    return Problem(tasks, M, loss + Weight(ridge, "ridge") * Frobenius(M).named("ridge"), "lmnn")
