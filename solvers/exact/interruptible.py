"""Clarabel, called so that Ctrl-C stops it at its next iteration and keeps that iterate."""

from types import SimpleNamespace
from typing import Any

import clarabel
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL, dims_to_solver_cones
from scipy import sparse

from mtml_convex.solvers.core import interrupts

_FIELDS = ("x", "z", "obj_val", "solve_time", "iterations")


def call_clarabel(data: dict[str, Any], settings: dict[str, Any], verbose: bool) -> tuple[Any, bool]:
    """Clarabel's answer to CVXPY's problem data, and whether it was interrupted."""
    size = len(data["c"])
    quadratic = sparse.triu(data.get("P", sparse.csc_array((size, size))), format="csc")
    cones, parsed = dims_to_solver_cones(data["dims"]), CLARABEL.parse_solver_opts(verbose, settings)
    solver = clarabel.DefaultSolver(quadratic, data["c"], data["A"], data["b"], cones, parsed)
    with interrupts.held() as request:  # the callback would swallow an exception
        solver.set_termination_callback(lambda _: request.made)
        answer = solver.solve()
    # CVXPY drops the iterate of any early end but a limit, though it often proves the tolerance.
    ended_early = str(answer.status) in ("CallbackTerminated", "InsufficientProgress", "NumericalError")
    status = CLARABEL.MAX_ITERATIONS if ended_early else answer.status
    return SimpleNamespace(status=status, **{name: getattr(answer, name) for name in _FIELDS}), request.made
