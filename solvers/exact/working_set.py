"""Which hinges a reduced model holds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from mtml_convex.formulations.data.distances import Distances, scatter
from mtml_convex.formulations.data.hinges import Hinges, ListedHinges
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.loss import HingeLoss
from mtml_convex.solvers.core.multipliers import HingeMultipliers


@dataclass(frozen=True, eq=False)
class Selection:
    """Some of one task's hinges, as positions in its rows.

    Of the others, those violated under the metric `reference` count as one hinge on their summed residuals,
    and the rest are dropped. Both can only lower the loss, so the reduced optimum is a lower bound.
    """

    triples: Ints
    reference: Floats | None = None

    def holds(self, chunk: ListedHinges) -> Bools:
        return np.isin(chunk.keys(chunk.triples), chunk.keys(self.triples))

    def listed(self, hinges: Hinges) -> ListedHinges:
        if isinstance(hinges, ListedHinges):  # it may hold a triple twice, with different offsets
            return hinges.take(self.holds(hinges))
        triples = np.unique(self.triples, axis=0)
        offsets, counts = hinges.look_up(triples)
        return hinges.subset(triples, offsets).take(counts > 0)

    def violated_outside(self, hinges: Hinges, distances: Distances) -> Iterator[ListedHinges]:
        for chunk, _ in hinges.scan(distances):
            yield chunk.take(~self.holds(chunk))

    def folded(self, hinges: Hinges, rows: Floats) -> tuple[float, Floats, float] | None:
        """The summed residual of the folded hinges: its constant, and its slopes in the metric and threshold."""
        if self.reference is None:
            return None
        count, constant, slope, signs = 0, 0.0, np.zeros_like(self.reference), 0.0
        for chunk in self.violated_outside(hinges, Distances.under(rows, self.reference)):
            i, j, l = chunk.triples.T
            slope += scatter(rows, i, j) - scatter(rows, i, l)
            count, constant, signs = count + chunk.count, constant + chunk.offsets.sum(), signs + chunk.signs.sum()
        return (float(constant), slope, -float(signs)) if count else None


#: By term name and task position. A hinge set that is left out is held whole.
WorkingSet: TypeAlias = Mapping[tuple[str, int], Selection]


def hinge_sets(problem: Problem) -> Iterator[tuple[tuple[str, int], HingeLoss, Hinges]]:
    """Every set of hinges that has some weight."""
    for name, term in problem.terms.items():
        if isinstance(term, HingeLoss):
            for index in np.flatnonzero(term.weights(problem.tasks)).tolist():
                hinges = term.hinges(problem.tasks, index)
                if hinges.weight > 0 and hinges.count:
                    yield (name, index), term, hinges


def as_working_set(problem: Problem, given: Mapping[Any, Any] | None) -> WorkingSet:
    """A working set, or the one that the `HingeMultipliers` among some multipliers list."""
    chosen = {key: entry for key, entry in (given or {}).items() if isinstance(entry, Selection)}
    for name, entry in (given or {}).items():
        if not isinstance(entry, HingeMultipliers):
            continue
        if name not in problem.terms:
            raise ValueError(f"A working set must name terms of this problem; got {name!r}.")
        for index, task in enumerate(problem.tasks):
            rows = np.reshape(entry.rows, (-1, 3))[np.asarray(entry.task) == index]
            if not np.isin(rows, task.rows).all():
                raise ValueError(f"The working set of {name!r} lists rows that task {task.name!r} does not have.")
            reference = None if entry.reference is None else entry.reference[index]
            chosen[name, index] = Selection(task.local(rows), reference)
    return chosen
