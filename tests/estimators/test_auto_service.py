"""The automatic model in service: updates, interruptions, and very many tasks."""

import os
import signal
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import mtml_convex as mc
from mtml_convex._auto import candidates, chooser, metrics
from mtml_convex._cli import main
from tests.estimators.test_compare import related

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")

NEW = related(rows=100, tasks=3, seed=1)


@pytest.fixture(scope="module")
def fitted():
    return mc.AutoMetric(families=["diagonal", "convex"], cv=2).fit(*related(rows=12, tasks=2))


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def write(path, X, y, task):
    pd.DataFrame(X).add_prefix("f").assign(y=y, site=task).to_csv(path, index=False)
    return path


def test_new_rows_and_tasks_go_in_with_no_search(fitted, monkeypatch, tmp_path):
    monkeypatch.setattr(chooser.Chooser, "choose", None)
    model = deepcopy(fitted)
    X, y, task = related(rows=40, tasks=3, seed=2)
    old = task < 2
    model.partial_fit(X[old], y[old], task[old])
    assert [len(one.rows) for one in model.result_.problem.tasks] == [52, 52]
    assert model.score(NEW[0], NEW[1], 0) > fitted.score(NEW[0], NEW[1], 0)
    assert "held-out figures are from before" in model.explain()
    before = model.predict_proba(NEW[0], 0)
    for half in np.split(np.flatnonzero(~old), 2):
        model.partial_fit(X[half], y[half], "third")
    assert np.array_equal(model.predict_proba(NEW[0], 0), before)
    assert [len(one.problem.tasks.X) for one in model.added_] == [40]
    assert model.score(NEW[0], NEW[1], "third") > 0.85
    assert mc.verify(model, tol=1e-3).ok
    mc.report(model, tmp_path / "page.html", cv=2)
    assert f"<td>{100 * model.choice_.error:.1f}</td>" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_an_added_tasks_convex_fits_are_kept():
    model = mc.AutoMetric(families="convex", cv=2).fit(*related(rows=12, tasks=2))
    model.add_task(NEW[0][:12], NEW[1][:12], "new")
    assert [(fit.status, fit.problem.tasks.names) for fit in model.added_fits_] == [("optimal", ("new",))] * len(
        model.fits_
    )


def test_an_update_that_fails_leaves_the_model_whole(fitted, monkeypatch):
    model = deepcopy(fitted)
    monkeypatch.setattr(candidates, "fit_convex", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.partial_fit(*NEW)
    assert np.array_equal(model.predict_proba(NEW[0], 0), fitted.predict_proba(NEW[0], 0))
    assert len(model.fits_) == len(fitted.fits_)


def test_the_command_line_updates_and_predicts_beside_the_references(tmp_path):
    X, y, task = related(rows=24, tasks=3)
    first = (task < 2) & (y < 3)
    model = tmp_path / "m.mtml"
    table = [
        write(tmp_path / "a.csv", X[first], y[first], task[first]),
        "--label",
        "y",
        "--task",
        "site",
        "--out",
        model,
    ]
    said = run("fit", *table, "--method", "auto", "--set", "families=covariance", "--score", "balanced_accuracy").stdout
    assert "balanced accuracy" in " ".join(said.split())
    assert "keep their relative sizes" not in said
    more = write(tmp_path / "b.csv", X[~first], y[~first], task[~first])
    assert "New tasks: 2.\nNew classes: 3." in run("update", model, more, "--out", model).stderr
    assert mc.load(model).classes_.tolist() == [0, 1, 2, 3]
    said = run("predict", model, write(tmp_path / "new.csv", *NEW)).stderr
    assert ["majority", "class", "25.0", "25.0"] in [line.split() for line in said.splitlines()]
    assert "logistic regression" in said.split("Recall in % by class")[1]

    assert "needs --method auto" in run("fit", *table, "--score", "roc_auc").stderr
    run("fit", *table, "--method", "tmtl")
    assert "takes only new tasks" in run("update", model, more, "--out", model).stderr
    run("update", model, write(tmp_path / "c.csv", X[task == 2], y[task == 2], 2), "--out", model)
    assert mc.load(model).task_names_ == (0, 1, 2)


def test_new_rows_need_subjects_if_the_old_ones_had_them(tmp_path):
    X, y, _ = related(rows=48, tasks=1)
    table = write(tmp_path / "a.csv", X, y, np.arange(48) // 4)
    model = tmp_path / "m.mtml"
    run(
        "fit",
        table,
        "--label",
        "y",
        "--group",
        "site",
        "--method",
        "auto",
        "--set",
        "families=euclidean",
        "--out",
        model,
    )
    assert "Pass --group" in run("update", model, table, "--out", model).stderr
    assert run("update", model, table, "--group", "site", "--out", model).exit_code == 0
    assert len(set(mc.load(model).result_.problem.tasks.groups)) == 24


@pytest.mark.parametrize("call", [1, 3])
def test_ctrl_c_keeps_the_best_model_so_far(call, tmp_path, monkeypatch):
    fit_convex = candidates.fit_convex
    calls = []

    def interrupted(*arguments, **settings):
        calls.append(1)
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGINT)
        return fit_convex(*arguments, **settings)

    monkeypatch.setattr(candidates, "fit_convex", interrupted)
    table = write(tmp_path / "a.csv", *related(rows=24, tasks=3))
    out = tmp_path / "a.mtml"
    outcome = run("fit", table, "--label", "y", "--task", "site", "--method", "auto", "--set", "cv=2", "--out", out)
    assert outcome.exit_code == 130
    assert "was interrupted" in mc.load(out).explain()
    assert mc.load(out).score(*NEW) > 0.7


def test_past_the_memory_for_a_matrix_each_the_tasks_share_one(monkeypatch):
    monkeypatch.setattr(metrics, "MOST_ENTRIES", 500)
    model = mc.AutoMetric(cv=2, vote="mean").fit(*related(rows=12, tasks=6))
    assert model.result_.variables["M"].shape == (10, 10)
    assert "they all share one" in model.explain()
    assert model.add_task(NEW[0][:8], NEW[1][:8], "new").score(NEW[0], NEW[1], "new") > 0.85
