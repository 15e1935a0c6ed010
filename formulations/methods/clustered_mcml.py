"""MCML in which tasks fall into groups that each share one metric. It is not in the review."""

from numpy.typing import ArrayLike

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.grouping import Fusion
from mtml_convex.formulations.terms.mcml import MCMLLoss
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.weight import Weight


def clustered_mcml(
    tasks: Tasks,
    fusion: float = 3.0,
    ridge: float = 1.0,
    graph: ArrayLike | None = None,
    *,
    sample: int | None = None,
    random_state: int = 0,
) -> Problem:
    """Σ_t ( MCML_t(M_t) + ridge‖M_t‖² ) + fusion · Σ_{s<t} W_st‖M_s − M_t‖, over PSD `M`.

    The norm is not squared, so the metrics within a group are exactly equal. A larger `fusion` gives fewer groups.
    The other arguments are those of `mtmcml`.
    """
    M = PSD("M", per_task=True)
    objective = (
        MCMLLoss(sample, random_state).named("loss")
        + Weight(ridge, "ridge") * Frobenius(M).named("ridge")
        + Weight(fusion, "fusion") * Fusion(M, graph).named("fusion")
    )
    return Problem(tasks, M, objective, "clustered_mcml")
