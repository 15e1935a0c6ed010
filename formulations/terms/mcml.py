"""The loss of maximally collapsing metric learning."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import entr

from mtml_convex.formulations.data.comparisons import PairGrid, warn_of_idle_tasks
from mtml_convex.formulations.data.distances import Distances, Line
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints, row_blocks
from mtml_convex.formulations.numerics.linalg import diagonal_scale, symmetrise
from mtml_convex.formulations.terms.loss import Loss, Slope, View
from mtml_convex.formulations.terms.offers import Minorant

_FAR = 1e3  # a multiple of the whitening metric under which each softmax picks the nearest row


@dataclass(frozen=True, eq=False)
class SoftNeighbours:
    """One task's anchors that have a class-mate, and its candidates, as positions in its rows."""

    anchors: Ints
    candidates: Ints
    codes: Ints
    row_weights: Floats

    def blocks(self) -> Iterator[Ints]:
        """A few anchors at a time."""
        for part in row_blocks(len(self.anchors), len(self.candidates)):
            yield self.anchors[part]

    def mates(self, anchors: Ints) -> Floats:
        """For each anchor, equal weights on its class-mates among the candidates, adding up to 1."""
        same = (self.codes[anchors, None] == self.codes[self.candidates]) & (anchors[:, None] != self.candidates)
        return same / same.sum(axis=1, keepdims=True)

    def softmax(self, anchors: Ints, block: Floats) -> tuple[Floats, Floats]:
        """From a block of distances, p ∝ exp(−d) over each anchor's other candidates, and log Σ exp(−d)."""
        scores = np.where(anchors[:, None] == self.candidates, -np.inf, -block)
        top = scores.max(axis=1, keepdims=True)
        scores = np.exp(scores - top, out=scores)
        totals = scores.sum(axis=1, keepdims=True)
        return scores / totals, (top + np.log(totals))[:, 0]

    def measured(self, distances: Distances) -> Iterator[tuple[Ints, float, Floats]]:
        """A few anchors at a time: they, their loss, and its slope in each distance."""
        for anchors in self.blocks():
            block, mates = distances.block(anchors, self.candidates), self.mates(anchors)
            (picked, logs), weights = self.softmax(anchors, block), self.row_weights[anchors]
            yield anchors, float(weights @ (np.vecdot(mates, block) + logs)), weights[:, None] * (mates - picked)

    def tangent(self, rows: Floats, metric: Floats) -> Line:
        """log Σ exp(−d) ≥ entropy(p) − p·d for any probabilities p; take those of `metric`."""
        candidates, constant, slope = rows[self.candidates], 0.0, np.zeros_like(metric)
        distances = Distances.under(rows, metric)
        for anchors in self.blocks():
            picked, _ = self.softmax(anchors, distances.block(anchors, self.candidates))
            constant += float(self.row_weights[anchors] @ entr(picked).sum(axis=1))
            weights = self.row_weights[anchors, None] * (self.mates(anchors) - picked)
            # Each row of the weights adds up to 0, so the anchors' own squares drop out.
            slope += (candidates.T * weights.sum(axis=0)) @ candidates - 2 * rows[anchors].T @ (weights @ candidates)
        return self.line(constant, symmetrise(slope))

    def line(self, entropy: float, slope: Floats) -> Line:
        mass = float(self.row_weights[self.anchors].sum())
        return Line(entropy, slope, 2 * mass, abs(entropy) + mass)


@dataclass(frozen=True, eq=False)
class MCMLLoss(Loss):
    """Σ_i ( mean of d(i, j) over i's class-mates + log Σ_{l ≠ i} exp(−d(i, l)) ).

    An anchor with no class-mate is skipped. With `sample`, only as many anchors are drawn (with the seed
    `random_state`) as give that many pairs a task.
    """

    sample: int | None = None
    random_state: int = 0

    def __post_init__(self) -> None:
        checks.sampling(self.sample, self.random_state)

    def bind(self, tasks: Tasks) -> Self:
        unlabelled = [task.name for task in tasks if not task.has_labels]
        if unlabelled:
            raise ValueError(
                f"The MCML loss needs class labels; task {checks.listing(unlabelled)} has only pairs or "
                "triplets. Use a loss on pairs or triplets, as in tml or mt_lmnn."
            )
        sets = [self.neighbourhoods(tasks, index) for index in range(len(tasks))]
        useful = [len(s.anchors) > 0 and len(np.unique(s.codes[s.candidates])) > 1 for s in sets]
        warn_of_idle_tasks(tasks, useful, "two rows of one class and a row of another")
        return self

    def neighbourhoods(self, tasks: Tasks, index: int) -> SoftNeighbours:
        grid = PairGrid(tasks.members[index])
        sizes = np.bincount(grid.codes[grid.candidates], minlength=grid.codes.max(initial=0) + 1)
        anchors = grid.anchors[sizes[grid.codes[grid.anchors]] > grid.is_candidate[grid.anchors]]
        if self.sample is not None and len(anchors) * len(grid.candidates) > self.sample:
            kept = max(self.sample // len(grid.candidates), 1)
            anchors = np.sort(np.random.default_rng(self.random_state).choice(anchors, kept, replace=False))
        return SoftNeighbours(anchors, grid.candidates, grid.codes, grid.row_weights)

    def value(self, point: Point) -> Floats:
        sets = (self.neighbourhoods(point.tasks, t).measured(point.distances(t)) for t in range(len(point.tasks)))
        return np.array([sum(loss for _, loss, _ in blocks) for blocks in sets], dtype=np.float64)

    def comparison_count(self, tasks: Tasks, index: int) -> int:
        sets = self.neighbourhoods(tasks, index)
        return len(sets.anchors) * len(sets.candidates)

    def embedded_slope(self, view: View) -> Slope:
        slope, sets = Slope.zero(view), self.neighbourhoods(view.tasks, view.index)
        for anchors, loss, weights in sets.measured(view.distances):
            slope.add(loss)
            slope.add_block(view, anchors, sets.candidates, weights)
        return slope

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        tasks, metrics = point.tasks, point.metrics
        if multiplier is not None:
            metrics = checks.finite_array(self._multiplier_name, multiplier, metrics.shape)
        return self.of_lines(
            point, (self.neighbourhoods(tasks, t).tangent(tasks.centred(t), m) for t, m in enumerate(metrics))
        )

    def safe_minorant(self, point: Point) -> Minorant:
        lines = []
        for index in range(len(point.tasks)):
            sets, rows = self.neighbourhoods(point.tasks, index), point.tasks.centred(index)
            spread = rows.T @ rows / len(rows)
            scale = diagonal_scale(spread)
            line = sets.tangent(rows, _FAR * np.linalg.pinv(spread / scale, 1e-10, True) / scale)
            if np.linalg.eigvalsh(line.slope / scale)[0] < -1e-9 * line.load:  # the class-mates' weights have no slope
                entropy = sum(float(sets.row_weights[own] @ entr(sets.mates(own)).sum(axis=1)) for own in sets.blocks())
                line = sets.line(entropy, 0 * line.slope)._replace(load=0.0)
            lines.append(line)
        return self.of_lines(point, lines)

    def latex(self) -> str:
        return r"\sum_i \Big( \frac{1}{|C_i|} \sum_{j \in C_i} d_t(i, j) + \log \sum_{l \ne i} e^{-d_t(i, l)} \Big)"
