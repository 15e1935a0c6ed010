"""Groups that take many small tasks at once, so that no call is made for each.

The rows are padded to one stack. Every pair of a task then has a place in a stack of square tables, which holds the
distances on the way in and the pairs' weights on the way out.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import entr

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.linalg import symmetrise
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.groups.group import (
    NO_LISTING,
    ComparisonTask,
    Evidence,
    Features,
    HessianPart,
    Listing,
    Measure,
    SoftmaxTask,
    TaskGroup,
    blocks_of,
)

_LEAST_SCORE = -60.0  # smaller probabilities change nothing, and would turn into slow subnormal numbers


class _Stacked(TaskGroup):
    """⟨pull, M⟩, and a function of the distances."""

    _pulls: Floats
    _movements: Floats

    def __init__(self, tasks: Sequence[ComparisonTask | SoftmaxTask]) -> None:
        self._sizes = np.array([len(task.rows) for task in tasks])
        self._rows = np.zeros((len(tasks), self._sizes.max(), tasks[0].rows.shape[1]))
        for rows, task in zip(self._rows, tasks, strict=True):
            rows[: len(task.rows)] = task.rows
        self._weights = np.array([task.weight for task in tasks])
        self._zeros = np.zeros(len(tasks))
        self._tables = (len(tasks), *[self._rows.shape[1]] * 2)

    @abstractmethod
    def _move(self, distances: Floats) -> tuple[Floats, Floats]:
        """Each task's smoothed function, and its gradient in each distance."""

    @abstractmethod
    def _totals(self, distances: Floats) -> Floats:
        """The functions themselves."""

    @abstractmethod
    def _bend(self, changes: Floats) -> Floats:
        """How the gradients in the distances change with those."""

    def measure(self, metrics: Floats, thresholds: Floats) -> Measure:
        values, self._in_distances = self._move(_distances(self._rows @ metrics, self._rows))
        self._gradients = self._pulls + self._scatter(self._in_distances)
        return Measure(
            values + _inner(self._pulls, metrics), self._gradients, self._zeros, self._movements, self._zeros
        )

    def factor_jobs(self, factors: Floats) -> list[Callable[[], float]]:
        def job() -> float:
            embedded = self._rows @ factors
            pulled = self._pulls @ factors
            values, gradients = self._move(_distances(embedded, embedded))
            value = float(values.sum() + np.vdot(pulled, factors))
            factors[:] = pulled + self._rows.mT @ (_laplacians(gradients) @ embedded)
            return value

        return [job]

    def exact_values(self, metrics: Floats, thresholds: Floats) -> Floats:
        return self._totals(_distances(self._rows @ metrics, self._rows)) + _inner(self._pulls, metrics)

    def multiply(self, changes: Floats, in_thresholds: Floats) -> tuple[Floats, Floats]:
        images = self._scatter(self._bend(_distances(self._rows @ changes, self._rows)))
        return images.astype(changes.dtype, copy=False), self._zeros

    def costs(self) -> tuple[Floats, Floats]:
        _, n, d = self._rows.shape
        return self._zeros + 4.0 * n * d * (n + d) + tuning.ENTRY_COST * (n * n + d * d), self._zeros

    def _scatter(self, weights: Floats) -> Floats:
        """Σ weights · z zᵀ over each task's pairs."""
        return symmetrise(self._rows.mT @ (_laplacians(weights) @ self._rows))

    @cached_property
    def _spreads(self) -> Floats:
        return self._rows.mT @ self._rows / _each(np.maximum(self._sizes, 1))


