"""Moves a solver's point, which is feasible to rounding, just far enough to be so in exact arithmetic."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from mtml_convex._proof import checker
from mtml_convex._proof.checker import Json
from mtml_convex._proof.statement import Statement, stacked
from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import EPSILON, compose, symmetrise
from mtml_convex.solvers.core.feasibility import Feasibility
from mtml_convex.solvers.first_order import seek_anchor

#: The shares of a strictly feasible point that are tried.
_SHARES = (0.0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2, 1.0)
_SMALL = 12  # the order up to which a singular matrix is quickly tested
_ANCHOR_SECONDS = 60.0


def point_witness(statement: Statement, model: checker.Problem, values: Values) -> Json:
    """The first that the checker accepts, or else the plainest, so that the checker can say what it lacks."""
    search, refused = _Search(statement, model, values), []
    for witness in search.witnesses():
        try:
            point = model.feasible(witness)
            for term, weights, hint in zip(model.terms, model.weights, witness["hints"], strict=True):
                if not isinstance(term, checker.Comparisons | checker.Softmax) and (weights != 0).any():
                    term.above(point, hint)
            return witness
        except (checker.Refusal, ZeroDivisionError):
            refused.append(witness)
    return refused[0]


class _Search:
    def __init__(self, statement: Statement, model: checker.Problem, values: Values) -> None:
        self.problem, self.model, self.tasks = statement.problem, model, statement.problem.tasks
        self.values = {name: own.in_span(values[name], self.tasks) for name, own in self.problem.primary.items()}
        logarithmic = (term for term in model.terms if isinstance(term, checker.VonNeumann | checker.LogDet))
        self.needs_rank = any(logarithmic)

    def witnesses(self) -> Iterator[Json]:
        for share, values in self.candidates():
            point = self.problem.point(values)
            given = {name: stacked(own, point[own], self.tasks) for name, own in self.problem.free.items()}
            for name in (name for name in given if self.model.variables[name].kind == "covariance"):
                given[name] = given[name] + max(1e-13, share) * np.eye(given[name].shape[1])
            exact = self.model.point(given)
            hints = [_hint(term, exact) for term in self.model.terms]
            yield {"values": given, "hints": hints, **self.corrections(given)}

    def candidates(self) -> Iterator[tuple[float, Values]]:
        """Points in the cones, ever further from the solver's, each with its share of the anchor."""
        for share in _SHARES:
            values = self.values
            if share and (anchor := self.anchor) is not None:
                values = {name: (1 - share) * own + share * anchor[name] for name, own in values.items()}
                # Where columns nearly cancel, room in the cone costs a limit more than the anchor gains it.
                yield share, self.inside(values, 0.0)
            yield share, self.inside(values, share / 100)

    @cached_property
    def anchor(self) -> Values | None:
        if all(limit.sense == "==" for limit in self.model.limits) and not any(
            isinstance(term, checker.Order) for term in self.model.terms
        ):
            return None
        seek_anchor(feasibility := Feasibility(self.problem), _ANCHOR_SECONDS)
        return feasibility.anchor

    def inside(self, values: Values, room: float) -> Values:
        """Each variable in its cone. Rounding may be relative to each feature's own scale or to the largest."""
        primary, found = self.problem.primary, list[Values]()
        for floor in (1.0,) if self.needs_rank and room else (0.0, 1e-8, 1.0):
            own = {
                name: np.maximum(v, 0) if primary[name].cone is Cone.NON_NEGATIVE else v for name, v in values.items()
            }
            for name in (name for name in own if primary[name].cone is Cone.SEMIDEFINITE):
                items = own[name].reshape(-1, *own[name].shape[-2:])
                own[name] = np.reshape([_lifted(item, floor, room) for item in items], own[name].shape)
            if not found and all(np.allclose(own[n], values[n], rtol=1e-10 + 100 * room, atol=0) for n in own):
                return own
            found.append(own)
        return min(found, key=self.problem.objective)

    def corrections(self, given: Values) -> Json:
        """For each independent equality a direction X G X, with G its slope, which stays within X's range."""
        model, slopes = self.model, []
        for number, limit in enumerate(model.limits):
            for unit in np.eye(len(limit.bounds)) if limit.sense == "==" else ():
                own = (k for k, owner in enumerate(model.owners) if owner == number)
                lines = (model.terms[k].below(model.weights[k] * checker.exact(unit), None) for k in own)
                slopes.append(sum(lines, checker.Line()).slopes)
        if not slopes:
            return {"solved": [], "directions": []}
        movable = {name: v for name, v in model.variables.items() if v.fixed is None and v.kind != "covariance"}
        gradients = [
            {n: v.in_span(own.get(n, checker.zeros(*v.shape))).astype(float) for n, v in movable.items()}
            for own in slopes
        ]
        moves = [{n: _direction(v.kind, given[n], own[n]) for n, v in movable.items()} for own in gradients]
        effects = np.array([[sum(np.vdot(g[n], move[n]) for n in move) for move in moves] for g in gradients])
        scale = np.sqrt(np.abs(effects.diagonal())) + 1e-150
        triangle, order = qr(effects / np.outer(scale, scale), mode="r", pivoting=True)
        solved = np.sort(order[np.abs(triangle.diagonal()) > 1e-13])
        return {"solved": solved, "directions": [moves[k] for k in solved]}


