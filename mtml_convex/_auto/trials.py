"""Scores metrics and votes on held-out rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import methodcaller

import numpy as np
from scipy.special import softmax

from mtml_convex._auto.candidates import Candidate, Metrics
from mtml_convex._estimators.judging import brier
from mtml_convex._estimators.votes import Pool, Vote, Voters, class_scores, fit_sharpness, stacked
from mtml_convex._folds import ALWAYS_TRAINED_ON, assign, subjects
from mtml_convex._subsets import keep_rows
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Floats, Ints

#: Further folds add little to this many held-out rows, and each costs a path of fits.
_ENOUGH_ROWS = 2000


@dataclass(frozen=True, eq=False)
class _Test:
    """One task's held-out rows in one fold."""

    index: int
    voters: Voters
    queries: Floats


@dataclass(frozen=True, eq=False)
class Fold:
    train: Tasks
    metrics: Metrics
    tests: list[_Test]


@dataclass(frozen=True, eq=False)
class Outcome:
    """Some votes under one metric, each with its best sharpness: their probabilities and Brier scores, row by row."""

    votes: list[Vote]
    probabilities: Floats
    losses: Floats


class Trials:
    """The folds, and every held-out row whose class its fold's training rows have."""

    def __init__(self, tasks: Tasks, count: int, seed: int, borrowing: bool) -> None:
        classes = list(dict.fromkeys(label for task in tasks for label in task.labels.classes))
        whole, subject = Pool([(tasks, task) for task in tasks], classes), subjects(tasks)
        places = {label: place for place, label in enumerate(classes)}
        count = min(count, len(np.unique(subject[np.concatenate([task.anchors for task in tasks])])))
        of_row, rng = assign(tasks, count, seed), np.random.default_rng(seed)
        self.folds: list[Fold] = []
        truth: list[Ints] = []
        weights, offsets, tested = [], [], []
        for fold in np.setdiff1d(of_row, [ALWAYS_TRAINED_ON]):
            train = keep_rows(tasks, of_row != fold)
            if sum(map(len, truth)) >= _ENOUGH_ROWS:
                break
            if not any(task.row_weights[task.local(task.candidates)].any() for task in train):
                continue
            pool, tests = Pool([(train, task) for task in train], classes), []
            drawn = (of_row == fold) & (rng.random(len(of_row)) * np.sum(of_row == fold) < _ENOUGH_ROWS)
            for index, task in enumerate(tasks):
                local = task.local(task.anchors[drawn[task.anchors]])
                if not len(local) or not (pool.owner == index).any():
                    continue
                voters, final = pool.voters(index, borrowing), whole.voters(index, False)
                codes = np.array([places[label] for label in task.labels.classes])[task.labels.codes[local]]
                known = np.isin(codes, voters.classes) & (task.row_weights[local] > 0)
                if not known.any():
                    continue
                tests.append(_Test(index, voters, tasks.X[task.rows[local[known]]]))
                truth.append(np.searchsorted(voters.classes, codes[known]))
                weights.append(task.row_weights[local[known]])
                tested.append(subject[task.rows[local[known]]])
                # A fold's own class sizes would count against whichever class it holds out more of.
                sizes = final.log_sizes[np.searchsorted(final.classes, voters.classes)]
                offsets.append(np.tile(sizes, (known.sum(), 1)))
            if tests:
                self.folds.append(Fold(train, Metrics(train), tests))
        if self.folds:
            self.truth, self.offsets = np.concatenate(truth), stacked(offsets, -np.inf)
            self.weights = np.concatenate(weights) / np.concatenate(weights).sum()
            self._subject = np.unique(np.concatenate(tested), return_inverse=True)[1]

    @property
    def can_borrow(self) -> bool:
        return any(not test.voters.own.all() for fold in self.folds for test in fold.tests)

    def run(self, metric: Mapping[Candidate, float], votes: Sequence[Vote]) -> Outcome:
        parts = []
        for fold in self.folds:
            roots = np.linalg.cholesky(_definite(fold.metrics.blend(metric)))
            for test in fold.tests:
                embed = methodcaller("dot", roots[test.index])
                parts.append(class_scores(votes, *test.voters.mapped(embed, test.queries)))
        scores = stacked(parts, 0.0)
        sharpness = np.array([fit_sharpness(one, self.offsets, self.truth, self.weights) for one in scores])
        found = softmax(sharpness[:, None, None] * scores + self.offsets, axis=2)
        fitted = [replace(vote, sharpness=float(one)) for vote, one in zip(votes, sharpness, strict=True)]
        return Outcome(fitted, found, brier(found, self.truth))

    def error(self, probabilities: Floats) -> float:
        return float(self.weights @ (probabilities.argmax(axis=1) != self.truth))

    def standard_errors_behind(self, losses: Floats, rival: Floats) -> float:
        """By how many standard errors the mean loss exceeds the rival's. A subject's rows count as one draw."""
        mean = self.weights @ (losses - rival)
        spread = np.linalg.norm(np.bincount(self._subject, self.weights * (losses - rival - mean)))
        return float(mean / (spread + 1e-9))


def _definite(matrices: Floats) -> Floats:
    sizes = np.trace(matrices, axis1=1, axis2=2)[:, None, None]
    return matrices + (1e-10 * sizes + 1e-100) * np.eye(matrices.shape[1])
