"""Affine functions below g(x) = min over u of c·(x, u) subject to b − A(x, u) in a cone, by conic weak duality.

A point y of the dual cone with (c + Aᵀy)_u = 0 gives g(x) ≥ −b·y + (c + Aᵀy)_x · x. A solver meets those equations
only nearly, and u has no bound, so its y counts only if it lies deeper inside the cone than an exact solution is far.

1. Once: find a dual point well inside the cone.
2. For each x: take the dual of a proximal step from x, and project it onto the equations.
3. Mix it with the inner point until it is surely feasible, and take the rest of the rounding off the constant.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.numerics.linalg import EPSILON
from mtml_convex.formulations.numerics.rounding import ROUNDING
from mtml_convex.solvers.exact.dual_cones import dual_cones
from mtml_convex.solvers.exact.interruptible import call_clarabel

_TIGHT = {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-13, "tol_feas": 1e-13}
_SHARES = (0.0, *np.logspace(-15, 0, 31))
_VANISHED = 1e-7
_SHORTENING = 1e3
#: A minorant has missed the wanted gradient if its own differs by more than this share.
_MISSED = 1e-6
#: A point of a smaller norm may be zero but for a solver's error.
_NEAR_ZERO = 1e-3
#: A row with more of u's entries would fill the equations' Gram matrix, so its dual is left as it is if possible.
_LONG_ROW = 100
_INVERSE_ITERATIONS = 10


class DualPoints:
    """Takes CVXPY's data for Clarabel, with a linear objective, and the columns that hold x."""

    def __init__(self, data: dict[str, Any], columns: Ints) -> None:
        self._data = data
        self._columns = columns
        self._cones = dual_cones(data["dims"])
        A = sparse.csc_array(data["A"])
        auxiliary = np.setdiff1d(np.arange(A.shape[1]), columns)
        self._in_x = A[:, columns]
        in_u = A[:, auxiliary]
        cost = data["c"][auxiliary]
        # With a zero dual objective, an interior-point method ends near the analytic centre of the dual feasible set.
        centre = self._dual(data | {"A": in_u, "c": cost, "b": 0 * data["b"]}, {})
        is_short = np.bincount(in_u.indices, minlength=len(centre)) <= _LONG_ROW
        in_use = self._in_use(centre)
        self._centre = None
        for kept in [in_use] + [np.ones_like(in_use)] * (not in_use.all()):
            for movable in [kept & is_short] + [kept] * (not is_short.all()):
                self._equations = _Equations(in_u, cost, kept, movable)
                if (
                    self._equations.are_independent
                    and self._radius(inner := self._equations.solved(centre)) is not None
                ):
                    self._centre = inner
                    return

    @property
    def has_interior(self) -> bool:
        """Whether there is a strictly feasible dual point, without which `minorant` gives nothing."""
        return self._centre is not None

    def minorant(self, at: Floats, gradient: Floats) -> tuple[float, Floats] | None:
        """An affine minorant of g, as a constant and a gradient, near any tangent at `at` that has `gradient`."""
        if self._centre is None:
            return None
        size = float(np.linalg.norm(at)) or 1.0
        steepness = float(np.linalg.norm(gradient))
        if not steepness:  # with no gradient to aim at, a short step keeps the minorant nearly a tangent at `at`
            typical = float(np.linalg.norm(self._gradient(self._centre))) or 1.0
            return self._proximal_minorant(at, gradient, _SHORTENING * typical / size)
        if size >= _NEAR_ZERO:
            return self._proximal_minorant(at, gradient, steepness / size)
        # A point that is zero but for the solver's error has no scale of its own. A step of its size is lost in the
        # tolerances, and at a corner it then gives any of the subgradients. So a step of unit length is tried first.
        minorant = self._proximal_minorant(at, gradient, steepness)
        if minorant is not None and np.linalg.norm(minorant[1] - gradient) <= _MISSED * steepness:
            return minorant
        second = self._proximal_minorant(at, gradient, steepness / size)
        minorants = [one for one in (minorant, second) if one is not None]
        return max(minorants, key=lambda one: one[0] + one[1] @ at - np.linalg.norm(one[1] - gradient), default=None)

    def _proximal_minorant(self, at: Floats, gradient: Floats, penalty: float) -> tuple[float, Floats] | None:
        """The minorant from the dual of: minimise g(x) − gradient·x + penalty/2 ‖x − at‖²."""
        assert self._centre is not None
        b = self._data["b"]
        cost = self._data["c"].copy()
        curvature = np.zeros(len(cost))
        curvature[self._columns] = penalty
        cost[self._columns] -= gradient + penalty * at
        near = self._equations.solved(self._dual(self._data | {"P": sparse.diags_array(curvature), "c": cost}, _TIGHT))
        for share in _SHARES:
            dual = (1 - share) * near + share * self._centre
            if (radius := self._radius(dual)) is not None:
                loss = np.abs(b) @ radius + radius @ (abs(self._in_x) @ np.abs(at))
                return float(-b @ dual - loss), self._gradient(dual)
        return None

    def _gradient(self, dual: Floats) -> Floats:
        return self._data["c"][self._columns] + dual @ self._in_x

    def _radius(self, dual: Floats) -> Floats | None:
        """How far each entry may be from an exact dual point's, or None if that point might be outside the cone."""
        radius = self._equations.radius(dual) + ROUNDING * np.abs(dual)
        for rows, are_inside in self._cones:
            kept = rows[self._equations.kept[rows[:, 0]]]
            if not are_inside(dual[kept], radius[kept]).all():
                return None
        return radius

    def _in_use(self, centre: Floats) -> Bools:
        """A cone whose dual has to vanish, as under a weight of zero, is dropped. That can only lower g."""
        kept = np.ones(len(centre), dtype=bool)
        least = _VANISHED * min(np.abs(centre).max(), 1.0)
        for rows, _ in self._cones:
            kept[rows] = np.abs(centre[rows]).max(axis=1, keepdims=True) > least
        return kept

    @staticmethod
    def _dual(data: dict[str, Any], settings: dict[str, float]) -> Floats:
        answer, interrupted = call_clarabel(data, settings, verbose=False)
        if interrupted:
            raise KeyboardInterrupt
        return np.nan_to_num(np.array(answer.z), posinf=0.0, neginf=0.0)


