"""Verdicts on problems with constraints, or with metrics whose parts cannot stand in for each other."""

from functools import cache

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from tests import known_models
from tests.support import known_tasks, swept

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
TASKS = known_tasks("tiny")
EYE = np.eye(2)
T = len(TASKS)
M0 = F.PSD("M0")
M = F.PSD("M", per_task=True)
D = F.Symmetric("D", per_task=True)
W = F.PSD("W", per_task=True, diagonal=True)


def ridged(metric, *constraints, specific=M):
    objective = F.LMNNLoss(1) + F.Frobenius(M0, F.identity) + F.Frobenius(specific)
    return F.Problem(TASKS, metric, objective, constraints=constraints)


MODELS = {
    "difference": lambda: ridged(M0 - M, M0 - M >> 0),
    "diagonal task-specific part": lambda: ridged(M0 + W, specific=W),
    "symmetric": lambda: ridged(M0 + D, M0 + D >> 0, specific=D),
    "no task-specific part": lambda: ridged(M0 + M, F.Trace(M) <= 0),
    "tight budget": lambda: ridged(M0 + M, F.Trace(M0 + M) <= 0.05),
    "balance": lambda: ridged(M0 + M, F.Trace(M0 - M) == 0),
    "below": lambda: ridged(M0 + M, M0 << M),
    **{
        model.__name__: model
        for model in (known_models.unit_trace, known_models.bounded_distortion, known_models.feature_weights)
    },
}


@cache
def solved(name):
    problem = MODELS[name]()
    result = mc.solve(problem, "clarabel", tol=1e-7)
    assert result.status == "optimal"
    return problem, dict(result.variables), np.array(list(result.metrics.values()))


@pytest.mark.parametrize("name", swept(list(MODELS), ["diagonal task-specific part", "tight budget"]))
def test_an_optimum_with_rounding_is_accepted_in_every_form(name):
    problem, variables, metrics = solved(name)
    noise = np.random.default_rng(0).normal
    rounded = {key: value * (1 + 1e-7) + 1e-9 * noise(size=value.shape) for key, value in variables.items()}
    first = next(iter(rounded))
    reports = [mc.verify(problem, rounded), mc.verify(problem, {first: rounded[first]})]
    reports.append(mc.verify(problem, metrics=metrics * (1 + 1e-7)))
    assert [report.verdict for report in reports] == ["optimal"] * 3


@pytest.mark.parametrize("name", swept(list(MODELS), ["difference"]))
def test_the_metrics_of_a_feasible_point_are_never_infeasible_nor_a_poor_one_optimal(name):
    problem, variables, _ = solved(name)
    anchor = mc.solve(
        F.Problem(
            problem.tasks,
            problem.metric,
            F.Frobenius(problem.metric, 3 * F.identity) + sum(map(F.Frobenius, problem.free.values())),
            constraints=problem.constraints.values(),
        ),
        "clarabel",
    )
    poor = {key: (value + anchor.variables[key]) / 2 for key, value in variables.items()}
    assert mc.verify(problem, poor).verdict == "suboptimal"
    assert mc.verify(problem, metrics=problem.metrics(poor)).verdict == "suboptimal"
    assert mc.verify(problem, metrics=problem.metrics(poor), time_limit=0).verdict == "undecided"


def test_metrics_that_no_split_gives_are_proven_infeasible():
    problem = ridged(M0 + M, (F.Trace(M0) <= 0.5).named("shared"), (F.Trace(M) <= 0.5).named("own"))
    report = mc.verify(problem, factors=2 * EYE)
    assert report.verdict == "infeasible"
    assert "within 'shared', 'own'" in report.notes[0]
    unlike = [EYE + (-1) ** t * 0.5 * (1 - EYE) for t in range(T)]
    assert mc.verify(solved("diagonal task-specific part")[0], metrics=unlike).verdict == "infeasible"


def test_one_split_that_misses_a_constraint_does_not_condemn_the_metrics():
    threshold = F.Free("b", per_task=True)
    objective = F.PairLoss(threshold=threshold) + F.Frobenius(M0) + F.Frobenius(M)
    problem = F.Problem(TASKS, M0 + M, objective, constraints=[F.Trace(M) <= 0.1])
    assert mc.verify(problem, metrics=EYE).feasible


def test_a_long_way_to_a_feasible_point_does_not_make_an_answer_optimal():
    problem = F.Problem(TASKS, M0 + M, F.Frobenius(M0) + F.Frobenius(M), constraints=[F.Trace(M0) <= 0])
    assert mc.verify(problem, {"M0": 1e-6 * EYE, "M": [5 * EYE] * T}).verdict == "suboptimal"


def test_a_poor_covariance_is_kept_when_the_matrices_are_moved_inside():
    objective = F.PairLoss() + F.Frobenius(M) + F.TaskRelationship(M, F.TaskCovariance("Omega"))
    problem = F.Problem(TASKS, M, objective, constraints=[F.Trace(M) >= 1])
    answer = {"M": mc.solve(problem, "clarabel", 1e-7).variables["M"] * (1 - 1e-6), "Omega": np.eye(T) / T}
    assert mc.verify(problem, answer).verdict == "suboptimal"


@pytest.mark.parametrize(("size", "verdict"), [(1e-9, "suboptimal"), (1e-2, "infeasible")])
def test_a_matrix_inequality_between_rows_of_zeros_allows_for_rounding(size, verdict):
    problem = F.Problem(TASKS, D, F.LMNNLoss(1) + F.Frobenius(D), constraints=[D >> 0])
    assert mc.verify(problem, {"D": [np.diag([5.0, -size])] * T}).verdict == verdict


def test_a_bound_of_zero_is_measured_in_the_units_of_the_data():
    tasks = mc.Tasks.from_arrays(1e4 * TASKS.X, np.arange(len(TASKS.X)) % 2)
    problem = F.Problem(tasks, M0 + M, F.LMNNLoss(1), constraints=[F.Trace(M0 - M) <= 0])
    assert mc.verify(problem, {"M0": 2e-8 * EYE, "M": 1e-8 * EYE}, time_limit=0).verdict == "infeasible"
    assert mc.verify(problem, {"M0": (1e6 + 1e-3) * EYE, "M": 1e6 * EYE}, time_limit=0).feasible


def test_no_answer_to_an_infeasible_problem_is_feasible():
    problem = ridged(M0 + M, F.Trace(M0 + M) <= 1, M0 >> 0.6 * F.identity)
    answers = [{"answer": {"M0": 0.6 * EYE}}, {"answer": {"M": [0 * EYE] * T}}, {"metrics": 0.5 * EYE}]
    assert [mc.verify(problem, **answer).verdict for answer in answers] == ["infeasible"] * 3
