"""The solver's basic steps against the linear algebra that they cannot do without."""

import timeit
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import mtml_convex as mc
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.first_order.frame import Frame
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.workers import Workers


def against_bare(problem: mc.Problem) -> Iterator[tuple[str, float, float]]:
    """Each step's name, its seconds near the optimum, and those of its bare products and eigendecompositions."""
    with warnings.catch_warnings(action="ignore"):
        near = mc.solve(problem, tol=1e-2)
    lagrangian = Lagrangian(problem, Certificate(problem).forms, Workers())
    x = lagrangian.space.flatten(near.variables)
    lagrangian.begin(x, near.multipliers, 8.0)
    lagrangian.penalise_cones(30.0)
    matrices = np.concatenate([near.variables["M0"][None], near.variables["M"]])
    rows = [problem.tasks.centred(index) for index in range(len(problem.tasks))]
    yield "Value and gradient over factors", *_over_factors(lagrangian, near.variables, rows)
    lagrangian.evaluate(x)

    def bare(stack: np.ndarray, tables: list[np.ndarray], products: int) -> None:
        for table in tables:
            table.T @ (table @ stack[0])
        for _ in range(products):
            stack @ stack

    evaluation = _seconds(lambda: (bare(matrices, rows, 4), np.linalg.eigh(matrices)))
    yield "Value and gradient with the cones", _seconds(lambda: lagrangian.evaluate(x)), evaluation

    frame, products = Frame(lagrangian, np.float32), [piece.product(np.float32) for piece in lagrangian.pieces]

    def hessian_product() -> None:
        outside, image = frame.leave(frame.gradient[0]), np.zeros(len(x), np.float32)
        for product in products:
            product(outside, image)
        frame.enter(image)

    singles = matrices.astype(np.float32), [table.astype(np.float32) for table in rows]
    yield "Hessian product", _seconds(hessian_product), _seconds(lambda: bare(*singles, 4))


def _over_factors(lagrangian: Lagrangian, variables: Any, rows: list[np.ndarray]) -> tuple[float, float]:
    factors = {}
    for name, variable in lagrangian.space.variables.items():
        values, vectors = np.linalg.eigh(variables[name] if variable.per_task else variables[name][None])
        used = (values > 1e-9 * values.max()).any(axis=0)
        factors[name] = np.ascontiguousarray((vectors * np.sqrt(np.maximum(values, 0.0))[:, None])[:, :, used])
    joined, square = np.hstack([factor[0] for factor in factors.values()]), rows[0].T @ rows[0]

    def bare() -> None:
        for table in rows:
            table.T @ (table @ joined), square @ joined
        for factor in factors.values():
            factor @ factor.mT @ factor

    return _seconds(lambda: lagrangian.evaluate_factors(factors)), _seconds(bare)


def _seconds(step: Callable[[], object]) -> float:
    return min(timeit.repeat(step, number=1, repeat=10))
