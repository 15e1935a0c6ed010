"""The prox of M2SL's view weighting, which only shrinks the norm of each view's block."""

import numpy as np

from mtml_convex.formulations.arrays import Floats

_STEPS = 60


def shrink_views(norms: Floats, steps: Floats, gammas: Floats, eta: float, p: float) -> tuple[Floats, Floats]:
    """The share of each norm that the prox keeps, and the Jacobian of the kept norms. A row is one matrix.

    A block keeps b/(b + γ·step) of itself, where b minimises Σ_v γ n_v²/(2(b_v + γ·step)) + (η/2)‖b‖_p².
    Newton's method runs on the stationarity conditions in log b, where they are nearly linear.
    """
    shift = (gammas * steps)[:, None]
    target = np.log(gammas[:, None] / (2 * eta)) + 2 * np.log(np.maximum(norms, 1e-140))
    # For p = 2 they are b (b + shift)² = exp(target), which Cardano's formula solves. Other p start there.
    half, third = np.exp(target) / 2, shift / 3
    cube = third**3
    root = np.cbrt(cube + half + np.sqrt(half) * np.sqrt(half + 2 * cube)) + 1e-150
    log_b = target - 2 * np.log(third + root + third**2 / root)
    for _ in range(_STEPS):
        top = log_b.max(axis=1, keepdims=True)
        powers = np.exp(p * (log_b - top))
        total = powers.sum(axis=1, keepdims=True)
        b = np.exp(log_b)
        padded = b + shift
        kept = b / padded
        residual = (p - 1) * log_b + (2 - p) * (top + np.log(total) / p) + 2 * np.log(padded) - target
        # The Jacobian is diag(diagonal) + 1 rowᵀ, which Sherman and Morrison's formula inverts.
        diagonal = p - 1 + 2 * kept
        row = (2 - p) * powers / total / diagonal
        row /= 1 + row.sum(axis=1, keepdims=True)
        if np.abs(residual).max() < 1e-12:
            break
        log_b -= (residual - (row * residual).sum(axis=1, keepdims=True)) / diagonal
    identity, safe = np.eye(norms.shape[1]), np.maximum(norms, 1e-140)
    elasticity = 2 * (identity - row[:, None, :]) / diagonal[:, :, None]
    jacobian = kept[:, :, None] * (identity + ((1 - kept) * safe)[:, :, None] * elasticity / safe[:, None, :])
    return kept, jacobian
