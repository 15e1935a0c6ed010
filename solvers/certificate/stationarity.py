"""Makes the Lagrangian stationary in the variables that nothing curves.

The gradient in a free variable has to vanish exactly, and that in a non-negative one must not be negative. The atoms'
`Adjustments` change it by Jᵀθ, for steps θ in a box. Affine scaling (Dikin's method) solves r + Jᵀθ = 0 by repeating

    θ ← θ − W J (JᵀWJ)⁻¹ (r + Jᵀθ),

where the diagonal W is each step's distance from the edge of its box. Multipliers inside their ranges therefore move
first, and moving those costs the bound least.

In floating point a residual of the size of rounding is left. One more such step, in exact arithmetic, would remove it.
That step is not taken but bounded, |Δθ| ≤ δ, as in the Krawczyk test of interval analysis. If θ ± δ lies in the box, a
valid dual point with an exactly zero gradient exists, and the allowances are widened by whatever δ can change.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mtml_convex.formulations.atoms.adjustments import Adjustments, independent_entries
from mtml_convex.formulations.atoms.minorant import GRADIENT_ROUNDING, Minorant
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Cone, Variable
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.gradients import Gradients
from mtml_convex.formulations.numerics.rounding import least_eigenvalues

_ITERATIONS = 24
_TO_THE_EDGE = 0.9  # of the distance, at most, in one iteration
_ONE_SIDED = 1e-4  # the weight of a step that can go one way only, relative to how far
#: Steps start this far inside their boxes. More than 0 is needed if all multipliers sit at an end of their ranges.
_INSETS = (0.0, 1e-11, 1e-8)
_LEAST_EIGENVALUE = 1e-10  # of JᵀWJ with a unit diagonal, far above the rounding of forming it
_MOST_COUPLED = 2000  # equations that are solved together
_MOST_DENSE = 1 << 16  # entries of a Jacobian that is quicker held dense


class Stationary(NamedTuple):
    """The adjusted minorant, and the least value that each step may have had."""

    minorant: Minorant
    least_steps: Floats


class Rises(NamedTuple):
    """By how much the gradient in a variable should grow along each of some directions, to within `tolerances`."""

    variable: Variable
    directions: Floats
    amounts: Floats
    tolerances: Floats


class Stationarity:
    """The conditions on the gradient in some free or non-negative variables, and the means of meeting them.

    Args:
        rises: Further conditions. Whether they have been met is for the caller to test.
    """

    def __init__(
        self, variables: Sequence[Variable], adjustments: Adjustments, tasks: Tasks, rises: Sequence[Rises] = ()
    ) -> None:
        self._variables = variables
        self._adjustments = adjustments
        self._tasks = tasks
        self._down = adjustments.down
        self._up = adjustments.up
        self._entries = [independent_entries(variable, tasks) for variable in variables]
        self._rises = np.concatenate([[], *(one.amounts for one in rises)])
        self._rise_sizes = np.concatenate([[], *(one.tolerances for one in rises)]) / GRADIENT_ROUNDING
        counts = [*map(len, self._entries), len(self._rises)]
        self._is_free = np.repeat([*(variable.cone is Cone.FREE for variable in variables), False], counts)
        self._is_signed = np.repeat([*(variable.cone is not Cone.FREE for variable in variables), False], counts)
        blocks = [adjustments.jacobian(v, None)[:, kept] for v, kept in zip(variables, self._entries, strict=True)]
        blocks += [adjustments.jacobian(one.variable, one.directions) for one in rises]
        if len(self._down) * sum(counts) <= _MOST_DENSE:
            self._jacobian = np.hstack([block.toarray() for block in blocks])
        else:
            self._jacobian = sparse.hstack(blocks, format="csc")

    def restore(self, total: Minorant) -> Stationary | None:
        """`total` holds the minorants that the adjustments belong to. The result has no gradient in a free variable."""
        sizes = np.append(self._flat(total.sizes), self._rise_sizes)
        noise = GRADIENT_ROUNDING * sizes
        # A non-negative variable's gradient has to exceed its own rounding.
        residual = np.append(self._flat(total.gradients), -self._rises) - 16 * noise * self._is_signed
        down, up = self._finite_box(sizes)
        for inset in _INSETS:
            steps = self._solve(residual, noise, inset * (up - down), down, up)
            if (stationary := self._verified(total, steps, down, up)) is not None:
                return stationary
        return None

    def _finite_box(self, sizes: Floats) -> tuple[Floats, Floats]:
        """For weighting, an unlimited step counts as one that could change the gradient by all of its size."""
        jacobian = abs(self._jacobian)
        effects = jacobian @ (1 / np.where(sizes > 0, sizes, np.inf))
        nominal = 1 / np.where(effects > 0, effects, np.inf)
        return np.where(np.isinf(self._down), nominal, self._down), np.where(np.isinf(self._up), nominal, self._up)

    def _solve(self, residual: Floats, noise: Floats, steps: Floats, down: Floats, up: Floats) -> Floats:
        jacobian = self._jacobian
        is_active = ~self._is_signed
        scales = np.where(noise > 0, noise, 1.0)  # their squares could underflow
        for _ in range(_ITERATIONS):
            left = residual + steps @ jacobian
            is_active |= left < 0
            if (np.abs(left) <= noise)[is_active].all():
                break
            active = jacobian[:, np.flatnonzero(is_active)]
            below = np.maximum(down + steps, 0.0)
            above = np.maximum(up - steps, 0.0)
            two_sided = np.minimum(self._down + steps, self._up - steps)
            two_sided = np.where(np.isinf(two_sided), np.maximum(below, above), two_sided)
            direction = -(active @ (left / scales / scales)[is_active])
            for _ in range(2):  # which side of its box a step heads for is known only once it has been computed
                weights = two_sided + _ONE_SIDED * np.where(direction > 0, above, below)
                direction = -(active @ _solve_normal_equations(active, weights, left[is_active]))
            most_down = _TO_THE_EDGE * (self._down + steps)
            most_up = _TO_THE_EDGE * (self._up - steps)
            steps = steps + np.clip(weights * direction, -most_down, most_up)
        return steps

    def _verified(self, total: Minorant, steps: Floats, down: Floats, up: Floats) -> Stationary | None:
        if not np.isfinite(steps).all():
            return None
        total += self._adjustments.change(steps)
        doubts = np.zeros_like(steps)
        free = np.flatnonzero(self._is_free)
        sizes = self._flat(total.sizes)[free]
        residuals = np.abs(self._flat(total.gradients))[free] + GRADIENT_ROUNDING * sizes
        if residuals.any():
            slack = _TO_THE_EDGE * np.minimum(self._down + steps, self._up - steps)
            slack = np.where(np.isinf(slack), np.maximum(down, up), slack)
            # The factor 2 leaves as much again for the rounding of the Jacobian, which is checked below.
            step_bound = _exact_step_bound(self._jacobian[:, free], slack, 2 * residuals)
            if step_bound is None or not (step_bound <= slack).all():
                return None
            doubts = step_bound
            reach = self._adjustments.change(doubts) + 0.0 * total
            if not (GRADIENT_ROUNDING * self._flat(reach.sizes)[free] <= residuals).all():
                return None
            total += reach.as_uncertainty()
        if self._adjustments.remainder is not None:
            total += self._adjustments.remainder(steps, doubts)
        names = {variable.name for variable in self._variables if variable.cone is Cone.FREE}
        return Stationary(total.without(names), steps - doubts)

    def _flat(self, arrays: Gradients) -> Floats:
        pairs = zip(self._variables, self._entries, strict=True)
        return np.concatenate([[], *(v.in_span(arrays[v.name], self._tasks).ravel()[kept] for v, kept in pairs)])


def _normal_matrix(jacobian: Floats, weights: Floats) -> tuple[Floats, Floats | None]:
    """The roots of the diagonal of JᵀWJ, and the matrix with a unit diagonal unless that is the identity."""
    normal: Any = (jacobian.T * weights) @ jacobian  # sparse if the Jacobian is
    roots = np.sqrt(normal.diagonal())
    if (normal != 0).sum() == np.count_nonzero(roots):
        return roots, None
    if len(roots) > _MOST_COUPLED:
        return 0 * roots, None
    divisors = np.where(roots > 0, roots, np.inf)
    return roots, (normal.toarray() if sparse.issparse(normal) else normal) / divisors / divisors[:, None]


def _solve_normal_equations(jacobian: Floats, weights: Floats, right: Floats) -> Floats:
    roots, normal = _normal_matrix(jacobian, weights)
    divisors = np.where(roots > 0, roots, np.inf)
    if normal is None or not np.isfinite(normal).all():
        return right / divisors / divisors
    return np.linalg.solve(normal + _LEAST_EIGENVALUE / 100 * np.eye(len(roots)), right / divisors) / divisors


def _exact_step_bound(jacobian: Floats, weights: Floats, residuals: Floats) -> Floats | None:
    """A bound on W J (JᵀWJ)⁻¹ r for every r within ± `residuals`, or None if that may not exist."""
    roots, normal = _normal_matrix(jacobian, weights)
    if not np.isfinite(roots).all() or residuals[roots == 0].any():
        return None
    divisors = np.where(roots > 0, roots, np.inf)
    solution = residuals / divisors
    if normal is not None:
        if not (least := least_eigenvalues(normal)[1].min()) > _LEAST_EIGENVALUE:
            return None
        solution = np.full(len(roots), np.linalg.norm(solution) / least)
    return 2 * weights * (abs(jacobian) @ (solution / divisors))
