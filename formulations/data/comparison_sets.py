"""Sets of comparisons, each with the residual offset + d(i, j) − d(i, l), over positions in one task's rows.

This one form holds triplets and pairs alike: a similar pair is (i, j, i) and a dissimilar one is
(i, i, l), because d(i, i) = 0. A set's `shape` is the loss of a residual: by default the hinge [·]₊.
Solvers and certificates see a loss on pairs or triplets only through these sets.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from mtml_convex.formulations.data.comparisons import PairGrid
from mtml_convex.formulations.data.distances import Distances, TaskMinorant, scatter, twins
from mtml_convex.formulations.data.tiles import tiles
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints, row_blocks
from mtml_convex.formulations.numerics.shapes import HINGE, Shape


@dataclass(frozen=True, eq=False)
class Comparisons(ABC):
    """`weight` times the sum of some comparisons' losses, each weighted by its mass, in a task of `size` rows."""

    size: int
    weight: float
    shape: Shape = field(default=HINGE, kw_only=True)

    @property
    @abstractmethod
    def count(self) -> int:
        """How many comparisons there are."""

    @abstractmethod
    def scan(self, distances: Distances, above: float = 0.0) -> Iterator[tuple["ListedComparisons", Floats]]:
        """The comparisons whose residual exceeds `above`, with those residuals, a few megabytes at a time."""

    @abstractmethod
    def look_up(self, triples: Ints) -> "ListedComparisons":
        """These triples as the set holds them. A repeat adds to the mass, which is 0 for a triple outside the set."""

    def chunks(self) -> Iterator["ListedComparisons"]:
        """Every comparison, a few megabytes at a time."""
        for chunk, _ in self.scan(Distances.euclidean(np.zeros((self.size, 1))), -np.inf):
            yield chunk

    def listed(self) -> "ListedComparisons":
        """Every comparison at once. Look at `count` first."""
        return self.join(self.chunks())

    def join(self, chunks: Iterable["ListedComparisons"]) -> "ListedComparisons":
        """Some chunks of this set as one list."""
        parts = [self.subset(np.empty((0, 3), dtype=np.int64), np.empty(0)), *chunks]
        return self.subset(*map(np.concatenate, zip(*((p.triples, p.offsets, p.masses) for p in parts), strict=True)))

    def subset(self, triples: Ints, offsets: Floats, masses: Floats | None = None) -> "ListedComparisons":
        masses = np.ones(len(triples)) if masses is None else masses
        return ListedComparisons(self.size, self.weight, triples, offsets, masses, shape=self.shape)

    def active(self, distances: Distances) -> Iterator[tuple["ListedComparisons", Floats]]:
        """As `scan`, for the comparisons whose value or gradient may not be zero."""
        return self.scan(distances, self.shape.onset)

    def total(self, distances: Distances) -> float:
        return self.weight * sum(
            chunk.shape.total(residuals, chunk.masses) for chunk, residuals in self.active(distances)
        )

    def shifted(self, threshold: float) -> Self:
        """The set with the threshold of its pairs raised. Triplets have none."""
        return self

    def keys(self, triples: Ints) -> Ints:
        """One integer per triple, ordered as the triples are."""
        return (triples[:, 0].astype(np.int64) * self.size + triples[:, 1]) * self.size + triples[:, 2]


