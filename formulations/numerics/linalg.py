"""Functions of symmetric matrices and their factors. Each takes one matrix or a stack of them."""

from collections.abc import Callable

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats

EPSILON = float(np.finfo(np.float64).eps)
_LEAST_HALF = 32


def symmetrise(matrices: Floats) -> Floats:
    return (matrices + matrices.mT) / 2


def compose(values: Floats, vectors: Floats) -> Floats:
    """The matrices with these eigenvalues and eigenvectors."""
    return symmetrise((vectors * values[..., None, :]) @ vectors.mT)


def lower_inverse(lower: Floats) -> Floats:
    """By halves, since NumPy's inverse takes eight times the work that a triangle needs, and SciPy's holds the GIL."""
    half = lower.shape[-1] // 2
    if half < _LEAST_HALF:
        return np.linalg.inv(lower)
    inverse = np.zeros_like(lower)
    first = inverse[..., :half, :half] = lower_inverse(lower[..., :half, :half])
    second = inverse[..., half:, half:] = lower_inverse(lower[..., half:, half:])
    inverse[..., half:, :half] = -second @ lower[..., half:, :half] @ first
    return inverse


def generalised_eigh(matrix: Floats, positive: Floats) -> tuple[Floats, Floats]:
    """The ascending λ and the columns v of `matrix` v = λ `positive` v, with vᵀ `positive` v = 1.

    SciPy has this, but it brings a BLAS of its own, whose threads fight NumPy's for the cores.
    """
    whitening = lower_inverse(np.linalg.cholesky(positive))
    values, vectors = np.linalg.eigh(whitening @ matrix @ whitening.mT)
    return values, whitening.mT @ vectors


def project_psd(matrices: Floats) -> Floats:
    """The nearest positive semidefinite matrices in the Frobenius norm."""
    values, vectors = np.linalg.eigh(symmetrise(matrices))
    return compose(np.maximum(values, 0.0), vectors)


def diagonal_scale(matrices: Floats) -> Floats:
    """s sᵀ for s the roots of the diagonal. Dividing by it removes the features' units."""
    diagonal = np.abs(np.diagonal(matrices, axis1=-2, axis2=-1))
    floor = EPSILON**2 * diagonal.max(axis=-1, keepdims=True, initial=0.0)
    root = np.sqrt(np.where(diagonal > floor, diagonal, np.where(floor > 0, floor, 1.0)))
    return root[..., :, None] * root[..., None, :]


def square_root(matrices: Floats) -> Floats:
    """The symmetric root L with LᵀL = M. Unlike other factors it has no arbitrary signs."""
    values, vectors = np.linalg.eigh(symmetrise(matrices))
    return compose(np.sqrt(np.maximum(values, 0.0)), vectors)


def log_differences(values: Floats) -> Floats:
    """(log a − log b)/(a − b) over pairs of eigenvalues: the derivative of log in its eigenbasis."""
    a = values[..., :, None]
    b = values[..., None, :]
    low = np.minimum(a, b)
    ratio = np.maximum(np.abs(a - b) / low, EPSILON)
    return np.log1p(ratio) / ratio / low


def as_stack(matrices: Floats) -> Floats:
    """One matrix or a stack of them, as a stack."""
    return matrices.reshape(-1, *matrices.shape[-2:])


def laplacian_root(laplacian: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of a graph's Laplacian that are not zero, and their eigenvectors as rows."""
    values, vectors = np.linalg.eigh(laplacian)
    values = values - len(values) * EPSILON * values.max()  # a weak link is understated, never overstated
    return values[values > 0], vectors.T[values > 0]


def is_nearly_psd(matrices: Floats) -> bool:
    """Whether given matrices are PSD but for the rounding of whatever computed them.

    A negative direction among features of small units is not excused by large entries for the others, unless it is
    within the error of an eigendecomposition of the whole.
    """
    order = matrices.shape[-1]
    values = np.linalg.eigvalsh(matrices)
    noise = 32 * order * EPSILON * max(values.max(), 0.0)
    if values.min() >= -noise:
        return True
    raised = matrices + noise * np.eye(order)
    return bool(np.linalg.eigvalsh(raised / diagonal_scale(raised)).min() >= -1e-9 * order)


def project_in_units(project: Callable[[Floats], Floats], matrices: Floats) -> Floats:
    """A projection onto a cone, taken without the features' units, so that small entries keep their digits.

    Where the diagonal is rounding it gives no units, and the plain projection moves far less.
    """
    scale = diagonal_scale(matrices)
    plain = project(matrices)
    scaled = project(matrices / scale) * scale
    moves = [np.abs(projected - matrices).max(axis=(-2, -1), keepdims=True) for projected in (plain, scaled)]
    return np.where(moves[1] <= 100 * moves[0] + 1e-13 * np.abs(matrices).max(initial=0.0), scaled, plain)
