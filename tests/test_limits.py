"""What must happen in the limit, and what must not matter."""

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.support import KNOWN_CASES, base_data, known_problem, swept

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning", "ignore::mtml_convex.ConvergenceWarning")

X, y, _ = base_data()
X = X[:, :4]
task = np.arange(60) % 3
M = F.PSD("M")
HUGE = 1e7
#: Each method under a huge coupling, and the objective of one shared metric that it must approach.
SHARED = {
    "mt_lmnn": ({"k": 2, "gamma0": 1, "gamma": HUGE}, F.LMNNLoss(2) + F.Frobenius(M, F.identity)),
    "common_metric": ({"k": 2, "gamma0": 1, "gamma": HUGE}, F.LMNNLoss(2) + F.Frobenius(F.identity, M)),
    "gpmtml": ({"k": 2, "gamma0": 1, "gamma": HUGE}, F.LMNNLoss(2) + F.VonNeumann(F.identity, M)),
    "mtmcml": ({"coupling": HUGE, "ridge": 0.5}, F.MCMLLoss() + 3 * 0.5 * F.Frobenius(M)),
    "online_smdm": ({"ridge": HUGE, "gamma": 0.01, "margin": 0.5}, F.PairLoss(0.5) + 3 * 0.01 * F.Frobenius(M)),
}


@pytest.mark.parametrize("method", swept(SHARED, quick=["mt_lmnn", "mtmcml", "online_smdm"]))
def test_a_huge_coupling_gives_one_shared_metric(method):
    tasks = mc.Tasks.from_arrays(X, y, task)
    arguments, objective = SHARED[method]
    result = mc.solve(getattr(F, method)(tasks, **arguments), tol=1e-6)
    shared = mc.solve(F.Problem(tasks, M, objective), "clarabel", tol=1e-7)
    assert result.objective == pytest.approx(shared.objective, rel=1e-4)
    for metric in result.metrics.values():
        assert np.linalg.norm(metric - result.metrics[0]) <= 1e-3 * np.linalg.norm(metric)
        assert np.linalg.norm(metric - shared.variables["M"]) <= 2e-2 * np.linalg.norm(metric)


@pytest.mark.parametrize(
    "method", ["mt_lmnn", "common_metric", "gpmtml", "m2sl", "tml", "mtmcml", "online_smdm", "mt_scml", "hmml"]
)
def test_the_order_of_rows_and_tasks_changes_nothing(method):
    rng = np.random.default_rng(1)
    hidden = (np.arange(60) % 4 == 0) & (method == "online_smdm")
    extra = {"mt_scml": {"basis": rng.standard_normal((8, 4))}, "hmml": {"tree": {"low": [0, 1], "high": [2]}}}
    results = []
    for rows, order in [(np.arange(60), [0, 1, 2]), (rng.permutation(60), [2, 0, 1])]:
        tasks = mc.Tasks.from_arrays(X[rows], y[rows], task[rows], views=[2, 2], unlabelled=hidden[rows])
        results.append(mc.solve(getattr(F, method)(tasks.select(order), **extra.get(method, {})), tol=1e-7))
    first, second = results
    assert second.objective == pytest.approx(first.objective, rel=1e-6)
    for name, metric in first.metrics.items():
        assert np.linalg.norm(second.metrics[name] - metric) <= 5e-3 * np.linalg.norm(metric)


def test_the_online_solver_approaches_the_batch_optimum():
    case = next(case for case in KNOWN_CASES if case["method"] == "online_smdm")
    objectives = [mc.solve(known_problem(case), "online", tol=0, max_iter=n).objective for n in (1, 10, 100)]
    excess = np.array(objectives) / case["optimum"] - 1
    assert (excess > 0).all()
    assert (excess[1:] < excess[:-1] / np.sqrt(10)).all()  # at least the 1/√n of stochastic subgradient steps
