"""Each anchor's softmax over the other rows of its task."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from mtml_convex.formulations.data.distances import Distances, TaskMinorant
from mtml_convex.formulations.numerics.arrays import Floats, Ints, row_blocks
from mtml_convex.formulations.numerics.context import IDLE, Context
from mtml_convex.formulations.numerics.linalg import symmetrise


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
        """A few anchors at a time: they, their loss, and its gradient in each distance."""
        for anchors in self.blocks():
            block = distances.block(anchors, self.candidates)
            mates = self.mates(anchors)
            picked, logs = self.softmax(anchors, block)
            weights = self.row_weights[anchors]
            yield anchors, float(weights @ (np.vecdot(mates, block) + logs)), weights[:, None] * (mates - picked)

    def tangent(self, rows: Floats, metric: Floats, context: Context = IDLE) -> TaskMinorant:
        """log Σ exp(−d) ≥ entropy(p) − p·d for any probabilities p; take those of `metric`."""
        candidates = rows[self.candidates]
        constant = 0.0
        gradient = np.zeros_like(metric)
        distances = Distances.under(rows, metric).in_context(context)
        for anchors in self.blocks():
            picked, _ = self.softmax(anchors, distances.block(anchors, self.candidates))
            constant += float(self.row_weights[anchors] @ entr(picked).sum(axis=1))
            weights = self.row_weights[anchors, None] * (self.mates(anchors) - picked)
            # Each row of the weights adds up to 0, so the anchors' own squares drop out.
            gradient += (candidates.T * weights.sum(axis=0)) @ candidates - 2 * rows[anchors].T @ (weights @ candidates)
        return self.minorant(constant, symmetrise(gradient))

    def minorant(self, entropy: float, gradient: Floats) -> TaskMinorant:
        mass = float(self.row_weights[self.anchors].sum())
        return TaskMinorant(entropy, gradient, 2 * mass, abs(entropy) + mass)
