"""The tolerance and the time that one call of `verify` works with."""

import math
import time
from dataclasses import replace

from mtml_convex._solve import solve_quietly
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.numerics.arrays import Values
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.core import routes
from mtml_convex.solvers.core.feasibility import Feasibility
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.core.result import Result, Status

# Beyond this many features an interior-point solve takes longer than anyone would wait for a second opinion.
_INTERIOR_POINT_FEATURES = 30


class Budget:
    """Runs the solves that `verify` needs under one clock, and remembers why any could not run."""

    def __init__(self, tol: float, atol: float, time_limit: float | None) -> None:
        self.options = Options("auto", tol, atol, time_limit=time_limit, random_state=0)
        self.obstacles: list[str] = []
        self._deadline = time.perf_counter() + (math.inf if time_limit is None else time_limit)
        self._interrupted = False

    @property
    def seconds_left(self) -> float:
        return 0.0 if self._interrupted else max(self._deadline - time.perf_counter(), 0.0)

    @property
    def spent(self) -> bool:
        return self.seconds_left == 0

    def allowance(self, objective: float) -> float:
        return self.options.allowance(objective)

    @staticmethod
    def suits_interior_point(problem: Problem) -> bool:
        return problem.metric.convex and problem.tasks.n_features <= _INTERIOR_POINT_FEATURES

    def seek_anchor(self, feasibility: Feasibility) -> None:
        alone = feasibility.problem.with_parts({}, feasibility.constraints)
        try:
            routes.route_for(alone, routes.choose(alone)).seek_anchor(feasibility, self.seconds_left)
        except UnsupportedError as error:
            self.obstacles.append(str(error))

    def solve(
        self, problem: Problem, share: float, solver: str = "auto", start: Result | Values | None = None
    ) -> Result | None:
        """A solve to this share of the tolerance, or None if the solver cannot take the problem."""
        left = self.seconds_left
        tol, atol = share * self.options.tol, share * self.options.atol
        options = replace(
            self.options, solver=solver, tol=tol, atol=atol, time_limit=left if math.isfinite(left) else None
        )
        try:
            result = solve_quietly(problem, options, start)
        except UnsupportedError as error:
            self.obstacles.append(str(error))
            return None
        self._interrupted |= result.status is Status.INTERRUPTED
        return result
