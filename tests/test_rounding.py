"""Rounding may only lower a bound. The judges are exact arithmetic, and optima that are known by construction."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, arb_mat, ctx
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._proof.writer import bracket
from mtml_convex.formulations.atoms.von_neumann import _Spectrum
from mtml_convex.formulations.numerics.linalg import symmetrise
from mtml_convex.formulations.numerics.rounding import (
    dominating_diagonal,
    is_psd,
    least_log_det,
    least_shares,
    spanning_columns,
)
from tests.support import swept
from validation import float_limit, nasty_problems, sweeps

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.ConvergenceWarning", "ignore::mtml_convex.DataWarning")
seeded = settings(max_examples=60, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32 - 1)


def exact_pivots(matrix):
    """They are all positive just if the matrix is positive definite."""
    rest = np.vectorize(Fraction, otypes=[object])(matrix)
    pivots = []
    while len(rest):
        pivots.append(rest[0, 0])
        if pivots[-1] <= 0:
            break
        rest = rest[1:, 1:] - np.outer(rest[1:, 0], rest[0, 1:]) / rest[0, 0]
    return pivots


def in_odd_units(rng, least):
    vectors = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    units = 10.0 ** rng.uniform(-8, 8, 4)
    matrix = (vectors * [least, 0.5, 1, 2]) @ vectors.T * np.outer(units, units)
    return (matrix + matrix.T) / 2


@seeded
@given(seeds, st.sampled_from([-1e-13, -1e-16, 0.0, 1e-16, 1e-14, 1e-10]))
def test_a_matrix_passes_as_psd_only_if_it_is(seed, least):
    matrix = in_odd_units(np.random.default_rng(seed), least)
    pivots = exact_pivots(matrix)
    assert is_psd(matrix) or least < 1e-10
    if is_psd(matrix):
        assert min(pivots) > 0
        assert least_log_det(matrix) <= sum(np.log(float(pivot)) for pivot in pivots)


@seeded
@given(seeds)
def test_a_dominating_diagonal_is_above_any_signs(seed):
    rng = np.random.default_rng(seed)
    sizes = np.abs(in_odd_units(rng, 0.0))
    signs = np.triu(rng.choice([-1, 1], (4, 4)))
    assert min(exact_pivots(dominating_diagonal(sizes) - sizes * (signs + np.triu(signs, 1).T))) >= 0


@pytest.mark.parametrize(("nudge", "kept"), [(0.0, 2), (2.0**-45, 3)])
def test_only_an_exact_combination_of_columns_is_left_out(nudge, kept):
    ends = np.random.default_rng(0).integers(-9, 9, (8, 2)) @ np.array([[1.0, 0, 3], [0, 1, -7]])
    ends[0, 2] += nudge
    assert spanning_columns(ends, np.zeros_like(ends))[0].sum() == kept


@pytest.mark.parametrize("solver", ["first-order", "clarabel"])
@pytest.mark.parametrize("recipe", [F.lmnn, F.rdml, F.mcml])
def test_no_bound_is_above_a_point_that_magnifies_a_tiny_difference(recipe, solver):
    """Start and end times, whose difference gives the class."""
    y = np.arange(20) % 2
    start = np.random.default_rng(0).integers(0, 10**8, 20)
    problem = recipe(mc.Tasks.from_arrays(np.c_[start, start + 1 + 2 * y] / 2.0**25, y), ridge=0)
    feasible = problem.objective({"M": np.array([[1.0, -1], [-1, 1]]) * 2.0**50})
    bound = mc.solve(problem, solver, max_iter=6).lower_bound
    assert bound is None or bound <= feasible + 1e-9


@pytest.mark.parametrize("seed", [5, 6, 7])
def test_one_huge_column_is_certified(seed):
    y = np.arange(30) % 2
    X = (np.random.default_rng(seed).normal(size=(30, 3)) + y[:, None]) * [1, 1, 1e6]
    assert mc.solve(F.tml(mc.Tasks.from_arrays(X, y, np.arange(30) // 10))).status == "optimal"


@pytest.mark.parametrize("gamma0", [1e8, 1e12])
def test_a_huge_weight_on_the_prior_leaves_the_bound_below_the_objective(gamma0):
    y = np.arange(30) % 2
    X = np.random.default_rng(0).normal(size=(30, 3)) + y[:, None]
    result = mc.solve(F.gpmtml(mc.Tasks.from_arrays(X, y, np.arange(30) // 15), gamma0=gamma0))
    assert result.status == "optimal"
    assert result.lower_bound < result.objective
    assert not result.notes


@pytest.mark.parametrize("seed", [*range(1, 9), *(pytest.param(s, marks=pytest.mark.sweep) for s in range(9, 40))])
def test_the_checker_finds_no_false_claim_on_a_nasty_problem(seed):
    assert nasty_problems.judge(seed).faults == []


#: Nasty problems by what each needs.
HARD = {
    "an allowance that follows the common metric's eigenvalues": 21195,
    "a line search that notices a stale working set": 21404,
    "interior points that are PSD in each feature's units": 30097,
    "a start at the prior in a constant column": 21459,
    "the central path of a weak prior": 21071,
    "a perturbation that leaves a repeated column alone": 21839,
    "the second solver on the principal axes": 20369,
    "a tiny bound in its own units": 20925,
}


@pytest.mark.parametrize("need", swept(HARD, list(HARD)[:3]))
def test_a_hard_problem_is_certified(need):
    result = mc.solve(nasty_problems.nasty_problem(HARD[need]).problem, max_iter=64)
    assert result.status == "optimal"
    assert result.lower_bound <= bracket(replace(result, status=mc.Status.INACCURATE)).upper


@seeded
@given(st.integers(0, 10**6), st.integers(0, 13))
def test_the_divergence_s_minorant_holds_for_a_graded_common_metric(seed, decades):
    """The gradient in B must be below I − Dlog_B[A], for the matrices that the tangent is taken at."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    spectrum = _Spectrum((basis * 10.0 ** -np.linspace(0, decades, 3)) @ basis.T)
    half = spectrum.power(0.5)[0] @ (np.eye(3) + 0.1 * rng.normal(size=(3, 3)))
    first = symmetrise(half @ half.T)
    tasks = mc.Tasks.from_arrays(np.eye(3), [0, 0, 1])
    atom = F.VonNeumann(F.PSD("A"), F.PSD("B")).bind(tasks)
    gradient = atom._in_second(first[None], spectrum, spectrum.reach, tasks).gradients["B"]
    with ctx.workprec(300):
        axes = arb_mat(spectrum._vectors[0].tolist())
        for _ in range(4):  # Newton's iteration for the nearest orthogonal matrix
            axes = (axes + axes.inv().transpose()) / 2
        b = list(map(arb, spectrum._values[0]))
        inner = axes.transpose() * arb_mat(first.tolist()) * axes
        slack = -axes.transpose() * arb_mat(symmetrise(gradient).tolist()) * axes
        for i, j in np.ndindex(3, 3):
            rate = 1 / b[i] if b[i] == b[j] else (b[i].log() - b[j].log()) / (b[i] - b[j])
            slack[i, j] += (i == j) - rate * inner[i, j]
        assert all(arb_mat([row[:n] for row in slack.tolist()[:n]]).det() > 0 for n in (1, 2, 3))


