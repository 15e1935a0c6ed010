"""The fourteen models from the literature: beside mt-LMNN at real size, and beside SCS at a size that it can finish."""

import time
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import mtml_convex as mc
from mtml_convex import formulations as F
from validation import literature_models
from validation.benchmark.grid import Cell, timed
from validation.benchmark.instances import Instances

_TIME_LIMIT = 40.0


class Timing(NamedTuple):
    name: str
    large: Cell
    over_mt_lmnn: float
    small: Cell
    scs: Cell


def timings(instances: Instances) -> Iterator[Timing]:
    large = instances.dense_rows()
    tasks = mc.Tasks.from_arrays(*large)
    plain = min(timed(F.mt_lmnn(tasks, k=2, gamma0=100, gamma=1000)).seconds for _ in range(3))
    pairs = zip(
        literature_models.models(*large), literature_models.models(*instances.dense_rows(3, 100, 12)), strict=True
    )
    for make_large, make_small in pairs:
        small = min(timed(make_small(), "first-order", _TIME_LIMIT) for _ in range(2))
        # The first run may load or compile kernels in single precision, which the small model does not use.
        cell = min(timed(make_large(), "first-order", _TIME_LIMIT) for _ in range(2))
        yield Timing(make_large.__name__, cell, cell.seconds / plain, small, _by_scs(make_small()))


def _by_scs(problem: mc.Problem) -> Cell:
    """The whole problem in CVXPY, with no working set and no certificate, at SCS's tolerance of 1e-4."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        started = time.process_time()
        model = mc.to_cvxpy(problem)
        value = model.solve(solver="SCS", eps=1e-4, time_limit_secs=_TIME_LIMIT / 2)
        return Cell(time.process_time() - started, model.status if np.isfinite(value) else "failed")
