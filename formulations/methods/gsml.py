"""Generalised sparse metric learning (Huang, Ying and Campbell, 2009)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.atoms.linear import Trace
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Constant, identity
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.types import Neighbours, PerTask
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.triplets import TripletLoss
from mtml_convex.formulations.weight import Weight


def gsml(
    tasks: Tasks,
    k: int = 3,
    impostors: int = 10,
    gamma: PerTask = 0.01,
    L: ArrayLike | None = None,
    *,
    neighbours: Neighbours = None,
) -> Problem:
    """Σ_t ( mean over triplets of [1 + d(i, j) − d(i, l)]₊ + γ tr(L M_t) ), over PSD `M`. Our reading.

    Each task is on its own, with the triplets of `mt_scml`. L is positive definite, and the identity by
    default, when a larger γ gives a lower rank.

    Args:
        tasks: The data.
        k: How many target neighbours each row has.
        impostors: How many of its nearest rows of other classes each target neighbour is set against.
        gamma: The weight of the trace penalty.
        L: A positive definite d × d matrix; the identity by default.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.gsml(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    if L is not None:
        checks.number("L's least eigenvalue", np.linalg.eigvalsh(checks.symmetric_matrix("L", L)).min(), above=0)
    M = PSD("M", per_task=True)
    loss = TripletLoss(k, impostors, neighbours)
    trace = Trace(M, identity if L is None else Constant(L, "L"))
    return Problem(tasks, M, loss.named("loss") + Weight(gamma, "gamma") * trace.named("trace"), "gsml")
