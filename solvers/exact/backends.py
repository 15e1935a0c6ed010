"""The outside solvers: how each is called, and its failures put into words."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mtml_convex.formulations.errors import UnsupportedError, silenced
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.exact import cvxpy_internals
from mtml_convex.solvers.exact import settings as defaults
from mtml_convex.solvers.exact.cone_kinds import EVERY_CONE, SECOND_ORDER, check_cones, cones_of_variables
from mtml_convex.solvers.exact.cvxpy_internals import (
    INFEASIBLE_OR_UNBOUNDED,
    SOLUTION_PRESENT,
    CompiledProblem,
    RawAnswer,
)
from mtml_convex.solvers.exact.interruptible import call_clarabel, call_scs
from mtml_convex.solvers.exact.settings import Settings, merged
from mtml_convex.solvers.exact.size import Size
from mtml_convex.solvers.exact.translation import Translation

_MOST_SIMPLICIAL_ORDER = 16  # of PSD cones, whose dense blocks are too small for Clarabel's supernodal factors to pay
_COPT_UNSTARTED = 0
#: The verdict of a solver that a limit stopped before it had any point.
STOPPED = "stopped_without_a_point"
# CPLEX's and Xpress's words for a model beyond the size that their packages' own licences allow.
_NO_LICENCE = re.compile(r"licen|problem size limits|too many rows and columns", re.IGNORECASE)
_NOTES = {
    cp.SOLVER_ERROR: "failed; solver_options={'verbose': True} shows its log.",
    STOPPED: "stopped before it had a point. Raise any limit in solver_options; 'verbose': True there shows its log.",
    INFEASIBLE_OR_UNBOUNDED: "called the problem infeasible or unbounded, and could not tell which. It gave no proof.",
}


def notes_on(verdict: str | None, solver: str) -> list[str]:
    """What to tell the user of a verdict that comes with neither a point nor a definite claim."""
    return [f"The solver {solver!r} {_NOTES[verdict]}"] if verdict in _NOTES else []


@dataclass(frozen=True)
class Backend:
    """One solver.

    Attributes:
        solver: What `cvxpy.Problem.solve` takes as its solver.
        package: The Python package that must be installed, and `install` what pip needs for it.
        attempts: For a relative gap to prove, the settings to try in turn until it is proven.
        time_settings: The settings that stop a solve after so many seconds.
        trusted: Whether its claim that a problem is infeasible or unbounded is worth reporting.
        least_batch: The fewest comparisons that one iteration of constraint generation adds to a working set.
        rough_attempts: Settings that are good enough while the working set is still being found.
        cones: Those that it takes, beyond linear constraints and a quadratic objective.
    """

    solver: Any
    package: str
    install: str
    attempts: Callable[[float], list[Settings]]
    time_settings: Callable[[float], Settings]
    entropy_cones: bool = False
    trusted: bool = True
    least_batch: int = 300
    rough_attempts: tuple[Settings, ...] = ()
    cones: tuple[str, ...] = EVERY_CONE

    def check_installed(self, name: str) -> None:
        if find_spec(self.package) is None:
            raise ModuleNotFoundError(
                f"solver={name!r} needs the package {self.package!r}, which is not installed. Run "
                f"`pip install {self.install}`, or use solver='clarabel' or solver='first-order'.",
                name=self.package,
            )

    def gigabytes(self, size: Size) -> float:
        return size.gigabytes(interior_point=True)

    def run(
        self, translation: Translation, settings: Mapping[str, Any], given: Mapping[str, Any], seconds: float
    ) -> tuple[str, bool]:
        """Solve, with the user's `given` settings over ours. Return the verdict, and whether Ctrl-C came."""
        deadline = time.perf_counter() + seconds

        def solve(problem: cp.Problem) -> tuple[str, bool]:
            left = deadline - time.perf_counter()
            ours = merged(settings, self.time_settings(max(left, 1e-3)) if np.isfinite(left) else {})
            return self.solve(replace(translation, cvxpy=problem), ours, given)

        # The certificate judges the answer, so CVXPY's doubts about its accuracy are noise.
        with silenced(), np.errstate(all="ignore"):
            self._check_cones(translation)
            verdict, interrupted = solve(translation.cvxpy)
            if verdict != INFEASIBLE_OR_UNBOUNDED or interrupted:
                return verdict, interrupted
            # Presolve often cannot tell the two apart. The feasibility problem can, since it is never unbounded.
            feasibility, interrupted = solve(cp.Problem(cp.Minimize(0), translation.cvxpy.constraints))
        if feasibility in (cp.INFEASIBLE, INFEASIBLE_OR_UNBOUNDED):
            return cp.INFEASIBLE, interrupted
        return cp.UNBOUNDED if feasibility == cp.OPTIMAL else verdict, interrupted

    def solve(self, translation: Translation, ours: Settings, given: Mapping[str, Any]) -> tuple[str, bool]:
        """One call of the solver, which leaves its point, if it has one, in the translation's variables."""
        settings = self.combined(ours, given)
        compiled = CompiledProblem(translation.cvxpy, self.solver, settings)
        answer, interrupted = self.call(translation, compiled, settings)
        return STOPPED if answer is None else compiled.unpack(answer), interrupted

    def combined(self, ours: Settings, given: Mapping[str, Any]) -> Settings:
        """The settings for the solver, of which the user's win however they are spelt."""
        return merged(ours, given)

    def _check_cones(self, translation: Translation) -> None:
        if self.cones == EVERY_CONE:
            return
        advice = "To keep the problem as it is, use solver='clarabel' or solver='auto'."
        check_cones(self.solver, cones_of_variables(translation.model.problem), self.cones, advice)
        dims = CompiledProblem(translation.cvxpy, cp.CLARABEL).data["dims"]
        counts = (dims.soc, dims.psd, dims.exp, dims.p3d or dims.pnd)
        check_cones(self.solver, [kind for kind, n in zip(EVERY_CONE, counts, strict=True) if n], self.cones, advice)

    def call(self, translation: Translation, compiled: CompiledProblem, settings: Settings) -> tuple[RawAnswer, bool]:
        """The solver's raw answer, or None if it stopped without a point, and whether Ctrl-C came."""
        verbose = bool(settings.pop("verbose", False))
        with _licence_errors(self.solver):
            return compiled.solve(settings, verbose), False


