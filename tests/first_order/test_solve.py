import warnings

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.numerics.context import Context
from mtml_convex.solvers.certificate import lower_bound
from mtml_convex.solvers.core.monitor import Monitor
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.first_order.lbfgs import LBFGS
from mtml_convex.solvers.first_order.newton import Newton
from mtml_convex.solvers.first_order.workers import workers
from mtml_convex.solvers.interior import cost
from tests.support import ROUNDING, base_data, known_cases, known_problem, shared_file

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")


@pytest.fixture
def problem():
    return F.mt_lmnn(mc.Tasks.from_arrays(*base_data()), gamma0=1, gamma=1)


def assert_true_gap(result, optimum):
    assert result.lower_bound <= optimum * (1 + 1e-7)
    assert result.objective >= optimum * (1 - 1e-7)
    assert result.objective == result.problem.objective(result.variables)
    assert min(np.linalg.eigvalsh(metric)[0] for metric in result.metrics.values()) > -1e-12


@known_cases
def test_known_optima_are_met_and_proven(case):
    result = mc.solve(known_problem(case), "first-order", 1e-6)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(case["optimum"], rel=1e-6)
    assert max(step.lower_bound for step in result.history) <= case["optimum"] * (1 + ROUNDING)


@known_cases
def test_the_bound_follows_from_the_multipliers_that_are_returned(case):
    result = mc.solve(known_problem(case), "first-order", 1e-6)
    bound = lower_bound(result.problem, result.multipliers, result.variables)
    assert bound == pytest.approx(case["optimum"], rel=1e-5)


def test_isolet_small_10_meets_the_published_optimum():
    data = np.load(shared_file("data/isolet_169.npz"))
    rows = np.concatenate([np.flatnonzero((data["task"] == t) & (data["split"] == 0))[:100] for t in range(3)])
    tasks = mc.Tasks.from_arrays(data["X"][rows, :10], data["y"][rows], data["task"][rows])
    result = mc.solve(F.mt_lmnn(tasks, 3, 1.0, 1.0), tol=1e-6)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(3897.6799, rel=1e-6)


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"max_iter": 2}, "iteration_limit"),
        ({"time_limit": 0}, "time_limit"),
        ({"callback": lambda step: step.iteration == 2}, "interrupted"),
        ({"tol": 0, "atol": 0}, "inaccurate"),
    ],
)
def test_a_stop_warns_and_gives_a_true_gap(problem, options, status):
    with pytest.warns(mc.ConvergenceWarning, match=status):
        result = mc.solve(problem, **options)
    assert result.status == status
    assert_true_gap(result, mc.solve(problem, tol=1e-8).objective)


