"""Information-theoretic metric learning (Davis, Kulis, Jain, Sra and Dhillon, 2007)."""

from __future__ import annotations

from numpy.typing import ArrayLike

from mtml_convex.formulations.atoms.log_det import LogDet
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Constant, identity
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.types import PerTask
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.bound_loss import BoundLoss
from mtml_convex.formulations.weight import Weight


def itml(
    tasks: Tasks,
    gamma: PerTask = 1.0,
    bounds: tuple[float, float] | None = None,
    prior: ArrayLike | None = None,
    *,
    sample: int | None = None,
    random_state: int = 0,
) -> Problem:
    """Σ_t ( LogDet(M_t, prior) + γ Σ_pairs φ(ξ/ξ₀) ), over PSD `M`: each task on its own. Our reading.

    φ(r) = r − log r − 1. A similar pair has d ≤ ξ and ξ₀ = u; a dissimilar one has d ≥ ξ and ξ₀ = l. The
    slack ξ is set at its best. Pairs of two equal rows are left out.

    Args:
        tasks: The data.
        gamma: The weight of the slacks' penalty.
        bounds: (u, l), in squared distances. By default they are the 5th and 95th percentiles of each task's pairs
            under the prior.
        prior: A positive definite d × d matrix; the identity by default.
        sample: Use at most this many pairs a task.
        random_state: The seed of that sample.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.itml(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    M = PSD("M", per_task=True)
    P = identity if prior is None else Constant(prior, "prior")
    slack = BoundLoss(bounds, P, sample=sample, random_state=random_state)
    return Problem(tasks, M, LogDet(M, P).named("prior") + Weight(gamma, "gamma") * slack.named("loss"), "itml")
