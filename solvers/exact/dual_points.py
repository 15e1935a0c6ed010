"""Affine functions below g(x) = min over u of c·(x, u) subject to b − A(x, u) in a cone.

A point y of the dual cone with (c + Aᵀy)_u = 0 gives g(x) ≥ −b·y + (c + Aᵀy)_x · x. A solver meets those equations
only nearly, and u has no bound, so its y counts only if it lies deeper inside the cone than an exact solution is far.

So y is projected onto the equations and mixed with an interior dual point. The rest of the rounding is taken off the
constant.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.numerics.linalg import EPSILON
from mtml_convex.formulations.numerics.rounding import ROUNDING
from mtml_convex.solvers.exact.interruptible import call_clarabel

_TIGHT = {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-13, "tol_feas": 1e-13}
_SHARES = (0.0, *np.logspace(-15, 0, 31))
_VANISHED = 1e-7


class DualPoints:
    """Takes CVXPY's data for Clarabel, and the columns that hold x. The objective must not hold x."""

    def __init__(self, data: dict[str, Any], columns: Ints) -> None:
        self._data, self._columns = data, columns
        self._A, self._b, self._cones = sparse.csc_array(data["A"]), data["b"], list(_cones(data["dims"]))
        own = np.setdiff1d(np.arange(self._A.shape[1]), columns)
        self._own, self._cost = self._A[:, own], data["c"][own]
        # With nothing to gain, an interior-point method ends well inside the set of all dual points.
        centre = self._dual(data | {"A": self._own, "c": self._cost, "b": 0 * self._b}, {})
        self._centre = None
        for kept in (self._in_use(centre), np.ones(len(centre), dtype=bool)):
            self._equations = _Equations(self._own, self._cost, kept)
            if self._equations.are_independent and self._reach(inner := self._equations.solved(centre)) is not None:
                self._centre = inner
                break

    def line(self, at: Floats, slope: Floats) -> tuple[float, Floats] | None:
        """A constant and a slope that lie below g: about those that touch it at `at` with `slope`, if any do."""
        if self._centre is None:
            return None
        size = float(np.linalg.norm(at)) or 1.0
        stiffness = (float(np.linalg.norm(slope)) or 1.0) / size
        curvature, cost = np.zeros(self._A.shape[1]), self._data["c"].copy()
        curvature[self._columns], cost[self._columns] = stiffness, -slope - stiffness * at
        near = self._equations.solved(self._dual(self._data | {"P": sparse.diags_array(curvature), "c": cost}, _TIGHT))
        for share in _SHARES:
            dual = (1 - share) * near + share * self._centre
            if (reach := self._reach(dual)) is not None:
                loss = np.abs(self._b) @ reach + reach @ (abs(self._A[:, self._columns]) @ np.abs(at))
                return float(-self._b @ dual - loss), dual @ self._A[:, self._columns]
        return None

    def _reach(self, dual: Floats) -> Floats | None:
        """How far each entry may be from an exact dual point's, or None if that point might be outside the cone."""
        reach, kept = self._equations.reach(dual) + ROUNDING * np.abs(dual), self._equations.kept
        holds = all(is_inside(dual[rows], reach[rows]) for rows, is_inside in self._cones if kept[rows.start])
        return reach if holds else None

    def _in_use(self, centre: Floats) -> Bools:
        """A cone whose dual has to vanish, as under a weight of zero, is dropped. That can only lower g."""
        kept = np.ones(len(centre), dtype=bool)
        for rows, _ in self._cones:
            kept[rows] = np.abs(centre[rows]).max() > _VANISHED * min(np.abs(centre).max(), 1.0)
        return kept

    @staticmethod
    def _dual(data: dict[str, Any], settings: dict[str, float]) -> Floats:
        answer, interrupted = call_clarabel(data, settings, verbose=False)
        if interrupted:
            raise KeyboardInterrupt
        return np.nan_to_num(np.array(answer.z), posinf=0.0, neginf=0.0)


