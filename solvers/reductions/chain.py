"""The chain of reductions that stands in front of the first-order solver, `verify` and `kkt`.

lower -> reduce, step by step -> solve -> map back, step by step

When "auto" goes on with Clarabel, that solver gets the `CHANGES_OF_BASIS` alone.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from mtml_convex.formulations.numerics.arrays import Values
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.program import Program, lower
from mtml_convex.solvers.certificate import bound as certificate
from mtml_convex.solvers.core import sequel
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.core.solution import AnySolution
from mtml_convex.solvers.reductions.bounded_sums import SubstituteBoundedSum
from mtml_convex.solvers.reductions.differences import RelaxToDifferences
from mtml_convex.solvers.reductions.duplicates import MergeDuplicates
from mtml_convex.solvers.reductions.lower_bounds import ShiftLowerBounds
from mtml_convex.solvers.reductions.reduction import PrimalDual, Reduced, Reduction, Solver
from mtml_convex.solvers.reductions.rotation import RotateToPrincipalAxes
from mtml_convex.solvers.reductions.scaling import ScaleColumns
from mtml_convex.solvers.reductions.spans import RestrictToSpans

#: In the order in which they are applied. Each is skipped if it does not accept the program.
PRESOLVE: tuple[Reduction, ...] = (
    MergeDuplicates(),
    RotateToPrincipalAxes(),
    ShiftLowerBounds(),
    ScaleColumns(),
    RelaxToDifferences(),
    RestrictToSpans(),
    SubstituteBoundedSum(),
)
CHANGES_OF_BASIS = tuple(reduction for reduction in PRESOLVE if reduction.is_change_of_basis)


@dataclass(frozen=True, eq=False)
class Chain(Reduced):
    """Several reductions, one after another."""

    steps: tuple[Reduced, ...]

    def restrict(self, point: PrimalDual) -> PrimalDual:
        for step in self.steps:
            point = step.restrict(point)
        return point

    def invert(self, point: PrimalDual) -> PrimalDual:
        for step in reversed(self.steps):
            point = step.invert(point)
        return point


def reduce(problem: Problem, reductions: Sequence[Reduction] = PRESOLVE) -> Chain:
    """The canonical form of a convex problem, after each of the reductions that accepts it."""
    original = program = lower(problem)
    steps = []
    for reduction in reductions:
        if reduction.accepts(program):
            steps.append(reduction.apply(program))
            program = steps[-1].program
    return Chain(original, program, tuple(steps))


def lower_bound(problem: Problem, multipliers: Multipliers, values: Values | None) -> float | None:
    """The bound that some multipliers prove, in the problem's own basis or in that of `solve`, whichever is higher."""
    chain = reduce(problem, CHANGES_OF_BASIS)
    bounds = [certificate.lower_bound(chain.original, multipliers, values)]
    if chain.steps:
        point = chain.restrict(PrimalDual(values, multipliers))
        bounds.append(certificate.lower_bound(chain.program, point.multipliers, point.values))
    return max((bound for bound in bounds if bound is not None), default=None)


def in_spans(problem: Problem, values: Values, multipliers: Multipliers) -> tuple[Program, Values, Multipliers]:
    """A solution that is held in spans, as a point of the program in those, with the constraints' multipliers."""
    is_by_task = any(not isinstance(weight, float) for weight in problem.weights.values())
    chain = reduce(problem, [ShiftLowerBounds(), RestrictToSpans(may_split=not is_by_task)])
    scalars = {name: multipliers[name] for name in problem.scalar_constraints if name in multipliers}
    point = chain.restrict(PrimalDual(values, scalars))
    return chain.program, chain.program.lifted(point.values or {}), point.multipliers or {}


def objective_unit(problem: Problem) -> float:
    """The size of the terms at the starting point, if that is below 1. A wide problem's start is held in spans."""
    program = reduce(problem, [ShiftLowerBounds(), RestrictToSpans()]).program
    size = sum(map(abs, program.declared_term_values(program.point(program.lifted(program.start())), {}).values()))
    return size if 0 < size < 1 else 1.0


def solve_reduced(
    program: Program,
    options: Options,
    solver: Solver[AnySolution],
    reductions: Sequence[Reduction],
) -> AnySolution:
    """Reduce a program, run the solver, and map its result back. A step that spoils the result is left out."""
    if not reductions:
        return solver(program, options)
    started = time.perf_counter()
    reduction, *later = reductions
    if not reduction.accepts(program):
        return solve_reduced(program, options, solver, later)
    reduced = reduction.apply(program)
    remaining = reduced.restrict_options(options).after(time.perf_counter() - started)
    inner = solve_reduced(reduced.program, remaining, solver, later)
    result = reduced.invert_result(inner, options.after(time.perf_counter() - started))
    if result is not None:
        solve_again = partial(solve_reduced, solver=solver, reductions=later)
        result = reduced.refined(inner, result, solve_again, options.after(time.perf_counter() - started))
    if result is None or reduced.calls_for_another_attempt(inner, result):
        began = time.perf_counter() - started
        remaining = options.after(began, inner.iterations)
        if result is not None and reduced.is_relaxation:
            remaining = replace(remaining, start=result.variables, start_multipliers=result.multipliers)
        unreduced = solve_reduced(program, remaining, solver, later)
        result = unreduced if result is None else sequel.merged(result, unreduced, began, options)
    return replace(result, seconds=time.perf_counter() - started)
