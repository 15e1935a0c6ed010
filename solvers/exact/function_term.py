"""A term that is a user's function of CVXPY expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import NotConvexError, UnsupportedError
from mtml_convex.formulations.matrix_term import MatrixTerm
from mtml_convex.formulations.metrics.axes import Combinations
from mtml_convex.formulations.metrics.expressions import Affine, as_affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import Free, NonNegative
from mtml_convex.formulations.numerics import latex
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import symmetrise
from mtml_convex.formulations.term import Term
from mtml_convex.solvers.exact.cvxpy_internals import set_value
from mtml_convex.solvers.exact.scope import Scope, cvxpy_form

#: The data are not known when a term is made, so its function is tried on matrices of these orders.
_ORDERS = range(2, 129)


def cvxpy_term(f: Callable[..., Any], *arguments: Affine | NonNegative | Free | ArrayLike) -> Term:
    """A term of your own in one line, such as `cvxpy_term(cp.lambda_max, M0 + M)`.

    It can be weighted, added and bounded like any other, and is summed over the tasks or groups that its arguments
    have a matrix for. Only the exact solvers take it, and its bound comes from the cone duals. It cannot be saved.

    Args:
        f: Takes a CVXPY expression for each argument, one task's or group's at a time, and returns a scalar expression
            that is convex by CVXPY's rules (DCP). The formula shows the function's name.
        arguments: Variables, given matrices, or affine expressions of them.

    Returns:
        The term.

    Examples:
        >>> import cvxpy as cp
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> budget = mc.cvxpy_term(cp.lambda_max, F.PSD("M", per_task=True)) <= 1
    """
    if not callable(f):
        raise TypeError(f"cvxpy_term takes a function first, as in cvxpy_term(cp.lambda_max, M); got {f!r}.")
    operands = tuple(a if isinstance(a, NonNegative | Free) else as_affine("An argument", a) for a in arguments)
    if not any(operand.variables for operand in operands):
        raise ValueError("cvxpy_term needs an argument that holds a variable, as in cvxpy_term(cp.lambda_max, M).")
    term = CvxpyTerm(f, operands)
    for order in _ORDERS:
        leaves = term.leaves([_item_shape(operand, order) for operand in operands])
        try:
            expression = f(*leaves)
        except Exception:  # it may hold arrays of the data's order; if nothing suits it, Problem raises this again
            continue
        _check_convex(expression)
        break
    return term


@dataclass(frozen=True, eq=False)
class CvxpyTerm(MatrixTerm):
    function: Callable[..., Any]
    operands: tuple[Affine | NonNegative | Free, ...]

    def leaves(self, shapes: Iterable[tuple[int, ...]]) -> list[cp.Variable]:
        return [cp.Variable(s, symmetric=isinstance(o, Affine)) for s, o in zip(shapes, self.operands, strict=True)]

    def bind(self, tasks: Tasks) -> Self:
        super().bind(tasks)
        return self._with(floor=0.0 if self._built(tasks)[1].is_nonneg() else -np.inf)

    def value(self, point: Point) -> float | Floats:
        leaves, expression = self._built(point.tasks)
        combinations = Combinations(point.tasks, self.axes)
        arrays = [_over(operand, point, combinations) for operand in self.operands]
        values = np.empty(len(combinations))
        for index in range(len(values)):
            for leaf, operand, array in zip(leaves, self.operands, arrays, strict=True):
                set_value(leaf, array[index] if operand.is_stacked else array)
            values[index] = _value(expression)
        return values if self.is_vector else float(values[0])

    def latex(self) -> str:
        name = getattr(self.function, "__name__", "")
        symbol = latex.text(name) if name.isidentifier() else "f" if self._name is None else latex.text(self._name)
        return rf"{symbol}({', '.join(operand.latex() for operand in self.operands)})"

    def _built(self, tasks: Tasks) -> tuple[Sequence[cp.Variable], cp.Expression]:
        leaves = self.leaves(_item_shape(operand, tasks.n_features) for operand in self.operands)
        expression = _check_convex(self.function(*leaves))
        if not expression.is_scalar():
            raise ValueError(f"A cvxpy_term must give one number; got shape {expression.shape}. Use cp.sum.")
        if not {leaf.id for leaf in expression.variables()} <= {leaf.id for leaf in leaves}:
            raise UnsupportedError(
                "A cvxpy_term may hold no CVXPY variable but its arguments. Pass one more argument, such as "
                "F.Free('t'), which is then learnt with the others."
            )
        return leaves, expression


@cvxpy_form(CvxpyTerm)
def _form(term: CvxpyTerm, at: Scope) -> Any:
    given = (cp.symmetric_wrap(at[o]) if isinstance(o, Affine) else at[o] for o in term.operands)
    return cp.sum(term.function(*given))


def _over(operand: Affine | NonNegative | Free, point: Point, combinations: Combinations) -> Floats:
    """The operand's value in each combination, or its one value."""
    if isinstance(operand, Affine):
        return symmetrise(operand.over(point.values, point.tasks, combinations))
    return point[operand][combinations.tasks] if operand.per_task else point[operand]


def _item_shape(operand: Affine | NonNegative | Free, order: int) -> tuple[int, ...]:
    if isinstance(operand, Affine):
        return (order, order)
    return operand.dimensions if isinstance(operand, Free) else (operand.size,)


def _check_convex(expression: object) -> cp.Expression:
    if isinstance(expression, cp.Constraint | cp.transforms.indicator):
        raise UnsupportedError(
            "A cvxpy_term must give a number; got a constraint. Bound the term instead, as in "
            "Problem(..., constraints=[cvxpy_term(cp.lambda_max, M) <= 1])."
        )
    if not isinstance(expression, cp.Expression):
        raise TypeError(
            f"The function of a cvxpy_term must return a CVXPY expression; got {type(expression).__name__}."
        )
    if not expression.is_convex():
        raise NotConvexError(
            "The function of a cvxpy_term must be convex by CVXPY's rules (DCP); "
            f"got curvature {expression.curvature}. Negate a concave function, and write products with atoms such as "
            "cp.sum_squares or cp.quad_over_lin."
        )
    return expression


def _value(expression: cp.Expression) -> float:
    """Infinite outside the domain, where CVXPY would still give a number: −1 for inv_pos(−1)."""
    try:
        with np.errstate(all="ignore"):
            conditions = (one for one in expression.domain if not isinstance(one, cp.constraints.Equality))
            if not all(np.max(condition.violation()) <= 0 for condition in conditions):
                return np.inf
            value = float(np.sum(np.asarray(expression.value)))
    except np.linalg.LinAlgError:
        return np.inf
    return value if np.isfinite(value) else np.inf
