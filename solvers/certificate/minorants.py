"""Affine functions that lie below the terms other than losses."""

from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np

from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import EPSILON, symmetrise
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.term import Term
from mtml_convex.solvers.core.gradients import Slopes, add_slopes, is_smooth, weighted_gradient
from mtml_convex.solvers.core.proximal import Proximal, proximal

#: The relative rounding error allowed for in a sum.
ROUNDING = 32 * EPSILON


@dataclass(frozen=True, eq=False)
class Minorant:
    """constant + Σ ⟨slopes[name], variable⟩, which a weighted term never falls below on the feasible set."""

    constant: float
    slopes: Slopes
    #: The size of the numbers that were cancelled to get `constant`.
    size: float = 0.0

    @classmethod
    def tangent(cls, value: float, slopes: Slopes, at: Values) -> "Minorant":
        products = [slope * at[name] for name, slope in slopes.items()]
        size = abs(value) + sum(float(np.abs(product).sum()) for product in products)
        return cls(value - sum(float(product.sum()) for product in products), slopes, size)

    def __add__(self, other: "Minorant") -> "Minorant":
        return Minorant(self.constant + other.constant, add_slopes(self.slopes, other.slopes), self.size + other.size)


@singledispatch
def minorant(term: Term, problem: Problem, point: Point, multiplier: Any) -> Minorant:
    """From the term's multiplier if it has one, and otherwise its tangent at `point`."""
    shrinker = proximal(term, problem)
    if shrinker is not None and (isinstance(multiplier, np.ndarray) or not is_smooth(term)):
        at = point[shrinker.variable]
        size = float(np.linalg.norm(at)) or 1.0
        if multiplier is None or not np.any(multiplier):
            return through_prox(shrinker, at, 1e-6 * size**2 / (abs(shrinker.value(at)) or 1.0))
        slope = checks.finite_array(f"The multiplier of {term.name!r}", multiplier, at.shape)
        step = size / float(np.linalg.norm(slope))
        return through_prox(shrinker, at + step * slope, step)
    if not is_smooth(term):
        return Minorant(float(term.weights(problem.tasks).sum()) * term.floor, {})
    point = tangent_point(problem, point, multiplier)
    return Minorant.tangent(term.weighted_value(point), weighted_gradient(term, point), point.values)


def through_prox(shrinker: Proximal, value: Floats, step: float) -> Minorant:
    """What a prox takes off its argument is a subgradient at its image, so no conjugate is needed."""
    value = symmetrise(value) if isinstance(shrinker.variable, PSD) else value
    image, name = shrinker.prox(value, step), shrinker.variable.name
    return Minorant.tangent(shrinker.value(image), {name: (value - image) / step}, {name: image})


def tangent_point(problem: Problem, point: Point, multiplier: Any) -> Point:
    """`point`, moved to where a smooth term's multiplier says that its tangent is to be taken."""
    if multiplier is None:
        return point
    moved = problem.check_values(multiplier)
    moved = {n: symmetrise(v) if isinstance(problem.variables[n], PSD) else v for n, v in moved.items()}
    return Point(point.tasks, point.metric, {**point.values, **moved})
