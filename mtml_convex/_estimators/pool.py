"""The labelled training rows that classify a task's queries: its own, and those that other tasks lend it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from mtml_convex._estimators.sampling import sample, stratified_sample
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints

#: Past this many of the other tasks' rows, a stratified sample of them is borrowed.
_MOST_BORROWED = 5000
#: Labels mean the same in several tasks if their class means match with at least this Cohen's kappa.
_LEAST_AGREEMENT = 1 / 3
_COMPARED_TASKS = 200


@dataclass(frozen=True, eq=False)
class ReferenceRows:
    """The rows that classify one task's queries. Whatever does not depend on the queries is computed once.

    Attributes:
        aligned: `rows`, with each lender's moved by the mean difference between its class means and the task's.
        codes: Each row's position in `classes`.
        is_in_task: Whether each row belongs to the task, and is not borrowed.
        classes: Positions in the pool's classes.
        table_rows: Each row's number in the table that it comes from.
    """

    rows: Floats
    aligned: Floats
    codes: Ints
    weights: Floats
    is_in_task: Bools
    classes: Ints
    table_rows: Ints

    @cached_property
    def log_sizes(self) -> Floats:
        """The log of each class's weight among the task's own rows, plus its lightest row's."""
        weights = self.weights[self.is_in_task]
        return np.log(np.bincount(self.codes[self.is_in_task], weights, len(self.classes)) + weights.min())

    @cached_property
    def centre(self) -> Floats:
        return self.rows.mean(axis=0)

    @cached_property
    def spreads(self) -> tuple[float, float]:
        """The mean squared distance of the task's own rows from their class's mean, and from the mean of all."""
        rows = self.rows[self.is_in_task]
        codes = self.codes[self.is_in_task]
        weights = self.weights[self.is_in_task]
        centres = class_means(rows, codes, weights)[codes], rows.mean(axis=0)
        within, total = (np.average(np.square(rows - centre).sum(axis=1), weights=weights) for centre in centres)
        return float(within), float(total)

    def averaging(self, borrow: float) -> sparse.csr_array:
        """The matrix that takes each class's weighted mean, in which a borrowed row counts `borrow` times as much.

        A class with no row in the task has the mean of its borrowed rows.
        """
        if borrow not in self._averagings:
            is_unseen = np.bincount(self.codes, self.is_in_task)[self.codes] == 0
            weights = self.weights * np.where(self.is_in_task | is_unseen, 1.0, borrow)
            self._averagings[borrow] = _averaging(self.codes, weights)
        return self._averagings[borrow]

    def points(self, aligned: bool, borrow: float | None = None) -> tuple[Floats, Floats]:
        """The rows less `centre`, and their squared lengths. With `borrow`, the class means in place of the rows."""
        key = (aligned and self.aligned is not self.rows, borrow)
        if key not in self._points:
            if borrow is None:
                points = (self.aligned if aligned else self.rows) - self.centre
            else:
                points = self.averaging(borrow) @ self.points(aligned)[0]
            self._points[key] = points, np.vecdot(points, points)
        return self._points[key]

    def embedded(self, embed: Callable[[Floats], Floats]) -> "ReferenceRows":
        """The reference rows in the space where the task's distance is Euclidean."""
        rows = embed(self.rows)
        references = replace(self, rows=rows, aligned=rows if self.aligned is self.rows else embed(self.aligned))
        vars(references)["_averagings"] = self._averagings  # they do not depend on the rows
        return references

    def mapped(self, embed: Callable[[Floats], Floats], queries: Floats) -> tuple["ReferenceRows", Floats]:
        """The reference rows and some queries, both embedded."""
        return self.embedded(embed), embed(queries)

    @cached_property
    def _averagings(self) -> dict[float, sparse.csr_array]:
        return {}

    @cached_property
    def _points(self) -> dict[tuple[bool, float | None], tuple[Floats, Floats]]:
        return {}


