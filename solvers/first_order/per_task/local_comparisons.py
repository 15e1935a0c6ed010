"""One task's loss on comparisons under a local metric, which can also be evaluated over the layers' factors.

A layer Y Yᵀ measures ‖Yᵀx_i − Yᵀx_j‖², so it is enough to embed the few rows that the working set compares with its
members. No matrix is formed for any layer, except to search all pairs.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order import kernels
from mtml_convex.solvers.first_order.per_task.comparison_loss import ComparisonLoss
from mtml_convex.solvers.first_order.per_task.geometry import LayerRows, LocalGeometry
from mtml_convex.solvers.first_order.per_task.working_set import WorkingSet

_MOST_GROUPS = 3  # of a typical row. Over factors each measures its pairs anew, while the matrices mix them first


class _Listed(NamedTuple):
    """The working set's triples, those followed by the pulled pairs, and the rows that the layers embed for them.

    Attributes:
        slots: For each row and layer, its place among the gathered rows.
    """

    working: Ints
    triples: Ints
    gathered: LayerRows
    slots: Ints


class LocalComparisonLoss(ComparisonLoss):
    geometry: LocalGeometry
    _listed: _Listed | None = None

    def _working_set(self, baseline: float) -> WorkingSet:
        working = super()._working_set(baseline)
        has_few_groups = np.count_nonzero(self.geometry.weights[:, 1:]) <= _MOST_GROUPS * len(self.rows)
        always_searches = working.is_stale and not working.keeps_list
        self.takes_factors = has_few_groups and not (self.has_baseline or always_searches)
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
        layout = (under_layers, listed.slots, *self._groups, self.geometry.is_unordered, listed.triples)
        differences = np.asarray(kernels.differences(under_base, under_base, listed.triples), np.float64)
        _add_differences(*layout, np.empty(len(rows)), np.full(len(rows), -1), differences)
        value, weights = self._weigh(differences)

        linear, constant = self._linear_part()
        if linear is None:
            linear_half = None
        else:
            linear_half = np.concatenate([linear[0] @ of_base, linear[1:] @ local])
            value += constant + float(np.vdot(linear_half, factor))
        forces = np.zeros_like(under_layers)
        _add_forces(*layout, weights, forces)
        for layer_half, run in zip(local, gathered.runs[1:], strict=True):
            np.dot(gathered.rows[run].T, forces[run], out=layer_half)
        base_half = np.dot(rows.T, kernels.forces(under_base, listed.triples, weights))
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
        triples = self.working.triples
        listed = self._listed
        if listed is None or listed.working is not triples or listed.gathered.rows.dtype != dtype:
            joined = triples if self._pairs is None else np.concatenate([triples, self._pairs.triples])
            is_needed = self.geometry.is_needed(joined)
            is_needed[:, 0] = False  # the base embeds all rows by itself
            gathered = LayerRows(self.rows.astype(dtype), self.geometry.weights, is_needed)
            slots = np.zeros(is_needed.shape, np.uint32)
            slots.put(gathered.places, np.arange(len(gathered.places)))
            self._listed = listed = _Listed(triples, joined, gathered, slots)
        return listed

    def _weigh(self, differences: Floats) -> tuple[float, Floats]:
        """The value of the listed comparisons and the pulled pairs, and its gradient in their `differences`."""
        working = self.working
        count = len(working.triples)
        self.alpha, weighted, _, linear, moved = kernels.envelope(
            differences[:count], working.offsets, working.masses, working.old, working.ramp
        )
        pulls = np.empty(0) if self._pairs is None else self.weight * self._pairs.weights
        value = self.comparison_weight * (linear - moved / (2 * working.sigma)) + float(pulls @ differences[count:])
        return value, np.concatenate([self.comparison_weight * weighted, pulls])

    def _linear_part(self) -> tuple[Floats | None, float]:
        """The gradient in the layers of all that is not listed, if there is any, and its value at zero."""
        working = self.working
        pull = self.pull if self._pairs is None else None
        if not working.folded:
            return pull, 0.0
        smoothing = (1 - working.folded_multiplier) / working.sigma + working.width
        folded = self.comparison_weight * working.folded_gradient
        constant = self.comparison_weight * (working.folded_offsets - working.folded * smoothing / 2)
        return (folded if pull is None else folded + pull), constant

    @cached_property
    def _groups(self) -> tuple[Ints, Ints, Floats]:
        """The rows' weights in the local layers, as compressed sparse rows."""
        weights = sparse.csr_array(self.geometry.weights[:, 1:] / (2 if self.geometry.is_unordered else 1))
        return weights.indptr.astype(np.uint32), weights.indices.astype(np.uint32) + 1, weights.data


def _squared_lengths(rows: Floats, factors: Floats) -> Floats:
    """‖Yᵀx‖² for each row and each factor of a stack."""
    embedded = (rows @ factor for factor in factors)
    return np.column_stack([np.vecdot(one, one) for one in embedded])


@kernels.compiled
def _add_differences(
    embedded: Floats,
    slots: Ints,
    starts: Ints,
    layers: Ints,
    shares: Floats,
    is_unordered: bool,
    triples: Ints,
    known: Floats,
    anchor_of: Ints,
    differences: Floats,
) -> None:
    """Add the local layers' d(i, j) − d(i, l). `known` takes each row's distance from its latest anchor."""
    for m in range(triples.shape[0]):
        # Unsigned indices need no check for wrapping around.
        i = np.uint32(triples[m, 0])
        near = np.uint32(triples[m, 1])
        far = np.uint32(triples[m, 2])
        known[i] = 0
        anchor_of[i] = i
        for j in (near, far):
            if anchor_of[j] == i:
                continue
            distance = 0.0
            for end in range(1 + is_unordered):
                member = i if end else j
                for place in range(starts[member], starts[member + 1]):
                    first = slots[i, layers[place]]
                    second = slots[j, layers[place]]
                    square = 0.0
                    for column in range(embedded.shape[1]):
                        apart = embedded[first, column] - embedded[second, column]
                        square += apart * apart
                    distance += shares[place] * square
            known[j] = distance
            anchor_of[j] = i
        differences[m] += known[near] - known[far]


@kernels.compiled
def _add_forces(
    embedded: Floats,
    slots: Ints,
    starts: Ints,
    layers: Ints,
    shares: Floats,
    is_unordered: bool,
    triples: Ints,
    weights: Floats,
    forces: Floats,
) -> None:
    """Add half the gradient of Σ weights · (d(i, j) − d(i, l)) in the rows that the local layers embed."""
    for m in range(triples.shape[0]):
        if weights[m] == 0:
            continue
        i = np.uint32(triples[m, 0])
        for side in (1, 2):
            j = np.uint32(triples[m, side])
            weight = weights[m] if side == 1 else -weights[m]
            for end in range((1 + is_unordered) * (j != i)):
                member = i if end else j
                for place in range(starts[member], starts[member + 1]):
                    first = slots[i, layers[place]]
                    second = slots[j, layers[place]]
                    pull = weight * shares[place]
                    for column in range(embedded.shape[1]):
                        force = pull * (embedded[first, column] - embedded[second, column])
                        forces[first, column] += force
                        forces[second, column] -= force
