"""Seeded k-means centres, which place SCML's regions and pick a class's representative rows."""

import numpy as np
from scipy.cluster.vq import kmeans2

from mtml_convex.formulations.errors import silenced
from mtml_convex.formulations.numerics.arrays import Floats, Ints

_MOST_ROWS = 2000


def kmeans_centres(rows: Floats, count: int, rng: np.random.Generator) -> Floats:
    """At most `count` centres. They do not depend on the order of the rows."""
    distinct = np.unique(rows, axis=0)
    if len(distinct) <= count:
        return distinct
    distinct = rng.permutation(distinct)[: max(_MOST_ROWS, count)]
    with silenced(message="One of the clusters is empty"):  # it keeps its last centre, which will do
        return kmeans2(distinct, distinct[:count], minit="matrix")[0]


def nearest_to(centre: Floats, rows: Floats, count: int) -> Ints:
    """The positions of the `count` rows nearest a point, in ascending order."""
    return np.sort(np.argsort(np.square(rows - centre).sum(axis=1), kind="stable")[:count])
