"""Crosses every built-in term with every solver, with `verify`, the dual, export, `prove` and saving.

    python -m validation.what_works [--out docs/generated/what-works.md]

Each term stands in a small model. A cell agrees with a second solver, or is a refusal that names what is missing.
Anything else is a fault, on which the command exits with 1.
"""

import contextlib
import inspect
import io
import pkgutil
import runpy
import sys
import tempfile
import warnings
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import cvxpy as cp
import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.log_det import LogDet
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.numerics.mathml import to_mathml
from mtml_convex.formulations.terms.auxiliary import AuxiliaryLoss
from mtml_convex.formulations.terms.bound_loss import BoundLoss
from mtml_convex.formulations.terms.distances import SimilarDistances
from mtml_convex.formulations.terms.likelihood_ratio import LikelihoodRatio
from mtml_convex.formulations.terms.separation import Separation
from mtml_convex.formulations.terms.sparsity import RowSparsity
from mtml_convex.formulations.terms.worst_triplets import WorstTriplets
from mtml_convex.solvers.dispatch.table import CONVEX_SOLVERS
from mtml_convex.solvers.exact import function_term
from validation import outside_solvers as outside

TABLE = Path(__file__).parents[1] / "docs" / "generated" / "what-works.md"
TOL = 1e-5
#: These need a licence, or have no cone for a full matrix. They take the translation that Clarabel takes.
LEFT_OUT = ("mosek", "copt", "gurobi", "cplex", "xpress", "highs")
#: Solvers with no promise to reach `TOL`, and the iterations after which they must be within `_ROUGH` of the optimum.
_ROUGH_SOLVERS = {"projected-gradient": 30, "alternating": 8, "online": 30, "dual-averaging": 10, "gradient": 100}
_ROUGH = 0.05
_ROUNDING = 1e-9

