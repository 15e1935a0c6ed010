"""Chooses the scaling, the metric and the vote.

With few rows, the candidate that is best on the folds is often not the best. So each choice is an average, in which a
candidate counts by how plausibly it is the best.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from mtml_convex._auto import candidates
from mtml_convex._auto.candidates import CONVEX, COVARIANCES, EUCLIDEAN, Candidate, Convex, Covariance
from mtml_convex._auto.choice import Choice
from mtml_convex._auto.scaling import Scaling, spreads
from mtml_convex._auto.trials import Trials
from mtml_convex._estimators.judging import brier
from mtml_convex._estimators.votes import Vote
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import quiet
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.core.result import Status

_FOLD_TOL = 1e-2
#: A candidate this many standard errors behind the best counts e^-½ as much. Below the least, it is dropped.
_PLAUSIBLE, _LEAST_SHARE = 1.5, 0.05
#: Columns whose spreads differ by more than this factor are presumed to be in different units.
_MIXED_UNITS = 30.0


@dataclass(frozen=True)
class Search:
    """What may be chosen, and how. `solving` holds arguments of `solve`, and `deadline` is by `perf_counter`."""

    families: Collection[str]
    votes: Sequence[Vote]
    cv: int | None
    seed: int
    deadline: float | None
    solving: Mapping[str, Any]

    def run(self, tasks: Tasks) -> Choice:
        scaling, trials = self._scaled(tasks)
        if not trials.folds:
            vote = replace(self.votes[0], sharpness=np.sqrt(tasks.n_features))
            return Choice(scaling, {EUCLIDEAN: 1.0}, (vote,))
        votes = [vote for vote in self.votes if trials.can_borrow or not vote.borrow]
        votes = votes or list(dict.fromkeys(Vote(vote.width) for vote in self.votes))
        closed = [EUCLIDEAN, *(one for one in COVARIANCES if len(tasks) > 1 or not one.shares)]
        losses: dict[Candidate, Floats] = {}
        cut_short = False
        for one in (one for one in closed if one.family in self.families):
            if losses and self.seconds_left() == 0:
                cut_short = True
                break
            losses[one] = trials.run({one: 1.0}, votes).losses
        if "convex" in self.families and all(candidates.can_learn(fold.train) for fold in trials.folds):
            steps = self._fit_convex(trials)
            losses |= {step: trials.run({step: 1.0}, votes).losses for step in steps}
            cut_short = len(steps) < len(CONVEX)
        losses = losses or {EUCLIDEAN: trials.run({EUCLIDEAN: 1.0}, votes).losses}
        metric, chosen, found = _blend(trials, losses, votes)
        choice = Choice(scaling, metric, chosen, len(trials.truth), trials.error(found), cut_short=cut_short)
        alone = [place for place, vote in enumerate(votes) if not vote.borrow]
        own = {one: loss[alone] for one, loss in losses.items() if not one.shares}
        if len(tasks) == 1 or not own or not alone:
            return choice
        apart = _blend(trials, own, [votes[place] for place in alone])[2]
        lead = trials.standard_errors_behind(brier(apart, trials.truth), brier(found, trials.truth))
        return replace(choice, error_alone=trials.error(apart), lead=lead)

    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(self.deadline - time.perf_counter(), 0.0)

    def _scaled(self, tasks: Tasks) -> tuple[Scaling, Trials]:
        """The presumed scaling, unless the other is clearly better."""
        spread = spreads(tasks.X)
        ratio = spread.max() / spread[spread > 0].min() if spread.any() else 1.0
        presumed = self._trials(tasks, bool(ratio > _MIXED_UNITS))
        if ratio < 1.1 or not presumed[1].folds:
            return presumed
        other = self._trials(tasks, not presumed[0].standardised)
        old, new = (_probe(trials) for _, trials in (presumed, other))
        return other if presumed[1].standard_errors_behind(old, new) > 2 else presumed

    def _trials(self, tasks: Tasks, standardised: bool) -> tuple[Scaling, Trials]:
        scaling, borrowing = Scaling.of(tasks, standardised), any(vote.borrow for vote in self.votes)
        return scaling, Trials(scaling.apply(tasks), self.cv or _fold_count(tasks), self.seed, borrowing)

    def _fit_convex(self, trials: Trials) -> Sequence[Convex]:
        """The steps of the path that every fold certifies in time. The final fit is left two folds' worth."""
        steps: Sequence[Convex] = CONVEX
        for done, fold in enumerate(trials.folds):
            left = self.seconds_left()
            if left == 0 or not steps:
                return ()
            limit = None if left is None else left / (len(trials.folds) - done + 2) / min(len(steps), 2)
            with quiet():
                solving = {**self.solving, "tol": _FOLD_TOL, "time_limit": limit}
                fits = candidates.fit_convex(candidates.problem(fold.train), steps, **solving)
            steps = [step for step, _ in takewhile(lambda fit: fit[1].status is Status.OPTIMAL, fits.items())]
            fold.metrics.add(fits)
        return steps


def _fold_count(tasks: Tasks) -> int:
    """As many folds as a typical class has rows, where that is few: each then holds out one row of every class."""
    size = int(np.median(np.concatenate([np.bincount(task.labels.codes[task.labels.codes >= 0]) for task in tasks])))
    return size if 3 <= size <= 5 else 4


def _probe(trials: Trials) -> Floats:
    """The losses of the best of a few quick candidates."""
    votes = [Vote(None), Vote(0.3)]
    losses = np.vstack([trials.run({one: 1.0}, votes).losses for one in (EUCLIDEAN, Covariance(1.0, 0.35))])
    return losses[np.argmin(losses @ trials.weights)]


def _shares(trials: Trials, losses: Floats) -> Floats:
    best = losses[np.argmin(losses @ trials.weights)]
    behind = np.array([trials.standard_errors_behind(one, best) for one in losses])
    shares = np.exp(-0.5 * np.minimum(behind / _PLAUSIBLE, 10) ** 2)
    shares[shares < _LEAST_SHARE] = 0
    return shares / shares.sum()


def _blend(
    trials: Trials, losses: Mapping[Candidate, Floats], votes: Sequence[Vote]
) -> tuple[dict[Candidate, float], tuple[Vote, ...], Floats]:
    """The average metric, the average of the votes under it, and the held-out probabilities that those give."""
    shares = _shares(trials, np.vstack(list(losses.values()))).reshape(len(losses), -1).sum(axis=1)
    metric = {one: float(share) for one, share in zip(losses, shares, strict=True) if share}
    outcome = trials.run(metric, votes)
    shares = _shares(trials, outcome.losses)
    chosen = tuple(replace(v, share=float(share)) for v, share in zip(outcome.votes, shares, strict=True) if share)
    return metric, chosen, np.tensordot(shares, outcome.probabilities, 1)
