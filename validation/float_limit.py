"""Proves, for uncertified nasty problems with no ridge, that no matrix of float64 numbers is within the tolerance.

    python -m validation.float_limit LOG

The log is one of `validation.nasty_problems`. Up to powers of two, a problem's first columns are z₀ and z₀ + δ z₁, so a
metric m on them is the metric T on the tame columns with

    T₀₀ = m₀₀ + 2 m₀₁ + m₁₁,   T₀₁ = δ (m₀₁ + m₁₁),   T₁₁ = δ² m₁₁.

If T is PSD, T₁₁ ≥ a, and T₀₀ is far below a / δ², all three entries of m are about a / δ² or more in size. They are
then multiples of the last place u of that number, and so is T₀₀. So every matrix of floats has T₁₁ ≤ a, or has T₀₀
outside an interval between two multiples of u. Each of these three cases is a convex problem on the tame columns. If
all their lower bounds exceed the optimum by more than the tolerance, no solver can return an optimal matrix.
"""

import json
import sys
import warnings
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.nasty_problems import ATOL, TOL, Nasty, nasty_problem

_MARGIN = 0.99  # the entries are at least this share of a / δ²
_MOST_RATIO = 1e-6  # of T₀₀ to a / δ², which is ample for that margin
_MOST_FACTOR = 4.0  # a case is relaxed to within this factor of the optimal T₀₀, so that it has a Slater point


def is_beyond_floats(nasty: Nasty) -> bool:
    """True only if that is proven. A repeated column offers finer entries, so the argument does not cover it."""
    tame_width, _ = nasty.A.shape
    if nasty.twin is None or not nasty.A[0, 1] or nasty.A[:, tame_width:].any():
        return False
    twin = nasty.twin
    delta = nasty.A[1, 1] / nasty.A[0, 1]
    best = mc.solve(twin, tol=TOL / 100)
    if best.variables is None or best.objective is None:
        return False
    worst_optimal = best.objective + 1.01 * max(TOL * abs(best.objective), ATOL)

    def is_excluded(task: int, column: int, sign: float, level: float) -> bool:
        """Whether no optimal metric has sign · T[column, column] ≤ sign · level in this task."""
        bounds = np.full(len(twin.tasks), sign * np.inf)
        bounds[task] = level
        entry = F.Trace(twin.variables["M"], np.diag(1.0 * (np.arange(tame_width) == column)))
        constraints = [*twin.constraints.values(), entry <= bounds if sign > 0 else entry >= bounds]
        case = F.Problem(twin.tasks, twin.metric, reduce(add, twin.terms.values()), constraints=constraints)
        result = mc.solve(case, tol=TOL / 10)
        return result.status is mc.Status.INFEASIBLE or (result.lower_bound or -np.inf) > worst_optimal

    return any(
        is_excluded(task, 0, 1, below) and is_excluded(task, 0, -1, above) and is_excluded(task, 1, 1, least)
        for task, metric in enumerate(best.variables["M"])
        for least, below, above in _cases(metric, delta)
    )


def _cases(metric: np.ndarray, delta: float) -> Iterator[tuple[float, float, float]]:
    """Values of a, each with an interval around the optimal T₀₀ that holds no multiple of its u."""
    shared = metric[0, 0]
    for halvings in range(2 if min(shared, metric[1, 1]) > 0 else 0):
        size = 2.0 ** (np.floor(np.log2(_MARGIN * metric[1, 1] / delta**2)) - halvings)
        place = np.spacing(size)
        below = np.floor(shared / place) * place
        above = min(below + place, _MOST_FACTOR * shared)
        if above < _MOST_RATIO * size:
            yield size * delta**2 / _MARGIN, max(below, shared / _MOST_FACTOR), above


def main(command_line: list[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m validation.float_limit", description=__doc__)
    parser.add_argument("log", type=Path)
    records = map(json.loads, parser.parse_args(command_line).log.read_text(encoding="utf-8").splitlines())
    without_ridge = [record for record in records if record.get("has_ridge") is False]
    counts: Counter[str] = Counter()
    for record in without_ridge:
        if record["status"] in ("optimal", "unbounded"):
            counts["certified"] += 1
            continue
        with warnings.catch_warnings(action="ignore"):
            is_beyond = is_beyond_floats(nasty_problem(record["seed"]))
        counts["proven to have no optimal matrix of floats" if is_beyond else "neither"] += 1
    for verdict, count in counts.most_common():
        print(f"{count} of {len(without_ridge)} problems with no ridge ({count / len(without_ridge):.1%}): {verdict}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
