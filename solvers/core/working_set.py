"""The working-set rule for sums of comparisons, which every solver that lists comparisons follows.

A hinge, or a smoothed one, is zero below its first breakpoint and linear beyond its last. A solver therefore needs to
list only the comparisons whose residual lies in a `Band` around the breakpoints:

1. `Band.partition` lists those at a trial point. The ones below the band are *dropped*, with the multiplier 0. The ones
   above it are *folded* into one linear term, with the largest multiplier.
2. A fixed multiplier replaces the shape by one of its tangents, so the reduced loss is never above the whole one. The
   two agree at any point that leaves no comparison `Partition.misjudged`, and a minimiser of the reduced problem is
   then one of the whole problem.
3. Otherwise the misjudged comparisons are listed too (`Partition.listing`), or the `nearest_triples` of them, or the
   partition is made anew at the better point.

The solvers differ in how wide a band they take, and in how they store the three parts.
"""

from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.numerics.shapes import Shape

Level = TypeVar("Level", bound=Floats | float)


class Partition(NamedTuple):
    """Which of some comparisons are listed and which are folded. The rest are dropped."""

    shape: Shape
    is_listed: Bools
    is_folded: Bools

    @property
    def fixed_multipliers(self) -> Floats:
        """Those of the comparisons that are not listed, with 0 for the listed ones."""
        return np.where(self.is_folded, self.shape.largest_multiplier, 0.0)

    def misjudged(self, residuals: Floats) -> Bools:
        """The comparisons that are not listed, and whose fixed multiplier is wrong at these residuals."""
        return ~self.is_listed & (self.shape.derivative(residuals) != self.fixed_multipliers)

    def gaps(self, residuals: Floats) -> Floats:
        """By how much the reduced loss understates each comparison: its Fenchel–Young gap, if it is misjudged."""
        fixed = self.fixed_multipliers
        tangents = fixed * residuals - self.shape.conjugate(fixed)
        return self.misjudged(residuals) * (self.shape.value(residuals) - tangents)

    def listing(self, more: Bools) -> "Partition":
        """The partition with these comparisons listed too."""
        return Partition(self.shape, self.is_listed | more, self.is_folded & ~more)

    def among(self, counts: Bools) -> "Partition":
        """The partition with all other comparisons dropped, which is exact if they have no weight."""
        return Partition(self.shape, self.is_listed & counts, self.is_folded & counts)


class Band(NamedTuple, Generic[Level]):
    """The residuals at which a comparison is listed. Its ends may differ from one comparison to the next."""

    shape: Shape
    low: Level
    high: Level

    @staticmethod
    def around_breakpoints(shape: Shape, reach: Floats | float) -> "Band[Floats | float]":
        """The residuals within `reach` of where the shape is not linear."""
        return Band(shape, -reach, _last_breakpoint(shape) + reach)

    def partition(self, residuals: Floats, multipliers: Floats | None = None) -> Partition:
        """The comparisons by their residuals.

        If they have `multipliers`, one stays listed until its multiplier has reached the value that it would be fixed
        at, so that leaving it out changes nothing.
        """
        is_dropped = residuals < self.low
        is_folded = residuals > self.high
        if multipliers is not None:
            is_dropped &= multipliers == 0
            is_folded &= multipliers == self.shape.largest_multiplier
        return Partition(self.shape, ~(is_dropped | is_folded), is_folded)


def tangents_at(shape: Shape, residuals: Floats) -> Partition:
    """The partition that lists no comparison, and fixes each on the side where its residual lies."""
    return Partition(shape, np.zeros(len(residuals), dtype=bool), residuals > _last_breakpoint(shape))


def clearances(shape: Shape, residuals: Floats) -> Floats:
    """The least reach of a band that lists each comparison. It is negative between the breakpoints."""
    return np.maximum(-residuals, residuals - _last_breakpoint(shape))


def nearest_triples(chunks: Iterable[tuple[Ints, Floats]], count: int) -> Ints:
    """The `count` triples of least clearance, from chunks of triples and their clearances. One is held at a time."""
    triples: Ints = np.empty((0, 3), dtype=np.int64)
    least: Floats = np.empty(0)
    for more_triples, more_clearances in chunks:
        triples = np.concatenate([triples, more_triples])
        least = np.concatenate([least, more_clearances])
        if len(least) > count:
            kept = np.argpartition(least, count)[:count]
            triples = triples[kept]
            least = least[kept]
    return triples


def _last_breakpoint(shape: Shape) -> float:
    """The residual from which the derivative is at its largest. It is infinite for the squared hinge."""
    assert shape.ramp is not None
    return shape.ramp * float(shape.largest_multiplier)
