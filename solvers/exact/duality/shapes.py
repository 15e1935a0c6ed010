"""The perspectives of the shapes' conjugates, in CVXPY."""

from functools import singledispatch

import cvxpy as cp
import numpy as np

from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.numerics import shapes
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.distance_shapes import NegativeRoot, Overshoot, Shortfall
from mtml_convex.solvers.exact.duality.lagrangian import Lagrangian


def multipliers_of(shape: shapes.Shape, count: int, name: str) -> cp.Variable:
    return cp.Variable(count, name=name, nonneg=shape.least_multiplier >= 0)


@singledispatch
def conjugates(
    shape: shapes.Shape, a: cp.Expression, w: cp.Expression, masses: Floats, into: Lagrangian
) -> cp.Expression:
    """Σ masses · w·f*(a/w), for the `multipliers_of` the shape, and one w or one for each. It adds f*'s domain."""
    raise UnsupportedError(f"The dual has no CVXPY form of the conjugate of the shape {type(shape).__name__}.")


@conjugates.register
def _(shape: shapes.Ramp, a: cp.Expression, w: cp.Expression, masses: Floats, into: Lagrangian) -> cp.Expression:
    if np.isfinite(shape.cap):
        into.conditions.append(a <= shape.cap * w)
    if np.isfinite(shape.budget):
        into.conditions.append(masses @ a <= shape.budget * w)
    return shape.width / 2 * _squares(a, w, masses, into) if shape.width else cp.Constant(0.0)


@conjugates.register
def _(shape: shapes.Logistic, a: cp.Expression, w: cp.Expression, masses: Floats, into: Lagrangian) -> cp.Expression:
    return shape.width * masses @ (cp.rel_entr(a, w) + cp.rel_entr(w - a, w))


@conjugates.register
def _(shape: NegativeRoot, a: cp.Expression, w: cp.Expression, masses: Floats, into: Lagrangian) -> cp.Expression:
    return masses @ into.squares_over(w * np.ones(len(masses)), 4 * a)


@conjugates.register
def _(shape: Shortfall, a: cp.Expression, w: cp.Expression, masses: Floats, into: Lagrangian) -> cp.Expression:
    return shape.margin**2 / 2 * masses @ (into.squares_over(w * np.ones(len(masses)), w + 2 * a) - w)


@conjugates.register
def _(shape: Overshoot, a: cp.Expression, w: cp.Expression, masses: Floats, into: Lagrangian) -> cp.Expression:
    moved = cp.multiply(shape.bounds, a)
    return masses @ (cp.rel_entr(w, w - moved) - moved)


@conjugates.register
def _(shape: shapes.Absolute, a: cp.Expression, w: cp.Expression, masses: Floats, into: Lagrangian) -> cp.Expression:
    into.conditions += [-w <= a, a <= w]
    return cp.Constant(0.0)


@conjugates.register
def _(shape: shapes.Quadratic, a: cp.Expression, w: cp.Expression, masses: Floats, into: Lagrangian) -> cp.Expression:
    return _squares(a, w, masses, into) / 4


@conjugates.register
def _(shape: shapes.Linear, a: cp.Expression, w: cp.Expression, masses: Floats, into: Lagrangian) -> cp.Expression:
    into.conditions.append(a == w)
    return cp.Constant(0.0)


def _squares(a: cp.Expression, w: cp.Expression, masses: Floats, into: Lagrangian) -> cp.Expression:
    """Σ masses · a²/w."""
    return masses @ into.squares_over(a, w) if w.ndim else cp.quad_over_lin(cp.multiply(np.sqrt(masses), a), w)


def range_latex(shape: shapes.Shape, multiplier: str, w: str) -> list[str]:
    """The domain of the conjugate's perspective."""
    is_capped = bool(np.all(np.equal(shape.largest_multiplier, 1)))
    if shape.least_multiplier == 1:
        return [f"{multiplier} = {w}"]
    if shape.least_multiplier < 0:
        return [rf"|{multiplier}| \le {w}"] * is_capped
    return [rf"0 \le {multiplier} \le {w}" if is_capped else rf"{multiplier} \ge 0"]
