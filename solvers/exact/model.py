"""A CVXPY model under construction: the problem's variables, and the constraints gathered so far."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.expressions import Constant, Expression, Sum
from mtml_convex.formulations.metrics.variables import PSD, BasisMetric, Free, NonNegative, TaskCovariance, Variable
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.separation import BudgetedPSD
from mtml_convex.solvers.exact.working_set import WorkingSet


class Model:
    """Declares every variable on creation.

    Attributes:
        items: For each variable's name, one expression per task, or a list of one if it is shared.
        readers: By the name of a term or variable, what gives its multiplier after a solve.
        units: If not None, a PSD leaf holds its matrix times these, entry by entry. That is the same cone, and
            undoes the features' scales, which a solver's own equilibration cannot do inside a cone.
        entropy_cones: If not None, the solver has the quantum relative entropy cone. Each constraint listed
            here then stands in for one: its rows are (t, vec A, vec B).
    """

    def __init__(
        self, problem: Problem, working_set: WorkingSet, *, entropy_cones: bool = False, units: Floats | None = None
    ) -> None:
        self.units = None if units is None else np.outer(units, units)
        self.problem, self.tasks, self.working_set = problem, problem.tasks, working_set
        self.constraints: list[cp.Constraint] = []
        self.approximations: list[str] = []
        self.leaves: dict[str, cp.Variable] = {}
        self.readers: dict[str, Callable[[], Any]] = {}
        self.entropy_cones: list[cp.Constraint] | None = [] if entropy_cones else None
        self.items = {name: self._declare(variable) for name, variable in problem.variables.items()}

    def leaf(self, name: str, shape: tuple[int, ...] = (), **attributes: Any) -> cp.Variable:
        """A new variable, whose name no other has."""
        unique, repeat = name, 1
        while unique in self.leaves:
            repeat += 1
            unique = f"{name}#{repeat}"
        self.leaves[unique] = cp.Variable(shape, name=unique, **attributes)
        return self.leaves[unique]

    def require(self, constraint: cp.Constraint) -> cp.Constraint:
        self.constraints.append(constraint)
        return constraint

    def expression(self, source: Expression, index: int, items: dict[str, list[cp.Expression]]) -> cp.Expression:
        """What `source` is for the task at `index`."""
        if isinstance(source, Variable):
            return items[source.name][index if source.per_task else 0]
        if isinstance(source, Constant):
            return cp.Constant(source.matrix({}, self.tasks, index))
        if isinstance(source, Sum):
            first, *rest = (self.expression(part, index, items) for part in source.parts)
            return sum(rest, first)
        if isinstance(source, BasisMetric):
            return source.basis.T @ cp.diag(self.expression(source.weights, index, items)) @ source.basis
        raise UnsupportedError(
            f"The exact route takes PSD variables, constants, basis metrics and their sums; got "
            f"{type(source).__name__}. Try solver='first-order'."
        )

    def _declare(self, variable: Variable) -> list[cp.Expression]:
        name, shape = variable.name, variable.item_shape(self.tasks)
        if name in self.problem.fixed:
            return [cp.Constant(item) for item in self.problem.fixed[name].reshape(-1, *shape)]
        labels = [f"{name}[{index}]" for index in range(len(self.tasks))] if variable.per_task else [name]
        if isinstance(variable, PSD):
            return self._semidefinite(variable, labels)
        if isinstance(variable, TaskCovariance):
            return [self._covariance(label, shape[0], variable.sources) for label in labels]
        if not isinstance(variable, NonNegative | Free):
            raise UnsupportedError(
                f"The exact route takes PSD, NonNegative, Free and TaskCovariance variables; got {variable!r}."
            )
        leaves: list[cp.Expression] = [self.leaf(label, shape) for label in labels]
        if isinstance(variable, NonNegative):
            signs = [self.require(leaf >= 0) for leaf in leaves]
            self.readers[name] = lambda: np.reshape([sign.dual_value for sign in signs], variable.shape(self.tasks))
        return leaves

    def _semidefinite(self, variable: PSD, labels: list[str]) -> list[cp.Expression]:
        blocks = variable.blocks(self.tasks)
        orders = [block.stop - block.start for block in blocks]
        suffixes = [f".view[{view}]" for view in range(len(blocks))] if len(blocks) > 1 else [""]
        leaves = [
            [self.leaf(label + suffix, (n, n), symmetric=True) for suffix, n in zip(suffixes, orders, strict=True)]
            for label in labels
        ]
        cones = [[self.require(leaf >> 0) for leaf in own] for own in leaves]

        def multiplier() -> Floats:
            stack = np.zeros((len(labels), *variable.item_shape(self.tasks)))
            for matrix, own in zip(stack, cones, strict=True):
                for block, cone in zip(blocks, own, strict=True):
                    matrix[block, block] = cone.dual_value
            return (stack if self.units is None else stack * self.units).reshape(variable.shape(self.tasks))

        self.readers[variable.name] = multiplier
        matrices = [_block_diagonal(own) for own in leaves]
        if self.units is not None:
            matrices = [cp.multiply(1 / self.units, matrix) for matrix in matrices]
        if isinstance(variable, BudgetedPSD):
            for matrix, cost in zip(matrices, variable.costs(self.tasks), strict=True):
                self.require(cp.sum(cp.multiply(cost, matrix)) <= 1)
        return matrices

    def _covariance(self, label: str, order: int, sources: int) -> cp.Expression:
        if sources:
            own, link = self.leaf(f"{label}.w", (1, 1)), self.leaf(f"{label}.v", (sources, 1))
            matrix = cp.bmat([[(1 - own[0, 0]) / sources * np.eye(sources), link], [link.T, own]])
        else:
            matrix = self.leaf(label, (order, order), symmetric=True)
            self.require(cp.trace(matrix) == 1)
        self.require(matrix >> 0)
        return matrix


def _block_diagonal(blocks: list[cp.Variable]) -> cp.Expression:
    if len(blocks) == 1:
        return blocks[0]
    return cp.bmat([[a if a is b else np.zeros((a.shape[0], b.shape[0])) for b in blocks] for a in blocks])
