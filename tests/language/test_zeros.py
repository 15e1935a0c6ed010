"""The zeros and ties that a norm makes are exact, and are those that a plain interior-point solve approaches."""

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.known_models import chosen_features
from tests.language.support import M0, RIDGES, SOLVERS, I, M, model, solved
from tests.support import swept

LOSS = F.LMNNLoss(1, shape="squared")


def _lengths(array, axis):
    return np.sqrt(np.square(array).sum(axis=axis))


def _gaps(shared, specific):
    return _lengths(specific - np.roll(specific, 1, axis=0), (1, 2))


#: Each model, and the sizes that it should partly set to zero.
CASES = {
    "entries": (model(objective=LOSS + RIDGES + 10 * F.L1(M)), lambda shared, specific: specific),
    "entries of a sum": (
        model(objective=LOSS + RIDGES + 15 * F.L1(M0 + M, off_diagonal=True)),
        lambda shared, specific: shared + specific,
    ),
    "features": (chosen_features(), lambda shared, specific: _lengths(specific, (0, 2))),
    "tasks": (
        model(objective=LOSS + RIDGES + 23 * F.TaskSparsity(M)),
        lambda shared, specific: _lengths(specific, (1, 2)),
    ),
    "ties": (model(objective=LOSS + RIDGES + 22 * F.Fusion(M)), _gaps),
    "under a limit": (model(F.total(F.L1(M)) <= 0.2, objective=LOSS + RIDGES), lambda shared, specific: specific),
    "beside an order": (
        model(M0 >> 0.05 * I, objective=LOSS + RIDGES + 23 * F.TaskSparsity(M)),
        lambda shared, specific: _lengths(specific, (1, 2)),
    ),
}


def _plainly_solved(problem):
    plain = mc.to_cvxpy(problem)
    plain.solve("CLARABEL")
    values = {name: variable.value for name, variable in plain.var_dict.items()}
    return values.get("M0"), np.array([values[f"M[{t}]"] for t in range(3)])


@pytest.mark.parametrize("name", swept(CASES, ["entries", "tasks", "ties"]))
def test_zeros_and_ties_are_exact(name):
    problem, sizes = CASES[name]
    vanishes = np.abs(sizes(*_plainly_solved(problem))) < 1e-5
    assert 0 < vanishes.sum() < vanishes.size
    for solver in SOLVERS:
        learnt = solved(problem, solver).variables
        np.testing.assert_array_equal(sizes(learnt.get("M0"), learnt["M"]) == 0, vanishes, err_msg=solver)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_nuclear_norm_lowers_the_rank_to_rounding(solver):
    learnt = solved(model(objective=LOSS + RIDGES + 24 * F.NuclearNorm(M)), solver).variables["M"]
    values = np.linalg.svd(learnt.reshape(3, -1), compute_uv=False)
    assert values[0] > 0.01
    assert values[-1] < 1e-14 * values[0]
    assert not solved(model(objective=LOSS + RIDGES + 40 * F.NuclearNorm(M)), solver).variables["M"].any()
