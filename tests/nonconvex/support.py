"""Small data and a finite-difference check."""

import numpy as np
import pytest

import mtml_convex as mc
from validation.transcriptions.losses import Table


def small_table(seed=0):
    """24 × 4 rows in three classes and two tasks."""
    y = np.arange(24) % 3
    X = np.random.default_rng(seed).standard_normal((24, 4))
    X[:, 0] += y
    return Table(X, y, np.arange(24) // 12)


def small_tasks(seed=0, **extras):
    table = small_table(seed)
    return mc.Tasks.from_arrays(table.X, table.y, table.task, **extras)


def random_values(problem, seed=0):
    rng = np.random.default_rng(seed + 1)
    values = {}
    for name, variable in problem.variables.items():
        drawn = 0.5 * rng.standard_normal(variable.shape(problem.tasks))
        if not isinstance(variable, mc.formulations.Free):
            drawn = drawn @ drawn.mT if isinstance(variable, mc.formulations.PSD) else drawn**2
        values[name] = drawn
    return values


def assert_gradient(function, at, gradient, step=1e-6):
    """Central differences along a few random directions agree with `gradient`."""
    assert np.any(gradient)
    for direction in np.random.default_rng(0).standard_normal((3, *np.shape(at))):
        measured = (function(at + step * direction) - function(at - step * direction)) / (2 * step)
        assert np.vdot(gradient, direction) == pytest.approx(measured, rel=1e-5, abs=1e-6)
