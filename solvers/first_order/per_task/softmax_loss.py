"""One task's MCML loss, which is smooth as it stands."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from mtml_convex.formulations.data.distances import Distances, TaskMinorant
from mtml_convex.formulations.data.soft_neighbours import SoftNeighbours
from mtml_convex.formulations.numerics.arrays import Floats, Ints, row_blocks
from mtml_convex.formulations.numerics.linalg import symmetrise
from mtml_convex.solvers.first_order.kernels import compiled
from mtml_convex.solvers.first_order.per_task.geometry import Geometry
from mtml_convex.solvers.first_order.per_task.task_loss import TaskLoss, sample_of
from mtml_convex.solvers.first_order.simd import add_row

_KEPT_ENTRIES = 1 << 22  # with more pairs than this, the probabilities are recomputed block by block
_FACTORED_ENTRIES = 1 << 24  # on factors all pairs are held at once, as their symmetry halves the products
_CACHED_ENTRIES = 1 << 16
_TILE = 192
_HIDDEN = 1e30  # a distance that keeps a row out of every softmax
_LEAST_SCORE = -60.0  # smaller probabilities change nothing, and would turn into slow subnormal numbers


class SoftmaxSum(TaskLoss):
    """⟨pull, M⟩ + Σ_i log Σ_l exp(−d(i, l)), times `weight`."""

    metric: Floats = np.empty(0)

    def __init__(self, geometry: Geometry, weight: float, sets: SoftNeighbours) -> None:
        super().__init__(geometry, weight)
        rows = geometry.rows
        self._sets = sets
        self._candidates = rows[sets.candidates]
        self._pull = np.zeros((rows.shape[1],) * 2)
        for anchors in sets.blocks():
            self._pull += self._scatter(anchors, sets.mates(anchors))
        self.extent = np.abs(rows).max(axis=0, initial=0.0)
        pairs = len(sets.anchors) * len(sets.candidates)
        self._keeps = pairs <= _KEPT_ENTRIES
        self.takes_factors = len(rows) ** 2 <= min(_FACTORED_ENTRIES, 4 * pairs)
        self._cast: dict[np.dtype, Floats] = {}

    def evaluate(self, metric: Floats) -> float:
        self.metric = metric
        self._kept = []
        self._pushed = np.zeros_like(metric)
        total = 0.0
        for anchors, p, logs in self._softmax(metric):
            self._pushed += self._scatter(anchors, p)
            total += logs
            if self._keeps:
                self._kept.append((anchors, p, logs))
        self.gradient = self.weight * (self._pull - self._pushed)
        self.constant = self.weight * (total + float(np.vdot(self._pushed, metric)))
        self._value = self.weight * (total + float(np.vdot(self._pull, metric)))
        return self._value

    def evaluate_factor(self, factor: Floats) -> float:
        if factor.dtype not in self._cast:
            self._cast[factor.dtype] = self.rows.astype(factor.dtype, copy=False)
        rows = self._cast[factor.dtype]
        masses, shares, codes, candidate_codes, hidden = self._roles
        embedded = rows @ factor
        links = embedded @ embedded.T
        total = 0.0
        halves = links.diagonal() / 2 + hidden.astype(factor.dtype)
        np.fill_diagonal(links, -_HIDDEN)
        degrees = np.zeros((1, len(rows)), factor.dtype)
        # Each row of the products is overwritten with that anchor's gradients in its distances, negated.
        for part in row_blocks(len(rows), len(rows), _CACHED_ENTRIES):
            self.geometry.context.checkpoint()
            scores = links[part]
            scores -= halves
            roles = (part.start, shares, codes, candidate_codes)
            total -= _shift_scores(scores, scores.max(axis=1), *roles)
            total += _to_gradients(np.exp(scores, out=scores), masses, *roles, degrees)
        in_rows = _plus_transpose(links) @ embedded
        in_rows -= degrees.T * embedded
        in_rows *= self.weight
        np.matmul(rows.T, in_rows, out=factor)
        return self.weight * total

    @cached_property
    def _roles(self) -> tuple[Floats, Floats, Ints, Ints, Floats]:
        """For each row: as an anchor, its weight, each class-mate's share of that, and its class; as a candidate, its
        class, and a distance that is added to hide a row that is no candidate.
        """
        sets = self._sets
        n = len(self.rows)
        masses = np.zeros(n)
        shares = np.zeros(n)
        codes = np.full(n, -2, np.int32)
        hidden = np.full(n, _HIDDEN)
        codes[sets.candidates] = sets.codes[sets.candidates]
        hidden[sets.candidates] = 0.0
        anchor_codes = sets.codes[sets.anchors]
        mates = np.bincount(codes[sets.candidates])[anchor_codes] - (codes[sets.anchors] == anchor_codes)
        masses[sets.anchors] = sets.row_weights[sets.anchors]
        shares[sets.anchors] = masses[sets.anchors] / mates
        return masses, shares, sets.codes.astype(np.int32), codes, hidden

    @property
    def minorant(self) -> TaskMinorant:
        """The entropy was found as a difference, of numbers as large as the distances."""
        sizes = self.weight * self._sets.minorant(0.0, self.gradient).multiplier_sum
        reach = float(self.extent @ np.abs(self.metric) @ self.extent)
        return TaskMinorant(self.constant, self.gradient, sizes, abs(self.constant) + sizes * (1 + reach))

    def exact_value(self, metric: Floats) -> float:
        if np.array_equal(metric, self.metric):
            return self._value
        return self.weight * (sum(logs for _, _, logs in self._softmax(metric)) + float(np.vdot(self._pull, metric)))

    def estimated_value(self, metric: Floats) -> float:
        sample = self._sample
        total = sum(loss for _, loss, _ in sample.measured(Distances.under(self.rows, metric)))
        return self.weight * total * len(self._sets.anchors) / max(len(sample.anchors), 1)

    @cached_property
    def _sample(self) -> SoftNeighbours:
        return replace(self._sets, anchors=sample_of(self._sets.anchors))

    def product(self, dtype: type) -> Callable[[Floats], Floats]:
        candidates: Floats = self._candidates.astype(dtype, copy=False)

        def cast(blocks: Iterator[tuple[Ints, Floats, float]]) -> Iterator[list[Floats]]:
            for some_anchors, p, _ in blocks:
                yield [
                    part.astype(dtype, copy=False)
                    for part in (self.rows[some_anchors], p, self._sets.row_weights[some_anchors])
                ]

        kept = list(cast(iter(self._kept)))

        def apply(direction: Floats) -> Floats:
            mapped = candidates @ direction
            norms = np.einsum("ij,ij->i", mapped, candidates)
            total = np.zeros_like(direction)
            for anchors, p, masses in kept if self._keeps else cast(self._softmax(self.metric)):
                change = (-2 * anchors) @ mapped.T
                change += norms
                change -= np.einsum("ij,ij->i", p, change)[:, None]
                change *= p  # each row adds up to 0, so the anchors' own squares drop out
                total += candidates.T @ (
                    (masses @ change)[:, None] * candidates - 2 * (change.T @ (masses[:, None] * anchors))
                )
            return (total + total.T) * (self.weight / 2)

        return apply

    def root_curvature(self) -> Floats:
        return (self._pushed + 0.01 * self._pull) * np.sqrt(self.weight / max(len(self._sets.anchors), 1))

    def near_scatter(self) -> tuple[Floats, float]:
        return self._pull / max(len(self._sets.anchors), 1), 4.0

    def product_cost(self) -> float:
        n, d = self._candidates.shape
        anchors = len(self._sets.anchors)
        return 4.0 * n * d * d + n * anchors * (4.0 * d + 100) + 1e6

    def _softmax(self, metric: Floats) -> Iterator[tuple[Ints, Floats, float]]:
        mapped = self._candidates @ metric
        norms = np.einsum("ij,ij->i", mapped, self._candidates)
        candidates = self._sets.candidates
        for anchors in self._sets.blocks():
            self.geometry.context.checkpoint()
            anchor_rows = self.rows[anchors]
            scores = (2 * anchor_rows) @ mapped.T
            scores -= norms
            place = np.minimum(np.searchsorted(candidates, anchors), len(candidates) - 1)
            itself = np.flatnonzero(candidates[place] == anchors)
            scores[itself, place[itself]] = -np.inf
            top = scores.max(axis=1, keepdims=True)
            scores -= top
            p = np.exp(np.maximum(scores, _LEAST_SCORE, out=scores), out=scores)
            p[itself, place[itself]] = 0.0
            totals = p.sum(axis=1, keepdims=True)
            p /= totals
            logs = (top + np.log(totals))[:, 0] - np.vecdot(anchor_rows @ metric, anchor_rows)
            yield anchors, p, float(self._sets.row_weights[anchors] @ logs)

    def _scatter(self, anchors: Ints, weights: Floats) -> Floats:
        """Σ weights · z zᵀ, for weights whose rows add up to 1, each row by its anchor's weight."""
        anchor_rows = self.rows[anchors]
        candidates = self._candidates
        masses = self._sets.row_weights[anchors]
        return symmetrise(
            (anchor_rows.T * masses) @ (anchor_rows - 2 * (weights @ candidates))
            + (candidates.T * (masses @ weights)) @ candidates
        )


