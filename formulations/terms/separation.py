"""The loss of Xing's method, which spreads the dissimilar pairs apart."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.comparison_sets import ListedComparisons
from mtml_convex.formulations.data.comparisons import weighted_pairs
from mtml_convex.formulations.data.distances import spanning_pairs
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.distance_shapes import NegativeRoot
from mtml_convex.formulations.numerics.rounding import spanning_columns
from mtml_convex.formulations.term import ScalarConstraint
from mtml_convex.formulations.terms.distances import SimilarDistances
from mtml_convex.formulations.terms.smooth_pairs import MovablePairSum


@dataclass(frozen=True, eq=False)
class Separation(MovablePairSum):
    """−Σ √d(i, j) over a task's dissimilar pairs. It needs a constraint that bounds the metric.

    Args:
        sample: Take each task's dissimilar pairs from at most this many pairs.
        random_state: The seed of that sample.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> F.Separation().name
        'separation'
    """

    floor = -np.inf

    def comparisons(self, tasks: Tasks, index: int) -> ListedComparisons:
        pairs = self.pairs(tasks, index)
        return replace(pairs.take(pairs.signs < 0), shape=NegativeRoot())

    def unbounded_because(self, fixed: Point, constraints: Collection[Constraint]) -> str | None:
        """A cone solver cannot tell: −√d falls more slowly than any line, so no ray certifies it."""
        tasks = fixed.tasks
        metric = fixed.metric
        if not all(_is_budget(constraint, tasks) for constraint in constraints):
            return None
        if not isinstance(metric, PSD) or not metric.per_task or not metric.present(tasks).all():
            return None
        has_pairs = (weight and self.comparisons(tasks, t).masses.any() for t, weight in enumerate(self.weights(tasks)))
        if not constraints and any(has_pairs):
            return "Nothing limits the metric, so the dissimilar pairs can be spread without end. Add a constraint."
        for index, task in enumerate(tasks):
            pairs, similar, weights = weighted_pairs(task)
            rows = tasks.X[task.rows]
            budgeted = pairs[similar & (weights > 0)]
            every = np.vstack([budgeted, self.comparisons(tasks, index).pairs])
            most_rank_of_budgeted = spanning_columns(*spanning_pairs(rows, *budgeted.T))[0].sum()
            _, least_rank_of_all = spanning_columns(*spanning_pairs(rows, *every.T))
            if self.weights(tasks)[index] and least_rank_of_all > most_rank_of_budgeted:
                return (
                    f"In task {tasks.names[index]!r} the similar pairs do not span the dissimilar ones, so some "
                    "direction separates those at no cost. Add similar pairs, or use fewer features."
                )
        return None

    def latex(self) -> str:
        return r"\Big( -\sum_{(i, j) \in D_t} \sqrt{d_t(i, j)} \Big)"


def _is_budget(constraint: Constraint, tasks: Tasks) -> bool:
    """Whether it bounds the similar pairs' distances from above, and admits the zero matrix."""
    if not isinstance(constraint, ScalarConstraint) or constraint.sense != "<=":
        return False
    are_similar = all(isinstance(term, SimilarDistances) for term in constraint.terms)
    return are_similar and bool((constraint.bounds(tasks) >= 0).all())
