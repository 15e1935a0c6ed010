"""The objective over all the data, with its gradient, in coordinates that have no constraints."""

from dataclasses import dataclass

import numpy as np

from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.embedding import task_values
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.factored import LowRank
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD, Free, NonNegative, Variable
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import square_root, symmetrise
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.core.gradients import Slopes, is_smooth, weighted_gradient
from mtml_convex.solvers.local.slopes import View, has_slope, total_slope


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The objective, and its smoothed form with that form's gradient."""

    objective: float
    smoothed: float
    gradient: Slopes


class WholeObjective:
    """A problem with a factored or an affine metric, as a function of all its variables."""

    def __init__(self, problem: Problem) -> None:
        if not isinstance(problem.metric, LowRank | Affine):
            raise UnsupportedError(
                f"The local solvers take a factored, neural or affine metric; got {type(problem.metric).__name__}."
            )
        self.problem = problem
        self.losses = [(term.weights(problem.tasks), term) for term in problem.terms.values() if has_slope(term)]
        self.others = [term for term in problem.terms.values() if not has_slope(term)]
        for name, term in problem.terms.items():
            if not has_slope(term) and not is_smooth(term):
                raise UnsupportedError(
                    f"The term {name!r} ({type(term).__name__}) has no gradient, which the local solvers need. Give "
                    "it a gradient method" + (", or use solver='auto'." if problem.convex else ".")
                )

    def __call__(self, values: Values, smoothing: float) -> Evaluation:
        problem, tasks = self.problem, self.problem.tasks
        point = Point(tasks, problem.metric, values)
        gradient = {name: np.zeros_like(values[name]) for name in problem.variables}
        objective = smoothed = sum(term.weighted_value(point) for term in self.others)
        for term in self.others:
            for name, part in weighted_gradient(term, point).items():
                gradient[name] += part
        in_matrices = []
        for index in range(len(tasks) if self.losses else 0):
            own = task_values(problem.variables.values(), values, index)
            view = View(tasks, index, point.distances(index), own, smoothing)
            slope = total_slope(((weights[index], term) for weights, term in self.losses), view)
            objective, smoothed = objective + slope.value, smoothed + slope.smoothed
            parts, in_map = list(slope.own.items()), slope.rows.T @ tasks.centred(index)
            if isinstance(problem.metric, LowRank):
                parts += problem.metric.pull_back(own, in_map).items()
            else:
                in_matrices.append(symmetrise(in_map) / 2)
            for name, part in parts:
                gradient[name][index if problem.variables[name].per_task else ...] += part
        for name, part in point.pull_back(np.array(in_matrices)).items() if in_matrices else ():
            gradient[name] += part
        return Evaluation(objective, smoothed, gradient)


class Coordinates:
    """Some variables as one vector. A constrained one is a square; a factor is in units of the features' spread."""

    def __init__(self, problem: Problem, variables: list[Variable]) -> None:
        for variable in variables:
            if not isinstance(variable, Free | PSD | NonNegative):
                raise UnsupportedError(
                    f"The local solvers take Free, PSD and NonNegative variables; got {variable!r}. Fix it with "
                    "problem.fix" + (", or use solver='auto'." if problem.convex else ".")
                )
        self.variables, self.tasks = variables, problem.tasks
        self.ends = np.cumsum([int(np.prod(variable.shape(self.tasks))) for variable in variables])
        projections = problem.metric.projections if isinstance(problem.metric, LowRank) else ()
        squares = sum(np.square(self.tasks.centred(index)).sum(axis=0) for index in range(len(self.tasks)))
        spread = np.sqrt(squares / sum(len(task.rows) for task in self.tasks))
        spread = np.where(spread > 0, spread, 1.0)
        self.units = {variable.name: spread if variable in projections else 1.0 for variable in variables}

    def vector(self, values: Values) -> Floats:
        parts: list[Floats] = []
        for variable in self.variables:
            value = values[variable.name]
            root = square_root if isinstance(variable, PSD) else np.sqrt
            parts.append(value * self.units[variable.name] if isinstance(variable, Free) else root(value))
        return np.concatenate([np.ravel(part) for part in parts])

    def values(self, vector: Floats) -> dict[str, Floats]:
        values = {}
        for variable, part in self._parts(vector):
            if isinstance(variable, PSD):
                values[variable.name] = self._in_blocks(variable, symmetrise(part @ part.mT))
            else:
                values[variable.name] = part / self.units[variable.name] if isinstance(variable, Free) else part**2
        return values

    def pull_back(self, vector: Floats, gradient: Slopes) -> Floats:
        """A gradient in the variables as a gradient in the vector."""
        parts: list[Floats] = []
        for variable, part in self._parts(vector):
            slope = gradient[variable.name]
            if isinstance(variable, PSD):
                parts.append(2 * self._in_blocks(variable, symmetrise(slope)) @ part)
            else:
                parts.append(slope / self.units[variable.name] if isinstance(variable, Free) else 2 * slope * part)
        return np.concatenate([np.ravel(part) for part in parts])

    def _parts(self, vector: Floats) -> list[tuple[Variable, Floats]]:
        parts = zip(self.variables, np.split(vector, self.ends[:-1]), strict=True)
        return [(variable, part.reshape(variable.shape(self.tasks))) for variable, part in parts]

    def _in_blocks(self, variable: PSD, matrices: Floats) -> Floats:
        kept = np.zeros_like(matrices)
        for block in variable.blocks(self.tasks):
            kept[..., block, block] = matrices[..., block, block]
        return kept
