"""Distances from the optimum, diagnoses, and the limits on the time that they take."""

import json
import pickle
import re
from dataclasses import dataclass

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._cli.verify import command
from mtml_convex._verify import budget, split
from tests.support import known_tasks, swept
from validation.planted_slips import FEW, METHODS, ROUGH_SLIPS, SLIPS, faults_of_distance, optimum, perturbed, rough

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
M0 = F.PSD("M0")
M = F.PSD("M", per_task=True)
#: validation/planted_slips.py runs them all.
NAMED = {f"{slip.method}, {slip.name}": slip for slip in [SLIPS[0], *SLIPS[4:12]]}
ROUGH = {f"{slip.method}, {slip.name}": slip for slip in [ROUGH_SLIPS[8], *ROUGH_SLIPS[16:18]]}


@pytest.mark.parametrize("name", swept(list(NAMED), ["mtmcml, each link counted once", "lmnn, no projection"]))
def test_a_planted_slip_is_named_first(name):
    answer = NAMED[name].answer()
    report = mc.verify(NAMED[name].problem(), **answer)
    assert re.search(NAMED[name].words, report.diagnosis[0])
    assert f"Diagnosis: {report.diagnosis[0]}" in str(report)
    assert not list(faults_of_distance(report, answer))


@pytest.mark.parametrize("name", swept(list(ROUGH), []))
def test_a_slip_is_named_first_from_a_rough_answer(name):
    assert re.search(ROUGH[name].words, mc.verify(ROUGH[name].problem(), **ROUGH[name].answer()).diagnosis[0])


def test_a_diagnosis_gives_true_bounds_on_both_gaps():
    stated = METHODS["lmnn"]()
    solved = METHODS["lmnn"](k=1)
    answer = rough(solved)
    sentence = mc.verify(stated, answer).diagnosis[0]
    most, least = (float(number) / 100 for number in re.findall(r"([\d.]+)%", sentence))
    gaps = [1 - problem.objective(optimum(problem)) / problem.objective(answer) for problem in (solved, stated)]
    assert sentence.startswith("The answer is nearly optimal with k = 1 in place of 2.")
    assert gaps[0] <= most <= 1.25 * gaps[0]
    assert 0.9 * gaps[1] <= least <= gaps[1]


@pytest.mark.sweep
def test_a_rough_answer_to_the_right_problem_was_only_stopped_early():
    problem = METHODS["mtmcml"]()
    (sentence,) = mc.verify(problem, rough(problem, seed=1)).diagnosis
    assert sentence.startswith("The answer was probably stopped early")


@dataclass(frozen=True, eq=False)
class Spring(F.Term):
    """Pulls the diagonal of M towards a level."""

    M: F.PSD
    level: float = 1

    def value(self, point):
        return np.square(point[self.M] - self.level * np.eye(3)).sum()

    def gradient(self, point):
        return {self.M.name: 2 * (point[self.M] - self.level * np.eye(3))}

    def latex(self):
        return "s"


class PlainSpring(F.Term):
    """The same with no dataclass, and with an attribute that follows from the argument."""

    def __init__(self, M, level):
        self.M = M
        self.level = level
        self.rest = level * np.eye(3)

    def value(self, point):
        return np.square(point[self.M] - self.rest).sum()

    def lower(self, tasks):
        return [F.Frobenius(self.M, self.rest)]

    def latex(self):
        return "s"


def hinges(margin):
    rows = FEW.members[0].rows
    return F.Sum(margin + F.sqdist(rows[:4], rows[1:5]) - F.sqdist(rows[:4], rows[-4:]), "squared")


NUMBERS = {
    "a user's dataclass": (lambda value: F.LMNNLoss(2) + 9 * Spring(M0, value), "level = 3 in place of 1 "),
    "a user's plain class": (lambda value: F.LMNNLoss(2) + 9 * PlainSpring(M0, value), "level = 3 in place of 1 "),
    "a prior": (lambda value: F.LMNNLoss(2) + 9 * F.Frobenius(M0, value * F.identity), "B multiplied by 3 "),
    "a vector's constant": (lambda value: hinges(value) + F.Frobenius(M0, 0.1 * F.identity), "offsets = 3 in place"),
    "a weight of zero": (
        lambda value: F.LMNNLoss(2) + F.Weight(9 * value - 9, "w") * F.Trace(M0),
        "w = 18 in place of 0",
    ),
}


@pytest.mark.parametrize("name", swept(list(NUMBERS), ["a user's plain class"]))
def test_any_number_that_a_term_holds_is_fitted(name):
    objective, words = NUMBERS[name]
    answer = mc.solve(F.Problem(FEW, M0, objective(3)), tol=1e-8).variables
    assert words in mc.verify(F.Problem(FEW, M0, objective(1)), answer).diagnosis[0]


