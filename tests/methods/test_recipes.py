"""The single-task recipes, SCML's basis, kernel M2SL, transfer TML and the geometry-preserving probability."""

from itertools import combinations, permutations

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from sklearn.decomposition import KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.support import base_data, known_tasks

pytestmark = pytest.mark.filterwarnings("ignore:Too few rows")


def random_psd(rng, *shape):
    factors = rng.standard_normal((*shape, shape[-1]))
    return factors @ factors.mT / shape[-1]


def optimum(problem):
    result = mc.solve(problem, "clarabel", tol=1e-6)
    assert result.status == "optimal"
    return result


def pair_data(X, y, rows):
    pairs = np.array(list(combinations(rows, 2)))
    return X[pairs[:, 0]] - X[pairs[:, 1]], np.where(y[pairs[:, 0]] == y[pairs[:, 1]], 1.0, -1.0)


def distances(Z, M):
    return cp.sum(cp.multiply(Z @ M, Z), axis=1)


def test_rdml_and_mcml_are_their_multi_task_methods_without_the_coupling():
    tasks = known_tasks()
    values = {"M": random_psd(np.random.default_rng(0), 3, 4)}
    assert F.rdml(tasks, 0.3, 0.4).objective(values) == pytest.approx(F.tml(tasks, 0.3, 0, 0.4).objective(values))
    assert F.mcml(tasks, 0.3).objective(values) == pytest.approx(F.mtmcml(tasks, 0, 0.3).objective(values))


def test_scml_is_mt_scml_on_each_task_alone_whatever_the_lengths_of_the_basis():
    tasks = known_tasks()
    basis = np.random.default_rng(0).standard_normal((7, 4))
    alone = sum(optimum(F.mt_scml(tasks.select([name]), basis, beta=0.05)).objective for name in tasks.names)
    assert optimum(F.scml(tasks, basis, beta=0.05)).objective == pytest.approx(alone, rel=1e-5)


@pytest.mark.parametrize("recipe", [F.rdml, F.mcml, F.scml])
def test_shared_gives_every_task_one_metric(recipe):
    first, *others = mc.solve(recipe(known_tasks(), shared=True), tol=1e-3).metrics.values()
    assert first.any()
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(
    ("recipe", "name"),
    [(F.mt_scml, "beta"), (F.scml, "beta"), (F.gpmtml, "gamma"), (F.gpmtml, "gamma0")]
    + [(F.m2sl, name) for name in ("gamma0", "gamma", "eta")],
)
def test_a_weight_that_must_be_positive_is_named(recipe, name):
    with pytest.raises(ValueError, match=rf"^{name} must be .*above 0"):
        recipe(known_tasks(), **{name: 0.0})


def test_the_basis_holds_fishers_direction_when_a_region_is_the_whole_task():
    rng = np.random.default_rng(0)
    y = np.arange(100) % 2
    X = rng.standard_normal((100, 3)) @ [[1, 0.5, 0], [0, 1, 0.5], [0, 0, 2]] + np.outer(y, [2, 0, 0])
    fisher = LinearDiscriminantAnalysis().fit(X, y).coef_[0]
    basis = F.lda_basis(mc.Tasks.from_arrays(X, y), size=2)
    assert np.abs(basis @ fisher).max() / np.linalg.norm(fisher) > 0.999


def test_the_basis_does_not_depend_on_the_order_of_rows_or_tasks():
    X, y, task = base_data()
    order = np.random.default_rng(1).permutation(len(y))
    shuffled = mc.Tasks.from_arrays(X[order], y[order], 1 - task[order])
    np.testing.assert_allclose(F.lda_basis(shuffled), F.lda_basis(mc.Tasks.from_arrays(X, y, task)))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 14), st.integers(1, 20), st.sampled_from(["labels", "pairs", "triplets"]))
