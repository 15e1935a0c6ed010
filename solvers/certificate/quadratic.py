"""The minimum over matrices: by the curvature of the quadratic atoms, or by a test where there is none.

With X₀ the point at which those atoms were linearised and G the Lagrangian's gradient there, any S ⪰ 0 gives

    ⟨G, X⟩ + (X − X₀)ᵀK(X − X₀)  ≥  ⟨R, X₀⟩ − ¼ RᵀK⁻¹R   for all X ⪰ 0,   where R = G − S.

If K is diagonal, the best S is one projection. Otherwise it is the solver's, or comes from block coordinate ascent.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from mtml_convex.formulations.atoms.minorant import GRADIENT_ROUNDING, Minorant
from mtml_convex.formulations.metrics.base import Cone, Variable
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints, Values, row_blocks
from mtml_convex.formulations.numerics.context import Context
from mtml_convex.formulations.numerics.linalg import (
    EPSILON,
    compose,
    diagonal_scale,
    project_in_units,
    square_root,
    symmetrise,
)
from mtml_convex.formulations.numerics.rounding import ROUNDING, is_psd, psd_above, surely_psd
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.certificate.spans import Spans
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.quadratic_form import QuadraticForm

_SWEEPS = 20
_CACHED_ENTRIES = 1 << 15  # of a block whose temporaries stay in the cache
_LEAST_FACTORED = 8  # the order from which a projection costs many times what Cholesky's test does
_LEFT_OVER = 1e-10  # of the diagonal, which is more than the congruence loses


def cone_multiplier(problem: Program, variable: Variable, multipliers: Multipliers) -> Floats:
    """The multiplier given for a variable's cone, moved into the dual cone; zero if there is none."""
    shape = variable.shape(problem.tasks)
    given = multipliers.get(variable.name)
    if given is None:
        return np.zeros(shape)
    given = checks.finite_array(f"multipliers[{variable.name!r}]", given, shape)
    is_large = variable.cone is Cone.SEMIDEFINITE and shape[-1] >= _LEAST_FACTORED
    if is_large and (raised := psd_above(given, problem.context)) is not None:
        return raised
    project = partial(variable.project_dual, tasks=problem.tasks)
    return project_in_units(project, given) if variable.is_matrix else project(given)


@dataclass(frozen=True, eq=False)
class _Group:
    """Matrices that the quadratic atoms couple. If `is_singular`, moving them all alike costs nothing."""

    slots: Ints
    inverse: Floats
    is_singular: bool


