"""What the estimators compute, against the builders, SciPy and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex import scores
from mtml_convex._estimators import limits
from tests.estimators.support import NEURAL, base_frame, for_methods, small, stops_early
from tests.support import base_data

pytestmark = stops_early

X, y, task = base_data(0)
Z, truth, _ = base_data(1)
TASKS = mc.Tasks.from_arrays(X, y, task)


def test_the_estimator_solves_its_builders_problem():
    model = mc.MTLMNN(gamma=3.0, k=2, tol=1e-6).fit(X, y, task)
    problem = F.mt_lmnn(TASKS, gamma=3.0, k=2)
    assert model.result_.status == "optimal"
    assert model.result_.objective == pytest.approx(mc.solve(problem, "clarabel").objective, rel=2e-6)
    assert model.make_problem(X, y, task).objective(model.result_.variables) == model.result_.objective


@for_methods(but=("hmml", "local-mt-lmnn"))
def test_distances_neighbours_and_votes_follow_from_the_metric(method):
    model = small(method).fit(X, y, task)
    train = model.transform(X, task)
    test = model.transform(Z, task)
    distance = np.where(task[:, None] == task, cdist(test, train), np.inf)
    neighbour_distances, rows = model.kneighbors(Z, task=task)
    assert neighbour_distances == pytest.approx(np.sort(distance)[:, :3], abs=1e-5)
    assert (task[rows] == task[:, None]).all()
    assert model.pair_distance(Z, X, task) == pytest.approx(np.diag(distance), abs=1e-5)
    shares = (y[rows][:, :, None] == np.arange(3)).mean(axis=1)
    assert model.predict_proba(Z, task) == pytest.approx(shares, abs=1e-8)
    assert model.predict(Z, task).tolist() == np.where(shares.max(1) > 0.5, shares.argmax(1), y[rows[:, 0]]).tolist()
    if method in NEURAL:
        assert model.metrics_ is None
    else:
        squared = [z @ model.metrics_[t] @ z for z, t in zip(Z - X, task, strict=True)]
        assert np.diag(distance) ** 2 == pytest.approx(squared, abs=1e-9)


def test_prediction_stays_within_the_task():
    opposite = np.where(task == 0, y, 2 - y)
    model = mc.TMTL().fit(X * [9, 1, 1, 1, 1], opposite, task)
    assert model.predict([[-9, 0, 0, 0, 0]] * 2, task=[0, 1]).tolist() == [0, 2]


def test_hmml_predicts_down_its_tree_and_only_classes_of_the_task():
    site = np.where(y == 2, 1, task)
    model = small("hmml", tree={"low": [0, 1], "high": [2]}).fit(X, y, site)
    hierarchy = model.result_.problem
    assert model.predict(Z, task=1).tolist() == hierarchy.predict(model.metrics_, Z)
    assert set(model.predict(Z, task=0)) == {0, 1}


def test_every_way_to_give_the_tasks_gives_the_same_model():
    frame, _ = base_frame()
    expected = mc.TMTL().fit(X, y, task).transform(X, task)
    beside = np.column_stack([task, X])
    assert mc.TMTL(task_column=0).fit_transform(beside, y) == pytest.approx(expected)
    assert mc.TMTL(task_column=0).fit(beside, y).transform(X, task) == pytest.approx(expected)
    assert mc.TMTL(task_column=-1).fit_transform(frame.to_numpy().tolist(), y) == pytest.approx(expected)
    assert mc.TMTL(task_column="site").fit_transform(frame, y) == pytest.approx(expected)
    from_tasks = mc.TMTL(task_column="site").fit(mc.Tasks.from_frame(frame.assign(y=y), "y", "site"))
    assert from_tasks.transform(frame) == pytest.approx(expected)


def test_the_preprocessor_skips_the_task_column():
    frame, _ = base_frame()
    model = mc.TMTL(task_column="site", preprocessor=PCA(3)).fit(frame, y)
    reduced = PCA(3).fit_transform(X)
    assert model.transform(frame) == pytest.approx(mc.TMTL().fit_transform(reduced, y, task))
    assert mc.TMTL(preprocessor=PCA(3)).fit(TASKS).transform(X, task) == pytest.approx(model.transform(frame))
    assert not hasattr(model.preprocessor, "components_")


def test_tasks_are_scored_as_their_rows_are():
    model = mc.TMTL(preprocessor=StandardScaler()).fit(X, y, task)
    labels = np.where(np.arange(len(truth)) % 4, truth, np.roll(truth, 7))
    weights = 1.0 + np.arange(len(truth)) % 5
    new = mc.Tasks.from_arrays(Z, labels, task, weights=weights)
    assert model.score(new) == pytest.approx(np.average(model.predict(Z, task) == labels, weights=weights))
    with pytest.raises(ValueError, match="Pass it alone"):
        model.score(new, labels)
    with pytest.raises(ValueError, match="requires y"):
        model.score(Z, task=task)


def test_a_preprocessor_may_take_text_gaps_and_sparse_matrices():
    frame, _ = base_frame()
    frame = frame.assign(colour=np.array(["red", "green", "blue"])[y], a=frame["a"].mask(y == 1))
    encode = make_column_transformer((OneHotEncoder(), ["colour"]), remainder=SimpleImputer(), sparse_threshold=1)
    assert mc.TMTL(task_column="site", preprocessor=encode).fit(frame, y).score(frame, y) == 1
    wide = sparse.csr_array(np.eye(3)[y])
    reduce = TruncatedSVD(2, random_state=0)  # the singular values tie, and some seeds merge two classes
    assert mc.TMTL(preprocessor=reduce).fit(wide, y, task).score(wide, y, task=task) == 1


def test_kernel_m2sl_maps_new_rows_as_it_mapped_its_own():
    model = small("m2sl", views=[2, 3], kernel="rbf", components=4, preprocessor=StandardScaler()).fit(X, y, task)
    coordinates = model.result_.problem.tasks.X
    z = coordinates[0] - coordinates[2]
    assert model.pair_distance(X[:1], X[2:3], task=0) ** 2 == pytest.approx(z @ model.metrics_[0] @ z)
    assert model.add_task(Z, truth, "new").transform(X, "new").shape == (60, 8)


def test_images_and_auxiliary_labels_reach_the_network():
    images = np.random.default_rng(0).normal(y[:, None, None], 1, (60, 8, 8))
    model = small("mtdcml", preprocessor=StandardScaler()).fit(images, y, aux={"odd": task})
    assert model.result_.problem.tasks.image_shape == (8, 8)
    assert "aux_odd" in model.result_.terms
    assert model.add_task(images[::2], y[::2], "new").score(images, y, task="new") > 0.8


@for_methods(but=("hmml", "mt-scml"))
@pytest.mark.parametrize("given", ["pairs", "triplets"])
def test_fitting_from_pairs_or_triplets(method, given):
    i = np.arange(60)
    mate = i // 20 * 20 + (i + 2) % 20
    stranger = (i + 20) % 60
    if given == "pairs":
        pairs = np.column_stack([np.tile(i, 2), np.concatenate([mate, stranger])])
        tasks = mc.Tasks.from_pairs(X, pairs, np.repeat([True, False], 60), np.tile(task, 2))
    else:
        tasks = mc.Tasks.from_triplets(X, np.column_stack([i, mate, stranger]), task)
    if method.endswith("mcml"):
        with pytest.raises(ValueError, match="labels"):
            small(method).fit(tasks)
        return
    model = small(method, **{"regions": 3} if method == "local-mt-lmnn" else {}).fit(tasks).calibrate_threshold(tasks)
    assert model.predict_pairs(X, X[mate], task).mean() > model.predict_pairs(X, X[stranger], task).mean()
    with pytest.raises(ValueError, match="needs labelled rows"):
        model.predict(X, task)


@for_methods(but=("hmml", "local-mt-lmnn"))
def test_label_columns_are_tasks_on_the_same_rows(method):
    labels = pd.DataFrame({"size": y, "sign": np.where(X[:, 1] > 0, "up", "down")})
    model = small(method).fit(X, labels)
    predicted = model.predict(Z)
    shares = model.predict_proba(Z)
    assert [classes.tolist() for classes in model.classes_] == [[0, 1, 2], ["down", "up"]]
    for place, name in enumerate(labels):
        assert predicted[:, place].tolist() == model.predict(Z, task=name).tolist()
        assert predicted[:, place].tolist() == model.classes_[place][shares[place].argmax(axis=1)].tolist()
    assert model.transform(Z) == pytest.approx(np.hstack([model.transform(Z, name) for name in labels]))
    assert len(model.get_feature_names_out()) == model.transform(Z).shape[1]
    assert model.score(X, labels[["sign", "size"]]) == np.mean(model.predict(X) == labels.to_numpy())


def test_camera_pairs_search_the_second_camera():
    model = mc.TMTL().fit(mc.Tasks.from_camera_pairs(X, y, np.arange(60) % 3))
    assert (model.kneighbors(Z, return_distance=False, task=(0, 2)) % 3 == 2).all()


def test_score_weighs_rows_and_leaves_out_those_without_a_label():
    model = mc.TMTL().fit(X, y, task)
    right = model.predict(Z, task) == truth
    assert model.score(Z, np.where(task == 0, truth, np.nan), task=task) == right[task == 0].mean()
    assert model.score(Z, truth, sample_weight=task, task=task) == right[task == 1].mean()


def test_a_calibrated_threshold_keeps_to_its_rate_of_false_accepts():
    model = mc.TMTL().fit(X, y, task)
    with pytest.raises(ValueError, match="calibrate_threshold"):
        model.predict_pairs(X, Z, task)
    model.calibrate_threshold(Z, truth, task, false_accept_rate=0.1)
    i, j = np.nonzero(np.triu((task[:, None] == task) & (truth[:, None] != truth)))
    assert model.predict_pairs(Z[i], Z[j], task[i]).mean() == pytest.approx(0.1)
    curves = scores.verification(mc.Tasks.from_arrays(Z, truth, task), model.metrics_)
    balanced = model.calibrate_threshold(Z, truth, task).thresholds_
    assert balanced == pytest.approx({name: curve.threshold() for name, curve in curves.items()})
    assert model.fit(X, y, task).thresholds_ == {}


def test_a_failed_fit_leaves_the_earlier_one_whole():
    frame, _ = base_frame()
    model = mc.TMTL(task_column="site").fit(frame, y)
    before = model.transform(frame)
    with pytest.raises(ValueError, match="Nothing can be learnt"):
        model.fit(frame[["a", "site"]], np.zeros(60))
    assert np.array_equal(model.transform(frame), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: mc.TMTL(task_column="ward").fit(f, y), "one of the columns .*'site'; got 'ward'"),
        (lambda f: mc.TMTL(task_column="site").fit(X, y), "no column names"),
        (lambda f: mc.TMTL(task_column=5).fit(X, y), "from 0 to 4; got 5"),
        (lambda f: mc.TMTL(task_column="site").fit(f, y, task), "got both"),
        (lambda f: mc.TMTL().fit(f, y), "columns 'site' are not"),
        (lambda f: mc.TMTL().fit(f[["a", "a"]], y), "distinct names"),
        (lambda f: mc.TMTL().fit(TASKS, y), "Pass it alone"),
        (lambda f: mc.TMTL().fit(TASKS).predict(TASKS), "got a Tasks"),
        (lambda f: mc.TMTL().fit(X, X[:, 0]), "continuous"),
        (lambda f: mc.TMTL().fit(X, np.column_stack([y, y]), task), "each is a task"),
        (lambda f: mc.TMTL(preprocessor=PCA).fit(X, y), "transformer|instance"),
        (lambda f: mc.TMTL(unseen_task="ignore").fit(X, y), "unseen_task must be"),
        (lambda f: mc.TMTL().fit(TASKS).kneighbors(X, 31, task=0), "at most 30"),
        (lambda f: mc.TMTL().fit(TASKS).pair_distance(X, X[:3], task=0), "60 and 3 rows"),
        (lambda f: mc.TMTL(task_column="site").fit(f, y).pair_distance(f, f[::-1]), "of one task"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(base_frame()[0])


@pytest.mark.filterwarnings("ignore::mtml_convex.formulations.errors.DataWarning")
def test_the_stated_limits_on_size():
    with pytest.raises(mc.TooLargeError, match=r"500,000,000 cells.*80\.0 GB"):
        mc.MTLMNN().fit(np.broadcast_to(0.0, (100_000, 100_000)), y)
    rows = np.arange(limits.MAX_ROWS_PER_TASK + 1)
    with pytest.raises(mc.TooLargeError, match="250,000 rows"):
        mc.MTLMNN().fit(rows[:, None], rows % 2)
    rows = np.arange(limits.MAX_TASKS + 1)
    with pytest.raises(mc.TooLargeError, match="10,000 tasks"):
        mc.MTLMNN().fit(rows[:, None], rows % 2, rows)
