"""Answers given as whole metrics, hierarchies, and problems that are not convex."""

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.support import KNOWN_CASES, known_problem, known_tasks
from validation.random_instances import instance

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")


def scaled(metrics, factor):
    return {name: factor * metric for name, metric in metrics.items()}


@pytest.mark.parametrize("index", [1, 2, 7, 9, 10], ids=lambda index: KNOWN_CASES[index]["method"])
def test_whole_metrics_are_judged_at_a_tight_tolerance(index):
    problem = known_problem(KNOWN_CASES[index])
    metrics = mc.solve(problem, "clarabel", tol=1e-7).metrics
    report = mc.verify(problem, metrics=metrics, tol=1e-6)
    assert report.ok
    np.testing.assert_allclose(problem.metrics(report.variables)[1], metrics[1], atol=1e-6)
    assert mc.verify(problem, metrics=scaled(metrics, 1.05)).verdict == "suboptimal"


def test_singular_metrics_are_split():
    problem = F.mt_lmnn(known_tasks(), k=2, gamma0=0.01, gamma=0.01)
    result = mc.solve(problem, "first-order", tol=1e-7)
    assert sum(np.linalg.eigvalsh(metric)[0] < 1e-6 for metric in result.metrics.values()) >= 2
    assert mc.verify(problem, metrics=result.metrics, tol=1e-6).ok


def test_the_split_is_the_cheapest():
    """For diagonal metrics the shared part is a weighted mean, capped by the least of them."""
    problem = F.mt_lmnn(known_tasks(), k=2, gamma0=1.0, gamma=2.0)
    diagonals = np.array([[1.0, 0.0, 3.0, 2.0], [2.0, 1.0, 3.0, 2.1], [4.0, 1.0, 3.0, 2.2]])
    shared = np.minimum((1 + 2 * diagonals.sum(axis=0)) / 7, diagonals.min(axis=0))
    cheapest = problem.objective({"M0": np.diag(shared), "M": [np.diag(specific) for specific in diagonals - shared]})
    report = mc.verify(problem, metrics=[np.diag(whole) for whole in diagonals], tol=1e-6)
    assert report.objective == pytest.approx(cheapest, rel=2e-7)


def test_a_basis_with_many_ways_to_one_metric():
    problem = F.mt_scml(known_tasks(), np.random.default_rng(0).standard_normal((30, 4)), k=2, impostors=5)
    assert mc.verify(problem, metrics=mc.solve(problem, "clarabel", tol=1e-7).metrics).ok


def test_metrics_that_no_variables_give_are_infeasible():
    tasks = known_tasks(views=[2, 2])
    full = np.eye(4) + 0.5
    for problem, metrics in [
        (F.mt_lmnn(tasks), np.diag([1, 1, 1, -0.01])),
        (F.mt_lmnn(tasks).fix(M0=2 * np.eye(4)), np.eye(4)),
        (F.lmnn(tasks, shared=True), [np.eye(4), np.eye(4), full]),
        (F.m2sl(tasks), full),
        (F.mt_scml(tasks, np.eye(4)), full),
        (F.lmca(tasks, rank=2), full),
        (F.mtmlcs(tasks, rank=1), [np.diag(row) for row in np.eye(4)[:3]]),
    ]:
        assert mc.verify(problem, metrics=metrics).verdict == "infeasible", problem


def test_factors_may_differ_in_rank():
    problem = F.lmnn(known_tasks())
    rng = np.random.default_rng(0)
    factors = {task: rng.standard_normal((task + 1, 4)) for task in range(3)}
    expected = problem.objective({"M": {task: L.T @ L for task, L in factors.items()}})
    assert mc.verify(problem, factors=factors, time_limit=0).objective == pytest.approx(expected)


def test_a_hierarchy_is_verified_node_by_node():
    hierarchy = F.hmml(known_tasks(), {"near": [0, 1], "far": [2]}, k=2, gamma0=1, gamma=2, alpha=0.3, beta=1)
    result = mc.solve(hierarchy, tol=1e-7)
    top, below = hierarchy.nodes
    report = mc.verify(hierarchy, result)
    assert report.ok
    assert report.objective == pytest.approx(result.objective)
    assert mc.verify(hierarchy, metrics=result.metrics).ok
    answer = {top: result.nodes[top], below: scaled(result.nodes[below].variables, 1.5)}
    report = mc.verify(hierarchy, answer)
    assert [r.verdict for r in (report, *report.nodes.values())] == ["suboptimal", "optimal", "suboptimal"]
    assert "near" in str(report)
    with pytest.raises(ValueError, match="an entry for each of"):
        mc.verify(hierarchy, {top: result.nodes[top]})


def test_a_gap_to_the_relaxation_alone_proves_nothing():
    problem = F.mtmlcs(known_tasks(), rank=1, k=2)
    result = mc.solve(problem, tol=1e-6)
    report = mc.verify(problem, result, tol=1e-2)
    assert (report.verdict, report.from_relaxation) == ("undecided", True)
    assert report.suboptimality > 0.1
    assert report.lower_bound == pytest.approx(KNOWN_CASES[11]["optimum"], rel=1e-2)
    assert "relaxation" in str(report)
    assert mc.verify(problem, metrics=result.metrics, time_limit=0).objective == pytest.approx(result.objective)


def test_a_better_point_of_the_problem_itself_proves_a_local_answer_suboptimal():
    problem = F.mtmlcs(known_tasks(), rank=1, k=2)
    report = mc.verify(problem, {"L0": np.ones((1, 4)), "R": np.ones((3, 1, 1))}, tol=1e-2)
    assert report.verdict == "suboptimal"
    assert problem.objective(report.best_variables) < report.objective


def test_a_local_answer_that_meets_the_relaxation_is_optimal():
    problem = F.lmca(known_tasks(), rank=4, k=2)
    assert mc.verify(problem, metrics=mc.solve(problem.relaxation(), "clarabel", tol=1e-6).metrics).ok


def test_a_closed_form_is_verified():
    problem = F.tmtl(known_tasks())
    result = mc.solve(problem)
    assert mc.verify(problem, result).ok
    assert mc.verify(problem, metrics=result.metrics).ok
    assert mc.verify(problem, scaled(result.variables, 1.2)).verdict == "suboptimal"


@pytest.mark.parametrize("decimals", [5, 8])
def test_singular_metrics_that_were_printed_are_split(decimals):
    """Rounding rotates their null spaces, after which no exact split is anywhere near the optimum."""
    problem = F.mt_lmnn(known_tasks(), k=2, gamma0=0.01, gamma=0.01)
    metrics = mc.solve(problem, "clarabel", tol=1e-7).metrics
    assert mc.verify(problem, metrics={task: metric.round(decimals) for task, metric in metrics.items()}).ok


def test_singular_metrics_of_raw_features_are_split():
    problem = instance("mt_lmnn", 1).problem()
    assert mc.verify(problem, metrics=mc.solve(problem, tol=1e-5).metrics).ok
