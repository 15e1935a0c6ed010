"""Rotation to the principal axes of the rows, for nearly collinear columns.

The solution is rotated back, and `rounding_search` rounds it to floats. It is then judged again on the axes,
where its objective and its constraints can be computed without cancellation.
"""

from dataclasses import dataclass, replace
from typing import cast

from mtml_convex.formulations.numerics.arrays import Values
from mtml_convex.formulations.program import Program, Rotated, on_principal_axes
from mtml_convex.solvers.certificate.bound import unbounded_because
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.core.solution import AnySolution, Status
from mtml_convex.solvers.reductions.reduction import PrimalDual, Reduced, Reduction, Solver, matrices_through
from mtml_convex.solvers.reductions.rounding_search import Rounded, RoundingSearch

_ROTATED = "Some columns nearly depend on others, so this was solved and evaluated on the rows' principal axes."
_TOO_FINE = (
    "The best metric needs more digits than float64 has. Replace one of those columns by what tells it from the "
    "others, such as an end time by a duration."
)


class RotateToPrincipalAxes(Reduction):
    """For a program that is the same in every orthonormal basis, on a small table with nearly collinear columns."""

    is_change_of_basis = True

    def accepts(self, program: Program) -> bool:
        return on_principal_axes(program) is not None and not unbounded_because(program.declared)

    def apply(self, program: Program) -> Reduced:
        rotated = cast(Rotated, on_principal_axes(program))
        return _OnAxes(program, rotated.program, rotated)


@dataclass(frozen=True, eq=False)
class _OnAxes(Reduced):
    rotated: Rotated

    tolerance_share = 0.7
    # The rotation hides a column that is constant among some of the pairs, which a bound with no ridge may depend on.
    may_lose_accuracy = True

    def restrict(self, point: PrimalDual) -> PrimalDual:
        return matrices_through(self.original, point, self.rotated.rotation.axes.enter)

    def invert(self, point: PrimalDual) -> PrimalDual:
        return matrices_through(self.original, point, self.rotated.rotation.axes.leave)

    def invert_result(self, result: AnySolution, options: Options) -> AnySolution | None:
        if not result.variables:
            return None
        search = RoundingSearch(self.rotated, options, result.lower_bound)
        search.round_entries(result.variables, is_hopeful=result.status is Status.OPTIMAL)
        return self._reported(result, search, options)

    def refined(
        self, result: AnySolution, inverted: AnySolution, solver: Solver[AnySolution], options: Options
    ) -> AnySolution:
        if result.status is not Status.OPTIMAL or inverted.status is not Status.INACCURATE:
            return inverted
        best = Rounded(cast(float, inverted.objective), cast(Values, inverted.variables), inverted.terms or {})
        search = RoundingSearch(self.rotated, options, result.lower_bound, best)
        sharper = search.search_lattice(result, solver)
        refined = self._reported(sharper, search, options) or inverted
        return replace(refined, status=Status.INTERRUPTED) if self.original.context.interrupt.made else refined

    def _reported(self, result: AnySolution, search: RoundingSearch, options: Options) -> AnySolution | None:
        if search.best is None:
            return None
        multipliers = self.invert(PrimalDual(None, result.multipliers)).multipliers
        inverted = self.reported(result, PrimalDual(search.best.values, multipliers), search.best.terms, options)
        is_lost = result.status is Status.OPTIMAL and inverted.status is not Status.OPTIMAL
        notes = (_ROTATED, _TOO_FINE) if is_lost else (_ROTATED,)
        return replace(inverted, notes=(*result.notes, *notes))
