"""Where the solver starts."""

from collections.abc import Iterator

import numpy as np

from mtml_convex.formulations.arrays import Floats, Values
from mtml_convex.formulations.linalg import compose, diagonal_scale
from mtml_convex.formulations.variables import PSD, BasisMetric
from mtml_convex.solvers.first_order.lagrangian import Lagrangian


def starting_points(lagrangian: Lagrangian, given: Values | None) -> Iterator[Floats]:
    """Feasible points to choose from: a warm start, or else the identity, a scaled one and a whitening metric."""
    space = lagrangian.space
    projected = {n: v.project(given[n], space.tasks) for n, v in space.variables.items() if given and n in given}
    for metric in _metrics(lagrangian) if len(projected) < len(space.variables) else [np.empty(0)]:
        yield space.flatten(projected if not metric.size else _values(lagrangian, metric) | projected)


def _metrics(lagrangian: Lagrangian) -> Iterator[Floats]:
    identity = np.eye(lagrangian.space.tasks.n_features)
    yield identity
    if not lagrangian.losses:
        return
    scatters, distances = zip(*(part.near_scatter() for part in lagrangian.losses[0].parts), strict=True)
    scatter, distance = np.mean(scatters, axis=0), np.mean(distances)
    if np.trace(scatter) > 0:
        yield identity * distance / np.trace(scatter)
        scale = diagonal_scale(scatter + np.diag(np.where(np.diag(scatter) > 0, 0.0, np.trace(scatter))))
        values, vectors = np.linalg.eigh(scatter / scale)
        whitening = compose(1 / (values + 0.3), vectors) / scale
        yield whitening * distance / np.vdot(whitening, scatter)


def _values(lagrangian: Lagrangian, metric: Floats) -> dict[str, Floats]:
    """Values that make every task's metric about `metric`, as far as possible through a shared part."""
    space = lagrangian.space
    summands = sorted(getattr(space.problem.metric, "summands", ()), key=lambda part: part.per_task)
    summands = [part for part in summands if part.variables]
    values = {name: np.zeros(variable.shape(space.tasks)) for name, variable in space.variables.items()}
    for name, variable in space.variables.items():
        if isinstance(variable, PSD):
            # Not quite zero for the other parts, since a divergence may need them positive definite.
            share = 1e-3 if variable in summands[1:] else 1.0
            values[name] += share * (variable.project(metric, space.tasks) if variable.by_view else metric)
    if summands and isinstance(first := summands[0], BasisMetric) and first.weights.name in values:
        lengths = np.einsum("bi,bi->b", np.linalg.solve(metric, first.basis.T).T, first.basis)
        values[first.weights.name] += len(metric) / len(lengths) / np.where(lengths > 0, lengths, np.inf)
    return values
