"""Tasks held near a common metric, and its geometry-preserving case (Yang, Huang and Liu, 2013)."""

from typing import Any

from mtml_convex.formulations import checks
from mtml_convex.formulations.expressions import Constant, identity
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.tasks import Tasks
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.terms.triplets import LMNNLoss
from mtml_convex.formulations.terms.von_neumann import VonNeumann
from mtml_convex.formulations.variables import PSD
from mtml_convex.formulations.weight import Weight


def common_metric(
    tasks: Tasks,
    k: int = 3,
    gamma0: float = 1.0,
    gamma: Any = 10.0,
    push: float = 1.0,
    prior: Any = None,
    divergence: str = "frobenius",
    *,
    neighbours: Any = None,
    neighbour_metric: Any = None,
) -> Problem:
    """Σ_t ( LMNN_t(M_t) + γ D(M_t, M_c) ) + γ₀ D(prior, M_c), over PSD `Mc` and `M`.

    D is ‖A − B‖² for "frobenius" and tr(A log A − A log B − A + B) for "von-neumann". The prior is the
    identity by default. The other arguments are those of `mt_lmnn`.
    """
    frobenius = checks.choice("divergence", divergence, ["frobenius", "von-neumann"]) == "frobenius"
    D = Frobenius if frobenius else VonNeumann
    P = identity if prior is None else Constant(prior, "prior")
    Mc, M = PSD("Mc"), PSD("M", per_task=True)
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
    gamma: Any = 10.0,
    push: float = 1.0,
    prior: Any = None,
    *,
    neighbours: Any = None,
    neighbour_metric: Any = None,
) -> Problem:
    """`common_metric` with the von Neumann divergence, which tends to keep the order of distances."""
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
