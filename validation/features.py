"""Features, baselines and splits that the experiments on real data share. Nothing here sees a test row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from sklearn.decomposition import PCA


def gradient_features(images: np.ndarray, cell: int = 16, directions: int = 12, blur: float = 0.7) -> np.ndarray:
    """Histograms of gradient directions over half-overlapping cells, square-rooted and of unit length."""
    rows = []
    for chunk in np.array_split(images, max(len(images) // 100, 1)):
        smooth = ndimage.gaussian_filter(chunk.astype(np.float32), (0, blur, blur))
        down, across = np.gradient(smooth, axis=(1, 2))
        strength = np.hypot(down, across)
        angle = np.arctan2(down, across) % np.pi * (directions / np.pi)
        tall, wide = (_cell_weights(side, cell) for side in chunk.shape[1:])
        histograms = []
        for direction in range(directions):
            away = np.abs(angle - direction)
            histograms.append(tall @ (strength * np.maximum(1 - np.minimum(away, directions - away), 0)) @ wide.T)
        rows.append(np.stack(histograms, axis=1).reshape(len(chunk), -1))
    return unit_rows(np.sqrt(np.vstack(rows)))


def _cell_weights(side: int, cell: int) -> np.ndarray:
    centres = np.arange(cell / 2, side, cell) - 0.5
    return np.maximum(1 - np.abs(np.arange(side) - centres[:, None]) / cell, 0).astype(np.float32)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def principal_components(train: np.ndarray, count: int, *, whiten: bool) -> Callable[[np.ndarray], np.ndarray]:
    """The map to the leading principal components of `train`. Its first k columns are the map for k components."""
    solver = "covariance_eigh" if len(train) > train.shape[1] else "full"
    return PCA(min(count, len(train) - 1, train.shape[1]), whiten=whiten, svd_solver=solver).fit(train).transform


@dataclass(frozen=True)
class Split:
    """Masks over the rows. The tuning rows are the same for every seed, so no seed tests on one."""

    train: np.ndarray
    tuning: np.ndarray
    test: np.ndarray


def split(groups: np.ndarray, seed: int, tuning: float, train: float) -> Split:
    """Within each group, a fixed share for tuning; of the rest, the share `train` of the group, drawn by the seed."""
    fixed, varied = np.random.default_rng(2**20), np.random.default_rng(seed)
    part = np.full(len(groups), "test", dtype="U6")
    for group in np.unique(groups):
        rows = fixed.permutation(np.flatnonzero(groups == group))
        kept = round(tuning * len(rows))
        part[rows[:kept]] = "tuning"
        part[varied.permutation(rows[kept:])[: round(train * len(rows))]] = "train"
    return Split(part == "train", part == "tuning", part == "test")
