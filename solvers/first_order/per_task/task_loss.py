"""What the solver needs of one task's loss, as a function of that task's metric."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.data.distances import TaskMinorant
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order.per_task.geometry import Geometry


class PulledTriples(NamedTuple):
    """Pairs whose distances are simply added, as triples (i, j, i), and their weights."""

    triples: Ints
    weights: Floats


def sample_of(anchors: Ints) -> Ints:
    """Enough of them to rank a few starting points, in their order. Each costs a pass over all rows."""
    count = max(int(4 * np.sqrt(len(anchors))), 40)
    if 2 * count > len(anchors):
        return anchors
    return anchors[np.sort(np.random.default_rng(0).choice(len(anchors), count, replace=False))]


class TaskLoss(ABC):
    """A smooth stand-in for one task's weighted loss. All but `exact_value` speak of the metric last evaluated.

    Attributes:
        constant, gradient: The affine minorant of the true loss that the current multipliers give.
        takes_factors: Whether `evaluate_factor` is there.
    """

    constant: float
    gradient: Floats
    movement = 0.0
    shortfall = 0.0
    takes_factors = False

    def __init__(self, geometry: Geometry, weight: float) -> None:
        self.geometry = geometry
        self.rows = rows = geometry.rows
        self.weight = weight
        self.spread = rows.T @ rows / max(len(rows), 1)

    @abstractmethod
    def evaluate(self, metric: Floats) -> float:
        """The value. The gradient is left in `gradient`."""

    def evaluate_factor(self, factor: Floats) -> float:
        """The value at factor · factorᵀ. `factor` is overwritten with half the gradient in it."""
        raise NotImplementedError

    @property
    @abstractmethod
    def minorant(self) -> TaskMinorant:
        """`constant` and `gradient`, with the sizes that their rounding depends on."""

    @abstractmethod
    def exact_value(self, metric: Floats) -> float: ...

    def estimated_value(self, metric: Floats) -> float:
        """As `exact_value`, or from a `sample_of` the anchors."""
        return self.exact_value(metric)

    @abstractmethod
    def product(self, dtype: type) -> Callable[[Floats], Floats]: ...

    @abstractmethod
    def root_curvature(self) -> Floats:
        """A matrix A for which Δ ↦ A Δ A resembles the Hessian."""

    @abstractmethod
    def near_scatter(self) -> tuple[Floats, float]:
        """The mean of z zᵀ over pairs that should be close, and a distance that suits them."""

    @abstractmethod
    def product_cost(self) -> float: ...
