"""The CVXPY forms of the losses' shapes.

A shape that never decreases is applied to slacks that lie above the residuals, so only its least value over larger
slacks has to be right.
"""

from functools import singledispatch

import cvxpy as cp
import numpy as np

from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.numerics import shapes
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.distance_shapes import NegativeRoot, Overshoot, Shortfall
from mtml_convex.solvers.exact.scope import Scope


def shape_total(shape: shapes.Shape, slacks: cp.Expression, masses: Floats, at: Scope) -> cp.Expression:
    """Σ masses · shape(slacks)."""
    if isinstance(shape, shapes.LargestHinges):
        level = at.variable("level")  # at the optimum, the least of the hinges that count
        at.require(level >= 0)
        at.require(slacks >= level)
        return shape.budget * level + masses @ (slacks - level)
    # A sum of squares takes one cone, and not one an entry.
    if isinstance(shape, shapes.Quadratic):
        return cp.sum_squares(cp.multiply(np.sqrt(masses), slacks))
    if isinstance(shape, shapes.Ramp) and shape.cap == np.inf:
        return cp.sum_squares(cp.multiply(np.sqrt(masses / (2 * shape.width)), slacks))
    return masses @ shape_entries(shape, slacks, at)


@singledispatch
def shape_entries(shape: shapes.Shape, slacks: cp.Expression, at: Scope) -> cp.Expression:
    """shape(slacks), entry by entry."""
    raise UnsupportedError(f"The shape {type(shape).__name__} has no CVXPY form. Use solver='first-order'.")


@shape_entries.register
def _(shape: shapes.Ramp, slacks: cp.Expression, at: Scope) -> cp.Expression:
    if shape.cap == np.inf:
        return cp.square(slacks) / (2 * shape.width)
    if shape.width:
        return cp.huber(slacks, shape.width * shape.cap) / (2 * shape.width)
    at.require(slacks >= 0)
    return shape.cap * slacks


@shape_entries.register
def _(shape: shapes.Logistic, slacks: cp.Expression, at: Scope) -> cp.Expression:
    return shape.width * cp.logistic(slacks / shape.width)


@shape_entries.register
def _(shape: NegativeRoot, slacks: cp.Expression, at: Scope) -> cp.Expression:
    return -cp.sqrt(-slacks)


@shape_entries.register
def _(shape: Shortfall, slacks: cp.Expression, at: Scope) -> cp.Expression:
    """This rises again beyond the margin, but the slack is free to stay at the minimum, where it is zero."""
    return (shape.margin**2 - 2 * shape.margin * cp.sqrt(-slacks) - slacks) / 2


@shape_entries.register
def _(shape: Overshoot, slacks: cp.Expression, at: Scope) -> cp.Expression:
    excess = cp.multiply(1 / shape.bounds, slacks)
    return excess - cp.log1p(excess)


@shape_entries.register
def _(shape: shapes.Absolute, slacks: cp.Expression, at: Scope) -> cp.Expression:
    return cp.abs(slacks)


@shape_entries.register
def _(shape: shapes.Quadratic, slacks: cp.Expression, at: Scope) -> cp.Expression:
    return cp.square(slacks)


@shape_entries.register
def _(shape: shapes.Linear, slacks: cp.Expression, at: Scope) -> cp.Expression:
    return slacks
