"""Losses on pairs whose shape is not the hinge, with s = +1 for a similar pair and −1 for a dissimilar one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mtml_convex.formulations.data.comparisons import warn_of_idle_tasks, weighted_pairs
from mtml_convex.formulations.data.distances import twins
from mtml_convex.formulations.data.hinges import AllPairs, Hinges, ListedHinges
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.shapes import Logistic, Shortfall
from mtml_convex.formulations.terms.comparison_loss import ComparisonLoss, HingeMultipliers
from mtml_convex.formulations.terms.loss import Loss
from mtml_convex.formulations.terms.offers import Minorant
from mtml_convex.formulations.terms.pairs import pair_hinges, similar_pairs, warn_of_one_class


@dataclass(frozen=True, eq=False, kw_only=True)
class PairSum(Loss):
    """A sum over the same pairs as `PairLoss`: all i < j, the user's, or a `sample` drawn with `random_state`."""

    sample: int | None = None
    random_state: int = 0

    def __post_init__(self) -> None:
        checks.sampling(self.sample, self.random_state)

    def bind(self, tasks: Tasks) -> Self:
        warn_of_one_class(tasks)
        return self

    def summed_pairs(self) -> tuple[int | None, int] | None:
        return self.sample, self.random_state


class MovablePairSum(PairSum, ComparisonLoss):
    """It leaves out the pairs of two equal rows, which no metric can move."""

    def bind(self, tasks: Tasks) -> Self:
        useful = [bool((self.pairs(tasks, index).signs < 0).any()) for index in range(len(tasks))]
        warn_of_idle_tasks(tasks, useful, "two different rows of different classes")
        return self

    def pairs(self, tasks: Tasks, index: int) -> ListedHinges:
        """The pairs, as hinges with no offset."""
        task = tasks.members[index]
        pairs, similar, masses = weighted_pairs(task, self.sample, self.random_state)
        first, second = twins(tasks.X[task.rows])[pairs.T]
        return ListedHinges.of_pairs(len(task.rows), 1.0, pairs, similar, 0.0, masses=masses).take(
            (first != second) & (masses > 0)
        )

    def comparison_count(self, tasks: Tasks, index: int) -> int:
        """At least as many as `pairs` lists, found without listing a labelled task's."""
        return pair_hinges(tasks.members[index], self.sample, self.random_state, 1.0, 0.0, 0.0).count

    def _checked(self, point: Point, given: object) -> HingeMultipliers:
        """The multiplier may also be the weighted loss's slope in each pair's distance, with the tasks end to end."""
        if isinstance(given, np.ndarray):
            sets = [self.hinges(point.tasks, index).listed() for index in range(len(point.tasks))]
            signs = np.concatenate([hinges.signs for hinges in sets])
            given = HingeMultipliers(
                np.repeat(np.arange(len(sets)), [hinges.count for hinges in sets]),
                np.concatenate([task.rows[hinges.triples] for task, hinges in zip(point.tasks, sets, strict=True)]),
                signs * checks.finite_array(self._multiplier_name, given, signs.shape),
            )
        return super()._checked(point, given)


@dataclass(frozen=True, eq=False)
class SoftplusLoss(PairSum, ComparisonLoss):
    """½ Σ softplus_β(1 − s(τ − d(i, j))), with softplus_β(u) = log(1 + e^{βu})/β."""

    tau: float = 3.0
    beta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("tau", self.tau)
        checks.number("beta", self.beta, above=0)

    def hinges(self, tasks: Tasks, index: int) -> Hinges:
        shape = Logistic(1 / self.beta)
        return pair_hinges(tasks.members[index], self.sample, self.random_state, 0.5, 1.0, self.tau, shape=shape)

    def safe_minorant(self, point: Point) -> Minorant:
        return self.of_priced(point, (similar_pairs(self.hinges(point.tasks, t)) for t in range(len(point.tasks))))

    def settings(self) -> dict[str, float]:
        return {"tau": self.tau, "beta": self.beta}

    def latex(self) -> str:
        return (
            r"\frac{1}{2\beta} \sum_{(i, j) \in P_t} "
            r"\log\big(1 + e^{\beta (1 - s_{ij} (\tau - d_t(i, j)))}\big)"
        )


@dataclass(frozen=True, eq=False)
class ContrastiveLoss(PairSum, ComparisonLoss):
    """Σ of D²/2 over similar pairs and [margin − D]₊²/2 over the others, with D = √d(i, j)."""

    margin: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("margin", self.margin, above=0)

    def hinges(self, tasks: Tasks, index: int) -> Hinges:
        shape = Shortfall(self.margin)
        every = pair_hinges(tasks.members[index], self.sample, self.random_state, 1.0, 0.0, 0.0, shape=shape)
        return replace(every, dissimilar_only=True) if isinstance(every, AllPairs) else every.take(every.signs < 0)

    def pulled(self, tasks: Tasks, index: int) -> Ints:
        return self._similar(tasks.members[index]).pairs

    def pull_weights(self, tasks: Tasks, index: int, pulled: Ints) -> Floats:
        task = tasks.members[index]
        return (task.row_weights[pulled].prod(axis=1) if task.has_labels else self._similar(task).masses) / 2

    def _similar(self, task: Task) -> ListedHinges:
        every = pair_hinges(task, self.sample, self.random_state, 1.0, 0.0, 0.0)
        return every.join(chunk for chunk, _ in similar_pairs(every))

    def settings(self) -> dict[str, float]:
        return {"m": self.margin}

    def latex(self) -> str:
        return (
            r"\frac{1}{2} \Big( \sum_{s_{ij} = 1} d_t(i, j) + "
            r"\sum_{s_{ij} = -1} \big[m - \sqrt{d_t(i, j)}\big]_+^2 \Big)"
        )
