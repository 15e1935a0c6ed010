"""What keeps rounding on the safe side of a bound.

Along a direction in which a metric may be huge, even a tiny negative eigenvalue of a gradient voids the bound. So
nearly PSD is not enough: a gradient is lowered by all that rounding could have added, and must then be positive
definite.
"""

from fractions import Fraction
from operator import mul
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from mtml_convex.formulations.numerics.arrays import Bools, Floats
from mtml_convex.formulations.numerics.context import IDLE, Context
from mtml_convex.formulations.numerics.linalg import EPSILON, diagonal_scale, symmetrise

#: The relative error allowed for in a sum or a product of matrices.
ROUNDING = 32 * EPSILON
_CLEARLY_INDEPENDENT = 1e-9  # the distance of a unit column from the span of others, far beyond rounding
_LEAST_DIAGONAL = 1e-250  # below, a product may underflow
_LONGEST_RELATION = 40  # columns; the exact test takes time as the fifth power of this


def dominating_diagonal(sizes: Floats) -> Floats:
    """A diagonal matrix that is above every symmetric one whose entries are at most `sizes`, whatever their units."""
    diagonal = np.diagonal(sizes, axis1=-2, axis2=-1)
    larger = np.maximum(np.maximum(diagonal[..., :, None], diagonal[..., None, :]), np.maximum(sizes, 1e-300))
    return (sizes * (sizes / larger)).max(axis=-1)[..., None] * (sizes.shape[-1] * np.eye(sizes.shape[-1]))


def surely_psd(matrices: Floats) -> Floats:
    """Matrices that were computed as Y Yᵀ, with the diagonal raised by what the product may have lost."""
    return matrices * (1 + 2 * matrices.shape[-1] * EPSILON * np.eye(matrices.shape[-1]))


def psd_above(matrices: Floats, context: Context = IDLE) -> Floats | None:
    """The matrices with their diagonal raised a little, if Cholesky's method proves that to make them PSD."""
    order = matrices.shape[-1]
    lost = order * (order + 1) * EPSILON  # at most, by the factorisation, relative to the diagonal
    raised = symmetrise(matrices)
    diagonal = np.einsum("...ii->...i", raised)
    diagonal *= 1 + lost
    try:
        context.by_matrix(np.linalg.cholesky, raised)
    except np.linalg.LinAlgError:
        return None
    diagonal *= 1 + lost
    return raised if diagonal.min() > _LEAST_DIAGONAL else None


def least_eigenvalues(matrices: Floats) -> tuple[Floats, Floats]:
    """The diagonal, and numbers below the eigenvalues of the matrices scaled to a unit one. A zero row counts as 1."""
    diagonal = np.diagonal(matrices, axis1=-2, axis2=-1)
    roots = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    unused = np.count_nonzero(matrices, axis=-1) == 0
    scaled = np.clip(matrices / roots[..., :, None] / roots[..., None, :], -1e100, 1e100)
    values = np.linalg.eigvalsh(scaled + unused[..., None] * np.eye(matrices.shape[-1]))
    return diagonal, values - 2 * matrices.shape[-1] * EPSILON * np.abs(values).max(axis=-1, keepdims=True)


def is_psd(matrices: Floats) -> bool:
    """True only if the matrices, as they stand, are PSD: positive definite but for rows that are exactly zero."""
    return not matrices.size or bool(least_eigenvalues(matrices)[1].min() > 0)


def least_shares(start: Floats, end: Floats) -> Floats:
    """For each matrix of two stacks, about the least θ for which (1 − θ)·start + θ·end passes `is_psd`, or else ∞."""
    shares = np.zeros(len(start))
    fails = ~(least_eigenvalues(start)[1].min(axis=-1) > 0)
    if not fails.any():
        return shares
    start = start[fails]
    end = end[fails]
    identity = np.eye(start.shape[-1])
    unused = ~(start.any(axis=-1) | end.any(axis=-1))[..., None] * identity
    scale = diagonal_scale(end + unused)
    margin = 8 * len(identity) ** 2 * EPSILON * identity
    start, end = ((part - margin * np.abs(part) + unused) / scale for part in (start, end))
    if not (np.isfinite(start).all() and np.isfinite(end).all()):
        return np.where(fails, np.inf, 0.0)
    values, vectors = np.linalg.eigh(end)
    whitener = vectors / np.sqrt(np.maximum(values, EPSILON))[:, None]
    with np.errstate(over="ignore", invalid="ignore"):
        whitened = whitener.mT @ start @ whitener
    if not np.isfinite(whitened).all():
        return np.where(fails, np.inf, 0.0)
    relative = np.linalg.eigvalsh(whitened)
    deficit = 1.01 * np.maximum(-relative[:, 0], 0.0) + 4 * EPSILON * np.abs(relative).max(axis=-1)
    shares[fails] = np.where(values[:, 0] > 0, deficit / (1 + deficit), np.inf)
    return shares


