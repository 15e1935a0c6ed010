"""Clarabel, called so that Ctrl-C stops it at its next iteration and keeps that iterate."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import clarabel
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL, dims_to_solver_cones
from scipy import sparse

_FIELDS = ("x", "z", "obj_val", "solve_time", "iterations")


def call_clarabel(data: dict[str, Any], settings: dict[str, Any], verbose: bool) -> tuple[Any, bool]:
    """Clarabel's answer to CVXPY's problem data, and whether it was interrupted."""
    size = len(data["c"])
    quadratic = sparse.triu(data.get("P", sparse.csc_array((size, size))), format="csc")
    cones, parsed = dims_to_solver_cones(data["dims"]), CLARABEL.parse_solver_opts(verbose, settings)
    solver = clarabel.DefaultSolver(quadratic, data["c"], data["A"], data["b"], cones, parsed)
    with _deferred_interrupt() as pressed:
        solver.set_termination_callback(lambda _: pressed.is_set())
        answer = solver.solve()
    # CVXPY drops the iterate of any early end but a limit, though it often proves the tolerance.
    ended_early = str(answer.status) in ("CallbackTerminated", "InsufficientProgress", "NumericalError")
    status = CLARABEL.MAX_ITERATIONS if ended_early else answer.status
    return SimpleNamespace(status=status, **{name: getattr(answer, name) for name in _FIELDS}), pressed.is_set()


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Note Ctrl-C instead of raising it inside the solver's callback, which would swallow it."""
    pressed = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield pressed
        return
    signal.signal(signal.SIGINT, lambda *_: pressed.set())
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
