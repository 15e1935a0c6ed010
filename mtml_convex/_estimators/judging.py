"""What held-out rows say of a model: how sure it should be, and which features it needs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from mtml_convex._estimators.votes import fit_sharpness, stacked
from mtml_convex.formulations.errors import TooLargeError
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints, row_blocks

_FLOORS = (0.3, 0.1, 0.03, 1e-2, 1e-3, 1e-6, 1e-12)
#: About how many rows each feature is shuffled in: fewer are repeated, and more are sampled.
_SHUFFLED_ROWS = 2000
#: Every feature's shuffled rows are whole rows, so the work grows with the square of this.
_MOST_FEATURES = 2000


@dataclass(frozen=True, eq=False)
class Examination:
    """One task's held-out rows of the classes that it knows, and the function that gives those classes' shares."""

    shares: Callable[[Floats], Floats]
    rows: Floats
    truth: Ints
    weights: Floats


def fit_calibration(parts: Sequence[Examination]) -> tuple[float, float]:
    """The floor and the power, of least log loss, for probabilities ∝ (share + floor)^power."""
    shares = stacked([part.shares(part.rows) for part in parts], np.nan)
    truth, weights = np.concatenate([p.truth for p in parts]), np.concatenate([p.weights for p in parts])
    offsets, tried = np.where(np.isnan(shares), -np.inf, 0.0), []
    for floor in _FLOORS:
        scores = np.log(np.nan_to_num(shares) + floor)
        # A power near 0 would round the classes' order away.
        power = max(fit_sharpness(scores, offsets, truth, weights), 1e-3)
        loss = -weights @ log_softmax(power * scores + offsets, axis=1)[np.arange(len(truth)), truth]
        tried.append((loss, floor, power))
    return min(tried)[1:]


def calibrated(shares: Floats, possible: Bools, floor: float, power: float) -> Floats:
    return softmax(np.where(possible, power * np.log(shares + floor), -np.inf), axis=1)


def check_features(count: int) -> None:
    if count > _MOST_FEATURES:
        raise TooLargeError(
            f"Importances predict {_SHUFFLED_ROWS:,} rows for each feature, so a model that is held in the span of its "
            f"rows may have up to {_MOST_FEATURES:,}; got {count:,}. Fit on fewer, as with preprocessor=PCA(...)."
        )


def importances(examinations: Iterable[Examination], seed: int) -> Floats:
    """For each feature, the rise in the Brier score when it is shuffled among its task's held-out rows."""
    parts, rng = list(examinations), np.random.default_rng(seed)
    rate = _SHUFFLED_ROWS / sum(len(part.rows) for part in parts)
    rises, sizes = [], []
    for part in parts:
        count = int(np.ceil(min(rate, len(part.rows)) * len(part.rows)))
        drawn, donors = (np.resize(rng.permutation(len(part.rows)), count), rng.integers(len(part.rows), size=count))
        rows, width = part.rows[drawn], part.rows.shape[1]
        losses = np.empty((width, count))
        for block in row_blocks(width, rows.size):
            features = np.arange(width)[block]
            copies = np.tile(rows, (len(features), 1, 1))
            copies[np.arange(len(features)), :, features] = part.rows[donors][:, features].T
            found = part.shares(copies.reshape(-1, width)).reshape(len(features), count, -1)
            losses[block] = brier(found, part.truth[drawn])
        rises.append(
            (losses - brier(part.shares(rows), part.truth[drawn])) @ part.weights[drawn] * len(part.rows) / count
        )
        sizes.append(part.weights.sum())
    return np.sum(rises, axis=0) / sum(sizes)


def brier(probabilities: Floats, truth: Ints) -> Floats:
    """Each row's squared distance from certainty of its class. The last two axes are rows and classes."""
    return np.vecdot(probabilities, probabilities) - 2 * probabilities[..., np.arange(len(truth)), truth] + 1
