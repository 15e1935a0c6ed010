"""The shapes of losses: their values, conjugates and envelopes, and the shortcuts that large tasks take with them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.numerics import shapes
from mtml_convex.formulations.numerics.distance_shapes import NegativeRoot, Overshoot, Shortfall
from mtml_convex.solvers.certificate import lower_bound
from mtml_convex.solvers.first_order.groups import grouping
from mtml_convex.solvers.first_order.per_task import working_set
from tests.language.support import M0, RIDGES, M, solved
from tests.support import swept
from validation.transcriptions import language as plain

#: Each shape, with a range of residuals on which it is finite and its derivative moderate.
SHAPES = {
    **{name: (make(0.7), (-4.0, 4.0)) for name, make in shapes.SHAPES.items()},
    "root": (NegativeRoot(), (-4.0, -0.05)),
    "shortfall": (Shortfall(1.5), (-4.0, -0.05)),
    "similar overshoot": (Overshoot(np.array([2.0])), (-1.9, 4.0)),
    "dissimilar overshoot": (Overshoot(np.array([-2.0])), (-4.0, 1.9)),
}
each_shape = pytest.mark.parametrize(("shape", "span"), SHAPES.values(), ids=SHAPES)
ONE = np.ones(1)


@pytest.mark.parametrize("name", shapes.SHAPES)
def test_a_shape_has_its_formula(name):
    residuals = np.array([-900, -3, -0.1, 0, 0.2, 0.7, 0.71, 5, 900])
    expected = list(map(plain.shape(name, 0.7), residuals))
    np.testing.assert_allclose(shapes.SHAPES[name](0.7).value(residuals), expected, rtol=1e-12)


@each_shape
def test_each_line_lies_below_the_shape_and_touches_it(shape, span):
    residuals = np.linspace(*span, 101)
    values = shape.value(residuals)
    derivatives = shape.derivative(residuals)
    lines = derivatives[:, None] * residuals - shape.conjugate(derivatives)[:, None]
    assert (lines <= values + 1e-12).all()
    np.testing.assert_allclose(np.diag(lines), values, atol=1e-12)
    assert ((derivatives >= shape.least_multiplier) & (derivatives <= shape.largest_multiplier)).all()
    assert (values >= shape.floor).all()
    assert not values[residuals <= shape.onset].any()


@each_shape
def test_derivative_and_curvature_match_differences(shape, span):
    residuals = np.linspace(*span, 14)
    step = 1e-6
    for function, derivative in [(shape.value, shape.derivative), (shape.derivative, shape.curvature)]:
        differences = (function(residuals + step) - function(residuals - step)) / (2 * step)
        np.testing.assert_allclose(derivative(residuals), differences, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", [name for name, (shape, _) in SHAPES.items() if not shape.is_smooth])
@settings(max_examples=10)
@given(st.floats(0, 1), st.floats(0, 0.45), st.floats(0.1, 10))
def test_an_envelope_takes_the_best_multiplier(name, place, old, sigma):
    shape, (low, high) = SHAPES[name]
    residual = low + place * (high - low)

    def loss(alpha):
        return shape.conjugate(alpha * ONE)[0] - alpha * residual + (alpha - old) ** 2 / (2 * sigma)

    best = minimize_scalar(
        loss, bounds=(shape.least_multiplier, min(np.max(shape.largest_multiplier), 100)), options={"xatol": 1e-10}
    ).x
    near = residual + np.array([-1e-7, 0, 1e-7])
    alphas, derivatives = shape.smoothed(near, old * ONE, sigma, np.ones(3))
    assert alphas[1] == pytest.approx(best, abs=1e-6)
    assert derivatives.min() - 1e-5 <= (alphas[2] - alphas[0]) / 2e-7 <= derivatives.max() + 1e-5


SHORTCUTS = {"as it comes": {}, "folding": {"_LISTED_PER_ROW": 0}}


@pytest.mark.parametrize(
    "case",
    swept(
        [f"{loss} {shape}" for loss in ("LMNNLoss", "PairLoss") for shape in ("hinge", "squared", "huber")],
        ["LMNNLoss huber"],
    ),
)
def test_working_sets_of_weighted_rows_lead_to_the_optimum_of_the_whole_list(case, monkeypatch):
    loss, shape = case.split()
    rng = np.random.default_rng(0)
    y = np.arange(240) % 3
    X = 0.5 * (rng.standard_normal((240, 3)) + rng.standard_normal((3, 3))[y])
    tasks = mc.Tasks.from_arrays(X, y, np.arange(240) // 120, weights=rng.choice([0, 0.3, 1, 4], 240))
    options = {"shape": shape, "width": 0.3 if shape == "huber" else 1.0}
    term = F.LMNNLoss(1, **options) if loss == "LMNNLoss" else 1000 * F.PairLoss(**options)
    problem = F.Problem(tasks, M0 + M, term + RIDGES)
    with monkeypatch.context() as patch:
        patch.setattr(grouping, "suits_kernels", lambda comparisons: False)
        whole = solved(problem, tol=1e-5)
    for changes in SHORTCUTS.values():
        with monkeypatch.context() as patch:
            for name, value in changes.items():
                patch.setattr(working_set, name, value)
            result = solved(problem, tol=1e-5)
        assert max(step.lower_bound for step in result.history) <= whole.objective
        assert whole.lower_bound <= result.objective == pytest.approx(problem.objective(result.variables), rel=1e-10)
        assert lower_bound(problem, result.multipliers, result.variables) == pytest.approx(whole.objective, rel=1e-4)
