"""Linear combinations of the matrices of a stack: groups of tasks, coefficients by task, and edges of a graph."""

import re
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.axes import BY_TASK, NO_AXES, Axes, Combinations, Items
from mtml_convex.formulations.metrics.base import Variable, joint_axes, refuse_local
from mtml_convex.formulations.metrics.expressions import Affine, TaskScaled, sum_of
from mtml_convex.formulations.numerics import latex
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values
from mtml_convex.formulations.numerics.gradients import Gradients


@dataclass(frozen=True, eq=False)
class Mixed(Affine):
    """The stack whose item a is Σ_b mixing[a, b] · core[b]. A core that is not stacked counts as a stack of one."""

    core: Affine
    mixing: sparse.csr_array
    #: Whether the items are the tasks.
    per_task: bool

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.core.variables

    @property
    def axes(self) -> Axes:
        return BY_TASK if self.per_task else frozenset([Items(self.mixing.shape[0])])

    @property
    def is_psd(self) -> bool:
        return self.core.is_psd and bool((self.mixing.data >= 0).all())

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        return _mix(self.mixing, self.core.evaluate(values, tasks))

    def change(self, direction: Values, tasks: Tasks) -> Floats | float:
        moved = np.asarray(self.core.change(direction, tasks))
        if not moved.ndim:
            return 0.0
        return _mix(self.mixing, np.broadcast_to(moved, (self.mixing.shape[1], *moved.shape[-2:])))

    def matrix(self, values: Values, tasks: Tasks, index: int) -> Floats:
        return _mix(self.mixing[[index]], self.core.evaluate(values, tasks))[0]

    def pull_back(self, gradients: Floats) -> Gradients:
        gradients = np.broadcast_to(gradients, (self.mixing.shape[0], *gradients.shape[1:]))
        return self.core.pull_back(_mix(self._transposed, gradients))

    def adjoint_sizes(self, gradient: Floats) -> Gradients:
        sizes = np.broadcast_to(np.abs(gradient), (self.mixing.shape[0], *gradient.shape[-2:]))
        return self.core.adjoint_sizes(_mix(abs(self._transposed), sizes))

    def latex(self) -> str:
        is_selection = (self.mixing.data == 1).all() and self.mixing.nnz == self.mixing.shape[0]
        return self.core.latex() if is_selection else rf"{latex.numbers(self.mixing.data)} \, {self.core.bracketed()}"

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return sparse.csr_array(self.mixing.T)


@dataclass(frozen=True, eq=False)
class Differences(Mixed):
    """M_s − M_t for each edge (s, t) of a graph of the tasks."""

    edges: Ints

    @classmethod
    def along(cls, matrix: Affine, edges: Ints, tasks: Tasks) -> "Differences":
        entries = np.tile([1.0, -1.0], len(edges)), edges.ravel(), np.arange(0, edges.size + 1, 2)
        incidence = sparse.csr_array(entries, shape=(len(edges), len(tasks)))
        return cls(aligned_to_tasks(matrix, tasks), incidence, False, edges)

    def laplacian(self, weights: Floats) -> Floats:
        """The matrix L with Σ weights · ‖M_s − M_t‖² = Σ L_st ⟨M_s, M_t⟩."""
        return (self.mixing.T @ sparse.diags_array(weights) @ self.mixing).toarray()

    def idle_outside(self) -> tuple[Affine, ...] | None:
        """As `Atom.idle_outside`. What all tasks have alike outside the span of the rows cancels."""
        return () if _is_alike_in_all_tasks(self.core) else None

    def latex(self) -> str:
        return difference_latex(self.core)


def _is_alike_in_all_tasks(matrix: Affine) -> bool:
    """Whether an aligned expression is the same in all tasks if each matrix variable is."""
    for _, core in (part.unscaled for part in matrix.summands):
        if isinstance(core, Mixed):
            if np.ptp(core.mixing.sum(axis=1)) or not _is_alike_in_all_tasks(core.core):
                return False
        elif core.is_stacked and not isinstance(core, Variable):
            return False
    return True


