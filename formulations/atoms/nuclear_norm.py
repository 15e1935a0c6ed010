"""The nuclear norm of a stack of matrices, and the shrinkage of singular values."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.atoms.proximal import Jacobian, Proximal
from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.metrics.expressions import Affine, as_affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import EPSILON, symmetrise

NEEDS_A_STACK = "A coupling of tasks needs a matrix for each, as from PSD(name, per_task=True); got {!r}."


class SingularShrinkage(Proximal):
    """A function of the sum of a stack's singular values, whose prox soft-thresholds them all by one amount."""

    _last: tuple[Floats | None, float] = None, 0.0

    @abstractmethod
    def cut(self, values: Floats, step: float) -> tuple[float, float]:
        """That amount, and how much it grows with each of the singular values that are kept."""

    def nuclear_norm(self, at: Floats) -> float:
        image, norm = self._last  # solvers ask for that of the prox's image, which came with it
        return norm if at is image else float(np.linalg.norm(at.reshape(len(at), -1), "nuc"))

    def linearised(self, value: Floats, step: float) -> tuple[Floats, Jacobian]:
        image, derivative, norm = _shrink_singular_values(value, lambda values: self.cut(values, step))
        self._last = image, norm
        return image, derivative


def _shrink_singular_values(
    value: Floats, cut: Callable[[Floats], tuple[float, float]]
) -> tuple[Floats, Jacobian, float]:
    """A stack, as a matrix with a row for each item, with the same amount taken off each singular value.

    The last result is the sum of what is left of them.
    """
    left, s, right = np.linalg.svd(value.reshape(len(value), -1), full_matrices=False)
    amount, pooled = cut(s)
    shrunk = np.maximum(s - amount, 0.0)
    kept = shrunk > 0
    tiny = np.finfo(float).tiny

    @cache
    def ratios() -> tuple[Floats, Floats, Floats]:
        gaps = np.abs(s[:, None] - s)
        both = kept[:, None] & kept
        even = np.where(both, 1.0, np.abs(shrunk[:, None] - shrunk) / np.maximum(gaps, tiny))
        return even, (shrunk[:, None] + shrunk) / np.maximum(s[:, None] + s, tiny), shrunk / np.maximum(s, tiny)

    def derivative(direction: Floats) -> Floats:
        flat = direction.reshape(len(value), -1)
        even, odd, outer = ratios()
        rows = left.T @ flat
        core = rows @ right.T
        inner = (even * (core + core.T) + odd * (core - core.T)) / 2 - outer[:, None] * core
        inner -= np.diag(kept * pooled * np.diag(core)[kept].sum())
        change = left @ (inner @ right + outer[:, None] * rows)
        if len(left) > len(s):  # more tasks than entries, so `left` does not span them all
            change += ((flat @ right.T - left @ core) * outer) @ right
        return change.reshape(value.shape)

    return ((left * shrunk) @ right).reshape(value.shape), derivative, float(shrunk.sum())


@dataclass(frozen=True, eq=False)
class NuclearNorm(Atom):
    """The sum of the singular values of [vec M_1 … vec M_T]. It gives metrics that are mixed from a few.

    Args:
        M: A matrix expression with a matrix for each task or group.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> penalty = F.NuclearNorm(F.PSD("M", per_task=True))
    """

    M: Affine
    floor = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "M", as_affine("M", self.M))
        if not self.M.is_stacked:
            raise ValueError(NEEDS_A_STACK.format(self.M))

    def value(self, point: Point) -> float:
        return float(np.linalg.norm(_rows(point[self.M]), "nuc"))

    def proximal_map(self, fixed: Point) -> Proximal:
        return _NuclearShrinkage(self.M, self.weights(fixed.tasks))

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        at = point[self.M]
        weight = self.sole_weight(point.tasks)
        gradient = (
            at / EPSILON if multiplier is None else checks.finite_array(self.multiplier_name, multiplier, at.shape)
        )
        left, values, right = np.linalg.svd(_rows(symmetrise(gradient)), full_matrices=False)
        clipped = (left * np.minimum(values, weight * (1 - len(values) * 32 * EPSILON))) @ right
        return Minorant.linear(self.M, clipped.reshape(at.shape), point.tasks)

    def safe_minorant(self, point: Point) -> Minorant:
        at = point[self.M]
        return self.affine_minorant(point, (0 * at + np.eye(at.shape[-1])) / EPSILON, point)

    @property
    def is_rotation_invariant(self) -> bool:
        return True

    def idle_outside(self) -> tuple[Affine, ...]:
        return (self.M,)

    def latex(self) -> str:
        return rf"\big\|[\operatorname{{vec}} {self.M.bracketed()}]_t\big\|_*"


class _NuclearShrinkage(SingularShrinkage):
    def values(self, at: Floats) -> Floats:
        return self.weights * self.nuclear_norm(at)

    def cut(self, values: Floats, step: float) -> tuple[float, float]:
        return step * self.weights[0], 0.0

    def zeroed(self, values: dict[str, Floats], multiplier: Floats, fixed: Point) -> None:
        """Truncate the stack to the rank that the multiplier implies."""
        variable = self.operand.variables[0]
        at = fixed.moved(values)[self.operand]
        if variable == self.operand and variable.name in values:
            # Matrices that are all zero say nothing of their own size.
            reach = 1e-2 * max(float(np.linalg.norm(at)), 1e-2 * fixed.moved(values).largest_entry)
            left, sizes, _ = np.linalg.svd(_rows(at + reach * multiplier / self.weights[0]), full_matrices=False)
            if not (kept := sizes > reach).all():
                mixed = np.tensordot(left[:, kept] @ left[:, kept].T, at, 1)
                first = np.abs(left[:, 0])
                # A multiple of the identity along the first direction makes them PSD again, at the same rank.
                lift = np.max(-np.linalg.eigvalsh(mixed)[:, 0] / np.maximum(first, 1e-8), initial=0.0)
                lift *= variable.cone is Cone.SEMIDEFINITE
                values[variable.name] = mixed + lift * first[:, None, None] * np.eye(at.shape[-1])


def _rows(stack: Floats) -> Floats:
    return stack.reshape(len(stack), -1)
