"""The four verdicts, for answers given by their variables."""

from dataclasses import replace
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.support import KNOWN_CASES, ROUNDING, base_data, for_known_cases, known_problem, known_tasks

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
OPTIMUM = KNOWN_CASES[0]["optimum"]


@cache
def solved(index=0):
    problem = known_problem(KNOWN_CASES[index])
    return problem, mc.solve(problem, "clarabel", tol=1e-7)


def worsened(case, excess):
    """The problem, and a feasible answer whose objective is `excess` above the known optimum, relatively."""
    problem, result = solved(KNOWN_CASES.index(case))

    def answer(stretch):
        return {n: (1 + stretch) * v for n, v in result.variables.items() if n not in problem.auxiliary}

    return problem, answer(brentq(lambda s: problem.objective(answer(s)) / case["optimum"] - 1 - excess, 0, 10))


@for_known_cases(quick=["mt_lmnn", "tml", "mtmcml"])
def test_a_tenth_of_the_tolerance_is_accepted_and_ten_times_is_not(case):
    near = mc.verify(*worsened(case, 1e-5))
    far = mc.verify(*worsened(case, 1e-3))
    assert (near.verdict, far.verdict) == ("optimal", "suboptimal")
    assert max(near.lower_bound, far.lower_bound) <= case["optimum"] * (1 + ROUNDING)
    assert (far.improvement, far.suboptimality) == pytest.approx((1e-3, 1e-3), rel=0.02)
    assert far.problem.objective(far.best_variables) == far.best_objective


@pytest.mark.parametrize(("excess", "verdict"), [(0.95e-4, "optimal"), (1.05e-4, "suboptimal")])
def test_a_close_call_is_decided_by_solving_more_tightly(excess, verdict):
    assert mc.verify(*worsened(KNOWN_CASES[0], excess)).verdict == verdict


def test_a_fit_with_other_weights_is_rejected_term_by_term():
    problem, _ = solved()
    report = mc.verify(problem, mc.solve(F.mt_lmnn(problem.tasks, k=2, gamma0=1.0, gamma=20.0)))
    assert report.verdict == "suboptimal"
    assert report.terms["own"] < report.best_terms["own"]
    assert report.terms["loss"] > report.best_terms["loss"]


def test_a_result_is_not_taken_at_its_word():
    problem, answer = worsened(KNOWN_CASES[0], 1e-2)
    forged = replace(solved()[1], variables=answer, objective=1.0, lower_bound=1e6)
    report = mc.verify(problem, forged)
    assert report.verdict == "suboptimal"
    assert report.objective == pytest.approx(1.01 * OPTIMUM)
    assert report.lower_bound <= OPTIMUM * (1 + ROUNDING)


def test_multipliers_decide_without_a_solve():
    problem, result = solved()
    assert mc.verify(problem, result, time_limit=0).ok
    assert mc.verify(problem, dict(result.variables), multipliers=result.multipliers, time_limit=0).ok
    report = mc.verify(problem, dict(result.variables), time_limit=0)
    assert report.verdict == "undecided"
    assert "time_limit" in str(report)


def test_the_multipliers_of_another_problem_are_set_aside():
    problem, _ = solved(11)
    report = mc.verify(problem, mc.solve(F.mtmcml(problem.tasks), "clarabel"))
    assert report.verdict == "suboptimal"
    assert "do not fit" in report.notes[0]


def with_eigenvalue(result, eigenvalue):
    M = result.variables["M"].copy()
    values, vectors = np.linalg.eigh(M[1])
    M[1] += (eigenvalue - values[0]) * np.outer(vectors[:, 0], vectors[:, 0])
    return {**result.variables, "M": M}


def test_a_negative_eigenvalue_is_infeasible_and_its_task_is_named():
    problem, result = solved()
    report = mc.verify(problem, with_eigenvalue(result, -1e-3))
    assert (report.verdict, report.violated, report.suboptimality) == ("infeasible", ("M[1]",), None)


def test_rounding_off_the_cone_is_projected_before_it_is_judged():
    problem, result = solved()
    report = mc.verify(problem, with_eigenvalue(result, -3e-6))
    assert report.ok
    assert np.linalg.eigvalsh(report.variables["M"]).min() > -1e-14
    assert report.objective >= OPTIMUM * (1 - ROUNDING)
    assert "projection" in report.notes[0]


def test_the_raw_answer_of_scs_is_accepted():
    problem, _ = solved()
    model = mc.to_cvxpy(problem)
    model.solve(cp.SCS, eps=1e-6)
    answer = {"M0": model.var_dict["M0"].value, "M": [model.var_dict[f"M[{t}]"].value for t in range(3)]}
    assert mc.verify(problem, answer).ok


@pytest.mark.parametrize(
    "diagonal",
    [[-1e-8, 1, 1, 1, 1], [1e-8, 1e8, -1, 1, 1], [1, 1e8, -0.01, 1, 1], [1e-8, -1, 1, 1, 1]],
)
def test_the_scale_of_the_features_hides_no_violation(diagonal):
    X, y, _ = base_data()
    problem = F.lmnn(mc.Tasks.from_arrays(X * [1e4, 1e-4, 1, 1, 1], y))
    assert mc.verify(problem, {"M": np.diag(diagonal)}, time_limit=0).verdict == "infeasible"
    assert mc.verify(problem, {"M": np.diag(np.abs(diagonal))}, time_limit=0).feasible


