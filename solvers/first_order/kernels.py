"""Compiled loops over listed hinges (i, j, l), whose residual is offset + d(i, j) − d(i, l).

Lists are grouped by anchor i, so that a pair shared by several hinges is dealt with once. No z zᵀ is
formed: distances come from one product X M, and Σ w z zᵀ from Xᵀ (Laplacian · X).
"""

from typing import TypeAlias

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.core.compiled import compiler

#: The penalty σ, and the width and cap of the shape, whose slope is clip(r/width, 0, cap).
Ramps: TypeAlias = tuple[float, float, float]

# Reordering sums lets them vectorise. Infinities must keep their meaning, so fastmath is not all on.
compiled = compiler(nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


@compiled
def dot_rows(left: Floats, i: int, right: Floats, j: int) -> float:
    total = left.dtype.type(0)
    for column in range(left.shape[1]):
        total += left[i, column] * right[j, column]
    return total  # type: ignore[return-value]


@compiled
def differences(rows: Floats, mapped: Floats, triples: Ints) -> Floats:
    """d(i, j) − d(i, l) for each triple, given the rows times the metric."""
    n = len(rows)
    norms, distance, anchor_of = np.empty(n, rows.dtype), np.empty(n, rows.dtype), np.full(n, -1, np.int32)
    for i in range(n):
        norms[i] = dot_rows(mapped, i, rows, i)
    result = np.empty(len(triples), rows.dtype)
    for m in range(len(triples)):
        i = triples[m, 0]
        for end in range(1, 3):
            j = triples[m, end]
            if anchor_of[j] != i:
                anchor_of[j] = i
                distance[j] = 0.0 if j == i else norms[i] + norms[j] - 2 * dot_rows(mapped, i, rows, j)
        result[m] = distance[triples[m, 1]] - distance[triples[m, 2]]
    return result


@compiled
def link(rows: Floats, i: int, j: int, weight: float, degrees: Floats, mixed: Floats) -> None:
    """Add weight · z zᵀ for the pair (i, j) to the sums that `finish` turns into a matrix."""
    degrees[i] += weight
    degrees[j] += weight
    twice = rows.dtype.type(2 * weight)
    for column in range(rows.shape[1]):
        mixed[i, column] -= twice * rows[j, column]


@compiled
def finish(rows: Floats, degrees: Floats, mixed: Floats) -> Floats:
    n, d = rows.shape
    for i in range(n):
        degree = degrees[i]
        for column in range(d):
            mixed[i, column] += degree * rows[i, column]
    total = np.dot(rows.T, mixed)
    for a in range(d):
        for b in range(a):
            total[a, b] = total[b, a] = (total[a, b] + total[b, a]) / 2
    return total


@compiled
def spread(rows: Floats, triples: Ints, weights: Floats, far_sign: float, degrees: Floats, mixed: Floats) -> Floats:
    """Σ weights · (z_ij z_ijᵀ + far_sign · z_il z_ilᵀ), on top of the sums in `degrees` and `mixed`."""
    pending = np.zeros(len(rows), rows.dtype)
    start = 0
    while start < len(triples):
        i, stop = triples[start, 0], start
        while stop < len(triples) and triples[stop, 0] == i:
            pending[triples[stop, 1]] += weights[stop]
            pending[triples[stop, 2]] += far_sign * weights[stop]
            stop += 1
        pending[i] = 0.0
        for m in range(start, stop):
            for end in range(1, 3):
                j = triples[m, end]
                if pending[j] != 0:
                    link(rows, i, j, pending[j], degrees, mixed)
                    pending[j] = 0.0
        start = stop
    return finish(rows, degrees, mixed)


@compiled
def hessian_product(rows: Floats, direction: Floats, triples: Ints, weights: Floats) -> Floats:
    """Σ weights · ⟨A, direction⟩ · A over the triples' matrices A = z_ij z_ijᵀ − z_il z_ilᵀ."""
    along = differences(rows, np.dot(rows, direction), triples)
    for m in range(len(along)):
        along[m] *= weights[m]
    return spread(rows, triples, along, -1.0, np.zeros(len(rows), rows.dtype), np.zeros(rows.shape, rows.dtype))


@compiled
def packed_products(left: Floats, right: Floats, weights: Floats, first: Ints, second: Ints) -> Floats:
    """Row m holds √weights[m] · (u vᵀ + v uᵀ)/2 at the entries (first, second), off the diagonal times √2."""
    result = np.empty((len(left), len(first)))
    for m in range(len(left)):
        root = np.sqrt(weights[m] / 2)
        for entry in range(len(first)):
            a, b = first[entry], second[entry]
            value = root * (left[m, a] * right[m, b] + left[m, b] * right[m, a])
            result[m, entry] = value * np.sqrt(0.5) if a == b else value
    return result


@compiled
def envelope(
    rows: Floats, mapped: Floats, triples: Ints, offsets: Floats, masses: Floats, old: Floats, ramp: Ramps
) -> tuple[Floats, Floats, Floats, float, float, float]:
    """The residuals r, the new multipliers α, and by mass Σα·A, Σα·offset − f*(α), Σα·r − f*(α) and Σ(α − old)²."""
    residuals, new, loads = differences(rows, mapped, triples), np.empty(len(triples)), np.empty(len(triples))
    (sigma, width, cap), constant, linear, moved = ramp, 0.0, 0.0, 0.0
    damping = 1 / (1 + sigma * width)
    for m in range(len(residuals)):
        residuals[m] += offsets[m]
        new[m] = alpha = min(max((old[m] + sigma * residuals[m]) * damping, 0.0), cap)
        loads[m] = masses[m] * alpha
        constant += loads[m] * (offsets[m] - width / 2 * alpha)
        linear += loads[m] * (residuals[m] - width / 2 * alpha)
        moved += masses[m] * (alpha - old[m]) ** 2
    slope = spread(rows, triples, loads, -1.0, np.zeros(len(rows)), np.zeros(rows.shape))
    return residuals, new, slope, constant, linear, moved


@compiled
def factored_envelope(
    rows: Floats,
    embedded: Floats,
    triples: Ints,
    offsets: Floats,
    masses: Floats,
    old: Floats,
    ramp: Ramps,
    weight: float,
    linear: Floats,
    factor: Floats,
) -> tuple[float, Floats]:
    """`weight` times the envelope, plus ⟨linear, Y Yᵀ⟩, and the new multipliers.

    The factor Y is overwritten with half the gradient in it.
    """
    (n, rank), (sigma, width, cap) = embedded.shape, ramp
    damping, stiffness = 1 / (1 + sigma * width), 1 / (2 * sigma)
    forces, distance, pending = np.zeros((n, rank)), np.empty(n), np.zeros(n)
    run_of, partners = np.full(n, -1, np.int32), np.empty(n, np.int32)
    value, m, new = 0.0, 0, np.empty(len(triples))
    while m < len(triples):
        i, run, count = triples[m, 0], m, 0
        run_of[i], distance[i] = run, 0.0
        while m < len(triples) and triples[m, 0] == i:
            for end in range(1, 3):
                j = triples[m, end]
                if run_of[j] != run:
                    total = 0.0
                    for column in range(rank):
                        total += (embedded[i, column] - embedded[j, column]) ** 2
                    run_of[j], distance[j], pending[j], partners[count] = run, total, 0.0, j
                    count += 1
            residual = offsets[m] + distance[triples[m, 1]] - distance[triples[m, 2]]
            new[m] = alpha = min(max((old[m] + sigma * residual) * damping, 0.0), cap)
            value += masses[m] * (alpha * (residual - width / 2 * alpha) - stiffness * (alpha - old[m]) ** 2)
            pending[triples[m, 1]] += masses[m] * alpha
            pending[triples[m, 2]] -= masses[m] * alpha
            m += 1
        for partner in range(count):
            j = partners[partner]
            pull = pending[j]
            if pull != 0:
                for column in range(rank):
                    forces[i, column] += pull * (embedded[i, column] - embedded[j, column])
                for column in range(rank):
                    forces[j, column] -= pull * (embedded[i, column] - embedded[j, column])
    value *= weight
    sloped, pushed = np.dot(linear, factor), np.dot(rows.T, forces)
    for row in range(len(factor)):
        value += dot_rows(sloped, row, factor, row)
        for column in range(rank):
            factor[row, column] = sloped[row, column] + weight * pushed[row, column]
    return value, new


@compiled
def ramp_value(residual: float, width: float, cap: float) -> float:
    """The shape's value at a positive residual."""
    slope = cap if residual >= width * cap else residual / width
    return slope * (residual - width / 2 * slope)
