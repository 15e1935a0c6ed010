"""One task's softmax loss under a local metric, whose distances are products of the geometry's two sides."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from mtml_convex.formulations.data.distances import TaskMinorant
from mtml_convex.formulations.data.soft_neighbours import SoftNeighbours
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order.per_task.geometry import LocalGeometry
from mtml_convex.solvers.first_order.per_task.task_loss import TaskLoss

_KEPT_ENTRIES = 1 << 22  # with more pairs than this, the probabilities are recomputed block by block


class LocalSoftmaxSum(TaskLoss):
    """⟨pull, layers⟩ + Σ_i log Σ_l exp(−d(i, l)), times `weight`."""

    geometry: LocalGeometry
    metric: Floats = np.empty(0)

    def __init__(self, geometry: LocalGeometry, weight: float, sets: SoftNeighbours) -> None:
        super().__init__(geometry, weight)
        self._sets = sets
        self._mass = float(sets.row_weights[sets.anchors].sum())
        self._pull = self._scatter((anchors, sets.mates(anchors)) for anchors in sets.blocks())
        self._keeps = len(sets.anchors) * len(sets.candidates) <= _KEPT_ENTRIES

    def evaluate(self, metric: Floats) -> float:
        self.metric = metric
        self._kept: list[tuple[Ints, Floats]] = []
        logs = []

        def probabilities() -> Iterator[tuple[Ints, Floats]]:
            for anchors, picked, total in self._softmax(metric):
                logs.append(total)
                self._kept += [(anchors, picked)] * self._keeps
                yield anchors, picked

        self._pushed = self._scatter(probabilities())
        self.gradient = self.weight * (self._pull - self._pushed)
        self.constant = self.weight * (sum(logs) + float(np.vdot(self._pushed, metric)))
        self._value = self.weight * (sum(logs) + float(np.vdot(self._pull, metric)))
        return self._value

    @property
    def minorant(self) -> TaskMinorant:
        """The entropy was found as a difference, of numbers as large as the distances."""
        extent = np.abs(self.rows).max(axis=0, initial=0.0)
        size = 2 * self.weight * self._mass
        reach = float(self.geometry.weights.max(axis=0) @ (np.abs(self.metric) @ extent @ extent))
        return TaskMinorant(self.constant, self.gradient, size, abs(self.constant) + size * (1 + reach))

    def exact_value(self, metric: Floats) -> float:
        if np.array_equal(metric, self.metric):
            return self._value
        return self.weight * (sum(total for _, _, total in self._softmax(metric)) + float(np.vdot(self._pull, metric)))

    def product(self, dtype: type) -> Callable[[Floats], Floats]:
        def changes(direction: Floats) -> Iterator[tuple[Ints, Floats]]:
            blocks = self._kept if self._keeps else (block[:2] for block in self._softmax(self.metric))
            for (anchors, picked), distances in zip(blocks, self._distances(direction), strict=True):
                yield anchors, picked * (distances - np.vecdot(picked, distances)[:, None])

        return lambda direction: self.weight * self._scatter(changes(direction.astype(np.float64)))

    def root_curvature(self) -> Floats:
        shares = np.maximum(self.geometry.weights[self._sets.candidates].mean(axis=0), 1e-12)[:, None, None]
        sizes = np.sqrt(np.square(self.geometry.weights[self._sets.candidates]).mean(axis=0))[:, None, None]
        return (self._pushed + 0.01 * self._pull) * sizes / shares * np.sqrt(self.weight / (self._mass or 1.0))

    def near_scatter(self) -> tuple[Floats, float]:
        return self._pull[0] / (self._mass or 1.0), 4.0

    def product_cost(self) -> float:
        pairs = len(self._sets.anchors) * len(self._sets.candidates)
        return 4.0 * len(self.rows) * self._pull.size + pairs * (6.0 * self.geometry.features.shape[1] + 100) + 1e6

    def _distances(self, metric: Floats) -> Iterator[Floats]:
        right, left = self.geometry.sides(metric)
        candidates = -2 * right[self._sets.candidates].T
        return (left[anchors] @ candidates for anchors in self._sets.blocks())

    def _softmax(self, metric: Floats) -> Iterator[tuple[Ints, Floats, float]]:
        for anchors, distances in zip(self._sets.blocks(), self._distances(metric), strict=True):
            self.geometry.context.checkpoint()
            picked, logs = self._sets.softmax(anchors, distances)
            yield anchors, picked, float(self._sets.row_weights[anchors] @ logs)

    def _scatter(self, blocks: Iterable[tuple[Ints, Floats]]) -> Floats:
        """The gradient of Σ weights · d(anchor, candidate), each anchor's row counted by its weight."""
        features = self.geometry.features
        candidates = self._sets.candidates
        outgoing, incoming = np.zeros((2, *features.shape))
        for anchors, weights in blocks:
            masses = self._sets.row_weights[anchors, None]
            outgoing[anchors] = masses * (weights @ features[candidates])
            incoming[candidates] += weights.T @ (masses * features[anchors])
        return self.geometry.gradient(outgoing, incoming)
