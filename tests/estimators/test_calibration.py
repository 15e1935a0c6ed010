"""Calibrated probabilities against the rates that generated the data."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml_convex as mc
from mtml_convex._compare.baselines import Euclidean
from mtml_convex._report import scoring
from mtml_convex._storage import dumps, loads
from tests.estimators.support import clouds


def draw(rates, rows, seed, gap=1.0):
    """`rates` has a line for each task, with each class's rate."""
    rng = np.random.default_rng(seed)
    task = np.arange(rows) % len(rates)
    y = (rng.random((rows, 1)) > np.cumsum(rates, axis=1)[task]).sum(axis=1)
    return clouds(y, seed=seed, gap=gap), y, task


@pytest.mark.parametrize("arguments", [{}, {"class_weight": "balanced"}, {"class_weight": {1: 9}, "vote": "soft"}])
@pytest.mark.parametrize("in_folds", [False, True])
def test_each_tasks_rates_are_recovered(arguments, in_folds):
    rates = np.array([[0.85, 0.1, 0.05], [0.3, 0.2, 0.5]])
    model = Euclidean(**arguments).fit(*draw(rates, 900, 0))
    X, y, task = draw(rates, 2000, 2)
    predicted = model.predict(X, task)
    model = loads(dumps(model)).calibrate_probabilities(*() if in_folds else draw(rates, 900, 1))
    probabilities = loads(dumps(model)).predict_proba(X, task)
    assert np.array([probabilities[task == t].mean(axis=0) for t in (0, 1)]) == pytest.approx(rates, abs=0.05)
    assert log_loss(y, probabilities) < log_loss(y, rates[task])
    assert np.array_equal(model.predict(X, task), predicted)


@pytest.mark.parametrize("rates", [[[0.95, 0.05]], [[0.05] * 20]])
def test_useless_features_give_the_base_rates(rates):
    model = Euclidean().fit(*draw(rates, 400, 0, gap=0)).calibrate_probabilities(*draw(rates, 300, 1, gap=0))
    X, y, task = draw(rates, 2000, 2, gap=0)
    assert log_loss(y, model.predict_proba(X, task)) < log_loss(y, np.array(rates)[task]) + 0.02


def test_sample_weights_undo_a_balanced_sample():
    even = [[0.5, 0.5]]
    true = [[0.9, 0.1]]
    X, y, _ = draw(even, 800, 1)
    weights = np.where(y, 0.1, 0.9)
    models = [
        Euclidean().fit(*draw(even, 300, 0)).calibrate_probabilities(X, y, sample_weight=1e6 * weights),
        Euclidean().fit(X, y).calibrate_probabilities(sample_weight=weights),
        Euclidean(class_weight="balanced").fit(X, y, sample_weight=weights).calibrate_probabilities(),
    ]
    for model in models:
        assert model.predict_proba(draw(true, 1000, 2)[0])[:, 1].mean() == pytest.approx(0.1, abs=0.03)
    with pytest.raises(ValueError, match="holds its own weights"):
        models[0].calibrate_probabilities(mc.Tasks.from_arrays(X, y), sample_weight=weights)


def test_a_rule_without_errors_is_not_certain():
    model = Euclidean().fit(*draw([[0.5, 0.5]], 60, 0, gap=50)).calibrate_probabilities()
    assert model.predict_proba(draw([[0.5, 0.5]], 9, 1, gap=50)[0]).max(axis=1) == pytest.approx(0.98, abs=0.015)


class Direction(TransformerMixin, BaseEstimator):
    """A user's projection, whose signature does not tell whether it uses the labels."""

    def __init__(self, supervised=True):
        self.supervised = supervised

    def fit(self, X, y=None):
        X = np.asarray(X)
        self.direction_ = X[np.asarray(y) == 1].mean(axis=0) if self.supervised else X.mean(axis=0)
        return self

    def transform(self, X):
        return np.asarray(X) @ self.direction_[:, None]


def noise(rows, seed):
    return np.random.default_rng(seed).normal(size=(rows, 40)), np.arange(rows) % 2


@pytest.mark.parametrize(
    "preprocessor",
    [LinearDiscriminantAnalysis(), make_pipeline(SelectKBest(k=3), StandardScaler()), Direction()],
)
def test_no_folds_are_drawn_after_a_supervised_preprocessor(preprocessor):
    model = Euclidean(preprocessor=preprocessor).fit(*noise(60, 0))
    with pytest.raises(ValueError, match="Pass X and y"):
        model.calibrate_probabilities()
    with pytest.raises(ValueError, match="permutation_importance"):
        model.importances()
    with pytest.raises(ValueError, match="learnt from the labels"):
        mc.AutoMetric(preprocessor=preprocessor).fit(*noise(60, 0))
    assert "learnt from the labels" in scoring.of_fit(model, model.result_, 3).remark
    X, y = noise(400, 2)
    assert log_loss(y, model.calibrate_probabilities(*noise(400, 1)).predict_proba(X)) < np.log(2) + 0.03


@pytest.mark.parametrize("preprocessor", [make_pipeline(StandardScaler(), PCA(3)), Direction(supervised=False)])
def test_an_unsupervised_preprocessor_is_calibrated_in_folds(preprocessor):
    model = Euclidean(preprocessor=preprocessor).fit(*noise(200, 0)).calibrate_probabilities()
    X, y = noise(400, 2)
    assert log_loss(y, model.predict_proba(X)) < np.log(2) + 0.03
