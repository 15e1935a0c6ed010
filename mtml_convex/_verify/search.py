"""Brackets a problem's optimum ever more tightly."""

from collections.abc import Callable, Iterator

import numpy as np

from mtml_convex._verify.budget import Budget
from mtml_convex.formulations.numerics.arrays import Values
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.core.domains import missed_requirements
from mtml_convex.solvers.core.result import Result, Status

#: The shares of the tolerance to solve to, one after another.
_SHARES = (0.1, 0.01, 1e-4)


class Bracket:
    """The best feasible point and the best lower bound known for one problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.values: Values | None = None
        self.objective, self.bound = np.inf, -np.inf
        self.unbounded = False
        #: The constraints that a solve has proven infeasible.
        self.conflict: tuple[str, ...] = ()

    def offer_point(self, values: Values, objective: float) -> None:
        if objective < self.objective or self.values is None:
            self.values, self.objective = values, objective

    def offer_bound(self, bound: float | None) -> None:
        self.bound = self.bound if bound is None else max(self.bound, bound)

    def take(self, result: Result) -> None:
        values = result.variables
        if values is not None and result.objective is not None and not missed_requirements(self.problem, values):
            self.offer_point(values, result.objective)
        self.offer_bound(result.lower_bound)
        self.unbounded |= result.status is Status.UNBOUNDED
        self.conflict = result.conflict

    def narrow(self, budget: Budget, until: Callable[[], bool], start: Values | None = None) -> None:
        """Solve until the condition holds, time is out or no solver can do better."""
        if until():
            return
        for result in _solves(self.problem, budget, start):
            self.take(result)
            if self.unbounded or self.conflict or until():
                return


def _solves(problem: Problem, budget: Budget, start: Result | Values | None) -> Iterator[Result]:
    """Ever tighter solves while they succeed, and then a second opinion from the other route."""
    used = None
    for share in _SHARES:
        result = budget.solve(problem, share, start=start)
        if result is None:
            break
        yield result
        used, start = result.solver, result
        if result.status is not Status.OPTIMAL:
            break
    if used == "first-order" and budget.suits_interior_point(problem):
        result = budget.solve(problem, _SHARES[1], "clarabel")
        if result is not None:
            yield result
