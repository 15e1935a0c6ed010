"""A group of tasks, which is all that a loss block sees of them.

Stacks go in and come out, with a first axis over the group's tasks. So it does not matter to the block whether they
are taken one by one, all at once or on other machines.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from mtml_convex.formulations.data.comparison_sets import Comparisons
from mtml_convex.formulations.data.distances import Distances
from mtml_convex.formulations.data.soft_neighbours import SoftNeighbours
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order.kernels import packed_products
from mtml_convex.solvers.first_order.per_task.geometry import Geometry
from mtml_convex.solvers.first_order.per_task.task_loss import PulledTriples


class ComparisonTask(NamedTuple):
    """One task's ⟨pull, M⟩ + comparisons, times `weight`. `pulled` is the total weight of the `pairs` in `pull`."""

    geometry: Geometry
    weight: float
    comparisons: Comparisons
    pull: Floats
    pulled: float
    pairs: PulledTriples

    @property
    def rows(self) -> Floats:
        return self.geometry.rows

    def declared_value(self, metric: Floats, threshold: Floats) -> float:
        distances = Distances.under(self.rows, metric)
        pull = float(self.pairs.weights @ distances.pairs(*self.pairs.triples.T[:2]))
        return pull + self.comparisons.shifted(float(threshold)).total(distances)


class SoftmaxTask(NamedTuple):
    geometry: Geometry
    weight: float
    sets: SoftNeighbours

    @property
    def rows(self) -> Floats:
        return self.geometry.rows

    def declared_value(self, metric: Floats, threshold: Floats) -> float:
        return sum(loss for _, loss, _ in self.sets.measured(Distances.under(self.rows, metric)))


Task = TypeVar("Task", ComparisonTask, SoftmaxTask)


class Measure(NamedTuple):
    """The smoothed losses, their gradients in the metrics and thresholds, and their parts of a block's attributes."""

    values: Floats
    gradients: Floats
    in_thresholds: Floats
    movements: Floats
    shortfalls: Floats


class Listing(NamedTuple):
    """Distinct comparisons in runs by task, as positions in the group and in the task's rows, and their multipliers."""

    task: Ints
    triples: Ints
    alpha: Floats

    @classmethod
    def of_tasks(cls, triples: Sequence[Ints], alpha: Sequence[Floats]) -> "Listing":
        task = np.repeat(np.arange(len(alpha), dtype=np.int32), [len(of_task) for of_task in alpha])
        return cls(task, np.concatenate(triples), np.concatenate(alpha))

    def among(self, places: Ints) -> "Listing":
        """For the group of the tasks at these ascending places, without the zeros."""
        kept = (self.alpha > 0) & np.isin(self.task, places)
        return Listing(np.searchsorted(places, self.task[kept]), self.triples[kept], self.alpha[kept])


class Evidence(NamedTuple):
    """The multipliers and the minorants that they give. They come together, so that they are of one evaluation.

    Attributes:
        minorants: A stack of each field of the tasks' `TaskMinorant`s.
        weighted_multipliers: The listing's multipliers, with their comparisons' weights.
        references: For each task that folds comparisons, the metric under which those are the violated ones not listed.
    """

    minorants: tuple[Floats, ...]
    in_thresholds: Floats
    listing: Listing
    weighted_multipliers: Floats
    references: dict[int, Floats]


