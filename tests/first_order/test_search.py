"""The search, its tiles and the choice of neighbours, against plain loops over all pairs and triplets."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.data import neighbours, tiles
from mtml_convex.formulations.data.comparison_sets import AllPairs
from mtml_convex.formulations.data.comparisons import PairGrid
from mtml_convex.formulations.data.distances import Distances
from mtml_convex.solvers.first_order.per_task import kept_tiles, search
from mtml_convex.solvers.first_order.per_task.geometry import Geometry

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
seeds = st.integers(0, 2**32 - 1)
quickly = settings(max_examples=15, deadline=None, derandomize=True)


@pytest.fixture(autouse=True, scope="module")
def small_cells():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_LEAST_ROWS": 1, "_CELL_ROWS": 4, "_MOST_CELL_ROWS": 6}.items():
            patch.setattr(tiles, name, value)
        patch.setattr(search, "_BLOCK_ENTRIES", 1)
        yield


def awkward(rng, n=70, d=4):
    """Clusters with equal rows, a far row and features in very different units; and a metric of any rank and sign."""
    X = rng.standard_normal((n, d)) + 4 * rng.standard_normal((5, d))[rng.integers(5, size=n)]
    X[: n // 5], X[-1] = X[n // 5], X[-1] * rng.choice([1, 300])
    units = 10.0 ** rng.integers(-6, 7, d) if rng.random() < 0.5 else np.ones(d)
    factor = rng.standard_normal((d, rng.integers(1, d + 1)))
    metric = factor @ factor.T - rng.choice([0, 0, 1e-3, 0.3]) * np.eye(d)
    return X * units, metric / np.outer(units, units), units


def all_distances(X, metric):
    differences = X[:, None] - X
    return np.einsum("ila,ab,ilb->il", differences, metric, differences)


def covered(tiling, n):
    held = np.zeros((n, n), dtype=int)
    for anchors, near in tiling:
        np.add.at(held, np.ix_(anchors, near), 1)
    return held


@quickly
@given(seeds)
def test_tiles_hold_every_pair_up_to_the_very_edge_once(seed):
    rng = np.random.default_rng(seed)
    X, metric, _ = awkward(rng)
    plain = all_distances(X, metric)
    codes = rng.integers(3, size=len(X))
    rows = np.arange(len(X))
    reach = np.sort(plain, axis=1)[rows, rng.integers(25, size=len(X))]
    held = covered(tiles.tiles(Distances.under(X, metric), rows, rows, codes, reach), len(X))
    assert held.max() == 1
    assert held[(plain <= reach[:, None]) & (codes[:, None] != codes)].all()


def test_tiles_leave_out_most_pairs_and_are_kept_only_while_the_metric_moves_little():
    X = np.random.default_rng(0).standard_normal((200, 3))
    rows = np.arange(200)
    kept = kept_tiles.KeptTiles(X, rows, rows, rows % 2)
    reach = np.full(200, 0.5)
    first = list(kept.under(np.eye(3), reach))
    assert covered(first, 200).mean() < 0.2
    assert next(kept.under(np.diag([0.9, 1, 1.1]), reach)) is first[0]
    assert next(kept.under(np.diag([0.7, 1, 1.1]), reach)) is not first[0]


@quickly
@given(seeds)
def test_kept_tiles_hold_every_pair_as_the_metric_drifts(seed):
    rng = np.random.default_rng(seed)
    X, metric, units = awkward(rng)
    codes = rng.integers(3, size=len(X))
    rows = np.arange(len(X))
    kept = kept_tiles.KeptTiles(X, rows, rows, codes)
    reach = rng.uniform(0.5, 8, len(X))
    for size in (0, 1e-6, 1e-4, 0.01, 0.03, 0.1):
        turn = np.eye(len(units)) + size * rng.standard_normal(metric.shape) * units / units[:, None]
        metric = rng.uniform(0.9, 1.02) * turn @ metric @ turn.T
        reach = reach * rng.uniform(1, 1.05, len(X))
        held = covered(kept.under(metric, reach), len(X))
        assert held[(all_distances(X, metric) <= reach[:, None]) & (codes[:, None] != codes)].all()


@quickly
@given(seeds, st.booleans())
def test_the_search_and_the_scan_sort_comparisons_as_a_list_of_all_does(seed, on_pairs):
    rng = np.random.default_rng(seed)
    X, metric, _ = awkward(rng, 40)
    y = np.append(rng.integers(3, size=38), [3, 3])  # a class with too few rows for k
    tasks = mc.Tasks.from_arrays(X, y, weights=rng.uniform(0.5, 2, 40))
    comparisons = F.LMNNLoss().bind(tasks).comparisons(tasks, 0)
    rows = tasks.centred(0)
    every = [(i, j, l, 1.0, 1.0) for i, j in comparisons.targets for l in range(40) if y[l] != y[i]]
    if on_pairs:
        comparisons = AllPairs(40, 1.0, PairGrid(tasks.members[0]), 1.0, 9.0)
        pairs = zip(*np.triu_indices(40, 1), strict=True)
        weights = comparisons.grid.row_weights
        every = [(i, l, i, -8.0, weights[l]) if y[i] == y[l] else (i, i, l, 10.0, weights[l]) for i, l in pairs]
    triples = np.array(every)[:, :3].astype(np.int32)
    offsets, masses = np.array(every)[:, 3:].T
    i, j, l = triples.T
    plain = all_distances(rows, metric)
    residuals = offsets + plain[i, j] - plain[i, l]
    masses = masses * comparisons.grid.row_weights[i]
    assert comparisons.total(Distances.under(rows, metric)) == pytest.approx(
        masses @ np.maximum(residuals, 0), rel=1e-9
    )

    known = rng.random(len(i)) < 0.2
    low, high = (-0.7, 2.3)
    searched = search.Search(comparisons, Geometry(rows)).run(
        rows, rows @ metric, metric, triples[known], low, high, np.inf
    )
    near = ~known & (residuals > low) & (residuals <= high)
    weighted_multipliers = masses * (~known & (residuals > high))
    assert sorted(searched.triples.tolist()) == sorted(triples[near].tolist())
    assert searched[1:4] == pytest.approx(
        (weighted_multipliers.sum(), weighted_multipliers @ offsets, weighted_multipliers @ residuals), rel=1e-9
    )
    if weighted_multipliers.any():
        gradient = sum(
            sign * ((rows[i] - rows[end]).T * weighted_multipliers) @ (rows[i] - rows[end])
            for sign, end in ((1, j), (-1, l))
        )
        scale = np.outer(*[np.abs(rows).max(axis=0)] * 2) * weighted_multipliers.sum()
        np.testing.assert_allclose(searched.gradient / scale, gradient / scale, atol=1e-12)


@quickly
@given(seeds, st.integers(1, 5))
def test_a_large_pool_gives_the_same_neighbours_and_ties(seed, k):
    rng = np.random.default_rng(seed)
    X = rng.integers(7, size=(600, 4)) * rng.choice([1, 0.1, 1e-7]) + rng.choice([0, 1e3])
    X[5] *= rng.choice([1, 1e6])
    arguments = X, np.arange(100), np.arange(3, 600), k, rng.integers(rng.choice([2, 300]), size=600)
    quick = neighbours.nearest(*arguments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "_LEAST_SHARES", 10**6)
        np.testing.assert_array_equal(quick, neighbours.nearest(*arguments))
