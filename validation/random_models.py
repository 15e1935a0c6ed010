"""Draws models from all parts of the modelling language, and sets the two solvers against each other.

    python -m validation.random_models [--count 1000] [--jobs 2] [--log FILE] [--out docs/generated/random-models.md]

It exits with 1 on a false claim or an error, or if under 98% of the first-order solves prove their tolerance or
infeasibility.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.metrics.expressions import MatrixInequality
from mtml_convex.formulations.term import ScalarConstraint
from validation import sweeps
from validation.benchmark.measure import compile_kernels
from validation.random_language import Draw

TOL = 1e-4
SOLVERS = ("first-order", "clarabel")
_LEAST_SHARE = 0.98
_ROUNDING = 1e-9


def random_model(seed: int) -> mc.Problem:
    with warnings.catch_warnings(action="ignore", category=mc.DataWarning):
        return Draw(seed).problem()


class Outcome(NamedTuple):
    """Each solver's result, and whatever either claimed falsely."""

    results: dict[str, mc.Result]
    faults: list[str]


def compare_solvers(problem: mc.Problem, time_limit: float = 20) -> Outcome:
    with warnings.catch_warnings(action="ignore", category=mc.ConvergenceWarning):
        results = {solver: mc.solve(problem, solver, TOL, time_limit=time_limit) for solver in SOLVERS}
    faults = [f"{solver}: {fault}" for solver, result in results.items() for fault in _missed(result)]
    objectives = [result.objective for result in results.values() if result.objective is not None]
    for solver, result in results.items():
        bound = np.inf if result.status is mc.Status.INFEASIBLE else result.lower_bound
        if objectives and bound is not None and bound > min(objectives) + _ROUNDING * abs(min(objectives)):
            faults.append(f"{solver}: its bound {bound} is above a feasible objective, {min(objectives)}")
        faults += [f"{solver}: {note}" for note in result.notes if "discarded" in note]
    return Outcome(results, faults)


def _missed(result: mc.Result) -> Iterator[str]:
    """Checked from the declaration, not by the code that made the point feasible."""
    if result.variables is None:
        return
    problem = result.problem
    point = problem.point(result.variables)
    size = max(np.abs(value).max() for value in result.variables.values())
    for name, variable in problem.variables.items():
        if isinstance(variable, F.PSD) and np.linalg.eigvalsh(point[variable]).min() < -1e-12 * size:
            yield f"{name} is not PSD"
    for name, one in problem.constraints.items():
        if isinstance(one, MatrixInequality) and np.linalg.eigvalsh(point[one.slack]).min() < -1e-11 * max(size, 1e-3):
            yield f"the matrix inequality {name!r} is missed"
        if isinstance(one, ScalarConstraint):
            excess = one.excess(point)
            allowed = 1e-11 * _sizes(one, point)
            if ((np.abs(excess) if one.sense == "==" else excess) > allowed).any():
                yield f"the constraint {name!r} is missed by {excess.max():.1e}"


def _sizes(constraint: ScalarConstraint, point: F.Point) -> np.ndarray:
    """What a constraint's rounding is relative to: its bound, or its terms where variables stand on both sides."""
    bounds = np.nan_to_num(np.abs(constraint.bounds(point.tasks)), posinf=0.0)
    return np.where(bounds > 0, bounds, max(np.abs(term.weighted_values(point)).max() for term in constraint.terms))


def _record(seed: int) -> sweeps.Record:
    compile_kernels()  # or the first model would spend its time limit on that
    outcome = compare_solvers(random_model(seed))
    statuses = {solver: result.status.value for solver, result in outcome.results.items()}
    return {"seed": seed, "statuses": statuses, "faults": outcome.faults}


def _is_notable(record: sweeps.Record) -> bool:
    return bool(record["faults"]) or not set(record["statuses"].values()) <= {"optimal", "infeasible"}


def main(command_line: list[str] | None = None) -> int:
    arguments = sweeps.arguments("validation.random_models", __doc__, 1000, command_line)
    records, errors = sweeps.without_errors(sweeps.run(_record, arguments, _is_notable))
    statuses = {solver: [record["statuses"][solver] for record in records] for solver in SOLVERS}
    faults = sum(bool(record["faults"]) for record in records)
    lines = ["| Solver | Models | Proven to 1e-4 | Proven infeasible | Neither |", "|---|---|---|---|---|"]
    settled = {mc.Status.OPTIMAL, mc.Status.INFEASIBLE}
    statuses["either"] = [
        next((one for one in both if one in settled), both[0]) for both in zip(*statuses.values(), strict=True)
    ]
    shares = {}
    for solver, reached in statuses.items():
        optimal = reached.count(mc.Status.OPTIMAL)
        infeasible = reached.count(mc.Status.INFEASIBLE)
        shares[solver] = (optimal + infeasible) / max(len(reached), 1)
        lines.append(
            f"| {solver} | {len(reached)} | {optimal} | {infeasible} | {len(reached) - optimal - infeasible} |"
        )
    print(table := "\n".join([*lines, "", f"Models with a false bound, status or point: {faults}.", errors]))
    if arguments.out:
        arguments.out.write_text(table, encoding="utf-8")
    return int(faults > 0 or bool(errors) or shares["first-order"] < _LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
