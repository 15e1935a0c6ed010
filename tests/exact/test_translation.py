import tracemalloc
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.terms.distances import SimilarDistances
from mtml_convex.solvers.exact.size import estimate
from mtml_convex.solvers.exact.translation import translate
from tests.support import base_data

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
M0 = F.PSD("M0")
M = F.PSD("M", per_task=True)


def small(seed=0, **extra):
    X, y, task = base_data(seed)
    rows = np.arange(60) % 20 < 6
    return mc.Tasks.from_arrays(X[rows, :3], y[rows], task[rows], **extra)


def cameras():
    X, y, _ = base_data()
    return mc.Tasks.from_camera_pairs(X[::3, :3], y[::3], np.arange(20) % 3)


PROBLEMS = {
    "weights per task": lambda: F.mt_lmnn(small(), 2, gamma=[0.0, 3.0], push=0.5),
    "a task's loss off": lambda: F.Problem(small(), M0 + M, [0, 2] * F.LMNNLoss(2) + F.Frobenius(M, M0)),
    "no push": lambda: F.lmnn(small(), 2, push=0.0, ridge=1.0),
    "shared": lambda: F.lmnn(small(), 2, shared=True),
    "fixed part": lambda: F.mt_lmnn(small(), 2).fix(M0=np.diag([1.0, 0, 2])),
    "fixed Omega": lambda: F.tml(small()).fix(Omega=[[0.7, 0.2], [0.2, 0.3]]),
    "free Omega": lambda: F.tml(small(), sample=20),
    "views, any p": lambda: F.m2sl(small(views=[2, 1]), gamma=[1, 3], p=2.345),
    "fixed view weights": lambda: F.m2sl(small(views=[2, 1])).fix(b0=[1.0, 2.0]),
    "cameras": lambda: F.mtmcml(cameras()),
    "basis plus prior": lambda: F.Problem(
        small(),
        F.BasisMetric(W := F.NonNegative("W", size=4), np.arange(12.0).reshape(4, 3) / 9) + F.identity,
        F.TripletLoss(2, 3) + F.GroupSparsity(W),
    ),
    "free threshold": lambda: F.Problem(small(), M, F.PairLoss(1.0, F.Free("b", per_task=True)) + F.Trace(M)),
    "entropy of a sum": lambda: F.Problem(small(), M0 + M, F.VonNeumann(M0 + M, np.diag([1.0, 2, 3]))),
    "itml": lambda: F.itml(small(), [0.5, 0.0], prior=np.diag([1.0, 2, 3])),
    "sparse_ml": lambda: F.sparse_ml(small(), 2, 3, [0.1, 0.2]),
    "rml": lambda: F.rml(small(), 2, 3, 0.3),
    "separation": lambda: F.Problem(small(), M, F.Separation() + SimilarDistances()),
}


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@settings(max_examples=2, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6))
def test_at_any_point_the_model_has_the_declared_value(name, seed):
    problem = PROBLEMS[name]()
    rng = np.random.default_rng(seed)
    translation = translate(problem)
    values = {}
    pins = []
    for key in problem.free.keys() - problem.auxiliary.keys():
        variable = problem.free[key]
        raw = rng.normal(size=variable.shape(problem.tasks))
        value = raw @ raw.mT + np.eye(3) if isinstance(variable, F.PSD) else raw
        values[key] = variable.project(value, problem.tasks) / 2
        items = zip(translation.variables[key], values[key], strict=True) if variable.per_task else None
        pins += [item == pinned for item, pinned in items or [(translation.variables[key], values[key])]]
    pinned = cp.Problem(translation.cvxpy.objective, translation.cvxpy.constraints + pins)
    assert pinned.solve(cp.CLARABEL) == pytest.approx(problem.objective(values), rel=1e-5)


def test_variables_are_named_and_cones_are_true():
    model = mc.to_cvxpy(F.mt_lmnn(small(), 2))
    assert {"M0", "M[0]", "M[1]", "loss[0].distances"} <= set(model.var_dict)
    assert sum(isinstance(constraint, cp.constraints.PSD) for constraint in model.constraints) == 3


def test_values_are_read_back_from_the_leaves_of_another_translation():
    problem = F.m2sl(small(views=[2, 1]))
    solved = translate(problem)
    solved.cvxpy.solve(cp.CLARABEL)
    values = translate(problem).values({name: leaf.value for name, leaf in solved.leaves.items()})
    assert problem.objective(values) == pytest.approx(solved.cvxpy.value, rel=1e-5)


