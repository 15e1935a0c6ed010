"""Which of one task's comparisons are listed, and their multipliers from the last iteration.

The rule is that of `solvers.core.working_set`. The folded comparisons are added up into one matrix.
"""

from functools import cached_property

import numpy as np

from mtml_convex.formulations.data.comparison_sets import AllPairs, AllTriplets, Comparisons
from mtml_convex.formulations.errors import TooLargeError
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.core.working_set import Band
from mtml_convex.solvers.first_order.per_task.geometry import Geometry
from mtml_convex.solvers.first_order.per_task.pair_table import Ramp
from mtml_convex.solvers.first_order.per_task.search import NO_TRIPLES, Search

_MOST_LISTED = 30_000_000  # about 3 GB
_RESERVED_PER_ROW = 20  # past this many listed comparisons a row, fewer are held in reserve
_LISTED_PER_ROW = 48  # past this many violated comparisons a row, folding starts
_MOST_PER_ROW = 150  # past this many near their breakpoint σ is raised, and past twice as many a step is too long


class WorkingSet:
    """Holds every comparison, which suits those that were given as a list.

    Attributes:
        triples, offsets, masses, old: The comparisons, in runs by anchor, and their multipliers in the shape's range.
        unit: The size of a typical offset, against which σ is measured.
        sigma: The penalty. A comparison is smoothed over a width of 1/σ.
        folded: The mass of the comparisons that lie so far past their breakpoint that they are not listed. Their sum is
            `folded_offsets` + ⟨`folded_gradient`, M⟩, and each has `folded_multiplier`, 0 or 1, as its `old`.
        searched_at: The matrix under which the list was last made, if a search made it.
        keeps_list: Whether the list leaves comparisons out, so that it has to be renewed.
    """

    folded = 0.0
    folded_offsets = 0.0
    folded_multiplier = 0.0
    old: Floats
    folded_gradient: Floats
    searched_at: Floats | None = None
    is_stale = keeps_list = False

    def __init__(self, comparisons: Comparisons, triples: Ints, offsets: Floats, masses: Floats, unit: float) -> None:
        self.comparisons = comparisons
        self.unit = unit
        self.sigma = 1 / unit
        self.triples = triples
        self.offsets = offsets
        self.masses = masses
        self.old = np.zeros(len(triples))
        self.width = float(comparisons.shape.ramp or 0.0)
        self.cap = float(np.max(comparisons.shape.largest_multiplier, initial=0.0))

    @property
    def ramp(self) -> Ramp:
        return self.sigma, self.width, self.cap

    @property
    def largest_offset(self) -> float:
        """At least the size of any listed or folded comparison's."""
        return float(np.abs(self.offsets).max(initial=2 * self.unit))

    @property
    def folded_constant(self) -> float:
        """The folded comparisons' sum at the zero matrix."""
        return self.folded_offsets - self.folded * self.width / 2

    def folded_value(self, metric: Floats) -> float:
        return self.folded_constant + float(np.vdot(self.folded_gradient, metric)) if self.folded else 0.0

    @classmethod
    def whole(cls, comparisons: Comparisons, counts: bool) -> "WorkingSet":
        """`counts` is whether the comparisons have any weight."""
        if counts and comparisons.count > _MOST_LISTED:
            raise TooLargeError(
                f"A loss of this shape has to list its pairs or triplets, at most {_MOST_LISTED:,} a task; got "
                f"{comparisons.count:,}. Use the hinge, TripletLoss in place of LMNNLoss, "
                "or sample= on a loss on pairs."
            )
        listed = comparisons.listed() if counts else comparisons.join([])
        listed = listed.take(np.argsort(listed.triples[:, 0], kind="stable"))
        unit = float(np.abs(listed.offsets).sum()) / max(listed.count, 1) or 1.0
        return cls(listed, listed.triples.astype(np.int32), listed.offsets, listed.masses, unit)

    def set_penalty(self, penalty: float) -> None:
        self.sigma = penalty / self.unit

    def expire(self, insist: bool = False) -> None:
        """Ask for `renew` before the next evaluation, if the list can be incomplete. `insist` forbids a refusal."""

    def renew(self, embedded: Floats, mapped: Floats, metric: Floats) -> bool:
        """List what matters under `metric`, given as `Search.run` takes it. False refuses the metric."""
        return True

    def total(self, geometry: Geometry, metric: Floats) -> float:
        """The sum of all comparisons."""
        return self.listed_total(geometry, metric)

    def listed_total(self, geometry: Geometry, metric: Floats) -> float:
        residuals = geometry.differences(metric, self.triples) + self.offsets
        return self.comparisons.shape.total(residuals, self.masses)

    def is_whole_at(self, metric: Floats) -> bool:
        """Whether `metric` is known to leave no dropped or folded comparison misjudged."""
        return True

    def update(self, alpha: Floats, residuals: Floats) -> None:
        """Take the listed comparisons' new multipliers."""
        self.old = alpha

    def shift(self, alpha: Floats) -> None:
        """As `update`, but the list stays as it is."""
        self.old = alpha

    def remember(self, triples: Ints, alpha: Floats) -> None:
        """Take the multipliers of these distinct comparisons, and 0 for all others."""
        if len(triples):
            keys = self.comparisons.keys(triples)
            wanted = self.comparisons.keys(self.triples)
            order = np.argsort(keys)
            place = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
            self.old = np.where(keys[place] == wanted, alpha[place], 0.0)


