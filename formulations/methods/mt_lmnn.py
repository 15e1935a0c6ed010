"""Multi-task large margin nearest neighbours (Parameswaran and Weinberger, 2010)."""

from __future__ import annotations

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import identity
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.types import ArraysByTask, Neighbours, PerTask
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.terms.triplets import LMNNLoss
from mtml_convex.formulations.weight import Weight


def mt_lmnn(
    tasks: Tasks,
    k: int = 3,
    gamma0: float = 10.0,
    gamma: PerTask = 100.0,
    push: float = 1.0,
    *,
    neighbours: Neighbours = None,
    neighbour_metric: ArraysByTask | None = None,
) -> Problem:
    """γ₀‖M₀ − I‖² + Σ_t ( γ_t‖M_t‖² + LMNN_t(M₀ + M_t) ), over PSD `M0` and `M`.

    LMNN_t is task t's `LMNNLoss`, which defines target neighbours and impostors. The norms are Frobenius norms.

    Args:
        tasks: The data.
        k: How many target neighbours each row is pulled towards.
        gamma0: How firmly the shared part is held to the identity.
        gamma: The weight of the penalty on a task-specific part, one number or one per task. A larger one shares more.
        push: The weight of pushing impostors away, against pulling target neighbours in.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.
        neighbour_metric: A matrix, or one per task name, under which to choose the neighbours.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.mt_lmnn(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    M0 = PSD("M0")
    M = PSD("M", per_task=True)
    objective = (
        Weight(gamma0, "gamma0") * Frobenius(M0, identity).named("shared")
        + Weight(gamma, "gamma") * Frobenius(M).named("own")
        + LMNNLoss(k, push, neighbours, neighbour_metric).named("loss")
    )
    return Problem(tasks, M0 + M, objective, "mt_lmnn")
