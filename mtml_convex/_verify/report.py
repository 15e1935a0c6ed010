"""What `verify` returns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from mtml_convex._verify import display
from mtml_convex._verify.feasibility import ROUNDING
from mtml_convex.formulations.numerics.arrays import Values
from mtml_convex.solvers.core.result import relative_gap


class Verdict(StrEnum):
    """What is proven about an answer."""

    OPTIMAL = "optimal"
    SUBOPTIMAL = "suboptimal"
    INFEASIBLE = "infeasible"
    UNDECIDED = "undecided"

    @property
    def exit_status(self) -> int:
        """0, 3, 4 and 5 in the order above, which leaves 1 for errors and 2 for wrong usage."""
        return {"optimal": 0, "suboptimal": 3, "infeasible": 4, "undecided": 5}[self.value]


@dataclass(frozen=True, eq=False)
class VerifyReport:
    """A verdict and its evidence. Fields that do not apply are None.

    Attributes:
        problem: What the answer was checked against.
        tol: The relative tolerance of the verdict.
        variables: The point judged: the answer moved onto its constraints, with left-out variables filled in.
        terms: Each weighted term at `variables`.
        best_variables: The best feasible point known, which may be `variables` itself.
        best_terms: Each weighted term at `best_variables`.
        lower_bound: A proven bound on the optimum.
        from_relaxation: Whether `lower_bound` is that of a convex relaxation, which no point need attain.
        violations: How far each part of the answer lay outside its set, relative to its size. A per-task
            variable has an entry for each task, such as "M['a']".
        notes: Whatever else a user should know.
        nodes: For a hierarchy, each node's report. The other fields then add up the nodes'.
    """

    problem: Any
    verdict: Verdict
    tol: float
    variables: Values | None = None
    terms: Mapping[str, float] | None = None
    best_variables: Values | None = None
    best_terms: Mapping[str, float] | None = None
    lower_bound: float | None = None
    from_relaxation: bool = False
    violations: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    nodes: Mapping[Hashable, "VerifyReport"] | None = None

    @property
    def ok(self) -> bool:
        """Whether the answer is proven optimal."""
        return self.verdict is Verdict.OPTIMAL

    @property
    def feasible(self) -> bool:
        return self.verdict is not Verdict.INFEASIBLE

    @property
    def violated(self) -> tuple[str, ...]:
        """The keys of `violations` that are more than rounding."""
        return tuple(part for part, violation in self.violations.items() if violation > ROUNDING)

    @property
    def objective(self) -> float | None:
        """The objective at `variables`, recomputed over all pairs or triplets."""
        return None if self.terms is None else sum(self.terms.values())

    @property
    def best_objective(self) -> float | None:
        return None if self.best_terms is None else sum(self.best_terms.values())

    @property
    def suboptimality(self) -> float | None:
        """(objective − lower_bound)/|objective|: the answer is at most this far from optimal."""
        return relative_gap(self.objective, self.lower_bound) if self.feasible else None

    @property
    def improvement(self) -> float | None:
        """(objective − best_objective)/|objective|: the point judged is at least this far from optimal."""
        return relative_gap(self.objective, self.best_objective) if self.feasible else None

    def __bool__(self) -> bool:
        """`ok`, so that `assert verify(...)` cannot pass on a wrong answer."""
        return self.ok

    def __str__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)

    def __repr__(self) -> str:
        numbers = {
            "objective": (self.objective, ".9g"),
            "lower_bound": (self.lower_bound, ".9g"),
            "suboptimality": (self.suboptimality, ".1e"),
        }
        shown = "".join(f", {name}={value:{form}}" for name, (value, form) in numbers.items() if value is not None)
        return f"VerifyReport(verdict={self.verdict.value!r}{shown})"
