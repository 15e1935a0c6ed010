"""All Frobenius-type terms of a problem as one quadratic form over its PSD matrices."""

from collections.abc import Iterator, Mapping
from functools import singledispatch

import numpy as np

from mtml_convex.formulations.metrics.expressions import Affine, Constant
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.quadratic import Frobenius, GraphCoupling
from mtml_convex.formulations.terms.relationship import SourceRelationship, TaskRelationship
from mtml_convex.solvers.core.structure import as_stack, primary_variables

# A fixed Ω's eigenvalues are raised to this, which only lowers the term and keeps K well enough conditioned.
_LEAST_COVARIANCE = 1e-10


class QuadraticForm:
    """Σ_r weights_r ‖Σ_a mixing_ra X_a + offsets_r‖², over the stack X of all free PSD matrices.

    Attributes:
        slots: Where each PSD variable lies in the stack.
        terms: The names of the terms that the form stands for.
        K: The form's matrix, so that its Hessian is 2K ⊗ I.
    """

    def __init__(self, problem: Problem, terms: Mapping[str, Term]) -> None:
        self.problem = problem
        self.slots: dict[str, slice] = {}
        self.size = 0
        for name, variable in primary_variables(problem).items():
            if isinstance(variable, PSD):
                count = len(problem.tasks) if variable.per_task else 1
                self.slots[name] = slice(self.size, self.size + count)
                self.size += count
        squares = {name: _squares(term, self) for name, term in terms.items()}
        self.terms = {name for name, found in squares.items() if found is not None}
        found = [(np.empty(0), np.empty((0, self.size)), np.empty((0, 1))), *(s for s in squares.values() if s)]
        self._weights, self._mixing = (np.concatenate([square[part] for square in found]) for part in (0, 1))
        ends = np.cumsum([len(weights) for weights, _, _ in found])
        self._offsets = [(slice(end - len(w), end), o) for (w, _, o), end in zip(found, ends, strict=True) if o.any()]
        self._gathering = 2 * self._mixing.T * self._weights
        self.K = self._gathering @ self._mixing / 2

    def stack(self, values: Values) -> Floats:
        d = self.problem.tasks.n_features
        return np.concatenate([np.empty((0, d, d)), *(as_stack(values[name]) for name in self.slots)])

    def unstack(self, stack: Floats) -> dict[str, Floats]:
        variables = self.problem.variables
        return {name: stack[s] if variables[name].per_task else stack[s.start] for name, s in self.slots.items()}

    def evaluate(self, stack: Floats) -> tuple[float, Floats]:
        """The value and the gradient, from differences so that huge weights cancel nothing."""
        residuals = np.dot(self._mixing, stack.reshape(self.size, self.problem.tasks.n_features**2))
        for rows, offsets in self._offsets:
            residuals[rows] += offsets
        value = np.dot(self._weights, np.vecdot(residuals, residuals))
        return float(value), np.dot(self._gathering, residuals).reshape(stack.shape)

    def mixing(self, name: str, rows: int) -> Floats:
        """The rows that pick a variable's matrix for each task, or its one matrix."""
        picks = np.zeros((rows, self.size))
        picks[np.arange(rows), np.arange(self.size)[self.slots[name]]] = 1
        return picks


Squares = tuple[Floats, Floats, Floats]


@singledispatch
def _squares(term: Term, form: QuadraticForm) -> Squares | None:
    """The term's weights, mixing and offsets, or None if it is not of that form."""
    return None


@_squares.register
def _(term: Frobenius, form: QuadraticForm) -> Squares | None:
    problem, weights = form.problem, term.weights(form.problem.tasks)
    mixing, offsets = np.zeros((len(weights), form.size)), np.zeros((1, 1))
    for sign, part in _signed_parts(term):
        if isinstance(part, PSD) and part.name in form.slots:
            mixing += sign * form.mixing(part.name, len(weights))
        elif isinstance(part, Constant) or all(variable.name in problem.fixed for variable in part.variables):
            offsets = offsets + sign * part.evaluate(problem.fixed, problem.tasks).reshape(
                -1, problem.tasks.n_features**2
            )
        else:
            return None
    return weights, mixing, offsets


@_squares.register
def _(term: GraphCoupling, form: QuadraticForm) -> Squares:
    values, vectors = np.linalg.eigh(term.laplacian)
    kept = values > len(values) * np.finfo(float).eps * values.max()
    mixing = vectors.T[kept] @ form.mixing(term.M.name, len(values))
    return 2 * float(term.weight) * values[kept], mixing, np.zeros((1, 1))


@_squares.register(TaskRelationship)
@_squares.register(SourceRelationship)
def _(term: TaskRelationship | SourceRelationship, form: QuadraticForm) -> Squares | None:
    problem = form.problem
    if term.Omega.name not in problem.fixed:
        return None
    values, vectors = np.linalg.eigh(problem.fixed[term.Omega.name])
    mixing = vectors.T[:, term.Omega.sources :] @ form.mixing(term.M.name, len(problem.tasks))
    offsets = vectors.T @ term.stacked(np.zeros(term.M.shape(problem.tasks)))
    return float(term.weight) / np.maximum(values, _LEAST_COVARIANCE), mixing, offsets


def _signed_parts(term: Frobenius) -> Iterator[tuple[float, Affine]]:
    yield from ((1.0, part) for part in term.A.summands)
    if term.B is not None:
        yield from ((-1.0, part) for part in term.B.summands)
