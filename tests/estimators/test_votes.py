"""Votes, weights, calibration, importances and plain matrices, which every estimator has."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, OneHotEncoder, StandardScaler

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._compare.baselines import Euclidean
from mtml_convex._report import scoring
from tests.estimators.support import as_seen, base_frame, for_methods, small, stops_early
from tests.support import base_data

X, Y, TASK = base_data()
NEW = np.vstack([base_data(seed)[0] for seed in range(1, 6)]), np.tile(Y, 5), np.tile(TASK, 5)


def test_votes_agree_with_scikit_learn():
    by_distance = KNeighborsClassifier(5, weights="distance").fit(X, Y)
    ours = Euclidean(vote="distance", n_neighbors=5).fit(X, Y)
    for rows in (NEW[0], X):
        assert ours.predict_proba(rows) == pytest.approx(by_distance.predict_proba(rows), abs=1e-8)
    assert np.array_equal(Euclidean(vote="mean").fit(X, Y).predict(NEW[0]), NearestCentroid().fit(X, Y).predict(NEW[0]))
    pooled = KNeighborsClassifier(3).fit(X, Y).predict_proba(NEW[0])
    assert Euclidean(borrow=1.0).fit(X, Y, TASK).predict_proba(NEW[0], 0) == pytest.approx(pooled, abs=1e-8)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(0.01, 2), st.integers(0, 100))
def test_the_soft_vote_is_its_formula(borrow, seed):
    weights = np.random.default_rng(seed).uniform(0.5, 2, 60)
    in_task = TASK == 0
    means = np.array([np.average(X[in_task & (c == Y)], 0, weights[in_task & (c == Y)]) for c in range(3)])
    width = 0.3 * np.average(((X - means[Y]) ** 2).sum(axis=1)[in_task], weights=weights[in_task])
    kernel = np.exp(-cdist(NEW[0], X, "sqeuclidean") / width)
    say = weights * np.where(in_task, 1, borrow)
    sizes = np.bincount(Y[in_task], weights[in_task]) + weights[in_task].min()
    expected = sizes * np.column_stack([np.average(kernel[:, c == Y], 1, say[c == Y]) for c in range(3)])
    probabilities = (
        Euclidean(vote="soft", borrow=borrow).fit(X, Y, TASK, sample_weight=weights).predict_proba(NEW[0], 0)
    )
    assert probabilities == pytest.approx(expected / expected.sum(axis=1, keepdims=True))


@stops_early
@for_methods(quick=["mt-lmnn", "hmml", "tmtl"])
def test_weights_reach_the_metric_and_folds_can_be_refitted(method):
    plain = small(method).fit(X, Y, TASK)
    by_class = small(method, class_weight={1: 9}).fit(X, Y, TASK)
    by_row = small(method).fit(X, Y, TASK, sample_weight=np.where(Y == 1, 9, 1))
    assert as_seen(by_row, X, TASK) == pytest.approx(as_seen(by_class, X, TASK))
    assert as_seen(by_row, X, TASK) != pytest.approx(as_seen(plain, X, TASK))
    predicted = plain.predict(NEW[0], NEW[2])
    assert np.array_equal(plain.calibrate_probabilities(cv=2).predict(NEW[0], NEW[2]), predicted)
    assert plain.predict_proba(NEW[0], NEW[2]).sum(axis=1) == pytest.approx(1)


def test_balanced_classes_and_rows_of_no_weight():
    rare = (Y == 0) | (np.arange(60) % 4 == 0)
    model = Euclidean(class_weight="balanced").fit(X[rare], Y[rare])
    assert np.bincount(Y[rare], model.result_.problem.tasks[0].weights) == pytest.approx([10, 10, 10])
    hidden = Euclidean().fit(X, Y, sample_weight=rare)
    assert np.array_equal(hidden.predict(NEW[0]), Euclidean().fit(X[rare], Y[rare]).predict(NEW[0]))


def test_calibration_replaces_thirds_by_honest_probabilities():
    model = mc.TMTL().fit(X, Y, TASK)
    thirds = log_loss(NEW[1], model.predict_proba(NEW[0], NEW[2]))
    for rows in ((), base_data(9)):
        shares = model.calibrate_probabilities(*rows).predict_proba(NEW[0], NEW[2])
        assert log_loss(NEW[1], shares) < min(thirds / 2, 0.8)
        assert shares.max(axis=1).mean() == pytest.approx(np.mean(shares.argmax(axis=1) == NEW[1]), abs=0.1)


def test_a_loud_useless_feature_is_not_important():
    loud = np.column_stack([X, 3 * np.random.default_rng(5).normal(size=60)])
    assert mc.TMTL(vote="mean").fit(loud, Y, TASK).feature_importances_[0] > 0.7
    M = F.PSD("M")
    problem = F.Problem(mc.Tasks.from_arrays(loud, Y), M, F.MCMLLoss() + F.Frobenius(M), constraints=[F.Trace(M) <= 1])
    assert scoring.importances(mc.solve(problem, tol=1e-2), 2).argmax() == 0
    assert scoring.ThisProblem(problem=problem).fit(loud, Y).metrics_[0].trace() <= 1 + 1e-9


def test_showing_a_model_refits_nothing(monkeypatch):
    model = mc.TMTL().fit(X, Y, TASK)
    monkeypatch.setattr(mc.TMTL, "_solve", lambda *_: pytest.fail("refitted"))
    assert "TMTL" in model._repr_html_()


def test_a_projector_is_the_transform_in_plain_arrays(tmp_path):
    frame, y = base_frame()
    frame["a"] += 1e4
    steps = make_pipeline(StandardScaler(), PCA(4))
    model = mc.TMTL(task_column="site", preprocessor=steps, n_components=2).fit(frame, y)
    np.savez(tmp_path / "p.npz", **model.projector("south"))
    stored = np.load(tmp_path / "p.npz")
    rows = frame.drop(columns="site")
    assert (stored["matrix"].shape, len(model.get_feature_names_out())) == ((5, 2), 2)
    expected = model.transform(frame, "south")
    assert rows.to_numpy() @ stored["matrix"] + stored["offset"] == pytest.approx(expected, abs=1e-7)
    assert model.preprocessor_.transform(rows) @ model.components_["south"].T == pytest.approx(expected)
    root = model.set_params(n_components=None).components_["south"]
    assert root.T @ root == pytest.approx(model.metrics_["south"])
    with pytest.raises(mc.UnsupportedError, match="not linear"):
        mc.TMTL(preprocessor=Normalizer()).fit(X, Y).projector()


def test_a_model_of_mixed_columns_is_saved_but_no_function(tmp_path):
    frame, y = base_frame()
    frame = frame.assign(colour=np.array(["red", "blue", None])[np.arange(60) % 3], b=frame["b"].where(frame["c"] > -1))
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), frame.columns[:2]),
        (OneHotEncoder(drop="first"), ["colour"]),
        remainder="passthrough",
    )
    model = mc.TMTL(task_column="site", preprocessor=columns).fit(frame, y)
    mc.save(model, tmp_path / "m.mtml")
    assert np.array_equal(mc.load(tmp_path / "m.mtml").transform(frame), model.transform(frame))
    with pytest.raises(mc.UnsupportedError, match="no code"):
        mc.save(mc.TMTL(preprocessor=FunctionTransformer(np.tanh)), tmp_path / "m.mtml")


def test_a_task_with_no_labels_takes_the_shared_metric_and_everyones_rows():
    model = mc.TMTL(unseen_task="shared").fit(X, Y, TASK)
    expected = model.predict_proba(NEW[0], "unseen")
    with pytest.warns(mc.DataWarning, match="no label"):
        model.add_task(X[:5], [None] * 5, "blank")
    assert model.predict_proba(NEW[0], "blank") == pytest.approx(expected)


def test_similar_pairs_alone_teach_which_direction_does_not_matter():
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.normal(size=(30, 2)), 3, axis=0) + rng.normal(size=(90, 2)) * [0.05, 2]
    tasks = mc.Tasks.from_pairs(rows, [(i, i + 1) for i in range(90) if i % 3 < 2])
    assert np.array_equal(np.equal(*(tasks[0].pairs // 3).T), tasks[0].similar)
    metric = mc.TMTL().fit(tasks).metrics_[0]
    assert metric[0, 0] > 10 * metric[1, 1]
    with pytest.raises(ValueError, match="join all"):
        mc.Tasks.from_pairs(rows, [(0, 1), (1, 2)])


@pytest.mark.parametrize(
    "arguments", [{"vote": "max"}, {"borrow": -1}, {"class_weight": {7: 1}}, {"class_weight": 2}, {"n_components": 9}]
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must"):
        mc.TMTL(**arguments).fit_transform(pd.DataFrame(X), Y)
