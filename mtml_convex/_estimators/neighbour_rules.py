"""Nearest-neighbour and nearest-mean rules, which give each class a share of a query from embedded training rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from mtml_convex._estimators.pool import ReferenceRows
from mtml_convex.formulations.numerics.arrays import Floats, Ints, row_blocks
from mtml_convex.scores._knn import vote_shares

NAMES = ("majority", "distance", "soft", "mean")
#: The soft rule's width, as a share of the mean squared distance of a row from its class's mean.
_SOFT_WIDTH = 0.3
#: Up to this many queries are screened against all rows, which costs less than preparing a search.
_FEW_QUERIES = 4
#: That screen passes rows this much further than the k-th nearest, as a share of the squared lengths involved.
_SCREEN_MARGIN = 1e-9
LEAST_EXPONENT = -600.0  # keeps every class's sum of exponentials above zero


@dataclass(frozen=True)
class NeighbourRule:
    """One way to score the classes, whose probabilities are then ∝ size · exp(sharpness · score).

    Attributes:
        width: Each row's kernel weight is exp(−distance²/width). With None, the score is minus the squared distance to
            the class's mean.
        borrow: The weight of other tasks' rows.
        aligned: Whether those are first moved by the mean difference between the two tasks' class means.
        sharpness: The inverse temperature.
        share: Its weight in an average of rules.
    """

    width: float | None
    borrow: float = 0.0
    aligned: bool = False
    sharpness: float = 1.0
    share: float = 1.0


def class_scores(rules: Sequence[NeighbourRule], references: ReferenceRows, queries: Floats) -> Floats:
    """For each rule and query, each class's score less the best, in units of squared distance."""
    queries = queries - references.centre
    scores = np.empty((len(rules), len(queries), len(references.classes)))
    for part in row_blocks(len(queries), len(references.rows)):
        nearness: dict[bool, Floats] = {}
        kernels: dict[tuple[bool, float], Floats] = {}
        for place, rule in enumerate(rules):
            if rule.width is None:
                scores[place, part] = _nearness(*references.points(rule.aligned, rule.borrow), queries[part]).T
                continue
            if rule.aligned not in nearness:
                nearness[rule.aligned] = _nearness(*references.points(rule.aligned), queries[part])
            key = (rule.aligned, rule.width)
            if key not in kernels:
                kernels[key] = np.exp(np.maximum(nearness[rule.aligned] / rule.width, LEAST_EXPONENT))
            scores[place, part] = rule.width * np.log(references.averaging(rule.borrow) @ kernels[key]).T
    return scores - scores.max(axis=2, keepdims=True)


def _nearness(points: Floats, squares: Floats, queries: Floats) -> Floats:
    """Minus the squared distance of each point from each query, less the nearest point's."""
    nearness = points @ (2 * queries.T) - squares[:, None]
    return nearness - nearness.max(axis=0)


def probabilities(rules: Sequence[NeighbourRule], references: ReferenceRows, queries: Floats) -> Floats:
    """The average of the rules' probabilities, with a column for each of the reference rows' classes."""
    sharpness, shares = np.array([(rule.sharpness, rule.share) for rule in rules]).T
    logits = sharpness[:, None, None] * class_scores(rules, references, queries) + references.log_sizes
    return np.tensordot(shares, softmax(logits, axis=2), 1)


def shares_by_name(name: str, borrow: float, k: int, references: ReferenceRows, queries: Floats) -> Floats:
    """The shares under one of `NAMES`, with a column for each of the reference rows' classes."""
    if name in ("majority", "distance"):
        near = _near_rows(references, queries, k)
        weights = references.weights[near] * np.where(references.is_in_task[near], 1.0, borrow)
        rows = references.rows[near]
        codes = references.codes[near]
        return vote_shares(rows, codes, len(references.classes), queries, k, None, weights, name == "distance")
    width = soft_width(*references.spreads)
    return probabilities(
        [NeighbourRule(width if name == "soft" else None, borrow, sharpness=1 / width)], references, queries
    )


def soft_width(within: float, total: float) -> float:
    """The soft rule's width, given the rows' mean squared distances from their class's mean and from all rows'."""
    return _SOFT_WIDTH * (within if within > 1e-12 * total else total or 1.0)


def _near_rows(references: ReferenceRows, queries: Floats, k: int) -> Ints | slice:
    """Some rows that include each query's k nearest, and every row that ties with them."""
    if len(queries) > _FEW_QUERIES or k >= len(references.rows):
        return slice(None)
    points, squares = references.points(aligned=False)
    centred = queries - references.centre
    distances = squares - 2 * centred @ points.T  # squared, less the query's squared length
    last = np.partition(distances, k - 1, axis=1)[:, k - 1]
    margin = _SCREEN_MARGIN * (np.abs(last) + np.vecdot(centred, centred) + references.centre @ references.centre)
    return np.flatnonzero((distances <= (last + margin)[:, None]).any(axis=0))


def fit_sharpness(scores: Floats, offsets: Floats, truth: Ints, weights: Floats) -> float:
    """The b of least log loss for probabilities ∝ exp(b · scores + offsets), by Newton's method.

    As in Platt's scaling, one row's worth of the truth goes to the best rival, or a rule with no error would be
    infinitely sure. An offset of −∞ rules a class out.
    """
    each = np.arange(len(truth))
    doubt = 1 / (len(truth) + 2)
    rivals = np.where(np.isfinite(offsets), scores, -np.inf)
    rivals[each, truth] = -np.inf
    right = scores[each, truth]
    rival = rivals.max(axis=1)
    target = weights @ (right + doubt * np.where(np.isfinite(rival), rival - right, 0.0))
    sharpness = 1.0
    low = 1e-9
    high = 1e9
    for _ in range(60):
        logits = sharpness * scores + offsets
        shares = np.exp(logits - logits.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        mean = np.vecdot(shares, scores)
        gradient = weights @ mean - target
        curvature = weights @ np.vecdot(shares, (scores - mean[:, None]) ** 2)
        low, high = (low, sharpness) if gradient >= 0 else (sharpness, high)
        step = sharpness - gradient / curvature if curvature > 1e-200 else low
        last = sharpness
        sharpness = step if low < step < high else np.sqrt(low * high)
        if abs(sharpness - last) < 1e-3 * last:
            break
    return float(sharpness)


def stacked(parts: Sequence[np.ndarray], filler: float) -> np.ndarray:
    """Arrays that end in (rows, classes), one below another, with `filler` where a task has fewer classes."""
    ends = np.cumsum([part.shape[-2] for part in parts])
    whole = np.full((*parts[0].shape[:-2], ends[-1], max(part.shape[-1] for part in parts)), filler)
    for end, part in zip(ends, parts, strict=True):
        whole[..., end - part.shape[-2] : end, : part.shape[-1]] = part
    return whole