class SearchedSet(WorkingSet):
    """Remembers the comparisons with a multiplier, and searches all pairs for others near their breakpoint.

    Those far past it are folded into one linear term, so the list stays short however many are violated.
    """

    keeps_list = True

    def __init__(self, comparisons: AllTriplets | AllPairs, geometry: Geometry, baseline: float) -> None:
        self._rows = geometry.rows
        self._search = Search(comparisons, geometry)
        unit = (abs(self._search.similar_offset) + abs(self._search.dissimilar_offset)) / 2 + baseline
        super().__init__(comparisons, NO_TRIPLES, np.empty(0), np.empty(0), unit or 1.0)
        self._is_weighted = bool((comparisons.grid.row_weights != 1).any())
        self._mean_mass = float(comparisons.grid.row_weights.mean()) ** (2 if self._search.on_pairs else 1) or 1.0
        self._can_fold = self.cap == 1  # past its breakpoint such a comparison is linear
        self._reserve = 0.0  # how far short of its breakpoint a comparison is still listed
        self._least_sigma = 0.0
        self._search_rounding = 0.0
        self._folds = False
        self._missed = True  # whether the last full sum held a comparison that the list lacked
        # In each outer iteration the first search may still raise σ; later ones, until one is crowded, may refuse a
        # metric.
        self._is_first_search = True
        self._may_refuse = False
        self.remember(NO_TRIPLES, np.empty(0))

    def set_penalty(self, penalty: float) -> None:
        self.sigma = max(penalty / self.unit, self._least_sigma)
        self._reserve = float(np.clip(1 / self.sigma, 0.1 * self.unit, 0.5 * self.unit))
        self._is_first_search = self._may_refuse = True

    def expire(self, insist: bool = False) -> None:
        self.is_stale = True
        self._is_first_search = self._is_first_search or insist

    def renew(self, embedded: Floats, mapped: Floats, metric: Floats) -> bool:
        if self._has_shifted:  # a comparison with a multiplier has to stay listed
            self.remember(self.triples[self.old > 0], self.old[self.old > 0])
        crowd = self._most_listed(_MOST_PER_ROW) * (1 if self._is_first_search else 2)
        while True:  # each turn starts folding, or moves the reserve or σ towards its limit
            may_fold = self._can_fold and not self._folds
            may_narrow = self._reserve * self.sigma > 0.1
            may_raise_penalty = self._is_first_search and self.sigma * max(self.unit * 1e-6, self.width) < 1
            has_remedy = may_narrow or may_raise_penalty or (self._may_refuse and not self._is_first_search)
            most = 3 * self._most_listed(_LISTED_PER_ROW) if may_fold else crowd if has_remedy else np.inf
            band = self._band
            if searched := self._search.run(embedded, mapped, metric, self._known, band.low, band.high, most):
                break
            if may_fold:
                self._folds = True  # the function stays the same, so this may happen within an outer iteration
            elif may_narrow:
                self._reserve /= 4
            elif may_raise_penalty:
                self._least_sigma = self.sigma = 4 * self.sigma
            else:
                return False
        self._list(searched.triples)
        self._clearance = self._reserve
        self._search_rounding = float(np.finfo(embedded.dtype).eps)
        if len(searched.triples) > self._most_listed(_RESERVED_PER_ROW):  # a long list costs as much as searching
            self._reserve /= 2
        self.folded = searched.mass
        self.folded_offsets = searched.offsets
        self.searched_at = metric
        if searched.gradient is not None:
            self.folded_gradient = searched.gradient
        self._is_first_search = False
        self._may_refuse = self._may_refuse and len(searched.triples) <= crowd
        return True

    def total(self, geometry: Geometry, metric: Floats) -> float:
        searched = self._search.run(*geometry.sides(metric), metric, NO_TRIPLES, 0.0, 0.0, np.inf)
        assert searched is not None
        self._missed = searched.values > self.listed_total(geometry, metric) * (1 + 1e-10)
        return searched.values

    def estimated_total(self, metric: Floats) -> float:
        return self._search.estimated_total(metric)

    def is_whole_at(self, metric: Floats) -> bool:
        if self.searched_at is None or self.is_stale or not self._clearance:
            return False
        change = metric - self.searched_at
        self._missed = bool(change.any()) and not self._largest_drift(change, metric) < self._clearance
        return not self._missed

    def _largest_drift(self, change: Floats, metric: Floats) -> float:
        """A bound on what this change of the metric, and the last search's rounding, do to any residual."""
        if metric.ndim > 2:  # a local metric's layers
            return np.inf
        units, radius = self._extent
        size = np.linalg.norm(change * units) + 4 * self._search_rounding * np.linalg.norm(metric * units)
        # A residual has two distances, and no difference of rows is longer than twice the radius.
        return 8 * radius**2 * float(size)

    @cached_property
    def _extent(self) -> tuple[Floats, float]:
        """The products of the features' sizes, and the length of the longest row once those are divided out."""
        sizes = np.linalg.norm(self._rows, axis=0)
        lengths = np.linalg.norm(self._rows / np.where(sizes > 0, sizes, 1.0), axis=1)
        return np.outer(sizes, sizes), float(lengths.max())

    def update(self, alpha: Floats, residuals: Floats) -> None:
        kept = alpha > 0
        had_folded = self.folded
        self._folds = self._can_fold and kept.sum() + self.folded / self._mean_mass > self._most_listed(_LISTED_PER_ROW)
        is_listed = self._band.partition(residuals, alpha).is_listed
        kept &= is_listed
        waiting = self.triples[is_listed & ~kept]
        self.remember(self.triples[kept], alpha[kept])
        if not (self._missed or self._folds or had_folded):  # the list still holds all it must
            self._list(waiting[np.argsort(waiting[:, 0], kind="stable")])

    def shift(self, alpha: Floats) -> None:
        self.old = alpha
        self._has_shifted = True

    def remember(self, triples: Ints, alpha: Floats) -> None:
        order = np.argsort(triples[:, 0], kind="stable")
        self._has_shifted = False
        self._clearance = 0.0  # how far the comparisons that are not listed were from their breakpoint
        self._known: Ints = triples[order].astype(np.int32, copy=False)
        self._known_old = alpha[order]
        self._list(NO_TRIPLES)
        self.is_stale = True

    @property
    def _band(self) -> Band[float]:
        """Above it, the next multiplier of a comparison is 1 whatever the last one was."""
        high = 2 / self.sigma + self.width + self._reserve if self._folds else np.inf
        return Band(self.comparisons.shape, -self._reserve, high)

    def _most_listed(self, per_row: int) -> int:
        return per_row * max(len(self._rows), 200)

    def _list(self, fresh: Ints) -> None:
        self.triples = np.concatenate([self._known, fresh])
        search = self._search
        self.old = np.concatenate([self._known_old, np.zeros(len(fresh))])
        if not search.on_pairs:
            self.offsets = np.ones(len(self.triples))
        else:
            self.offsets = np.where(
                self.triples[:, 0] == self.triples[:, 2], search.similar_offset, search.dissimilar_offset
            )
        self.masses = self.comparisons.look_up(self.triples).masses if self._is_weighted else np.ones(len(self.triples))
        self.folded = 0.0
        self.is_stale = False
