"""The working set of constraint generation: which comparisons of a hinge loss a reduced model holds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from mtml_convex.formulations.atoms.comparisons import ComparisonSum, HingeMultipliers, comparison_sums
from mtml_convex.formulations.data.comparison_sets import Comparisons, ListedComparisons
from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.core.multipliers import Multipliers


class SummedResidual(NamedTuple):
    """constant + ⟨gradient, metric⟩ + in_threshold · threshold."""

    constant: float
    gradient: Floats
    in_threshold: float


@dataclass(frozen=True, eq=False)
class Selection:
    """Some of one task's comparisons, as positions in its rows.

    Of the others, those violated under the metric `reference` count as one hinge on their summed residuals,
    and the rest are dropped. Both can only lower the loss, so the reduced optimum is a lower bound.
    """

    triples: Ints
    reference: Floats | None = None

    def holds(self, chunk: ListedComparisons) -> Bools:
        return np.isin(chunk.keys(chunk.triples), chunk.keys(self.triples))

    def listed(self, comparisons: Comparisons) -> ListedComparisons:
        if isinstance(comparisons, ListedComparisons):  # it may hold a triple twice, with different offsets
            return comparisons.take(self.holds(comparisons))
        listed = comparisons.look_up(np.unique(self.triples, axis=0))
        return listed.take(listed.masses > 0)

    def violated_outside(
        self, comparisons: Comparisons, distances: Distances
    ) -> Iterator[tuple[ListedComparisons, Floats]]:
        """As `Comparisons.scan`, for those that are not listed."""
        for chunk, residuals in comparisons.scan(distances):
            is_outside = ~self.holds(chunk)
            yield chunk.take(is_outside), residuals[is_outside]

    def summed(self, comparisons: Comparisons, rows: Floats) -> SummedResidual | None:
        """The residual of the comparisons that count as one, if there are any."""
        if self.reference is None:
            return None
        count = 0
        constant = in_threshold = 0.0
        gradient = np.zeros_like(self.reference)
        for chunk, _ in self.violated_outside(comparisons, Distances.under(rows, self.reference)):
            minorant = replace(chunk, weight=1.0).minorant(rows, np.ones(chunk.count))
            count += chunk.count
            constant += minorant.constant
            gradient += minorant.gradient
            in_threshold -= float(chunk.masses @ chunk.signs)
        return SummedResidual(constant, gradient, in_threshold) if count else None


#: By the atom's name and the task's position. A set that is left out is held whole.
WorkingSet: TypeAlias = Mapping[tuple[str, int], Selection]


class TaskComparisons(NamedTuple):
    """One task's comparisons under a plain hinge. Only those can be dropped or summed."""

    atom: ComparisonSum
    task: int

    @property
    def key(self) -> tuple[str, int]:
        return self.atom.name, self.task

    @property
    def comparisons(self) -> Comparisons:
        return self.atom.sets[self.task]

    def at(self, point: Point) -> tuple[Comparisons, Distances]:
        """The comparisons with their threshold at its value, and the distances that they compare."""
        return self.atom.comparisons_at(point, self.task), self.atom.distances(point, self.task)

    def residuals(self, chunk: ListedComparisons, point: Point) -> Floats:
        comparisons, distances = self.at(point)
        return comparisons.look_up(chunk.triples).residuals(distances)

    def reference(self, point: Point) -> Floats | None:
        """The task's metric, if one matrix alone says which comparisons are violated."""
        if self.atom.threshold is not None or point.metric.is_local:
            return None
        return np.array(point.metrics[self.task])


def reducible_sets(problem: Program) -> Iterator[TaskComparisons]:
    """Those of the objective that have some weight."""
    for atom in comparison_sums(problem.terms).values():
        for index in np.flatnonzero(atom.weights(problem.tasks)).tolist() if atom.has_plain_hinges else ():
            if atom.sets[index].weight > 0 and atom.sets[index].count:
                yield TaskComparisons(atom, index)


def as_working_set(problem: Program, given: WorkingSet | Multipliers | None) -> WorkingSet:
    """A working set, or the one that the `HingeMultipliers` among some multipliers list."""
    chosen = {
        key: entry for key, entry in (given or {}).items() if isinstance(key, tuple) and isinstance(entry, Selection)
    }
    for name, entry in (given or {}).items():
        if not isinstance(entry, HingeMultipliers):
            continue
        if not isinstance(name, str) or name not in problem.terms:
            raise ValueError(f"A working set must name terms of this problem; got {name!r}.")
        for index, task in enumerate(problem.tasks):
            rows = np.reshape(entry.rows, (-1, 3))[np.asarray(entry.task) == index]
            if not np.isin(rows, task.rows).all():
                raise ValueError(f"The working set of {name!r} lists rows that task {task.name!r} does not have.")
            reference = None if entry.reference is None or problem.metric.is_local else entry.reference[index]
            chosen[name, index] = Selection(task.local(rows), reference)
    return chosen
