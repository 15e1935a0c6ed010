"""What all constraints have in common. Terms and vectors make them with `<=`, and matrices with `<<`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import NoReturn, Self


@dataclass(frozen=True, eq=False)
class Constraint(ABC):
    """A condition on the variables, for `Problem(..., constraints=[...])`.

    Attributes:
        name: Its key in `Problem.constraints`, and that of its shadow price in `Result.multipliers`.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> budget = (F.Trace(F.PSD("M")) <= 1).named("budget")
        >>> isinstance(budget, F.Constraint), budget.name
        (True, 'budget')
    """

    name: str = field(default="constraint", kw_only=True)
    # An array or a Series on the left leaves the operation to this class.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    def named(self, name: str) -> Self:
        """The same constraint under another name."""
        if not isinstance(name, str):
            raise TypeError(f"A constraint's name must be text; got {name!r}.")
        return replace(self, name=name)

    @abstractmethod
    def latex(self) -> str: ...

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A constraint is neither true nor false, so it cannot be chained as in `1 <= term <= 2`, or used with "
            "`and`, `if` or `in`. List each part: constraints=[term >= 1, term <= 2]."
        )

    def _in_objective(self, other: object) -> NoReturn:
        raise TypeError(IN_OBJECTIVE)

    def _chained(self, other: object) -> NoReturn:
        raise TypeError("Constraints cannot be chained as in `A << M << B`. List each: constraints=[A << M, M << B].")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _in_objective
    __lshift__ = __rshift__ = __rlshift__ = __rrshift__ = __le__ = __ge__ = _chained


IN_OBJECTIVE = (
    "A constraint cannot be weighted or be part of the objective. Pass it apart, as in "
    "Problem(tasks, metric, objective, constraints=[term <= 1]). Mind that `a + b <= 1` means `(a + b) <= 1`."
)
