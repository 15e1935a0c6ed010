"""The outer loop: minimise, certify, update the multipliers, tighten the penalties."""

import numpy as np

from mtml_convex.formulations import checks
from mtml_convex.formulations.arrays import Floats
from mtml_convex.formulations.errors import NotConvexError, TooLargeError, UnsupportedError
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.first_order.lagrangian import Lagrangian, obstacles
from mtml_convex.solvers.first_order.newton import Newton
from mtml_convex.solvers.first_order.start import choose_start
from mtml_convex.solvers.first_order.workers import Workers, workers
from mtml_convex.solvers.monitor import Monitor
from mtml_convex.solvers.options import Options
from mtml_convex.solvers.result import Result

_ROUNDS = 200
_PATIENCE = 15  # rounds without progress before giving up
_POLISHING_STEPS = 30
_LOOSENESS = 0.1  # how large the gradient may stay, beside the multipliers' movement
_EASY_STEPS, _HARD_STEPS = 9, 22  # the penalties rise after an easy round and fall after a hard one
_FIRST_LEVEL, _WARM_LEVEL, _LEVELS = 0, 1, (-3, 23)
_THREADED_WORK = 2e6  # rows × features² of a task, from which threads gain more than they cost
_BYTES_PER_ENTRY, _MOST_BYTES = 8 * 40, 16e9  # the solver holds about 40 copies of the matrices


def solve(problem: Problem, options: Options) -> Result:
    """One iteration is one update of the multipliers. The one option, `threads`, defaults to BLAS's limit."""
    threads = options.settings(threads=None)["threads"]
    threads = None if threads is None else checks.integer("threads", threads)
    _check(problem)
    tasks = problem.tasks
    work = max(len(task.rows) for task in tasks) * tasks.n_features**2
    with (
        Monitor(problem, options, _ROUNDS) as monitor,
        workers(threads, len(tasks), work > _THREADED_WORK) as pool,
        np.errstate(over="ignore", invalid="ignore"),  # a trial step may overflow, and is then refused
    ):
        _Run(problem, monitor, pool).finish()
    return monitor.result()


def _check(problem: Problem) -> None:
    if not problem.convex:
        raise NotConvexError(
            f"The first-order solver needs a convex problem; this one has {' and '.join(problem.nonconvex_parts)}. "
            "Use solver='gradient', or solve problem.relaxation()."
        )
    if found := obstacles(problem):
        raise UnsupportedError(
            f"The first-order solver cannot take this problem: {'; '.join(found)}. Use solver='clarabel' or 'scs'."
        )
    tasks = problem.tasks
    matrices = len(tasks) + sum(not variable.per_task for variable in problem.free.values())
    needed = _BYTES_PER_ENTRY * matrices * tasks.n_features**2
    if needed > _MOST_BYTES:
        raise TooLargeError(
            f"The first-order solver takes problems of up to {_MOST_BYTES / 1e9:.0f} GB; {matrices} matrices of order "
            f"{tasks.n_features} need about {needed / 1e9:.0f} GB. Reduce the features with PCA, or use a low-rank "
            "method (mtmlcs, cp_mtml)."
        )


def _penalties(level: int) -> tuple[float, float]:
    """The penalty of the hinges, and that of the cones, whose scaling already follows the first."""
    return 2.0**level, min(10 * 1.4**level, 1e3)


class _Run:
    def __init__(self, problem: Problem, monitor: Monitor, pool: Workers) -> None:
        self._monitor, self._certificate = monitor, Certificate(problem)
        self._lagrangian = Lagrangian(problem, self._certificate.form, pool)

    def finish(self) -> None:
        lagrangian, monitor, options = self._lagrangian, self._monitor, self._monitor.options
        choose_start(lagrangian, options.start, self._offer)
        monitor.offer_bound(self._certificate.floor, {})
        if monitor.step() or monitor.values is None:
            return
        newton = Newton(lagrangian, lambda: monitor.seconds_left <= 0)
        level = _FIRST_LEVEL if options.start_multipliers is None else _WARM_LEVEL
        lagrangian.begin(lagrangian.space.flatten(monitor.values), options.start_multipliers, *_penalties(level))
        least, stalled, looseness, previous = np.inf, 0, _LOOSENESS, -np.inf
        while stalled <= _PATIENCE:
            steps = newton.minimise(looseness)
            objective = self._offer(lagrangian.feasible_point())
            allowed = options.allowance(monitor.objective)
            self._certify(newton, allowed)
            if monitor.step():
                return
            # The part of the gap that better multipliers, and not more steps, have to close.
            error = abs(objective - lagrangian.plain_value)
            progressed = 0.01 * allowed < error + lagrangian.movement < 0.9 * least
            least, stalled = (error + lagrangian.movement, 0) if progressed else (least, stalled + 1)
            # Exact rounds would raise the Lagrangian. If it falls, the penalties hide how far off the minimum is.
            fell, previous = lagrangian.plain_value < previous - 2 * error, lagrangian.plain_value
            looseness = max(looseness / 10, 1e-6) if fell else min(2 * looseness, _LOOSENESS)
            change = -1 if steps > _HARD_STEPS else 0 if fell else int(steps <= _EASY_STEPS and error > 0.3 * allowed)
            level = int(np.clip(level + change, *_LEVELS))
            lagrangian.advance(*_penalties(level))

    def _offer(self, x: Floats) -> float:
        objective = self._lagrangian.exact_value(x)
        self._monitor.offer_point(self._lagrangian.space.views(x), objective)
        return objective

    def _certify(self, newton: Newton, allowed: float) -> None:
        """Offer the bound. If only the gradient's not being zero keeps it from sufficing, step on until it does."""
        lagrangian, monitor = self._lagrangian, self._monitor
        for _ in range(_POLISHING_STEPS):
            multipliers = lagrangian.multipliers()
            bound = self._certificate.bound(multipliers, lagrangian.space.views(lagrangian.x), lagrangian.minorants())
            monitor.offer_bound(bound, multipliers)
            within_reach = abs(monitor.objective - lagrangian.plain_value) <= 0.95 * allowed
            lags = bound is None or lagrangian.plain_value - bound > 0.05 * allowed
            if monitor.proven or not (within_reach and lags and newton.step()):
                return
