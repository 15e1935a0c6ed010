"""Couplings that tie tasks together exactly: in groups with one metric, or as mixtures of a few."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Cone, Operand, Variable
from mtml_convex.formulations.metrics.expressions import Affine, as_affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints, Values
from mtml_convex.formulations.numerics.linalg import EPSILON, symmetrise
from mtml_convex.formulations.numerics.slopes import Slopes
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.offers import Minorant, Proximal, SingularShrinkage
from mtml_convex.formulations.terms.quadratic import checked_graph
from mtml_convex.formulations.terms.sparsity import GroupNorm


@dataclass(frozen=True, eq=False)
class _Differences(Operand):
    """M_s − M_t for each edge (s, t)."""

    M: Affine
    edges: Ints
    order: int
    per_task = False

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.M.variables

    def latex(self) -> str:
        return _difference_latex(self.M)

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        return self._across(self.M.evaluate(values, tasks))

    def change(self, direction: Values, tasks: Tasks) -> Floats | float:
        moved = np.asarray(self.M.change(direction, tasks))
        return self._across(moved) if moved.ndim == 3 else 0.0

    def adjoint(self, slope: Floats) -> Slopes:
        return self.M.adjoint(self._gathered(slope, -1.0))

    def adjoint_sizes(self, slope: Floats) -> Slopes:
        return self.M.adjoint_sizes(self._gathered(np.abs(slope), 1.0))

    def _gathered(self, slope: Floats, sign: float) -> Floats:
        incidence = sparse.csr_array(
            (np.tile([1.0, sign], len(self.edges)), (self.edges.ravel(), np.arange(self.edges.size) // 2)),
            shape=(self.order, len(self.edges)),
        )
        flat = slope.reshape(len(slope), slope.shape[-1] ** 2)
        return (incidence @ flat).reshape(self.order, *slope.shape[1:])

    def _across(self, stack: Floats) -> Floats:
        return stack[self.edges[:, 0]] - stack[self.edges[:, 1]]


@dataclass(frozen=True, eq=False)
class Fusion(GroupNorm):
    """Σ_{s<t} W_st ‖M_s − M_t‖, not squared. It gives groups of tasks with one metric.

    W is `graph`, all ones by default. The multiplier has a matrix for each pair s < t with W_st > 0.
    """

    M: Affine
    graph: ArrayLike | None = None
    group_axes = (-2, -1)

    def __post_init__(self) -> None:
        object.__setattr__(self, "M", _per_task(self.M))

    def bind(self, tasks: Tasks) -> Self:
        return super().bind(tasks)._with(graph=checked_graph(self.graph, tasks))

    @property
    def edges(self) -> Ints:
        return np.argwhere(np.triu(np.asarray(self.graph), 1))

    @property
    def operand(self) -> Operand:
        return _Differences(self.M, self.edges, len(np.asarray(self.graph)))

    def prices(self, tasks: Tasks) -> Floats:
        return np.asarray(self.graph)[*self.edges.T][:, None, None]

    def _idle_outside(self) -> tuple[Affine, ...] | None:
        return None if any(part.per_task and not part.variables for part in self.M.summands) else ()

    def make_zero(self, values: dict[str, Floats], zero: Bools, fixed: Point) -> None:
        tied, order = self.edges[zero.all(axis=(1, 2))], len(fixed.tasks)
        count, group = connected_components(sparse.coo_array((np.ones(len(tied)), tied.T), shape=(order, order)))
        own = [part.variables[0] for part in self.M.summands if part.per_task and part.variables]
        for name in (variable.name for variable in own if variable.name in values):
            values[name] = np.array([values[name][group == one].mean(axis=0) for one in range(count)])[group]

    def latex(self) -> str:
        return rf"\sum_{{s < t}} W_{{st}} \|{_difference_latex(self.M)}\|_F"


def _difference_latex(M: Affine) -> str:
    own = M.bracketed()
    other = re.sub(r"(_\{(?:\w+,)?)t(b?\})", r"\1s\2", own)  # subscripts only, since a name may end in t
    return f"{other} - {own}"


@dataclass(frozen=True, eq=False)
class NuclearNorm(Term):
    """The sum of the singular values of [vec M_1 … vec M_T]. It gives metrics that are mixed from a few."""

    M: Affine
    floor = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "M", _per_task(self.M))

    def value(self, point: Point) -> float:
        return float(np.linalg.norm(_rows(point[self.M]), "nuc"))

    def proximal_map(self, fixed: Point) -> Proximal:
        return _NuclearShrinkage(self.M, self.weights(fixed.tasks))

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        at, weight = point[self.M], self.sole_weight(point.tasks)
        slope = at / EPSILON if multiplier is None else checks.finite_array(self._multiplier_name, multiplier, at.shape)
        left, values, right = np.linalg.svd(_rows(symmetrise(slope)), full_matrices=False)
        clipped = (left * np.minimum(values, weight * (1 - len(values) * 32 * EPSILON))) @ right
        return Minorant.linear(self.M, clipped.reshape(at.shape), point.tasks)

    def safe_minorant(self, point: Point) -> Minorant:
        at = point[self.M]
        return self.affine_minorant(point, (0 * at + np.eye(at.shape[-1])) / EPSILON, point)

    def _idle_outside(self) -> tuple[Affine, ...]:
        return (self.M,)

    def latex(self) -> str:
        return rf"\big\|[\operatorname{{vec}} {self.M.bracketed()}]_t\big\|_*"


class _NuclearShrinkage(SingularShrinkage):
    def values(self, at: Floats) -> Floats:
        return self.weights * self.nuclear_norm(at)

    def cut(self, values: Floats, step: float) -> tuple[float, float]:
        return step * self.weights[0], 0.0

    def zeroed(self, values: dict[str, Floats], multiplier: Floats, fixed: Point) -> None:
        """The tasks are mixed from the few directions that are kept."""
        variable, at = self.operand.variables[0], fixed.moved(values)[self.operand]
        if variable == self.operand and variable.name in values:
            # Matrices that are all zero say nothing of their own size.
            reach = 1e-2 * max(float(np.linalg.norm(at)), 1e-2 * np.abs(fixed.moved(values).metrics).max())
            left, sizes, _ = np.linalg.svd(_rows(at + reach * multiplier / self.weights[0]), full_matrices=False)
            if not (kept := sizes > reach).all():
                mixed, first = np.tensordot(left[:, kept] @ left[:, kept].T, at, 1), np.abs(left[:, 0])
                # A multiple of the identity along the first direction makes them PSD again, at the same rank.
                lift = np.max(-np.linalg.eigvalsh(mixed)[:, 0] / np.maximum(first, 1e-8), initial=0.0)
                lift *= variable.cone is Cone.SEMIDEFINITE
                values[variable.name] = mixed + lift * first[:, None, None] * np.eye(at.shape[-1])


def _rows(stack: Floats) -> Floats:
    return stack.reshape(len(stack), -1)


def _per_task(given: Affine) -> Affine:
    if not (matrix := as_affine("M", given)).per_task:
        raise ValueError(
            f"A coupling of tasks needs a matrix for each, as from PSD(name, per_task=True); got {given!r}."
        )
    return matrix
