"""Paths of weights that are followed by interior-point steps."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.terms.worst_triplets import WorstTriplets
from mtml_convex.solvers.certificate import lower_bound
from mtml_convex.solvers.interior import cost, driver, screening
from tests.support import ROUNDING, swept

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")

RIDGES = [3 * 0.8**i for i in range(5)]


def tasks_of(seed=0, count=2):
    """They have a repeated row, and weights of which one is zero."""
    rng = np.random.default_rng(seed)
    rows = 18 * count
    y = np.arange(rows) % 3
    weights = rng.uniform(0.5, 2, rows)
    X = rng.standard_normal((rows, 4)) + y[:, None] * [1, 0, 0.5, 0]
    X[1] = X[0]
    weights[2] = 0
    return mc.Tasks.from_arrays(X, y, np.arange(rows) // 18, weights=weights)


def triplets(tasks, loss=F.TripletLoss, **shape):
    M = F.PSD("M", per_task=True)
    return mc.Problem(tasks, M, F.Weight(100, "scale") * loss(3, 6, **shape) + F.Weight(1, "gamma") * F.Frobenius(M))


def two_losses(tasks):
    M0 = F.PSD("M0")
    M = F.PSD("M", per_task=True)
    losses = 50 * F.PairLoss(shape="huber", width=0.2) + [1, 0] * F.LMNNLoss(2)
    return mc.Problem(tasks, 2 * M0 + M + F.identity, losses + F.Frobenius(M0) + F.Weight(1, "gamma") * F.Frobenius(M))


def constrained(tasks):
    M = F.PSD("M", per_task=True)
    objective = 100 * F.TripletLoss(3, 6) + F.Weight(1, "gamma") * F.Frobenius(M) + F.L1(M)
    return mc.Problem(tasks, M, objective, constraints=[F.Trace(M) <= 1, M << 0.6 * F.identity])


MODELS = {
    "hinge": triplets,
    "huber": lambda tasks: triplets(tasks, shape="huber", width=0.05),
    "mt-LMNN": F.mt_lmnn,
    "a fixed part": lambda tasks: F.mt_lmnn(tasks).fix(M0=np.eye(4) / 2),
    "two losses": two_losses,
    "squared hinge": lambda tasks: triplets(tasks, shape="squared"),
    "common metric": F.common_metric,
    "constraints": constrained,
}


def check(result, tol, solver="first-order"):
    """Against a cold solve of the same problem, and against the bound that the multipliers give alone."""
    other = mc.solve(result.problem, solver, tol)
    assert result.status == "optimal"
    assert max(step.lower_bound for step in result.history) <= other.objective * (1 + ROUNDING)
    assert result.history[-1].objective == pytest.approx(result.objective, rel=1e-10)
    assert result.objective * (1 - tol) <= other.objective
    assert result.objective * (1 - 2 * tol) <= lower_bound(result.problem, result.multipliers, result.variables)
    assert all(np.linalg.eigvalsh(value).min() >= -1e-12 for value in result.variables.values())


@pytest.mark.parametrize("model", swept(list(MODELS), ["hinge", "mt-LMNN", "constraints"]))
def test_a_followed_path_ends_at_the_optimum_of_the_exact_solver(model, finished):
    results = mc.path(MODELS[model](tasks_of()), gamma=RIDGES, tol=1e-6)
    assert finished == [False, False, True, True, True]
    assert {result.status for result in results} == {"optimal"}
    check(results[-1], 1e-6, "clarabel")


@settings(max_examples=4)
@given(st.integers(0, 99), st.lists(st.sampled_from([1e-3, 0.9, 1.0, 1.2, 300.0]), min_size=4, max_size=4))
def test_values_may_repeat_turn_back_and_leap(seed, values):
    check(mc.path(triplets(tasks_of(seed, 1)), gamma=values, scale=values[::-1], tol=1e-5)[-1], 1e-5)


def test_misjudged_comparisons_join_the_working_set(finished, monkeypatch):
    monkeypatch.setattr(screening, "_LEAST_PER_UNKNOWN", 1)
    monkeypatch.setattr(screening, "_REACH", 0.0)
    monkeypatch.setattr(driver, "_MOST_WORKING_SETS", 20)
    last = mc.path(triplets(tasks_of()), gamma=[300, 100, 30], tol=1e-6)[-1]
    assert finished == [False, False, True]
    assert last.iterations > 1
    check(last, 1e-6)


@pytest.mark.parametrize("limit", [(driver, "_MOST_STEPS"), (cost, "MOST_COMPARISONS"), (cost, "_MOST_NUMBERS")])
def test_the_augmented_lagrangian_method_takes_over(limit, finished, monkeypatch):
    monkeypatch.setattr(*limit, 1)
    last = mc.path(triplets(tasks_of(count=1)), gamma=RIDGES[:3])[-1]
    assert finished == [False] * 3
    check(last, 1e-4)


@dataclass(frozen=True, eq=False)
class WithMargin(F.TripletLoss):
    margin: Any = field(default_factory=lambda: F.Weight(1.0, "margin"))

    def comparisons(self, tasks, index):
        listed = super().comparisons(tasks, index)
        return replace(listed, offsets=float(self.margin) * listed.offsets)


def test_a_weight_inside_the_loss_makes_a_new_list():
    check(mc.path(triplets(tasks_of(count=1), WithMargin), margin=[1, 0.9, 0.8], gamma=RIDGES[:3])[-1], 1e-4)


def test_a_sum_of_the_largest_hinges_is_not_taken_for_that_of_all():
    M = F.PSD("M")
    y = np.arange(40) % 2
    tasks = mc.Tasks.from_arrays(np.random.default_rng(0).standard_normal((40, 3)) + 1.5 * y[:, None], y)
    objective = WorstTriplets(F.TripletLoss(2, 3), 0.3) + F.Weight(1, "gamma") * F.Frobenius(M)
    check(mc.path(mc.Problem(tasks, M, objective), gamma=[400, 300, 250])[-1], 1e-4)


def test_a_callback_stops_a_followed_value(finished):
    first_iterates = []

    def stop_at_third_start(step):
        first_iterates.extend([step] * (step.iteration == 0))
        return len(first_iterates) == 3

    with pytest.warns(mc.ConvergenceWarning, match="interrupted"):
        results = mc.path(triplets(tasks_of()), gamma=RIDGES, callback=stop_at_third_start)
    assert [result.status for result in results] == ["optimal", "optimal", "interrupted"]
    assert finished == [False, False, True]
    assert results[-1].iterations == 0
    assert results[-1].objective < results[-2].objective
