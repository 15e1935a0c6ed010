"""Multi-task metric learning in a common subspace (Yang, Huang and Liu, 2013)."""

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

    `rank` is the dimension of the common subspace; by default 40, or d if that is less. The other arguments
    are those of `mt_lmnn`. The factors are not unique, so compare `result.metrics`.
    """
    L0 = projection("L0", check_tasks(tasks), rank, per_task=False, usual=40)
    R = Free("R", per_task=True, dimensions=(L0.dimensions[0],) * 2)
    return Problem(tasks, Chained(R, L0), LMNNLoss(k, push, neighbours, neighbour_metric).named("loss"), "mtmlcs")
