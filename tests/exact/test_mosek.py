"""All of the interface to MOSEK but its optimiser, which needs a licence.

A mock of `Task.optimize` reads the task through MOSEK's getters, solves it with Clarabel, and puts the answer back
with the signs that MOSEK's manual gives: c = Aᵀy + Fᵀẏ.
"""

import signal
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.solvers.exact import backends
from mtml_convex.solvers.exact.translation import Translation
from tests.support import known_cases, known_problem
from validation import outside_solvers as outside
from validation.round_trip import CASES, small_tasks

mosek = pytest.importorskip("mosek", reason="needs the mosek package, though no licence")
pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")

STATUSES = {
    "Solved": mosek.solsta.optimal,
    "PrimalInfeasible": mosek.solsta.prim_infeas_cer,
    "DualInfeasible": mosek.solsta.dual_infeas_cer,
}


def solved_by_clarabel(task):
    columns = task.getnumvar()
    linear = task.getnumcon()
    assert set(task.getvarboundslice(0, columns)[0]) == {mosek.boundkey.fr}
    assert task.getobjsense() == mosek.objsense.minimize
    keys, lower, _ = task.getconboundslice(0, linear)
    domains = [({mosek.boundkey.fx: "L=", mosek.boundkey.lo: "L+"}[key], 1, 1.0) for key in keys]
    domains += [outside.mosek_domain(task, task.getaccdomain(index)) for index in range(task.getnumacc())]
    constant = np.concatenate([np.negative(lower), task.getaccgvector()])
    rows, places, values = task.getatrip()
    conic_rows, conic_places, conic_values = task.getaccftrip()
    where = np.r_[rows, np.add(conic_rows, linear)].astype(int), np.r_[places, conic_places].astype(int)
    matrix = sparse.csr_array((np.r_[values, conic_values], where), shape=(len(constant), columns))
    return outside.solve_with_clarabel(np.array(task.getc()), matrix, constant, domains)


@pytest.fixture
def optimiser(monkeypatch):
    """`kinds` are the solutions that it leaves, `status` overrules Clarabel's, and `during` is called with the task."""
    mock = SimpleNamespace(kinds=[mosek.soltype.itr], status=None, during=lambda task: None, progress=None, calls=0)

    def optimize(task):
        mock.calls += 1
        mock.during(task)
        status, x, multipliers = solved_by_clarabel(task)
        mock.found = STATUSES.get(status, mosek.solsta.unknown) if mock.status is None else mock.status
        for kind in mock.kinds:
            task.putxx(kind, x)
            task.puty(kind, multipliers[: task.getnumcon()])
            start = task.getnumcon()
            for index in range(task.getnumacc()):
                task.putaccdoty(kind, index, multipliers[start : (start := start + task.getaccn(index))])
        return mosek.rescode.ok

    monkeypatch.setattr(mosek.Task, "optimize", optimize)
    monkeypatch.setattr(mosek.Task, "getsolsta", lambda task, kind: mock.found)
    monkeypatch.setattr(mosek.Task, "set_Progress", lambda task, callback: setattr(mock, "progress", callback))
    return mock


@known_cases
def test_the_known_optima_are_proven(case, optimiser):
    result = mc.solve(known_problem(case), "mosek", 1e-5)
    assert (result.status, bool(optimiser.calls)) == ("optimal", True)
    assert result.objective == pytest.approx(case["optimum"], rel=1e-5)


@pytest.mark.usefixtures("optimiser")
def test_every_cone_gives_the_multipliers_that_clarabel_does():
    X = cp.Variable((3, 3), symmetric=True)
    one = cp.Variable((1, 1), symmetric=True)
    x = cp.Variable(6)
    target = np.array([[1.0, 2, -1], [2, -1, 3], [-1, 3, 0.5]])
    constraints = [
        X >> 0,
        one >> 0.5,
        cp.trace(X) == 2,
        x[0] >= 0.7,
        cp.ExpCone(x[0], x[1], x[2]),
        cp.PowCone3D(x[3], x[4], x[5], 0.3),
    ]
    distance = cp.sum_squares(X - target) + cp.sum_squares(x - [0, 1, 0.5, 1, 2, 4])
    problem = cp.Problem(cp.Minimize(distance + one[0, 0]), constraints)

    def answer():
        duals = (np.ravel(constraint.dual_value) for constraint in constraints)
        return np.concatenate([X.value.ravel(), x.value, *duals])

    assert backends.BACKENDS["mosek"].run(Translation(problem, None), {}, {}, np.inf) == ("optimal", False)
    through_mosek = answer()
    problem.solve(cp.CLARABEL)
    assert all(np.abs(constraint.dual_value).max() > 0.1 for constraint in constraints)
    np.testing.assert_allclose(through_mosek, answer(), atol=2e-3)


