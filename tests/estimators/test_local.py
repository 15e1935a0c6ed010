"""Local models predict, search and are scored by the distance to a training row under that row's group."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex import scores
from mtml_convex.model_selection import scorer
from mtml_convex.scores._local import LocalGallery
from mtml_convex.scores._shortlists import nearest_rows
from tests.estimators.support import caught


def stretched(rows=72, seed=0):
    """Three overlapping classes, each long along an axis of its own, in two tasks."""
    y = np.arange(rows) % 3
    X = np.random.default_rng(seed).normal(size=(rows, 3)) * (0.4 + 2 * np.eye(3)[y]) + 0.5 * np.eye(3)[y]
    return X, y, np.array(["north", "south"])[np.arange(rows) // 3 % 2]


X, Y, TASK = stretched()
QUERIES, TRUTH, _ = stretched(30, seed=1)
NORTH = TASK == "north"


@pytest.fixture(scope="module")
def fitted():
    return mc.LocalMTLMNN(gamma0=1.0, gamma=5.0, gamma_local=0.3).fit(X, Y, TASK)


@pytest.fixture
def model(fitted):
    twin = mc.LocalMTLMNN(**fitted.get_params())
    vars(twin).update({name: value for name, value in vars(fitted).items() if name.endswith("_")})
    return twin


def squares(queries, rows, matrices):
    """A plain transcription: row j has the matrix matrices[j]."""
    return np.array([[(q - x) @ M @ (q - x) for x, M in zip(rows, matrices, strict=True)] for q in queries])


def north_matrices(model, labels):
    values = model.result_.variables
    return values["M0"] + values["M"][0] + values["C"][labels]


def test_neighbours_are_nearest_under_their_own_classes_matrices(model):
    expected = squares(QUERIES, X[NORTH], north_matrices(model, Y[NORTH]))
    without_local_parts = squares(QUERIES, X[NORTH], north_matrices(model, 0 * Y[NORTH]))
    assert (expected.argmin(axis=1) != without_local_parts.argmin(axis=1)).any()
    distances, rows = model.kneighbors(QUERIES, 4, task="north")
    np.testing.assert_allclose(distances**2, np.sort(expected, axis=1)[:, :4])
    np.testing.assert_array_equal(rows, np.flatnonzero(NORTH)[np.argsort(expected, axis=1)[:, :4]])
    shares = np.eye(3)[Y[rows[:, :3]]].mean(axis=1)
    np.testing.assert_allclose(model.predict_proba(QUERIES, "north"), shares, atol=1e-8)


@pytest.mark.parametrize("vote", ["soft", "mean"])
def test_smooth_votes_follow_their_formulas(model, vote):
    rows = X[NORTH]
    labels = Y[NORTH]
    means = np.array([rows[labels == label].mean(axis=0) for label in range(3)])
    to_rows = squares(means, rows, north_matrices(model, labels))
    width = 0.3 * to_rows[labels, np.arange(len(rows))].mean()
    if vote == "mean":
        logits = -squares(QUERIES, means, north_matrices(model, np.arange(3))) / width
    else:
        logits = np.log(np.exp(-squares(QUERIES, rows, north_matrices(model, labels)) / width) @ np.eye(3)[labels])
    np.testing.assert_allclose(model.set_params(vote=vote).predict_proba(QUERIES, "north"), softmax(logits, axis=1))


@pytest.mark.parametrize("vote", ["majority", "distance", "soft", "mean"])
def test_with_no_local_part_it_votes_as_mt_lmnn(vote):
    local = mc.LocalMTLMNN(gamma_local=1e9, vote=vote, borrow=0.5, tol=1e-7).fit(X, Y, TASK)
    plain = mc.MTLMNN(vote=vote, borrow=0.5, tol=1e-7).fit(X, Y, TASK)
    np.testing.assert_allclose(local.predict_proba(QUERIES, "south"), plain.predict_proba(QUERIES, "south"), atol=2e-3)


@pytest.mark.parametrize("source", ["estimator", "result"])
def test_the_scores_search_the_training_rows(model, source):
    metrics = model if source == "estimator" else model.result_
    train = mc.Tasks.from_arrays(X, Y, TASK)
    test = mc.Tasks.from_arrays(QUERIES, TRUTH, ["north"] * len(TRUTH))
    expected = squares(QUERIES, X[NORTH], north_matrices(model, Y[NORTH]))
    precisions = [
        average_precision_score(Y[NORTH] == label, -line) for label, line in zip(TRUTH, expected, strict=True)
    ]
    np.testing.assert_allclose(scores.retrieval(test, train, metrics)["north"].average_precisions, precisions)
    assert scores.knn_accuracy(train, test, metrics, 1)["north"] == np.mean(Y[NORTH][expected.argmin(axis=1)] == TRUTH)


def test_a_new_row_of_a_pair_takes_the_group_of_its_nearest_training_row_and_not_of_its_label(model):
    groups = Y[model.kneighbors(QUERIES, 1, return_distance=False, task="north")[:, 0]]
    assert (groups != TRUTH).any()
    directed = squares(QUERIES, QUERIES, north_matrices(model, groups))
    first, second = np.triu_indices(len(QUERIES), 1)
    expected = (directed[first, second] + directed[second, first]) / 2
    np.testing.assert_allclose(model.pair_distance(QUERIES[first], QUERIES[second], "north") ** 2, expected)
    auc = roc_auc_score(TRUTH[first] == TRUTH[second], -expected)
    assert scorer("roc_auc")(model, QUERIES, TRUTH, "north") == pytest.approx(auc)
    accepted = model.calibrate_threshold(QUERIES, TRUTH, "north").predict_pairs(
        QUERIES[first], QUERIES[second], "north"
    )
    np.testing.assert_array_equal(accepted, expected <= model.thresholds_["north"] ** 2)


def test_it_has_no_embedding_and_says_why(model):
    for attempt in (lambda: model.transform(X, "north"), lambda: model.projector("north", reveal_rows=True)):
        with pytest.raises(mc.UnsupportedError, match="no single embedding"):
            attempt()
    assert model.metrics_ is None
    assert model.components_ is None


def test_an_added_task_keeps_the_classes_matrices_and_a_new_class_takes_their_mean(model):
    labels = np.array([2, 7, 1])[TRUTH]
    values = model.result_.variables
    specific = model.add_task(QUERIES, labels, "new").added_[0].variables["M"][0]
    local = np.array([values["C"].mean(axis=0) if label == 7 else values["C"][label] for label in labels])
    expected = squares(X, QUERIES, values["M0"] + specific + local)
    np.testing.assert_allclose(model.kneighbors(X, 2, task="new")[0] ** 2, np.sort(expected, axis=1)[:, :2])
    assert model.added_[0].status == "optimal"


def test_an_added_task_borrows_rows_under_their_own_classes_matrices(model):
    model.set_params(borrow=1.0, n_neighbors=1).add_task(QUERIES[TRUTH > 0], TRUTH[TRUTH > 0], "new")
    references = model._local_references(model._group("new")).references
    assert not references.is_in_task.all()
    values = model.result_.variables
    labels = references.classes[references.codes]
    queries = stretched(40, seed=2)[0]
    expected = squares(queries, references.rows, values["M0"] + model.added_[0].variables["M"][0] + values["C"][labels])
    np.testing.assert_array_equal(model.predict(queries, "new"), labels[expected.argmin(axis=1)])


def test_tasks_with_no_rows_of_their_own_take_the_shared_and_the_local_parts(model):
    values = model.result_.variables
    expected = Y[squares(QUERIES, X, values["M0"] + values["C"][Y]).argmin(axis=1)]
    with caught():
        model.set_params(unseen_task="shared", n_neighbors=1).add_task(X[:4], [None] * 4, "blank")
    for name in ("unseen", "blank"):
        np.testing.assert_array_equal(model.predict(QUERIES, name), expected)


@pytest.mark.parametrize("regions", [None, 3])
def test_it_is_saved_with_its_added_tasks_and_calibration(regions, tmp_path):
    model = mc.LocalMTLMNN(regions=regions, preprocessor=StandardScaler(), tol=1e-2).fit(X, Y, TASK)
    mc.save(model.add_task(QUERIES, TRUTH, "new").calibrate_probabilities(), tmp_path / "model.mtml")
    for name in ("north", "new"):
        np.testing.assert_array_equal(
            mc.load(tmp_path / "model.mtml").predict_proba(X, name), model.predict_proba(X, name)
        )


def test_a_warm_start_matches_the_classes_by_name(model):
    before = model.result_.variables["C"]
    with caught(mc.ConvergenceWarning):
        model.set_params(warm_start=True, max_iter=0).fit(X[Y > 0], Y[Y > 0], TASK[Y > 0])
    np.testing.assert_allclose(model.result_.variables["C"], before[1:], atol=1e-9)


def test_a_recipe_with_weights_for_groups_is_searched_as_its_problem_measures():
    def recipe(tasks):
        share = 1 / (1 + np.exp(-tasks.X[:, 0]))
        M = F.PSD("M", per_task=True)
        R = F.PSD("R", row_groups=np.column_stack([share, 1 - share]))
        return F.Problem(tasks, M + [1.0, 3.0] * R, F.MCMLLoss() + F.Frobenius(R) + F.Frobenius(M))

    model = mc.MetricLearner(recipe, tol=1e-2).fit(X, Y, TASK)
    everyone = np.arange(np.sum(~NORTH))
    expected = model.result_.problem.point(model.result_.variables).distances(1).block(everyone, everyone)
    np.testing.assert_allclose(
        model.kneighbors(X[~NORTH], 5, task="south")[0] ** 2, np.sort(expected)[:, :5], atol=1e-10
    )
    with pytest.raises(mc.UnsupportedError, match="no single embedding"):
        model.transform(X, "north")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([1e-6, 1.0, 1e6]), st.sampled_from([0.0, 1e7]), st.integers(1, 6))
def test_the_search_is_exact_at_any_scale_and_offset(seed, scale, offset, k):
    rng = np.random.default_rng(seed)
    rows, queries = (scale * (rng.normal(size=(count, 3)) + offset) for count in (40, 9))
    rows[0] += 1e6 * scale
    factors = rng.normal(size=(4, 3, 3))
    layers = factors @ factors.mT
    weights = np.column_stack([np.ones(40), rng.random((40, 3)).round()])
    gallery = LocalGallery.of(rows, weights, layers)
    expected = squares(queries, rows, np.tensordot(weights, layers, 1))
    np.testing.assert_array_equal(nearest_rows(gallery, queries, k), np.argsort(expected, axis=1)[:, :k])
    np.testing.assert_array_equal(np.argsort(gallery.distances(queries), axis=1), np.argsort(expected, axis=1))
