"""`compare` on data whose right answer is known by construction."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

import mtml_convex as mc
from mtml_convex._compare.estimates import RECORD, estimate
from mtml_convex._compare.folds import Folds
from mtml_convex._compare.paths import default_path
from mtml_convex._estimators import METHODS
from mtml_convex.model_selection import StratifiedTaskKFold
from tests.estimators.support import as_seen, for_methods, small
from tests.support import base_data

TASKS = mc.Tasks.from_arrays(*base_data())


def related(rows=48, tasks=3, seed=0):
    """Tasks whose four classes show in two quiet columns, among eight loud ones."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows * tasks) % 4
    task = np.arange(rows * tasks) // rows
    X = rng.standard_normal((len(y), 10))
    X[:, :2] = 0.25 * X[:, :2] + np.column_stack([y % 2, y // 2])
    return X, y, task


def with_intruder(fault):
    X, y, task = related(tasks=5)
    rng = np.random.default_rng(1)
    bad = task >= 3
    if fault == "labels":
        y[bad] = rng.permutation(y[bad])
    else:
        X[bad] = 1.5 * X[bad][:, ::-1]
    return X, y, np.minimum(task, 3)


@pytest.mark.parametrize("fault", ["labels", "features"])
def test_a_harmful_task_is_named_and_has_no_influence_on_the_model(fault):
    X, y, task = with_intruder(fault)
    method = ("mt-lmnn", {"gamma": [100.0], "tol": [1e-2]})
    compared = mc.compare(mc.Tasks.from_arrays(X, y, task), method, preprocessor=StandardScaler(), suspects=2)
    assert compared.harmful == (3,)
    assert compared.tasks["sharing"][3] == "set apart"
    assert "Harmful to the others: 3" in str(compared)
    clean = task < 3
    without = mc.MTLMNN(gamma=100.0, tol=1e-2, preprocessor=StandardScaler()).fit(X[clean], y[clean], task[clean])
    assert np.array_equal(compared.model.transform(X[clean], task[clean]), without.transform(X[clean], task[clean]))
    assert compared.model.score(X[~clean], y[~clean], task=3) > 0.4


def test_sharing_helps_small_related_tasks_and_none_is_named():
    compared = mc.compare(mc.Tasks.from_arrays(*related(rows=24, tasks=6)))
    assert compared.harmful == ()
    assert len(compared.suspects) == 3
    assert compared.methods["method"].unique().tolist() == ["Euclidean", "per task", "one shared metric", "mt-lmnn"]
    assert "helped" in set(compared.tasks["sharing"]) <= {"helped", "unclear"}
    assert compared.model.result_.status == "optimal"
    best = compared.methods[compared.methods["method"] == "mt-lmnn"].nsmallest(1, "error").iloc[0]
    assert best["settings"].items() <= compared.model.get_params().items()
    assert best["error"] == pytest.approx(compared.tasks["error"].mean())


def test_forced_sharing_is_seen_to_hurt():
    X, y, task = with_intruder("features")
    compared = mc.compare(mc.Tasks.from_arrays(X, y, task), ("tmtl", {"mu": [0.0], "ridge": [100.0]}), suspects=0)
    assert "hurt" in set(compared.tasks["sharing"]) <= {"hurt", "unclear"}
    assert "clearly worse than the baseline" in compared.notes[0]


def test_the_errors_are_those_of_scikit_learns_cross_validation():
    X, y, task = base_data()
    model = mc.TMTL(task_column=5, preprocessor=StandardScaler())
    folds = StratifiedTaskKFold(3, task_column=5)
    wrong = cross_val_predict(model, np.column_stack([X, task]), y, cv=folds) != y
    compared = mc.compare(TASKS, (mc.TMTL(preprocessor=StandardScaler()), {}), suspects=0)
    assert compared.tasks["error"].tolist() == pytest.approx([wrong[task == 0].mean(), wrong[task == 1].mean()])
    binomial = np.sqrt(wrong.mean() * (1 - wrong.mean()) / 60)
    assert compared.methods["standard_error"].iloc[-1] == pytest.approx(binomial, rel=0.05)


def test_standard_errors_match_the_spread_of_repeats():
    rng = np.random.default_rng(0)

    def records(values, first=0):
        made = np.zeros(len(values), RECORD)
        made["subject"] = first + np.arange(len(values))
        made["accuracy"] = values
        return made

    draws = [{"a": records(rng.normal(0, 1, 20)), "b": records(rng.normal(5, 3, 80), 20)} for _ in range(500)]
    means, errors = np.transpose([estimate(draw, "ab", "accuracy") for draw in draws])
    assert errors.mean() == pytest.approx(means.std(), rel=0.1)
    assert estimate({"a": records(draws[0]["a"]["accuracy"] + 1)}, "a", "accuracy", draws[0]) == pytest.approx((1, 0))


def test_a_path_is_warm_started_while_only_weights_change(monkeypatch):
    from mtml_convex._estimators import learner

    calls = []

    def solve(self, problem, **solving):
        if problem.name == "mt_lmnn":
            calls.append(solving.get("warm_start") is not None)
        return original(self, problem, **solving)

    original = learner.Learner._solve
    monkeypatch.setattr(learner.Learner, "_solve", solve)
    grid = [{"k": [2], "gamma": [10.0, 1.0]}, {"k": [1], "gamma": [1.0]}]
    mc.compare(TASKS, ("mt-lmnn", grid), cv=2, suspects=0, refit=False)
    assert calls == [False, True, False] * 2


@for_methods()
@pytest.mark.filterwarnings("ignore::mtml_convex.formulations.errors.ConvergenceWarning")
def test_every_method_runs_its_path_and_can_set_a_task_apart(method):
    path = default_path(method, small(method), TASKS)
    (trials,) = Folds(TASKS, 2, 0, {}, None).run([path], [0])
    assert len(trials) == len(METHODS[method]._path)
    model = path.at(0).fit(TASKS.select([0]))
    model.add_apart(TASKS.select([1]))
    X, y, task = base_data()
    assert model.score(X, y, task=task) > 0.5
    assert np.isfinite(as_seen(model, X, task)).all()


def test_a_row_is_held_out_of_all_its_label_columns_at_once():
    X, y, task = base_data()
    tasks = mc.Tasks.from_label_columns(X, {"a": y, "b": np.where(y == 0, None, task)})
    train, test, _ = Folds(tasks, 3, 0, {}, None).splits(tasks.names)[0]
    assert len(test.X) == 20
    assert not np.isin(test.X, train.X).any()


def test_tiny_and_unlabelled_tasks_and_markup_in_names():
    X, y, task = base_data()
    names = np.array(["<b>", "plain"], dtype=object)[task]
    names[0] = "lone"
    names[1:3] = "blank"
    with pytest.warns(mc.DataWarning):
        compared = mc.compare(mc.Tasks.from_arrays(X, np.where(names == "blank", None, y), names), "tmtl", cv=2)
    assert compared.tasks.set_index("task")["error"].isna().to_dict() == {
        "<b>": False, "blank": True, "lone": True, "plain": False,
    }  # fmt: skip
    assert "<b>" not in compared._repr_html_()
    assert "&lt;b&gt;" in compared._repr_html_()


def test_fits_that_stop_early_are_counted():
    assert "fits stopped short" in mc.compare(TASKS, "tmtl", cv=2, suspects=0, time_limit=0).notes[-1]


def test_a_dask_cluster_runs_the_fits_and_gives_the_same_answer():
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    settings = {"n_workers": 1, "threads_per_worker": 2, "processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(dashboard_address=None, scheduler_port=0, **settings) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        remote = mc.compare(TASKS, "tmtl", cv=2, suspects=1, n_jobs=2)
        assert cluster.workers[0].state.executed_count > 0
    local = mc.compare(TASKS, "tmtl", cv=2, suspects=1)
    for table in ("methods", "tasks", "suspects"):
        pd.testing.assert_frame_equal(getattr(remote, table), getattr(local, table))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tasks": np.eye(3)}, "must be a Tasks"),
        ({"tasks": mc.Tasks.from_pairs(np.eye(3), [[0, 1]], [1])}, "needs class labels"),
        ({"methods": "lmn"}, "one of 'mt-lmnn'"),
        ({"methods": []}, "at least one"),
        ({"methods": [StandardScaler()]}, "name or an estimator"),
        ({"methods": ("tml", {"gamma": [1]})}, "gamma"),
        ({"cv": 1}, "cv must be"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mc.compare(**{"tasks": TASKS} | arguments)
