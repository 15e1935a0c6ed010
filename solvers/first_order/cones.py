"""The augmented Lagrangian penalty that holds a variable in its cone, as in SDPNAL (Zhao, Sun and Toh 2010).

With multiplier S, a PSD matrix M costs (‖Π₊(S − ρM)‖² − ‖S‖²)/2ρ, where Π₊ projects onto the cone.

A congruence maps the cone onto itself, so M is penalised after the one that makes the rest of the Hessian most like the
identity. In the eigenbasis of the scaled matrix, the *scaled eigenbasis*, the penalty's generalised Hessian is
diagonal. So a diagonal preconditioner there deals with it exactly, however large ρ is.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from mtml_convex.formulations.metrics.base import Cone, Variable
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.context import Context
from mtml_convex.formulations.numerics.linalg import lower_inverse, symmetrise
from mtml_convex.solvers.first_order.arrow_matrix import ArrowMatrix
from mtml_convex.solvers.first_order.kernels import packed_products
from mtml_convex.solvers.first_order.space import Space
from mtml_convex.solvers.first_order.workers import Workers

_LEAST_DIAGONAL = 1e-28
_LEAST_ROOT = 1e-6  # relative to the largest, once the features' units are taken out


class ConePenalty(ABC):
    """Arrays have a first axis over the variable's tasks, or of length 1.

    Attributes:
        multiplier: The cone's multiplier at the point last evaluated; the gradient is its negative.
        curvature: The penalty's Hessian in the scaled eigenbasis.
        present: 1 at the entries that the variable has, else 0.
    """

    curvature: Floats
    present: Floats | float = 1.0
    movement = 0.0

    def __init__(self, space: Space, variable: Variable) -> None:
        self.space = space
        self.variable = variable
        self.multiplier = self.old = space.items(np.zeros(space.size), variable)

    @abstractmethod
    def rescale(self, roots: Floats, rho: float) -> None:
        """Take the scaling from a `HessianModel`, and the penalty in those units."""

    @abstractmethod
    def evaluate(self, x: Floats) -> float: ...

    @abstractmethod
    def feasible(self) -> Floats: ...

    @abstractmethod
    def change_of_basis(self, dtype: type, inverse: bool = False) -> tuple[Callable[..., None], Callable[..., None]]:
        """The map of directions out of the scaled eigenbasis, and its adjoint, which maps gradients into it.

        With `inverse`, the map of gradients out of the scaled eigenbasis and that of directions into it. Each writes to
        its second argument.
        """

    @abstractmethod
    def add_dense_hessian(self, matrix: ArrowMatrix, damping: Floats) -> None:
        """Add the penalty's Hessian, and `damping` times the scaled eigenbasis's identity."""


class MatrixCone(ConePenalty):
    def __init__(self, space: Space, variable: Variable, workers: Workers) -> None:
        super().__init__(space, variable)
        self._blocks = variable.blocks(space.tasks)
        self._workers = workers
        if len(self._blocks) > 1:
            self.present = variable.present(space.tasks).astype(np.float64)

    def rescale(self, roots: Floats, rho: float) -> None:
        self._scaling, self._unscaling = scalings(roots * self.present, self._workers.context)
        self._rho = rho
        self._centre = self._congruence(self._unscaling, self.old) / rho

    def evaluate(self, x: Floats) -> float:
        self._values, self._vectors = self._eigh(self._congruence(self._scaling, x) - self._centre)
        # Only the negative eigenpairs make up the multiplier.
        below = np.maximum(-self._values, 0.0)
        used = below.any(axis=0)
        halves = self._product(self._scaling, self._vectors[:, :, used] * np.sqrt(self._rho * below[:, None, used]))
        self.multiplier = self._product(halves, halves.mT)
        value = self._rho * float(np.vdot(below, below) - np.vdot(self._centre, self._centre)) / 2
        self.movement = max(-value - float(np.vdot(self.multiplier, x)), 0.0)
        return value

    @property
    def curvature(self) -> Floats:  # type: ignore[override]
        below = np.maximum(-self._values, 0.0)
        size = np.abs(self._values) + 1e-300
        return self._rho * (below[:, :, None] + below[:, None]) / (size[:, :, None] + size[:, None])

    def spectrum(self) -> tuple[Floats, Floats, Floats]:
        """The scaled eigenbasis's basis, and in it the eigenvalues of the feasible point and of the multiplier."""
        basis = self._product(self._unscaling, self._vectors)
        return basis, np.maximum(self._values, 0.0), self._rho * np.maximum(-self._values, 0.0)

    def feasible(self) -> Floats:
        halves = self._product(self._unscaling, self._vectors * np.sqrt(np.maximum(self._values, 0.0))[:, None])
        return symmetrise(self._product(halves, halves.mT))

    def change_of_basis(self, dtype: type, inverse: bool = False) -> tuple[Callable[..., None], Callable[..., None]]:
        factors = (self._scaling if inverse else self._unscaling, self._vectors)
        basis = self._product(*(factor.astype(dtype, copy=False) for factor in factors))
        transposed = np.ascontiguousarray(basis.mT)
        return (
            lambda given, out, t: np.matmul(basis[t] @ given[t], transposed[t], out=out[t]),
            lambda given, out, t: np.matmul(transposed[t] @ given[t], basis[t], out=out[t]),
        )

    def add_dense_hessian(self, matrix: ArrowMatrix, damping: Floats) -> None:
        first, second = self.space.entries[self.variable.name]
        weights = (self.curvature + damping)[:, first, second] * np.where(first == second, 1.0, 2.0)
        for t, basis in enumerate(self._vectors.mT @ self._scaling.mT):
            features = packed_products(basis[first], basis[second], weights[t], first, second)
            matrix.add((self.variable.name, t), (self.variable.name, t), features.T @ features)

    def _product(self, left: Floats, right: Floats) -> Floats:
        return self._workers.products([(left, right)])[0]

    def _congruence(self, basis: Floats, stack: Floats) -> Floats:
        return self._product(basis.mT, self._product(stack, basis))

    def _eigh(self, stack: Floats) -> tuple[Floats, Floats]:
        if len(self._blocks) == 1 and not self._workers.parallel:
            return np.linalg.eigh(stack)
        values = np.empty(stack.shape[:2])
        vectors = np.zeros_like(stack)

        def one(job: tuple[int | slice, slice]) -> None:
            t, block = job
            values[t, block], vectors[t, block, block] = np.linalg.eigh(stack[t, block, block])

        items: list[int | slice] = list(range(len(stack))) if self._workers.parallel else [slice(None)]
        self._workers.map(one, [(t, block) for t in items for block in self._blocks])
        return values, vectors