@contextmanager
def _licence_errors(solver: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, ValueError) or not _NO_LICENCE.search(f"{error!r} {error}"):
            raise
        raise UnsupportedError(
            f"{solver} has no licence for this problem on this machine. Install one, or use "
            f"solver='clarabel', or export the problem and solve it where there is one. It said: {error}"
        ) from error


class _Clarabel(Backend):
    def call(self, translation: Translation, compiled: CompiledProblem, settings: Settings) -> tuple[RawAnswer, bool]:
        if 0 < max(compiled.data["dims"].psd, default=0) <= _MOST_SIMPLICIAL_ORDER:
            settings = {"direct_solve_method": "qdldl", **settings}
        return call_clarabel(compiled.data, settings, bool(settings.pop("verbose", False)))


class _SCS(Backend):
    def gigabytes(self, size: Size) -> float:
        return size.gigabytes()

    def call(self, translation: Translation, compiled: CompiledProblem, settings: Settings) -> tuple[RawAnswer, bool]:
        return call_scs(compiled.problem, compiled.data, settings)


class _MOSEK(Backend):
    def solve(self, translation: Translation, ours: Settings, given: Mapping[str, Any]) -> tuple[str, bool]:
        # The first needs MOSEK itself, and the second imports this package.
        from mtml_convex.solvers.exact import mosek_task
        from mtml_convex.solvers.export.from_cvxpy import compiled_with_cones, program_of

        compiled = compiled_with_cones(translation.cvxpy)
        with _licence_errors(self.solver):
            outcome = mosek_task.solve(program_of(compiled), ours, given)
        if outcome.status is None:
            return STOPPED, outcome.interrupted
        answer = cvxpy_internals.scs_answer(outcome.status, outcome.primal, outcome.dual)
        return compiled.unpack(answer), outcome.interrupted


