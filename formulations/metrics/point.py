"""The values of a problem's variables, as its terms see them."""

from dataclasses import dataclass

from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import NotConvexError
from mtml_convex.formulations.metrics.base import Expression, Metric, Operand
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.numerics.arrays import Floats, Values


@dataclass(frozen=True, eq=False)
class Point:
    """`point[M]` is the value of the variable, constant or sum M."""

    tasks: Tasks
    metric: Metric
    values: Values

    def __getitem__(self, expression: Expression) -> Floats:
        if isinstance(expression, Operand):
            return expression.evaluate(self.values, self.tasks)
        return self.values[expression.variables[0].name]

    def moved(self, values: Values) -> "Point":
        """The point with other values for some variables."""
        return Point(self.tasks, self.metric, {**self.values, **values})

    @property
    def metrics(self) -> Floats:
        """Every task's whole metric, shape (T, d, d)."""
        return self.affine.matrices(self.values, self.tasks)

    def distances(self, index: int) -> Distances:
        """The squared distances of the task at `index`: `.pairs(first, second)` takes positions in its rows."""
        return self.metric.distances(self.values, self.tasks, index)

    def pull_back(self, slopes: Floats) -> dict[str, Floats]:
        """A gradient in `metrics` as a gradient in each variable, by name."""
        return self.affine.pull_back(slopes)

    @property
    def affine(self) -> Affine:
        """The metric, for what needs it to be affine in the variables."""
        if not isinstance(self.metric, Affine):
            raise NotConvexError(f"The metric must be affine in its variables; got {type(self.metric).__name__}.")
        return self.metric
