"""Chooses the scaling, the metric and the nearest-neighbour rule.

With few rows, the candidate that is best on the folds is often not the best. So each choice is an average, in which a
candidate counts by how plausibly it is the best.
"""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mtml_convex._auto import candidates, local
from mtml_convex._auto.budget import Budget
from mtml_convex._auto.candidates import (
    CONVEX,
    COVARIANCES,
    DISCRIMINANTS,
    EUCLIDEAN,
    PENALTIES,
    POOLED,
    Candidate,
    Covariance,
    Sparse,
)
from mtml_convex._auto.classifying import Classifying
from mtml_convex._auto.metrics import Step, steps_of
from mtml_convex._auto.rules import Local, Rule
from mtml_convex._auto.trials import Outcome, Trials
from mtml_convex._estimators.neighbour_rules import NeighbourRule
from mtml_convex.formulations.errors import quiet
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.core.solution import Status

_FOLD_TOL = 1e-2
#: A metric or a rule this many standard errors behind the best counts e^-½ as much. Below the least, it is dropped.
_PLAUSIBLE_METRIC = 1.5
_PLAUSIBLE_RULE = 1.0
_LEAST_SHARE = 0.05
#: One task's regressions cannot be cut short, so they are begun only with time for this many runs of the quick rules.
_SLOW_RULE_RUNS = 4


@dataclass(frozen=True, eq=False)
class Blend:
    """An average metric, the average of the rules under it, and a classifier's held-out probabilities."""

    metric: dict[Candidate, float]
    rules: tuple[Rule, ...]
    probabilities: Floats


