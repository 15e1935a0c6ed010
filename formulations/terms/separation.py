"""The two halves of Xing's method: dissimilar pairs spread apart, and similar pairs held to a budget."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mtml_convex.formulations.data.comparisons import listed_pairs
from mtml_convex.formulations.data.distances import scatter
from mtml_convex.formulations.data.hinges import ListedHinges
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.numerics.linalg import EPSILON, diagonal_scale
from mtml_convex.formulations.numerics.shapes import NegativeRoot
from mtml_convex.formulations.terms.offers import Minorant
from mtml_convex.formulations.terms.smooth_pairs import MovablePairSum

#: A direction with this share of the pairs' spread has none but for rounding.
_NO_SPREAD = 1e-13


@dataclass(frozen=True, eq=False)
class Separation(MovablePairSum):
    """−Σ √d(i, j) over a task's dissimilar pairs."""

    floor = -np.inf

    def pairs(self, tasks: Tasks, index: int) -> tuple[Ints, Bools]:
        pairs, similar = super().pairs(tasks, index)
        return pairs[~similar], similar[~similar]

    def hinges(self, tasks: Tasks, index: int) -> ListedHinges:
        return ListedHinges.of_pairs(
            len(tasks.members[index].rows), 1.0, *self.pairs(tasks, index), 0.0, NegativeRoot()
        )

    def of_lines(self, point: Point, lines: Iterable[tuple[float, Floats]]) -> Minorant:
        """Under a budget the linear part has a known least value, and the multipliers a best scale."""
        if isinstance(point.metric, BudgetedPSD):
            together = zip(lines, point.metric.costs(point.tasks), strict=True)
            lines = [(-2 * np.sqrt(-c * _most_within_budget(-G, cost)), 0 * G) for (c, G), cost in together]
        return super().of_lines(point, lines)

    def unbounded_because(self, fixed: Point) -> str | None:
        """A cone solver cannot tell: −√d falls more slowly than any line, so no ray certifies it."""
        tasks, metric = fixed.tasks, fixed.metric
        if not isinstance(metric, BudgetedPSD) or metric.by_view:
            return None
        for index, cost in enumerate(metric.costs(tasks)):
            spread = scatter(tasks.centred(index), *self.pairs(tasks, index)[0].T)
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
    """A PSD matrix for each task, under which the distances of the task's similar pairs add up to at most 1."""

    per_task: bool = True
    fills_cone = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.per_task:
            raise ValueError(f"{self.name} has a budget for each task, so per_task must be True.")

    def costs(self, tasks: Tasks) -> Floats:
        """For each task, the C with ⟨C, M⟩ the sum of its similar pairs' distances."""
        costs = np.empty(self.shape(tasks))
        for index, task in enumerate(tasks):
            pairs, similar = listed_pairs(task)
            costs[index] = scatter(tasks.centred(index), *pairs[similar].T)
        return costs

    def project(self, value: Floats, tasks: Tasks) -> Floats:
        """Clip the eigenvalues, then scale an overspent matrix to just inside its budget."""
        clipped = super().project(value, tasks)
        products = self.costs(tasks) * clipped
        spent = products.sum(axis=(1, 2), keepdims=True)
        rounding = 16 * EPSILON * np.abs(products).sum(axis=(1, 2), keepdims=True)
        return clipped / np.maximum(spent + rounding, 1.0)

    def constraint_latex(self) -> str:
        budget = rf"\sum_{{(i, j) \in S_t}} (x_i - x_j)^\top {self.latex()} (x_i - x_j) \le 1"
        return rf"{super().constraint_latex()},\; {budget}"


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
