"""Plants slips in a solver, and asks whether `verify` names them and measures how far they lead.

    python -m validation.planted_slips [exact] [rough] [innocent]

An exact answer is the optimum of a problem that is built anew through the public interface, or of a plain CVXPY model.
A rough one is an iterate of our first-order solver or of projected gradient, with a gap between 0.1% and 1%. Innocent
answers are rough ones to the right problem, and random perturbations of its optimum. The true optimum comes from
Clarabel at a gap of 1e-9 or the best that it reaches.
"""

import argparse
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.terms.distances import SimilarDistances

RAW, LABELS = (part[::2] for part in load_wine(return_X_y=True))
RAW = RAW[:, :4]
TASK = np.arange(len(LABELS)) % 2
WINE = mc.Tasks.from_arrays(scale(RAW), LABELS, TASK)
FEW = mc.Tasks.from_arrays(scale(RAW)[::2, :3], LABELS[::2], np.arange(45) % 3)
ROUNDED = np.round(scale(RAW)[::3, :3])
BASIS = np.vstack([np.eye(3), 1 - np.eye(3), np.eye(3) - np.roll(np.eye(3), 1, axis=0)])
M = F.PSD("M", per_task=True)


def _recipe(build: Callable[..., mc.Problem], usual_tasks: mc.Tasks, **usual: Any) -> Callable[..., mc.Problem]:
    return lambda tasks=usual_tasks, **changes: build(tasks, **usual | changes)


METHODS: dict[str, Callable[..., mc.Problem]] = {
    "mt_lmnn": _recipe(F.mt_lmnn, WINE, k=3, gamma0=1.0, gamma=10.0),
    "lmnn": _recipe(F.lmnn, FEW, k=2, ridge=2.0),
    "mtmcml": _recipe(F.mtmcml, FEW, coupling=1.0, ridge=0.5),
    "tml": _recipe(F.tml, FEW, lambda1=0.2, lambda2=0.05),
    "itml": _recipe(F.itml, FEW, bounds=(2.25, 16.0)),
    "mt_scml": _recipe(F.mt_scml, FEW, basis=BASIS, k=2, beta=0.15),
    "rml": _recipe(F.rml, FEW, k=2, impostors=5, eta=0.8),
    "xing": lambda tasks=FEW, budget=1.0: _budgeted(tasks, budget),
    "softplus": lambda tasks=FEW, tau=2.0, beta=1.0: F.Problem(tasks, M, F.SoftplusLoss(tau, beta) + F.Frobenius(M)),
    "floor": lambda tasks=FEW, least=0.1: _floored(tasks, least),
}


def _budgeted(tasks: mc.Tasks, budget: float) -> mc.Problem:
    spread = F.xing(tasks).terms["separation"]
    return F.Problem(tasks, M, spread, constraints=[(SimilarDistances() <= budget).named("budget")])


def _floored(tasks: mc.Tasks, least: float) -> mc.Problem:
    return F.Problem(tasks, M, F.LMNNLoss(2) + F.Frobenius(M), constraints=[(M >> least * F.identity).named("floor")])


class Slip(NamedTuple):
    """`answer` gives the arguments of `verify`, and a sentence names the slip if it holds `words`."""

    method: str
    name: str
    words: str
    answer: Callable[[], dict[str, Any]]
    tasks: mc.Tasks | None = None

    def problem(self) -> mc.Problem:
        return METHODS[self.method](*[self.tasks] * (self.tasks is not None))


def optimum(problem: mc.Problem, tol: float = 1e-7) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        variables = mc.solve(problem, "clarabel", tol).variables
    assert variables is not None
    return {name: value for name, value in variables.items() if name != "Omega"}


def _under(method: str, **changes: Any) -> Callable[[], dict[str, Any]]:
    return lambda: {"answer": optimum(METHODS[method](**changes))}


