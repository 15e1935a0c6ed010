"""Which training rows vote for a task, and the votes in which all of them have a say."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import softmax

from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints, row_blocks
from mtml_convex.scores._knn import vote_shares

NAMES = ("majority", "distance", "soft", "mean")
#: Past this many of the other tasks' rows, an even sample of them is borrowed.
_MOST_BORROWED = 5000
#: The soft vote's width, as a share of the mean squared distance of a row from its class's mean.
_SOFT_WIDTH = 0.3
_MANY_QUERIES = 16  # for each feature
_LEAST_EXPONENT = -600.0  # keeps every class's sum of exponentials above zero


@dataclass(frozen=True)
class Vote:
    """One way to score the classes, whose probabilities are then ∝ size · exp(sharpness · score).

    Attributes:
        width: Each row's say is exp(−distance²/width). With None, the score is minus the squared distance to the
            class's mean.
        borrow: The weight of other tasks' rows.
        aligned: Whether those are first moved by the mean difference between the two tasks' class means.
        share: Its part in an average of votes.
    """

    width: float | None
    borrow: float = 0.0
    aligned: bool = False
    sharpness: float = 1.0
    share: float = 1.0


@dataclass(frozen=True, eq=False)
class Voters:
    """The rows that vote for one task. `codes` are positions in `classes`, which are positions in the pool's."""

    rows: Floats
    aligned: Floats
    codes: Ints
    weights: Floats
    own: Bools
    classes: Ints

    @property
    def log_sizes(self) -> Floats:
        """The log of each class's weight among the task's own rows, plus a light row's."""
        weights = self.weights[self.own]
        return np.log(np.bincount(self.codes[self.own], weights) + weights.min())

    def say(self, borrow: float) -> Floats:
        return self.weights * np.where(self.own, 1.0, borrow)

    def mapped(self, embed: Callable[[Floats], Floats], queries: Floats) -> tuple["Voters", Floats]:
        """The voters and some queries, embedded in one call unless copying the queries costs more than a second."""
        if len(queries) > _MANY_QUERIES * queries.shape[1]:
            return self.mapped(embed, queries[:1])[0], embed(queries)
        moved = [] if self.aligned is self.rows else [self.aligned]
        both, count = embed(np.vstack([self.rows, *moved, queries])), len(self.rows)
        return replace(self, rows=both[:count], aligned=both[count * len(moved) :][:count]), both[-len(queries) :]


