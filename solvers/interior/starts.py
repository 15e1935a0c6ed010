"""Where the method starts when there is no prediction."""

import numpy as np

from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.interior.conic import ConicForm

# The mean distance of a cold start, under each matrix and under the weights of a basis, of which few stay.
_MATRIX_DISTANCE = 2.5
_BASIS_DISTANCE = 15.0
_LEAST_VARIANCE = 1e-24  # of the largest, for a direction to count as seen


def even_point(form: ConicForm, loss: float) -> Floats:
    """An x at which every direction adds alike to the distances, unless its ridge would then cost more than `loss`."""
    layout = form.layout
    program = form.atoms.program
    rows = np.concatenate([program.tasks.centred(index) for index in range(len(program.tasks))])
    covariance = rows.T @ rows / max(len(rows), 1)
    identity = np.eye(len(covariance))
    bases = {summand.item: summand.basis for summands in form.atoms.metric.summands for summand in summands}
    x = layout.pack(program.start())
    for item, place in layout.places.items():
        subspace = layout.subspaces.get(item)
        if subspace is not None and program.primary[item.name].cone is Cone.SEMIDEFINITE:
            axes = identity if subspace.basis is None else subspace.basis
            weights = _MATRIX_DISTANCE * _even_weights(axes.T, covariance)
            if ridge := form.curvatures[place.start]:
                prior = np.abs(form.linear[place]).max() / ridge
                weights = np.minimum(weights, prior + np.sqrt(loss / (ridge * len(weights) * len(layout.places))))
            x[place] = subspace.pack((axes * weights) @ axes.T + weights.min() * (identity - axes @ axes.T))
        elif (basis := bases.get(item)) is not None:
            x[place] = _BASIS_DISTANCE * _even_weights(basis, covariance)
    return x


def _even_weights(vectors: Floats, covariance: Floats) -> Floats:
    """Those of the v vᵀ, for the rows v of `vectors`, under which the mean distance is 1."""
    variances = np.vecdot(vectors @ covariance, vectors)
    variances = np.where(variances > _LEAST_VARIANCE * variances.max(), variances, variances.max() or 1.0)
    return 1 / (2 * len(variances) * variances)
