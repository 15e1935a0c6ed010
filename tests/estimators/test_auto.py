"""The automatic model, on data whose right answer is known by construction."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.metrics import log_loss
from sklearn.utils import estimator_checks

import mtml_convex as mc
from mtml_convex._cli import main
from tests.estimators.support import WEIGHTS_ARE_NOT_REPEATS
from tests.estimators.test_compare import related
from tests.support import base_data

CLOSED = {"families": ["euclidean", "covariance"]}
NEW = related(rows=200, tasks=4, seed=1)


@pytest.fixture(scope="module")
def model():
    return mc.AutoMetric().fit(*related(rows=12, tasks=4))


def test_small_related_tasks_gain_by_sharing_and_the_fits_are_certified(model):
    X, y, task = NEW
    assert (
        model.score(X, y, task=task)
        > 0.8
        > mc.AutoMetric(families="euclidean", borrow=0).fit(*related(rows=12, tasks=4)).score(X, y, task=task)
    )
    assert "Sharing helped" in model.explain()
    fit, *_ = mc.AutoMetric(families="convex").fit(*base_data()).fits_
    assert mc.verify(fit.problem, fit, tol=1e-3).verdict == "optimal"


def test_it_is_as_sure_as_it_is_right():
    fitted_model = mc.AutoMetric(**CLOSED).fit(*related(rows=80, tasks=4))
    X, y, task = NEW
    assert fitted_model.predict_proba(X, task).max(axis=1).mean() == pytest.approx(
        fitted_model.score(X, y, task=task), abs=0.04
    )


def test_labels_that_mean_the_opposite_are_not_borrowed():
    X, y, task = related(rows=40, tasks=2)
    fitted_model = mc.AutoMetric(**CLOSED).fit(X, np.where(task, 3 - y, y), task)
    assert sum(vote.share for vote in fitted_model.choice_.votes if vote.borrow == 1) == 0


def test_units_offsets_and_dead_columns_change_nothing():
    X, y, task = base_data()
    odd = np.column_stack([X * [1e-3, 1e5, 1, 1, 1] + 1e3, np.full(60, 7.0), 0.3 + 1e-17 * X[:, 0]])
    fitted_model = mc.AutoMetric(**CLOSED).fit(odd, y, task)
    other = mc.AutoMetric(**CLOSED).fit(odd[:, :5] * [1, 1, 100, 1, 1], y, task)
    assert fitted_model.choice_.scaling.standardised
    assert np.mean(fitted_model.predict(odd, task) == other.predict(odd[:, :5] * [1, 1, 100, 1, 1], task)) > 0.9
    assert not fitted_model.components_[0][:, 5:].any()


def test_with_groups_it_knows_that_coin_tosses_cannot_be_learnt():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(40), 5)
    X = rng.normal(size=(40, 6))[subject] + 0.05 * rng.normal(size=(200, 6))
    y = rng.integers(0, 2, 40)[subject]
    leaky, honest = (mc.AutoMetric(**CLOSED).fit(X, y, groups=groups) for groups in (None, subject))
    assert leaky.choice_.error < 0.05 < 0.25 < honest.choice_.error
    strangers = rng.normal(size=(500, 6))
    coins = rng.integers(0, 2, 500)
    assert log_loss(coins, honest.predict_proba(strangers)) < 0.8 < log_loss(coins, leaky.predict_proba(strangers))


def test_the_matrices_are_on_the_users_features_and_survive_a_file(model, tmp_path):
    X = NEW[0][:5]
    squared = [(a - b) @ model.metrics_[1] @ (a - b) for place, a in enumerate(X) for b in X[place + 1 :]]
    assert pdist(model.transform(X, 1), "sqeuclidean") == pytest.approx(squared)
    mc.save(model, tmp_path / "auto.mtml")
    loaded = mc.load(tmp_path / "auto.mtml")
    assert np.array_equal(loaded.predict_proba(X, 1), model.predict_proba(X, 1))
    assert loaded.explain() == model.explain()


@pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
@pytest.mark.parametrize("rows", [4, 12])
def test_a_task_is_added_from_one_or_three_rows_a_class(model, rows, tmp_path):
    mc.save(model, tmp_path / "auto.mtml")
    X, y, task = NEW
    grown = mc.load(tmp_path / "auto.mtml").add_task(X[:rows], y[:rows], "new")
    assert grown.score(X[rows:], y[rows:], task="new") > 0.7
    assert np.array_equal(grown.transform(X, task), model.transform(X, task))


@pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
def test_awkward_tasks_and_wide_sparse_rows():
    X, y, task = related(rows=16, tasks=3)
    labels = np.where(task == 2, None, np.where(task == 1, 0, y))
    fitted_model = mc.AutoMetric().fit(X, labels, task)
    assert set(fitted_model.predict(X, 1)) == {0}
    assert set(fitted_model.predict(NEW[0], 2)) == {0, 1, 2, 3}
    assert "these are defaults" in mc.AutoMetric().fit(X[:4], y[:4]).explain()
    wide = sparse.hstack([sparse.csr_array(X[:, :2]), sparse.eye_array(48, 400) / 10])
    assert mc.AutoMetric(**CLOSED).fit(wide, y).score(wide, y) > 0.8
    both = mc.AutoMetric(**CLOSED).fit(X, {"a": y % 2, "b": y // 2})
    assert np.mean(both.predict(NEW[0]) == np.column_stack([NEW[1] % 2, NEW[1] // 2])) > 0.85


def test_with_no_time_it_warns_and_still_predicts():
    with pytest.warns(mc.ConvergenceWarning, match="Raise time_limit"):
        fitted_model = mc.AutoMetric(time_limit=0).fit(*base_data())
    assert (fitted_model.fits_, fitted_model.score(*base_data()[:2], task=base_data()[2]) > 0.6) == ([], True)


@pytest.mark.parametrize(
    "arguments", [{"families": []}, {"families": ["lda"]}, {"vote": "majority"}, {"cv": 1}, {"time_limit": -1}]
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        mc.AutoMetric(**arguments).fit(*base_data())


def test_the_command_line_fits_predicts_and_reports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, task = base_data()
    pd.DataFrame(X, columns=list("abcde")).assign(y=y, site=task).to_csv("t.csv", index=False)
    table = ["t.csv", "--label", "y", "--task", "site", "--method", "auto", "--set", "families=covariance"]
    fitted = CliRunner().invoke(main, ["fit", *table, "--json", "--out", "m.mtml"])
    assert any(line.startswith("Sharing") for line in json.loads(fitted.stdout)["choice"])
    assert len(CliRunner().invoke(main, ["predict", "m.mtml", "t.csv"]).stdout.splitlines()) == 61
    assert CliRunner().invoke(main, ["report", "m.mtml", "--folds", "2"]).exit_code == 0
    assert "A row is classified by" in (tmp_path / "m.html").read_text(encoding="utf-8")
    assert "no one problem" in CliRunner().invoke(main, ["export", *table, "--out", "p.cbf"]).stderr


@pytest.mark.sweep
def test_scikit_learns_checks_pass():
    with warnings.catch_warnings(action="ignore"):
        outcomes = estimator_checks.check_estimator(mc.AutoMetric(**CLOSED), on_fail=None, on_skip=None)
    assert {one["check_name"] for one in outcomes if one["status"] == "failed"} == WEIGHTS_ARE_NOT_REPEATS
