"""One task's comparisons under any shape. All are listed, and the shape's own methods do the rest."""

from collections.abc import Callable

import numpy as np

from mtml_convex.formulations.data.comparison_sets import ListedComparisons
from mtml_convex.formulations.data.distances import twins
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.per_task.comparison_loss import ComparisonLoss
from mtml_convex.solvers.first_order.per_task.working_set import WorkingSet


class ListedSum(ComparisonLoss):
    """A smooth shape is taken as it is, and any other by its envelope.

    Attributes:
        threshold: What the pairs' threshold is raised by.
    """

    threshold = 0.0
    _penalty: float | None = None

    def _working_set(self, baseline: float) -> WorkingSet:
        self.has_baseline = False  # a list has it in its offsets
        self._shift = None
        self.takes_factors = False
        working = WorkingSet.whole(self.comparisons, bool(self.comparison_weight))
        assert isinstance(working.comparisons, ListedComparisons)
        self.listed = working.comparisons
        # Equal rows are made one, so that a comparison between them adds exactly nothing to the gradient.
        self._distinct = twins(self.geometry.features).astype(np.int32)[working.triples]
        self._is_constant = self._distinct[:, 1] == self._distinct[:, 2]
        self._signs = self.listed.signs
        return working

    @property
    def _multiplier_sum(self) -> float:
        return float(self.weighted_multipliers @ ~self._is_constant)

    def set_penalty(self, penalty: float) -> None:
        self._penalty = penalty

    def evaluate(self, metric: Floats) -> float:
        working = self.working
        shape = self.listed.shape
        masses = self.listed.masses
        self.metric = metric
        self._curved = None
        self.residuals = self._residuals(metric)
        if self._penalty is not None:
            working.sigma = self._penalty * self._gradient_per_residual()
            self._penalty = None
        self.alpha, self._curvatures = shape.smoothed(self.residuals, working.old, working.sigma, masses)
        moving = masses
        if shape.largest_multiplier is np.inf:  # the multiplier of such a constant would take for ever to grow
            self.alpha = np.where(self._is_constant, shape.derivative(self.residuals), self.alpha)
            moving = masses * ~self._is_constant
        self.gradient = self.pull + self._sum(self.weighted_multipliers)
        conjugates = self.comparison_weight * float(masses @ shape.conjugate(self.alpha))
        self.constant = float(self.weighted_multipliers @ working.offsets) - conjugates
        moved = 0.0 if shape.is_smooth else float(moving @ np.square(self.alpha - working.old))
        self.movement = self.comparison_weight * moved / (2 * working.sigma)
        return (
            float(np.vdot(self.pull, metric) + self.weighted_multipliers @ self.residuals) - conjugates - self.movement
        )

    def exact_value(self, metric: Floats) -> float:
        total = self.listed.shape.total(self._residuals(metric), self.listed.masses)
        return float(np.vdot(self.pull, metric)) + self.comparison_weight * total

    @property
    def curved(self) -> tuple[Ints, Floats]:
        if self._curved is None:
            weights = self.comparison_weight * self.listed.masses * self._curvatures
            kept = (weights > 0) & (~self._is_constant | bool(self.threshold))
            self._curved = (self._distinct[kept], weights[kept])
            self._curved_signs = self._signs[kept]
        return self._curved

    @property
    def threshold_curvature(self) -> float:
        return float(self.curved[1].sum()) + self.comparison_weight * self.working.sigma

    def product(self, dtype: type) -> Callable[[Floats], Floats]:
        return lambda direction: self.hessian_product(direction.astype(np.float64), 0.0)[0]

    def hessian_product(self, direction: Floats, in_threshold: float) -> tuple[Floats, float]:
        """The change of the gradients in the metric and in the threshold."""
        triples, weights = self.curved
        signs = self._curved_signs
        along = self.geometry.differences(direction, triples) - in_threshold * signs
        if len(along) and self.listed.masses @ self.alpha > (1 - 1e-9) * self.listed.shape.budget:
            along -= weights @ along / weights.sum()  # what one multiplier gains, the others lose
        return self._sum(weights * along, triples), -float(signs @ (weights * along))

    def _residuals(self, metric: Floats) -> Floats:
        residuals = self.geometry.differences(metric, self._distinct) + self.working.offsets
        return residuals - self.threshold * self._signs if self.threshold else residuals

    def _gradient_per_residual(self) -> float:
        """The unit of σ. It is measured, unless gradients are about 1 and residuals about the size of their offsets."""
        shape = self.listed.shape
        moving = ~self._is_constant
        if shape.has_kink or shape.is_smooth or not moving.any():
            return 1 / self.working.unit
        size = float(np.abs(self.residuals[moving]).mean()) or self.working.unit
        steep = shape.smoothed(self.residuals, self.working.old, 1 / size**2, self.listed.masses)[0][moving]
        known = self.working.old[moving]
        gradients = known[known > 0] if known.any() else steep[steep > 0]
        return tuning.CURVED_PENALTY * (float(np.median(gradients)) if len(gradients) else 1 / size) / size

    def _sum(self, weights: Floats, triples: Ints | None = None) -> Floats:
        triples, weights = (self._distinct, weights * ~self._is_constant) if triples is None else (triples, weights)
        return self.geometry.scatter(triples, weights)
