"""How the losses' shapes are written in a script."""

import numpy as np

from mtml_convex.formulations.numerics import shapes
from mtml_convex.formulations.numerics.distance_shapes import NegativeRoot, Shortfall
from mtml_convex.solvers.export.script.draft import Draft, NoShortForm


def shape_code(shape: shapes.Shape, draft: Draft, residuals: str = "u") -> str:
    """The shape of each of a vector of residuals."""
    match shape:
        case shapes.Ramp(width=0.0, cap=1.0):
            return f"cp.pos({residuals})"
        case shapes.Ramp(width=0.5) if np.isinf(shape.cap):
            return f"cp.square(cp.pos({residuals}))"
        case shapes.Ramp(cap=1.0):
            width = draft.setting("width", shape.width)
            return f"cp.huber(cp.pos({residuals}), {width}) / (2 * {width})"
        case shapes.Logistic():
            width = draft.setting("width", shape.width)
            return f"{width} * cp.logistic({residuals} / {width})"
        case NegativeRoot():
            return f"-cp.sqrt(-{residuals})"
        case Shortfall():
            return f"cp.square(cp.pos({draft.setting('margin', shape.margin)} - cp.sqrt(-{residuals}))) / 2"
        case shapes.Absolute():
            return f"cp.abs({residuals})"
        case shapes.Quadratic():
            return f"cp.square({residuals})"
        case shapes.Linear():
            return residuals
    raise NoShortForm