class Pool:
    """The labelled training rows of some tasks that have any weight."""

    def __init__(self, sources: Sequence[tuple[Tasks, Task]], classes: Sequence[Hashable]) -> None:
        places = {label: place for place, label in enumerate(classes)}
        rows, codes, weights = [], [], []
        for tasks, task in sources:
            local = task.local(task.candidates)
            local = local[task.row_weights[local] > 0]
            rows.append(tasks.X[task.rows[local]])
            codes.append(np.array([places[label] for label in task.labels.classes], int)[task.labels.codes[local]])
            weights.append(task.row_weights[local])
        self.owner = np.repeat(np.arange(len(sources)), [len(part) for part in rows])
        self.rows, self.codes, self.weights = np.vstack(rows), np.concatenate(codes), np.concatenate(weights)
        cells, self.cell = np.unique(self.owner * len(classes) + self.codes, return_inverse=True)
        self._cell_owner, self._cell_code = np.divmod(cells, len(classes))

    @cached_property
    def means(self) -> Floats:
        return class_means(self.rows, self.cell, self.weights)

    def voters(self, index: int | None, borrowing: bool) -> Voters:
        """Those of the task at `index`. For None, or a task that has no rows here, every row is its own."""
        own = self.owner == index
        own = own if own.any() else ~own
        if not own.any():
            raise ValueError("A vote needs a labelled row with a weight above 0; this task has none.")
        classes = np.unique(self.codes[own])
        lent = np.flatnonzero(np.isin(self.codes, classes) & ~own & borrowing)
        chosen = np.concatenate([np.flatnonzero(own), lent[:: len(lent) // _MOST_BORROWED + 1]])
        rows = self.rows[chosen]
        aligned = rows + self._shifts(index, classes)[self.owner[chosen]] if len(lent) else rows
        codes = np.searchsorted(classes, self.codes[chosen])
        return Voters(rows, aligned, codes, self.weights[chosen], own[chosen], classes)

    def _shifts(self, index: int | None, classes: Ints) -> Floats:
        """What moves each task's rows onto this one's. One class in common would only be moved onto itself."""
        common = np.isin(self._cell_code, classes)
        gaps = self.means[self._cell_owner == index][np.searchsorted(classes, self._cell_code[common])]
        shifts = np.zeros((self.owner[-1] + 1, self.rows.shape[1]))
        np.add.at(shifts, self._cell_owner[common], gaps - self.means[common])
        counts = np.bincount(self._cell_owner[common], minlength=len(shifts))
        return shifts * ((counts > 1) / np.maximum(counts, 1))[:, None]


def class_means(rows: Floats, codes: Ints, weights: Floats) -> Floats:
    return _averaging(codes, weights) @ rows


def _averaging(codes: Ints, weights: Floats) -> sparse.csr_array:
    """The matrix that takes each class's weighted mean. Every code up to the largest must have some weight."""
    shares = weights / np.bincount(codes, weights)[codes]
    order, ends = np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))
    return sparse.csr_array((shares[order], order, np.r_[0, ends]), shape=(len(ends), len(codes)))


def class_scores(votes: Sequence[Vote], voters: Voters, queries: Floats) -> Floats:
    """For each vote and query, each class's score less the best, in units of squared distance."""
    centre = voters.rows.mean(axis=0)
    queries, sides = queries - centre, {False: voters.rows - centre, True: voters.aligned - centre}
    averaging = {borrow: _averaging(voters.codes, voters.say(borrow)) for borrow in {vote.borrow for vote in votes}}
    scores = np.empty((len(votes), len(queries), len(voters.classes)))
    for part in row_blocks(len(queries), len(voters.rows)):
        nearness: dict[bool, Floats] = {}
        kernels: dict[tuple[bool, float], Floats] = {}
        for place, vote in enumerate(votes):
            rows, key = sides[vote.aligned], (vote.aligned, vote.width or 0.0)
            if vote.width is None:
                scores[place, part] = _nearness(averaging[vote.borrow] @ rows, queries[part]).T
                continue
            if vote.aligned not in nearness:
                nearness[vote.aligned] = _nearness(rows, queries[part])
            if key not in kernels:
                kernels[key] = np.exp(np.maximum(nearness[vote.aligned] / vote.width, _LEAST_EXPONENT))
            scores[place, part] = vote.width * np.log(averaging[vote.borrow] @ kernels[key]).T
    return scores - scores.max(axis=2, keepdims=True)


def _nearness(rows: Floats, queries: Floats) -> Floats:
    """Minus the squared distance of each row from each query, less the nearest row's."""
    nearness = 2 * rows @ queries.T - np.vecdot(rows, rows)[:, None]
    return nearness - nearness.max(axis=0)


def probabilities(votes: Sequence[Vote], voters: Voters, queries: Floats) -> Floats:
    """The average of the votes' probabilities, with a column for each of the voters' classes."""
    sharpness, shares = np.array([(vote.sharpness, vote.share) for vote in votes]).T
    logits = sharpness[:, None, None] * class_scores(votes, voters, queries) + voters.log_sizes
    return np.tensordot(shares, softmax(logits, axis=2), 1)


def named_vote(name: str, borrow: float, k: int, voters: Voters, queries: Floats) -> Floats:
    """The shares under one of `NAMES`, with a column for each of the voters' classes."""
    if name in ("majority", "distance"):
        say, by_distance = voters.say(borrow), name == "distance"
        return vote_shares(voters.rows, voters.codes, len(voters.classes), queries, k, None, say, by_distance)
    own, weights = voters.rows[voters.own], voters.weights[voters.own]
    means = class_means(own, voters.codes[voters.own], weights)[voters.codes[voters.own]]
    within, total = (
        np.average(np.square(own - centre).sum(axis=1), weights=weights) for centre in (means, own.mean(0))
    )
    width = _SOFT_WIDTH * (within if within > 1e-12 * total else total or 1.0)
    return probabilities([Vote(width if name == "soft" else None, borrow, sharpness=1 / width)], voters, queries)


def fit_sharpness(scores: Floats, offsets: Floats, truth: Ints, weights: Floats) -> float:
    """The b of least log loss for probabilities ∝ exp(b · scores + offsets), by Newton's method.

    As in Platt's scaling, one row's worth of the truth goes to the best rival, or a vote with no error would be
    infinitely sure. An offset of −∞ rules a class out.
    """
    each, doubt = np.arange(len(truth)), 1 / (len(truth) + 2)
    rivals = np.where(np.isfinite(offsets), scores, -np.inf)
    rivals[each, truth] = -np.inf
    right, rival = scores[each, truth], rivals.max(axis=1)
    target = weights @ (right + doubt * np.where(np.isfinite(rival), rival - right, 0.0))
    sharpness, low, high = 1.0, 1e-9, 1e9
    for _ in range(60):
        logits = sharpness * scores + offsets
        shares = np.exp(logits - logits.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        mean = np.vecdot(shares, scores)
        slope, curvature = weights @ mean - target, weights @ np.vecdot(shares, (scores - mean[:, None]) ** 2)
        low, high = (low, sharpness) if slope >= 0 else (sharpness, high)
        step = sharpness - slope / curvature if curvature > 1e-200 else low
        last, sharpness = sharpness, step if low < step < high else np.sqrt(low * high)
        if abs(sharpness - last) < 1e-3 * last:
            break
    return float(sharpness)


def stacked(parts: Sequence[Floats], filler: float) -> Floats:
    """Arrays that end in (rows, classes), one below another, with `filler` where a task has fewer classes."""
    ends = np.cumsum([part.shape[-2] for part in parts])
    whole = np.full((*parts[0].shape[:-2], ends[-1], max(part.shape[-1] for part in parts)), filler)
    for end, part in zip(ends, parts, strict=True):
        whole[..., end - part.shape[-2] : end, : part.shape[-1]] = part
    return whole
