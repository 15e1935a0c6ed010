"""Chooses the starting point: a warm start, or else the best of a few plain metrics, each at its best scale.

The candidates are made feasible where that is possible, and ranked by an objective that may be estimated on a sample.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.data.spans import TaskSpans
from mtml_convex.formulations.maps.local import LocalMetric
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.variables import BasisMetric
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import compose, diagonal_scale, generalised_eigh
from mtml_convex.solvers.core.feasibility import Feasibility
from mtml_convex.solvers.core.monitor import Monitor
from mtml_convex.solvers.core.pace import seconds_to_decompose
from mtml_convex.solvers.first_order.blocks.divergence import with_best_centres
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.space import Space

_RESCALINGS = 4

#: A metric for each scale.
Family = Callable[[float], Floats]


class _Trial(NamedTuple):
    """A metric, a feasible point near it if one was found, and the estimated objective there."""

    family: Family
    scale: float
    values: Values | None
    estimate: float

    def rank(self) -> tuple[bool, float]:
        return self.values is None, self.estimate


def choose_start(lagrangian: Lagrangian, monitor: Monitor, feasibility: Feasibility) -> tuple[Values | None, float]:
    """A feasible point, if any is found, and an estimate of its objective.

    It is near the warm start, or else near the plain metric and scale with the least estimate.
    """
    space = lagrangian.space
    given = monitor.options.start
    projected = {
        name: variable.project(given[name], space.tasks)
        for name, variable in space.variables.items()
        if given and name in given
    }

    def judged(x: Floats) -> tuple[Values | None, float]:
        feasible = feasibility.restored(space.views(x), tighten=True)
        if feasible is not None and monitor.values is None:  # to fall back on, should there be no time for more
            monitor.offer_point(feasible, np.inf)
        if monitor.values is not None and monitor.seconds_left <= 0:
            return feasible, np.inf
        estimate = lagrangian.estimated_value(x if feasible is None else space.flatten(feasible))
        return feasible, np.inf if np.isnan(estimate) else estimate

    if len(projected) == len(space.variables):
        return judged(space.flatten(projected))

    # A shared part carries the metric, unless a constraint may be in its way.
    canonical = space.problem.metric
    base = canonical.base if isinstance(canonical, LocalMetric) else space.problem.fixed_point.affine
    summands = sorted(space.moving(base), key=lambda part: (not part.is_psd, part.per_task))
    orders = [summands, summands[::-1]] if space.problem.constraints and len(summands) > 1 else [summands]

    def trial(family: Family, scale: float, order: list[Affine]) -> _Trial:
        x = with_best_centres(space, space.flatten(_values_for(space, family(scale), order) | projected))
        return _Trial(family, scale, *judged(x))

    def best_trial(families: Iterable[Family], scale: float) -> _Trial:
        return min((trial(family, scale, order) for family in families for order in orders), key=_Trial.rank)

    best = best_trial(chain([_multiples_of(np.eye(space.tasks.n_features))], _fitted_metrics(lagrangian, monitor)), 1.0)
    for factor in (0.5, 2.0):
        unscaled = best
        for _ in range(_RESCALINGS):
            scaled = best_trial([best.family], factor * best.scale)
            if not scaled.rank() < best.rank():
                break
            best = scaled
        if best is not unscaled:
            break
    return best.values, best.estimate


def _multiples_of(metric: Floats) -> Family:
    return lambda scale: metric * scale


def _fitted_metrics(lagrangian: Lagrangian, monitor: Monitor) -> Iterator[Family]:
    """The identity, a diagonal metric if there is a divergence, and a discriminant metric.

    At the scale 1 they put near pairs at about the distance that suits the loss.
    """
    if monitor.seconds_left <= 0:
        return
    scatters = next(filter(None, (block.scatters() for block in lagrangian.blocks)), None)
    if scatters is None:
        return
    near, distance, covariance = (stack.mean(axis=0) for stack in scatters)
    if not np.trace(near) > 0:
        return
    yield _multiples_of(np.eye(len(near)) * distance / np.trace(near))
    if any(atom.is_bregman for atom in lagrangian.space.problem.terms.values()):
        # A divergence keeps a feature that hardly varies near the prior, and Newton's method is slow to get there.
        yield lambda scale: np.diag(1 / (1 + np.diag(near) * len(near) / (scale * distance)))
    in_spans = isinstance(lagrangian.space.tasks, TaskSpans)  # the tasks' coordinates then have nothing in common
    if in_spans or not monitor.has_time_for(3 * seconds_to_decompose(len(near))):
        return
    spread = 2 * covariance
    scale = diagonal_scale(spread + np.diag(np.where(np.diag(spread) > 0, 0.0, np.trace(spread))))
    floor = 0.1 * np.trace(near / scale) / len(near) * np.eye(len(near))
    ratios, directions = generalised_eigh(spread / scale + floor, near / scale + floor)
    metric = compose(np.maximum(1 - 1 / ratios, 0.05) ** 2, directions) / scale
    yield _multiples_of(metric * distance / np.vdot(metric, near))


def _values_for(space: Space, metric: Floats, summands: list[Affine]) -> dict[str, Floats]:
    """Values that make every task's metric about `metric`, as far as possible through the first summand."""
    values: dict[str, Floats] = {
        name: np.zeros(variable.shape(space.tasks)) for name, variable in space.variables.items()
    }
    for name, variable in space.variables.items():
        if variable.is_matrix:
            # Not quite zero for the other parts, since a divergence may need them positive definite.
            is_other = any(variable in part.variables for part in summands[1:]) or (
                variable.is_local and bool(summands)
            )
            share = 1e-3 if is_other else 1.0
            order = space.orders[name]
            fitting = metric if order == len(metric) else np.eye(order) * np.trace(metric) / len(metric)
            values[name] += share * fitting * variable.present(space.tasks)
    if summands and isinstance(first := summands[0], BasisMetric) and first.weights.name in values:
        lengths = np.einsum("bi,bi->b", np.linalg.solve(metric, first.basis.T).T, first.basis)
        values[first.weights.name] += len(metric) / len(lengths) / np.where(lengths > 0, lengths, np.inf)
    return values
