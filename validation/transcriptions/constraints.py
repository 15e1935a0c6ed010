"""How far variables lie outside their constraints, by the names that the formulas give them."""

from collections.abc import Mapping

import numpy as np

from validation.transcriptions.losses import Array, Table


def violation(table: Table, values: Mapping[str, Array], sources: int = 0) -> float:
    """The worst breach of any constraint, relative to the largest entry of its variable (or to 1)."""
    worst = 0.0
    for name, value in values.items():
        if name in ("W", "b", "b0"):
            breaches = [-value.min()]
        else:
            breaches = [_outside_cone(matrix) for matrix in (value if value.ndim == 3 else [value])]
        if name == "Omega":
            breaches.append(abs(np.trace(value) - 1))
            breaches.append(np.abs(value[:sources, :sources] - value[0, 0] * np.eye(sources)).max(initial=0))
        if name in ("M0", "M") and "b" in values:
            breaches.append(_between_views(table, value))
        worst = max(worst, max(breaches) / max(np.abs(value).max(), 1))
    return float(worst)


def _outside_cone(matrix: Array) -> float:
    return float(max(np.abs(matrix - matrix.T).max(), -np.linalg.eigvalsh(matrix)[0]))


def _between_views(table: Table, matrices: Array) -> float:
    rest = matrices.copy()
    for view in table.view_columns():
        rest[..., view, view] = 0
    return float(np.abs(rest).max())
