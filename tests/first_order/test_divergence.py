"""The von Neumann divergence beside features of very different sizes."""

import numpy as np
import pytest
from flint import arb_mat, ctx
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._proof.writer import bracket
from mtml_convex.formulations.atoms.von_neumann import _clipped_below
from mtml_convex.formulations.data.principal_axes import exact
from tests.support import swept

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")


def mixed_units(units):
    rng = np.random.default_rng(1)
    y = np.arange(20) % 2
    return mc.Tasks.from_arrays((rng.normal(size=(20, 3)) + y[:, None]) * units, y, np.arange(20) // 10)


@pytest.mark.parametrize("units", swept([(1e-3, 1.0, 1e7), (1e6, 1e-2, 1e3)], [(1e-3, 1.0, 1e7)]), ids=str)
def test_gpmtml_is_certified_in_mixed_units(units):
    result = mc.solve(F.gpmtml(mixed_units(units), 2, 2.0, 5.0))
    assert result.status == "optimal"
    assert result.lower_bound <= bracket(result).upper <= result.objective * (1 + 1e-4)


@pytest.mark.parametrize("per_task", [False, True])
def test_a_centre_is_the_weighted_mean_of_what_it_holds(per_task):
    M = F.PSD("M", per_task=True)
    C = F.PSD("C", per_task=per_task)
    P = np.diag([1.0, 2.0, 3.0])
    objective = F.LMNNLoss(2) + F.Weight([1.0, 3.0]) * F.VonNeumann(M, C) + 2 * F.VonNeumann(P, C)
    result = mc.solve(F.Problem(mixed_units(1.0), M, objective))
    assert result.status == "optimal"
    first, second = result.variables["M"]
    mean = [(first + 2 * P) / 3, (3 * second + 2 * P) / 5] if per_task else (first + 3 * second + 2 * P) / 6
    np.testing.assert_allclose(result.variables["C"], mean, atol=1e-12)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 5))
def test_a_clipped_exponent_lies_above_the_true_one_and_has_its_exponential(seed, d):
    rng = np.random.default_rng(seed)
    half = rng.normal(size=(d, 3 * d)) * 10 ** rng.uniform(-4, 8, (d, 1))
    log = rng.normal(size=(d, d))
    power = log + log.T - half @ half.T
    clipped = _clipped_below(power, log + log.T)
    assert all(coefficient >= 0 for coefficient in (exact(power) - exact(clipped)).charpoly().coeffs())
    with ctx.workprec(400):
        true = np.array(arb_mat(power.tolist()).exp().mid().tolist(), dtype=float)
    values, vectors = np.linalg.eigh(clipped)
    np.testing.assert_allclose((vectors * np.exp(values)) @ vectors.T, true, atol=1e-7 * (1 + np.abs(true).max()))