def _direction(kind: str, value: Floats, slope: Floats) -> Floats:
    if kind == "psd":
        return symmetrise(value @ slope @ value)
    return slope * (np.square(value) if kind == "nonnegative" else np.square(value).mean() or 1.0)


def _lifted(matrix: Floats, floor: float, room: float) -> Floats:
    """With about the least multiple of its diagonal added that the checker accepts. `floor` evens that diagonal out."""
    used = matrix.diagonal() > 0
    matrix = matrix if floor else matrix * np.outer(used, used)
    diagonal = np.maximum(matrix.diagonal(), floor * np.abs(matrix).max())
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    values = np.linalg.eigvalsh(matrix / np.outer(scale, scale))
    if len(matrix) <= _SMALL and not room and checker.is_psd(checker.exact(matrix)):
        return matrix
    for rounding in (1, 4, 30, 1e3) if len(matrix) <= _SMALL else (30 * len(matrix),):
        lifted = matrix + np.diag(diagonal * (max(rounding * EPSILON * values[-1] + room - values[0], 0.0)))
        if len(matrix) > _SMALL or checker.is_psd(checker.exact(lifted)):
            break
    return lifted


def _hint(term: checker.Term, point: checker.Point) -> Json:
    if isinstance(term, checker.Comparisons) and term.budgets is not None:
        cuts = []
        for (residuals, _, masses), budget in zip(term.residuals(point), term.budgets.astype(float), strict=True):
            order = np.argsort(-(r := residuals.astype(float)))
            cuts.append(r[order][np.cumsum(masses.astype(float)[order]) >= budget].max(initial=0.0))
        return cuts
    if isinstance(term, checker.Nuclear):
        vectors, values, _ = np.linalg.svd(checker.flat(term.at(point).astype(float)), full_matrices=False)
        return compose(values, vectors) + 1e-13 * (values[0] or 1.0) * np.eye(len(vectors))
    if isinstance(term, checker.VonNeumann):
        sides = zip(*np.broadcast_arrays(term.A.at(point), term.B.at(point)), strict=True)
        return [{"A": _beyond(A.astype(float), 1), "B": _beyond(B.astype(float), -1)} for A, B in sides]
    return None


def _beyond(matrix: Floats, side: int) -> Json:
    values, vectors = np.linalg.eigh(matrix)
    return {"values": values + side * (30 * len(values) * EPSILON * values[-1] or 1e-300), "vectors": vectors.T}
