"""The numbers that a solve ends with, which is all that the reductions and the certificate read of a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeVar

from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Values
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.core.multipliers import Multipliers

_ROUNDING = 1e-9  # a bound further above the objective than this share of it is false
CONTRADICTION = (
    "The lower bound exceeded the objective and was discarded. If the problem has a term of your own, "
    "check that it is convex and that its gradient, prox and conjugate match its value."
)


class Status(StrEnum):
    """How a solve ended. Each status equals its text.

    Attributes:
        OPTIMAL: The duality gap is proven to be within the tolerance. No other status says so.
        INACCURATE: The solver could get no further, and the gap is not within the tolerance.
        STATIONARY: A local method converged on a problem that is not convex.
        CLOSED_FORM: The answer comes from a formula.
        ITERATION_LIMIT: The solver ran out of iterations.
        TIME_LIMIT: The solver ran out of time.
        INTERRUPTED: Ctrl-C, a callback or the loss of a cluster stopped the solve.
        INFEASIBLE: A checked certificate shows that no point meets the constraints.
        UNBOUNDED: A checked certificate shows that the objective is unbounded below.

    Examples:
        >>> import mtml_convex as mc
        >>> result = mc.solve(mc.formulations.mt_lmnn(mc.datasets.stripe_tasks()[0]))
        >>> result.status is mc.Status.OPTIMAL, result.status == "optimal"
        (True, True)
    """

    OPTIMAL = "optimal"
    INACCURATE = "inaccurate"
    STATIONARY = "stationary"
    CLOSED_FORM = "closed_form"
    ITERATION_LIMIT = "iteration_limit"
    TIME_LIMIT = "time_limit"
    INTERRUPTED = "interrupted"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"


def relative_gap(objective: float | None, lower_bound: float | None) -> float | None:
    """(objective − lower_bound)/|objective|, with rounding below zero taken as zero."""
    if objective is None or lower_bound is None:
        return None
    if objective <= lower_bound:
        return 0.0
    return (objective - lower_bound) / abs(objective) if objective else float("inf")


def contradicts(bound: float | None, terms: Mapping[str, float]) -> bool:
    """Whether a bound lies above the objective of a feasible point with these terms, by more than rounding."""
    return bound is not None and bound > sum(terms.values()) + _ROUNDING * (sum(map(abs, terms.values())) + 1)


def conflict_note(names: Sequence[str]) -> str:
    """The first note of an infeasible result."""
    if len(names) == 1:
        return f"The constraint {names[0]!r} cannot be met."
    return f"The constraints {checks.listing(names, 20)} conflict."


@dataclass(frozen=True)
class Iterate:
    """The best objective and bound after some iterations, as a callback gets them and `Result.history` lists them.

    Attributes:
        iteration: How many iterations are done, as the solver counts them.
        seconds: The time since the solve began.
        objective: The objective at the best feasible point so far.
        lower_bound: The best proven bound so far, or None if there is none.

    Examples:
        >>> import mtml_convex as mc
        >>> result = mc.solve(mc.formulations.mt_lmnn(mc.datasets.stripe_tasks()[0]))
        >>> last = result.history[-1]
        >>> last.gap <= 1e-4
        True
    """

    iteration: int
    seconds: float
    objective: float
    lower_bound: float | None

    @property
    def gap(self) -> float | None:
        """(objective − lower_bound)/|objective|."""
        return relative_gap(self.objective, self.lower_bound)


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """A primal-dual point with its status. `Result` describes the fields, and adds what needs the reductions."""

    problem: Any
    status: Status
    solver: str
    objective: float | None = None
    lower_bound: float | None = None
    variables: Values | None = None
    multipliers: Multipliers | None = None
    terms: Mapping[str, float] | None = None
    history: tuple[Iterate, ...] = field(default=())
    iterations: int = 0
    seconds: float = 0.0
    solver_status: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def gap(self) -> float | None:
        """(objective − lower_bound)/|objective|."""
        return relative_gap(self.objective, self.lower_bound)

    @property
    def conflict(self) -> tuple[str, ...]:
        """If the status is "infeasible", the names of the constraints that no point meets together."""
        names = (
            self.problem.constraints if self.status is Status.INFEASIBLE and isinstance(self.problem, Problem) else ()
        )
        return tuple(name for name in names if name in (self.multipliers or {}))


#: What revises a solution does so with `dataclasses.replace`, so a `Result` stays one.
AnySolution = TypeVar("AnySolution", bound=Solution)
