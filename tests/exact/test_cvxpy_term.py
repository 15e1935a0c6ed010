"""Terms that are known only by their CVXPY form."""

import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.program import lower
from mtml_convex.solvers.exact.dual_points import DualPoints
from tests.support import known_tasks, swept

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
M0 = F.PSD("M0")
M = F.PSD("M", per_task=True)
TASKS = known_tasks("tiny")
T = len(TASKS)
D = TASKS.n_features
RIDGED = F.LMNNLoss(1) + F.Frobenius(M0, F.identity) + F.Frobenius(M)
FUNCTIONS = {
    "largest": cp.lambda_max,
    "nuclear": lambda A: cp.normNuc(A - np.eye(D)),
    "masked": lambda A: cp.sum(cp.multiply(1 - np.eye(D), cp.abs(A))),
    "norm": lambda A: cp.norm(A, "fro"),
    "log det": lambda A: -cp.log_det(A),
    "softmax": lambda A: cp.log_sum_exp(cp.diag(A)),
    "huber": lambda A: cp.sum(cp.huber(A, 0.1)),
    "inverse": lambda A: cp.matrix_frac(np.ones(D), A),
    "power": lambda A: cp.sum(cp.power(cp.abs(A), 1.7, approx=False)),
    "mean": lambda A: -cp.geo_mean(cp.diag(A), approx=False),
    "cube": lambda A: cp.pnorm(cp.vec(A, order="C"), 3),
    "spread": lambda A: cp.lambda_max(A) - cp.lambda_min(A),
    "linear": cp.trace,
}


def by_hand(extra=lambda A: 0, limits=lambda A: []):
    """The optimum of RIDGED with additions in each task's metric, by plain CVXPY."""
    model = mc.to_cvxpy(F.Problem(TASKS, M0 + M, RIDGED))
    metrics = [model.var_dict["M0"] + model.var_dict[f"M[{t}]"] for t in range(T)]
    objective = cp.Minimize(model.objective.expr + sum(map(extra, metrics)))
    whole = cp.Problem(objective, model.constraints + [c for A in metrics for c in limits(A)])
    return whole.solve(cp.SCS, eps=1e-9)


def assert_brackets(result, optimum):
    assert result.status == "optimal"
    assert result.lower_bound - 1e-7 * abs(optimum) <= optimum <= result.objective + 1e-7 * abs(optimum)


@pytest.mark.parametrize("name", swept(list(FUNCTIONS), ["masked", "log det"]))
def test_every_kind_of_cone_is_certified(name):
    f = FUNCTIONS[name]
    result = mc.solve(F.Problem(TASKS, M0 + M, RIDGED + 2 * mc.cvxpy_term(f, M0 + M)), tol=1e-6)
    assert_brackets(result, by_hand(lambda A: 2 * f(A)))


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.sampled_from(list(FUNCTIONS)), st.integers(0, 1000), st.integers(-3, 3))
def test_any_multiplier_gives_a_function_below_the_term(name, seed, power):
    random = np.random.default_rng(seed)
    term = mc.cvxpy_term(FUNCTIONS[name], M0)
    problem = F.Problem(TASKS, M0, term)
    roots = random.normal(size=(6, D, D)) * 10.0 ** random.integers(-2, 3, size=(6, 1, 1))
    points = [problem.point({"M0": root @ root.T}) for root in roots]
    gradients = {"M0": 10.0**power * random.normal(size=(1, D, D))}
    (atom,) = lower(problem).terms.values()
    line = atom.affine_minorant(points[0], gradients, problem.fixed_point)
    assert line.gradients
    for point in points:
        value = term.value(point)
        assert line.constant + np.vdot(line.gradients["M0"], point[M0]) <= value + 1e-12 * abs(value)


def test_a_wrong_dual_point_is_repaired_before_it_counts(monkeypatch):
    honest = DualPoints._dual
    calls = iter(range(100))
    monkeypatch.setattr(
        DualPoints, "_dual", staticmethod(lambda *a: honest(*a) * (1 + 3 * next(calls)) - 0.2 * bool(a[1]))
    )
    term = mc.cvxpy_term(cp.lambda_max, M0)
    problem = F.Problem(TASKS, M0, term)
    (atom,) = lower(problem).terms.values()
    line = atom.affine_minorant(problem.point({"M0": np.diag([3.0, 1.0])}), None, problem.fixed_point)
    assert np.trace(line.gradients["M0"]) == pytest.approx(1, abs=1e-14)
    assert np.linalg.eigvalsh(line.gradients["M0"]).min() >= 0 >= line.constant


def test_with_no_ridge_it_agrees_with_the_built_in_term():
    custom = mc.solve(
        F.Problem(TASKS, M, F.PairLoss() + 0.05 * mc.cvxpy_term(lambda A: cp.sum(cp.abs(A)), M)), tol=1e-5
    )
    assert_brackets(custom, mc.solve(F.Problem(TASKS, M, F.PairLoss() + 0.05 * F.L1(M)), "clarabel", 1e-8).objective)


