"""Symmetric matrices by their upper triangles, which halves a model and repeats no equality."""

import cvxpy as cp
import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats


def upper(matrix: cp.Expression) -> cp.Expression:
    """The entries on and above the diagonal, row by row."""
    return matrix[np.triu_indices(matrix.shape[0])]


def multiplicity(order: int) -> Floats:
    """How often each entry of `upper` stands in the whole matrix."""
    rows, columns = np.triu_indices(order)
    return np.where(rows == columns, 1.0, 2.0)


def packed(matrix: cp.Expression) -> cp.Expression:
    """`upper`, scaled to keep inner products."""
    return cp.multiply(np.sqrt(multiplicity(matrix.shape[0])), upper(matrix))


def slope_matrix(slope: Floats, order: int) -> Floats:
    """The symmetric G with ⟨G, M⟩ = slope · upper(M)."""
    half = np.zeros((order, order))
    half[np.triu_indices(order)] = slope / 2
    return half + half.T


def outer_products(differences: Floats) -> Floats:
    """For each row z, the coefficients of zᵀMz in upper(M)."""
    rows, columns = np.triu_indices(differences.shape[1])
    return differences[:, rows] * differences[:, columns] * multiplicity(differences.shape[1])


def diagonal(matrix: cp.Expression) -> cp.Expression:
    return matrix[np.diag_indices(matrix.shape[0])]
