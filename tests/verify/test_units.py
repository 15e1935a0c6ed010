"""No verdict depends on the units of the features, the weights, the bounds or the answer."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.support import swept

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
M0 = F.PSD("M0")
M = F.PSD("M", per_task=True)
D = F.Symmetric("D", per_task=True)
LABELS = np.arange(24) % 2
TASK = np.arange(24) // 12


def rows(seed=0):
    return np.random.default_rng(seed).normal(size=(24, 3)) + np.outer(LABELS, [2, 0, 0])


def build(model, seed=0, features=1.0, weight=1.0, unit=1.0):
    """A problem whose matrices are in this unit. With unit = 1/features², its distances are those of the plain one."""
    tasks = mc.Tasks.from_arrays(features * rows(seed), LABELS, TASK)
    loss = F.LMNNLoss(1)
    ridge = F.Frobenius(M) / unit**2
    metric, objective, constraints = {
        "ridge": (M, loss + ridge, []),
        "no ridge": (M, loss, []),
        "two parts": (M0 + M, loss + F.Frobenius(M0, unit * F.identity) / unit**2 + ridge, []),
        "budget": (M, loss, [F.Trace(M) <= 0.1 * unit]),
        "equality": (M, loss + ridge, [F.Trace(M) == 2 * unit]),
        "bound of zero": (M0 + M, loss + F.Frobenius(M0) / unit**2 + ridge, [F.Trace(M0 - M) <= 0]),
        "inequality": (D, loss + F.Frobenius(D) / unit**2, [D >> 0]),
    }[model]
    return F.Problem(tasks, metric, weight * objective, constraints=constraints)


MODELS = ["ridge", "no ridge", "two parts", "budget", "equality", "bound of zero", "inequality"]


@cache
def optimum(model, seed=0):
    return dict(mc.solve(build(model, seed), "clarabel", 1e-7).variables)


def made_indefinite(matrices, share):
    values, vectors = np.linalg.eigh(matrices)
    values[..., :-1] = -share * values[..., -1:]
    return (vectors * values[..., None, :]) @ vectors.mT


def most_negative_distance(tasks, metrics):
    """As a share of the task's largest."""
    differences = [(tasks.X[task.rows, None] - tasks.X[task.rows]).reshape(-1, 3) for task in tasks]
    distances = [np.vecdot(z @ metric, z) for z, metric in zip(differences, metrics, strict=True)]
    return min(of_task.min() / np.abs(of_task).max() for of_task in distances)


factors = st.integers(-6, 6).map(lambda power: 10.0**power)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.sampled_from(MODELS), st.integers(0, 1), *[factors] * 4, st.sampled_from([0.01, 1.0]), st.booleans())
def test_an_answer_with_a_clearly_negative_distance_is_infeasible(
    model, seed, features, weight, bound, size, share, whole
):
    problem = build(model, seed, features, weight, bound)
    metrics = size * bound * made_indefinite(build(model, seed).point(optimum(model, seed)).metrics, share)
    assert most_negative_distance(problem.tasks, metrics) < -1e-4
    *shared, specific = problem.variables
    answer = (
        {"metrics": metrics} if whole else {"answer": {specific: metrics, **dict.fromkeys(shared, np.zeros((3, 3)))}}
    )
    assert mc.verify(problem, **answer, time_limit=0).verdict == "infeasible"


@pytest.mark.parametrize(("features", "weight"), [(1e6, 1e-12), (1e-6, 1e6)])
@pytest.mark.parametrize("model", swept(MODELS, ["ridge"]))
def test_the_same_problem_in_other_units_gets_the_same_verdicts(model, features, weight):
    unit = features**-2
    best = optimum(model)
    problem = build(model, 0, features, weight, unit)
    noise = np.random.default_rng(0).normal
    rounded = {name: unit * (value + 1e-9 * noise(size=value.shape)) for name, value in best.items()}
    rolled = {name: unit * np.roll(value, 1, axis=(-2, -1)) for name, value in best.items()}
    assert [mc.verify(problem, answer).verdict for answer in (rounded, rolled)] == ["optimal", "suboptimal"]


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize(
    ("model", "answer"),
    [
        ("budget", {"M": [0.04 * np.eye(3)] * 2}),
        ("equality", {"M": [0.66 * np.eye(3)] * 2}),
        ("bound of zero", {"M0": 1.01 * np.eye(3), "M": [np.eye(3)] * 2}),
        ("inequality", {"D": [np.diag([1, 1, -0.01])] * 2}),
    ],
)
def test_a_constraint_that_is_missed_by_a_hundredth_is_missed_in_any_units(model, answer, unit):
    problem = build(model, unit=unit)
    answer = {name: unit * np.array(value) for name, value in answer.items()}
    assert mc.verify(problem, answer, time_limit=0).verdict == "infeasible"
    result = mc.Result(problem, mc.Status.INACCURATE, "", variables=answer, multipliers={})
    assert result.kkt().residuals["primal feasibility"] > 1e-3


