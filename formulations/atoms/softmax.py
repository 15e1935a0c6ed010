"""The cross-entropy between each anchor's class-mates and its softmax over all distances."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from mtml_convex.formulations.atoms.metric_loss import MetricLoss
from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.data.soft_neighbours import SoftNeighbours
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import diagonal_scale

_FAR = 1e3  # a multiple of the whitening metric under which each softmax picks the nearest row


@dataclass(frozen=True, eq=False)
class Softmax(MetricLoss):
    """Σ_i ( mean of d(i, j) over i's class-mates + log Σ_{l ≠ i} exp(−d(i, l)) ), for each task's `sets`.

    Its multiplier is the stack of metrics whose softmax gives the probabilities of its minorant. Under a local metric
    it is the values of the metric's variables, by name.
    """

    sets: tuple[SoftNeighbours, ...]

    def comparison_count(self, index: int) -> int:
        return len(self.sets[index].anchors) * len(self.sets[index].candidates)

    def value(self, point: Point) -> Floats:
        blocks = (sets.measured(point.distances(index)) for index, sets in enumerate(self.sets))
        return np.array([sum(loss for _, loss, _ in of_task) for of_task in blocks], dtype=np.float64)

    def latex(self) -> str:
        return r"\sum_i \Big( \frac{1}{|C_i|} \sum_{j \in C_i} d_t(i, j) + \log \sum_{l \ne i} e^{-d_t(i, l)} \Big)"

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        if point.metric.is_local:
            return self._local_tangent(self.tangent_point(point, multiplier))
        tasks = point.tasks
        metrics = point.metrics
        if multiplier is not None:
            metrics = checks.finite_array(self.multiplier_name, multiplier, metrics.shape)
        return self.of_task_minorants(
            point, (sets.tangent(tasks.centred(t), metrics[t], point.context) for t, sets in enumerate(self.sets))
        )

    def _local_tangent(self, point: Point) -> Minorant:
        tangent = Minorant()
        for index, (sets, weight) in enumerate(zip(self.sets, self.weights(point.tasks), strict=True)):
            distances = point.distances(index)
            for anchors in sets.blocks():
                picked, _ = sets.softmax(anchors, distances.block(anchors, sets.candidates))
                masses = weight * sets.row_weights[anchors]
                entropy = float(masses @ entr(picked).sum(axis=1))
                first = np.repeat(anchors, len(sets.candidates))
                second = np.tile(sets.candidates, len(anchors))
                derivatives = masses[:, None] * (sets.mates(anchors) - picked)
                tangent += self.distance_minorant(point, index, first, second, derivatives.ravel())
                tangent += Minorant(entropy, size=entropy + float(masses.sum()))
        return tangent

    def safe_minorant(self, point: Point) -> Minorant:
        if point.metric.is_local:
            return self.floor_minorant(point.tasks)
        task_minorants = []
        for index in range(len(point.tasks)):
            sets = self.sets[index]
            rows = point.tasks.centred(index)
            spread = rows.T @ rows / len(rows)
            scale = diagonal_scale(spread)
            task_minorant = sets.tangent(rows, _FAR * np.linalg.pinv(spread / scale, 1e-10, True) / scale)
            if np.linalg.eigvalsh(task_minorant.gradient / scale)[0] < -1e-9 * task_minorant.multiplier_sum:
                # The gradient is not PSD. With the class-mates' weights as the probabilities it is zero.
                entropy = sum(
                    float(sets.row_weights[anchors] @ entr(sets.mates(anchors)).sum(axis=1))
                    for anchors in sets.blocks()
                )
                task_minorant = sets.minorant(entropy, 0 * task_minorant.gradient)._replace(multiplier_sum=0.0)
            task_minorants.append(task_minorant)
        return self.of_task_minorants(point, task_minorants)
