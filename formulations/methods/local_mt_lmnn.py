"""mt-LMNN with a further matrix for each class or region, as in multiple-metric LMNN (Weinberger and Saul, 2009)."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from mtml_convex.formulations.data.clusters import kmeans_centres
from mtml_convex.formulations.data.row_labels import row_labels
from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.metrics.expressions import identity
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.types import ArraysByTask, Neighbours, PerTask
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.terms.triplets import LMNNLoss
from mtml_convex.formulations.weight import Weight


def local_mt_lmnn(
    tasks: Tasks,
    k: int = 3,
    gamma0: float = 10.0,
    gamma: PerTask = 100.0,
    gamma_local: float = 10.0,
    push: float = 1.0,
    *,
    regions: int | None = None,
    neighbours: Neighbours = None,
    neighbour_metric: ArraysByTask | None = None,
    random_state: int = 0,
) -> Problem:
    """γ₀‖M₀ − I‖² + γ_c Σ_c ‖C_c‖² + Σ_t ( γ_t‖M_t‖² + LMNN_t(M₀ + M_t + C_c) ), over PSD `M0`, `M` and `C`.

    The distance to a row uses the matrix C_c of that row's class, which all tasks share. Equal labels in different
    tasks are one class.

    Args:
        tasks: The data.
        k: How many target neighbours each row is pulled towards.
        gamma0: How firmly the shared part is held to the identity.
        gamma: The weight of the ridge on a task-specific part, one number or one per task. A larger one shares more.
        gamma_local: The weight of the ridge on the local parts. As it grows, the model becomes `mt_lmnn`.
        push: The weight of pushing impostors away, against pulling target neighbours in.
        regions: Use at most so many k-means clusters of the rows, in place of the classes.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.
        neighbour_metric: A matrix, or one per task name, under which to choose the neighbours.
        random_state: The seed of the clustering.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> mc.solve(F.local_mt_lmnn(train, regions=4)).variables["C"].shape
        (4, 3, 3)
    """
    groups = _classes(check_tasks(tasks)) if regions is None else _regions(check_tasks(tasks), regions, random_state)
    M0 = PSD("M0")
    M = PSD("M", per_task=True)
    C = PSD("C", row_groups=groups)
    objective = (
        Weight(gamma0, "gamma0") * Frobenius(M0, identity).named("shared")
        + Weight(gamma, "gamma") * Frobenius(M).named("own")
        + Weight(gamma_local, "gamma_local") * Frobenius(C).named("local")
        + LMNNLoss(k, push, neighbours, neighbour_metric).named("loss")
    )
    return Problem(tasks, M0 + M + C, objective, "local_mt_lmnn")


def _classes(tasks: Tasks) -> NDArray[np.object_]:
    """Each table row's class, or None if it has no label."""
    advice = "Pass regions=K."
    return row_labels(tasks, "A matrix for each class", if_unlabelled=advice, if_ambiguous=advice)


def _regions(tasks: Tasks, count: int, seed: int) -> NDArray[np.object_]:
    """Each table row's nearest k-means centre, or None if it is in no task."""
    used = np.unique(np.concatenate([task.rows for task in tasks]))
    rng = np.random.default_rng(checks.integer("random_state", seed, least=0))
    centres = kmeans_centres(tasks.X[used], checks.integer("regions", count), rng)
    regions = np.full(len(tasks.X), None, dtype=object)
    regions[used] = cdist(tasks.X[used], centres, "sqeuclidean").argmin(axis=1).tolist()
    return regions
