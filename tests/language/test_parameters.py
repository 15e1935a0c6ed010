"""Named weights: `reweight`, `path` and `sensitivity`."""

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.language.support import M0, SOLVERS, TASKS, I, M, model, random_psd, solved
from tests.support import swept

START = {"gamma": [1.0, 2.0, 3.0], "gamma0": 1.0, "scale": 2.0, "budget": 0.3, "rate": 2.0}


def recipe(**changed):
    """Its weights are per task, halved, nested, shared by two terms, a bound, and inside a constraint."""
    gamma, gamma0, scale, budget, rate = (F.Weight(value, name) for name, value in (START | changed).items())
    ridges = gamma0 / 2 * F.Frobenius(M0, I) + gamma * F.Frobenius(M) + gamma0 * F.Trace(M)
    objective = F.LMNNLoss(1, shape="squared") + scale * ridges
    return model(F.Trace(M0) + rate * F.Frobenius(M) <= budget, objective=objective)


def test_a_reweighted_problem_is_the_one_built_with_those_weights():
    problem = recipe()
    values = {"M0": random_psd(0, 3, 3), "M": random_psd(1, 3, 3, 3)}
    before = problem.objective(values)
    changed = {"gamma": {"c": 0.0, "a": 5.0, "b": 1.0}, "gamma0": 3.0, "scale": 0.5, "budget": 0.2, "rate": 1.0}
    reweighted = problem.reweight(gamma0=0, scale=0).reweight(**changed)
    built = recipe(**changed)
    assert reweighted.term_values(values) == pytest.approx(built.term_values(values))
    assert reweighted.latex() == built.latex()
    assert reweighted.weights == changed
    assert solved(reweighted).objective == pytest.approx(solved(built).objective, rel=2e-6)
    assert problem.objective(values) == before


def test_reweighting_keeps_the_neighbours_and_what_is_fixed():
    problem = F.mt_lmnn(TASKS, k=2).fix(M0=np.eye(3))
    changed = problem.reweight(gamma=7)
    assert changed.terms["loss"].targets is problem.terms["loss"].targets
    assert list(changed.free) == ["M"]


@pytest.mark.parametrize("names", swept([("rate", "budget"), ("gamma", "gamma0", "scale")], [("rate", "budget")]))
def test_sensitivity_is_the_derivative_of_the_optimum(names):
    sensitivities = [solved(recipe(), solver).sensitivity for solver in SOLVERS]
    for name in names:
        value = START[name]
        steps = 0.02 * (np.diag(value) if np.ndim(value) else np.array([value]))
        ends = [[solved(recipe(**{name: value + sign * s}), "clarabel").objective for sign in (1, -1)] for s in steps]
        derivatives = [(above - below) / (2 * step.sum()) for (above, below), step in zip(ends, steps, strict=True)]
        assert np.abs(derivatives).max() > 0.01
        for sensitivity in sensitivities:
            np.testing.assert_allclose(np.ravel(sensitivity[name]), derivatives, 1e-2, 1e-4, err_msg=name)


@pytest.mark.parametrize("solver", swept(SOLVERS, ["first-order"]))
def test_a_path_has_the_optima_of_separate_solves(solver):
    budgets = [0.1, 0.3, 3.0]
    scales = [4.0, 2.0, 1.0]
    results = mc.path(recipe(), budget=budgets, scale=np.array(scales), rate=1, solver=solver, tol=1e-6)
    for result, budget, scale in zip(results, budgets, scales, strict=True):
        assert (result.status, result.solver, result.problem.weights["budget"]) == ("optimal", solver, budget)
        assert result.objective == pytest.approx(solved(recipe(budget=budget, scale=scale, rate=1)).objective, rel=2e-6)


def test_a_path_goes_on_past_an_infeasible_value():
    problem = model(F.Trace(M0) <= F.Weight(1, "budget"), M0 >> 0.1 * I)
    with pytest.warns(mc.ConvergenceWarning, match="conflict"):
        results = mc.path(problem, budget=[1, 0.2, 0.5])
    assert [result.status for result in results] == ["optimal", "infeasible", "optimal"]
    assert results[1].sensitivity is None


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda p: p.reweight(gama=1), "has the named weights 'budget', 'gamma', .*got 'gama'"),
        (lambda p: p.reweight(gamma0=-1), "gamma0 must be .*at least 0"),
        (lambda p: p.reweight(gamma=[1, 2]), "gamma must be .*each of 3 tasks"),
        (lambda p: p.reweight(gamma0=[1, 2, 3]), "must be one number"),
        (lambda p: p.reweight(budget=[1, 2, 3]), "must be one number"),
        (lambda p: mc.path(p, gama=[1, 2]), "got 'gama'"),
        (lambda p: mc.path(p, gamma=1), "a list of values"),
        (lambda p: mc.path(p, gamma=[1, 2], scale=[1]), "lists of one length"),
        (lambda p: mc.path(p, scale=[1, -1], callback=pytest.fail), "scale must be"),
    ],
)
def test_bad_values_are_refused_before_any_solve(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake(recipe())


def test_a_path_keeps_to_a_nonlinear_constraint():
    objective = F.LMNNLoss(1) + F.Weight(1, "gamma") * F.Frobenius(M)
    near = F.Frobenius(M, F.identity)
    problem = F.Problem(TASKS, M, objective, constraints=[near <= F.Weight(1, "radius")])
    radii = [0.01, 0.02, 0.03, 0.04]
    for radius, result in zip(radii, mc.path(problem, radius=radii, gamma=[8, 4, 2, 1]), strict=True):
        assert result.status == "optimal"
        assert np.square(result.variables["M"] - np.eye(3)).sum(axis=(1, 2)).max() <= radius * (1 + 1e-12)
