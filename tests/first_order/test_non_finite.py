"""Iterates that overflow, or that leave an atom's domain, end a method without an error."""

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.solvers.first_order.change_of_basis import ChangeOfBasis
from mtml_convex.solvers.first_order.outer_loop import OuterLoop

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.ConvergenceWarning")


def tasks():
    y = np.arange(16) % 2
    return mc.Tasks.from_arrays(np.random.default_rng(0).normal(size=(16, 2)) + y[:, None], y, np.arange(16) // 8)


def test_newton_s_method_does_not_start_outside_the_domain():
    problem = F.gpmtml(tasks(), 2)
    singular = np.diag([1.0, 0.0])
    result = mc.solve(problem, "first-order", warm_start={"M": np.array([singular] * 2), "Mc": singular})
    assert result.status == "inaccurate"
    assert result.lower_bound <= mc.solve(problem).objective


def test_a_gradient_whose_square_overflows_is_no_error(monkeypatch):
    honest = ChangeOfBasis.gradient.func
    monkeypatch.setattr(ChangeOfBasis, "gradient", property(lambda basis: (honest(basis)[0], 1e160)))
    result = mc.solve(F.gpmtml(tasks(), 2), "first-order", max_iter=2)
    assert result.status == "iteration_limit"
    assert np.isfinite(result.objective)


def test_newton_s_method_starts_afresh_after_the_factors_have_overflowed(monkeypatch):
    def overflow(loop, schedule):
        loop._lagrangian.x = loop._lagrangian.x * np.nan
        loop._lagrangian.value = np.inf

    problem = F.mtmcml(tasks())
    known = mc.solve(problem)
    monkeypatch.setattr(OuterLoop, "_factored_iterations", overflow)
    result = mc.solve(problem, "first-order")
    assert result.status == "optimal"
    assert result.objective == pytest.approx(known.objective, rel=2e-4)
