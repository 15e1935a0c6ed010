"""Compiled loops over listed comparisons (i, j, l), whose residual is offset + d(i, j) − d(i, l).

Lists are grouped by anchor i, so that a pair shared by several comparisons is dealt with once. No z zᵀ is
formed: distances come from one product X M, and Σ w z zᵀ from Xᵀ (Laplacian · X).

The first fit waits for the compiler, so what is compiled is plain loops. Their callers allocate and multiply.
"""

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.core.compiled import compiler
from mtml_convex.solvers.first_order.simd import add_row, row_dot

# Reordering sums lets them vectorise. Infinities must keep their meaning, so fastmath is not all on.
# Without Numba's runtime a kernel cannot allocate, counts no references, and compiles sooner.
compiled = compiler(
    nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy", no_cfunc_wrapper=True, _nrt=False
)


def differences(rows: Floats, mapped: Floats, triples: Ints) -> Floats:
    """d(i, j) − d(i, l) for each triple, given the rows times the metric."""
    result = np.empty(len(triples), rows.dtype)
    rows = np.ascontiguousarray(rows)
    mapped = np.ascontiguousarray(mapped, rows.dtype)
    _differences(rows, mapped, triples, np.empty((len(rows), 2), rows.dtype), np.empty(len(rows), np.int32), result)
    return result


@compiled
def _differences(rows: Floats, mapped: Floats, triples: Ints, known: Floats, anchor_of: Ints, result: Floats) -> None:
    """`known` takes each row's squared length, and its distance from the anchor that last needed it."""
    for row in range(rows.shape[0]):
        anchor_of[row] = -1
        known[row, 0] = row_dot(mapped, row, rows, row)
    for m in range(triples.shape[0]):
        # Unsigned indices need no check for wrapping around.
        i = np.uint32(triples[m, 0])
        near = np.uint32(triples[m, 1])
        far = np.uint32(triples[m, 2])
        known[i, 1] = 0
        anchor_of[i] = i
        for j in (near, far):
            if anchor_of[j] != i:
                known[j, 1] = known[i, 0] + known[j, 0] - 2 * row_dot(mapped, i, rows, j)
                anchor_of[j] = i
        result[m] = known[near, 1] - known[far, 1]


def spread(rows: Floats, triples: Ints, weights: Floats, far_sign: float, degrees: Floats, mixed: Floats) -> Floats:
    """Σ weights · (z_ij z_ijᵀ + far_sign · z_il z_ilᵀ), on top of the sums in `degrees` and `mixed`.

    A pair (i, j) of weight w adds w to the degrees of both, and −w · rows[j] to mixed[i].
    """
    partners = np.empty(2 * len(triples), np.uint32)
    rows = np.ascontiguousarray(rows)
    _link(rows, triples, weights, far_sign, partners, np.zeros(len(rows), rows.dtype), degrees, mixed)
    half = np.dot(rows.T, mixed)
    return half + half.T


@compiled
def _link(
    rows: Floats,
    triples: Ints,
    weights: Floats,
    far_sign: float,
    partners: Ints,
    pending: Floats,
    degrees: Floats,
    mixed: Floats,
) -> None:
    """Leave H · rows in `mixed`, where H + Hᵀ is the Laplacian."""
    size = triples.shape[0]
    count = 0
    for m in range(size):
        i = np.uint32(triples[m, 0])
        j = np.uint32(triples[m, 1])
        l = np.uint32(triples[m, 2])
        weight = weights[m]
        # Without a branch, which could not be predicted. A partner that is listed twice adds nothing the second time.
        partners[count] = j
        count += (weight != 0) & (pending[j] == 0) & (j != i)
        pending[j] += weight
        partners[count] = l
        count += (weight != 0) & (pending[l] == 0) & (l != i)
        pending[l] += far_sign * weight
        if m + 1 < size and triples[m + 1, 0] == i:
            continue
        for place in range(count):
            other = partners[place]
            pull = pending[other]
            pending[other] = 0
            degrees[i] += pull
            degrees[other] += pull
            add_row(mixed, i, rows, other, -pull)
        pending[i] = count = 0
    for row in range(rows.shape[0]):
        add_row(mixed, row, rows, row, degrees[row] / 2)


def packed_products(left: Floats, right: Floats, weights: Floats, first: Ints, second: Ints) -> Floats:
    """Row m holds √weights[m] · (u vᵀ + v uᵀ)/2 at the entries (first, second), off the diagonal times √2."""
    result = np.empty((len(left), len(first)))
    dense = np.ascontiguousarray  # each other layout would be compiled anew
    _pack(dense(left), dense(right), np.sqrt(weights / 2), dense(first), dense(second), result)
    return result


@compiled
def _pack(left: Floats, right: Floats, roots: Floats, first: Ints, second: Ints, result: Floats) -> None:
    for m in range(result.shape[0]):
        for entry in range(result.shape[1]):
            a = first[entry]
            b = second[entry]
            value = roots[m] * (left[m, a] * right[m, b] + left[m, b] * right[m, a])
            result[m, entry] = value * 0.5**0.5 if a == b else value
