"""Subgradients of a whole objective. The mean of the losses' subgradients tends to their best multipliers."""

from typing import Any

import numpy as np

from mtml_convex.formulations.data.distances import scatter
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.loss import HingeLoss
from mtml_convex.solvers.certificate.losses import is_loss, loss_minorant
from mtml_convex.solvers.certificate.minorants import minorant
from mtml_convex.solvers.core.gradients import Slopes, add_slopes, is_smooth
from mtml_convex.solvers.core.multipliers import HingeMultipliers
from mtml_convex.solvers.core.proximal import proximal
from mtml_convex.solvers.core.quadratic_form import QuadraticForm
from mtml_convex.solvers.core.structure import primary_variables, varying_terms

_MERGE_AT = 1 << 22
_FORGOTTEN = 1e-7


class Subgradients:
    """Gives a subgradient at any feasible point, and remembers which hinges were violated how often."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._primary = problem, primary_variables(problem)
        terms = varying_terms(problem)
        self._form = QuadraticForm(problem, terms)
        losses = {name: term for name, term in terms.items() if is_loss(term) and not term.variables}
        self._hinges = {n: _Violations(term, problem) for n, term in losses.items() if isinstance(term, HingeLoss)}
        self._smooth = {name: term for name, term in losses.items() if name not in self._hinges}
        self._others = {n: term for n, term in terms.items() if n not in losses and n not in self._form.terms}

    @property
    def obstacles(self) -> list[str]:
        return [
            f"the term {name!r} ({type(term).__name__}) has neither"
            for name, term in self._others.items()
            if not (is_smooth(term) or proximal(term, self._problem))
        ]

    def at(self, values: Values, share: float) -> Slopes:
        """A subgradient, which takes this share of the running mean."""
        point = self._point(values)
        total = self._form.unstack(self._form.evaluate(self._form.stack(values))[1])
        in_metrics = [violations.slopes(point, share) for violations in self._hinges.values()]
        in_metrics += [loss_minorant(term, point, None).slopes for term in self._smooth.values()]
        if in_metrics:
            total = add_slopes(total, point.pull_back(np.sum(in_metrics, axis=0)))
        for term in self._others.values():
            total = add_slopes(total, minorant(term, self._problem, point, None).slopes)
        return {name: total.get(name, np.zeros_like(values[name])) for name in self._primary}

    def multipliers(self, values: Values) -> dict[str, Any]:
        """The hinges' mean multipliers, and the smooth losses' at `values`."""
        smooth = dict.fromkeys(self._smooth, np.array(self._point(values).metrics))
        return smooth | {name: violations.multipliers() for name, violations in self._hinges.items()}

    def _point(self, values: Values) -> Point:
        return Point(self._problem.tasks, self._problem.metric, {**self._problem.fixed, **values})


class _Violations:
    """One hinge loss, with the running mean of each hinge's being violated."""

    def __init__(self, term: HingeLoss, problem: Problem) -> None:
        self._tasks = tasks = problem.tasks
        self._weights = term.weights(tasks)
        self._sets = [term.hinges(tasks, index) for index in range(len(tasks))]
        self._pulls = np.array([term.pull_matrix(tasks, index) for index in range(len(tasks))])
        # Each step's keys carry a mass, and `_total` is the mass of all steps, so old ones need no rescaling.
        self._seen: list[list[tuple[Ints, Floats]]] = [[(np.empty(0, np.int64), np.empty(0))] for _ in tasks]
        self._total, self._pending = 0.0, 0

    def slopes(self, point: Point, share: float) -> Floats:
        mass = self._total * share / (1 - share) if self._total else 1.0
        self._total += mass
        slopes = self._pulls.copy()
        for index, hinges in enumerate(self._sets):
            for violated, _ in hinges.scan(point.distances(index)):
                i, j, l = violated.triples.T
                signs = np.repeat([hinges.weight, -hinges.weight], len(i))
                slopes[index] += scatter(self._tasks.centred(index), np.tile(i, 2), np.concatenate([j, l]), signs)
                self._seen[index].append((hinges.keys(violated.triples), np.full(len(i), mass)))
                self._pending += len(i)
        if self._pending > _MERGE_AT:
            self._merge()
        return self._weights[:, None, None] * slopes

    def multipliers(self) -> HingeMultipliers:
        self._merge()
        task, rows, values = [], [], []
        for index, (hinges, [(keys, masses)]) in enumerate(zip(self._sets, self._seen, strict=True)):
            task.append(np.full(len(keys), index))
            rows.append(self._tasks.members[index].rows[np.column_stack(np.unravel_index(keys, (hinges.size,) * 3))])
            values.append(masses * (self._weights[index] * hinges.weight / (self._total or 1.0)))
        return HingeMultipliers(np.concatenate(task), np.concatenate(rows), np.concatenate(values))

    def _merge(self) -> None:
        for seen in self._seen:
            keys, masses = (np.concatenate(part) for part in zip(*seen, strict=True))
            keys, place = np.unique(keys, return_inverse=True)
            masses = np.bincount(place, masses, len(keys)).astype(np.float64)
            kept = masses > _FORGOTTEN * self._total
            seen[:] = [(keys[kept], masses[kept])]
        self._pending = 0