def test_it_is_bounded_in_each_task_and_verified():
    limit = mc.cvxpy_term(cp.lambda_max, M0 + M) <= 0.3
    result = mc.solve(problem := F.Problem(TASKS, M0 + M, RIDGED, constraints=[limit]), tol=1e-6)
    assert_brackets(result, by_hand(limits=lambda A: [cp.lambda_max(A) <= 0.3]))
    assert np.linalg.eigvalsh(list(result.metrics.values())).max() == pytest.approx(0.3, rel=1e-5)
    assert mc.verify(problem, result, time_limit=0).ok
    assert mc.verify(problem, metrics=result.metrics).ok
    scaled = ({name: factor * value for name, value in result.variables.items()} for factor in (0.9, 1.1))
    assert [mc.verify(problem, answer).verdict for answer in scaled] == ["suboptimal", "infeasible"]


def test_a_conflict_with_it_is_proven():
    limits = [mc.cvxpy_term(cp.lambda_max, M0) <= 1, F.Trace(M0) >= 2.5]
    with pytest.warns(mc.ConvergenceWarning, match="conflict"):
        assert mc.solve(F.Problem(TASKS, M0 + M, RIDGED, constraints=limits)).status == "infeasible"


def test_it_takes_several_arguments_weights_by_task_and_fixed_variables():
    custom = mc.cvxpy_term(lambda A, B: cp.sum_squares(A - 2 * B), M, M0)
    weights = 1.0 + np.arange(T)
    problems = [
        F.Problem(TASKS, M, F.LMNNLoss(1) + weights * term + F.Frobenius(M)).fix(M0=np.eye(D))
        for term in (custom, F.Frobenius(M, 2 * M0))
    ]
    assert_brackets(mc.solve(problems[0], tol=1e-6), mc.solve(problems[1], "clarabel", 1e-8).objective)


def test_it_is_typeset_and_exported_but_not_saved(tmp_path):
    problem = F.Problem(TASKS, M0 + M, RIDGED + 5 * mc.cvxpy_term(cp.lambda_max, M0 + M))
    assert r"5 \sum_t \text{lambda\_max}(M_{0} + M_{t})" in problem.latex()
    with pytest.warns(UserWarning, match="sidecar cannot hold"):
        mc.export(problem, tmp_path / "problem.cbf")
    assert "PSD" in (tmp_path / "problem.cbf").read_text()
    with pytest.raises(mc.UnsupportedError, match=r"a function .*cannot be saved"):
        mc.save(problem, tmp_path / "problem.mtml")
    with pytest.raises(mc.UnsupportedError, match=r"neither a gradient nor a prox.*'clarabel'"):
        mc.solve(problem, "first-order")


def test_it_is_infinite_outside_its_domain():
    problem = F.Problem(TASKS, M0, mc.cvxpy_term(lambda A: cp.inv_pos(cp.trace(A) - 1), M0))
    assert [problem.objective({"M0": size * np.eye(D)}) for size in (0.25, 1.5)] == [np.inf, 0.5]


def test_cones_that_only_approximate_it_give_no_gap():
    term = mc.cvxpy_term(lambda A: -cp.power(cp.trace(A), 1 / np.pi), M0)
    with pytest.warns(mc.ConvergenceWarning, match="No feasible dual point was found for the cones of the term"):
        result = mc.solve(F.Problem(TASKS, M0 + M, RIDGED + term))
    assert (result.status, result.gap) == ("inaccurate", None)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((cp.lambda_min, M), mc.NotConvexError, "CONCAVE"),
        ((lambda A: cp.sqrt(cp.trace(np.eye(7) @ A)), M), mc.NotConvexError, "must be convex"),
        ((lambda A: cp.trace(A) <= 1, M), mc.UnsupportedError, "constraints="),
        ((lambda A: 1.0, M), TypeError, "CVXPY expression; got float"),
        ((M, cp.trace), TypeError, "function first"),
        ((cp.trace, np.eye(2)), ValueError, "holds a variable"),
    ],
)
def test_a_mistake_is_refused_at_its_line(arguments, error, message):
    with pytest.raises(error, match=message):
        mc.cvxpy_term(*arguments)


def test_importing_the_package_loads_no_cvxpy():
    code = "import sys, mtml_convex as mc; mc.formulations.L1; sys.exit('cvxpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


class Largest(F.Term):
    def __init__(self, A):
        self.A = A

    def value(self, point):
        return np.linalg.eigvalsh(point[self.A])[:, -1].sum()

    def latex(self):
        return "largest"


@mc.cvxpy_form(Largest)
def largest(term, at):
    levels = at.variable("levels", (T,))
    for level, A in zip(levels, at[term.A], strict=True):
        at.require(level * np.eye(D) >> A)
    return cp.sum(levels)


def test_a_term_with_only_a_form_gets_a_bound():
    assert_brackets(mc.solve(F.Problem(TASKS, M0 + M, RIDGED + Largest(M0 + M)), tol=1e-6), by_hand(cp.lambda_max))


class Capped(Largest):
    """Its value does not tell of what its form requires."""

    def value(self, point):
        return 0.0


@mc.cvxpy_form(Capped)
def capped(term, at):
    for A in at[term.A]:
        at.require(cp.trace(A) <= 0.3)
    return 0.0


