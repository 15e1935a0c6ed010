"""Every kind of constraint, against the same model in plain CVXPY, and its shadow price against differences."""

import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.language.support import M0, SOLVERS, TABLE, I, M, X, assert_reaches, each_solver, model, solved, y
from tests.support import swept
from validation.random_models import compare_solvers, random_model
from validation.transcriptions.losses import pairs

OBJECTIVE = F.PairLoss() + 0.05 * (F.Frobenius(M0, I) + F.Frobenius(M))
CAPS = np.diag([0.02, 0.1, 0.05])


class Plain:
    """The model in CVXPY, with nothing from the package."""

    def __init__(self):
        self.M0 = cp.Variable((3, 3), PSD=True)
        self.M = [cp.Variable((3, 3), PSD=True) for _ in range(3)]
        self.losses = []
        for t, rows in enumerate(TABLE.tasks()):
            i, j, s = np.array(list(pairs(y, rows))).T
            self.losses.append(cp.mean(cp.pos(0.5 - cp.multiply(s, 1 - self.distance(t, i, j)))))

    def distance(self, t, i, j):
        z = np.atleast_2d(X[i] - X[j])
        return cp.sum(cp.multiply(z @ (self.M0 + self.M[t]), z), axis=1)

    def optimum(self, constraints):
        ridges = cp.sum_squares(self.M0 - np.eye(3)) + sum(map(cp.sum_squares, self.M))
        return cp.Problem(cp.Minimize(sum(self.losses) + 0.05 * ridges), constraints).solve("CLARABEL")


def _each(values, numbers):
    return [value <= number for value, number in zip(values, numbers, strict=True)]


KINDS = {
    "shared": (F.Trace(M0) <= 0.1, lambda p: [cp.trace(p.M0) <= 0.1]),
    "each task": (F.Frobenius(M) <= 0.01, lambda p: _each(map(cp.sum_squares, p.M), [0.01] * 3)),
    "by name": (
        F.Trace(M) <= pd.Series({"c": 0.02, "a": 0.1, "b": 0.05}),
        lambda p: _each(map(cp.trace, p.M), [0.1, 0.05, 0.02]),
    ),
    "sides exchanged": (
        np.array([0.3, 0.2, 0.1]) >= 2 * F.L1(M),
        lambda p: _each((cp.sum(cp.abs(specific)) for specific in p.M), [0.15, 0.1, 0.05]),
    ),
    "total": (F.total(F.Trace(M)) <= 0.1, lambda p: [sum(map(cp.trace, p.M)) <= 0.1]),
    "a sum": (
        F.Trace(M0) + F.TaskSparsity(M) <= 0.3,
        lambda p: [cp.trace(p.M0) + sum(cp.norm(specific, "fro") for specific in p.M) <= 0.3],
    ),
    "a coupling": (
        F.NuclearNorm(M) <= 0.1,
        lambda p: [cp.normNuc(cp.vstack([cp.vec(specific, order="C") for specific in p.M])) <= 0.1],
    ),
    "a loss": (F.total(F.PairLoss()) <= 1.34, lambda p: [sum(p.losses) <= 1.34]),
    "at least": (F.Trace(M - M0) >= 0.5, lambda p: [cp.trace(specific - p.M0) >= 0.5 for specific in p.M]),
    "equal": (F.Trace(M0 + M) == 2, lambda p: [cp.trace(p.M0 + specific) == 2 for specific in p.M]),
    "below": (M0 + M << CAPS, lambda p: [CAPS >> p.M0 + specific for specific in p.M]),
    "above": (M0 >> 0.4 * I, lambda p: [p.M0 >> 0.4 * np.eye(3)]),
    "between variables": (M << M0 / 2, lambda p: [p.M0 / 2 >> specific for specific in p.M]),
    "must link": (
        F.Distances([[0, 1], [9, 12]]) <= [0.01, 0.02],
        lambda p: [p.distance(0, 0, 1) <= 0.01, p.distance(1, 9, 12) <= 0.02],
    ),
    "cannot link": (F.Distances([[0, 9]], task="c") >= 3, lambda p: [p.distance(2, 0, 9) >= 3]),
}


@pytest.mark.parametrize("kind", swept(KINDS, ["by name", "equal", "between variables"]))
def test_a_constraint_means_what_it_does_in_cvxpy(kind):
    constraint, in_cvxpy = KINDS[kind]
    plain = Plain()
    conditions = in_cvxpy(plain)
    optimum = plain.optimum(conditions)
    assert optimum > 1.0001 * Plain().optimum([])
    for solver in SOLVERS:
        result = solved(model(constraint, objective=OBJECTIVE), solver, 1e-5)
        assert_reaches(result, optimum, 1e-5)
        for variable, value in zip([plain.M0, *plain.M], [result.variables["M0"], *result.variables["M"]], strict=True):
            variable.value = value
        assert max(np.max(condition.violation()) for condition in conditions) < 1e-11


