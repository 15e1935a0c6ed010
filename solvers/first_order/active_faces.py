"""Moves an iterate onto the faces of the matrix inequalities that their multipliers show to be active.

An iterate misses an inequality by a little, and mixing it with a Slater point raises the objective in proportion. On
the active face ⟨Z, slack⟩ is zero, so by stationarity the objective there errs only by the square of the miss.

The slack's least eigenvalues, as many as the multiplier's rank, are set to zero by a change of one variable. They are
taken relative to the sum of the slack's parts, which makes the move independent of the features' units, keeps the
eigenvectors between two multiples of the identity, and keeps A in its cone if the slack is B − A.
"""

from collections.abc import Container, Sequence

import numpy as np

from mtml_convex.formulations.metrics.base import Cone, Variable
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import EPSILON, as_stack, compose, diagonal_scale
from mtml_convex.solvers.first_order.blocks.matrix_inequality import MatrixInequalityBlock

_REACH = 3.0  # times the iterate's distance from the face, beyond which an eigenvalue is not one of the active ones
_LEAST_SIZE = 1e-10  # of an eigenvalue of the sum of the slack's parts, once the features' units are taken out
_LEFT_CONE = 1e-13  # a negative eigenvalue of the changed variable, in the same units, that is more than rounding


def onto_active_faces(x: Floats, blocks: Sequence[MatrixInequalityBlock], pinned: Container[Variable]) -> Floats:
    """`x` lies in the variables' cones, and so does the result. The `pinned` variables stay as they are."""
    pivots = [(block, pivot) for block in blocks if (pivot := _pivot(block, pinned))]
    if not pivots or not np.isfinite(x).all():
        return x
    moved = x.copy()
    # The moves that cost most come first, so that the cheaper ones can make up for them.
    for block, pivot in sorted(pivots, key=lambda pair: -pair[0].curvatures[pair[1]]):
        _move(moved, block, pivot)
    return moved


def _pivot(block: MatrixInequalityBlock, pinned: Container[Variable]) -> Variable | None:
    """Of the variables of which the slack holds a plain multiple, the one with the least curvature."""
    cores = [summand.unscaled[1] for summand in block.slack.summands if summand.unscaled[0]]
    once = [variable for variable in block.curvatures if block.slack.variables.count(variable) == 1]
    plain = [variable for variable in once if variable in cores and variable not in pinned]
    return min(plain, key=block.curvatures.__getitem__, default=None)


def _move(x: Floats, block: MatrixInequalityBlock, pivot: Variable) -> None:
    """Change the pivot in `x`, unless that would take it out of its cone."""
    space = block.space
    point = space.point(x)
    parts = [summand.unscaled for summand in block.slack.summands]
    multiple = next(factor for factor, core in parts if core == pivot)
    slack = as_stack(point[block.slack])
    size = np.zeros_like(slack)
    for factor, core in parts:
        size += abs(factor) * (point[core] if core.is_psd else _absolute(point[core]))
    # A feature whose entries are mere rounding must not be scaled up to the size of the others.
    size += _LEAST_SIZE * block.evened_out(size)
    values = space.items(x, pivot)
    if len(values) == len(slack):
        eigenvalues, directions = _relative_spectrum(slack, size)
        is_active = np.arange(slack.shape[-1]) < block.ranks[:, None]
        is_near = eigenvalues * block.relative_lengths(directions) <= _REACH
        raised = -compose(eigenvalues * ((eigenvalues < 0) | (is_active & is_near)), directions)
    else:  # one matrix cannot put several slacks on their faces, so it only removes their violations, one by one
        raised = np.zeros_like(values)
        for one_slack, one_size in zip(slack, size, strict=True):
            eigenvalues, directions = _relative_spectrum(one_slack + raised, one_size + np.sign(multiple) * raised)
            raised -= compose(np.minimum(eigenvalues, 0.0), directions)
    changed = values + pivot.present(space.tasks) * raised / multiple
    if pivot.cone is not Cone.FREE:
        units = diagonal_scale(values)
        spectra = np.linalg.eigvalsh(changed / units)
        # A matrix that has shrunk still has the rounding of its former size.
        if (is_rough := spectra[:, 0] < -len(spectra.T) * EPSILON * spectra[:, -1]).any():
            changed[is_rough] = (pivot.project_cone(changed / units, space.tasks) * units)[is_rough]
        leaves_cone = spectra[:, 0] < -_LEFT_CONE
        changed[leaves_cone] = values[leaves_cone]
    values[:] = changed


def _absolute(matrices: Floats) -> Floats:
    units = diagonal_scale(matrices)
    eigenvalues, vectors = np.linalg.eigh(matrices / units)
    return compose(np.abs(eigenvalues), vectors) * units


def _relative_spectrum(slack: Floats, size: Floats) -> tuple[Floats, Floats]:
    """Ascending λ and directions v, with slack = Σ λ v vᵀ and size = Σ v vᵀ."""
    units = np.sqrt(np.diagonal(diagonal_scale(size), axis1=1, axis2=2))[:, :, None]
    sizes, axes = np.linalg.eigh(size / (units * units.mT))
    roots = np.sqrt(np.maximum(sizes, _LEAST_SIZE))[:, None]
    whitener = axes / roots / units
    eigenvalues, vectors = np.linalg.eigh(whitener.mT @ slack @ whitener)
    return eigenvalues, (units * axes * roots) @ vectors
