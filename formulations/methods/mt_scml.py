"""Multi-task sparse compositional metric learning (Shi, Bellet and Sha, 2014)."""

from typing import Any

from mtml_convex.formulations import checks
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.tasks import Tasks
from mtml_convex.formulations.terms.sparsity import GroupSparsity
from mtml_convex.formulations.terms.triplets import TripletLoss
from mtml_convex.formulations.variables import BasisMetric, NonNegative
from mtml_convex.formulations.weight import Weight


def mt_scml(
    tasks: Tasks, basis: Any, k: int = 3, impostors: int = 10, beta: float = 0.01, *, neighbours: Any = None
) -> Problem:
    """Σ_t mean over triplets of [1 + d(i, j) − d(i, l)]₊ + β Σ_b ‖W_:b‖₂, with M_t = Σ_b W_tb b bᵀ, `W` ≥ 0."""
    basis = checks.finite_array("basis", basis, (None, None))
    W = NonNegative("W", per_task=True, size=len(basis))
    objective = TripletLoss(k, impostors, neighbours).named("loss") + Weight(
        checks.number("beta", beta, above=0), "beta"
    ) * GroupSparsity(W).named("sparsity")
    return Problem(tasks, BasisMetric(W, basis), objective, "mt_scml")