class _HiGHS(Backend):
    def combined(self, ours: Settings, given: Mapping[str, Any]) -> Settings:
        """CVXPY also takes HiGHS's options one level down, but then refuses a name that is on both levels."""
        flat = dict(given)
        nested = flat.pop("highs_options", {})
        return merged(merged(ours, flat), nested)

    def call(self, translation: Translation, compiled: CompiledProblem, settings: Settings) -> tuple[RawAnswer, bool]:
        answer, interrupted = super().call(translation, compiled, settings)
        is_empty = not cvxpy_internals.highs_has_point(answer) and compiled.status_of(answer) in SOLUTION_PRESENT
        return None if is_empty else answer, interrupted


class _Xpress(Backend):
    def combined(self, ours: Settings, given: Mapping[str, Any]) -> Settings:
        """Xpress's manual writes its controls in capitals, and CVXPY silently drops any name that has one."""
        return merged(ours, {name.lower(): value for name, value in given.items()})

    def call(self, translation: Translation, compiled: CompiledProblem, settings: Settings) -> tuple[RawAnswer, bool]:
        answer, interrupted = super().call(translation, compiled, settings)
        # This is CVXPY's word for Xpress's "no solution found", whatever stopped it.
        return None if compiled.status_of(answer) == cp.SOLVER_ERROR else answer, interrupted


class _CPLEX(Backend):
    def call(self, translation: Translation, compiled: CompiledProblem, settings: Settings) -> tuple[RawAnswer, bool]:
        answer, interrupted = super().call(translation, compiled, settings)
        solution = cvxpy_internals.native_model(answer).solution
        # CVXPY calls this a failure.
        is_stopped = "limit" in solution.get_status_string() and not solution.is_primal_feasible()
        return None if is_stopped else answer, interrupted


class _MisreportsEarlyStops(Backend):
    """CVXPY calls it "infeasible_inaccurate" when a limit stops COPT or Gurobi without a point, and only then."""

    def run(self, translation: Translation, *arguments: Any) -> tuple[str, bool]:
        verdict, interrupted = super().run(translation, *arguments)
        return STOPPED if verdict == cp.INFEASIBLE_INACCURATE else verdict, interrupted


class _Gurobi(_MisreportsEarlyStops):
    def combined(self, ours: Settings, given: Mapping[str, Any]) -> Settings:
        """A parameter that is set in the user's own environment wins too."""
        if "env" in given:
            import gurobipy

            with gurobipy.Model(env=given["env"]) as model:
                infos = {name: model.getParamInfo(name) for name in ours if name != "solve_dual"}
            changed = {name for name, (_, _, value, _, _, default) in infos.items() if value != default}
            ours = {name: value for name, value in ours.items() if name not in changed}
        return merged(ours, given)

    def call(self, translation: Translation, compiled: CompiledProblem, settings: Settings) -> tuple[RawAnswer, bool]:
        solves_dual = settings.pop("solve_dual", False)
        answer, interrupted = super().call(translation, compiled, settings)
        model = cvxpy_internals.native_model(answer)
        dims = compiled.data["dims"]
        if solves_dual and model.SolCount and dims.soc and (duals := _gurobi_duals(compiled.data, model)) is not None:
            answer = cvxpy_internals.with_gurobi_duals(answer, duals, dims.zero)
        return answer, interrupted


