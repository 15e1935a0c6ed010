"""The linear map from matrices and scalars to a vector of distances and inner products.

    r = offsets + Σ_blocks mixing · [u_pᵀ M_p v_p]_p + Σ_scalars mixing · s

Each distinct pair p is measured once, and no matrix u vᵀ is formed for it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from mtml_convex.formulations.data.distances import spanning_pairs
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import NotConvexError
from mtml_convex.formulations.maps.local import LocalMetric
from mtml_convex.formulations.metrics.base import AffineMap, Cone, Metric, Variable
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values, row_blocks
from mtml_convex.formulations.numerics.gradients import Gradients, add_gradients, scale_gradients
from mtml_convex.formulations.numerics.linalg import EPSILON, as_stack, symmetrise
from mtml_convex.formulations.numerics.rounding import ROUNDING

#: In `Measurements.owners`, an entry that belongs to no single task.
NO_TASK = -1
#: `Minorant` allows 4ε of an adjoint's sizes for rounding. A sum over many pairs needs `ROUNDING` of them.
_LONG_SUM = ROUNDING / (4 * EPSILON)


class PairBlock(NamedTuple):
    """Distinct pairs of table rows, each measured under one matrix of a stack. They are sorted by matrix and row.

    Attributes:
        matrix: An aligned expression.
        is_inner: Whether the measure is x_iᵀ M x_j, and not (x_i − x_j)ᵀ M (x_i − x_j).
        items: Each pair's position in the stack, which is 0 if there is one matrix.
        mixing: How much each pair counts in each entry of the vector.
    """

    matrix: Affine
    is_inner: bool
    items: Ints
    first: Ints
    second: Ints
    mixing: sparse.csr_array

    @classmethod
    def distinct(cls, blocks: Sequence["PairBlock"]) -> "PairBlock":
        """The sum of blocks of one matrix and measure, whose pairs may repeat or stand in either order."""
        items, first, second = (
            np.concatenate(column) for column in zip(*(block[2:5] for block in blocks), strict=True)
        )
        is_inner = blocks[0].is_inner
        rows = int(max(first.max(initial=0), second.max(initial=0))) + 1
        keys = (items * rows + np.minimum(first, second)) * rows + np.maximum(first, second)
        used = np.flatnonzero((first != second) | is_inner)
        keys, places = np.unique(keys[used], return_inverse=True)
        merging = sparse.csr_array((np.ones(len(used)), (used, places)), shape=(len(first), len(keys)))
        mixing = sparse.hstack([block.mixing for block in blocks], format="csr") @ merging
        return cls(blocks[0].matrix, is_inner, keys // rows**2, keys // rows % rows, keys % rows, mixing)

    def under(self, matrix: Affine, items: Ints) -> "PairBlock":
        """The same pairs, each measured under the matrix at its place of `items` in another stack."""
        order = np.argsort(items, kind="stable")
        mixing = sparse.csr_array(self.mixing[:, order])
        return PairBlock(matrix, self.is_inner, items[order], self.first[order], self.second[order], mixing)

    def runs(self) -> Iterator[tuple[int, slice]]:
        """Each matrix that measures some pairs, with the places of those."""
        items, starts = np.unique(self.items, return_index=True)
        ends = [*starts[1:].tolist(), len(self.items)]
        return zip(items.tolist(), map(slice, starts.tolist(), ends), strict=False)

    def sides(self, X: Floats, places: slice | Ints) -> tuple[Floats, Floats]:
        """The u and v of some pairs, as rows."""
        first = X[self.first[places]]
        second = X[self.second[places]]
        return (first, second) if self.is_inner else (first - second,) * 2

    def measure(self, X: Floats, stack: Floats) -> Floats:
        """uᵀ M v for each pair. A stack of one matrix serves all."""
        measures = np.empty(len(self.items))
        for item, places in self._chunks(X):
            left, right = self.sides(X, places)
            measures[places] = np.vecdot(left @ stack[item % len(stack)], right)
        return measures

    def scatter(self, X: Floats, weights: Floats, count: int, margin: Floats | float | None = None) -> Floats:
        """The adjoint of `measure`: for each of `count` matrices, Σ weights · u vᵀ.

        With a `margin`, u and v stand for their entries' sizes plus that.
        """
        sums = np.zeros((count, X.shape[1], X.shape[1]))
        for item, places in self._chunks(X):
            used = places.start + np.flatnonzero(weights[places])
            left, right = self.sides(X, used)
            if margin is not None:
                left = np.abs(left) + margin
                right = np.abs(right) + margin
            sums[item] += (left.T * weights[used]) @ right
        return symmetrise(sums)

    def _chunks(self, X: Floats) -> Iterator[tuple[int, slice]]:
        for item, run in self.runs():
            for part in row_blocks(run.stop - run.start, 4 * X.shape[1]):
                yield item, slice(run.start + part.start, run.start + part.stop)


class _Costs(NamedTuple):
    """A block whose entries are long sums, as one matrix C with ⟨C, M⟩ for each entry and matrix that go together."""

    entries: Ints
    items: Ints
    matrices: Floats
    sizes: Floats


@dataclass(frozen=True, eq=False)
class Measurements(AffineMap):
    """A vector that is affine in the variables, in the canonical form.

    Attributes:
        X: The table whose rows the blocks name.
        counts: The length of each block's stack.
        scalars: Each scalar variable, with the matrix that takes its values to the entries.
        shapes: The shape of each scalar variable.
        owners: Each entry's task, as a position in `Tasks.names`, or `NO_TASK`.
        errors: If the table was computed, the most that rounding has changed an entry of each column.
    """

    X: Floats
    offsets: Floats
    blocks: tuple[PairBlock, ...]
    counts: tuple[int, ...]
    scalars: tuple[tuple[Variable, sparse.csr_array], ...]
    shapes: tuple[tuple[int, ...], ...]
    owners: Ints
    formula: str
    errors: Floats | float = 0.0

    per_task = False

    def __len__(self) -> int:
        return len(self.offsets)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        of_matrices = (variable for block in self.blocks for variable in block.matrix.variables)
        return tuple(dict.fromkeys([*of_matrices, *(variable for variable, _ in self.scalars)]))

    @property
    def is_nonnegative(self) -> bool:
        """Whether no entry is negative, wherever the variables lie in their cones."""
        are_distances = all(block.matrix.is_psd and not block.is_inner for block in self.blocks)
        are_signed = all(variable.cone is Cone.NON_NEGATIVE for variable, _ in self.scalars)
        factors = [self.offsets, *(block.mixing.data for block in self.blocks), *(m.data for _, m in self.scalars)]
        return are_distances and are_signed and all((part >= 0).all() for part in factors)

    def combined(self, mixing: sparse.csr_array, owners: Ints) -> "Measurements":
        """mixing @ self."""
        return replace(
            self,
            offsets=mixing @ self.offsets,
            blocks=tuple(block._replace(mixing=mixing @ block.mixing) for block in self.blocks),
            scalars=tuple((variable, mixing @ part) for variable, part in self.scalars),
            owners=owners,
        )

    def evaluate(self, values: Values, tasks: Tasks) -> Floats:
        return self.offsets + self._linear([block.matrix.evaluate(values, tasks) for block in self.blocks], values)

    def change(self, direction: Values, tasks: Tasks) -> Floats:
        return self._linear([block.matrix.change(direction, tasks) for block in self.blocks], direction)

    def adjoint(self, gradient: Floats) -> Gradients:
        parts = [block.matrix.pull_back(stack) for block, stack in self._scatters(gradient, of_sizes=False)]
        for (variable, mixing), shape in zip(self.scalars, self.shapes, strict=True):
            parts.append({variable.name: (gradient @ mixing).reshape(shape)})
        return add_gradients(*parts)

    def adjoint_sizes(self, gradient: Floats) -> Gradients:
        sizes = np.abs(gradient)
        parts = [block.matrix.adjoint_sizes(stack) for block, stack in self._scatters(sizes, of_sizes=True)]
        for (variable, mixing), shape in zip(self.scalars, self.shapes, strict=True):
            parts.append({variable.name: (sizes @ abs(mixing)).reshape(shape)})
        return scale_gradients(_LONG_SUM, add_gradients(*parts))

    def measured_pairs(self, index: int) -> tuple[Floats, Floats]:
        """The two ends of pairs whose differences span every u and v that the matrices of task `index` can meet."""
        ends = [self.X[:0]]
        starts = [self.X[:0]]
        for block in self.blocks:
            places = np.flatnonzero((block.items == index) | (not block.matrix.per_task))
            first = block.first[places]
            second = block.second[places]
            if block.is_inner:
                ends.append(self.X[np.union1d(first, second)])
                starts.append(np.zeros_like(ends[-1]))
            elif len(places):
                rows, local = np.unique([first, second], return_inverse=True)
                spanning = spanning_pairs(self.X[rows], *local.reshape(2, -1))
                ends.append(spanning[0])
                starts.append(spanning[1])
        return np.vstack(ends), np.vstack(starts)

    def latex(self) -> str:
        return self.formula

    def _linear(self, matrices: list[Floats | float], values: Values) -> Floats:
        total = np.zeros(len(self))
        for block, costs, value in zip(self.blocks, self._costs, matrices, strict=True):
            if not np.ndim(value):
                continue
            stack = as_stack(np.asarray(value))
            if costs is None:
                total += block.mixing @ block.measure(self.X, stack)
            else:
                products = np.einsum("kab,kab->k", costs.matrices, stack[costs.items % len(stack)])
                total += np.bincount(costs.entries, products, len(self))
        for variable, mixing in self.scalars:
            if variable.name in values:
                total += mixing @ np.ravel(values[variable.name])
        return total

    def _scatters(self, gradient: Floats, of_sizes: bool) -> Iterator[tuple[PairBlock, Floats]]:
        for block, costs, count in zip(self.blocks, self._costs, self.counts, strict=True):
            if costs is None:
                weights = gradient @ (abs(block.mixing) if of_sizes else block.mixing)
                yield block, block.scatter(self.X, weights, count, self._margin if of_sizes else None)
            else:
                sums = np.zeros((count, *costs.matrices.shape[1:]))
                matrices = costs.sizes if of_sizes else costs.matrices
                np.add.at(sums, costs.items, gradient[costs.entries, None, None] * matrices)
                yield block, sums

    @property
    def _margin(self) -> Floats | float:
        """What the size of a difference of two rows is raised by, so that `ROUNDING` of it covers their errors."""
        return 2 * self.errors / ROUNDING

    @cached_property
    def _costs(self) -> list[_Costs | None]:
        return [_as_costs(block, self.X, self._margin) for block in self.blocks]


def _as_costs(block: PairBlock, X: Floats, margin: Floats | float) -> _Costs | None:
    """None unless the matrices take less memory than the pairs' features would."""
    mixing = block.mixing.tocoo()
    count = int(block.items.max(initial=0)) + 1
    keys, groups = np.unique(mixing.row.astype(np.int64) * count + block.items[mixing.col], return_inverse=True)
    if not 0 < len(keys) * X.shape[1] <= len(block.items):
        return None
    order = np.argsort(groups, kind="stable")
    pairs = mixing.col[order]
    grouped = block._replace(items=groups[order], first=block.first[pairs], second=block.second[pairs])
    matrices = grouped.scatter(X, mixing.data[order], len(keys))
    sizes = grouped.scatter(X, np.abs(mixing.data[order]), len(keys), margin)
    return _Costs(keys // count, keys % count, matrices, sizes)


def pair_blocks(
    metric: Metric, owners: Ints, first: Ints, second: Ints, mixing: sparse.csr_array, is_inner: bool
) -> list[PairBlock]:
    """Blocks that add up to `mixing` times the measures from `first` to `second`, each in its task of `owners`.

    The metric is canonical, and the blocks' pairs are not yet distinct.
    """
    if not isinstance(metric, LocalMetric | Affine):
        raise NotConvexError(
            f"Distances are affine only under a metric that is affine in its variables; got {type(metric).__name__}. "
            "Use PSD variables."
        )
    base = metric.base if isinstance(metric, LocalMetric) else metric
    blocks = [PairBlock(base, is_inner, owners * base.is_stacked, first, second, mixing)]
    for part in metric.parts if isinstance(metric, LocalMetric) else ():
        pairs, groups = np.nonzero(part.weights[second])
        shares = part.factors[owners[pairs]] * part.weights[second[pairs], groups]
        spreading = sparse.csr_array((shares, (pairs, np.arange(len(pairs)))), shape=(len(first), len(pairs)))
        blocks.append(
            PairBlock(cast(Affine, part.variable), is_inner, groups, first[pairs], second[pairs], mixing @ spreading)
        )
    return blocks


def measurements(
    tasks: Tasks,
    offsets: Floats,
    blocks: Sequence[PairBlock],
    scalars: Sequence[tuple[Variable, sparse.csr_array]],
    owners: Ints,
    formula: str = "r",
) -> Measurements:
    """The sum of these parts, with each pair and each scalar listed once."""
    alike: dict[object, list[PairBlock]] = {}
    for block in blocks:
        alike.setdefault((block.is_inner, *(part.unscaled for part in block.matrix.summands)), []).append(block)
    merged = tuple(map(PairBlock.distinct, alike.values()))
    totals: dict[Variable, sparse.csr_array] = {}
    for variable, mixing in scalars:
        totals[variable] = totals[variable] + mixing if variable in totals else mixing
    counts = tuple(block.matrix.count(tasks) for block in merged)
    shapes = tuple(variable.shape(tasks) for variable in totals)
    return Measurements(tasks.X, offsets, merged, counts, tuple(totals.items()), shapes, owners, formula)
