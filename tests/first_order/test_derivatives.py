"""Every block's gradient, Hessian and dense blocks against differences of its own values."""

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.program import lower
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.first_order.arrow_matrix import ArrowLayout, ArrowMatrix
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.per_task import comparison_loss
from mtml_convex.solvers.first_order.workers import Workers
from tests.support import known_cases, known_problem

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
STEP = 1e-6


def prepared(case):
    """The Lagrangian with multipliers that are not zero, a point, and a direction."""
    problem = known_problem(case)
    rng = np.random.default_rng(0)
    lagrangian = Lagrangian(lower(problem), Certificate(problem).forms, Workers())
    space = lagrangian.space

    def noise():
        free = space.variables.items()
        return space.flatten({n: v.project(rng.random(v.shape(space.tasks)), space.tasks) for n, v in free})

    lagrangian.begin(0.2 * space.flatten(problem.start()) + 0.1 * noise(), None, 1.0)
    lagrangian.penalise_cones(10.0)
    lagrangian.advance(1.0, 10.0)
    return lagrangian, lagrangian.x + 0.05 * noise(), noise() - noise()


def value_and_gradient(block, x):
    gradient = np.zeros_like(x)
    return block.evaluate(x, gradient), gradient


@known_cases
def test_gradients_and_hessian_products_match_differences(case):
    lagrangian, x, direction = prepared(case)
    for block in lagrangian.blocks:
        (above, after), (below, before) = (value_and_gradient(block, x + s * direction) for s in (STEP, -STEP))
        assert value_and_gradient(block, x)[1] @ direction == pytest.approx((above - below) / (2 * STEP), rel=1e-5)
        image = np.zeros_like(x)
        block.product(np.float64)(direction, image)
        present = lagrangian.space.flatten({c.variable.name: c.present + 0 * c.old for c in lagrangian.cones})
        expected = present * (after - before) / (2 * STEP)
        np.testing.assert_allclose(present * image, expected, atol=1e-5 * np.abs(expected).max())


@known_cases
def test_dense_blocks_invert_the_hessian_products(case):
    lagrangian, x, direction = prepared(case)
    lagrangian.evaluate(x)
    whole = any(block.couples_tasks for block in lagrangian.blocks)
    matrix = ArrowMatrix(ArrowLayout(lagrangian.space, whole))
    image = direction.copy()
    matrix.add_diagonal(np.ones_like(x))
    for block in lagrangian.blocks:
        block.product(np.float64)(direction, image)
        block.add_dense_hessian(matrix) if block.has_dense_hessian else matrix.add_by_probing(block.product(np.float64))
    matrix.factor()
    np.testing.assert_allclose(matrix.solve(image), direction, atol=1e-7)


@known_cases
@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-12), (np.float32, 1e-6)], ids=["double", "single"])
def test_factors_give_the_value_and_gradient_of_their_product(case, dtype, error, monkeypatch):
    monkeypatch.setattr(
        comparison_loss, "_PAIR_COST", 0 if dtype is np.float32 else 25
    )  # pulls as pairs, or as a matrix
    lagrangian = prepared(case)[0]
    rng = np.random.default_rng(1)
    if not lagrangian.allows_factors:
        assert case["method"] in ("gpmtml", "mt_scml")
        return
    space = lagrangian.space
    factors = {c.variable.name: 0.3 * rng.standard_normal(c.old.shape) * c.present for c in lagrangian.cones}
    factors = {name: factor[:, :, 1:] for name, factor in factors.items()}
    x = space.flatten({name: factor @ factor.mT for name, factor in factors.items()})
    lagrangian.expire()
    value, halves = lagrangian.evaluate_factors({name: factor.astype(dtype) for name, factor in factors.items()})
    lagrangian.expire()
    assert value == pytest.approx(lagrangian.evaluate_blocks(x), rel=error)
    for name, variable in space.variables.items():
        expected = space.items(lagrangian.gradient, variable) @ factors[name]
        np.testing.assert_allclose(halves[name], expected, atol=10 * error * np.abs(expected).max())


@pytest.mark.parametrize("rows", [8, 40], ids=["searched at every step", "with a kept list"])
def test_shifted_multipliers_outlast_a_search(rows):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 4))
    problem = F.lmnn(mc.Tasks.from_arrays(X, np.arange(rows) % 2))
    lagrangian = Lagrangian(lower(problem), Certificate(problem).forms, Workers())
    lagrangian.begin(np.eye(4).ravel(), None, 0.5)
    term = problem.terms["loss"]
    i, j, l = term.comparisons(problem.tasks, 0).listed().triples.T
    old = np.zeros(len(i))
    for _ in range(4):  # points far apart, so that comparisons with a multiplier end far short of their breakpoint
        factor = rng.standard_normal((4, 3))
        distances = np.square((X[:, None] - X) @ factor).sum(axis=2)
        residuals = 1 + distances[i, j] - distances[i, l]
        new = np.clip(old + 0.5 * residuals, 0, 1)
        pull = distances[*term.pulled(problem.tasks, 0).T].sum()
        lagrangian.expire()
        value = lagrangian.evaluate_factors({"M": factor[None]})[0]
        assert value == pytest.approx(pull + new @ residuals - np.square(new - old).sum(), rel=1e-12)
        lagrangian.shift_multipliers()
        old = new
