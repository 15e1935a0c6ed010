"""The two halves of Xing's method: dissimilar pairs spread apart, and similar pairs held to a budget."""

from dataclasses import dataclass

import numpy as np

from mtml_convex.formulations.data.comparisons import listed_pairs
from mtml_convex.formulations.data.distances import scatter
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.numerics.linalg import EPSILON
from mtml_convex.formulations.terms.pairwise import PairwiseLoss


@dataclass(frozen=True, eq=False)
class Separation(PairwiseLoss):
    """−Σ √d(i, j) over a task's dissimilar pairs."""

    floor = -np.inf

    def pairs(self, tasks: Tasks, index: int) -> tuple[Ints, Bools]:
        pairs, similar = super().pairs(tasks, index)
        return pairs[~similar], similar[~similar]

    def of_distances(self, distances: Floats, similar: Bools, index: int) -> Floats:
        return -np.sqrt(np.maximum(distances, 0.0))

    def latex(self) -> str:
        return r"\Big( -\sum_{(i, j) \in D_t} \sqrt{d_t(i, j)} \Big)"


@dataclass(frozen=True)
class BudgetedPSD(PSD):
    """A PSD matrix for each task, under which the distances of the task's similar pairs add up to at most 1."""

    per_task: bool = True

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
