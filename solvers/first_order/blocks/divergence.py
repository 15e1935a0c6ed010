"""The von Neumann divergence D(A, B) as a block.

D is undefined where A leaves the cone, so the block is its Moreau envelope in A, which the Wright omega function
gives in closed form. B stays positive definite because the value is +∞ elsewhere.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import wrightomega

from mtml_convex.formulations.atoms.von_neumann import VonNeumann
from mtml_convex.formulations.metrics.axes import BY_TASK
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.gradients import Gradients
from mtml_convex.formulations.numerics.linalg import as_stack, compose, log_differences, symmetrise
from mtml_convex.formulations.numerics.rounding import least_log_det
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.blocks.block import AtomBlock, HessianModel, Product, pulled_roots
from mtml_convex.solvers.first_order.space import Space
from mtml_convex.solvers.first_order.workers import Workers

_CLOSE = 1e-5  # eigenvalues within this share of each other take the limit of a divided difference


def with_best_centres(space: Space, x: Floats) -> Floats:
    """`x`, changed in place: a matrix that is only ever the B of divergences is best at the weighted mean of the A.

    Newton's method would take a step for each doubling of an eigenvalue on the way there.
    """
    problem = space.problem
    tasks = space.tasks
    divergences = [term for term in problem.varying_terms.values() if isinstance(term, VonNeumann)]
    for variable in space.variables.values() if divergences else ():
        centred = [term for term in divergences if variable == term.B and variable not in term.A.variables]
        users = [term for term in problem.all_terms.values() if variable in term.depends_on(problem.metric)]
        if not centred or len(centred) < len(users) or variable.axes - BY_TASK or not variable.present(tasks).all():
            continue
        point = space.point(x)
        axes = () if variable.per_task else (0,)
        weights = [term.weights(tasks)[:, None, None] for term in centred]
        total = sum((weight * point[term.A]).sum(axis=axes) for weight, term in zip(weights, centred, strict=True))
        mean = total / np.maximum(sum(weight.sum(axis=axes) for weight in weights), 1e-300)
        if np.isfinite(mean).all() and least_log_det(mean) is not None:
            space.items(x, variable)[:] = mean
    return x


class DivergenceBlock(AtomBlock):
    uses_hessian_model = True
    allows_factors = False  # B must stay positive definite

    def __init__(self, term: VonNeumann, space: Space, workers: Workers) -> None:
        super().__init__(space, term)
        self._term = term
        self._weights = term.weights(space.tasks)
        self._moves = any(variable.name in space.variables for variable in term.A.variables)
        self._identity = np.eye(term.A.at_zero(space.tasks).shape[-1])
        #: The multiplier and the penalty, both divided by the weight.
        self._old = np.zeros((len(self._weights), *self._identity.shape))
        self._kappa = np.ones((1, 1))
        #: A given A makes the term a barrier for B. It counts so many times, and these constants keep its level.
        self._multiples = np.ones((len(self._weights), 1, 1))
        self._offsets = np.zeros(len(self._weights))

    def measure(self, x: Floats) -> Floats:
        point = self.space.point(x)
        first, second = (symmetrise(as_stack(point[side])) for side in (self._term.A, self._term.B))
        b, of_b = np.linalg.eigh(second)
        if b.min() <= 0:
            return np.full(len(self._weights), np.inf)
        self._x = x
        self._b = b
        self._is_evaluated = True
        self._of_b = of_b
        self._log_differences = log_differences(b)
        log_second = compose(np.log(b), of_b)
        kappa = self._kappa
        if self._moves:
            z, self._of_a = np.linalg.eigh(log_second + self._old + kappa[:, :, None] * first)
            omega = wrightomega(z + np.log(kappa))
            self._a = omega / kappa
            logs = np.where(omega < 1, z - omega, np.log(np.maximum(omega, 1.0) / kappa))
        else:
            self._a, self._of_a = np.linalg.eigh(first := self._multiples * first)
            logs = np.log(np.maximum(self._a, 1e-300))
        image = compose(self._a, self._of_a)
        self._new = compose(logs, self._of_a) - log_second
        self._image = of_b.mT @ image @ of_b
        in_second = self._identity - of_b @ (self._log_differences * self._image) @ of_b.mT
        weights = self._weights[:, None, None]
        self.operand_gradients = [(self._term.B, weights * in_second), (self._term.A, weights * self._new)]
        del self.operand_gradients[1 + self._moves :]
        # At the minimiser the plain Lagrangian is ⟨new, A⟩ − tr A' + tr B.
        values = (self._new * first).sum(axis=(1, 2)) - self._a.sum(axis=1) + b.sum(axis=1)
        if self._moves:
            self.movements = self._weights * np.square(self._new - self._old).sum(axis=(1, 2)) / kappa[:, 0] / 2
        return self._weights * values + self._offsets - self.movements

    def exact_value(self, x: Floats) -> float:
        return self._term.weighted_value(self.space.point(x))

    def product(self, dtype: type) -> Product:
        term = self._term
        b = self._b
        of_b = self._of_b
        gradients = self._log_differences
        image = self._image
        apart = b[:, :, None] - b[:, None, :]
        close = np.abs(apart) <= _CLOSE * b[:, :, None]
        apart = np.where(close, 1.0, apart)
        bends = np.where(close, -0.5 / b[:, :, None] ** 2, (1 / b[:, :, None] - gradients) / apart) * image
        operand_gradients = gradients * image
        kappa = self._kappa[:, :, None]
        of_a = self._of_a
        rotation = of_b.mT @ of_a
        curvatures = log_differences(np.maximum(self._a, 1e-150))
        response = 1 / (curvatures + kappa)

        def apply(direction: Floats, out: Floats) -> None:
            # Everything is in B's eigenbasis; `rotation` leads from there to that of A'.
            second = of_b.mT @ (self.space.change(term.B, direction) + np.zeros_like(of_b)) @ of_b
            log_change = gradients * second
            half = np.where(close, bends @ second, (operand_gradients @ second - image @ log_change) / apart)
            in_second = -(half + half.mT)
            if self._moves:
                first = of_a.mT @ as_stack(self.space.change(term.A, direction)) @ of_a
                # How far A' lags behind A. As a difference of the two, it would cancel under a large penalty.
                lag = response * (curvatures * first - rotation.mT @ log_change @ rotation)
                in_second = in_second - gradients * (rotation @ (first - lag) @ rotation.mT)
                self.space.add(out, self._weighted(term.A, of_a @ (kappa * lag) @ of_a.mT))
            self.space.add(out, self._weighted(term.B, of_b @ in_second @ of_b.mT))

        return apply

    def set_penalty(self, penalty: float, hessian_model: Callable[[], HessianModel]) -> None:
        if self._moves:
            others = hessian_model()
            level = max(others.level(v.name) for v in self._term.A.variables if v.name in others.roots)
            least, mean = (self._b.min(), self._b.mean()) if self._is_evaluated else (1.0, 1.0)
            curvature_of_log = 1 / (mean if mean < tuning.GRADED_CENTRE * least else least)
            self._kappa = (
                30 * (level / np.where(self._weights > 0, self._weights, 1.0) + curvature_of_log * penalty)[:, None]
            )

    def raise_barrier(self, gap: float) -> None:
        if self._moves or not gap:
            return
        traces = np.trace(as_stack(self.space.point(self._x)[self._term.A]), axis1=1, axis2=2)
        self._multiples[:] = 1.0
        self._offsets[:] = 0.0
        plain = self.measure(self._x)
        self._multiples += gap / float(np.sum(self._weights * traces))
        self._offsets = plain - self.measure(self._x)

    def add_to_model(self, hessian_model: HessianModel) -> None:
        if not self._is_evaluated:
            return
        weights = (self.coefficients * self._weights)[:, None]
        of_b = self._of_b
        weighted_multipliers = np.maximum(np.diagonal(self._image, axis1=1, axis2=2), 0.0)
        self._add_roots(hessian_model, self._term.B, compose(np.sqrt(weights * weighted_multipliers) / self._b, of_b))
        if self._moves:
            self._add_roots(
                hessian_model, self._term.A, compose(np.sqrt(weights / (self._a + 1 / self._kappa)), self._of_a)
            )

    def update_multipliers(self) -> None:
        self._old = self._new

    def multipliers(self) -> dict[str, object]:
        """The tangent is best taken at A', which unlike A is positive definite."""
        views = self.space.views(self._x)
        first = self._term.A
        at = {v.name: views[v.name] for v in self._term.variables if v.name in views}
        for variable in first.variables:
            if variable == first and variable.name in at and first.per_task == self._term.per_task:
                at[variable.name] = compose(self._a, self._of_a).reshape(at[variable.name].shape)
        return {self._term.name: at}

    def settle(self, x: Floats) -> None:
        with_best_centres(self.space, x)

    def cost(self) -> tuple[float, float]:
        return 30.0 * len(self._weights) * len(self._identity) ** 3 + 3e6, 0.0

    def _weighted(self, side: Affine, gradients: Floats) -> Gradients:
        return side.pull_back((self.coefficients * self._weights)[:, None, None] * gradients)

    def _add_roots(self, hessian_model: HessianModel, side: Affine, roots: Floats) -> None:
        for name, pulled in pulled_roots(side, roots).items():
            if name in hessian_model.roots:
                shared = not self.space.variables[name].is_stacked
                hessian_model.roots[name] += pulled / np.sqrt(len(roots)) if shared else pulled
