"""The interface of a block of the augmented Lagrangian.

A solve ranks its starting points by `scatters` and `estimated_value`, and calls `start_from` and `suit_scale` once.
Each outer iteration then calls, in this order:

1. `set_penalty`, which fixes the function.
2. `evaluate` or `factor_jobs` at every trial point; `product` and `add_to` for the Hessian at the last of them; and
   now and then `expire` or `refresh`, to renew a working set. Over factors, `shift_multipliers` comes every few steps.
3. `multipliers`, `minorants`, `settle` and `exact_value`, for the certificate.
4. `raise_barrier` after Newton's steps, and then `add_to_model`, `balance` and `update_multipliers`, to prepare the
   next iteration.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import isfinite
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.maps.mixed import Mixed
from mtml_convex.formulations.metrics.base import AffineMap
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.gradients import Gradients, add_gradients, scale_gradients
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.arrow_matrix import ArrowMatrix
from mtml_convex.solvers.first_order.space import Space

#: Adds the Hessian times its first argument to its second.
Product = Callable[[Floats, Floats], None]


class FactorJobs(NamedTuple):
    """Jobs that each give part of a value, and leave half its gradient in `halves`, by variable and task.

    `halves` may be read only after all the jobs have run, since until then it holds the factors themselves.
    """

    jobs: list[Callable[[], float]]
    halves: list[tuple[str, Floats]]


@dataclass
class HessianModel:
    """A rough model of the Hessian, by variable.

    A PSD matrix has a matrix A that stands for Δ ↦ A Δ A; a vector has the roots of a diagonal.
    """

    space: Space
    roots: dict[str, Floats] = field(default_factory=dict)
    _before_inequalities: "HessianModel | None" = None

    def __post_init__(self) -> None:
        zeros = np.zeros(self.space.size)
        self.roots = {name: self.space.items(zeros, variable) for name, variable in self.space.variables.items()}

    def copy(self) -> "HessianModel":
        duplicate = HessianModel(self.space)
        duplicate.roots = {name: roots.copy() for name, roots in self.roots.items()}
        duplicate._before_inequalities = self._before_inequalities
        return duplicate

    def begin_inequalities(self) -> None:
        """Call before a matrix inequality adds its penalty, so that the penalties do not follow each other."""
        self._before_inequalities = self._before_inequalities or self.copy()

    def without_inequalities(self) -> "HessianModel":
        return self._before_inequalities or self

    def add_level(self, name: str, curvature: Floats | float) -> None:
        """Add the same curvature in every direction: one number, or one for each of the variable's items."""
        roots = self.roots[name]
        level = np.sqrt(np.maximum(curvature, 0.0)).reshape(-1, *[1] * (roots.ndim - 1))
        roots += level * np.eye(roots.shape[-1]) if name in self.space.entries else level

    def add_roots(self, matrix: Affine, roots: Floats) -> None:
        """Add a curvature in each matrix of an aligned expression. A variable's adds up over those that it is in."""
        sizes = np.trace(roots, axis1=1, axis2=2)
        for factor, core in (summand.unscaled for summand in self.space.moving(matrix)):
            pooled = roots
            if isinstance(core, Mixed):
                squares = core.mixing.power(2)
                shares = (squares * sizes[:, None]) / np.sqrt(np.maximum(sizes**2 @ squares, 1e-300))
                core = replace(core, mixing=sparse.csr_array(shares))
            elif not core.is_stacked or not core.variables[0].is_stacked:
                pooled = roots * (sizes / (np.linalg.norm(sizes) or 1.0))[:, None, None]
            for name, pulled in core.pull_back(pooled).items():
                if name in self.roots:
                    pulled = pulled if name in self.space.orders else np.abs(pulled)
                    self.roots[name] += abs(factor) * pulled.reshape(self.roots[name].shape)

    def level(self, name: str) -> float:
        """A typical curvature of the variable. A few features in huge units do not decide it."""
        roots = np.diagonal(self.roots[name], axis1=1, axis2=2) if name in self.space.entries else self.roots[name]
        positive = np.sort(roots[roots > 0])
        most = tuning.ODD_UNITS * positive[(len(positive) - 1) // 4] if len(positive) else 0.0
        return float(np.minimum(roots, most).mean() ** 2)


def pulled_roots(matrix: Affine, roots: Floats) -> Gradients:
    """Roots of a curvature in a matrix, as those in its variables. They take no sign from a difference."""
    parts = (summand.unscaled for summand in matrix.summands)
    return add_gradients(*(scale_gradients(abs(factor), unsigned(core).pull_back(roots)) for factor, core in parts))


def unsigned(matrix: Affine) -> Affine:
    return replace(matrix, mixing=abs(matrix.mixing)) if isinstance(matrix, Mixed) else matrix


class Boost:
    """A factor on one penalty. It rises while that multiplier slows the solve, and falls once it does not."""

    factor = 1.0
    _last = np.inf

    def follow(self, movement: float, total: float) -> None:
        if movement > tuning.BOOST_SHARE * total and movement > tuning.BOOST_PROGRESS * self._last:
            self.factor = min(self.factor * tuning.BOOST, tuning.MOST_BOOST)
        elif movement < tuning.IDLE_SHARE * total:
            self.factor = max(self.factor / tuning.BOOST, 1.0)
        self._last = movement


class Block(ABC):
    """A smooth convex function of the flat vector: a smooth term, or the envelope of one that is not.

    `evaluate` moves the block to a point. All other methods speak of the point last evaluated.
    """

    #: Whether the Hessian has blocks between different tasks' matrices.
    couples_tasks = False
    #: Whether `add_dense_hessian` is there. If not, the blocks are found from `product`, column by column.
    has_dense_hessian = False
    #: Whether the Hessian's products may run in single precision.
    allows_single = True
    #: Whether the block is finite at every PSD matrix of low rank.
    allows_factors = True
    #: Whether it takes its penalty from the curvature of the others, and so comes after them.
    uses_hessian_model = False
    #: Whether it is its terms themselves, and so has no multipliers to move.
    is_smooth = False
    #: How far the multipliers would move if updated now, in the units of the objective.
    movement = 0.0
    #: What the value lacks of the plain Lagrangian at the updated multipliers, besides `movement`.
    shortfall = 0.0
    #: For the blocks that have a curvature only at a point: whether they have been at one.
    _is_evaluated = False

    def __init__(self, space: Space) -> None:
        self.space = space

    @abstractmethod
    def evaluate(self, x: Floats, gradient: Floats) -> float:
        """The value, which may be +∞. The gradient is added to `gradient`."""

    def factor_jobs(self, factors: Values) -> FactorJobs | None:
        """Jobs that add up to the block at Y Yᵀ, given stacks Y by variable, if that is cheaper than `evaluate`.

        After they have run, only `shift_multipliers` and `expire` may be used before the next evaluation.
        """
        return None

    @abstractmethod
    def product(self, dtype: type) -> Product:
        """The product with a (generalised) Hessian, for vectors of this type."""

    @abstractmethod
    def exact_value(self, x: Floats) -> float:
        """The value of the terms themselves at a feasible point. It does not move the block."""

    def estimated_value(self, x: Floats) -> float:
        """As `exact_value`, but only good enough to rank starting points."""
        return self.exact_value(x)

    @abstractmethod
    def add_to_model(self, hessian_model: HessianModel) -> None: ...

    @property
    def keeps_lists(self) -> bool:
        """Whether it works from lists of comparisons that `refresh` renews."""
        return False

    def refresh(self, x: Floats, gradient: Floats) -> float | None:
        """Renew the block's working set, if it has one; correct `gradient` and give the change in value."""
        return None

    def expire(self, insist: bool = False) -> None:  # noqa: B027
        """If the block works from a list of comparisons, have the next evaluation renew that."""

    @property
    def has_drifted(self) -> bool:
        """Whether `refresh` is due, however little it found before."""
        return False

    def minorants(self) -> dict[str, Minorant]:
        """By a term's name, the minorant of its current multipliers, if that is at hand."""
        return {}

    def add_to(self, matrix: ArrowMatrix, diagonal: Floats) -> None:
        """Add the Hessian to the blocks, or as much of it as they can hold."""
        if self.has_dense_hessian:
            self.add_dense_hessian(matrix)
        elif matrix.layout.whole or not self.couples_tasks:
            matrix.add_by_probing(self.product(np.float64))
        else:
            self.add_diagonal(diagonal)

    def add_dense_hessian(self, matrix: ArrowMatrix) -> None:
        raise NotImplementedError

    def add_diagonal(self, diagonal: Floats) -> None:  # noqa: B027
        """Add the Hessian's diagonal, if the block couples tasks and so is left out of the blocks."""

    def scatters(self) -> tuple[Floats, Floats, Floats] | None:
        """For a loss, stacks of the mean z zᵀ of pairs that should be close, their distance, and a covariance."""
        return None

    def suit_scale(self, x: Floats) -> None:  # noqa: B027
        """Before the first penalty is set, take its unit from the starting point."""

    def set_penalty(self, penalty: float, hessian_model: Callable[[], HessianModel]) -> None:  # noqa: B027
        """Fix how closely the envelope follows its term, given the curvature of the blocks before it."""

    def balance(self, total: float) -> None:  # noqa: B027
        """Between outer iterations, set the block's movement against the `total` of all."""

    def raise_barrier(self, gap: float) -> None:  # noqa: B027
        """If the block is a barrier, give it the further weight that moves the minimiser's objective by `gap`."""

    def update_multipliers(self) -> None:  # noqa: B027
        """Centre the envelope on its current multipliers."""

    def shift_multipliers(self) -> None:
        """As `update_multipliers`, but between steps: it may follow `factor_jobs`, and keeps any working set."""
        self.update_multipliers()

    def multipliers(self) -> dict[str, object]:
        """The current multipliers, as the certificate takes them."""
        return {}

    def start_from(self, multipliers: Multipliers) -> None:  # noqa: B027
        """Take what fits of another solve's multipliers."""

    def settle(self, x: Floats) -> None:  # noqa: B027
        """Overwrite parts of `x` with the exactly feasible values that the block has for them."""

    def cost(self) -> tuple[float, float]:
        """Rough floating-point operations of one product, and of `add_dense_hessian`."""
        return 10.0 * self.space.size, 0.0


class AtomBlock(Block):
    """One term, which has a value for each of its weights. A constraint can bound each of those.

    Attributes:
        coefficients: What each value is multiplied by, in the gradient, the Hessian and the multipliers.
        movements, shortfalls: Each value's part of `movement` and `shortfall`, without its coefficient.
        operand_gradients: Operands with the values' gradients in them. With several values, the first axis runs over
            those.
    """

    coefficients: Floats
    movements: Floats
    shortfalls: Floats
    operand_gradients: list[tuple[AffineMap, Floats]]

    def __init__(self, space: Space, term: Atom) -> None:
        super().__init__(space)
        self.name = term.name
        self.coefficients = np.ones(len(term.weights(space.tasks)))
        self._unit_coefficients = self.coefficients
        self.movements, self.shortfalls = np.zeros((2, len(self.coefficients)))

    @abstractmethod
    def measure(self, x: Floats) -> Floats:
        """Move to `x`, and give the values without their coefficients."""

    def evaluate(self, x: Floats, gradient: Floats) -> float:
        value = float(self.coefficients.dot(self.measure(x)))
        if isfinite(value):
            self.set_coefficients(self.coefficients, gradient)
        return value

    def set_coefficients(self, coefficients: Floats, gradient: Floats) -> None:
        """After `measure`, take these coefficients and add the gradient under them."""
        self.coefficients = coefficients
        self.movement = float(coefficients.dot(self.movements))
        self.shortfall = float(coefficients.dot(self.shortfalls))
        self.add_gradient(coefficients, gradient)

    def add_gradient(self, factors: Floats, out: Floats) -> None:
        """Add that of Σ factors · values."""
        for operand, gradient in self.operand_gradients:
            self.space.add(out, operand.adjoint(self.times(factors, gradient)))

    def along(self, direction: Floats) -> Floats:
        """Each value's derivative."""
        products = (gradient * self.space.change(operand, direction) for operand, gradient in self.operand_gradients)
        return np.sum([self.by_value(product) for product in products], axis=0)

    def outer_product(self, curvatures: Floats, dtype: type) -> Product:
        """The product with Σ curvatures · g gᵀ, over the gradients g of the values."""
        return lambda direction, out: self.add_gradient(curvatures * self.along(direction), out)

    def add_outer_to_model(self, curvatures: Floats, penalties: Floats, hessian_model: HessianModel) -> None:
        """Add the curvature of `outer_product` in the matrices, if it is of a high rank."""

    @property
    def values_couple_tasks(self) -> bool:
        """Whether one of several values depends on the variables of several tasks."""
        return False

    def times(self, factors: Floats, array: Floats) -> Floats:
        if factors is self._unit_coefficients:
            return array
        return array * factors.reshape(-1, *[1] * (array.ndim - 1)).astype(array.dtype)

    def by_value(self, array: Floats) -> Floats:
        return array.reshape(len(self.coefficients), -1).sum(axis=1)