def _plain_lmnn(margin: float = 1.0, mean: bool = False, projects: bool = True) -> dict[str, Any]:
    metrics = []
    for task, pairs in zip(FEW, (METHODS["lmnn"]().neighbours or {}).values(), strict=True):
        M = cp.Variable((3, 3), symmetric=True)
        y = LABELS[::2]
        i, j, l = np.array([(i, j, l) for i, j in pairs for l in task.rows if y[l] != y[i]]).T

        def d(a: Any, b: Any, M: cp.Variable = M) -> Any:
            return cp.sum(cp.multiply((FEW.X[a] - FEW.X[b]) @ M, FEW.X[a] - FEW.X[b]), axis=1)

        loss = cp.sum(d(*pairs.T)) + cp.sum(cp.pos(margin + d(i, j) - d(i, l)))
        objective = loss / (len(i) if mean else 1) + 2 * cp.sum_squares(M)
        cp.Problem(cp.Minimize(objective), [M >> 0] * projects).solve(cp.CLARABEL)
        metrics.append(M.value)
    return {"answer": {"M": np.array(metrics)}}


def _transposed() -> dict[str, Any]:
    values, vectors = np.linalg.eigh(optimum(METHODS["mtmcml"]())["M"])
    return {"factors": vectors * np.sqrt(np.maximum(values, 0))[:, None]}


def _stopped_early() -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        return {"answer": mc.solve(METHODS["mtmcml"](), "projected-gradient", max_iter=3).variables}


def _rounded(order: slice) -> mc.Tasks:
    return mc.Tasks.from_arrays(ROUNDED[order], LABELS[::3][order])


_RAW = mc.Tasks.from_arrays(RAW[::2, :3], LABELS[::2], np.arange(45) % 3)
SLIPS = [
    Slip("mt_lmnn", "γM for 2γM in the gradient", "gamma = 5 ", _under("mt_lmnn", gamma=5.0)),
    Slip("mt_lmnn", "γ₀ and γ swapped", "gamma0 = 10 .*gamma = 1 ", _under("mt_lmnn", gamma0=10.0, gamma=1.0)),
    Slip("mt_lmnn", "a row is its own neighbour", "k = 2 ", _under("mt_lmnn", k=2)),
    Slip("mt_lmnn", "another push", "push = 0.37 ", _under("mt_lmnn", push=0.37)),
    Slip("lmnn", "another margin", "margin = 2 ", lambda: _plain_lmnn(margin=2.0)),
    Slip("lmnn", "a mean for a sum", "mean over each task's triplets", lambda: _plain_lmnn(mean=True)),
    Slip("lmnn", "no projection", "projection of M", lambda: _plain_lmnn(projects=False)),
    Slip("lmnn", "another tie rule", "ties", _under("lmnn", tasks=_rounded(np.s_[::-1])), _rounded(np.s_[:])),
    Slip("mtmcml", "each link counted once", "coupling = 0.5 ", _under("mtmcml", coupling=0.5)),
    Slip(
        "mtmcml",
        "standardised for raw features",
        "standardised",
        lambda: {
            "answer": optimum(METHODS["mtmcml"](mc.Tasks.from_arrays(scale(_RAW.X), LABELS[::2], np.arange(45) % 3)))
        },
        _RAW,
    ),
    Slip("mtmcml", "a transposed factor", "transposed", _transposed),
    Slip("mtmcml", "stopped after three steps", "stopped early", _stopped_early),
    Slip(
        "tml",
        "tasks in another order",
        "order 1, 2, 0",
        lambda: {"answer": {"M": optimum(METHODS["tml"]())["M"][[1, 2, 0]]}},
    ),
    Slip("tml", "λ₁ for λ₁/2", "lambda1 = 0.4 ", _under("tml", lambda1=0.4)),
    Slip("tml", "another margin", "margin = 0.8 ", _under("tml", margin=0.8)),
]


def rough(problem: mc.Problem, seed: int = 0) -> dict[str, Any]:
    """The first iterate with a gap under 1%; or, if that is too good, a point on the step that led to it."""
    best = optimum(problem)
    least = problem.objective(best)
    target = 10 ** np.random.default_rng(seed).uniform(-2.9, -2.1)

    def gap(values: dict[str, Any]) -> float:
        return (problem.objective(values) - least) / abs(problem.objective(values))

    earlier = None
    later = best
    for iterate in _iterates(problem, by_gradient=seed % 2 == 1):
        if gap(iterate) < 1e-3:
            later = iterate
            break
        if gap(iterate) <= 1e-2:
            return iterate
        earlier = iterate
    assert earlier is not None

    def between(share: float) -> dict[str, Any]:
        return {name: share * earlier[name] + (1 - share) * later[name] for name in best}

    return between(brentq(lambda share: gap(between(share)) - target, 0, 1))


