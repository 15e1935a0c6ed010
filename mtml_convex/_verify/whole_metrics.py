"""Finds the variables behind each task's whole metric: a shared and an own part, or the weights of a basis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.optimize import nnls

from mtml_convex._verify import feasibility
from mtml_convex._verify.budget import Budget
from mtml_convex._verify.candidate import COMPLETION_SHARE, Candidate
from mtml_convex.formulations import checks
from mtml_convex.formulations.arrays import Floats, Values
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.expressions import Affine, Constant
from mtml_convex.formulations.point import Point
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.tasks import Tasks
from mtml_convex.formulations.term import Objective
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.variables import PSD, BasisMetric, Variable

# The penalties of the augmented Lagrangian, round by round, relative to the regularisers' largest weight.
_PENALTIES = (1e2, 1e3, 1e4, 1e4, 1e5, 1e5, 1e6, 1e7)


def read_metrics(tasks: Tasks, metrics: Any) -> Floats:
    d = tasks.n_features
    return np.array([checks.finite_array(label, m, (d, d)) for label, m in _by_task("metrics", tasks, metrics)])


def read_factors(tasks: Tasks, factors: Any) -> Floats:
    """LᵀL for each task's L, which may have any number of rows."""
    given = [
        checks.finite_array(label, L, (None, tasks.n_features)) for label, L in _by_task("factors", tasks, factors)
    ]
    return np.array([L.T @ L for L in given])


def _by_task(name: str, tasks: Tasks, given: Any) -> list[tuple[str, Any]]:
    if isinstance(given, Mapping):
        if set(given) != set(tasks.names):
            raise ValueError(f"{name} must name the tasks {checks.listing(tasks.names)}; got {checks.listing(given)}.")
        given = [given[task] for task in tasks.names]
    elif not hasattr(given, "__len__") or isinstance(given, str):
        raise TypeError(f"{name} must map task names to matrices, or list one for each task; got {given!r}.")
    elif len(given) and np.ndim(given[0]) == 1:
        given = [given] * len(tasks)
    if len(given) != len(tasks):
        raise ValueError(f"{name} must be one matrix, or one for each of {len(tasks)} tasks; got {len(given)}.")
    return [(f"{name}[{task!r}]", one) for task, one in zip(tasks.names, given, strict=True)]


def from_metrics(problem: Problem, whole: Floats, budget: Budget) -> Candidate:
    """The cheapest point of the problem that has these metrics."""
    metric, tasks = problem.metric, problem.tasks
    if not isinstance(metric, Affine):
        raise UnsupportedError(
            f"Whole metrics do not determine the variables of this problem's {type(metric).__name__}. Pass "
            f"{checks.listing(problem.free)} by name, or check the metrics against problem.relaxation()."
        )
    units = feasibility.matrix_units(tasks, whole)
    parts = [part for part in metric.summands if any(v.name in problem.free for v in part.variables)]
    rest = whole - sum(part.evaluate(problem.fixed, tasks) for part in metric.summands if part not in parts)
    # The last part takes up whatever the others leave, so it should be the one with most freedom.
    parts.sort(key=lambda part: (isinstance(part, PSD) and not part.by_view, part.per_task))
    values = {v.name: np.zeros(v.shape(tasks)) for part in parts for v in part.variables}
    if parts:
        values |= _nearest(parts[-1], rest, units, tasks)
    distances = _distances(problem, values, whole, units)
    candidate = Candidate(violations=feasibility.labelled("metrics", distances, tasks))
    if candidate.violated:
        candidate.notes.append(f"No feasible {checks.listing(values or problem.fixed)} gives these metrics.")
    elif _is_ambiguous(parts):
        values = _Split(problem, whole, units, parts[-1]).cheapest(values, candidate, budget)
    candidate.complete(problem, values, budget)
    return candidate


def _nearest(part: Affine, target: Floats, units: Floats, tasks: Tasks) -> dict[str, Floats]:
    """The feasible value of one summand's variable that comes closest to the target, in these units."""
    if not part.per_task:
        target, units = target.mean(axis=0, keepdims=True), units[:1]
    if isinstance(part, BasisMetric):
        variable: Variable = part.weights
        value = np.array([_basis_weights(part.basis, *one) for one in zip(target, units, strict=True)])
    elif isinstance(part, PSD):
        variable, value = part, feasibility.project(part, target, units, tasks)[0]
    else:
        raise UnsupportedError(f"Whole metrics cannot be traced back through {part!r}. Pass the variables by name.")
    return {variable.name: value if part.per_task else value[0]}


