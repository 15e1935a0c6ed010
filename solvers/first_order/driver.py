"""The outer loop: minimise, certify, update the multipliers, tighten the penalties.

The first rounds minimise over low-rank factors where the problem allows it, and the rest by Newton's method.
"""

import numpy as np

from mtml_convex.formulations import checks
from mtml_convex.formulations.arrays import Floats
from mtml_convex.formulations.errors import TooLargeError, UnsupportedError
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.first_order.factored import FactoredDescent
from mtml_convex.solvers.first_order.lagrangian import Lagrangian, obstacles
from mtml_convex.solvers.first_order.newton import Newton
from mtml_convex.solvers.first_order.start import choose_start
from mtml_convex.solvers.first_order.workers import Workers, workers
from mtml_convex.solvers.monitor import Monitor
from mtml_convex.solvers.options import Options
from mtml_convex.solvers.result import Result
from mtml_convex.solvers.structure import require_convex

_ROUNDS = 200
_PATIENCE = 15  # rounds without progress before giving up
_POLISHING_STEPS = 30
_LOOSENESS = 0.1  # how large the gradient may stay, beside the multipliers' movement
_EASY_STEPS, _HARD_STEPS = 9, 22  # the penalties rise after an easy round and fall after a hard one
_FIRST_LEVEL, _WARM_LEVEL, _LEVELS = 0, 1, (-3, 23)
# Rounds over factors: the first level and number of steps of a cold and of a warm start, and how both grow.
_COLD_FACTORS, _WARM_FACTORS = (1.0, 12.0), (3.5, 24.0)
_LEVEL_GROWTH, _STEP_GROWTH = 0.585, 1.15
_FACTORED_ROUNDS, _FACTORED_ROUNDS_IF_TALL = 10, 2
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
    require_convex(problem, "The first-order solver")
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


def _penalties(level: float) -> tuple[float, float]:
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
        x, is_cold = lagrangian.space.flatten(monitor.values), options.start_multipliers is None
        if lagrangian.allows_factors:
            level, steps = _COLD_FACTORS if is_cold else _WARM_FACTORS
            lagrangian.begin(x, options.start_multipliers, _penalties(level)[0])
            level = self._factored_rounds(level, steps, is_cold)
            if monitor.status is not None:
                return
            lagrangian.advance(*_penalties(level))
        else:
            level = _FIRST_LEVEL if is_cold else _WARM_LEVEL
            lagrangian.begin(x, options.start_multipliers, _penalties(level)[0])
            lagrangian.penalise_cones(_penalties(level)[1])
        self._newton_rounds(level)

    def _factored_rounds(self, level: float, steps: float, is_cold: bool) -> float:
        """Run rounds over factors while they converge, and give the level at which to go on."""
        lagrangian, monitor, tasks = self._lagrangian, self._monitor, self._lagrangian.space.tasks
        descent = FactoredDescent(lagrangian, self._is_out_of_time, is_cold)
        # With far more rows than unknowns, evaluations are dear and Newton's equations cheap.
        is_tall = max(len(task.rows) for task in tasks) > 4 * tasks.n_features**2
        plain, changes, gaps = np.inf, [], []
        while True:
            descent.minimise(int(steps))
            error = abs(self._offer(lagrangian.x) - lagrangian.plain_value)
            self._offer_bound()
            if monitor.step():
                return level
            fall, plain = plain - lagrangian.plain_value, lagrangian.plain_value
            changes.append(abs(fall) + error)
            gaps.append(monitor.history[-1].gap or np.inf)
            if len(changes) > 3 and fall > error and changes[-1] > 0.6 * changes[-2]:
                return _FIRST_LEVEL - 1  # the steps crawl, far from the minimum
            lags = len(gaps) > 4 and not gaps[-1] < 0.5 * gaps[-3]
            if lags or len(gaps) == (_FACTORED_ROUNDS_IF_TALL if is_tall else _FACTORED_ROUNDS):
                return level
            level, steps = level + _LEVEL_GROWTH, steps * _STEP_GROWTH
            lagrangian.advance_pieces(_penalties(level)[0])

    def _newton_rounds(self, level: float) -> None:
        lagrangian, monitor, options = self._lagrangian, self._monitor, self._monitor.options
        newton = Newton(lagrangian, self._is_out_of_time)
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
            level = float(np.clip(level + change, *_LEVELS))
            lagrangian.advance(*_penalties(level))

    def _offer(self, x: Floats) -> float:
        objective = self._lagrangian.exact_value(x)
        self._monitor.offer_point(self._lagrangian.space.views(x), objective)
        return objective

    def _offer_bound(self) -> float | None:
        lagrangian = self._lagrangian
        multipliers = lagrangian.multipliers()
        bound = self._certificate.bound(multipliers, lagrangian.space.views(lagrangian.x), lagrangian.minorants())
        self._monitor.offer_bound(bound, multipliers)
        return bound

    def _is_out_of_time(self) -> bool:
        return self._monitor.seconds_left <= 0

    def _certify(self, newton: Newton, allowed: float) -> None:
        """Offer the bound. If only the gradient's not being zero keeps it from sufficing, step on until it does."""
        lagrangian, monitor = self._lagrangian, self._monitor
        for _ in range(_POLISHING_STEPS):
            bound = self._offer_bound()
            within_reach = abs(monitor.objective - lagrangian.plain_value) <= 0.95 * allowed
            lags = bound is None or lagrangian.plain_value - bound > 0.05 * allowed
            if monitor.proven or not (within_reach and lags and newton.step()):
                return