def _iterates(problem: mc.Problem, by_gradient: bool) -> Iterator[dict[str, Any]]:
    """Projected gradient takes no constraints."""
    by_gradient &= not problem.constraints
    solver = "projected-gradient" if by_gradient else "first-order"
    for steps in [0, *(round(1.6**power) for power in range(1, 13))] if by_gradient else range(12):
        with warnings.catch_warnings(action="ignore"):
            variables = mc.solve(problem, solver, max_iter=steps).variables
        if variables is not None:
            yield {name: variables[name] for name in problem.primary}


def _rough_slip(method: str, name: str, words: str, tasks: mc.Tasks | None = None, **changes: Any) -> Slip:
    """`changes` are the faulty arguments; or `faulty`, a whole problem; and `misread` spoils the answer."""
    faulty = changes.pop("faulty", None)
    misread = changes.pop("misread", lambda values: {"answer": values})

    def answer() -> dict[str, Any]:
        return misread(rough(faulty() if faulty else METHODS[method](**changes), seed=len(name)))

    return Slip(method, name, words, answer, tasks)


def _as_transposed_factors(values: dict[str, Any]) -> dict[str, Any]:
    eigenvalues, vectors = np.linalg.eigh(values["M"])
    return {"factors": vectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]}


def _lmnn_with(loss: F.Term, tasks: mc.Tasks = FEW) -> Callable[[], mc.Problem]:
    return lambda: F.Problem(tasks, M, loss + 2 * F.Frobenius(M))


_HALVED = mc.Tasks.from_arrays(FEW.X / 2, LABELS[::2], np.arange(45) % 3)
_STANDARDISED = mc.Tasks.from_arrays(scale(_RAW.X), LABELS[::2], np.arange(45) % 3)
ROUGH_SLIPS = [
    _rough_slip("mt_lmnn", "the push is not divided by the pull's weight", r"push = 0\.[23]", push=0.25),
    _rough_slip("mt_lmnn", "one neighbour for three", "k = 1 ", k=1),
    _rough_slip("mt_lmnn", "γ₀ is a thousand times too large", "gamma0 = ", gamma0=1000.0),
    _rough_slip("mt_lmnn", "γ is multiplied by the rows", "gamma = ", gamma=900.0),
    _rough_slip("lmnn", "a margin of 4", r"margin = [34]", faulty=_lmnn_with(4 * F.LMNNLoss(2), _HALVED)),
    _rough_slip("lmnn", "a mean for a sum", "is a mean over", faulty=_lmnn_with(F.LMNNLoss(2) / 300)),
    _rough_slip("lmnn", "a squared hinge", "squared", faulty=_lmnn_with(F.LMNNLoss(2, shape="squared"))),
    _rough_slip("lmnn", "one neighbour for two", "k = 1 ", k=1),
    _rough_slip("mtmcml", "a ridge for each row", "ridge = ", ridge=7.5),
    _rough_slip("mtmcml", "the coupling is left out", "without the term 'coupling'", coupling=0.0),
    _rough_slip(
        "mtmcml", "standardised features", "standardised", _RAW, faulty=lambda: METHODS["mtmcml"](_STANDARDISED)
    ),
    _rough_slip("mtmcml", "a transposed factor", "transposed", misread=_as_transposed_factors),
    _rough_slip("tml", "tasks in another order", "order 1, 2, 0", misread=lambda v: {"metrics": v["M"][[1, 2, 0]]}),
    _rough_slip("tml", "λ₁ is ten times too small", "lambda1 = ", lambda1=0.02),
    _rough_slip(
        "itml", "bounds on unsquared distances", r"bounds\[0\] = 1\.[3-7].*bounds\[1\] = [34]", bounds=(1.5, 4)
    ),
    _rough_slip("itml", "a slack that is too cheap", "gamma = ", gamma=0.02),
    _rough_slip("xing", "another budget", r"bound = (2[45]\.?\d*) ", budget=25.0),
    _rough_slip("floor", "a higher floor on the eigenvalues", "in the constraint 'floor'", least=0.4),
    _rough_slip("mt_scml", "β is divided by the tasks", r"beta = 0\.0[456]", beta=0.05),
    _rough_slip("rml", "a smaller share of the triplets", r"eta = 0\.[234]", eta=0.3),
    _rough_slip("softplus", "another threshold", r"tau = [456]", tau=5.0),
    _rough_slip("softplus", "another sharpness", r"beta = [3456]", beta=4.0),
]


