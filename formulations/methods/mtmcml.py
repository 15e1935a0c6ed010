"""Multi-task maximally collapsing metric learning (Ma, Yang and Tao, 2014)."""

from typing import Any

from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.tasks import Tasks
from mtml_convex.formulations.terms.mcml import MCMLLoss
from mtml_convex.formulations.terms.quadratic import Frobenius, GraphCoupling
from mtml_convex.formulations.variables import PSD
from mtml_convex.formulations.weight import Weight


def mtmcml(
    tasks: Tasks,
    coupling: float = 1.0,
    ridge: float = 1.0,
    graph: Any = None,
    *,
    sample: int | None = None,
    random_state: int = 0,
) -> Problem:
    """Σ_t ( MCML_t(M_t) + ridge‖M_t‖² ) + coupling · Σ_s Σ_t W_st‖M_s − M_t‖², over PSD `M`.

    W is `graph`: symmetric, non-negative, all ones by default. `sample` caps the pairs of each task.
    """
    M = PSD("M", per_task=True)
    objective = (
        MCMLLoss(sample, random_state).named("loss")
        + Weight(ridge, "ridge") * Frobenius(M).named("ridge")
        + Weight(coupling, "coupling") * GraphCoupling(M, graph).named("coupling")
    )
    return Problem(tasks, M, objective, "mtmcml")
