"""The first fit after installing, which compiles the kernels, against the second. Both are whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

_FIT = "import mtml_convex as mc; mc.MTLMNN().fit(mc.datasets.digit_tasks()[0])"


class FirstFit(NamedTuple):
    """Seconds with an empty cache of compiled code, and with the cache that this left."""

    first: float
    second: float


def first_fit(repeats: int = 3) -> FirstFit:
    """The least of a few times of each, on one thread, for the package that this interpreter imports."""
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            runs.append((_seconds(cache), _seconds(cache)))
    return FirstFit(*map(min, zip(*runs, strict=True)))


def _seconds(cache: str) -> float:
    started = time.perf_counter()
    environment = os.environ | {"NUMBA_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", _FIT], env=environment, check=True)
    return time.perf_counter() - started
