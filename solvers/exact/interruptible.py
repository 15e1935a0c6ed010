"""Clarabel and SCS, called so that Ctrl-C stops them."""

from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import clarabel
import cvxpy as cp
import scs
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL, dims_to_solver_cones
from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS, dims_to_solver_dict
from scipy import sparse

from mtml_convex.solvers.core import interrupts

_FIELDS = ("x", "z", "obj_val", "solve_time", "iterations")
#: SCS's last answer to each model, from which a call with a tighter tolerance goes on.
_LAST_ANSWERS: WeakKeyDictionary[cp.Problem, dict[str, Any]] = WeakKeyDictionary()


def call_clarabel(data: dict[str, Any], settings: dict[str, Any], verbose: bool) -> tuple[Any, bool]:
    """Clarabel's answer to CVXPY's problem data, and whether it was interrupted."""
    size = len(data["c"])
    quadratic = sparse.triu(data.get("P", sparse.csc_array((size, size))), format="csc")
    cones, parsed = dims_to_solver_cones(data["dims"]), CLARABEL.parse_solver_opts(verbose, settings)
    solver = clarabel.DefaultSolver(quadratic, data["c"], data["A"], data["b"], cones, parsed)
    with interrupts.held() as request:  # the callback would swallow an exception
        solver.set_termination_callback(lambda _: request.made)
        try:
            answer = solver.solve()
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Rust's, which cannot be imported and is no Exception
                raise
            nothing = dict.fromkeys(_FIELDS) | {"z": [0.0] * len(data["b"])}
            return SimpleNamespace(status=CLARABEL.NUMERICAL_ERROR, **nothing), request.made
    # CVXPY drops the iterate of any early end but a limit, though it often proves the tolerance.
    ended_early = str(answer.status) in ("CallbackTerminated", "InsufficientProgress", "NumericalError")
    status = CLARABEL.MAX_ITERATIONS if ended_early else answer.status
    return SimpleNamespace(status=status, **{name: getattr(answer, name) for name in _FIELDS}), request.made


def call_scs(model: cp.Problem, data: dict[str, Any], settings: dict[str, Any]) -> tuple[Any, bool]:
    """SCS's answer to CVXPY's problem data, and whether it was interrupted. Only its iterations heed Ctrl-C."""
    arrays = {name: data[name] for name in ("A", "b", "c", "P") if name in data}
    cones, parsed = dims_to_solver_dict(data["dims"]), SCS.parse_solver_options({"verbose": False} | settings)
    solver = interrupts.keeping_the_signal(lambda: scs.SCS(arrays, cones, **parsed))
    answer = solver.solve(**_LAST_ANSWERS.get(model, {}))
    if answer["info"]["status_val"] == scs.SOLVED:
        _LAST_ANSWERS[model] = {name: answer[name] for name in "xys"}
    return answer, answer["info"]["status_val"] == scs.SIGINT
