"""A mistake in a model is refused by the expression that makes it, in the user's terms."""

import numpy as np
import pandas as pd
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.language.support import M0, TASKS, I, M, model, solved

D = F.Symmetric("D", per_task=True)
LOSS = F.LMNNLoss(1)
FACTORED = F.Factored(F.Free("L", dimensions=(2, 3)))
TWO = F.sqdist([0, 1], [2, 3])
S = F.Free("s")
INDEFINITE = np.diag([1e10, 1.0, -1.0])  # as a difference of scatter matrices in raw units may be

NOT_CONVEX = [
    (lambda: TWO * TWO, "product of two variables"),
    (lambda: S * TWO, "product of two variables"),
    (lambda: S * M, "product of two variables"),
    (lambda: TWO / S, "quotient of two variables"),
    (lambda: abs(TWO), r"Sum\(r, 'absolute'\)"),
    (lambda: -F.Sum(TWO, "hinge"), "Minus a convex term"),
    (lambda: F.maximum(LOSS) >= 1, "`maximum >= c` is not convex"),
    (lambda: F.Frobenius(M) >= 1, "`frobenius >= c` is not convex.*Use <="),
    (lambda: F.Trace(M) + F.L1(M) == 1, "`l1 == c` is not convex"),
    (lambda: F.NCALoss() <= 1, "must be convex; the term 'nca_loss' is not"),
    (lambda: LOSS - F.Trace(M), r"Minus a convex term.*Trace\(A - B\)"),
    (lambda: M0 * M, "not affine.*Factored"),
    (lambda: model(LOSS <= 1, metric=FACTORED, objective=LOSS), "need a metric that is affine"),
]
OF_THE_WRONG_KIND = [
    (lambda: np.maximum(0, TWO), r"np.maximum takes numbers.*F.Sum\(r, 'hinge'\)"),
    (lambda: TWO.sum(), r"sum.*takes numbers.*F.Sum\(r\)"),
    (lambda: np.mean(TWO), "np.mean takes numbers"),
    (lambda: np.dot([1, 2], TWO), "np.dot takes numbers"),
    (lambda: LOSS + (F.Trace(M) <= 1), r"part of the objective.*constraints=\["),
    (lambda: (M >> 0) + LOSS, "part of the objective"),
    (lambda: 2 * (F.Trace(M) <= 1), "cannot be weighted"),
    (lambda: F.Problem(TASKS, M, LOSS + F.Trace(M) <= 1), r"`a \+ b <= 1` means"),
    (lambda: 1 <= F.Trace(M) <= 2, "cannot be chained.*List each part"),
    (lambda: I << M << 2 * I, "cannot be chained"),
    (lambda: F.Trace(M) < 1, "strict"),
    (lambda: M <= I, "ordered with << and >>"),
    (lambda: M >> 1, r"Write 1 \* identity"),
    (lambda: F.Trace(M) <= F.Trace(M0), "Move a linear term across"),
    (lambda: F.Trace(M) + 1 <= 2, "got the number 1.*move it to the bound"),
    (lambda: F.SquaredNorm((M0 + M,)), "takes variables; got MatrixSum.*Frobenius"),
    (lambda: F.Problem(TASKS, M, LOSS, constraints=F.Trace(M) <= 1), "must be a list"),
    (lambda: model(F.Trace(M)), "needs a bound"),
    (lambda: model(M0 == I), "Equal matrices are one variable"),
]
OF_THE_WRONG_VALUE = [
    (lambda: F.sqdist([0, 1], [2, 3, 4]), "equal lengths; got 2 and 3"),
    (lambda: TWO - F.sqdist([0, 1, 2], [2, 3, 4]), "equal lengths.*got 2 and 3"),
    (lambda: TWO + np.ones(3), "the vector's length, 2"),
    (lambda: F.sqdist([0.5], [1]), "whole row numbers"),
    (lambda: model(objective=F.Sum(F.sqdist([0], [9]))), r"\[0, 9\] lies in no task"),
    (lambda: model(objective=F.Sum(F.sqdist([0], [99]))), "from 0 to 23.*99"),
    (lambda: F.PSD("C", row_groups=np.eye(2)[[0] * 24]), "group 1 has no member"),
    (lambda: model(metric=M0 + F.PSD("G", task_groups=[0, 1])), "one entry for each of 3 tasks"),
    (lambda: model(metric=M0 - M), "Add the constraint `M0 - M >> 0`"),
    (lambda: model(metric=M0 + 2 * D), r"Add the constraint `M0 \+ 2 \* D >> 0`"),
    (lambda: model(D >> -2 * I, metric=I + D), "must be PSD"),
    (lambda: model(M0 << M, metric=M0 - M), "must be PSD"),
    (lambda: model(metric=M0 - 1e-9 * M), "must be PSD"),
    (lambda: model(metric=M0 + 1e-10 * D), "must be PSD"),
    (lambda: model(metric=M0 + INDEFINITE), "must be positive semidefinite"),
    (lambda: model(D >> INDEFINITE, metric=D), "must be PSD"),
    (lambda: model(objective=F.Trace(M0, INDEFINITE)), "must be positive semidefinite"),
    (lambda: model().fix(M0=INDEFINITE), "must be a valid PSD value"),
    (lambda: model(F.Distances([[0, 9]]) <= 1), r"\[0, 9\] lies in no task.*'a' and to 'b'.*task="),
    (lambda: model(F.Distances([[0, 1]], task="z") <= 1), "task must be one of 'a', 'b', 'c'"),
    (lambda: model(F.Distances([[0, 0]]) <= 1), "two different rows"),
    (lambda: model(F.Distances([[0, 24]]) <= 1), "pairs must"),
    (lambda: model(F.Distances([[0, 1]]) <= [1, 2]), "one for each of 1 pairs"),
    (lambda: model(F.Distances([[0, 1], [0, 2]]) <= F.Weight([1, 2], "near")), "must be one number"),
    (lambda: model(F.Trace(M) <= [1, 2]), "one for each of 3 tasks"),
    (lambda: model(F.Trace(M) <= {"z": 1}), "must name the tasks"),
    (lambda: model(F.total(F.Trace(M)) <= [1, 2, 3]), "a sum over all tasks, must be one number"),
    (lambda: model(F.Trace(M) <= np.nan), "must be finite"),
    (lambda: model(M << np.eye(2)), r"must have shape \(3, 3\)"),
    (lambda: model(F.Trace(M0) <= 1).fix(M0=np.eye(3)), "must meet the constraint"),
    (lambda: model(F.Trace(I) <= 1), "given matrices must meet the constraint"),
    (lambda: I << 2 * I, "must hold a variable"),
    (lambda: -2 * LOSS, "at least 0.*not convex"),
    (lambda: F.Fusion(M0), "a matrix for each"),
    (lambda: F.LMNNLoss(shape="square"), "'squared'"),
    (lambda: F.PairLoss(width=2), "'hinge' has no width"),
]


