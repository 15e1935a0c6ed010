"""Multi-task sparse compositional metric learning (Shi, Bellet and Sha, 2014)."""

from __future__ import annotations

from numpy.typing import ArrayLike

from mtml_convex.formulations.data.basis import basis_or_default
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.methods._limits import check_pooled_basis
from mtml_convex.formulations.metrics.variables import BasisMetric, NonNegative
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.types import Neighbours
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.sparsity import GroupSparsity
from mtml_convex.formulations.terms.triplets import TripletLoss
from mtml_convex.formulations.weight import Weight


def mt_scml(
    tasks: Tasks,
    basis: ArrayLike | None = None,
    k: int = 3,
    impostors: int = 10,
    beta: float = 0.01,
    *,
    neighbours: Neighbours = None,
    random_state: int = 0,
) -> Problem:
    """Σ_t mean over triplets of [1 + d(i, j) − d(i, l)]₊ + β Σ_b ‖W_:b‖₂, with M_t = Σ_b W_tb b bᵀ, `W` ≥ 0.

    Args:
        tasks: The data.
        basis: The vectors b, one a row; by default `lda_basis(tasks)`. It is kept as `problem.metric.basis`.
        k: How many target neighbours j each row has in its triplets.
        impostors: How many of its nearest rows l of other classes each of those is set against.
        beta: The weight of the penalty on using a basis vector in any task. It must be positive; a larger one keeps
            fewer.
        neighbours: Target neighbours to use instead, in the form of `Problem.neighbours`.
        random_state: The seed of the default basis.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.mt_scml(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    if basis is None:
        check_pooled_basis(tasks)
    beta = checks.number("beta", beta, above=0)
    basis = basis_or_default(tasks, basis, random_state)
    W = NonNegative("W", per_task=True, size=len(basis))
    loss = TripletLoss(k, impostors, neighbours).named("loss")
    sparsity = Weight(beta, "beta") * GroupSparsity(W).named("sparsity")
    return Problem(tasks, BasisMetric(W, basis), loss + sparsity, "mt_scml")
