"""Transfer metric learning by learning task relationships (Zhang and Yeung, 2010)."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.atoms.relationship import SourceRelationship, TaskRelationship
from mtml_convex.formulations.data.columns import Labels
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.methods._limits import check_coupled_tasks
from mtml_convex.formulations.metrics.variables import PSD, TaskCovariance
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.types import ArraysByTask
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.pairs import PairLoss
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.weight import Weight


def tml(
    tasks: Tasks,
    lambda1: float = 0.002,
    lambda2: float = 0.02,
    margin: float = 0.5,
    *,
    sample: int | None = None,
    random_state: int = 0,
) -> Problem:
    """Σ_t ( RDML_t(M_t) + (λ₁/2)‖M_t‖² ) + (λ₂/2) tr(V Ω⁻¹ Vᵀ), over PSD `M` and `Omega`, tr Ω = 1.

    V = [vec M_1 … vec M_T], and Ω is the learnt covariance of the tasks.

    Args:
        tasks: The data.
        lambda1: The weight of the penalty on the metric's size.
        lambda2: The weight of the penalty on metrics that Ω does not explain. A larger one shares more.
        margin: Similar pairs should lie within 1 − margin, and dissimilar ones beyond 1 + margin.
        sample: Use at most this many pairs a task.
        random_state: The seed of that sample.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.tml(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    check_coupled_tasks(tasks, "TML")
    M = PSD("M", per_task=True)
    Omega = TaskCovariance("Omega")
    objective = (
        PairLoss(margin, sample=sample, random_state=random_state).named("loss")
        + Weight(lambda1, "lambda1") / 2 * Frobenius(M).named("ridge")
        + Weight(lambda2, "lambda2") / 2 * TaskRelationship(M, Omega).named("coupling")
    )
    return Problem(tasks, M, objective, "tml")


def tml_transfer(
    tasks: Tasks,
    sources: ArraysByTask,
    lambda1: float = 0.002,
    lambda2: float = 0.02,
    margin: float = 0.5,
    *,
    sample: int | None = None,
    random_state: int = 0,
) -> Problem:
    """`tml` for one new task, related to n given source metrics by Ω = [[(1 − w)/n · I, v], [vᵀ, w]].

    Args:
        tasks: The new task alone.
        sources: A stack of n metrics, or a mapping to them such as `result.metrics`.
        lambda1: The weight of the penalty on the metric's size.
        lambda2: The weight of the penalty on metrics that Ω does not explain. A larger one shares more.
        margin: Similar pairs should lie within 1 − margin, and dissimilar ones beyond 1 + margin.
        sample: Use at most this many pairs a task.
        random_state: The seed of that sample.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> old, new = (train.select([name]) for name in train.names)
        >>> sources = mc.solve(F.rdml(old)).metrics
        >>> mc.solve(F.tml_transfer(new, sources)).status.value
        'optimal'
    """
    _, given = _stack("sources", sources)
    M = PSD("M", per_task=True)
    Omega = TaskCovariance("Omega", sources=len(given))
    objective = (
        PairLoss(margin, sample=sample, random_state=random_state).named("loss")
        + Weight(lambda1, "lambda1") / 2 * Frobenius(M).named("ridge")
        + Weight(lambda2, "lambda2") / 2 * SourceRelationship(M, Omega, given).named("coupling")
    )
    return Problem(tasks, M, objective, "tml_transfer")


def tml_omega_step(metrics: ArraysByTask) -> Problem:
    """tr(V Ω⁻¹ Vᵀ) over `Omega` alone, for given metrics: a stack, or a mapping from task names.

    Args:
        metrics: A stack of matrices, or a mapping from task names to them.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> metrics = [[[1, 0], [0, 0]], [[0, 0], [0, 3]]]
        >>> mc.solve(F.tml_omega_step(metrics)).variables["Omega"].diagonal().round(2)
        array([0.25, 0.75])
    """
    names, given = _stack("metrics", metrics)
    none = np.empty(0, dtype=np.int64)
    d = given.shape[-1]
    tasks = Tasks(np.empty((0, d)), tuple(Task(name, none, Labels(none, ()), none, none) for name in names), (d,))
    M = PSD("M", per_task=True)
    Omega = TaskCovariance("Omega")
    return Problem(tasks, M, TaskRelationship(M, Omega).named("coupling"), "tml_omega_step").fix(M=given)


def _stack(name: str, metrics: ArraysByTask) -> tuple[list[Hashable], Floats]:
    matrices = cast(ArrayLike, list(metrics.values())) if isinstance(metrics, Mapping) else metrics
    stack = checks.finite_array(name, matrices, (None, None, None))
    return list(metrics) if isinstance(metrics, Mapping) else list(range(len(stack))), stack
