"""Robust metric learning (Huang, Jin, Xu and Liu, 2010)."""

from __future__ import annotations

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.types import Neighbours, PerTask
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.terms.triplets import TripletLoss
from mtml_convex.formulations.terms.worst_triplets import WorstTriplets
from mtml_convex.formulations.weight import Weight


def rml(
    tasks: Tasks,
    k: int = 3,
    impostors: int = 10,
    eta: float = 0.8,
    ridge: PerTask = 1.0,
    *,
    neighbours: Neighbours = None,
) -> Problem:
    """Σ_t ( the sum of the largest ⌈ηN_t⌉ triplet hinges + ridge‖M_t‖² ), over PSD `M`. Our reading.

    Each task is on its own, with the N_t triplets of `mt_scml`. η is the share of them believed right; as
    it is not known which, the loss takes the worst case.

    Args:
        tasks: The data.
        k: How many target neighbours each row has.
        impostors: How many of its nearest rows of other classes each target neighbour is set against.
        eta: The share of the triplets that is believed right.
        ridge: The weight of the penalty on the metric's size.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.rml(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    M = PSD("M", per_task=True)
    loss = WorstTriplets(TripletLoss(k, impostors, neighbours), eta).named("loss")
    return Problem(tasks, M, loss + Weight(ridge, "ridge") * Frobenius(M).named("ridge"), "rml")
