"""Small data sets that need no download."""

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints

__all__ = ["digit_tasks", "stripe_tasks"]

_DIGITS = 10


def digit_tasks(
    n_tasks: int = 6, *, classes: int = 5, per_class: int = 4, n_features: int = 12, random_state: int = 0
) -> tuple[Tasks, Tasks]:
    """scikit-learn's 8 × 8 handwritten digits (Alpaydin and Kaynak, 1998), dealt into tasks: (train, test).

    Each task tells its own few digits apart and is named after them, as in "A:01478". No image is in two
    tasks. The features are principal components of the training images, each scaled to unit variance.

    Args:
        n_tasks: How many tasks, up to 26.
        classes: How many of the ten digits each task has.
        per_class: Training images of each digit in each task. The digit's other images are test rows.
        n_features: How many principal components to keep.
        random_state: The seed of the deal.
    """
    from sklearn.datasets import load_digits
    from sklearn.decomposition import PCA

    _at_most("n_tasks", checks.integer("n_tasks", n_tasks), 26)
    _at_most("classes", checks.integer("classes", classes, least=2), _DIGITS)
    checks.integer("per_class", per_class)
    _at_most("n_features", checks.integer("n_features", n_features), min(50, n_tasks * classes * per_class - 1))
    rng = np.random.default_rng(random_state)
    X, y = load_digits(return_X_y=True)
    digits = [np.sort(rng.choice(_DIGITS, classes, replace=False)) for _ in range(n_tasks)]
    names = np.array([f"{chr(ord('A') + t)}:{''.join(map(str, own))}" for t, own in enumerate(digits)])
    task, trains = np.full(len(y), -1), np.zeros(len(y), dtype=bool)
    for digit in np.unique(digits):
        owners = [t for t, own in enumerate(digits) if digit in own]
        shares = np.array_split(rng.permutation(np.flatnonzero(y == digit)), len(owners))
        for owner, rows in zip(owners, shares, strict=True):
            _at_most("per_class", per_class, len(rows) - 1)
            task[rows], trains[rows[:per_class]] = owner, True
    X = PCA(n_features, whiten=True, svd_solver="full").fit(X[trains]).transform(X)
    train, test = (Tasks.from_arrays(X[part], y[part], names[task[part]]) for part in (trains, ~trains & (task >= 0)))
    return train, test


def stripe_tasks(
    n_tasks: int = 3, *, classes: int = 3, per_class: int = 8, spread: float = 20.0, random_state: int = 0
) -> tuple[Tasks, Tasks]:
    """Tasks in the plane whose classes are long parallel stripes, which mislead Euclidean distance: (train, test).

    Args:
        n_tasks: How many tasks, named 0, 1 and so on.
        classes: How many stripes each task has.
        per_class: Training points in each stripe. There are 100 test points in each.
        spread: Degrees between the stripes of the first task and of the last. At 0 one metric suits all.
        random_state: The seed of the points.
    """
    checks.integer("n_tasks", n_tasks)
    checks.integer("classes", classes, least=2)
    checks.integer("per_class", per_class)
    angles = np.radians(30 + checks.number("spread", spread, least=0) * np.linspace(-0.5, 0.5, n_tasks))
    rng = np.random.default_rng(random_state)

    def draw(count: int) -> Tasks:
        y = np.repeat(np.arange(classes), count)
        X = np.concatenate([_stripes(y, angle, rng) for angle in angles])
        return Tasks.from_arrays(X, np.tile(y, n_tasks), np.repeat(np.arange(n_tasks), len(y)))

    return draw(per_class), draw(100)


def _stripes(y: Ints, angle: float, rng: np.random.Generator) -> Floats:
    along = rng.uniform(-2.5, 2.5, len(y))
    across = 0.6 * (y - y.mean()) + rng.normal(0, 0.12, len(y))
    return np.outer(along, [np.cos(angle), np.sin(angle)]) + np.outer(across, [-np.sin(angle), np.cos(angle)])


def _at_most(name: str, value: int, most: int) -> None:
    if value > most:
        raise ValueError(f"{name} must be at most {most} with these settings; got {value}.")
