"""Ctrl-C and time limits, with real signals at chosen places and a clock that counts work."""

import ctypes
import json
import os
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._cli import main
from mtml_convex._storage import archive
from mtml_convex.formulations.data import neighbours
from mtml_convex.solvers.core import interrupts, pace
from mtml_convex.solvers.core.monitor import Monitor
from mtml_convex.solvers.exact.backends import Backend
from mtml_convex.solvers.first_order.per_task import search
from mtml_convex.solvers.reductions.spans import plan
from tests.estimators.support import for_methods, small, stops_early
from tests.support import base_data

pytestmark = stops_early
X, Y, TASK = base_data()
PROBLEM = F.mt_lmnn(mc.Tasks.from_arrays(X, Y, TASK))


@pytest.fixture
def press_in(monkeypatch):
    """Has Ctrl-C pressed as the `call`-th call of a function begins."""

    def arrange(owner, name, call=1, times=1):
        original = getattr(owner, name)
        calls = []

        def pressing(*arguments, **keywords):
            calls.append(name)
            for _ in range(times * (len(calls) == call)):
                signal.raise_signal(signal.SIGINT)
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, pressing)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield arrange
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@for_methods(but=["tmtl"], quick=["mt-lmnn", "hmml", "cp-mtml"])
@pytest.mark.parametrize("place", ["__init__", "step", "result"])
def test_ctrl_c_leaves_a_model(method, place, press_in):
    press_in(Monitor, place)
    model = small(method).fit(X, Y, TASK)
    assert model.result_.status == "interrupted"
    assert model.score(X, Y, task=TASK) > 0.5


def test_ctrl_c_before_the_solve_waits_for_a_start_and_a_second_does_not(press_in):
    press_in(neighbours, "nearest")
    assert mc.MTLMNN().fit(X, Y, TASK).result_.status == "interrupted"
    press_in(neighbours, "nearest", times=2)
    with pytest.raises(KeyboardInterrupt):
        mc.MTLMNN().fit(X, Y, TASK)


def test_an_interrupt_that_a_kernel_wraps_is_one():
    def stop(iterate):
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    assert mc.solve(PROBLEM, callback=stop).status == "interrupted"


@pytest.mark.parametrize(("owner", "name"), [(Monitor, "step"), (archive, "write")])
def test_mtml_fit_saves_the_model(owner, name, press_in, tmp_path):
    table = tmp_path / "t.csv"
    out = tmp_path / "m.mtml"
    pd.DataFrame(X, columns=list("abcde")).assign(y=Y).to_csv(table, index=False)
    press_in(owner, name)
    outcome = CliRunner().invoke(main, ["fit", str(table), "--label", "y", "--json", "--out", str(out)])
    assert outcome.exit_code == 130
    assert mc.load(out).result_.objective == json.loads(outcome.stdout)["objective"]


def test_ctrl_c_is_taken_back_from_code_that_would_swallow_it(press_in):
    released = threading.Event()

    def swallowing():  # as SCS does while it factorises
        ctypes.pythonapi.PyOS_setsig(int(signal.SIGINT), ctypes.c_void_p(int(signal.SIG_IGN)))
        for _ in range(200):
            if released.wait(0.05):
                return
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        interrupts.keeping_the_signal(swallowing)
    released.set()


def test_an_overdue_scan_is_abandoned_with_a_true_objective(monkeypatch):
    """Each anchor's search takes a second of this clock."""
    searched = []
    original = search._sort
    for name in ("_BLOCK_ENTRIES", "_LEAST_HEIGHT"):
        monkeypatch.setattr(search, name, 1)
    monkeypatch.setattr(search, "_sort", lambda *arguments: searched.append(1) or original(*arguments))
    in_instalments = mc.solve(PROBLEM)
    assert in_instalments.status == "optimal"
    searched.clear()
    monkeypatch.setattr(time, "perf_counter", lambda: float(len(searched)))
    result = mc.solve(PROBLEM, time_limit=8)
    assert (result.status, len(searched)) == ("time_limit", 11)
    assert result.objective == PROBLEM.objective(result.variables) > in_instalments.objective >= result.lower_bound
    assert "No iteration fitted in the time" in result.notes[0]


def test_an_outside_solvers_late_answer_is_kept(monkeypatch):
    now = [0.0]
    original = Backend.run

    def late(*arguments):
        now[0] += 1000
        return original(*arguments)

    monkeypatch.setattr(Backend, "run", late)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    problem = F.mt_lmnn(mc.Tasks.from_arrays(X[::4], Y[::4]))
    result = mc.solve(problem, "clarabel", time_limit=100, solver_options={"constraint_generation": False})
    assert (result.status, result.seconds) == ("optimal", 1000)


def test_no_decomposition_begins_that_would_overrun(monkeypatch):
    rng = np.random.default_rng(0)
    eigh = np.linalg.eigh
    orders = []
    problem = F.mt_lmnn(mc.Tasks.from_arrays(rng.normal(size=(24, 400)), np.arange(24) % 2))
    monkeypatch.setattr(plan, "_LEAST_FEATURES", 1000)  # so that the matrices stay whole
    monkeypatch.setattr(pace, "_timed", lambda: 1000.0)
    for name in ("numpy.linalg.eigh", "scipy.linalg.eigh"):
        monkeypatch.setattr(name, lambda matrix, *more: orders.append(matrix.shape[-1]) or eigh(matrix))
    assert mc.solve(problem, time_limit=600).status == "time_limit"
    assert not orders
