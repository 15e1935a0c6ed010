"""A shape summed over pairs or triplets, which may be far too many to list."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from mtml_convex.formulations.atoms.adjustments import Adjustments, entrywise, joined
from mtml_convex.formulations.atoms.metric_loss import MetricLoss
from mtml_convex.formulations.atoms.minorant import GRADIENT_ROUNDING, Minorant
from mtml_convex.formulations.data.comparison_sets import Comparisons, ListedComparisons
from mtml_convex.formulations.data.distances import Distances, TaskMinorant, scatter, spanning_pairs
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.maps.measurements import Measurements
from mtml_convex.formulations.metrics.base import Metric, Variable
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.rounding import ROUNDING
from mtml_convex.formulations.numerics.shapes import HINGE
from mtml_convex.formulations.term import Term

#: Some of a task's comparisons, with a multiplier for each in the shape's range.
WithMultipliers: TypeAlias = tuple[ListedComparisons, Floats]
#: An atom's minorants from its similar and from its dissimilar pairs take a pass over all, and hold at every point.
_OF_ONE_SIGN: WeakKeyDictionary["ComparisonSum", tuple[Tasks, Metric, list[Minorant]]] = WeakKeyDictionary()
_MOST_ADJUSTED = 5000  # multipliers of one task
_FAR = 4.0  # a multiple of the metric under which a shape with no floor is clearly less steep


@dataclass(frozen=True, eq=False)
class HingeMultipliers:
    """A multiplier for each listed comparison. Under the hinge loss it lies between 0 and the comparison's weight.

    Attributes:
        task: Each comparison's task, as a position in `Tasks.names`.
        rows: Table rows (i, j, l). A similar pair is (i, j, i) and a dissimilar one is (i, i, l).
        values: The multipliers.
        reference: If None, comparisons that are not listed have multiplier 0. Otherwise metrics of shape
            (T, d, d): those not listed take the loss's derivative under these, which for the hinge is the full weight
            if violated and else 0. This keeps the list short when most comparisons are violated. Under a local metric
            it is the values of the metric's variables, by name.

    Examples:
        >>> import mtml_convex as mc
        >>> result = mc.solve(mc.formulations.mt_lmnn(mc.datasets.stripe_tasks()[0]))
        >>> (triplets,) = (m for m in result.multipliers.values() if isinstance(m, mc.HingeMultipliers))
        >>> triplets.rows.shape[1], bool((triplets.values >= 0).all())
        (3, True)
    """

    task: Ints
    rows: Ints
    values: Floats
    reference: Any = None


class Pulls(NamedTuple):
    """Pairs, as positions in a task's rows, whose distances are simply added under these weights."""

    pairs: Ints
    weights: Floats


