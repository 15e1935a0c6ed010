"""The steps over factors, in the precision and the rank that large problems take them in."""

import flint
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.rounding import psd_above
from mtml_convex.solvers.certificate import lower_bound
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.lbfgs import LBFGS, Position
from mtml_convex.solvers.first_order.per_task import softmax_loss
from mtml_convex.solvers.first_order.per_task.geometry import Geometry
from tests.support import swept


@pytest.mark.parametrize("part", [3, 100])
def test_directions_are_those_of_the_bfgs_updates(part, monkeypatch):
    monkeypatch.setattr(tuning, "VECTOR_PART", part)
    monkeypatch.setattr(tuning, "LBFGS_MEMORY", 3)
    rng = np.random.default_rng(0)
    root = rng.standard_normal((12, 8))
    hessian = root.T @ root / 12
    tried = []

    def evaluate(x):
        tried.append(x)
        return Position(x, x @ hessian @ x / 2, hessian @ x)

    positions = [evaluate(rng.standard_normal(8))]
    descent = LBFGS(positions[0], 0.5)
    for _ in range(8):
        inverse = descent.scale * np.eye(8)
        first = len(tried)
        for move in np.diff([position.at for position in positions[-4:]], axis=0):
            turn = np.eye(8) - np.outer(move, hessian @ move) / (move @ hessian @ move)
            inverse = turn @ inverse @ turn.T + np.outer(move, move) / (move @ hessian @ move)
        positions.append(descent.step(positions[-1], evaluate))
        np.testing.assert_allclose(tried[first], positions[-2].at - inverse @ positions[-2].gradient, atol=1e-12)


@pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), cameras=st.booleans())
def test_mcml_on_a_factor_is_the_declared_loss(seed, cameras):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((23, 4))
    y = np.r_[np.arange(20) % 3, 3, 4, 4]
    tasks = (
        mc.Tasks.from_camera_pairs(X, y, np.arange(23) % 2)
        if cameras
        else mc.Tasks.from_arrays(X, y, weights=rng.random(23), unlabelled=np.arange(23) == 7)
    )
    term = F.MCMLLoss()
    M = F.PSD("M")
    factor = rng.standard_normal((4, 2))
    part = softmax_loss.SoftmaxSum(Geometry(tasks.centred(0)), 0.7, term.neighbourhoods(tasks, 0))
    metric = factor @ factor.T
    half = factor.copy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(softmax_loss, "_TILE", 5)
        patch.setattr(softmax_loss, "_CACHED_ENTRIES", 100)
        value = part.evaluate_factor(half)
    assert value == pytest.approx(0.7 * term.value(Point(tasks, M, {"M": metric}))[0], rel=1e-12)
    gradient = term.neighbourhoods(tasks, 0).tangent(tasks.centred(0), metric).gradient
    np.testing.assert_allclose(half, 0.7 * gradient @ factor, atol=1e-10)


def blobs(scale=1.0):
    rng = np.random.default_rng(0)
    y = np.arange(72) % 4
    X = rng.standard_normal((72, 12)) + rng.standard_normal((4, 12))[y]
    return mc.Tasks.from_arrays(scale * X, y, np.arange(72) // 24)


@pytest.mark.parametrize("scale", swept([1e-12, 1.0, 30.0, 1e12], [1.0]))
@pytest.mark.parametrize("recipe", [F.mtmcml, F.mt_lmnn, F.common_metric, F.online_smdm])
@pytest.mark.filterwarnings("ignore::mtml_convex.ConvergenceWarning", "ignore::mtml_convex.DataWarning")
def test_single_precision_ends_where_double_does(recipe, scale, monkeypatch):
    problem = recipe(blobs(scale))
    double = mc.solve(problem, tol=1e-7, max_iter=40)
    monkeypatch.setattr(tuning, "LARGE_ORDER", 1)
    single = mc.solve(problem, tol=1e-7, max_iter=40)
    assert single.status == "optimal" or (scale > 1e6 and double.status != "optimal")
    assert max(single.lower_bound, double.lower_bound) <= min(single.objective, double.objective)


def test_sharpened_multipliers_give_the_bound_again():
    problem = F.mtmcml(blobs(), ridge=0.01)
    result = mc.solve(problem)
    assert lower_bound(problem, result.multipliers, result.variables) == pytest.approx(result.lower_bound, rel=1e-6)


@pytest.mark.parametrize("shortfall", [0.0, 1e-17, 1e-15, 1e-13, 1e-11, 1e-8])
def test_what_passes_for_psd_is_so_in_exact_arithmetic(shortfall):
    rng = np.random.default_rng(0)
    vectors = np.linalg.qr(rng.standard_normal((8, 8))).Q
    units = 10.0 ** rng.integers(-8, 9, 8)
    raised = psd_above((vectors * np.r_[-shortfall, 0, 0, np.ones(5)]) @ vectors.T * np.outer(units, units))
    assert (raised is None) == (shortfall >= 1e-13)
    for order in range(1, 9) if raised is not None else ():
        entries = [flint.fmpq(*entry.as_integer_ratio()) for entry in raised[:order, :order].ravel().tolist()]
        assert flint.fmpq_mat(order, order, entries).det() > 0
