"""Online semi-supervised multi-task distance metric learning (Li and Tao, 2016)."""

from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.tasks import Tasks, check_tasks
from mtml_convex.formulations.terms.pairs import PairLoss, UnlabelledLoss
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.variables import PSD
from mtml_convex.formulations.weight import Weight


def online_smdm(
    tasks: Tasks,
    k: int = 3,
    beta: float = 0.5,
    ridge: float = 0.1,
    gamma: float = 0.01,
    margin: float = 0.5,
    *,
    sample: int | None = None,
    random_state: int = 0,
) -> Problem:
    """γT‖M₀‖² + Σ_t ( RDML_t(M₀ + M_t) + (ridge/2)‖M_t‖² + β · unlabelled_t(M₀ + M_t) ), over PSD `M0`, `M`.

    The last term treats an unlabelled row and its k nearest unlabelled rows as similar.
    `sample` caps the labelled pairs of each task.
    """
    M0, M = PSD("M0"), PSD("M", per_task=True)
    objective = (
        len(check_tasks(tasks)) * Weight(gamma, "gamma") * Frobenius(M0).named("shared")
        + PairLoss(margin, sample=sample, random_state=random_state).named("loss")
        + Weight(ridge, "ridge") / 2 * Frobenius(M).named("own")
        + Weight(beta, "beta") * UnlabelledLoss(k, margin).named("unlabelled")
    )
    return Problem(tasks, M0 + M, objective, "online_smdm")
