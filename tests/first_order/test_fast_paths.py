"""Each shortcut for large problems, forced on a small one, must end at the optimum that is found without it."""

import tracemalloc
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.solvers.certificate import lower_bound
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.blocks import block
from mtml_convex.solvers.first_order.directions import DirectionFinder
from mtml_convex.solvers.first_order.factored import FactoredDescent
from mtml_convex.solvers.first_order.groups.stacked_group import StackedComparisons, StackedSoftmax
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.per_task import softmax_loss, working_set
from mtml_convex.solvers.first_order.workers import Workers
from mtml_convex.solvers.interior import cost
from mtml_convex.solvers.interior.method import InteriorPoint
from mtml_convex.solvers.reductions import duplicates
from tests.support import KNOWN_CASES, ROUNDING, base_data, known_problem

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")

HINGE_METHODS = ["common_metric", "mt_lmnn"]
SOFTMAX = ["mtmcml"]
NO_FACTORS = (block.Block, "allows_factors", False)


class Shortcut(NamedTuple):
    """The settings that force it on these methods, and a method whose object shows by `is_taken` that it ran."""

    methods: list[str]
    changes: list[tuple]
    owner: type
    method: str
    is_taken: Callable = lambda part: True


SHORTCUTS = {
    "streamed softmax": Shortcut(
        SOFTMAX,
        [(softmax_loss, "_KEPT_ENTRIES", 0), NO_FACTORS],
        softmax_loss.SoftmaxSum,
        "product",
        lambda loss: not loss._kept,
    ),
    "folding": Shortcut(
        HINGE_METHODS,
        [(working_set, "_LISTED_PER_ROW", 0)],
        working_set.SearchedSet,
        "renew",
        lambda part: part.folded > 0,
    ),
    "single precision over factors": Shortcut(
        [*HINGE_METHODS, *SOFTMAX],
        [(tuning, "SINGLE_ROWS", 0)],
        FactoredDescent,
        "minimise",
        lambda descent: descent._dtype == np.float32,
    ),
    "interior-point steps at the end": Shortcut(HINGE_METHODS, [(cost, "WARM_STEPS", 1)], InteriorPoint, "step"),
    "no factors": Shortcut([*HINGE_METHODS, "tml", *SOFTMAX], [NO_FACTORS], Lagrangian, "penalise_cones"),
    "single precision, no blocks": Shortcut(
        [*HINGE_METHODS, *SOFTMAX],
        [(tuning, "SINGLE_FROM", 0), (tuning, "MOST_BLOCK_ENTRIES", 0), NO_FACTORS],
        DirectionFinder,
        "find",
        lambda finder: finder._is_single,
    ),
    "stacked comparisons": Shortcut(
        [*HINGE_METHODS, "tml"], [(tuning, "STACKED_TASKS", 1)], StackedComparisons, "measure"
    ),
    "stacked softmax": Shortcut(SOFTMAX, [(tuning, "STACKED_TASKS", 1)], StackedSoftmax, "measure"),
    "threads": Shortcut(
        [*HINGE_METHODS, *SOFTMAX], [(tuning, "THREADED_WORK", 0)], Workers, "map", lambda pool: pool.parallel
    ),
}


@pytest.mark.parametrize(
    ("shortcut", "method"), [(name, method) for name, one in SHORTCUTS.items() for method in one.methods]
)
def test_each_shortcut_runs_and_meets_the_known_optimum(shortcut, method, monkeypatch):
    _, changes, owner, name, is_taken = SHORTCUTS[shortcut]
    case = next(case for case in KNOWN_CASES if case["method"] == method)
    original = getattr(owner, name)
    taken = []

    def watched(part, *arguments):
        outcome = original(part, *arguments)
        taken.append(is_taken(part))
        return outcome

    for change in [*changes, (owner, name, watched)]:
        monkeypatch.setattr(*change)
    result = mc.solve(known_problem(case), "first-order", 1e-5, solver_options={"threads": 2})
    assert any(taken)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(case["optimum"], rel=1e-5)
    assert max(step.lower_bound for step in result.history) <= case["optimum"] * (1 + ROUNDING)
    # The solver's bound comes from its own sums; the certificate must get the same from the multipliers alone.
    assert lower_bound(result.problem, result.multipliers, result.variables) == pytest.approx(case["optimum"], rel=1e-4)


@pytest.mark.parametrize("scale", [0.01, 0.3, 30])
def test_a_crowded_working_set_still_leads_to_the_optimum(scale, monkeypatch):
    X, y, task = base_data()
    problem = F.mt_lmnn(mc.Tasks.from_arrays(scale * X, y, task), gamma0=1, gamma=1)
    optimum = mc.solve(problem, tol=1e-6).objective
    monkeypatch.setattr(working_set, "_MOST_PER_ROW", 0.2)
    monkeypatch.setattr(working_set, "_LISTED_PER_ROW", 0.05)
    result = mc.solve(problem)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum, rel=1e-4)


def test_folded_comparisons_are_not_listed_and_still_give_the_bound():
    rng = np.random.default_rng(0)
    problem = F.mt_lmnn(mc.Tasks.from_arrays(1e-2 * rng.standard_normal((300, 3)), np.arange(300) % 2), gamma0=100)
    result = mc.solve(problem)
    multipliers = result.multipliers["loss"]
    assert multipliers.reference is not None
    assert len(multipliers.values) < problem.terms["loss"].comparisons(problem.tasks, 0).count / 4
    assert lower_bound(problem, result.multipliers, result.variables) == pytest.approx(result.objective, rel=1e-4)


@pytest.mark.parametrize("least", [1, 10**9], ids=["merged", "not merged"])
def test_many_equal_rows_give_the_optimum_of_the_exact_solver(least, monkeypatch):
    monkeypatch.setattr(duplicates, "_LEAST_REPEATS", least)
    X, y, task = base_data()
    problem = F.mt_lmnn(mc.Tasks.from_arrays(np.sign(X[:, :3]), y, task))
    ours, exact = (mc.solve(problem, solver, 1e-6) for solver in ("first-order", "clarabel"))
    assert ours.objective == pytest.approx(exact.objective, rel=2e-6)


def test_no_matrix_of_all_pairs_is_held():
    n = 8000
    rng = np.random.default_rng(0)
    y = np.arange(n) % 10
    problem = F.mt_lmnn(mc.Tasks.from_arrays(rng.standard_normal((n, 4)) + 8 * rng.standard_normal((10, 4))[y], y))
    mc.solve(F.mt_lmnn(mc.Tasks.from_arrays(*base_data())))  # compiling is not what is measured
    tracemalloc.start()
    result = mc.solve(problem, tol=1e-2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.status == "optimal"
    assert peak < 8 * n * n / 2


@pytest.mark.parametrize("d", [8, 20], ids=["whole", "in spans"])
def test_features_that_a_task_lacks_do_not_blow_up_without_a_ridge(d):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, d))
    task = np.arange(60) // 30
    X[task == 0, 3:] = X[task == 1, 5:] = 0.1
    problem = F.lmnn(mc.Tasks.from_arrays(X, np.arange(60) % 2, task))
    result = mc.solve(problem)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(mc.solve(problem, "clarabel").objective, rel=2e-4)
    assert np.abs(result.variables["M"]).max() < 100
