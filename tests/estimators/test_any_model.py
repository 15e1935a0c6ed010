"""`MetricLearner` takes the whole language: named rows, groups of tasks and of rows, coefficients and scalars."""

import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_score

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.estimators.support import caught, clouds
from tests.support import swept
from validation.literature_models import OPTIMA, models

Y = np.arange(54) % 3
TASK = np.arange(54) // 18
X = clouds(Y, 3, gap=2.0)
NEW = clouds(Y[:18], 3, seed=1, gap=2.0)
TRUTH = Y[:18]
STEP = NEW[0] - NEW[1]


def from_the_literature(tasks, name):
    y, task = np.empty((2, len(tasks.X)), dtype=int)
    for position, one in enumerate(tasks):
        y[one.rows] = np.array(one.labels.classes)[one.labels.codes]
        task[one.rows] = position
    return next(model for model in models(tasks.X, y, task) if model.__name__ == name)()


def squared(model, name):
    return model.pair_distance(NEW[:1], NEW[1:2], name)[0] ** 2


@pytest.mark.filterwarnings("ignore:Too few rows")
@pytest.mark.parametrize("name", swept(OPTIMA, ["quadruplets", "metric_for_each_class"]))
def test_a_model_from_the_literature_is_fitted_validated_grown_and_saved(name, tmp_path):
    model = mc.MetricLearner(from_the_literature, name=name, tol=1e-2, task_column=-1)
    table = np.column_stack([X, TASK])
    assert (
        cross_val_score(
            model, table, Y, cv=StratifiedKFold(2, shuffle=True, random_state=0), error_score="raise"
        ).mean()
        > 0.55
    )
    model.set_params(task_column=None).fit(X, Y, TASK)
    point = model.result_.problem.point(model.result_.variables)
    for index in range(3):
        expected = point.distances(index).block(np.arange(18), np.arange(18))
        neighbour_distances = model.kneighbors(X[index == TASK], 4, task=index)[0]
        assert neighbour_distances**2 == pytest.approx(np.sort(expected)[:, :4], abs=1e-7)
    assert model.add_task(NEW, TRUTH, "new").score(X, Y, "new") > 0.55
    assert model.task_names_ == (0, 1, 2, "new")
    mc.save(model.set_params(recipe=None), tmp_path / "model.mtml")
    loaded = mc.load(tmp_path / "model.mtml")
    for task in (1, "new"):
        assert np.array_equal(loaded.kneighbors(X, task=task), model.kneighbors(X, task=task))
    with pytest.raises(TypeError, match="recipe must be a function"):
        loaded.add_task(NEW, TRUTH, "next")
    assert loaded.set_params(recipe=from_the_literature).get_params()["name"] == name


def tree(tasks, ridge=2.0):
    M0 = F.PSD("M0")
    M = F.PSD("M", per_task=True)
    G = F.PSD("G", task_groups={0: "east", 1: "east", 2: "west"})
    penalties = F.Frobenius(M0, F.identity) + ridge * F.Frobenius(M) + 0.1 * F.Frobenius(G)
    return F.Problem(tasks, M0 + G + M, F.LMNNLoss(2) + penalties, constraints=[F.Trace(G) <= [5.0, 6.0]])


def drift(tasks):
    first = F.PSD("first")
    last = F.PSD("last")
    time = np.array([0.0, 0.25, 1.0])
    return F.Problem(tasks, (1 - time) * first + time * last, F.MCMLLoss() + F.Frobenius(first) + F.Frobenius(last))


def test_an_added_task_solves_its_own_problem_beside_its_groups_matrix():
    model = mc.MetricLearner(tree, tol=1e-7).fit(X, Y, TASK).add_task(NEW, TRUTH, "new", task_group="west", ridge=5.0)
    values = model.result_.variables
    M = F.PSD("M")
    alone = F.Problem(
        mc.Tasks.from_arrays(NEW, TRUTH),
        F.Constant(values["M0"] + values["G"][1]) + M,
        F.LMNNLoss(2) + 5.0 * F.Frobenius(M),
    )
    assert model.metrics_["new"] == pytest.approx(mc.solve(alone, tol=1e-7).metrics[0], abs=1e-3)
    assert squared(model, "new") == pytest.approx(STEP @ model.metrics_["new"] @ STEP)


def test_a_task_of_no_named_group_takes_the_mean_over_the_tasks():
    model = mc.MetricLearner(tree, tol=1e-2, unseen_task="shared").fit(X, Y, TASK)
    values = model.result_.variables
    common = values["M0"] + values["M"].mean(axis=0)
    assert squared(model, "unseen") == pytest.approx(STEP @ (common + values["G"][[0, 0, 1]].mean(axis=0)) @ STEP)
    with caught():
        model.add_task(NEW[:3], TRUTH[:3], "tiny", task_group={"G": "west"})
    assert model.metrics_["tiny"] == pytest.approx(common + values["G"][1])


def test_tasks_that_differ_by_their_groups_alone_do_not_share_a_root():
    def recipe(tasks):
        G = F.PSD("G", task_groups=[0, 0, 1])
        return F.Problem(tasks, G, F.MCMLLoss() + F.Frobenius(G))

    model = mc.MetricLearner(recipe).fit(X, Y, TASK)
    expected = [STEP @ matrix @ STEP for matrix in model.result_.variables["G"][[0, 0, 1]]]
    assert [squared(model, name) for name in range(3)] == pytest.approx(expected)


def test_coefficients_place_a_new_task_and_default_to_their_mean():
    model = mc.MetricLearner(drift, unseen_task="shared").fit(X, Y, TASK)
    first, last = (model.result_.variables[name] for name in ("first", "last"))
    model.add_task(NEW, TRUTH, "later", coefficients={"first": 0.4, "last": 0.6})
    assert model.metrics_["later"] == pytest.approx(0.4 * first + 0.6 * last)
    assert squared(model, "unseen") == pytest.approx(STEP @ (7 * first + 5 * last) @ STEP / 12)


@pytest.mark.parametrize(
    ("recipe", "placement", "message"),
    [
        (tree, {"task_group": "Esat"}, "one of 'east', 'west'"),
        (tree, {"task_group": {"H": "east"}}, "may name 'G'"),
        (tree, {"coefficients": {"M0": 1}}, "does not apply"),
        (drift, {"task_group": "east"}, "no groups of tasks"),
        (drift, {"coefficients": {"frist": 1}}, "may name .*'first'"),
        (drift, {"coefficients": {"first": -9, "last": 0}}, "positive semidefinite"),
    ],
)
def test_a_wrong_placement_is_refused_and_adds_nothing(recipe, placement, message):
    model = mc.MetricLearner(recipe, tol=1e-1).fit(X, Y, TASK)
    with pytest.raises(ValueError, match=message):
        model.add_task(NEW, TRUTH, "new", **placement)
    assert model.task_names_ == (0, 1, 2)


def test_rows_that_are_written_into_a_recipe_are_not_taken_for_those_of_another_table():
    def recipe(tasks):
        M0 = F.PSD("M0")
        M = F.PSD("M", per_task=True)
        loss = F.Sum(1 + F.sqdist([0, 1], [3, 4]) - F.sqdist([0, 1], [1, 2]), "hinge")
        return F.Problem(tasks, M0 + M, loss + F.Frobenius(M0, F.identity) + F.Frobenius(M))

    model = mc.MetricLearner(recipe, tol=1e-1).fit(X, Y, TASK)
    for attempt in (lambda: model.add_task(NEW, TRUTH, "new"), model.calibrate_probabilities):
        with pytest.raises(mc.UnsupportedError, match="names rows of the fitted table"):
            attempt()
