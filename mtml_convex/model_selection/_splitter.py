"""Folds that hold their share of every task, and of every class within it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator

from mtml_convex._estimators import inputs
from mtml_convex._estimators.inputs import Target
from mtml_convex._folds import deal
from mtml_convex.formulations.data import columns
from mtml_convex.formulations.data.reading import read_groups
from mtml_convex.formulations.errors import warn
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Ints
from mtml_convex.formulations.numerics.types import Column, Features, Seed


class StratifiedTaskKFold(BaseCrossValidator):
    """K folds whose sizes differ by at most one row: overall, in each task, and in each class of a task.

    Plain folds of a table sorted by task leave whole tasks out, and scikit-learn's stratified folds refuse
    small classes. Unlabelled rows count as a class. With several label columns, the first is balanced exactly.

    Args:
        n_splits: How many folds.
        task_column: The name or position of the task column in X. Without it, pass the tasks as `groups`.
        shuffle: Whether to shuffle the rows of each class before dealing them out.
        random_state: The seed of that shuffle.
        grouped: Whether `groups` names subjects, each of which then stays in one fold. The folds' counts of subjects
            are balanced, not of rows. The tasks must come from `task_column`, or else there is one.

    Examples:
        >>> from mtml_convex.model_selection import StratifiedTaskKFold
        >>> X, y, site = [[0.0]] * 8, [0, 1] * 4, ["north"] * 4 + ["south"] * 4
        >>> [test.tolist() for _, test in StratifiedTaskKFold(2, shuffle=False).split(X, y, site)]
        [[0, 1, 4, 5], [2, 3, 6, 7]]
    """

    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        n_splits: int = 5,
        *,
        task_column: str | int | None = None,
        shuffle: bool = True,
        random_state: Seed = 0,
        grouped: bool = False,
    ) -> None:
        self.n_splits = checks.integer("n_splits", n_splits, least=2)
        self.task_column = task_column
        self.shuffle = shuffle
        self.random_state = random_state
        self.grouped = grouped

    def get_n_splits(self, X: Features | None = None, y: Target = None, groups: Column | None = None) -> int:
        return self.n_splits

    def _iter_test_indices(
        self, X: Features | None = None, y: Target = None, groups: Column | None = None
    ) -> Iterator[Ints]:
        table = inputs.as_table(X)
        labels = inputs.check_labels(y, type(self).__name__)
        rows = table.shape[0]
        subjects = None
        if self.grouped:
            subjects = read_groups(groups, rows)
            groups = None
        if self.task_column is not None:
            groups = inputs.split_column(table, inputs.find_column(table, self.task_column))[1]
        elif groups is None and labels.ndim == 1 and not self.grouped:
            raise ValueError("The splitter needs the tasks: set task_column, or pass them as groups.")
        ids = columns.read_task_ids(groups, rows)
        lone = [ids.classes[code] for code in np.flatnonzero(np.bincount(ids.codes) == 1)]
        if lone:
            warn(f"Task {checks.listing(lone)} has one row, so one fold trains without it. Set unseen_task='shared'.")
        classes = [columns.read_labels("y", column, rows).codes for _, column in pd.DataFrame(labels).items()]
        folds = deal([ids.codes, *classes], self.n_splits, self.random_state if self.shuffle else False, subjects)
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds == fold)
