"""Bounds for the terms of the single-task methods.

The multiplier of a `PairwiseLoss` is the weighted loss's slope in each pair's distance, with the tasks end to
end. That of `RowSparsity` has the shape of its variable, and rows no longer than the term's weight.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mtml_convex.formulations.data.distances import scatter
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.numerics.linalg import EPSILON, compose, diagonal_scale, symmetrise
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.log_det import BoundLoss, LogDet
from mtml_convex.formulations.terms.pairwise import PairwiseLoss
from mtml_convex.formulations.terms.row_sparsity import RowSparsity
from mtml_convex.formulations.terms.separation import BudgetedPSD, Separation
from mtml_convex.formulations.terms.worst_triplets import WorstTriplets
from mtml_convex.solvers.certificate.closers import Closer, closer, psd_reach
from mtml_convex.solvers.certificate.losses import LossMinorant, loss_minorant, safe_minorant
from mtml_convex.solvers.certificate.minorants import Minorant, minorant
from mtml_convex.solvers.core.gradients import Slopes
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.structure import as_stack, varying_terms

#: A direction with this share of the pairs' spread has none but for rounding.
_NO_SPREAD = 1e-13


def unbounded_because(problem: Problem) -> str | None:
    """In words, why the objective falls without limit, if that can be told from the data.

    A cone solver cannot tell: −√d falls more slowly than any line, so no ray certifies it.
    """
    terms, metric, tasks = varying_terms(problem).values(), problem.metric, problem.tasks
    if not isinstance(metric, BudgetedPSD) or metric.by_view or not all(isinstance(t, Separation) for t in terms):
        return None
    costs = metric.costs(tasks)
    for term in terms:
        for index in np.flatnonzero(term.weights(tasks)).tolist():
            assert isinstance(term, Separation)
            spread = scatter(tasks.centred(index), *term.pairs(tasks, index)[0].T)
            if np.isinf(_most_within_budget(spread, costs[index])):
                return (
                    f"In task {tasks.names[index]!r} the similar pairs do not span the dissimilar ones, so some "
                    "direction separates those at no cost. Add similar pairs, or use fewer features."
                )
    return None


@loss_minorant.register
def _(term: Separation, point: Point, multiplier: Any) -> LossMinorant:
    """−√d ≥ −g·d − 1/(4g) for any g > 0. Under a budget Σ g·d has a known most, and g a best scale."""
    costs = point.metric.costs(point.tasks) if isinstance(point.metric, BudgetedPSD) else None
    per_task = []
    for index, pairs, _similar, distances, given in _pairs_with_slopes(term, point, multiplier):
        g = -given if given is not None else 0.5 / np.sqrt(_positive(distances))
        g = _positive(g)
        gain, price = scatter(point.tasks.centred(index), pairs[:, 0], pairs[:, 1], g), float((0.25 / g).sum())
        if costs is None or not term.weights(point.tasks)[index]:
            per_task.append((-price, -gain))
        else:
            per_task.append((-2 * np.sqrt(price * _most_within_budget(gain, costs[index])), 0 * gain))
    return LossMinorant.collect(term, point, per_task)


@safe_minorant.register
def _(term: Separation, point: Point) -> LossMinorant:
    if isinstance(point.metric, BudgetedPSD):
        return loss_minorant(term, point, None)
    return safe_minorant.dispatch(object)(term, point)


@loss_minorant.register
def _(term: BoundLoss, point: Point, multiplier: Any) -> LossMinorant:
    """A pair's loss is at least log(1 − m) + m·d/bound, for 0 ≤ m < 1 if it is similar and m ≤ 0 if not."""
    per_task = []
    for index, pairs, similar, distances, given in _pairs_with_slopes(term, point, multiplier):
        bounds = term.targets(similar, index)
        m = given * bounds if given is not None else 1 - bounds / _positive(distances)
        m = np.where(similar, np.clip(m, 0.0, 1 - EPSILON), np.minimum(m, 0.0))
        slope = scatter(point.tasks.centred(index), pairs[:, 0], pairs[:, 1], m / bounds)
        per_task.append((float(np.log1p(-m).sum()), slope))
    return LossMinorant.collect(term, point, per_task)


@loss_minorant.register
def _(term: WorstTriplets, point: Point, multiplier: Any) -> LossMinorant:
    """That of the plain sum of the hinges, scaled until its multipliers add up to ⌈ηN⌉ at most."""
    weights = term.weights(point.tasks)
    counts = [term.hinges(point.tasks, index).count for index in range(len(weights))]
    whole = loss_minorant(term.triplets * (weights * counts), point, multiplier)
    allowed = weights * [term.counted(count) for count in counts]
    # Every offset is 1, so a task's constant is the sum of its multipliers.
    shares = np.divide(allowed, whole.constants, out=np.ones_like(allowed), where=whole.constants > allowed)
    return LossMinorant(shares * whole.constants, shares[:, None, None] * whole.slopes)


