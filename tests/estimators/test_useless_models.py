"""Inputs that would give a model that is no good, and give a good one or a warning."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.model_selection import scorer
from mtml_convex.scores._knn import vote_shares
from tests.estimators.support import NEURAL, caught, for_methods, small, stops_early
from tests.support import base_data

pytestmark = stops_early
X, Y, TASK = base_data()
GALLERIES = st.lists(st.tuples(st.integers(-2, 2), st.integers(0, 2)), min_size=2, max_size=5)


def in_every_order(gallery):
    """The classes by distance from zero, for each way to break the ties."""
    return np.array([[c for _, c in sorted(order, key=lambda row: abs(row[0]))] for order in permutations(gallery)])


@given(GALLERIES, st.integers(1, 6))
def test_the_vote_is_the_mean_over_the_orders_of_tied_rows(gallery, k):
    places, codes = np.array(gallery).T
    shares = vote_shares(0.1 * places[:, None] + 0.7, codes, 3, np.array([[0.7]]), k)
    assert shares[0] == pytest.approx(np.eye(3)[in_every_order(gallery)[:, :k]].mean(axis=(0, 1)), abs=1e-8)


@given(GALLERIES)
def test_retrieval_is_the_mean_over_the_orders_of_tied_rows(gallery):
    places, codes = np.array(gallery).T
    query = mc.Tasks.from_arrays([[0.7]], codes[:1])
    retrieved = mc.scores.retrieval(query, mc.Tasks.from_arrays(0.1 * places[:, None] + 0.7, codes))[0]
    hits = in_every_order(gallery) == codes[0]
    precision = hits.cumsum(axis=1) / np.arange(1, len(codes) + 1)
    assert retrieved.cmc == pytest.approx((hits.cumsum(axis=1) > 0).mean(axis=0))
    assert retrieved.mean_average_precision == pytest.approx(precision[hits].mean())


@for_methods(but=["hmml"], quick=["mt-lmnn", "tmtl", "cp-mtml"])
@pytest.mark.filterwarnings("ignore::mtml_convex.formulations.errors.DataWarning")
def test_equal_rows_all_vote(method):
    """Each answer has 10 rows, sorted so that the first three have the rarer class."""
    rows = np.repeat([[0.0, 0], [0, 1], [1, 0], [1, 1]], 10, axis=0)
    y = np.where(np.arange(40) % 10 < 3, 1 - rows[:, 0], rows[:, 0])
    model = small(method).fit(rows, y)
    assert model.predict_proba(rows[::10])[:, 1] == pytest.approx([0.3, 0.3, 0.7, 0.7])
    tasks = mc.Tasks.from_arrays(rows, y)
    assert mc.scores.knn_accuracy(tasks, metrics=model) == mc.scores.knn_accuracy(tasks, tasks) == {0: 0.7}


@for_methods(quick=["mtmlcs", "cp-mtml", "tmtl", "mt-scml"])
@pytest.mark.parametrize("column", [1e-30 * X[::-1, 1], np.where(X[:, 1] > 0, 0.1 + 0.2, 0.3)], ids=["tiny", "0.3"])
def test_rounding_noise_is_not_magnified(method, column):
    rows = np.c_[column, X]
    model = small(method).fit(rows, Y, TASK)
    assert model.pair_distance(rows, rows + 1e-6 * np.eye(6)[0], TASK).max() < 1e-4
    if method in ("mtmlcs", "cp-mtml"):
        assert model.metrics_[0][0, 0] < 1e-20


@pytest.mark.parametrize("scaler", [StandardScaler(), make_pipeline(StandardScaler(), MinMaxScaler())])
def test_a_scaler_that_magnifies_noise_is_pointed_out(scaler):
    frame = pd.DataFrame(X, columns=list("abcde"))
    with pytest.warns(mc.DataWarning, match="Column 'e' varies by about .e-30"):
        mc.TMTL(preprocessor=scaler).fit(frame * [1, 1, 1, 1, 1e-30 / X[:, 4].std()], Y, TASK)
    with caught() as messages:
        mc.TMTL(preprocessor=scaler).fit(frame * [1e17, 1, 1, 1, 1e-9], Y, TASK)
        mc.TMTL(preprocessor=scaler).fit(frame * 1e-20, Y, TASK)
        mc.TMTL(preprocessor=PCA()).fit(frame * [1, 1, 1, 1, 1e-30], Y, TASK)
    assert messages == []


def overpenalised(tasks):
    M = F.PSD("M", per_task=True)
    return F.Problem(tasks, M, F.LMNNLoss() + [1.0, 1e6] * F.Trace(M))


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (mc.MTSCML(beta=1e4), "task 0, 1"),
        (mc.HMML(alpha=1e6), "node"),
        (mc.MetricLearner(overpenalised), "task 1"),
        (mc.MetricLearner(overpenalised, solver="clarabel"), "task 1"),
    ],
)
def test_a_zero_metric_is_pointed_out(model, names):
    with pytest.warns(mc.DataWarning, match=f"metric of {names}.* is zero .*Standardise"):
        model.fit(X, Y, TASK)


@for_methods(but=["hmml", "local-mt-lmnn"], quick=["mt-lmnn", "tmtl", "cp-mtml"])
@pytest.mark.parametrize("rows", [[0, 20, 40], [0, 1, 2], [5]], ids=["a row a class", "one class", "one row"])
def test_a_new_task_that_teaches_nothing_takes_the_shared_metric(method, rows, tmp_path):
    model = small(method, unseen_task="shared").fit(X, Y, TASK)
    shared = model.transform(X, "new")
    with pytest.warns(mc.DataWarning, match="takes the shared metric"):
        model.add_task(X[rows], Y[rows], "new")
    assert model.predict(X[rows], "new").tolist() == Y[rows].tolist()
    if method not in NEURAL:
        mc.save(model, tmp_path / "model.mtml")
        model = mc.load(tmp_path / "model.mtml")
    assert np.allclose(model.transform(X, "new"), shared)


def test_metric_learns_forms_point_to_ours():
    pairs = np.random.default_rng(0).integers(60, size=(40, 2))
    similar = Y[pairs[:, 0]] == Y[pairs[:, 1]]
    with pytest.raises(ValueError, match="from_pairs"):
        mc.TMTL().fit(X[pairs].tolist(), similar)
    with pytest.raises(ValueError, match="from_triplets"):
        mc.MTSCML().fit(X.reshape(20, 3, 5))
    with pytest.raises(TypeError, match="from_pairs"):
        mc.TML(preprocessor=X).fit(pairs, similar)


def test_the_scorer_looks_inside_searches_and_pipelines():
    table = np.c_[TASK, X]
    score = scorer("roc_auc")
    inner = GridSearchCV(mc.TMTL(task_column=0), {"mu": [0.3]}, cv=2)
    outer = GridSearchCV(make_pipeline("passthrough", inner), {}, cv=2).fit(table, Y)
    assert score(outer, table, Y) == score(mc.TMTL(task_column=0, mu=0.3).fit(table, Y), table, Y)
    for other in (inner.set_params(refit=False), GridSearchCV(KNeighborsClassifier(), {}, cv=2)):
        with pytest.raises(TypeError, match="refit=True"):
            score(other.fit(table, Y), table, Y)
