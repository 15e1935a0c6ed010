"""The search for matrices of floats, in the table's own columns, that are as good as a solution on the principal axes.

1. Each entry is rounded, which suffices unless some columns agree to about six digits.
2. Each matrix is rounded as a whole, to the closest point of the lattice of floats.
3. Where that lattice has planes that lie far apart, the program is solved again on a neighbouring plane, as in one
   dive of branch and bound. The rest of the matrix then makes up for the step.

Every candidate is judged on the axes, against the bound of the unrestricted program.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from mtml_convex.formulations.atoms.indicators import violations
from mtml_convex.formulations.atoms.linear import Trace
from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.metrics.base import Cone, Variable
from mtml_convex.formulations.metrics.expressions import Affine, Constant
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import Epigraph
from mtml_convex.formulations.naming import unused_name
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import as_stack
from mtml_convex.formulations.program import Program, Rotated
from mtml_convex.formulations.term import ScalarConstraint
from mtml_convex.solvers.core.options import Options, without_client
from mtml_convex.solvers.core.solution import AnySolution, Iterate, Status
from mtml_convex.solvers.reductions.reduction import Solver

if TYPE_CHECKING:
    from mtml_convex.formulations.data.float_lattice import FloatLattice, Plane

_MISS = 1e-13  # what rounding may leave of an equality or a matrix inequality, as in `feasibility`
#: Multiples of the solution round differently, and a smaller or larger one gets back inside a constraint.
_SMALL_STRETCHES = (0.0, *(sign * size for size in (1e-14, 1e-11, 1e-8, 1e-6, 1e-5) for sign in (-1, 1)))
_LARGE_STRETCHES = (-1e-4, 1e-4, -1e-3, 1e-3, -1e-2, 1e-2, -0.1, 0.1, -0.5, -0.9, -0.99, -1.0)

# As shares of the tolerance: that of the further solves, and the spacing of planes that is too wide to round across.
_FINER = 0.05
_WIDE = 0.02
_WIDEST = 0.5  # planes further apart than this share of the metric leave nothing worth solving for
_MOST_PLANES = 12
_MOST_ITERATIONS = 15  # of each further solve
_PATIENCE = 3  # iterations without a better point, after as many to begin with
_HOPEFUL = 30.0  # the gap, in tolerances, up to which the planes on the other side are tried too

#: A matrix variable's name, and the place of one of its matrices.
Item = tuple[str, int]


class Rounded(NamedTuple):
    """A feasible point of floats in the table's own columns, with its objective as computed on the axes."""

    objective: float
    values: Values
    terms: Mapping[str, float]


