"""One task's MCML loss, which is smooth as it stands."""

from collections.abc import Callable, Iterator

import numpy as np

from mtml_convex.formulations.data.distances import Line
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.linalg import symmetrise
from mtml_convex.formulations.terms.mcml import SoftNeighbours
from mtml_convex.solvers.first_order.task_loss import TaskLoss

_KEPT_ENTRIES = 1 << 22  # with more pairs than this, the probabilities are recomputed block by block
_LEAST_SCORE = -60.0  # smaller probabilities change nothing, and would turn into slow subnormal numbers


class SoftmaxSum(TaskLoss):
    """⟨pull, M⟩ + Σ_i log Σ_l exp(−d(i, l)), times `weight`."""

    def __init__(self, rows: Floats, weight: float, sets: SoftNeighbours) -> None:
        super().__init__(rows, weight)
        self._sets, self._candidates = sets, rows[sets.candidates]
        self._pull = np.zeros((rows.shape[1],) * 2)
        for anchors in sets.blocks():
            self._pull += self._scatter(anchors, sets.mates(anchors))
        self.extent = np.abs(rows).max(axis=0, initial=0.0)
        self._keeps = len(sets.anchors) * len(sets.candidates) <= _KEPT_ENTRIES

    def evaluate(self, metric: Floats) -> float:
        self.metric, self._kept = metric, []
        self._pushed, total = np.zeros_like(metric), 0.0
        for anchors, p, logs in self._softmax(metric):
            self._pushed += self._scatter(anchors, p)
            total += logs
            if self._keeps:
                self._kept.append((anchors, p, logs))
        self.slope = self.weight * (self._pull - self._pushed)
        self.constant = self.weight * (total + float(np.vdot(self._pushed, metric)))
        return self.weight * (total + float(np.vdot(self._pull, metric)))

    @property
    def line(self) -> Line:
        """The entropy was found as a difference, of numbers as large as the distances."""
        sizes = self.weight * self._sets.line(0.0, self.slope).load
        reach = float(self.extent @ np.abs(self.metric) @ self.extent)
        return Line(self.constant, self.slope, sizes, abs(self.constant) + sizes * (1 + reach))

    def exact_value(self, metric: Floats) -> float:
        return self.weight * (sum(logs for _, _, logs in self._softmax(metric)) + float(np.vdot(self._pull, metric)))

    def product(self, dtype: type) -> Callable[[Floats], Floats]:
        candidates: Floats = self._candidates.astype(dtype, copy=False)

        def cast(blocks: Iterator[tuple[Ints, Floats, float]]) -> Iterator[list[Floats]]:
            for own, p, _ in blocks:
                yield [part.astype(dtype, copy=False) for part in (self.rows[own], p, self._sets.row_weights[own])]

        kept = list(cast(iter(self._kept)))

        def apply(direction: Floats) -> Floats:
            mapped = candidates @ direction
            norms, total = np.einsum("ij,ij->i", mapped, candidates), np.zeros_like(direction)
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
        (n, d), anchors = self._candidates.shape, len(self._sets.anchors)
        return 4.0 * n * d * d + n * anchors * (4.0 * d + 100) + 1e6

    def _softmax(self, metric: Floats) -> Iterator[tuple[Ints, Floats, float]]:
        mapped = self._candidates @ metric
        norms, candidates = np.einsum("ij,ij->i", mapped, self._candidates), self._sets.candidates
        for anchors in self._sets.blocks():
            own = self.rows[anchors]
            scores = (2 * own) @ mapped.T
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
            logs = (top + np.log(totals))[:, 0] - np.vecdot(own @ metric, own)
            yield anchors, p, float(self._sets.row_weights[anchors] @ logs)

    def _scatter(self, anchors: Ints, weights: Floats) -> Floats:
        """Σ weights · z zᵀ, for weights whose rows add up to 1, each row by its anchor's weight."""
        own, candidates, masses = self.rows[anchors], self._candidates, self._sets.row_weights[anchors]
        return symmetrise(
            (own.T * masses) @ (own - 2 * (weights @ candidates)) + (candidates.T * (masses @ weights)) @ candidates
        )
