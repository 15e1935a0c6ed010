"""The compiled search of all pairs of a task for hinges near or past their kink, a block of anchors at a time."""

from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints, row_blocks
from mtml_convex.solvers.first_order.kernels import compiled, dot_rows, link, ramp_value

_BLOCK_ENTRIES = 1 << 17  # a block of distances that stays in the processor's cache
_PAIRS_A_CALL = 1 << 25  # about a tenth of a second


class Grid(NamedTuple):
    """A task's implicit hinges. `slots` holds each row's targets; without columns, the hinges are on pairs."""

    anchors: Ints
    candidates: Ints
    codes: Ints
    two_sided: Bools
    row_weights: Floats
    slots: Ints
    similar_offset: float
    dissimilar_offset: float
    width: float
    cap: float


def search(
    rows: Floats,
    embedded: Floats,
    mapped: Floats,
    grid: Grid,
    known: Ints,
    low: float,
    high: float,
    found: Ints,
    degrees: Floats,
    mixed: Floats,
) -> tuple[int, float, float, float]:
    """`_search`, in calls so short that a time limit or Ctrl-C is noticed between them."""
    count, mass, offsets, values = 0, 0.0, 0.0, 0.0
    for part in row_blocks(len(grid.anchors), len(grid.candidates), _PAIRS_A_CALL):
        some = grid if part.stop - part.start >= len(grid.anchors) else grid._replace(anchors=grid.anchors[part])
        more = _search(rows, embedded, mapped, some, known, low, high, found[count:], degrees, mixed)
        count, mass, offsets, values = count + more[0], mass + more[1], offsets + more[2], values + more[3]
    return count, mass, offsets, values


@compiled
def _search(
    rows: Floats,
    embedded: Floats,
    mapped: Floats,
    grid: Grid,
    known: Ints,
    low: float,
    high: float,
    found: Ints,
    degrees: Floats,
    mixed: Floats,
) -> tuple[int, float, float, float]:
    """Sort the hinges that are not `known` (a list in order of anchor) by their residual.

    Distances are (embedded_i − embedded_l) · (mapped_i − mapped_l): these are X and X M, or both X Y for M = Y Yᵀ.
    Those in (low, high] are written to `found` while it has room. Those above `high` are folded, each by its mass,
    into `degrees` and `mixed` unless these are empty. Returns how many were found, the mass of those folded, and
    the sums by mass of their offsets and of their values.
    """
    n, d = embedded.shape
    anchors, candidates, codes, slots = grid.anchors, grid.candidates, grid.codes, grid.slots
    on_pairs, width, folding = slots.shape[1] == 0, max(slots.shape[1], 1), len(degrees) > 0
    norms = np.empty(n)
    for i in range(n):
        norms[i] = dot_rows(mapped, i, embedded, i)
    # With one more column, a single product gives d(i, l) − norms[i].
    right = np.empty((d + 1, len(candidates)))
    for c in range(len(candidates)):
        for column in range(d):
            right[column, c] = embedded[candidates[c], column]
        right[d, c] = norms[candidates[c]]
    height = min(max(_BLOCK_ENTRIES // max(len(candidates), 1), 16), len(anchors))
    left, block = np.ones((height, d + 1)), np.empty((height, len(candidates)))
    known_for = np.full((n, width), -1, np.int32)
    reach, pulls = np.empty(width), np.zeros(width)
    candidate_codes, hits = codes[candidates], np.empty(len(candidates) + 1, np.int32)
    all_two_sided = on_pairs and grid.two_sided[candidates].all()
    count = place = 0
    folded = offsets = values = 0.0
    for a in range(len(anchors)):
        if a % height == 0:
            size = min(height, len(anchors) - a)
            for b in range(size):
                for column in range(d):
                    left[b, column] = -2 * mapped[anchors[a + b], column]
            np.dot(left[:size], right, block[:size])
        i, shifted = anchors[a], block[a % height]
        mass = grid.row_weights[i]
        while place < len(known) and known[place, 0] <= i:
            j, l = known[place, 1], known[place, 2]
            for slot in range(width):
                if on_pairs or slots[i, slot] == j:
                    known_for[j if l == i else l, slot] = known[place, 0]
            place += 1
        # Rows of other classes matter below `nearer`, and those of the anchor's own above `further`.
        nearer, further, first = -np.inf, np.inf, 0
        if on_pairs:
            nearer, further = grid.dissimilar_offset - low - norms[i], low - grid.similar_offset - norms[i]
            first = np.searchsorted(candidates, i) if all_two_sided and grid.two_sided[i] else 0
        for slot in range(slots.shape[1]):
            j = slots[i, slot]
            reach[slot] = -np.inf if j < 0 else 1 + norms[j] - 2 * dot_rows(mapped, i, embedded, j)
            nearer = max(nearer, reach[slot] - low)
        for hit in range(_sift(shifted, candidate_codes, codes[i], nearer, further, first, hits)):
            l, distance = candidates[hits[hit]], shifted[hits[hit]]
            if on_pairs:
                if (l <= i and grid.two_sided[i] and grid.two_sided[l]) or known_for[l, 0] == i:
                    continue
                same = codes[i] == codes[l]
                sign, offset = (1.0, grid.similar_offset) if same else (-1.0, grid.dissimilar_offset)
                residual = offset + sign * (distance + norms[i])
                if residual > high:
                    both = mass * grid.row_weights[l]
                    folded, offsets = folded + both, offsets + both * offset
                    values += both * ramp_value(residual, grid.width, grid.cap)
                    if folding:
                        link(rows, i, l, sign * both, degrees, mixed)
                elif residual > low:
                    count = _record(found, count, i, l if same else i, i if same else l)
                continue
            pushes = 0.0
            for slot in range(width):
                residual = reach[slot] - distance
                if residual <= low or known_for[l, slot] == i:
                    continue
                if residual > high:
                    pushes, values = pushes + mass, values + mass * ramp_value(residual, grid.width, grid.cap)
                    pulls[slot] += mass
                else:
                    count = _record(found, count, i, slots[i, slot], l)
            folded, offsets = folded + pushes, offsets + pushes
            if pushes and folding:
                link(rows, i, l, -pushes, degrees, mixed)
        for slot in range(slots.shape[1]):
            if pulls[slot] and folding:
                link(rows, i, slots[i, slot], pulls[slot], degrees, mixed)
            pulls[slot] = 0
    return count, folded, offsets, values


@compiled
def _sift(distances: Floats, codes: Ints, code: int, nearer: float, further: float, first: int, hits: Ints) -> int:
    """List the places from `first` on that matter. They are flagged without a branch, and read eight at a time."""
    flags = np.zeros((len(distances) + 7) // 8 * 8, np.uint8)
    # Unsigned indices need no check for wrapping around, which lets the loop vectorise.
    for c in range(np.uint64(first), np.uint64(len(distances))):
        same = codes[c] == code
        flags[c] = (same & (distances[c] > further)) | ((not same) & (distances[c] < nearer))
    count, words = 0, flags.view(np.uint64)
    for word in range(first // 8, len(words)):
        if words[np.uint64(word)]:
            for c in range(8 * word, 8 * word + 8):
                hits[np.uint64(count)] = c
                count += flags[np.uint64(c)]
    return count


@compiled
def _record(found: Ints, count: int, i: int, j: int, l: int) -> int:
    if count < len(found):
        found[count, 0], found[count, 1], found[count, 2] = i, j, l
    return count + 1
