"""A change of variables for a metric A + B that a matrix inequality bounds from below: X = A + B replaces B.

A lower bound gives the metric full rank. Its parts can then trade places in most directions, with no change in the loss
or the bound. Only the regularisers resist that, and they may curve thousands of times less, so steps that move one
variable at a time crawl. In X and A the two curvatures are apart. B ⪰ 0 becomes the inequality X ⪰ A, whose multiplier
has only the regularisers' gradient to balance.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mtml_convex.formulations.atoms.comparisons import HingeMultipliers
from mtml_convex.formulations.atoms.indicators import terms_of
from mtml_convex.formulations.atoms.metric_loss import metric_losses
from mtml_convex.formulations.data.geometry import mean_squared_distance
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.maps.mixed import Mixed
from mtml_convex.formulations.maps.substitution import substituted
from mtml_convex.formulations.metrics.expressions import Affine, MatrixInequality, sum_of
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.naming import unused_name
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import diagonal_scale, project_psd
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.core.quadratic_form import quadratic_forms
from mtml_convex.solvers.core.solution import AnySolution, Status
from mtml_convex.solvers.reductions.reduction import PrimalDual, Reduced, Reduction

#: The ridges' weight as a share of the losses' weight · rows · variance², from which they curve enough.
_WEAK_RIDGE = 0.2
#: The mean squared distance under a lower bound, beside the losses' margin of 1, from which it shapes the metric.
_LEAST_DISTANCE = 0.2


class FormerCone(MatrixInequality):
    """The inequality that stands for a variable's cone. Nobody declared it, so its multiplier is no shadow price."""


class _Sum(NamedTuple):
    """The metric's free part, as the summand that is replaced and the sum of the others."""

    replaced: PSD
    others: Affine

    @property
    def difference(self) -> Affine:
        """The replaced summand, once its name stands for the sum."""
        return self.replaced - self.others

    def restate(self, matrix: Affine) -> Affine:
        whole = substituted(matrix, lambda leaf: self.difference if leaf == self.replaced else leaf)
        shortened = _cancelled(whole)
        # A term counts once for each matrix of its argument, so a stack has to stay one, as in (A + B_t) − B_t.
        return shortened if shortened.axes == whole.axes and shortened.variables else whole


class SubstituteBoundedSum(Reduction):
    """For a metric that is a sum of PSD variables, and that a constraint holds above a PSD matrix."""

    def accepts(self, program: Program) -> bool:
        bounded = _bounded_sum(program)
        return bounded is not None and _has_weak_ridges(program) and not _constrains_difference(program, bounded)

    def apply(self, program: Program) -> Reduced:
        bounded = _bounded_sum(program)
        assert bounded is not None
        restated = program.with_matrices(bounded.restate)
        name = unused_name("cone", {*program.all_terms, *program.constraints, *program.variables})
        restated.constraints = restated.constraints | {name: FormerCone(None, bounded.difference, name=name)}
        return _Substituted(program, restated, *bounded, name)


def _bounded_sum(program: Program) -> _Sum | None:
    slacks = [one.slack for one in program.open_constraints.values() if isinstance(one, MatrixInequality)]
    if not slacks or not isinstance(program.metric, Affine):
        return None
    parts = [part for part in program.metric.summands if part.variables]
    variables = [variable for part in parts for variable in part.variables]
    if len(parts) < 2 or len(set(variables)) < len(variables) or not all(part.is_psd for part in parts):
        return None
    if not all(type(variable) is PSD and variable.name in program.primary for variable in variables):
        return None
    total = sum_of(parts)
    if not any(_is_lower_bound(slack, total, program.tasks) for slack in slacks):
        return None
    for part in parts:
        if type(part) is PSD and part.axes == total.axes and len(part.blocks(program.tasks)) == 1:
            readers = (atom for atom in program.all_terms.values() if part in atom.depends_on(program.metric))
            if all(atom.takes_expressions for atom in readers):
                return _Sum(part, sum_of([other for other in parts if other is not part]))
    return None


def _has_weak_ridges(program: Program) -> bool:
    """With strong ones the parts settle quickly as they are, and their factors need no further inequality."""
    tasks = program.tasks
    names = {variable.name for variable in program.metric.variables}
    forms = quadratic_forms(program, program.varying_terms)
    ridges = sum(form.diagonal[slots].sum() for form in forms for name, slots in form.slots.items() if name in names)
    weight = sum(loss.weights(tasks).mean() for loss in metric_losses(program.terms).values()) or 1.0
    variance = mean_squared_distance(tasks) / (2 * tasks.n_features)
    return bool(ridges < _WEAK_RIDGE * weight * sum(len(task.rows) for task in tasks) * variance * variance)


