"""One task's loss on comparisons under a local metric, which can also be evaluated over the layers' factors.

A layer Y Yᵀ measures ‖Yᵀx_i − Yᵀx_j‖², so it is enough to embed the few rows that the working set compares with its
members. No matrix is formed for any layer, except to search all pairs.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order.kernels import compiled
from mtml_convex.solvers.first_order.per_task.comparison_loss import ComparisonLoss
from mtml_convex.solvers.first_order.per_task.geometry import LayerRows, LocalGeometry
from mtml_convex.solvers.first_order.per_task.pair_table import PairTable
from mtml_convex.solvers.first_order.per_task.working_set import WorkingSet
from mtml_convex.solvers.first_order.simd import add_row, row_dot

_MOST_GROUPS = 3  # of a typical row. Over factors each measures its pairs anew, while the matrices mix them first


class _Listed(NamedTuple):
    """The rows that the layers embed for a table's pairs.

    Attributes:
        slots: For each row and layer, its place among the gathered rows.
    """

    table: PairTable
    gathered: LayerRows
    slots: Ints


class LocalComparisonLoss(ComparisonLoss):
    """It takes factors only where a typical row is in few groups. Over matrices it is a plain `ComparisonLoss`."""

    geometry: LocalGeometry
    _listed: _Listed | None = None

    def _working_set(self, baseline: float) -> WorkingSet:
        working = super()._working_set(baseline)
        has_few_groups = int(np.count_nonzero(self.geometry.weights[:, 1:])) <= _MOST_GROUPS * len(self.rows)
        self.takes_factors = has_few_groups and not self.has_baseline
        return working

    def evaluate_factor(self, factor: Floats) -> float:
        """`factor` is a stack. Its last matrices are the local layers' factors, and the others side by side the base's.

        It is overwritten with half the gradient in it.
        """
        stack = np.ascontiguousarray(factor)
        value = self._evaluate_stack(stack)
        factor[:] = stack
        return value

    def _evaluate_stack(self, factor: Floats) -> float:
        working = self.working
        local = factor[1 - self.geometry.weights.shape[1] :]
        of_base = factor[: -len(local)]
        base = np.hstack(list(of_base))
        self.metric = None
        if working.is_stale and not self._renew(base, local):
            return np.inf
        listed = self._list(factor.dtype)
        rows = np.asarray(self.rows, factor.dtype)
        gathered = listed.gathered
        under_base = np.dot(rows, base)
        under_layers = np.empty((len(gathered.rows), factor.shape[2]), factor.dtype)
        for layer_factor, run in zip(local, gathered.runs[1:], strict=True):
            np.dot(gathered.rows[run], layer_factor, out=under_layers[run])
        table = listed.table
        layout = (under_layers, listed.slots, *self._groups, self.geometry.is_unordered, table.pairs)
        table.measure(under_base, under_base)
        _add_distances(*layout, table.distances)
        value = self._value_beside_linear(table)

        linear = self._linear_gradient(factor.dtype)
        if linear is None:
            linear_half = None
        else:
            linear_half = np.concatenate([linear[0] @ of_base, linear[1:] @ local])
            value += float(np.vecdot(linear_half, factor).sum(dtype=float))
        in_rows = np.zeros_like(under_layers)
        _add_half_gradient(*layout, table.weights, in_rows)
        for layer_half, run in zip(local, gathered.runs[1:], strict=True):
            np.dot(gathered.rows[run].T, in_rows[run], out=layer_half)
        base_half = np.dot(rows.T, table.half_gradient(under_base))
        of_base[:] = base_half.reshape(len(base), len(of_base), -1).swapaxes(0, 1)
        if linear_half is not None:
            factor += linear_half
        return value

    def _renew(self, base: Floats, local: Floats) -> bool:
        base = np.asarray(base, np.float64)
        local = np.asarray(local, np.float64)
        layers = np.concatenate([[base @ base.T], local @ local.mT])
        squares = np.column_stack([np.vecdot(self.rows @ layers[0], self.rows), _squared_lengths(self.rows, local)])
        return self.working.renew(*self.geometry.sides_given(layers, squares), layers)

    def _list(self, dtype: np.dtype) -> _Listed:
        table = self.table
        listed = self._listed
        if listed is None or listed.table is not table or listed.gathered.rows.dtype != dtype:
            is_needed = self.geometry.is_needed(table.pairs)
            is_needed[:, 0] = False  # the base embeds all rows by itself
            gathered = LayerRows(self.rows.astype(dtype), self.geometry.weights, is_needed)
            slots = np.zeros(is_needed.shape, np.uint32)
            slots.put(gathered.places, np.arange(len(gathered.places)))
            self._listed = listed = _Listed(table, gathered, slots)
        return listed

    @cached_property
    def _groups(self) -> tuple[Ints, Ints, Floats]:
        """The rows' weights in the local layers, as compressed sparse rows."""
        weights = sparse.csr_array(self.geometry.weights[:, 1:] / (2 if self.geometry.is_unordered else 1))
        return weights.indptr.astype(np.uint32), weights.indices.astype(np.uint32) + 1, weights.data


def _squared_lengths(rows: Floats, factors: Floats) -> Floats:
    """‖Yᵀx‖² for each row and each factor of a stack."""
    embedded = (rows @ factor for factor in factors)
    return np.column_stack([np.vecdot(one, one) for one in embedded])


@compiled
def _add_distances(
    embedded: Floats,
    slots: Ints,
    starts: Ints,
    layers: Ints,
    shares: Floats,
    is_unordered: bool,
    pairs: Ints,
    distances: Floats,
) -> None:
    """Add the local layers' d(i, j)."""
    for p in range(pairs.shape[0]):
        # Unsigned indices need no check for wrapping around.
        i = np.uint32(pairs[p, 0])
        j = np.uint32(pairs[p, 1])
        for end in range((1 + is_unordered) * (j != i)):
            member = i if end else j
            for place in range(starts[member], starts[member + 1]):
                first = slots[i, layers[place]]
                second = slots[j, layers[place]]
                lengths = row_dot(embedded, first, embedded, first) + row_dot(embedded, second, embedded, second)
                distances[p] += shares[place] * (lengths - 2 * row_dot(embedded, first, embedded, second))


@compiled
def _add_half_gradient(
    embedded: Floats,
    slots: Ints,
    starts: Ints,
    layers: Ints,
    shares: Floats,
    is_unordered: bool,
    pairs: Ints,
    weights: Floats,
    in_rows: Floats,
) -> None:
    """Add half the gradient of Σ weights · d(i, j) in the rows that the local layers embed."""
    for p in range(pairs.shape[0]):
        i = np.uint32(pairs[p, 0])
        j = np.uint32(pairs[p, 1])
        for end in range((1 + is_unordered) * ((j != i) & (weights[p] != 0))):
            member = i if end else j
            for place in range(starts[member], starts[member + 1]):
                first = slots[i, layers[place]]
                second = slots[j, layers[place]]
                pull = weights[p] * shares[place]
                for near, far in ((first, second), (second, first)):
                    add_row(in_rows, near, embedded, near, pull)
                    add_row(in_rows, near, embedded, far, -pull)
