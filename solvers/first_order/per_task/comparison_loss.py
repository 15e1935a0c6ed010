"""The Moreau envelope of one task's loss on comparisons, over a working set.

A comparison is a pair or a triplet, whose residual r is affine in the metric. Around the multiplier y, a hinge smoothed
over a width w has the updated multiplier α = clip((y + σr)/(1 + σw), 0, cap) and the value αr − wα²/2 − (α − y)²/2σ.
The plain hinge has w = 0 and the cap 1. Its *breakpoint* is r = 0.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mtml_convex.formulations.data.comparison_sets import AllPairs, AllTriplets, Comparisons
from mtml_convex.formulations.data.distances import TaskMinorant, twins
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.linalg import as_stack
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.per_task.geometry import Geometry
from mtml_convex.solvers.first_order.per_task.pair_table import Envelope, PairTable
from mtml_convex.solvers.first_order.per_task.screened_set import ScreenedSet
from mtml_convex.solvers.first_order.per_task.search import NO_TRIPLES
from mtml_convex.solvers.first_order.per_task.task_loss import PulledTriples, TaskLoss
from mtml_convex.solvers.first_order.per_task.working_set import SearchedSet, WorkingSet

_DRIFT = 0.05  # the relative change of the distances after which a list has to be checked
_PAIR_COST = 25  # entries of a matrix whose product with a factor takes as long as one pair does
_MOST_IN_BLOCKS = 50_000  # curved comparisons, past which the Hessian's blocks are formed from a sample
_NO_PULLS = np.empty(0)


def suits_kernels(comparisons: Comparisons) -> bool:
    return comparisons.shape.ramp is not None


class ComparisonLoss(TaskLoss):
    """⟨pull, M⟩ + the comparisons, times `weight`.

    Attributes:
        alpha, residuals: The multipliers and residuals of the working set under the metric last evaluated.
        has_baseline: Whether the comparisons measure distances under M − I.
    """

    metric: Floats | None = None
    _curved: tuple[Ints, Floats] | None
    _table: PairTable | None = None

    def __init__(
        self,
        geometry: Geometry,
        weight: float,
        comparisons: Comparisons,
        pull: Floats,
        pulled: float,
        pairs: PulledTriples | None = None,
    ) -> None:
        super().__init__(geometry, weight)
        self.comparisons = comparisons
        self.pull = weight * pull
        self._pulled = pulled
        #: Whether the pull is cheaper over factors as a list of pairs than as a matrix.
        self._lists_pull = pairs is not None and _PAIR_COST * len(pairs.triples) < pull.size
        self._pairs = pairs if pairs is not None and self._lists_pull else PulledTriples(NO_TRIPLES, _NO_PULLS)
        self.comparison_weight = weight * comparisons.weight
        self.has_baseline = isinstance(comparisons, AllPairs) and comparisons.baseline_rows is not None
        self._shift = geometry.identity if self.has_baseline else None
        baseline = float(np.trace(self.spread)) if self.has_baseline else 0.0
        self.takes_factors = not (self.has_baseline or geometry.is_local)
        self.working = self._working_set(baseline)

    def _working_set(self, baseline: float) -> WorkingSet:
        if self.comparison_weight and self.comparisons.count and isinstance(self.comparisons, AllTriplets | AllPairs):
            return SearchedSet(self.comparisons, self.geometry, baseline)
        whole = WorkingSet.whole(self.comparisons, bool(self.comparison_weight))
        return ScreenedSet(whole, self.geometry) if ScreenedSet.suits(whole) else whole

    @property
    def weighted_multipliers(self) -> Floats:
        """The listed comparisons' multipliers, with their weights."""
        return self.comparison_weight * self.working.masses * self.alpha

    @property
    def minorant(self) -> TaskMinorant:
        multiplier_sum = self._multiplier_sum + self.comparison_weight * self.working.folded
        offset = self.working.largest_offset
        offset += 4 * np.square(self.rows).sum(axis=1).max(initial=0.0) if self.has_baseline else 0.0
        return TaskMinorant(
            self.constant,
            self.gradient,
            2 * multiplier_sum + self.weight * self._pulled,
            abs(self.constant) + multiplier_sum * offset,
        )

    @property
    def _multiplier_sum(self) -> float:
        return float(self.weighted_multipliers.sum())

    def set_penalty(self, penalty: float) -> None:
        self.working.set_penalty(penalty)

    def evaluate(self, metric: Floats) -> float:
        working = self.working
        measured = self._measured(metric)
        sides = self.geometry.sides(measured, None if working.is_stale else self.table.pairs)
        if working.is_stale and not working.renew(*sides, measured):
            self.metric = None
            return np.inf
        self.metric = metric
        self._curved = None
        table = self.table
        table.measure(*map(np.ascontiguousarray, sides))
        constant, linear, moved, self.residuals, self.alpha = self._envelope(table, _NO_PULLS)
        gradient = self.geometry.scatter(table.pairs, table.weights)
        if working.folded:
            constant += self.comparison_weight * working.folded_constant
            gradient += self.comparison_weight * working.folded_gradient
            linear += self.comparison_weight * working.folded_value(measured)
        self.constant = constant - (0.0 if self._shift is None else float(np.vdot(self._shift, gradient)))
        self.gradient = gradient + self.pull
        self.movement = moved / (2 * working.sigma)
        self.shortfall = self._folded_shortfall
        return float(np.vdot(self.pull, metric)) + linear - self.movement - self.shortfall

    def evaluate_factor(self, factor: Floats) -> float:
        """The value at factor · factorᵀ. `factor` is overwritten with half the gradient in it."""
        working = self.working
        is_double = factor.itemsize == 8
        rows = self.rows if is_double else self._single_rows
        embedded = rows.dot(factor)
        self.metric = None
        if working.is_stale and not working.renew(embedded, embedded, np.asarray(factor @ factor.T, np.float64)):
            return np.inf
        table = self.table
        table.measure(embedded, embedded)
        value = self._value_beside_linear(table)
        in_rows = table.half_gradient(embedded)
        linear = self._linear_gradient(factor.dtype)
        if linear is None:
            rows.T.dot(in_rows, factor)
            return value
        linear_half = linear.dot(factor)
        # One long sum in single precision would lose digits.
        linear_value = np.vdot(linear_half, factor) if is_double else np.vecdot(linear_half, factor).sum(dtype=float)
        np.add(linear_half, rows.T.dot(in_rows), factor)
        return value + float(linear_value)

    @property
    def table(self) -> PairTable:
        """That of the working set as it stands."""
        triples = self.working.triples
        if self._table is None or self._table.triples is not triples:
            self._table = PairTable(triples, self._pairs.triples, len(self.rows))
        return self._table

    def _envelope(self, table: PairTable, pulls: Floats) -> Envelope:
        working = self.working
        return table.envelope(working.offsets, working.masses, working.old, working.ramp, self.comparison_weight, pulls)

    def _value_beside_linear(self, table: PairTable) -> float:
        """The value at the table's distances, less ⟨`_linear_gradient`, M⟩. It sets `alpha` and the table's weights."""
        working = self.working
        _, value, moved, _, self.alpha = self._envelope(table, self._pulls)
        if working.folded:
            value += self.comparison_weight * working.folded_constant - self._folded_shortfall
        return value - moved / (2 * working.sigma)

    def _linear_gradient(self, dtype: np.dtype) -> Floats | None:
        """That of all which the table does not list, if there is any."""
        pull = None if self._lists_pull else self.pull if dtype.itemsize == 8 else self._single_pull
        if not self.working.folded:
            return pull
        folded = np.asarray(self.comparison_weight * self.working.folded_gradient, dtype)
        return folded if pull is None else folded + pull

    @property
    def _folded_shortfall(self) -> float:
        working = self.working
        return self.comparison_weight * working.folded * (1 - working.folded_multiplier) / (2 * working.sigma)

    @cached_property
    def _pulls(self) -> Floats:
        return self.weight * self._pairs.weights

    @cached_property
    def _single_rows(self) -> Floats:
        return self.rows.astype(np.float32)

    @cached_property
    def _single_pull(self) -> Floats:
        return self.pull.astype(np.float32)

    def exact_value(self, metric: Floats) -> float:
        measured = self._measured(metric)
        working = self.working
        if not working.is_whole_at(measured):
            total = working.total(self.geometry, measured)
        elif self.metric is not None and np.array_equal(metric, self.metric):
            total = self.comparisons.shape.total(self.residuals, working.masses) + working.folded_value(measured)
        else:
            total = working.listed_total(self.geometry, measured) + working.folded_value(measured)
        return float(np.vdot(self.pull, metric) + self.comparison_weight * total)

    def estimated_value(self, metric: Floats) -> float:
        if not isinstance(self.working, SearchedSet):
            return self.exact_value(metric)
        total = self.working.estimated_total(self._measured(metric))
        return float(np.vdot(self.pull, metric) + self.comparison_weight * total)

    def update_multipliers(self) -> None:
        self.working.update(self.alpha, self.residuals)
        self.metric = None

    @property
    def curved(self) -> tuple[Ints, Floats]:
        """The comparisons where the envelope is curved, and each one's curvature."""
        if self._curved is None:
            inside = (self.alpha > 0) & (self.alpha < self.working.cap)
            triples = self.working.triples[inside]
            weights = self._curvature * self.working.masses[inside]
            if self._twins is not None:  # equal rows give equal comparisons, and those between equal rows vanish
                triples = self._twins[triples]
                distinct = triples[:, 1] != triples[:, 2]
                triples = triples[distinct]
                weights = weights[distinct]
                _, first, merged = np.unique(self.comparisons.keys(triples), return_index=True, return_inverse=True)
                triples = triples[first]
                weights = np.bincount(merged, weights, len(first)).astype(np.float64)
            self._curved = self._thinned(triples, weights)
        return self._curved

    @property
    def _curvature(self) -> float:
        return self.comparison_weight / (1 / self.working.sigma + self.working.width)

    def _thinned(self, triples: Ints, weights: Floats) -> tuple[Ints, Floats]:
        """Far more comparisons than the matrix has entries say no more than a sample of them."""
        stride = 1 + len(triples) // (10 * self.rows.shape[1] ** 2 + 4 * len(self.rows))
        return np.ascontiguousarray(triples[::stride]), weights[::stride] * stride

    def product(self, dtype: type) -> Callable[[Floats], Floats]:
        triples, weights = self.curved
        used = np.zeros(len(self.rows), dtype=bool)
        used[triples] = True
        geometry = self.geometry.among(used, dtype)
        weights = weights.astype(dtype, copy=False)
        triples = (np.cumsum(used, dtype=np.int32) - 1)[triples]
        if not len(triples):
            return np.zeros_like
        return lambda direction: geometry.scatter(triples, weights * geometry.differences(direction, triples))

    def factors(self) -> tuple[Floats, Floats, Floats]:
        """u, v and w with the Hessian Σ w · A ⊗ A, where A is the symmetric part of u vᵀ."""
        triples, weights = self._thinned(*self.curved) if len(self.curved[0]) > _MOST_IN_BLOCKS else self.curved
        anchor, near, far = (self.rows[triples[:, end]] for end in range(3))
        return far - near, 2 * anchor - near - far, weights

    def root_curvature(self) -> Floats:
        extra = self._curvature * min(self.comparisons.count, self.rows.shape[1])
        return self.geometry.root_curvature(*self.curved, extra, self.spread)

    def near_scatter(self) -> tuple[Floats, float]:
        if self._pulled and self.weight:
            return as_stack(self.pull)[0] / (self.weight * self._pulled), tuning.TARGET_DISTANCE
        listed = self.working.triples
        is_triplets = len(listed) and (listed[0, 1:] != listed[0, 0]).all()
        return 2 * self.spread, (2 * tuning.TARGET_DISTANCE if is_triplets else 1.5 * self.working.unit)

    def product_cost(self) -> float:
        curved = len(self.curved[0])
        n, d = self.rows.shape
        return 4.0 * min(n, 3 * curved) * self.pull.size + curved * (30.0 * d + 500)

    @cached_property
    def _twins(self) -> Ints | None:
        """For each row the first row equal to it, if many have one."""
        features = self.geometry.features
        signature = features @ np.cos(np.arange(features.shape[1]))
        if len(np.unique(signature)) >= 0.8 * len(self.rows):
            return None
        return twins(features).astype(np.int32)

    @property
    def has_drifted(self) -> bool:
        """Whether distances have changed too much since the last search for the list to be trusted unchecked."""
        if not self.working.keeps_list or self.working.searched_at is None or self.metric is None:
            return False
        now = self.spread @ self._measured(self.metric)
        then = self.spread @ self.working.searched_at
        return bool(np.vdot(now - then, (now - then).mT) > _DRIFT**2 * np.vdot(then, then.mT))

    @property
    def reference(self) -> Floats:
        """The metric under which the folded comparisons are the violated ones that are not listed."""
        searched_at = self.working.searched_at
        assert self.metric is not None
        if searched_at is None or not self.working.folded:
            return self.metric
        return searched_at if self._shift is None else searched_at + self._shift

    def _measured(self, metric: Floats) -> Floats:
        """The matrix whose distances enter the residuals."""
        return metric if self._shift is None else metric - self._shift
