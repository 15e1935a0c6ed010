"""What a solve must leave as it found it, and find however it is installed."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.linalg
from threadpoolctl import threadpool_info, threadpool_limits

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._auto import rules
from mtml_convex.formulations.errors import silenced
from mtml_convex.formulations.numerics.linalg import generalised_eigh
from mtml_convex.solvers.first_order import blas
from tests.estimators.support import small, stops_early
from tests.support import base_data

X, Y, TASK = base_data()


def out_of_turn(make):
    """Enters two contexts, and leaves the first one first, as two threads may."""
    first = make()
    second = make()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None), second.__exit__(None, None, None)


def test_silence_is_one_threads_and_leaves_the_filters_alone():
    with warnings.catch_warnings(record=True, action="always") as heard:
        before = list(warnings.filters)
        with silenced(UserWarning, "qu"):
            warnings.warn("quiet", stacklevel=1)
            warnings.warn("loud", stacklevel=1)
            ThreadPoolExecutor().submit(warnings.warn, "quite another thread").result()
        out_of_turn(silenced)
        assert warnings.filters == before
    assert [str(one.message) for one in heard] == ["loud", "quite another thread"]


def test_solves_that_overlap_leave_filters_and_blas_limits():
    problem = F.mt_lmnn(mc.Tasks.from_arrays(X[::3], Y[::3], np.arange(20) % 2), k=1)
    solvers = ["first-order", "first-order", "clarabel", "scs"]
    alone = [mc.solve(problem, solver).objective for solver in solvers]
    together = threading.Barrier(len(solvers), timeout=60)

    def solve(solver):
        return mc.solve(problem, solver, callback=lambda at: at.iteration == 0 and together.wait() < 0).objective

    with threadpool_limits(2), ThreadPoolExecutor(len(solvers)) as pool:
        before = list(warnings.filters), threadpool_info()
        assert list(pool.map(solve, solvers)) == pytest.approx(alone, rel=1e-4)
        out_of_turn(lambda: blas.BLAS.limited(1))
        assert (warnings.filters, threadpool_info()) == before


def test_the_automatic_model_calls_scipys_blas_on_one_thread_and_restores_the_limit(monkeypatch):
    def most_threads():
        return max(one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas")

    def factor(*arguments, **options):
        seen.add(most_threads())
        return scipy.linalg.cho_factor(*arguments, **options)

    seen = set()
    monkeypatch.setattr(rules, "cho_factor", factor)
    with threadpool_limits(2):
        if not any(one["user_api"] == "blas" and one["num_threads"] == 2 for one in threadpool_info()):
            pytest.skip("threadpoolctl cannot set this BLAS's threads")
        mc.AutoMetric(families=["euclidean"], vote="ridge", cv=2).fit(X, Y)
        assert (seen, most_threads()) == ({1}, 2)


@pytest.mark.parametrize("order", [6, 71], ids=["inverted whole", "inverted by halves"])
def test_generalised_eigenvectors_from_numpy_alone_are_scipys(order):
    rng = np.random.default_rng(0)
    matrix, positive = (rows.T @ rows for rows in rng.standard_normal((2, order + 3, order)))
    values, vectors = generalised_eigh(matrix, positive)
    expected_values, expected_vectors = scipy.linalg.eigh(matrix, positive)
    assert values == pytest.approx(expected_values)
    assert np.abs(vectors) == pytest.approx(np.abs(expected_vectors))


@pytest.mark.parametrize(
    ("libraries", "variables", "expected"),
    [
        ([{"num_threads": 8}, {"num_threads": 1}], {}, 8),
        ([{"num_threads": 1, "threading_layer": "disabled"}], {}, 6),
        ([], {"VECLIB_MAXIMUM_THREADS": "3", "OMP_NUM_THREADS": "2"}, 3),
        ([], {"OMP_NUM_THREADS": "2"}, 2),
    ],
    ids=["beside SCS's BLAS", "Accelerate", "Accelerate's limit", "the usual limit"],
)
def test_the_number_of_threads(libraries, variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(blas, "cpu_count", lambda **_: 6)
    controller = blas._Blas()
    controller._libraries = Mock(info=lambda: libraries)
    assert controller.allowed_threads() == expected


@stops_early
@pytest.mark.sweep
def test_networks_in_threads_are_repeatable_and_leave_the_random_state():
    torch = pytest.importorskip("torch")
    dropping = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.Dropout(), torch.nn.Linear(8, 2))

    def fit(network):
        return small("mtdcml", network=network).fit(X, Y).transform(X)

    networks = [dropping, None] * 2
    state = torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, list(pool.map(fit, networks)), map(fit, networks)))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.sweep
def test_kernels_compile_where_no_cache_can_be_written():
    """With only this locator, Numba finds no folder for a module's code, as in a read-only install."""
    script = (
        "import numpy, mtml_convex.solvers.classic.stream\n"
        "from mtml_convex.solvers.first_order.kernels import _differences, differences\n"
        "print(*differences(numpy.eye(2), 1.5 * numpy.eye(2), numpy.array([[0, 1, 0]])), _differences.stats.cache_path)"
    )
    pytest.importorskip("numba", minversion="0.62")
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert run.stdout.split() == ["3.0", "None"], run.stderr
