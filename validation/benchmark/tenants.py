"""Many small tasks of text embeddings: what a fit costs, and how well it predicts."""

import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.benchmark.instances import Instances
from validation.benchmark.measure import compile_kernels, peak_megabytes

GAMMA0 = 1e4
GAMMA = 1e5


class Fit(NamedTuple):
    """`megabytes` is the process's peak once it has fitted, and `idle` that before."""

    seconds: float
    status: str
    megabytes: float
    idle: float
    file_over_rows: float
    accuracy: float


def fitted(instances: Instances, count: int) -> Fit:
    """In a new process, so that the peak memory is this fit's."""
    with ProcessPoolExecutor(1, get_context("spawn"), compile_kernels) as pool:
        return pool.submit(_fit, instances, count).result()


def _fit(instances: Instances, count: int) -> Fit:
    train, _ = instances.tenant_rows(count, tests=0)
    model = mc.MTLMNN(k=2, gamma0=GAMMA0, gamma=GAMMA)
    idle = peak_megabytes()
    started = time.process_time()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as folder:
        model.fit(*train)
        seconds = time.process_time() - started
        megabytes = peak_megabytes()
        mc.save(model, path := Path(folder, "tenants.mtml"))
        X, y, task = instances.tenant_rows(count)[1]
        accuracy = float(np.mean(model.predict(X, task=task) == y))
        return Fit(
            seconds, model.result_.status.value, megabytes, idle, path.stat().st_size / train[0].nbytes, accuracy
        )


def with_one_large_task(instances: Instances) -> tuple[str, float, float]:
    """The status, seconds and peak megabytes of a fit to 999 small tasks and one of 400 rows, in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn"), compile_kernels) as pool:
        return pool.submit(_fit_with_one_large_task, instances).result()


def _fit_with_one_large_task(instances: Instances) -> tuple[str, float, float]:
    (X, y, task), _ = instances.tenant_rows(999, tests=0)
    domain = instances.intents(27)
    rows = domain.members[0].rows[:400]
    labels = domain.members[0].labels.codes[:400] + y.max() + 1
    model = mc.MTLMNN(k=2, gamma0=GAMMA0, gamma=GAMMA)
    started = time.process_time()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        model.fit(np.vstack([X, domain.X[rows]]), np.append(y, labels), np.append(task, np.full(len(rows), 999)))
    return model.result_.status.value, time.process_time() - started, peak_megabytes()


def baselines(instances: Instances, count: int) -> tuple[float, float]:
    """The test accuracy of Euclidean distance, and of the same model without the task-specific parts."""
    (train, labels, owners), (X, y, task) = instances.tenant_rows(count)
    tasks = mc.Tasks.from_arrays(train, labels, owners)
    M0 = F.PSD("M0")
    problem = F.Problem(tasks, M0, F.LMNNLoss(k=2) + GAMMA0 * F.Frobenius(M0, F.identity))
    values, vectors = np.linalg.eigh(mc.solve(problem, progress=False).variables["M0"])

    def accuracy(root: np.ndarray) -> float:
        known, asked = (
            mc.Tasks.from_arrays(rows @ root, *rest) for rows, *rest in ((train, labels, owners), (X, y, task))
        )
        return float(np.mean(list(mc.scores.knn_accuracy(known, asked).values())))

    return accuracy(np.eye(len(values))), accuracy(vectors * np.sqrt(np.maximum(values, 0.0)))
