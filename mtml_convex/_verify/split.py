"""Expresses whole metrics by the variables of an affine metric, as cheaply as possible."""

import numpy as np
from scipy.optimize import nnls

from mtml_convex._verify import feasibility
from mtml_convex._verify.budget import Budget
from mtml_convex._verify.candidate import COMPLETION_SHARE, Candidate
from mtml_convex.formulations import checks
from mtml_convex.formulations.arrays import Floats, Values
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.expressions import Affine, Constant
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.tasks import Tasks
from mtml_convex.formulations.term import Objective
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.variables import PSD, BasisMetric, Variable

# The penalties of the augmented Lagrangian, round by round, relative to the regularisers' largest weight.
_PENALTIES = (1e2, 1e3, 1e4, 1e4, 1e5, 1e5, 1e6, 1e7)


def nearest(part: Affine, target: Floats, units: Floats, tasks: Tasks) -> dict[str, Floats]:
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


def mismatch(problem: Problem, values: Values, whole: Floats, units: Floats) -> Floats:
    """How far each task's metric at `values` is from the one wanted."""
    metrics = np.array(list(problem.metrics(values).values()))
    distances: Floats = np.linalg.norm((metrics - whole) / units, axis=(1, 2))
    return distances


class Split:
    """Minimises the regularisers over the variables that give the whole metrics, by an augmented Lagrangian.

    With singular metrics that set has no interior, which defeats solvers given it as constraints. Each
    penalised problem is an ordinary one, and its certificate bounds the cost of the cheapest split.
    """

    def __init__(self, problem: Problem, whole: Floats, units: Floats, last: Affine) -> None:
        self.problem, self.whole, self.units, self.last = problem, whole, units, last
        self.regularisers = Objective(
            tuple(term for term in problem.relaxation().terms.values() if not term.uses_metric)
        )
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
            cost, drift = problem.objective(values), abs(self._loss(values) - loss)
            close = mismatch(problem, values, self.whole, self.units).max() <= feasibility.ROUNDING
            if close and cost + drift < objective + doubt:
                best, objective, doubt = values, cost, drift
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
        return {**values, **nearest(self.last, values[self.last.name] - residual, self.units, self.problem.tasks)}

    def _loss(self, values: Values) -> float:
        point = self.problem.point(values)
        return sum(term.weighted_value(point) for term in self.losses)
