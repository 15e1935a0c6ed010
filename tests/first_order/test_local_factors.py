"""A local metric's comparisons over factors, against the same over matrices and against the declared loss."""

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.program import lower
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.per_task import comparison_loss
from mtml_convex.solvers.first_order.workers import Workers

LOSSES = {"all impostors": F.LMNNLoss(2), "listed": F.TripletLoss(2, 3), "pairs": F.PairLoss(threshold=2.0)}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("dtype", "error", "pair_cost", "rows"),
    [(np.float64, 1e-11, 0, 60), (np.float32, 1e-5, 0, 60), (np.float64, 1e-11, 10**6, 900)],
    ids=["double", "single", "pulled and folded as matrices"],
)
def test_factors_give_the_value_and_gradient_of_their_layers(loss, dtype, error, pair_cost, rows, monkeypatch):
    monkeypatch.setattr(comparison_loss, "_PAIR_COST", pair_cost)
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=rows)
    tasks = mc.Tasks.from_arrays(rng.standard_normal((rows, 5)), y, np.arange(rows) % 2)
    M0 = F.PSD("M0")
    M = F.PSD("M", per_task=True)
    C = F.PSD("C", row_groups=y)
    R = F.PSD("R", row_groups=rng.random((rows, 2)) * (rng.random((rows, 2)) < 0.6))
    problem = F.Problem(tasks, M0 + M + C + R, LOSSES[loss] + F.Frobenius(C))
    lagrangian = Lagrangian(lower(problem), Certificate(problem).forms, Workers())
    space = lagrangian.space
    shapes = {"M0": (1, 5, 4), "M": (2, 5, 3), "C": (3, 5, 2), "R": (2, 5, 3)}
    factors = {name: 0.3 * rng.standard_normal(shape) for name, shape in shapes.items()}
    x = space.squares(factors)
    lagrangian.begin(x, None, 8.0)
    rounded = {name: factor.astype(dtype) for name, factor in factors.items()}
    assert lagrangian.losses[0].factor_jobs(rounded) is not None

    lagrangian.expire()
    value, halves = lagrangian.evaluate_factors(rounded)
    lagrangian.expire()
    assert value == pytest.approx(lagrangian.evaluate_blocks(x), rel=error)
    assert lagrangian.exact_value(x) == pytest.approx(problem.objective(space.views(x)), rel=1e-11)
    for name, expected in space.half_gradients(lagrangian.gradient, factors).items():
        np.testing.assert_allclose(halves[name], expected, atol=10 * error * np.abs(expected).max())
