"""Multi-feature metric learning with transfer among semantics and social tagging (Wang et al., 2012)."""

from typing import Any

from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.tasks import Tasks, check_tasks
from mtml_convex.formulations.terms.pairs import PairLoss
from mtml_convex.formulations.terms.views import ViewWeighting
from mtml_convex.formulations.variables import PSD, NonNegative
from mtml_convex.formulations.weight import Weight


def m2sl(
    tasks: Tasks,
    gamma0: float = 1.0,
    gamma: Any = 2.0,
    C: float = 20.0,
    eta: float = 0.5,
    p: float = 2.0,
    sigma: Any = 0.5,
    *,
    sample: int | None = None,
    random_state: int = 0,
) -> Problem:
    """Σ_{t=0..T} ( Σ_v γ_t‖M_t^v‖²/(2b_t^v) + (η/2)‖b_t‖_p² ) + (C/N) Σ_t Σ_pairs [σ − s(‖z‖² − d_t)]₊.

    d_t is the distance under M₀ + M_t. `M0` and `M` are PSD with one block per view; `b0` and `b` weigh
    the views.
    """
    views = len(check_tasks(tasks).views)
    M0, M = PSD("M0", by_view=True), PSD("M", per_task=True, by_view=True)
    b0, b = NonNegative("b0", size=views), NonNegative("b", per_task=True, size=views)
    objective = (
        ViewWeighting(M0, b0, Weight(gamma0, "gamma0"), eta, p).named("shared")
        + ViewWeighting(M, b, Weight(gamma, "gamma"), eta, p).named("own")
        + Weight(C, "C") * PairLoss(sigma, "euclidean", "all", sample, random_state).named("loss")
    )
    return Problem(tasks, M0 + M, objective, "m2sl")
