"""The search of all pairs of a task for comparisons near or past their breakpoint, a block of anchors at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.data.comparison_sets import AllPairs, AllTriplets
from mtml_convex.formulations.data.tiles import Tile, are_worthwhile
from mtml_convex.formulations.numerics.arrays import Floats, Ints, row_blocks
from mtml_convex.solvers.first_order import kernels
from mtml_convex.solvers.first_order.kernels import compiled
from mtml_convex.solvers.first_order.per_task.geometry import Geometry, Sums
from mtml_convex.solvers.first_order.per_task.kept_tiles import KeptTiles
from mtml_convex.solvers.first_order.per_task.task_loss import sample_of
from mtml_convex.solvers.first_order.simd import add_row

NO_TRIPLES = np.empty((0, 3), dtype=np.int32)
_TALL_ROWS = 2  # a feature, up to which tiles would cost more than they save
_BLOCK_ENTRIES = 1 << 17  # a block of distances that stays in the processor's cache
_LEAST_HEIGHT = 16  # a product with fewer anchors mostly copies the candidates


class SearchResult(NamedTuple):
    """The comparisons near their breakpoint; and the mass, offsets, values and gradient of the folded ones."""

    triples: Ints
    mass: float
    offsets: float
    values: float
    gradient: Floats | None


class Search:
    """A task's implicit comparisons. A dissimilar pair counts as a triplet whose target is the anchor itself."""

    def __init__(self, comparisons: AllTriplets | AllPairs, geometry: Geometry) -> None:
        self._geometry = geometry
        rows = geometry.rows
        grid = comparisons.grid
        itself = np.arange(comparisons.size)[:, None]
        self._weights = grid.row_weights.copy()
        self._codes = grid.codes.astype(np.int32)
        self._shape = float(comparisons.shape.ramp or 0.0), float(comparisons.shape.largest_multiplier)
        #: For each anchor, the place among the candidates from which its pairs count.
        self._firsts = np.zeros(comparisons.size, dtype=np.int32)
        if isinstance(comparisons, AllTriplets):
            anchors = np.unique(comparisons.targets[:, 0])
            candidates = grid.candidates
            slots = comparisons.slots
            self.similar_offset = 1.0
            self.dissimilar_offset = 1.0
            self.on_pairs = False
        else:
            both = np.flatnonzero(grid.two_sided)
            anchors = grid.anchors
            candidates = np.append(both, np.setdiff1d(grid.candidates, both))
            slots = itself
            self._firsts[both] = 1 + np.arange(len(both))
            self.similar_offset = float(comparisons.margin - comparisons.threshold)
            self.dissimilar_offset = float(comparisons.margin + comparisons.threshold)
            self.on_pairs = True
        self._partner_weights = self._weights if self.on_pairs else np.ones(comparisons.size)
        self._numbers = np.arange(comparisons.size + 1, dtype=np.int32)
        self._counts_similar = isinstance(comparisons, AllPairs) and not comparisons.dissimilar_only
        self._anchors, self._candidates, self._slots = (a.astype(np.int32) for a in (anchors, candidates, slots))
        self._block_size = len(candidates) * min(len(anchors), max(_BLOCK_ENTRIES // len(candidates), _LEAST_HEIGHT))
        is_tall = not self.on_pairs and len(rows) > _TALL_ROWS * rows.shape[1] and are_worthwhile(anchors, candidates)
        self._tiles = (
            KeptTiles(rows, self._anchors, self._candidates, self._codes) if is_tall and not geometry.is_local else None
        )
        size = comparisons.size
        #: Written to, but never read, by a search that folds nothing.
        self._no_sums = Sums(np.zeros(size), np.zeros((size, 0)), np.zeros((size, 0)))
        self._slot_offsets = np.where(slots < 0, -np.inf, self.dissimilar_offset)
        ends = np.broadcast_arrays(itself, np.where(slots < 0, itself, slots), itself)
        self._pulled = np.stack(ends, axis=-1).reshape(-1, 3).astype(np.int32)

    def run(
        self, embedded: Floats, mapped: Floats, metric: Floats, known: Ints, low: float, high: float, most: float
    ) -> SearchResult | None:
        """Sort the comparisons that are not `known` (a list in order of anchor) by their residual.

        Distances are (embedded_i − embedded_l) · (mapped_i − mapped_l): these are X and X M, or both X Y for
        M = Y Yᵀ. Those in (low, high] are listed, and the search gives up if they are more than `most`. Those
        above are summed, and only in value if low = high.
        """
        return self._run(embedded, mapped, partial(self._tiles_under, metric), known, low, high, most)

    def estimated_total(self, metric: Floats) -> float:
        """The sum of all comparisons, from those of a sample of the anchors."""
        whole = [(self._sample, self._candidates)]
        searched = self._run(*self._geometry.sides(metric), lambda _: whole, NO_TRIPLES, 0.0, 0.0, np.inf)
        assert searched is not None
        return searched.values * len(self._anchors) / len(self._sample)

    @cached_property
    def _sample(self) -> Ints:
        return sample_of(self._anchors)

    def _tiles_under(self, metric: Floats, reach: Floats) -> Iterable[Tile]:
        return self._tiles.under(metric, reach) if self._tiles else [(self._anchors, self._candidates)]

    def _run(
        self,
        embedded: Floats,
        mapped: Floats,
        tiles: Callable[[Floats], Iterable[Tile]],
        known: Ints,
        low: float,
        high: float,
        most: float,
    ) -> SearchResult | None:
        n, width = self._slots.shape
        codes = self._codes
        reach = kernels.differences(embedded, mapped, self._pulled).reshape(n, width) + self._slot_offsets
        norms = np.vecdot(mapped, embedded)
        further = low - self.similar_offset if self._counts_similar else np.inf
        folds = low < high < np.inf
        rows = np.ascontiguousarray(self._geometry.features) if folds else self._no_sums.outgoing
        sums = self._geometry.new_sums() if folds else self._no_sums
        pulls = np.zeros((n, width))
        starts = known[:, 0].searchsorted(self._numbers)
        known_for = np.empty((n, width), np.int32)
        known_for.fill(-1)
        comparisons = (self._slots, reach, self._weights, self._partner_weights, self.similar_offset, *self._shape)
        sorting = (*comparisons, known, starts, known_for, low, high, rows, *sums, pulls)
        hits = np.empty(self._block_size + 8, np.int32)
        triples = np.empty((self._block_size * width if low < high else 0, 3), np.int32)
        listed = [NO_TRIPLES]
        count = 0
        values = 0.0
        nearer = reduce(np.maximum, reach.T) - low
        distances = np.empty(len(hits))
        for anchors, near, block in self._blocks(embedded, mapped, tiles(nearer)):
            words = np.zeros(len(near) // 8 + 1, np.uint64)
            ends = np.zeros(len(anchors) + 1, np.int32)
            thresholds = (self._firsts, nearer, further, words.view(np.uint8), words)
            _sift(block, anchors, norms, codes, norms.take(near), codes.take(near), *thresholds, hits, distances, ends)
            new, more = _sort(anchors, near, hits, distances, ends, codes, *sorting, triples)
            listed.append(triples[:new].copy())
            count += new
            values += more
            if count > most:
                return None
        if not (folds and (mass := float(pulls.sum()))):
            return SearchResult(np.concatenate(listed), 0.0, 0.0, values, None)
        similar = (mass + float(sums.degrees.sum()) / 2) / 2 if self.on_pairs else 0.0  # the others' links are negative
        offsets = similar * self.similar_offset + (mass - similar) * self.dissimilar_offset
        gradient = self._geometry.scatter(self._pulled, pulls.ravel(), -1.0, sums)
        return SearchResult(np.concatenate(listed), mass, offsets, values, gradient)

    def _blocks(self, embedded: Floats, mapped: Floats, tiles: Iterable[Tile]) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Some anchors, the candidates that may matter to them, and the products of the two."""
        gathered = np.empty_like(embedded)
        products = np.empty(self._block_size, embedded.dtype)
        for anchors, near in tiles:
            right = embedded.take(near, 0, gathered[: len(near)], "clip").T
            for part in row_blocks(len(anchors), len(near), self._block_size):
                self._geometry.context.checkpoint()
                some_anchors = anchors[part]
                block = products[: len(some_anchors) * len(near)].reshape(len(some_anchors), len(near))
                yield some_anchors, near, np.dot(mapped.take(some_anchors, 0), right, block)


@compiled
def _sift(
    block: Floats,
    anchors: Ints,
    norms: Floats,
    codes: Ints,
    near_norms: Floats,
    near_codes: Ints,
    firsts: Ints,
    nearer: Floats,
    further: float,
    flags: Ints,
    words: Ints,
    hits: Ints,
    distances: Floats,
    ends: Ints,
) -> None:
    """List the places in each row of `block` that matter: of another class if `nearer`, or of its own if `further`.

    They are flagged without a branch, and read eight at a time: `words` is the memory of `flags`.
    """
    number = block.dtype.type
    height, size = block.shape
    count = 0
    for a in range(height):
        i = anchors[a]
        norm = norms[i]
        code = codes[i]
        below = number(nearer[i] - norm)
        above = number(further - norm)
        # Unsigned indices need no check for wrapping around, which lets the loop vectorise.
        for c in range(np.uint64(firsts[i]), np.uint64(size)):
            shifted = near_norms[c] - number(2) * block[a, c]
            same = near_codes[c] == code
            flags[c] = (same & (shifted > above)) | ((not same) & (shifted < below))
        for word in range(size // 8 + 1):
            if words[word]:
                for place in range(8 * word, 8 * word + 8):
                    hits[count] = place
                    count += flags[place]
                words[word] = 0
        for hit in range(ends[a], count):
            column = np.uint32(hits[hit])
            distances[hit] = norm + near_norms[column] - number(2) * block[a, column]
        ends[a + 1] = count


@compiled
def _sort(
    anchors: Ints,
    near: Ints,
    hits: Ints,
    distances: Floats,
    ends: Ints,
    codes: Ints,
    slots: Ints,
    reach: Floats,
    weights: Floats,
    partner_weights: Floats,
    similar_offset: float,
    width: float,
    cap: float,
    known: Ints,
    starts: Ints,
    known_for: Ints,
    low: float,
    high: float,
    rows: Floats,
    degrees: Floats,
    outgoing: Floats,
    incoming: Floats,
    pulls: Floats,
    listed: Ints,
) -> tuple[int, float]:
    """Write the sifted comparisons to `listed`, or add them to the `Sums`. Give the count and the value."""
    count = 0
    values = 0.0
    targets = slots.shape[1]
    for a in range(anchors.shape[0]):
        i = np.uint32(anchors[a])
        for place in range(starts[i], starts[i + 1]):
            j = np.uint32(known[place, 1])
            l = np.uint32(known[place, 2])
            for slot in range(targets):
                if (l == i) | (slots[i, slot] == j):
                    known_for[j if l == i else l, slot] = i
        for hit in range(ends[a], ends[a + 1]):
            other = np.uint32(near[np.uint32(hits[hit])])
            link = 0.0
            distance = distances[hit]
            same = codes[other] == codes[i]
            mass = weights[i] * partner_weights[other]
            for slot in range(targets):
                residual = similar_offset + distance if same else reach[i, slot] - distance
                if (residual > low) & (known_for[other, slot] != i):
                    if residual > high:
                        gradient = cap if residual >= width * cap else residual / width
                        values += mass * gradient * (residual - width / 2 * gradient)
                        pulls[i, slot] += mass
                        link += mass
                    else:
                        listed[count, 0] = i
                        listed[count, 1] = other if same else slots[i, slot]
                        listed[count, 2] = i if same else other
                        count += 1
            if link:
                signed = link if same else -link
                degrees[i] += signed
                degrees[other] += signed
                add_row(outgoing, i, rows, other, -signed)
                if incoming.shape[1]:
                    add_row(incoming, other, rows, i, -signed)
    return count, values
