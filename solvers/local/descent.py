"""L-BFGS over all the data, on hinges that are rounded off less and less."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.core.monitor import Monitor
from mtml_convex.solvers.core.options import Options, generator
from mtml_convex.solvers.core.result import Result, Status
from mtml_convex.solvers.local.starts import starts
from mtml_convex.solvers.local.whole import Coordinates, Evaluation, WholeObjective

_ITERATIONS = 3000  # for each start
_FIRST_SMOOTHING, _SHRINK, _LAST_SMOOTHING = 0.5, 0.2, 1e-12
_WINDOW = 10  # progress is judged over this many steps
_BLOCK_STEPS = 10
_SWEEPS_AHEAD = 2  # alternation creeps, so a sweep's progress counts this many times


def solve(problem: Problem, options: Options) -> Result:
    """An iteration is one L-BFGS step. "alternating" takes the shared and the per-task variables in turn."""
    restarts = checks.integer("restarts", options.settings(restarts=1)["restarts"])
    objective, free = WholeObjective(problem), list(problem.free.values())
    groups = [free]
    if options.solver == "alternating":
        # A loss's own variable, such as a threshold, has to follow whichever part of the metric moves.
        groups = [[v for v in free if v.per_task == own or v not in problem.metric.variables] for own in (True, False)]
    blocks = [Coordinates(problem, group) for group in groups if group]
    with Monitor(problem, options, _ITERATIONS * restarts) as monitor:
        for values in starts(problem, options.start, restarts, generator(options.random_state)):
            _Descent(objective, monitor, values).run(blocks)
            if monitor.status is not None:
                break
    return monitor.result(Status.STATIONARY)


class _Descent:
    """One run from one start."""

    def __init__(self, objective: WholeObjective, monitor: Monitor, values: Values) -> None:
        self.objective, self.monitor = objective, monitor
        self.smoothing = _FIRST_SMOOTHING
        monitor.offer_point(values, np.inf)  # to fall back on, should there be no time to evaluate it
        self.values, self.state = values, objective(values, self.smoothing)
        if not np.isfinite(self.state.objective):
            raise ValueError(
                f"The objective must be finite at the start; got {self.state.objective}. Standardise the features, "
                "or pass another warm_start."
            )
        self._report()

    def run(self, blocks: list[Coordinates]) -> None:
        while blocks and self.monitor.status is None:
            if len(blocks) == 1:
                self._minimise(blocks[0], self._has_settled)
            else:
                self._alternate(blocks)
            if (
                self._rounding <= self.monitor.options.allowance(self.state.objective)
                or self.smoothing < _LAST_SMOOTHING
            ):
                return
            self.smoothing *= _SHRINK
            self.state = self.objective(self.values, self.smoothing)

    @property
    def _rounding(self) -> float:
        return self.state.objective - self.state.smoothed

    def _is_small(self, progress: float) -> bool:
        """Progress is not worth having far below the error that the smoothing makes."""
        return progress <= max(self.monitor.options.allowance(self.state.objective), self._rounding / 10) / 10

    def _has_settled(self, trail: list[float]) -> bool:
        return len(trail) > _WINDOW and self._is_small(trail[-1 - _WINDOW] - trail[-1])

    def _alternate(self, blocks: list[Coordinates]) -> None:
        before = np.inf
        while self.monitor.status is None and not self._is_small(_SWEEPS_AHEAD * (before - self.state.smoothed)):
            before = self.state.smoothed
            for block in blocks:
                if self.monitor.status is None:
                    self._minimise(block, lambda trail: len(trail) > _BLOCK_STEPS)

    def _minimise(self, block: Coordinates, enough: Callable[[list[float]], bool]) -> None:
        trail = [self.state.smoothed]
        latest: tuple[Values, Evaluation] = (self.values, self.state)

        def evaluate(vector: Floats) -> tuple[float, Floats]:
            nonlocal latest
            values = {**self.values, **block.values(vector)}
            latest = values, state = values, self.objective(values, self.smoothing)
            return state.smoothed, block.pull_back(vector, state.gradient)

        def accept(_: object) -> None:  # L-BFGS-B accepts the point that it evaluated last
            self.values, self.state = latest
            trail.append(self.state.smoothed)
            if self._report() or enough(trail):
                raise StopIteration

        limits = {"maxiter": 2**30, "maxfun": 2**30, "ftol": 0.0, "gtol": 0.0, "maxls": 40}
        minimize(evaluate, block.vector(self.values), jac=True, method="L-BFGS-B", callback=accept, options=limits)

    def _report(self) -> bool:
        self.monitor.offer_point(self.values, self.state.objective)
        return self.monitor.step()