def _gurobi_duals(data: Any, primal: Any) -> Floats | None:
    """The dual problem's own solution. The duals that Gurobi derives are poor where a cone's apex is optimal."""
    import gurobipy

    dims = data["dims"]
    unit = sparse.eye_array(len(data["c"]), format="csr")
    rows = [sparse.csr_array(data["A"])]
    sides = [data["b"]]
    for sign, bounds in ((-1, data["lower_bounds"]), (1, data["upper_bounds"])):
        if bounds is not None:
            rows.append(sign * unit[np.isfinite(bounds)])
            sides.append(sign * bounds[np.isfinite(bounds)])
    A = sparse.vstack(rows, format="csr")
    b = np.concatenate(sides)
    starts = dims.zero + dims.nonneg + np.cumsum([0, *dims.soc])
    lower = np.zeros(len(b))
    lower[: dims.zero] = lower[starts[0] : starts[-1]] = -np.inf
    lower[starts[:-1]] = 0.0
    dual = primal.copy()  # for its licence and its settings
    dual.remove([*dual.getVars(), *dual.getConstrs(), *dual.getQConstrs()])
    dual.Params.QCPDual = 0
    dual.Params.TimeLimit = max(primal.Params.TimeLimit - primal.Runtime, 0.0)
    y = dual.addMVar(len(b), lb=lower, obj=b)
    dual.addMConstr(A.T, y, "=", -data["c"])
    for start, stop in pairwise(starts):
        dual.addConstr(y[start + 1 : stop] @ y[start + 1 : stop] <= y[start] * y[start])
    try:
        dual.optimize()
    except gurobipy.GurobiError:  # such as for the licence's size; the gap then stays as it was
        return None
    return np.array(y.X[: starts[-1]]) if dual.SolCount else None


class _COPT(_MisreportsEarlyStops):
    def run(self, translation: Translation, *arguments: Any) -> tuple[str, bool]:
        model = translation.cvxpy
        if not any(isinstance(constraint, cp.constraints.PSD) for constraint in model.constraints):
            # Without a PSD cone CVXPY loads second-order cones by a call that crashes coptpy 9.0.1 outright.
            idle = cp.Variable((2, 2), symmetric=True)
            padded = cp.Problem(model.objective, [*model.constraints, idle >> 0, cp.trace(idle) <= 1])
            translation = replace(translation, cvxpy=padded)
        return super().run(translation, *arguments)

    def call(self, translation: Translation, compiled: CompiledProblem, settings: Settings) -> tuple[RawAnswer, bool]:
        data = compiled.data
        if data["dims"].psd and data["dims"].exp:
            raise UnsupportedError(
                "Through CVXPY, COPT wrongly calls models with both PSD and exponential cones infeasible or "
                "unbounded, and this model has both. COPT solves it rightly from a file: use "
                "export(problem, 'p.cbf'). Or use solver='clarabel'."
            )
        answer, interrupted = super().call(translation, compiled, settings)
        if cvxpy_internals.native_model(answer).status == _COPT_UNSTARTED:  # CVXPY swallows the reason
            raise UnsupportedError(
                "COPT would not start. Without a licence it takes at most 2000 variables and 2000 constraints; "
                f"this model has {max(data['A'].shape):,}. Install a licence, or use solver='clarabel'."
            )
        return answer, interrupted


BACKENDS = {
    "clarabel": _Clarabel(cp.CLARABEL, "clarabel", "clarabel", defaults.for_clarabel, lambda s: {"time_limit": s}),
    "scs": _SCS(
        cp.SCS,
        "scs",
        "scs",
        defaults.for_scs,
        lambda s: {"time_limit_secs": s},
        rough_attempts=({"eps_abs": 1e-3, "eps_rel": 1e-3},),
    ),
    "mosek": _MOSEK(
        cp.MOSEK,
        "mosek",
        "'mtml-convex[mosek]'",
        defaults.for_mosek,
        lambda s: {"MSK_DPAR_OPTIMIZER_MAX_TIME": s},
    ),
    "copt": _COPT(cp.COPT, "coptpy", "coptpy", defaults.for_copt, lambda s: {"TimeLimit": s}, trusted=False),
    "gurobi": _Gurobi(
        cp.GUROBI, "gurobipy", "gurobipy", defaults.for_gurobi, lambda s: {"TimeLimit": s}, cones=(SECOND_ORDER,)
    ),
    "cplex": _CPLEX(
        cp.CPLEX,
        "cplex",
        "cplex",
        defaults.for_cplex,
        lambda s: {"cplex_params": {"timelimit": s}},
        cones=(SECOND_ORDER,),
    ),
    "xpress": _Xpress(
        cp.XPRESS, "xpress", "xpress", defaults.for_xpress, lambda s: {"timelimit": s}, cones=(SECOND_ORDER,)
    ),
    "highs": _HiGHS(cp.HIGHS, "highspy", "highspy", defaults.for_highs, lambda s: {"time_limit": s}, cones=()),
}
