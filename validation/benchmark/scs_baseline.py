"""The speed baseline: the whole mt-LMNN problem, as a careful CVXPY user would write it, solved by SCS."""

import cvxpy as cp
import numpy as np


def lmnn_loss(X: np.ndarray, y: np.ndarray, metric: cp.Expression, k: int = 3) -> tuple[cp.Expression, list]:
    """Return the loss and the constraints that tie each distinct pair's distance to the metric."""
    n, d = X.shape
    euclid = ((X[:, None] - X) ** 2).sum(axis=2)
    euclid[(y[:, None] != y) | np.eye(n, dtype=bool)] = np.inf
    nearest = np.argsort(euclid, axis=1, kind="stable")[:, :k]
    targets = np.array([(i, j) for i in range(n) for j in nearest[i] if euclid[i, j] < np.inf])
    target, impostor = np.nonzero(y[targets[:, 0], None] != y)

    pairs = np.sort(np.vstack([targets, np.column_stack([targets[target, 0], impostor])]), axis=1)
    distinct, index = np.unique(pairs, axis=0, return_inverse=True)
    near, far = np.split(index.ravel(), [len(targets)])

    z = X[distinct[:, 0]] - X[distinct[:, 1]]
    a, b = np.triu_indices(d)
    entries = cp.Variable(len(a))
    distance = cp.Variable(len(z))
    ties = [entries == metric[a, b], distance == (z[:, a] * z[:, b] * np.where(a == b, 1, 2)) @ entries]
    pulled = X[targets[:, 0]] - X[targets[:, 1]]
    pull = cp.sum(cp.multiply(pulled.T @ pulled, metric))
    return pull + cp.sum(cp.pos(1 + distance[near[target]] - distance[far])), ties


def solve(tasks: list[tuple[np.ndarray, np.ndarray]], gamma0: float, gamma: float) -> float:
    d = tasks[0][0].shape[1]
    shared = cp.Variable((d, d), PSD=True)
    objective = gamma0 * cp.sum_squares(shared - np.eye(d))
    constraints = []
    for X, y in tasks:
        specific = cp.Variable((d, d), PSD=True)
        loss, ties = lmnn_loss(X, y, shared + specific)
        objective += gamma * cp.sum_squares(specific) + loss
        constraints += ties
    return cp.Problem(cp.Minimize(objective), constraints).solve(solver="SCS", eps=1e-6)
