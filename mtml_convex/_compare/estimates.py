"""Means over tasks of per-row figures, with their standard errors."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats

ByTask: TypeAlias = Mapping[Hashable, Floats]


class Estimate(NamedTuple):
    mean: float
    standard_error: float


def estimate(values: ByTask, names: Iterable[Hashable]) -> Estimate:
    """The mean of the named tasks' means. The error is that of having tested on these rows and not others."""
    parts = [values[name] for name in names if len(values.get(name, ()))]
    if not parts:
        return Estimate(np.nan, np.nan)
    variance = sum(part.var(ddof=1) / len(part) for part in parts if len(part) > 1)
    return Estimate(float(np.mean([part.mean() for part in parts])), float(np.sqrt(variance)) / len(parts))


def change(new: ByTask, old: ByTask, names: Iterable[Hashable]) -> Estimate:
    """The estimate of new − old on the same rows, which is far surer than either alone."""
    return estimate({name: new[name] - old[name] for name in new if name in old}, names)
