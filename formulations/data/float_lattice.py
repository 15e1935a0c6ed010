"""Rounding a matrix on the principal axes to floats in the table's own columns, as a closest vector problem.

The matrices of floats near a given one form a lattice, with one basis vector for each entry's unit in the last place.
If columns nearly depend on others, that basis is very skew in the norm that distances see, and rounding each entry by
itself lands far from the closest point. So the basis is reduced (Lenstra, Lenstra and Lovász 1982), and the point is
found by Babai's nearest-plane method (1986).

Some of the planes may still lie far apart. If two columns agree to k bits, the weight on what they share is a sum of
entries that are 4ᵏ times as large, so it is a multiple of their last place, however they are chosen.
"""

from typing import NamedTuple

import numpy as np
from flint import fmpz_mat

from mtml_convex.formulations.data.principal_axes import PrincipalAxes, exact, is_exactly_psd, rounded
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import symmetrise

_BITS = 128  # kept of the basis, whose vectors are combined with coefficients of up to 53 bits
_MOST_ENTRIES = 36  # the reduction takes time as the fourth power of this; the finer ones are simply rounded
_FINEST = 2.0**-64  # an entry whose last place counts for less is simply rounded too
_LIFTS = (1.0, 8.0, 64.0)  # multiples of the rounding error that are tried as a margin inside the cone


class Plane(NamedTuple):
    """The matrices N on the axes with ⟨normal, N⟩ = level."""

    normal: Floats
    level: float


class FloatLattice:
    """The matrices of floats near one symmetric matrix, which is given on the axes.

    Lengths are relative: a step of 1 changes a distance by about the largest distance.

    Attributes:
        spacings: The distances between neighbouring planes of the lattice. The wide ones come last.
    """

    def __init__(self, axes: PrincipalAxes, target: Floats) -> None:
        self._axes = axes
        self._target = target
        self._origin = axes.leave(target)
        self._scales = scales = _scales(axes, target, self._origin)
        self._triangle = np.triu_indices(len(target))
        scaled_axes = axes.Q * exact(np.diag(scales))
        lengths = np.linalg.norm(rounded(scaled_axes), axis=1)
        self._ulps = np.spacing(np.abs(self._origin))
        effects = (self._ulps * np.outer(lengths, lengths))[self._triangle]
        chosen = np.argsort(-effects)[: min(_MOST_ENTRIES, np.count_nonzero(effects > _FINEST))]
        self._entries = np.transpose(self._triangle)[chosen].tolist()
        self.spacings = np.zeros(0)
        if self._entries:
            rows = np.array(scaled_axes.tolist(), dtype=object)
            basis = fmpz_mat([self._basis_vector(rows, i, j) for i, j in self._entries])
            reduced, self._transform = basis.lll(True)  # with the integer matrix that takes one to the other
            vectors = np.array([[int(entry) / 2**_BITS for entry in row] for row in reduced.tolist()])
            self._normals, self._triangular = np.linalg.qr(vectors.T)
            self.spacings = np.abs(np.diag(self._triangular))

    def nearest(self, other_side: bool = False) -> Floats:
        """About the closest matrix of floats; or the closest beyond the target, across the last plane."""
        matrix = self._origin.copy()
        if not self._entries:
            return matrix
        miss = (self._target - self._axes.enter(matrix)) * np.outer(self._scales, self._scales)
        remainder = self._normals.T @ miss[self._triangle]
        counts: list[int] = []
        for index in reversed(range(len(remainder))):
            wanted = remainder[index] / self._triangular[index, index]
            count = round(wanted)
            if other_side and not counts:
                count += 1 if wanted > count else -1
            remainder -= float(count) * self._triangular[:, index]
            counts.insert(0, count)
        for (i, j), steps in zip(self._entries, (fmpz_mat([counts]) * self._transform).entries(), strict=True):
            matrix[i, j] = matrix[j, i] = matrix[i, j] + int(steps) * self._ulps[i, j]
        return matrix

    def nearest_in_cone(self, wide: float) -> Floats | None:
        """As `nearest`, but exactly PSD, for a PSD target that lies on the `wide_planes`."""
        error = float(np.linalg.norm(self.spacings[self.spacings <= wide])) + np.finfo(float).eps * len(self._target)
        margin = np.diag(error / np.where(self._scales > 0, self._scales, np.inf) ** 2)
        for normal, _ in self.wide_planes(wide)[-1:]:  # the target shrinks, so that the margin leaves it on the plane
            shrinkage = np.vdot(normal, margin) / (np.vdot(normal, self._target) or np.inf)
            margin -= np.clip(shrinkage, -wide, wide) * self._target
        trials = (FloatLattice(self._axes, self._target + lift * margin).nearest() for lift in _LIFTS)
        return next(filter(is_exactly_psd, trials), None)

    def wide_planes(self, wide: float, other_side: bool = False) -> list[Plane]:
        """Planes through `nearest`. Where they meet, every matrix is within about `wide` of one of floats."""
        are_wide = np.maximum.accumulate(self.spacings) > wide
        point = self._axes.enter(self.nearest(other_side))
        planes = []
        for index in np.flatnonzero(are_wide):
            normal = np.zeros_like(point)
            normal[self._triangle] = self._normals[:, index]
            normal = symmetrise(normal) * np.outer(self._scales, self._scales)
            planes.append(Plane(normal, float(np.vdot(normal, point))))
        return planes

    def _basis_vector(self, rows: np.ndarray, i: int, j: int) -> list[int]:
        """What one unit in the last place of an entry, and of its mirror image, adds on the scaled axes."""
        first, second = self._triangle
        change = rows[i, first] * rows[j, second]
        if i != j:
            change = change + rows[j, first] * rows[i, second]
        numerator, denominator = float(self._ulps[i, j]).as_integer_ratio()
        return [(int(entry.p) * numerator << _BITS) // (int(entry.q) * denominator) for entry in change]


def _scales(axes: PrincipalAxes, target: Floats, in_columns: Floats) -> Floats:
    """The weight of each axis. One along which the rows hardly differ still counts by its share of the matrix."""
    squares = np.square(axes.rows).max(axis=0)
    distance = float(squares @ np.abs(np.diag(target)))
    sizes = np.abs(np.diag(in_columns)) @ np.square(rounded(axes.Q))
    return np.sqrt(np.maximum(squares / (distance or np.inf), 1 / np.where(sizes > 1e-200, sizes, np.inf)))
