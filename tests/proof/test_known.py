"""The checker's brackets, against optima from a separate transcription."""

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex._proof.writer import bracket
from tests import known_models
from tests.support import ROUNDING, for_known_cases, known_problem, swept
from validation.nasty_problems import nasty_problem

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
OUTSIDE = (known_models.a_term_in_cvxpy, known_models.no_feasible_point)
MODELS = [model for model in known_models.CASES if model not in OUTSIDE]
QUICK = [known_models.unit_trace, known_models.authors_mt_lmnn, known_models.weighted_rows, known_models.clustered]


def assert_confirmed(problem, optimum, known_to):
    found = bracket(mc.solve(problem, "clarabel", tol=1e-6))
    assert found.valid, found.faults
    assert optimum * (1 - 1e-5) <= found.lower <= optimum * (1 + known_to)
    assert optimum * (1 - known_to) <= found.upper <= optimum * (1 + 1e-5)


@for_known_cases(quick=["gpmtml", "tml", "m2sl", "mt_scml", "lmnn"])
def test_a_method_s_optimum_is_confirmed(case):
    assert_confirmed(known_problem(case), case["optimum"], ROUNDING)


@pytest.mark.parametrize("model", swept(MODELS, QUICK))
def test_a_model_s_optimum_is_confirmed(model):
    assert_confirmed(model(), known_models.CASES[model], 2e-7)


def test_a_conflict_is_proven():
    with pytest.warns(mc.ConvergenceWarning, match="conflict"):
        result = mc.solve(known_models.no_feasible_point())
    found = bracket(result)
    assert (found.valid, found.lower, found.upper) == (True, np.inf, np.inf)


def test_a_tight_limit_on_columns_that_nearly_cancel_costs_the_bracket_nothing():
    result = mc.solve(nasty_problem(6057).problem)  # a limit on one distance, and two columns that are nearly equal
    found = bracket(result)
    assert found.valid
    assert found.upper == pytest.approx(result.objective, rel=1e-8)
