"""The augmented Lagrangian of a problem, assembled from its terms."""

from functools import singledispatch
from typing import Any

import numpy as np

from mtml_convex.formulations.arrays import Floats
from mtml_convex.formulations.expressions import Constant
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.loss import HingeLoss, Loss
from mtml_convex.formulations.terms.mcml import MCMLLoss
from mtml_convex.formulations.terms.von_neumann import VonNeumann
from mtml_convex.formulations.variables import PSD, BasisMetric, Free, NonNegative
from mtml_convex.solvers.certificate.losses import LossMinorant
from mtml_convex.solvers.first_order.cones import Cone, MatrixCone, VectorCone
from mtml_convex.solvers.first_order.divergence import DivergencePiece
from mtml_convex.solvers.first_order.losses import HingePiece, LossPiece, SoftmaxPiece
from mtml_convex.solvers.first_order.piece import Piece, Stiffness
from mtml_convex.solvers.first_order.regularisers import EnvelopePiece, QuadraticPiece, SmoothPiece
from mtml_convex.solvers.first_order.space import Space
from mtml_convex.solvers.first_order.workers import Workers
from mtml_convex.solvers.gradients import is_smooth
from mtml_convex.solvers.multipliers import Multipliers
from mtml_convex.solvers.proximal import proximal
from mtml_convex.solvers.quadratic_form import QuadraticForm
from mtml_convex.solvers.structure import neutral_values, primary_variables, varying_terms

_SPAN_FEATURES = 130  # from here on the Hessian is never held in dense blocks, which know nothing of spans


def obstacles(problem: Problem) -> list[str]:
    """In words, whatever keeps this convex problem from the first-order route."""
    primary = primary_variables(problem)
    found = [
        f"the variable {name!r} is a {type(variable).__name__}, for which it has no penalty"
        for name, variable in primary.items()
        if type(variable) not in (PSD, NonNegative, Free)
    ]
    if not all(isinstance(part, PSD | BasisMetric | Constant) for part in getattr(problem.metric, "summands", [None])):
        found.append("the metric is not a sum of PSD variables, constants and basis metrics")
    for name, term in varying_terms(problem).items():
        if isinstance(term, HingeLoss | MCMLLoss):
            if any(variable.name in primary for variable in term.variables):
                found.append(f"the loss {name!r} has a variable threshold")
        elif not _has_piece(name, term, problem):
            found.append(f"the term {name!r} has neither a gradient nor a prox in one variable")
    return found


def _has_piece(name: str, term: Term, problem: Problem) -> bool:
    if _piece.dispatch(type(term)) is not _piece.dispatch(Term) or is_smooth(term) or proximal(term, problem):
        return True
    return name in QuadraticForm(problem, {name: term}).terms


@singledispatch
def _piece(term: Term, space: Space, workers: Workers) -> Piece:
    shrinker = proximal(term, space.problem)
    return SmoothPiece(space, term) if shrinker is None else EnvelopePiece(space, shrinker)


_piece.register(HingeLoss, lambda term, space, workers: HingePiece(space, term, workers))
_piece.register(MCMLLoss, lambda term, space, workers: SoftmaxPiece(space, term, workers))
_piece.register(VonNeumann, lambda term, space, workers: DivergencePiece(space, term))


def _row_spans(variable: PSD, form: QuadraticForm, terms: dict[str, Term]) -> Floats | None:
    """A basis of each task's rows, if they are much fewer than the features and the optimum lies in their span.

    It does if only the losses, which see nothing else, and a plain ridge depend on the variable.
    """
    tasks, own = form.problem.tasks, form.slots[variable.name]
    rank, d = max(len(task.rows) for task in tasks), tasks.n_features
    if d < _SPAN_FEATURES or rank > 0.8 * d or not variable.per_task or variable.by_view:
        return None
    others = [term for name, term in terms.items() if name not in form.terms and not isinstance(term, Loss)]
    coupled = (form.K - np.diag(np.diag(form.K)))[own].any() or form.evaluate(np.zeros((form.size, d, d)))[1][own].any()
    if coupled or any(term.uses_metric or variable in term.variables for term in others):
        return None
    padded = [np.pad(tasks.centred(t), ((0, rank - len(task.rows)), (0, 0))) for t, task in enumerate(tasks)]
    return np.linalg.qr(np.array(padded).mT).Q