class RoundingSearch:
    """Keeps the `best` feasible point that it has met, and stops once `bound` proves that."""

    def __init__(self, rotated: Rotated, options: Options, bound: float | None, best: Rounded | None = None) -> None:
        self._rotated = rotated
        self._program = rotated.program
        self._axes = rotated.rotation.axes
        self._options = options
        self._bound = bound
        self._wide = _WIDE * 10**-options.digits
        self._started = time.perf_counter()
        self._variables = [one for one in self._program.primary.values() if not isinstance(one, Epigraph)]
        self.best = best

    def round_entries(self, solution: Values, is_hopeful: bool) -> None:
        """Unless there is hope of a proof, the first feasible point will do."""
        for stretch in (*_SMALL_STRETCHES, *_LARGE_STRETCHES):
            self._offer(solution, stretch, self._by_entry)
            if self.best is not None and (not is_hopeful or self._is_over):
                return

    def search_lattice(self, result: AnySolution, solver: Solver[AnySolution]) -> AnySolution:
        """Try steps 2 and 3 from an optimal result. It is returned, with a higher bound if one was found."""
        from mtml_convex.formulations.data.float_lattice import FloatLattice  # python-flint is slow to load

        solution = cast(Values, result.variables)
        self._round_matrices(solution)
        lattices = {
            (variable.name, index): FloatLattice(self._axes, matrix)
            for variable in self._variables
            if variable.is_matrix and (variable.per_task or not variable.is_stacked)
            for index, matrix in enumerate(as_stack(solution[variable.name]))
        }
        lattices = {item: one for item, one in lattices.items() if one.spacings.max(initial=0.0) > self._wide}
        count = sum(len(one.wide_planes(self._wide)) for one in lattices.values())
        if self._is_over or count > _MOST_PLANES or any(one.spacings.max() > _WIDEST for one in lattices.values()):
            return result
        sharper = solver(self._program, self._finer_options(result))
        if sharper.lower_bound is not None and sharper.lower_bound > cast(float, result.lower_bound):
            result = replace(result, lower_bound=sharper.lower_bound, multipliers=sharper.multipliers)
            self._bound = result.lower_bound
        if sharper.status is Status.OPTIMAL:
            self._round_matrices(cast(Values, sharper.variables))
        self._dive(lattices, result, solver)
        return result

    def _dive(self, lattices: Mapping[Item, "FloatLattice"], result: AnySolution, solver: Solver[AnySolution]) -> None:
        """Solve on the nearest planes. Then try each matrix on its other side, and keep it there if that is better."""

        def objective_on_planes(flipped: Collection[Item]) -> float:
            planes = {item: lattice.wide_planes(self._wide, item in flipped) for item, lattice in lattices.items()}
            restricted = solver(self._on_planes(planes), replace(self._finer_options(result), callback=self._stopper()))
            if restricted.variables is None or restricted.objective is None:
                return np.inf
            self._round_matrices(restricted.variables)
            return restricted.objective

        flipped: list[Item] = []
        least = np.inf if self._is_over or not lattices else objective_on_planes(flipped)
        for item in sorted(lattices, key=lambda item: -lattices[item].spacings.max()):
            if self._is_over or least - cast(float, self._bound) > _HOPEFUL * self._options.allowance(least):
                break
            if (objective := objective_on_planes([*flipped, item])) < least:
                least = objective
                flipped.append(item)

    @property
    def _remaining(self) -> Options:
        return self._options.after(time.perf_counter() - self._started)

    @property
    def _is_over(self) -> bool:
        is_proven = self.best is not None and self._options.proves(self.best.objective, self._bound)
        return is_proven or self._remaining.time_limit == 0 or self._program.context.interrupt.made

    def _finer_options(self, start: AnySolution) -> Options:
        """The user sees nothing of these solves, since a restricted program's bounds are none of the whole one."""
        options = self._remaining
        return replace(
            options,
            tol=_FINER * options.tol,
            atol=_FINER * options.atol,
            max_iter=_MOST_ITERATIONS,
            start=start.variables,
            start_multipliers=start.multipliers,
            callback=None,
            hand_over=None,
            progress=False,
            memory=None,
            solver_options=without_client(options.solver_options),
        )

    def _stopper(self) -> Callable[[Iterate], bool]:
        """A restricted program needs no bound of its own, so its solve ends once the point will do or has settled."""
        objectives: list[float] = []

        def stops(iterate: Iterate) -> bool:
            objective = iterate.objective
            objectives.append(objective)
            margin = _FINER * self._options.allowance(objective)
            has_settled = len(objectives) > 2 * _PATIENCE and objectives[-1 - _PATIENCE] - objective <= margin
            return has_settled or self._options.proves(objective + margin, self._bound)

        return stops

    def _on_planes(self, planes: Mapping[Item, Sequence["Plane"]]) -> Program:
        """The program on these planes, with some slack in its inequalities for the rounding within them."""
        program = self._program
        tightened = {}
        for name, constraint in program.scalar_constraints.items():
            bounds = constraint.bounds(program.tasks)
            inward = constraint.sign * np.sign(bounds) * (constraint.sense != "==")
            tightened[name] = constraint.with_bounds(bounds * (1 - self._wide * inward))
        program = program.with_parts(program.terms, program.constraints | tightened)
        for (name, index), (normal, level) in ((item, plane) for item in planes for plane in planes[item]):
            variable = program.variables[name]
            given = np.zeros(variable.shape(program.tasks))
            as_stack(given)[index] = normal
            atoms = program.newly_named("along_normal", [Trace(cast(Affine, variable), Constant(given))])
            label = unused_name("plane", {*program.all_terms, *program.constraints, *program.variables})
            plane = ScalarConstraint(tuple(atoms.values()), "==", level, name=label, is_total=True)
            program = program.with_parts(program.terms, program.constraints | {label: plane})
        return program

    def _round_matrices(self, solution: Values) -> None:
        """The first multiple that is feasible is about the best."""
        for stretch in _SMALL_STRETCHES:
            if self._is_over or self._offer(solution, stretch, self._by_lattice):
                return

    def _offer(self, solution: Values, stretch: float, rounding: Callable[[Variable, Floats], Floats | None]) -> bool:
        """Round a multiple of the solution, and say whether that is feasible."""
        program = self._program
        values = {}
        for variable in self._variables:
            stretched = (1 + stretch) * solution[variable.name]
            if (value := rounding(variable, stretched) if variable.is_matrix else stretched) is None:
                return False
            values[variable.name] = value
        point = program.point(program.lifted(self._rotated.enter(values)))
        if not all(map(partial(_holds, point), program.open_constraints.values())):
            return False
        terms = program.declared_term_values(point, {})
        objective = sum(terms.values())
        if -np.inf < objective < (np.inf if self.best is None else self.best.objective):
            self.best = Rounded(objective, {**point.values, **values}, terms)
        return bool(np.isfinite(objective))

    def _by_entry(self, variable: Variable, matrices: Floats) -> Floats | None:
        return self._axes.leave_in_cone(matrices) if variable.cone is Cone.SEMIDEFINITE else self._axes.leave(matrices)

    def _by_lattice(self, variable: Variable, matrices: Floats) -> Floats | None:
        from mtml_convex.formulations.data.float_lattice import FloatLattice

        stack = []
        for matrix in as_stack(matrices):
            lattice = FloatLattice(self._axes, matrix)
            nearest = lattice.nearest_in_cone(self._wide) if variable.cone is Cone.SEMIDEFINITE else lattice.nearest()
            if nearest is None and (nearest := self._by_entry(variable, matrix)) is None:
                return None
            stack.append(nearest)
        return np.reshape(stack, matrices.shape)


def _holds(point: Point, constraint: Constraint) -> bool:
    is_inequality = isinstance(constraint, ScalarConstraint) and constraint.sense != "=="
    return bool(violations(constraint, point).max() <= (0.0 if is_inequality else _MISS))
