"""Each shortcut for large problems, forced on a small one, must end at the optimum that is found without it."""

import tracemalloc

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.solvers.certificate import lower_bound
from mtml_convex.solvers.first_order import directions, driver, hinge_loss, lagrangian, softmax_loss
from tests.support import ROUNDING, base_data, known_cases, known_problem

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")

SHORTCUTS = {
    "kept working set": [(hinge_loss, "_ROWS_TO_KEEP_LIST", 0), (softmax_loss, "_KEPT_ENTRIES", 0)],
    "folding": [(hinge_loss, "_LISTED_PER_ROW", 0)],
    "both": [(hinge_loss, "_ROWS_TO_KEEP_LIST", 0), (hinge_loss, "_LISTED_PER_ROW", 0)],
    "single precision, no blocks": [(directions, "_SINGLE_FROM", 0), (directions, "_MOST_BLOCK_ENTRIES", 0)],
    "threads": [(driver, "_THREADED_WORK", 0)],
}


@known_cases
@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_shortcuts_meet_the_known_optima(case, shortcut, monkeypatch):
    for change in SHORTCUTS[shortcut]:
        monkeypatch.setattr(*change)
    result = mc.solve(known_problem(case), "first-order", 1e-5, solver_options={"threads": 2})
    assert result.status == "optimal"
    assert result.objective == pytest.approx(case["optimum"], rel=1e-5)
    assert max(step.lower_bound for step in result.history) <= case["optimum"] * (1 + ROUNDING)


def test_folded_hinges_are_not_listed_and_still_give_the_bound():
    rng = np.random.default_rng(0)
    problem = F.mt_lmnn(mc.Tasks.from_arrays(1e-2 * rng.standard_normal((300, 3)), np.arange(300) % 2), gamma0=100)
    result = mc.solve(problem)
    multipliers = result.multipliers["loss"]
    assert multipliers.reference is not None
    assert len(multipliers.values) < problem.terms["loss"].hinges(problem.tasks, 0).count / 4
    assert lower_bound(problem, result.multipliers, result.variables) == pytest.approx(result.objective, rel=1e-4)


def test_wide_tasks_are_solved_in_their_span_to_the_same_optimum(monkeypatch):
    X = np.random.default_rng(0).standard_normal((25, 20))
    problem = F.mt_lmnn(mc.Tasks.from_arrays(X, np.arange(25) % 3, np.arange(25) // 13), k=2)
    whole = mc.solve(problem, tol=1e-6)
    monkeypatch.setattr(lagrangian, "_SPAN_FEATURES", 0)
    monkeypatch.setattr(directions, "_MOST_BLOCK_ENTRIES", 0)
    spanned = mc.solve(problem, tol=1e-6)
    assert spanned.status == "optimal"
    assert spanned.objective == pytest.approx(whole.objective, rel=2e-6)


def test_many_equal_rows_give_the_optimum_of_the_exact_route():
    X, y, task = base_data()
    problem = F.mt_lmnn(mc.Tasks.from_arrays(np.sign(X[:, :3]), y, task))
    ours, exact = (mc.solve(problem, solver, 1e-6) for solver in ("first-order", "clarabel"))
    assert ours.objective == pytest.approx(exact.objective, rel=2e-6)


def test_no_matrix_of_all_pairs_is_held():
    n, rng = 8000, np.random.default_rng(0)
    y = np.arange(n) % 10
    problem = F.mt_lmnn(mc.Tasks.from_arrays(rng.standard_normal((n, 4)) + 8 * rng.standard_normal((10, 4))[y], y))
    mc.solve(F.mt_lmnn(mc.Tasks.from_arrays(*base_data())))  # compiling is not what is measured
    tracemalloc.start()
    result = mc.solve(problem, tol=1e-2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.status == "optimal"
    assert peak < 8 * n * n / 2