_ROW = np.arange(20)
_X = 0.6 * np.random.default_rng(5).standard_normal((20, 2)) + np.outer(_ROW % 2, [0.7, 0.2])
TASKS = mc.Tasks.from_arrays(_X, _ROW % 2, _ROW // 10, views=[1, 1], unlabelled=_ROW % 10 > 6, aux={"side": _ROW % 3})
M = F.PSD("M", per_task=True)
COMMON = F.PSD("Mc")
_WEIGHTS = F.NonNegative("W", per_task=True, size=3)
_BASIS = F.BasisMetric(_WEIGHTS, np.array([[1.0, 0.0], [0.0, 1.0], [0.6, 0.8]]))
_PRIORS = np.array([[[2.0, 0.5], [0.5, 1.0]], [[0.5, -0.2], [-0.2, 1.5]]])
_RESIDUALS = 1 + F.sqdist(_ROW, _ROW // 10 * 10 + (_ROW + 2) % 10) - F.sqdist(_ROW, _ROW // 10 * 10 + (_ROW + 3) % 10)
_MARGIN = F.NonNegative("margin")

LOSSES: list[F.Term] = [
    F.LMNNLoss(1),
    F.TripletLoss(2, 2),
    F.PairLoss(),
    F.UnlabelledLoss(1, margin=0.9),
    F.MCMLLoss(),
    F.SoftplusLoss(),
    F.ContrastiveLoss(),
    BoundLoss((0.5, 2.0)),
    Separation(),
    WorstTriplets(F.TripletLoss(2, 2), 0.5),
]
COUPLINGS: list[F.Term] = [
    F.Frobenius(M, COMMON),
    F.VonNeumann(M, COMMON),
    F.GraphCoupling(M),
    F.TaskRelationship(M, F.TaskCovariance("Omega")),
    F.Fusion(M),
    F.NuclearNorm(M),
    F.FeatureSparsity(M),
]
_OTHERS: list[F.Term] = [
    F.Frobenius(M),  # in the place of the coupling of that name
    F.Trace(M),
    F.SquaredNorm((M,)),
    F.L1(M),
    F.TaskSparsity(M),
    RowSparsity(M),
    LogDet(M),
    F.GroupSparsity(_WEIGHTS),
    F.ViewWeighting(F.PSD("M", per_task=True, by_view=True), F.NonNegative("b", per_task=True, size=2)),
    F.SourceRelationship(M, F.TaskCovariance("Omega", sources=2), _PRIORS),
    F.Distances([[0, 1], [12, 15]]),
    SimilarDistances(),
    F.Sum(_RESIDUALS, "hinge"),
    F.SumLargest(_RESIDUALS, 2, "hinge", groups=_ROW // 5),
    F.LogSumExp(_RESIDUALS, groups=_ROW // 5),
    F.maximum(F.TripletLoss(2, 2)),
    *F.total(_MARGIN).terms,
    mc.cvxpy_term(cp.lambda_max, M),
    F.NCALoss(),
    AuxiliaryLoss(F.Free("head", dimensions=(3, 2)), "side"),
    LikelihoodRatio(M, ridge=0.1),
]
#: One of each kind, by the name of its class.
TERMS = {type(term).__name__: term for term in (*LOSSES, *COUPLINGS, *_OTHERS)}


class Disagreement(AssertionError):
    """A cell that neither agrees nor is a proper refusal."""


def built_in_terms() -> set[str]:
    """The names of the package's term classes that a model can hold."""
    modules = [import_module(module.name) for module in pkgutil.walk_packages(F.__path__, f"{F.__name__}.")]
    modules.append(function_term)
    kinds = {kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)}
    terms = (kind for kind in kinds if issubclass(kind, F.Term) and not _is_internal_atom(kind))
    names = {kind.__name__ for kind in terms if not inspect.isabstract(kind) and not kind.__name__.startswith("_")}
    return names - {"LoweredTerm"}  # what a user's term is loaded as


def _is_internal_atom(kind: type) -> bool:
    """Whether only a lowering makes such a term."""
    return issubclass(kind, Atom) and not hasattr(F, kind.__name__)


def coupled(loss: F.Term, coupling: F.Term) -> mc.Problem:
    """The tasks are drawn to different priors, so the coupling has work to do."""
    objective = loss + 0.3 * coupling + F.Frobenius(M, _PRIORS)
    return F.Problem(
        TASKS, M, objective + F.Frobenius(COMMON, F.identity) if COMMON in coupling.variables else objective
    )


@cache
def model(name: str, host: str = "plain") -> mc.Problem:
    """The term, named "tested", with a loss or a ridge beside it.

    The host "alternating" adds a common metric, and "dual-averaging" measures with a basis if the term lets it.
    """
    term = TERMS[name].named("tested")
    if term.closed_form:
        return F.Problem(TASKS, M, term)
    if not term.convex:
        factor = F.Free("L", per_task=True, dimensions=(2, 2))
        return F.Problem(TASKS, F.Factored(factor), term + 0.1 * F.SquaredNorm((factor, *term.variables)))
    if _WEIGHTS in term.variables:
        return F.Problem(TASKS, _BASIS, F.PairLoss() + 0.02 * term)
    if _MARGIN in term.variables:
        return F.Problem(TASKS, M, F.Sum(_RESIDUALS - _MARGIN, "squared") + term + F.Frobenius(M, _PRIORS))
    if host == "dual-averaging" and (term.uses_metric or isinstance(term, F.Trace)):
        tested = term if term.uses_metric else F.Trace(_BASIS).named("tested")
        # Beside this steep a penalty, even a loss with no floor has its optimum near the start.
        share = 0.02 * max(1.0, abs(model(name).term_values(model(name).start())["tested"]))
        return F.Problem(TASKS, _BASIS, F.PairLoss() + 0.002 / share * tested + 0.02 * F.GroupSparsity(_WEIGHTS))
    metric = next((variable for variable in term.variables if variable.name == "M"), M)
    assert isinstance(metric, Affine)
    is_transfer = isinstance(term, F.SourceRelationship)
    tasks = TASKS.select([0]) if is_transfer else TASKS
    priors = _PRIORS[0] if is_transfer else _PRIORS
    objective = F.PairLoss() + 0.3 * term + F.Frobenius(metric, priors)
    if host == "alternating" and COMMON not in term.variables:
        objective += 0.3 * F.Frobenius(metric, COMMON)
    return F.Problem(tasks, metric, objective)


@cache
def constrained(name: str) -> mc.Problem:
    """The term moved out of the objective, and bounded at the value that it has at the optimum."""
    problem = model(name)
    rest = [term for key, term in problem.terms.items() if key != "tested"]
    bound = second_solver(problem).terms["tested"] if problem.convex else 1.0
    constraint = (F.total(problem.terms["tested"]) <= bound).named("bound")
    return F.Problem(problem.tasks, problem.metric, sum(rest), constraints=[constraint])


@cache
def reference(problem: mc.Problem, solver: str) -> mc.Result:
    return mc.solve(problem, solver, TOL)


def second_solver(problem: mc.Problem, first: str = "") -> mc.Result:
    """The answer of the first solver of these that is not `first` and takes the problem."""
    others = (solver for solver in ("first-order", "clarabel", "scs") if solver != first)
    return reference(problem, next(solver for solver in others if not CONVEX_SOLVERS[solver].obstacles(problem)))


def check_brackets(result: mc.Result, other: mc.Result, tolerance: float = 2 * TOL) -> None:
    """Each bound lies under both objectives, and those are close."""
    size = abs(other.objective)
    bound = max(one.lower_bound for one in (result, other) if one.lower_bound is not None)
    _require(other.status == "optimal", f"the second solver gave {other}")
    _require(bound <= min(result.objective, other.objective) + _ROUNDING * size, f"{result} contradicts {other}")
    _require(abs(result.objective - other.objective) <= tolerance * size, f"{result} is far from {other}")


def _solved(solver: str, name: str) -> str:
    problem = model(name, solver if solver in ("alternating", "dual-averaging") else "plain")
    if not problem.convex:
        return _solved_locally(problem, solver)
    is_rough = solver in _ROUGH_SOLVERS
    if solver in ("first-order", "clarabel"):
        result = reference(problem, solver)
    else:
        result = mc.solve(problem, solver, _ROUGH / 5 if is_rough else TOL, max_iter=_ROUGH_SOLVERS.get(solver))
    other = second_solver(problem, solver)
    _require(is_rough or result.status == "optimal", f"it gave {result}")
    check_brackets(result, other, _ROUGH if is_rough else 2 * TOL)
    return "yes"


def _solved_locally(problem: mc.Problem, solver: str) -> str:
    result = mc.solve(problem, solver, max_iter=20)
    if result.status == "closed_form":
        check_brackets(result, reference(problem.relaxation(), "clarabel"))
        return "yes"
    _require(result.status != "optimal" and result.lower_bound is None, f"it claims {result}")
    _require(result.objective < result.history[0].objective, f"{result} is no better than its start")
    return "local"


def _as_constraint(name: str) -> str:
    """By Lagrange's theorem the rest of the objective keeps its value."""
    problem = constrained(name)
    fast = mc.solve(problem, tol=TOL)
    _require(fast.status == "optimal", f"it gave {fast}")
    check_brackets(fast, second_solver(problem, fast.solver))
    whole = second_solver(model(name))
    rest = whole.objective - whole.terms["tested"]
    _require(abs(fast.objective - rest) <= 2 * TOL * (abs(whole.objective) + abs(rest)), f"{fast} is not at {rest}")
    return "yes"


def _verified(name: str) -> str:
    problem = model(name)
    if not problem.convex:
        verdict = mc.verify(problem, dict(mc.solve(problem, max_iter=20).variables)).verdict
        _require(verdict != "infeasible" and (verdict != "optimal" or TERMS[name].closed_form), f"it says {verdict}")
        return "yes" if verdict == "optimal" else "local"
    best = {key: value for key, value in reference(problem, "clarabel").variables.items() if key in problem.primary}
    worse = {key: 2 * value + problem.start()[key] for key, value in best.items()}
    verdicts = [mc.verify(problem, answer).verdict for answer in (best, worse)]
    _require(verdicts == ["optimal", "suboptimal"], f"the optimum and a worse point are {verdicts}")
    return "yes"


def _dualised(name: str) -> str:
    """In the objective and in a constraint, where the term's weight is a variable."""
    for problem in (build(name) for build in (model, constrained)):
        dual = mc.dual(problem)
        other = second_solver(problem)
        to_mathml(dual.latex())
        optimum = mc.to_cvxpy(dual).solve("CLARABEL")
        _require(abs(optimum - other.objective) <= 2 * TOL * abs(optimum), f"the dual's {optimum} is far from {other}")
    return "yes"


def run_script(path: Path) -> Path:
    with contextlib.redirect_stdout(io.StringIO()):
        runpy.run_path(str(path))["main"]()
    return path.with_suffix(".solution.npz")


def _exported(suffix: str, reader: Callable[[Path], Path], name: str) -> str:
    problem = model(name)
    with tempfile.TemporaryDirectory() as folder:
        export = mc.export(problem, Path(folder, f"problem{suffix}"))
        solution = mc.read_solution(export.path, reader(export.path))
    values = {key: problem.variables[key].project(solution[key], problem.tasks) for key in problem.primary}
    optimum = second_solver(problem).objective
    for value in filter(None, (problem.objective(values), solution.objective)):
        _require(abs(value - optimum) <= 2 * TOL * abs(optimum), f"the file gives {value}, not {optimum}")
    return "near" if export.approximate else "yes"


def _proved(name: str) -> str:
    problem = model(name)
    result = second_solver(problem) if problem.convex else mc.solve(problem, max_iter=20)
    with tempfile.TemporaryDirectory() as folder:
        bracket = mc.prove(result, Path(folder, "problem.proof"))
    optimum = reference(problem, "clarabel").objective
    allowed = 2 * TOL * abs(optimum)
    _require(bracket.valid, f"the proof is incomplete: {bracket.faults}")
    _require(
        max(abs(bracket.lower - optimum), abs(bracket.upper - optimum)) <= allowed, f"{bracket} is not at {optimum}"
    )
    return "yes"


def _saved(name: str) -> str:
    problem = model(name)
    with tempfile.TemporaryDirectory() as folder:
        mc.save(problem, Path(folder, "problem.mtml"))
        loaded = mc.load(Path(folder, "problem.mtml"))
    rng = np.random.default_rng(0)
    values = {
        key: start + problem.variables[key].project(rng.standard_normal(start.shape), problem.tasks)
        for key, start in problem.start().items()
    }
    _require(loaded.term_values(values) == problem.term_values(values), "the loaded problem has other values")
    _require(loaded.latex() == problem.latex(), "the loaded problem has another formula")
    return "yes"


SOLVERS = [solver for solver in CONVEX_SOLVERS if solver not in LEFT_OUT]
COLUMNS: dict[str, Callable[[str], str]] = {
    **{solver: partial(_solved, solver) for solver in SOLVERS},
    "as a constraint": _as_constraint,
    "verify": _verified,
    "dual": _dualised,
    ".py": partial(_exported, ".py", run_script),
    ".cbf": partial(_exported, ".cbf", outside.plain_cbf),
    ".dat-s": partial(_exported, ".dat-s", outside.csdp),
    "prove": _proved,
    "save": _saved,
}
#: What a refusal must name, besides the term itself.
_MISSING = (
    "cannot hold the",
    "not linear in",
    "only free variable",
    "plain sum",
    "this problem has none",
    "cvxpy_term",
    "a maximum stands for",
    "(Sum) has no gradient",
)


def cell(name: str, column: str) -> str:
    """One of "yes", "near", "local" and "no". A fault raises `Disagreement`."""
    with quietly():
        try:
            return COLUMNS[column](name)
        except (mc.UnsupportedError, mc.NotConvexError) as refusal:
            words = ("'tested'", name, *_MISSING, "couple different matrices")
            _require(any(word in str(refusal) for word in words), f"the refusal names nothing: {refusal}")
            return "no"


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Statuses and approximations are judged from the results."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise Disagreement(fault)


def table(cells: dict[str, list[str]]) -> str:
    rows = [["Term", *COLUMNS], ["---"] * (len(COLUMNS) + 1), *([f"`{name}`", *row] for name, row in cells.items())]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def committed() -> dict[str, dict[str, str]]:
    """The cells of `TABLE`, by term and column."""
    lines = TABLE.read_text(encoding="utf-8").splitlines()
    (_, *columns), _, *rows = ([entry.strip(" `") for entry in line.strip("|").split("|")] for line in lines)
    return {name: dict(zip(columns, row, strict=True)) for name, *row in rows}


def main(command_line: list[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m validation.what_works", description=__doc__)
    parser.add_argument("--out", type=Path, help="where to write the table")
    out = parser.parse_args(command_line).out
    faults = sorted(built_in_terms() - set(TERMS))
    cells: dict[str, list[str]] = {name: [] for name in TERMS}
    for name, row in cells.items():
        for column in COLUMNS:
            try:
                row.append(cell(name, column))
            except Exception as fault:  # a crash is a fault of one cell too
                row.append("FAILED")
                faults.append(f"{name}, {column}: {fault!r}")
    print(table(cells), *faults, sep="\n")
    if out and not faults:
        out.write_text(table(cells), encoding="utf-8")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
