"""What a user's CVXPY form tells of its term: affine functions below it, and what it requires of the variables.

Such a term's multiplier maps the names of its variables to stacks of its gradients in them.
"""

from collections.abc import Hashable, Mapping
from copy import copy
from typing import Any, NamedTuple, cast

import cvxpy as cp
import numpy as np

from mtml_convex.formulations.atoms.atom import Atom, FormOffers
from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.atoms.opaque import Opaque, form_offers
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError, silenced
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.gradients import Gradients
from mtml_convex.formulations.term import Term
from mtml_convex.solvers.exact.cvxpy_internals import CompiledProblem, estimated_nonzeros, is_approximate
from mtml_convex.solvers.exact.dual_points import DualPoints
from mtml_convex.solvers.exact.model import Model
from mtml_convex.solvers.exact.scope import Form, Scope, axes_of, form_of
from mtml_convex.solvers.exact.triangle import from_upper, gradient_matrix

_TIGHT = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
_REMEMBERED = 8


@form_offers.register
def _(term: Term, memo: dict[Hashable, Any] | None = None) -> FormOffers | None:
    form = None if isinstance(term, Atom) else form_of(term)
    return None if form is None else _UserForm(term, form, {} if memo is None else memo)


def nonzeros_of_form(atom: Opaque, fixed: Point) -> int:
    """About how many non-zeros the form of a user's term has, found without compiling it."""
    if (form := form_of(atom.term)) is None:
        return 0
    term = atom.weighted_term
    model = _Alone(term, fixed)
    total = 0
    for row in np.flatnonzero(term.weights(fixed.tasks)).tolist():
        expression, required = model.written(form, row)
        nodes = [expression, *required] if isinstance(expression, cp.Expression) else required
        total += sum(map(estimated_nonzeros, nodes))
    return total


def scopes_on_copies(model: Model, term: Term, rows: list[int]) -> dict[int, Scope]:
    """For each of the term's values, a scope with its own copies of the variables, whose ties give the multiplier."""
    tasks = model.tasks
    scopes = {}
    ties = []
    variables = [v for v in dict.fromkeys(term.depends_on(model.metric)) if v.name not in model.problem.fixed]
    for row in rows:
        shadow = copy(model)
        shadow.items = {name: list(items) for name, items in model.items.items()}
        scopes[row] = at = _scope(shadow, term, row)
        for variable in variables:
            items = shadow.items[variable.name]
            for index, place in _places(term, variable, row, tasks).items():
                items[index], tie = (at.symmetric_copy if variable.is_matrix else at.tied)("copy", items[index])
                ties.append((variable, place, tie))

    def multiplier() -> Gradients:
        gradients: Gradients = {
            variable.name: np.zeros(_multiplier_shape(term, variable, tasks)) for variable in variables
        }
        for variable, place, tie in ties:
            dual = tie.dual_value
            gradients[variable.name][place] = (
                gradient_matrix(np.ravel(dual), tasks.n_features) if variable.is_matrix else dual
            )
        return gradients

    model.readers[term.name] = multiplier
    return scopes


def _scope(model: Model, term: Term, row: int) -> Scope:
    return Scope(model, term.name, row if term.is_vector else None, axes_of(term))


def _places(term: Term, variable: Variable, row: int, tasks: Tasks) -> dict[int, int]:
    """The items of a variable that one of the term's values can read, each with its place in the multiplier."""
    if variable.is_stacked and variable.axes == axes_of(term):
        return {row: row}
    count = variable.count(tasks)
    return {index: row * count + index for index in range(count)}


def _multiplier_shape(term: Term, variable: Variable, tasks: Tasks) -> tuple[int, ...]:
    return (term.size(tasks) * len(_places(term, variable, 0, tasks)), *variable.item_shape(tasks))