def test_the_working_set_of_an_optimum_keeps_it_and_a_part_of_it_does_not():
    problem = F.mt_lmnn(small(), 2)
    result = mc.solve(problem, "clarabel", 1e-8)
    multipliers = result.multipliers["loss"]
    active = np.flatnonzero(multipliers.values > 1e-7)
    assert len(active) < len(multipliers.values)
    kept, half = (
        translate(
            problem,
            {"loss": mc.HingeMultipliers(multipliers.task[some], multipliers.rows[some], multipliers.values[some])},
        )
        for some in (active, active[::2])
    )
    assert kept.cvxpy.solve(cp.CLARABEL) == pytest.approx(result.objective, rel=1e-6)
    assert half.cvxpy.solve(cp.CLARABEL) < 0.99 * result.objective


def test_the_size_estimate_is_high_but_near():
    problem = F.mt_lmnn(mc.Tasks.from_arrays(*base_data()))
    true = mc.to_cvxpy(problem).get_problem_data(cp.CLARABEL)[0]["A"].nnz
    assert true <= estimate(problem).nonzeros <= 2 * true


@pytest.mark.parametrize("build", [F.mt_lmnn, F.tml, F.mtmcml])
@pytest.mark.parametrize("translate", [mc.to_cvxpy, lambda problem: mc.solve(problem, "clarabel")])
def test_a_huge_model_is_refused_before_it_is_allocated(build, translate):
    problem = build(mc.Tasks.from_arrays(np.random.default_rng(0).normal(size=(400, 200)), np.arange(400) % 4))
    tracemalloc.start()
    with pytest.raises(mc.TooLargeError, match=r"GB.*first-order"):
        translate(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_the_quadrature_says_so_and_stops_at_four_features():
    with pytest.warns(UserWarning, match="quadrature"):
        mc.to_cvxpy(F.gpmtml(small(), 2))
    with pytest.raises(mc.TooLargeError, match=r"up to 4 features; got 5.*qics"):
        mc.solve(F.gpmtml(mc.Tasks.from_arrays(*base_data())), "clarabel")


@dataclass(frozen=True, eq=False)
class Entrywise(F.Term):
    M: F.PSD
    floor = 0.0

    def value(self, point):
        return np.abs(point[self.M]).sum()

    def latex(self):
        return r"\|M\|_1"


def test_a_term_without_a_form_is_named():
    with pytest.raises(mc.UnsupportedError, match=r"'entrywise' \(Entrywise\).*cvxpy_form"):
        mc.to_cvxpy(F.Problem(small(), M, F.LMNNLoss(2) + Entrywise(M)))


def test_a_subclass_with_another_value_does_not_inherit_a_form():
    class Formed(Entrywise):
        pass

    class Doubled(Formed):
        def value(self, point):
            return 2 * super().value(point)

    mc.cvxpy_form(Formed)(lambda term, at: sum(cp.sum(cp.abs(matrix)) for matrix in at[term.M]))
    assert mc.to_cvxpy(F.Problem(small(), M, Formed(M))).is_dcp()
    with pytest.raises(mc.UnsupportedError, match=r"Doubled.*no CVXPY form"):
        mc.to_cvxpy(F.Problem(small(), M, Doubled(M)))


def test_a_term_of_the_users_own_is_solved_and_certified():
    class Soft(Entrywise):
        def prox(self, value, step):
            return np.sign(value) * np.maximum(np.abs(value) - step, 0)

    @mc.cvxpy_form(Soft)
    def _(term, at):
        return sum(cp.sum(cp.abs(matrix)) for matrix in at[term.M])

    problem = F.Problem(small(), M, F.LMNNLoss(2) + 3 * Soft(M) + F.Frobenius(M))
    result = mc.solve(problem, "clarabel", 1e-6)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(mc.to_cvxpy(problem).solve(cp.CLARABEL), rel=1e-6)


@pytest.mark.parametrize(
    ("form", "message"),
    [(lambda term, at: at[term.M][0], "one scalar"), (lambda term, at: -cp.norm1(at[term.M][0]), "DCP")],
)
def test_a_bad_form_is_explained(form, message):
    class Own(Entrywise):
        pass

    mc.cvxpy_form(Own)(form)
    with pytest.raises(mc.UnsupportedError, match=message):
        mc.to_cvxpy(F.Problem(small(), M, Own(M)))


def test_the_part_that_is_not_convex_is_named():
    class Bumpy(Entrywise):
        convex = False

    with pytest.raises(mc.NotConvexError, match="the term 'bumpy'"):
        mc.solve(F.Problem(small(), M, F.LMNNLoss(2) + Bumpy(M)), "scs")