@pytest.mark.parametrize(
    ("index", "name", "spoil"),
    [
        (0, "M0", lambda M0: M0 + np.triu(np.full((4, 4), 0.01), 1)),
        (4, "Omega", lambda Omega: 2 * Omega),
        (4, "Omega", lambda Omega: np.diag([0.5, 0.5, 0.0])),
        (8, "M0", lambda M0: M0 + 0.1),
        (8, "b", lambda b: 0 * b),
        (10, "W", lambda W: W - 0.01),
    ],
    ids=["asymmetric", "trace", "outside the range", "across views", "division by zero", "negative weight"],
)
def test_every_kind_of_constraint_is_checked(index, name, spoil):
    problem, result = solved(index)
    assert mc.verify(problem, {**result.variables, name: spoil(result.variables[name])}).verdict == "infeasible"


def test_a_covariance_made_singular_by_rounding_is_accepted():
    problem = F.tml(known_tasks(), lambda1=1e-3, lambda2=1.0)
    answer = dict(mc.solve(problem, "clarabel", tol=1e-7).variables)
    values, vectors = np.linalg.eigh(answer["Omega"])
    answer["Omega"] = answer["Omega"] - (values[0] + 1e-9) * np.outer(vectors[:, 0], vectors[:, 0])
    answer["M"] = answer["M"] + np.multiply.outer([0, 1e-6, 3e-6], np.eye(4))
    assert problem.objective(answer) == np.inf
    assert mc.verify(problem, answer).ok


def test_the_budget_of_xing_is_a_constraint():
    problem = F.xing(known_tasks())
    M = mc.solve(problem, "clarabel").variables["M"]
    verdicts = [mc.verify(problem, {"M": factor * M}).verdict for factor in (0.9, 1 + 1e-7, 1.01)]
    assert verdicts == ["suboptimal", "optimal", "infeasible"]


@pytest.mark.parametrize("index", [0, 2, 3, 4, 8], ids=lambda index: KNOWN_CASES[index]["method"])
def test_variables_left_out_are_minimised_over(index):
    problem, result = solved(index)
    report = mc.verify(problem, {"M": result.variables["M"]})
    assert report.ok
    assert set(report.variables) == set(problem.variables)
    assert mc.verify(problem, {"M": 1.5 * result.variables["M"]}).verdict == "suboptimal"


@pytest.mark.parametrize("shared", [True, False])
def test_a_whole_metric_passed_as_a_task_specific_part_is_pointed_out(shared):
    problem, result = solved()
    answer = {"M": dict(result.metrics)} | ({"M0": result.variables["M0"]} if shared else {})
    assert "looks like each task's whole metric" in str(mc.verify(problem, answer).notes)
    assert "looks like" not in str(mc.verify(*worsened(KNOWN_CASES[0], 0.1)).notes)


def test_a_report_prints_its_evidence_and_escapes_names():
    X, y, task = base_data()
    problem = F.lmnn(mc.Tasks.from_arrays(X, y, np.array(["<script>", "b"])[task]))
    report = mc.verify(problem, {"M": [-np.eye(5), np.eye(5)]})
    assert "M['<script>']" in str(report)
    assert "&lt;script&gt;" in report._repr_html_()
    assert "<script>" not in report._repr_html_()
    assert not report


def test_each_verdict_has_its_own_exit_status():
    statuses = {verdict.value: verdict.exit_status for verdict in mc.Verdict}
    assert statuses == {"optimal": 0, "suboptimal": 3, "infeasible": 4, "undecided": 5}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "exactly one of answer, metrics and factors; got none"),
        ({"answer": {}, "metrics": np.eye(4)}, ValueError, "got answer and metrics"),
        ({"answer": {}}, ValueError, "at least one of the variables 'M0', 'M'"),
        ({"answer": np.eye(4)}, TypeError, "metrics="),
        ({"answer": dict.fromkeys(range(3), np.eye(4))}, ValueError, "names of the tasks"),
        ({"answer": {"M0": np.full((4, 4), np.nan)}}, ValueError, "M0 must be finite"),
        ({"metrics": {0: np.eye(4)}}, ValueError, "must name the tasks 0, 1, 2"),
        ({"metrics": [np.eye(4)] * 2}, ValueError, "one for each of 3 tasks; got 2"),
        ({"metrics": np.array(1.0)}, TypeError, "metrics must map task names to matrices"),
        ({"factors": np.ones((4, 2))}, ValueError, r"factors\[0\] must have shape \(any, 4\)"),
        ({"metrics": np.eye(4), "tol": -1}, ValueError, "tol must be"),
        ({"metrics": np.eye(4), "multipliers": {"nothing": 1}}, ValueError, "multipliers must be keyed"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        mc.verify(solved()[0], **arguments)
