"""Each atom's multiplier in the proof file's form. The witnesses of a term form a convex set, so they can be mixed.

- `from_solver` comes from the solver's multiplier, or is the tangent at its point.
- `safe` has a gradient deep inside the dual cones, at whatever cost to the bound.
- `idle` has no gradient at all, if the term allows that.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from mtml_convex._proof import checker
from mtml_convex._proof.checker import Json
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import EPSILON, diagonal_scale, project_psd, symmetrise

#: How much of its range a multiplier may use. The rest is slack for rounding, and for the checker's own steps.
INSIDE = 1 - 1e-13
#: The weight of a multiplier's slack on the side to which it should move, beside its slack to the nearer bound.
_ONE_SIDED = 1e-3


class Solved(NamedTuple):
    """A term's share of a solver's result. The atom's weights include the multiplier of its constraint."""

    atom: Any
    weights: Floats
    multiplier: object
    point: Point
    exact: checker.Point


class Witness:
    """The base class, for terms that need no witness. `term` is the atom as the checker has read it into `model`."""

    def __init__(self, term: Any, atom: Any, model: checker.Problem) -> None:
        self.term = term
        self.atom = atom
        self.model = model

    def from_solver(self, solved: Solved) -> Json:
        return None

    def safe(self, weights: Floats, witness: Json, step: checker.Point, size: float) -> Json:
        """`step` is a direction into the interior of the variables' cones, and `size` is the objective's size."""
        return witness

    def idle(self) -> Json:
        return None

    def mixed(self, first: Json, second: Json, share: float) -> Json:
        if first is second:
            return first
        if isinstance(first, dict):
            return {key: self.mixed(first[key], second[key], share) for key in first}
        if isinstance(first, list):
            return [self.mixed(*both, share) for both in zip(first, second, strict=True)]
        return (1 - share) * first + share * second

    def valid(self, weights: Floats, witness: Json) -> Json:
        """The witness moved inside its range, from no further out than rounding."""
        return witness

    def in_file(self, witness: Json) -> Json:
        """The witness without what only the writer needs."""
        return witness

    # The methods below are for a witness that can absorb a scalar variable's gradient. Its multiplier is a vector y.

    def sensitivity(self, witness: Json, unit: Values, point: Point) -> Floats | None:
        """The derivative in y of the minorant's change along `unit`, which moves one scalar."""
        return None

    def multipliers(self, weights: Floats, witness: Json) -> Floats:
        raise NotImplementedError

    def directions(self, weights: Floats, witness: Json, rows: sparse.csr_array, preferred: Floats) -> sparse.csr_array:
        """For each row of sensitivities, a change of y within its range. `preferred` has the sign of the move."""
        raise NotImplementedError

    def moved(self, weights: Floats, witness: Json, change: Floats) -> Json:
        raise NotImplementedError


#: What makes a `Witness`, by the type of the checker's term.
WitnessTable: TypeAlias = dict[type, Callable[[Any, Any, checker.Problem], Witness]]


def affinely_scaled(rows: sparse.csr_array, y: Floats, low: Any, high: Any, preferred: Floats) -> sparse.csr_array:
    """The rows with each column scaled by the distance from y to its bounds, as in affine scaling."""
    reach = np.abs(y) + (np.abs(y).mean() if y.any() else 1.0)
    down = np.clip(y - low, 0.0, reach)
    up = np.clip(high - y, 0.0, reach)
    slack = np.minimum(down, up) + _ONE_SIDED * (up * (preferred > 0) + down * (preferred < 0))
    return sparse.csr_array(rows * slack)


def inside_psd(stack: Floats) -> Floats:
    """A stack that is PSD to rounding, made so beyond doubt, with each feature at its own scale."""
    scale = diagonal_scale(stack)
    projected = project_psd(symmetrise(stack) / scale) * scale
    return projected + 8 * stack.shape[-1] ** 2 * EPSILON * np.eye(stack.shape[-1]) * np.abs(stack)


def rounding_margin(sizes: Floats, margin: float) -> Floats:
    """Diagonal matrices that outweigh the rounding of entries of these sizes, with each feature at its own scale."""
    scale = np.ones(sizes.shape[:-1])
    for _ in range(8):  # after any step, no entry is above the product of its row's and its column's scale
        worst = (sizes / scale[..., None] / scale[..., None, :]).max(axis=-1)
        scale = scale * np.sqrt(np.where(worst > 0, worst, 1.0))
    d = sizes.shape[-1]
    return margin * d * EPSILON * (np.square(scale) * sizes.any(axis=-1))[..., None] * np.eye(d)
