"""Distances of chosen pairs, which are linear in the metric."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from mtml_convex.formulations.atoms.comparisons import similar_pairs
from mtml_convex.formulations.atoms.linear import Entries
from mtml_convex.formulations.data.comparison_sets import ListedComparisons
from mtml_convex.formulations.data.distances import scatter
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.pair_measures import in_no_task
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.vectors import Vector, sqdist
from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.types import PerTask
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.pairs import pair_comparisons
from mtml_convex.formulations.terms.sums import Sum
from mtml_convex.formulations.weight import numbers_for


@dataclass(frozen=True, eq=False)
class Distances(Term):
    """The squared distances of some pairs of table rows, to be bounded pair by pair.

    A bound is one number, or one for each pair. The shadow prices follow the pairs, with one for each task that
    measures a pair.

    Args:
        pairs: Two table rows for each pair.
        task: The task whose metric measures all pairs. By default each pair is measured under the metric of every task
            that holds both its rows.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> tasks = mc.Tasks.from_arrays([[0.0], [1.0], [2.0]], [0, 0, 1])
        >>> M = F.PSD("M")
        >>> problem = F.Problem(tasks, M, F.Trace(M), constraints=[F.Distances([(0, 2)]) >= 1])
        >>> round(mc.solve(problem).objective, 2)
        0.25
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
            raise ValueError(
                f"{in_no_task(tasks, pair.tolist())} Name the task whose metric is meant, as in "
                "Distances(pairs, task=...)."
            )
        return self._with(pairs=pairs, entries=np.argwhere(held))

    @property
    def is_vector(self) -> bool:
        return True

    def size(self, tasks: Tasks) -> int:
        return 1 if self.entries is None else len(self.entries)

    def bounds_from(self, given: PerTask, tasks: Tasks, unbounded: float) -> Floats:
        bounds = numbers_for(f"The bound on {self.name!r}", given, len(self.pairs), "pairs", unbounded)
        return bounds[np.asarray(self.entries)[:, 0]]

    def lower(self, tasks: Tasks) -> list[Term]:
        pair, task = np.asarray(self.entries).T
        return [Entries(sqdist(self.pairs[pair, 0], self.pairs[pair, 1], task=[tasks.names[index] for index in task]))]

    def part_names(self, tasks: Tasks) -> list[str]:
        pair, task = np.asarray(self.entries).T
        return [f"rows {i} and {j}, task {tasks.names[t]}" for (i, j), t in zip(self.pairs[pair], task, strict=True)]

    def by_task(self, tasks: Tasks) -> Iterator[tuple[int, Ints, Floats]]:
        """Each task that measures some pairs: its position, the places of its distances, and the differences."""
        pair, task = np.asarray(self.entries).T
        for index in np.unique(task).tolist():
            first, second = self.pairs[pair[task == index]].T
            yield index, np.flatnonzero(task == index), tasks.X[first] - tasks.X[second]

    def value(self, point: Point) -> Floats:
        if point.metric.is_local:
            return point[self.lower(point.tasks)[0].arguments[0]]
        if not point.metric.has_matrix:
            raise UnsupportedError("Distances needs a metric that is a matrix; got a neural one. Use Tasks.from_pairs.")
        distances = np.empty(self.size(point.tasks))
        for index, places, z in self.by_task(point.tasks):
            distances[places] = np.vecdot(z @ point.metric.matrix(point.values, point.tasks, index), z)
        return distances

    def weighted_latex(self, summed: bool = True) -> str:
        pairs = [f"({i}, {j})" for i, j in np.reshape(self.pairs, (-1, 2)).tolist()]
        listed = r"(i, j) \in \{" + ", ".join(pairs if len(pairs) <= 3 else [*pairs[:2], r"\dots"]) + r"\}"
        listed += "" if self.task is None else rf",\, t = {latex.text(str(self.task))}"
        summand = super().weighted_latex()
        return rf"\sum_{{{listed}}} {summand}" if summed else rf"{summand} \big|_{{{listed}}}"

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
            listed = (pair_comparisons(task, None, 0, 1.0, 0.0, 0.0) for task in tasks)
            similar = (pairs.join(chunk for chunk, _ in similar_pairs(pairs)) for pairs in listed)
            known = _COSTS[tasks] = np.array(
                [
                    scatter(tasks.centred(t), of_task.pairs[:, 0], of_task.pairs[:, 1], of_task.masses)
                    for t, of_task in enumerate(similar)
                ]
            )
        return known

    def value(self, point: Point) -> Floats:
        by_task = enumerate(self._pairs(point.tasks))
        return np.array([one.masses @ point.distances(t).unordered().pairs(*one.pairs.T) for t, one in by_task])

    def lower(self, tasks: Tasks) -> list[Term]:
        lists = self._pairs(tasks)
        first, second = np.vstack([task.rows[listed.pairs] for task, listed in zip(tasks, lists, strict=True)]).T
        if not len(first):
            return [Entries(Vector(np.zeros(len(tasks))), per_task=True)]
        names = [name for name, listed in zip(tasks.names, lists, strict=True) for _ in range(listed.count)]
        both_ways = sqdist(first, second, task=names) + sqdist(second, first, task=names)
        return [Sum(both_ways, weights=np.concatenate([listed.masses for listed in lists]) / 2)]

    def _pairs(self, tasks: Tasks) -> list[ListedComparisons]:
        sets = (pair_comparisons(task, None, 0, 1.0, 0.0, 0.0) for task in tasks)
        return [pairs.join(chunk for chunk, _ in similar_pairs(pairs)) for pairs in sets]

    def latex(self) -> str:
        return r"\sum_{(i, j) \in S_t} d_t(i, j)"


_COSTS: WeakKeyDictionary[Tasks, Floats] = WeakKeyDictionary()
