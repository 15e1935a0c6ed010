"""How one task's distances follow from its metric, in the form that the compiled kernels take.

The kernels compute d(i, j) = (right_i − right_j) · (left_i − left_j) for one matrix, as left_i · right_i + left_j ·
right_j − 2 left_i · right_j. A local metric's distances have that form too, in a few more columns.
"""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.numerics.context import IDLE
from mtml_convex.solvers.first_order import kernels


class Sums(NamedTuple):
    """Running sums over weighted pairs (i, j), from which `Geometry.scatter` finishes a gradient.

    Attributes:
        degrees: For each row, the weight of the pairs that it is in.
        outgoing: For each i, minus the weighted sum of the features of its j.
        incoming: The same for each j, where the direction matters. Otherwise it has no columns.
    """

    degrees: Floats
    outgoing: Floats
    incoming: Floats


class Geometry:
    """The centred rows of a task whose metric is one matrix.

    Attributes:
        features: All that the metric sees of each row, so that rows with equal features are interchangeable.
    """

    is_local = False
    #: That of the solve, for the scans of these rows. A cluster's worker has none.
    context = IDLE

    def __init__(self, rows: Floats) -> None:
        self.rows = rows
        self.features = rows

    @property
    def identity(self) -> Floats:
        """The Euclidean metric."""
        return np.eye(self.rows.shape[1])

    def among(self, used: Bools, dtype: type) -> Self:
        """That of some of the rows, at this precision."""
        return type(self)(self.rows[used].astype(dtype, copy=False))

    def sides(self, metric: Floats, triples: Ints | None = None) -> tuple[Floats, Floats]:
        """The right and the left side. With `triples`, they need be right only for the distances in those."""
        return self.rows, np.dot(self.rows, metric)

    def differences(self, metric: Floats, triples: Ints) -> Floats:
        """d(i, j) − d(i, l) for each triple."""
        return kernels.differences(*self.sides(metric, triples), triples)

    def new_sums(self) -> Sums:
        rows = self.features
        return Sums(np.zeros(len(rows), rows.dtype), np.zeros(rows.shape, rows.dtype), np.zeros((len(rows), 0)))

    def scatter(self, triples: Ints, weights: Floats, far_sign: float = -1.0, sums: Sums | None = None) -> Floats:
        """The gradient of Σ weights · (d(i, j) + far_sign · d(i, l)) in the metric, on top of `sums`."""
        degrees, outgoing, _ = sums or self.new_sums()
        return kernels.spread(self.rows, triples, weights, far_sign, degrees, outgoing)

    def root_curvature(self, triples: Ints, weights: Floats, extra: float, covariance: Floats) -> Floats:
        """A matrix A for which Δ ↦ A Δ A resembles the Hessian of comparisons with these curvatures.

        Pairs with the rows' covariance, of the total curvature `extra`, stand for those about to become active.
        """
        pairs = weights @ (triples[:, 1:] != triples[:, :1]).sum(axis=1)
        # For Gaussian z with covariance C, the variance of zᵀΔz is 2‖C^½ Δ C^½‖².
        return (self.scatter(triples, weights, 1.0) + extra * covariance) * np.sqrt(2 / (pairs + extra or 1.0))


class LayerRows:
    """For each layer the rows that it has to measure, gathered into one array, layer after layer.

    Attributes:
        places: Each gathered row's place in an array with a row for each data row and a column for each layer.
        runs: The gathered rows of each layer.
        spreading: The rows' weights, as the map from the gathered rows to their weighted sums over the layers.
    """

    def __init__(self, rows: Floats, weights: Floats, is_needed: Bools) -> None:
        layers, needed = np.nonzero(is_needed.T)
        self.rows = rows[needed]
        self.places = needed * weights.shape[1] + layers
        ends = np.searchsorted(layers, np.arange(weights.shape[1] + 1)).tolist()
        self.runs = [slice(start, end) for start, end in pairwise(ends)]
        shares = weights[needed, layers]
        is_member = shares != 0
        columns = shares[is_member], needed[is_member], np.append(0, np.cumsum(is_member))
        self.spreading = sparse.csc_array(columns, shape=(len(rows), len(needed)))
        self.gathering = self.spreading.T

    def times(self, layers: Floats) -> Floats:
        """Each gathered row times its layer."""
        products = np.empty_like(self.rows)
        for matrix, run in zip(np.asarray(layers, products.dtype), self.runs, strict=True):
            np.dot(self.rows[run], matrix, out=products[run])
        return products