@dataclass(frozen=True, eq=False)
class ListedComparisons(Comparisons):
    """Comparisons given one by one."""

    triples: Ints
    offsets: Floats
    masses: Floats

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", self.shape.at_offsets(self.offsets))

    @classmethod
    def of_pairs(
        cls,
        size: int,
        weight: float,
        pairs: Ints,
        similar: Bools,
        margin: Floats | float,
        shape: Shape = HINGE,
        masses: Floats | None = None,
    ) -> Self:
        """[margin + d]₊ for the similar pairs and [margin − d]₊ for the others."""
        i, j = pairs.T
        triples = np.column_stack([i, np.where(similar, j, i), np.where(similar, i, j)])
        return cls(
            size,
            weight,
            triples,
            np.zeros(len(pairs)) + margin,
            np.ones(len(pairs)) if masses is None else masses,
            shape=shape,
        )

    @property
    def count(self) -> int:
        return len(self.triples)

    @property
    def signs(self) -> Floats:
        """+1 for a similar pair, −1 for a dissimilar one, 0 for a triplet."""
        i, j, l = self.triples.T
        return (i == l).astype(np.float64) - (i == j)

    @property
    def pairs(self) -> Ints:
        """The two ends of comparisons that are on pairs."""
        i, j, l = self.triples.T
        return np.column_stack([i, np.where(i == j, l, j)])

    def minorant(self, rows: Floats, multipliers: Floats) -> TaskMinorant:
        """An affine minorant of these comparisons' loss, as a function of M, for multipliers in the shape's range."""
        weighted = self.weight * self.masses * multipliers
        conjugates = np.where(self.masses > 0, self.shape.conjugate(multipliers), 0.0)
        # An unbounded multiplier on equal rows would leave its rounding in G.
        i, j, l = (self.triples if np.all(np.isfinite(self.shape.largest_multiplier)) else twins(rows)[self.triples]).T
        gradient = scatter(rows, np.concatenate([i, i]), np.concatenate([j, l]), np.concatenate([weighted, -weighted]))
        constant = float(weighted @ self.offsets - self.weight * (self.masses @ conjugates))
        size = float(weighted @ np.abs(self.offsets) + self.weight * (self.masses @ np.abs(conjugates)))
        return TaskMinorant(constant, gradient, float(weighted @ (1.0 * (i != j) + (i != l))), size)

    def residuals(self, distances: Distances) -> Floats:
        i, j, l = self.triples.T
        return self.offsets + distances.pairs(i, j) - distances.pairs(i, l)

    def take(self, chosen: Bools | Ints) -> "ListedComparisons":
        places = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return self.subset(self.triples.take(places, axis=0), self.offsets[places], self.masses[places])

    def scan(self, distances: Distances, above: float = 0.0) -> Iterator[tuple["ListedComparisons", Floats]]:
        residuals = self.residuals(distances)
        yield self.take(residuals > above), residuals[residuals > above]

    def look_up(self, triples: Ints) -> "ListedComparisons":
        keys, offsets, masses = self._merged
        place = np.searchsorted(keys, wanted := self.keys(triples))
        return self.subset(triples, offsets[place], masses[place] * (keys[place] == wanted))

    def shifted(self, threshold: float) -> Self:
        return replace(self, offsets=self.offsets - threshold * self.signs)

    @cached_property
    def _merged(self) -> tuple[Ints, Floats, Floats]:
        """The distinct keys, ending in one that is larger than any, with their offsets and masses."""
        keys, first, place = np.unique(np.append(self.keys(self.triples), np.iinfo(np.int64).max), True, True)
        offsets = np.append(self.offsets, 1.0)
        each = np.append(self.masses, 0.0)
        masses = np.bincount(place, each).astype(np.float64)
        # Repeats of a triple may differ in offset. Their mean keeps a bound true, by convexity.
        shifts = np.bincount(place, each * (offsets - offsets[first][place])) / np.where(masses > 0, masses, 1.0)
        return keys, offsets[first] + shifts, masses