def test_a_bound_from_the_axes_does_not_certify_a_point_that_is_indefinite_on_them():
    """Clarabel's matrix is PSD to rounding in the table's columns, and gains by what that hides."""
    assert nasty_problems.judge(406).faults == []


def test_the_sweep_notices_a_raised_bound(monkeypatch):
    from mtml_convex.solvers.certificate.plan import Plan

    honest = Plan.minimum
    monkeypatch.setattr(Plan, "minimum", lambda *arguments: 1.01 * honest(*arguments))
    assert any(nasty_problems.judge(seed).faults for seed in range(1, 9))


def test_the_sweep_is_resumed_from_its_log(monkeypatch, tmp_path):
    judged = []

    def judge(seed):
        judged.append(seed)
        return nasty_problems.Outcome(seed, "lmnn", True, "optimal", True, ["called infeasible"] * (seed == 3))

    monkeypatch.setattr(nasty_problems, "judge", judge)
    files = ["--log", str(tmp_path / "log"), "--out", str(tmp_path / "table.md")]
    assert nasty_problems.main(["--count", "3", *files]) == 0
    assert nasty_problems.main(["--first", "2", "--count", "3", *files]) == 1
    assert nasty_problems.main(["--count", "0", *files]) == 1
    assert judged == [0, 1, 2, 3, 4]
    assert "| yes | 5 | 100.0% | lmnn 100.0% | 5 | 1 |" in (tmp_path / "table.md").read_text()


def test_an_error_or_a_stall_fails_the_sweep_but_does_not_end_it(monkeypatch, tmp_path):
    def judge(seed):
        while seed == 1:
            pass
        return nasty_problems.Outcome(seed, "lmnn", True, "optimal", 1 / seed > 0, [])

    monkeypatch.setattr(nasty_problems, "judge", judge)
    monkeypatch.setattr(sweeps, "_MOST_SECONDS", 0.05)
    assert nasty_problems.main(["--count", "3", "--out", str(tmp_path / "table.md")]) == 1
    table = (tmp_path / "table.md").read_text()
    assert "| yes | 1 | 100.0% |" in table
    assert "did not finish: 0, 1." in table


@pytest.mark.sweep
@pytest.mark.parametrize(("seed", "is_beyond"), [(20186, True), (20494, False), (20280, False)])
def test_a_problem_is_proven_beyond_floats_only_if_it_is_not_certified(seed, is_beyond):
    nasty = nasty_problems.nasty_problem(seed)
    assert float_limit.is_beyond_floats(nasty) == is_beyond
    assert (mc.solve(nasty.problem).status == "optimal") != is_beyond


def test_a_graded_gradient_gives_the_divergence_no_bound_above_the_optimum():
    """Its eigenvalues reach 1e22, and rounding sent the one that matters far below zero."""
    result = mc.solve(nasty_problems.nasty_problem(2823).problem, max_iter=64)
    assert max(step.lower_bound for step in result.history) <= result.objective
    assert result.status == "optimal"


def test_no_share_is_found_where_whitening_overflows():
    assert least_shares(-1e305 * np.eye(3)[None], np.ones((1, 3, 3))).tolist() == [np.inf]