@pytest.mark.parametrize(
    ("error", "mistake", "words"),
    [
        (error, *case)
        for error, cases in [
            (mc.NotConvexError, NOT_CONVEX),
            (TypeError, OF_THE_WRONG_KIND),
            (ValueError, OF_THE_WRONG_VALUE),
        ]
        for case in cases
    ],
)
def test_a_mistake_is_named(error, mistake, words):
    with pytest.raises(error, match=words):
        mistake()


@pytest.mark.parametrize(
    ("metric", "constraints"),
    [(M0 - M, [M0 >> 2 * M]), (I + D, [D >> -I / 2]), (M0 + D, [D >> -M, M << M0]), (M0 + M - M0, [])],
)
def test_a_metric_that_its_constraints_keep_psd_is_taken(metric, constraints):
    objective = F.PairLoss() + F.Frobenius(M0, I) + F.Frobenius(M) + F.Frobenius(D)
    result = solved(model(*constraints, metric=metric, objective=objective), tol=1e-4)
    assert np.linalg.eigvalsh(list(result.metrics.values())).min() > -1e-12


@pytest.mark.parametrize("factor", [TWO, S, M, F.Trace(M)], ids=["vector", "scalar", "matrix", "term"])
def test_a_series_on_the_left_acts_as_on_the_right(factor):
    numbers = pd.Series([1.0, 2.0])
    assert type(numbers * factor) is type(factor * numbers)
    assert (numbers * factor).latex() == (factor * numbers).latex()


def test_a_scalar_of_either_kind_is_fixed_at_a_plain_number():
    margin = F.NonNegative("margin")
    problem = model(objective=F.Sum(margin + S - TWO, "hinge") + F.Frobenius(M) + F.Frobenius(M0))
    fixed = problem.fix(margin=0.5, s=2.0).fixed
    assert (fixed["margin"].tolist(), fixed["s"].tolist()) == ([0.5], 2.0)


def test_itml_has_no_neighbours():
    assert F.itml(TASKS).neighbours is None


@pytest.mark.parametrize("loss", [F.SoftplusLoss, F.ContrastiveLoss])
def test_every_convex_loss_is_solved(loss):
    assert mc.solve(F.Problem(TASKS, M, loss() + F.Frobenius(M))).status == "optimal"
