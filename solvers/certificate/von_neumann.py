"""Bounds for the von Neumann divergence D(A, B).

D is jointly convex and positively homogeneous, so for any A', B' ≻ 0 it lies above the linear function
⟨log A' − log B', A⟩ + ⟨I − Dlog_B'[A'], B⟩, with Dlog the derivative of the logarithm.
"""

from typing import Any

import numpy as np

from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import EPSILON, compose, log_differences, symmetrise
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.von_neumann import VonNeumann
from mtml_convex.solvers.certificate.closers import Closer, closer
from mtml_convex.solvers.certificate.minorants import ROUNDING, Minorant, minorant, tangent_point
from mtml_convex.solvers.core.gradients import Slopes, add_slopes, pull_back
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.structure import as_stack

_LARGEST_EXPONENT = 200.0


@minorant.register
def _(term: VonNeumann, problem: Problem, point: Point, multiplier: Any) -> Minorant:
    point, weights = tangent_point(problem, point, multiplier), term.weights(problem.tasks)
    first, second = _Spectrum(point[term.A]), _Spectrum(point[term.B])
    in_second = np.eye(problem.tasks.n_features) - second.log_derivative(first.matrices)
    return _linear(term.A, first.log - second.log, weights, point) + _linear(term.B, in_second, weights, point)


@closer.register
def _(term: VonNeumann, problem: Problem) -> Closer | None:
    def whole(side: Affine) -> bool:
        """Whether `side` is a free matrix that each summand of the term has to itself."""
        is_free = isinstance(side, PSD) and not side.by_view and side.name not in problem.fixed
        return is_free and side.per_task == term.per_task and bool(term.weights(problem.tasks).all())

    if whole(term.A) and term.A.variables[0] not in term.B.variables:
        return _FirstArgument(term, problem)
    is_given = all(variable.name in problem.fixed for variable in term.A.variables)
    return _SecondArgument(term, problem) if is_given and whole(term.B) else None


class _FirstArgument(Closer):
    """A' = exp(log B' − slope/weight) cancels A's slope, and hands a linear function of B on."""

    order = 0

    def __init__(self, term: VonNeumann, problem: Problem) -> None:
        super().__init__(problem, *term.A.variables)
        self._term = term
        self.hands_on = term.B.variables

    def minimum(self, slopes: Slopes, point: Point, multipliers: Multipliers) -> float:
        term = self._term
        point = tangent_point(self.problem, point, multipliers.get(term.name))
        weights, second = term.weights(point.tasks), _Spectrum(point[term.B])
        slope = as_stack(slopes[self.variables[0].name]) / weights[:, None, None]
        exponents, vectors = np.linalg.eigh(second.log - symmetrise(slope))
        if exponents.max() > _LARGEST_EXPONENT:
            return -np.inf
        in_second = np.eye(point.tasks.n_features) - second.log_derivative(compose(np.exp(exponents), vectors))
        handed = _linear(term.B, in_second, weights, point)
        slopes.update(add_slopes(slopes, handed.slopes))
        return handed.constant - ROUNDING * float((weights * second.trace).sum())


class _SecondArgument(Closer):
    """The least of D(P, B) + ⟨slope, B⟩ over B, for a given prior P."""

    def __init__(self, term: VonNeumann, problem: Problem) -> None:
        super().__init__(problem, *term.B.variables)
        self._term = term

    def minimum(self, slopes: Slopes, point: Point, multipliers: Multipliers) -> float:
        term, identity = self._term, np.eye(point.tasks.n_features)
        point = tangent_point(self.problem, point, multipliers.get(term.name))
        weights, prior = term.weights(point.tasks), as_stack(point[term.A])
        tilted = identity + symmetrise(as_stack(slopes[self.variables[0].name])) / weights[:, None, None]
        if not np.isfinite(tilted).all() or (values := np.linalg.eigvalsh(tilted)).min() <= 0:
            return -np.inf
        if (prior == identity).all():
            return float(weights @ np.log(values).sum(axis=1))
        # The tangent of −tr P log B at B'/c, with c as large as leaves the slope PSD.
        second = _Spectrum(point[term.B])
        whiten = _Spectrum(tilted).power(-0.5)
        c = 1 / np.linalg.eigvalsh(whiten @ second.log_derivative(prior) @ whiten)[:, -1]
        logs = _Spectrum(prior).log - second.log + np.log(c)[:, None, None] * identity
        return float(weights @ (prior * logs).sum(axis=(1, 2)))


class _Spectrum:
    """A stack of matrices with their eigenvalues raised just enough to make them positive definite."""

    def __init__(self, matrices: Floats) -> None:
        values, self._vectors = np.linalg.eigh(symmetrise(as_stack(matrices)))
        self._values = np.maximum(values, EPSILON * np.maximum(values[:, -1:], EPSILON))
        self.matrices = self.power(1.0)
        self.trace = self._values.sum(axis=1)
        self.log = compose(np.log(self._values), self._vectors)

    def power(self, exponent: float) -> Floats:
        return compose(self._values**exponent, self._vectors)

    def log_derivative(self, direction: Floats) -> Floats:
        vectors = self._vectors
        return vectors @ (log_differences(self._values) * (vectors.mT @ direction @ vectors)) @ vectors.mT


def _linear(expression: Affine, slopes: Floats, weights: Floats, point: Point) -> Minorant:
    """Σ_t weights_t ⟨slopes_t, expression_t⟩."""
    value = float((weights[:, None, None] * slopes * point[expression]).sum())
    return Minorant.tangent(value, pull_back(expression, slopes, weights), point.values)