@minorant.register
def _(term: LogDet, problem: Problem, point: Point, multiplier: Any) -> Minorant:
    weights, whitener = term.weights(problem.tasks), term.whitener(problem.tasks)
    values, vectors = np.linalg.eigh(symmetrise(whitener @ as_stack(point[term.M]) @ whitener))
    values = np.maximum(values, np.sqrt(EPSILON))
    slopes = weights[:, None, None] * (whitener @ compose(1 - 1 / values, vectors) @ whitener)
    return Minorant(-float(weights @ np.log(values).sum(axis=1)), {term.M.name: slopes.reshape(point[term.M].shape)})


@closer.register
def _(term: LogDet, problem: Problem) -> Closer | None:
    return _LogDet(term, problem) if term.weights(problem.tasks).all() else None


class _LogDet(Closer):
    """The least of w·LogDet(M, P) + ⟨G, M⟩ is w·log det(I + P^½ G P^½/w)."""

    def __init__(self, term: LogDet, problem: Problem) -> None:
        super().__init__(problem, term.M)
        self._term = term

    def minimum(self, slopes: Slopes, point: Point, multipliers: Multipliers) -> float:
        weights, root = self._term.weights(point.tasks), np.linalg.inv(self._term.whitener(point.tasks))
        tilts = np.linalg.eigvalsh(symmetrise(root @ as_stack(slopes[self._term.M.name]) @ root)) / weights[:, None]
        return float(weights @ np.log1p(tilts).sum(axis=1)) if tilts.min() > -1 else -np.inf


@minorant.register
def _(term: RowSparsity, problem: Problem, point: Point, multiplier: Any) -> Minorant:
    return Minorant(0.0, {term.M.name: _row_slopes(term, problem, multiplier).reshape(point[term.M].shape)})


@closer.register(RowSparsity)
class _Rows(Closer):
    """The minimum is 0 if the slope plus a multiplier is PSD. The weight times I is one that always helps."""

    is_limited = True

    def __init__(self, term: RowSparsity, problem: Problem) -> None:
        super().__init__(problem, term.M)
        self._term, self._name = term, next(name for name, other in problem.terms.items() if other is term)

    def minimum(self, slopes: Slopes, point: Point, multipliers: Multipliers) -> float:
        return 0.0

    def reach(self, safe: Slopes, wanted: Slopes, multipliers: Multipliers) -> Floats:
        start, end = (as_stack(slopes[self._term.M.name]) for slopes in (safe, wanted))
        plain, given = (_row_slopes(self._term, self.problem, m) for m in (None, multipliers.get(self._name)))
        return psd_reach(start + plain, end + given)


def _row_slopes(term: RowSparsity, problem: Problem, multiplier: Any) -> Floats:
    """A stack of symmetric U with ⟨U, M⟩ at most the weighted term."""
    weights = term.weights(problem.tasks)[:, None, None]
    if multiplier is None:
        return weights * np.eye(problem.tasks.n_features)
    given = as_stack(checks.finite_array(f"multipliers[{term.name!r}]", multiplier, term.M.shape(problem.tasks)))
    lengths = np.linalg.norm(given, axis=-1, keepdims=True)
    return symmetrise(given * np.divide(weights, lengths, out=np.ones_like(lengths), where=lengths > weights))


def _pairs_with_slopes(
    term: PairwiseLoss, point: Point, multiplier: Any
) -> Iterator[tuple[int, Ints, Bools, Floats, Floats | None]]:
    """For each task: its position, pairs, their kinds and distances, and any given slopes less the weight."""
    listed = [term.pairs(point.tasks, index) for index in range(len(point.tasks))]
    ends = np.cumsum([len(pairs) for pairs, _ in listed])
    if multiplier is not None:
        multiplier = checks.finite_array(f"multipliers[{term.name!r}]", multiplier, (int(ends[-1]),))
    for index, ((pairs, similar), weight) in enumerate(zip(listed, term.weights(point.tasks), strict=True)):
        given = None if multiplier is None else multiplier[ends[index] - len(pairs) : ends[index]] / (weight or np.inf)
        yield index, pairs, similar, point.distances(index).pairs(*pairs.T), given


def _positive(numbers: Floats) -> Floats:
    top = numbers.max(initial=0.0)
    return np.maximum(numbers, EPSILON * top if top > 1e-100 else 1.0)


def _most_within_budget(gain: Floats, cost: Floats) -> float:
    """The most of ⟨gain, M⟩ over PSD M with ⟨cost, M⟩ ≤ 1, for PSD `gain` and `cost`."""
    if not gain.any():
        return 0.0
    balance = np.trace(cost) / np.trace(gain) or 1.0
    total = cost + balance * gain
    scale = diagonal_scale(total)
    values, vectors = np.linalg.eigh(total / scale)
    kept = values > _NO_SPREAD * values[-1]  # in the other directions the rows do not differ at all
    whiten = vectors[:, kept] / np.sqrt(values[kept])
    share = np.linalg.eigvalsh(whiten.T @ (cost / scale) @ whiten)[0]
    rounding = max(_NO_SPREAD, len(values) * EPSILON * values[-1] / values[kept][0])
    return np.inf if share <= rounding else float((1 - share) / share / balance)
