"""Nearest-neighbour classification within each task."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from mtml_convex.formulations.data.neighbours import nearest
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints, row_blocks
from mtml_convex.scores._inputs import Embed, Metrics, as_embedding, check_alike, codes_of, rounding_slack

#: Added to the winner of a tied vote, so that the largest share is always the prediction's.
_TIE_BREAK = 1e-9


def knn_predict(train: Tasks, test: Tasks, metrics: Metrics = None, n_neighbors: int = 3) -> dict[Hashable, np.ndarray]:
    """For each task of `test`, the label of each of its `rows` by a vote of the nearest rows of that task in `train`.

    Rows at the same distance share the last votes equally, and a tied vote goes to the tied class with the nearest row.
    The labels of `test` are not used, and may be missing.
    """
    check_alike(train, test)
    embed = as_embedding(metrics, train)
    return {
        task.name: label_array(train[task.name].labels.classes)[
            _predict(train, train[task.name], test.X[task.rows], embed, n_neighbors)
        ]
        for task in test
    }


def knn_accuracy(
    train: Tasks, test: Tasks | None = None, metrics: Metrics = None, n_neighbors: int = 3
) -> dict[Hashable, float]:
    """For each task of `test`, the share of its labelled rows that `knn_predict` gets right.

    Without `test`, each row of `train` is predicted from the others.
    """
    scored = check_tasks(train) if test is None else test
    check_alike(train, scored)
    embed, accuracy = as_embedding(metrics, train), {}
    for task in scored:
        known = train[task.name]
        truth = codes_of(task, task.anchors, known)
        queries = None if test is None else test.X[task.anchors]
        accuracy[task.name] = float(np.mean(_predict(train, known, queries, embed, n_neighbors) == truth))
    return accuracy


def nearest_rows(gallery: Floats, queries: Floats, k: int) -> Ints:
    """Each query's k nearest gallery rows, nearest first; all of them if there are fewer."""
    table = np.vstack([gallery, queries])
    found = nearest(table, np.arange(len(gallery), len(table)), np.arange(len(gallery)), k)
    return found[:, 1].reshape(len(queries), min(k, len(gallery)))


def vote_shares(
    gallery: Floats,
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
    shares, k = np.zeros((len(queries), classes)), min(k, len(gallery))
    slack = rounding_slack(gallery, queries)
    for part in row_blocks(len(queries), len(gallery)):
        distance, near = cdist(queries[part], gallery), slack[part]
        if owners is not None:
            distance[owners[0][part, None] == owners[1]] = np.inf
        last = np.partition(distance, k - 1, axis=1)[:, k - 1]
        query, row = np.nonzero((distance <= (last + near)[:, None]) & np.isfinite(distance))
        found = distance[query, row]
        tied = found >= (last - near)[query]
        sharing = np.bincount(query, tied, len(last))
        left = k - np.bincount(query, ~tied, len(last))
        votes, closest = np.zeros((len(last), classes)), np.full((len(last), classes), np.inf)
        say = np.where(tied, (left / np.maximum(sharing, 1))[query], 1.0)
        say *= 1.0 if weights is None else weights[row] / weights.mean()
        if by_distance:
            floored = np.maximum(found, near[query] + 1e-100)
            say *= (np.maximum(last, near) + 1e-100)[query] / floored
        np.add.at(votes, (query, codes[row]), say)
        np.minimum.at(closest, (query, codes[row]), found)
        leading = votes >= votes.max(axis=1, keepdims=True) - _TIE_BREAK / 2
        closest[~leading] = np.inf
        winner = (closest <= (closest.min(axis=1) + near)[:, None]).argmax(axis=1)
        votes[np.arange(len(votes)), winner] += _TIE_BREAK * (leading.sum(axis=1) > 1)
        shares[part] = votes / votes.sum(axis=1, keepdims=True)
    return shares


def label_array(labels: tuple[Hashable, ...]) -> np.ndarray:
    """Labels as an array of their natural type. NumPy alone would turn mixed ones into text."""
    if all(isinstance(label, str) for label in labels):
        return np.array(labels, dtype=str)
    return np.array(pd.Series(list(labels)))


def _predict(train: Tasks, task: Task, queries: Floats | None, embed: Embed, n_neighbors: int) -> Ints:
    """The codes voted for the queries; without any, for the task's anchors, each left out of its own vote."""
    k = checks.integer("n_neighbors", n_neighbors)
    codes = codes_of(task, task.candidates)
    classes = len(task.labels.classes)
    if queries is not None:
        both = embed(task.name, np.vstack([train.X[task.candidates], queries]))
        return vote_shares(both[: len(codes)], codes, classes, both[len(codes) :], k).argmax(axis=1)
    if len(codes) == 1 and np.isin(task.anchors, task.candidates).any():
        raise ValueError(f"Leaving one row out needs two labelled rows; task {task.name!r} has one. Pass test.")
    rows = embed(task.name, train.X[task.rows])
    gallery, asked = rows[task.local(task.candidates)], rows[task.local(task.anchors)]
    return vote_shares(gallery, codes, classes, asked, k, (task.anchors, task.candidates)).argmax(axis=1)
