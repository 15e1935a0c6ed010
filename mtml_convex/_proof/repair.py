"""Dual points in the proof file's form, their mixtures, and the bound that the checker finds from each."""

from collections.abc import Iterator
from itertools import islice, product
from math import inf
from typing import NamedTuple

import numpy as np

from mtml_convex._proof import checker
from mtml_convex._proof.absorption import Absorbers, Absorption, lagrangian_gradients
from mtml_convex._proof.atoms import WITNESSES
from mtml_convex._proof.checker import Json
from mtml_convex._proof.curvature import Curvature
from mtml_convex._proof.scalars import Dual, ScalarBalance
from mtml_convex._proof.specs import stacked
from mtml_convex._proof.statement import Statement
from mtml_convex._proof.witnesses import Solved, Witness
from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.indicators import checked_multipliers
from mtml_convex.formulations.atoms.sum_squares import SumSquares
from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import EPSILON, symmetrise
from mtml_convex.formulations.numerics.rounding import least_shares
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.core.solution import Status

_MOST_SETTLINGS = 4
_SCALAR_STEPS = 3


class Bound(NamedTuple):
    """The lower bound that the checker finds from some multipliers, or −∞."""

    value: float
    multipliers: Json


class CachingProblem(checker.Problem):
    """The checker's problem, which keeps each term's minorant until its weights or its witness change."""

    def __init__(self, spec: Json) -> None:
        super().__init__(spec)
        self._minorants: dict[int, tuple[checker.Array, Json, checker.Minorant]] = {}

    def term_minorant(self, k: int, weights: checker.Array, witness: Json, change: checker.Array) -> checker.Minorant:
        if change is not checker.ZERO:
            return super().term_minorant(k, weights, witness, change)
        known = self._minorants.get(k)
        if known is None or known[1] is not witness or not (known[0] == weights).all():
            known = self._minorants[k] = weights, witness, super().term_minorant(k, weights, witness, change)
        return known[2]


