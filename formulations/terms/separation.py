"""The loss of Xing's method, which spreads the dissimilar pairs apart."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.distances import scatter
from mtml_convex.formulations.data.hinges import ListedHinges
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import EPSILON, diagonal_scale
from mtml_convex.formulations.numerics.shapes import NegativeRoot
from mtml_convex.formulations.term import Limit
from mtml_convex.formulations.terms.distances import SimilarDistances
from mtml_convex.formulations.terms.smooth_pairs import MovablePairSum

#: A direction with this share of the pairs' spread has none but for rounding.
_NO_SPREAD = 1e-13


@dataclass(frozen=True, eq=False)
class Separation(MovablePairSum):
    """−Σ √d(i, j) over a task's dissimilar pairs."""

    floor = -np.inf

    def hinges(self, tasks: Tasks, index: int) -> ListedHinges:
        pairs = self.pairs(tasks, index)
        return replace(pairs.take(pairs.signs < 0), shape=NegativeRoot())

    def unbounded_because(self, fixed: Point, constraints: Collection[Constraint]) -> str | None:
        """A cone solver cannot tell: −√d falls more slowly than any line, so no ray certifies it."""
        tasks, metric = fixed.tasks, fixed.metric
        budgets = [c for c in constraints if isinstance(c, Limit) and c.sense == "<=" and (c.bounds(tasks) >= 0).all()]
        if len(budgets) < len(constraints) or not all(
            isinstance(t, SimilarDistances) for c in budgets for t in c.terms
        ):
            return None
        if not isinstance(metric, PSD) or not metric.per_task or not metric.present(tasks).all():
            return None
        if not budgets:
            return "Nothing limits the metric, so the dissimilar pairs can be spread without end. Add a constraint."
        for index, cost in enumerate(SimilarDistances().costs(tasks)):
            hinges = self.hinges(tasks, index)
            spread = scatter(tasks.centred(index), hinges.pairs[:, 0], hinges.pairs[:, 1], hinges.masses)
            if self.weights(tasks)[index] and np.isinf(_most_within_budget(spread, cost)):
                return (
                    f"In task {tasks.names[index]!r} the similar pairs do not span the dissimilar ones, so some "
                    "direction separates those at no cost. Add similar pairs, or use fewer features."
                )
        return None

    def latex(self) -> str:
        return r"\Big( -\sum_{(i, j) \in D_t} \sqrt{d_t(i, j)} \Big)"


@dataclass(frozen=True)
class BudgetedPSD(PSD):
    """Xing's matrices. The problem states their budget as a constraint; `project` keeps to that too."""

    per_task: bool = True

    @property
    def fills_cone(self) -> bool:
        return True

    def project(self, value: Floats, tasks: Tasks) -> Floats:
        """Clip the eigenvalues, then scale an overspent matrix to just inside its budget."""
        clipped = self.project_cone(value, tasks)
        products = SimilarDistances().costs(tasks) * clipped
        spent = products.sum(axis=(1, 2), keepdims=True)
        rounding = 16 * EPSILON * np.abs(products).sum(axis=(1, 2), keepdims=True)
        return clipped / np.maximum(spent + rounding, 1.0)


def _most_within_budget(gain: Floats, cost: Floats) -> float:
    """The most of ⟨gain, M⟩ over PSD M with ⟨cost, M⟩ ≤ 1, for PSD `gain` and `cost`."""
    if not gain.any():
        return 0.0
    balance = np.trace(cost) / np.trace(gain) or 1.0
    total = cost + balance * gain
    scale = diagonal_scale(total)
    values, vectors = np.linalg.eigh(total / scale)
    kept = values > _NO_SPREAD * values[-1]  # in the other directions the rows do not differ at all
    whiten = vectors[:, kept] / np.sqrt(values[kept])
    share = np.linalg.eigvalsh(whiten.T @ (cost / scale) @ whiten)[0]
    rounding = max(_NO_SPREAD, len(values) * EPSILON * values[-1] / values[kept][0])
    return np.inf if share <= rounding else float((1 - share) / share / balance)
