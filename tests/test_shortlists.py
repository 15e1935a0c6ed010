"""The quick search for neighbours, against measuring every pair."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mtml_convex.formulations.data.neighbours import nearest
from mtml_convex.scores import _shortlists
from mtml_convex.scores._inputs import rounding_slack
from mtml_convex.scores._knn import vote_shares
from mtml_convex.scores._shortlists import nearest_rows

KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "grid": lambda rng, shape: 0.1 * rng.integers(4, size=shape) + 0.7,
    "far off": lambda rng, shape: rng.normal(size=shape) + 1e9,
    "tight clusters": lambda rng, shape: 1e-4 * rng.normal(size=shape) + rng.integers(30, size=(shape[0], 1)),
    "outliers": lambda rng, shape: rng.normal(size=shape) * 10.0 ** (25 * (rng.random((shape[0], 1)) < 0.01)),
    "tiny": lambda rng, shape: 1e-40 * rng.normal(size=shape),
    "all equal": lambda rng, shape: np.ones(shape),
}


def plain_vote(distances, codes, k, slack):
    """The documented rule for one query: the shares without the tie-break, and the winner."""
    last = np.sort(distances)[k - 1]
    nearer = distances < last - slack
    tied = np.abs(distances - last) <= slack
    votes = np.bincount(codes, nearer + tied * (k - nearer.sum()) / tied.sum(), 4)
    leading = (votes >= votes.max() - 1e-10)[codes]
    return votes / k, codes[leading & (distances <= distances[leading].min() + slack)].min()


@pytest.mark.parametrize("tree", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4, derandomize=True, deadline=None)
@given(seed=st.integers(0, 99), width=st.sampled_from([1, 3, 40]), k=st.integers(1, 6))
def test_the_search_changes_no_vote_and_no_neighbour(kind, tree, seed, width, k):
    rng = np.random.default_rng(seed)
    table = KINDS[kind](rng, (461, width))
    gallery = table[:401]
    queries = table[391:]
    codes = rng.integers(4, size=401)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_shortlists, "_FEW_PRODUCTS", 0)
        patch.setattr(_shortlists, "_suits_a_tree", lambda *_: tree)
        shares = vote_shares(gallery, codes, 4, queries, k)
        neighbours = nearest_rows(gallery, queries, k)
        others = vote_shares(gallery, codes, 4, gallery[:20], k, (np.arange(20), np.arange(401)))
    for got, asked, left_out in [(shares, queries, 0), (others, gallery[:20], 20)]:
        distances = cdist(asked, gallery)
        distances[np.arange(left_out), np.arange(left_out)] = np.inf
        each = zip(distances, rounding_slack(gallery, asked), strict=True)
        votes, winners = zip(*(plain_vote(line, codes, k, slack) for line, slack in each), strict=True)
        assert np.allclose(got, votes, atol=1e-8)
        assert got.argmax(axis=1).tolist() == list(winners)
    both = np.vstack([gallery, queries])
    expected = nearest(both, np.arange(401, len(both)), np.arange(401), k)[:, 1].reshape(neighbours.shape)
    assert np.array_equal(np.sort(neighbours), np.sort(expected))
    distances = np.take_along_axis(cdist(queries, gallery), neighbours, 1)
    tied = np.abs(np.diff(distances)) <= 5e-13 * distances[:, 1:]
    assert np.where(tied, np.diff(neighbours) > 0, np.diff(distances) > 0).all()


@pytest.mark.parametrize(("width", "tree"), [(2, True), (12, False), (100, False)])
def test_few_pairs_are_measured(width, tree):
    gallery, queries = np.random.default_rng(0).normal(size=(2, 2000, width))
    lists = list(_shortlists.shortlists(gallery, queries, 3, np.zeros(2000)))
    assert _shortlists._suits_a_tree(gallery, queries, 3) is tree
    assert np.array_equal(np.sort(np.concatenate([one.queries for one in lists])), np.arange(2000))
    assert sum(one.distances.size for one in lists) <= 5 * 2000
