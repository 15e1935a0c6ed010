"""The sum of the k largest losses in each group of an affine vector's entries.

With shares θ in [0, 1] that add up to k in each group, and a multiplier α of the shape φ for each entry, the atom lies
above Σ θ·(α·z − φ*(α)). Its multiplier is y = θα, and the best θ for a given y is min(1, |y|/λ) for one λ a group.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtml_convex.formulations.atoms.grouped_loss import GroupedLoss
from mtml_convex.formulations.atoms.vector_atom import IN_GROUP, Envelope
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.rounding import ROUNDING
from mtml_convex.formulations.numerics.shapes import Shape, optional_shape

# Of the search for the level at which a group's shares add up to k.
_MOST_STEPS = 100
_ACCURACY = 1e-13


@dataclass(frozen=True, eq=False)
class SumLargest(GroupedLoss):
    """The k largest values of shape(r) in each group, summed over the groups. A smaller group counts whole.

    Args:
        r: An affine vector.
        k: How many entries of each group count.
        shape: As for `Sum`. Without one, the entries themselves are summed.
        groups: A label for each entry. By default all entries form one group.
        width: The width of the Huber and logistic shapes.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> residuals = 1 + F.sqdist([0, 0, 1], [1, 1, 0]) - F.sqdist([0, 0, 1], [2, 3, 2])
        >>> loss = F.SumLargest(residuals, 1, "hinge", groups=[0, 0, 1])
    """

    k: int
    shape: str | None = None
    groups: Any = None
    width: float = 1.0

    def __post_init__(self) -> None:
        checks.integer("k", self.k)
        optional_shape(self.shape, self.width)
        super().__post_init__()

    @property
    def function(self) -> Shape:
        """The shape φ."""
        return optional_shape(self.shape, self.width)

    @property
    def floor(self) -> float:  # type: ignore[override]
        return self.function.floor

    @property
    def counts(self) -> Ints:
        """How many entries of each group count."""
        return np.minimum(self.partition.sizes, self.k)

    def values(self, z: Floats, tasks: Tasks) -> Floats:
        losses = self.function.value(z)
        among = np.flatnonzero(losses > self.floor)  # sorting is the main cost, and most losses are zero
        return losses[among][self.partition.ranks(losses, among) < self.k].sum(keepdims=True)

    def subgradient(self, z: Floats) -> Floats:
        return self.function.derivative(z) * (self.partition.ranks(self._sizes(z), np.arange(len(z))) < self.k)

    def envelope(self, z: Floats, old: Floats, sigma: float) -> Envelope:
        """The proximal point clips the entries near the k-th largest to one level, found for each group."""
        shape = self.function
        groups = self.partition
        shifted = z + old / sigma
        sizes = self._sizes(shifted)
        signs = np.sign(shifted) if shape.least_multiplier < 0 else 1.0
        whole, whole_curvatures = shape.envelope(sizes, sigma)

        least = 0.0 if shape.least_multiplier < 0 else shape.onset
        lowest = np.maximum(-groups.maxima(whole / sigma - sizes), least)
        # Only a group with more than k entries that count has to be clipped.
        is_crowded = np.bincount(groups.codes, whole > 0) > self.k
        rivals = np.flatnonzero((whole > 0) & is_crowded[groups.codes])
        codes = groups.codes[rivals]
        rival_sizes = sizes[rivals]

        def excess(levels: Floats) -> Floats:
            steepness = np.maximum(shape.derivative(np.nextafter(levels, np.inf)), 1e-300)[codes]
            shares = np.clip(sigma * (rival_sizes - levels[codes]), 0.0, steepness) / steepness
            return np.bincount(codes, shares, len(groups)) / self.k - 1

        levels = _first_root(excess, lowest, np.maximum(groups.maxima(sizes), lowest))
        clipped = sigma * np.maximum(sizes - levels[groups.codes], 0.0)
        is_tied = (clipped > 0) & (clipped < whole)
        curvatures = np.where(is_tied, sigma, whole_curvatures * (clipped > 0))
        # The level follows the tied entries, unless it rests where the shape's derivative jumps from 0.
        left = self.counts - groups.sums((clipped > 0) & ~is_tied)
        resistance = sigma * groups.sums(is_tied) + np.maximum(left, 0.0) * shape.curvature(levels)
        following = (levels > lowest + 1e-14 * np.abs(groups.maxima(sizes))) * sigma / np.maximum(resistance, 1e-300)

        def jacobian(direction: Floats) -> Floats:
            rise = following * groups.sums(is_tied * signs * direction)
            return curvatures * direction - sigma * is_tied * signs * rise[groups.codes]

        return Envelope(signs * np.minimum(whole, clipped), jacobian, curvatures)

    def dual_point(self, y: Floats) -> tuple[Floats, Floats]:
        shares, alpha = self.shares_and_multipliers(y)
        return shares * alpha, shares * self.function.conjugate(alpha)

    def shares_and_multipliers(self, y: Floats) -> tuple[Floats, Floats]:
        """Valid θ and α whose product is near y. Without a shape the shares add up to k exactly, but for rounding."""
        shape = self.function
        groups = self.partition
        if shape.floor < 0:
            wanted = np.clip(y, 0.0, 1.0)
            excess = (groups.sums(wanted) - self.counts)[groups.codes]
            movable = np.where(excess > 0, wanted, 1 - wanted)
            shares = wanted - excess * movable / np.maximum(groups.sums(movable), 1e-300)[groups.codes]
            return np.clip(shares, 0.0, 1.0), np.ones(len(y))
        y = np.clip(y, shape.least_multiplier, shape.largest_multiplier)
        sizes = np.abs(y)

        def shares_at(levels: Floats) -> Floats:
            return sizes / np.maximum(np.maximum(sizes, levels[groups.codes]), 1e-300)

        highest = groups.sums(sizes) / self.counts * (1 + ROUNDING)
        levels = _first_root(lambda at: groups.sums(shares_at(at)) / self.k - 1, np.zeros(len(groups)), highest)
        shares = shares_at(levels)
        shares *= (self.k / np.maximum(groups.sums(shares), self.k) * (1 - ROUNDING))[groups.codes]
        alpha = np.minimum(np.maximum(sizes, levels[groups.codes]), shape.largest_multiplier)
        return shares, np.sign(y) * alpha

    def settings(self) -> dict[str, float]:
        return self.function.settings()

    def latex(self) -> str:
        entries = "k" if self.groups is None else "k" + IN_GROUP
        formula = rf"\operatorname{{top}}^{{{self.k}}}_{{{entries}}} {self.function.latex(self.r.latex())}"
        return formula if self.groups is None else rf"\sum_g {formula}"

    def _sizes(self, z: Floats) -> Floats:
        """What the shape increases with."""
        return np.abs(z) if self.function.least_multiplier < 0 else z


def _first_root(excess: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    """For each group, where a decreasing function reaches 0, or `low` if it is not positive there.

    This is regula falsi with the Illinois rule, which halves the value at an end that is kept twice.
    """
    at_low = excess(low)
    levels = low
    is_open = at_low > _ACCURACY
    rose = np.zeros(len(low))
    at_high = np.minimum(excess(high), -_ACCURACY) if is_open.any() else at_low
    for _ in range(_MOST_STEPS):
        if not is_open.any():
            break
        levels = np.where(is_open, low + (high - low) * at_low / np.where(is_open, at_low - at_high, 1.0), levels)
        values = excess(levels)
        is_open &= (np.abs(values) > _ACCURACY) & (low < levels) & (levels < high)
        rises = values > 0
        at_low = np.where(rises, values, np.where(rose < 0, at_low / 2, at_low))
        at_high = np.where(rises, np.where(rose > 0, at_high / 2, at_high), values)
        low = np.where(rises, levels, low)
        high = np.where(rises, high, levels)
        rose = np.sign(values)
    return levels