def difference_latex(matrix: Affine) -> str:
    """M_s − M_t, for a matrix whose formula has the index t."""
    of_t = matrix.bracketed()
    of_s = re.sub(r"(_\{(?:\w+,)?)t(b?\})", r"\1s\2", of_t)  # subscripts only, since a name may end in t
    return f"{of_s} - {of_t}"


def aligned(tasks: Tasks, *matrices: Affine) -> tuple[Affine, ...]:
    """The same matrices, with every summand either unstacked or stacked over the combinations of them all."""
    axes = joint_axes(matrices)
    return tuple(aligned_to(matrix, axes, tasks) for matrix in matrices)


def aligned_to_tasks(matrix: Affine, tasks: Tasks) -> Affine:
    """The same matrix, with every summand either shared by all tasks or stacked over them."""
    refuse_local(matrix)
    return aligned_to(matrix, BY_TASK, tasks)


def mixings(matrix: Affine, tasks: Tasks, fixed: Container[str]) -> dict[Variable, sparse.csr_array] | None:
    """For each free variable, the matrix that takes its stack to that of an aligned expression.

    None unless every free variable enters as a matrix.
    """
    count = matrix.count(tasks)
    total = dict[Variable, sparse.csr_array]()
    for factor, core in (part.unscaled for part in matrix.summands):
        if isinstance(core, Mixed):
            inner = mixings(core.core, tasks, fixed)
            parts = inner and {variable: factor * (core.mixing @ mixing) for variable, mixing in inner.items()}
        else:
            multiples = core.coefficients(fixed)
            parts = (
                None
                if multiples is None
                else {v: _spreading(v, count, factor * multiple) for v, multiple in multiples.items()}
            )
        if parts is None:
            return None
        for variable, mixing in parts.items():
            total[variable] = total[variable] + mixing if variable in total else mixing
    return total


def _spreading(variable: Variable, count: int, factor: float) -> sparse.csr_array:
    """Gives each of `count` items this multiple of its matrix of the variable, or of the variable's only one."""
    columns = np.arange(count) * variable.is_stacked
    shape = count, count if variable.is_stacked else 1
    return sparse.csr_array((np.full(count, float(factor)), columns, np.arange(count + 1)), shape)


def aligned_to(matrix: Affine, axes: Axes, tasks: Tasks) -> Affine:
    """The same matrix, with every summand either unstacked or stacked over these axes, which include its own."""

    def is_in_place(part: Affine) -> bool:
        return part.axes in (NO_AXES, axes) and not isinstance(part.unscaled[1], TaskScaled)

    # A stack over several axes is not one that `Mixed` could name, so all its summands are mixed alike.
    if len(axes) <= 1 and all(map(is_in_place, matrix.summands)):
        return matrix
    combinations = Combinations(tasks, axes)
    parts = []
    is_named = axes == BY_TASK
    for part in matrix.summands:
        factor, core = part.unscaled
        if not core.axes or (is_named and is_in_place(part)):
            parts.append(part)
            continue
        coefficients = np.ones(len(combinations))
        while isinstance(core, TaskScaled):
            coefficients *= core.each(tasks)[combinations.tasks]
            core = core.core
        places = combinations.places(*core.axes) if core.axes else np.zeros(len(combinations), dtype=np.int64)
        entries = coefficients, places, np.arange(len(combinations) + 1)
        mixing = sparse.csr_array(entries, shape=(len(combinations), core.count(tasks)))
        parts.append(factor * Mixed(core, mixing, is_named))
    return sum_of(parts)


def _mix(mixing: sparse.csr_array, stack: Floats) -> Floats:
    order = stack.shape[-1]
    mixed = mixing @ stack.reshape(mixing.shape[1], order * order)
    return mixed.reshape(mixing.shape[0], order, order).astype(stack.dtype, copy=False)
