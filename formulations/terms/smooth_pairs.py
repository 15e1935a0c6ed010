"""Losses on pairs whose shape is not the hinge, with s = +1 for a similar pair and −1 for a dissimilar one."""

from dataclasses import dataclass, replace
from typing import Self

from mtml_convex.formulations.atoms.comparisons import similar_pairs
from mtml_convex.formulations.data.comparison_sets import AllPairs, Comparisons, ListedComparisons
from mtml_convex.formulations.data.comparisons import warn_of_idle_tasks, weighted_pairs
from mtml_convex.formulations.data.distances import twins
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.distance_shapes import Shortfall
from mtml_convex.formulations.numerics.shapes import Logistic
from mtml_convex.formulations.terms.comparison_loss import ComparisonLoss
from mtml_convex.formulations.terms.loss import Loss
from mtml_convex.formulations.terms.pairs import pair_comparisons, warn_of_one_class


@dataclass(frozen=True, eq=False, kw_only=True)
class PairSum(Loss):
    """A sum over the same pairs as `PairLoss`: all i < j, the user's, or a `sample` drawn with `random_state`."""

    sample: int | None = None
    random_state: int = 0

    on_pairs = True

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

    def pairs(self, tasks: Tasks, index: int) -> ListedComparisons:
        """The pairs, as comparisons with no offset."""
        task = tasks.members[index]
        pairs, similar, masses = weighted_pairs(task, self.sample, self.random_state)
        first, second = twins(tasks.X[task.rows])[pairs.T]
        return ListedComparisons.of_pairs(len(task.rows), 1.0, pairs, similar, 0.0, masses=masses).take(
            (first != second) & (masses > 0)
        )

    def comparison_count(self, tasks: Tasks, index: int) -> int:
        """At least as many as `pairs` lists, found without listing a labelled task's."""
        return pair_comparisons(tasks.members[index], self.sample, self.random_state, 1.0, 0.0, 0.0).count


@dataclass(frozen=True, eq=False)
class SoftplusLoss(PairSum, ComparisonLoss):
    """½ Σ softplus_β(1 − s(τ − d(i, j))) over a task's pairs, with softplus_β(u) = log(1 + e^{βu})/β.

    s is +1 for a similar pair and −1 for a dissimilar one.

    Args:
        tau: The squared distance that separates similar from dissimilar pairs.
        beta: The sharpness of the softplus.
        sample: Use at most this many pairs a task, drawn uniformly.
        random_state: The seed of that sample.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> tasks = mc.Tasks.from_pairs([[0.0], [1.0], [2.0]], [(0, 1), (0, 2)], [True, False])
        >>> round(F.Problem(tasks, F.PSD("M"), F.SoftplusLoss(tau=3.0)).objective({"M": [[1.0]]}), 3)
        0.503
    """

    tau: float = 3.0
    beta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("tau", self.tau)
        checks.number("beta", self.beta, above=0)

    def comparisons(self, tasks: Tasks, index: int) -> Comparisons:
        shape = Logistic(1 / self.beta)
        return pair_comparisons(tasks.members[index], self.sample, self.random_state, 0.5, 1.0, self.tau, shape=shape)

    def settings(self) -> dict[str, float]:
        return {"tau": self.tau, "beta": self.beta}

    def latex(self) -> str:
        return (
            r"\frac{1}{2\beta} \sum_{(i, j) \in P_t} "
            r"\log\big(1 + e^{\beta (1 - s_{ij} (\tau - d_t(i, j)))}\big)"
        )


@dataclass(frozen=True, eq=False)
class ContrastiveLoss(PairSum, ComparisonLoss):
    """Σ of D²/2 over similar pairs and [margin − D]₊²/2 over the others, with D = √d(i, j).

    Args:
        margin: The distance beyond which a dissimilar pair costs nothing.
        sample: Use at most this many pairs a task, drawn uniformly.
        random_state: The seed of that sample.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> tasks = mc.Tasks.from_pairs([[0.0], [1.0], [2.0]], [(0, 1), (0, 2)], [True, False])
        >>> F.Problem(tasks, F.PSD("M"), F.ContrastiveLoss(margin=3.0)).objective({"M": [[1.0]]})
        1.0
    """

    margin: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("margin", self.margin, above=0)

    def comparisons(self, tasks: Tasks, index: int) -> Comparisons:
        shape = Shortfall(self.margin)
        every = pair_comparisons(tasks.members[index], self.sample, self.random_state, 1.0, 0.0, 0.0, shape=shape)
        return replace(every, dissimilar_only=True) if isinstance(every, AllPairs) else every.take(every.signs < 0)

    def pulled(self, tasks: Tasks, index: int) -> Ints:
        return self._similar(tasks.members[index]).pairs

    def pull_weights(self, tasks: Tasks, index: int, pulled: Ints) -> Floats:
        task = tasks.members[index]
        return (task.row_weights[pulled].prod(axis=1) if task.has_labels else self._similar(task).masses) / 2

    def _similar(self, task: Task) -> ListedComparisons:
        every = pair_comparisons(task, self.sample, self.random_state, 1.0, 0.0, 0.0)
        return every.join(chunk for chunk, _ in similar_pairs(every))

    def settings(self) -> dict[str, float]:
        return {"m": self.margin}

    def latex(self) -> str:
        return (
            r"\frac{1}{2} \Big( \sum_{s_{ij} = 1} d_t(i, j) + "
            r"\sum_{s_{ij} = -1} \big[m - \sqrt{d_t(i, j)}\big]_+^2 \Big)"
        )
