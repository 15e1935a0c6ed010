"""Plants slips in a solver, and asks whether `verify` names them and measures how far they lead.

    python -m validation.planted_slips

Each faulty answer is the optimum of a problem that is built anew through the public interface, or of a plain CVXPY
model. The true optimum comes from Clarabel at a gap of 1e-9 or the best that it reaches.
"""

import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import mtml_convex as mc
from mtml_convex import formulations as F

RAW, LABELS = (part[::2] for part in load_wine(return_X_y=True))
RAW, TASK = RAW[:, :4], np.arange(len(LABELS)) % 2
WINE = mc.Tasks.from_arrays(scale(RAW), LABELS, TASK)
FEW = mc.Tasks.from_arrays(scale(RAW)[::2, :3], LABELS[::2], np.arange(45) % 3)
ROUNDED = np.round(scale(RAW)[::3, :3])
METHODS = {
    "mt_lmnn": lambda tasks=WINE, **changes: F.mt_lmnn(tasks, **{"k": 3, "gamma0": 1.0, "gamma": 10.0} | changes),
    "lmnn": lambda tasks=FEW, **changes: F.lmnn(tasks, **{"k": 2, "ridge": 2.0} | changes),
    "mtmcml": lambda tasks=FEW, **changes: F.mtmcml(tasks, **{"coupling": 1.0, "ridge": 0.5} | changes),
    "tml": lambda tasks=FEW, **changes: F.tml(tasks, **{"lambda1": 0.2, "lambda2": 0.05} | changes),
}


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
        found = mc.solve(problem, "clarabel", tol).variables
    assert found is not None
    return {name: value for name, value in found.items() if name != "Omega"}


def _under(method: str, **changes: Any) -> Callable[[], dict[str, Any]]:
    return lambda: {"answer": optimum(METHODS[method](**changes))}


def _plain_lmnn(margin: float = 1.0, mean: bool = False, projects: bool = True) -> dict[str, Any]:
    found = []
    for task, pairs in zip(FEW, METHODS["lmnn"]().neighbours.values(), strict=True):
        M, y = cp.Variable((3, 3), symmetric=True), LABELS[::2]
        i, j, l = np.array([(i, j, l) for i, j in pairs for l in task.rows if y[l] != y[i]]).T

        def d(a: Any, b: Any, M: cp.Variable = M) -> Any:
            return cp.sum(cp.multiply((FEW.X[a] - FEW.X[b]) @ M, FEW.X[a] - FEW.X[b]), axis=1)

        loss = cp.sum(d(*pairs.T)) + cp.sum(cp.pos(margin + d(i, j) - d(i, l)))
        objective = loss / (len(i) if mean else 1) + 2 * cp.sum_squares(M)
        cp.Problem(cp.Minimize(objective), [M >> 0] * projects).solve(cp.CLARABEL)
        found.append(M.value)
    return {"answer": {"M": np.array(found)}}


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


def perturbed(method: str, size: float, seed: int) -> dict[str, Any]:
    """The optimum under a random congruence, which keeps it feasible."""
    random, answer = np.random.default_rng(seed), {}
    for name, value in _true_optimum(METHODS[method]()).items():
        change = np.eye(value.shape[-1]) + size * random.normal(size=value.shape)
        answer[name] = change @ value @ change.mT
    return {"answer": answer}


def _true_optimum(problem: mc.Problem) -> dict[str, Any]:
    return optimum(problem, 1e-9)


def faults_of_distance(report: mc.VerifyReport, given: dict[str, Any]) -> Iterator[str]:
    """Brackets that miss the true distance, or are further than a factor of two from one of 1% or more."""
    assert isinstance(report.problem, mc.Problem)
    true = _true_optimum(report.problem)
    if "factors" in given:
        true, arrays = {"metrics": true["M"]}, {"metrics": given["factors"].mT @ given["factors"]}
    else:
        arrays = given["answer"]
    for name, value in true.items():
        (low, high), distance = report.distance[name], np.linalg.norm(arrays[name] - value)
        if not low <= distance <= high:
            yield f"{name}: {distance:.3g} is outside ({low:.3g}, {high:.3g})"
        elif distance >= 0.01 * np.linalg.norm(value) and not distance / 2 <= low <= high <= 2 * distance:
            yield f"{name}: ({low:.3g}, {high:.3g}) is too wide for {distance:.3g}"


def main() -> int:
    named, wrongly, faults = 0, 0, list[str]()
    print("| Method | Slip | Verdict | Named first | First sentence |\n| --- | --- | --- | --- | --- |")
    for slip in SLIPS:
        report = mc.verify(slip.problem(), **(given := slip.answer()))
        first = report.diagnosis[0] if report.diagnosis else "none"
        named += (is_named := re.search(slip.words, first) is not None)
        faults += faults_of_distance(report, given)
        print(f"| {slip.method} | {slip.name} | {report.verdict} | {'yes' if is_named else 'no'} | {first} |")
    trials = [(method, size, seed) for method in METHODS for seed, size in enumerate((0.003, 0.03, 0.3))]
    for method, size, seed in trials:
        report = mc.verify(METHODS[method](), **(given := perturbed(method, size, seed)))
        wrongly += bool(report.diagnosis)
        faults += faults_of_distance(report, given)
    print(
        f"\n{named} of {len(SLIPS)} slips are named first. {wrongly} of {len(trials)} random perturbations get a "
        f"diagnosis. {len(faults)} brackets miss the true distance or are too wide.",
        *faults,
    )
    return int(named < 10 or wrongly > 0 or bool(faults))


if __name__ == "__main__":
    sys.exit(main())
