"""Timing and peak memory of one job, and the peers that run outside this environment."""

import os
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from threadpoolctl import threadpool_limits

import mtml_convex as mc
from mtml_convex import formulations as F


@dataclass(frozen=True)
class Run:
    """One solve. `seconds` includes building the problem, and `metrics` are kept only if asked for."""

    seconds: float
    status: str
    metrics: dict[Any, np.ndarray] | None = None


@cache
def compile_kernels() -> None:
    """Load or compile the kernels of both precisions, which no timing includes."""
    rng = np.random.default_rng(0)
    for rows, features in ((40, 3), (80, 64)):
        X = rng.standard_normal((rows, features))
        tasks = mc.Tasks.from_arrays(X, np.arange(rows) % 2, 2 * np.arange(rows) // rows)
        for recipe in (F.mt_lmnn, F.tml, F.mtmcml):
            with warnings.catch_warnings(action="ignore"):
                mc.solve(recipe(tasks), tol=0, atol=0, max_iter=16)  # long enough for Newton's rounds


def timed(build: Callable[[], Any], threads: int = 1, keep_metrics: bool = False, **options: Any) -> Run:
    numba.set_num_threads(threads)  # QICS has parallel kernels
    with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
        started = time.perf_counter()
        result = mc.solve(build(), progress=False, **options)
        seconds = time.perf_counter() - started
    metrics = dict(result.metrics) if keep_metrics else None
    return Run(seconds, result.status.value, metrics)


def fastest(repeats: int, build: Callable[[], Any], **options: Any) -> Run:
    """The best of a few runs, for solves so short that one is mostly noise."""
    return min((timed(build, **options) for _ in range(repeats)), key=lambda run: run.seconds)


def peer(X: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The seconds and the metric of metric-learn's LMNN, on one thread."""
    interpreter = os.environ.get("MTML_PEER_PYTHON")
    if interpreter is None:
        raise SystemExit("Set MTML_PEER_PYTHON to the interpreter of the peers' environment; see docs/benchmarks.md.")
    environment = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.npz")
        target = Path(folder, "out.npz")
        np.savez(source, X=X, y=y)
        script = Path(__file__).with_name("peer.py")
        subprocess.run([interpreter, "-W", "ignore", script, source, target], check=True, env=environment)
        with np.load(target) as fitted:
            return float(fitted["seconds"]), fitted["metric"]


def peak_megabytes() -> float:
    """From Linux's own record: getrusage would report the parent's peak in a new process."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) / 1e3 for line in lines if line.startswith("VmHWM")), float("nan"))