@pytest.mark.parametrize("method", swept(["lmnn", "mtmcml"], ["lmnn"]))
def test_a_random_perturbation_is_measured_and_not_diagnosed(method):
    answer = perturbed(method, 0.03, 0)
    report = mc.verify(METHODS[method](), **answer)
    assert (report.verdict, report.diagnosis) == ("suboptimal", ())
    assert "No nearby problem explains" in str(report)
    assert not list(faults_of_distance(report, answer))


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([1e-4, 0.02, 1.0]), st.sampled_from([1e-2, 1.0, 1e2]))
def test_the_bracket_holds_the_distance_from_an_optimum_known_by_construction(seed, size, weight):
    tasks = known_tasks("tiny")
    random = np.random.default_rng(seed)
    roots = random.normal(size=(2, len(tasks), 2, 2))
    shared = roots[0, 0] @ roots[0, 0].T
    specific = roots[1] @ roots[1].mT
    problem = F.Problem(tasks, M0 + M, weight * F.Frobenius(M0, shared) + F.Frobenius(M0 + M, shared + specific))
    best = {"M0": shared, "M": specific, "metrics": shared + specific}
    answer = {name: value * (1 + size * random.normal()) for name, value in best.items()}
    reports = mc.verify(problem, {"M0": answer["M0"], "M": answer["M"]}), mc.verify(problem, metrics=answer["metrics"])
    for name, (low, high) in (reports[0].distance | {"metrics": reports[1].distance["metrics"]}).items():
        assert low <= np.linalg.norm(answer[name] - best[name]) <= high < np.inf


def test_without_strong_convexity_there_is_no_bracket():
    problem = F.lmnn(FEW, k=2, ridge=0.0)
    report = mc.verify(problem, optimum(problem), matrix_tol=0.1)
    assert (report.verdict, report.distance) == ("undecided", {"M": (0.0, np.inf)})
    assert "strongly convex" in report.notes[0]


def test_a_tolerance_on_the_matrices_catches_what_the_objective_hides():
    problem = METHODS["mtmcml"]()
    right = optimum(problem)
    wrong = optimum(problem.reweight(coupling=0.9))
    assert mc.verify(problem, wrong, tol=1e-3).ok
    assert mc.assert_optimal(problem, right, matrix_tol=3e-3).ok
    with pytest.raises(AssertionError, match=r"(?s)^suboptimal.*coupling = 0\.9 .*M is at least"):
        mc.assert_optimal(problem, wrong, tol=1e-3, matrix_tol=3e-3)
    with pytest.raises(ValueError, match="matrix_tol"):
        mc.verify(problem, right, matrix_tol=0)


def test_the_command_gives_both_as_json(tmp_path):
    problem = METHODS["tml"]()
    mc.export(problem, tmp_path / "problem.cbf")
    np.savez(tmp_path / "answer.npz", M=optimum(problem)["M"][[1, 0, 2]])
    run = CliRunner().invoke(command, [str(tmp_path / "problem.cbf"), str(tmp_path / "answer.npz"), "--json"])
    printed = json.loads(run.stdout)
    assert (run.exit_code, printed["distance"]["Omega"]) == (3, [0.0, None])
    assert 0 < printed["distance"]["M"][0] <= printed["distance"]["M"][1]
    assert "order 1, 0, 2" in printed["diagnosis"][0]


def raising(error):
    def call(*_, **__):
        raise error

    return call


def test_with_no_time_nothing_is_solved_even_for_the_printed_report(monkeypatch):
    monkeypatch.setattr(budget, "solve_quietly", raising(AssertionError))
    problem = F.Problem(FEW, M0 + M, F.LMNNLoss(2) + F.Frobenius(M0) + F.Frobenius(M), constraints=[F.Trace(M) == 3])
    report = pickle.loads(pickle.dumps(mc.verify(problem, metrics=np.eye(3), time_limit=0, matrix_tol=0.1)))
    assert (report.verdict, report.diagnosis, report.distance["M"]) == ("undecided", (), (0.0, np.inf))
    assert "diagnosis was stopped" in str(report)


@pytest.mark.parametrize(("owner", "name"), [(budget, "solve_quietly"), (split.Split, "search")])
def test_ctrl_c_gives_what_is_known(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, raising(KeyboardInterrupt))
    report = mc.verify(F.mt_lmnn(FEW, k=2), metrics=np.eye(3))
    assert report.verdict == "undecided"
    assert "stopped before it could decide" in str(report)


def test_ctrl_c_after_the_verdict_keeps_it(monkeypatch):
    report = mc.verify(METHODS["lmnn"](), metrics=np.eye(3))
    monkeypatch.setattr(budget, "solve_quietly", raising(KeyboardInterrupt))
    assert str(report).startswith("suboptimal")
    assert report.distance["M"][0] > 0
