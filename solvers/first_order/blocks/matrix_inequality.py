"""A linear matrix inequality S(x) ⪰ 0 as a block, by the penalty that `cones` gives to a PSD variable.

A congruence maps the cone onto itself, so the slack S is penalised as Lᵀ S L, where Δ ↦ L Lᵀ Δ L Lᵀ is a few times the
curvature that the other blocks oppose to a change Δ of the slack. The multiplier then converges at the same pace in
every direction, whatever the features' units. With the multiplier Z and C = L⁻¹ Z L⁻ᵀ, the value is

    (‖Π₊(C − Lᵀ S L)‖² − ‖C‖²)/2,   and the updated multiplier   L Π₊(C − Lᵀ S L) Lᵀ.
"""

from collections.abc import Callable

import numpy as np

from mtml_convex.formulations.atoms.indicators import ConeIndicator
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values
from mtml_convex.formulations.numerics.linalg import as_stack
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.blocks.block import Block, Boost, HessianModel, Product, unsigned
from mtml_convex.solvers.first_order.cones import scalings
from mtml_convex.solvers.first_order.space import Space, is_scalar
from mtml_convex.solvers.first_order.workers import Workers
from mtml_convex.solvers.reductions.bounded_sums import FormerCone


class MatrixInequalityBlock(Block):
    """Arrays have a first axis over the slack's matrices, which may be of length 1.

    `set_penalty` finds the congruence L, so it must come before the first evaluation.

    Attributes:
        curvatures: For each matrix variable of the slack, a typical curvature of the other blocks in it.
    """

    uses_hessian_model = True

    def __init__(self, space: Space, atom: ConeIndicator, workers: Workers) -> None:
        super().__init__(space)
        self.name = atom.name
        self.slack = atom.slack
        self.curvatures: dict[Variable, float] = {}
        # A sum that is bounded from below has full rank, so factors save nothing and can only lose columns.
        self.allows_factors = not isinstance(atom.constraint, FormerCone)
        self._context = workers.context
        self._shape: tuple[int, ...] = self.slack.at_zero(space.tasks).shape
        self._old: Floats = as_stack(np.zeros(self._shape))
        self._new = self._old
        self._boost = Boost()
        moved = [variable for variable in dict.fromkeys(self.slack.variables) if variable.name in space.variables]
        self._matrices = [variable for variable in moved if variable.is_matrix]
        self._scalars = [variable.name for variable in moved if is_scalar(variable, space.tasks)]
        self._vectors_and_scalars = [variable.name for variable in moved if not variable.is_matrix]

    @property
    def ranks(self) -> Ints:
        """Those of the multiplier's matrices: in so many directions the inequality is active."""
        return (self._eigenvalues < 0).sum(axis=1)

    def relative_lengths(self, vectors: Floats) -> Floats:
        """For each column v, the size of v vᵀ as a multiple of the distance from the slack to its projection."""
        return np.square(self._scaling.mT @ vectors).sum(axis=1) / max(np.sqrt(2 * self.movement), 1e-150)

    def evened_out(self, matrices: Floats) -> Floats:
        """Diagonal matrices in which every feature weighs as much in the penalty as the heaviest does in these."""
        weights = np.square(self._scaling).sum(axis=2)
        heaviest = (weights * np.diagonal(matrices, axis1=1, axis2=2)).max(axis=1, keepdims=True)
        return (heaviest / weights)[:, None] * np.eye(weights.shape[1])

    def evaluate(self, x: Floats, gradient: Floats) -> float:
        slack = as_stack(self.space.point(x)[self.slack])
        shifted = self._scaling.mT @ slack @ self._scaling - self._centre
        if not np.isfinite(shifted).all():
            return np.inf
        self._eigenvalues, self._eigenvectors = np.linalg.eigh(shifted)
        self._is_evaluated = True
        # Only the negative eigenpairs make up the multiplier.
        count = self.ranks.max()
        below = np.maximum(-self._eigenvalues[:, :count], 0.0)
        halves = self._scaling @ (self._eigenvectors[:, :, :count] * np.sqrt(below)[:, None])
        self._new = halves @ halves.mT
        value = float(np.vdot(below, below) - np.vdot(self._centre, self._centre)) / 2
        self.movement = max(-value - float(np.vdot(self._new, slack)), 0.0)
        self.space.add(gradient, self.slack.pull_back(-self._new))
        return value

    def exact_value(self, x: Floats) -> float:
        return 0.0

    def product(self, dtype: type) -> Product:
        """In the scaled eigenbasis the Hessian is diagonal, and zero between two positive eigenvalues."""
        count = self.ranks.max()
        below = np.maximum(-self._eigenvalues, 0.0)
        sizes = np.abs(self._eigenvalues) + 1e-300
        shares = (below[:, :, None] + below[:, None, :count]) / (sizes[:, :, None] + sizes[:, None, :count])
        shares[:, :count] /= 2  # that corner is met twice
        shares = shares.astype(dtype)
        basis = (self._scaling @ self._eigenvectors).astype(dtype)
        active = basis[:, :, :count]

        def apply(direction: Floats, out: Floats) -> None:
            change: Floats = self.space.change(self.slack, direction).astype(dtype, copy=False)
            half = basis @ (shares * (basis.mT @ (change @ active))) @ active.mT
            self.space.add(out, self.slack.pull_back(half + half.mT))

        return apply if count else lambda direction, out: None

    def set_penalty(self, penalty: float, hessian_model: Callable[[], HessianModel]) -> None:
        others = hessian_model().without_inequalities()
        self.curvatures = {variable: others.level(variable.name) for variable in self._matrices}
        rho = tuning.MATRIX_INEQUALITY_PENALTY * self._boost.factor
        inverse_root = self._inverse_root(others) / np.sqrt(rho)
        self._unscaling, self._scaling = scalings(inverse_root, self._context)
        self._centre = self._unscaling.mT @ self._old @ self._unscaling

    def _inverse_root(self, others: HessianModel) -> Floats:
        """The inverse of the root of the curvature in the slack.

        The slack changes through whichever variable resists least, so the variables' inverses add up.
        """
        space = self.space
        inverses: dict[str, Floats] = {}
        for variable, curvature in self.curvatures.items():
            if curvature:
                present = variable.present(space.tasks)
                roots = others.roots[variable.name] * present
                unscaling = scalings(roots, self._context, tuning.LEAST_SLACK_ROOT)[1]
                inverses[variable.name] = (unscaling @ unscaling.mT).reshape(variable.shape(space.tasks))
        total: Floats = np.zeros(self._old.shape)
        for factor, core in (summand.unscaled for summand in space.moving(self.slack)):
            total += abs(factor) * unsigned(core).change(inverses, space.tasks)
        # A matrix of the slack that holds no curved matrix variable has only a level to go by.
        level = min(filter(None, map(others.level, self._vectors_and_scalars)), default=1.0)
        is_lacking = ~total.any(axis=(1, 2))
        total[is_lacking] = np.eye(total.shape[-1]) / np.sqrt(level)
        return total

    def add_to_model(self, hessian_model: HessianModel) -> None:
        """The active directions change too often to be modelled, so all directions get a share of the penalty."""
        if not self._is_evaluated:
            return
        space = self.space
        roots = self._scaling @ self._scaling.mT / np.sqrt(self._old.shape[-1])
        ranks = self.ranks[:, None, None]
        hessian_model.begin_inequalities()
        for summand in space.moving(self.slack):
            if not any(variable.name in self._scalars for variable in summand.variables):
                hessian_model.add_roots(summand, np.sqrt(ranks) * roots)
        for name in self._scalars:
            ones: Values = {name: np.ones(space.variables[name].shape(space.tasks))}
            # A scalar may have no other curvature, so it gets the penalty's even while the inequality is slack.
            image = np.maximum(ranks, 1) * roots @ self.slack.change(ones, space.tasks) @ roots
            hessian_model.add_level(name, np.abs(self.slack.pull_back(image)[name]))

    def balance(self, total: float) -> None:
        self._boost.follow(self.movement, total)

    def update_multipliers(self) -> None:
        self._old = self._new
        self._centre = self._unscaling.mT @ self._old @ self._unscaling

    def multipliers(self) -> dict[str, object]:
        return {self.name: self._new.reshape(self._shape)}

    def start_from(self, multipliers: Multipliers) -> None:
        given = multipliers.get(self.name)
        if isinstance(given, np.ndarray) and given.shape == self._shape:
            self._old = as_stack(given)

    def cost(self) -> tuple[float, float]:
        return (100.0 + 4 * self._old.shape[-1]) * self._old.size + 1e6, 0.0