@dataclass(frozen=True, eq=False)
class AllTriplets(Comparisons):
    """[1 + d(i, j) − d(i, l)]₊ for each target pair (i, j) and every candidate l of another class."""

    grid: PairGrid
    targets: Ints

    @cached_property
    def slots(self) -> Ints:
        """The targets of each of the task's rows, padded with -1."""
        anchors = self.targets[:, 0]
        place = np.arange(len(anchors)) - np.searchsorted(anchors, anchors)
        slots = np.full((self.size, place.max(initial=0) + 1), -1)
        slots[anchors, place] = self.targets[:, 1]
        return slots

    @property
    def count(self) -> int:
        codes = self.grid.codes
        candidates = self.grid.candidates
        sizes = np.bincount(codes[candidates], minlength=codes.max(initial=0) + 1)
        return int((len(candidates) - sizes[codes[self.targets[:, 0]]]).sum())

    def scan(self, distances: Distances, above: float = 0.0) -> Iterator[tuple[ListedComparisons, Floats]]:
        codes = self.grid.codes
        candidates = self.grid.candidates
        reach = np.full(self.slots.shape, -np.inf)
        reach[self.slots >= 0] = 1 + distances.pairs(*self.targets.T)
        furthest = reach.max(axis=1) - above if above > -np.inf else np.full(self.size, np.inf)
        for anchors, near in tiles(distances, np.unique(self.targets[:, 0]), candidates, codes, furthest):
            for part in row_blocks(len(anchors), len(near) * self.slots.shape[1]):
                some_anchors = anchors[part]
                block = distances.block(some_anchors, near)
                intruding = np.flatnonzero(
                    (block < furthest[some_anchors, None]) & (codes[some_anchors, None] != codes[near])
                )
                row, column = np.divmod(intruding, len(near))
                residuals = reach[some_anchors[row]] - block.take(intruding)[:, None]
                pair, slot = np.nonzero(residuals > above)
                i = some_anchors[row[pair]]
                triples = np.column_stack([i, self.slots[i, slot], near[column[pair]]])
                yield self.subset(triples, np.ones(len(triples)), self.grid.row_weights[i]), residuals[pair, slot]

    def look_up(self, triples: Ints) -> ListedComparisons:
        i, j, l = triples.T
        is_target = (self.slots[i] == j[:, None]).any(axis=1)
        held = is_target & self.grid.is_candidate[l] & (self.grid.codes[i] != self.grid.codes[l])
        return self.subset(triples, np.ones(len(triples)), held * self.grid.row_weights[i])


@dataclass(frozen=True, eq=False)
class AllPairs(Comparisons):
    """[margin − s(threshold + baseline(i, j) − d(i, j))]₊ over every pair of a grid.

    The baseline is the squared Euclidean distance between `baseline_rows`, or 0 without them. With
    `dissimilar_only` the similar pairs are left out.
    """

    grid: PairGrid
    margin: float
    threshold: float
    baseline_rows: Floats | None = None
    dissimilar_only: bool = False

    @property
    def count(self) -> int:
        if self.dissimilar_only:
            return sum(int((counted & ~similar).sum()) for _, counted, similar in self.grid.blocks())
        return self.grid.count

    def scan(self, distances: Distances, above: float = 0.0) -> Iterator[tuple[ListedComparisons, Floats]]:
        candidates = self.grid.candidates
        for anchors, counted, similar in self.grid.blocks():
            block = distances.block(anchors, candidates)
            levels = np.full((1, 1), self.threshold)
            if self.baseline_rows is not None:
                levels = levels + Distances.euclidean(self.baseline_rows).block(anchors, candidates)
            # Most pairs are inactive, so a cheap test picks the others before any residual is formed.
            allowance = self.margin - above
            matters = ~similar & (block < levels + allowance)
            if not self.dissimilar_only:
                matters |= similar & (block > levels - allowance)
            cells = row, column = np.divmod(np.flatnonzero(matters & counted), len(candidates))
            signs = np.where(similar[cells], 1.0, -1.0)
            pairs = np.column_stack([anchors[row], candidates[column]])
            offsets = self.margin - signs * np.broadcast_to(levels, block.shape)[cells]
            masses = self.grid.row_weights[pairs[:, 0]] * self.grid.row_weights[pairs[:, 1]]
            chunk = ListedComparisons.of_pairs(self.size, self.weight, pairs, signs > 0, offsets, self.shape, masses)
            yield chunk, offsets + signs * block[cells]

    def look_up(self, triples: Ints) -> ListedComparisons:
        i, j, l = triples.T
        similar = i == l
        other = np.where(similar, j, l)
        held = (similar != (i == j)) & self.grid.holds(i, other) & ~(similar & self.dissimilar_only)
        held &= (self.grid.codes[i] == self.grid.codes[other]) == similar
        level: Floats | float = self.threshold
        if self.baseline_rows is not None:
            level = level + Distances.euclidean(self.baseline_rows).pairs(i, other)
        return self.subset(
            triples,
            self.margin - np.where(similar, 1.0, -1.0) * level,
            held * self.grid.row_weights[i] * self.grid.row_weights[other],
        )

    def shifted(self, threshold: float) -> Self:
        return replace(self, threshold=self.threshold + threshold)
