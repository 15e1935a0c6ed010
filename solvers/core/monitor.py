"""The bookkeeping that all solvers share: best point, best bound, limits, progress and the result."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np

from mtml_convex.formulations.atoms.indicators import as_multiplier
from mtml_convex.formulations.metrics.expressions import MatrixInequality
from mtml_convex.formulations.numerics.arrays import Values
from mtml_convex.formulations.numerics.context import IDLE, Context
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.program import Program
from mtml_convex.formulations.term import ScalarConstraint
from mtml_convex.solvers.core import interrupts
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.core.solution import CONTRADICTION, Iterate, Status, conflict_note, contradicts

_QUIET_SECONDS = 0.5  # a solve shorter than this shows no bar unless one was asked for
#: A step that is under way at the time limit may take this share of it more, and at least so many seconds.
_GRACE = 0.25
_LEAST_GRACE = 0.25
_GRACE_AFTER_CTRL_C = 2.0
_SOON = 10  # times the seconds so far, which two more iterations hardly ever take


AnyProblem = TypeVar("AnyProblem", bound=Problem)


class _Overdue(BaseException):
    """Abandons a step. Like Ctrl-C, it must get past whatever handles errors."""


class Monitor(Generic[AnyProblem]):
    """Follows one solve. Ctrl-C leaves it no time, and as a context manager it catches a second one.

    A solver offers feasible points and bounds, calls `step` after each iteration until that returns True,
    and ends with `result`. Within the context, once there is a point, a scan of pairs that is overdue is abandoned.
    """

    def __init__(self, problem: AnyProblem, options: Options, default_max_iter: int) -> None:
        #: The canonical form that the solver works on. The result is that of the problem as it was declared.
        self.problem = problem.in_context(Context()) if problem.context is IDLE else problem
        self._declared = problem.declared if isinstance(problem, Program) else problem
        self.options = options
        self.max_iter = default_max_iter if options.max_iter is None else options.max_iter
        self.started = time.perf_counter()
        self.iteration = 0
        self.history: list[Iterate] = []
        #: Why the solve stopped, once it has.
        self.status: Status | None = None
        self._point: tuple[float, Values | None] = (np.inf, None)
        self._bound: tuple[float, Multipliers | None] = (-np.inf, None)
        #: The seconds that the solver needs to finish a step. It is out of time when they no longer fit in the grace.
        self.reserve = 0.0
        self._bar: Any = None
        self._context = self.problem.context
        self._interrupt = self._context.interrupt

    @property
    def objective(self) -> float:
        return self._point[0]

    @property
    def values(self) -> Values | None:
        return self._point[1]

    @property
    def lower_bound(self) -> float | None:
        return self._bound[0] if np.isfinite(self._bound[0]) else None

    @property
    def multipliers(self) -> Multipliers | None:
        return self._bound[1]

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @property
    def seconds_left(self) -> float:
        if self._interrupt.made:
            return 0.0
        limit = self.options.time_limit
        return np.inf if limit is None else limit - self.seconds - max(self.reserve - self._grace, 0.0)

    def has_time_for(self, seconds: float) -> bool:
        """Whether a step that cannot be stopped may still begin."""
        return self.seconds_left > max(seconds - self._grace, 0.0)

    @property
    def may_stop_unproven(self) -> bool:
        """Whether this iteration or the next may be the last without a proof, so that any bound is worth having."""
        is_watched = self.options.callback is not None
        return is_watched or len(self.history) >= self.max_iter or self.seconds_left < _SOON * self.seconds

    @contextmanager
    def unhurried(self) -> Iterator[None]:
        """No scan within this is abandoned."""
        deadline = self._context.deadline
        self._context.deadline = None
        try:
            yield
        finally:
            self._context.deadline = deadline

    @property
    def _grace(self) -> float:
        return max(_GRACE * (self.options.time_limit or 0.0), _LEAST_GRACE)

    def _abandon_if_overdue(self) -> None:
        limit = self.options.time_limit
        is_late = limit is not None and self.seconds > limit + self._grace
        is_unwanted = self._interrupt.made and time.perf_counter() > self._interrupt.made_at + _GRACE_AFTER_CTRL_C
        if (is_late or is_unwanted) and self.values is not None:
            raise _Overdue

    @property
    def proven(self) -> bool:
        return self.proves(self.objective, self.lower_bound)

    def offer_point(self, values: Values, objective: float | None = None, overrule: bool = False) -> None:
        """Keep these exactly feasible values, which the solver must not change later, if they are the best.

        With `overrule` they are kept in any case.
        """
        objective = self.problem.objective(values) if objective is None else objective
        if objective < self.objective or self.objective == np.inf or overrule:
            self._point = (np.inf if np.isnan(objective) else objective, values)

    def offer_bound(self, bound: float | None, multipliers: Multipliers, overrule: bool = False) -> None:
        """Keep a bound that the certificate gave for these multipliers, if it is the best or with `overrule`."""
        if bound is not None and (bound > self._bound[0] or overrule):
            self._bound = (float(bound), multipliers)

    def step(self, has_settled: bool = True) -> bool:
        """Record the state after `iteration` iterations, starting with none, and say whether to stop.

        A proven gap ends the solve only if the solver's multipliers have settled too.
        """
        iterate = Iterate(len(self.history), self.seconds, self.objective, self.lower_bound)
        self.iteration = iterate.iteration
        self.history.append(iterate)
        self._show(iterate)
        stop_asked = self.options.callback is not None and self.options.callback(iterate)
        stop_asked = isinstance(stop_asked, bool | np.bool_) and stop_asked
        if self._interrupt.made:
            self.status = Status.INTERRUPTED
        elif self.proven and has_settled:
            self.status = Status.OPTIMAL
        elif stop_asked or (self.options.hand_over is not None and self.options.hand_over(iterate)):
            self.status = Status.INTERRUPTED
        elif self.seconds_left <= 0:
            self.status = Status.TIME_LIMIT
        elif self.iteration >= self.max_iter:
            self.status = Status.ITERATION_LIMIT
        return self.status is not None

    def result(
        self, otherwise: Status = Status.INACCURATE, known_terms: Mapping[str, float] | None = None, **fields: Any
    ) -> Result:
        """The best point, its objective recomputed from the declaration, and the status that this earns.

        `otherwise` is the status if nothing is proven and no limit was met. `known_terms` have been recomputed already.
        """
        declared = self._declared
        status = otherwise if self.status in (None, Status.OPTIMAL) else self.status
        if self.values is None and self.problem.constraints and status is not Status.INFEASIBLE:
            fields["notes"] = (*fields.get("notes", ()), _NO_POINT)
        if self.values is not None:
            point = self.problem.point(self.values)
            variables = {name: value for name, value in point.values.items() if name in declared.variables}
            if isinstance(self.problem, Program):
                terms = self.problem.declared_term_values(point, known_terms or {})
            else:
                terms = self.problem.term_values(point.values)
            objective = sum(terms.values())
            bound = self.lower_bound
            if contradicts(bound, terms):
                bound = None
                fields["notes"] = (*fields.get("notes", ()), CONTRADICTION)
            status = Status.OPTIMAL if self.proves(objective, bound) else status
            bound = None if bound is None else min(bound, objective)
            fields |= {"objective": objective, "lower_bound": bound, "variables": variables, "terms": terms}
            if self._interrupt.made:  # even a proven result must say so, or a loop of solves would go on
                status = Status.INTERRUPTED
                self._interrupt.answered = True
        return Result(
            declared,
            status,
            self.options.solver,
            multipliers=self.multipliers if status is Status.INFEASIBLE else self._with_every_constraint(),
            history=tuple(self.history),
            iterations=self.iteration,
            seconds=self.seconds,
            **fields,
        )

    def infeasible(self, names: Sequence[str], multipliers: Multipliers) -> Result:
        """The result of a proof that no point meets these constraints."""
        self.status = Status.INFEASIBLE
        self._bound = (-np.inf, multipliers)
        return self.result(notes=(conflict_note(names),))

    def __enter__(self) -> Self:
        self._context.deadline = self._abandon_if_overdue
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> bool:
        self._context.deadline = None
        if self._bar is not None:
            self._bar.close()
        if isinstance(error, _Overdue):
            self.status = Status.TIME_LIMIT
            return True
        if interrupts.is_interrupt(error) and self.values is not None:
            self.status = Status.INTERRUPTED
            return True
        return False

    def proves(self, objective: float, bound: float | None) -> bool:
        return self.options.proves(objective, bound)

    def _with_every_constraint(self) -> Multipliers | None:
        """Every constraint has a multiplier, which is zero if the best bound did without it."""
        if self.multipliers is None:
            return None
        tasks = self.problem.tasks
        zeros = {
            name: as_multiplier(one, np.zeros_like(one.bounds(tasks)))
            if isinstance(one, ScalarConstraint)
            else 0 * cast(MatrixInequality, one).slack.at_zero(tasks)
            for name, one in self.problem.constraints.items()
        }
        return {**zeros, **self.multipliers}

    def _show(self, iterate: Iterate) -> None:
        wanted = self.options.progress
        if wanted is None:
            wanted = iterate.seconds > _QUIET_SECONDS and sys.stderr is not None and sys.stderr.isatty()
        if not wanted:
            return
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(desc=self.problem.name, total=1.0, leave=False, bar_format=_BAR)
        gap = iterate.gap
        target = max(self.options.tol, 1e-16)
        if gap is None or target >= 1:
            done = iterate.iteration / max(self.max_iter, 1)
            state = f"objective {iterate.objective:.6g}"
        else:  # the share of the digits asked for that are proven
            done = np.log(np.clip(gap, target, 1.0)) / np.log(target)
            state = f"gap {gap:.1e} of {target:.0e}"
        self._bar.n = float(done)
        self._bar.set_postfix_str(f"iteration {iterate.iteration}, {state}")


_NO_POINT = (
    "No feasible point was found, and no proof that there is none. The constraints may have no strictly feasible "
    "point: write an exact value as an equality or by `fix`, or loosen one."
)
_BAR = "{desc} |{bar}| {elapsed}{postfix}"
