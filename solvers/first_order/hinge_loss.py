"""The envelope of one task's hinges, over a working set.

Around multipliers `old` in [0, 1], a hinge with residual r has the multiplier α = clip(old + σr, 0, 1) and the
value αr − (α − old)²/2σ. Only hinges with old > 0 are remembered. A search of all pairs adds the others that are
near their kink, and folds those far past it into one linear term, so the list stays short however many are violated.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mtml_convex.formulations.arrays import Floats, Ints
from mtml_convex.formulations.hinges import AllPairs, AllTriplets, Hinges
from mtml_convex.solvers.first_order import kernels
from mtml_convex.solvers.first_order.search import Grid, search
from mtml_convex.solvers.first_order.task_loss import TaskLoss

_NO_TRIPLES = np.empty((0, 3), dtype=np.int32)
_NO_SUMS = (np.empty(0), np.empty((0, 0)))
_ROWS_TO_KEEP_LIST = 400
_RESERVED_PER_ROW = 20  # past this many listed hinges a row, fewer are held in reserve
_LISTED_PER_ROW = 48  # past this many violated hinges a row, folding starts
_MOST_PER_ROW = 150  # past this many near their kink σ is raised, and past twice as many a step is too long
_DRIFT = 0.05
_TYPICAL_TARGET_DISTANCE = 2.0


class HingeSum(TaskLoss):
    """⟨pull, M⟩ + the hinges, times `weight`.

    Attributes:
        triples: The working set: the remembered hinges, and then those that the last search found.
        alpha, residuals: Their multipliers and residuals under the metric last evaluated.
        folded: How many hinges the last search folded.
    """

    _known_offsets: Floats
    _known_old: Floats
    _old: Floats
    _folded_slope: Floats

    def __init__(self, rows: Floats, weight: float, hinges: Hinges, pull: Floats, pulled: int) -> None:
        super().__init__(rows, weight)
        self.hinges, self._pull, self._pulled = hinges, weight * pull, pulled
        self.hinge_weight = weight * hinges.weight
        self.grid = _grid(hinges) if hinges.count and self.hinge_weight else None
        self._baseline = isinstance(hinges, AllPairs) and hinges.baseline_rows is not None
        self._known, self._known_offsets = _NO_TRIPLES, np.empty(0)
        if self.grid is None and self.hinge_weight:
            listed = hinges.listed()
            order = np.argsort(listed.triples[:, 0], kind="stable")
            self._known, self._known_offsets = listed.triples[order].astype(np.int32), listed.offsets[order]
        self._known_old = np.zeros(len(self._known))
        self._unit = self._residual_unit()
        self.sigma, self._least_sigma = 1 / self._unit, 0.0
        #: Whether a search costs so much that its list is kept for later evaluations.
        self.keeps_list = self.grid is not None and len(rows) >= _ROWS_TO_KEEP_LIST
        #: How far short of its kink a hinge is still listed.
        self.reserve = 0.0
        self._missed = True
        self.is_stale = True
        self._folds, self._room, self._resized = False, 4 * len(rows), False
        self._use(_NO_TRIPLES)

    def set_penalty(self, penalty: float) -> None:
        self.sigma, self._resized = max(penalty / self._unit, self._least_sigma), False
        self._may_refuse = True
        if self.keeps_list:
            self.reserve = float(np.clip(1 / self.sigma, 0.1 * self._unit, 0.5 * self._unit))

    def evaluate(self, metric: Floats) -> float:
        self.metric, measured = metric, self._measured(metric)
        if self.grid is not None and (self.is_stale or not self.keeps_list) and not self._search(measured):
            return np.inf
        self.residuals = kernels.differences(self.rows, measured, self.triples)
        self.alpha, constant, linear, moved = kernels.smooth(self.residuals, self._offsets, self._old, self.sigma)
        sums = np.zeros(len(self.rows)), np.zeros(self.rows.shape)
        slope = kernels.spread(self.rows, self.triples, self.alpha, -1.0, *sums)
        if self.folded:
            constant, slope = constant + self._folded_offsets, slope + self._folded_slope
            linear += self._folded_offsets + float(np.vdot(self._folded_slope, measured))
        self.constant = self.hinge_weight * (constant - (np.trace(slope) if self._baseline else 0.0))
        self.slope = self.hinge_weight * slope + self._pull
        self.movement = self.hinge_weight * moved / (2 * self.sigma)
        self.shortfall = self.hinge_weight * self.folded / (2 * self.sigma)
        self._curved: tuple[Ints, Floats] | None = None
        return float(np.vdot(self._pull, metric)) + self.hinge_weight * linear - self.movement - self.shortfall

    def exact_value(self, metric: Floats) -> float:
        measured, total = self._measured(metric), 0.0
        if self.grid is None or self.keeps_list:
            total = np.maximum(kernels.differences(self.rows, measured, self.triples) + self._offsets, 0.0).sum()
        if self.grid is not None:
            listed = total
            total = search(self.rows, measured, self.grid, _NO_TRIPLES, 0.0, 0.0, _NO_TRIPLES, *_NO_SUMS)[3]
            self._missed = total > listed * (1 + 1e-10)
        return float(np.vdot(self._pull, metric) + self.hinge_weight * total)

    def update_multipliers(self) -> None:
        if self.grid is None:
            self._known_old = self._old = self.alpha
            return
        kept, had_folded = self.alpha > 0, self.folded
        self._folds = kept.sum() + self.folded > self._list_limit(_LISTED_PER_ROW)
        if self._folds:
            kept &= self.residuals <= self._fold_level
        waiting = self.triples[~kept & (self.residuals > -self.reserve)] if self.keeps_list else _NO_TRIPLES
        self.remember(self.triples[kept], self.alpha[kept])
        if self.keeps_list and not (self._missed or self._folds or had_folded):  # the list still holds all it must
            self._use(waiting[np.argsort(waiting[:, 0], kind="stable")])
            self.is_stale = False

    def remember(self, triples: Ints, alpha: Floats) -> None:
        """Take these distinct hinges of the set, with their multipliers in [0, 1], as the envelope's centre."""
        if self.grid is not None:
            order = np.argsort(triples[:, 0], kind="stable")
            self._known, self._known_old = triples[order].astype(np.int32, copy=False), alpha[order]
            self._known_offsets = self._grid_offsets(self._known)
        elif len(triples):
            keys, wanted = self.hinges.keys(triples), self.hinges.keys(self._known)
            order = np.argsort(keys)
            place = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
            self._known_old = np.where(keys[place] == wanted, alpha[place], 0.0)
        self._use(_NO_TRIPLES)
        self.is_stale = True

    @property
    def curved(self) -> tuple[Ints, Floats]:
        """The hinges strictly inside their smoothed kink, which alone have curvature, and how much each has."""
        if self._curved is None:
            triples = self.triples[(self.alpha > 0) & (self.alpha < 1)]
            weights = np.full(len(triples), self.hinge_weight * self.sigma)
            if self._twins is not None:  # equal rows give equal hinges, and those between equal rows vanish
                triples = self._twins[triples]
                distinct = triples[:, 1] != triples[:, 2]
                triples, weights = triples[distinct], weights[distinct]
                _, first, merged = np.unique(self.hinges.keys(triples), return_index=True, return_inverse=True)
                triples, weights = triples[first], np.bincount(merged, weights, len(first))
            # Far more hinges than the matrix has entries say no more than a sample of them.
            stride = 1 + len(triples) // (10 * self.rows.shape[1] ** 2 + 4 * len(self.rows))
            self._curved = np.ascontiguousarray(triples[::stride]), weights[::stride] * stride
        return self._curved

    def product(self, dtype: type) -> Callable[[Floats], Floats]:
        triples, weights = self.curved
        used = np.zeros(len(self.rows), dtype=bool)
        used[triples] = True
        rows: Floats = self.rows[used].astype(dtype, copy=False)
        weights = weights.astype(dtype, copy=False)
        triples = (np.cumsum(used, dtype=np.int32) - 1)[triples]
        if not len(triples):
            return np.zeros_like
        return lambda direction: kernels.hessian_product(rows, direction, triples, weights)

    def factors(self) -> tuple[Floats, Floats, Floats]:
        """u, v and w with the Hessian Σ w · A ⊗ A, where A is the symmetric part of u vᵀ."""
        triples, weights = self.curved
        anchor, near, far = (self.rows[triples[:, end]] for end in range(3))
        return far - near, 2 * anchor - near - far, weights

    def root_curvature(self) -> Floats:
        triples, weights = self.curved
        pairs = weights @ (triples[:, 1:] != triples[:, :1]).sum(axis=1)
        sums = np.zeros(len(self.rows)), np.zeros(self.rows.shape)
        scatter = kernels.spread(self.rows, triples, weights, 1.0, *sums)
        # A few hinges' worth of the whole spread stands in for those that are about to reach their kink.
        extra = self.hinge_weight * self.sigma * min(self.hinges.count, self.rows.shape[1])
        # For Gaussian z with covariance C, the variance of zᵀΔz is 2‖C^½ Δ C^½‖².
        return (scatter + extra * self.spread) * np.sqrt(2 / (pairs + extra or 1.0))

    def near_scatter(self) -> tuple[Floats, float]:
        if self._pulled and self.weight:
            return self._pull / (self.weight * self._pulled), _TYPICAL_TARGET_DISTANCE
        is_triplets = len(self._known) and (self._known[0, 1:] != self._known[0, 0]).all()
        return 2 * self.spread, (2 * _TYPICAL_TARGET_DISTANCE if is_triplets else 1.5 * self._unit)

    def product_cost(self) -> float:
        curved, (n, d) = len(self.curved[0]), self.rows.shape
        return 4.0 * min(n, 3 * curved) * d * d + curved * (30.0 * d + 500)

    @cached_property
    def _twins(self) -> Ints | None:
        """For each row the first row equal to it, if many have one."""
        signature = self.rows @ np.cos(np.arange(self.rows.shape[1]))
        if len(np.unique(signature)) >= 0.8 * len(self.rows):
            return None
        _, first, inverse = np.unique(self.rows, axis=0, return_index=True, return_inverse=True)
        return first[inverse.ravel()].astype(np.int32)

    @property
    def _fold_level(self) -> float:
        return 2 / self.sigma + self.reserve

    def _list_limit(self, per_row: int) -> int:
        return per_row * max(len(self.rows), 200)

    @property
    def has_drifted(self) -> bool:
        """Whether distances have changed too much since the last search for the list to be trusted unchecked."""
        if not self.keeps_list:
            return False
        now, then = self.spread @ self._measured(self.metric), self.spread @ self._searched_at
        return bool(np.vdot(now - then, (now - then).T) > _DRIFT**2 * np.vdot(then, then.T))

    def _search(self, metric: Floats) -> bool:
        """Renew the working set. Within a round, refuse a metric that would make it too long."""
        assert self.grid is not None
        while True:
            found = np.empty((self._room, 3), dtype=np.int32)
            sums = (np.zeros(len(self.rows)), np.zeros(self.rows.shape)) if self._folds else _NO_SUMS
            high = self._fold_level if self._folds else np.inf
            count, folded, offsets, _ = search(
                self.rows, metric, self.grid, self._known, -self.reserve, high, found, *sums
            )
            crowded = count > self._list_limit(_MOST_PER_ROW) * (1 + self._resized)
            if not self._folds and count > self._list_limit(_LISTED_PER_ROW) * (1 + 2 * self.keeps_list):
                self._folds = True  # the function stays the same, so this may happen within a round
            elif crowded and self.reserve * self.sigma > 0.1:
                self.reserve /= 4
            elif crowded and not self._resized and self.sigma * self._unit < 1e6:
                self._least_sigma = self.sigma = 4 * self.sigma
            elif crowded and self._resized and self._may_refuse:
                return False
            elif count > self._room:
                self._room = count + count // 2
            else:
                break
        self._use(found[:count])
        if count > self._list_limit(_RESERVED_PER_ROW):  # a long list costs as much as searching
            self.reserve /= 2
        self.folded, self._folded_offsets, self._searched_at = folded, offsets, metric
        if folded:
            self._folded_slope = kernels.finish(self.rows, *sums)
        self.is_stale, self._resized = False, True
        self._may_refuse = self._may_refuse and not crowded
        return True

    def _use(self, fresh: Ints) -> None:
        self.triples = np.concatenate([self._known, fresh])
        self._offsets = np.concatenate([self._known_offsets, self._grid_offsets(fresh)])
        self._old = np.concatenate([self._known_old, np.zeros(len(fresh))])
        self.folded = 0

    def _grid_offsets(self, triples: Ints) -> Floats:
        if self.grid is None or self.grid.slots.shape[1]:
            return np.ones(len(triples))
        return np.where(triples[:, 0] == triples[:, 2], self.grid.similar_offset, self.grid.dissimilar_offset)

    def _measured(self, metric: Floats) -> Floats:
        """The matrix whose distances enter the residuals."""
        return metric - np.eye(len(metric)) if self._baseline else metric

    @property
    def reference(self) -> Floats:
        """The metric under which the folded hinges are the violated ones that are not listed."""
        if not self.folded:
            return self.metric
        return self._searched_at + np.eye(len(self.metric)) if self._baseline else self._searched_at

    def _residual_unit(self) -> float:
        """The size of a typical offset, against which σ is measured."""
        if self.grid is None:
            return float(np.abs(self._known_offsets).mean()) or 1.0 if len(self._known) else 1.0
        unit = (abs(self.grid.similar_offset) + abs(self.grid.dissimilar_offset)) / 2
        return float(unit + (np.trace(self.spread) if self._baseline else 0.0)) or 1.0


def _grid(hinges: Hinges) -> Grid | None:
    if isinstance(hinges, AllTriplets):
        pairs, anchors, slots, offsets = hinges.grid, np.unique(hinges.targets[:, 0]), hinges.slots, (1.0, 1.0)
    elif isinstance(hinges, AllPairs):
        pairs, anchors, slots = hinges.grid, hinges.grid.anchors, np.empty((hinges.size, 0), dtype=np.int32)
        offsets = (float(hinges.margin - hinges.threshold), float(hinges.margin + hinges.threshold))
    else:
        return None
    numbers = (np.ascontiguousarray(part, dtype=np.int32) for part in (anchors, pairs.candidates, pairs.codes, slots))
    anchors, candidates, codes, slots = numbers
    return Grid(anchors, candidates, codes, pairs.two_sided.copy(), slots, *offsets)