def test_the_basis_is_distinct_unit_vectors_on_tiny_and_awkward_tasks(seed, rows, d, kind):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.arange(rows + 1), rng.integers(2, size=(rows + 1, d - 1))])
    if kind == "labels":
        tasks = mc.Tasks.from_arrays(X, np.r_[0, 1, rng.integers(5, size=rows - 1)])
    elif kind == "pairs":
        tasks = mc.Tasks.from_pairs(X, [[0, 1], [1, 2]], [seed % 2, 0])
    else:
        tasks = mc.Tasks.from_triplets(X, [rng.permutation(rows + 1)[:3] for _ in range(rows)])
    basis = F.lda_basis(tasks, size=10)
    assert 1 <= len(basis) <= 10
    np.testing.assert_allclose(np.linalg.norm(basis, axis=1), 1)
    assert np.abs(basis @ basis.T - np.eye(len(basis))).max() < 1 - 1e-10


def test_a_basis_that_cannot_work_is_refused():
    X, y, _ = base_data()
    with pytest.raises(ValueError, match="differ in class"):
        F.lda_basis(mc.Tasks.from_arrays(X, 0 * y))
    with pytest.raises(ValueError, match="only zeros in row 1"):
        F.mt_scml(mc.Tasks.from_arrays(X, y), np.diag([1.0, 0, 1, 1, 1]))


def test_kernel_coordinates_match_scikit_learn_in_and_out_of_sample():
    X, y, task = base_data()
    new = base_data(1)[0]
    tasks = F.m2sl(mc.Tasks.from_arrays(X, y, task, views=[2, 3]), kernel=["rbf", "poly"], components=4).tasks
    peers = [
        KernelPCA(4, kernel="rbf", gamma=1 / (2 * X[:, :2].var(axis=0).sum())).fit(X[:, :2]),
        KernelPCA(4, kernel="poly", gamma=1 / np.square(X[:, 2:]).sum(axis=1).mean()).fit(X[:, 2:]),
    ]
    for rows, mapped in [(X, tasks.X), (new, tasks.transform(new))]:
        expected = np.hstack([peers[0].transform(rows[:, :2]), peers[1].transform(rows[:, 2:])])
        np.testing.assert_allclose(mapped, expected * np.sign(expected[0] * mapped[0]), atol=1e-9)


def test_the_linear_kernel_gives_the_linear_optimum():
    tasks = known_tasks(views=[2, 2])
    weights = {"gamma0": 1, "gamma": 2, "C": 20, "eta": 0.5, "p": 2, "sigma": 0.5}
    rotated = optimum(F.m2sl(tasks, kernel="linear", **weights))
    assert rotated.objective == pytest.approx(optimum(F.m2sl(tasks, **weights)).objective, rel=1e-5)


def test_kernel_m2sl_matches_a_plain_transcription():
    X, y, task = (column[::3] for column in base_data())
    tasks = mc.Tasks.from_arrays(X, y, task, views=[2, 3])
    views = [KernelPCA(3, kernel="rbf", gamma=0.5 / V.var(axis=0).sum()).fit_transform(V) for V in (X[:, :2], X[:, 2:])]
    M = [[cp.Variable((3, 3), PSD=True) for _ in views] for _ in range(3)]
    b = cp.Variable((3, 2), nonneg=True)
    total = 0
    for t, gamma in enumerate([1, 2, 2]):
        total += sum(gamma * cp.quad_over_lin(M[t][v], b[t, v]) / 2 for v in range(2)) + 0.5 / 2 * cp.sum_squares(b[t])
    for t in range(2):
        (Z0, s), (Z1, _) = (pair_data(view, y, np.flatnonzero(task == t)) for view in views)
        change = sum((Z**2).sum(axis=1) - distances(Z, M[0][v] + M[t + 1][v]) for v, Z in enumerate([Z0, Z1]))
        total += 50 / 90 * cp.sum(cp.pos(0.2 - cp.multiply(s, change)))
    problem = F.m2sl(tasks, 1, 2, 50, 0.5, 2, 0.2, "rbf", components=3)
    assert optimum(problem).objective == pytest.approx(cp.Problem(cp.Minimize(total)).solve("CLARABEL"), rel=1e-5)


def test_a_constant_view_keeps_its_place_and_a_wrong_kernel_is_refused():
    X, y, task = base_data()
    tasks = mc.Tasks.from_arrays(np.column_stack([X, np.ones(60)]), y, task, views=[5, 1])
    assert F.m2sl(tasks, kernel="laplacian", components=3).tasks.views == (3, 1)
    with pytest.raises(ValueError, match="kernel must be one of"):
        F.m2sl(tasks, kernel="gauss")
    with pytest.raises(ValueError, match="each of 2 views"):
        F.m2sl(tasks, kernel=["rbf"])


