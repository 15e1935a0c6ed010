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
M = F.PSD("M", per_task=True)
Mc = F.PSD("Mc")


def assert_solvers_agree(problem):
    fast, exact = (mc.solve(problem, solver, tol=1e-6) for solver in ("first-order", "clarabel"))
    assert (fast.status, exact.status) == ("optimal", "optimal")
    assert fast.objective == pytest.approx(exact.objective, rel=2e-6)
    assert mc.verify(problem, dict(exact.variables)).ok
    assert mc.verify(problem, {name: 1.5 * value for name, value in fast.variables.items()}).verdict == "suboptimal"
    return fast


def test_the_mcml_loss_goes_with_the_von_neumann_coupling():
    tasks = known_tasks("tiny")
    objective = F.MCMLLoss() + 10 * F.VonNeumann(M, Mc) + F.VonNeumann(F.identity, Mc)
    result = assert_solvers_agree(F.Problem(tasks, metric=M, objective=objective))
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

    def conjugate(self, gradient):
        return 0.0 if np.abs(gradient).max() <= 1 else np.inf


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
def test_an_own_term_takes_both_solvers_and_the_certificate(objective):
    assert_solvers_agree(F.Problem(known_tasks(), M, objective))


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


class Linear(F.Term):
    def __init__(self, variable, coefficients):
        self.variable = variable
        self.coefficients = coefficients

    def value(self, point):
        return np.vdot(self.coefficients, point[self.variable])

    def gradient(self, point):
        return {self.variable.name: self.coefficients}

    def latex(self):
        return rf"\langle C, {self.variable.latex()} \rangle"


def test_multipliers_that_suit_one_matrix_are_not_shrunk_to_suit_another():
    """The hinge's multiplier must be at least 0.8 for A and at most 0.5 for B, so there is no bound."""
    A = F.PSD("A")
    B = F.PSD("B")
    tasks = mc.Tasks.from_triplets([[0, 0], [1, 0], [0, 1]], [[0, 1, 2]])
    objective = F.TripletLoss().named("loss") + Linear(A, np.diag([-0.8, 10])) + F.Trace(B, np.diag([1, 0.5]))
    problem = F.Problem(tasks, A + B, objective)
    answer = {"A": np.zeros((2, 2)), "B": np.diag([0.0, 1.0])}
    assert problem.objective({"A": np.diag([1, 0]), "B": np.diag([0, 2])}) < problem.objective(answer) - 0.29
    multipliers = {"loss": mc.HingeMultipliers(np.array([0]), np.array([[0, 1, 2]]), np.array([1.0]))}
    report = mc.verify(problem, answer, multipliers=multipliers, time_limit=0)
    assert (report.verdict, report.lower_bound) == ("undecided", None)


def test_a_variable_with_a_closed_form_belongs_to_its_term_alone():
    Omega = F.TaskCovariance("Omega")
    with pytest.raises(mc.UnsupportedError, match=r"'Omega'.*'task_relationship'.*'linear'"):
        F.Problem(known_tasks(), M, F.PairLoss() + F.TaskRelationship(M, Omega) + Linear(Omega, np.ones((3, 3))))


class OfTheMetric(F.Term):
    def value(self, point):
        return np.square(point.metrics).sum()

    def gradient(self, point):
        return point.pull_back(2 * point.metrics)

    def latex(self):
        return r"\sum_t \|M_t\|^2"


class Declared(OfTheMetric):
    uses_metric = True


class Listed(OfTheMetric):
    def __init__(self, *matrices):
        self.matrices = list(matrices)


def test_a_term_that_reads_a_variable_without_declaring_it_is_refused():
    with pytest.raises(ValueError, match=r"'of_the_metric' reads the variable 'M'.*uses_metric"):
        F.Problem(known_tasks(), M, F.LMNNLoss(2) + OfTheMetric())


@pytest.mark.parametrize("ridge", [Declared(), Listed(M)], ids=["uses_metric", "in a list"])
def test_a_term_that_declares_its_variables_is_minimised(ridge):
    custom, built_in = (mc.solve(F.Problem(known_tasks(), M, F.LMNNLoss(2) + t)) for t in (ridge, F.Frobenius(M)))
    assert custom.objective == pytest.approx(built_in.objective, rel=2e-4)
    assert custom.lower_bound <= built_in.objective


def test_a_built_in_term_cannot_be_given_another_value():
    class Half(F.Frobenius):
        def value(self, point):
            return super().value(point) / 2

    with pytest.raises(mc.UnsupportedError, match=r"Half.*Frobenius.*Term"):
        F.Problem(known_tasks(), M, F.LMNNLoss(2) + Half(M))


def test_a_task_relationship_needs_a_task_covariance():
    with pytest.raises(TypeError, match="TaskCovariance"):
        F.TaskRelationship(M, F.PSD("Omega"))


def test_a_prox_of_the_whole_sum_takes_one_weight():
    class EachTask(Lasso):
        per_task = True

        def value(self, point):
            return np.abs(point[self.M]).sum(axis=(1, 2))

    with pytest.raises(mc.UnsupportedError, match="one prox for all tasks"):
        F.Problem(known_tasks(), M, F.PairLoss() + [1, 2, 3] * EachTask(M))


@pytest.mark.parametrize("solver", ["first-order", "clarabel", "scs"])
@pytest.mark.parametrize("recipe", [F.lmnn, F.tml])
def test_a_problem_with_every_matrix_fixed_is_its_value(recipe, solver):
    problem = recipe(mc.datasets.digit_tasks(2, classes=2, n_features=3)[0])
    values = {"M": problem.start()["M"]}
    result = mc.solve(problem.fix(**values), solver)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(problem.objective(values))


def test_a_conjugate_sees_only_the_entries_that_a_diagonal_metric_has():
    M = F.PSD("M", per_task=True, diagonal=True)
    objective = F.LMNNLoss(2) + F.TaskRelationship(M, F.TaskCovariance("Omega"))
    problem = F.Problem(mc.datasets.digit_tasks(2, classes=2, n_features=3)[0], M, objective)
    first, exact = (mc.solve(problem, solver) for solver in ("first-order", "clarabel"))
    assert first.status == exact.status == "optimal"
    assert max(first.lower_bound, exact.lower_bound) <= min(first.objective, exact.objective)
