"""MCML in which tasks fall into groups that each share one metric. It is not in the review."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.data.neighbours import nearest
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.methods._limits import check_coupled_tasks, check_fused_pairs
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.mcml import MCMLLoss
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.terms.sparsity import Fusion
from mtml_convex.formulations.weight import Weight


def clustered_mcml(
    tasks: Tasks,
    fusion: float = 50.0,
    ridge: float = 1.0,
    graph: ArrayLike | None = None,
    *,
    sample: int | None = None,
    random_state: int = 0,
) -> Problem:
    """Σ_t ( MCML_t(M_t) + ridge‖M_t‖² ) + fusion · Σ_{s<t} W_st‖M_s − M_t‖, over PSD `M`.

    The norm is not squared, so the metrics within a group are exactly equal.
    With every pair linked, tasks tend to join all at once; `task_graph` gives a `graph` that lets groups form.

    Args:
        tasks: The data, with class labels. `Tasks.from_camera_pairs` gives the paper's tasks.
        fusion: The weight of the penalty on differences between linked tasks. A larger one gives fewer groups.
        ridge: The weight of the penalty on the metric's size. With none, the infimum may not be attained.
        graph: W, a symmetric T × T matrix with no negative entry; all ones by default.
        sample: Use only as many anchors as give this many pairs a task.
        random_state: The seed of that sample.

    Returns:
        The problem, for `solve`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(F.clustered_mcml(train))
        >>> result.metrics[train.names[0]].shape
        (3, 3)
    """
    check_coupled_tasks(tasks, "Clustered MCML")
    check_fused_pairs(fused_pairs(tasks, graph))
    M = PSD("M", per_task=True)
    objective = (
        MCMLLoss(sample, random_state).named("loss")
        + Weight(ridge, "ridge") * Frobenius(M).named("ridge")
        + Weight(fusion, "fusion") * Fusion(M, graph).named("fusion")
    )
    return Problem(tasks, M, objective, "clustered_mcml")


def fused_pairs(tasks: Tasks, graph: ArrayLike | None) -> int:
    """How many pairs of tasks the graph links."""
    if graph is None:
        return len(tasks) * (len(tasks) - 1) // 2
    return int(np.count_nonzero(np.triu(checks.symmetric_matrix("graph", graph, len(tasks)), 1)))


def task_graph(metrics: Mapping[Hashable, ArrayLike], k: int = 2) -> Floats:
    """A `graph` that links each task to the `k` whose metrics are nearest its own, and those to it.

    Args:
        metrics: Each task's matrix from a fit without coupling, as `result.metrics` holds them, in the tasks' order.
        k: Less than the size of the smallest group to be found.

    Returns:
        A symmetric T × T matrix of 0 and 1.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> F.task_graph({"a": [[1.0]], "b": [[1.1]], "c": [[5.0]], "d": [[5.1]]}, k=1)[0]
        array([0., 1., 0., 0.])
    """
    if not isinstance(metrics, Mapping):
        raise TypeError(f"metrics must map tasks to matrices, as result.metrics does; got {type(metrics).__name__}.")
    stack = checks.finite_array("metrics", list(metrics.values()), (len(metrics), None, None))
    graph = np.zeros((len(stack), len(stack)))
    each = np.arange(len(stack))
    graph[*nearest(stack.reshape(len(stack), -1), each, each, checks.integer("k", k)).T] = 1.0
    return np.maximum(graph, graph.T)
