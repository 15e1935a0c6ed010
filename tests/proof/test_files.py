"""`prove`, the two commands, and the checker as a copied file."""

import json
import shutil
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from click.testing import CliRunner
from flint import arb, ctx

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._cli import main
from mtml_convex._proof import checker
from mtml_convex._proof.writer import bracket
from mtml_convex.formulations.numerics.shapes import SHAPES
from tests.proof.changes import proof, solved
from tests.proof.problems import M, X, task, tasks, y
from tests.support import known_tasks


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_a_copy_of_the_checker_needs_nothing_of_the_package(tmp_path):
    found = mc.prove(solved("mt_lmnn"), tmp_path / "a.proof")
    shutil.copy(checker.__file__, tmp_path / "copy_of_it.py")
    code = "import runpy, sys; sys.modules['mtml_convex'] = None; runpy.run_path('copy_of_it.py', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, "a.proof", "--json"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert [json.loads(done.stdout)[key] for key in ("valid", "lower", "upper")] == [True, found.lower, found.upper]


def test_the_commands(tmp_path):
    model, path = mc.MTLMNN(k=2).fit(X, y, task), tmp_path / "m.proof"
    mc.save(model, tmp_path / "m.mtml")
    assert run("prove", tmp_path / "m.mtml").exit_code == 0
    found = json.loads(run("check", path, "--json").stdout)
    assert found["valid"]
    assert found["upper"] == pytest.approx(model.result_.objective, rel=1e-9)
    assert "each with every candidate of another class" in run("check", path).stdout

    document = json.loads(path.read_text())
    document["point"]["values"]["M0"][0][0][0] = -1e-300
    path.write_text(json.dumps(document))
    outcome = run("check", path, "--json")
    assert outcome.exit_code == 5
    assert [json.loads(outcome.stdout)[key] for key in ("valid", "lower", "upper")] == [False, found["lower"], None]

    path.write_text(json.dumps(document | {"version": 2}))
    assert "reads version 1" in run("check", path).stdout
    assert run("check", tmp_path / "none.proof", "--json").exit_code == 1


def test_what_cannot_be_proven_is_refused(tmp_path):
    class Mine(F.Frobenius):
        pass

    path = tmp_path / "a.proof"
    with pytest.raises(mc.UnsupportedError, match="'mine' is a Mine"):
        mc.prove(mc.Result(F.Problem(tasks, M, Mine(M)), mc.Status.OPTIMAL, "", variables={}), path)
    with pytest.raises(mc.NotConvexError, match="relaxation"):
        mc.prove(mc.Result(F.mtmlcs(tasks, 2), mc.Status.STATIONARY, ""), path)
    with pytest.raises(TypeError, match="got Problem"):
        mc.prove(F.lmnn(tasks), path)
    assert not path.exists()


def test_no_bound_rises_above_an_optimum_that_needs_a_huge_metric():
    """Start and end times whose difference gives the class, so the optimum is 0."""
    labels, start = np.arange(20) % 2, np.random.default_rng(0).integers(0, 10**8, 20)
    problem = F.lmnn(mc.Tasks.from_arrays(np.c_[start, start + 1 + 2 * labels] / 2.0**25, labels))
    best = {"M": np.array([[[1.0, -1], [-1, 1]]]) * 2.0**50}
    assert bracket(mc.Result(problem, mc.Status.INACCURATE, "", variables=best))[:2] == (0.0, 0.0)
    assert bracket(mc.Result(problem, mc.Status.INACCURATE, "", variables={"M": np.zeros((1, 2, 2))})).lower == 0


def test_an_equality_that_no_float_meets_is_met_exactly():
    one = mc.Tasks.from_arrays(X[:, :1], y)
    found = bracket(mc.solve(F.Problem(one, M, F.Frobenius(M), constraints=[3 * F.Trace(M) == 1]), "clarabel"))
    assert Fraction(found.lower) <= Fraction(1, 9) <= Fraction(found.upper) <= Fraction(1, 9) + Fraction(1e-16)


@pytest.mark.parametrize(("corner", "expected"), [(1.0, True), (1 + 2.0**-52, True), (1 - 2.0**-53, False)])
def test_the_psd_test_has_no_slack(corner, expected):
    with ctx.workprec(checker.BITS), np.errstate(all="ignore"):
        matrix = checker.exact(np.array([[2.0**80, 2.0**40], [2.0**40, corner]]))
        assert checker.is_psd(matrix) == expected
        assert not checker.is_psd(matrix + arb(0, 1e-15))


@pytest.mark.parametrize(
    ("name", "key", "fault"),
    [
        ("mt_lmnn", "loads", "above its comparison's weight"),
        ("rml", "loads", "above its comparison's weight"),
        ("fusion", "slope", "too long"),
        ("nuclear", "slope", "too long"),
    ],
)
def test_a_multiplier_just_out_of_range_is_refused(name, key, fault):
    document = proof(name)
    for witness in filter(None, document["multipliers"]["terms"]):
        for own in witness if isinstance(witness, list) else [witness]:
            if key in own:
                own[key] = np.multiply(own[key], 1.001)
    found = checker.check(document)
    assert found.lower == -np.inf
    assert fault in found.faults[0]


def test_a_shape_that_the_checker_lacks_is_refused_by_name(monkeypatch, tmp_path):
    monkeypatch.setitem(SHAPES, "mine", SHAPES["squared"])
    problem = F.Problem(known_tasks(), F.PSD("M"), F.PairLoss(shape="mine"))
    with pytest.raises(mc.UnsupportedError, match=r"knows the shapes .*'hinge'.*got 'mine'"):
        mc.prove(mc.solve(problem), tmp_path / "a.proof")
