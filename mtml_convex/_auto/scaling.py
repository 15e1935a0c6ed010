"""The coordinates in which the automatic model works."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.utils.extmath import randomized_svd

from mtml_convex.formulations.data.geometry import are_rounding_noise
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Floats

MOST_FEATURES = 256
#: Over all tasks' matrices. The search holds that for every candidate and fold.
_MOST_ENTRIES = 1_500_000


@dataclass(frozen=True, eq=False)
class Scaling:
    """Centres the columns, multiplies them by `factors`, and keeps the principal directions in `basis`, if any."""

    standardised: bool
    centre: Floats
    factors: Floats
    basis: Floats | None

    @classmethod
    def of(cls, tasks: Tasks, standardised: bool) -> "Scaling":
        """To a mean variance of 1: column by column, or else all by one factor."""
        centre, spread = tasks.X.mean(axis=0), spreads(tasks.X)
        factors = (spread > 0) / np.where(standardised & (spread > 0), spread, 1.0)
        rows, basis = (tasks.X - centre) * factors, None
        width = min(MOST_FEATURES, int(np.sqrt(_MOST_ENTRIES / len(tasks))))
        if tasks.n_features > width:
            basis = randomized_svd(rows, min(width, len(rows)), random_state=0)[2].T
            rows = rows @ basis
        return cls(standardised, centre, factors / (np.sqrt(np.mean(rows**2)) or 1.0), basis)

    def transform(self, rows: Floats) -> Floats:
        rows = (rows - self.centre) * self.factors
        return rows if self.basis is None else rows @ self.basis

    def apply(self, tasks: Tasks) -> Tasks:
        X = self.transform(tasks.X)
        names = tasks.feature_names if self.basis is None else None
        return replace(tasks, X=X, views=(X.shape[1],), feature_names=names, image_shape=None)


def spreads(X: Floats) -> Floats:
    """Each column's standard deviation; 0 for one that holds only the rounding of a constant, or of the others."""
    spread = X.std(axis=0)
    return spread * ~are_rounding_noise(spread, np.abs(X).max(axis=0))
