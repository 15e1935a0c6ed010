"""The principal axes of some rows, and changes to and from them that round only once, at the end."""

from math import isqrt

import numpy as np
from flint import fmpq, fmpq_mat
from scipy.linalg.lapack import dgejsv

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import as_stack, symmetrise
from mtml_convex.formulations.numerics.rounding import surely_psd

_BITS = 512  # of each entry of the axes
_FLAW = 2.0**-400  # what they may lack of being orthonormal, and of leaving no difference where there is none
_MOST_LIFTS = 30


class PrincipalAxes:
    """A matrix Q that is orthogonal to far more digits than a float has.

    Attributes:
        Q: The axes, as columns of fractions.
        rows: (ends − starts) Q, each entry rounded once. A direction in which they never differ gives exact zeros.
        is_sound: Whether Q was found to be as accurate as that.
    """

    def __init__(self, ends: Floats, starts: Floats) -> None:
        differences = exact(ends) - exact(starts)
        d = ends.shape[1]
        null, nullity = (differences.transpose() * differences).numer_denom()[0].nullspace()
        # Jacobi's method finds the small singular vectors to full relative accuracy, whatever the columns' units.
        vectors = dgejsv(np.pad(ends - starts, ((0, d), (0, 0))), joba=0, jobu=3, jobv=0, jobr=0, jobp=0)[2]
        rank = d - nullity
        columns = [fmpq_mat([[null[i, j]] for i in range(d)]) for j in range(nullity)]
        self.Q = _orthonormal(columns + [exact(vectors[:, [j]]) for j in reversed(range(rank))])
        self.rows = rounded(differences * self.Q)
        skew = rounded(self.Q.transpose() * self.Q - exact(np.eye(d)))
        left = np.abs(self.rows[:, rank:]).max(initial=0.0)
        self.is_sound = bool(np.abs(skew).max() <= _FLAW and left <= _FLAW * np.abs(self.rows).max())
        self.rows[:, rank:] = 0.0

    def enter(self, matrices: Floats) -> Floats:
        """Qᵀ M Q, for one symmetric matrix or a stack."""
        return _congruent(self.Q.transpose(), matrices)

    def leave(self, matrices: Floats) -> Floats:
        return _congruent(self.Q, matrices)

    def leave_in_cone(self, matrices: Floats) -> Floats | None:
        """As `leave` for PSD matrices, with as few ulps on the diagonal as keep them exactly PSD."""
        lifted = []
        for matrix in as_stack(self.leave(surely_psd(matrices))):
            ulps = np.diag(np.spacing(np.abs(np.diag(matrix))) * matrix.any(axis=0))
            trials = (matrix + (2**power // 2) * ulps for power in range(_MOST_LIFTS))
            if (raised := next(filter(is_exactly_psd, trials), None)) is None:
                return None
            lifted.append(raised)
        return np.reshape(lifted, matrices.shape)


def is_exactly_psd(matrix: Floats) -> bool:
    """det(x I + M) has no positive root just if it has no negative coefficient, since its roots are real."""
    return all(coefficient >= 0 for coefficient in (-exact(matrix)).charpoly().coeffs())


def _orthonormal(columns: list[fmpq_mat]) -> fmpq_mat:
    """By Gram and Schmidt, in reverse order. The directions of least variance come first, as they must stay exact."""
    units: list[fmpq_mat] = []
    for column in columns:
        for unit in units:
            column = column - unit * (unit.transpose() * column)
        whole = [int(entry) << _BITS for entry in column.numer_denom()[0].entries()]
        length = isqrt(sum(entry**2 for entry in whole)) or 1
        units.append(fmpq_mat([[fmpq((entry << _BITS) // length, 1 << _BITS)] for entry in whole]))
    return fmpq_mat([unit.entries() for unit in reversed(units)]).transpose()


def _congruent(Q: fmpq_mat, matrices: Floats) -> Floats:
    moved = [rounded(Q * exact(matrix) * Q.transpose()) for matrix in as_stack(symmetrise(matrices))]
    return np.reshape(moved, matrices.shape)


def exact(matrix: Floats) -> fmpq_mat:
    return fmpq_mat([[fmpq(*entry.as_integer_ratio()) for entry in row] for row in matrix.tolist()])


def rounded(matrix: fmpq_mat) -> Floats:
    return np.reshape([int(entry.p) / int(entry.q) for entry in matrix.entries()], (matrix.nrows(), matrix.ncols()))
