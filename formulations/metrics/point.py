"""The values of a problem's variables, as its terms see them."""

from dataclasses import dataclass, field

import numpy as np

from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import NotConvexError
from mtml_convex.formulations.maps.local import LocalMetric, canonical_metric
from mtml_convex.formulations.maps.mixed import aligned_to_tasks
from mtml_convex.formulations.metrics.base import Expression, Metric, refuse_local
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.context import IDLE, Context


@dataclass(frozen=True, eq=False)
class Point:
    """The values of a problem's variables, as a term's `value` gets them. `Problem.point` makes one.

    `point[M]` is the value of the variable, constant or sum M.

    Attributes:
        tasks: The problem's tasks.
        metric: The problem's metric.
        values: The array of each variable, by name.

    Examples:
        >>> import numpy as np
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)
        >>> M = F.PSD("M")
        >>> point = F.Problem(train, M, F.TripletLoss()).point({"M": np.eye(3)})
        >>> point[M + F.identity].diagonal(), point.metrics.shape
        (array([2., 2., 2.]), (2, 3, 3))
    """

    tasks: Tasks
    metric: Metric
    values: Values
    context: Context = field(default=IDLE, kw_only=True)

    def __getitem__(self, expression: Expression) -> Floats:
        return expression.value_at(self.values, self.tasks, self.metric)

    def moved(self, values: Values) -> "Point":
        """The point with other values for some variables."""
        return Point(self.tasks, self.metric, {**self.values, **values}, context=self.context)

    @property
    def metrics(self) -> Floats:
        """Every task's whole metric, shape (T, d, d)."""
        return self.affine.matrices(self.values, self.tasks)

    @property
    def largest_entry(self) -> float:
        """The size of the metric's largest entry, or 0 if the metric is not affine."""
        metric = self.metric.declared if isinstance(self.metric, LocalMetric) else self.metric
        return float(np.abs(self[metric]).max()) if isinstance(metric, Affine) else 0.0

    def distances(self, index: int) -> Distances:
        """The squared distances of the task at `index`: `.pairs(first, second)` takes positions in its rows."""
        metric = canonical_metric(self.metric, self.tasks) if self.metric.is_local else self.metric
        return metric.distances(self.values, self.tasks, index).in_context(self.context)

    def pull_back(self, slopes: Floats) -> dict[str, Floats]:
        """A gradient in `metrics` as a gradient in each variable, by name."""
        return aligned_to_tasks(self.affine, self.tasks).pull_back(slopes)

    @property
    def affine(self) -> Affine:
        """The metric, for what needs it to be affine in the variables."""
        if not isinstance(self.metric, Affine):
            refuse_local(self.metric)
            raise NotConvexError(f"The metric must be affine in its variables; got {type(self.metric).__name__}.")
        return self.metric
