"""Turns off each of the first-order solver's heuristics in turn, and prints how much more work the solves then take.

Work is counted in evaluations over factors, so the figures do not depend on the machine's load. A heuristic that
pays on no model should be deleted.
"""

import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.change_of_basis import ChangeOfBasis
from mtml_convex.solvers.first_order.directions import DirectionFinder
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.per_task.search import Search
from mtml_convex.solvers.interior import cost
from validation import literature_models
from validation.benchmark import grid
from validation.benchmark.instances import Instances
from validation.data import add_data_argument
from validation.nasty_problems import nasty_problem
from validation.random_models import random_model

#: The values of the constants that turn each heuristic off.
ABLATIONS: dict[str, dict[str, object]] = {
    "σ follows an iteration's hardness": {"LEVEL_RESPONSE": 0.0},
    "the steps follow it": {"STEP_RESPONSE": 0.0},
    "a shorter last iteration": {"SHORTEST_SHARE": 1.0},
    "sharpened bounds": {"SHARPENINGS": ()},
    "a cold start's rank cut": {"COLD_CUT": 0.0},
    "steps without an update at the end": {"SETTLING_STEPS": 0},
    "exact steps after a stale list": {"EXACT_STEPS": 1},
    "polishing for the bound": {"POLISHING_STEPS": 1},
    "tighter inner solves": {"LOOSENESS": (0.1, 0.1)},
    "the cones' growing penalty": {"RHO_GROWTH": 1.0},
    "boosted penalties": {"BOOST": 1},
    "boosts that fall again": {"IDLE_SHARE": 0.0},
    "a ramp on a constraint's penalty": {"FIRST_RAMP": 1.0},
    "an active constraint's penalty": {"ACTIVE_PENALTY": 0.0},
    "odd units left out of the curvature": {"ODD_UNITS": 1e100},
    "coupled matrices' lower curvature": {"LEAST_COUPLED": 1e3},
    "σ in the unit of far distances": {"FAR_SHARE": 0.0},
    "a graded centre": {"GRADED_CENTRE": np.inf},
}
#: About what each call costs, in evaluations over factors.
_WORK: list[tuple[type, str, float]] = [
    (Lagrangian, "evaluate_factors", 1.0),
    (Lagrangian, "evaluate_blocks", 2.0),
    (Lagrangian, "centre_cones", 6.0),
    (Lagrangian, "minorants", 4.0),
    (ChangeOfBasis, "leave", 1.0),
    (DirectionFinder, "find", 3.0),
    (Search, "run", 1.0),
]
_MOST_ITERATIONS = 30
_UNCERTIFIED = 3  # a factor on the work of a solve that ends without its proof
_NASTY_PROBLEMS = 40
_WEAK_PRIORS = (218, 2218, 2418)  # nasty problems with a strongly coupled divergence, which the first ones lack
_RANDOM_MODELS = 36


def problems(data: Instances) -> Iterator[mc.Problem]:
    small = data.isolet(3, 60, 15)
    yield from (recipe(small) for recipe in (F.mt_lmnn, F.gpmtml, F.tml, F.mtmcml))
    yield F.m2sl(data.isolet(3, 60, 15, method="m2sl"))
    yield F.mt_lmnn(data.isolet(2, 200, 50))
    yield F.mtmcml(data.isolet(5, 100, 40))
    yield F.mt_lmnn(data.letters(600, 2))
    yield data.mt_lmnn("weak")
    yield from grid.models(small, 1, 10).values()
    yield from grid.models(data.grid_parts()["raw-units"][0](), 1, 10).values()
    yield from (make() for make in literature_models.models(*data.dense_rows(3, 60, 8)))
    yield from map(random_model, range(_RANDOM_MODELS))
    yield from (nasty_problem(seed).problem for seed in [*range(_NASTY_PROBLEMS), *_WEAK_PRIORS])


def work(problem: mc.Problem) -> float:
    """That of the augmented Lagrangian method alone."""
    total = 1.0

    def counting(function: Callable[..., Any], amount: float) -> Callable[..., Any]:
        def call(*given: Any, **named: Any) -> Any:
            nonlocal total
            total += amount
            return function(*given, **named)

        return call

    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        stack.enter_context(patch.object(cost, "MOST_COMPARISONS", 0))
        for owner, name, amount in _WORK:
            stack.enter_context(patch.object(owner, name, counting(getattr(owner, name), amount)))
        result = mc.solve(problem, "first-order", max_iter=_MOST_ITERATIONS, progress=False)
    return total * (_UNCERTIFIED if result.status in ("iteration_limit", "inaccurate") else 1)


def main(command_line: list[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m validation.benchmark.ablations", description=__doc__)
    add_data_argument(parser)
    with warnings.catch_warnings(action="ignore"):
        chosen = list(problems(Instances(parser.parse_args(command_line).data)))
    usual = np.array([work(problem) for problem in chosen])
    print("| Without | Geometric mean | Least | Most |\n|---|---|---|---|")
    for name, values in ABLATIONS.items():
        with patch.multiple(tuning, **values):
            ratios = np.array([work(problem) for problem in chosen]) / usual
        print(f"| {name} | {np.exp(np.log(ratios).mean()):.3f} | {ratios.min():.2f} | {ratios.max():.2f} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
