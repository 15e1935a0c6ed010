"""Tasks held near a common metric, and its geometry-preserving case (Yang, Huang and Liu, 2013)."""

from __future__ import annotations

from numpy.typing import ArrayLike

from mtml_convex.formulations.atoms.von_neumann import VonNeumann
from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.metrics.expressions import Constant, identity
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.types import ArraysByTask, Neighbours, PerTask
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.terms.triplets import LMNNLoss
from mtml_convex.formulations.weight import Weight


def common_metric(
    tasks: Tasks,
    k: int = 3,
    gamma0: float = 1.0,
    gamma: PerTask = 300.0,
    push: float = 1.0,
    prior: ArrayLike | None = None,
    divergence: str = "frobenius",
    *,
    neighbours: Neighbours = None,
    neighbour_metric: ArraysByTask | None = None,
) -> Problem:
    """Σ_t ( LMNN_t(M_t) + γ D(M_t, M_c) ) + γ₀ D(prior, M_c), over PSD `Mc` and `M`.

    Args:
        tasks: The data.
        k: How many target neighbours each row is pulled towards.
        gamma0: How firmly the common metric is held to the prior.
        gamma: How firmly a task is held to the common metric, one number or one per task.
        push: The weight of pushing impostors away, against pulling target neighbours in.
        prior: A d × d matrix; the identity by default.
        divergence: D is ‖A − B‖² for "frobenius", and tr(A log A − A log B − A + B) for "von-neumann", which needs
            positive weights and a positive definite prior.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.
        neighbour_metric: A matrix, or one per task name, under which to choose the neighbours.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.common_metric(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    frobenius = checks.choice("divergence", divergence, ["frobenius", "von-neumann"]) == "frobenius"
    D = Frobenius if frobenius else VonNeumann
    if not frobenius:  # the divergence alone keeps the metrics positive definite, where its logarithms exist
        checks.number("gamma0", gamma0, above=0)
        checks.number("gamma", Weight(gamma, "gamma").each(check_tasks(tasks)).min(), above=0)
    P = identity if prior is None else Constant(prior, "prior")
    Mc = PSD("Mc")
    M = PSD("M", per_task=True)
    objective = (
        LMNNLoss(k, push, neighbours, neighbour_metric).named("loss")
        + Weight(gamma, "gamma") * D(M, Mc).named("coupling")
        + Weight(gamma0, "gamma0") * D(P, Mc).named("prior")
    )
    return Problem(tasks, M, objective, "common_metric" if frobenius else "gpmtml")


def gpmtml(
    tasks: Tasks,
    k: int = 3,
    gamma0: float = 1.0,
    gamma: PerTask = 100.0,
    push: float = 1.0,
    prior: ArrayLike | None = None,
    *,
    neighbours: Neighbours = None,
    neighbour_metric: ArraysByTask | None = None,
) -> Problem:
    """`common_metric` with the von Neumann divergence, which tends to keep the order of distances.

    `geometry_preserving_probability` measures how well it does.

    Args:
        tasks: The data.
        k: How many target neighbours each row is pulled towards.
        gamma0: How firmly the common metric is held to the prior.
        gamma: How firmly a task is held to the common metric, one number or one per task.
        push: The weight of pushing impostors away, against pulling target neighbours in.
        prior: A positive definite d × d matrix; the identity by default.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.
        neighbour_metric: A matrix, or one per task name, under which to choose the neighbours.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.gpmtml(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    return common_metric(
        tasks,
        k,
        gamma0,
        gamma,
        push,
        prior,
        "von-neumann",
        neighbours=neighbours,
        neighbour_metric=neighbour_metric,
    )
