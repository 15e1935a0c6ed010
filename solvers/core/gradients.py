"""Gradients of the smooth terms, weights included."""

from functools import singledispatch

import numpy as np

from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.quadratic import Frobenius, Trace

Slopes = dict[str, Floats]


def add_slopes(total: Slopes, more: Slopes, factor: float = 1.0) -> Slopes:
    """`total` with `factor` times `more` added. Neither's arrays are changed."""
    return total | {name: total.get(name, 0.0) + factor * slope for name, slope in more.items()}


def pull_back(expression: Affine, slopes: Floats, weights: Floats) -> Slopes:
    """The gradient of Σ_t weights_t ⟨slopes_t, expression_t⟩."""
    return expression.pull_back(weights[:, None, None] * slopes)


def is_smooth(term: Term) -> bool:
    return term.offers("gradient") or weighted_gradient.dispatch(type(term)) is not weighted_gradient.dispatch(Term)


@singledispatch
def weighted_gradient(term: Term, point: Point) -> Slopes:
    weight, gradient = float(term.weight), term.gradient(point)
    if not isinstance(gradient, dict) or not set(gradient) <= set(point.values):
        raise TypeError(
            f"The gradient of {term.name!r} must be a dict keyed by the names {checks.listing(point.values)}; "
            f"got {checks.listing(gradient) if isinstance(gradient, dict) else type(gradient).__name__}."
        )
    return {name: weight * np.broadcast_to(slope, point.values[name].shape) for name, slope in gradient.items()}


@weighted_gradient.register
def _(term: Trace, point: Point) -> Slopes:
    return pull_back(term.A, point[term.L], term.weights(point.tasks))


@weighted_gradient.register
def _(term: Frobenius, point: Point) -> Slopes:
    weights = term.weights(point.tasks)
    if term.B is None:
        return pull_back(term.A, 2 * point[term.A], weights)
    twice = 2 * (point[term.A] - point[term.B])
    return add_slopes(pull_back(term.A, twice, weights), pull_back(term.B, -twice, weights))