class Repair:
    def __init__(self, statement: Statement, model: checker.Problem, result: Result) -> None:
        self.statement = statement
        self.model = model
        self.program = statement.program
        self.tasks = statement.program.tasks
        self.is_infeasible = result.status is Status.INFEASIBLE
        self.point = self._point_of(result)
        self._kinds = [_witness_of(*both, model) for both in zip(model.terms, statement.atoms, strict=True)]
        self._scalars = ScalarBalance(statement, model, self._kinds, self.point)
        scalars = {name for name, _ in self._scalars.entries}
        self._absorption = Absorption(self.program, model, self._kinds, self.point, result.multipliers or {}, scalars)

    def _point_of(self, result: Result) -> Point:
        declared = self.program.declared
        values = result.variables or declared.start()
        return self.program.point(self.program.lifted({name: values[name] for name in declared.primary}))

    def _stacks(self, point: Point) -> dict[str, Floats]:
        return {
            name: stacked(variable, point[variable], self.tasks) for name, variable in self.program.variables.items()
        }

    def _weights(self, dual: Dual) -> list[Floats]:
        multipliers = [checker.exact(one) for one in dual.constraints]
        return [weights.astype(float) for weights in self.model.lagrangian_weights(multipliers, self.is_infeasible)[0]]

    def _curvature(self, multipliers: list[Floats]) -> Curvature:
        of_objective = float(not self.is_infeasible)
        squares = {
            k: atom.scaled(of_objective if owner is None else multipliers[owner])
            for k, (atom, owner) in enumerate(zip(self.statement.atoms, self.model.owners, strict=True))
            if isinstance(atom, SumSquares)
        }
        return Curvature(self.program, squares)

    # ---- Dual points

    def from_result(self, result: Result) -> Dual:
        given = result.multipliers or {}
        point = self._point_of(result)
        exact = {name: checker.exact(stack) for name, stack in self._stacks(point).items()}
        multipliers = [
            constraint.sign * checked_multipliers(constraint, given.get(constraint.name), self.tasks)
            for constraint in self.statement.constraints
        ]
        witnesses = []
        for kind, weights, owner in zip(
            self._kinds, self._weights(Dual(multipliers, [])), self.model.owners, strict=True
        ):
            if self.is_infeasible and owner is None and not isinstance(kind.term, checker.MatrixInequality):
                witnesses.append(kind.idle())
            else:
                atom = kind.atom if owner is None else kind.atom.scaled(multipliers[owner])
                witnesses.append(kind.from_solver(Solved(atom, weights, given.get(atom.name), point, exact)))
        return Dual(multipliers, witnesses)

    def safe(self, dual: Dual) -> Dual:
        """A dual point meant to be strictly feasible. An upper bound on non-negative terms gets a large multiplier."""
        size = 0.0 if self.is_infeasible else abs(self.program.objective(self.point.values))
        size = size if 0 < size < inf else 1.0
        multipliers: list[Floats] = []
        for constraint, multiplier in zip(self.statement.constraints, dual.constraints, strict=True):
            if constraint.sense != ">=" and all(atom.floor >= 0 for atom in constraint.terms):
                multipliers.append(
                    np.abs(multiplier) + 100 * size / (np.abs(constraint.bounds(self.tasks)).sum() or 1.0)
                )
            else:
                is_dropped = all(atom.is_linear for atom in constraint.terms) and not self._scalars.entries
                multipliers.append(multiplier * (not is_dropped))
        still = self._curvature(dual.constraints).strictly_convex | set(self.program.fixed)
        step = {
            name: checker.exact(stacked(variable, variable.start(self.tasks), self.tasks) * (name not in still))
            for name, variable in self.program.variables.items()
        }
        terms = zip(self._kinds, self._weights(Dual(multipliers, [])), dual.witnesses, strict=True)
        return Dual(
            multipliers, [witness and kind.safe(weights, witness, step, size) for kind, weights, witness in terms]
        )

    def idle(self) -> Dual:
        multipliers: list[Floats] = [np.zeros(len(constraint.bounds)) for constraint in self.model.constraints]
        return Dual(multipliers, [kind.idle() for kind in self._kinds])

    def mixed(self, first: Dual, second: Dual, share: float) -> Dual:
        constraints = zip(first.constraints, second.constraints, strict=True)
        terms = zip(self._kinds, first.witnesses, second.witnesses, strict=True)
        return Dual(
            [(1 - share) * one + share * other for one, other in constraints],
            [kind.mixed(one, other, share) for kind, one, other in terms],
        )

    def least_share(self, start: Bound, end: Bound) -> float:
        """About the least share of `end` that brings the gradients of `start` into the dual cones, or ∞."""
        try:
            gradients = [lagrangian_gradients(self.model, bound.multipliers) for bound in (start, end)]
        except checker.Refusal:
            return inf
        shares = [0.0]
        for name, variable in self.program.primary.items():
            if variable.cone is not Cone.FREE and (variable.is_matrix or variable in self.program.metric.variables):
                tested = [of_end[name] * variable.present(self.tasks) for of_end in gradients]
                stacks = tested if variable.is_matrix else [entries.reshape(-1, 1, 1) for entries in tested]
                shares.append(least_shares(*stacks).max())
        return float(max(shares))

    # ---- From a dual point to a bound

    def finished(self, dual: Dual, absorbers: Absorbers) -> Bound:
        multipliers = self._as_multipliers(dual)
        try:
            multipliers = self._with_feasible_scalars(dual)
            weights = self._weights(Dual(multipliers["constraints"], []))
            curvature = self._curvature(multipliers["constraints"])
            for _ in self._absorption.attempts(multipliers, weights, curvature, absorbers):
                gradients = self.model.lagrangian(multipliers | {"settles": []}).gradients
                multipliers["variables"] = {
                    name: _covariance_witness(gradients[name].astype(float), variable.sources)
                    for name, variable in self.model.free.items()
                    if variable.kind == "covariance"
                }
                for settles in self._settlings(weights, gradients):
                    if (bound := self._bound(multipliers | {"settles": settles})).value > -inf:
                        return bound
        except (checker.Refusal, np.linalg.LinAlgError, ZeroDivisionError):  # a multiplier is out of its range
            pass
        return Bound(-inf, multipliers)

    def in_file(self, multipliers: Json) -> Json:
        terms = [kind.in_file(witness) for kind, witness in zip(self._kinds, multipliers["terms"], strict=True)]
        return multipliers | {"terms": terms}

    def _as_multipliers(self, dual: Dual) -> Json:
        terms = zip(self._kinds, self._weights(dual), dual.witnesses, strict=True)
        return {
            "infeasible": self.is_infeasible,
            "constraints": dual.constraints,
            "solved": [],
            "directions": [],
            "settles": [],
            "variables": {},
            "terms": [kind.valid(weights, witness) for kind, weights, witness in terms],
        }

    def _with_feasible_scalars(self, dual: Dual) -> Json:
        multipliers = self._as_multipliers(dual)
        if not self._scalars.entries:
            return multipliers
        for _ in range(_SCALAR_STEPS):
            dual = Dual(multipliers["constraints"], multipliers["terms"])
            corrected = self._scalars.corrected(
                dual, self._weights(dual), lagrangian_gradients(self.model, multipliers)
            )
            if corrected is dual:
                break
            multipliers = self._as_multipliers(corrected)
        dual = Dual(multipliers["constraints"], multipliers["terms"])
        gradients = self.model.lagrangian(multipliers).gradients
        return multipliers | self._scalars.for_checker(dual, self._weights(dual), gradients)

    def _bound(self, multipliers: Json) -> Bound:
        try:
            return Bound(checker.outward(self.model.below(multipliers), -inf), multipliers)
        except checker.Refusal:
            return Bound(-inf, multipliers)

    def _settlings(self, weights: list[Floats], gradients: checker.Point) -> Iterator[list[tuple[int, str]]]:
        """Ways to give each variable that has no cone a term that cancels its gradient."""
        options = []
        for name, variable in self.model.free.items():
            if variable.kind in ("symmetric", "free") and not (variable.in_span(gradients[name]) == 0).all():
                able = [
                    (not isinstance(term, checker.Squares), len(term.A.names), k)
                    for k, term in enumerate(self.model.terms)
                    if isinstance(term, checker.OfOperand) and term.edges is None and name in term.A.names
                    if weights[k].all() or isinstance(term, checker.MatrixInequality)
                ]
                options.append([(k, name) for *_, k in sorted(able)])
        distinct = (choice for choice in product(*options) if len(dict(choice)) == len(choice))
        for choice in islice(distinct, _MOST_SETTLINGS):
            yield sorted(choice, key=lambda pair: -len(self.statement.atoms[pair[0]].variables))


def _witness_of(term: checker.Term, atom: Atom, model: checker.Problem) -> Witness:
    return (Witness if term.is_linear else WITNESSES[type(term)])(term, atom, model)


def _covariance_witness(gradients: Floats, sources: int) -> Json:
    """The best lower bound on ⟨gradient, Ω⟩. With sources, the leading block may be any of the same trace."""
    n = sources
    levels = []
    others = np.zeros_like(gradients)
    for gradient, other in zip(symmetrise(gradients), others, strict=True):
        rounding = 1e3 * len(gradient) * EPSILON * np.abs(gradient).max()
        if not n or not rounding:
            levels.append(np.linalg.eigvalsh(gradient)[0] - rounding)
            continue
        link = gradient[:n, n]
        across = np.linalg.norm(link) / np.sqrt(n)
        reduced = [[np.trace(gradient[:n, :n]) / n, across], [across, gradient[n, n]]]
        levels.append(np.linalg.eigvalsh(reduced)[0] - rounding)
        other[:n, :n] = np.outer(link, link) / (gradient[n, n] - levels[-1] - rounding / 2)
    return {"level": np.array(levels), "other": others}
