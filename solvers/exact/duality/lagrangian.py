"""Gathers the affine functions below a problem's terms, with CVXPY variables for their multipliers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import cvxpy as cp
import numpy as np

from mtml_convex.formulations.metrics.base import Cone, Expression, Variable
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.variables import BasisMetric
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.exact.triangle import diagonal, upper

#: A term's weight: a number in the objective, and a multiple of its price in a limit.
Price: TypeAlias = cp.Expression


@dataclass(eq=False)
class Lagrangian:
    """Σ `constants` + Σ ⟨slopes, variable⟩, which is concave in the multipliers while they meet `conditions`."""

    problem: Problem
    constants: list[cp.Expression | float] = field(default_factory=list)
    conditions: list[cp.Constraint] = field(default_factory=list)
    slopes: dict[tuple[Variable, int], cp.Expression] = field(default_factory=dict)

    def add(self, operand: Expression, index: int, slope: cp.Expression) -> None:
        """Add ⟨slope, operand⟩, for the task at `index` if the operand is per task."""
        index *= operand.per_task
        if isinstance(operand, Variable):
            self.slopes[operand, index] = self.slopes.get((operand, index), 0) + slope
        elif isinstance(operand, BasisMetric):
            self.add(operand.weights, index, cp.sum(cp.multiply(operand.basis @ slope, operand.basis), axis=1))
        else:
            assert isinstance(operand, Affine)
            for factor, core in (part.unscaled for part in operand.summands):
                if core.variables:
                    self.add(core, index, factor * slope)
                else:
                    self.constants.append(factor * inner(slope, core.matrix({}, self.problem.tasks, index)))

    def matrix(self, name: str, symmetric: bool = True) -> cp.Variable:
        return cp.Variable((self.problem.tasks.n_features,) * 2, name=name, symmetric=symmetric)

    def minimised(self) -> cp.Problem:
        """The least value over the variables is the constant if each slope lies in its dual cone, and else −∞."""
        for (variable, index), slope in self.slopes.items():
            if (value := self.problem.fixed.get(variable.name)) is not None:
                self.constants.append(inner(slope, value[index] if variable.per_task else value))
            else:
                self.conditions += self._in_dual_cone(variable, slope)
        return cp.Problem(cp.Maximize(sum(self.constants, cp.Constant(0.0))), self.conditions)

    def _in_dual_cone(self, variable: Variable, slope: cp.Expression) -> list[cp.Constraint]:
        slope = (slope + slope.T) / 2 if variable.is_matrix else slope
        if variable.cone is Cone.SEMIDEFINITE:
            blocks = variable.blocks(self.problem.tasks)
            return [diagonal(slope) >= 0] if len(blocks) == slope.shape[0] else [slope[v, v] >> 0 for v in blocks]
        if variable.cone is Cone.NON_NEGATIVE:
            return [slope >= 0]
        return [(upper(slope) if variable.is_matrix else slope) == 0]

    def squares_over(self, roots: cp.Expression, divisors: cp.Expression) -> cp.Variable:
        """A variable at or above roots²/divisors, entry by entry."""
        above = cp.Variable(roots.shape)
        self.conditions.append(cp.SOC(above + divisors, cp.vstack([2 * roots, above - divisors])))
        return above


def inner(slope: cp.Expression, value: Floats) -> cp.Expression:
    return cp.sum(cp.multiply(slope, value))


def scattered(differences: Floats, loads: cp.Expression) -> cp.Expression:
    """Σ loads · z zᵀ over the rows z."""
    order = differences.shape[1]
    return cp.reshape(
        np.einsum("ha,hb->abh", differences, differences).reshape(order**2, -1) @ loads, (order,) * 2, "C"
    )


def as_rows(arrays: Sequence[cp.Expression]) -> cp.Expression:
    return cp.vstack([cp.vec(array, "C") for array in arrays])
