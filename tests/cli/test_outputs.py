"""An output replaces only an earlier output of its own kind, and an unfinished model replaces no finished one."""

import gzip
import signal
import zipfile

import pytest
from click.testing import CliRunner
from scipy.io import savemat

import mtml_convex as mc
from mtml_convex import _outputs
from mtml_convex import formulations as F
from mtml_convex._cli import _with_option_names, main
from tests.storage.specimens import FRAME, LABELS, TASK

COLUMNS = ["--label", "y", "--task", "site"]


def mtml(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with one file of each kind."""
    folder = tmp_path_factory.mktemp("kinds")
    table = FRAME.assign(y=LABELS, site=TASK)
    table.to_csv(folder / "train.csv", index=False)
    table.assign(prediction=LABELS).to_csv(folder / "annotated.csv", index=False)
    table.to_parquet(folder / "train.parquet")
    savemat(folder / "train.mat", {"X": FRAME.to_numpy()})
    (folder / "train.csv.gz").write_bytes(gzip.compress((folder / "train.csv").read_bytes()))
    (folder / "mine.py").write_text("import mtml_convex\n")
    (folder / "mine.html").write_text("<!DOCTYPE html><title>Notes on mtml-convex</title>")
    with zipfile.ZipFile(folder / "other.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", '{"format":"other"}')
    assert mtml("fit", folder / "train.csv", *COLUMNS, "--out", folder / "m.mtml").exit_code == 0
    for command in ("predict", "prove", "export", "report"):
        assert mtml(*commands(folder)[command], folder / OWN[command]).exit_code == 0
    return folder


def commands(folder):
    model = folder / "m.mtml"
    table = folder / "train.csv"
    return {
        "fit": ["fit", table, *COLUMNS, "--out"],
        "predict": ["predict", model, table, "--probabilities", "--out"],
        "prove": ["prove", model, "--out"],
        "export": ["export", model, "--out"],
        "report": ["report", model, "--folds", "0", "--out"],
        "compare": ["compare", table, *COLUMNS, "--out"],
        "compare's table": ["compare", table, *COLUMNS, "--csv"],
        "compare's page": ["compare", table, *COLUMNS, "--report"],
    }


OWN = {"fit": "m.mtml", "predict": "guesses.csv", "prove": "m.proof", "export": "p.cbf", "report": "m.html"}
OWN |= {"compare": "m.mtml", "compare's page": "m.html", "compare's table": None}


@pytest.mark.parametrize(
    "command", [pytest.param(name, marks=[] if name in ("fit", "prove") else pytest.mark.sweep) for name in OWN]
)
def test_a_command_keeps_every_file_of_another_kind(command, made, tmp_path):
    target = tmp_path / {"export": "kept.mat", "report": "kept.html", "compare's page": "kept.html"}.get(
        command, "kept.csv"
    )
    for source in sorted(set(made.iterdir()) - {made / str(OWN[command])}):
        target.write_bytes(source.read_bytes())
        done = mtml(*commands(made)[command], target)
        assert (done.exit_code, target.read_bytes()) == (1, source.read_bytes()), source.name
        assert "so it is kept" in done.output


@pytest.mark.parametrize("command", ["fit", "predict", "prove"])
def test_a_command_replaces_its_own_output_even_if_cut_short_or_empty(command, made, tmp_path):
    whole = (made / OWN[command]).read_bytes()
    target = tmp_path / OWN[command]
    for content in (whole[: len(whole) // 2], b""):
        target.write_bytes(content)
        assert mtml(*commands(made)[command], target).exit_code == 0
        assert len(target.read_bytes()) > len(content)


def test_each_output_is_of_exactly_one_kind(made):
    kinds = {name: kind for name, kind in vars(_outputs).items() if isinstance(kind, _outputs.Kind)}
    outputs = {
        (path.name, name) for path in made.iterdir() for name in kinds if kinds[name].recognises(path.read_bytes())
    }
    assert dict(outputs) == {
        "m.mtml": "MODEL",
        "guesses.csv": "PREDICTIONS",
        "m.proof": "PROOF",
        "p.cbf": "EXPORT",
        "p.cbf.sidecar": "SIDECAR",
        "m.html": "PAGE",
    }
    assert len(outputs) == len(dict(outputs))


@pytest.mark.parametrize("name", ["p.cbf.gz", "p.dat-s", "p.mat", "p.mat.gz", "p.lp", "p.mps", "p.py"])
def test_an_export_replaces_an_export_whose_sidecar_is_lost(name, tmp_path):
    weights = F.PSD("M", diagonal=True)
    problem = F.Problem(mc.Tasks.from_arrays(FRAME, LABELS), weights, F.TripletLoss(1, 1), name="long " * 14)
    mc.export(problem, tmp_path / name).sidecar.unlink()
    assert mc.export(problem, tmp_path / name).sidecar.exists()


@pytest.mark.parametrize(
    "change", [lambda text: text + "print(1)\n", lambda text: text.replace("Minimize", "Maximize")]
)
def test_a_script_that_was_changed_by_hand_is_kept(change, made, tmp_path):
    problem = mc.load(made / "m.mtml").result_.problem
    script = mc.export(problem, tmp_path / "p.py").path
    script.write_text(changed := change(script.read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.raises(FileExistsError, match="changed since it was exported"):
        mc.export(problem, script)
    assert script.read_text(encoding="utf-8") == changed


def test_the_library_keeps_a_table_too(made):
    model = mc.load(made / "m.mtml")
    for write, name in [(mc.save, "train.csv"), (mc.export, "train.mat"), (mc.export, "mine.py")]:
        before = (made / name).read_bytes()
        with pytest.raises(FileExistsError, match=name):
            write(model.result_.problem, made / name)
        assert (made / name).read_bytes() == before


def test_interrupted_fits_are_saved_beside_a_finished_model(made, tmp_path, monkeypatch):
    finished = (made / "m.mtml").read_bytes()
    fit = mc.MTLMNN.fit
    monkeypatch.setattr(mc.MTLMNN, "fit", lambda *given: signal.raise_signal(signal.SIGINT) or fit(*given))
    out = tmp_path / "m.mtml"
    aside = tmp_path / "m.interrupted.mtml"
    out.write_bytes(finished)
    first = mtml(*commands(made)["fit"], out)
    assert (first.exit_code, f"Saved the model to {aside}" in first.output) == (130, True)
    mtml(*commands(made)["fit"], out, "--warm-start", out, "--set", "gamma=50")
    mtml(*commands(made)["fit"], aside, "--warm-start", aside)
    assert out.read_bytes() == finished
    statuses = {path.name: mc.load(path).result_.status for path in tmp_path.iterdir()}
    assert statuses == {"m.mtml": "optimal", aside.name: "interrupted", "m.interrupted-2.mtml": "interrupted"}


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("It ended 'time_limit'. Raise time_limit.", "It ended 'time_limit'. Raise --time-limit."),
        ("The task's 'max_iter' isn't here; raise max_iter", "The task's 'max_iter' isn't here; raise --max-iter"),
        ("runs/time_limit/max_iter.csv has '`na`'; see `na`.", "runs/time_limit/max_iter.csv has '`na`'; see --na."),
        ("Pass this result as warm_start.", "Pass the saved model as --warm-start."),
    ],
)
def test_only_arguments_are_respelt_as_options(message, shown):
    assert _with_option_names(message) == shown
