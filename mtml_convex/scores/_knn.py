"""Nearest-neighbour classification within each task."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from mtml_convex.formulations.data.columns import label_array
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.scores._inputs import Measure, Metrics, check_alike, codes_of, rounding_slack
from mtml_convex.scores._local import Gallery
from mtml_convex.scores._measures import as_measure
from mtml_convex.scores._shortlists import kth_least, shortlists

#: Added to the winner of a tied vote, so that the largest share is always the prediction's.
_TIE_BREAK = 1e-9


def knn_predict(train: Tasks, test: Tasks, metrics: Metrics = None, n_neighbors: int = 3) -> dict[Hashable, np.ndarray]:
    """For each task of `test`, the label of each of its `rows` by a vote of the nearest rows of that task in `train`.

    Rows at the same distance share the last votes equally, and a tied vote goes to the tied class with the nearest row.
    The labels of `test` are not used, and may be missing.

    Args:
        train: The labelled rows to search.
        test: The rows to classify, under the same task names.
        metrics: A `Result`, a fitted estimator, matrices or an embedding; None for Euclidean distance.
        n_neighbors: How many neighbours vote.

    Returns:
        An array of labels for each task, by name.

    Examples:
        >>> import mtml_convex as mc
        >>> train, test = mc.datasets.stripe_tasks(2)
        >>> labels = mc.scores.knn_predict(train, test)
        >>> list(labels), labels[0].shape
        ([0, 1], (300,))
    """
    check_alike(train, test)
    measure = as_measure(metrics, train)
    return {
        task.name: label_array(train[task.name].labels.classes)[
            _predict(train, train[task.name], test.X[task.rows], measure, n_neighbors)
        ]
        for task in test
    }


def knn_accuracy(
    train: Tasks, test: Tasks | None = None, metrics: Metrics = None, n_neighbors: int = 3
) -> dict[Hashable, float]:
    """For each task of `test`, the share of its labelled rows that `knn_predict` gets right.

    Without `test`, each row of `train` is predicted from the others.

    Args:
        train: The labelled rows to search.
        test: The rows to score, under the same task names.
        metrics: A `Result`, a fitted estimator, matrices or an embedding; None for Euclidean distance.
        n_neighbors: How many neighbours vote.

    Returns:
        Each task's accuracy, from 0 to 1, by name.

    Examples:
        >>> import mtml_convex as mc
        >>> train, test = mc.datasets.stripe_tasks(2)
        >>> result = mc.solve(mc.formulations.mt_lmnn(train, gamma=1.0))
        >>> mc.scores.knn_accuracy(train, test, result)[0] > mc.scores.knn_accuracy(train, test)[0]
        True
    """
    scored = check_tasks(train) if test is None else test
    check_alike(train, scored)
    measure = as_measure(metrics, train)
    accuracy = {}
    for task in scored:
        known = train[task.name]
        truth = codes_of(task, task.anchors, known)
        queries = None if test is None else test.X[task.anchors]
        accuracy[task.name] = float(np.mean(_predict(train, known, queries, measure, n_neighbors) == truth))
    return accuracy


def vote_shares(
    gallery: Gallery,
    codes: Ints,
    classes: int,
    queries: Floats,
    k: int,
    owners: tuple[Ints, Ints] | None = None,
    weights: Floats | None = None,
    by_distance: bool = False,
) -> Floats:
    """For each query, each class's share of k votes, whatever the order of the gallery.

    The rows that are as far as the k-th nearest share equally the votes that nearer rows leave. `owners` has a number
    for each query and one for each gallery row; a row does not vote on a query with its number. Each vote is multiplied
    by its row's weight, and divided by its distance if `by_distance`, so that rows at the query itself decide alone.
    """
    shares = np.zeros((len(queries), classes))
    k = min(k, len(gallery))
    slack = rounding_slack(gallery, queries)
    barred = 0 if owners is None else np.unique(owners[1], return_counts=True)[1].max()
    weights = None if weights is None else weights / weights.mean()
    for part, rows, distance in shortlists(gallery, queries, min(k + barred, len(gallery)), slack):
        near = slack[part]
        if owners is not None:
            distance[owners[0][part, None] == owners[1][rows]] = np.inf
        last = kth_least(distance, k)
        voting = (distance <= (last + near)[:, None]) & np.isfinite(distance)
        query = np.flatnonzero(voting) // voting.shape[1]
        row = rows[voting]
        apart = distance[voting]
        tied = apart >= (last - near)[query]
        sharing = np.bincount(query, tied, len(last))
        left = k - np.bincount(query, ~tied, len(last))
        votes_cast = np.where(tied, (left / np.maximum(sharing, 1))[query], 1.0)
        votes_cast *= 1.0 if weights is None else weights[row]
        if by_distance:
            floored = np.maximum(apart, near[query] + 1e-100)
            votes_cast *= (np.maximum(last, near) + 1e-100)[query] / floored
        shares[part] = _count_votes(query, codes[row], votes_cast, apart, near, classes)
    return shares


def _count_votes(query: Ints, code: Ints, votes_cast: Floats, distance: Floats, slack: Floats, classes: int) -> Floats:
    """The shares, from a list of votes. Of the leading classes, the first that has a nearest row gets a little more."""
    count = len(slack)
    cell = query * classes + code
    votes = np.bincount(cell, votes_cast, count * classes)
    most = np.zeros(count)
    closest = np.full(count, np.inf)
    winner = np.full(count, classes - 1)
    np.maximum.at(most, query, votes[cell])
    leading = votes[cell] >= most[query] - _TIE_BREAK / 2
    np.minimum.at(closest, query[leading], distance[leading])
    first = leading & (distance <= (closest + slack)[query])
    np.minimum.at(winner, query[first], code[first])
    extra = _TIE_BREAK * (np.bincount(query, leading & (code != winner[query]), count) > 0)
    votes[np.arange(count) * classes + winner] += extra
    return votes.reshape(count, classes) / (np.bincount(query, votes_cast, count) + extra)[:, None]


def _predict(train: Tasks, task: Task, queries: Floats | None, measure: Measure, n_neighbors: int) -> Ints:
    """The codes voted for the queries; without any, for the task's anchors, each left out of its own vote."""
    k = checks.integer("n_neighbors", n_neighbors)
    codes = codes_of(task, task.candidates)
    classes = len(task.labels.classes)
    if queries is None and len(codes) == 1 and np.isin(task.anchors, task.candidates).any():
        raise ValueError(f"Leaving one row out needs two labelled rows; task {task.name!r} has one. Pass test.")
    owners = (task.anchors, task.candidates) if queries is None else None
    queries = train.X[task.anchors] if queries is None else queries
    gallery, asked = measure.search(task.name, train.X[task.candidates], queries)
    return vote_shares(gallery, codes, classes, asked, k, owners).argmax(axis=1)