def test_the_zero_matrix_does_not_pass_for_a_tiny_lower_bound():
    problem = F.Problem(build("ridge").tasks, M, F.LMNNLoss(1), constraints=[F.Trace(1e-9 * F.identity - M) <= 0])
    assert mc.verify(problem, {"M": np.zeros((2, 3, 3))}, time_limit=0).verdict == "infeasible"


def test_negative_distances_do_not_hide_between_collinear_columns():
    X = rows()
    tasks = mc.Tasks.from_arrays(np.c_[X[:, 1], X[:, 1] + 1e-4 * X[:, 0]], LABELS)
    metric = 1e8 * np.array([[1, -1], [-1, 1]]) - np.ones((2, 2))
    for answer in ({"metrics": metric}, {"answer": {"M": metric}}):
        assert mc.verify(F.lmnn(tasks), **answer, time_limit=0).verdict == "infeasible"


def test_negative_distances_do_not_hide_between_parts_that_cancel():
    problem = F.Problem(build("ridge").tasks, M0 + D, F.LMNNLoss(1), constraints=[M0 + D >> 0])
    answer = {"M0": 1e6 * np.eye(3), "D": [np.diag([1, -1, -1]) - 1e6 * np.eye(3)] * 2}
    assert mc.verify(problem, answer, time_limit=0).violated == ("distances[0]", "distances[1]")


def test_one_tasks_small_metric_is_not_measured_by_anothers():
    answer = {"M": [np.eye(3), 1e-8 * np.diag([1, -1, -1])]}
    assert mc.verify(build("ridge"), answer, time_limit=0).violated == ("M[1]",)


@pytest.mark.parametrize("form", ["answer", "metrics"])
@pytest.mark.parametrize("features", [1e-6, 1e6])
def test_rounding_around_an_optimum_of_zero_is_read_as_zero_but_not_around_a_tiny_one(form, features):
    tasks = build("ridge", features=features).tasks
    unit = features**-2
    noise = 1e-11 * unit * np.array([np.diag([1, -1, -1])] * 2)
    answer = {form: noise if form == "metrics" else {"M": noise}}
    report = mc.verify(F.Problem(tasks, M, F.LMNNLoss(1) + 1e3 / unit * F.Trace(M)), **answer)
    assert report.ok
    assert not report.variables["M"].any()
    assert "judged as zero" in report.notes[0]
    for objective, constraints in [
        (F.LMNNLoss(1) + 1e13 / unit**2 * F.Frobenius(M), []),
        (F.LMNNLoss(1), [F.Trace(M) <= 1e-11 * unit]),
        (F.LMNNLoss(1) + 1e3 / unit * F.Trace(M), [F.Trace(M) >= 1e-11 * unit]),
    ]:
        assert mc.verify(F.Problem(tasks, M, objective, constraints=constraints), **answer).verdict == "infeasible"


def test_a_part_that_is_all_rounding_is_measured_against_the_part_left_out():
    problem = F.Problem(build("ridge").tasks, M0 + M, F.LMNNLoss(1) + F.Frobenius(M0) + 1e3 * F.Trace(M))
    assert mc.verify(problem, {"M": [1e-10 * np.diag([1, -1, 0])] * 2}).ok


@pytest.mark.parametrize("weight", [1e-12, 1.0, 1e12])
def test_an_optimum_of_zero_is_recognised_under_any_weight(weight):
    problem = F.Problem(build("ridge").tasks, M0, weight * F.Frobenius(M0, F.identity))
    verdicts = [mc.verify(problem, {"M0": (1 + error) * np.eye(3)}).verdict for error in (0, 1e-7, 1e-2)]
    assert verdicts == ["optimal", "optimal", "suboptimal"]


def test_a_small_objective_is_not_optimal_for_being_small():
    problem = build("ridge", weight=1e-13)
    poor = {"M": [np.eye(3)] * 2}
    assert mc.verify(problem, poor).verdict == "suboptimal"
    assert mc.verify(problem, poor, atol=1e-9).ok


def test_kkt_residuals_are_the_same_in_other_units():
    def residuals(features, weight):
        problem = build("budget", 0, features, weight, features**-2)
        answer = {"M": np.array([0.05 * np.diag([1.0, 0.5, 0.1])] * 2) / features**2}
        return mc.Result(problem, mc.Status.INACCURATE, "", variables=answer, multipliers={}).kkt().residuals

    assert max(residuals(1.0, 1.0).values()) > 0.1
    for features, weight in [(1e6, 1e-12), (1e-6, 1e6)]:
        assert residuals(features, weight) == pytest.approx(residuals(1.0, 1.0), abs=1e-9)
