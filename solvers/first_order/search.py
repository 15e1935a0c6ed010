"""The search of all pairs of a task for hinges near or past their kink, a block of anchors at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.data.hinges import AllPairs, AllTriplets
from mtml_convex.formulations.data.tiles import are_worthwhile
from mtml_convex.formulations.numerics.arrays import Floats, Ints, row_blocks
from mtml_convex.solvers.first_order import kernels
from mtml_convex.solvers.first_order.kept_tiles import KeptTiles
from mtml_convex.solvers.first_order.kernels import compiled

NO_TRIPLES = np.empty((0, 3), dtype=np.int32)
CHEAP_ROWS = 2  # a feature, up to which a search costs less than the rest of an evaluation
_BLOCK_ENTRIES = 1 << 17  # a block of distances that stays in the processor's cache
_LEAST_HEIGHT = 16  # a product with fewer anchors mostly copies the candidates


class Found(NamedTuple):
    """The hinges near their kink; and of those past it the mass, and by mass their offsets, values and slope."""

    triples: Ints
    mass: float
    offsets: float
    values: float
    slope: Floats | None


class Search:
    """A task's implicit hinges. A dissimilar pair counts as a triplet whose target is the anchor itself."""

    def __init__(self, hinges: AllTriplets | AllPairs, rows: Floats) -> None:
        grid, own = hinges.grid, np.arange(hinges.size)[:, None]
        self._rows, self._weights, self._codes = rows, grid.row_weights.copy(), grid.codes.astype(np.int32)
        self._shape = float(hinges.shape.ramp or 0.0), float(hinges.shape.most)
        #: For each anchor, the place among the candidates from which its pairs count.
        self._firsts = np.zeros(hinges.size, dtype=np.int32)
        if isinstance(hinges, AllTriplets):
            anchors, candidates, slots = np.unique(hinges.targets[:, 0]), grid.candidates, hinges.slots
            self.similar_offset, self.dissimilar_offset, self.on_pairs = 1.0, 1.0, False
        else:
            both = np.flatnonzero(grid.two_sided)
            anchors, candidates, slots = grid.anchors, np.append(both, np.setdiff1d(grid.candidates, both)), own
            self._firsts[both] = 1 + np.arange(len(both))
            self.similar_offset = float(hinges.margin - hinges.threshold)
            self.dissimilar_offset, self.on_pairs = float(hinges.margin + hinges.threshold), True
        self._counts_similar = isinstance(hinges, AllPairs) and not hinges.dissimilar_only
        self._anchors, self._candidates, self._slots = (a.astype(np.int32) for a in (anchors, candidates, slots))
        self._block_size = len(candidates) * min(len(anchors), max(_BLOCK_ENTRIES // len(candidates), _LEAST_HEIGHT))
        is_tall = not self.on_pairs and len(rows) > CHEAP_ROWS * rows.shape[1] and are_worthwhile(anchors, candidates)
        self._tiles = KeptTiles(rows, self._anchors, self._candidates, self._codes) if is_tall else None
        self._slot_offsets = np.where(slots < 0, -np.inf, self.dissimilar_offset)
        ends = np.broadcast_arrays(own, np.where(slots < 0, own, slots), own)
        self._pulled = np.stack(ends, axis=-1).reshape(-1, 3).astype(np.int32)

    def run(
        self, embedded: Floats, mapped: Floats, metric: Floats, known: Ints, low: float, high: float, most: float
    ) -> Found | None:
        """Sort the hinges that are not `known` (a list in order of anchor) by their residual.

        Distances are (embedded_i − embedded_l) · (mapped_i − mapped_l): these are X and X M, or both X Y for
        M = Y Yᵀ. Those in (low, high] are listed, and the search gives up if they are more than `most`. Those
        above are summed, with their slope only if low < high.
        """
        (n, width), codes = self._slots.shape, self._codes
        reach = kernels.differences(embedded, mapped, self._pulled).reshape(n, width) + self._slot_offsets
        norms = np.asarray(np.vecdot(mapped, embedded), np.float64)
        further = low - self.similar_offset if self._counts_similar else np.inf
        rows = self._rows if low < high < np.inf else self._rows[:, :0]
        degrees, mixed, pulls, sums = np.zeros(n), np.zeros(rows.shape), np.zeros((n, width)), np.zeros(3)
        starts, known_for = known[:, 0].searchsorted(np.arange(n + 1, dtype=np.int32)), np.full((n, width), -1)
        found, count = [NO_TRIPLES], 0
        hits = np.empty(self._block_size + 8, np.int32)
        triples = np.empty((self._block_size * width if low < high else 0, 3), np.int32)
        for own, near, block in self._blocks(embedded, mapped, metric, reach, low):
            flags, ends = np.zeros(len(near) // 8 + 1, np.uint64), np.zeros(len(own) + 1, np.int32)
            limits = (self._firsts, reach, low, further)
            _sift(
                block,
                own,
                norms,
                codes,
                norms.take(near),
                codes.take(near),
                *limits,
                flags.view(np.uint8),
                flags,
                hits,
                ends,
            )
            hinges = (self._slots, reach, self._weights, self.on_pairs, self.similar_offset, self.dissimilar_offset)
            folds = (np.ascontiguousarray(rows), degrees, mixed, pulls, sums)
            sifted = (block, own, near, hits, ends, codes)
            new = _sort(*sifted, *hinges, *self._shape, known, starts, known_for, low, high, triples, *folds)
            found.append(triples[:new].copy())
            if (count := count + new) > most:
                return None
        slope = (
            kernels.spread(rows, self._pulled, pulls.ravel(), -1.0, degrees, mixed) if sums[0] and rows.size else None
        )
        return Found(np.concatenate(found), float(sums[0]), float(sums[1]), float(sums[2]), slope)

    def _blocks(
        self, embedded: Floats, mapped: Floats, metric: Floats, reach: Floats, low: float
    ) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Some anchors, the candidates that may matter to them, and the products of the two."""
        parts = (
            self._tiles.under(metric, reach.max(axis=1) - low) if self._tiles else [(self._anchors, self._candidates)]
        )
        gathered, products = np.empty_like(embedded), np.empty(self._block_size)
        for anchors, near in parts:
            right = embedded.take(near, 0, gathered[: len(near)], "clip").T
            for part in row_blocks(len(anchors), len(near), self._block_size):
                own = anchors[part]
                block = products[: len(own) * len(near)].reshape(len(own), len(near))
                yield own, near, np.matmul(mapped.take(own, 0), right, block)


@compiled
def _sift(
    block: Floats,
    anchors: Ints,
    norms: Floats,
    codes: Ints,
    near_norms: Floats,
    near_codes: Ints,
    firsts: Ints,
    reach: Floats,
    low: float,
    further: float,
    flags: Ints,
    words: Ints,
    hits: Ints,
    ends: Ints,
) -> None:
    """List the places in each row of `block` that matter, and put their distances there.

    They are flagged without a branch, and read eight at a time: `words` is the memory of `flags`.
    """
    count = 0
    for a in range(anchors.shape[0]):
        i, nearer = anchors[a], -np.inf
        for slot in range(reach.shape[1]):
            nearer = reach[i, slot] if reach[i, slot] > nearer else nearer
        below, above, code = nearer - low - norms[i], further - norms[i], codes[i]
        # Unsigned indices need no check for wrapping around, which lets the loop vectorise.
        for c in range(np.uint64(firsts[i]), np.uint64(block.shape[1])):
            shifted, same = near_norms[c] - 2 * block[a, c], near_codes[c] == code
            flags[c] = (same & (shifted > above)) | ((not same) & (shifted < below))
        for word in range(words.shape[0]):
            if words[word]:
                for place in range(8 * word, 8 * word + 8):
                    hits[np.uint64(count)] = place
                    count += flags[place]
                words[word] = 0
        for hit in range(ends[a], count):
            block[a, hits[hit]] = norms[i] + near_norms[hits[hit]] - 2 * block[a, hits[hit]]
        ends[a + 1] = count


@compiled
def _sort(
    block: Floats,
    anchors: Ints,
    near: Ints,
    hits: Ints,
    ends: Ints,
    codes: Ints,
    slots: Ints,
    reach: Floats,
    weights: Floats,
    on_pairs: bool,
    similar_offset: float,
    dissimilar_offset: float,
    width: float,
    cap: float,
    known: Ints,
    starts: Ints,
    known_for: Ints,
    low: float,
    high: float,
    found: Ints,
    rows: Floats,
    degrees: Floats,
    mixed: Floats,
    pulls: Floats,
    sums: Floats,
) -> int:
    """Write the sifted hinges to `found`, and say how many; or add them to the sums, as `kernels.spread` has them."""
    count = 0
    folded = offsets = values = 0.0
    for a in range(anchors.shape[0]):
        i = anchors[a]
        for place in range(starts[i], starts[i + 1]):
            j, l = known[place, 1], known[place, 2]
            for slot in range(slots.shape[1]):
                if l == i or slots[i, slot] == j:
                    known_for[j if l == i else l, slot] = i
        for hit in range(ends[a], ends[a + 1]):
            l, distance, link = near[hits[hit]], block[a, hits[hit]], 0.0
            same, mass = codes[l] == codes[i], weights[i] * (weights[l] if on_pairs else 1.0)
            for slot in range(slots.shape[1]):
                residual = similar_offset + distance if same else reach[i, slot] - distance
                if not residual > low or known_for[l, slot] == i:
                    continue
                if residual > high:
                    slope = cap if residual >= width * cap else residual / width
                    values += mass * slope * (residual - width / 2 * slope)
                    offsets += mass * (similar_offset if same else dissimilar_offset)
                    pulls[i, slot] += mass
                    folded, link = folded + mass, link + (mass if same else -mass)
                else:
                    found[count, 0] = i
                    found[count, 1] = l if same else slots[i, slot]
                    found[count, 2] = i if same else l
                    count += 1
            if link:
                degrees[i] += link
                degrees[l] += link
                for column in range(rows.shape[1]):
                    mixed[i, column] -= link * rows[l, column]
    sums[0] += folded
    sums[1] += offsets
    sums[2] += values
    return count
