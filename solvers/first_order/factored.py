"""The Burer–Monteiro method (2003): minimises the augmented Lagrangian over factors Y, with M = Y Yᵀ.

    M ← one projected gradient step, which lets the rank rise or fall
    Y ← the scaled eigenvectors of M
    Y ← a few dozen L-BFGS steps on L(Y Yᵀ)

Factors stay in the cone without a penalty or an eigendecomposition, and optimal metrics have low rank, so the steps
are cheap. The problem is not convex in them and the last digits come slowly, so Newton's method takes over.
"""

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.cones import MatrixCone, VectorCone
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.lbfgs import LBFGS, Position


class _Factor:
    """One variable's factors Y = basis · (Z ÷ scales), in coordinates Z in which the Hessian resembles the identity.

    In the cone's scaled eigenbasis the matrix is diag(λ) and its gradient diag(s), so entry (a, b) of a factor has a
    curvature of about 2(λ_a + λ_b + s_a). Columns with λ_b = 0 would never move and are left out; the next
    outer iteration's projected gradient step brings them back if they are wanted.
    """

    def __init__(self, cone: MatrixCone, cut: float, spare: float, dtype: type) -> None:
        """Eigenvalues below `cut` of the largest are dropped, and so are the least whose squares add up to `spare`."""
        self.name = cone.variable.name
        basis, sizes, gradients = cone.spectrum()
        self.basis: Floats = basis.astype(dtype, copy=False)
        used = (sizes > cut * sizes.max(axis=1, keepdims=True)).any(axis=0)
        if spare:
            squares = np.square(sizes).sum(axis=0)
            least = np.argsort(squares)[:-1]
            used[least[np.cumsum(squares[least]) < spare]] = False
        order = len(used)
        ordered = np.sort(sizes + gradients)  # np.median takes several times as long
        floor = tuning.CURVATURE_FLOOR * (ordered[:, (order - 1) // 2] + ordered[:, order // 2])[:, None, None] / 2
        scales = np.sqrt(2 * ((sizes + gradients)[:, :, None] + sizes[:, None, used] + np.where(floor > 0, floor, 1.0)))
        self.start: Floats = (np.eye(len(used))[:, used] * np.sqrt(sizes[:, None, used]) * scales).astype(dtype)
        present = cone.present[:, used] if isinstance(cone.present, np.ndarray) else 1.0
        self.inverse_scales: Floats = (present / scales).astype(dtype)
        self.transposed = self.basis.mT
        self.twice_inverse_scales = 2 * self.inverse_scales


class _ScalarFactor:
    """As `_Factor`, for scalars as matrices of order 1. One that is not negative is y², and a free one is y."""

    def __init__(self, cone: VectorCone, dtype: type) -> None:
        self.name = cone.variable.name
        units, value, multiplier = (
            np.reshape(part, (-1, 1, 1)) for part in (cone.scales, cone.feasible(), cone.multiplier)
        )
        if cone.variable.cone is Cone.FREE:
            factor = value
            scales = units
        else:
            factor = np.sqrt(value)
            scales = np.sqrt(4 * units**2 * value + 2 * multiplier)
            scales = np.where(scales > 0, scales, 1.0)
        self.basis: Floats = np.ones(units.shape, dtype)
        self.transposed = self.basis
        self.start: Floats = (factor * scales).astype(dtype)
        self.inverse_scales: Floats = (1 / scales).astype(dtype)
        self.twice_inverse_scales = 2 * self.inverse_scales


class FactoredDescent:
    """Takes the `lagrangian` at a feasible point, and leaves it so after each minimisation, with its cones centred."""

    def __init__(self, lagrangian: Lagrangian, out_of_time: Callable[[], bool], is_cold: bool) -> None:
        self._lagrangian = lagrangian
        self._out_of_time = out_of_time
        self._scale = tuning.LBFGS_SCALE
        self._is_large = max(lagrangian.space.orders.values()) >= tuning.LARGE_ORDER
        has_many_rows = max(len(task.rows) for task in lagrangian.space.tasks) >= tuning.SINGLE_ROWS
        self._dtype = np.float32 if self._is_large or has_many_rows else np.float64
        self._error = 0.0
        self._gap = np.inf
        self._at: tuple[Floats | None, dict[str, Floats]] = None, {}
        self.suit_gap(abs(lagrangian.value) * is_cold)
        # Steps between searches of all pairs, and how many must first search at every evaluation.
        self._interval = tuning.FIRST_INTERVAL["cold" if is_cold else "warm"]
        self._exact_steps = 0
        x = lagrangian.x
        value = lagrangian.value
        lagrangian.centre_cones(tuning.OPENING_RHO)
        self._position: Position | None = self._begin(tuning.COLD_CUT if is_cold else 0.0)
        # Far from the breakpoints the curvature is understated, so the step may overshoot.
        if not self._position.value <= value + tuning.OVERSHOT_RISE * abs(value):
            self._dtype = self._dtype if np.isfinite(self._position.value) else np.float64
            lagrangian.expire(insist=True)
            lagrangian.evaluate_blocks(x)
            lagrangian.centre_cones(tuning.CAUTIOUS_RHO)
            self._position = self._begin(0.0)

    @property
    def is_costly(self) -> bool:
        """Whether Newton's steps gain more for their cost, as they do if the rows far outnumber the unknowns."""
        tasks = self._lagrangian.space.tasks
        return max(len(task.rows) for task in tasks) > tuning.COSTLY_ROWS * tasks.n_features**2

    def minimise(self, steps: int, shifts: bool) -> float:
        """Take about this many steps, and give what the last third of them still gained.

        With `shifts`, the multipliers move every few steps. The curvature hardly does, so L-BFGS keeps its memory.
        """
        lagrangian = self._lagrangian
        shifts = shifts and not lagrangian.is_smooth
        has_lists = any(block.keeps_lists for block in lagrangian.blocks)
        checked = self._position or self._begin(0.0)
        self._position = None
        descent = LBFGS(checked, self._scale, lagrangian.workers.context)
        gains = []
        unshifted = 0
        while steps > 0 and not self._out_of_time():
            is_exact = self._exact_steps > 0
            self._exact_steps -= is_exact
            position = checked
            unchecked = steps if steps < 1.5 * self._interval else self._interval
            for _ in range(1 if is_exact else unchecked):
                stepped = None if self._out_of_time() else descent.step(position, partial(self._evaluate, is_exact))
                if stepped is None:
                    steps = 0
                    break
                gains.append(descent.gain)
                position = stepped
                steps -= 1
                unshifted += 1
                if shifts and unshifted >= tuning.SHIFT_STEPS and steps >= tuning.SETTLING_STEPS and not is_exact:
                    lagrangian.shift_multipliers()
                    position = self._evaluate(False, position.at)
                    unshifted = 0
                    checked = checked._replace(value=checked.value + position.value - stepped.value)
            checked = position if (is_exact and stepped) or not has_lists else self._check(checked, position)
        self._scale = descent.scale
        x = lagrangian.space.squares(
            {name: np.asarray(Y, np.float64) for name, Y in self._factors_at(checked.at).items()}
        )
        if not np.isfinite(lagrangian.evaluate_blocks(x)):
            lagrangian.expire(insist=True)
            lagrangian.evaluate_blocks(x)
        self._error = abs(lagrangian.value - checked.value)
        lagrangian.centre_cones(tuning.OPENING_RHO)
        return sum(gains[2 * len(gains) // 3 :])

    def suit_gap(self, gap: float) -> None:
        """Do no more than this absolute gap calls for, in rank and in precision. Single precision is left for good."""
        if not self._error <= tuning.SINGLE_ERROR * gap:
            self._dtype = np.float64
        # If the gap stays, the columns that were dropped may be what it lacks.
        self._spare = tuning.SPARE_SHARE * gap if self._is_large and gap < self._gap / 2 else 0.0
        self._gap = gap

    def _check(self, before: Position, position: Position) -> Position:
        """Search all pairs, and go back if the steps only gained by violating comparisons that were not listed."""
        true = self._evaluate(True, position.at)
        missed = true.value - position.value
        gained = abs(before.value - position.value)
        if missed <= tuning.LITTLE_MISSED * gained:
            self._interval = min(2 * self._interval, tuning.FACTORED_INTERVAL)
        elif not missed <= tuning.MUCH_MISSED * gained:
            self._interval = max(self._interval // 2, 2)
        if true.value <= before.value or missed <= 0:
            return true
        self._exact_steps = tuning.EXACT_STEPS
        return self._evaluate(True, before.at)

    def _begin(self, cut: float) -> Position:
        self._factors = [
            _ScalarFactor(cone, self._dtype)
            if isinstance(cone, VectorCone)
            else _Factor(cast(MatrixCone, cone), cut, self._spare, self._dtype)
            for cone in self._lagrangian.cones
        ]
        self._ends = np.cumsum([0, *(factor.start.size for factor in self._factors)]).tolist()
        return self._evaluate(self._exact_steps > 0, np.concatenate([f.start.ravel() for f in self._factors]))

    def _factors_at(self, z: Floats) -> dict[str, Floats]:
        parts = zip(self._factors, self._ends, self._ends[1:], strict=False)
        pairs = [(f.basis, z[start:end].reshape(f.start.shape) * f.inverse_scales) for f, start, end in parts]
        return dict(zip(self._lagrangian.space.variables, self._lagrangian.workers.products(pairs), strict=True))

    def _evaluate(self, searches: bool, z: Floats) -> Position:
        lagrangian = self._lagrangian
        if searches:
            lagrangian.expire()
        if z is not self._at[0]:  # a search or a shift comes back to the last point
            self._at = z, self._factors_at(z)
        value, halves = lagrangian.evaluate_factors(self._at[1])
        transposed = lagrangian.workers.products(
            [(f.transposed, np.asarray(halves[f.name], z.dtype)) for f in self._factors]
        )
        for factor, gradient in zip(self._factors, transposed, strict=True):
            gradient *= factor.twice_inverse_scales
        return Position(z, value, np.concatenate(transposed, axis=None))