@dataclass(frozen=True, eq=False)
class ComparisonSum(MetricLoss):
    """For each task, the distances of the pulled pairs plus a shape summed over its comparisons.

    Attributes:
        sets: Each task's comparisons, with a variable threshold at 0. Their shape never decreases.
        threshold: The variable, one number a task, that similar pairs should stay under and the others over.
        on_pairs: Whether pairs are unordered, so that a local metric measures the mean of the two directions.
        row_parts: For each task, a label for each of its rows. If given, minorants leave out each comparison whose rows
            do not all have one label.
    """

    sets: tuple[Comparisons, ...]
    pulls: tuple[Pulls, ...]
    threshold: Variable | None = None
    on_pairs: bool = False
    row_parts: tuple[Ints, ...] | None = None

    @property
    def floor(self) -> float:  # type: ignore[override]
        return self.sets[0].shape.floor

    @property
    def has_plain_hinges(self) -> bool:
        return self.sets[0].shape == HINGE

    def comparison_count(self, index: int) -> int:
        return self.sets[index].count

    def comparisons_at(self, point: Point, index: int) -> Comparisons:
        """The set of the task at `index`, with the threshold at its value."""
        comparisons = self.sets[index]
        return comparisons if self.threshold is None else comparisons.shifted(float(point[self.threshold][index]))

    def distances(self, point: Point, index: int) -> Distances:
        return point.distances(index).unordered() if self.on_pairs else point.distances(index)

    def pull_matrix(self, tasks: Tasks, index: int) -> Floats:
        """C with ⟨C, M⟩ the weighted sum of the pulled pairs' distances."""
        pairs, weights = self.pulls[index]
        return scatter(tasks.centred(index), pairs[:, 0], pairs[:, 1], weights)

    def residuals_as_vector(self, point: Point, index: int, listed: ListedComparisons) -> Measurements:
        """The residuals of some comparisons, without a variable threshold. Only the point's metric is read."""
        i, j, l = listed.triples.T
        each = sparse.eye_array(listed.count, format="csr")
        return self._vector(
            point, index, np.append(i, i), np.append(j, l), sparse.hstack([each, -each]), listed.offsets
        )

    def pull_as_vector(self, point: Point, index: int) -> Measurements:
        """The weighted sum of the pulled pairs' distances, as a vector of one entry."""
        pairs, weights = self.pulls[index]
        return self._vector(point, index, pairs[:, 0], pairs[:, 1], weights[None], np.zeros(1))

    def _vector(
        self, point: Point, index: int, first: Ints, second: Ints, mixing: Any, offsets: Floats
    ) -> Measurements:
        mixing = sparse.csr_array(mixing)
        if self.on_pairs and point.metric.is_local:
            first, second = np.append(first, second), np.append(second, first)
            mixing = sparse.hstack([mixing, mixing], format="csr") / 2
        return self.distances_as_vector(point, index, first, second, mixing, offsets)

    def value(self, point: Point) -> Floats:
        losses = np.empty(len(self.sets))
        for index, (pairs, weights) in enumerate(self.pulls):
            distances = self.distances(point, index)
            losses[index] = weights @ distances.pairs(*pairs.T) + self.comparisons_at(point, index).total(distances)
        return losses

    def latex(self) -> str:
        pull = r"\text{pull}_t + " * any(len(pulls.pairs) for pulls in self.pulls)
        return rf"\Big( {pull}\sum_h m_h {self.sets[0].shape.latex('r_h')} \Big)"

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        return self.minorant_of(point, self.valid_multipliers(point, multiplier))

    def safe_minorant(self, point: Point) -> Minorant:
        """The pulled and the similar pairs alone. A shape with no floor takes a tangent further out instead."""
        if self.floor < 0:
            further = point.moved({name: _FAR * value for name, value in point.values.items()})
            return self.affine_minorant(further, None, point)
        has_similar = self.on_pairs and self.threshold is None
        return self.minorant_of(point, (similar_pairs(each) if has_similar else [] for each in self.sets))

    def minorant_of(self, point: Point, by_task: Iterable[Iterable[WithMultipliers]]) -> Minorant:
        """From valid multipliers of some of each task's comparisons."""
        tasks = point.tasks
        weights = self.weights(tasks)
        task_minorants = []
        local = Minorant()
        in_threshold, cancelled = np.zeros((2, len(tasks)))
        for index, chunks in enumerate(by_task):
            task_minorant = TaskMinorant(0.0, np.zeros((tasks.n_features,) * 2), 0.0, 0.0)
            of_task = Minorant()
            spent = 0.0
            budget = np.inf
            for chunk, alpha in (self._within_parts(index, *valid) for valid in chunks):
                if point.metric.is_local:
                    of_task += self._local_minorant(point, index, chunk, alpha)
                else:
                    task_minorant = task_minorant.plus(chunk.minorant(tasks.centred(index), alpha))
                spent += float(chunk.masses @ alpha)
                budget = chunk.shape.budget
                if self.threshold is not None:
                    in_threshold[index] -= chunk.weight * float((chunk.masses * alpha * chunk.signs).sum())
            share = min(budget / (spent * (1 + ROUNDING) + 1e-300), 1.0)
            in_threshold[index] *= share
            cancelled[index] = share * spent * self.sets[index].weight
            if point.metric.is_local:
                pull = Minorant.linear(self.pull_as_vector(point, index), np.ones(1), tasks)
                local += float(weights[index]) * (share * of_task + pull)
            else:
                pulled = TaskMinorant(0.0, self.pull_matrix(tasks, index), float(self.pulls[index].weights.sum()), 0.0)
                task_minorants.append(task_minorant.times(share).plus(pulled))
        in_metric = local if point.metric.is_local else self.of_task_minorants(point, task_minorants)
        if self.threshold is None:
            return in_metric
        name = self.threshold.name

        def threshold_part(factors: Floats) -> Minorant:
            sizes = np.abs(factors) * weights * cancelled * (ROUNDING / GRADIENT_ROUNDING)
            return Minorant(0.0, {name: factors * weights * in_threshold}, 0.0, {name: sizes}, threshold_part)

        return in_metric + threshold_part(np.ones(len(tasks)))

    def adjustments(
        self, minorant: Minorant, variables: Sequence[Variable], point: Point, multiplier: object, fixed: Point
    ) -> Adjustments | None:
        if self.floor < 0 or np.isfinite(self.sets[0].shape.budget):
            return super().adjustments(minorant, variables, point, multiplier, fixed)
        if self.threshold is not None and list(variables) == [self.threshold] and minorant.by_task is not None:
            return self._towards_one_sign(minorant, minorant.by_task, self.threshold, point)
        parts = []
        for index, chunks in enumerate(self.valid_multipliers(point, multiplier)):
            listed, alpha = zip(*chunks, strict=True)
            valid = self._within_parts(index, listed[0].join(listed), np.concatenate(alpha))
            parts.append(self._entrywise(point, index, *valid))
        return joined(parts)

    def _entrywise(self, point: Point, index: int, listed: ListedComparisons, alpha: Floats) -> Adjustments:
        """The multipliers that are furthest inside their range may move."""
        margins = np.minimum(alpha, listed.shape.largest_multiplier - alpha)
        chosen = np.argsort(-margins * listed.masses, kind="stable")[:_MOST_ADJUSTED]
        listed = listed.take(chosen)
        r = self.residuals_as_vector(point, index, listed)
        if self.threshold is not None:
            places = (np.arange(listed.count), np.full(listed.count, index))
            mixing = sparse.csr_array((-listed.signs, places), shape=(listed.count, len(point.tasks)))
            r = replace(r, scalars=((self.threshold, mixing),), shapes=(self.threshold.shape(point.tasks),))
        weights = self.weights(point.tasks)[index] * listed.weight * listed.masses
        interval = (0.0, listed.shape.largest_multiplier)
        return entrywise(r, weights, alpha[chosen], interval, listed.shape.conjugate, point.tasks)

    def _towards_one_sign(
        self, minorant: Minorant, start: Callable[[Floats], Minorant], threshold: Variable, point: Point
    ) -> Adjustments:
        """A task's minorant may move towards that of its similar pairs alone, or of its dissimilar pairs alone."""
        tasks = point.tasks
        known_tasks, known_metric, ends = _OF_ONE_SIGN.get(self, (None, None, []))
        if known_tasks is not tasks or known_metric is not point.metric:
            ends = [self.minorant_of(point, (_pairs_of_sign(each, sign) for each in self.sets)) for sign in (1, -1)]
            _OF_ONE_SIGN[self] = (tasks, point.metric, ends)

        def change(steps: Floats) -> Minorant:
            shares = steps.reshape(2, -1)
            parts = (end.by_task(share) + start(-share) for end, share in zip(ends, shares, strict=True) if end.by_task)
            return sum(parts, Minorant())

        rises = [end.gradients[threshold.name] - minorant.gradients[threshold.name] for end in ends]

        def jacobian(variable: Variable, directions: Floats | None) -> sparse.csr_array:
            if variable == threshold:
                return sparse.vstack([sparse.diags_array(rise) for rise in rises], format="csr")
            return sparse.csr_array((2 * len(tasks), point[variable].size if directions is None else len(directions)))

        return Adjustments(np.zeros(2 * len(tasks)), np.full(2 * len(tasks), 0.5), change, jacobian)

    def within(self, row_parts: Sequence[Ints]) -> "ComparisonSum":
        """The atom with `row_parts`. Leaving comparisons out gives a minorant only if none can be negative."""
        return self._with(row_parts=tuple(row_parts)) if self.floor >= 0 else self

    def measured_pairs(self, tasks: Tasks, index: int) -> tuple[Floats, Floats] | None:
        if self.row_parts is None:
            return super().measured_pairs(tasks, index)
        _, heads, labels = np.unique(self.row_parts[index], return_index=True, return_inverse=True)
        pairs = np.vstack([self.pulls[index].pairs, np.column_stack([heads[labels], np.arange(len(labels))])])
        return spanning_pairs(tasks.X[tasks.members[index].rows], *pairs.T)

    def _within_parts(self, index: int, listed: ListedComparisons, alpha: Floats) -> WithMultipliers:
        if self.row_parts is None:
            return listed, alpha
        labels = self.row_parts[index][listed.triples]
        is_within = (labels == labels[:, :1]).all(axis=1)
        return listed.take(is_within), alpha[is_within]

    def _local_minorant(self, point: Point, index: int, chunk: ListedComparisons, alpha: Floats) -> Minorant:
        masses = chunk.weight * chunk.masses
        conjugates = masses * np.where(masses > 0, chunk.shape.conjugate(alpha), 0.0)
        linear = Minorant.linear(self.residuals_as_vector(point, index, chunk), masses * alpha, point.tasks)
        return linear + Minorant(-float(conjugates.sum()), size=float(np.abs(conjugates).sum()))

    def valid_multipliers(self, point: Point, multiplier: object) -> Iterator[Iterator[WithMultipliers]]:
        """Any multipliers made dual feasible, task by task: first the listed ones, then those of the reference."""
        tasks = point.tasks
        given = self._checked(point, multiplier)
        order = np.argsort(given.task, kind="stable")
        ends = np.searchsorted(given.task[order], np.arange(len(tasks) + 1))
        for index, (task, weight) in enumerate(zip(tasks, self.weights(tasks), strict=True)):
            comparisons = self.sets[index]
            of_task = order[ends[index] : ends[index + 1]]
            position = np.full(len(tasks.X), -1)
            position[task.rows] = np.arange(len(task.rows))
            triples = position[given.rows[of_task]]
            inside = (triples >= 0).all(axis=1)
            listed = _valid_part(comparisons, triples[inside], given.values[of_task][inside] / (weight or np.inf))
            yield chain([listed], self._unlisted(point, index, listed[0], given.reference))

    def _unlisted(
        self, point: Point, index: int, listed: ListedComparisons, reference: Any
    ) -> Iterator[WithMultipliers]:
        comparisons = self.comparisons_at(point, index)
        if reference is None and comparisons.shape.floor >= 0:  # with no floor, a multiplier of 0 gives no bound
            return
        threshold = 0.0 if self.threshold is None else float(point[self.threshold][index])
        keys = np.append(comparisons.keys(listed.triples), np.iinfo(np.int64).max)
        distances = self._at_reference(point, index, reference)
        for chunk, residuals in comparisons.active(distances):
            active_keys = comparisons.keys(chunk.triples)
            new = keys[np.searchsorted(keys, active_keys)] != active_keys
            alpha = np.minimum(chunk.shape.multipliers(residuals, chunk.masses), chunk.shape.largest_multiplier)
            yield chunk.take(new).shifted(-threshold), alpha[new]

    def _at_reference(self, point: Point, index: int, reference: Any) -> Distances:
        if reference is None or isinstance(reference, Point):
            return self.distances(reference or point, index)
        return Distances.under(point.tasks.centred(index), reference[index]).in_context(point.context)

    def _checked(self, point: Point, given: object) -> HingeMultipliers:
        """The multiplier with its reference as a point, or as a stack of metrics."""
        tasks = point.tasks
        name = self.multiplier_name
        if given is None:
            return HingeMultipliers(np.empty(0, int), np.empty((0, 3), int), np.empty(0), point)
        if isinstance(given, np.ndarray) and self.on_pairs:
            given = self._from_derivatives(tasks, given)
        if not isinstance(given, HingeMultipliers):
            raise TypeError(f"{name} must be HingeMultipliers; got {type(given).__name__}.")
        rows = checks.row_numbers(f"{name}.rows", given.rows, len(tasks.X), 3)
        task = checks.row_numbers(f"{name}.task", np.reshape(given.task, (-1, 1)), len(tasks), 1)[:, 0]
        checks.finite_array(f"{name}.task", task, (len(rows),))
        values = checks.finite_array(f"{name}.values", given.values, (len(rows),))
        reference = given.reference
        if isinstance(reference, Mapping):
            reference = self.tangent_point(point, reference)
        elif reference is not None:
            reference = checks.finite_array(f"{name}.reference", reference, point.metrics.shape)
        return HingeMultipliers(task, rows, values, reference)

    def _from_derivatives(self, tasks: Tasks, derivatives: Floats) -> HingeMultipliers:
        """From the weighted loss's derivative in each pair's distance, with the tasks end to end."""
        lists = [comparisons.listed() for comparisons in self.sets]
        signs = np.concatenate([listed.signs for listed in lists])
        return HingeMultipliers(
            np.repeat(np.arange(len(lists)), [listed.count for listed in lists]),
            np.concatenate([task.rows[listed.triples] for task, listed in zip(tasks, lists, strict=True)]),
            signs * checks.finite_array(self.multiplier_name, derivatives, signs.shape),
        )


