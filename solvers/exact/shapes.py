"""The CVXPY forms of the losses' shapes."""

from functools import singledispatch

import cvxpy as cp
import numpy as np

from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.shapes import (
    LargestHinges,
    Logistic,
    NegativeRoot,
    Overshoot,
    Ramp,
    Shape,
    Shortfall,
)
from mtml_convex.solvers.exact.scope import Scope


@singledispatch
def shape_form(shape: Shape, slacks: cp.Expression, masses: Floats, at: Scope) -> cp.Expression:
    """Σ masses · shape(slacks). Only its least value over larger slacks has to be right."""
    raise UnsupportedError(f"The shape {type(shape).__name__} has no CVXPY form. Use solver='first-order'.")


@shape_form.register
def _(shape: Ramp, slacks: cp.Expression, masses: Floats, at: Scope) -> cp.Expression:
    if shape.cap == np.inf:
        return cp.sum_squares(cp.multiply(np.sqrt(masses / (2 * shape.width)), slacks))
    if shape.width:
        return masses @ cp.huber(slacks, shape.width * shape.cap) / (2 * shape.width)
    at.require(slacks >= 0)
    return shape.cap * masses @ slacks


@shape_form.register
def _(shape: LargestHinges, slacks: cp.Expression, masses: Floats, at: Scope) -> cp.Expression:
    level = at.variable("level")  # at the optimum, the least of the hinges that count
    at.require(level >= 0)
    at.require(slacks >= level)
    return shape.budget * level + masses @ (slacks - level)


@shape_form.register
def _(shape: Logistic, slacks: cp.Expression, masses: Floats, at: Scope) -> cp.Expression:
    return shape.width * masses @ cp.logistic(slacks / shape.width)


@shape_form.register
def _(shape: NegativeRoot, slacks: cp.Expression, masses: Floats, at: Scope) -> cp.Expression:
    return -(masses @ cp.sqrt(-slacks))


@shape_form.register
def _(shape: Shortfall, slacks: cp.Expression, masses: Floats, at: Scope) -> cp.Expression:
    """Short of the onset this rises again, where a larger slack costs nothing."""
    return masses @ (shape.margin**2 - 2 * shape.margin * cp.sqrt(-slacks) - slacks) / 2


@shape_form.register
def _(shape: Overshoot, slacks: cp.Expression, masses: Floats, at: Scope) -> cp.Expression:
    excess = cp.multiply(1 / shape.bounds, slacks)
    return masses @ (excess - cp.log1p(excess))