def scalings(roots: Floats, context: Context, least: float = _LEAST_ROOT) -> tuple[Floats, Floats]:
    """L and L⁻ᵀ, where L Lᵀ is each of the PSD `roots`, with its eigenvalues raised to `least` times the largest."""
    # A feature with no curvature is given the largest. Scaled up, its rounding would move the matrix.
    diagonal = np.diagonal(roots, axis1=1, axis2=2)
    top = diagonal.max(axis=1, keepdims=True)
    units = np.sqrt(np.where(diagonal > _LEAST_DIAGONAL * top, diagonal, np.where(top > 0, top, 1.0)))[:, :, None]
    plain = roots / (units * units.mT)
    floor = least * np.maximum(np.sqrt(np.vecdot(plain, plain).sum(axis=1)), 1.0)
    np.einsum("tii->ti", plain)[:] += floor[:, None]
    lower = context.by_matrix(np.linalg.cholesky, plain)
    return units * lower, context.by_matrix(lower_inverse, lower).mT / units


class VectorCone(ConePenalty):
    """The non-negative orthant; or, if not `enforced`, only a scaling."""

    def __init__(self, space: Space, variable: Variable, enforced: bool) -> None:
        super().__init__(space, variable)
        self._enforced = enforced

    def rescale(self, roots: Floats, rho: float) -> None:
        self.scales = np.maximum(roots, _LEAST_ROOT * (roots.max() or 1.0))
        self._rho = rho

    def evaluate(self, x: Floats) -> float:
        penalty = self._rho * self.scales**2
        self._shifted = x - self.old / penalty
        self.curvature = self._rho * ((self._shifted < 0) & self._enforced)
        self.multiplier = -self.curvature * self.scales**2 * self._shifted
        self.movement = float((np.square(self.multiplier - self.old) / penalty).sum()) / 2
        return -float(np.vdot(self.multiplier, x)) - self.movement

    def feasible(self) -> Floats:
        return self.variable.project(self._shifted, self.space.tasks)

    def change_of_basis(self, dtype: type, inverse: bool = False) -> tuple[Callable[..., None], Callable[..., None]]:
        factors: Floats = (self.scales if inverse else 1 / self.scales).astype(dtype)
        return (lambda given, out, t: np.multiply(factors[t], given[t], out=out[t]),) * 2

    def add_dense_hessian(self, matrix: ArrowMatrix, damping: Floats) -> None:
        for t, diagonal in enumerate((self.curvature + damping) * self.scales**2):
            matrix.add_identity((self.variable.name, t), (self.variable.name, t), diagonal.ravel())


class FreeMatrix(MatrixCone):
    """A symmetric matrix of any sign has no penalty, only the scaling."""

    def evaluate(self, x: Floats) -> float:
        self._x = x
        self._values = np.ones(x.shape[:2])
        self._vectors = np.zeros_like(x) + np.eye(x.shape[1])
        self.multiplier = np.zeros_like(x)
        return 0.0

    def feasible(self) -> Floats:
        return symmetrise(self._x)


class DiagonalCone(VectorCone):
    """A diagonal matrix is a vector that is not negative, so it needs no eigenvalues and no products."""

    def __init__(self, space: Space, variable: Variable) -> None:
        super().__init__(space, variable, enforced=True)
        self.present = np.eye(space.tasks.n_features)

    def rescale(self, roots: Floats, rho: float) -> None:
        super().rescale(np.diagonal(roots, axis1=1, axis2=2)[:, :, None] + 0 * roots, rho)

    def change_of_basis(self, dtype: type, inverse: bool = False) -> tuple[Callable[..., None], Callable[..., None]]:
        factors: Floats = (self.present * (self.scales if inverse else 1 / self.scales)).astype(dtype)
        return (lambda given, out, t: np.multiply(factors[t], given[t], out=out[t]),) * 2

    def add_dense_hessian(self, matrix: ArrowMatrix, damping: Floats) -> None:
        for t, curvatures in enumerate((self.curvature + damping) * self.scales**2):
            matrix.add_identity((self.variable.name, t), (self.variable.name, t), np.diag(curvatures))


def cone_penalty(space: Space, variable: Variable, workers: Workers, is_held: bool) -> ConePenalty:
    """`is_held` says that a term's prox already keeps the variable in its cone."""
    if not variable.is_matrix:
        return VectorCone(space, variable, enforced=variable.cone is Cone.NON_NEGATIVE and not is_held)
    if variable.cone is Cone.FREE:
        return FreeMatrix(space, variable, workers)
    is_diagonal = len(variable.blocks(space.tasks)) == space.orders[variable.name] > 1
    return DiagonalCone(space, variable) if is_diagonal else MatrixCone(space, variable, workers)
