"""Distances of chosen pairs, which are linear in the metric."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from mtml_convex.formulations.data.distances import scatter, star_pairs
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.rounding import ROUNDING
from mtml_convex.formulations.numerics.slopes import Slopes
from mtml_convex.formulations.numerics.types import PerTask
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.offers import Minorant
from mtml_convex.formulations.terms.pairs import pair_hinges, similar_pairs


@dataclass(frozen=True, eq=False)
class Distances(Term):
    """The squared distances of some pairs of table rows, to be bounded pair by pair.

    Each pair is measured under the metric of every task that holds both its rows, or under that of `task`. A bound is
    one number, or one for each pair. The shadow prices follow the pairs, with one for each task that measures a pair.
    """

    pairs: Any
    task: Hashable = None
    #: Once bound, the rows (position of the pair, position of the task), one for each distance.
    entries: Ints | None = field(default=None, init=False, repr=False)
    uses_metric = True
    is_linear = True
    floor = 0.0

    def bind(self, tasks: Tasks) -> Self:
        pairs = checks.row_numbers("pairs", self.pairs, len(tasks.X), 2)
        if not len(pairs) or (pairs[:, 0] == pairs[:, 1]).any():
            raise ValueError(
                f"pairs must hold at least one pair, each of two different rows; got {pairs.tolist()[:6]}."
            )
        if self.task is None:
            held = np.column_stack([np.isin(pairs, task.rows).all(axis=1) for task in tasks])
        elif self.task in tasks.names:
            held = np.tile(np.arange(len(tasks)) == tasks.index(self.task), (len(pairs), 1))
        else:
            raise ValueError(f"task must be one of {checks.listing(tasks.names)}; got {self.task!r}.")
        for pair in pairs[~held.any(axis=1)]:
            owners = (checks.listing(task.name for task in tasks if row in task.rows) or "none" for row in pair)
            raise ValueError(
                f"The pair {pair.tolist()} lies in no task, so no metric measures it: its rows belong to "
                f"{' and to '.join(owners)}. Name the task whose metric is meant, as in Distances(pairs, task=...)."
            )
        return self._with(pairs=pairs, entries=np.argwhere(held))

    def weights(self, tasks: Tasks) -> Floats:
        """One for each distance."""
        return self._prices * np.full(1 if self.entries is None else len(self.entries), float(self.weight))

    def bounds_from(self, given: PerTask, tasks: Tasks) -> Floats:
        numbers = checks.finite_array(f"The bound on {self.name!r}", given)
        if numbers.shape not in ((), (len(self.pairs),)):
            raise ValueError(
                f"The bound on {self.name!r} must be one number, or one for each of {len(self.pairs)} pairs; "
                f"got {numbers.size}."
            )
        return (np.zeros(len(self.pairs)) + numbers)[np.asarray(self.entries)[:, 0]]

    def _part_names(self, tasks: Tasks) -> list[str]:
        pair, task = np.asarray(self.entries).T
        return [f"rows {i} and {j}, task {tasks.names[t]}" for (i, j), t in zip(self.pairs[pair], task, strict=True)]

    def by_task(self, tasks: Tasks) -> Iterator[tuple[int, Ints, Floats]]:
        """Each task that measures some pairs: its position, the places of its distances, and the differences."""
        pair, task = np.asarray(self.entries).T
        for index in np.unique(task).tolist():
            first, second = self.pairs[pair[task == index]].T
            yield index, np.flatnonzero(task == index), tasks.X[first] - tasks.X[second]

    def value(self, point: Point) -> Floats:
        if not point.metric.has_matrix:
            raise UnsupportedError("Distances needs a metric that is a matrix; got a neural one. Use Tasks.from_pairs.")
        found = np.empty(len(np.asarray(self.entries)))
        for index, places, z in self.by_task(point.tasks):
            found[places] = np.vecdot(z @ point.metric.matrix(point.values, point.tasks, index), z)
        return found

    def weighted_gradient(self, point: Point) -> Slopes:
        return point.affine.adjoint(self._slopes(point.tasks))

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        return Minorant.linear(point.affine, self._slopes(point.tasks, ROUNDING), point.tasks)

    def _slopes(self, tasks: Tasks, rounding: float = 0.0) -> Floats:
        """Prices of both signs may cancel, so the allowance for rounding follows their sizes."""
        weights, slopes = self.weights(tasks), np.zeros((len(tasks), tasks.n_features, tasks.n_features))
        for index, places, z in self.by_task(tasks):
            errors = rounding * tasks.n_features * (np.abs(weights[places]) @ np.square(z))
            slopes[index] = (z.T * weights[places]) @ z - np.diag(errors)
        return slopes

    def _measured_pairs(self, tasks: Tasks, index: int) -> tuple[Floats, Floats]:
        pair, task = np.asarray(self.entries).T
        first, second = self.pairs[pair[task == index]].T
        return tasks.X[first], tasks.X[second]

    def weighted_latex(self, summed: bool = True) -> str:
        pairs = [f"({i}, {j})" for i, j in np.reshape(self.pairs, (-1, 2)).tolist()]
        listed = r"(i, j) \in \{" + ", ".join(pairs if len(pairs) <= 3 else [*pairs[:2], r"\dots"]) + r"\}"
        listed += "" if self.task is None else rf",\, t = {latex.text(str(self.task))}"
        own = super().weighted_latex()
        return rf"\sum_{{{listed}}} {own}" if summed else rf"{own} \big|_{{{listed}}}"

    def latex(self) -> str:
        return "d_t(i, j)"


@dataclass(frozen=True, eq=False)
class SimilarDistances(Term):
    """The sum of the squared distances of a task's similar pairs."""

    uses_metric = True
    is_linear = True
    floor = 0.0

    @property
    def per_task(self) -> bool:
        return True

    def costs(self, tasks: Tasks) -> Floats:
        """For each task, the C with ⟨C, M⟩ the term."""
        if (known := _COSTS.get(tasks)) is None:
            listed = (pair_hinges(task, None, 0, 1.0, 0.0, 0.0) for task in tasks)
            similar = (hinges.join(chunk for chunk, _ in similar_pairs(hinges)) for hinges in listed)
            known = _COSTS[tasks] = np.array(
                [
                    scatter(tasks.centred(t), own.pairs[:, 0], own.pairs[:, 1], own.masses)
                    for t, own in enumerate(similar)
                ]
            )
        return known

    def _measured_pairs(self, tasks: Tasks, index: int) -> tuple[Floats, Floats]:
        return star_pairs(tasks.X[tasks.members[index].rows])

    def value(self, point: Point) -> Floats:
        return (self.costs(point.tasks) * point.metrics).sum(axis=(1, 2))

    def weighted_gradient(self, point: Point) -> Slopes:
        return point.pull_back(self.weights(point.tasks)[:, None, None] * self.costs(point.tasks))

    def latex(self) -> str:
        return r"\sum_{(i, j) \in S_t} d_t(i, j)"


_COSTS: WeakKeyDictionary[Tasks, Floats] = WeakKeyDictionary()