@compiled
def _shift_scores(
    scores: Floats, tops: Floats, first: int, shares: Floats, codes: Ints, candidate_codes: Ints
) -> float:
    """Turn half scores into whole ones whose largest is 0, and add up the class-mates' by their shares."""
    number = scores.dtype.type
    pulled = 0.0
    for a in range(scores.shape[0]):
        i = first + a
        top = scores[a, i] = tops[a]  # so that the anchor adds nothing as its own mate
        code = codes[i]
        of_mates = number(0)
        for c in range(scores.shape[1]):
            score = number(2) * (scores[a, c] - top)
            of_mates += score if candidate_codes[c] == code else number(0)
            scores[a, c] = number(_LEAST_SCORE) if score < number(_LEAST_SCORE) else score
        scores[a, i] = _LEAST_SCORE
        pulled += shares[i] * of_mates
    return pulled


@compiled
def _to_gradients(
    powers: Floats, masses: Floats, first: int, shares: Floats, codes: Ints, candidate_codes: Ints, degrees: Floats
) -> float:
    """Turn exponentials into probabilities less the mates' shares, and give Σ mass · log of each row's sum.

    The columns are added to `degrees`. Each row adds up to 0.
    """
    number = powers.dtype.type
    logs = 0.0
    for a in range(powers.shape[0]):
        i = first + a
        code = codes[i]
        total = number(0)
        for c in range(powers.shape[1]):
            total += powers[a, c]
        logs += masses[i] * np.log(np.float64(total))
        scale = number(masses[i] / total)
        share = number(shares[i])
        for c in range(powers.shape[1]):
            powers[a, c] = scale * powers[a, c] - (share if candidate_codes[c] == code else number(0))
        powers[a, i] = 0
        add_row(degrees, 0, powers, a, 1)
    return logs


def _plus_transpose(matrix: Floats) -> Floats:
    """In place, by tiles that stay in the cache."""
    tiles = [slice(start, start + _TILE) for start in range(0, len(matrix), _TILE)]
    for rows, columns in combinations_with_replacement(tiles, 2):
        total = matrix[rows, columns] + matrix[columns, rows].T
        matrix[rows, columns] = total
        matrix[columns, rows] = total.T
    return matrix
