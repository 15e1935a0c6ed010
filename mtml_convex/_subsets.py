"""Tasks over part of a table, and over two tables end to end."""

from dataclasses import replace

import numpy as np

from mtml_convex.formulations.data.columns import MISSING, Labels, read_labels
from mtml_convex.formulations.data.comparisons import listed_pairs
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints

_ROW_NUMBERS = ("rows", "anchors", "candidates", "pairs", "triplets")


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
        Task(
            t.name,
            moved(t.rows),
            t.labels.take(np.flatnonzero(used[t.rows])),
            moved(t.anchors),
            moved(t.candidates),
            weights=t.weights_at(used[t.rows]),
        )
        for t in tasks
    )
    aux = {name: labels.take(np.flatnonzero(used)) for name, labels in tasks.aux.items()}
    groups = None if tasks.groups is None else tasks.groups[used]
    X = tasks.X[used]
    gaps = tasks.gaps and replace(tasks.gaps, table=X, cells=tasks.gaps.cells[used])
    return replace(tasks, X=X, members=members, aux=aux, groups=groups, gaps=gaps)


def with_cells(tasks: Tasks, X: Floats) -> Tasks:
    """The tasks over their table with its columns rescaled or its gaps refilled, so that the gaps stay in place."""
    return replace(tasks, X=X, gaps=tasks.gaps and replace(tasks.gaps, table=X))


def share_rows(tasks: Tasks) -> bool:
    """Whether a row is in two tasks, as with label columns and cameras."""
    return bool(np.bincount(np.concatenate([task.rows for task in tasks])).max(initial=0) > 1)


def has_both_kinds_of_pair(task: Task) -> bool:
    """Whether the task has a similar pair and a dissimilar one."""
    if not task.has_labels:
        return len(np.unique(listed_pairs(task)[1])) == 2
    count = len(task.labels.classes)
    codes = task.labels.codes
    anchors, candidates, both = (
        np.bincount(codes[task.local(rows)], minlength=count)
        for rows in (task.anchors, task.candidates, np.intersect1d(task.anchors, task.candidates))
    )
    return bool(both.sum() < anchors @ candidates < anchors.sum() * candidates.sum())


def append_rows(old: Tasks, new: Tasks) -> Tasks:
    """The two tables end to end, with tasks of one name joined. Tasks that only `new` has come last."""
    members = {task.name: task for task in old}
    for task in new:
        moved = {part: getattr(task, part) + len(old.X) for part in _ROW_NUMBERS if getattr(task, part) is not None}
        later = replace(task, **moved)
        members[task.name] = _joined(members[task.name], later) if task.name in members else later
    groups = None
    if old.groups is not None:  # each new row is a subject of its own
        groups = np.concatenate([old.groups, old.groups.max() + 1 + np.arange(len(new.X))])
    X = np.vstack([old.X, new.X])
    gaps = old.gaps and replace(old.gaps, table=X, cells=np.pad(old.gaps.cells, [(0, len(new.X)), (0, 0)]))
    return replace(old, X=X, members=tuple(members.values()), aux={}, groups=groups, gaps=gaps)


def _joined(first: Task, second: Task) -> Task:
    parts = {}
    for part in (*_ROW_NUMBERS, "similar"):
        both = [getattr(task, part) for task in (first, second) if getattr(task, part) is not None]
        if len(both) == 1:
            raise ValueError(f"Task {first.name!r} must go on as it began: with labels, with pairs or with triplets.")
        parts[part] = np.concatenate(both) if both else None
    if first.weights is not None or second.weights is not None:
        sizes = (
            len(next(listed for listed in (t.pairs, t.triplets, t.rows) if listed is not None)) for t in (first, second)
        )
        both = [
            np.ones(size) if t.weights is None else t.weights for t, size in zip((first, second), sizes, strict=True)
        ]
        parts["weights"] = np.concatenate(both)
    classes = [*first.labels.classes, *second.labels.classes]
    merged = read_labels("y", classes, len(classes))
    recodings = np.split(merged.codes, [len(first.labels.classes)])
    # The code of a missing label is -1, which picks the entry appended.
    codes = [np.append(new, MISSING)[t.labels.codes] for t, new in zip((first, second), recodings, strict=True)]
    return replace(first, labels=Labels(np.concatenate(codes), merged.classes), **parts)  # type: ignore[arg-type]
