"""Whose rows classify a task's queries."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex._compare.baselines import Euclidean
from mtml_convex._estimators.sampling import stratified_sample
from mtml_convex._storage import dumps, loads
from tests.estimators.support import clouds, for_methods, small, stops_early

pytestmark = [stops_early, pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")]

Y = np.arange(36) % 3
TASK = np.arange(36) // 12
X = clouds(Y, gap=1.5)
QUERIES = clouds(np.arange(90) % 3, seed=1, gap=1.5)
#: Many rows whose labels contradict the fitted tasks'.
WRONG = clouds(np.arange(90) % 3, seed=2, gap=1.5), (np.arange(90) + 1) % 3


def fitted_on(label_sets, meaning=lambda task, label: label, rows=12, **arguments):
    task, y = np.array([(t, c) for t, labels in enumerate(label_sets) for c in labels for _ in range(rows)]).T
    return Euclidean(**{"borrow": 1.0} | arguments).fit(clouds(list(map(meaning, task, y)), 8, gap=6), y, task)


def reachable(model, task):
    return model.classes_[model.predict_proba(clouds(np.arange(80) % 8, 8, 1, gap=6), task).max(axis=0) > 0].tolist()


@for_methods(but=("hmml",), quick=["tmtl", "mt-lmnn"])
def test_an_added_task_changes_no_other_prediction(method):
    model = small(method, borrow=1.0, unseen_task="shared").fit(X, Y, TASK)
    model.add_task(X[:12], Y[:12], "earlier").add_task(X[:3], [None] * 3, "blank")
    others = [0, "earlier", "blank", "unseen"]
    before = [(model.predict_proba(QUERIES, name), model.kneighbors(QUERIES, task=name)[1]) for name in others]
    model.add_task(*WRONG, "new")
    for name, (shares, neighbours) in zip(others, before, strict=True):
        assert np.array_equal(model.predict_proba(QUERIES, name), shares)
        assert np.array_equal(model.kneighbors(QUERIES, task=name)[1], neighbours)


def test_a_models_only_task_stays_its_default_or_must_be_named():
    model = mc.TMTL(unseen_task="shared").fit(X, Y)
    before = model.transform(QUERIES)
    assert np.array_equal(model.add_task(*WRONG, "new").transform(QUERIES), before)
    with pytest.raises(ValueError, match="task must be one of 0, 'new'"):
        model.set_params(unseen_task="error").predict(QUERIES)


def test_a_new_class_takes_no_probability_from_a_calibrated_task():
    model = mc.TMTL(borrow=1.0, unseen_task="shared").fit(X, Y, TASK).calibrate_probabilities()
    before = [model.predict_proba(QUERIES, name) for name in (0, "unseen")]
    model.add_task(clouds(np.arange(40) % 4), np.arange(40) % 4, "new")
    for name, shares in zip((0, "unseen"), before, strict=True):
        assert model.predict_proba(QUERIES, name)[:, :3] == pytest.approx(shares, abs=1e-12)


@pytest.mark.parametrize("vote", ["majority", "soft"])
def test_a_task_set_apart_neither_lends_nor_borrows(vote):
    model = mc.TMTL(borrow=1.0, vote=vote, unseen_task="shared").fit(X, Y, TASK)
    before = [model.predict_proba(QUERIES, name) for name in (0, "unseen")]
    model.add_apart(mc.Tasks.from_arrays(*WRONG, ["odd"] * 90))
    model = loads(dumps(model))
    assert np.array_equal([model.predict_proba(QUERIES, name) for name in (0, "unseen")], before)
    alone = mc.TMTL(vote=vote).fit(*WRONG)
    assert model.predict_proba(QUERIES, "odd") == pytest.approx(alone.predict_proba(QUERIES))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(2, 12), st.integers(200, 2000))
def test_a_sample_of_periodic_labels_keeps_every_class_in_proportion(period, count):
    codes = np.append(np.arange(count) % period, period)  # the last class has one row
    chosen, weights = stratified_sample(codes, 100)
    assert len(set(chosen)) == len(chosen) <= 110 + period
    assert np.bincount(codes[chosen], weights) / 100 == pytest.approx(np.bincount(codes) / len(codes))


def test_many_borrowed_rows_of_cycling_labels_favour_no_class():
    y = np.arange(12_000) % 3
    asked = np.arange(600) % 3
    model = Euclidean(borrow=1.0).fit(clouds(y, gap=1.5), y, np.arange(12_000) // 30)
    assert np.bincount(model.predict(clouds(asked, seed=1, gap=1.5), 0)) == pytest.approx([200] * 3, abs=40)


@pytest.mark.parametrize(
    ("label_sets", "classes"),
    [
        ([[0], [0, 1], [0, 1]], [0, 1]),
        ([[0], [0], [0], [0], [0, 1]], [0, 1]),
        ([[0, 1], [0, 1, 2, 3], [0, 1, 2]], [0, 1, 2, 3]),
        ([[0, 1], [1, 2], [0, 2]], [0, 1, 2]),
        ([[0, 1], [2, 3], [2, 3, 4]], [0, 1]),
        ([[0, 1, 2], [0, 3, 4], [0, 5, 6]], [0, 1, 2]),  # only "other" is in common
        ([[0], [0, 3, 4], [0, 5, 6]], [0]),
        ([[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]], [0, 1]),  # each task is a pair of classes
    ],
)
@pytest.mark.parametrize("vote", ["majority", "mean"])
def test_an_unseen_class_is_predicted_only_where_labels_are_shared(label_sets, classes, vote):
    assert reachable(fitted_on(label_sets, vote=vote), 0) == classes
    assert reachable(fitted_on(label_sets, vote=vote, borrow=0.0), 0) == label_sets[0]


def test_classes_that_each_task_numbers_for_itself_are_not_shared():
    model = fitted_on([range(5), range(8), range(8)], meaning=lambda task, label: (label + 3 * task) % 8)
    assert reachable(model, 0) == [0, 1, 2, 3, 4]


def test_a_task_with_one_of_two_labels_borrows_the_other_even_if_the_class_means_disagree():
    model = fitted_on([[0], [0, 1], [0, 1]], meaning=lambda task, label: (label + task) % 2)
    assert reachable(model, 0) == [0, 1]


def test_an_added_task_with_one_class_predicts_the_other_also_when_calibrated():
    model = fitted_on([[0, 1], [0, 1]], vote="soft").calibrate_probabilities()
    model.add_task(clouds([0] * 20, 8, gap=6), [0] * 20, "new")
    queries = clouds([0, 1] * 10, 8, seed=3, gap=6)
    assert model.predict(queries, "new").tolist() == [0, 1] * 10
    assert model.predict_proba(queries, "new")[1::2, 1].min() > 0.5


@for_methods(quick=["tmtl", "mt-lmnn", "hmml"])
def test_a_task_of_no_weight_is_named_and_predicted_from_the_others(method):
    y = np.arange(48) % 3
    task = np.arange(48) // 24
    with pytest.warns(mc.DataWarning, match="task 1 has a weight of 0"):
        model = small(method).fit(clouds(y), np.where(task, (y + 1) % 3, y), task, sample_weight=1 - task)
    assert model.score(clouds(y, seed=1), y, 1) > 0.6


def test_a_label_column_of_no_weight_is_named():
    model = Euclidean(class_weight={"a": 0, "b": 0}).fit(X, {"kind": Y, "letter": np.where(Y, "a", "b")})
    with pytest.raises(ValueError, match="'letter' has no labelled row with a weight"):
        model.predict(X)
