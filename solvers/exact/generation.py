"""Constraint generation (a cutting-plane method): which comparisons of a hinge loss each reduced model lists.

1. List the comparisons whose residual is near zero at the best point, and sum the other violated ones into one.
2. Solve the reduced model. If its answer shows no comparison to be misjudged, that solves the whole problem.
3. Otherwise list the misjudged ones that are nearest to zero at the best point, and go back to 2.

This is the rule of `solvers.core.working_set`, on comparisons that are scanned a chunk at a time.
"""

from collections.abc import Iterator

import numpy as np

from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Ints
from mtml_convex.formulations.numerics.shapes import HINGE
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.core.working_set import clearances, nearest_triples, tangents_at
from mtml_convex.solvers.exact.working_set import Selection, TaskComparisons, WorkingSet, reducible_sets

#: An iteration adds this many comparisons per entry of the metric. At an optimum about one per entry is active.
_PER_ENTRY = 8
#: A set of at most this many batches is quicker solved whole.
_WHOLE = 4
#: A comparison whose residual is this near to zero counts as active.
_ACTIVE = 1e-3


def default_batch(problem: Program, least: int) -> int:
    d = problem.tasks.n_features
    return max(least, _PER_ENTRY * d * (d + 1) // 2)


def empty_working_set(problem: Program, batch: int) -> dict[tuple[str, int], Selection]:
    """No comparisons yet, for each set that is large enough to be worth reducing."""
    nothing = Selection(np.empty((0, 3), dtype=np.int64))
    return {one.key: nothing for one in reducible_sets(problem) if one.comparisons.count > _WHOLE * batch}


def first_working_set(problem: Program, batch: int, start: Point) -> WorkingSet:
    chosen = empty_working_set(problem, batch)
    for of_task in _reduced_sets(problem, chosen):
        comparisons, distances = of_task.at(start)
        scanned = comparisons.scan(distances, above=-1.0)
        triples = nearest_triples(
            ((chunk.triples, clearances(HINGE, residuals)) for chunk, residuals in scanned), batch
        )
        chosen[of_task.key] = Selection(triples, of_task.reference(start))
    return chosen


def grown(problem: Program, working_set: WorkingSet, batch: int, answer: Point, best: Point) -> WorkingSet | None:
    """The next working set after the reduced model gave `answer`; None if no comparison was misjudged."""
    chosen = {}
    added = 0
    for of_task in _reduced_sets(problem, working_set):
        selection = working_set[of_task.key]
        at_best, distances = of_task.at(best)
        misjudged = _misjudged(of_task, selection, answer)
        with_residuals = ((triples, at_best.look_up(triples).residuals(distances)) for triples in misjudged)
        more = nearest_triples(
            ((triples, clearances(HINGE, residuals)) for triples, residuals in with_residuals), batch
        )
        chosen[of_task.key] = Selection(np.concatenate([selection.triples, more]), of_task.reference(best))
        added += len(more)
    return chosen if added else None


def pruned(problem: Program, working_set: WorkingSet, batch: int, answer: Point, best: Point) -> WorkingSet:
    """Without the comparisons that are clearly on the same side at both points."""
    chosen = dict(working_set)
    for of_task in _reduced_sets(problem, working_set):
        selection = working_set[of_task.key]
        listed = selection.listed(of_task.comparisons)
        at_answer = of_task.residuals(listed, answer)
        at_best = of_task.residuals(listed, best)
        clearance = np.minimum(clearances(HINGE, at_answer), clearances(HINGE, at_best))
        clearance[tangents_at(HINGE, at_best).misjudged(at_answer)] = 0.0
        if selection.reference is None:  # what is violated cannot be summed
            clearance[at_answer > 0] = 0.0
        kept = nearest_triples([(listed.triples, clearance)], int((clearance <= _ACTIVE).sum()) + batch // 2)
        chosen[of_task.key] = Selection(kept, selection.reference)
    return chosen


def _reduced_sets(problem: Program, working_set: WorkingSet) -> list[TaskComparisons]:
    return [of_task for of_task in reducible_sets(problem) if of_task.key in working_set]


def _misjudged(of_task: TaskComparisons, chosen: Selection, answer: Point) -> Iterator[Ints]:
    """The triples that were dropped but are violated, and then those that were summed but are not."""
    comparisons, now = of_task.at(answer)
    if chosen.reference is None:
        yield from (chunk.triples for chunk, _ in chosen.violated_outside(comparisons, now))
        return
    before = Distances.under(answer.tasks.centred(of_task.task), chosen.reference)
    for chunk, residuals in chosen.violated_outside(comparisons, now):
        yield chunk.triples[tangents_at(HINGE, chunk.residuals(before)).misjudged(residuals)]
    for chunk, residuals in chosen.violated_outside(comparisons, before):
        yield chunk.triples[tangents_at(HINGE, residuals).misjudged(chunk.residuals(now))]
