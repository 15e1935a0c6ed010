"""Large margin component analysis (Torresani and Lee, 2006)."""

from __future__ import annotations

from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.metrics.factored import Factored, projection
from mtml_convex.formulations.numerics.types import ArraysByTask, Neighbours
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.triplets import LMNNLoss


def lmca(
    tasks: Tasks,
    rank: int | None = None,
    k: int = 3,
    push: float = 1.0,
    *,
    neighbours: Neighbours = None,
    neighbour_metric: ArraysByTask | None = None,
) -> Problem:
    """Σ_t LMNN_t(L_tᵀL_t), over `L` (rank × d for each task): each task on its own.

    Args:
        tasks: The data.
        rank: The number of rows of each task's factor.
        k: How many target neighbours each row has.
        push: The weight of pushing impostors away, against pulling target neighbours in.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.
        neighbour_metric: A matrix, or one per task name, under which to choose the neighbours.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.lmca(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    L = projection("L", check_tasks(tasks), rank, per_task=True, usual=40)
    return Problem(tasks, Factored(L), LMNNLoss(k, push, neighbours, neighbour_metric).named("loss"), "lmca")
