import io
import json
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.preprocessing import StandardScaler

import mtml_convex as mc
from mtml_convex._cli import main
from mtml_convex._methods import METHOD_NAMES
from tests.support import base_data, shared_file, swept

FIT = ("fit", "table.csv", "--label", "kind", "--task", "site")


def run(*arguments, status=0):
    outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


def predictions(*arguments):
    return pd.read_csv(io.StringIO(run("predict", *arguments).stdout))


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, task = base_data()
    frame = pd.DataFrame(X * [1, 10, 100, 1000, 0.1], columns=list("abcde"))
    frame = frame.assign(id=np.arange(60) * 7, kind=np.array(list("xyz"))[y], site=np.array(["north", "south"])[task])
    frame.to_csv("table.csv", index=False)
    return frame


def test_fit_and_predict_match_the_library(frame):
    outcome = run(*FIT, "--set", "gamma=3", "--json", "--out", "m.mtml")
    summary = json.loads(outcome.stdout)
    model = mc.MTLMNN(gamma=3, preprocessor=StandardScaler()).fit(frame[list("abcde")], frame.kind, task=frame.site)
    assert [summary[name] for name in ("status", "rows", "features", "tasks")] == ["optimal", 60, 5, 2]
    assert summary["objective"] == pytest.approx(model.result_.objective, rel=1e-9)
    assert summary["gap"] <= 1e-4
    assert "left out (its name marks an id)" in outcome.stderr

    new = frame.drop(columns="kind").iloc[::-1, ::-1]
    new.to_csv("new.csv", sep=";", decimal=",", index=False)
    predicted = predictions("m.mtml", "new.csv", "--probabilities")
    assert list(predicted) == ["line", "id", "site", "prediction", "p(x)", "p(y)", "p(z)"]
    assert predicted.id.tolist() == new.id.tolist()
    assert predicted.prediction.tolist() == model.predict(new, task=new.site).tolist()
    loaded = mc.load("m.mtml")
    rows = mc.read_table("new.csv", like=loaded).to_frame()
    assert loaded.predict(rows, task=rows.site).tolist() == predicted.prediction.tolist()


@pytest.mark.parametrize("method", swept(METHOD_NAMES, quick=["mt-lmnn", "m2sl", "hmml", "tmtl", "cp-mtml", "dmml"]))
def test_every_method_fits_and_predicts(method):
    if method in ("dmml", "mtdcml"):
        pytest.importorskip("torch")
    run(*FIT, "--method", method, "--max-iter", 3, "--pca", 4, "--out", "m.mtml")
    assert set(predictions("m.mtml", "table.csv").prediction) == set("xyz")


def test_a_warm_start_goes_on_from_a_saved_model():
    first = run(*FIT, "--max-iter", 2, "--json", "--out", "m.mtml")
    second = run(*FIT, "--max-iter", 0, "--json", "--warm-start", "m.mtml", "--out", "m.mtml")
    assert "Raise --max-iter, or pass the saved model as --warm-start" in first.stderr
    assert json.loads(second.stdout)["objective"] == pytest.approx(json.loads(first.stdout)["objective"], rel=1e-9)
    assert mc.load("m.mtml").warm_start is False
    assert "Pass --method mt-lmnn" in run(*FIT, "--method", "tml", "--warm-start", "m.mtml", status=1).stderr


def test_fit_says_which_tasks_differ_or_belong_together():
    assert "outliers     none" in run(*FIT, "--method", "robust-mt-lmnn", "--set", "outliers=1e5").stdout
    grouped = (*FIT, "--method", "clustered-mcml", "--set")
    assert "group 1      north, south" in run(*grouped, "fusion=1e3").stdout
    assert json.loads(run(*grouped, "fusion=0", "--json").stdout)["task_groups"] == [["north"], ["south"]]


def test_one_file_per_task(frame):
    for site, rows in frame.groupby("site"):
        rows.drop(columns="site").to_csv(f"{site}.csv", index=False)
    run("fit", "north.csv", "south.csv", "--label", "kind", "--out", "m.mtml")
    by_name = predictions("m.mtml", "south.csv")
    assert set(by_name.task) == {"south"}
    os.rename("south.csv", "new.csv")
    assert "no task 'new'" in run("predict", "m.mtml", "new.csv", status=1).stderr
    assert predictions("m.mtml", "new.csv", "--task-name", "south").equals(by_name)
    assert len(predictions("m.mtml", "new.csv", "--unseen-task", "shared")) == 30