class StackedComparisons(_Stacked):
    """The envelope of `HingeSum`, with every comparison listed. The tasks share one ramp."""

    _known_curved: tuple[Ints, sparse.csr_array, Floats] | None

    def __init__(self, tasks: Sequence[ComparisonTask]) -> None:
        super().__init__(tasks)
        self._pulls = _each(self._weights) * np.array([task.pull for task in tasks])
        self._pulled = self._weights * np.array([task.pulled for task in tasks])
        self._comparison_weights = self._weights * np.array([task.comparisons.weight for task in tasks])
        self._shape = shape = tasks[0].comparisons.shape
        self._width = float(shape.ramp or 0.0)
        self._cap = float(shape.largest_multiplier)
        pairs = zip(tasks, self._comparison_weights, strict=True)
        lists = [task.comparisons.listed() if weight else task.comparisons.join([]) for task, weight in pairs]
        self._task, triples, self._offsets = Listing.of_tasks([o.triples for o in lists], [o.offsets for o in lists])
        self._triples = triples.astype(np.int32)
        count = len(triples)
        self._masses = self._comparison_weights[self._task] * np.concatenate([listing.masses for listing in lists])
        self._counts = np.array([listing.count for listing in lists])
        #: Sums each task's comparisons, by their weights.
        self._by_task = sparse.csr_array((self._masses, (self._task, np.arange(count))), (len(tasks), count))
        places = np.ravel_multi_index((self._task[:, None], triples[:, :1], triples[:, 1:]), self._tables)
        signs = (triples[:, 1:] != triples[:, :1]) * np.array([1.0, -1.0])
        #: Takes the tables of distances to d(i, j) − d(i, l).
        self._differences = sparse.csr_array(
            (signs.ravel(), places.ravel(), 2 * np.arange(count + 1)), (count, np.prod(self._tables))
        )
        sizes = np.bincount(self._task, np.abs(self._offsets), len(tasks))
        self._units = np.where(sizes > 0, sizes / np.maximum(self._counts, 1), 1.0)
        self._largest_offsets = 2 * self._units
        np.maximum.at(self._largest_offsets, self._task, np.abs(self._offsets))
        self._old: Floats = np.zeros(count)
        self.set_penalty(1.0)

    def set_penalty(self, penalty: float) -> None:
        self._sigmas = penalty / self._units
        self._sigma = self._sigmas[self._task]

    def _move(self, distances: Floats) -> tuple[Floats, Floats]:
        residuals = self._residuals(distances)
        self._known_curved = None
        alpha = self._old + self._sigma * residuals
        if self._width:
            alpha /= 1 + self._sigma * self._width
        self._alpha = np.clip(alpha, 0.0, self._cap, out=alpha)
        self._movements = self._by_task @ np.square(alpha - self._old) / (2 * self._sigmas)
        values = self._lines_at(residuals) - self._movements
        return values, (self._differences.T @ (self._masses * alpha)).reshape(self._tables)

    def _totals(self, distances: Floats) -> Floats:
        return self._by_task @ self._shape.value(self._residuals(distances))

    def _bend(self, changes: Floats) -> Floats:
        _, differences, weights = self._curved
        return (differences.T @ (weights * (differences @ changes.ravel()))).reshape(self._tables)

    def curvatures(self) -> tuple[Floats, Floats]:
        _, differences, weights = self._curved
        pairs = (abs(differences).T @ weights).reshape(self._tables)
        extra = self._comparison_weights * self._curvatures * np.minimum(self._counts, self._rows.shape[2])
        totals = pairs.sum(axis=(1, 2)) + extra
        scatters = self._scatter(pairs) + _each(extra) * self._spreads
        return scatters * _each(np.sqrt(2 / np.where(totals > 0, totals, 1.0))), self._zeros

    def costs(self) -> tuple[Floats, Floats]:
        curved = np.bincount(self._task[self._curved[0]], minlength=len(self._zeros)).astype(np.float64)
        return super().costs()[0] + tuning.ENTRY_COST * curved, curved

    def scatters(self) -> tuple[Floats, Floats, Floats]:
        pulls = self._pulled > 0
        on_triplets = (self._triples[:, 1:] != self._triples[:, :1]).all()
        near = np.where(_each(pulls), self._pulls / _each(np.where(pulls, self._pulled, 1.0)), 2 * self._spreads)
        unpulled = 2 * tuning.TARGET_DISTANCE if on_triplets else 1.5 * self._units
        return near, np.where(pulls, tuning.TARGET_DISTANCE, unpulled), self._spreads

    def evidence(self) -> Evidence:
        constants = self._lines_at(self._offsets)
        weighted_multipliers = self._by_task @ self._alpha
        minorants = (
            constants,
            self._gradients,
            2 * weighted_multipliers + self._pulled,
            np.abs(constants) + weighted_multipliers * self._largest_offsets,
        )
        listing = Listing(self._task, self._triples, self._alpha)
        return Evidence(minorants, self._zeros, listing, self._masses * self._alpha, {})

    def blocks(self, kinds: Sequence[Features], coefficients: Floats) -> Iterator[HessianPart]:
        inside, _, weights = self._curved
        task = self._task[inside]
        triples = self._triples[inside]
        anchor, near, far = (self._rows[task, triples[:, end]] for end in range(3))
        factors = far - near, 2 * anchor - near - far, coefficients[task] * weights
        ends = np.searchsorted(task, np.arange(len(coefficients) + 1))
        for t in range(len(coefficients)):
            yield from blocks_of(kinds, t, *(factor[ends[t] : ends[t + 1]] for factor in factors))

    def update_multipliers(self) -> None:
        self._old = self._alpha

    def shift_multipliers(self) -> None:
        self._old = self._alpha

    def remember(self, listing: Listing) -> None:
        keys = self._keys(listing.task, listing.triples)
        wanted = self._keys(self._task, self._triples)
        order = np.argsort(keys)
        keys = np.append(keys[order], np.iinfo(np.int64).max)
        alpha = np.append(listing.alpha[order], 0.0)
        place = np.searchsorted(keys, wanted)
        self._old = np.where(keys[place] == wanted, alpha[place], 0.0)

    def _keys(self, task: Ints, triples: Ints) -> Ints:
        return np.ravel_multi_index((task, *triples.T), (*self._tables, self._tables[1]))

    def _residuals(self, distances: Floats) -> Floats:
        return self._differences @ distances.ravel() + self._offsets

    def _lines_at(self, residuals: Floats) -> Floats:
        """Each task's Σ α·r − f*(α)."""
        return self._by_task @ (self._alpha * (residuals - self._width / 2 * self._alpha if self._width else residuals))

    @property
    def _curvatures(self) -> Floats:
        return 1 / (1 / self._sigmas + self._width)

    @property
    def _curved(self) -> tuple[Ints, sparse.csr_array, Floats]:
        """The comparisons where the envelope is curved, their rows of `_differences`, and their curvatures."""
        if self._known_curved is None:
            inside = np.flatnonzero((self._alpha > 0) & (self._alpha < self._cap))
            weights = self._masses[inside] * self._curvatures[self._task[inside]]
            self._known_curved = inside, self._differences[inside], weights
        return self._known_curved