class QuadraticMinimum:
    """The minimum over some of the variables of one quadratic form.

    Attributes:
        flat: For each variable that has some, which of its matrices have no curvature that can be used.
    """

    def __init__(self, form: QuadraticForm, variables: list[Variable], spans: Spans, is_flat: bool) -> None:
        self.variables = variables
        self._form = form
        self._spans = spans
        self._program = form.problem
        self._present = {variable: variable.present(form.problem.tasks) for variable in variables}
        self._owner = {slot: v for v in variables for slot in range(form.size)[form.slots[v.name]]}
        self._groups: list[_Group] = []
        is_usable = np.zeros(form.size, dtype=bool)
        self._is_free = np.zeros(form.size, dtype=bool)
        for variable in variables:
            is_usable[form.slots[variable.name]] = True
            self._is_free[form.slots[variable.name]] = variable.cone is Cone.FREE
        labels = np.arange(form.size) if form.is_diagonal else connected_components(form.K != 0)[1]
        is_alone = np.bincount(labels)[labels] == 1
        is_curved = is_alone & is_usable & (form.diagonal > 0) & (self._is_free | (not is_flat))
        self._curved = np.flatnonzero(is_curved)
        self._is_flat = is_usable & ~is_curved
        for label in np.unique(labels[~is_alone]):
            slots = np.flatnonzero(labels == label)
            is_wanted = not is_flat or self._is_free[slots].any()
            if is_wanted and is_usable[slots].all() and (group := self._as_group(slots)):
                self._groups.append(group)
                self._is_flat[slots] = False
        by_variable = {variable: self._is_flat[form.slots[variable.name]] for variable in variables}
        self.flat = {variable: is_flat for variable, is_flat in by_variable.items() if is_flat.any()}

    @property
    def has_restricted_domain(self) -> bool:
        return bool(self.flat) or any(group.is_singular for group in self._groups)

    def holds(self, variable: Variable) -> bool:
        """Whether the quadratic atoms are strictly convex in this variable."""
        singular = {self._owner[slot] for group in self._groups if group.is_singular for slot in group.slots}
        return variable not in self.flat and variable not in singular

    def safe_tangent(self, point: Point) -> Minorant:
        """The quadratic atoms' tangent, with the matrices whose curvature is not used made much larger."""
        stack = self._form.stack(point.values)
        stack[self._is_flat] += (1 + 2 * np.abs(stack).sum(axis=2).max(initial=0.0)) * np.eye(stack.shape[1])
        return self._form.tangent(self._form.unstack(stack))

    def tested_part(self, variable: Variable, total: Minorant) -> Floats:
        """What has to be PSD of the gradient in a `flat` variable, with its allowance for rounding taken off twice."""
        gradient = 2 * total.safe_gradient(variable) - total.gradients[variable.name]
        return self._spans.tested_part(variable, gradient) * self.flat[variable][:, None, None]

    def minimum(self, total: Minorant, point: Point, multipliers: Multipliers, curvature: float) -> float:
        """That of `total` without its constant, plus this share of the curvature. `Plan` tests flat free variables."""
        context = self._program.context
        gradients = total.gradients | {one.name: total.safe_gradient(one, context) for one in self.variables}
        for variable, is_flat in self.flat.items():
            tested = self._spans.tested_part(variable, gradients[variable.name])[is_flat]
            if variable.cone is not Cone.FREE and not is_psd(tested):
                return -np.inf
        if not (len(self._curved) or self._groups):
            return 0.0
        gradient = self._form.stack(gradients)
        at = self._form.stack(point.values)
        # No lowering makes a free matrix's gradient safe, so its error counts wherever the minimum may lie.
        errors = self._form.stack(total.sizes) * self._is_free[:, None, None] if self._is_free.any() else None
        least = 0.0
        slots: Ints = self._curved
        if len(slots):
            ridges = curvature * self._form.diagonal[slots, None, None]
            rest: Floats = gradient[slots] - self._project(gradient[slots] - 2 * ridges * at[slots], slots)
            least += _sure_dot(rest, at[slots], rest / (4 * ridges))
            if errors is not None:
                least -= _cost_of_errors(errors[slots], rest, at[slots], lambda sizes: sizes / ridges)
        if self._groups:
            zeros = {name: np.zeros_like(gradients[name]) for name in self._form.slots}
            given = {v.name: cone_multiplier(self._program, v, multipliers) for v in self.variables}
            cones = self._form.stack(zeros | given)
            # A solver's multiplier lacks the entries outside a variable's blocks.
            are_whole = set(given) <= set(multipliers) and all(present.all() for present in self._present.values())
            for group in self._groups:
                slots = group.slots
                group = replace(group, inverse=group.inverse / curvature)
                chosen = cones[slots] if are_whole else self._good_cones(group, gradient[slots], at[slots])
                sizes = None if errors is None else errors[slots]
                if not group.is_singular:
                    rest = gradient[slots] - chosen
                elif (balanced := self._balanced_rest(group, gradient[slots], chosen, at)) is None:
                    return -np.inf
                else:
                    rest, rounded = balanced
                    sizes = rounded if sizes is None else sizes + rounded
                least += _coupled_minimum(group.inverse, rest, at[slots], context)
                if sizes is not None:
                    spread = partial(np.tensordot, np.abs(group.inverse), axes=1)
                    least -= _cost_of_errors(sizes, rest, at[slots], spread)
        return float(least)

    def better_cones(self, gradients: Values, values: Values, cones: Values) -> Values:
        """Where matrices are coupled, one's cone can take up much of what the others leave of their gradients."""
        groups = [group for group in self._groups if not group.is_singular]
        if not groups:
            return {}
        gradient, at, better = map(self._form.stack, (gradients, values, cones))
        for group in groups:
            of_group = better[group.slots]
            self._ascend(group, gradient[group.slots], at[group.slots], of_group)
            better[group.slots] = of_group
        return self._form.unstack(better)

    def best_cones(self, gradient: Floats, at: Floats, cones: Floats) -> Floats:
        """The stack S that leaves the best minimum, sought from `cones`. Where none is found, it is the gradient."""
        best = gradient.copy()
        slots: Ints = self._curved
        best[slots] = self._project(gradient[slots] - 2 * self._form.diagonal[slots, None, None] * at[slots], slots)
        for group in self._groups:
            slots = group.slots
            of_group = self._project(cones[slots], slots)
            if not group.is_singular:
                for _ in range(_SWEEPS):
                    self._ascend(group, gradient[slots], at[slots], of_group)
                best[slots] = of_group
            elif (balanced := self._balanced_rest(group, gradient[slots], of_group, at)) is not None:
                best[slots] -= balanced[0]
        return best

    def times_inverse(self, stack: Floats) -> Floats:
        """K⁻¹ times a stack, with zeros for the matrices that have no curvature."""
        product = np.zeros_like(stack)
        product[self._curved] = stack[self._curved] / self._form.diagonal[self._curved, None, None]
        for group in self._groups:
            product[group.slots] = np.tensordot(group.inverse, stack[group.slots], 1)
        return product

    def _as_group(self, slots: Ints) -> _Group | None:
        """None if the form is singular on these matrices, in any other way than a connected graph's Laplacian is."""
        K = self._form.K[np.ix_(slots, slots)]
        scale = diagonal_scale(K)
        values, vectors = np.linalg.eigh(K / scale)
        rounding = 4 * len(slots) * EPSILON * values[-1]
        values = values - rounding  # understating the curvature keeps the bound true
        if values[0] <= 0:
            is_laplacian = values[1] > 0 and np.abs(K.sum(axis=1) / np.diag(K)).max() <= 4 * rounding
            layouts = {self._present[self._owner[slot]].tobytes() for slot in slots}
            if not is_laplacian or len(layouts) > 1 or self._is_free[slots].all():
                return None
        inverse = compose(1 / np.where(values > 0, values, np.inf), vectors) / scale
        return _Group(slots, inverse, bool(values[0] <= 0))

    def _good_cones(self, group: _Group, gradient: Floats, at: Floats) -> Floats:
        cones = self._project(gradient - 2 * self._form.diagonal[group.slots, None, None] * at, group.slots)
        for _ in range(0 if group.is_singular else _SWEEPS):
            self._ascend(group, gradient, at, cones)
        return cones

    def _balanced_rest(
        self, group: _Group, gradient: Floats, cones: Floats, at: Floats
    ) -> tuple[Floats, Floats] | None:
        """What cones near these leave of the gradients, and the size of the numbers that were rounded in that.

        A pseudo-inverse gives a true bound only if it adds up to zero. With dependent columns that is arranged on the
        independent ones, and the other entries follow from those by the columns' exact relations.
        """
        has_cone = ~self._is_free[group.slots]
        variables = list(dict.fromkeys(self._owner[slot] for slot in group.slots.tolist()))
        relations = self._spans.relations(variables, self._form.terms) if has_cone.all() else None
        if relations is None or relations.kept.all() or (P := relations.combinations) is None:
            rest = _rest_with_no_total(gradient, cones, has_cone, self._present[variables[0]])
            return None if rest is None else (rest, np.abs(rest))
        kept: Any = (slice(None), *np.ix_(relations.kept, relations.kept))
        if not P.size or (rest := _rest_with_no_total(gradient[kept], cones[kept], has_cone, True)) is None:
            return None
        tangent = self._form.evaluate(at)[1][group.slots]
        sizes = np.abs(P) @ (np.abs(rest) + np.abs(tangent[kept])) @ np.abs(P.T) + np.abs(tangent)
        return tangent + P @ (rest - tangent[kept]) @ P.T, len(P) * sizes

    def _ascend(self, group: _Group, gradient: Floats, at: Floats, cones: Floats) -> None:
        """Give each matrix in turn the best multiplier for its cone, in place."""
        rest = gradient - cones
        for place, slot in enumerate(group.slots.tolist()):
            step = np.tensordot(group.inverse[place], rest, 1) - 2 * at[place]
            best = cones[place] + step / group.inverse[place, place]
            cones[place] = self._owner[slot].project_dual(best, self._program.tasks)
            rest[place] = gradient[place] - cones[place]

    def _project(self, stack: Floats, slots: Ints) -> Floats:
        projected = np.empty_like(stack)
        for variable in self.variables:
            span = self._form.slots[variable.name]
            is_its = (span.start <= slots) & (slots < span.stop)
            if is_its.any():
                project = partial(variable.project_dual, tasks=self._program.tasks)
                projected[is_its] = self._program.context.by_matrix(project, stack[is_its])
        return projected


