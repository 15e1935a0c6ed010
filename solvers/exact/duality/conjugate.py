"""A term as the largest of the affine functions below it: what the dual asks of each kind of term."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Generic, NamedTuple, TypeVar

from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.base import Expression
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.term import Term
from mtml_convex.solvers.exact.duality.lagrangian import Lagrangian, Price

_Kind = TypeVar("_Kind", bound=Term)


class Formula(NamedTuple):
    """In LaTeX, one term's part of the dual; task t's if the term is per task.

    Attributes:
        gain: What it adds to the objective, with its sign.
        slopes: Each operand with its slope. That of a per-task operand is task t's.
        conditions: On its multipliers.
        legend: What the symbols of the data mean.
    """

    gain: str
    slopes: Sequence[tuple[Expression, str]]
    conditions: Sequence[str] = ()
    legend: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class TermDual(ABC, Generic[_Kind]):
    """A weight w turns a conjugate f*(y) into w·f*(y/w), which is convex in both, so w may hold a limit's price."""

    term: _Kind
    problem: Problem

    @abstractmethod
    def build(self, into: Lagrangian, row: int, w: Price) -> None:
        """Add the summand that has the place `row` among the term's weights."""

    @abstractmethod
    def formula(self, mark: str, w: str) -> Formula:
        """`mark` is the superscript of the term's multipliers, and `w` its weight."""

    def label(self, row: int) -> str:
        """The name of a summand's multiplier in CVXPY."""
        return f"{self.term.name}[{row}]" if self.term.per_task else self.term.name

    def symbol(self, letter: str, mark: str, *indices: str) -> str:
        """A multiplier's, with the task's index if the term is per task."""
        below = "".join(["t" * self.term.per_task, *indices])
        return f"{letter}^{{{mark}}}" + (f"_{{{below}}}" if below else "")


@singledispatch
def dual_of(term: Term, problem: Problem) -> TermDual:
    raise UnsupportedError(
        f"The dual needs each term's conjugate in closed form, and has none of {term.name!r} ({type(term).__name__}). "
        "Solve the problem instead: its multipliers and lower bound are a point of the dual and its value."
    )
