"""Scores metrics and nearest-neighbour rules by how they classify held-out rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from operator import methodcaller

import numpy as np
from scipy import sparse
from scipy.special import softmax

from mtml_convex._auto import local
from mtml_convex._auto.budget import Budget
from mtml_convex._auto.candidates import Candidate
from mtml_convex._auto.metrics import Metrics
from mtml_convex._auto.priors import Prior
from mtml_convex._auto.rules import Rule, rule_scores
from mtml_convex._auto.supervision import class_codes
from mtml_convex._auto.trials import ENOUGH_ROWS, Outcome, Trials, roots
from mtml_convex._estimators.judging import brier
from mtml_convex._estimators.neighbour_rules import fit_sharpness, stacked
from mtml_convex._estimators.pool import Pool, ReferenceRows
from mtml_convex._folds import Split, assign, splits, subjects
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.scores._averages import Average, Estimate, log_likelihoods, placements
from mtml_convex.solvers.core.result import Result

#: Over the held-out rows: their classes' scores under one rule. Over the tested tasks: their reference rows' features.
_MOST_SCORES = 200_000
_MOST_REFERENCE_ENTRIES = 200_000_000
_MOST_KEPT_ENTRIES = 2_500_000
_MOST_TESTS = 600
#: Preparing a task's reference rows costs about as much as scoring this many rows with them.
_ROWS_A_TEST = 4
_USUAL_RANGES = 4.0


@dataclass(frozen=True, eq=False)
class _Test:
    """One task's held-out rows in one fold.

    Attributes:
        index: The task's position.
        rows: The rows' numbers in the whole table.
        features: Their features, with gaps filled from the fold's training rows.
        classes: The code of each class that the task's reference rows have.
        truth: Each row's position among those.
        log_priors: A line for each row, over those classes.
        references: Kept if memory allows, and else rebuilt for each metric.
    """

    index: int
    rows: Ints
    features: Floats
    weights: Floats
    classes: Ints
    truth: Ints
    log_priors: Floats
    references: ReferenceRows | None


class Classifying(Trials):
    """Held-out rows whose class their fold can predict: all of them, or a sample of up to `most_rows`.

    Attributes:
        folds: Each table row's fold.
        unknown: How many rows were passed over because the rest of their class was held out with them.
    """

    def __init__(
        self, tasks: Tasks, count: int, seed: int, scoring: str | None, prior: Prior, most_rows: int = ENOUGH_ROWS
    ) -> None:
        self._tasks = tasks
        self._scoring = scoring
        self._prior = prior
        self._labels = list(dict.fromkeys(label for task in tasks for label in task.labels.classes))
        self._places = {label: place for place, label in enumerate(self._labels)}
        self._codes = class_codes(tasks)
        self._borrowing = prior.concentration is not None
        self._whole = self._pool(tasks)
        self._rows_left = most_rows
        self._scores_left = _MOST_SCORES
        self._entries_left = _MOST_REFERENCE_ENTRIES
        self._tests_left = min(_MOST_TESTS, max(most_rows // _ROWS_A_TEST, 1))
        self._folds: list[tuple[Tasks, Pool, list[_Test]]] = []
        self.unknown = 0
        self.can_borrow = False

        tested = np.unique(subjects(tasks)[np.concatenate([task.anchors for task in tasks])])
        self.folds = assign(tasks, min(count, len(tested)), seed)
        rng = np.random.default_rng(seed)
        for split in splits(tasks, self.folds):
            if any(task.row_weights[task.local(task.candidates)].any() for task in split.train):
                pool = self._pool(split.train)
                if tests := list(self._draw(split, pool, rng)):
                    self._folds.append((split.train, pool, tests))
            if self._is_full:
                break
        self.metrics = [Metrics(train) for train, _, _ in self._folds]
        if self._folds:
            self._gather([test for _, _, tests in self._folds for test in tests])

    def run(self, metric: Mapping[Candidate, float], rules: Sequence[Rule]) -> Outcome:
        return self._outcome(rules, list(self._scores_by_test(metric, rules)))

    def run_in_time(
        self, metric: Mapping[Candidate, float], rules: Sequence[Rule], budget: Budget, local_fits: Sequence[Result]
    ) -> Outcome | None:
        """`run`, for rules whose cost is not known beforehand. It gives up once the time is out.

        `Local` rules need each fold's fit of `local.problem` under this metric.
        """
        parts = []
        if not budget.allows(0.0):
            return None
        for scores in self._scores_by_test(metric, rules, local_fits):
            if not budget.allows(0.0):
                return None
            parts.append(scores)
        return self._outcome(rules, parts)

    def _scores_by_test(
        self, metric: Mapping[Candidate, float], rules: Sequence[Rule], local_fits: Sequence[Result] = ()
    ) -> Iterator[Floats]:
        for metrics, fold, fit in zip_longest(self.metrics, self._folds, local_fits):
            factors = (roots if fit is None else local.symmetric_roots)(metrics.blend(metric))
            by_class = None if fit is None else local.class_metrics(fit, self._labels)
            for references, queries in self._embedded(factors, *fold):
                yield rule_scores(rules, references, queries, by_class and by_class.of(references.classes))

    def _outcome(self, rules: Sequence[Rule], parts: Sequence[Floats]) -> Outcome:
        scores = stacked(parts, 0.0)
        sharpness = np.array([self._sharpness(one) for one in scores])
        probabilities = softmax(sharpness[:, None, None] * scores + self._offsets, axis=2)
        fitted = [replace(rule, sharpness=float(one)) for rule, one in zip(rules, sharpness, strict=True)]
        return Outcome(np.array([self.losses(one) for one in probabilities]), fitted, probabilities)

    def _sharpness(self, scores: Floats) -> float:
        """The inverse temperature of least log loss.

        An outlier's scores lie so far apart that, if it is wrong, it alone would flatten all probabilities. So a row
        counts for less where its scores span over a few times the usual range, as in Mallows's robust regression.
        """
        ranges = -scores.min(axis=1)
        most = _USUAL_RANGES * np.median(ranges[ranges > 0]) if ranges.any() else 1.0
        weights = self.average.weights * np.square(most / np.maximum(ranges, most))
        return fit_sharpness(scores, self._offsets, self.truth, weights / weights.sum())

    def losses(self, probabilities: Floats) -> Floats:
        """What the search minimises, row by row. A count of errors moves on few rows, so the Brier score stands in."""
        if self._scoring in ("roc_auc", "neg_log_loss"):
            return -self.scores(probabilities)
        return brier(probabilities, self.truth)

    def scores(self, probabilities: Floats) -> Floats:
        """The score that was asked for, row by row."""
        if self._scoring == "roc_auc":
            return placements(probabilities, self._classes, self.classes, self._pools, self.weights)
        if self._scoring == "neg_log_loss":
            return log_likelihoods(probabilities[np.arange(len(self.truth)), self.truth])
        return self.hits(probabilities).astype(float)

    def hits(self, probabilities: Floats) -> Bools:
        return probabilities.argmax(axis=1) == self.truth

    def estimate(self, losses: Floats) -> Estimate:
        return self.average.of_placements(losses) if self._scoring == "roc_auc" else self.average.of(losses)

    @property
    def _is_full(self) -> bool:
        return min(self._rows_left, self._scores_left, self._entries_left, self._tests_left) <= 0

    def _pool(self, tasks: Tasks) -> Pool:
        return Pool([(tasks, task) for task in tasks], self._labels)

    def _draw(self, split: Split, pool: Pool, rng: np.random.Generator) -> Iterator[_Test]:
        """A fold's tests, while memory allows. Each task has its share of the rows that are still wanted."""
        has_labelled_rows = np.bincount(pool.owner, minlength=len(split.test)) > 0
        testable = [index for index, task in enumerate(split.test) if len(task.anchors) and has_labelled_rows[index]]
        order = rng.permutation(testable)[: self._tests_left]
        rows = sum(len(split.test.members[index].anchors) for index in order)
        widest = max(len(task.labels.classes) for task in split.train)
        share = min(self._rows_left, self._scores_left / widest) / max(rows, 1)
        for index in order:
            if self._is_full:
                return
            task = split.test.members[index]
            references = pool.references(index, self._borrowing, unseen=True)
            local = task.local(task.anchors)
            local = np.sort(rng.permutation(local[task.row_weights[local] > 0])[: int(np.ceil(share * len(local)))])
            places = np.array([self._places[label] for label in task.labels.classes])[task.labels.codes[local]]
            known = np.isin(places, references.classes)
            self.unknown += int(np.sum(~known))
            if not known.any():
                continue
            self.can_borrow |= not references.is_in_task.all()
            self._rows_left -= known.sum()
            self._scores_left -= known.sum() * len(references.classes)
            self._entries_left -= references.rows.size
            self._tests_left -= 1
            yield _Test(
                index,
                split.rows[task.rows[local[known]]],
                split.test.X[task.rows[local[known]]],
                task.row_weights[local[known]],
                self._codes.of(task.name, [self._labels[place] for place in references.classes]),
                np.searchsorted(references.classes, places[known]),
                self._log_priors(split, index, references, local[known]),
                references if _MOST_REFERENCE_ENTRIES - self._entries_left <= _MOST_KEPT_ENTRIES else None,
            )

    def _log_priors(self, split: Split, index: int, references: ReferenceRows, tested: Ints) -> Floats:
        """A line for each tested row of a task, from the class sizes in the whole task.

        The folds are stratified, so a fold's own sizes would mislead. They repeat the task's chance departure from the
        other tasks' rates, which then seems predictable, so a tested row's subject is left out of the whole instead.
        With no other tasks' rates to steady it, that would count against the row's class, so there it stays in.
        """
        if references.is_in_task.all():
            final = self._whole.references(index, False)
            logs = self._prior.logs(final)[np.searchsorted(final.classes, references.classes)]
            return np.tile(logs, (len(tested), 1))
        task = split.test.members[index]
        local = task.local(task.candidates)
        places = np.array([self._places[label] for label in task.labels.classes])[task.labels.codes[local]]
        subject = np.unique(subjects(split.test)[task.rows], return_inverse=True)[1]
        shape = (len(subject), len(self._labels))
        by_subject = sparse.csr_array((task.row_weights[local], (subject[local], places)), shape)[:, references.classes]
        others = by_subject.sum(axis=0) - by_subject[subject[tested]].toarray()
        return self._prior.logs(references, np.maximum(others, 0.0))

    def _gather(self, tests: Sequence[_Test]) -> None:
        """Lay the tests end to end."""
        sizes = [len(test.rows) for test in tests]
        self.owners = np.repeat([test.index for test in tests], sizes)
        self.rows = np.concatenate([test.rows for test in tests])
        self.truth = np.concatenate([test.truth for test in tests])
        self.weights = np.concatenate([test.weights for test in tests])
        self.classes = np.concatenate([test.classes[test.truth] for test in tests])
        self._offsets = stacked([test.log_priors for test in tests], -np.inf)
        self._classes = stacked([np.tile(test.classes, (len(test.rows), 1)) for test in tests], -1)
        self._pools = np.array([self._codes.pools[name] for name in self._tasks.names])[self.owners]
        by_class = self._scoring in ("balanced_accuracy", "roc_auc")
        self.average = Average(self.classes * by_class, subjects(self._tasks)[self.rows], self.weights)

    def _embedded(
        self, factors: Floats, train: Tasks, pool: Pool, tests: Sequence[_Test]
    ) -> Iterator[tuple[ReferenceRows, Floats]]:
        """Each test's reference rows and held-out rows, embedded by its task's metric.

        Where the reference rows were too many to keep, a metric that all tasks share is applied once, to their pool.
        """
        maps_pool = len(factors) == 1 and any(test.references is None for test in tests)
        if maps_pool:
            pool = self._pool(replace(train, X=train.X @ factors[0]))
        for test in tests:
            embed = methodcaller("dot", factors[test.index if len(factors) > 1 else 0])
            if test.references is None:
                references = pool.references(test.index, self._borrowing, unseen=True)
                references = references if maps_pool else references.embedded(embed)
            else:
                references = test.references.embedded(embed)
            yield references, embed(test.features)
