"""Large margin component analysis (Torresani and Lee, 2006)."""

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
    """Σ_t LMNN_t(L_tᵀL_t), over `L` (rank × d for each task): each task on its own. The arguments are `mtmlcs`'s."""
    L = projection("L", check_tasks(tasks), rank, per_task=True, usual=40)
    return Problem(tasks, Factored(L), LMNNLoss(k, push, neighbours, neighbour_metric).named("loss"), "lmca")