class _Alone(Model):
    """A model of one term, in which the variables are free of their sets and are plain vectors."""

    def __init__(self, term: Term, fixed: Point) -> None:
        self.term = term
        self.tasks = fixed.tasks
        self.metric = fixed.metric
        self.entropy_cones = None
        self.leaves = {}
        self.items = {}
        #: Each vector's variable and item, by its id.
        self.owners: dict[int, _Owner] = {}
        for variable in dict.fromkeys(term.depends_on(self.metric)):
            if variable.name in fixed.values:
                stack = fixed[variable].reshape(-1, *variable.item_shape(self.tasks))
                self.items[variable.name] = [cp.Constant(item) for item in stack]
            else:
                self.items[variable.name] = [self._item(variable, index) for index in range(variable.count(self.tasks))]

    def written(self, form: Form, row: int) -> tuple[Any, list[cp.Constraint]]:
        """The form of one of the term's values, and what it requires."""
        self.constraints = []
        return form(self.term, _scope(self, self.term, row)), self.constraints

    def _item(self, variable: Variable, index: int) -> cp.Expression:
        shape = variable.item_shape(self.tasks)
        leaf = cp.Variable(len(_entries(variable, np.zeros(shape))))
        self.owners[leaf.id] = _Owner(variable, index)
        return cp.symmetric_wrap(from_upper(leaf)) if variable.is_matrix else cp.reshape(leaf, shape, order="C")


class _Owner(NamedTuple):
    """One item of a variable, which a plain vector stands for."""

    variable: Variable
    item: int

    def vector(self, point: Point) -> Floats:
        value = point[self.variable]
        return _entries(self.variable, value[self.item] if self.variable.is_stacked else value)

    def packed(self, gradients: Floats) -> Floats:
        """From the gradient in each item, or in the only item that is read, that in the vector."""
        gradient = gradients[self.item % len(gradients)]
        return _entries(self.variable, gradient + np.triu(gradient, 1) if self.variable.is_matrix else gradient)

    def unpacked(self, gradient: Floats, tasks: Tasks) -> Floats:
        shape = self.variable.item_shape(tasks)
        return gradient_matrix(gradient, shape[0]) if self.variable.is_matrix else gradient.reshape(shape)


def _entries(variable: Variable, array: Floats) -> Floats:
    return array[np.triu_indices(len(array))] if variable.is_matrix else np.ravel(array)


class _ConeData:
    """One value of a term as a cone program. It is compiled once, and remembers its last few minorants."""

    def __init__(self, model: _Alone, expression: Any, required: list[cp.Constraint]) -> None:
        self.points: DualPoints | None = None
        self._answers: dict[bytes, Minorant | None] = {}
        if not isinstance(expression, cp.Expression) or expression.is_affine():  # there has to be some cone
            level = cp.Variable()
            required = [expression <= level, *required]
            expression = level
        program = cp.Problem(cp.Minimize(expression), required)
        if not program.is_dcp() or any(map(is_approximate, [expression, *required])):
            return
        leaves = [leaf for leaf in program.variables() if leaf.id in model.owners]
        compiled = CompiledProblem(program, cp.CLARABEL, {"use_quad_obj": False})
        self._owners = [model.owners[leaf.id] for leaf in leaves]
        self._ends = np.cumsum([leaf.size for leaf in leaves])
        self._offset = compiled.offset
        points = DualPoints(compiled.data, compiled.columns_of(leaves))
        self.points = points if points.has_interior else None

    def minorant(self, point: Point, wanted: Mapping[str, Floats]) -> Minorant | None:
        """One that about touches at `point`, with about the `wanted` gradients."""
        if self.points is None:
            return None
        at = np.concatenate([[], *(owner.vector(point) for owner in self._owners)])
        target = np.concatenate([[], *(owner.packed(wanted[owner.variable.name]) for owner in self._owners)])
        if (question := at.tobytes() + target.tobytes()) not in self._answers:
            if len(self._answers) == _REMEMBERED:
                del self._answers[next(iter(self._answers))]
            minorant = self.points.minorant(at, target)
            self._answers[question] = None if minorant is None else self._as_minorant(*minorant, at, point.tasks)
        return self._answers[question]

    def _as_minorant(self, constant: float, gradient: Floats, at: Floats, tasks: Tasks) -> Minorant:
        gradients: Gradients = {owner.variable.name: np.zeros(owner.variable.shape(tasks)) for owner in self._owners}
        for owner, part in zip(self._owners, np.split(gradient, self._ends), strict=False):
            place = owner.item if owner.variable.is_stacked else ...
            gradients[owner.variable.name][place] = owner.unpacked(part, tasks)
        size = abs(constant) + abs(self._offset) + float(np.abs(gradient) @ np.abs(at))
        return Minorant(constant + self._offset, gradients, size)


