"""Nearly dependent columns, solved on the principal axes. The checker and exact fractions judge the answers."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._proof.writer import bracket
from mtml_convex.formulations.data.principal_axes import PrincipalAxes, is_exactly_psd
from mtml_convex.formulations.program import lower
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.reductions.reduction import PrimalDual, Reduced
from mtml_convex.solvers.reductions.rounding_search import RoundingSearch
from tests.support import swept

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
M = F.PSD("M", per_task=True)
exact = np.vectorize(Fraction, otypes=[object])


def times(bits=18, unit=2.0**20):
    """A start, an end that is 2^-bits of a tame column later, and a third column; and those tame columns."""
    rng = np.random.default_rng(0)
    y = np.arange(24) % 2
    task = np.arange(24) // 8
    Z = (rng.integers(-8, 9, (24, 3)) + np.outer(y, [1, 6, 2])) / 4
    X = unit * np.c_[Z[:, 0], Z[:, 0] + 2.0**-bits * Z[:, 1], Z[:, 2]]
    return mc.Tasks.from_arrays(X, y, task), mc.Tasks.from_arrays(Z, y, task)


def is_rotated(result):
    return any("principal axes" in note for note in result.notes)


def limited(*constraints):
    return lambda tasks: F.Problem(tasks, M, F.LMNNLoss(2) + F.Frobenius(M), constraints=constraints)


MODELS = {
    "mt_lmnn": lambda tasks: F.mt_lmnn(tasks, 2, 1.0, 2.0),
    "tml": F.tml,
    "mtmcml": F.mtmcml,
    "gpmtml": lambda tasks: F.gpmtml(tasks, 2, 1.0, 2.0),
    "trace": limited(F.Trace(M) <= 0.01),
    "equality": limited(F.Trace(M) == 0.01),
    "matrix inequality": limited(M << 0.01 * F.identity),
    "nuclear": lambda tasks: F.Problem(tasks, M, F.TripletLoss(2, 3) + F.Frobenius(M) + 0.1 * F.NuclearNorm(M)),
    "threshold": lambda tasks: F.Problem(tasks, M, F.PairLoss(threshold=F.Free("b", per_task=True)) + F.Frobenius(M)),
}


@pytest.mark.parametrize("name", swept(MODELS, ["mt_lmnn", "tml", "trace"]))
def test_the_checker_confirms_what_is_proven_on_the_axes(name):
    result = mc.solve(MODELS[name](times()[0]))
    assert result.status == "optimal"
    assert is_rotated(result)
    proven = bracket(result)
    assert result.lower_bound <= proven.upper
    assert proven.lower <= result.objective == pytest.approx(proven.upper, rel=1e-4)


def test_with_no_ridge_the_optimum_is_that_of_the_tame_columns():
    nasty, tame = times(16)
    plain = F.lmnn(tame, 2)
    known = mc.solve(plain, tol=1e-6)
    result = mc.solve(F.lmnn(nasty, 2, neighbours=plain.neighbours))
    assert result.status == "optimal"
    assert result.lower_bound <= known.objective
    A = exact(2.0**20 * np.array([[1, 1, 0], [0, 2.0**-16, 0], [0, 0, 1]]))
    moved = np.array([A @ one @ A.T for one in exact(result.variables["M"])], dtype=float)
    assert plain.objective({"M": moved}) == pytest.approx(result.objective, rel=1e-10)


def test_an_optimum_that_floats_cannot_hold_is_not_called_optimal():
    nasty, tame = times(30)
    plain = F.lmnn(tame, 2)
    with pytest.warns(mc.ConvergenceWarning, match="more digits than float64"):
        result = mc.solve(F.lmnn(nasty, 2, neighbours=plain.neighbours), "first-order")
    assert result.status == "inaccurate"
    assert result.lower_bound == pytest.approx(mc.solve(plain).objective, rel=2e-4)


def on_tame_columns(A, matrices):
    return np.array([exact(A) @ one @ exact(A).T for one in exact(matrices)], dtype=float)


def nearly_proportional(bits, ratio):
    """A second column that is `ratio` times the first but for 2^-bits of another; the tame columns; and the map."""
    tame = times()[1]
    A = np.array([[1, ratio, 0], [0, 2.0**-bits, 0], [0, 0, 1]])
    assert (exact(tame.X @ A) == exact(tame.X) @ exact(A)).all()
    return mc.Tasks.from_arrays(tame.X @ A, np.arange(24) % 2, np.arange(24) // 8), tame, A


@pytest.mark.parametrize(
    ("recipe", "bits", "ratio"),
    [
        (lambda tasks: F.rdml(tasks, ridge=0), 30, 1.8013458251953125),  # needs the reduced basis
        (F.xing, 22, 1.0),  # needs a solve on the lattice's planes
    ],
)
def test_a_matrix_is_rounded_as_a_whole_where_its_entries_cannot_be(recipe, bits, ratio, monkeypatch):
    nasty, tame, A = nearly_proportional(bits, ratio)
    result = mc.solve(recipe(nasty))
    plain = recipe(tame)
    known = mc.solve(plain, tol=1e-6)
    moved = on_tame_columns(A, result.variables["M"])
    assert result.status == "optimal"
    assert all(map(is_exactly_psd, result.variables["M"]))
    assert all((one.excess(plain.point({"M": moved})) <= 1e-13).all() for one in plain.constraints.values())
    assert plain.objective({"M": moved}) == pytest.approx(result.objective, rel=1e-10)
    assert result.lower_bound <= known.objective == pytest.approx(result.objective, rel=1e-4)
    monkeypatch.setattr(RoundingSearch, "search_lattice", lambda self, result, solver: result)
    with pytest.warns(mc.ConvergenceWarning, match="more digits than float64"):
        mc.solve(recipe(nasty))


def test_a_budget_that_floats_cannot_fill_still_gets_a_feasible_point_and_the_bound():
    nasty, tame, A = nearly_proportional(30, 1.0)
    with pytest.warns(mc.ConvergenceWarning, match="more digits than float64"):
        result = mc.solve(F.xing(nasty))
    plain = F.xing(tame)
    assert (
        plain.constraints["budget"].excess(plain.point({"M": on_tame_columns(A, result.variables["M"])})) <= 0
    ).all()
    assert result.lower_bound == pytest.approx(mc.solve(plain).objective, rel=2e-4)
    assert not any("clarabel" in note for note in result.notes)


def test_a_bound_above_the_objective_of_the_mapped_point_is_discarded():
    problem = F.rdml(times()[1])
    result = mc.solve(problem)
    halved = {name: value / 2 for name, value in result.terms.items()}
    unchanged = Reduced(lower(problem), lower(problem))
    reported = unchanged.reported(result, PrimalDual(result.variables), halved, Options("first-order"))
    assert (reported.status, reported.lower_bound) == ("inaccurate", None)
    assert "discarded" in reported.notes[-1]


def test_a_warm_start_is_rotated_too():
    problem = MODELS["mt_lmnn"](times()[0])
    cold = mc.solve(problem, tol=1e-5)
    assert mc.solve(problem, warm_start=cold).history[0].objective == pytest.approx(cold.objective, rel=1e-4)


@pytest.mark.parametrize("name", swept(["mt_lmnn", "lmnn", "trace", "mtmcml"], ["lmnn", "trace"]))
def test_verify_kkt_and_the_objective_agree_with_solve(name):
    problem = (MODELS | {"lmnn": lambda tasks: F.lmnn(tasks, 2)})[name](times()[0])
    result = mc.solve(problem, tol=1e-5)
    assert result.status == "optimal"
    assert result.lower_bound <= problem.objective(result.variables) == result.objective
    assert mc.verify(problem, dict(result.variables)).verdict == "optimal"
    assert mc.verify(problem, {name: 1.5 * value for name, value in result.variables.items()}).verdict != "optimal"
    assert result.kkt().residuals["complementary slackness"] < 1e-2


def test_the_objective_is_that_of_exact_arithmetic():
    nasty, tame = times(22)
    plain = F.lmnn(tame, 2)
    A = 2.0**20 * np.array([[1, 1, 0], [0, 2.0**-22, 0], [0, 0, 1]])
    matrices = np.array([np.linalg.inv(A) @ np.diag([0.3, 0.7, 0.1]) @ np.linalg.inv(A).T] * 3)
    moved = np.array([exact(A) @ one @ exact(A).T for one in exact(matrices)], dtype=float)
    objective = F.lmnn(nasty, 2, neighbours=plain.neighbours).objective({"M": matrices})
    assert objective == pytest.approx(plain.objective({"M": moved}), rel=1e-12)


W = F.PSD("W", diagonal=True)
UNEVEN = np.diag([1.0, 2.0, 3.0])
WITH_AXES = {
    "prior": (M, F.Frobenius(M, UNEVEN), []),
    "trace": (M, F.Frobenius(M) + F.Trace(M, UNEVEN), []),
    "metric": (M + UNEVEN, F.Frobenius(M), []),
    "matrix inequality": (M, F.Frobenius(M), [M << UNEVEN]),
    "inequality": (M, F.Frobenius(M), [F.L1(M) <= 1]),
    "diagonal": (W, F.Frobenius(W), []),
}


@pytest.mark.filterwarnings("ignore::mtml_convex.ConvergenceWarning")
@pytest.mark.parametrize("name", [*WITH_AXES, "fixed", "tame"])
def test_a_problem_with_axes_of_its_own_is_left_as_it_is(name):
    metric, ridge, constraints = WITH_AXES.get(name, (M + F.PSD("M0"), F.Frobenius(M), []))
    problem = F.Problem(times()[name == "tame"], metric, F.PairLoss() + ridge, constraints=constraints)
    assert not is_rotated(mc.solve(problem.fix(M0=UNEVEN) if name == "fixed" else problem, max_iter=0))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(2, 9))
def test_the_axes_keep_every_distance_and_the_cone(seed, d, n):
    rng = np.random.default_rng(seed)
    X = rng.integers(-9, 10, (n, d)).astype(float)
    X[:, 1] = X[:, 0] + rng.choice([0, 2.0**-30]) * X[:, 1]
    X *= 2.0 ** rng.integers(-40, 41, d)
    axes = PrincipalAxes(X, np.tile(X[0], (n, 1)))
    z = exact(X) - exact(X[0])
    assert axes.is_sound
    half = rng.normal(size=(d, 1)) / (np.abs(axes.rows).max(axis=0)[:, None] + 1e-3)
    left = axes.leave_in_cone(half @ half.T)
    on_axes = axes.enter(left)
    sizes = np.vecdot(np.abs(axes.rows) @ np.abs(on_axes), np.abs(axes.rows))
    true = ((z @ exact(left)) * z).sum(axis=1).astype(float)
    assert (np.abs(np.vecdot(axes.rows @ on_axes, axes.rows) - true) <= 1e-14 * sizes).all()
    assert np.linalg.norm(on_axes) == pytest.approx(np.linalg.norm(left), rel=1e-14)
    rest = exact(left)
    while len(rest):  # Gaussian elimination in fractions
        assert rest[0, 0] > 0 or not rest[0].any()
        rest = rest[1:, 1:] - np.outer(rest[0, 1:], rest[0, 1:]) / (rest[0, 0] or 1)


@pytest.mark.filterwarnings("ignore::mtml_convex.ConvergenceWarning")
@pytest.mark.parametrize("unit", [1.0, 1e6])
def test_exactly_dependent_columns_are_rotated_only_if_they_are_large(unit):
    rng = np.random.default_rng(0)
    y = np.arange(12) % 2
    X = np.c_[1e6 * rng.normal(size=12), unit * np.eye(3)[np.arange(12) % 3]]
    assert is_rotated(mc.solve(F.rdml(mc.Tasks.from_arrays(X, y)), max_iter=0)) == (unit > 1)
