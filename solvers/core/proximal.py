"""Terms of one variable as proximal maps with their derivatives, weights included."""

from collections.abc import Callable
from functools import cache, singledispatch

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.relationship import TaskRelationship, shrinkage
from mtml_convex.formulations.terms.sparsity import GroupSparsity
from mtml_convex.formulations.terms.views import ViewWeighting
from mtml_convex.solvers.core.structure import as_stack, neutral_values, primary_variables
from mtml_convex.solvers.core.view_shrinkage import kept_jacobian, view_weights

LinearMap = Callable[[Floats], Floats]


class Proximal:
    """A term with its auxiliary variables at their best."""

    #: Whether `prox` always lands in the variable's set, so that no separate cone is needed. Such a prox also
    #: takes a step for each column.
    keeps_feasible = False

    def __init__(self, term: Term, problem: Problem) -> None:
        self.term, self.problem = term, problem
        primary = primary_variables(problem)
        (self.variable,) = (variable for variable in term.variables if variable.name in primary)
        self._others = neutral_values(problem)

    def value(self, at: Floats) -> float:
        return self.term.weighted_value(self.problem.point({**self._others, self.variable.name: at}))

    def prox(self, value: Floats, step: float) -> Floats:
        return self.term.prox(value, step * float(self.term.weight))

    def prox_and_derivative(self, value: Floats, step: float) -> tuple[Floats, LinearMap]:
        """By differences, unless a subclass knows better."""
        image = self.prox(value, step)
        reach = 1e-7 * (np.linalg.norm(value) or 1.0)

        def derivative(direction: Floats) -> Floats:
            length = reach / (np.linalg.norm(direction) or 1.0)
            return (self.prox(value + length * direction, step) - image) / length

        return image, derivative


class _Groups(Proximal):
    keeps_feasible = True

    def value(self, at: Floats) -> float:
        return float(self.term.weight) * float(np.linalg.norm(np.atleast_2d(at), axis=0).sum())

    def prox_and_derivative(self, value: Floats, step: float) -> tuple[Floats, LinearMap]:
        image, cut = self.prox(value, step), step * float(self.term.weight)
        active = np.atleast_2d(image) > 0
        norms = np.maximum(np.linalg.norm(active * value, axis=0), cut)
        unit, lost = active * value / norms, cut / norms

        def derivative(direction: Floats) -> Floats:
            change = (1 - lost) * active * direction + lost * unit * (unit * direction).sum(axis=0)
            return change.reshape(value.shape)

        return image, derivative


class _SquaredNuclearNorm(Proximal):
    def value(self, at: Floats) -> float:
        return float(self.term.weight) * float(np.linalg.norm(at.reshape(len(at), -1), "nuc")) ** 2

    def prox_and_derivative(self, value: Floats, step: float) -> tuple[Floats, LinearMap]:
        step *= float(self.term.weight)
        left, s, right = np.linalg.svd(value.reshape(len(value), -1), full_matrices=False)
        shrunk = np.maximum(s - shrinkage(s, step), 0.0)
        kept = shrunk > 0
        tiny = np.finfo(float).tiny
        gaps, both = np.abs(s[:, None] - s), kept[:, None] & kept
        even = np.where(both, 1.0, np.abs(shrunk[:, None] - shrunk) / np.maximum(gaps, tiny))
        odd = (shrunk[:, None] + shrunk) / np.maximum(s[:, None] + s, tiny)
        outer, pooled = shrunk / np.maximum(s, tiny), 2 * step / (1 + 2 * step * kept.sum())

        def derivative(direction: Floats) -> Floats:
            flat = direction.reshape(len(value), -1)
            rows = left.T @ flat
            core = rows @ right.T
            inner = (even * (core + core.T) + odd * (core - core.T)) / 2 - outer[:, None] * core
            inner -= np.diag(kept * pooled * np.diag(core)[kept].sum())
            change = left @ (inner @ right + outer[:, None] * rows)
            if len(left) > len(s):  # more tasks than entries, so `left` does not span them all
                change += ((flat @ right.T - left @ core) * outer) @ right
            return change.reshape(value.shape)

        return ((left * shrunk) @ right).reshape(value.shape), derivative


class _Views(Proximal):
    term: ViewWeighting

    def __init__(self, term: ViewWeighting, problem: Problem) -> None:
        super().__init__(term, problem)
        tasks = problem.tasks
        self._weights, self._gammas = term.weights(tasks), term.gammas(tasks)
        blocks = term.M.blocks(tasks)
        self._starts = [block.start for block in blocks]
        self._views = np.repeat(np.arange(len(blocks)), [block.stop - block.start for block in blocks])
        self._inside = (self._views[:, None] == self._views).astype(np.float64)

    def value(self, at: Floats) -> float:
        if self.term.b.name in self.problem.fixed:
            return super().value(at)
        # At the best b the first sum is twice the second, and both follow from one norm of the loads.
        p, loads = self.term.p, self._gammas[:, None] * self._by_view(np.square(as_stack(at)))
        norms = (loads ** (p / (p + 1))).sum(axis=1) ** ((p + 1) / p)
        return 1.5 * float(self._weights @ np.cbrt(self.term.eta * norms**2 / 4))

    def prox(self, value: Floats, step: float) -> Floats:
        return self.prox_and_derivative(value, step)[0]

    def prox_and_derivative(self, value: Floats, step: float) -> tuple[Floats, LinearMap]:
        term, stack, gammas = self.term, as_stack(value), self._gammas[:, None]
        norms, shift = np.sqrt(self._by_view(stack * stack)), step * self._weights[:, None] * gammas
        given = self.problem.fixed.get(term.b.name)
        b = view_weights(norms, shift, gammas, term.eta, term.p) if given is None else given.reshape(norms.shape)
        kept = b / (b + shift)
        factors = self._spread(kept)

        @cache
        def bending() -> tuple[Floats, Floats]:  # most callers want only the prox
            return stack * self._spread(1 / np.where(norms > 0, norms, 1.0)), kept_jacobian(norms, b, kept, term.p)

        def derivative(direction: Floats) -> Floats:
            if given is not None:
                return (factors * direction).reshape(value.shape)
            unit, jacobian = bending()
            along = self._by_view(unit * direction)
            radial = (jacobian @ along[:, :, None])[:, :, 0] - kept * along
            return (factors * direction + self._spread(radial) * unit).reshape(value.shape)

        return (factors * stack).reshape(value.shape), derivative

    def _by_view(self, stack: Floats) -> Floats:
        return np.add.reduceat(np.vecdot(stack, self._inside), self._starts, axis=1)

    def _spread(self, per_view: Floats) -> Floats:
        return per_view.take(self._views, axis=1)[:, None] * self._inside


@singledispatch
def proximal(term: Term, problem: Problem) -> Proximal | None:
    """The term's proximal map, if it has one."""
    primary = primary_variables(problem)
    single = not term.uses_metric and sum(variable.name in primary for variable in term.variables) == 1
    return Proximal(term, problem) if single and term.offers("prox") else None


proximal.register(GroupSparsity, _Groups)
proximal.register(TaskRelationship, _SquaredNuclearNorm)
proximal.register(ViewWeighting, _Views)