def comparison_sums(atoms: Mapping[str, Term]) -> dict[str, ComparisonSum]:
    return {name: atom for name, atom in atoms.items() if isinstance(atom, ComparisonSum)}


def similar_pairs(comparisons: Comparisons) -> Iterator[WithMultipliers]:
    """The similar pairs, each with a moderate multiplier. Their gradient is PSD."""
    return _pairs_of_sign(comparisons, 1)


def _pairs_of_sign(comparisons: Comparisons, sign: int) -> Iterator[WithMultipliers]:
    for chunk in comparisons.chunks():
        pairs = chunk.take(chunk.signs == sign)
        yield pairs, np.zeros(pairs.count) + pairs.shape.interior_multiplier


def _valid_part(comparisons: Comparisons, triples: Ints, values: Floats) -> WithMultipliers:
    """The multipliers with repeats merged, triples outside the set dropped, and each clipped to its range."""
    _, first, merged = np.unique(comparisons.keys(triples), return_index=True, return_inverse=True)
    listed = comparisons.look_up(triples[first])
    totals = np.bincount(merged, values, len(first))
    held = listed.masses * comparisons.weight > 0
    listed = listed.take(held)
    return listed, np.clip(totals[held] / (listed.masses * comparisons.weight), 0.0, listed.shape.largest_multiplier)
