"""Weights and subjects reach every method that takes rows."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics import accuracy_score, average_precision_score, roc_auc_score
from sklearn.model_selection import GridSearchCV

import mtml_convex as mc
from mtml_convex._compare.baselines import Euclidean
from mtml_convex.model_selection import scorer
from tests.estimators.support import caught, clouds, for_methods, small

Y = np.arange(36) % 3
TASK = np.arange(36) // 18
X = clouds(Y, gap=1.5)
NEW = clouds(Y, seed=1, gap=1.5)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, 36)


def test_a_copy_added_with_its_weights_and_subjects_finds_its_tasks_metric():
    subjects = np.arange(36) % 6 + 6 * TASK
    last = TASK == 1
    model = mc.MTLMNN(tol=1e-7).fit(X, Y, TASK, groups=subjects, sample_weight=WEIGHTS)
    given = {"groups": subjects[last], "sample_weight": WEIGHTS[last]}
    for name in ("", *given):
        model.add_task(X[last], Y[last], f"without {name}", **{key: given[key] for key in given if key != name})
        assert np.allclose(model.metrics_[f"without {name}"], model.metrics_[1], atol=5e-3) == (not name)
    with pytest.raises(ValueError, match="n_neighbors holds for the whole model"):
        model.add_task(X, Y, "other", n_neighbors=1)


@for_methods("online-smdm", "cp-mtml")
def test_a_stream_keeps_its_weights(method):
    model = small(method).partial_fit(X, Y, sample_weight=WEIGHTS).partial_fit(NEW, Y, sample_weight=2 * WEIGHTS)
    assert model.result_.problem.tasks[0].weights == pytest.approx(np.r_[WEIGHTS, 2 * WEIGHTS])


def test_a_stream_remembers_the_subjects_of_fit():
    model = small("online-smdm").fit(X, Y, groups=np.arange(36) // 2).partial_fit(NEW[:3], Y[:3])
    assert model.result_.problem.tasks.groups.tolist() == [*(np.arange(36) // 2), 18, 19, 20]


def test_score_takes_what_fit_takes():
    model = Euclidean().fit(X, Y, TASK)
    expected = accuracy_score(Y, model.predict(NEW, TASK), sample_weight=WEIGHTS)
    assert model.score(NEW, Y, TASK, sample_weight=WEIGHTS) == pytest.approx(expected)


def test_weighted_scores_agree_with_scikit_learn():
    model = Euclidean().fit(X, Y)
    first, second = np.triu_indices(36, 1)
    others = [np.arange(36) != row for row in range(36)]
    distances = [np.linalg.norm(NEW[rest] - NEW[row], axis=1) for row, rest in enumerate(others)]
    matches = [Y[rest] == Y[row] for row, rest in enumerate(others)]
    queries = list(zip(matches, distances, strict=True))
    expected = {
        "accuracy": accuracy_score(Y, model.predict(NEW), sample_weight=WEIGHTS),
        "roc_auc": roc_auc_score(Y[first] == Y[second], -pdist(NEW), sample_weight=WEIGHTS[first] * WEIGHTS[second]),
        "mean_average_precision": np.average([average_precision_score(m, -d) for m, d in queries], weights=WEIGHTS),
        "one_call": np.average([match[distance.argmin()] for match, distance in queries], weights=WEIGHTS),
    }
    assert {name: scorer(name)(model, NEW, Y, sample_weight=WEIGHTS) for name in expected} == pytest.approx(expected)


def test_a_search_with_several_scorers_and_weights():
    scoring = {"ours": scorer("accuracy"), "search": scorer("mean_average_precision")}
    search = GridSearchCV(Euclidean(), {"n_components": [1, 4]}, scoring=scoring | {"plain": "accuracy"}, cv=2)
    results = search.set_params(refit=False, error_score="raise").fit(X, Y, sample_weight=WEIGHTS).cv_results_
    assert results["mean_test_ours"] == pytest.approx(results["mean_test_plain"])
    assert len(set(results["mean_test_search"])) == 2


def test_class_weight_may_name_an_absent_class():
    with caught() as messages:
        model = Euclidean(class_weight={0: 1, 1: 2, 2: 1, 7: 5}).fit(X, Y)
    assert not messages
    assert np.array_equal(model.result_.problem.tasks[0].weights, np.where(Y == 1, 2, 1))
    with pytest.warns(mc.DataWarning, match="names '2', which no row has"):
        Euclidean(class_weight={1: 2, "2": 5}).fit(X, Y)
