"""What the CVXPY form of an atom or of a user's term is written with, and the registry of those forms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

import cvxpy as cp
import numpy as np
from scipy import sparse

from mtml_convex.formulations.atoms.opaque import Opaque
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.maps.measurements import Measurements, measurements, pair_blocks
from mtml_convex.formulations.maps.mixed import Mixed, aligned_to
from mtml_convex.formulations.matrix_term import MatrixTerm
from mtml_convex.formulations.metrics.axes import BY_TASK, NO_AXES, Axes, Combinations
from mtml_convex.formulations.metrics.base import Expression, refuse_local
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.variables import BasisMetric
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.term import Term
from mtml_convex.solvers.exact.model import Model
from mtml_convex.solvers.exact.pair_rows import PairRows, Unknowns, pair_rows
from mtml_convex.solvers.exact.triangle import diagonal, upper


@dataclass(frozen=True, eq=False)
class Scope:
    """The CVXPY counterpart of a `Point`: `at[M]` is the expression of the variable, constant or sum M.

    The form of a term that has a value for each task or group is called once for each, whose position is `index`, and
    sees the expressions of that one. Any other form is called once, and sees a list wherever there is a stack.

    Attributes:
        axes: What `index` runs over.
        copies: What stands in for an expression, in this term alone.
    """

    model: Model
    name: str
    index: int | None = None
    axes: Axes = NO_AXES
    copies: dict[Expression, list[cp.Expression]] = field(default_factory=dict)

    @property
    def tasks(self) -> Tasks:
        return self.model.tasks

    @property
    def metric(self) -> Any:
        """The whole metric."""
        refuse_local(self.model.metric)
        return self[self.model.metric]

    @property
    def task(self) -> int:
        """`index`, for what only a per-task term can ask."""
        if self.index is None or self.axes != BY_TASK:
            raise ValueError(f"The form of {self.name!r} needs a task, so the term's per_task must be True.")
        return self.index

    def __getitem__(self, source: Expression) -> Any:
        if not source.is_stacked:
            return self.each(source)[0]
        if self.index is None or (source.is_local and not source.axes <= self.axes):
            return self.each(source)
        if source in self.copies and source.axes == self.axes:
            return self.copies[source][self.index]
        if source in self.copies or not isinstance(source, Affine):
            place = self.index if source.axes == self.axes else self._place_in(source)
            return self.copies[source][place] if source in self.copies else self.model.expression(source, place)
        return self.model.expression(aligned_to(source, self.axes, self.tasks), self.index)

    def each(self, source: Expression) -> list[cp.Expression]:
        """One expression for each task or group, or a list of one if `source` is shared."""
        if source in self.copies:
            return self.copies[source]
        count = source.count(self.tasks)
        aligned = aligned_to(source, source.axes, self.tasks) if isinstance(source, Affine) else source
        return [self.model.expression(aligned, index) for index in range(count)]

    def rows(self, source: Expression, flatten: Callable[[cp.Expression], cp.Expression]) -> cp.Expression:
        """A matrix with a row for each item of `source`. `flatten` is linear, and makes a vector of an item."""
        if isinstance(source, Mixed) and source not in self.copies:  # it may have far more items than its core
            return source.mixing @ self.rows(source.core, flatten)
        return cp.vstack([flatten(item) for item in self.each(source)])

    def variable(self, name: str, shape: tuple[int, ...] = (), **attributes: bool) -> cp.Variable:
        """A new auxiliary variable, named after the term and the task."""
        owner = self.name if self.index is None else f"{self.name}[{self.index}]"
        return self.model.leaf(f"{owner}.{name}", shape, **attributes)

    def require(self, constraint: cp.Constraint) -> cp.Constraint:
        """Add a constraint. One on the problem's variables alone is better stated in `constraints=`."""
        return self.model.require(constraint)

    def inner(self, matrix: Floats) -> cp.Expression:
        """⟨matrix, M⟩ for the task's whole metric M."""
        return cp.sum(cp.multiply(matrix, self.metric))

    def distances(self, first: Ints, second: Ints) -> cp.Expression:
        """d(first[m], second[m]) for every m, at positions in the task's rows."""
        rows = self.tasks.members[self.task].rows
        first, second = (rows[np.asarray(positions, dtype=np.int64)] for positions in (first, second))
        owners = np.full(len(first), self.task)
        each = sparse.eye_array(len(first), format="csr")
        blocks = pair_blocks(self.model.metric, owners, first, second, each, is_inner=False)
        return self.vector(measurements(self.tasks, np.zeros(len(first)), blocks, (), owners))

    def vector(self, source: Measurements) -> cp.Expression:
        """An affine vector. Where pairs recur, each distinct one is a variable, whose dense row is written once."""
        total: cp.Expression = cp.Constant(source.offsets)
        if parts := list(pair_rows(source, self.tasks)):
            placing = sparse.hstack([part.placing for part in parts], format="csr")
            total = total + placing @ cp.hstack([self._measured(part) for part in parts])
        for variable, mixing in source.scalars:
            total = total + mixing @ self.model.flat(variable)
        return total

    def tied(self, name: str, expression: cp.Expression) -> tuple[cp.Variable, cp.Constraint]:
        """A variable equal to an expression, and that equality, whose dual is the objective's gradient in it."""
        variable = self.variable(name, expression.shape)
        return variable, self.require(expression == variable)

    def symmetric_copy(self, name: str, matrix: cp.Expression) -> tuple[cp.Variable, cp.Constraint]:
        """A variable equal to a symmetric expression, and the constraint upper(matrix) = upper(copy)."""
        copy = self.variable(name, matrix.shape, symmetric=True)
        return copy, self.require(upper(matrix) == upper(copy))

    def read_multiplier(self, shape: tuple[int, ...], places: Any, read: Callable[[], Any]) -> None:
        """The atom's multiplier is an array of this shape, and `read` gives it at `places` after a solve."""
        reader = self.model.readers.setdefault(self.name, _ArrayReader(shape))
        cast(_ArrayReader, reader).parts.append((places, read))

    def _place_in(self, variable: Expression) -> int:
        return int(Combinations(self.tasks, self.axes).places(*variable.axes)[self.index])

    def _measured(self, part: PairRows) -> cp.Expression:
        if part.unknowns is Unknowns.BASIS_WEIGHTS:
            unknowns = self._item(cast(BasisMetric, part.matrix).weights, part.item)
        else:
            matrix = self._item(part.matrix, part.item)
            unknowns = diagonal(matrix) if part.unknowns is Unknowns.DIAGONAL else upper(matrix)
        is_sum = len(part.matrix.variables) > 1 and part.unknowns is Unknowns.UPPER_TRIANGLE
        if is_sum and len(part.rows) > 1 and not unknowns.is_constant():  # else each summand would repeat the rows
            unknowns = self.tied("metric", unknowns)[0]
        measured = part.rows @ unknowns
        is_dense_solver = self.model.entropy_cones is not None  # QICS gains more from fewer unknowns
        if part.recur and not is_dense_solver and not unknowns.is_constant():
            return self.tied("distances", measured)[0]
        return measured

    def _item(self, source: Expression, item: int) -> cp.Expression:
        return self.copies[source][item] if source in self.copies else self.model.expression(source, item)