def _constrains_difference(program: Program, bounded: _Sum) -> bool:
    """Whether a constraint reads B apart from the sum. X − A has the rounding of X, however small B has to be."""
    restated = program.with_matrices(bounded.restate)
    atoms = (atom for constraint in restated.open_constraints.values() for atom in terms_of(constraint))
    read = (set(atom.depends_on(restated.metric)) for atom in atoms)
    return any(bounded.replaced in variables and variables & set(bounded.others.variables) for variables in read)


def _is_lower_bound(slack: Affine, total: Affine, tasks: Tasks) -> bool:
    """Whether the slack is a positive multiple of `total`, less PSD matrices that hold no matrix variable."""
    for multiple in {part.unscaled[0] for part in slack.summands if part.unscaled[0] > 0}:
        bound = _cancelled(multiple * total - slack)
        if bound.is_psd and not any(variable.is_matrix for variable in bound.variables):
            return _is_substantial(bound / multiple, tasks)
    return False


def _is_substantial(bound: Affine, tasks: Tasks) -> bool:
    """A bound far below the metric leaves it as good as of low rank. One that is learnt is taken to matter."""
    if any(part.variables for part in bound.summands if part.unscaled[0]):
        return True
    level = np.diagonal(bound.at_zero(tasks), axis1=-2, axis2=-1).mean()
    return bool(level * mean_squared_distance(tasks) >= _LEAST_DISTANCE)


def _cancelled(matrix: Affine) -> Affine:
    """The same matrix without the pairs of summands that cancel exactly. No factor is rounded."""
    kept: list[Affine] = []
    for part in matrix.summands:
        opposite = next((place for place, other in enumerate(kept) if _are_opposite(part, other)), None)
        if opposite is None:
            kept.append(part)
        else:
            del kept[opposite]
    return sum_of(kept) if kept else 0 * matrix


def _are_opposite(first: Affine, second: Affine) -> bool:
    factor, core = first.unscaled
    other_factor, other = second.unscaled
    if factor != -other_factor:
        return False
    if isinstance(core, Mixed) and isinstance(other, Mixed) and core.core == other.core:
        return core.mixing.shape == other.mixing.shape and not (core.mixing != other.mixing).nnz
    return core == other


@dataclass(frozen=True, eq=False)
class _Substituted(Reduced):
    """The sum has the name of the summand that it replaces, and `cone` is the inequality that keeps that one PSD."""

    replaced: PSD
    others: Affine
    cone: str

    tolerance_share = 0.999
    may_lose_accuracy = True

    def restrict(self, point: PrimalDual) -> PrimalDual:
        values, multipliers = point
        if multipliers is not None:
            by_name = self._tangent_points(multipliers, 1.0)
            if (given := by_name.pop(self.replaced.name, None)) is not None:
                by_name[self.cone] = given
            multipliers = by_name
        return PrimalDual(values and self._moved(values, 1.0), multipliers)

    def invert(self, point: PrimalDual) -> PrimalDual:
        """The multiplier of the sum's cone goes to the cones of all its summands."""
        values, multipliers = point
        name = self.replaced.name
        if values is not None:
            units = diagonal_scale(values[name])
            values = self._moved(values, -1.0)
            values[name] = project_psd(values[name] / units) * units  # the difference is PSD only to the sum's rounding
        if multipliers is not None:
            by_name = self._tangent_points(multipliers, -1.0)
            of_sum = by_name.get(name)
            if (of_inequality := by_name.pop(self.cone, None)) is not None:
                by_name[name] = of_inequality if of_sum is None else of_inequality + of_sum
            if of_sum is not None:
                for other, share in self.others.adjoint(of_sum).items():
                    by_name[other] = by_name.get(other, 0.0) + share
            multipliers = by_name
        return PrimalDual(values, multipliers)

    def invert_result(self, result: AnySolution, options: Options) -> AnySolution | None:
        """A conflict may name the new inequality, so it is sought again among the constraints as they were."""
        return None if result.status is Status.INFEASIBLE else super().invert_result(result, options)

    def _moved(self, values: Values, sign: float) -> dict[str, Floats]:
        """The values with the other summands added to the replaced one, or for the sign −1 taken from it.

        The replaced variable is left out if the values do not give the other summands.
        """
        moved = dict(values)
        value = moved.pop(self.replaced.name, None)
        if value is not None and all(variable.name in moved for variable in self.others.variables):
            moved[self.replaced.name] = np.asarray(value) + sign * self.others.evaluate(moved, self.original.tasks)
        return moved

    def _tangent_points(self, multipliers: Mapping[str, Any], sign: float) -> dict[str, Any]:
        """The multipliers, with those moved that are values of the variables."""

        def moved(given: Any) -> Any:
            if isinstance(given, HingeMultipliers) and isinstance(given.reference, Mapping):
                return replace(given, reference=self._moved(given.reference, sign))
            return self._moved(given, sign) if isinstance(given, Mapping) else given

        return {name: moved(given) for name, given in multipliers.items()}