#: Each from its bound, with that bound, and the sign that relates its multiplier to the optimum's derivative.
PARAMETRISED = {
    "at most": (lambda c: F.Frobenius(M) <= c, [0.01, 0.02, 0.03], -1),
    "total": (lambda c: F.total(F.TaskSparsity(M)) <= c[0], [0.2], -1),
    "at least": (lambda c: F.Distances([[0, 1], [9, 12]]) >= c, [3.0, 4.0], 1),
    "equal": (lambda c: F.Trace(M0 + M) == c, [2.0, 0.1, 1.5], -1),
    "matrix inequality": (lambda c: M0 >> np.diag(c), [0.3, 0.4, 0.5], 1),
}


@pytest.mark.parametrize("kind", swept(PARAMETRISED, ["matrix inequality"]))
def test_a_shadow_price_is_the_derivative_of_the_optimum(kind):
    constraint, bound, sign = PARAMETRISED[kind]
    smooth = F.PairLoss(shape="squared") + 0.05 * (F.Frobenius(M0, I) + F.Frobenius(M))

    def at(numbers, solver="clarabel"):
        return solved(model(constraint(numbers).named("bound"), objective=smooth), solver)

    steps = 0.02 * np.diag(bound)
    derivatives = [(at(bound + step).objective - at(bound - step).objective) / (2 * step.sum()) for step in steps]
    assert np.abs(derivatives).max() > 0.01
    for solver in SOLVERS:
        multiplier = np.asarray(at(np.array(bound), solver).multipliers["bound"])
        np.testing.assert_allclose(
            sign * (np.diag(multiplier) if multiplier.ndim == 2 else multiplier), derivatives, 1e-2, 1e-3
        )


@each_solver
def test_a_slack_constraint_is_free(solver):
    result = solved(model((F.Trace(M0) <= 100).named("loose")), solver)
    assert result.multipliers["loose"] == pytest.approx(0, abs=1e-5)


@each_solver
@pytest.mark.parametrize("term", [F.Trace(M0), F.Distances([[0, 1]])], ids=lambda term: term.name)
def test_only_the_constraints_that_conflict_are_named(term, solver):
    near = term <= 1
    far = term >= 2
    problem = model((F.Trace(M) <= 50).named("idle"), near.named("near"), far.named("far"))
    with pytest.warns(mc.ConvergenceWarning, match="'near', 'far' conflict"):
        assert mc.solve(problem, solver).conflict == ("near", "far")


@pytest.mark.filterwarnings("ignore::mtml_convex.ConvergenceWarning")
@pytest.mark.parametrize(
    "term", [F.Trace(M), pytest.param(F.Frobenius(M), marks=pytest.mark.sweep)], ids=["linear", "curved"]
)
def test_a_constraint_with_no_slater_point_gives_a_true_bracket(term):
    result = mc.solve(model(term <= 0), max_iter=6)
    optimum = solved(model().fix(M=np.zeros((3, 3, 3))), tol=1e-8).objective
    assert result.status != "infeasible"
    assert 0 < result.history[-1].lower_bound <= optimum
    assert result.variables is None or not result.variables["M"].any()


def test_verify_judges_the_constraints():
    problem = model((F.Trace(M0 + M) <= 0.5).named("budget"))
    report = mc.verify(problem, dict(solved(model()).variables))
    assert report.verdict == "infeasible"
    assert "budget" in str(report)


def _assert_solvers_agree(seed):
    assert not compare_solvers(random_model(seed), time_limit=2).faults


@settings(max_examples=2)
@given(st.integers(0, 10**6))
def test_random_models_get_overlapping_brackets_and_feasible_points(seed):
    _assert_solvers_agree(seed)


@pytest.mark.sweep
@settings(max_examples=10)
@given(st.integers(10**6, 2 * 10**6))
def test_more_random_models(seed):
    _assert_solvers_agree(seed)


@each_solver
@pytest.mark.parametrize("term", [F.Trace(M), F.Frobenius(M)], ids=lambda term: term.name)
def test_a_constraint_with_no_slater_point_is_met_exactly(term, solver):
    with warnings.catch_warnings(action="ignore", category=mc.ConvergenceWarning):
        result = mc.solve(model(term <= 0), solver, max_iter=12)
    assert not result.variables["M"].any()
    assert result.objective == pytest.approx(mc.solve(model().fix(M=result.variables["M"])).objective, rel=1e-2)