@dataclass(eq=False)
class Search:
    """Scores the candidates, the cheapest first, for as long as the budget allows.

    Attributes:
        solving: Arguments of `solve`.
        run_seconds: About how long it takes to score one candidate.
        unfinished: Whether a candidate was left out because a fold's fit was not certified.
    """

    trials: Trials
    rules: Sequence[Rule]
    budget: Budget
    solving: Mapping[str, Any]
    run_seconds: float = 0.0
    unfinished: bool = False
    outcomes: dict[Candidate, Outcome] = field(default_factory=dict)

    def explore(self, families: Collection[str]) -> None:
        has_several = len(self.trials.metrics[0].tasks) > 1
        has_task_matrices = self.trials.metrics[0].has_task_matrices
        covariances = [one for one in COVARIANCES if one.pooling == 1 or (has_several and has_task_matrices)]
        covariances = sorted(covariances, key=lambda one: one != POOLED) if "covariance" in families else []
        convex = CONVEX if "convex" in families else ()
        discriminants = DISCRIMINANTS if covariances and not self.rules else ()
        self.score([*[EUCLIDEAN] * ("euclidean" in families), *discriminants, *covariances])
        penalty = self._try_columns(covariances) if "diagonal" in families else None
        self.score(convex if penalty is None else [Sparse(penalty, one) for one in convex])
        if not self.outcomes:
            self.score([EUCLIDEAN])

    def score(self, untried: Iterable[Candidate]) -> None:
        """Score candidates in order, until one cannot be fitted or there is no time. The first of all is scored."""
        for candidate in untried:
            if self.outcomes and not self.budget.allows(self.run_seconds):
                return
            if not self.prepare(candidate):
                return
            started = time.perf_counter()
            self.outcomes[candidate] = self.trials.run({candidate: 1.0}, self.quick_rules)
            self.run_seconds = time.perf_counter() - started

    def prepare(self, candidate: Candidate) -> bool:
        """Make a candidate's convex fits in each fold, and say whether all were certified in time."""
        return all(self._fit(step) for step in steps_of(candidate))

    def _fit(self, step: Step) -> bool:
        for done, metrics in enumerate(self.trials.metrics):
            if step in metrics.fits:
                continue
            if not metrics.can_learn or (solving := self._fold_solving(done)) is None:
                return False
            started = time.perf_counter()
            with quiet():
                metrics.learn(step, metrics.latest(step), **solving)
            if metrics.fits[step].status is not Status.OPTIMAL:
                del metrics.fits[step]
                self.unfinished = True
                return False
            if not done:  # the fit on all rows will take about as long
                self.budget.reserve += time.perf_counter() - started
        return True

    def _fit_local(self, metric: Mapping[Candidate, float]) -> list[Result]:
        """Each fold's matrices for the classes, or nothing unless all were certified in time."""
        fits: list[Result] = []
        for metrics in self.trials.metrics:
            if not metrics.can_learn or (solving := self._fold_solving(len(fits))) is None:
                return []
            with quiet():
                fits.append(candidates.fit_convex(local.problem(metrics.tasks, metrics.blend(metric)), **solving))
            if fits[-1].status is not Status.OPTIMAL:
                self.unfinished = True
                return []
        return fits

    def _fold_solving(self, done: int) -> dict[str, Any] | None:
        """The solver's arguments after so many folds, if there is time. The final fit is left two folds' worth."""
        if not self.budget.allows(2 * self.run_seconds):
            return None
        limit = self.budget.limit(1 / (len(self.trials.metrics) - done + 2))
        return {**self.solving, "tol": _FOLD_TOL, "time_limit": limit}

    def blend(self, alone: bool = False) -> Blend | None:
        """The blend of all that was scored; or if `alone`, of what uses no other task's rows, if there is any."""
        places = [place for place, rule in enumerate(self.quick_rules) if not (alone and rule.borrow)]
        rules = [rule for rule in self.rules if not (alone and (rule.borrow or isinstance(rule, Local)))]
        outcomes = {one: outcome for one, outcome in self.outcomes.items() if not (alone and one.shares)}
        if not outcomes or (self.rules and not rules):
            return None
        losses = np.vstack([outcome.losses[places or slice(None)] for outcome in outcomes.values()])
        shares = _plausibilities(self.trials, losses, _PLAUSIBLE_METRIC).reshape(len(outcomes), -1).sum(axis=1)
        return self.blend_rules({one: float(s) for one, s in zip(outcomes, shares, strict=True) if s}, rules)

    def blend_rules(self, metric: dict[Candidate, float], rules: Sequence[Rule]) -> Blend:
        """Score the rules under one metric, and average them. The slower ones are left out if time is short."""
        if not isinstance(self.trials, Classifying):
            return Blend(metric, (), np.empty(0))
        local_fits = self._fit_local(metric) if any(isinstance(rule, Local) for rule in rules) else []
        rules = [rule for rule in rules if local_fits or not isinstance(rule, Local)]
        outcome = None
        has_slow_rules = not all(isinstance(rule, NeighbourRule) for rule in rules)
        if has_slow_rules and self.budget.allows(_SLOW_RULE_RUNS * self.run_seconds):
            outcome = self.trials.run_in_time(metric, rules, self.budget, local_fits)
        outcome = outcome or self._quick_outcome(metric, quick_rules_for(rules))
        shares = _plausibilities(self.trials, outcome.losses, _PLAUSIBLE_RULE)
        # Local rules have many parameters, so they stay only if one is best.
        if not isinstance(outcome.rules[int(np.argmax(shares))], Local):
            shares *= [not isinstance(rule, Local) for rule in outcome.rules]
            shares /= shares.sum()
        chosen = tuple(replace(one, share=float(s)) for one, s in zip(outcome.rules, shares, strict=True) if s)
        return Blend(metric, chosen, np.tensordot(shares, outcome.probabilities, 1))

    def _quick_outcome(self, metric: Mapping[Candidate, float], rules: Sequence[NeighbourRule]) -> Outcome:
        """That of some of the quick rules. A lone candidate, as when time was short, has been scored already."""
        known = self.outcomes.get(next(iter(metric))) if len(metric) == 1 else None
        if known is None:
            return self.trials.run(metric, rules)
        places = [self.quick_rules.index(rule) for rule in rules]
        return Outcome(known.losses[places], [known.rules[place] for place in places], known.probabilities[places])

    @property
    def quick_rules(self) -> list[NeighbourRule]:
        return quick_rules_for(self.rules)

    def _try_columns(self, covariances: Sequence[Covariance]) -> float | None:
        """Score the sparse candidates. If dropping columns is better than keeping all, give the best penalty."""
        inners = [EUCLIDEAN, *covariances[:1]]
        self.score(Sparse(penalty, inner) for penalty in PENALTIES for inner in inners)
        least = {one: np.min(outcome.losses @ self.trials.average.weights) for one, outcome in self.outcomes.items()}
        best = min(least, key=least.__getitem__, default=None)
        if not isinstance(best, Sparse):
            return None
        self.score(Sparse(best.penalty, inner) for inner in covariances[1:])
        return best.penalty


def _plausibilities(trials: Trials, losses: Floats, plausible: float) -> Floats:
    """A share for each line of losses, by how few standard errors it is behind the best."""
    best = trials.best(losses)
    behind = np.array([trials.standard_errors_behind(one, best) for one in losses])
    shares = np.exp(-0.5 * np.minimum(behind / plausible, 10) ** 2)
    shares[shares < _LEAST_SHARE] = 0
    return shares / shares.sum()


def quick_rules_for(rules: Sequence[Rule]) -> list[NeighbourRule]:
    """The quick rules, by which the metrics are scored. Where all are regressions, soft rules stand in for them."""
    quick = [rule for rule in rules if isinstance(rule, NeighbourRule)]
    return quick or [NeighbourRule(rule.width, rule.borrow, rule.aligned) for rule in rules]