def test_what_a_form_requires_is_kept_and_verified():
    problem = F.Problem(TASKS, M0 + M, RIDGED + Capped(M0 + M))
    result = mc.solve(problem)
    assert_brackets(result, by_hand(limits=lambda A: [cp.trace(A) <= 0.3]))
    scaled = ({name: factor * value for name, value in result.variables.items()} for factor in (0.9, 1, 1.00001, 1.1))
    reports = [mc.verify(problem, answer) for answer in scaled]
    assert [report.verdict for report in reports] == ["suboptimal", "optimal", "undecided", "infeasible"]
    assert "constraints=" in str(reports[2])
    assert reports[3].violated == ("capped",)


class Ball(Largest):
    def value(self, point):
        return 0.0 if np.linalg.norm(point[self.A]) <= 0.1 else np.inf

    def prox(self, value, step):
        return value * 0.1 / max(np.linalg.norm(value), 0.1)


@pytest.mark.parametrize("solver", ["auto", "first-order", "clarabel"])
def test_the_indicator_of_a_set_is_pointed_to_constraints(solver):
    with pytest.raises(mc.UnsupportedError, match=r"'ball' is infinite outside a set.*constraints="):
        mc.solve(F.Problem(TASKS, M0 + M, RIDGED + Ball(M0)), solver)


def hinges(count, features=3):
    """Tasks, and the residuals of some triplets as a function of a CVXPY matrix and as a built-in vector."""
    rng = np.random.default_rng(0)
    y = np.arange(30) % 2
    X = rng.normal(size=(30, features)) + 2 * y[:, None]
    i, j, l = 2 * rng.integers(15, size=(3, count)) + np.array([[0], [0], [1]])
    near = X[i] - X[j]
    far = X[i] - X[l]

    def residuals(A):
        return cp.sum(cp.multiply(near @ A, near) - cp.multiply(far @ A, far), axis=1)

    return mc.Tasks.from_arrays(X, y), residuals, F.sqdist(i, j) - F.sqdist(i, l)


def test_a_learnt_margin_is_certified_though_it_has_no_ridge():
    tasks, residuals, vector = hinges(60)
    margin = F.NonNegative("margin")
    written = mc.cvxpy_term(lambda A, m: cp.mean(cp.pos(m + residuals(A))) - 0.8 * cp.sum(m), M0, margin)
    built_in = F.Sum(margin + vector, "hinge") / 60 - 0.8 * margin
    problems = [F.Problem(tasks, M0, loss, constraints=[F.Trace(M0) == 1]) for loss in (written, built_in)]
    assert_brackets(mc.solve(problems[0]), mc.solve(problems[1], "clarabel", 1e-8).objective)


@pytest.mark.parametrize("loss", [lambda r: cp.sum(cp.pos(r)), cp.log_sum_exp, lambda r: cp.sum_largest(r, 20)])
def test_a_bound_takes_one_compilation_and_two_cone_solves(monkeypatch, loss):
    """One of the solves does not involve the variables, and so is cheap."""
    honest = DualPoints._dual
    columns = []
    monkeypatch.setattr(DualPoints, "_dual", staticmethod(lambda *a: columns.append(len(a[0]["c"])) or honest(*a)))
    tasks, residuals, _ = hinges(300)
    term = mc.cvxpy_term(lambda A: loss(1 + residuals(A)), M0)
    assert mc.solve(F.Problem(tasks, M0, term + F.Frobenius(M0)), tol=1e-6).status == "optimal"
    assert np.diff(columns).tolist() == [6]


def test_a_form_that_is_too_large_for_a_limit_is_refused_before_it_is_compiled(monkeypatch):
    tasks, residuals, _ = hinges(2000, features=40)
    problem = F.Problem(tasks, M0, mc.cvxpy_term(lambda A: cp.sum(cp.pos(1 + residuals(A))), M0) + F.Frobenius(M0))
    monkeypatch.setattr(cp.Problem, "get_problem_data", None)
    with pytest.raises(mc.TooLargeError, match=r"cannot be stopped, and time_limit is 2\. .*F\.Sum"):
        mc.solve(problem, time_limit=2)
    with pytest.raises(mc.TooLargeError, match=r"memory_limit is 0\.5 GB\. .*F\.Sum"):
        mc.solve(problem, "clarabel", solver_options={"memory_limit": 0.5})


@pytest.mark.parametrize("weight", [10, 100])
def test_the_bound_is_tight_where_the_optimum_is_a_nonsmooth_point_at_zero(weight):
    train, _ = mc.datasets.digit_tasks(2, classes=3, n_features=4)
    fit = F.LMNNLoss(k=2, shape="squared") + F.Frobenius(M0, F.identity) + F.Frobenius(M)
    result = mc.solve(F.Problem(train, M0 + M, fit + weight * mc.cvxpy_term(cp.lambda_max, M0)))
    at_zero = mc.solve(F.Problem(train, M0 + M, fit).fix(M0=np.zeros((4, 4))))
    assert result.status == "optimal"
    assert at_zero.objective * (1 - 1e-6) <= result.lower_bound <= at_zero.objective