class _UserForm(FormOffers):
    def __init__(self, term: Term, form: Form, memo: dict[Hashable, Any]) -> None:
        self._term = term
        self._form = form
        self._memo = memo

    def minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant | None:
        weights = self._term.weights(point.tasks)
        if self._term.auxiliary or weights.min() < 0:
            return None
        wanted = self._checked(multiplier, fixed)
        total = Minorant()
        for row in np.flatnonzero(weights).tolist():
            of_row = {name: np.split(stack, len(weights))[row] / weights[row] for name, stack in wanted.items()}
            if (minorant := self._cone_data(row, fixed).minorant(point, of_row)) is None:
                return None
            total += float(weights[row]) * minorant
        return total

    def missed_by(self, point: Point, fixed: Point) -> float:
        model = _Alone(self._term, fixed)
        worst = 0.0
        for row in np.flatnonzero(self._term.weights(point.tasks)).tolist():
            _, required = model.written(self._form, row)
            leaves = [leaf for leaf in cp.Problem(cp.Minimize(0), required).variables() if leaf.id in model.owners]
            if leaves:
                at = np.concatenate([model.owners[leaf.id].vector(point) for leaf in leaves])
                worst = max(worst, self._distance((cp.hstack(leaves) - at) / (np.abs(at).max() or 1.0), required))
        return worst

    def _cone_data(self, row: int, fixed: Point) -> _ConeData:
        names = {variable.name for variable in self._term.depends_on(fixed.metric)}
        constants = tuple((name, fixed.values[name].tobytes()) for name in sorted(names & fixed.values.keys()))
        key = (row, id(fixed.tasks), id(fixed.metric), constants)
        if key not in self._memo:  # it holds the point too, so that those ids are never used again
            model = _Alone(self._term, fixed)
            self._memo[key] = _ConeData(model, *model.written(self._form, row)), fixed
        return cast(_ConeData, self._memo[key][0])

    def _distance(self, change: cp.Expression, required: list[cp.Constraint]) -> float:
        program = cp.Problem(cp.Minimize(cp.norm_inf(change)), required)
        try:
            with silenced():  # of an inaccurate solution
                return max(float(program.solve(cp.CLARABEL, **_TIGHT)), 0.0)
        except cp.SolverError as error:
            raise UnsupportedError(
                f"What the form of {self._term.name!r} asks through at.require could not be checked. State what it "
                "asks of the problem's variables in Problem(..., constraints=[...])."
            ) from error

    def _checked(self, multiplier: object, fixed: Point) -> dict[str, Floats]:
        label = f"multipliers[{self._term.name!r}]"
        if not isinstance(given := {} if multiplier is None else multiplier, Mapping):
            raise TypeError(f"{label} must map variables' names to gradients; got {type(multiplier).__name__}.")
        free = (variable for variable in self._term.depends_on(fixed.metric) if variable.name not in fixed.values)
        shapes = {variable.name: _multiplier_shape(self._term, variable, fixed.tasks) for variable in free}
        return {n: checks.finite_array(label, given.get(n, np.zeros(shape)), shape) for n, shape in shapes.items()}