def _sure_dot(gradient: Floats, at: Floats, step: Floats) -> float:
    """A number below ⟨gradient, at − step⟩."""
    return float(np.vdot(gradient, at - step) - ROUNDING * np.vdot(np.abs(gradient), np.abs(at) + np.abs(step)))


def _coupled_minimum(inverse: Floats, gradient: Floats, at: Floats, context: Context) -> float:
    def part(rows: slice) -> float:
        rest = gradient[:, rows].reshape(len(inverse), -1)
        cancelled = float(np.vdot(np.abs(rest), np.abs(inverse) @ np.abs(rest)))
        return _sure_dot(rest, at[:, rows].reshape(rest.shape), inverse @ rest / 4) - EPSILON * cancelled

    return sum(context.map(part, row_blocks(at.shape[1], len(at) * at.shape[2], _CACHED_ENTRIES)))


def _cost_of_errors(sizes: Floats, rest: Floats, at: Floats, times_inverse: Callable[[Floats], Floats]) -> float:
    """The most that ⟨R, X₀⟩ − ¼ RᵀK⁻¹R can lose by the rounding of numbers of these sizes in R."""
    errors = GRADIENT_ROUNDING * sizes
    return float(np.vdot(errors, np.abs(at) + times_inverse(2 * np.abs(rest) + errors) / 4))