@pytest.mark.parametrize("solver", ["clarabel", "first-order", "alternating"])
def test_the_omega_step_has_its_closed_form(solver):
    metrics = random_psd(np.random.default_rng(0), 4, 3)
    root = sqrtm(metrics.reshape(4, -1) @ metrics.reshape(4, -1).T)
    result = mc.solve(F.tml_omega_step(metrics), solver, tol=1e-6)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(np.trace(root) ** 2, rel=1e-6)
    np.testing.assert_allclose(result.variables["Omega"], root / np.trace(root), atol=1e-4)


def source_coupling(sources, M):
    """tr(V Ω⁻¹ Vᵀ) and the constraints on Ω, as a plain semidefinite programme."""
    n = len(sources)
    w = cp.Variable()
    v = cp.Variable((len(sources), 1))
    Omega = cp.bmat([[(1 - w) / n * np.eye(n), v], [v.T, cp.reshape(w, (1, 1), "C")]])
    rows = cp.vstack([sources.reshape(n, -1), cp.reshape(M, (1, M.size), "C")])
    return cp.matrix_frac(rows, Omega)


@pytest.mark.parametrize("seed", range(3))
def test_transfers_best_omega_and_prox_match_a_semidefinite_programme(seed):
    rng = np.random.default_rng(seed)
    sources = random_psd(rng, 2, 3)
    metric = 10.0 ** (seed - 1) * random_psd(rng, 3)
    X, y, _ = base_data()
    problem = F.tml_transfer(mc.Tasks.from_arrays(X[:, :3], y), sources, lambda2=2.0)
    expected = cp.Problem(cp.Minimize(source_coupling(sources, cp.Constant(metric)))).solve("CLARABEL")
    assert problem.term_values({"M": metric})["coupling"] == pytest.approx(expected, rel=1e-6)
    M = cp.Variable((3, 3))
    cp.Problem(cp.Minimize(0.05 * source_coupling(sources, M) + cp.sum_squares(M - metric) / 2)).solve("CLARABEL")
    np.testing.assert_allclose(problem.terms["coupling"].prox(metric[None], 0.05)[0], M.value, atol=2e-4)


@pytest.mark.parametrize("solver", ["clarabel", "first-order", "alternating"])
def test_transfer_matches_a_plain_transcription(solver):
    X, y, _ = base_data()
    X = X[::3, :3]
    y = y[::3]
    sources = random_psd(np.random.default_rng(0), 2, 3) / 4
    Z, s = pair_data(X, y, range(20))
    M = cp.Variable((3, 3), PSD=True)
    loss = cp.mean(cp.pos(0.5 - cp.multiply(s, 1 - distances(Z, M))))
    expected = cp.Problem(cp.Minimize(loss + 0.05 * cp.sum_squares(M) + 0.1 * source_coupling(sources, M)))
    result = mc.solve(F.tml_transfer(mc.Tasks.from_arrays(X, y), sources, 0.1, 0.2, 0.5), solver, tol=1e-5)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(expected.solve("CLARABEL"), rel=2e-5)


def test_the_geometry_preserving_probability_matches_a_count_over_all_pairs_of_pairs():
    X = np.random.default_rng(0).integers(3, size=(7, 2))
    A = np.diag([1, 0])
    B = np.array([[2, 1], [1, 3]])
    Z = [X[i] - X[j] for i, j in combinations(range(7), 2)]
    alike = [np.sign(u @ A @ u - v @ A @ v) == np.sign(u @ B @ u - v @ B @ v) for u, v in permutations(Z, 2)]
    assert F.geometry_preserving_probability(A, B, X) == pytest.approx(np.mean(alike), abs=0.006)
    assert F.geometry_preserving_probability(B, 0.1 * B, X) == 1
    assert F.geometry_preserving_probability(A, np.diag([0, 1])) == pytest.approx(0.5, abs=0.015)
