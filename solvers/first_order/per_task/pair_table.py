"""A list of comparisons by its distinct pairs, so that a loss on it takes a few loops without a branch.

With E = X Y for the metric Y Yᵀ, or more generally with the two sides of `Geometry`, one evaluation is

    d_p ← the distance of each distinct pair p
    r ← offset + d_near − d_far, and α ← its updated multiplier, for each comparison
    w_p ← the sum of the signed multipliers of the comparisons that hold p
    half the gradient in E ← Laplacian(w) · E
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order.kernels import compiled
from mtml_convex.solvers.first_order.simd import add_row, row_dot

#: The penalty σ, and the width and cap of the shape, whose gradient is clip(r/width, 0, cap).
Ramp: TypeAlias = tuple[float, float, float]


class Envelope(NamedTuple):
    """Sums over the comparisons, each counted by its mass, and each comparison's r and α.

    Attributes:
        constant: Σ α·offset − f*(α), for the shape's conjugate f*.
        linear: Σ α·r − f*(α), with the pulled pairs' distances.
        moved: Σ (α − old)².
    """

    constant: float
    linear: float
    moved: float
    residuals: Floats
    alpha: Floats


class PairTable:
    """Of comparisons (i, j, l) among `size` rows, and of `pulled` triples (i, j, i) whose distances are simply added.

    One evaluation calls `measure`, `envelope` and `half_gradient`, in that order. Each reads what the one before set.

    Attributes:
        pairs: The distinct pairs (i, j) and (i, l), in runs by anchor, as triples (i, j, i).
        distances: Theirs, which `measure` sets.
        weights: Their weights in the gradient, which `envelope` sets.
    """

    def __init__(self, triples: Ints, pulled: Ints, size: int) -> None:
        self.triples = triples
        both = np.concatenate([triples, pulled], dtype=np.int32)
        self._places = np.empty((len(both), 2), np.uint32)
        pairs = np.empty((2 * len(both) + 1, 3), np.int32)
        count = _tabulate(both, np.full((3, size), -1, np.int32), np.empty(len(both), np.int32), pairs, self._places)
        self.pairs = pairs[:count].copy()
        self.distances = np.empty(count)
        self.weights = np.empty(count)
        self._by_row = np.empty(size)
        self._active = np.empty(count + 1, np.uint32)

    def measure(self, right: Floats, left: Floats) -> None:
        _measure(right, left, self.pairs, self._by_row, self.distances)

    def envelope(
        self, offsets: Floats, masses: Floats, old: Floats, ramp: Ramp, weight: float, pulls: Floats
    ) -> Envelope:
        """The comparisons count `weight` times. `pulls` are the pulled pairs' weights, or empty to leave those out."""
        residuals = np.empty(len(offsets))
        alpha = np.empty(len(offsets))
        terms = (offsets, masses, old, *ramp, weight, pulls)
        sums = _envelope(self._places, self.distances, *terms, self.weights, residuals, alpha)
        return Envelope(*sums, residuals, alpha)

    def half_gradient(self, embedded: Floats) -> Floats:
        """Half the gradient of Σ weights · d in the embedded rows."""
        in_rows = np.zeros(embedded.shape, embedded.dtype)
        _add_laplacian(embedded, self.pairs, self.weights, self._active, self._by_row, in_rows)
        return in_rows


@compiled
def _tabulate(triples: Ints, by_row: Ints, following: Ints, pairs: Ints, places: Ints) -> int:
    """Fill `pairs`, and each comparison's two `places` in them. `by_row` starts at −1."""
    first = by_row[0]
    last_anchor = by_row[1]
    last_place = by_row[2]
    for m in range(triples.shape[0] - 1, -1, -1):  # a linked list of each anchor's comparisons
        following[m] = first[triples[m, 0]]
        first[triples[m, 0]] = m
    count = 0
    for i in range(first.shape[0]):
        m = first[i]
        while m >= 0:
            for end in range(2):
                other = np.uint32(triples[m, end + 1])
                is_new = last_anchor[other] != i
                pairs[count, 0] = pairs[count, 2] = last_anchor[other] = i
                pairs[count, 1] = other
                places[m, end] = last_place[other] = count if is_new else last_place[other]
                count += is_new
            m = following[m]
    return count


@compiled
def _measure(right: Floats, left: Floats, pairs: Ints, norms: Floats, distances: Floats) -> None:
    for row in range(right.shape[0]):
        norms[row] = row_dot(left, row, right, row)
    for p in range(pairs.shape[0]):
        # Unsigned indices need no check for wrapping around.
        i = np.uint32(pairs[p, 0])
        j = np.uint32(pairs[p, 1])
        distances[p] = (norms[i] + norms[j] - 2 * row_dot(left, i, right, j)) * (i != j)


@compiled
def _envelope(
    places: Ints,
    distances: Floats,
    offsets: Floats,
    masses: Floats,
    old: Floats,
    sigma: float,
    width: float,
    cap: float,
    weight: float,
    pulls: Floats,
    weights: Floats,
    residuals: Floats,
    new: Floats,
) -> tuple[float, float, float]:
    count = offsets.shape[0]
    for m in range(count):
        residuals[m] = distances[places[m, 0]] - distances[places[m, 1]]
    constant = linear = moved = 0.0
    damping = 1 / (1 + sigma * width)
    for m in range(count):
        residuals[m] = residual = residuals[m] + offsets[m]
        alpha = (old[m] + sigma * residual) * damping
        alpha = 0.0 if alpha < 0 else alpha
        new[m] = alpha = cap if alpha > cap else alpha
        constant += masses[m] * alpha * (offsets[m] - width / 2 * alpha)
        linear += masses[m] * alpha * (residual - width / 2 * alpha)
        moved += masses[m] * (alpha - old[m]) * (alpha - old[m])
    for p in range(weights.shape[0]):
        weights[p] = 0.0
    for m in range(count):
        multiplier = weight * masses[m] * new[m]
        weights[places[m, 0]] += multiplier
        weights[places[m, 1]] -= multiplier
    pulled = 0.0
    for m in range(pulls.shape[0]):
        weights[places[count + m, 0]] += pulls[m]
        pulled += pulls[m] * distances[places[count + m, 0]]
    return weight * constant, weight * linear + pulled, weight * moved


@compiled
def _add_laplacian(rows: Floats, pairs: Ints, weights: Floats, active: Ints, degrees: Floats, total: Floats) -> None:
    count = 0
    for p in range(pairs.shape[0]):
        active[count] = p
        count += (weights[p] != 0) & (pairs[p, 0] != pairs[p, 1])
    for row in range(rows.shape[0]):
        degrees[row] = 0.0
    for place in range(count):
        i = np.uint32(pairs[active[place], 0])
        j = np.uint32(pairs[active[place], 1])
        weight = weights[active[place]]
        degrees[i] += weight
        degrees[j] += weight
        add_row(total, i, rows, j, -weight)
        add_row(total, j, rows, i, -weight)
    for row in range(rows.shape[0]):
        add_row(total, row, rows, row, degrees[row])
