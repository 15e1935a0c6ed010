"""Nearest-neighbour classification within each task."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from mtml_convex.formulations.data.neighbours import nearest
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.scores._inputs import Embed, Metrics, as_embedding, check_alike, codes_of


def knn_predict(train: Tasks, test: Tasks, metrics: Metrics = None, n_neighbors: int = 3) -> dict[Hashable, np.ndarray]:
    """For each task of `test`, the label of each of its `rows` by a vote of the nearest rows of that task in `train`.

    A tied vote goes to the tied class with the nearest row, and a tie in distance to the lower row.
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


def vote(codes: Ints) -> Ints:
    """The commonest entry of each row; of several, the one that comes first."""
    support = np.column_stack([(codes == column[:, None]).sum(axis=1) for column in codes.T])
    return codes[np.arange(len(codes)), support.argmax(axis=1)]


def label_array(labels: tuple[Hashable, ...]) -> np.ndarray:
    """Labels as an array of their natural type. NumPy alone would turn mixed ones into text."""
    if all(isinstance(label, str) for label in labels):
        return np.array(labels, dtype=str)
    return np.array(pd.Series(list(labels)))


def _predict(train: Tasks, task: Task, queries: Floats | None, embed: Embed, n_neighbors: int) -> Ints:
    """The codes voted for the queries; without any, for the task's anchors, each left out of its own vote."""
    k = checks.integer("n_neighbors", n_neighbors)
    codes = codes_of(task, task.candidates)
    if queries is not None:
        both = embed(task.name, np.vstack([train.X[task.candidates], queries]))
        return vote(codes[nearest_rows(both[: len(codes)], both[len(codes) :], k)])
    k = min(k, len(codes) - bool(np.isin(task.anchors, task.candidates).any()))
    if k == 0:
        raise ValueError(f"Leaving one row out needs two labelled rows; task {task.name!r} has one. Pass test.")
    found = nearest(embed(task.name, train.X[task.rows]), task.local(task.anchors), task.local(task.candidates), k)
    return vote(task.labels.codes[found[:, 1]].reshape(-1, k))
