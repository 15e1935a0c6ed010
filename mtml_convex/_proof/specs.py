"""Data, variables, linear maps and shapes in the proof file's terms."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from mtml_convex._proof.checker import Json
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.maps.measurements import Measurements
from mtml_convex.formulations.maps.mixed import Mixed
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.metrics.expressions import Affine, Constant
from mtml_convex.formulations.metrics.scalars import ScalarMultiple
from mtml_convex.formulations.metrics.variables import (
    PSD,
    BasisMetric,
    Epigraph,
    Free,
    NonNegative,
    Symmetric,
    TaskCovariance,
)
from mtml_convex.formulations.numerics import shapes
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.distance_shapes import NegativeRoot, Overshoot, Shortfall
from mtml_convex.formulations.numerics.linalg import as_stack
from mtml_convex.formulations.program import Program

Specs: TypeAlias = Iterator[dict[str, Json]]
#: What states an atom, by its exact type, since a subclass may mean something else.
SpecTable: TypeAlias = dict[type, Callable[[Any, Tasks], Specs]]
_VARIABLE_KINDS = {
    PSD: "psd",
    Symmetric: "symmetric",
    NonNegative: "nonnegative",
    Free: "free",
    Epigraph: "free",
    TaskCovariance: "covariance",
}
_SHAPE_NAMES = {
    shapes.Linear: "linear",
    shapes.Absolute: "absolute",
    shapes.Quadratic: "quadratic",
    shapes.LargestHinges: "hinge",
    NegativeRoot: "root",
    Overshoot: "overshoot",
}


def stacked(variable: Variable, value: Floats, tasks: Tasks) -> Floats:
    """A value as the file holds it: a stack of matrices or of vectors."""
    is_square = variable.is_matrix or isinstance(variable, TaskCovariance)
    return np.reshape(value, (variable.count(tasks), *(variable.item_shape(tasks) if is_square else [-1])))


def unknown(what: str, thing: object) -> UnsupportedError:
    return UnsupportedError(
        "A proof file can state only the built-in convex terms and variables, and terms whose `lower` method gives "
        f"those; {what} is a {type(thing).__name__}. Use result.lower_bound or verify for this problem."
    )


def task_spec(task: Task) -> Json:
    return {
        "name": str(task.name),
        "rows": task.rows,
        "labels": task.labels.codes,
        "anchors": task.local(task.anchors),
        "candidates": task.local(task.candidates),
        "weights": task.row_weights,
    }


def variable_spec(variable: Variable, program: Program) -> Json:
    if type(variable) not in _VARIABLE_KINDS:
        raise unknown(f"the variable {variable.name!r}", variable)
    tasks = program.tasks
    spec: Json = {"kind": _VARIABLE_KINDS[type(variable)], "per_task": bool(variable.per_task)}
    if not variable.per_task:
        spec["groups"] = variable.count(tasks)
    if variable.is_matrix:
        spec["blocks"] = block_labels(variable, tasks)
    else:
        spec["size"] = stacked(variable, variable.start(tasks), tasks).shape[1]
    if isinstance(variable, TaskCovariance):
        spec["sources"] = variable.sources
    fixed = program.fixed.get(variable.name)
    return spec | {"fixed": None if fixed is None else stacked(variable, fixed, tasks)}


def block_labels(variable: Variable, tasks: Tasks) -> Ints:
    sizes = [block.stop - block.start for block in variable.blocks(tasks)]
    return np.repeat(np.arange(len(sizes)), sizes)


def operand_spec(expression: object, tasks: Tasks) -> Json:
    parts = [part.unscaled for part in expression.summands] if isinstance(expression, Affine) else [(1.0, expression)]
    return [{"factor": factor, **_core(core, tasks)} for factor, core in parts]


def _core(core: object, tasks: Tasks) -> Json:
    if isinstance(core, Variable):
        return {"variable": core.name, "basis": None}
    if type(core) is BasisMetric:
        return {"variable": core.weights.name, "basis": core.basis}
    if type(core) is Constant:
        return {"variable": None, "constant": as_stack(core.evaluate({}, tasks))}
    if type(core) is ScalarMultiple:
        return _core(core.constant, tasks) | {"variable": core.variable.name}
    if type(core) is Mixed and (np.diff(core.mixing.indptr) == 1).all() and not isinstance(core.core, Mixed):
        selection = {"places": core.mixing.indices, "coefficients": core.mixing.data}
        return _core(core.core, tasks) | {"selection": selection}
    raise unknown("a matrix", core)


def _mixing(matrix: sparse.csr_array) -> Json:
    entries = matrix.tocoo()
    return {"rows": entries.row, "columns": entries.col, "values": entries.data}


def vector_spec(r: Measurements, tasks: Tasks) -> Json:
    blocks = [
        {
            "matrix": operand_spec(block.matrix, tasks),
            "inner": bool(block.is_inner),
            "pairs": np.column_stack([block.first, block.second]),
            "items": block.items,
            "mixing": _mixing(block.mixing),
        }
        for block in r.blocks
    ]
    scalars = [{"variable": variable.name, "mixing": _mixing(mixing)} for variable, mixing in r.scalars]
    return {"offsets": r.offsets, "blocks": blocks, "scalars": scalars}


def shape_spec(shape: shapes.Shape) -> dict[str, Json]:
    if type(shape) in _SHAPE_NAMES:
        return {"shape": _SHAPE_NAMES[type(shape)], "width": 1.0}
    if type(shape) is shapes.Logistic:
        return {"shape": "logistic", "width": shape.width}
    if type(shape) is Shortfall:
        return {"shape": "shortfall", "width": shape.margin}
    if type(shape) is shapes.Ramp and shape.cap == 1:
        return {"shape": "huber" if shape.width else "hinge", "width": shape.width or 1.0}
    if shape == shapes.shape_named("squared"):
        return {"shape": "squared", "width": 1.0}
    raise unknown("a shape", shape)
