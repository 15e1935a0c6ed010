"""What a term's CVXPY form is written with, and the registry of those forms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

import cvxpy as cp
import numpy as np
from scipy import sparse

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Expression
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.variables import BasisMetric
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.term import Term
from mtml_convex.solvers.exact.model import Model
from mtml_convex.solvers.exact.triangle import diagonal, outer_products, upper


@dataclass(frozen=True, eq=False)
class Scope:
    """The CVXPY counterpart of a `Point`: `at[M]` is the expression of the variable, constant or sum M.

    The form of a `per_task` term is called once for each task, whose position is `index`, and sees that
    task's expressions. Any other form is called once, and sees a list wherever there is one per task.
    """

    model: Model
    name: str
    index: int | None
    #: What stands in for an expression, in this term alone.
    copies: dict[Expression, list[cp.Expression]] = field(default_factory=dict)

    @property
    def tasks(self) -> Tasks:
        return self.model.tasks

    @property
    def metric(self) -> Any:
        """The whole metric."""
        return self[self.model.metric]

    @property
    def task(self) -> int:
        """`index`, for what only a per-task term can ask."""
        if self.index is None:
            raise ValueError(f"The form of {self.name!r} needs a task, so the term's per_task must be True.")
        return self.index

    def __getitem__(self, source: Expression) -> Any:
        if self.index is None and source.per_task:
            return self.each(source)
        index = (self.index or 0) * source.per_task
        return self.copies[source][index] if source in self.copies else self.model.expression(source, index)

    def each(self, source: Expression) -> list[cp.Expression]:
        """One expression for each task, or a list of one if `source` is shared."""
        indices = range(len(self.tasks) if source.per_task else 1)
        return self.copies.get(source) or [self.model.expression(source, index) for index in indices]

    def variable(self, name: str, shape: tuple[int, ...] = (), **attributes: bool) -> cp.Variable:
        """A new variable of the form's own, named after the term and the task."""
        owner = self.name if self.index is None else f"{self.name}[{self.index}]"
        return self.model.leaf(f"{owner}.{name}", shape, **attributes)

    def require(self, constraint: cp.Constraint) -> cp.Constraint:
        """Add a constraint. One on the problem's variables alone is better stated in `constraints=`."""
        return self.model.require(constraint)

    def inner(self, matrix: Floats) -> cp.Expression:
        """⟨matrix, M⟩ for the task's whole metric M."""
        return cp.sum(cp.multiply(matrix, self.metric))

    def distances(self, first: Ints, second: Ints) -> cp.Expression:
        """d(first[m], second[m]) for every m, at positions in the task's rows.

        Where pairs repeat, each distinct one becomes a variable, so that its dense row is written once.
        """
        rows = self.tasks.centred(self.task)
        first, second = np.asarray(first, dtype=np.int64), np.asarray(second, dtype=np.int64)
        apart = np.flatnonzero(first != second)
        if not len(apart):
            return cp.Constant(np.zeros(len(first)))
        keys = np.minimum(first, second) * len(rows) + np.maximum(first, second)
        distinct, place = np.unique(keys[apart], return_inverse=True)
        low, high = np.divmod(distinct, len(rows))
        lengths = self._lengths(rows[low] - rows[high])
        if len(distinct) < len(apart) and self.model.entropy_cones is None:  # QICS is dense: fewer unknowns win
            lengths = self._tied("distances", lengths)
        return sparse.csr_array((np.ones(len(apart)), (apart, place)), shape=(len(first), len(distinct))) @ lengths

    def symmetric_copy(self, name: str, matrix: cp.Expression) -> tuple[cp.Variable, cp.Constraint]:
        """A variable equal to a symmetric expression, and the constraint upper(matrix) = upper(copy)."""
        copy = self.variable(name, matrix.shape, symmetric=True)
        return copy, self.require(upper(matrix) == upper(copy))

    def _lengths(self, differences: Floats) -> cp.Expression:
        metric = self.model.metric
        if isinstance(metric, BasisMetric):
            return np.square(differences @ metric.basis.T) @ self[metric.weights]
        if cast(Affine, metric).is_diagonal(self.tasks):
            return np.square(differences) @ diagonal(self.metric)
        entries = upper(self.metric)
        if len(metric.variables) > 1:  # else the dense rows would be written once for each part of the sum
            entries = self._tied("metric", entries)
        return outer_products(differences) @ entries

    def _tied(self, name: str, expression: cp.Expression) -> cp.Variable:
        variable = self.variable(name, expression.shape)
        self.require(variable == expression)
        return variable


Form: TypeAlias = Callable[[Any, Scope], Any]
_Form = TypeVar("_Form", bound=Form)
_FORMS: dict[type, Form] = {}


def cvxpy_form(kind: type[Term]) -> Callable[[_Form], _Form]:
    """Register the CVXPY form of a `Term` subclass, which opens the exact route and export to it.

    The form takes the term and a scope `at`, and returns a convex scalar expression without the term's
    weight. `at[M]` is the expression of a variable, constant or sum, and `at.metric` that of the whole
    metric. The form of a `per_task` term is called once for each task, sees that task's expressions, and
    may use `at.index` and `at.distances(first, second)`; any other sees a list wherever there is one
    expression per task. `at.variable(name, shape)` and `at.require(constraint)` add to the model.

        @mc.cvxpy_form(Entrywise)
        def entrywise(term, at):
            return cp.sum(cp.abs(at[term.M]))
    """
    if not isinstance(kind, type) or not issubclass(kind, Term):
        raise TypeError(f"cvxpy_form takes a subclass of Term, as in @cvxpy_form(MyTerm); got {kind!r}.")

    def register(form: _Form) -> _Form:
        _FORMS[kind] = form
        return form

    return register


def form_of(term: Term) -> Form | None:
    """The form of the term's class or of its nearest base, unless the term has changed that base's `value`."""
    for kind in type(term).__mro__:
        if kind in _FORMS:
            return _FORMS[kind]
        if "value" in vars(kind):
            break
    return None