@pytest.mark.parametrize(("stepper", "steps"), [(LBFGS, 20), (Newton, 1)])
def test_ctrl_c_in_mid_step_gives_back_the_best_point(problem, stepper, steps, monkeypatch):
    optimum = mc.solve(problem, tol=1e-8).objective
    monkeypatch.setattr(cost, "MOST_COMPARISONS", 0)  # or interior-point steps would finish
    step = stepper.step
    calls = iter(range(steps))

    def interrupted_step(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(stepper, "step", interrupted_step)
    with pytest.warns(mc.ConvergenceWarning, match="warm_start"):
        result = mc.solve(problem, tol=1e-8)
    assert result.status == "interrupted"
    assert result.objective < result.history[0].objective
    assert_true_gap(result, optimum)


def test_a_warm_start_saves_outer_iterations(problem):
    cold = mc.solve(problem, tol=1e-6)
    warm = mc.solve(problem, warm_start=cold)
    assert warm.status == "optimal"
    assert warm.iterations <= 2 < cold.iterations
    assert warm.objective <= cold.objective * (1 + 1e-12)


def test_multipliers_of_other_data_do_no_harm(problem):
    other = mc.solve(F.mt_lmnn(mc.Tasks.from_arrays(*base_data(seed=1)), push=5))
    result = mc.solve(problem, tol=1e-6, warm_start=other)
    assert result.objective == pytest.approx(mc.solve(problem, tol=1e-6).objective, rel=2e-6)


def test_the_progress_bar_shows_the_gap_only_when_asked_or_on_a_terminal(problem, capsys):
    mc.solve(problem)
    assert capsys.readouterr().err == ""
    mc.solve(problem, progress=True)
    assert "gap" in capsys.readouterr().err


def test_too_many_features_are_refused_with_an_estimate():
    X = np.random.default_rng(0).standard_normal((8, 9000))
    M = F.PSD("M")  # the L1 norm changes under rotations, so the rows' span will not do
    with pytest.raises(mc.TooLargeError, match=r"need about \d+ GB.*PCA"):
        mc.solve(F.Problem(mc.Tasks.from_arrays(X, np.arange(8) % 2), M, F.LMNNLoss(1) + F.L1(M)), "first-order")


def test_an_unknown_option_is_named(problem):
    with pytest.raises(ValueError, match=r"'threads'.*'thread'"):
        mc.solve(problem, solver_options={"thread": 2})


def test_more_tasks_than_a_metric_has_entries():
    stripes, _ = mc.datasets.stripe_tasks(6, per_class=6, spread=0)
    X = np.concatenate([stripes.X[:54], stripes.X[54:] @ [[0, 1], [-1, 0]]])
    y = np.concatenate([task.labels.codes for task in stripes])
    problem = F.tml(mc.Tasks.from_arrays(X, y, np.arange(108) // 18), lambda1=0.002, lambda2=0.004, margin=0.5)
    ours, exact = (mc.solve(problem, solver, 1e-6) for solver in ("first-order", "clarabel"))
    assert ours.status == "optimal"
    assert ours.objective == pytest.approx(exact.objective, rel=2e-6)


def test_a_bound_just_above_the_objective_proves_nothing(problem):
    best = mc.solve(problem, tol=1e-8)
    monitor = Monitor(problem, Options("first-order", 1e-8), 1)
    monitor.offer_point(best.variables)
    monitor.offer_bound(best.objective * (1 + 1e-7), {})
    result = monitor.result()
    assert (result.status, result.lower_bound) == ("inaccurate", None)


def test_a_job_may_share_out_jobs_of_its_own():
    with workers(2, 4, worthwhile=True, context=Context()) as pool:
        assert pool.map(lambda n: sum(pool.map(abs, range(-n, 0))), range(50)) == [n * (n + 1) / 2 for n in range(50)]


def test_a_warm_start_of_rank_zero_recovers(problem):
    zeros = {name: 0 * value for name, value in mc.solve(problem).variables.items()}
    result = mc.solve(problem, tol=1e-6, warm_start=zeros)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(mc.solve(problem, "clarabel", 1e-6).objective, rel=2e-6)


def test_m2sl_takes_a_single_view():
    problem = F.m2sl(mc.Tasks.from_arrays(*base_data()))
    ours, exact = (mc.solve(problem, solver, 1e-6) for solver in ("first-order", "clarabel"))
    assert ours.objective == pytest.approx(exact.objective, rel=2e-6)


@pytest.mark.parametrize("solver", ["first-order", "clarabel"])
def test_a_tiny_objective_is_not_optimal_for_being_small(solver):
    tasks, _ = mc.datasets.digit_tasks(2, classes=2, n_features=3)
    M = F.PSD("M")
    objective = F.TripletLoss() + 0.1 * F.Frobenius(M)
    optimum = mc.solve(F.Problem(tasks, M, objective), tol=1e-7).objective
    with warnings.catch_warnings(action="ignore", category=mc.ConvergenceWarning):
        result = mc.solve(F.Problem(tasks, M, 1e-12 * objective), solver)
    assert result.status == "optimal" or solver == "clarabel"
    assert result.status != "optimal" or result.objective <= 1e-12 * optimum * (1 + 1e-4)