class Pool:
    """The labelled training rows of some tasks that have any weight. A cell is one class of one task."""

    def __init__(self, sources: Sequence[tuple[Tasks, Task]], classes: Sequence[Hashable]) -> None:
        places = {label: place for place, label in enumerate(classes)}
        rows = []
        codes = []
        weights = []
        table_rows = []
        for tasks, task in sources:
            local = task.local(task.candidates)
            local = local[(task.row_weights[local] > 0) & task.has_labels]
            rows.append(tasks.X[task.rows[local]])
            codes.append(np.array([places[label] for label in task.labels.classes], int)[task.labels.codes[local]])
            weights.append(task.row_weights[local])
            table_rows.append(task.rows[local])
        self.owner = np.repeat(np.arange(len(sources)), [len(part) for part in rows])
        self.rows = np.vstack(rows)
        self.codes = np.concatenate(codes)
        self.weights = np.concatenate(weights)
        self.table_rows = np.concatenate(table_rows)
        cells, self.cell = np.unique(self.owner * len(classes) + self.codes, return_inverse=True)
        self._cell_owner, self._cell_code = np.divmod(cells, len(classes))

    @cached_property
    def means(self) -> Floats:
        """The weighted mean of each cell."""
        return class_means(self.rows, self.cell, self.weights)

    def references(self, index: int | None, borrowing: bool, unseen: bool = False) -> ReferenceRows:
        """The reference rows of the task at `index`. For None, or a task that has no rows here, no row is borrowed.

        Args:
            index: The task's position among the sources.
            borrowing: Whether other tasks lend their rows of this task's classes.
            unseen: Whether they then also lend those of its `unseen_classes`.
        """
        is_in_task = self.owner == index
        is_in_task = is_in_task if is_in_task.any() else ~is_in_task
        if not is_in_task.any():
            raise ValueError("Predicting needs a labelled row with a weight above 0; this model has none.")
        classes = seen = np.unique(self.codes[is_in_task])
        if borrowing and unseen and index is not None and not is_in_task.all():
            classes = np.union1d(seen, self.unseen_classes(index))
        lent = np.flatnonzero(np.isin(self.codes, classes) & ~is_in_task & borrowing)
        drawn, factors = stratified_sample(self.codes[lent], _MOST_BORROWED)
        chosen = np.concatenate([np.flatnonzero(is_in_task), lent[drawn]])
        rows = self.rows[chosen]
        aligned = rows + self._shifts(index, seen)[self.owner[chosen]] if len(lent) else rows
        weights = self.weights[chosen] * np.concatenate([np.ones(is_in_task.sum()), factors])
        codes = np.searchsorted(classes, self.codes[chosen])
        return ReferenceRows(rows, aligned, codes, weights, is_in_task[chosen], classes, self.table_rows[chosen])

    def unseen_classes(self, index: int) -> Ints:
        """The classes that the task at `index` has no row of, but may meet, since it shares its labels with others.

        Its peers are the tasks that have a label in common with it, and they must know most of its labels. It may then
        meet the classes that most peers have, or all of theirs if one peer has them all. Tasks that number their
        classes independently have equal labels too, so the class means must also agree. That test is waived for an
        outcome of two values: a task with one of them can only lack the other, and a weak signal would fail the test.
        """
        of_task = self._cell_owner == index
        seen = self._cell_code[of_task]
        peers = np.unique(self._cell_owner[np.isin(self._cell_code, seen) & ~of_task])
        of_peers = np.isin(self._cell_owner, peers)
        known, holders = np.unique(self._cell_code[of_peers], return_counts=True)
        if 2 * np.isin(seen, known).sum() <= len(seen):
            return seen[:0]
        one_has_all = np.bincount(self._cell_owner[of_peers]).max() == len(np.union1d(known, seen))
        lacking = np.setdiff1d(known if one_has_all else known[2 * holders > len(peers)], seen)
        if len(np.union1d(known, seen)) == 2:
            return lacking
        return lacking if len(lacking) and self._all_agree and self._agree([index]) else seen[:0]

    @cached_property
    def _all_agree(self) -> bool:
        owners = np.unique(self._cell_owner)
        return self._agree(owners[sample(len(owners), _COMPARED_TASKS)].tolist())

    def _agree(self, indices: Sequence[int]) -> bool:
        """Whether these tasks' class means are nearest to the other tasks' means of the same label, beyond chance."""
        means, totals, holders = self._standardised_means
        matches = comparisons = 0
        for index in indices:
            cells = np.flatnonzero((self._cell_owner == index) & (holders[self._cell_code] > 1))
            if len(cells) < 2:
                continue
            codes = self._cell_code[cells]
            others = (totals[codes] - means[cells]) / (holders[codes, None] - 1)
            distances = cdist(means[cells] - means[cells].mean(axis=0), others - others.mean(axis=0))
            # Under a random relabelling one class matches on average.
            matches += int(np.sum(distances.argmin(axis=1) == np.arange(len(cells)))) - 1
            comparisons += len(cells) - 1
        return matches >= _LEAST_AGREEMENT * comparisons

    @cached_property
    def _standardised_means(self) -> tuple[Floats, Floats, Ints]:
        """The cells' means in units of each feature's spread; and for each class, their sum and their count."""
        spread = self.rows.std(axis=0)
        means = (self.means - self.rows.mean(axis=0)) / np.where(spread > 0, spread, 1.0)
        holders = np.bincount(self._cell_code)
        return means, class_means(means, self._cell_code, np.ones(len(means))) * holders[:, None], holders

    def _shifts(self, index: int | None, classes: Ints) -> Floats:
        """The translation that aligns each task's rows with this one's. It takes two classes in common to estimate."""
        common = np.isin(self._cell_code, classes)
        owners = self._cell_owner[common]
        counts = np.bincount(owners, minlength=self.owner[-1] + 1)
        shares = ((counts > 1) / np.maximum(counts, 1))[owners]
        cells = np.flatnonzero(common)
        counterparts = np.flatnonzero(self._cell_owner == index)[np.searchsorted(classes, self._cell_code[common])]
        shape = (len(counts), len(self.means))
        to_task, from_lender = (sparse.csr_array((shares, (owners, side)), shape) for side in (counterparts, cells))
        return (to_task - from_lender) @ self.means


def has_labelled_rows(task: Task) -> bool:
    """Whether the task has a labelled row with a weight above 0."""
    return task.has_labels and bool(task.row_weights[task.local(task.candidates)].any())


def class_means(rows: Floats, codes: Ints, weights: Floats) -> Floats:
    """The weighted mean of each code's rows, which is zero for a code that has none."""
    return _averaging(codes, weights) @ rows


def _averaging(codes: Ints, weights: Floats) -> sparse.csr_array:
    shares = weights / np.bincount(codes, weights)[codes]
    order = np.argsort(codes, kind="stable")
    ends = np.cumsum(np.bincount(codes))
    return sparse.csr_array((shares[order], order, np.r_[0, ends]), shape=(len(ends), len(codes)))
