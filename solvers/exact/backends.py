"""The outside solvers: their settings, and their failures put into words."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from mtml_convex.formulations.errors import UnsupportedError, silenced
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.exact.cone_kinds import EVERY_CONE, SECOND_ORDER, check_cones, cones_of_variables
from mtml_convex.solvers.exact.interruptible import call_clarabel, call_scs
from mtml_convex.solvers.exact.size import Size
from mtml_convex.solvers.exact.translation import Translation

_COPT_UNSTARTED = 0
#: The verdict of a solver that a limit stopped before it had any point.
STOPPED = "stopped_without_a_point"
# CPLEX's and Xpress's words for a model beyond the size that their packages' own licences allow.
_NO_LICENCE = re.compile(r"licen|problem size limits|too many rows and columns", re.IGNORECASE)


@dataclass(frozen=True)
class Backend:
    """One solver.

    Attributes:
        solver: What `cvxpy.Problem.solve` takes as its solver.
        package: The Python package that must be installed, and `install` what pip needs for it.
        attempts: For a relative gap to prove, the settings to try in turn until it is proven.
        limit: The settings that stop a solve after so many seconds.
        trusted: Whether its word that a problem is infeasible or unbounded is worth reporting.
        least_batch: The fewest hinges that constraint generation adds to a set in one round.
        rough_attempts: Settings that are good enough while the working set is still being found.
        cones: Those that it takes, beyond linear constraints and a quadratic objective.
    """

    solver: Any
    package: str
    install: str
    attempts: Callable[[float], list[dict[str, Any]]]
    limit: Callable[[float], dict[str, Any]]
    entropy_cones: bool = False
    trusted: bool = True
    least_batch: int = 300
    rough_attempts: tuple[dict[str, Any], ...] = ()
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
        model = translation.cvxpy
        ours = _merged(settings, self.limit(max(seconds, 1e-3)) if np.isfinite(seconds) else {})
        settings = _merged(ours, given)
        # The certificate judges the answer, so CVXPY's doubts about its accuracy are noise.
        with silenced(), np.errstate(all="ignore"):
            self._check_cones(translation)
            data, chain, inverse = model.get_problem_data(self.solver, solver_opts=dict(settings))
            raw, interrupted = self.call(translation, data, chain, settings)
            solution = chain.invert(raw, inverse)
        if solution.status in cp.settings.SOLUTION_PRESENT:
            # Not model.unpack, which evaluates the objective at a point that may be just outside its domain.
            for leaf in model.variables():
                leaf.save_value(solution.primal_vars[leaf.id])
            for constraint in model.constraints:
                if constraint.id in solution.dual_vars:
                    constraint.save_dual_value(solution.dual_vars[constraint.id])
        return str(solution.status), interrupted

    def _check_cones(self, translation: Translation) -> None:
        if self.cones == EVERY_CONE:
            return
        advice = "To keep the problem as it is, use solver='clarabel' or solver='auto'."
        check_cones(self.solver, cones_of_variables(translation.model.problem), self.cones, advice)
        dims = translation.cvxpy.get_problem_data(cp.CLARABEL)[0]["dims"]
        counts = (dims.soc, dims.psd, dims.exp, dims.p3d or dims.pnd)
        check_cones(self.solver, [kind for kind, n in zip(EVERY_CONE, counts, strict=True) if n], self.cones, advice)

    def call(self, translation: Translation, data: Any, chain: Any, settings: dict[str, Any]) -> tuple[Any, bool]:
        """The solver's raw answer to CVXPY's problem data, and whether Ctrl-C came."""
        verbose = bool(settings.pop("verbose", False))
        return chain.solve_via_data(translation.cvxpy, data, True, verbose, settings), False


class _Clarabel(Backend):
    def call(self, translation: Translation, data: Any, chain: Any, settings: dict[str, Any]) -> tuple[Any, bool]:
        return call_clarabel(data, settings, bool(settings.pop("verbose", False)))


class _SCS(Backend):
    def gigabytes(self, size: Size) -> float:
        return size.gigabytes()

    def call(self, translation: Translation, data: Any, chain: Any, settings: dict[str, Any]) -> tuple[Any, bool]:
        return call_scs(translation.cvxpy, data, settings)


class _Licensed(Backend):
    def call(self, translation: Translation, data: Any, chain: Any, settings: dict[str, Any]) -> tuple[Any, bool]:
        try:
            return super().call(translation, data, chain, settings)
        except Exception as error:
            if not _NO_LICENCE.search(f"{error!r} {error}"):
                raise
            raise UnsupportedError(
                f"{self.solver} has no licence for this problem on this machine. Install one, or use "
                f"solver='clarabel', or export the problem and solve it where there is one. It said: {error}"
            ) from error


class _MisreportedLimits(_Licensed):
    """CVXPY calls it "infeasible_inaccurate" when a limit stops COPT or Gurobi without a point, and only then."""

    def run(self, translation: Translation, *arguments: Any) -> tuple[str, bool]:
        verdict, interrupted = super().run(translation, *arguments)
        return STOPPED if verdict == cp.INFEASIBLE_INACCURATE else verdict, interrupted


class _Gurobi(_MisreportedLimits):
    def call(self, translation: Translation, data: Any, chain: Any, settings: dict[str, Any]) -> tuple[Any, bool]:
        solves_dual = settings.pop("solve_dual", False)
        raw, interrupted = super().call(translation, data, chain, settings)
        wanted = solves_dual and "primal" in raw and data["dims"].soc
        if wanted and (duals := _gurobi_duals(data, raw["model"])) is not None:
            raw["eq_dual"], raw["ineq_dual"] = np.split(duals, [data["dims"].zero])
        return raw, interrupted


def _gurobi_duals(data: Any, primal: Any) -> Floats | None:
    """The dual problem's own solution. The duals that Gurobi derives are poor where a cone's apex is optimal."""
    import gurobipy

    dims, unit = data["dims"], sparse.eye_array(len(data["c"]), format="csr")
    rows, sides = [sparse.csr_array(data["A"])], [data["b"]]
    for sign, bounds in ((-1, data["lower_bounds"]), (1, data["upper_bounds"])):
        if bounds is not None:
            rows.append(sign * unit[np.isfinite(bounds)])
            sides.append(sign * bounds[np.isfinite(bounds)])
    A, b = sparse.vstack(rows, format="csr"), np.concatenate(sides)
    starts = dims.zero + dims.nonneg + np.cumsum([0, *dims.soc])
    lower = np.zeros(len(b))
    lower[: dims.zero] = lower[starts[0] : starts[-1]] = -np.inf
    lower[starts[:-1]] = 0.0
    dual = primal.copy()  # for its licence and its settings
    dual.remove([*dual.getVars(), *dual.getConstrs(), *dual.getQConstrs()])
    dual.Params.QCPDual, dual.Params.TimeLimit = 0, max(primal.Params.TimeLimit - primal.Runtime, 0.0)
    y = dual.addMVar(len(b), lb=lower, obj=b)
    dual.addMConstr(A.T, y, "=", -data["c"])
    for start, stop in pairwise(starts):
        dual.addConstr(y[start + 1 : stop] @ y[start + 1 : stop] <= y[start] * y[start])
    try:
        dual.optimize()
    except gurobipy.GurobiError:  # such as for the licence's size; the gap then stays as it was
        return None
    return np.array(y.X[: starts[-1]]) if dual.SolCount else None


class _COPT(_MisreportedLimits):
    def run(self, translation: Translation, *arguments: Any) -> tuple[str, bool]:
        model = translation.cvxpy
        if not any(isinstance(constraint, cp.constraints.PSD) for constraint in model.constraints):
            # Without a PSD cone CVXPY loads second-order cones by a call that crashes coptpy 9.0.1 outright.
            idle = cp.Variable((2, 2), symmetric=True)
            padded = cp.Problem(model.objective, [*model.constraints, idle >> 0, cp.trace(idle) <= 1])
            translation = replace(translation, cvxpy=padded)
        return super().run(translation, *arguments)

    def call(self, translation: Translation, data: Any, chain: Any, settings: dict[str, Any]) -> tuple[Any, bool]:
        if data["dims"].psd and data["dims"].exp:
            raise UnsupportedError(
                "Through CVXPY, COPT wrongly calls models with both PSD and exponential cones infeasible or "
                "unbounded, and this model has both. COPT solves it rightly from a file: use "
                "export(problem, 'p.cbf'). Or use solver='clarabel'."
            )
        raw, interrupted = super().call(translation, data, chain, settings)
        if raw["model"].status == _COPT_UNSTARTED:  # CVXPY swallows the reason
            raise UnsupportedError(
                "COPT would not start. Without a licence it takes at most 2000 variables and 2000 constraints; "
                f"this model has {max(data['A'].shape):,}. Install a licence, or use solver='clarabel'."
            )
        return raw, interrupted


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """MOSEK's and CPLEX's settings sit one level down, in `mosek_params` and `cplex_params`."""
    nested = {key: {**base[key], **value} for key, value in over.items() if isinstance(base.get(key), Mapping)}
    return {**base, **over, **nested}


def _clarabel(tol: float) -> list[dict[str, Any]]:
    def accuracy(eps: float) -> dict[str, Any]:
        return {"tol_gap_abs": eps / 100, "tol_gap_rel": eps, "tol_feas": eps}

    first, tight = accuracy(float(np.clip(tol / 1e3, 1e-10, 1e-8))), accuracy(1e-13)
    # Dynamic regularisation stalls it on hinge losses and helps on others; shorter steps help exponential cones.
    plain = {"dynamic_regularization_enable": False}
    return [first | plain, tight, tight | plain | {"max_step_fraction": 0.8}, tight | {"equilibrate_enable": False}]


def _scs(tol: float) -> list[dict[str, Any]]:
    steps = {max(min(tol, 1e-3) / factor, 1e-12) for factor in (1e1, 1e2, 1e3, 1e5)}
    return [{"eps_abs": eps, "eps_rel": eps} for eps in sorted(steps, reverse=True)]


def _mosek(tol: float) -> list[dict[str, Any]]:
    names = [f"MSK_DPAR_INTPNT_CO_TOL_{kind}" for kind in ("REL_GAP", "PFEAS", "DFEAS")]
    return [{"mosek_params": dict.fromkeys(names, eps), "accept_unknown": True} for eps in (1e-8, 1e-11)]


def _copt(tol: float) -> list[dict[str, Any]]:
    return [{}, {"FeasTol": 1e-9, "DualTol": 1e-9}]


def _gurobi(tol: float) -> list[dict[str, Any]]:
    def accuracy(eps: float) -> dict[str, Any]:
        return {"BarConvTol": eps, "BarQCPConvTol": eps, "FeasibilityTol": 1e-9, "OptimalityTol": 1e-9}

    return [accuracy(1e-9), accuracy(1e-10) | {"solve_dual": True}, {"NumericFocus": 3, "solve_dual": True}]


def _cplex(tol: float) -> list[dict[str, Any]]:
    names = ("barrier.convergetol", "barrier.qcpconvergetol")
    simplex = {"simplex.tolerances.feasibility": 1e-9, "simplex.tolerances.optimality": 1e-9}
    return [{"cplex_params": dict.fromkeys(names, eps) | simplex} for eps in (1e-9, 1e-11, 1e-7)]


def _xpress(tol: float) -> list[dict[str, Any]]:
    return [{}, dict.fromkeys(("bargapstop", "barprimalstop", "bardualstop"), 1e-11) | {"optimalitytol": 1e-9}]


def _highs(tol: float) -> list[dict[str, Any]]:
    tight = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
    return [{}, tight | {"qp_regularization_value": 1e-11}]


BACKENDS = {
    "clarabel": _Clarabel(cp.CLARABEL, "clarabel", "clarabel", _clarabel, lambda s: {"time_limit": s}),
    "scs": _SCS(
        cp.SCS,
        "scs",
        "scs",
        _scs,
        lambda s: {"time_limit_secs": s},
        rough_attempts=({"eps_abs": 1e-3, "eps_rel": 1e-3},),
    ),
    "mosek": _Licensed(
        cp.MOSEK,
        "mosek",
        "'mtml-convex[mosek]'",
        _mosek,
        lambda s: {"mosek_params": {"MSK_DPAR_OPTIMIZER_MAX_TIME": s}},
    ),
    "copt": _COPT(cp.COPT, "coptpy", "coptpy", _copt, lambda s: {"TimeLimit": s}, trusted=False),
    "gurobi": _Gurobi(cp.GUROBI, "gurobipy", "gurobipy", _gurobi, lambda s: {"TimeLimit": s}, cones=(SECOND_ORDER,)),
    "cplex": _Licensed(
        cp.CPLEX, "cplex", "cplex", _cplex, lambda s: {"cplex_params": {"timelimit": s}}, cones=(SECOND_ORDER,)
    ),
    "xpress": _Licensed(cp.XPRESS, "xpress", "xpress", _xpress, lambda s: {"timelimit": s}, cones=(SECOND_ORDER,)),
    "highs": Backend(cp.HIGHS, "highspy", "highspy", _highs, lambda s: {"time_limit": s}, cones=()),
}
