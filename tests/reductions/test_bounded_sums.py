"""A sum that replaces one of its summands gives the optimum and the multipliers of the problem as declared."""

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.program import lower
from mtml_convex.solvers.certificate import lower_bound
from mtml_convex.solvers.reductions.bounded_sums import SubstituteBoundedSum
from tests.support import swept

M0 = F.PSD("M0")
M = F.PSD("M", per_task=True)
G = F.PSD("G", task_groups=[0, 0, 1])
I = F.identity
FLOOR = F.NonNegative("floor", per_task=True)


def model(*constraints, metric=M0 + M, ridge=1.0, extra=()):
    rng = np.random.default_rng(0)
    y = np.arange(36) % 2
    tasks = mc.Tasks.from_arrays(rng.standard_normal((36, 3)) + y[:, None], y, np.arange(36) // 12)
    ridges = sum((F.Frobenius(part) for part in metric.summands[1:]), F.Frobenius(M0, I))
    return F.Problem(tasks, metric, sum(extra, F.LMNNLoss(2) + 0.1 * ridge * ridges), constraints=constraints)


MODELS = {
    "condition number": lambda: model((M0 + M >> FLOOR * I).named("c"), M0 + M << 2 * FLOOR * I),
    "multiple": lambda: model((2 * (M + M0) >> I).named("c"), F.Trace(M0) <= 0.3),
    "tree": lambda: model((M0 + G + M >> I / 2).named("c"), metric=M0 + G + M),
    "stack that cancels": lambda: model((M0 + M >> I / 2).named("c"), extra=[F.Trace(M - (M0 + M))]),
}


@pytest.mark.parametrize("name", swept(MODELS, ["condition number", "stack that cancels"]))
def test_the_optimum_and_the_multiplier_are_clarabels(name):
    problem = MODELS[name]()
    assert SubstituteBoundedSum().apply(lower(problem)).program.metric == M
    assert SubstituteBoundedSum().accepts(lower(problem))
    ours = mc.solve(problem, "first-order", tol=1e-6)
    theirs = mc.solve(problem, "clarabel", tol=1e-7)
    assert ours.status == theirs.status == "optimal"
    assert ours.objective == pytest.approx(theirs.objective, rel=2e-6)
    assert np.linalg.eigvalsh(ours.variables["M"]).min() > -1e-14
    assert ours.multipliers.keys() <= {*lower(problem).all_terms, *problem.constraints, *problem.variables}
    largest = np.abs(theirs.multipliers["c"]).max()
    np.testing.assert_allclose(ours.multipliers["c"], theirs.multipliers["c"], atol=0.03 * largest)
    declared = lower_bound(problem, ours.multipliers, ours.variables)
    assert ours.lower_bound - 1e-9 * ours.objective <= declared <= theirs.objective


def test_a_warm_start_begins_at_the_same_objective():
    problem = MODELS["tree"]()
    first = mc.solve(problem, "first-order")
    again = mc.solve(problem, "first-order", warm_start=first, max_iter=1)
    assert again.history[0].objective == pytest.approx(first.objective, rel=1e-9)


def test_a_conflict_names_declared_constraints():
    problem = model((M0 + M >> I).named("above"), (F.Trace(M0 + M) <= 2).named("below"))
    assert SubstituteBoundedSum().accepts(lower(problem))
    with pytest.warns(mc.ConvergenceWarning):
        result = mc.solve(problem, "first-order")
    assert result.status == "infeasible"
    assert set(result.conflict) == {"above", "below"}


def test_a_tiny_summand_meets_its_equality():
    result = mc.solve(model(M0 + M >> I / 2, F.Trace(M) == 1e-5), "first-order", max_iter=40)
    assert result.status == "optimal"
    np.testing.assert_allclose(np.trace(result.variables["M"], axis1=1, axis2=2), 1e-5, rtol=1e-13)


def test_a_total_counts_a_shared_matrix_in_each_task():
    result = mc.solve(model(M0 + M >> I / 2, F.total(F.Trace(M0 + M - M)) <= 0.5), "first-order")
    assert result.status == "optimal"
    assert 3 * np.trace(result.variables["M0"]) == pytest.approx(0.5, rel=1e-2)


@pytest.mark.parametrize(
    "problem",
    [model(M0 + M << I), model(M0 + M >> 1e-6 * I), model(M0 + 2 * M >> I), model(M0 + M >> I, ridge=1e4)],
    ids=["upper bound", "negligible", "another sum", "strong ridges"],
)
def test_other_programs_are_left_alone(problem):
    assert not SubstituteBoundedSum().accepts(lower(problem))
