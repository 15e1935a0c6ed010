"""Statistics of distances: their typical size, and how far two metrics agree on their order."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats
from mtml_convex.formulations.numerics.linalg import EPSILON

_NORMAL_ROWS = 10_000
_TIE = 1e-12
_NOISE = 1e-13


def mean_squared_distance(tasks: Tasks) -> float:
    """The mean of ‖z‖² from a row to a random row of its task."""
    spread = sum(np.square(tasks.centred(index)).sum() for index in range(len(tasks)))
    return float(2 * spread / max(sum(len(task.rows) for task in tasks), 1))


def column_spreads(tasks: Tasks) -> Floats:
    """Each column's standard deviation within the tasks, or zero if that is only rounding noise."""
    squares = sum(np.square(tasks.centred(index)).sum(axis=0) for index in range(len(tasks)))
    spread = np.sqrt(squares / max(sum(len(task.rows) for task in tasks), 1))
    return np.where(are_rounding_noise(spread, np.abs(tasks.X).max(axis=0)), 0.0, spread)


def are_rounding_noise(spread: Floats, size: Floats) -> Bools:
    """Which columns vary only in their own last digits, or by next to nothing both in itself and beside the others."""
    return spread <= np.maximum(16 * EPSILON * size, _NOISE * min(spread.max(), 1.0))


def geometry_preserving_probability(
    A: ArrayLike, B: ArrayLike, X: ArrayLike | None = None, *, sample: int = 100_000, random_state: int = 0
) -> float:
    """The probability that metrics A and B order the distances of two random pairs alike, ties included.

    It is 1 for proportional metrics and about ½ for unrelated ones. The estimate has a standard error of
    about 0.5/√sample or less. The notion is that of Yang, Huang and Liu (2013).

    Args:
        A: A symmetric d × d matrix.
        B: Another.
        X: Rows from which to draw two different pairs, each of two different rows. By default the rows
            are standard normal.
        sample: How many pairs of pairs to draw.
        random_state: The seed.

    Returns:
        The estimate, from 0 to 1.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> F.geometry_preserving_probability([[1, 0], [0, 2]], [[3, 0], [0, 6]], sample=100)
        1.0
    """
    A = checks.symmetric_matrix("A", A)
    B = checks.symmetric_matrix("B", B, len(A))
    sample = checks.integer("sample", sample)
    rng = np.random.default_rng(checks.integer("random_state", random_state, least=0))
    rows = rng.standard_normal((_NORMAL_ROWS, len(A))) if X is None else checks.finite_array("X", X, (None, len(A)))
    if len(rows) < 3:
        raise ValueError(f"X must have at least 3 rows to give two different pairs; got {len(rows)}.")
    pairs = np.empty((0, 2, 2), dtype=np.int64)
    while len(pairs) < sample:
        drawn = np.sort(rng.integers(len(rows), size=(sample, 2, 2)), axis=2)
        valid = (drawn[..., 0] != drawn[..., 1]).all(axis=1) & (drawn[:, 0] != drawn[:, 1]).any(axis=1)
        pairs = np.concatenate([pairs, drawn[valid]])[:sample]

    def order(metric: Floats) -> Floats:
        first, second = Distances.under(rows - rows[0], metric).pairs(*pairs.reshape(-1, 2).T).reshape(-1, 2).T
        return np.sign(first - second) * (np.abs(first - second) > _TIE * np.abs(first + second))

    return float(np.mean(order(A) == order(B)))
