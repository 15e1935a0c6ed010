"""Subgradients of a whole objective. The mean of the losses' subgradients tends to their best multipliers."""

import numpy as np

from mtml_convex.formulations.atoms.comparisons import ComparisonSum, HingeMultipliers
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values
from mtml_convex.formulations.numerics.gradients import Gradients, add_gradients
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.classic.comparison_list import hinge_losses
from mtml_convex.solvers.core.quadratic_form import QuadraticForm

_MERGE_AT = 1 << 22
_FORGOTTEN = 1e-7


class Subgradients:
    """Gives a subgradient at any feasible point, and remembers which comparisons were violated how often."""

    def __init__(self, problem: Program) -> None:
        self._problem = problem
        self._primary = problem.primary
        terms = problem.varying_terms
        self._form = QuadraticForm(problem, terms)
        self._violations = {name: _Violations(term, problem) for name, term in hinge_losses(problem).items()}
        self._others = {n: term for n, term in terms.items() if n not in self._violations and n not in self._form.terms}

    def at(self, values: Values, share: float) -> Gradients:
        """A subgradient at `values`. It enters the running mean of the multipliers with the weight `share`."""
        fixed = self._problem.fixed_point
        point = fixed.moved(values)
        total = add_gradients(
            self._form.unstack(self._form.evaluate(self._form.stack(values))[1]),
            *(point.pull_back(violations.gradients(point, share)) for violations in self._violations.values()),
            *(term.affine_minorant(point, None, fixed).gradients for term in self._others.values()),
        )
        return {name: total.get(name, np.zeros_like(values[name])) for name in self._primary}

    def multipliers(self) -> dict[str, HingeMultipliers]:
        """The hinge losses' mean multipliers. For the other terms the certificate uses their tangents."""
        return {name: violations.multipliers() for name, violations in self._violations.items()}


class _Violations:
    """One hinge loss, with the running mean of how often each comparison is violated."""

    def __init__(self, term: ComparisonSum, problem: Program) -> None:
        self._tasks = tasks = problem.tasks
        self._weights = term.weights(tasks)
        self._sets = [term.sets[index] for index in range(len(tasks))]
        self._pulls = np.array([term.pull_matrix(tasks, index) for index in range(len(tasks))])
        # Later steps get larger weights, whose sum is `_total`, so that the earlier ones need no rescaling.
        self._seen: list[list[tuple[Ints, Floats]]] = [[(np.empty(0, np.int64), np.empty(0))] for _ in tasks]
        self._total = 0.0
        self._pending = 0

    def gradients(self, point: Point, share: float) -> Floats:
        mass = self._total * share / (1 - share) if self._total else 1.0
        self._total += mass
        gradients = self._pulls.copy()
        for index, comparisons in enumerate(self._sets):
            for violated, _ in comparisons.scan(point.distances(index)):
                gradients[index] += violated.minorant(self._tasks.centred(index), np.ones(violated.count)).gradient
                self._seen[index].append((comparisons.keys(violated.triples), mass * violated.masses))
                self._pending += violated.count
        if self._pending > _MERGE_AT:
            self._merge()
        return self._weights[:, None, None] * gradients

    def multipliers(self) -> HingeMultipliers:
        self._merge()
        task = []
        rows = []
        values = []
        for index, (comparisons, [(keys, masses)]) in enumerate(zip(self._sets, self._seen, strict=True)):
            task.append(np.full(len(keys), index))
            rows.append(
                self._tasks.members[index].rows[np.column_stack(np.unravel_index(keys, (comparisons.size,) * 3))]
            )
            values.append(masses * (self._weights[index] * comparisons.weight / (self._total or 1.0)))
        return HingeMultipliers(np.concatenate(task), np.concatenate(rows), np.concatenate(values))

    def _merge(self) -> None:
        for seen in self._seen:
            keys, masses = (np.concatenate(part) for part in zip(*seen, strict=True))
            keys, place = np.unique(keys, return_inverse=True)
            masses = np.bincount(place, masses, len(keys)).astype(np.float64)
            kept = masses > _FORGOTTEN * self._total
            seen[:] = [(keys[kept], masses[kept])]
        self._pending = 0
