"""Sparse metric learning (Ying, Huang and Campbell, 2009)."""

from __future__ import annotations

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.types import Neighbours, PerTask
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.sparsity import RowSparsity
from mtml_convex.formulations.terms.triplets import TripletLoss
from mtml_convex.formulations.weight import Weight


def sparse_ml(
    tasks: Tasks, k: int = 3, impostors: int = 10, gamma: PerTask = 0.01, *, neighbours: Neighbours = None
) -> Problem:
    """Σ_t ( mean over triplets of [1 + d(i, j) − d(i, l)]₊ + γ‖M_t‖₂,₁ ), over PSD `M`. Our reading.

    Each task is on its own, with the triplets of `mt_scml`.

    Args:
        tasks: The data.
        k: How many target neighbours each row has.
        impostors: How many of its nearest rows of other classes each target neighbour is set against.
        gamma: The weight of the penalty. A larger one drops more features.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.sparse_ml(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    M = PSD("M", per_task=True)
    loss = TripletLoss(k, impostors, neighbours).named("loss")
    return Problem(tasks, M, loss + Weight(gamma, "gamma") * RowSparsity(M).named("sparsity"), "sparse_ml")