def test_the_basic_solution_of_a_linear_program_is_read(optimiser):
    optimiser.kinds = [mosek.soltype.bas]
    optimiser.during = lambda task: task.getnumacc() and pytest.fail("the simplex method takes no conic constraint")
    options = {"mosek_params": {"MSK_IPAR_OPTIMIZER": "MSK_OPTIMIZER_DUAL_SIMPLEX"}}
    assert mc.solve(CASES["diagonal, linear"](), "mosek", 1e-6, solver_options=options).status == "optimal"


GAP = "MSK_DPAR_INTPNT_CO_TOL_REL_GAP"
TIME = "MSK_DPAR_OPTIMIZER_MAX_TIME"
MEMBERS = {GAP: mosek.dparam.intpnt_co_tol_rel_gap, TIME: mosek.dparam.optimizer_max_time}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {GAP: 1e-8}),
        ({"eps": 1e-4}, {GAP: 1e-4}),
        ({"eps": 1e-4, "mosek_params": {GAP: "1e-3", TIME: 7}}, {GAP: 1e-3, TIME: 7}),
        ({"mosek_params": {mosek.dparam.intpnt_co_tol_rel_gap: 1e-5}}, {GAP: 1e-5}),
    ],
)
def test_the_users_parameters_win_in_every_call(options, expected, optimiser):
    seen = []
    optimiser.during = lambda task: seen.append({name: task.getdouparam(MEMBERS[name]) for name in MEMBERS})
    W = F.PSD("W")
    limits = [F.Distances([[0, 2]]) >= 3, F.Distances([[0, 4]]) <= 0.01]  # which the identity does not meet
    problem = F.Problem(small_tasks(), W, F.TripletLoss(1, 1) + F.Frobenius(W), constraints=limits)
    assert mc.solve(problem, "mosek", 1e-3, time_limit=100, solver_options=options).status == "optimal"
    assert len(seen) > 1
    assert all(call.items() >= expected.items() and 0 < call[TIME] <= 100 for call in seen)


@pytest.mark.usefixtures("optimiser")
@pytest.mark.parametrize("options", [{"threads": 1}, {"mosek_params": {"MSK_IPAR_THREADS": 1}}])
def test_an_unknown_option_is_named(options):
    with pytest.raises(ValueError, match=r"(?i)threads'"):
        mc.solve(CASES["rdml"](), "mosek", solver_options=options)


def test_a_stop_without_a_solution_says_so(optimiser):
    optimiser.kinds = []
    with pytest.warns(mc.ConvergenceWarning):
        result = mc.solve(CASES["rdml"](), "mosek")
    assert (result.status, result.solver_status) == ("inaccurate", backends.STOPPED)
    assert "before it had a point" in " ".join(result.notes)


def test_the_point_of_a_stalled_solve_is_judged_by_the_certificate(optimiser):
    optimiser.status = mosek.solsta.unknown
    result = mc.solve(CASES["rdml"](), "mosek")
    assert (result.status, result.solver_status) == ("optimal", "optimal_inaccurate")


@pytest.mark.parametrize(("status", "claim"), [("prim_infeas_cer", "infeasible"), ("dual_infeas_cer", "unbounded")])
def test_a_false_certificate_is_not_believed(status, claim, optimiser):
    optimiser.status = getattr(mosek.solsta, status)
    with pytest.warns(mc.ConvergenceWarning):
        result = mc.solve(CASES["rdml"](), "mosek")
    assert result.status == "inaccurate"
    assert f"called the problem {claim}, which is false" in " ".join(result.notes)


@pytest.mark.usefixtures("optimiser")
def test_constraints_that_conflict_are_proven_to():
    W = F.PSD("W")
    problem = F.Problem(small_tasks(), W, F.TripletLoss(1, 1), constraints=[F.Trace(W) <= 1, W >> F.identity])
    with pytest.warns(mc.ConvergenceWarning, match="conflict"):
        assert mc.solve(problem, "mosek").status == "infeasible"


def test_ctrl_c_asks_mosek_to_stop_and_keeps_its_point(optimiser):
    def press(task):
        assert optimiser.progress(mosek.callbackcode.intpnt) == 0
        signal.raise_signal(signal.SIGINT)
        assert optimiser.progress(mosek.callbackcode.intpnt) == 1

    optimiser.during = press
    problem = CASES["rdml"]()
    with pytest.warns(mc.ConvergenceWarning):
        result = mc.solve(problem, "mosek", 1e-14)
    assert (result.status, optimiser.calls) == ("interrupted", 1)
    assert result.objective == pytest.approx(mc.solve(problem, "clarabel").objective, rel=1e-4)