def perturbed(method: str, size: float, seed: int) -> dict[str, Any]:
    """The optimum under a random congruence, which keeps it feasible."""
    random = np.random.default_rng(seed)
    answer = {}
    for name, value in _true_optimum(METHODS[method]()).items():
        noise = size * random.normal(size=value.shape)
        if name == "W":
            answer[name] = value * np.square(1 + noise)
        else:
            change = np.eye(value.shape[-1]) + noise
            answer[name] = change @ value @ change.mT
    return {"answer": answer}


def _true_optimum(problem: mc.Problem) -> dict[str, Any]:
    return optimum(problem, 1e-9)


def faults_of_distance(report: mc.VerifyReport, given: dict[str, Any]) -> Iterator[str]:
    """Brackets that miss the true distance, or are further than a factor of two from one of 1% or more."""
    assert isinstance(report.problem, mc.Problem)
    true = _true_optimum(report.problem)
    if "factors" in given:
        true = {"metrics": true["M"]}
        arrays = {"metrics": given["factors"].mT @ given["factors"]}
    else:
        arrays = given["answer"]
    for name, value in true.items():
        low, high = report.distance[name]
        distance = np.linalg.norm(arrays[name] - value)
        if not low <= distance <= high:
            yield f"{name}: {distance:.3g} is outside ({low:.3g}, {high:.3g})"
        elif distance >= 0.01 * np.linalg.norm(value) and not distance / 2 <= low <= high <= 2 * distance:
            yield f"{name}: ({low:.3g}, {high:.3g}) is too wide for {distance:.3g}"


def _name_slips(slips: list[Slip], needed: int, measures: bool) -> bool:
    named = 0
    faults = list[str]()
    print("| Method | Slip | Verdict | Named first | First sentence |\n| --- | --- | --- | --- | --- |")
    for slip in slips:
        report = mc.verify(slip.problem(), **(given := slip.answer()))
        first = report.diagnosis[0] if report.diagnosis else "none"
        named += (is_named := re.search(slip.words, first) is not None)
        faults += faults_of_distance(report, given) if measures else ()
        print(
            f"| {slip.method} | {slip.name} | {report.verdict} | {'yes' if is_named else 'no'} | {first} |", flush=True
        )
    brackets = f" {len(faults)} brackets miss the true distance or are too wide." * measures
    print(f"\n{named} of {len(slips)} slips are named first.{brackets}", *faults, end="\n\n")
    return named >= needed and not faults


def _spare_the_innocent() -> bool:
    """For a rough answer any diagnosis but an early stop is false, and for a perturbation any at all."""
    false = list[str]()
    stopped = 0
    faults = list[str]()
    roughs = [(method, seed) for method in METHODS for seed in (0, 1)]
    for method, seed in roughs:
        diagnosis = mc.verify(METHODS[method](), rough(METHODS[method](), seed)).diagnosis
        stopped += any("stopped early" in sentence for sentence in diagnosis)
        false += [f"{method}, rough: {sentence}" for sentence in diagnosis if "stopped early" not in sentence]
    unconstrained = [method for method in METHODS if not METHODS[method]().constraints]
    perturbations = [(method, size, seed) for method in unconstrained for seed, size in enumerate((0.003, 0.03, 0.3))]
    for method, size, seed in perturbations:
        report = mc.verify(METHODS[method](), **(given := perturbed(method, size, seed)))
        false += [f"{method}, perturbed by {size}: {sentence}" for sentence in report.diagnosis]
        if all(np.isfinite(report.distance[name][1]) for name in given["answer"]):
            faults += faults_of_distance(report, given)
    print(
        f"{len(roughs)} rough answers to the right problem and {len(perturbations)} random perturbations get "
        f'{len(false)} false diagnoses. {stopped} of the rough ones are called "stopped early". {len(faults)} brackets '
        "miss the true distance or are too wide.",
        *false,
        *faults,
        sep="\n",
    )
    return not false and not faults


def main() -> int:
    parts = {
        "exact": lambda: _name_slips(SLIPS, 13, measures=True),
        "rough": lambda: _name_slips(ROUGH_SLIPS, round(0.8 * len(ROUGH_SLIPS)), measures=False),
        "innocent": _spare_the_innocent,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), help="by default, all")
    passed = []
    for part in parser.parse_args().parts:
        print(f"## {part.capitalize()} answers\n")
        passed.append(parts[part]())
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
