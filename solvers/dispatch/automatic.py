"""solver="auto": our first-order solver, and Clarabel where that one does not finish.

The first-order solver hands over when it stalls, or when it is slow and the cone program is small. Whichever comes next
starts from its point, and the result has the best point and the best bound of all.
"""

import time
from dataclasses import replace
from functools import cached_property

import numpy as np

from mtml_convex.formulations.errors import TooLargeError, UnsupportedError
from mtml_convex.formulations.numerics.context import Interrupt
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.program import lower
from mtml_convex.solvers.core import interrupts, sequel
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.core.solution import Iterate, Status
from mtml_convex.solvers.dispatch import table
from mtml_convex.solvers.dispatch.table import CONVEX_SOLVERS, FIRST_ORDER
from mtml_convex.solvers.reductions import chain

_SECOND = "clarabel"
_SLOW_ITERATIONS = 30  # most solves take under half as many
_SLOW_SHARE = 0.5  # of a time limit
#: With no time limit, the expected seconds up to which the second solver takes over a slow solve, and a stalled one.
_QUICK_SECONDS = 10.0
_BEARABLE_SECONDS = 300.0

_HANDED_OVER = f"The solver {FIRST_ORDER!r} was slow to close the gap, so {_SECOND!r} was run too."


def solve(problem: Problem, options: Options) -> Result:
    """Run the solver that `options` names, or those that "auto" stands for."""
    if options.solver != "auto":
        return table.run(problem, options)
    with interrupts.held() as request:
        problem = lower(problem) if problem.convex else problem
        options = replace(options, solver=table.first_choice(problem))
        if options.solver == _SECOND:
            return _by_cone_program(problem, options)
        if options.solver != FIRST_ORDER:
            return table.run(problem, options)
        if options.solver_options.get("client") is not None:  # no other solver could use the cluster
            return CONVEX_SOLVERS[FIRST_ORDER].solve(problem, options)
        return _Relay(problem, options, request).run()


def _by_cone_program(problem: Problem, options: Options) -> Result:
    """SCS factorises no dense block for a PSD cone, so it may fit in memory where Clarabel does not."""
    try:
        return table.run(problem, options)
    except TooLargeError:
        return table.run(problem, replace(options, solver="scs"))


class _Relay:
    """Runs solvers one after another under one set of limits, and keeps their best point and bound."""

    def __init__(self, problem: Problem, options: Options, interrupt: Interrupt) -> None:
        self._interrupt = interrupt
        self._program = lower(problem)
        self._options = options
        self._started = time.perf_counter()
        self._best: Result | None = None
        self._is_handed_over = False

    def run(self) -> Result:
        first = self._run_next(FIRST_ORDER, may_hand_over=True)
        # A gap that the solver had closed was lost in rounding its answer, and another solver would lose it too.
        was_closed = any(self._options.proves(last.objective, last.lower_bound) for last in first.history[-1:])
        has_stalled = (first.status is Status.INACCURATE and not was_closed) or (
            first.status is Status.ITERATION_LIMIT and self._options.max_iter is None
        )
        was_slow = self._is_handed_over and not self._interrupt.made
        if not (was_slow or (has_stalled and self._second_fits(_BEARABLE_SECONDS))):
            return self._with_suggestion(first) if has_stalled else first
        try:
            second = self._run_next(_SECOND)
        except UnsupportedError:
            second = first
        if was_slow and (second is first or second.status in (Status.INACCURATE, Status.ITERATION_LIMIT)):
            return self._run_next(FIRST_ORDER)
        return second

    @property
    def _seconds(self) -> float:
        return time.perf_counter() - self._started

    @cached_property
    def _second_seconds(self) -> float:
        """What the second solver is expected to take, which is infinite if it cannot take the problem."""
        second = CONVEX_SOLVERS[_SECOND]
        return np.inf if second.obstacles(self._program) else second.expected_seconds(self._program)

    def _second_fits(self, default_seconds: float) -> bool:
        limit = self._options.time_limit
        return self._second_seconds <= (default_seconds if limit is None else limit - self._seconds)

    def _is_slow(self, iterate: Iterate) -> bool:
        limit = self._options.time_limit
        most = self._options.max_iter
        if most is not None and most - iterate.iteration < _SLOW_ITERATIONS:
            return False  # the second solver's iterations count too
        if limit is not None and iterate.iteration > 0 and self._seconds > _SLOW_SHARE * limit:
            return self._second_fits(0.0)
        is_long = iterate.iteration >= _SLOW_ITERATIONS
        return is_long and self._second_seconds <= _QUICK_SECONDS and self._second_fits(_QUICK_SECONDS)

    def _run_next(self, solver: str, may_hand_over: bool = False) -> Result:
        """Run one more solver from the best point so far, and return the best result of all."""
        options = self._options
        before = self._best
        began = self._seconds

        def callback(iterate: Iterate) -> object:
            return options.callback and options.callback(sequel.continued(before, began, iterate))

        def hand_over(iterate: Iterate) -> bool:
            self._is_handed_over = not options.proves(iterate.objective, iterate.lower_bound) and self._is_slow(iterate)
            return self._is_handed_over

        self._is_handed_over = False
        remaining = replace(
            options.after(began, before.iterations if before else 0),
            solver=solver,
            callback=options.callback and callback,
            hand_over=hand_over if may_hand_over else None,
        )
        if before is not None and before.variables is not None:
            start = {name: before.variables[name] for name in self._program.declared.primary}
            remaining = replace(remaining, start=start, start_multipliers=before.multipliers)
        if solver != FIRST_ORDER:
            remaining = replace(remaining, solver_options={})
        # The first-order solver has its own presolve. The second cannot see past nearly collinear columns either.
        reductions = () if solver == FIRST_ORDER else chain.CHANGES_OF_BASIS
        result = chain.solve_reduced(self._program, remaining, CONVEX_SOLVERS[solver].solve, reductions)
        if before is not None:
            result = sequel.merged(before, result, began, options)
            result = replace(result, notes=tuple(dict.fromkeys((*result.notes, _HANDED_OVER))))
        self._best = result
        return self._best

    def _with_suggestion(self, result: Result) -> Result:
        if not np.isfinite(self._second_seconds):
            return result
        note = f"solver={_SECOND!r} may finish this, but could take {self._second_seconds:,.0f} seconds."
        return replace(result, notes=(*result.notes, note))
