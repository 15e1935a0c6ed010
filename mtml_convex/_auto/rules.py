"""The rules by which the automatic model scores classes, given a task's embedded training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from mtml_convex._estimators.neighbour_rules import NeighbourRule, class_scores
from mtml_convex._estimators.pool import ReferenceRows
from mtml_convex._estimators.sampling import stratified_sample
from mtml_convex.formulations.numerics.arrays import Floats, Ints, row_blocks
from mtml_convex.solvers.first_order.blas import BLAS

KINDS = ("auto", "mean", "soft", "ridge")
_SOFT_WIDTHS = (1.0, 0.3, 0.1)
_LOCAL_WIDTHS = (1.0, 0.3)
_LEAST_EXPONENT = -600.0  # keeps every class's sum of exponentials above zero
_RIDGES = ((1.0, 1.0), (0.3, 0.3))  # width and ridge
#: A regression is fitted on a stratified sample of up to so many rows, since it costs the cube of their number.
_MOST_IN_TASK = 1000
_MOST_BORROWED = 300


@dataclass(frozen=True)
class Ridge:
    """Kernel ridge regression of each class's indicator, with the classes weighted equally.

    Attributes:
        width: That of the Gaussian kernel, as a share of the mean squared distance between two rows.
        ridge: The weight of the squared norm. The rest are as in `NeighbourRule`.
    """

    width: float
    ridge: float
    borrow: float = 0.0
    aligned: bool = False
    sharpness: float = 1.0
    share: float = 1.0


@dataclass(frozen=True)
class Local:
    """A soft `NeighbourRule` in which the distance to a row is measured by the matrix of that row's class."""

    width: float
    borrow: float = 0.0
    aligned: bool = False
    sharpness: float = 1.0
    share: float = 1.0


class ClassMetrics(NamedTuple):
    """Each class's matrix, and the log of how many rows it was learnt from.

    The loss adds up a class's rows where the rule averages them, so a small class's matrix has made up for its size.
    """

    matrices: Floats
    log_sizes: Floats

    def of(self, classes: Ints) -> "ClassMetrics":
        return ClassMetrics(self.matrices[classes], self.log_sizes[classes])


Rule: TypeAlias = NeighbourRule | Ridge | Local


def all_rules(kind: str, borrows: Sequence[float], local: bool) -> list[Rule]:
    """The rules of one of `KINDS`, with each weight of other tasks' rows, as they are and aligned."""
    lending = [(borrow, aligned) for borrow in borrows for aligned in ((False, True) if borrow else (False,))]
    widths = {"mean": (None,), "soft": _SOFT_WIDTHS, "ridge": ()}.get(kind, (None, *_SOFT_WIDTHS))
    rules: list[Rule] = [NeighbourRule(width, *how) for how in lending for width in widths]
    if kind in ("auto", "ridge"):
        rules += [Ridge(*setting, *how) for how in lending for setting in _RIDGES]
    if local and kind in ("auto", "soft"):
        rules += [Local(width, *how) for how in lending for width in _LOCAL_WIDTHS]
    return rules


def rule_scores(
    rules: Sequence[Rule], references: ReferenceRows, queries: Floats, by_class: ClassMetrics | None = None
) -> Floats:
    """For each rule and query, each class's score less the best. `Local` rules need a matrix for each class."""
    scores = np.empty((len(rules), len(queries), len(references.classes)))
    if plain := {place: rule for place, rule in enumerate(rules) if isinstance(rule, NeighbourRule)}:
        scores[list(plain)] = class_scores(list(plain.values()), references, queries)
    ridges: dict[tuple[bool, bool], dict[int, Ridge]] = {}
    for place, rule in enumerate(rules):
        if isinstance(rule, Ridge):
            ridges.setdefault((rule.borrow > 0, rule.aligned), {})[place] = rule
    for key, alike in ridges.items():
        regressions = _REGRESSIONS.setdefault(references, {})
        if key not in regressions:
            regressions[key] = _Regressions(references, *key)
        scores[list(alike)] = regressions[key].scores(list(alike.values()), queries)
    if local := {place: rule for place, rule in enumerate(rules) if isinstance(rule, Local)}:
        assert by_class is not None
        scores[list(local)] = _local_scores(list(local.values()), references, queries, by_class)
    return scores


