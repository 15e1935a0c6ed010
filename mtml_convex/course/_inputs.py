"""Small seeded inputs that several exercises use, and the arithmetic that goes with them."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from mtml_convex.course._exercise import Mistake
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.methods.lmnn import lmnn
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import compose, symmetrise

#: The target neighbours of each row.
K = 2


def normal(seed: int, *shape: int) -> Floats:
    return np.random.default_rng(seed).standard_normal(shape)


def with_eigenvalues(seed: int, *values: float) -> Floats:
    """A symmetric matrix with these eigenvalues, in random directions."""
    return symmetrise(compose(np.array(values, dtype=float), np.linalg.qr(normal(seed, len(values), len(values)))[0]))


def spectral(function: Callable[[Floats], Floats], A: Floats) -> Floats:
    values, vectors = np.linalg.eigh(A)
    return compose(function(values), vectors)


def small_tasks(n_tasks: int) -> Tasks:
    """Tasks of two classes of five rows. The classes overlap, and the last of three features is loud noise."""
    y = np.tile(np.repeat([0, 1], 5), n_tasks)
    X = normal(3, len(y), 3) * [0.4, 0.5, 1.2] + np.outer(y, [1.0, 0.4, 0.0])
    return Tasks.from_arrays(X, y, np.repeat(np.arange(n_tasks), 10))


def lmnn_matrices(tasks: Tasks) -> tuple[Floats, Floats]:
    """The lessons' C and A, stacked over the tasks of `small_tasks`."""
    y, C, A = np.concatenate([task.labels.codes for task in tasks]), [], []
    outer = np.einsum("ija,ijb->ijab", *[tasks.X[:, None] - tasks.X] * 2)
    for name, targets in (lmnn(tasks, K).neighbours or {}).items():
        C.append(sum(outer[i, j] for i, j in targets))
        A.append([outer[i, j] - outer[i, l] for i, j in targets for l in tasks[name].rows if y[l] != y[i]])
    return np.array(C), np.array(A)


def one_task() -> dict[str, Floats]:
    C, A = lmnn_matrices(small_tasks(1))
    return {"C": C[0], "A": A[0]}


def lmnn_loss(M: Floats, C: Floats, A: Floats) -> float:
    return float(np.sum(C * M) + np.maximum(1 + np.tensordot(A, M), 0).sum())


def optimum(problem: Any, unbounded: str, infeasible: str) -> float:
    """The optimum of a student's CVXPY problem. The sentences say what is amiss if it has none."""
    if not problem.is_dcp():
        raise Mistake("CVXPY cannot see that this problem is convex. Check the sign of each square.")
    try:
        value = problem.solve("CLARABEL")
    except cp.SolverError as error:
        raise Mistake(f"Clarabel cannot solve this problem: {error}") from error
    if "unbounded" in problem.status or "infeasible" in problem.status:
        raise Mistake(unbounded if "unbounded" in problem.status else infeasible)
    return float(value)
