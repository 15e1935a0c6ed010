"""Neighbourhood components analysis (Goldberger, Roweis, Hinton and Salakhutdinov, 2004)."""

from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.metrics.factored import Factored, projection
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.nca import NCALoss


def nca(tasks: Tasks, rank: int | None = None) -> Problem:
    """−Σ_t Σ_i Σ_{j: y_j = y_i} p_ij, with p_ij ∝ exp(−‖L_t z‖²), over `L` (rank × d for each task).

    Each task is on its own. `rank` is d by default.
    """
    L = projection("L", check_tasks(tasks), rank, per_task=True)
    return Problem(tasks, Factored(L), NCALoss().named("loss"), "nca")
