"""Repairs a solver's multipliers by the certificate's method, with the checker as the judge of each dual point.

A strongly convex term absorbs the part of a variable's gradient that lies outside its dual cone. Without such a term,
the multipliers are mixed with strictly feasible ones, in the least proportion that works: that of a generalised
eigenvalue problem, or else one from bisection. The strictly feasible ones are closed-form ones that each term supplies,
or the multipliers of a perturbed problem, which subtracts a small multiple of each trace.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from math import inf, ulp

from mtml_convex._proof import checker
from mtml_convex._proof.checker import Json
from mtml_convex._proof.repair import Absorbers, Bound, Repair
from mtml_convex._proof.scalars import Dual
from mtml_convex._proof.statement import Statement
from mtml_convex._solve import solve
from mtml_convex.formulations.errors import ConvergenceWarning
from mtml_convex.solvers.certificate.repair import bisect_share
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.core.solution import Status
from mtml_convex.solvers.reductions.chain import CHANGES_OF_BASIS, reduce
from mtml_convex.solvers.reductions.perturbation import Perturb
from mtml_convex.solvers.reductions.reduction import PrimalDual

#: How much the perturbation takes off the objective, relative to it, and the tolerance of the perturbed solve.
_PERTURBATION = 1e-3
_PERTURBED_TOL = 1e-6
_PERTURBED_ITERATIONS = 10  # more than the result took; it starts warm, and needs more only where it cannot succeed
_LEAST_SECONDS = 20.0
_LOSSES = (checker.Comparisons, checker.Softmax, checker.OfVector)


def multiplier_witness(statement: Statement, model: checker.Problem, result: Result) -> Json:
    """The first multipliers that about match the result's own bound, or else the best that are found.

    If the checker accepts none they are the solver's own, so that it can say what they lack.
    """
    repair = Repair(statement, model, result)
    goal = ulp(0.0) if repair.is_infeasible else inf
    if result.objective is not None and result.lower_bound is not None:
        goal = result.lower_bound - max((result.objective - result.lower_bound) / 2, 2e-9 * abs(result.objective))
    best = None
    for attempt in _attempts(repair, result):
        best = attempt if best is None or attempt.value > best.value else best
        if best.value >= goal:
            break
    return best and repair.in_file(best.multipliers)


def _attempts(repair: Repair, result: Result) -> Iterator[Bound]:
    dual = repair.from_result(result)
    yield (with_squares := repair.finished(dual, Absorbers.SQUARES_FIRST))
    yield (without_squares := repair.finished(dual, Absorbers.ALL_BUT_SQUARES))
    yield repair.finished(repair.idle(), Absorbers.NONE)
    # Squares with a small weight can absorb everything, but at a high cost to the bound.
    absorbers = Absorbers.SQUARES_FIRST if with_squares.value == -inf else Absorbers.ALL_BUT_SQUARES
    at_start = with_squares if absorbers is Absorbers.SQUARES_FIRST else without_squares
    for interior in _interior_points(repair, dual, result):
        yield (at_end := repair.finished(interior, absorbers))
        if 0 < (share := repair.least_share(at_start, at_end)) < 1:
            yield repair.finished(repair.mixed(dual, interior, share), absorbers)
        yield from _bisection(repair, dual, interior, absorbers)


def _bisection(repair: Repair, start: Dual, end: Dual, absorbers: Absorbers) -> list[Bound]:
    """The mixtures that the certificate's search for the least share meets, with the checker as its judge."""
    attempts = []

    def bound_at(share: float) -> float:
        attempts.append(repair.finished(repair.mixed(start, end, share), absorbers))
        return attempts[-1].value

    bisect_share(bound_at)
    return attempts


def _interior_points(repair: Repair, dual: Dual, result: Result) -> Iterator[Dual]:
    """Multipliers that may be strictly feasible, the cheapest first."""
    yield (safe := repair.safe(dual))
    model = repair.model
    is_loss = [isinstance(term, _LOSSES) and k is None for term, k in zip(model.terms, model.owners, strict=True)]
    choices = zip(is_loss, safe.witnesses, dual.witnesses, strict=True)
    yield Dual(dual.constraints, [one if is_chosen else other for is_chosen, one, other in choices])
    if result.status is Status.OPTIMAL and (perturbed := _perturbed_result(repair, result)):
        yield repair.from_result(perturbed)


def _perturbed_result(repair: Repair, result: Result) -> Result | None:
    """The optimal multipliers of the perturbed problem leave the true gradients strictly inside their cones."""
    # The perturbation is not invariant under rotations, so it has to come after any change of basis.
    chain = reduce(repair.program, CHANGES_OF_BASIS)
    given = {name: repair.point.values[name] for name in chain.program.primary}
    values, multipliers = chain.restrict(PrimalDual(given, result.multipliers))
    assert values is not None
    perturbation = Perturb(values, _PERTURBATION * abs(result.objective or 1.0))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        perturbed = solve(
            perturbation.apply(chain.program).program,
            tol=_PERTURBED_TOL,
            max_iter=_PERTURBED_ITERATIONS + result.iterations,
            time_limit=max(5 * result.seconds, _LEAST_SECONDS),
            warm_start=replace(result, variables=values, multipliers=multipliers),
            progress=False,
        )
    if perturbed.variables is None or not perturbed.multipliers:
        return None
    values, multipliers = chain.invert(PrimalDual(perturbed.variables, perturbed.multipliers))
    return replace(perturbed, variables=values, multipliers=multipliers)