def _local_scores(rules: Sequence[Local], references: ReferenceRows, queries: Floats, by_class: ClassMetrics) -> Floats:
    matrices = by_class.matrices
    scores = np.empty((len(rules), len(queries), len(matrices)))
    for part in row_blocks(len(queries), max(len(references.rows), matrices[:, 0].size)):
        centred = queries[part] - references.centre
        lengths = np.vecdot(centred @ matrices, centred)[references.codes]
        nearness = {}
        for aligned in {rule.aligned for rule in rules}:
            images, squares = _local_images(references, aligned, matrices)
            closeness = images @ (2 * centred.T) - squares[:, None] - lengths
            nearness[aligned] = closeness - closeness.max(axis=0)
        kernels = {
            (aligned, width): np.exp(np.maximum(nearness[aligned] / width, _LEAST_EXPONENT))
            for aligned, width in {(rule.aligned, rule.width) for rule in rules}
        }
        for place, rule in enumerate(rules):
            means = references.averaging(rule.borrow) @ kernels[rule.aligned, rule.width]
            scores[place, part] = rule.width * np.log(means).T + by_class.log_sizes
    return scores - scores.max(axis=2, keepdims=True)


def _local_images(references: ReferenceRows, aligned: bool, matrices: Floats) -> tuple[Floats, Floats]:
    """Each centred row times its class's matrix, and its squared length under that."""
    known = _LOCAL_IMAGES.setdefault(references, {})
    if aligned not in known:
        points = references.points(aligned)[0]
        images = np.empty_like(points)
        for code, matrix in enumerate(matrices):
            images[references.codes == code] = points[references.codes == code] @ matrix
        known[aligned] = images, np.vecdot(images, points)
    return known[aligned]


class _Regressions:
    """The regressions over one sample of a task's references, each fitted when it is first asked for."""

    def __init__(self, references: ReferenceRows, borrows: bool, aligned: bool) -> None:
        self._classes = len(references.classes)
        is_unseen = np.bincount(references.codes, references.is_in_task)[references.codes] == 0
        in_task = _sample(references, np.flatnonzero(references.is_in_task), _MOST_IN_TASK)
        lent = _sample(references, np.flatnonzero(~references.is_in_task & (is_unseen | borrows)), _MOST_BORROWED)
        chosen = np.concatenate([in_task, lent])
        self._codes = references.codes[chosen]
        self._weights = references.weights[chosen] / references.weights[in_task].mean()
        self._is_discounted = ~references.is_in_task[chosen] & borrows
        rows = (references.aligned if aligned else references.rows)[chosen]
        self._centre = rows.mean(axis=0)
        self._unit = np.sqrt(2 * rows.var(axis=0).sum()) or 1.0
        self._rows = (rows - self._centre) / self._unit
        self._squares = np.vecdot(self._rows, self._rows)
        self._coefficients: dict[tuple[float, float, float], Floats] = {}

    def scores(self, rules: Sequence[Ridge], queries: Floats) -> Floats:
        keys = [(rule.width, rule.ridge, rule.borrow) for rule in rules]
        if unfitted := [key for key in keys if key not in self._coefficients]:
            # NumPy and SciPy each bring a BLAS, whose threads fight for the cores when calls alternate between them.
            with BLAS.limited(1):
                self._fit(unfitted)
        scores = np.empty((len(rules), len(queries), self._classes))
        for part in row_blocks(len(queries), len(self._rows)):
            kernels = self._kernels((queries[part] - self._centre) / self._unit, {rule.width for rule in rules})
            for place, key in enumerate(keys):
                scores[place, part] = kernels[key[0]] @ self._coefficients[key]
        return scores - scores.max(axis=2, keepdims=True)

    def _fit(self, keys: Sequence[tuple[float, float, float]]) -> None:
        kernels = self._kernels(self._rows, {width for width, _, _ in keys})
        targets = (self._codes[:, None] == np.arange(self._classes)) - 1 / self._classes
        for width, ridge, borrow in keys:
            weights = self._weights * np.where(self._is_discounted, borrow, 1.0)
            totals = np.bincount(self._codes, weights)
            system = kernels[width].copy()
            system.flat[:: len(system) + 1] += ridge * totals[self._codes] / (weights * totals.mean())
            factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
            self._coefficients[width, ridge, borrow] = cho_solve(factor, targets, check_finite=False)

    def _kernels(self, points: Floats, widths: set[float]) -> dict[float, Floats]:
        nearness = np.minimum((2 * points) @ self._rows.T - self._squares - np.vecdot(points, points)[:, None], 0.0)
        return {width: np.exp(nearness / width) for width in widths}


#: A fitted model keeps its reference rows while it serves their task, and what is worked out from them lasts as long.
_REGRESSIONS: WeakKeyDictionary[ReferenceRows, dict[tuple[bool, bool], _Regressions]] = WeakKeyDictionary()
_LOCAL_IMAGES: WeakKeyDictionary[ReferenceRows, dict[bool, tuple[Floats, Floats]]] = WeakKeyDictionary()


def _sample(references: ReferenceRows, places: Ints, most: int) -> Ints:
    return places[stratified_sample(references.codes[places], most)[0]]
