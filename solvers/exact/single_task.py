"""The CVXPY forms of the terms of the single-task methods."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np

from mtml_convex.formulations.numerics.arrays import Bools, Floats
from mtml_convex.formulations.terms.log_det import BoundLoss, LogDet
from mtml_convex.formulations.terms.pairwise import PairwiseLoss
from mtml_convex.formulations.terms.row_sparsity import RowSparsity
from mtml_convex.formulations.terms.separation import Separation
from mtml_convex.formulations.terms.worst_triplets import WorstTriplets
from mtml_convex.solvers.exact.losses import hinge_slacks
from mtml_convex.solvers.exact.scope import Scope, cvxpy_form


@cvxpy_form(Separation)
def _separation(term: Separation, at: Scope) -> cp.Expression:
    return _over_pairs(term, at, lambda distances, _: -cp.sum(cp.sqrt(distances)))


@cvxpy_form(BoundLoss)
def _bound_loss(term: BoundLoss, at: Scope) -> cp.Expression:
    def loss(distances: cp.Expression, similar: Bools) -> cp.Expression:
        ratios = at.variable("slack", distances.shape)
        excess = ratios - cp.multiply(1 / term.targets(similar, at.task), distances)
        at.require(cp.multiply(np.where(similar, 1.0, -1.0), excess) >= 0)
        return cp.sum(ratios - cp.log(ratios) - 1)

    return _over_pairs(term, at, loss)


@cvxpy_form(LogDet)
def _log_det(term: LogDet, at: Scope) -> cp.Expression:
    prior = term.prior.evaluate({}, at.tasks)
    trace = cp.sum(cp.multiply(np.linalg.inv(prior), at[term.M]))
    units = np.ones_like(prior) if at.model.units is None else at.model.units
    return trace - cp.log_det(cp.multiply(units, at[term.M])) + np.linalg.slogdet(units * prior)[1] - len(prior)


@cvxpy_form(RowSparsity)
def _row_sparsity(term: RowSparsity, at: Scope) -> cp.Expression:
    # The copy is not declared symmetric, since the multiplier that proves the bound is not.
    rows = at.variable("rows", at[term.M].shape)
    shapes = [rows.shape] * len(term.weights(at.tasks))
    _Slopes.of(at, lambda: _Slopes(shapes, term.M.shape(at.tasks))).tie(at, at[term.M], rows)
    return cp.sum(cp.norm(rows, 2, axis=1))


@cvxpy_form(WorstTriplets)
def _worst_triplets(term: WorstTriplets, at: Scope) -> cp.Expression:
    hinges = term.hinges(at.tasks, at.task)
    if not hinges.count:
        return cp.Constant(0.0)
    level = at.variable("level")  # at the optimum, the least of the hinges that count
    at.require(level >= 0)
    return term.counted(hinges.count) * level + cp.sum(hinge_slacks(at, hinges, -level))


def _over_pairs(term: PairwiseLoss, at: Scope, loss: Callable[[cp.Expression, Bools], cp.Expression]) -> cp.Expression:
    pairs, similar = term.pairs(at.tasks, at.task)
    if not len(pairs):
        return cp.Constant(0.0)
    distances = at.variable("distances", (len(pairs),))
    slopes = _Slopes.of(at, lambda: _Slopes([(len(term.pairs(at.tasks, t)[0]),) for t in range(len(at.tasks))], (-1,)))
    slopes.tie(at, at.distances(*pairs.T), distances)
    return loss(distances, similar)


@dataclass(eq=False)
class _Slopes:
    """Reads a term's slopes in its own copies of some expressions, with the tasks end to end."""

    shapes: list[tuple[int, ...]]
    shape: tuple[int, ...]
    ties: dict[int, cp.Constraint] = field(default_factory=dict)

    @classmethod
    def of(cls, at: Scope, new: Callable[[], "_Slopes"]) -> "_Slopes":
        found = at.model.readers.get(at.name)
        at.model.readers[at.name] = slopes = found if isinstance(found, cls) else new()
        return slopes

    def tie(self, at: Scope, expression: cp.Expression, copy: cp.Variable) -> None:
        self.ties[at.index or 0] = at.require(expression == copy)

    def __call__(self) -> Floats:
        parts = [self.ties[t].dual_value if t in self.ties else np.zeros(shape) for t, shape in enumerate(self.shapes)]
        return np.concatenate([np.ravel(part) for part in parts]).reshape(self.shape)