class _Equations:
    """cost + Aᵀy = 0, for a y that is zero outside the rows `kept`. It is met by changing the rows `movable`."""

    def __init__(self, A: sparse.csc_array, cost: Floats, kept: Bools, movable: Bools) -> None:
        whole = sparse.csc_array(sparse.vstack([sparse.diags_array(kept * 1.0) @ A, cost[None]]))
        whole.eliminate_zeros()
        whole.sort_indices()
        spans = map(slice, whole.indptr[:-1], whole.indptr[1:])
        # An empty equation or a repeated one holds exactly if the others do.
        distinct = {(whole.indices[s].tobytes(), whole.data[s].tobytes()): column for column, s in enumerate(spans)}
        chosen = [column for key, column in distinct.items() if key[0]]
        self.kept = kept
        self._A = whole[:-1, chosen]
        self._cost = cost[chosen]
        moves = sparse.csc_array(sparse.diags_array(movable * 1.0) @ self._A)
        moves.eliminate_zeros()
        self._lengths = np.sqrt((moves * moves).sum(axis=0))
        self.are_independent = bool(self._lengths.all())
        if self.are_independent:
            self._moves = sparse.csc_array(moves @ sparse.diags_array(1 / self._lengths))
            self._group = connected_components(abs(moves).T @ abs(moves))[1]
            try:
                self._factorise(sparse.csc_array(self._moves.T @ self._moves))
            except RuntimeError:  # SuperLU's word for a singular matrix
                self.are_independent = False

    def solved(self, dual: Floats) -> Floats:
        dual = dual * self.kept
        for _ in range(2):
            dual = dual - self._moves @ self._solve((self._cost + dual @ self._A) / self._lengths)
        return dual

    def radius(self, dual: Floats) -> Floats:
        """For each entry, at least its distance from that of some exact solution."""
        rounding = EPSILON * (np.diff(self._A.indptr) + 4) * (np.abs(self._cost) + np.abs(dual) @ abs(self._A))
        residuals = (np.abs(self._cost + dual @ self._A) + rounding) / self._lengths
        distances = self._norms(residuals) / self._least_singular_values
        radius = np.zeros(len(dual))
        radius[self._moves.indices] = np.repeat(distances[self._group], np.diff(self._moves.indptr))
        return radius

    def _factorise(self, gram: sparse.csc_array) -> None:
        """Estimate each connected group's least eigenvalue by inverse iteration, and prove a quarter of it."""
        self._solve = _symmetric_factors(gram).solve
        vector = np.random.default_rng(0).standard_normal(len(self._group))
        for _ in range(_INVERSE_ITERATIONS):
            vector = self._solve(vector / self._norms(vector)[self._group])
        shifts = 1 / (4 * self._norms(vector))
        shifted = _symmetric_factors(sparse.csc_array(gram - sparse.diags_array(shifts[self._group])))
        is_definite = np.array_equal(shifted.perm_r, shifted.perm_c) and bool((shifted.U.diagonal() > 0).all())
        # The backward error of forming and factorising a matrix with a unit diagonal.
        sizes = np.bincount(self._group)
        proven = shifts - 2 * EPSILON * sizes * (sizes + np.diff(self._moves.indptr).max(initial=0) + 4)
        self.are_independent = is_definite and bool((proven > 0).all())
        self._least_singular_values = np.sqrt(np.maximum(proven, 0.0))

    def _norms(self, vector: Floats) -> Floats:
        return np.sqrt(np.bincount(self._group, np.square(vector)))


def _symmetric_factors(matrix: sparse.csc_array) -> Any:
    """LU with pivots on the diagonal only, which are all positive just if the matrix is positive definite."""
    return splu(matrix, permc_spec="COLAMD", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
