"""The scores against scikit-learn, plain loops and cases worked by hand."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex import scores
from mtml_convex.formulations.numerics import arrays
from tests.support import base_data

TRAIN, TEST = (mc.Tasks.from_arrays(*base_data(seed)) for seed in (0, 1))
STRETCH = {0: np.diag([9.0, 1, 1, 0, 0]), 1: np.diag([1.0, 4, 0, 1, 1])}


def line(points, labels):
    return mc.Tasks.from_arrays(np.array(points, dtype=float)[:, None], labels)


def test_one_neighbour_agrees_with_scikit_learn_within_each_task():
    X, y, task = base_data(0)
    Z, truth, _ = base_data(1)
    predicted = scores.knn_predict(TRAIN, TEST, STRETCH, n_neighbors=1)
    accuracy = scores.knn_accuracy(TRAIN, TEST, STRETCH, n_neighbors=1)
    for name, metric in STRETCH.items():
        in_task = task == name
        root = np.sqrt(metric)
        expected = KNeighborsClassifier(1).fit(X[in_task] @ root, y[in_task]).predict(Z[in_task] @ root)
        assert predicted[name].tolist() == expected.tolist()
        assert accuracy[name] == np.mean(expected == truth[in_task])


@pytest.mark.parametrize(
    ("labels", "k", "winner"), [("cba", 3, "c"), ("caa", 3, "a"), ("cbaab", 5, "b"), ("ba", 9, "b")]
)
def test_a_tied_vote_goes_to_the_nearest_row(labels, k, winner):
    train = line(range(1, len(labels) + 1), list(labels))
    assert scores.knn_predict(train, line([0], [None]), n_neighbors=k)[0].tolist() == [winner]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2)), min_size=2, max_size=12), st.integers(1, 5))
def test_leave_one_out_matches_a_plain_loop_on_data_full_of_ties(rows, k):
    right = 0
    for i, (x, label) in enumerate(rows):
        others = sorted((abs(x - z), c) for j, (z, c) in enumerate(rows) if j != i)
        votes = Counter()
        distances = [distance for distance, _ in others]
        for distance, c in others:
            votes[c] += Fraction(distances[:k].count(distance), distances.count(distance))
        right += votes.most_common(1)[0][0] == label
    assert scores.knn_accuracy(line(*map(list, zip(*rows, strict=True))), n_neighbors=k)[0] == right / len(rows)


def test_a_class_unseen_in_training_counts_as_an_error():
    assert scores.knn_accuracy(line([0, 9], ["b", "c"]), line([0, 1, 9], ["a", "b", "c"]), None, 1) == {0: 2 / 3}


def test_every_form_of_a_metric_gives_the_same_score():
    problem = F.lmnn(TRAIN)
    result = mc.Result(problem, mc.Status.INTERRUPTED, "none", variables=problem.check_values({"M": STRETCH}))
    expected = scores.knn_accuracy(TRAIN, TEST, STRETCH)
    assert expected != scores.knn_accuracy(TRAIN, TEST) == scores.knn_accuracy(TRAIN, TEST, np.eye(5))
    assert scores.knn_accuracy(TRAIN, TEST, result) == expected
    assert scores.knn_accuracy(TRAIN, TEST, lambda name, rows: rows @ np.sqrt(STRETCH[name])) == expected


def test_a_kernel_result_maps_plain_rows_to_its_coordinates():
    problem = F.m2sl(TRAIN, kernel="rbf", components=5)
    values = {"M0": np.eye(5), "M": np.zeros((2, 5, 5))}
    result = mc.Result(problem, mc.Status.INTERRUPTED, "none", variables=values)
    expected = scores.verification(problem.tasks)[0].auc
    assert expected != scores.verification(TRAIN)[0].auc
    assert scores.verification(TRAIN, result)[0].auc == pytest.approx(expected)
    assert scores.verification(problem.tasks, result)[0].auc == pytest.approx(expected)


def test_small_blocks_change_nothing(monkeypatch):
    def figures():
        return scores.knn_accuracy(TRAIN, TEST), scores.retrieval(TRAIN)[1].average_precisions.tolist()

    whole = figures()
    monkeypatch.setattr(arrays, "_BLOCK_ENTRIES", 100)
    assert figures() == whole


def test_retrieval_by_hand():
    retrieved = scores.retrieval(line([0, 0, 0], list("abz")), line([1, 2, 3, 4], list("abab")))[0]
    assert (retrieved.ranks.tolist(), retrieved.left_out) == ([1, 2], 1)
    assert retrieved.cmc.tolist() == [0.5, 1, 1, 1]
    assert (retrieved.one_call(1), retrieved.one_call(99)) == (0.5, 1)
    assert retrieved.mean_average_precision == pytest.approx(((1 + 2 / 3) / 2 + (1 / 2 + 2 / 4) / 2) / 2)


def test_average_precision_agrees_with_scikit_learn_and_skips_the_query_itself():
    X, y, _ = base_data()
    others = [np.arange(60) != i for i in range(60)]
    expected = [
        average_precision_score(y[rest] == y[i], -np.linalg.norm(X[rest] - X[i], axis=1))
        for i, rest in enumerate(others)
    ]
    assert scores.retrieval(mc.Tasks.from_arrays(X, y))[0].average_precisions == pytest.approx(expected)


def test_camera_pairs_search_the_other_camera_only():
    tasks = mc.Tasks.from_camera_pairs([[0], [0.1], [9], [5], [2]], list("aacab"), [0, 0, 0, 1, 1])
    retrieved = scores.retrieval(tasks)[0, 1]
    assert (retrieved.ranks.tolist(), retrieved.left_out, retrieved.gallery_size) == ([2, 2], 1, 2)


def test_retrieval_with_no_query_to_score_is_nan():
    retrieved = scores.retrieval(line([0], ["z"]), line([1], ["a"]))[0]
    assert retrieved.left_out == 1
    assert np.isnan([retrieved.mean_average_precision, retrieved.one_call(1)]).all()


def test_the_area_under_the_curve_agrees_with_scikit_learn():
    X, y, _ = base_data()
    X = X.round()
    i, j = np.triu_indices(60, 1)
    curve = scores.verification(mc.Tasks.from_arrays(X, y))[0]
    assert curve.auc == pytest.approx(roc_auc_score(y[i] == y[j], -np.linalg.norm(X[i] - X[j], axis=1)))
    given_pairs = mc.Tasks.from_pairs(X, np.column_stack([i, j]), y[i] == y[j])
    assert scores.verification(given_pairs)[0].auc == curve.auc


@pytest.mark.parametrize(
    ("distances", "similar", "rate"),
    [([1, 2, 3, 4], [1, 1, 0, 0], 0), ([1, 2, 3, 4], [0, 0, 1, 1], 1), ([1, 1], [1, -1], 0.5)],
)
def test_equal_error_rates_by_hand(distances, similar, rate):
    assert scores.Verification.from_distances(distances, similar).equal_error_rate == rate


def test_two_normal_distributions_have_the_equal_error_rate_and_thresholds_of_theory():
    similar = np.arange(40_000) % 2
    distances = np.random.default_rng(0).normal(12 - 2 * similar)
    curve = scores.Verification.from_distances(distances, similar)
    assert curve.equal_error_rate == pytest.approx(0.1587, abs=0.005)
    assert curve.threshold() == pytest.approx(11, abs=0.03)
    assert np.mean(distances[similar == 0] <= curve.threshold(0.05)) == 0.05


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scores.knn_accuracy(TRAIN.select([0]), TEST), "among 0; got 1"),
        (lambda: scores.knn_accuracy(TRAIN, line([0], [0])), "5 features; got 1"),
        (lambda: scores.knn_accuracy(TRAIN, TEST, {0: np.eye(5)}), "matrix for task 1"),
        (lambda: scores.knn_accuracy(TRAIN, TEST, -np.eye(5)), "semidefinite"),
        (lambda: scores.knn_accuracy(TRAIN, TEST, n_neighbors=0), "n_neighbors"),
        (lambda: scores.knn_accuracy(line([0], [0])), "two labelled rows"),
        (lambda: scores.retrieval(mc.Tasks.from_pairs(TRAIN.X, [[0, 1]], [1])), "labelled rows"),
        (lambda: scores.verification(line([0, 1], [0, 0])), "Task 0 .* got 1 and 0"),
        (lambda: scores.verification(TRAIN)[0].threshold(5), "from 0 to 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_estimator_is_scored_through_its_preprocessor_and_by_column_name():
    X, y, task = base_data(0)
    new, _, _ = base_data(1)
    frame, new = (pd.DataFrame(rows * [1, 50, 1, 1, 1], columns=list("abcde")).assign(site=task) for rows in (X, new))
    model = mc.TMTL(task_column="site", preprocessor=StandardScaler()).fit(frame, y)
    train, test = (mc.Tasks.from_arrays(rows[list("edcba")], y, task) for rows in (frame, new))
    predicted = scores.knn_predict(train, test, model)
    for name in (0, 1):
        np.testing.assert_array_equal(predicted[name], model.predict(new[task == name]))
    with pytest.raises(TypeError, match="Call fit first"):
        scores.knn_accuracy(train, test, mc.TMTL())
