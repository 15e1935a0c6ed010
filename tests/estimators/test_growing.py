"""Models that grow: `add_task` and `partial_fit`."""

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.estimators.support import as_seen, base_frame, for_methods, small, stops_early
from tests.support import base_data

pytestmark = [stops_early, pytest.mark.filterwarnings("ignore::mtml_convex.formulations.errors.DataWarning")]

X, y, task = base_data(0)
Z, truth, _ = base_data(1)
online = for_methods("online-smdm", "cp-mtml")


@for_methods(but=("hmml",))
def test_a_new_task_is_learnt_and_no_other_changes(method):
    model = small(method).fit(X, y, task)
    before = as_seen(model, X, task)
    model.add_task(Z, truth + 10, "new")
    assert np.array_equal(as_seen(model, X, task), before)
    assert model.task_names_ == (0, 1, "new")
    assert model.classes_.tolist() == [0, 1, 2, 10, 11, 12]
    assert model.score(X, y + 10, task="new") > 0.45
    for name, variable in model.added_[0].problem.variables.items():
        if not variable.per_task and name != "Omega":
            assert np.array_equal(model.added_[0].variables[name], model.result_.variables[name])


@for_methods("mt-lmnn", "common-metric", "gpmtml", "m2sl", "online-smdm", "tmtl")
def test_adding_a_copy_of_a_fitted_task_finds_that_tasks_metric(method):
    """At the joint optimum each task-specific part is already the best for the shared one."""
    model = small(method, tol=1e-7).fit(X, y, task).add_task(X[task == 1], y[task == 1], "copy")
    assert model.metrics_["copy"] == pytest.approx(model.metrics_[1], abs=0.01 * np.abs(model.metrics_[1]).max())


def test_mtmcml_adds_a_task_as_the_joint_problem_would():
    model = small("mtmcml", tol=1e-6, coupling=2.0, ridge=1.0).fit(X, y, task).add_task(Z, truth, 2)
    joint = F.mtmcml(mc.Tasks.from_arrays(np.vstack([X, Z]), [*y, *truth], [*task, *[2] * 60]), 2.0, 1.0)
    added = model.added_[0]
    old = model.result_.variables["M"]

    def excess(new):
        return joint.objective({"M": np.concatenate([old, new])}) - added.problem.objective({"M": new})

    assert excess(added.variables["M"]) == pytest.approx(excess(np.eye(5)[None]))


def test_add_task_refuses_what_it_cannot_do():
    model = small("mt-lmnn", gamma=[1.0, 2.0]).fit(X, y, task)
    with pytest.raises(ValueError, match="already has the task 1"):
        model.add_task(Z, truth, 1)
    with pytest.raises(ValueError, match="gamma must be one number"):
        model.add_task(Z, truth, "new")
    assert "new" in model.add_task(Z, truth, "new", gamma=5.0).metrics_
    with pytest.raises(mc.UnsupportedError, match="Fit it again"):
        small("hmml").fit(X, y, task).add_task(Z, truth, "new")


@online
def test_a_stream_learns_which_column_matters(method):
    rng = np.random.default_rng(0)

    def draw(rows):
        labels, site = rng.integers(2, size=(2, rows))
        return np.column_stack([labels + rng.normal(0, 0.2, rows), rng.normal(0, 1, (rows, 4))]), labels, site

    model = small(method)
    for _ in range(10):
        model.partial_fit(*draw(40))
    assert len(model.result_.problem.tasks.X) == 400
    for metric in model.metrics_.values():
        assert metric[0, 0] > 5 * np.diag(metric)[1:].max()
    rows, labels, site = draw(200)
    assert model.score(rows, labels, task=site) > 0.95


@online
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_a_chunk_may_be_one_row_of_a_new_task_and_class(method, start):
    frame, _ = base_frame()
    model = getattr(small(method, task_column="site", preprocessor=StandardScaler()), start)(frame, y)
    row = frame[:1].assign(site="east")
    model.partial_fit(row, [-1]).partial_fit(frame[1:2], [7])
    assert model.task_names_ == ("north", "south", "east")
    assert model.classes_.tolist() == [-1, 0, 1, 2, 7]
    assert model.predict(row).tolist() == [-1]
    assert model.set_params(n_neighbors=1).predict(frame[2:]).tolist() == y[2:].tolist()
    assert model.result_.gap is None
    with pytest.raises(ValueError, match="needs a task"):
        model.partial_fit(frame.drop(columns="site"), y)
    assert not hasattr(model.fit(frame, y), "stream_")


@online
def test_a_stream_of_pairs(method):
    pairs = np.random.default_rng(0).permutation(np.column_stack(np.triu_indices(60, 1)))
    model = small(method)
    for chunk in np.split(pairs, 3):
        model.partial_fit(mc.Tasks.from_pairs(X, chunk, y[chunk[:, 0]] == y[chunk[:, 1]]))
    assert len(model.result_.problem.tasks[0].pairs) == len(pairs)
    spread = np.diag(model.metrics_[0]) * X.var(axis=0)
    assert spread[0] > 2 * spread[1:].max()
    with pytest.raises(ValueError, match="go on as it began"):
        model.partial_fit(X, y)


def test_the_stream_comes_near_the_batch_optimum():
    order = np.random.default_rng(0).permutation(60)
    model = mc.OnlineSMDM()
    for rows in np.split(order, 3):
        model.partial_fit(X[rows], y[rows], task[rows])
    problem = model.result_.problem
    assert problem.objective(model.result_.variables) < 1.1 * mc.solve(problem).objective
