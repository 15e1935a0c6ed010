"""The Hessian as a block-arrow matrix, factored by Cholesky's method with a Schur complement.

It has a dense block for the shared variables, one for each task's specific ones, and the links between the two.
Blocks between different tasks are kept only if the whole matrix is small; else conjugate gradients make up for them.
"""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np
from scipy.linalg import blas, lapack

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.space import Space

Slot = tuple[str, int]
_SHARED = -1


class ArrowLayout:
    """Where each variable's distinct entries lie in the blocks. With `whole`, all count as shared."""

    def __init__(self, space: Space, whole: bool) -> None:
        self.space = space
        self.whole = whole
        self.groups = 0 if whole or not any(v.per_task for v in space.variables.values()) else len(space.tasks)
        self.places: dict[Slot, tuple[int, slice]] = {}
        sizes = dict.fromkeys(range(_SHARED, self.groups), 0)
        for name, variable in space.variables.items():
            width = len(space.entries[name][0]) if name in space.entries else prod(variable.item_shape(space.tasks))
            for t in range(space.count(variable)):
                group = t if variable.per_task and not whole else _SHARED
                self.places[name, t] = (group, slice(sizes[group], sizes[group] + width))
                sizes[group] += width
        self.shared = sizes[_SHARED]
        self.specific = sizes.get(0, 0)
        self.size = self.shared + self.groups * self.specific

    @property
    def entries(self) -> int:
        return self.shared**2 + self.groups * self.specific * (self.specific + self.shared)

    @property
    def factor_cost(self) -> float:
        specific = self.specific
        shared = self.shared
        factors = 2 * shared**3 / 3 + self.groups * (
            2 * specific**3 / 3 + 2 * specific * specific * shared + specific * shared**2
        )
        return factors + tuning.ENTRY_COST * self.entries

    def packing(self) -> tuple[Ints, Ints, Floats]:
        """For each packed coordinate, its two mirror entries in the flat vector and its scale."""
        upper = np.empty(self.size, dtype=int)
        lower = np.empty(self.size, dtype=int)
        space = self.space
        positions = np.arange(space.size, dtype=np.float64)
        for (name, t), (group, span) in self.places.items():
            numbers = space.items(positions, space.variables[name])[t]
            start = 0 if group == _SHARED else self.shared + group * self.specific
            place = slice(start + span.start, start + span.stop)
            if name in space.entries:
                upper[place] = numbers[space.entries[name]]
                lower[place] = numbers.T[space.entries[name]]
            else:
                upper[place] = lower[place] = numbers.ravel()
        return upper, lower, np.where(upper == lower, 1.0, np.sqrt(2))


class ArrowMatrix:
    """Collects blocks, factors them, and then solves with them."""

    def __init__(self, layout: ArrowLayout) -> None:
        self.layout = layout
        self._upper, self._lower, self._scale = layout.packing()
        self._shared = np.zeros((layout.shared, layout.shared))
        self._specific = np.zeros((layout.groups, layout.specific, layout.specific))
        self._links = np.zeros((layout.groups, layout.shared, layout.specific))

    def clear(self) -> None:
        for block in (self._shared, self._specific, self._links):
            block.fill(0.0)

    def add(self, row: Slot, column: Slot, block: Floats) -> None:
        target = self._block(row, column)
        if target is not None:
            target += block

    def add_identity(self, row: Slot, column: Slot, factor: Floats | float) -> None:
        """Add a diagonal. Between a block-diagonal matrix and a full one it is left to conjugate gradients."""
        target = self._block(row, column)
        if target is not None and target.shape[0] == target.shape[1]:
            np.einsum("ii->i", target)[:] += factor

    def add_diagonal(self, diagonal: Floats) -> None:
        shared, specific = self._split(diagonal[self._upper])
        np.einsum("ii->i", self._shared)[:] += shared
        np.einsum("tii->ti", self._specific)[:] += specific

    def add_by_probing(self, apply: Callable[[Floats, Floats], None]) -> None:
        """Add an operator with no blocks between tasks. One probe then finds a column of every task's block."""
        for column, (shared, specific) in enumerate(self._probe(apply)):
            if column < self.layout.shared:
                self._shared[column] += shared
                self._links[:, column] += specific
            else:
                self._specific[:, column - self.layout.shared] += specific

    def factor(self) -> None:
        """Cholesky factors, in place. The arrays are symmetric, so their transposes serve LAPACK without a copy."""
        for task_block, link in zip(self._specific, self._links, strict=True):
            _cholesky(task_block)
            if link.size:
                blas.dtrsm(1.0, task_block.T, link.T, lower=1, overwrite_b=1)
                blas.dsyrk(-1.0, link.T, 1.0, self._shared.T, trans=1, lower=1, overwrite_c=1)
        _cholesky(self._shared)

    def solve(self, right: Floats) -> Floats:
        packed = self._pack(right)
        shared, specific = self._split(packed)
        for factor, part in zip(self._specific, specific, strict=True):
            part[:] = blas.dtrsv(factor.T, part, lower=1)
        if shared.size:
            shared -= (self._links @ specific[:, :, None]).sum(axis=0)[:, 0]
            shared[:] = lapack.dpotrs(self._shared.T, shared, lower=1)[0]
            specific -= shared @ self._links
        for factor, part in zip(self._specific, specific, strict=True):
            part[:] = blas.dtrsv(factor.T, part, lower=1, trans=1)
        return self._unpack(packed)

    def _probe(self, apply: Callable[[Floats, Floats], None]) -> Iterator[tuple[Floats, Floats]]:
        layout = self.layout
        for column in range(layout.shared + layout.specific):
            unit = np.zeros(layout.size)
            image = np.zeros(layout.space.size)
            unit[column if column < layout.shared else slice(column, None, layout.specific)] = 1.0
            apply(self._unpack(unit), image)
            yield self._split(self._pack(image))

    def _block(self, row: Slot, column: Slot) -> Floats | None:
        row_group, rows = self.layout.places[row]
        column_group, columns = self.layout.places[column]
        if row_group == _SHARED:
            return (self._shared if column_group == _SHARED else self._links[column_group])[rows, columns]
        return self._specific[row_group, rows, columns] if row_group == column_group else None

    def _split(self, packed: Floats) -> tuple[Floats, Floats]:
        layout = self.layout
        return packed[: layout.shared], packed[layout.shared :].reshape(layout.groups, layout.specific)

    def _pack(self, flat: Floats) -> Floats:
        return (flat[self._upper] + flat[self._lower]) * (self._scale / 2)

    def _unpack(self, packed: Floats) -> Floats:
        flat = np.zeros(self.layout.space.size)
        flat[self._upper] = flat[self._lower] = packed / self._scale
        return flat


def _cholesky(matrix: Floats) -> None:
    """Where rounding has made the matrix indefinite, its diagonal is raised: it is only a preconditioner."""
    if not matrix.size:
        return
    original = matrix.copy()
    diagonal = np.abs(np.diag(matrix))
    for lift in 10.0 ** np.arange(*tuning.LIFT_EXPONENTS):
        if lapack.dpotrf(matrix.T, lower=1, overwrite_a=1, clean=0)[1] == 0:
            return
        matrix[:] = original + np.diag(lift * diagonal + lift * tuning.LEAST_LIFT * diagonal.mean())
    matrix[:] = np.eye(len(matrix))
