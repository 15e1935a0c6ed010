"""On a path of weights, the last two solutions predict the next by a secant in the weights' logarithms."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.core.monitor import Monitor
from mtml_convex.solvers.core.multipliers import Multipliers


class Prediction(NamedTuple):
    """Values, the multipliers of their cones and of the constraints, and a change like the values' error."""

    values: Values
    multipliers: Values
    error: Values


class _Solution(NamedTuple):
    position: Floats
    values: Values
    multipliers: Values


class Predictor:
    """Lives as long as a path. For each value, `predict` comes first and `record` last."""

    def __init__(self) -> None:
        self._solutions: list[_Solution] = []
        self._predicted: Values | None = None
        self._error: Values | None = None

    def predict(self, program: Program) -> Prediction | None:
        self._predicted = None
        position = _position(program)
        shapes = {name: variable.shape(program.tasks) for name, variable in program.primary.items()}
        # The reductions may differ from one value to the next.
        self._solutions = [
            solution
            for solution in self._solutions
            if solution.position.shape == position.shape
            and shapes == {name: value.shape for name, value in solution.values.items()}
        ]
        if len(self._solutions) < 2:
            self._error = None
            return None
        earlier, last = self._solutions
        last_step = last.position - earlier.position
        step = position - last.position
        squared_length = max(float(last_step @ last_step), 1e-100)
        ahead = float(np.clip(step @ last_step / squared_length, -1.0, 1.0))  # the path is too rough for more
        self._predicted = _combined(1 + ahead, last.values, -ahead, earlier.values)
        error = self._error or _combined(1.0, last.values, -1.0, earlier.values)
        growth = np.sqrt(step @ step / squared_length)
        multipliers = _combined(1 + ahead, last.multipliers, -ahead, earlier.multipliers)
        return Prediction(self._predicted, multipliers, {name: growth * value for name, value in error.items()})

    def record(self, monitor: Monitor[Program]) -> None:
        program = monitor.problem
        if monitor.values is None or monitor.multipliers is None or not monitor.proven:
            self._solutions = []
            return
        values = {name: np.asarray(monitor.values[name]) for name in program.primary}
        multipliers = of_cones_and_constraints(program, monitor.multipliers)
        self._error = self._predicted and _combined(1.0, values, -1.0, self._predicted)
        self._solutions = [*self._solutions[-1:], _Solution(_position(program), values, multipliers)]


def of_cones_and_constraints(program: Program, multipliers: Multipliers) -> Values:
    names = (program.primary.keys() | program.constraints.keys()) & multipliers.keys()
    return {name: np.asarray(multipliers[name]) for name in names}


def _position(program: Program) -> Floats:
    tasks = program.tasks
    weights = [atom.weights(tasks) for atom in program.terms.values()]
    bounds = [np.abs(constraint.bounds(tasks)) for constraint in program.scalar_constraints.values()]
    return np.log(np.clip(np.concatenate([[], *weights, *bounds]), 1e-300, 1e300))


def _combined(factor: float, first: Mapping[str, Floats], other: float, second: Mapping[str, Floats]) -> Values:
    return {name: factor * value + other * second.get(name, value) for name, value in first.items()}
