"""Feasible points: where to start, and the best to be had from a solver's answer."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize_scalar

from mtml_convex.formulations.arrays import Floats, Values
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.variables import PSD, Free, TaskCovariance, Variable


def projected(problem: Problem, values: Values) -> dict[str, Floats]:
    """Feasible values, less the auxiliary ones, which the declaration then sets at their best."""
    learnt = (v for name, v in problem.free.items() if name not in problem.auxiliary)
    return {v.name: v.project(values[v.name], problem.tasks) for v in learnt}


def starts(problem: Problem, given: Values | None) -> Iterator[dict[str, Floats]]:
    """The warm start, and multiples of the identity, at its own scale and at the data's."""
    tasks = problem.tasks
    spread = (
        sum(np.square(tasks.centred(t)).sum() for t in range(len(tasks))) / max(len(tasks.X), 1) if len(tasks.X) else 0
    )
    for scale in [1.0, *(level / spread for level in (0.25, 1.0, 4.0, 16.0) if spread > 0)]:
        plain = {name: scale * _unit(variable, problem) for name, variable in problem.free.items()}
        yield projected(problem, plain | dict(given or {}))
        if given is not None and set(given) >= set(problem.free) - set(problem.auxiliary):
            return


def best_between(problem: Problem, first: Values, second: Values) -> dict[str, Floats]:
    """About the best point on a segment, all of which is feasible."""

    def mix(log_share: float) -> dict[str, Floats]:
        return {name: first[name] + np.exp(log_share) * (second[name] - first[name]) for name in second}

    with np.errstate(invalid="ignore"):
        found = minimize_scalar(lambda s: problem.objective(mix(s)), bounds=(-12, 0), options={"xatol": 0.05})
    return projected(problem, mix(found.x))


def _unit(variable: Variable, problem: Problem) -> Floats:
    shape = variable.shape(problem.tasks)
    if isinstance(variable, PSD | TaskCovariance):
        return np.broadcast_to(np.eye(shape[-1]), shape)
    return np.zeros(shape) if isinstance(variable, Free) else np.ones(shape)