class Features(NamedTuple):
    """How the variable of one of the metric's summands enters ⟨u vᵀ, M⟩.

    Attributes:
        basis: If the variable weighs vectors, those.
        spans: If the tasks have coordinates of their own, each task's basis in the variable's.
        entries: If it is a matrix, the rows and columns of its distinct entries.
        is_shared: Whether no variable of each task enters in this way.
    """

    factor: float
    basis: Floats | None
    spans: Floats | None
    entries: tuple[Ints, Ints] | None
    is_shared: bool

    def of_tasks(self, places: Ints) -> "Features":
        return self if self.spans is None else self._replace(spans=self.spans[places])

    def of(self, t: int, left: Floats, right: Floats, weights: Floats) -> Floats:
        """A row for each u and v of a task, times the root of its weight."""
        if self.spans is not None:
            left = left @ self.spans[t].T
            right = right @ self.spans[t].T
        left = self.factor * left
        if self.basis is not None:
            return np.sqrt(weights)[:, None] * (left @ self.basis.T) * (right @ self.basis.T)
        assert self.entries is not None
        return packed_products(left, right, weights, *self.entries)


class HessianPart(NamedTuple):
    """Part of a task's Hessian, between two kinds of features. The rest give places in the group and the kinds."""

    task: int
    row: int
    column: int
    block: Floats


NO_LISTING = Listing(np.empty(0, np.int32), np.empty((0, 3), np.int32), np.empty(0))


def blocks_of(kinds: Sequence[Features], t: int, left: Floats, right: Floats, weights: Floats) -> Iterator[HessianPart]:
    features = [kind.of(t, left, right, weights) for kind in kinds]
    for row, column in product(range(len(kinds)), repeat=2):
        yield HessianPart(t, row, column, features[row].T @ features[column])


class TaskGroup(ABC):
    """Smooth stand-ins for some tasks' weighted losses. `measure` moves them, and the rest speak of that point.

    A threshold is what that of a task's pairs is raised by. Where it is no variable, it is 0 and has the gradient 0.
    """

    def takes_factors(self) -> bool:
        """Whether `factor_jobs` is there."""
        return True

    @abstractmethod
    def measure(self, metrics: Floats, thresholds: Floats) -> Measure: ...

    @abstractmethod
    def factor_jobs(self, factors: Floats) -> list[Callable[[], float]]:
        """Jobs that add up to the value at Y Yᵀ, and overwrite the stack Y with half the gradient in it."""

    @abstractmethod
    def exact_values(self, metrics: Floats, thresholds: Floats) -> Floats:
        """The losses themselves, over all pairs. It does not move the group."""

    def estimated_values(self, metrics: Floats, thresholds: Floats) -> Floats:
        """As `exact_values`, but a sample of the anchors may stand for all. It is the same in every call."""
        return self.exact_values(metrics, thresholds)

    @abstractmethod
    def multiply(self, changes: Floats, in_thresholds: Floats) -> tuple[Floats, Floats]:
        """The change of the gradients in the metrics and thresholds, at the precision of `changes`."""

    @abstractmethod
    def curvatures(self) -> tuple[Floats, Floats]:
        """Matrices A for which Δ ↦ A Δ A resembles the Hessian, and the curvature in the thresholds."""

    @abstractmethod
    def costs(self) -> tuple[Floats, Floats]:
        """Rough floating-point operations of `multiply`, and the number of comparisons that have curvature."""

    @abstractmethod
    def scatters(self) -> tuple[Floats, Floats, Floats]:
        """The mean z zᵀ of pairs that should be close, a distance that suits them, and the rows' covariance."""

    @abstractmethod
    def evidence(self) -> Evidence: ...

    # The rest concerns comparisons, and means what it does for a block.

    def blocks(self, kinds: Sequence[Features], coefficients: Floats) -> Iterator[HessianPart]:
        raise NotImplementedError

    def keeps_lists(self) -> bool:
        return False

    def has_drifted(self) -> bool:
        return False

    def set_penalty(self, penalty: float) -> None:  # noqa: B027
        pass

    def expire(self, insist: bool) -> None:  # noqa: B027
        pass

    def update_multipliers(self) -> None:  # noqa: B027
        pass

    def shift_multipliers(self) -> None:  # noqa: B027
        pass

    def remember(self, listing: Listing) -> None:  # noqa: B027
        """Centre the envelopes on these multipliers, and on 0 for all other comparisons."""
