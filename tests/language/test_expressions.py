"""Affine expressions and the norms of them, against the same arithmetic on arrays."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtml_convex import formulations as F
from tests.language.support import M0, TASKS, I, M, assert_reaches, each_solver, model, random_psd, solved
from validation.transcriptions import language as plain

S = F.Symmetric("S")
W = F.PSD("W", per_task=True, diagonal=True)
VALUES = {
    "M0": random_psd(0, 3, 3),
    "M": random_psd(1, 3, 3, 3),
    "S": random_psd(2, 3, 3) - np.eye(3),
    "W": random_psd(3, 3, 3, 3) * np.eye(3),
}
POINT = F.Point(TASKS, M0 + M, VALUES)
GIVEN = random_psd(4, 3, 3)


def _grown(pairs):
    def both(action, *arguments):
        return tuple(action(*side) for side in zip(*arguments, strict=True))

    numbers = st.sampled_from([-2, -1, 0.5, 1, np.float64(3)]).map(lambda number: (number, number))
    signs = st.sampled_from([operator.add, operator.sub])
    given = st.just((GIVEN, GIVEN))
    return st.one_of(
        st.builds(both, signs, pairs, pairs | given),
        st.builds(both, signs, given, pairs),
        st.builds(both, st.just(operator.neg), pairs),
        st.builds(both, st.just(operator.mul), numbers, pairs),
        st.builds(both, st.sampled_from([operator.mul, operator.truediv]), pairs, numbers),
    )


#: An expression with its value.
expressions = st.recursive(
    st.sampled_from([*((v, VALUES[v.name]) for v in (M0, M, S, W)), (I, np.eye(3))]), _grown, max_leaves=6
)


@given(expressions)
def test_an_expression_has_the_value_of_its_arithmetic(pair):
    expression, value = pair
    assert expression.per_task == (value.ndim == 3)
    np.testing.assert_allclose(POINT[expression], value, atol=1e-12)


@given(expressions)
def test_a_gradient_is_pulled_back_by_the_transposed_map(pair):
    expression, value = pair
    gradient = random_psd(5, *value.shape) - np.eye(3)
    pulled = sum(np.vdot(part, VALUES[name]) for name, part in expression.adjoint(gradient).items())
    assert pulled == pytest.approx(np.vdot(gradient, value - expression.at_zero(TASKS)), abs=1e-10)


@given(expressions)
def test_what_is_called_psd_is_so(pair):
    expression, value = pair
    assert not expression.is_psd or np.linalg.eigvalsh(value).min() > -1e-12


@given(expressions)
def test_the_norms_have_their_formulas(pair):
    expression = pair[0] + M
    stack = pair[1] + VALUES["M"]
    graph = np.array([[0, 2, 0], [2, 0, 0.5], [0, 0.5, 0]])
    for term, expected in [
        (F.L1(expression), plain.l1(stack)),
        (F.L1(expression, off_diagonal=True), plain.l1(stack, off_diagonal=True)),
        (F.FeatureSparsity(expression), plain.feature_sparsity(stack)),
        (F.TaskSparsity(expression), plain.task_sparsity(stack)),
        (F.Fusion(expression, graph), plain.fusion(stack, graph)),
        (F.NuclearNorm(expression), plain.nuclear_norm(stack)),
    ]:
        assert term.bind(TASKS).weighted_value(POINT) == pytest.approx(expected, abs=1e-12), term.name


def test_a_sum_of_terms_is_weighted_as_a_whole():
    terms = F.Trace(M) + F.Frobenius(M0)
    values = {name: VALUES[name] for name in ("M0", "M")}
    whole = model(objective=terms).objective(values)
    assert model(objective=sum([terms / 4, 2 * terms])).objective(values) == pytest.approx(2.25 * whole)


@each_solver
def test_a_symmetric_variable_under_a_matrix_inequality_is_a_psd_one(solver):
    D = F.Symmetric("D", per_task=True)
    shifted = solved(model(D >> -I, metric=I + D, objective=F.LMNNLoss(1) + F.Frobenius(D)), solver)
    assert np.linalg.eigvalsh(shifted.variables["D"]).min() < -0.5
    assert_reaches(shifted, solved(model(metric=M, objective=F.LMNNLoss(1) + F.Frobenius(M, I)), tol=1e-8).objective)


@each_solver
def test_a_diagonal_variable_is_a_weight_for_each_feature(solver):
    weights = F.BasisMetric(F.NonNegative("w", per_task=True, size=3), np.eye(3))
    diagonal, by_basis = (model(metric=m, objective=F.LMNNLoss(1) + F.Frobenius(m, I)) for m in (W, weights))
    result = solved(diagonal, solver)
    assert result.variables["W"].shape == (3, 3, 3)
    assert not (result.variables["W"] * (1 - np.eye(3))).any()
    assert_reaches(result, solved(by_basis, tol=1e-8).objective)
