"""`MetricLearner`, the estimator of any recipe."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.estimators.support import CANNOT_HOLD
from tests.support import base_data

X, Y, TASK = base_data()
TABLE = np.c_[TASK, X]


def budgeted(tasks, budget, lambda_=1.0, *, score=2):
    M0 = F.PSD("M0")
    M = F.PSD("M", per_task=True)
    objective = F.LMNNLoss(score) + lambda_ * F.Frobenius(M) + F.Frobenius(M0, F.identity)
    return F.Problem(tasks, M0 + M, objective, constraints=[F.Trace(M0) <= budget])


@pytest.mark.parametrize(
    ("recipe", "dedicated", "arguments"),
    [
        (F.mt_lmnn, mc.MTLMNN, {"gamma": 3.0}),
        (F.mtmcml, mc.MTMCML, {"sample": 200, "random_state": 4}),
        (F.m2sl, mc.M2SL, {"kernel": "rbf", "components": 4}),
        (F.mtmlcs, mc.MTMLCS, {"rank": 2}),
    ],
)
def test_it_learns_what_the_methods_own_estimator_does(recipe, dedicated, arguments):
    general = mc.MetricLearner(recipe, tol=1e-2, **arguments).fit(X, Y, TASK)
    assert np.allclose(general.transform(X, TASK), dedicated(tol=1e-2, **arguments).fit(X, Y, TASK).transform(X, TASK))


def test_the_recipes_arguments_are_searched_whatever_their_names():
    pipeline = make_pipeline(mc.MetricLearner(budgeted, task_column=0, tol=1e-2))
    grid = {"metriclearner__budget": [0.05], "metriclearner__lambda_": [5.0, 7.0], "metriclearner__score": [1]}
    best = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(TABLE, Y).best_estimator_[-1]
    assert np.trace(best.result_.variables["M0"]) <= 0.05 * (1 + 1e-9)
    assert best.result_.problem.terms["frobenius"].weights(best.result_.problem.tasks)[0] == best.lambda_ > 1
    assert sum(map(len, best.result_.problem.neighbours.values())) == len(X)


def test_a_clone_is_independent_and_its_recipe_can_be_swapped():
    model = mc.MetricLearner(F.mt_lmnn, k=2, tol=1e-2)
    twin = clone(model)
    twin.gamma = 4.0
    assert (model.gamma, twin.get_params()["gamma"]) == (100.0, 4.0)
    assert clone(model).set_params(recipe=F.mt_scml, beta=0.5).make_problem(X, Y, TASK).weights == {"beta": 0.5}


def test_it_is_pickled_but_not_saved(tmp_path):
    model = mc.MetricLearner(budgeted, budget=1.0, tol=1e-2).fit(X, Y, TASK).add_task(X[::2], Y[::2], "new")
    copy = pickle.loads(pickle.dumps(model))
    assert copy.budget == 1.0
    assert np.array_equal(copy.transform(X, "new"), model.transform(X, "new"))
    assert np.array_equal(model.added_[0].variables["M0"], model.result_.variables["M0"])
    with pytest.raises(mc.UnsupportedError, match="a function cannot be saved"):
        mc.save(model, tmp_path / "model.mtml")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("recipe", "arguments", "error", "message"),
    [
        (F.mt_lmnn, {"gama": 1}, ValueError, "no argument 'gama'; it has 'k'"),
        ("mt_lmnn", {}, TypeError, "must be a function from tasks"),
        (lambda tasks: None, {}, TypeError, "must return a Problem"),
        (F.hmml, {}, mc.UnsupportedError, "Use the estimator HMML"),
        (lambda tasks: F.mt_lmnn(mc.Tasks.from_arrays(2 * tasks.X, Y)), {}, ValueError, "preprocessor="),
        (budgeted, {}, TypeError, "budget"),
        (budgeted, {"budget": -1}, ValueError, "'infeasible'. The constraint"),
    ],
)
@pytest.mark.filterwarnings("ignore::mtml_convex.formulations.errors.ConvergenceWarning")
def test_a_mistake_is_named(recipe, arguments, error, message):
    with pytest.raises(error, match=message):
        mc.MetricLearner(recipe, **arguments).fit(X, Y, TASK)


def test_add_task_is_refused_where_it_would_share_nothing():
    with pytest.raises(mc.UnsupportedError, match="this recipe has none"):
        mc.MetricLearner(F.mtmcml, tol=1e-2).fit(X, Y, TASK).add_task(X, Y, "new")


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass():
    outcomes = estimator_checks.check_estimator(mc.MetricLearner(F.tmtl), on_fail=None, on_skip=None)
    assert len(outcomes) >= 55
    failed = {one["check_name"]: one["exception"] for one in outcomes if one["status"] == "failed"}
    assert failed.keys() <= CANNOT_HOLD, failed