class StackedSoftmax(_Stacked):
    """The loss of `SoftmaxSum`. A row that is no anchor has no mass, and picks itself."""

    def __init__(self, tasks: Sequence[SoftmaxTask]) -> None:
        super().__init__(tasks)
        self._masses = np.zeros((*self._tables[:2], 1))
        mates = np.zeros(self._tables)
        self._may_pick = np.zeros(self._tables, bool) | np.eye(self._tables[1], dtype=bool)
        for t, (_, weight, sets) in enumerate(tasks):
            pairs = np.ix_(sets.anchors, sets.candidates)
            self._masses[t, sets.anchors, 0] = weight * sets.row_weights[sets.anchors]
            mates[t][pairs] = sets.mates(sets.anchors)
            self._may_pick[t][pairs] = True
            self._may_pick[t, sets.anchors, sets.anchors] = False
        self._pulls = self._scatter(self._masses * mates)
        self._movements = self._zeros
        shares = self._weights * np.array([len(task.sets.anchors) for task in tasks])
        self._shares = _each(np.where(shares > 0, shares, 1.0))

    def _move(self, distances: Floats) -> tuple[Floats, Floats]:
        values, self._picked = self._softmax(distances)
        return values, -self._masses * self._picked

    def _totals(self, distances: Floats) -> Floats:
        return self._softmax(distances)[0]

    def _bend(self, changes: Floats) -> Floats:
        return self._masses * self._picked * (changes - np.vecdot(self._picked, changes)[:, :, None])

    def curvatures(self) -> tuple[Floats, Floats]:
        return (0.01 * self._pulls - self._scatter(self._in_distances)) / np.sqrt(self._shares), self._zeros

    def scatters(self) -> tuple[Floats, Floats, Floats]:
        return self._pulls / self._shares, self._zeros + 2 * tuning.TARGET_DISTANCE, self._spreads

    def evidence(self) -> Evidence:
        entropies = (self._masses * entr(self._picked)).sum(axis=(1, 2))
        masses = self._masses.sum(axis=(1, 2))
        return Evidence(
            (entropies, self._gradients, 2 * masses, entropies + masses), self._zeros, NO_LISTING, np.empty(0), {}
        )

    def _softmax(self, distances: Floats) -> tuple[Floats, Floats]:
        """Each task's Σ mass · log Σ exp(−d), and the probabilities."""
        scores = np.where(self._may_pick, -distances, -np.inf)
        top = scores.max(axis=2, keepdims=True)
        picked = np.exp(np.maximum(scores - top, _LEAST_SCORE)) * self._may_pick
        totals = picked.sum(axis=2, keepdims=True)
        return (self._masses * (top + np.log(totals))).sum(axis=(1, 2)), picked / totals


def _distances(left: Floats, right: Floats) -> Floats:
    """(left_i − left_j) · (right_i − right_j) for each task's pairs."""
    products = left @ right.mT
    norms = np.diagonal(products, axis1=1, axis2=2)
    return norms[:, :, None] + norms[:, None] - 2 * products


def _laplacians(weights: Floats) -> Floats:
    """L with Xᵀ L X = Σ weights · z zᵀ."""
    laplacians = -(weights + weights.mT)
    diagonals = np.einsum("tii->ti", laplacians)
    diagonals[:] = 0.0
    diagonals[:] = -laplacians.sum(axis=2)
    return laplacians


def _inner(left: Floats, right: Floats) -> Floats:
    return np.einsum("tij,tij->t", left, right)


def _each(numbers: np.ndarray) -> np.ndarray:
    """A number for each task, to act on a stack of matrices."""
    return numbers[:, None, None]
