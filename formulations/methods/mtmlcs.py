"""Multi-task metric learning in a common subspace (Yang, Huang and Liu, 2013)."""

from __future__ import annotations

from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.metrics.factored import Chained, projection
from mtml_convex.formulations.metrics.variables import Free
from mtml_convex.formulations.numerics.types import ArraysByTask, Neighbours
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.triplets import LMNNLoss


def mtmlcs(
    tasks: Tasks,
    rank: int | None = None,
    k: int = 3,
    push: float = 1.0,
    *,
    neighbours: Neighbours = None,
    neighbour_metric: ArraysByTask | None = None,
) -> Problem:
    """Σ_t LMNN_t(L_tᵀL_t) with L_t = R_t L₀, over `L0` (rank × d) and `R` (rank × rank for each task).

    The factors are not unique, so compare `result.metrics`.

    Args:
        tasks: The data.
        rank: The dimension of the common subspace; by default 40, or d if that is less.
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
        >>> result = mc.solve(F.mtmlcs(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    L0 = projection("L0", check_tasks(tasks), rank, per_task=False, usual=40)
    R = Free("R", per_task=True, dimensions=(L0.dimensions[0],) * 2)
    return Problem(tasks, Chained(R, L0), LMNNLoss(k, push, neighbours, neighbour_metric).named("loss"), "mtmlcs")
