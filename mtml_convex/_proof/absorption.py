"""Witnesses for the terms that the certificate keeps whole, which the checker has to be given as minorants.

The certificate minimises over such a term's variable by its conjugate. The witness that gives the same bound is the
tangent at that minimiser: it absorbs whatever the other terms leave of the gradient outside the dual cone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from mtml_convex._proof import checker
from mtml_convex._proof.atoms.matrices import spectrum
from mtml_convex._proof.checker import Json
from mtml_convex._proof.curvature import Curvature
from mtml_convex._proof.witnesses import Witness, inside_psd, rounding_margin
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import EPSILON, compose, log_differences, symmetrise
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.core.multipliers import Multipliers

#: How far gradients are pushed into the cones, in units of their rounding.
_MARGINS = (4.0, 1e3)


class Absorbers(Enum):
    """Which terms absorb the gradients' dual infeasibility."""

    SQUARES_FIRST = auto()
    ALL_BUT_SQUARES = auto()
    NONE = auto()


@dataclass(frozen=True, eq=False)
class Absorption:
    """It changes the witnesses in place.

    Attributes:
        given: The solver's multipliers, of which those of the cones are read.
        scalars: The variables whose gradients are made feasible in another way.
    """

    program: Program
    model: checker.Problem
    kinds: list[Witness]
    point: Point
    given: Multipliers
    scalars: set[str]

    def attempts(
        self, multipliers: Json, weights: list[Floats], curvature: Curvature, absorbers: Absorbers
    ) -> Iterator[None]:
        """Changes the witnesses of the terms that have curvature, with a wider margin at each yield."""
        if absorbers is Absorbers.NONE:
            yield
            return
        terms = multipliers["terms"]
        squares_first = absorbers is Absorbers.SQUARES_FIRST
        sole_terms = list(self._sole_terms(weights, curvature.strictly_convex if squares_first else set()))
        uses_squares = squares_first and curvature.can_absorb
        for margin in _MARGINS if sole_terms or uses_squares else _MARGINS[:1]:
            for k, name in sole_terms:
                terms[k] = self._absorbed(multipliers, k, name, weights[k], margin)
            if uses_squares:
                self._absorb_in_squares(multipliers, curvature, margin)
            yield

    def _absorb_in_squares(self, multipliers: Json, curvature: Curvature, margin: float) -> None:
        terms = multipliers["terms"]
        targets = curvature.targets(
            lagrangian_gradients(self.model, multipliers), terms, self.point.values, self.given, margin
        )
        for _ in range(2):  # the second step takes up the first one's rounding
            for k, change in curvature.changes(lagrangian_gradients(self.model, multipliers), targets).items():
                terms[k] = {"gradient": terms[k]["gradient"] + change}

    def _sole_terms(self, weights: list[Floats], strictly_convex: set[str]) -> Iterator[tuple[int, str]]:
        """Terms that have a variable to themselves and can have any gradient in it, or nearly so."""
        taken = strictly_convex | set(self.program.fixed) | self.scalars
        for side in "AB":  # a divergence's first argument hands its gradient on to the second
            for k, term in enumerate(self.model.terms):
                name = _sole_variable(getattr(term, side, None))
                if name is None or name in taken or not weights[k].all():
                    continue
                variable = self.model.variables[name]
                if isinstance(term, checker.VonNeumann):
                    others = (term.B if side == "A" else term.A).names
                    is_apart = name not in others if side == "A" else others <= set(self.program.fixed)
                    is_able = variable.shape[0] == term.count and is_apart
                elif isinstance(term, checker.Squares | checker.Norm):
                    is_able = variable.kind == "nonnegative" or (
                        variable.kind == "free" and isinstance(term, checker.Squares)
                    )
                else:
                    is_able = isinstance(term, checker.Views | checker.LogDet | checker.Relationship)
                if is_able:
                    taken.add(name)
                    yield k, name

    def _absorbed(self, multipliers: Json, k: int, name: str, weights: Floats, margin: float) -> Json:
        term = self.model.terms[k]
        variable = self.program.variables[name]
        witness = multipliers["terms"][k]
        of_term = self.model.term_minorant(k, checker.exact(weights), witness, checker.ZERO).gradients[name]
        rest = (self.model.lagrangian(multipliers).gradients[name] - of_term).astype(float)
        rest = symmetrise(rest) if variable.is_matrix else rest
        if isinstance(term, checker.VonNeumann):
            absorb = _in_first if name in term.A.names else _in_second
            return [absorb(one, gradient / w, margin) for one, gradient, w in zip(witness, rest, weights, strict=True)]
        if not variable.is_matrix:
            gradient = (variable.project_dual(rest, self.program.tasks) - rest) * (1 + margin * EPSILON)
        else:
            cone = rest * (not isinstance(term, checker.LogDet))
            if isinstance(term, checker.Relationship):
                cone = np.asarray(self.given.get(name, rest + witness["gradient"])).reshape(rest.shape)
            present = variable.present(self.program.tasks)
            target = inside_psd(variable.project_dual(cone, self.program.tasks) * present)
            gradient = (target + rounding_margin(np.abs(rest) + np.abs(target), margin) - rest) * present
        return self.kinds[k].valid(weights, witness | {"gradient": gradient})


def lagrangian_gradients(model: checker.Problem, multipliers: Json) -> dict[str, Floats]:
    """The checker's, rounded to floats."""
    gradients = {name: exact.astype(float) for name, exact in model.lagrangian(multipliers).gradients.items()}
    return {name: symmetrise(gradient) if gradient.ndim == 3 else gradient for name, gradient in gradients.items()}


def _sole_variable(operand: checker.Operand | None) -> str | None:
    """The variable that the operand is, if it is nothing more."""
    if operand is None or len(operand.summands) > 1:
        return None
    (summand,) = operand.summands
    is_whole = np.array_equal(summand.places, np.arange(summand.core_count)) and (summand.coefficients == 1).all()
    return summand.name if is_whole and summand.basis is None and summand.constant is None else None


def _in_first(witness: Json, gradient: Floats, margin: float) -> Json:
    """A' = exp(log B' − gradient) cancels the gradient in A."""
    second = witness["B"]
    exponents, vectors = np.linalg.eigh(compose(np.log(second["values"]), second["vectors"].T) - gradient)
    exponents += 10 * margin * len(gradient) * EPSILON * (1 + np.abs(exponents).max() + np.abs(gradient).max())
    return {"A": {"values": np.exp(np.clip(exponents, -700, 700)), "vectors": vectors.T}, "B": second}


def _in_second(witness: Json, gradient: Floats, margin: float) -> Json:
    """The least multiple of B' with Dlog_B'[A'] ⪯ I + gradient. If A' = I, the inverse of that is the best B'."""
    first = witness["A"]
    second = witness["B"]
    values, vectors = np.linalg.eigh(np.eye(len(gradient)) + gradient)
    if not values[0] > 0:
        return witness
    if (first["values"] == 1).all():
        second = spectrum(compose(1 / values, vectors))
    Q = second["vectors"]
    whitener = compose(values**-0.5, vectors)
    rotated = Q @ compose(first["values"], first["vectors"].T) @ Q.T
    derivative = Q.T @ (log_differences(second["values"]) * rotated) @ Q
    rounding = 10 * margin * len(gradient) * EPSILON * (1 + values[-1]) / values[0]
    least = np.linalg.eigvalsh(whitener @ derivative @ whitener)[-1]
    return {"A": first, "B": second | {"values": second["values"] * least * (1 + rounding)}}
