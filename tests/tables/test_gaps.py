"""Missing cells in cross-validation, against pandas on each fold's training rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import mtml_convex as mc
from mtml_convex._compare.baselines import Euclidean
from mtml_convex._folds import assign, splits
from mtml_convex._storage import dumps, loads
from mtml_convex._subsets import append_rows

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")


@pytest.fixture
def frame_and_table(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"mass": rng.normal(size=48).round(3), "coat": rng.choice(["long", "short"], 48)})
    frame = frame.mask(rng.random(frame.shape) < 0.25).assign(kind=["cat", "dog"] * 24, site=[*"aabb"] * 12)
    frame.to_csv(tmp_path / "t.csv", index=False)
    numbers = frame[["mass"]].assign(coat=frame["coat"].map({"long": 0.0, "short": 1.0}))
    return numbers, mc.read_table(tmp_path / "t.csv", "kind", "site")


def check_folds(frame, tasks, depth):
    for split in splits(tasks, assign(tasks, 3, 0)):
        train = frame.drop(frame.index[split.rows])
        fill = {"mass": train["mass"].median(), "coat": train["coat"].mean()}
        np.testing.assert_allclose(split.train.X, train.fillna(fill), atol=1e-12)
        np.testing.assert_allclose(split.test.X, frame.iloc[split.rows].fillna(fill), atol=1e-12)
        if depth > 1:
            check_folds(train, split.train, depth - 1)


def test_folds_and_their_inner_folds_fill_from_their_training_rows(frame_and_table):
    check_folds(*frame_and_table, depth=2)


def test_folds_fill_standardised_features_again(frame_and_table):
    frame, table = frame_and_table
    model = Euclidean(preprocessor=StandardScaler()).fit(table)
    check_folds((frame - model.preprocessor_.mean_) / model.preprocessor_.scale_, model.result_.problem.tasks, 1)


def test_a_loaded_model_fills_its_folds_again(frame_and_table):
    frame, table = frame_and_table
    check_folds(frame, loads(dumps(Euclidean().fit(table))).result_.problem.tasks, 1)


def test_further_rows_leave_the_old_gaps_marked(frame_and_table):
    frame, table = frame_and_table
    further = pd.DataFrame({"mass": [7.0, 9.0], "coat": [0.0, 1.0]}, index=[48, 49])
    tasks = append_rows(table, mc.Tasks.from_arrays(further, ["cat", "dog"], ["a", "b"]))
    check_folds(pd.concat([frame, further]), tasks, 1)


def test_mixed_columns_are_not_filled_again(frame_and_table):
    tasks = Euclidean(preprocessor=PCA(2)).fit(frame_and_table[1]).result_.problem.tasks
    for split in splits(tasks, assign(tasks, 3, 0)):
        np.testing.assert_array_equal(split.test.X, tasks.X[split.rows])


def test_the_automatic_model_of_a_table_with_gaps_is_saved(frame_and_table):
    _, table = frame_and_table
    model = mc.AutoMetric(families=["euclidean"]).fit(table)
    np.testing.assert_array_equal(loads(dumps(model)).predict_proba(table.X, "a"), model.predict_proba(table.X, "a"))
