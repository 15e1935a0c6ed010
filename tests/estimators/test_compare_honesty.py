"""Ways in which a comparison could mislead: leaks between folds, the edge of a grid, and the wrong winner."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml_convex as mc
from mtml_convex._cli import main
from mtml_convex._compare.baselines import Baseline
from mtml_convex._compare.entries import best_of, explore
from mtml_convex._compare.folds import Folds
from mtml_convex._compare.paths import Path
from mtml_convex._compare.ranking import Ranking
from mtml_convex.model_selection import StratifiedTaskKFold
from tests.estimators.test_compare import related
from tests.support import base_data

QUICK = {"methods": ("tmtl", {}), "suspects": 0, "cv": 2, "tol": 0.1}


def test_coin_tosses_cannot_be_learnt_from_other_subjects():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(40), 6)
    X = rng.normal(size=(40, 6))[subject] + 0.05 * rng.normal(size=(240, 6))
    tasks = mc.Tasks.from_arrays(X, rng.integers(0, 2, 40)[subject])
    leaky, honest = (mc.compare(one, **QUICK).methods.iloc[0] for one in (tasks, tasks.grouped(subject)))
    assert leaky["error"] < 0.1 < 0.3 < honest["error"]
    assert honest["standard_error"] == pytest.approx(np.sqrt(0.25 / 40), rel=0.2)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_no_subject_is_on_both_sides_of_a_fold(seed):
    rng = np.random.default_rng(seed)
    subject = rng.integers(0, 12, 60)
    task = rng.integers(0, 4, 60)
    y = rng.integers(0, 3, 60)
    X = np.column_stack([subject, task])
    folds = Folds(mc.Tasks.from_arrays(X, y, task, groups=subject, unlabelled=rng.random(60) < 0.2), 3, seed, {}, None)
    ours = [(train.X[:, 0], test.X[:, 0]) for train, test, _ in folds.splits(folds.tasks.names)]
    splits = StratifiedTaskKFold(3, task_column=1, grouped=True).split(X, y, subject)
    for train, test in [*ours, *((subject[train], subject[test]) for train, test in splits)]:
        assert len(train) + len(test) == 60 > len(train)
        assert not set(train) & set(test)


def test_a_group_column_reaches_compare_from_the_command_line(tmp_path):
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(40), 5)
    frame = pd.DataFrame(rng.normal(size=(40, 6))[subject] + 0.05 * rng.normal(size=(200, 6)), columns=list("abcdef"))
    frame.assign(y=rng.integers(0, 2, 40)[subject], who=subject).to_csv(file := tmp_path / "t.csv", index=False)
    table = mc.read_table(file, "y", groups="who")
    assert (table.feature_names, len(set(zip(table.groups, subject, strict=True)))) == (tuple("abcdef"), 40)
    options = ["--label", "y", "--group", "who", "--method", "tmtl", "--folds", "2", "--tol", "0.1", "--json"]
    assert json.loads(CliRunner().invoke(main, ["compare", str(file), *options]).stdout)["tasks"][0]["error"] > 0.25
    file.write_text(file.read_text().replace(",39\n", ",\n", 1))
    with pytest.raises(ValueError, match="each row needs a subject"):
        mc.read_table(file, "y", groups="who")


def test_subjects_that_are_the_tasks_are_refused():
    with pytest.raises(ValueError, match="leave groups out"):
        mc.compare(mc.Tasks.from_arrays(*base_data(), groups=base_data()[2]), **QUICK)


def test_a_path_goes_on_while_its_end_is_best():
    tasks = mc.Tasks.from_arrays(*related(rows=40, tasks=2))
    path = Path("baseline", Baseline(), ({"gamma0": 1e4}, {"gamma0": 1e3}), open_ended=True)
    ranking = Ranking("accuracy", tasks.names, {})
    entries = explore(Folds(tasks, 2, 0, {"tol": 0.1}, None), [path], ranking)
    weights = [entry.path.settings[0]["gamma0"] for entry in entries]
    assert min(weights) < best_of(entries, ranking).path.settings[0]["gamma0"] < 1e3


def test_a_winning_baseline_is_the_model_and_the_edge_of_a_grid_is_named(tmp_path, capsys):
    X, y, task = related(rows=40, tasks=2)
    grid = {"methods": ("mtmcml", {"ridge": [1e4, 1e5, 1e6]}), "progress": True}
    compared = mc.compare(mc.Tasks.from_arrays(X, y, task), **QUICK | grid)
    assert compared.best.startswith(compared.methods.nsmallest(1, "error")["method"].item())
    assert compared.best_method.startswith("mtmcml")
    assert "A baseline won" in str(compared)
    assert any("'ridge' is at the edge" in note for note in compared.notes)
    assert "mtmcml:" in capsys.readouterr().err
    mc.save(compared.model, tmp_path / "model.mtml")
    assert mc.load(tmp_path / "model.mtml").score(*(new := related(seed=1, tasks=2))[:2], task=new[2]) > 0.8


def test_a_pca_wider_than_a_fold_is_narrowed_there_alone():
    X = np.random.default_rng(0).normal(size=(12, 20))
    y = np.arange(12) % 2
    preprocessor = make_pipeline(StandardScaler(), PCA(10))
    compared = mc.compare(mc.Tasks.from_arrays(X, y), preprocessor=preprocessor, **QUICK)
    assert compared.model.transform(X).shape == (12, 10)
    assert any("fewer components" in note for note in compared.notes)
