"""The penalty of a linear matrix inequality, and the move of an iterate onto its active face."""

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.program import lower
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.workers import Workers

I = F.identity
M0 = F.PSD("M0")
M = F.PSD("M", per_task=True)
ROTATION = np.linalg.qr(np.random.default_rng(0).standard_normal((4, 4)))[0]


def begun(metric, objective, constraints, values, multipliers=None):
    rng = np.random.default_rng(0)
    tasks = mc.Tasks.from_arrays(rng.standard_normal((20, 4)) * [1, 2, 3, 4], np.arange(20) % 2, np.arange(20) // 10)
    problem = F.Problem(tasks, metric, objective, constraints=constraints)
    lagrangian = Lagrangian(lower(problem), Certificate(problem).forms, Workers())
    lagrangian.begin(lagrangian.space.flatten(values), multipliers, 1.0)
    return lagrangian


def with_spectrum(*eigenvalues):
    return (ROTATION * eigenvalues) @ ROTATION.T


def test_the_gradient_and_the_hessian_are_derivatives_of_the_value():
    floor = F.NonNegative("floor", per_task=True)
    values = {"M0": with_spectrum(0.1, 0.5, 1, 2), "M": np.array([np.eye(4), np.diag([1, 2, 3, 4])]) / 9}
    objective = F.MCMLLoss() + F.Frobenius(M0) + F.Frobenius(M)
    constraints = [(M0 + M >> floor * I).named("c")]
    lagrangian = begun(M0 + M, objective, constraints, values | {"floor": np.ones(2)}, {"c": values["M"]})
    block = lagrangian.blocks[-1]
    assert 0 < block.ranks.min() <= block.ranks.max() < 4
    x = lagrangian.x
    direction = lagrangian.space.symmetrised(np.random.default_rng(1).standard_normal(len(x)))
    gradient, image, above, below = np.zeros((4, len(x)))
    block.evaluate(x, gradient)
    block.product(np.float64)(direction, image)
    rise = block.evaluate(x + 1e-6 * direction, above) - block.evaluate(x - 1e-6 * direction, below)
    assert rise / 2e-6 == pytest.approx(gradient @ direction, rel=1e-6)
    np.testing.assert_allclose((above - below) / 2e-6, image, atol=1e-6 * np.abs(image).max())


def test_active_eigenvalues_go_to_their_bounds_and_the_others_stay():
    constraints = [(M0 >> I).named("low"), (M0 << 3 * I).named("high")]
    multipliers = {"low": with_spectrum(5, 5, 0, 0), "high": with_spectrum(0, 0, 0, 5)}
    lagrangian = begun(M0, F.Frobenius(M0), constraints, {"M0": with_spectrum(0.99, 1.01, 2, 2.98)}, multipliers)
    moved = lagrangian.on_active_faces(lagrangian.x)
    np.testing.assert_allclose(moved.reshape(4, 4), with_spectrum(1, 1, 2, 3), atol=1e-13)


def test_a_slack_of_one_indefinite_variable_loses_only_its_active_eigenvalue():
    S = F.Symmetric("S")
    start = with_spectrum(1e-3, 1, 2, 3)
    lagrangian = begun(S, F.Frobenius(S), [(S >> 0).named("c")], {"S": start}, {"c": with_spectrum(5, 0, 0, 0)})
    moved = lagrangian.on_active_faces(lagrangian.x).reshape(4, 4)
    assert np.linalg.eigvalsh(moved)[0] == pytest.approx(0, abs=1e-12)
    assert np.abs(moved - start).max() < 5e-3


def test_a_shared_matrix_is_lowered_below_every_task_and_stays_in_its_cone():
    values = {"M0": with_spectrum(0, 0, 1, 1), "M": np.array([np.diag([0.9, 1, 1, 2]), np.diag([2, 0.5, 0.9, 0.7])])}
    assert np.linalg.eigvalsh(values["M"] - values["M0"]).min() < -0.01
    lagrangian = begun(M, F.Frobenius(M0) + 100 * F.Frobenius(M), [M >> M0], values)
    moved = lagrangian.space.views(lagrangian.on_active_faces(lagrangian.x))
    np.testing.assert_array_equal(moved["M"], values["M"])
    assert np.linalg.eigvalsh(moved["M0"]).min() > -1e-14
    assert np.linalg.eigvalsh(moved["M"] - moved["M0"]).min() == pytest.approx(0, abs=1e-14)


def moved_below_a_share(shared, specific):
    values = {"M0": shared, "M": np.array([specific, specific])}
    lagrangian = begun(M0 + M, 100 * F.Frobenius(M0) + F.Frobenius(M), [M << 0.1 * M0], values)
    return lagrangian.space.views(lagrangian.on_active_faces(lagrangian.x))["M"]


def test_rounding_in_an_unused_feature_does_not_remove_a_matrix():
    direction = np.array([1e-17, 2e-17, 0, 1])
    moved = moved_below_a_share(np.diag([0.0, 0, 0, 1]), 0.1 * np.outer(direction, direction))
    np.testing.assert_allclose(moved[:, 3, 3], 0.1)


def test_a_matrix_that_shrinks_to_its_rounding_stays_in_its_cone():
    spectra = np.linalg.eigvalsh(moved_below_a_share(np.zeros((4, 4)), with_spectrum(0.1, 0.2, 0.3, 0.4)))
    assert spectra.max() < 1e-14
    assert (spectra[:, 0] >= -1e-14 * spectra[:, -1]).all()