def _rest_with_no_total(gradient: Floats, cones: Floats, has_cone: Bools, present: Bools | bool) -> Floats | None:
    """The gradients less PSD matrices near `cones`, such that the differences add up to zero."""
    total = symmetrise(gradient.sum(axis=0)) * present
    if not is_psd(total):
        return None
    cones[has_cone] = _with_total(cones[has_cone] * present, total * (1 - _LEFT_OVER * np.eye(len(total))))
    rest = (gradient - cones) * present
    # What the cones leave of the total goes to one of them, and has to be PSD to do so.
    if not is_psd(left := symmetrise(rest.sum(axis=0))):
        return None
    rest[has_cone.argmax()] -= left
    return rest


def _with_total(cones: Floats, total: Floats) -> Floats:
    """PSD matrices near `cones` that add up to the PSD `total`, by one congruence."""
    scale = diagonal_scale(cones.sum(axis=0) + np.abs(total))
    roots = square_root(cones / scale + 1e-10 * np.eye(len(total)))
    # The polar factor of the roots is orthonormal to rounding, however nearly singular their sum is.
    left, _, right = np.linalg.svd(np.hstack(list(roots)), full_matrices=False)
    halves = square_root(total / scale) @ np.array(np.hsplit(left @ right, len(cones)))
    used = np.abs(total).max(axis=1) > 0
    return surely_psd(halves @ halves.mT * scale * np.outer(used, used))
