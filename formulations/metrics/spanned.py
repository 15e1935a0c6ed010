"""Matrices that are held by their part in a span, since d × d numbers for each would be too many."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import symmetrise


@dataclass(frozen=True, eq=False)
class Spanned:
    """One symmetric matrix, or one per task, that is `core` on the span of `basis` and `level` times I outside it.

    Attributes:
        basis: Orthonormal columns: (d, r), or (T, d, r) if each task has a span of its own.
        core: The coordinates in that basis: (r, r), or (T, r, r) for a matrix per task.
    """

    basis: Floats
    core: Floats
    level: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.core.shape[:-2] + (self.basis.shape[-2],) * 2

    def of_task(self, index: int) -> "Spanned":
        basis, core = (part[index] if part.ndim == 3 else part for part in (self.basis, self.core))
        return Spanned(basis, core, self.level)

    def within(self, basis: Floats) -> Floats:
        """basisᵀ · matrix · basis, for other orthonormal columns."""
        overlap = self.basis.mT @ basis
        return symmetrise(overlap.mT @ self._excess @ overlap) + self.level * np.eye(basis.shape[-1])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        matrices = symmetrise(self.basis @ self._excess @ self.basis.mT)
        np.einsum("...ii->...i", matrices)[:] += self.level
        return np.asarray(matrices, dtype)

    @property
    def _excess(self) -> Floats:
        return self.core - self.level * np.eye(self.core.shape[-1])


class Compact(Mapping[str, Any]):
    """Variables or multipliers by name. A `Spanned` one becomes an array each time that it is asked for."""

    def __init__(self, held: Mapping[str, Any]) -> None:
        self.held = dict(held)

    def __getitem__(self, name: str) -> Any:
        value = self.held[name]
        return np.asarray(value) if isinstance(value, Spanned) else value

    def __contains__(self, name: object) -> bool:
        return name in self.held

    def __iter__(self) -> Iterator[str]:
        return iter(self.held)

    def __len__(self) -> int:
        return len(self.held)

    def __or__(self, other: Mapping[str, Any]) -> "Compact":
        return Compact({**self.held, **held(other)})

    def __ror__(self, other: Mapping[str, Any]) -> "Compact":
        return Compact({**held(other), **self.held})

    def copy(self) -> "Compact":
        return Compact(self.held)

    def __repr__(self) -> str:
        return f"<{', '.join(self)}: held in the span of the rows>"


def held(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The values as they are stored, with no matrix formed."""
    return values.held if isinstance(values, Compact) else values
