"""A whole solve against the products and decompositions that it does, each timed bare, and its passes over the rows."""

import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import mtml_convex as mc
from mtml_convex.solvers.first_order.blocks.regularisers import QuadraticBlock
from mtml_convex.solvers.first_order.per_task.comparison_loss import ComparisonLoss
from mtml_convex.solvers.first_order.per_task.search import Search
from mtml_convex.solvers.first_order.per_task.softmax_loss import SoftmaxSum
from mtml_convex.solvers.first_order.workers import Workers


class Operation(NamedTuple):
    """A "product" of m × k and k × n, the "square" of an m × k matrix, or a function of np.linalg of order m."""

    kind: str
    dtype: np.dtype
    m: int
    k: int = 0
    n: int = 0


class Account(NamedTuple):
    """Seconds in all, those of the bare products and of the bare decompositions, and the passes over every task."""

    seconds: float
    products: float
    decompositions: float
    passes: float


def account(problem: mc.Problem, tol: float) -> Account:
    """For a solve that ends in the outer iterations over factors. What is left out counts against the solver."""
    counts = Counter[Operation]()
    passes = Counter[str]()

    def counted(owner: Any, name: str, operations: Callable[..., Iterator[Operation]]) -> Any:
        function = getattr(owner, name)

        def call(*given: Any, **named: Any) -> Any:
            counts.update(operations(*given))
            passes[name] += owner in (ComparisonLoss, SoftmaxSum, Search) and name != "_scatter"
            return function(*given, **named)

        return patch.object(owner, name, call)

    with ExitStack() as stack:
        for owner, name, operations in _COUNTED:
            stack.enter_context(counted(owner, name, operations))
        started = time.process_time()
        result = mc.solve(problem, tol=tol, progress=False)
        seconds = time.process_time() - started
    if result.status != "optimal":
        raise RuntimeError(f"Expected a certified solve; got {result}.")
    bare = Counter[bool]()
    for operation, count in counts.items():
        bare[operation.k > 0] += count * _seconds(operation)
    return Account(seconds, bare[True], bare[False], passes.total() / len(problem.tasks))


def _seconds(operation: Operation) -> float:
    kind, dtype, m, k, n = operation
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal(shape).astype(dtype) for shape in ((m, k or m), (k or m, n)))
    square = left @ left.T + np.eye(m, dtype=dtype)
    jobs = {"product": lambda: left @ right, "square": lambda: left @ left.T}
    job = jobs.get(kind) or (lambda: getattr(np.linalg, kind)(square))
    return min(timeit.repeat(job, timer=time.process_time, repeat=5, number=1))


def _there_and_back(part: ComparisonLoss | SoftmaxSum, matrix: np.ndarray) -> Iterator[Operation]:
    n, d = part.rows.shape
    width = matrix.shape[1]
    yield Operation("product", matrix.dtype, n, d, width)
    yield Operation("product", matrix.dtype, d, n, width)


def _softmax_on_factor(part: SoftmaxSum, factor: np.ndarray) -> Iterator[Operation]:
    n = len(part.rows)
    width = factor.shape[1]
    yield from _there_and_back(part, factor)
    yield Operation("square", factor.dtype, n, width)
    yield Operation("product", factor.dtype, n, n, width)


def _softmax(part: SoftmaxSum, metric: np.ndarray) -> Iterator[Operation]:
    n, d = part.rows.shape
    yield Operation("product", metric.dtype, n, d, d)
    yield Operation("product", metric.dtype, n, d, n)


def _scatter(part: SoftmaxSum, anchors: np.ndarray, weights: np.ndarray) -> Iterator[Operation]:
    d = part.rows.shape[1]
    yield Operation("product", weights.dtype, *weights.shape, d)
    yield Operation("product", weights.dtype, d, len(anchors), d)


def _search(_: Search, embedded: np.ndarray, *rest: object) -> Iterator[Operation]:
    yield Operation("product", embedded.dtype, *embedded.shape, len(embedded))


def _quadratic(block: QuadraticBlock, factors: dict[str, np.ndarray]) -> Iterator[Operation]:
    for name, stack in factors.items():
        d, rank = stack.shape[1:]
        m, k = (rank, d) if name in block._ridges else (d, rank)
        yield from [Operation("square", stack.dtype, m, k), Operation("product", stack.dtype, d, m, rank)] * len(stack)


def _products(_: Workers, pairs: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[Operation]:
    for left, right in pairs:
        yield from [Operation("product", left.dtype, *left.shape[1:], right.shape[2])] * len(left)


def _decomposition(kind: str) -> Callable[[np.ndarray], Iterator[Operation]]:
    return lambda stack: iter([Operation(kind, stack.dtype, stack.shape[-1])] * (stack.size // stack.shape[-1] ** 2))


_COUNTED = [
    (ComparisonLoss, "evaluate_factor", _there_and_back),
    (ComparisonLoss, "evaluate", _there_and_back),
    (Search, "run", _search),
    (SoftmaxSum, "evaluate_factor", _softmax_on_factor),
    (SoftmaxSum, "_softmax", _softmax),
    (SoftmaxSum, "_scatter", _scatter),
    (QuadraticBlock, "factor_jobs", _quadratic),
    (Workers, "products", _products),
    *((np.linalg, kind, _decomposition(kind)) for kind in ("eigh", "eigvalsh", "cholesky")),
]
