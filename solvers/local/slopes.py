"""Each loss and its gradient for one task, whatever the metric is made of."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import singledispatch

import numpy as np
from scipy import sparse

from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.variables import Free
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.auxiliary import AuxiliaryLoss
from mtml_convex.formulations.terms.loss import HingeLoss
from mtml_convex.formulations.terms.mcml import MCMLLoss
from mtml_convex.formulations.terms.nca import NCALoss
from mtml_convex.formulations.terms.smooth_pairs import SmoothPairLoss
from mtml_convex.solvers.core.gradients import Slopes, add_slopes


@dataclass(frozen=True, eq=False)
class View:
    """What a loss sees of the task at `index`.

    `own` holds that task's values of the loss's variables. A hinge is rounded off between 0 and `smoothing`.
    """

    tasks: Tasks
    index: int
    distances: Distances
    own: Values
    smoothing: float = 0.0


@dataclass(eq=False)
class Slope:
    """A loss, and its smoothed form with that form's gradient.

    `rows` is the gradient in the embedded rows, and `own` that in the loss's own variables.
    """

    rows: Floats
    value: float = 0.0
    smoothed: float = 0.0
    own: Slopes = field(default_factory=dict)

    def add(self, value: float, smoothed: float | None = None) -> None:
        self.value += float(value)
        self.smoothed += float(value if smoothed is None else smoothed)

    def add_pairs(self, view: View, first: Ints, second: Ints, weights: Floats) -> None:
        """Add the gradient of Σ weights · d(first, second), which is twice a Laplacian times the rows."""
        points, n = view.distances.right, len(self.rows)
        acting = (weights != 0) & (first != second)
        first, second, weights = first[acting], second[acting], weights[acting]
        links = sparse.coo_array((weights, (first, second)), shape=(n, n))
        degrees = np.bincount(first, weights, n) + np.bincount(second, weights, n)
        self.rows += 2 * (degrees[:, None] * points - links @ points - links.T @ points)

    def add_block(self, view: View, first: Ints, second: Ints, weights: Floats) -> None:
        """As `add_pairs`, for a matrix of weights between distinct `first` and distinct `second`."""
        left, right = view.distances.right[first], view.distances.right[second]
        self.rows[first] += 2 * (weights.sum(axis=1)[:, None] * left - weights @ right)
        self.rows[second] += 2 * (weights.sum(axis=0)[:, None] * right - weights.T @ left)


def total_slope(losses: Iterable[tuple[float, Term]], view: View) -> Slope:
    """The sum of some losses, each with its weight."""
    total = _zero(view)
    for weight, term in losses:
        if weight:
            part = loss_slope(term, view)
            total.add(weight * part.value, weight * part.smoothed)
            total.rows += weight * part.rows
            total.own = add_slopes(total.own, part.own, weight)
    return total


def has_slope(term: Term) -> bool:
    return loss_slope.dispatch(type(term)) is not loss_slope.dispatch(Term)


@singledispatch
def loss_slope(term: Term, view: View) -> Slope:
    """One task's loss, without the term's weight."""
    raise NotImplementedError


@loss_slope.register
def _(term: HingeLoss, view: View) -> Slope:
    slope, hinges = _zero(view), term.hinges(view.tasks, view.index)
    pulled = term.pulled(view.tasks, view.index)
    if len(pulled):
        slope.add(view.distances.pairs(*pulled.T).sum())
        slope.add_pairs(view, pulled[:, 0], pulled[:, 1], np.ones(len(pulled)))
    threshold, in_threshold = getattr(term, "threshold", None), 0.0
    if isinstance(threshold, Free):
        hinges = hinges.shifted(float(view.own[threshold.name]))
    for violated, residuals in hinges.scan(view.distances):
        share = np.minimum(residuals / view.smoothing, 1.0) if view.smoothing else np.ones(len(residuals))
        weights = hinges.weight * share
        slope.add(hinges.weight * residuals.sum(), float(weights @ (residuals - view.smoothing * share / 2)))
        i, j, l = violated.triples.T
        # Many triplets in a row share their pair (i, j), so it is pulled once with their total weight.
        runs = np.flatnonzero(np.diff(i * hinges.size + j, prepend=-1))
        pulls = np.add.reduceat(weights, runs) if len(runs) else weights
        slope.add_pairs(view, np.concatenate([i[runs], i]), np.concatenate([j[runs], l]), np.append(pulls, -weights))
        in_threshold -= float(weights @ violated.signs)
    if isinstance(threshold, Free):
        slope.own[threshold.name] = np.array(in_threshold)
    return slope


@loss_slope.register
def _(term: SmoothPairLoss, view: View) -> Slope:
    slope = _zero(view)
    for first, second, squared, similar in term.measured(view.tasks.members[view.index], view.distances):
        slope.add(term.penalty(squared, similar).sum())
        slope.add_pairs(view, first, second, term.derivative(squared, similar))
    return slope


@loss_slope.register
def _(term: NCALoss, view: View) -> Slope:
    slope = _zero(view)
    for anchors, candidates, picked, right in term.chances(view.tasks, view.index, view.distances):
        slope.add(-right.sum())
        slope.add_block(view, anchors, candidates, right - picked * right.sum(axis=1, keepdims=True))
    return slope


@loss_slope.register
def _(term: MCMLLoss, view: View) -> Slope:
    slope, sets = _zero(view), term.neighbourhoods(view.tasks, view.index)
    for anchors in sets.blocks():
        block, mates = view.distances.block(anchors, sets.candidates), sets.mates(anchors)
        picked, log_totals = sets.softmax(anchors, block)
        slope.add(np.vdot(mates, block) + log_totals.sum())
        slope.add_block(view, anchors, sets.candidates, mates - picked)
    return slope


@loss_slope.register
def _(term: AuxiliaryLoss, view: View) -> Slope:
    embedded, head = view.distances.right, view.own[term.head.name]
    value, in_scores = term.cross_entropy(view.tasks, view.index, embedded, head)
    return Slope(in_scores @ head, value, value, {term.head.name: in_scores.T @ embedded})


def _zero(view: View) -> Slope:
    return Slope(np.zeros(view.distances.right.shape))
