"""What every solver returns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.core.multipliers import Multipliers


class Status(StrEnum):
    """How a solve ended. Only OPTIMAL is a proof."""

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


@dataclass(frozen=True)
class Iterate:
    """The best objective and bound after some iterations."""

    iteration: int
    seconds: float
    objective: float
    lower_bound: float | None

    @property
    def gap(self) -> float | None:
        return relative_gap(self.objective, self.lower_bound)


@dataclass(frozen=True, eq=False)
class Result:
    """The outcome of `solve`. Fields that do not apply are None.

    Attributes:
        problem: What was solved.
        objective: The objective at `variables`, recomputed from the declaration over all pairs or triplets.
        lower_bound: A proven bound on the optimum, computed from `multipliers`.
        variables: A feasible value for every variable, by name.
        terms: Each weighted term's share of the objective.
        history: The best objective and bound after each iteration.
        solver_status: An external solver's own verdict, which proves nothing.
        notes: Whatever else a user should know, such as that a cone was approximated.
        nodes: For a hierarchy, each node's result.
    """

    problem: Any
    status: Status
    solver: str
    objective: float | None = None
    lower_bound: float | None = None
    variables: Mapping[str, Floats] | None = None
    multipliers: Multipliers | None = None
    terms: Mapping[str, float] | None = None
    history: tuple[Iterate, ...] = field(default=())
    iterations: int = 0
    seconds: float = 0.0
    solver_status: str | None = None
    notes: tuple[str, ...] = ()
    nodes: Mapping[Hashable, "Result"] | None = None

    @property
    def gap(self) -> float | None:
        """(objective − lower_bound)/|objective|."""
        return relative_gap(self.objective, self.lower_bound)

    @property
    def metrics(self) -> Mapping[Hashable, Floats] | None:
        """Each task's whole metric by name; for a hierarchy, that of each child of each node."""
        if self.nodes is not None:
            return {name: m for node in self.nodes.values() for name, m in (node.metrics or {}).items()}
        if self.variables is None or not self.problem.metric.has_matrix:
            return None
        return self.problem.metrics(self.variables)

    def _repr_html_(self) -> str:
        from mtml_convex.solvers.core.result_html import result_html

        return result_html(self)

    def __repr__(self) -> str:
        numbers = {
            "objective": (self.objective, ".9g"),
            "lower_bound": (self.lower_bound, ".9g"),
            "gap": (self.gap, ".1e"),
        }
        shown = "".join(f", {name}={value:{form}}" for name, (value, form) in numbers.items() if value is not None)
        return f"Result(status={self.status.value!r}{shown}, solver={self.solver!r})"
