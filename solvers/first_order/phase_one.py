"""Phase one (Boyd and Vandenberghe, section 11.4): finds a Slater point, or a certificate of infeasibility.

It seeks the point of least norm that meets the constraints with a margin, by the augmented Lagrangian method. If there
is none, the multipliers diverge, and their direction tends to a Farkas certificate.
"""

import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeAlias

import numpy as np

from mtml_convex.formulations.atoms.indicators import violations
from mtml_convex.formulations.numerics.arrays import Values
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.certificate.bound import Conflict, find_conflict
from mtml_convex.solvers.core.candidates import adopt_plain_point
from mtml_convex.solvers.core.feasibility import Feasibility
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.quadratic_form import quadratic_forms
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.newton import Newton
from mtml_convex.solvers.first_order.schedule import Schedule
from mtml_convex.solvers.first_order.workers import Workers
from mtml_convex.solvers.reductions.phase_one import PhaseOne

_Iterations: TypeAlias = Iterator[tuple[Values, Multipliers]]


def seek_slater_point(feasibility: Feasibility, seconds: float, workers: Workers | None = None) -> Conflict | None:
    problem = feasibility.problem
    deadline = time.perf_counter() + seconds
    if adopt_plain_point(feasibility):
        return None
    for margin in tuning.MARGINS:
        tightened = PhaseOne(margin).apply(problem).program
        iterations = _iterations(tightened, workers or Workers(), lambda: time.perf_counter() > deadline)
        least = tuning.MARGIN_ITERATIONS if margin else tuning.LAST_MARGIN_ITERATIONS
        for values, multipliers in _while_progressing(tightened, iterations, least):
            if feasibility.adopt(values):
                return None
            if conflict := find_conflict(problem, multipliers, values):
                return conflict
    return None


def _while_progressing(problem: Program, iterations: _Iterations, least: int) -> _Iterations:
    """At least `least` iterations, and more while the point nears the constraints or still grows towards their scale.

    The iterates come from outside, so a smaller margin only takes longer to get inside, and none leaves it to rounding.
    """
    nearest = np.inf
    largest = 0.0
    idle = 0
    for done, (values, multipliers) in enumerate(islice(iterations, tuning.MOST_MARGIN_ITERATIONS), 1):
        yield values, multipliers
        point = problem.point({**problem.start(), **values})
        idle += 1
        miss = sum(float(violations(one, point).sum()) for one in problem.open_constraints.values())
        if miss < tuning.PROGRESS * nearest:
            nearest = miss
            idle = 0
        if tuning.PROGRESS * (size := sum(term.weighted_value(point) for term in problem.terms.values())) > largest:
            largest = size
            idle = 0
        if done >= least and idle >= tuning.MARGIN_PATIENCE:
            return


def _iterations(problem: Program, workers: Workers, out_of_time: Callable[[], bool]) -> _Iterations:
    lagrangian = Lagrangian(problem, quadratic_forms(problem, problem.varying_terms), workers)
    space = lagrangian.space
    schedule = Schedule(is_cold=True, on_factors=False, features=problem.tasks.n_features)
    lagrangian.begin(space.flatten(problem.start()), None, schedule.penalty)
    lagrangian.penalise_cones(schedule.rho)
    newton = Newton(lagrangian, out_of_time)
    while not out_of_time():
        steps = newton.minimise(schedule.looseness)
        if not np.isfinite(lagrangian.value):  # diverging multipliers have overflowed
            return
        x = lagrangian.feasible_point()
        yield space.views(x), lagrangian.multipliers()
        lagrangian.size = max(lagrangian.exact_value(x), 1e-3 * lagrangian.size)
        schedule.follow_newton(steps, lagrangian.plain_value, lagrangian.movement, lagrangian.movement, 0.0)
        lagrangian.advance(schedule.penalty, schedule.rho)