def _basis_weights(basis: Floats, target: Floats, units: Floats) -> Floats:
    a, b = np.triu_indices(len(target))
    columns = (basis[:, a] * basis[:, b] / units[a, b]).T
    lengths = np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)
    weights: Floats = nnls(columns / lengths, (target / units)[a, b], maxiter=50 * len(basis))[0] / lengths
    return weights


def _distances(problem: Problem, values: Values, whole: Floats, units: Floats) -> Floats:
    metrics = Point(problem.tasks, problem.metric, {**problem.fixed, **values}).metrics
    distances: Floats = np.linalg.norm((metrics - whole) / units, axis=(1, 2))
    return distances


def _is_ambiguous(parts: list[Affine]) -> bool:
    """Whether different values of the variables can give the same metrics."""
    if len(parts) == 1 and isinstance(parts[0], BasisMetric):
        basis = parts[0].basis
        return bool(np.linalg.matrix_rank(np.square(basis @ basis.T), hermitian=True) < len(basis))
    return len(parts) > 1


class _Split:
    """Minimises the regularisers over the variables that give the whole metrics, by an augmented Lagrangian.

    With singular metrics that set has no interior, which defeats solvers given it as constraints. Each
    penalised problem is an ordinary one, and its certificate bounds the cost of the cheapest split.
    """

    def __init__(self, problem: Problem, whole: Floats, units: Floats, last: Affine) -> None:
        self.problem, self.whole, self.units, self.last = problem, whole, units, last
        self.regularisers = Objective(tuple(term for term in problem.terms.values() if not term.uses_metric))
        self.losses = [term for term in problem.terms.values() if term.uses_metric]

    def cheapest(self, exact: Values, candidate: Candidate, budget: Budget) -> Values:
        """The best split found. `exact` is any split; `candidate` learns how far the best can be trusted."""
        problem = self.problem
        candidate.notes.append(f"The metrics are expressed by the {checks.listing(exact)} that cost least.")
        if any(name not in exact and name not in problem.auxiliary for name in problem.free):
            candidate.below = np.inf
            return exact
        loss, best, least = self._loss(exact), exact, -np.inf
        objective, doubt = problem.objective(exact), 0.0
        weight = max((term.weights(problem.tasks).max() for term in self.regularisers.terms), default=0.0) or 1.0
        multiplier = np.zeros_like(self.whole)
        for penalty in weight * np.array(_PENALTIES):
            if budget.spent or objective + doubt - least <= COMPLETION_SHARE * budget.allowance(objective):
                break
            shift = multiplier / (2 * penalty)
            penalised = self._penalised(penalty, self.whole - shift)
            result = budget.solve(penalised, 1e-3, "clarabel" if budget.suits_interior_point(problem) else "auto")
            if result is None or result.variables is None:
                break
            if result.lower_bound is not None:
                least = max(least, loss + result.lower_bound - penalty * np.square(shift).sum())
            residual = penalised.point(result.variables).metrics - self.whole
            multiplier += 2 * penalty * residual
            values = self._closed({name: result.variables[name] for name in exact}, residual)
            cost, mismatch = problem.objective(values), abs(self._loss(values) - loss)
            close = _distances(problem, values, self.whole, self.units).max() <= feasibility.ROUNDING
            if close and cost + mismatch < objective + doubt:
                best, objective, doubt = values, cost, mismatch
        candidate.below, candidate.above = max(objective - least, 0.0), doubt
        return best

    def _penalised(self, penalty: float, target: Floats) -> Problem:
        problem = self.problem
        assert isinstance(problem.metric, Affine)
        distance = penalty * Frobenius(problem.metric, Constant((target + target.mT) / 2))
        penalised = Problem(problem.tasks, problem.metric, self.regularisers + distance, "split")
        return penalised.fix(**{name: value for name, value in problem.fixed.items() if name in penalised.variables})

    def _closed(self, values: Values, residual: Floats) -> Values:
        """`values` with as much of the residual taken out of the last part as its cone allows."""
        if not isinstance(self.last, PSD) or not self.last.per_task:
            return values
        return {**values, **_nearest(self.last, values[self.last.name] - residual, self.units, self.problem.tasks)}

    def _loss(self, values: Values) -> float:
        point = self.problem.point(values)
        return sum(term.weighted_value(point) for term in self.losses)
