"""Affine functions of each task's metric that lie below the losses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
from scipy.special import entr

from mtml_convex.formulations.data.distances import Distances, scatter
from mtml_convex.formulations.data.hinges import Hinges, ListedHinges
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import diagonal_scale, symmetrise
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.loss import HingeLoss
from mtml_convex.formulations.terms.mcml import MCMLLoss, SoftNeighbours
from mtml_convex.formulations.terms.pairs import PairLoss
from mtml_convex.solvers.core.multipliers import HingeMultipliers

_FAR = 1e3  # a multiple of the whitening metric under which each softmax picks the nearest row


@dataclass(frozen=True, eq=False)
class LossMinorant:
    """constants[t] + ⟨slopes[t], M_t⟩ lies below task t's weighted loss for every PSD metric M_t."""

    constants: Floats
    slopes: Floats

    @classmethod
    def collect(cls, term: Term, point: Point, per_task: Sequence[tuple[float, Floats]]) -> "LossMinorant":
        """From each task's constant and slope without the term's weight."""
        weights = term.weights(point.tasks)
        constants, slopes = (np.array(part) for part in zip(*per_task, strict=True))
        return cls(weights * constants, weights[:, None, None] * slopes)

    def __add__(self, other: "LossMinorant") -> "LossMinorant":
        return LossMinorant(self.constants + other.constants, self.slopes + other.slopes)

    def towards(self, other: "LossMinorant", shares: Floats) -> "LossMinorant":
        """The mixture that takes these shares, one per task, from `other`."""
        constants = (1 - shares) * self.constants + shares * other.constants
        shares = shares[:, None, None]
        return LossMinorant(constants, (1 - shares) * self.slopes + shares * other.slopes)


@singledispatch
def loss_minorant(term: Term, point: Point, multiplier: Any) -> LossMinorant:
    """From the loss's multiplier, repaired if need be; without one, its tangent at `point`."""
    raise NotImplementedError


@singledispatch
def safe_minorant(term: Term, point: Point) -> LossMinorant:
    """A minorant whose slopes are PSD, and positive definite where the data allow."""
    d = point.tasks.n_features
    return LossMinorant.collect(term, point, [(term.floor, np.zeros((d, d)))] * len(point.tasks))


def is_loss(term: Term) -> bool:
    return loss_minorant.dispatch(type(term)) is not loss_minorant.dispatch(Term)


@loss_minorant.register
def _(term: HingeLoss, point: Point, multiplier: Any) -> LossMinorant:
    per_task = []
    for index, chunks in enumerate(weighted_hinges(term, point, multiplier)):
        constant, slope = _sum_hinges(point.tasks.centred(index), chunks)
        per_task.append((constant, slope + term.pull_matrix(point.tasks, index)))
    return LossMinorant.collect(term, point, per_task)


@safe_minorant.register
def _(term: HingeLoss, point: Point) -> LossMinorant:
    per_task = [(0.0, term.pull_matrix(point.tasks, index)) for index in range(len(point.tasks))]
    return LossMinorant.collect(term, point, per_task)


@safe_minorant.register
def _(term: PairLoss, point: Point) -> LossMinorant:
    per_task = []
    for index in range(len(point.tasks)):
        similar = (chunk.take(chunk.signs > 0) for chunk in term.hinges_at(point, index).chunks())
        per_task.append(_sum_hinges(point.tasks.centred(index), ((c, np.full(c.count, c.weight)) for c in similar)))
    return LossMinorant.collect(term, point, per_task)


WeightedHinges = Iterator[tuple[ListedHinges, Floats]]


def weighted_hinges(term: HingeLoss, point: Point, given: Any) -> Iterator[WeightedHinges]:
    """For each task, chunks of its hinges with valid multipliers that leave out the term's weight."""
    tasks = point.tasks
    given = _checked(term, point, given)
    order = np.argsort(given.task, kind="stable")
    ends = np.searchsorted(given.task[order], np.arange(len(tasks) + 1))
    for index, (task, weight) in enumerate(zip(tasks, term.weights(tasks), strict=True)):
        hinges, own = term.hinges_at(point, index), order[ends[index] : ends[index + 1]]
        position = np.full(len(tasks.X), -1)
        position[task.rows] = np.arange(len(task.rows))
        triples = position[given.rows[own]]
        inside = (triples >= 0).all(axis=1)
        listed = _valid_part(hinges, triples[inside], given.values[own][inside] / (weight or np.inf))
        reference = None if given.reference is None else Distances.under(tasks.centred(index), given.reference[index])
        yield _with_unlisted(hinges, *listed, reference)