class LocalGeometry(Geometry):
    """The metric is a stack of layers, and d(i, j) = Σ_k weights[j, k] · (x_i − x_j)ᵀ layer_k (x_i − x_j).

    With m_j = Σ_k weights[j, k] · layer_k x_j and q_ik = x_iᵀ layer_k x_i, the left side is (x_i, −q_i/2, 1) and the
    right side (m_j, weights_j, −x_j·m_j/2), so that their product is −d(i, j)/2.

    A layer has to measure only its members, which are the rows with some weight in it, and the rows that are compared
    with one. For a working set those are few, so the cost hardly grows with the number of layers.
    """

    is_local = True

    def __init__(self, rows: Floats, weights: Floats, is_unordered: bool) -> None:
        """The first layer has the weight 1 in every row. With `is_unordered`, d is the mean of the two directions."""
        super().__init__(rows)
        self.weights = weights = np.ascontiguousarray(weights)
        self.features = np.hstack([rows, weights])
        self.is_unordered = is_unordered
        self._last_needed: tuple[Ints, LayerRows] | None = None

    @property
    def identity(self) -> Floats:
        return np.eye(self.weights.shape[1])[0, :, None, None] * super().identity

    def among(self, used: Bools, dtype: type) -> Self:
        return type(self)(self.rows[used].astype(dtype), self.weights[used].astype(dtype), self.is_unordered)

    def sides(self, metric: Floats, triples: Ints | None = None) -> tuple[Floats, Floats]:
        rows = self.rows
        if triples is None:
            squares = np.column_stack([np.vecdot(np.dot(rows, matrix), rows) for matrix in metric])
            return self.sides_given(metric, squares)
        needed = self._needed(triples)
        products = needed.times(metric)
        squares = np.zeros(self.weights.shape, rows.dtype)
        squares.put(needed.places, np.vecdot(products, needed.rows))
        return self._joined(needed.spreading @ products, squares)

    def sides_given(self, metric: Floats, squares: Floats) -> tuple[Floats, Floats]:
        """The sides for all distances, given every q_ik."""
        return self._joined(self._members.spreading @ self._members.times(metric), squares)

    def is_needed(self, triples: Ints) -> Bools:
        """For each row and layer, whether the row is a member, or these triples compare it with one."""
        outgoing, incoming = _linked(self.weights, triples, np.ones(len(triples)), 1.0)
        return self.weights + outgoing + self.is_unordered * incoming != 0

    def _joined(self, mapped: Floats, squares: Floats) -> tuple[Floats, Floats]:
        rows = self.rows
        order = rows.shape[1]
        left, right = np.empty((2, len(rows), self.features.shape[1] + 1), rows.dtype)
        left[:, :order] = rows
        left[:, order:-1] = squares / -2
        left[:, -1] = 1.0
        right[:, :order] = mapped
        right[:, order:-1] = self.weights
        right[:, -1] = np.vecdot(rows, mapped) / -2
        return (np.hstack([right, left]), np.hstack([left, right]) / 2) if self.is_unordered else (right, left)

    def new_sums(self) -> Sums:
        return Sums(np.zeros(len(self.rows)), np.zeros(self.features.shape), np.zeros(self.features.shape))

    def scatter(self, triples: Ints, weights: Floats, far_sign: float = -1.0, sums: Sums | None = None) -> Floats:
        outgoing, incoming = _linked(self.features, triples, weights, far_sign)
        if sums is not None:
            return self.gradient(outgoing - sums.outgoing, incoming - sums.incoming)
        is_known = self._last_needed is not None and self._last_needed[0] is triples
        return self.gradient(outgoing, incoming, self._needed(triples) if is_known else None)

    def gradient(self, outgoing: Floats, incoming: Floats, needed: LayerRows | None = None) -> Floats:
        """That of Σ W_ij d(i, j) in the layers, given W and Wᵀ times the features, and any rows known to suffice."""
        if self.is_unordered:
            outgoing = incoming = (outgoing + incoming) / 2
        rows = self.rows
        order = rows.shape[1]
        # These two are halved, since the transpose is added.
        as_anchor = np.asarray(outgoing[:, order:] / 2, rows.dtype)
        as_target = np.asarray(incoming[:, order, None] / 2 * rows - incoming[:, :order], rows.dtype)
        gathered = needed or self._members
        partners = gathered.gathering @ as_target
        if needed:
            partners += as_anchor.take(needed.places)[:, None] * needed.rows
        half = np.empty((len(gathered.runs), order, order), rows.dtype)
        for layer, run in enumerate(gathered.runs):
            np.dot(gathered.rows[run].T, partners[run], out=half[layer])
            if not needed:
                used = as_anchor[:, layer].nonzero()[0]
                anchors = rows[used]
                half[layer] += np.dot(anchors.T * as_anchor[used, layer], anchors)
        return half + half.mT

    def root_curvature(self, triples: Ints, weights: Floats, extra: float, covariance: Floats) -> Floats:
        squared = self._squared
        outgoing, incoming = _linked(squared.features, triples, weights, 1.0)
        order = self.rows.shape[1]
        pairs = outgoing[:, order:].sum(axis=0)
        extras = extra * squared.weights.mean(axis=0)
        scatters = squared.gradient(outgoing, incoming) + extras[:, None, None] * covariance
        return scatters * np.sqrt(2 / np.maximum(pairs + extras, 1e-300))[:, None, None]

    @cached_property
    def _squared(self) -> "LocalGeometry":
        return LocalGeometry(self.rows, np.square(self.weights), self.is_unordered)

    @cached_property
    def _members(self) -> LayerRows:
        return LayerRows(self.rows, self.weights, self.weights != 0)

    def _needed(self, triples: Ints) -> LayerRows:
        if self._last_needed is None or self._last_needed[0] is not triples:
            self._last_needed = triples, LayerRows(self.rows, self.weights, self.is_needed(triples))
        return self._last_needed[1]


def _linked(features: Floats, triples: Ints, weights: Floats, far_sign: float) -> tuple[Floats, Floats]:
    """W and Wᵀ times the features, for the weights W of the triples' pairs."""
    outgoing, incoming = np.zeros((2, *features.shape), features.dtype)
    links = np.ascontiguousarray(triples, np.int32), np.ascontiguousarray(weights, features.dtype)
    _add_links(features, *links, far_sign, outgoing, incoming)
    return outgoing, incoming


@kernels.compiled
def _add_links(
    features: Floats, triples: Ints, weights: Floats, far_sign: float, outgoing: Floats, incoming: Floats
) -> None:
    for m in range(triples.shape[0]):
        if weights[m] == 0:
            continue
        # Unsigned indices need no check for wrapping around.
        i = np.uint32(triples[m, 0])
        for end in (1, 2):
            j = np.uint32(triples[m, end])
            weight = weights[m] if end == 1 else far_sign * weights[m]
            if j != i:
                for column in range(features.shape[1]):
                    outgoing[i, column] += weight * features[j, column]
                for column in range(features.shape[1]):
                    incoming[j, column] += weight * features[i, column]
