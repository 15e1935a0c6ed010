"""Losses on pairs or triplets: which comparisons, times which shape."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

import numpy as np

from mtml_convex.formulations.data.distances import Distances, Line, scatter
from mtml_convex.formulations.data.hinges import Hinges, ListedHinges
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.rounding import ROUNDING
from mtml_convex.formulations.numerics.shapes import HINGE, SHAPES, Shape
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.loss import Loss, Slope, View
from mtml_convex.formulations.terms.offers import Minorant

#: Some of a task's hinges, with a multiplier for each in the shape's range.
Priced: TypeAlias = tuple[ListedHinges, Floats]
_STEEPEST = 5e5  # rows that are close enough for such a slope give no direction to push in
_FAR = 4.0  # a multiple of the metric under which a shape with no floor is clearly less steep


@dataclass(frozen=True, eq=False)
class HingeMultipliers:
    """A multiplier, from 0 to the hinge's full weight, for each listed hinge.

    Attributes:
        task: Each hinge's task, as a position in `Tasks.names`.
        rows: Table rows (i, j, l). A similar pair is (i, j, i) and a dissimilar one is (i, i, l).
        values: The multipliers.
        reference: If None, hinges that are not listed have multiplier 0. Otherwise metrics of shape
            (T, d, d): those not listed take their slope under these: for the plain hinge, the full weight if
            violated and else 0. This keeps the list short when most hinges are violated.
    """

    task: Ints
    rows: Ints
    values: Floats
    reference: Floats | None = None


class ComparisonLoss(Loss):
    """For each task, the distances of some pulled pairs plus a set of hinges."""

    @abstractmethod
    def hinges(self, tasks: Tasks, index: int) -> Hinges:
        """The hinges of the task at `index`, without the term's weight and with a variable threshold at 0."""

    @property
    def threshold_variable(self) -> Variable | None:
        """The variable, one number a task, that similar pairs should stay under and the others over."""
        return None

    def hinges_at(self, point: Point, index: int) -> Hinges:
        hinges, threshold = self.hinges(point.tasks, index), self.threshold_variable
        return hinges if threshold is None else hinges.shifted(float(point[threshold][index]))

    def has_plain_hinges(self, tasks: Tasks) -> bool:
        return self.hinges(tasks, 0).shape == HINGE

    def pulled(self, tasks: Tasks, index: int) -> Ints:
        """The pairs, as positions in the task's rows, whose distances are simply added."""
        return np.empty((0, 2), dtype=np.int64)

    def pull_weights(self, tasks: Tasks, index: int, pulled: Ints) -> Floats:
        return np.ones(len(pulled))

    def pull_matrix(self, tasks: Tasks, index: int) -> Floats:
        """C with ⟨C, M⟩ the weighted sum of the pulled pairs' distances."""
        pulled = self.pulled(tasks, index)
        return scatter(tasks.centred(index), pulled[:, 0], pulled[:, 1], self.pull_weights(tasks, index, pulled))

    def comparison_count(self, tasks: Tasks, index: int) -> int:
        return self.hinges(tasks, index).count

    def value(self, point: Point) -> Floats:
        losses = np.empty(len(point.tasks))
        for index in range(len(losses)):
            distances, pulled = point.distances(index), self.pulled(point.tasks, index)
            pull = (self.pull_weights(point.tasks, index, pulled) * distances.pairs(*pulled.T)).sum()
            losses[index] = pull + self.hinges_at(point, index).total(distances)
        return losses

    def embedded_slope(self, view: View) -> Slope:
        slope, hinges = Slope.zero(view), self.hinges(view.tasks, view.index)
        if len(pulled := self.pulled(view.tasks, view.index)):
            weights = self.pull_weights(view.tasks, view.index, pulled)
            slope.add(float(weights @ view.distances.pairs(*pulled.T)))
            slope.add_pairs(view, pulled[:, 0], pulled[:, 1], weights)
        threshold, in_threshold = self.threshold_variable, 0.0
        if threshold is not None:
            hinges = hinges.shifted(float(view.own[threshold.name]))
        for chunk, residuals in hinges.active(view.distances):
            shape, masses = chunk.shape, chunk.masses
            smoothed = value = shape.total(residuals, masses)
            if view.smoothing and shape.has_kink:
                alpha = shape.smoothed(residuals, np.zeros(()), 1 / view.smoothing, masses)[0]
                smoothed = float((masses * alpha) @ (residuals - view.smoothing * alpha / 2))
            else:
                alpha = shape.multipliers(residuals, masses)
            slope.add(hinges.weight * value, hinges.weight * smoothed)
            weights = hinges.weight * masses * np.where(alpha < _STEEPEST, alpha, 0.0)
            i, j, l = chunk.triples.T
            # Many triplets in a row share their pair (i, j), so it is pulled once with their total weight.
            runs = np.flatnonzero(np.diff(i * hinges.size + j, prepend=-1))
            pulls = np.add.reduceat(weights, runs) if len(runs) else weights
            slope.add_pairs(view, np.append(i[runs], i), np.append(j[runs], l), np.append(pulls, -weights))
            in_threshold -= float(weights @ chunk.signs)
        if threshold is not None:
            slope.own[threshold.name] = np.array(in_threshold)
        return slope

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        return self.of_priced(point, self.valid_multipliers(point, multiplier))

    def safe_minorant(self, point: Point) -> Minorant:
        """The pulled pairs alone. A shape with no floor takes a tangent further out, where it is flatter."""
        if self.floor >= 0:
            return self.of_priced(point, [[]] * len(point.tasks))
        return self.affine_minorant(point.moved({n: _FAR * v for n, v in point.values.items()}), None, point)

    def of_priced(self, point: Point, by_task: Iterable[Iterable[Priced]]) -> Minorant:
        tasks, lines, in_threshold = point.tasks, [], np.zeros(len(point.tasks))
        for index, chunks in enumerate(by_task):
            line, spent, budget = Line(0.0, np.zeros((tasks.n_features,) * 2), 0.0, 0.0), 0.0, np.inf
            for chunk, alpha in chunks:
                line, budget = line.plus(chunk.line(tasks.centred(index), alpha)), chunk.shape.budget
                spent += float(chunk.masses @ alpha)
                in_threshold[index] -= chunk.weight * float((chunk.masses * alpha) @ chunk.signs)
            pulled = float(self.pull_weights(tasks, index, self.pulled(tasks, index)).sum())
            share = min(budget / (spent * (1 + ROUNDING) + 1e-300), 1.0)
            lines.append(line.times(share).plus(Line(0.0, self.pull_matrix(tasks, index), pulled, 0.0)))
        own = (
            {}
            if self.threshold_variable is None
            else self.threshold_variable.adjoint(self.weights(tasks) * in_threshold)
        )
        return self.of_lines(point, lines) + Minorant(0.0, own)

    def valid_multipliers(self, point: Point, multiplier: object) -> Iterator[Iterator[Priced]]:
        """Anybody's multipliers made valid, task by task: first the listed hinges, then those of the reference."""
        tasks, given = point.tasks, self._checked(point, multiplier)
        order = np.argsort(given.task, kind="stable")
        ends = np.searchsorted(given.task[order], np.arange(len(tasks) + 1))
        for index, (task, weight) in enumerate(zip(tasks, self.weights(tasks), strict=True)):
            hinges, own = self.hinges(tasks, index), order[ends[index] : ends[index + 1]]
            position = np.full(len(tasks.X), -1)
            position[task.rows] = np.arange(len(task.rows))
            triples = position[given.rows[own]]
            inside = (triples >= 0).all(axis=1)
            listed = _valid_part(hinges, triples[inside], given.values[own][inside] / (weight or np.inf))
            yield chain([listed], self._unlisted(point, index, listed[0], given.reference))

    def _unlisted(self, point: Point, index: int, listed: ListedHinges, reference: Floats | None) -> Iterator[Priced]:
        rows, hinges = point.tasks.centred(index), self.hinges_at(point, index)
        if reference is None and hinges.shape.floor >= 0:  # with no floor, a multiplier of 0 gives no bound
            return
        threshold = 0.0 if self.threshold_variable is None else float(point[self.threshold_variable][index])
        keys = np.append(hinges.keys(listed.triples), np.iinfo(np.int64).max)
        for chunk, residuals in hinges.active(
            Distances.under(rows, (point.metrics if reference is None else reference)[index])
        ):
            found = hinges.keys(chunk.triples)
            new = keys[np.searchsorted(keys, found)] != found
            alpha = np.minimum(chunk.shape.multipliers(residuals, chunk.masses), chunk.shape.most)
            yield chunk.take(new).shifted(-threshold), alpha[new]

    def _checked(self, point: Point, given: object) -> HingeMultipliers:
        tasks, name = point.tasks, self._multiplier_name
        if given is None:
            return HingeMultipliers(np.empty(0, int), np.empty((0, 3), int), np.empty(0), point.metrics)
        if not isinstance(given, HingeMultipliers):
            raise TypeError(f"{name} must be HingeMultipliers; got {type(given).__name__}.")
        rows = checks.row_numbers(f"{name}.rows", given.rows, len(tasks.X), 3)
        task = checks.row_numbers(f"{name}.task", np.reshape(given.task, (-1, 1)), len(tasks), 1)[:, 0]
        checks.finite_array(f"{name}.task", task, (len(rows),))
        reference = given.reference
        if reference is not None:
            reference = checks.finite_array(f"{name}.reference", reference, point.metrics.shape)
        return HingeMultipliers(
            task, rows, checks.finite_array(f"{name}.values", given.values, (len(rows),)), reference
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ShapedLoss(ComparisonLoss):
    """A loss whose hinge [r]₊ may be replaced.

    Attributes:
        shape: "hinge"; "squared" for [r]₊²; "huber" for [r]₊²/2w up to r = w and then r − w/2; or "logistic" for
            w·log(1 + e^{r/w}).
        width: The w of the last two.
    """

    shape: str = "hinge"
    width: float = 1.0

    def __post_init__(self) -> None:
        checks.choice("shape", self.shape, list(SHAPES))
        if checks.number("width", self.width, above=0) != 1 and self._shape == SHAPES[self.shape](1.0):
            raise ValueError(f"The shape {self.shape!r} has no width; got {self.width!r}. Use 'huber' or 'logistic'.")

    @property
    def _shape(self) -> Shape:
        return SHAPES[self.shape](float(self.width))

    def has_plain_hinges(self, tasks: Tasks) -> bool:
        return self._shape == HINGE


def comparison_losses(terms: Mapping[str, Term]) -> dict[str, ComparisonLoss]:
    return {name: term for name, term in terms.items() if isinstance(term, ComparisonLoss)}


def _valid_part(hinges: Hinges, triples: Ints, values: Floats) -> Priced:
    """Repeats merged, strangers to the set dropped, and each multiplier clipped to its range."""
    _, first, merged = np.unique(hinges.keys(triples), return_index=True, return_inverse=True)
    listed, totals = hinges.look_up(triples[first]), np.bincount(merged, values, len(first))
    held = listed.masses * hinges.weight > 0
    listed = listed.take(held)
    return listed, np.clip(totals[held] / (listed.masses * hinges.weight), 0.0, listed.shape.most)