def test_users_text_stays_text(frame):
    frame.assign(kind="=" + frame.kind, site="@é\x1b" + frame.site).to_csv("table.csv", index=False)
    assert "\x1b" not in run(*FIT, "--out", "m.mtml").output
    run("predict", "m.mtml", "table.csv", "--out", "out.csv")
    written = pd.read_csv("out.csv", encoding="utf-8-sig")
    assert set(written.prediction) == {"'=x", "'=y", "'=z"}
    assert written.site.str.startswith("'@é").all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "table.csv", "--label", "kin"], "Is 'kind' meant?"),
        ([*FIT, "--set", "gama=1"], "no argument 'gama'"),
        ([*FIT, "--set", "gamma"], "NAME=VALUE"),
        ([*FIT, "--set", "gamma=-1"], "gamma must be"),
        ([*FIT, "--set", "gamma=big"], "gamma must be"),
        ([*FIT, "--solver", "magic"], "solver must be one of"),
        ([*FIT, "--pca", 9], "--pca can be at most 5"),
        ([*FIT, "--separator", ";"], "set --separator"),
        ([*FIT, "--out", "table.csv"], "would be overwritten"),
        ([*FIT, "--out", "nowhere/m.mtml"], "there is no folder"),
        (["predict", "table.csv", "table.csv"], "not a model file"),
    ],
)
def test_a_mistake_gets_a_message(arguments, message):
    outcome = run(*arguments, status=1)
    assert message in outcome.stderr
    assert outcome.stdout == ""


@pytest.mark.filterwarnings("default")
def test_a_limit_warns_plainly_and_keeps_the_model():
    outcome = run(*FIT, "--max-iter", 1, "--tol", 1e-12, "--json", "--out", "m.mtml")
    assert json.loads(outcome.stdout)["status"] == mc.load("m.mtml").result_.status == "iteration_limit"
    assert "\nWarning: The solver" in outcome.stderr


@pytest.mark.filterwarnings("default")
def test_ctrl_c_keeps_the_best_model_so_far(monkeypatch):
    def interrupt(iterate):
        raise KeyboardInterrupt

    monkeypatch.setattr("mtml_convex._estimators.learner.solve", partial(mc.solve, callback=interrupt))
    assert "interrupted" in run(*FIT, "--out", "m.mtml", status=130).stdout
    assert len(predictions("m.mtml", "table.csv")) == 60


def test_compare():
    options = ["--try", "gamma=1,100", "--set", "k=2", "--folds", 2, "--json", "--csv", "tasks.csv", "--out", "m.mtml"]
    summary = json.loads(run("compare", *FIT[1:], *options, "--report", "page.html").stdout)
    assert "north" in Path("page.html").read_text(encoding="utf-8")
    assert len(summary["tasks"]) == 2
    assert pd.read_csv("tasks.csv").iloc[:, 0].tolist() == ["north", "south"]
    assert len(predictions("m.mtml", "table.csv")) == 60


def test_demo():
    output = run("demo").stdout
    assert len(re.findall(r"(?:first-order|clarabel) +optimal", output)) == 2
    euclidean, per_task, _, multi_task = map(float, re.findall(r"([\d.]+)%", re.search(r"mean .*", output)[0]))
    assert multi_task < min(euclidean, per_task)


@pytest.mark.parametrize(
    ("files", "label", "task", "rows"),
    [
        (["heart_disease_uci.csv"], "heart_disease_status", "dataset_location", 920),
        (["penguins.csv"], "species", "island", 344),
        (["penguins.csv"], "sex", "island", 344),
        (["penguins-raw.csv"], "Species", "Island", 344),
        (["winequality-red.csv", "winequality-white.csv"], "quality", None, 6497),
    ],
)
def test_real_tables_fit_and_predict_as_they_are(files, label, task, rows):
    paths = [shared_file(f"tables/{name}") for name in files]
    roles = ["--label", label, *(["--task", task] if task else [])]
    assert json.loads(run("fit", *paths, *roles, "--max-iter", 1, "--json", "--out", "m.mtml").stdout)["rows"] == rows
    assert len(predictions("m.mtml", *paths)) == rows


def in_new_process(arguments, afterwards="", **environment):
    code = (
        f"import sys\nfrom mtml_convex._cli import main\nmain({list(arguments)}, standalone_mode=False)\n{afterwards}"
    )
    environment["PYTHONPATH"] = str(Path(mc.__file__).parents[1])  # the copy under test, whose kernels are cached
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_help_loads_nothing_heavy():
    output = in_new_process(["--help"], "print({'numpy', 'pandas', 'sklearn', 'numba', 'cvxpy'} & set(sys.modules))")
    assert all(f"\n  {name} " in output for name in ("demo", "fit", "predict", "compare", "report", "export", "verify"))
    assert output.endswith("set()\n")


def test_a_second_fit_compiles_nothing():
    run(*FIT)
    output = in_new_process(FIT, NUMBA_DEBUG_CACHE="1")
    assert "data loaded from" in output
    assert "data saved to" not in output
