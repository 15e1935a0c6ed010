"""The weights of a basis by interior-point steps, against the exact route and against Newton's rounds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.solvers.certificate import lower_bound
from mtml_convex.solvers.first_order import driver, tuning
from tests.support import ROUNDING

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")


def problem_of(seed=0, count=2, beta=0.02, loss=None, units=1.0, per_task=True):
    """It has a repeated row, a row of weight zero, a constant feature and a vector that sees only that."""
    rng, rows = np.random.default_rng(seed), 15 * count
    y, weights, basis = np.arange(rows) % 3, rng.uniform(0.5, 2, rows), rng.standard_normal((20, 4))
    X = rng.standard_normal((rows, 4)) + y[:, None] * [1, 0, 0.5, 0]
    X[1], X[:, 3], weights[2], basis[0] = X[0], 1, 0, [0, 0, 0, 1]
    tasks = mc.Tasks.from_arrays(X * units, y, np.arange(rows) // 15, weights=weights)
    W = F.NonNegative("W", per_task=per_task, size=len(basis))
    objective = (F.TripletLoss(2, 4) if loss is None else loss) + F.Weight(beta, "beta") * F.GroupSparsity(W)
    return mc.Problem(tasks, F.BasisMetric(W, basis), objective)


def agrees(result, other, tol):
    assert result.status == other.status == "optimal"
    assert max(step.lower_bound for step in result.history) <= other.objective * (1 + ROUNDING)
    assert result.objective * (1 - tol) <= other.objective
    assert result.objective * (1 - 3 * tol) <= lower_bound(result.problem, result.multipliers, result.variables)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": F.TripletLoss(2, 4, shape="huber", width=0.3)},
        {"loss": [0.02, 0] * F.LMNNLoss(2) + F.PairLoss()},
        {"count": 1, "per_task": False},
        {"units": np.array([100, 1, 0.01, 1])},
        {"beta": 100},
    ],
)
def test_the_steps_alone_reach_the_exact_optimum_with_its_zeros(settings, monkeypatch):
    monkeypatch.setattr(driver, "Rounds", None)
    monkeypatch.setattr(tuning, "HINGES_PER_WEIGHT", 100)
    result, exact = (mc.solve(problem_of(**settings), solver, 1e-5) for solver in ("first-order", "clarabel"))
    agrees(result, exact, 1e-5)
    found, wanted = (np.atleast_2d(one.variables["W"]) for one in (result, exact))
    assert found.min() == 0
    assert not found[:, 0].any()
    assert found.any(axis=0).sum() <= (wanted > 1e-5 * wanted.max() + 1e-7).any(axis=0).sum() + 2


@settings(max_examples=4)
@given(st.integers(1, 99), st.integers(1, 3), st.sampled_from([1e-3, 0.1]))
def test_a_path_has_the_optima_of_newtons_rounds(seed, count, beta):
    last = mc.path(problem_of(seed, count), beta=[1, beta])[-1]
    agrees(last, mc.solve(last.problem, warm_start={"W": np.ones((count, 20))}), 1e-4)


def test_newtons_rounds_go_on_from_steps_that_gave_up(monkeypatch):
    whole = mc.solve(problem_of())
    monkeypatch.setattr(tuning, "INTERIOR_STEPS", 3)
    result = mc.solve(problem_of())
    assert result.iterations > whole.iterations
    agrees(result, whole, 1e-4)
