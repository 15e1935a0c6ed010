"""Tasks over part of a table, and over two tables end to end."""

from dataclasses import replace

import numpy as np

from mtml_convex.formulations.arrays import Bools, Ints
from mtml_convex.formulations.comparisons import listed_pairs
from mtml_convex.formulations.task import Task
from mtml_convex.formulations.tasks import Tasks


def keep_rows(tasks: Tasks, kept: Bools | None = None) -> Tasks:
    """Labelled tasks over a table of just their own rows, or those of them that are `kept`."""
    used = np.zeros(len(tasks.X), dtype=bool)
    for task in tasks:
        used[task.rows] = True
    used &= True if kept is None else kept
    renumbered = np.cumsum(used) - 1

    def moved(rows: Ints) -> Ints:
        return renumbered[rows[used[rows]]]

    members = tuple(
        Task(t.name, moved(t.rows), t.labels.take(np.flatnonzero(used[t.rows])), moved(t.anchors), moved(t.candidates))
        for t in tasks
    )
    aux = {name: labels.take(np.flatnonzero(used)) for name, labels in tasks.aux.items()}
    return replace(tasks, X=tasks.X[used], members=members, aux=aux)


def has_both_kinds_of_pair(task: Task) -> bool:
    """Whether the task has a similar pair and a dissimilar one."""
    if not task.has_labels:
        return len(np.unique(listed_pairs(task)[1])) == 2
    count, codes = len(task.labels.classes), task.labels.codes
    anchors, candidates, both = (
        np.bincount(codes[task.local(rows)], minlength=count)
        for rows in (task.anchors, task.candidates, np.intersect1d(task.anchors, task.candidates))
    )
    return bool(both.sum() < anchors @ candidates < anchors.sum() * candidates.sum())
