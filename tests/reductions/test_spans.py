"""Few rows of many features are solved in their span, to the optimum of the problem as it was declared."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.atoms import sum_squares
from mtml_convex.formulations.atoms.indicators import violations
from mtml_convex.formulations.data.spans import JointSpan, TaskSpans
from mtml_convex.formulations.metrics.spanned import Compact, Ragged
from mtml_convex.formulations.program import lower
from mtml_convex.solvers.certificate import lower_bound
from mtml_convex.solvers.core import quadratic_form
from mtml_convex.solvers.first_order import directions, tuning
from mtml_convex.solvers.reductions import chain
from mtml_convex.solvers.reductions.spans import RestrictToSpans, plan, points
from mtml_convex.solvers.reductions.spans.subspace import Subspace
from tests.support import swept


def wide(sizes, d=32, seed=0):
    rng = np.random.default_rng(seed)
    n = sum(sizes)
    y = np.arange(n) % 3
    X = (rng.standard_normal((n, d)) + rng.standard_normal((3, d))[y] / 2) / np.sqrt(d) + 3
    return mc.Tasks.from_arrays(X, y, np.repeat(np.arange(len(sizes)), sizes))


def budgeted(tasks):
    M0 = F.PSD("M0")
    M = F.PSD("M", per_task=True)
    objective = F.LMNNLoss(2) + F.Frobenius(M0) + 2 * F.Frobenius(M)
    return F.Problem(tasks, M0 + M, objective, constraints=[F.Trace(M0) <= 1, F.Frobenius(M) <= 0.5])


def scaled_parts(tasks):
    M0 = F.PSD("M0")
    M = F.PSD("M", per_task=True)
    objective = F.MCMLLoss() + F.Frobenius(2 * M0, F.identity / 3) + F.Frobenius(M) + 0.1 * F.Trace(M)
    return F.Problem(tasks, M0 / 2 + 3 * M + F.identity / 5, objective)


def with_prior(tasks):
    M0 = F.PSD("M0")
    M = F.PSD("M", per_task=True)
    prior = np.diag(np.linspace(0, 2, tasks.n_features))
    return F.Problem(tasks, M0 + M + prior, F.LMNNLoss(2) + F.Frobenius(M0, prior) + F.Frobenius(M))


def one_metric(tasks):
    M0 = F.PSD("M0")
    return F.Problem(tasks, M0, F.MCMLLoss() + F.Frobenius(M0, F.identity))


def mt_lmnn(tasks):
    return F.mt_lmnn(tasks, 2, 1, 1)


def new_task(tasks):
    return mt_lmnn(tasks).fix(M0=np.diag(np.linspace(0, 1, tasks.n_features)))


def robust(tasks):
    return F.robust_mt_lmnn(tasks, 2, 1, 1, 1)


def common(tasks):
    return F.common_metric(tasks, k=2, gamma0=1, gamma=1)


M0 = F.PSD("M0")
M = F.PSD("M", per_task=True)
I = F.identity
RIDGES = F.Frobenius(M0, I) + 2 * F.Frobenius(M)


def additive(objective, *constraints, metric=M0 + M):
    return lambda tasks: F.Problem(tasks, metric, F.LMNNLoss(2) + objective, constraints=constraints)


def grouped(tasks):
    G = F.PSD("G", task_groups=np.arange(len(tasks)) % 2)
    return F.Problem(tasks, G + M, F.LMNNLoss(2) + F.Frobenius(G, I) + F.Frobenius(M) + 0.1 * F.Trace(G))


def scalar(tasks):
    s = F.NonNegative("s")
    return F.Problem(tasks, s * I + M, F.LMNNLoss(2) + F.Frobenius(M) + F.Frobenius(s * I, I / 2))


def listed_pairs(tasks):
    near, far = (np.vstack([np.c_[task.rows[:-step], task.rows[step:]] for task in tasks]) for step in (3, 1))
    objective = F.Sum(F.sqdist(*near.T) - 0.5, "squared") + RIDGES
    return F.Problem(tasks, M0 + M, objective, constraints=[F.Distances(far) >= 3])


def across_tasks(tasks):
    pairs = [0, 1], [len(tasks.X) - 1, len(tasks.X) - 2]
    objective = F.LMNNLoss(2) + RIDGES + F.Sum(F.inner(*pairs, task=0) / 300 - 2, "quadratic")
    return F.Problem(tasks, M0 + M, objective, constraints=[F.sqdist(*pairs, task=1) >= 5])


#: In these the part outside the span costs something, or helps to meet a constraint.
WITH_LEVELS = {
    "trace": additive(RIDGES + 0.3 * F.Trace(M0)),
    "inactive": additive(RIDGES, F.Trace(M0) <= 1000),
    "budget": additive(RIDGES, F.Trace(M0) <= 3),
    "two priors": additive(RIDGES + F.Frobenius(M, I)),
    "a prior below zero": additive(F.Frobenius(M0) + F.Frobenius(M + I)),
    "least traces": additive(RIDGES, F.Trace(M) >= 50),
    "equal traces": additive(RIDGES, F.Trace(M0) == 40, F.Trace(M) == 2),
    "total trace": additive(RIDGES, F.Trace(M0) + F.Trace(M) <= 10),
    "upper bounds": additive(RIDGES, M0 << 0.8 * I, M << 0.1 * I),
    "lower bounds": additive(RIDGES, 2 * M0 >> I, M >> 0.1 * I),
    "bounded sum": additive(RIDGES, M0 + M << 0.9 * I),
    "norms": additive(RIDGES + F.Frobenius(M, I) + 3 * F.TaskSparsity(M)),
    "nuclear": additive(F.Frobenius(M, I) + F.NuclearNorm(M), metric=M),
    "log det": additive(F.LogDet(M0) + F.Frobenius(M)),
    "no ridge on M0": additive(F.Frobenius(M) + 0.01 * F.Trace(M0)),
    "scalar": scalar,
    "grouped": grouped,
    "listed pairs": listed_pairs,
}
MODELS = {
    recipe.__name__: recipe for recipe in (mt_lmnn, budgeted, scaled_parts, with_prior, new_task, robust, one_metric)
} | WITH_LEVELS
COUPLED = {recipe.__name__: recipe for recipe in (F.mtmcml, F.tml, F.clustered_mcml, common, across_tasks)}
COUPLED |= {"gpmtml": lambda tasks: F.gpmtml(tasks, 2, 1, 1)}

#: All rows span little; or only each task's do; or the tasks are of very different sizes.
SIZES = {"few": (9, 12), "many": (9, 12, 15, 9), "ragged": (6,) * 5 + (27,) + (6,) * 4}
FEW = SIZES["few"]
BY_TASK = ["scaled_parts", "with_prior", "new_task", "robust", "one_metric", "scalar", "grouped", "listed pairs"]
SPLIT = ["mt_lmnn", "least traces", "equal traces", "total trace", "upper bounds", "lower bounds", "norms", "log det"]
CASES = [(name, "few") for name in MODELS | COUPLED]
CASES += [(name, "many") for name in BY_TASK] + [(name, "ragged") for name in SPLIT]
QUICK = [("mt_lmnn", "few"), ("scaled_parts", "many"), ("mtmcml", "few"), ("budget", "few"), ("mt_lmnn", "ragged")]


@pytest.mark.parametrize("case", swept(CASES, QUICK), ids="-".join)
def test_the_optimum_is_that_over_all_features(case, monkeypatch):
    problem = (MODELS | COUPLED)[case[0]](wide(SIZES[case[1]]))
    assert chain.reduce(problem).program.tasks.n_features < 24
    ours = mc.solve(problem, "first-order", tol=1e-5)
    monkeypatch.setattr(chain, "PRESOLVE", ())
    whole = mc.solve(problem, "first-order", tol=1e-5, warm_start=ours.variables)
    assert ours.status == whole.status == "optimal"
    assert max(ours.lower_bound, whole.lower_bound) <= min(ours.objective, whole.objective) * (1 + 1e-14)
    assert ours.terms == problem.term_values(ours.variables)
    assert ours.history[-1].objective == pytest.approx(ours.objective, rel=1e-9)
    assert all(violations(one, problem.point(ours.variables)).max() < 1e-12 for one in problem.constraints.values())
    if plan.has_ridges(lower(problem)):
        assert lower_bound(problem, ours.multipliers, ours.variables) == pytest.approx(ours.objective, rel=1e-4)


@pytest.mark.sweep
def test_tasks_of_very_different_sizes_keep_spans_of_their_own_sizes(monkeypatch, tmp_path):
    tasks = wide((6,) * 30 + (40,) + (6,) * 10 + (100,), d=96)
    gamma = F.Weight(2.0, "gamma")
    problem = additive(F.Frobenius(M0, I) + gamma * F.Frobenius(M, I / 10), F.Trace(M) <= 9)(tasks)
    program = chain.reduce(problem).program
    shapes = {variable.shape(program.tasks) for variable in program.free.values()}
    assert shapes == {(96, 96), (40, 6, 6), (1, 40, 40), (1, 96, 96)}
    formed = mc.solve(problem)
    monkeypatch.setattr(points, "_FEW_ENTRIES", 0)
    result = mc.solve(problem, warm_start=formed)
    assert result.status == formed.status == "optimal"
    assert result.history[0].objective == pytest.approx(formed.objective)
    assert isinstance(result.variables.held["M"], Ragged)
    assert problem.objective(result.variables) == pytest.approx(result.objective, rel=1e-12)
    assert result.sensitivity == pytest.approx(formed.sensitivity, rel=1e-2)
    np.testing.assert_allclose(result.metrics[30], result.variables["M0"] + result.variables["M"][30], atol=1e-12)
    assert mc.solve(problem, warm_start=result, max_iter=0).objective == pytest.approx(result.objective)
    mc.save(result, tmp_path / "result.mtml")
    np.testing.assert_array_equal(mc.load(tmp_path / "result.mtml").variables["M"], result.variables["M"])


@pytest.mark.parametrize("budget", swept([0, 1000], [1000]))
def test_newton_steps_take_matrices_of_two_orders(budget, monkeypatch):
    problem = mt_lmnn(wide(FEW))
    optimum = mc.solve(problem, tol=1e-6).objective
    monkeypatch.setattr(directions.DirectionFinder, "_budget", lambda self: budget)
    monkeypatch.setattr(tuning, "FACTORED_ITERATIONS", 1)
    result = mc.solve(problem, tol=1e-6)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum, rel=2e-6)


def test_tasks_that_share_rows_are_solved_in_one_span():
    tasks = wide((18,))
    problem = mt_lmnn(mc.Tasks.from_label_columns(tasks.X, {"a": np.arange(18) % 3, "b": np.arange(18) % 2}))
    assert chain.reduce(problem).program.tasks.n_features == 17
    result = mc.solve(problem)
    assert result.history[-1].objective == pytest.approx(problem.objective(result.variables), rel=1e-10)
    assert lower_bound(problem, result.multipliers, result.variables) == pytest.approx(result.objective, rel=1e-4)


def graded(tasks):
    return mt_lmnn(mc.Tasks(tasks.X * np.r_[1e6, np.ones(31)], tasks.members, tasks.views))


UNSUITED = {
    "a term that a rotation changes": lambda tasks: F.Problem(tasks, M, F.LMNNLoss(2) + F.Frobenius(M) + F.L1(M)),
    "a prior with axes": additive(F.Frobenius(M, np.diag(np.arange(32.0))), metric=M),
    "a spectral term whose level is unknown": additive(F.LogDet(M) + F.Frobenius(M), metric=M),
    "one feature in huge units": graded,
    "a huge level": lambda tasks: F.Problem(tasks, M, F.LMNNLoss(2) + F.Frobenius(M, 1e12 * F.identity)),
}


@pytest.mark.parametrize("recipe", UNSUITED.values(), ids=UNSUITED)
def test_a_problem_that_the_span_would_change_is_left_whole(recipe):
    assert not RestrictToSpans().accepts(lower(recipe(wide(FEW))))


@pytest.mark.parametrize("gap", swept([0, 1e-15, 1e-8], [1e-15]))
@pytest.mark.parametrize("scale", swept([1e-4, 1e4], [1e4]))
@pytest.mark.filterwarnings("ignore::mtml_convex.ConvergenceWarning")
def test_nearly_dependent_rows_give_no_false_bound(gap, scale, monkeypatch):
    tasks = wide(FEW)
    X = tasks.X.copy()
    X[1::2] = (X[:-1:2] + X[2::2]) / 2 + gap * np.random.default_rng(1).standard_normal((10, 32))
    problem = F.mt_lmnn(mc.Tasks(X * scale, tasks.members, tasks.views), 2, 1e-3, 1e-3)
    ours = mc.solve(problem, max_iter=5)
    monkeypatch.setattr(plan, "_LEAST_FEATURES", 100)
    assert ours.lower_bound <= mc.solve(problem, max_iter=3, warm_start=ours).objective
    assert ours.history[-1].objective == pytest.approx(problem.objective(ours.variables), rel=1e-6)


def test_equal_rows_stay_equal():
    for n in range(6, 16):
        tasks = wide((n,), d=67)
        tasks = mc.Tasks(np.vstack([tasks.X[:-1], tasks.X[1]]), tasks.members, tasks.views)
        for spanned in (JointSpan.of(tasks, tasks.X - tasks.X[0], [], 0), TaskSpans.of_each(tasks, n, 0)):
            np.testing.assert_array_equal(spanned.X[-1], spanned.X[1])
            assert spanned.ranks == [n - 2]


def test_a_compact_result_reads_and_restarts_like_any_other(monkeypatch):
    problem = mt_lmnn(wide(FEW))
    plain = mc.solve(problem)
    monkeypatch.setattr(points, "_FEW_ENTRIES", 0)
    result = mc.solve(problem)
    assert isinstance(result.variables, Compact)
    np.testing.assert_allclose(result.variables["M"], plain.variables["M"], atol=1e-12)
    np.testing.assert_allclose(result.metrics[1], plain.metrics[1], atol=1e-12)
    assert result.sensitivity == pytest.approx(plain.sensitivity)
    assert mc.solve(problem, warm_start=result, max_iter=1).history[0].objective == pytest.approx(result.objective)
    assert mc.verify(problem, result.variables, multipliers=result.multipliers, time_limit=0).verdict == "optimal"


def test_no_matrix_over_all_features_is_formed():
    d = 4000
    mc.solve(mt_lmnn(wide(FEW)))  # compiling is not what is measured
    tracemalloc.start()
    results = mc.path(mt_lmnn(wide(FEW, d)), gamma=[2, 1])
    assert results[1].sensitivity["gamma"] > 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [result.status for result in results] == ["optimal"] * 2
    assert peak < 8 * d * d / 8


def test_a_coupling_that_needs_every_matrix_whole_names_a_method_that_works():
    with pytest.raises(mc.TooLargeError, match=r"rotations leave unchanged.*low-rank method"):
        mc.solve(F.mtmcml(wide((6,) * 200, 600)))


@pytest.mark.parametrize("recipe", swept([mt_lmnn, common, F.mtmcml, robust], [mt_lmnn]))
def test_many_tasks_have_the_same_quadratic_form_as_few_would(recipe, monkeypatch):
    problem = recipe(wide((9,) * 5, 6))
    optimum = mc.solve(problem, tol=1e-6).objective
    for module in (sum_squares, quadratic_form):
        monkeypatch.setattr(module, "MANY_MATRICES", 2)
    monkeypatch.setattr(tuning, "LARGE_ORDER", 1)
    monkeypatch.setattr(tuning, "FACTORED_ITERATIONS", 2)
    result = mc.solve(problem, tol=1e-6)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum, rel=2e-6)


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::mtml_convex.ConvergenceWarning")
def test_memory_does_not_grow_with_the_square_of_the_tasks():
    count = 3000
    problem = F.mt_lmnn(wide((6,) * count), 1)
    tracemalloc.start()
    result = mc.solve(problem, max_iter=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.status == "iteration_limit"
    assert peak < 8 * count**2


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::mtml_convex.ConvergenceWarning", "ignore::mtml_convex.DataWarning")
@pytest.mark.parametrize("unit", [1e-9, 1e-30])
def test_a_tiny_feature_that_a_matrix_with_no_ridge_can_magnify_gives_no_false_bound(unit):
    tasks = wide((9,) * 12)
    X = tasks.X.copy()
    X[:, 0] = unit * (np.arange(len(X)) % 3 + 0.01 * X[:, 0])
    problem = additive(F.Frobenius(M))(mc.Tasks(X, tasks.members, tasks.views))
    assert chain.reduce(problem).program.tasks.n_features == 8
    magnified = {"M0": np.diag(np.r_[2 / unit**2, np.zeros(31)]), "M": np.zeros((12, 32, 32))}
    result = mc.solve(problem, "first-order", max_iter=4)
    assert result.lower_bound <= problem.objective(magnified) < 0.01
    assert result.history[-1].objective == pytest.approx(problem.objective(result.variables), rel=1e-6)


def test_the_multiplier_of_a_cone_outside_the_span_balances_a_binding_trace():
    result = mc.solve(additive(F.Frobenius(M), F.Trace(M) <= 0.5, metric=M)(wide((9, 9), 48)), tol=1e-7)
    assert result.kkt().residuals["stationarity"] < 1e-2


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 5))
def test_the_entry_for_the_level_keeps_inner_products_traces_and_the_cone(seed, width, outside):
    rng = np.random.default_rng(seed)
    d = width + outside
    subspace = Subspace(d, np.linalg.qr(rng.normal(size=(d, width))).Q, has_level=True)
    A, B = coordinates = subspace.restrict(np.array([one + one.T for one in rng.normal(size=(2, d, d))]))
    first, second = np.asarray(subspace.lift(coordinates))
    assert np.vdot(first, second) == pytest.approx(np.vdot(A, B), abs=1e-12)
    assert np.trace(first) == pytest.approx(np.vdot(A, subspace.identity.value), abs=1e-12)
    assert (np.linalg.eigvalsh(first)[0] >= 0) == (np.linalg.eigvalsh(A)[0] >= 0)
    np.testing.assert_allclose(subspace.restrict(subspace.lift(coordinates)), coordinates, atol=1e-12)


@pytest.mark.parametrize("varies_by", ["coefficients", "scalars"])
def test_a_fusion_counts_what_tells_the_tasks_apart_outside_the_span(varies_by, monkeypatch):
    monkeypatch.setattr(points, "_FEW_ENTRIES", 0)  # the objective is then taken in the span
    M, u, times = F.PSD("M", per_task=True), F.NonNegative("u", per_task=True), np.array([0.5, 2.0])
    fused = times * M if varies_by == "coefficients" else M + u * F.identity
    objective = F.LMNNLoss(2) + F.Frobenius(M, F.identity) + F.Fusion(fused) + F.Sum(u - times, "quadratic")
    problem = F.Problem(wide([9, 9]), M, objective)
    result = mc.solve(problem, "first-order")
    assert result.status == "optimal"
    assert result.objective == pytest.approx(problem.objective(dict(result.variables)), rel=1e-9)


def test_a_matrix_for_each_group_of_rows_keeps_its_groups():
    M0, M, R = F.PSD("M0"), F.PSD("M", per_task=True), F.PSD("R", row_groups=np.arange(18) % 3)
    objective = F.LMNNLoss(2) + F.Frobenius(M) + F.Frobenius(R, M0) + F.Frobenius(R, F.identity)
    result = mc.solve(F.Problem(wide([9, 9]), M0 + M, objective), "first-order")
    assert result.status == "optimal"
    assert result.variables["R"].shape == (3, 32, 32)


def test_the_unit_of_atol_of_a_wide_problem_is_found_in_its_spans():
    M = F.PSD("M", per_task=True)
    problem = F.Problem(wide((9, 9), 64), M, 1e-9 * F.LMNNLoss(2))
    assert RestrictToSpans().accepts(lower(problem))
    assert chain.objective_unit(problem) == pytest.approx(problem.objective(problem.start()), rel=1e-9, abs=0)