@dataclass(eq=False)
class _ArrayReader:
    """Puts a multiplier together from the duals of several constraints. It is zero wherever none gives it."""

    shape: tuple[int, ...]
    parts: list[tuple[Any, Callable[[], Any]]] = field(default_factory=list)

    def __call__(self) -> Floats:
        multiplier = np.zeros(self.shape)
        for places, read in self.parts:
            multiplier[places] = np.reshape(read(), multiplier[places].shape)
        return multiplier


def axes_of(term: Term) -> Axes:
    """What the values of an atom or of a user's term run over."""
    term = term.term if isinstance(term, Opaque) else term
    if isinstance(term, MatrixTerm):
        return term.axes
    return BY_TASK if term.per_task else NO_AXES


Form: TypeAlias = Callable[[Any, Scope], Any]
_Form = TypeVar("_Form", bound=Form)
_FORMS: dict[type, Form] = {}


def cvxpy_form(kind: type[Term]) -> Callable[[_Form], _Form]:
    """Register the CVXPY form of a `Term` subclass, which opens the exact solvers and export to it.

    The form takes the term and a scope `at`, and returns a convex scalar expression without the term's
    weight. `at[M]` is the expression of a variable, constant or sum, and `at.metric` that of the whole
    metric. The form of a `per_task` term is called once for each task, sees that task's expressions, and
    may use `at.index` and `at.distances(first, second)`; any other sees a list wherever there is one
    expression per task or group. `at.variable(name, shape)` and `at.require(constraint)` add to the model.
    A term that has `lower` needs no form.

    Args:
        kind: The subclass of `Term`.

    Returns:
        A decorator for the form.

    Examples:
        >>> from dataclasses import dataclass
        >>> import cvxpy as cp
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> @dataclass(frozen=True, eq=False)
        ... class LargestEntry(F.Term):
        ...     M: F.PSD
        ...
        ...     def value(self, point):
        ...         return point[self.M].max()
        ...
        ...     def latex(self):
        ...         return "m(M)"
        >>> @mc.cvxpy_form(LargestEntry)
        ... def largest_entry(term, at):
        ...     return cp.max(at[term.M])
    """
    if not isinstance(kind, type) or not issubclass(kind, Term):
        raise TypeError(f"cvxpy_form takes a subclass of Term, as in @cvxpy_form(MyTerm); got {kind!r}.")

    def register(form: _Form) -> _Form:
        _FORMS[kind] = form
        return form

    return register


def form_of(term: Term) -> Form | None:
    """The form of the term's class or of its nearest base, unless the term has changed that base's `value`."""
    if isinstance(term, Opaque):
        form = form_of(term.term)
        return form and (lambda atom, at: form(atom.weighted_term, at))
    for kind in type(term).__mro__:
        if kind in _FORMS:
            return _FORMS[kind]
        if "value" in vars(kind):
            break
    return None
