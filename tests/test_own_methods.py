"""A user's own method and own terms, by public names only."""

import cvxpy as cp
import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.support import known_tasks
from validation.transcriptions.losses import mcml_loss
from validation.transcriptions.multi_task import von_neumann

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
M, Mc = F.PSD("M", per_task=True), F.PSD("Mc")


def assert_routes_agree(problem):
    fast, exact = (mc.solve(problem, solver, tol=1e-6) for solver in ("first-order", "clarabel"))
    assert (fast.status, exact.status) == ("optimal", "optimal")
    assert fast.objective == pytest.approx(exact.objective, rel=2e-6)
    assert mc.verify(problem, dict(exact.variables)).ok
    assert mc.verify(problem, {name: 1.5 * value for name, value in fast.variables.items()}).verdict == "suboptimal"
    return fast


def test_the_mcml_loss_goes_with_the_von_neumann_coupling():
    tasks = known_tasks("tiny")
    objective = F.MCMLLoss() + 10 * F.VonNeumann(M, Mc) + F.VonNeumann(F.identity, Mc)
    result = assert_routes_agree(F.Problem(tasks, metric=M, objective=objective))
    common = result.variables["Mc"]
    expected = von_neumann(np.eye(2), common)
    for task, metric in zip(tasks, result.variables["M"], strict=True):
        expected += mcml_loss(tasks.X[task.rows], task.labels.codes, range(len(task.rows)), metric)
        expected += 10 * von_neumann(metric, common)
    assert result.objective == pytest.approx(expected, rel=1e-9)


class Entrywise(F.Term):
    """Σ |entries|, with only what it takes to be evaluated."""

    floor = 0.0

    def __init__(self, M):
        self.M = M

    def value(self, point):
        return np.abs(point[self.M]).sum()

    def latex(self):
        return rf"\sum_t \|{self.M.latex()}\|_1"


class Lasso(Entrywise):
    def prox(self, value, step):
        return np.sign(value) * np.maximum(np.abs(value) - step, 0)

    def conjugate(self, slope):
        return 0.0 if np.abs(slope).max() <= 1 else np.inf


class OffDiagonal(Entrywise):
    """The sum of the squares off the diagonal: smooth."""

    def value(self, point):
        return np.square(point[self.M] * (1 - np.eye(4))).sum()

    def gradient(self, point):
        return {self.M.name: 2 * point[self.M] * (1 - np.eye(4))}


@mc.cvxpy_form(Lasso)
def lasso(term, at):
    return sum(cp.sum(cp.abs(matrix)) for matrix in at[term.M])


@mc.cvxpy_form(OffDiagonal)
def off_diagonal(term, at):
    return sum(cp.sum_squares(cp.multiply(matrix, 1 - np.eye(4))) for matrix in at[term.M])


@pytest.mark.parametrize(
    "objective",
    [
        F.LMNNLoss(k=2) + F.Frobenius(M) + 3 * Lasso(M),
        F.PairLoss() + 0.05 * Lasso(M),
        F.LMNNLoss(k=2) + F.Frobenius(M) + 30 * OffDiagonal(M),
    ],
    ids=["prox", "conjugate", "gradient"],
)
def test_an_own_term_takes_both_routes_and_the_certificate(objective):
    assert_routes_agree(F.Problem(known_tasks(), M, objective))


def test_a_bare_term_is_evaluated_and_typeset_and_told_what_it_lacks():
    problem = F.Problem(known_tasks(), M, F.PairLoss() + 2 * Entrywise(M))
    answer = {"M": [np.eye(4)] * 3}
    assert problem.term_values(answer)["entrywise"] == 24
    assert r"2 \sum_t \|M_{t}\|_1" in problem.latex()
    with pytest.raises(mc.UnsupportedError, match="cvxpy_form"):
        mc.solve(problem, "clarabel")
    with pytest.raises(mc.UnsupportedError, match="prox"):
        mc.solve(problem, "first-order")
    report = mc.verify(problem, answer)
    assert report.verdict == "undecided"
    assert "entrywise" in report.notes[-1]
