"""How far values lie outside their sets, in units that do not depend on the scale of the features.

A raw eigenvalue says little: −1e-6 is nothing along a feature of spread 1, and a whole margin along one
of spread 1000. So each entry is divided by the size at which it starts to matter before it is projected.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.metrics.expressions import Affine, Order
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import BasisMetric
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import EPSILON, as_stack
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.term import Limit
from mtml_convex.formulations.terms.indicators import terms_of, violations

#: A violation up to this is put down to a solver's rounding.
ROUNDING = 1e-4


def repair(problem: Problem, values: Values) -> tuple[dict[str, Floats], dict[str, float]]:
    """`values` moved onto their sets, and how far each part had to move."""
    repaired: dict[str, Floats] = {}
    missed: dict[str, float] = {}
    for name, value in values.items():
        variable = problem.variables[name]
        repaired[name], distances = project(variable, value, units_of(problem, variable, values), problem.tasks)
        missed |= labelled(name, distances, problem.tasks)
    return repaired, missed


def project(variable: Variable, value: Floats, units: Floats, tasks: Tasks) -> tuple[Floats, Floats]:
    """The nearest point of the variable's set in these units, and the distance to it: one per task, or one."""

    def size(array: Floats) -> Floats:
        return np.sqrt(np.square(array / units).sum(axis=tuple(range(variable.per_task, value.ndim))))

    if variable.fills_cone:  # only a cone stays itself when its units change
        projected: Floats = variable.project_cone(value / units, tasks) * units
    else:
        projected = variable.project(value, tasks)
    return projected, size(projected - value)


def of_constraint(constraint: Constraint, point: Point) -> dict[str, float]:
    """How far a constraint is missed: in each task if it holds for each, and otherwise at worst."""
    found, first = missed_by(constraint, point), terms_of(constraint)[0]
    per_task = constraint.slack.per_task if isinstance(constraint, Order) else first.per_task and len(found) > 1
    return labelled(constraint.name, found if per_task else np.array(found.max()), point.tasks)


def missed_by(constraint: Constraint, point: Point) -> Floats:
    """Relative to the bound. Where that is zero, relative to what the variables' units make of the other side."""
    tasks = point.tasks
    if isinstance(constraint, Order):
        slack = constraint.slack
        sizes = sum(np.abs(np.diagonal(point[part], axis1=-2, axis2=-1)) for part in slack.summands)
        least = np.diagonal(matrix_units(tasks), axis1=1, axis2=2)
        is_bare = np.diagonal(slack.at_zero(tasks), axis1=-2, axis2=-1) == 0
        roots = np.sqrt(np.maximum(sizes, is_bare * (least if slack.per_task else least.min(axis=0))))
        scaled = as_stack(point[slack] / (roots[..., :, None] * roots[..., None, :]))
        return np.maximum(-np.linalg.eigvalsh(scaled)[:, 0], 0.0)
    found, is_bare = violations(constraint, point), cast(Limit, constraint).bounds(tasks) == 0
    return found / np.where(is_bare, _reach(cast(Limit, constraint), point), 1.0) if is_bare.any() else found


def _reach(limit: Limit, point: Point) -> Floats:
    """How much the left side changes as each variable in turn goes from zero to its unit."""
    tasks, origin = point.tasks, point.moved({name: 0 * value for name, value in point.values.items()})
    total = np.zeros(len(limit.bounds(tasks)))
    for v in dict.fromkeys(v for term in limit.terms for v in term.depends_on(point.metric)):
        if v.is_matrix:
            units = matrix_units(tasks, point[v])
            unit = (units if v.per_task else _shared(units)) * np.eye(tasks.n_features)
        else:
            unit = np.full(v.shape(tasks), np.abs(point[v]).max(initial=1.0))
        with np.errstate(all="ignore"):
            total += np.abs(limit.values(origin.moved({v.name: unit})) - limit.values(origin))
    return np.where(np.isfinite(total) & (total > 0), total, 1.0)


def _loosened(constraint: Constraint, point: Point) -> Constraint:
    """The constraint with about as much more room as rounding is allowed near this point."""
    tasks = point.tasks
    if isinstance(constraint, Order):
        slack = constraint.slack
        units = matrix_units(tasks, *(point[part] for part in slack.summands))
        room = ROUNDING / 2 * (units if slack.per_task else _shared(units)) * np.eye(tasks.n_features)
        return Order(None, slack + room, name=constraint.name)
    limit = cast(Limit, constraint)
    bounds = limit.bounds(tasks)
    sizes = np.where(bounds != 0, np.abs(bounds), _reach(limit, point))
    return limit.with_bounds(bounds + limit.sign * ROUNDING / 2 * sizes)


def with_room(problem: Problem, point: Point) -> Problem:
    """The problem with its open constraints loosened. An equality becomes two limits."""
    constraints = dict(problem.constraints)
    for name, one in problem.open_constraints.items():
        if isinstance(one, Limit) and one.sense == "==":
            terms = tuple(term.named(f"{term.name} from below") for term in one.terms)
            other = replace(one, sense=">=", terms=terms, name=f"{name} from below")
            constraints[other.name], one = _loosened(other, point), replace(one, sense="<=")
        constraints[name] = _loosened(one, point)
    return problem.with_parts(problem.terms, constraints)


def labelled(name: str, distances: Floats, tasks: Tasks) -> dict[str, float]:
    if distances.ndim == 0:
        return {name: float(distances)}
    return {f"{name}[{task!r}]": float(distance) for task, distance in zip(tasks.names, distances, strict=True)}


def matrix_units(tasks: Tasks, *matrices: Floats) -> Floats:
    """s sᵀ for each task, where s² is the largest of the matrices' diagonals and the least entry that matters.

    An entry matters to a regulariser from about 1, and to the distances from about 1/variance.
    """
    squares = 1 / np.maximum(_variances(tasks), 1.0)
    for matrix in matrices:
        squares = np.maximum(squares, np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))
    roots = np.sqrt(squares)
    return roots[:, :, None] * roots[:, None, :]


def units_of(problem: Problem, variable: Variable, values: Values) -> Floats:
    tasks, value, metric = problem.tasks, values[variable.name], problem.metric
    if variable.is_matrix:
        # A part may be all rounding, as a task's own is under a strong coupling; the whole metric is the measure.
        known = {**problem.fixed, **values}
        parts = metric.summands if isinstance(metric, Affine) else ()
        others = [part.evaluate(known, tasks) for part in parts if all(v.name in known for v in part.variables)]
        units = matrix_units(tasks, value, *others)
        return units if variable.per_task else _shared(units)
    basis = _bases(problem).get(variable.name)
    if basis is None:
        return np.array(np.abs(value).max(initial=1.0))
    spread = np.maximum(_variances(tasks).max(axis=0) @ np.square(basis.T), EPSILON)
    largest = np.abs(value).max(initial=1.0)
    return np.minimum((np.abs(value) * spread).max(initial=1.0) / spread, largest)


def _shared(units: Floats) -> Floats:
    """A shared matrix must do for every task, so it takes the finest units."""
    roots = np.sqrt(np.diagonal(units, axis1=1, axis2=2).min(axis=0))
    return np.outer(roots, roots)


def _bases(problem: Problem) -> Mapping[str, Floats]:
    parts = problem.metric.summands if isinstance(problem.metric, Affine) else ()
    return {part.weights.name: part.basis for part in parts if isinstance(part, BasisMetric)}


def _variances(tasks: Tasks) -> Floats:
    rows = map(tasks.centred, range(len(tasks)))
    return np.array([np.square(centred).sum(axis=0) / max(len(centred), 1) for centred in rows])
