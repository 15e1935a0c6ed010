"""Ranking a gallery for each query: CMC, mean average precision and 1-call@K."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints, row_blocks
from mtml_convex.scores._inputs import Metrics, check_alike, codes_of, rounding_slack
from mtml_convex.scores._local import LocalGallery
from mtml_convex.scores._measures import as_measure


@dataclass(frozen=True, eq=False)
class Retrieval:
    """How one task's queries fared. With no query to score, each figure is NaN.

    Where rows are at the same distance, each figure is the mean over their orders.

    Attributes:
        ranks: For each query scored, the rank of the first row of its class, counting from 1 and rounded.
        average_precisions: For each query scored, the mean precision at the rows of its class.
        left_out: How many queries were not scored, because the gallery has no row of their class.
        gallery_size: How many rows were ranked.
        first_hits: For each rank, how many queries first meet their class there. By default it follows from `ranks`.

    Examples:
        >>> import mtml_convex as mc
        >>> train, test = mc.datasets.stripe_tasks(2, per_class=5)
        >>> scores = mc.scores.retrieval(test, train)[0]
        >>> scores.gallery_size, scores.one_call(15)
        (15, 1.0)
    """

    ranks: Ints
    average_precisions: Floats
    left_out: int
    gallery_size: int
    first_hits: Floats | None = None

    @property
    def cmc(self) -> Floats:
        """The cumulative match curve: `cmc[K - 1]` is `one_call(K)`."""
        if not len(self.ranks):
            return np.full(self.gallery_size, np.nan)
        counts = self.first_hits
        totals = np.cumsum(np.bincount(self.ranks - 1, minlength=self.gallery_size) if counts is None else counts)
        return totals / totals[-1]

    @property
    def mean_average_precision(self) -> float:
        """The mean of `average_precisions` (mAP)."""
        return float(self.average_precisions.mean()) if len(self.ranks) else np.nan

    def one_call(self, K: int) -> float:
        """1-call@K: the share of queries with a row of their class among the first K."""
        return float(self.cmc[min(checks.integer("K", K), self.gallery_size) - 1])

    def __repr__(self) -> str:
        return (
            f"Retrieval(rank 1: {self.one_call(1):.3f}, mAP: {self.mean_average_precision:.3f}, "
            f"{len(self.ranks)} queries, {self.left_out} left out)"
        )


def retrieval(queries: Tasks, gallery: Tasks | None = None, metrics: Metrics = None) -> dict[Hashable, Retrieval]:
    """For each task, rank its candidates in `gallery` by their distance from each of its anchors in `queries`.

    Without `gallery`, the candidates are those of `queries`, and no row retrieves itself. For camera pairs
    that ranks the second camera's rows for each of the first's.

    Args:
        queries: The tasks whose anchors are the queries.
        gallery: The tasks whose rows are ranked, under the same task names.
        metrics: A `Result`, a fitted estimator, matrices or an embedding; None for Euclidean distance.

    Returns:
        A `Retrieval` for each task, by name.

    Examples:
        >>> import mtml_convex as mc
        >>> train, test = mc.datasets.stripe_tasks(2)
        >>> result = mc.solve(mc.formulations.mt_lmnn(train, gamma=1.0))
        >>> learnt = mc.scores.retrieval(test, train, result)[0]
        >>> learnt.mean_average_precision > mc.scores.retrieval(test, train)[0].mean_average_precision
        True
    """
    searched = check_tasks(queries) if gallery is None else gallery
    check_alike(searched, queries)
    measure = as_measure(metrics, queries)
    by_task = {}
    for task in queries:
        pool = searched[task.name]
        wanted = codes_of(task, task.anchors, pool)
        codes = codes_of(pool, pool.candidates)
        listed, asked = measure.search(task.name, searched.X[pool.candidates], queries.X[task.anchors])
        parts = []
        slack = rounding_slack(listed, asked)
        for part in row_blocks(len(asked), len(listed)):
            distance = listed.distances(asked[part]) if isinstance(listed, LocalGallery) else cdist(asked[part], listed)
            relevant = wanted[part, None] == codes
            if gallery is None:
                itself = task.anchors[part, None] == pool.candidates
                distance[itself] = np.inf
                relevant[itself] = False
            parts.append(_rank(distance, relevant, slack[part]))
        ranks, precisions, first = (np.concatenate(column) for column in zip(*parts, strict=True))
        by_task[task.name] = Retrieval(ranks, precisions, len(asked) - len(ranks), len(listed), first.sum(axis=0))
    return by_task


def _rank(distance: Floats, relevant: Bools, slack: Floats) -> tuple[Ints, Floats, Floats]:
    """The ranks, average precisions and first hits of `Retrieval`, for the queries that have a relevant row."""
    scored = relevant.any(axis=1)
    order = np.argsort(distance[scored], axis=1)
    places = np.arange(distance.shape[1])
    ranked = np.take_along_axis(distance[scored], order, axis=1)
    hits = np.take_along_axis(relevant[scored], order, axis=1)
    # Each place lies in a run of tied rows, from `start` to before `stop`.
    apart = np.pad(ranked[:, 1:] > ranked[:, :-1] + slack[scored, None], ((0, 0), (1, 1)), constant_values=True)
    start = np.maximum.accumulate(apart[:, :-1] * places, axis=1)
    stop = np.minimum.accumulate(np.where(apart[:, 1:], places + 1, len(places))[:, ::-1], axis=1)[:, ::-1]
    counted = np.pad(np.cumsum(hits, axis=1), ((0, 0), (1, 0)))
    before = np.take_along_axis(counted, start, axis=1)
    inside: Ints = np.take_along_axis(counted, stop, axis=1) - before
    hits_so_far = before + 1 + (places - start) * (inside - 1) / np.maximum(stop - start - 1, 1)
    precisions = (inside / (stop - start) * hits_so_far / (places + 1)).sum(axis=1) / counted[:, -1]
    none_yet = np.cumprod(1 - np.minimum(inside / (stop - places), 1), axis=1)
    first = -np.diff(none_yet, axis=1, prepend=1.0)
    return np.rint(first @ (places + 1)).astype(np.int64), precisions, first.sum(axis=0, keepdims=True)