class _Equations:
    """cost + Aᵀy = 0, for a y that is zero outside the rows `kept`."""

    def __init__(self, A: sparse.csc_array, cost: Floats, kept: Bools) -> None:
        whole = sparse.csc_array(sparse.vstack([sparse.diags_array(kept * 1.0) @ A, cost[None]]))
        whole.eliminate_zeros()
        whole.sort_indices()
        spans = map(slice, whole.indptr[:-1], whole.indptr[1:])
        # An empty equation or a repeated one holds exactly if the others do.
        distinct = {(whole.indices[s].tobytes(), whole.data[s].tobytes()): c for c, s in enumerate(spans)}
        chosen = [column for key, column in distinct.items() if key[0]]
        self.kept, self._A, self._cost = kept, whole[:-1, chosen], cost[chosen]
        gram = sparse.csc_array(self._A.T @ self._A)
        self._lengths = np.sqrt(gram.diagonal())
        count, self._group = connected_components(abs(self._A).T @ abs(self._A))
        self._least = np.zeros(count)
        for group in range(count if self._lengths.all() else 0):
            own = np.flatnonzero(self._group == group)
            values = np.linalg.eigvalsh(gram[own][:, own].toarray() / np.outer(*[self._lengths[own]] * 2))
            self._least[group] = np.sqrt(max(values[0] - ROUNDING * len(own) * values[-1], 0.0))
        self.are_independent = bool(self._least.all())
        if self.are_independent:
            self._solve = splu(gram).solve

    def solved(self, dual: Floats) -> Floats:
        dual = dual * self.kept
        for _ in range(2):
            dual = dual - self._A @ self._solve(self._cost + dual @ self._A)
        return dual

    def reach(self, dual: Floats) -> Floats:
        """For each entry, at least its distance from that of the nearest exact solution."""
        rounding = EPSILON * (np.diff(self._A.indptr) + 4) * (np.abs(self._cost) + np.abs(dual) @ abs(self._A))
        residuals = (np.abs(self._cost + dual @ self._A) + rounding) / self._lengths
        distances, reach = np.sqrt(np.bincount(self._group, residuals**2)) / self._least, np.zeros(len(dual))
        reach[self._A.indices] = np.repeat(distances[self._group], np.diff(self._A.indptr))
        return reach


def _cones(dims: Any) -> Iterator[tuple[slice, Callable[[Floats, Floats], bool]]]:
    """The rows of each cone but the free ones, and whether all within a reach of a point is inside its dual."""
    cones: list[tuple[int, Callable[[Floats, Floats], bool]]] = [(1, _in_second_order)] * dims.nonneg
    cones += [(size, _in_second_order) for size in dims.soc]
    cones += [(order * (order + 1) // 2, partial(_in_semidefinite, order)) for order in dims.psd]
    cones += [(3, _in_exponential)] * dims.exp
    powers = [np.array([alpha, 1 - alpha]) for alpha in dims.p3d] + [np.ravel(alphas) for alphas in dims.pnd]
    cones += [(len(alphas) + 1, partial(_in_power, alphas)) for alphas in powers]
    start = dims.zero
    for size, is_inside in cones:
        yield slice(start, start := start + size), is_inside


def _in_second_order(dual: Floats, reach: Floats) -> bool:
    return bool(dual[0] - reach[0] >= np.linalg.norm(np.abs(dual[1:]) + reach[1:]))


def _in_semidefinite(order: int, dual: Floats, reach: Floats) -> bool:
    rows, columns = np.tril_indices(order)
    matrix = np.zeros((order, order))
    matrix[rows, columns] = dual / np.where(rows == columns, 1.0, np.sqrt(2))
    return bool(np.linalg.eigvalsh(matrix)[0] >= np.linalg.norm(reach) + order * EPSILON * np.linalg.norm(dual))


def _in_exponential(dual: Floats, reach: Floats) -> bool:
    u, v, w = (dual + reach * np.array(list(product((-1, 1), repeat=3)))).T
    if u.max() >= 0 or w.min() <= 0:
        return False
    summands = np.array([np.log(w), -np.log(-u), -v / u, np.ones(len(u))])
    return bool((summands.sum(axis=0) >= ROUNDING * np.abs(summands).sum(axis=0)).all())


def _in_power(alphas: Floats, dual: Floats, reach: Floats) -> bool:
    least = dual[:-1] - reach[:-1]
    return bool(least.min() > 0 and np.prod((least / alphas) ** alphas) * (1 - ROUNDING) >= abs(dual[-1]) + reach[-1])
