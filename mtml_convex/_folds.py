"""Cross-validation's folds, which hold their share of every task and class, and never split a subject.

The automatic model, `compare`, the report and the importances all loop over `splits`.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from mtml_convex._subsets import keep_rows, with_cells
from mtml_convex.formulations.data.columns import MISSING
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Ints
from mtml_convex.formulations.numerics.types import Seed

ALWAYS_TRAINED_ON = -1


class Split(NamedTuple):
    """One fold. `test.groups` numbers the subjects as in the whole table, where `rows` are the test's rows."""

    train: Tasks
    test: Tasks
    rows: Ints


def splits(
    tasks: Tasks, folds: Ints, names: Sequence[Hashable] | None = None, whole_table: bool = False
) -> Iterator[Split]:
    """The training and the held-out rows of each fold, given each table row's fold, for all tasks or those named.

    With `whole_table`, the other tasks' training rows stay in the table, where only a preprocessor sees them. The cells
    that `read_table` filled are filled again, from the fold's training rows.
    """
    chosen = tasks if names is None else tasks.select(names)
    used = np.unique(np.concatenate([task.rows for task in chosen]))
    for fold in np.setdiff1d(folds, [ALWAYS_TRAINED_ON]):
        table = tasks if tasks.gaps is None else with_cells(tasks, tasks.gaps.filled_from(folds != fold))
        part = replace(chosen, X=table.X, gaps=table.gaps)
        train = keep_rows(table if whole_table else part, folds != fold).select(chosen.names)
        test = keep_rows(replace(part, groups=subjects(tasks)), folds == fold)
        yield Split(train, test, used[folds[used] == fold])


def deal(keys: list[Ints], n_splits: int, random_state: Seed, groups: Ints | None = None) -> Ints:
    """Each row's fold: the rows are sorted by the keys, first key first, and dealt out in turn.

    Rows with equal keys are shuffled, unless `random_state` is False. With `groups` whole subjects are dealt, each by
    the keys of its first row.
    """
    unit = "row" if groups is None else "subject"
    _, first, member = np.unique(
        np.arange(len(keys[0])) if groups is None else groups, return_index=True, return_inverse=True
    )
    count = len(first)
    if n_splits > count:
        raise ValueError(f"There must be at most one fold per {unit}; got {n_splits} folds for {count} {unit}s.")
    last = np.arange(count) if random_state is False else check_random_state(random_state).permutation(count)
    return (np.argsort(np.lexsort([last, *(key[first] for key in reversed(keys))])) % n_splits)[member]


def assign(tasks: Tasks, count: int, random_state: int) -> Ints:
    """Each table row's fold. A row in several tasks is held out of all at once, lest its other labels leak."""
    owner, label = np.full((2, len(tasks.X)), MISSING)
    for index, task in reversed(list(enumerate(tasks))):
        owner[task.anchors] = index
        label[task.anchors] = task.labels.codes[task.local(task.anchors)]
    tested = owner != MISSING
    subject = subjects(tasks)
    folds = np.full(len(tasks.X), ALWAYS_TRAINED_ON)
    groups = None if tasks.groups is None else subject[tested]
    folds[tested] = deal([owner[tested], label[tested]], count, random_state, groups)
    of_subject = np.full(subject.max() + 1, ALWAYS_TRAINED_ON)
    of_subject[subject[tested]] = folds[tested]  # which takes a subject's other rows along
    for task in tasks:
        # A task that lies in one fold would have no neighbours to classify with there.
        if len(np.unique(of_subject[subject[task.candidates]])) == 1:
            of_subject[subject[task.candidates]] = ALWAYS_TRAINED_ON
    return of_subject[subject]


def subjects(tasks: Tasks) -> Ints:
    """Each table row's subject, which without groups is the row."""
    return np.arange(len(tasks.X)) if tasks.groups is None else tasks.groups
