"""Multi-task maximally collapsing metric learning (Ma, Yang and Tao, 2014)."""

from __future__ import annotations

from numpy.typing import ArrayLike

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.methods._limits import check_coupled_tasks
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.mcml import MCMLLoss
from mtml_convex.formulations.terms.quadratic import Frobenius, GraphCoupling
from mtml_convex.formulations.weight import Weight


def mtmcml(
    tasks: Tasks,
    coupling: float = 10.0,
    ridge: float = 1.0,
    graph: ArrayLike | None = None,
    *,
    sample: int | None = None,
    random_state: int = 0,
) -> Problem:
    """Σ_t ( MCML_t(M_t) + ridge‖M_t‖² ) + coupling · Σ_s Σ_t W_st‖M_s − M_t‖², over PSD `M`.

    Args:
        tasks: The data, with class labels. `Tasks.from_camera_pairs` gives the paper's tasks.
        coupling: The weight of the penalty on differences between linked tasks.
        ridge: The weight of the penalty on the metric's size. With none, the infimum may not be attained.
        graph: W, a symmetric T × T matrix with no negative entry; all ones by default.
        sample: Use only as many anchors as give this many pairs a task.
        random_state: The seed of that sample.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.mtmcml(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    check_coupled_tasks(tasks, "MtMCML")
    M = PSD("M", per_task=True)
    objective = (
        MCMLLoss(sample, random_state).named("loss")
        + Weight(ridge, "ridge") * Frobenius(M).named("ridge")
        + Weight(coupling, "coupling") * GraphCoupling(M, graph).named("coupling")
    )
    return Problem(tasks, M, objective, "mtmcml")