class Lagrangian:
    """The sum of the pieces and the cones' penalties. `x`, `value` and `gradient` are those last evaluated."""

    def __init__(self, problem: Problem, form: QuadraticForm, workers: Workers) -> None:
        self.space = space = Space(problem)
        self.workers = workers
        terms = varying_terms(problem)
        pieces = [_piece(term, space, workers) for name, term in terms.items() if name not in form.terms]
        pieces += [QuadraticPiece(space, form)] if form.terms else []
        # Envelopes come last, since they take their penalty from the stiffness of the others.
        self.pieces = sorted(pieces, key=lambda piece: isinstance(piece, EnvelopePiece | DivergencePiece))
        self.losses = [piece for piece in pieces if isinstance(piece, LossPiece)]
        shrinkers = [proximal(term, problem) for name, term in terms.items() if name not in form.terms]
        held = {shrinker.variable for shrinker in shrinkers if shrinker and shrinker.keeps_feasible}
        self.cones: list[Cone] = [
            MatrixCone(space, v, workers, _row_spans(v, form, terms))
            if isinstance(v, PSD)
            else VectorCone(space, v, enforced=isinstance(v, NonNegative) and v not in held)
            for v in space.variables.values()
        ]
        neutral = problem.point(neutral_values(problem))
        self._settled = sum(term.weighted_value(neutral) for name, term in problem.terms.items() if name not in terms)
        self.evaluations = 0

    def evaluate(self, x: Floats) -> float:
        self.x, self.gradient, self.value = x, np.zeros_like(x), self._settled
        self.evaluations += 1
        for piece in reversed(self.pieces):  # the cheap ones, which alone can be infinite, come first
            self.value += piece.evaluate(x, self.gradient)
            if not np.isfinite(self.value):
                self.value = np.inf
                return np.inf
        for cone in self.cones:
            self.value += cone.evaluate(self.space.items(x, cone.variable))
            self.space.items(self.gradient, cone.variable)[:] -= cone.multiplier
        return self.value

    def refresh(self) -> float | None:
        """Renew the working sets at `x`, if there are any, and give what the value had missed."""
        changes = [change for piece in self.pieces if (change := piece.refresh(self.x, self.gradient)) is not None]
        self.value += sum(changes)
        self.evaluations += len(changes)
        return sum(changes) if changes else None

    def exact_value(self, x: Floats) -> float:
        """The objective at a feasible point, over all pairs and triplets."""
        return self._settled + sum(piece.exact_value(x) for piece in self.pieces)

    @property
    def movement(self) -> float:
        return sum(piece.movement for piece in self.pieces) + sum(cone.movement for cone in self.cones)

    @property
    def plain_value(self) -> float:
        """The Lagrangian without penalties, at `x` and the current multipliers."""
        return self.value + self.movement + sum(piece.shortfall for piece in self.pieces)

    def begin(self, x: Floats, multipliers: Multipliers | None, penalty: float, rho: float) -> None:
        """Take any given multipliers, and set all penalties from the curvature at `x`."""
        if multipliers is not None:
            for piece in self.pieces:
                piece.start_from(multipliers)
            for cone in self.cones:
                given = multipliers.get(cone.variable.name)
                if isinstance(given, np.ndarray) and given.size == cone.old.size:
                    cone.old = given.reshape(cone.old.shape) * cone.present
        for cone in self.cones:
            cone.confine(self.space.items(x, cone.variable))
        stiffness = Stiffness(self.space)
        for piece in self.pieces:
            piece.set_penalty(penalty, stiffness)
            piece.evaluate(x, np.zeros_like(x))
            piece.add_stiffness(stiffness)
        self._rescale(stiffness, rho)
        self.evaluate(x)

    def advance(self, penalty: float, rho: float) -> None:
        """Update the multipliers, and move on to these penalties."""
        stiffness = Stiffness(self.space)
        for piece in self.pieces:
            before = stiffness.copy()
            piece.add_stiffness(stiffness)
            piece.update_multipliers()
            piece.set_penalty(penalty, before)
        for cone in self.cones:
            cone.old = cone.multiplier
        self._rescale(stiffness, rho)
        self.evaluate(self.x)

    def feasible_point(self) -> Floats:
        x = self.space.flatten({cone.variable.name: cone.feasible() for cone in self.cones})
        for piece in self.pieces:
            piece.settle(x)
        return x

    def multipliers(self) -> dict[str, Any]:
        shapes = self.space.views(self.x)
        found = {c.variable.name: c.multiplier.reshape(shapes[c.variable.name].shape) for c in self.cones}
        return found | {name: value for piece in self.pieces for name, value in piece.multipliers().items()}

    def minorants(self) -> dict[str, LossMinorant]:
        return {piece.name: piece.minorant() for piece in self.losses}

    def _rescale(self, stiffness: Stiffness, rho: float) -> None:
        for cone in self.cones:
            cone.rescale(stiffness.roots[cone.variable.name], rho)
