"""The working set of a long list of comparisons, of which few are near their breakpoint."""

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.core.working_set import Band, tangents_at
from mtml_convex.solvers.first_order import kernels, tuning
from mtml_convex.solvers.first_order.per_task.geometry import Geometry
from mtml_convex.solvers.first_order.per_task.working_set import WorkingSet


class ScreenedSet(WorkingSet):
    """Keeps every comparison's multiplier, but lists only those that may soon move.

    A dropped or folded comparison keeps its multiplier while it keeps to its side, so `renew` partitions the list anew.
    """

    keeps_list = is_stale = True
    folded_multiplier = 1.0

    def __init__(self, whole: WorkingSet, geometry: Geometry) -> None:
        super().__init__(whole.comparisons, whole.triples, whole.offsets, whole.masses, whole.unit)
        self._whole = whole
        self._geometry = geometry
        self._places = np.arange(len(whole.triples))
        self._is_guessed = False
        self._residuals: Floats | None = None

    @staticmethod
    def suits(whole: WorkingSet) -> bool:
        return whole.cap == 1 and len(whole.triples) >= tuning.SCREENED_FROM

    @property
    def largest_offset(self) -> float:
        return self._whole.largest_offset

    def expire(self, insist: bool = False) -> None:
        self.is_stale = True

    def renew(self, embedded: Floats, mapped: Floats, metric: Floats) -> bool:
        whole = self._whole
        residuals = kernels.differences(embedded, mapped, whole.triples) + whole.offsets
        shape = self.comparisons.shape
        if self._is_guessed:  # a result does not list the folded comparisons
            whole.old[(whole.old == 0) & tangents_at(shape, residuals).is_folded] = 1.0
            self._is_guessed = False
        reserve = self.unit * np.clip(tuning.SCREEN_RESERVE / (self.sigma * self.unit), *tuning.SCREEN_RESERVES)
        partition = Band.around_breakpoints(shape, reserve).partition(residuals, whole.old)
        self._places = places = np.flatnonzero(partition.is_listed)
        self.triples = whole.triples.take(places, axis=0)
        self.offsets = whole.offsets[places]
        self.masses = whole.masses[places]
        self.old = whole.old[places]
        masses = whole.masses * partition.is_folded
        self.folded = float(masses.sum())
        self.folded_offsets = float(masses @ whole.offsets)
        if self.folded:
            self.folded_gradient = self._geometry.scatter(whole.triples, masses)
        self.searched_at = metric
        self.is_stale = False
        self._residuals = residuals if embedded.dtype == np.float64 else None
        return True

    def total(self, geometry: Geometry, metric: Floats) -> float:
        then = self.searched_at
        if self._residuals is None or then is None or np.abs(metric - then).max() > 1e-14 * np.abs(metric).max():
            return self._whole.total(geometry, metric)
        # An outer iteration ends where it last searched.
        return self.comparisons.shape.total(self._residuals, self._whole.masses)

    def is_whole_at(self, metric: Floats) -> bool:
        return False

    def update(self, alpha: Floats, residuals: Floats) -> None:
        self.shift(alpha)
        self.expire()

    def shift(self, alpha: Floats) -> None:
        self.old = self._whole.old[self._places] = alpha

    def remember(self, triples: Ints, alpha: Floats) -> None:
        self._whole.remember(triples, alpha)
        self._is_guessed = self.is_stale = True