def _checked(term: Term, point: Point, given: Any) -> HingeMultipliers:
    if given is None:
        return HingeMultipliers(np.empty(0, int), np.empty((0, 3), int), np.empty(0), point.metrics)
    name = f"multipliers[{term.name!r}]"
    if not isinstance(given, HingeMultipliers):
        raise TypeError(f"{name} must be HingeMultipliers; got {type(given).__name__}.")
    rows = checks.row_numbers(f"{name}.rows", given.rows, len(point.tasks.X), 3)
    task = checks.row_numbers(f"{name}.task", np.reshape(given.task, (-1, 1)), len(point.tasks), 1)[:, 0]
    checks.finite_array(f"{name}.task", task, (len(rows),))
    reference = given.reference
    if reference is not None:
        reference = checks.finite_array(f"{name}.reference", reference, point.metrics.shape)
    return HingeMultipliers(task, rows, checks.finite_array(f"{name}.values", given.values, (len(rows),)), reference)


def _valid_part(hinges: Hinges, triples: Any, values: Floats) -> tuple[ListedHinges, Floats]:
    """Repeats merged, strangers to the set dropped, and each multiplier clipped to its range."""
    _, first, merged = np.unique(hinges.keys(triples), return_index=True, return_inverse=True)
    offsets, counts = hinges.look_up(triples[first])
    totals = np.clip(np.bincount(merged, values, len(first)).astype(np.float64), 0.0, counts * hinges.weight)
    return hinges.subset(triples[first], offsets), totals


def _with_unlisted(hinges: Hinges, listed: ListedHinges, values: Floats, reference: Distances | None) -> WeightedHinges:
    yield listed, values
    if reference is not None:
        keys = np.append(hinges.keys(listed.triples), np.iinfo(np.int64).max)
        for violated, _ in hinges.scan(reference):
            found = hinges.keys(violated.triples)
            unlisted = violated.take(keys[np.searchsorted(keys, found)] != found)
            yield unlisted, np.full(unlisted.count, hinges.weight)


def _sum_hinges(rows: Floats, chunks: WeightedHinges) -> tuple[float, Floats]:
    constant, slope = 0.0, np.zeros((rows.shape[1], rows.shape[1]))
    for hinges, values in chunks:
        i, j, l = hinges.triples.T
        constant += float(values @ hinges.offsets)
        slope += scatter(rows, np.concatenate([i, i]), np.concatenate([j, l]), np.concatenate([values, -values]))
    return constant, slope


@loss_minorant.register
def _(term: MCMLLoss, point: Point, multiplier: Any) -> LossMinorant:
    tasks, metrics = point.tasks, point.metrics
    if multiplier is not None:
        metrics = checks.finite_array(f"multipliers[{term.name!r}]", multiplier, metrics.shape)
    per_task = [_softmax_tangent(term.neighbourhoods(tasks, t), tasks.centred(t), m) for t, m in enumerate(metrics)]
    return LossMinorant.collect(term, point, per_task)


@safe_minorant.register
def _(term: MCMLLoss, point: Point) -> LossMinorant:
    per_task = []
    for index in range(len(point.tasks)):
        sets, rows = term.neighbourhoods(point.tasks, index), point.tasks.centred(index)
        spread = rows.T @ rows / len(rows)
        scale = diagonal_scale(spread)
        constant, slope = _softmax_tangent(sets, rows, _FAR * np.linalg.pinv(spread / scale, 1e-10, True) / scale)
        if np.linalg.eigvalsh(slope / scale)[0] < 0:  # each softmax equal to the class-mates' weights gives no slope
            constant, slope = sum(float(entr(sets.mates(anchors)).sum()) for anchors in sets.blocks()), 0 * slope
        per_task.append((constant, slope))
    return LossMinorant.collect(term, point, per_task)


def _softmax_tangent(sets: SoftNeighbours, rows: Floats, metric: Floats) -> tuple[float, Floats]:
    """log Σ exp(−d) ≥ entropy(p) − p·d for any probabilities p; take those of `metric`."""
    distances, candidates = Distances.under(rows, metric), rows[sets.candidates]
    entropy, slope = 0.0, np.zeros_like(metric)
    for anchors in sets.blocks():
        p, _ = sets.softmax(anchors, distances.block(anchors, sets.candidates))
        weights = sets.mates(anchors) - p  # each row adds up to 0
        entropy += float(entr(p).sum())
        slope += (candidates.T * weights.sum(axis=0)) @ candidates - 2 * rows[anchors].T @ (weights @ candidates)
    return entropy, symmetrise(slope)
