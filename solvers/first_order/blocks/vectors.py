"""Functions of an affine vector, as parts of the augmented Lagrangian."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from mtml_convex.formulations.atoms.linear import Entries
from mtml_convex.formulations.atoms.vector_atom import VectorAtom, VectorLoss
from mtml_convex.formulations.maps.measurements import NO_TASK
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.arrow_matrix import ArrowMatrix
from mtml_convex.solvers.first_order.blocks.block import AtomBlock, HessianModel, Product
from mtml_convex.solvers.first_order.blocks.regularisers import SmoothBlock
from mtml_convex.solvers.first_order.space import Space
from mtml_convex.solvers.first_order.vector_map import VectorMap
from mtml_convex.solvers.first_order.workers import Workers


class VectorBlock(AtomBlock):
    """What the atoms of a vector share: its map, and the model of the curvature that its entries give."""

    def __init__(self, space: Space, atom: VectorAtom) -> None:
        super().__init__(space, atom)
        self._map = VectorMap(atom.r, space)
        self._weights = atom.weights(space.tasks)
        self._squared_mixing = self._map.mixing.power(2)
        has_task_variables = any(variable.per_task for variable in atom.variables)
        self._entries_couple_tasks = has_task_variables and bool((atom.r.owners == NO_TASK).any())

    def scatters(self) -> tuple[Floats, Floats, Floats] | None:
        """The pairs that the vector increases with are those that should be close."""
        weights = self._map.mixing.maximum(0.0).sum(axis=0)
        sets = [pairs for stack in self._map.stacks[:1] for pairs in stack.sets if weights[pairs.places].any()]
        if not sets:
            return None
        near = np.array([pairs.scatter(weights) / weights[pairs.places].sum() for pairs in sets])
        covariances = np.array([pairs.rows.T @ pairs.rows / len(pairs.rows) for pairs in sets])
        return near, np.full(len(sets), 2 * tuning.TARGET_DISTANCE), covariances

    def _add_curvature(self, curvatures: Floats, typical: float, hessian_model: HessianModel) -> None:
        """Add that of Σ curvatures · z²/2. A few entries of `typical` curvature stand for those about to gain it."""
        weights = curvatures @ self._squared_mixing
        order = self.space.tasks.n_features
        for stack in self._map.stacks:
            roots = np.zeros((stack.length, order, order))
            for pairs in stack.sets:
                extra = typical * min(len(pairs.triples), order)
                scatter = pairs.scatter(weights) + extra * pairs.rows.T @ pairs.rows / len(pairs.rows)
                # For Gaussian z with covariance C, the variance of zᵀΔz is 2‖C^½ Δ C^½‖².
                roots[pairs.item] = scatter * np.sqrt(2 / (weights[pairs.places].sum() + extra or 1.0))
            hessian_model.add_roots(stack.matrix, roots)
        for variable, mixing in self._map.scalars:
            if variable.name in hessian_model.roots:
                squares = mixing.power(2)
                hessian_model.add_level(variable.name, curvatures @ squares + typical * squares.max(axis=0).toarray())


class LinearBlock(VectorBlock):
    """The entries themselves, of which a constraint may bound thousands."""

    is_smooth = True
    has_dense_hessian = True

    def measure(self, x: Floats) -> Floats:
        return self._weights * self._map.evaluate(x)

    def add_gradient(self, factors: Floats, out: Floats) -> None:
        self._map.add_adjoint(factors * self._weights, out)

    def along(self, direction: Floats) -> Floats:
        return self._weights * self._map.change(direction)

    def exact_value(self, x: Floats) -> float:
        return float(self.measure(x).sum())

    def product(self, dtype: type) -> Product:
        return lambda direction, out: None

    def outer_product(self, curvatures: Floats, dtype: type) -> Product:
        entries = np.flatnonzero(curvatures * self._weights)
        part = self._map.restricted(entries, dtype)
        factors = (curvatures * self._weights**2)[entries]
        return lambda direction, out: part.add_adjoint(factors * part.change(direction), out)

    def add_outer_to_model(self, curvatures: Floats, penalties: Floats, hessian_model: HessianModel) -> None:
        if len(curvatures) > len(self.space.tasks):  # conjugate gradients find a few directions by themselves
            self._add_curvature(
                curvatures * self._weights**2, float(np.mean(penalties * self._weights**2)), hessian_model
            )

    def add_to_model(self, hessian_model: HessianModel) -> None:
        """A linear function has none."""

    def add_dense_hessian(self, matrix: ArrowMatrix) -> None:
        """A linear function has none."""

    def scatters(self) -> None:
        """The entries' signs say nothing of which pairs should be close until the constraint's sense is known."""

    @property
    def values_couple_tasks(self) -> bool:
        return self._entries_couple_tasks

    def cost(self) -> tuple[float, float]:
        return self._map.product_cost(int(np.count_nonzero(self.coefficients))), 0.0


class VectorLossBlock(VectorBlock):
    """The Moreau envelope of a function of a vector, centred on its multiplier. A smooth one is taken as it is."""

    def __init__(self, atom: VectorLoss, space: Space, workers: Workers) -> None:
        super().__init__(space, atom)
        self._atom = atom
        self._entry_weights = atom.entry_weights(space.tasks)
        self._owners = atom.r.owners if atom.per_task else np.zeros(len(atom.r), dtype=np.int64)
        entries = np.ones(len(atom.r)), (self._owners, np.arange(len(atom.r)))
        self._summing = sparse.csr_array(entries, shape=(len(self._weights), len(atom.r)))
        self._masses = np.where(atom.penalty_scales > 0, atom.penalty_scales, np.inf)
        #: The multiplier that the envelope is centred on, without the atom's weights.
        self._old: Floats = np.zeros(len(atom.r))
        self._unit = float(np.abs(atom.r.offsets).mean())
        self._sigma = 1.0
        self.is_smooth = atom.is_smooth
        self.couples_tasks = self._entries_couple_tasks

    def measure(self, x: Floats) -> Floats:
        z = self._map.evaluate(x)
        tasks = self.space.tasks
        if not np.isfinite(z).all():
            return np.full(len(self._weights), np.inf)
        self._envelope = self._atom.envelope(z, self._old, self._sigma)
        self._is_evaluated = True
        if self.is_smooth:
            return self._weights * self._atom.values(z, tasks)
        moved = self._envelope.multipliers - self._old
        apart = moved / (self._sigma * self._masses)  # from the proximal point
        self.movements = self._weights * self._by_owner(moved * apart) / 2
        return (
            self._weights * (self._atom.values(z - apart, tasks) + self._by_owner(self._old * apart)) + self.movements
        )

    def add_gradient(self, factors: Floats, out: Floats) -> None:
        self._map.add_adjoint(self._weighted(factors) * self._envelope.multipliers, out)

    def along(self, direction: Floats) -> Floats:
        return self._weights * self._by_owner(self._envelope.multipliers * self._map.change(direction))

    def exact_value(self, x: Floats) -> float:
        return float(self._weights @ self._atom.values(self._map.evaluate(x), self.space.tasks))

    def product(self, dtype: type) -> Product:
        """Only the entries with curvature take part, so a product is much cheaper than a gradient."""
        entries = np.flatnonzero(self._envelope.curvatures)
        weights = self._weighted(self.coefficients)
        part = self._map.restricted(entries, dtype)
        jacobian = self._envelope.jacobian

        def apply(direction: Floats, out: Floats) -> None:
            change = np.zeros(len(weights))
            change[entries] = part.change(direction)
            part.add_adjoint((weights * jacobian(change))[entries], out)

        return apply

    def add_to(self, matrix: ArrowMatrix, diagonal: Floats) -> None:
        """Groups may span the tasks, so unless the blocks are whole they get the Jacobian's diagonal alone."""
        curvatures = self._weighted(self.coefficients) * self._envelope.curvatures
        if matrix.layout.whole:
            matrix.add_by_probing(self.product(np.float64))
        elif not self.couples_tasks:
            entries = np.flatnonzero(curvatures)
            part = self._map.restricted(entries, np.float64)
            matrix.add_by_probing(lambda unit, out: part.add_adjoint(curvatures[entries] * part.change(unit), out))

    def add_to_model(self, hessian_model: HessianModel) -> None:
        if self._is_evaluated:
            weights = self._weighted(self.coefficients)
            curvatures = weights * self._envelope.curvatures
            typical = np.mean(curvatures if self.is_smooth else weights * self._sigma * self._atom.penalty_scales)
            self._add_curvature(curvatures, float(typical), hessian_model)

    def suit_scale(self, x: Floats) -> None:
        """The unit of σ is the margin; or the residuals' spread, if there is no margin or they are far larger."""
        self._unit = max(self._unit, tuning.SPREAD_SHARE * float(np.std(self._map.evaluate(x)))) or 1.0

    def set_penalty(self, penalty: float, hessian_model: Callable[[], HessianModel]) -> None:
        """σ has the unit of a multiplier over a residual. On nearly separable data the multipliers are far below 1."""
        sizes = np.abs(self._old)
        typical = float(sizes @ (sizes / self._masses)) / float(sizes.sum()) if sizes.any() else 1.0
        typical = min(max(typical, tuning.LEAST_MULTIPLIER), 1.0)
        self._sigma = tuning.VECTOR_PENALTY * penalty * typical / (self._unit or 1.0)

    def update_multipliers(self) -> None:
        self._old = self._envelope.multipliers

    def multipliers(self) -> dict[str, object]:
        return {self.name: self._weighted(self.coefficients) * self._envelope.multipliers}

    def start_from(self, multipliers: Multipliers) -> None:
        given = multipliers.get(self.name)
        if isinstance(given, np.ndarray) and given.shape == self._old.shape and np.isfinite(given).all():
            self._old = self._atom.dual_point(given / np.where(self._entry_weights > 0, self._entry_weights, np.inf))[0]

    def cost(self) -> tuple[float, float]:
        curved = int(np.count_nonzero(self._envelope.curvatures))
        return self._map.product_cost(curved) + 100.0 * len(self._old), 0.0

    def _weighted(self, factors: Floats) -> Floats:
        """Each entry's weight, times the factor of its value."""
        return (
            self._entry_weights if factors is self._unit_coefficients else self._entry_weights * factors[self._owners]
        )

    def _by_owner(self, entries: Floats) -> Floats:
        return self._summing @ entries


def linear_block(atom: Entries, space: Space, workers: Workers) -> AtomBlock:
    """A few long sums are cheaper as matrices, which is how the atom itself holds them."""
    return SmoothBlock(space, atom) if len(atom.r) <= len(space.tasks) else LinearBlock(space, atom)
