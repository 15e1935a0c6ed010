"""Multi-feature metric learning with transfer among semantics and social tagging (Wang et al., 2012)."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import ArrayLike

from mtml_convex.formulations.atoms.views import ViewWeighting
from mtml_convex.formulations.data.geometry import mean_squared_distance
from mtml_convex.formulations.data.kernels import kernel_features
from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.metrics.variables import PSD, NonNegative
from mtml_convex.formulations.numerics.types import PerTask
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.pairs import PairLoss
from mtml_convex.formulations.weight import Weight


def m2sl(
    tasks: Tasks,
    gamma0: float = 1.0,
    gamma: PerTask = 2.0,
    C: float = 1000.0,
    eta: float = 0.5,
    p: float = 2.0,
    sigma: ArrayLike | None = None,
    kernel: str | Sequence[str] | None = None,
    *,
    components: int | None = 30,
    bandwidth: float = 1.0,
    sample: int | None = None,
    random_state: int = 0,
) -> Problem:
    """Σ_{t=0..T} ( Σ_v γ_t‖M_t^v‖²/(2b_t^v) + (η/2)‖b_t‖_p² ) + (C/N) Σ_t Σ_pairs [σ − s(‖z‖² − d_t)]₊.

    d_t is the distance under M₀ + M_t. `M0` and `M` are PSD with one block per view; `b0` and `b` weigh
    the views. N counts the pairs of all tasks.

    Args:
        tasks: The data, with its views.
        gamma0: The weight of the penalty on the shared part. It must be positive, as must `gamma` and `eta`.
        gamma: The weight of the penalty on a task-specific part, one number or one per task. A larger one shares more.
        C: The weight of the loss.
        eta: The weight of the penalty on large view weights.
        p: The norm on the view weights, above 1. Near 1 it favours few views.
        sigma: How much nearer than in Euclidean distance a similar pair should be, and how much farther a dissimilar
            one: one number, or one per pair with the tasks' pairs end to end. By default a quarter of the mean squared
            distance within a task, which is about d/2 for standardised features.
        kernel: "rbf", "laplacian", "poly" (cubic) or "linear", or a list with one per view. The problem is then posed
            on each view's kernel-PCA coordinates, and `problem.tasks.transform` maps new rows to them.
        components: The most coordinates that a view keeps. None keeps all.
        bandwidth: The kernel's width, as a multiple of the view's mean squared distance ("rbf"), mean L1 distance
            ("laplacian") or mean squared norm ("poly").
        sample: Use at most this many pairs a task.
        random_state: The seed of that sample, and of the 2000 rows on which a larger table's kernel is formed.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.m2sl(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    if kernel is not None:
        tasks = kernel_features(tasks, kernel, components=components, bandwidth=bandwidth, random_state=random_state)
    if sigma is None:
        sigma = mean_squared_distance(check_tasks(tasks)) / 4
    views = len(check_tasks(tasks).views)
    M0 = PSD("M0", by_view=True)
    M = PSD("M", per_task=True, by_view=True)
    b0 = NonNegative("b0", size=views)
    b = NonNegative("b", per_task=True, size=views)
    objective = (
        ViewWeighting(M0, b0, Weight(gamma0, "gamma0"), eta, p).named("shared")
        + ViewWeighting(M, b, Weight(gamma, "gamma"), eta, p).named("own")
        + Weight(C, "C") * PairLoss(sigma, "euclidean", "all", sample, random_state).named("loss")
    )
    return Problem(tasks, M0 + M, objective, "m2sl")
