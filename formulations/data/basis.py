"""Directions from local discriminant analysis, out of which SCML composes its metrics."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.data.clusters import kmeans_centres, nearest_to
from mtml_convex.formulations.data.comparisons import listed_pairs
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints, row_blocks

#: How many rows of each class, or pairs of each kind, a region takes.
_REGION_SIZES = (20, 50)
_DIRECTIONS_FROM_PAIRS = 5
_SAME_DIRECTION = 1 - 1e-9


def lda_basis(tasks: Tasks, size: int = 100, *, random_state: int = 0) -> Floats:
    """Unit vectors that separate the classes locally, from which SCML composes its metrics.

    They come from LDA on the 20 and the 50 rows of each class nearest each of a few k-means centres. A task
    given by pairs or triplets sets its dissimilar pairs against its similar ones instead. Small tasks have few
    distinct regions, so they are topped up with the directions that separate single dissimilar pairs.

    Args:
        tasks: The data.
        size: The most vectors that one task gives.
        random_state: The seed of the centres and of those pairs.

    Returns:
        The vectors of all tasks, one a row, without repeats.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)
        >>> F.lda_basis(train, size=4).shape[1]
        3
    """
    checks.integer("size", size)
    checks.integer("random_state", random_state, least=0)
    directions = [_task_basis(tasks.X, task, size, np.random.default_rng(random_state)) for task in check_tasks(tasks)]
    basis = _distinct(np.concatenate(directions))
    if not len(basis):
        raise ValueError(
            "A basis needs two rows that differ in class and in some feature; no task of "
            f"{checks.listing(tasks.names)} has them. Check the label and task columns, or pass basis."
        )
    return basis[np.lexsort(basis.T.round(9))]  # so that the order of the tasks does not matter


def basis_or_default(tasks: Tasks, basis: ArrayLike | None, random_state: int) -> Floats:
    """A recipe's `basis` argument, checked."""
    if basis is None:
        return lda_basis(tasks, random_state=random_state)
    basis = checks.finite_array("basis", basis, (None, check_tasks(tasks).n_features))
    zeros = np.flatnonzero(~basis.any(axis=1)).tolist()
    if zeros or not len(basis):
        got = f"only zeros in row {checks.listing(zeros)}" if zeros else "no rows"
        raise ValueError(f"basis must hold vectors that are not zero; got {got}. Leave it out for the default.")
    return basis


def _task_basis(X: Floats, task: Task, size: int, rng: np.random.Generator) -> Floats:
    directions = list((_from_labels if task.has_labels else _from_pairs)(X, task, size, rng))
    return _distinct(np.concatenate([np.empty((0, X.shape[1])), *directions]))[:size]


def _from_labels(X: Floats, task: Task, size: int, rng: np.random.Generator) -> Iterator[Floats]:
    known = np.union1d(task.anchors, task.candidates)
    known = known[np.lexsort(X[known].T)]  # so that the order of the rows does not matter
    rows = X[known]
    codes = task.labels.codes[task.local(known)]
    by_class = np.argsort(codes, kind="stable")
    classes = len(np.unique(codes))
    if classes < 2:
        return
    each = min(classes - 1, X.shape[1])
    spread = rows.var(axis=0)
    members = rows[by_class]
    ordered = codes[by_class]
    ranks = np.arange(len(rows)) - np.searchsorted(ordered, ordered)
    for centre, count in _regions(rows, size, each, rng):
        near = np.sort(np.lexsort((np.square(members - centre).sum(axis=1), ordered))[ranks < count])
        deviations, means, sizes = _about_means(members[near], ordered[near])
        between = np.sqrt(sizes)[:, None] * (means - np.average(means, axis=0, weights=sizes))
        yield _discriminants(deviations, between, spread, each)
    first, second = _dissimilar_pairs(codes, 2 * size, rng)
    yield _whiten(_about_means(members, ordered)[0], rows[first] - rows[second], spread)


def _from_pairs(X: Floats, task: Task, size: int, rng: np.random.Generator) -> Iterator[Floats]:
    pairs, similar = listed_pairs(task)
    if similar.all():
        return
    rows = X[task.rows]
    middles = rows[pairs].mean(axis=1)
    differences = rows[pairs[:, 0]] - rows[pairs[:, 1]]
    each = min(_DIRECTIONS_FROM_PAIRS, X.shape[1])
    spread = rows.var(axis=0)
    for centre, count in _regions(middles, size, each, rng):
        near, far = (differences[kind][nearest_to(centre, middles[kind], count)] for kind in (similar, ~similar))
        yield _discriminants(near, far, spread, each)
    yield _whiten(differences[similar], rng.permutation(differences[~similar])[: 2 * size], spread)


def _regions(rows: Floats, size: int, each: int, rng: np.random.Generator) -> Iterator[tuple[Floats, int]]:
    """Enough centres and sizes to give `size` directions at `each` a region."""
    for centre in kmeans_centres(rows, -(-size // (each * len(_REGION_SIZES))), rng):
        for count in _REGION_SIZES:
            yield centre, count


def _about_means(rows: Floats, codes: Ints) -> tuple[Floats, Floats, Ints]:
    """For rows in order of class: each less its class's mean, and the classes' means and sizes."""
    _, starts, sizes = np.unique(codes, return_index=True, return_counts=True)
    means = np.add.reduceat(rows, starts) / sizes[:, None]
    return rows - np.repeat(means, sizes, axis=0), means, sizes


def _dissimilar_pairs(codes: Ints, count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    first = rng.integers(len(codes), size=count)
    second = np.empty_like(first)
    places = rng.integers(len(codes) - np.bincount(codes)[codes[first]])
    for code in np.unique(codes[first]):
        is_of_class = codes[first] == code
        second[is_of_class] = np.flatnonzero(codes != code)[places[is_of_class]]
    return first, second


def _whiten(within: Floats, directions: Floats, spread: Floats) -> Floats:
    """S⁻¹ times each direction, for S the scatter of `within`, drawn to its diagonal when rows are few."""
    count, d = within.shape
    scale = np.sqrt(np.where(spread > 0, spread, 1.0))
    scatter = (within / scale).T @ (within / scale) / max(count, 1)
    scatter += np.diag(np.diag(scatter) * d / max(count, 1) + 1e-3)
    return np.linalg.solve(scatter, (directions / scale).T).T / scale


def _discriminants(within: Floats, between: Floats, spread: Floats, count: int) -> Floats:
    """The directions along which `between` is largest against `within`, from the small side of the problem."""
    whitened = _whiten(within, between, spread)
    values, vectors = np.linalg.eigh(whitened @ between.T)
    useful = values > 1e-9 * values[-1]
    return (vectors[:, useful].T @ whitened)[::-1][:count]


def _distinct(directions: Floats) -> Floats:
    """Unit vectors with their largest entry positive, without zeros and repeats."""
    directions = directions[np.linalg.norm(directions, axis=1) > 0]
    units = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    units *= np.sign(np.take_along_axis(units, np.abs(units).argmax(axis=1, keepdims=True), axis=1))
    is_new = np.empty(len(units), bool)
    for part in row_blocks(len(units), len(units)):
        is_same = np.abs(units[part] @ units[: part.stop].T) >= _SAME_DIRECTION
        is_new[part] = ~np.tril(is_same, part.start - 1).any(axis=1)
    return units[is_new]