def least_log_det(matrices: Floats) -> Floats | None:
    """Numbers below log det, or None unless the matrices are surely positive definite."""
    diagonal, values = least_eigenvalues(matrices)
    if not (values.min() > 0 and diagonal.min() > 0):
        return None
    logs = np.concatenate([np.log(diagonal), np.log(values)], axis=-1)
    return logs.sum(axis=-1) - 4 * EPSILON * (np.abs(logs) + 1).sum(axis=-1)


class Relations(NamedTuple):
    """Columns of a table of which each other is exactly a combination.

    Attributes:
        rank: A number that is not above the table's rank.
        combinations: If known, a row for each column, which has its coefficients over the kept ones, correctly rounded.
    """

    kept: Bools
    rank: int
    combinations: Floats | None


def spanning_columns(ends: Floats, starts: Floats) -> tuple[Bools, int]:
    """The columns and the rank of `column_relations`."""
    return column_relations(ends, starts)[:2]


def column_relations(ends: Floats, starts: Floats) -> Relations:
    """Those of `ends − starts`. A column that only nearly depends on others is kept: a metric can magnify the rest."""
    differences = (ends - starts)[(ends != starts).any(axis=1)]
    kept = differences.any(axis=0)
    if not kept.any():
        return Relations(kept, 0, np.zeros((len(kept), 0)))
    units = differences[:, kept] / np.abs(differences[:, kept]).max(axis=0)
    R, order = qr(units / np.linalg.norm(units, axis=0), mode="r", pivoting=True)
    columns = np.flatnonzero(kept)[order]
    rank = int((np.abs(np.diag(R)) > _CLEARLY_INDEPENDENT).sum())
    if rank == len(differences) < len(columns):  # as many as there are rows span anything
        kept[columns[rank:]] = False
        return Relations(kept, rank, None)
    combinations = np.diag(1.0 * kept)
    for column, shares in zip(columns[rank:], solve_triangular(R[:rank, :rank], R[:rank, rank:]).T, strict=True):
        related = [*columns[:rank][np.abs(shares) > 1e-7], column]
        if len(related) <= _LONGEST_RELATION and (exact := _last_from_others(ends[:, related], starts[:, related])):
            kept[column] = False
            combinations[column, related[:-1]] = exact
    return Relations(kept, rank, combinations[:, kept])


def _last_from_others(ends: Floats, starts: Floats) -> list[float] | None:
    """The coefficients that give the last column exactly, if there are any. The earlier columns are independent.

    This is Bareiss's elimination on the Gram matrix, in whole numbers.
    """
    width = ends.shape[1]
    distinct = np.unique(np.hstack([ends, starts]), axis=0).reshape(-1, width)
    mantissas, exponents = np.frexp(distinct)
    least = exponents.min(axis=0)
    whole = (mantissas * 2.0**53).astype(np.int64).astype(object) << (exponents - least).astype(object)
    differences = whole[::2] - whole[1::2]
    gram = differences.T @ differences
    pivot = 1
    eliminated = []
    while len(gram) > 1 and gram[0, 0]:
        eliminated.append(gram[0])
        gram, pivot = (gram[0, 0] * gram[1:, 1:] - np.outer(gram[1:, 0], gram[0, 1:])) // pivot, gram[0, 0]
    if len(gram) > 1 or gram[0, 0]:
        return None
    solution: list[Fraction] = []
    for row in reversed(eliminated):
        solution.insert(0, Fraction(row[-1] - sum(map(mul, row[1:-1], solution)), row[0]))
    shifts = (least[-1] - least[:-1]).tolist()
    return [float(number * Fraction(2) ** shift) for number, shift in zip(solution, shifts, strict=True)]
