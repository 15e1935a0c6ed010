"""For each query, a few gallery rows among which its nearest surely are, with their exact distances."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from mtml_convex.formulations.numerics.arrays import Floats, Ints, row_blocks

#: A shortlist reaches this share further than it must, which covers the rounding of distances in double precision.
_BEYOND = 1e-9
#: Below this many products, measuring every pair costs less than preparing a search.
_FEW_PRODUCTS = 200_000
#: Measuring listed pairs costs about this many times as much, a pair, as measuring all.
_LISTING_COST = 8
_TREE_FEATURES, _TREE_QUERIES, _PROBES = 32, 512, 16
#: In rows screened: what a tree spends on each row around a query, and what screening spends on a query itself.
_VISIT_COST, _QUERY_COST = 40, 1000
_SINGLE = np.finfo(np.float32)


class Shortlist(NamedTuple):
    """`rows` and `distances` have a line for each of `queries`. A line is filled up with infinite distances."""

    queries: Ints
    rows: Ints
    distances: Floats


def shortlists(gallery: Floats, queries: Floats, k: int, slack: Floats) -> Iterator[Shortlist]:
    """Each query once, with every row that is no further than its k-th nearest plus its slack, and perhaps others."""
    pending = np.arange(len(queries))
    if gallery.size * len(queries) < _FEW_PRODUCTS or len(gallery) < _LISTING_COST * k:
        yield from _whole(gallery, queries, pending)
        return
    if _suits_a_tree(gallery, queries, k):
        tree, count = KDTree(gallery, balanced_tree=False), k + 1
        while len(pending) and count * _LISTING_COST <= len(gallery):
            tied = []
            for part in row_blocks(len(pending), 16 * count):
                asked = pending[part]
                distances, rows = tree.query(queries[asked], count)
                whole = distances[:, -1] > (distances[:, k - 1] + slack[asked]) * (1 + _BEYOND)
                if whole.any():
                    yield Shortlist(asked[whole], rows[whole], distances[whole])
                tied.append(asked[~whole])
            pending, count = np.concatenate(tied), 4 * count
    if len(pending):
        yield from _screened(gallery, queries, pending, k, slack)


def _whole(gallery: Floats, queries: Floats, asked: Ints) -> Iterator[Shortlist]:
    for part in row_blocks(len(asked), len(gallery)):
        distances = cdist(queries[asked[part]], gallery)
        yield Shortlist(asked[part], np.broadcast_to(np.arange(len(gallery)), distances.shape), distances)


def _suits_a_tree(gallery: Floats, queries: Floats, k: int) -> bool:
    """A tree's work grows with the rows around a query, and so with the dimension that they really fill."""
    if gallery.shape[1] > _TREE_FEATURES or len(queries) < _TREE_QUERIES:
        return False
    distances = cdist(queries[:: len(queries) // _PROBES], gallery)
    last = np.partition(distances, k - 1, axis=1)[:, k - 1 : k]
    around = np.count_nonzero(distances <= 2 * last) / len(distances)
    return bool(_VISIT_COST * around <= len(gallery) + _QUERY_COST)


def _screened(gallery: Floats, queries: Floats, pending: Ints, k: int, slack: Floats) -> Iterator[Shortlist]:
    """One product in single precision rules out most rows, with an allowance for all its rounding.

    With the rows about the centre, a squared distance D from q is off by at most error·(|q|² + |g|²), and so by at most
    error·(3|q|² + 2D), however far out other rows lie.
    """
    count, width = gallery.shape
    centre = np.median(gallery[:: count // 64 + 1], axis=0)
    unit = max(gallery.max(), queries.max()) - min(gallery.min(), queries.min())
    error = (width + 8) * float(_SINGLE.eps)
    if error > 0.1 or not 1e-100 < unit < 1e100:
        yield from _whole(gallery, queries, pending)
        return
    # The rows are dealt into heaps. The k-th least of the heaps' minima is at least the k-th least of all.
    depth = math.isqrt(count // (2 * k))
    heaps = -(-count // depth)
    table = np.zeros((depth * heaps, width + 1), np.float32)
    rows = np.divide(gallery - centre, unit, out=table[:count, :-1], casting="same_kind")
    table[:count, -1], table[count:, -1] = np.vecdot(rows, rows), _SINGLE.max
    rows *= -2
    for part in row_blocks(len(pending), min(max(count, width), 4096), 1 << 19):
        asked = pending[part]
        block = np.ones((len(asked), width + 1), np.float32)
        own = queries[asked]
        scaled = np.divide(own - centre, unit, out=block[:, :-1], casting="same_kind")
        norms = np.vecdot(scaled, scaled).astype(float)
        scores = (table @ block.T).reshape(depth, heaps, -1)
        least = np.ascontiguousarray(scores.min(axis=0).T)
        doubt = 3 * error * norms + 16 * width * float(_SINGLE.tiny)
        last = np.maximum(np.partition(least, k - 1, axis=1)[:, k - 1] + norms + doubt, 0.0) / (1 - 2 * error)
        limit = np.square(np.sqrt(last) + slack[asked] / unit) * (1 + 2 * error + _BEYOND) + doubt - norms
        query, heap = np.divmod(np.flatnonzero(least <= limit[:, None]), heaps)
        entry, layer = np.divmod(np.flatnonzero((scores[:, heap, query] <= limit[query]).T), depth)
        if len(entry) * _LISTING_COST > count * len(asked) or limit.max() >= _SINGLE.max:
            yield from _whole(gallery, queries, asked)
        else:
            yield Shortlist(asked, *_measured(gallery, own, query[entry], layer * heaps + heap[entry]))


def _measured(gallery: Floats, queries: Floats, query: Ints, row: Ints) -> tuple[Ints, Floats]:
    """Listed pairs, in the order of the queries, as a line of rows and a line of distances for each query."""
    counts = np.bincount(query, minlength=len(queries))
    place = np.arange(len(query)) - (np.cumsum(counts) - counts)[query]
    rows, distances = np.zeros((len(queries), counts.max()), int), np.full((len(queries), counts.max()), np.inf)
    rows[query, place] = row
    for part in row_blocks(len(query), gallery.shape[1], 1 << 15):
        steps = gallery.take(row[part], axis=0)
        steps -= queries.take(query[part], axis=0)
        distances[query[part], place[part]] = np.sqrt(np.einsum("ij,ij->i", steps, steps))
    return rows, distances
