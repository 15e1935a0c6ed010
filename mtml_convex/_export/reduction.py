"""The working set of a reduced export: the comparisons that may be active near an approximate solution."""

from collections.abc import Mapping

import numpy as np

from mtml_convex._solve import solve
from mtml_convex.formulations import Point
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.spanned import check_formable
from mtml_convex.formulations.numerics.shapes import HINGE
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.core.working_set import Band
from mtml_convex.solvers.exact.working_set import Selection, WorkingSet, reducible_sets

#: How near to zero a comparison's residual must be for it to be kept; a triplet's margin is 1.
_REACH = 0.25
_BYTES_PER_ENTRY = 40


def choose_working_set(problem: Program, near: object, may_sum: bool) -> WorkingSet:
    """Drop the comparisons that are clearly met at `near`. With `may_sum`, sum each task's clearly violated ones."""
    sets = list(reducible_sets(problem))
    if not sets:
        raise UnsupportedError(
            f"A working set leaves out comparisons of a hinge loss, and {problem.name!r} has none. Export it whole, "
            "or sample its pairs."
        )
    point = _point(problem, near)
    chosen = {}
    for of_task in sets:
        reference = of_task.reference(point) if may_sum else None
        band = Band(HINGE, -_REACH, np.inf if reference is None else _REACH)
        comparisons, distances = of_task.at(point)
        scanned = comparisons.scan(distances, band.low)
        kept = (chunk.triples[band.partition(residuals).is_listed] for chunk, residuals in scanned)
        chosen[of_task.key] = Selection(np.concatenate([np.empty((0, 3), dtype=np.int64), *kept]), reference)
    return chosen


def _point(problem: Program, near: object) -> Point:
    near = solve(problem.declared) if near is True else near
    values = near.variables if isinstance(near, Result) else near
    if not isinstance(values, Mapping):
        raise TypeError(f"working_set must be True, False, a Result with variables, or a dict of them; got {near!r}.")
    check_formable(values, "Choosing a working set", _BYTES_PER_ENTRY)
    return problem.point(problem.lifted(values))
