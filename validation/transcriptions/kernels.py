"""Kernel PCA, on whose coordinates kernel M2SL is linear M2SL."""

import math

import numpy as np

from validation.transcriptions.losses import Array, mean, squared_norm


def rbf_coordinates(X: Array, components: int) -> Array:
    """The leading coordinates, each up to its sign, under exp(−‖z‖² / the mean of ‖z‖² over ordered pairs)."""
    n = len(X)
    width = mean([squared_norm(a - b) for a in X for b in X])
    K = np.array([[math.exp(-squared_norm(a - b) / width) for b in X] for a in X])
    H = np.eye(n) - np.ones((n, n)) / n
    eigenvalues, vectors = np.linalg.eigh(H @ K @ H)
    return np.column_stack([math.sqrt(eigenvalues[-c]) * vectors[:, -c] for c in range(1, components + 1)])
