"""A relaxation for task-specific matrices that are held near a shared one: their differences become the variables.

If the regularisers see M_t only in D_t = M_t − S, for a shared expression S, then nothing but the cone M_t ⪰ 0 ties D_t
to the directions outside its task's span. Without that cone `RestrictToSpans` applies, and any bound of the relaxation
is one of the problem. Its solution is projected back onto the cone. That costs little unless the cone binds firmly, in
which case it is a warm start.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mtml_convex.formulations.atoms.indicators import terms_of
from mtml_convex.formulations.atoms.sum_squares import SumSquares
from mtml_convex.formulations.atoms.vector_atom import VectorAtom
from mtml_convex.formulations.invariance import has_invariant_atoms, is_spherical
from mtml_convex.formulations.maps.substitution import substituted
from mtml_convex.formulations.metrics.expressions import Affine, Constant, sum_of
from mtml_convex.formulations.metrics.spanned import MOST_BYTES, held
from mtml_convex.formulations.metrics.variables import PSD, Symmetric
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.core.solution import AnySolution, Iterate
from mtml_convex.solvers.reductions.reduction import PrimalDual, Reduced, Reduction
from mtml_convex.solvers.reductions.spans import RestrictToSpans

#: With fewer tasks, or wider spans, an attempt that fails would cost a good part of the solve.
_LEAST_TASKS = 8
_MOST_SHARE = 0.25
_BYTES_PER_ENTRY = 24  # the solution is formed in full, and so is its projection


class RelaxToDifferences(Reduction):
    """For many small tasks, each with a PSD matrix whose distance from a shared matrix is penalised."""

    def accepts(self, program: Program) -> bool:
        tasks = program.tasks
        if len(tasks) < _LEAST_TASKS or _BYTES_PER_ENTRY * len(tasks) * tasks.n_features**2 > MOST_BYTES:
            return False
        if np.median([len(task.rows) for task in tasks]) > _MOST_SHARE * min(tasks.n_features, len(tasks.X)):
            return False
        if not has_invariant_atoms(program) or not _centres(program):
            return False
        return RestrictToSpans().accepts(self.apply(program).program)

    def apply(self, program: Program) -> Reduced:
        centres = _centres(program)
        differences = {variable: Symmetric(variable.name, per_task=True) for variable in centres}
        sums: dict[Affine, Affine] = {variable: centres[variable] + differences[variable] for variable in centres}

        def as_sum(matrix: Affine) -> Affine:
            return substituted(matrix, lambda leaf: sums.get(leaf, leaf))

        def as_difference(matrix: Affine) -> Affine:
            parts = (part.unscaled for part in matrix.summands)
            return next((factor * differences[core] for factor, core in parts if core in differences), matrix)

        relaxed = program.with_matrices(as_sum)
        relaxed.terms = {
            name: atom.with_matrices(as_sum if isinstance(atom, VectorAtom) else as_difference)
            for name, atom in program.terms.items()
        }
        relaxed.variables = program.variables | {difference.name: difference for difference in differences.values()}
        return _Relaxed(program, relaxed, centres)


def _centres(program: Program) -> dict[Any, Affine]:
    """Each per-task PSD variable that the regularisers hold near one shared expression, with that expression."""
    stacks = (variable for variable in program.primary.values() if variable == PSD(variable.name, per_task=True))
    centres = {variable: _centre(program, variable) for variable in stacks}
    return {variable: centre for variable, centre in centres.items() if centre is not None}


def _centre(program: Program, variable: Any) -> Affine | None:
    constrained = (atom for constraint in program.constraints.values() for atom in terms_of(constraint))
    if any(variable in atom.depends_on(program.metric) for atom in constrained):
        return None  # the projection could break a constraint
    readers = [one for one in program.terms.values() if variable in one.variables and not isinstance(one, VectorAtom)]
    if not any(isinstance(atom, SumSquares) and atom.weights(program.tasks).all() for atom in readers):
        return None
    centres = []
    for atom in readers:
        parts = [part.unscaled for matrix in atom.matrices for part in matrix.summands]
        multiples = [factor for factor, core in parts if core == variable]
        if not (atom.is_separable and atom.is_euclidean and len(atom.matrices) == len(multiples) == 1 and multiples[0]):
            return None
        centres.append([(-factor / multiples[0], core) for factor, core in parts if core != variable])
    cores = [core for _, core in centres[0]]
    if any(centre != centres[0] for centre in centres) or any(core.is_stacked for core in cores):
        return None
    if all(type(core) is Constant and is_spherical(core) for core in cores):
        return None  # the variable lies in its task's span as it is
    return sum_of([factor * core for factor, core in centres[0]])


@dataclass(frozen=True, eq=False)
class _Relaxed(Reduced):
    centres: Mapping[Any, Affine]

    is_relaxation = True
    tolerance_share = 0.5

    def restrict(self, point: PrimalDual) -> PrimalDual:
        values, multipliers = point
        names = {variable.name for variable in self.centres}
        if multipliers is not None:
            multipliers = {name: given for name, given in held(multipliers).items() if name not in names}
        return PrimalDual(values and self._moved(values, -1.0), multipliers)

    def invert(self, point: PrimalDual) -> PrimalDual:
        """The multipliers of the cones that were left out are zero, which is to say missing."""
        values, multipliers = point
        if values is not None:
            moved = self._moved(values, 1.0)
            values = moved | {one.name: one.project(moved[one.name], self.original.tasks) for one in self.centres}
        return PrimalDual(values, self.restrict(PrimalDual(None, multipliers)).multipliers)

    def restrict_options(self, options: Options) -> Options:
        def without_objective(function: Callable[[Iterate], object] | None) -> Callable[[Iterate], object] | None:
            return function and (lambda iterate: function(replace(iterate, objective=np.inf)))

        return replace(
            super().restrict_options(options),
            callback=without_objective(options.callback),
            hand_over=without_objective(options.hand_over),
        )

    def invert_result(self, result: AnySolution, options: Options) -> AnySolution | None:
        """The relaxation's objectives are not those of feasible points, so the history has only the last."""
        inverted = super().invert_result(result, options)
        if inverted is None or inverted.objective is None or not inverted.history:
            return inverted
        *earlier, last = inverted.history
        history = (*(replace(one, objective=np.inf) for one in earlier), replace(last, objective=inverted.objective))
        return replace(inverted, history=history)

    def _moved(self, values: Values, sign: float) -> dict[str, Floats]:
        """A variable is left out if the values do not give its centre."""
        moved = dict(values)
        known = {**self.original.fixed, **moved}
        for variable, centre in self.centres.items():
            if variable.name in moved and all(shared.name in known for shared in centre.variables):
                moved[variable.name] = moved[variable.name] + sign * centre.evaluate(known, self.original.tasks)
            else:
                moved.pop(variable.name, None)
        return moved
