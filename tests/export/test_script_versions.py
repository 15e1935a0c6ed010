"""Scripts on other releases of CVXPY. MTML_OLD_CVXPY lists folders that hold one each, as PYTHONPATH does."""

import os
import subprocess
import sys

import cvxpy as cp
import pytest

import mtml_convex as mc
from tests.export.support import run_script
from validation.round_trip import CASES

FOLDERS = [folder for folder in os.environ.get("MTML_OLD_CVXPY", "").split(os.pathsep) if folder]
RUN_EACH = "import runpy, sys\nfor path in sys.argv[1:]: runpy.run_path(path)['main']()"


@pytest.mark.skipif(not FOLDERS, reason="needs MTML_OLD_CVXPY, a folder with an older CVXPY")
@pytest.mark.parametrize("folder", FOLDERS or [None])
def test_an_older_cvxpy_reaches_the_optimum(tmp_path, folder):
    names = ["mt_lmnn", "tml", "mcml", "gsml", "itml"]
    scripts = [mc.export(CASES[name](), tmp_path / f"{name}.py").path for name in names]
    environment = {**os.environ, "PYTHONPATH": folder}
    subprocess.run([sys.executable, "-c", RUN_EACH, *scripts], env=environment, cwd=tmp_path, check=True)
    for script in scripts:
        solution = mc.read_solution(script, script.with_suffix(".solution.npz"))
        assert mc.verify(solution.problem, solution, tol=1e-5).ok


@pytest.mark.parametrize(("name", "version"), [("rdml", "1.5.4"), ("m2sl", "1.7.5")])
def test_a_script_stops_where_cvxpy_is_too_old(tmp_path, monkeypatch, name, version):
    script = mc.export(CASES[name](), tmp_path / "p.py").path
    monkeypatch.setattr(cp, "__version__", version)
    with pytest.raises(SystemExit, match=r"needs CVXPY 1\.[68] or later.*pip install"):
        run_script(script)


def test_a_script_stops_if_an_old_cvxpy_solved_another_objective(tmp_path, monkeypatch):
    script, solve = mc.export(CASES["rdml"](), tmp_path / "p.py").path, cp.Problem.solve
    monkeypatch.setattr(cp, "__version__", "1.9.3")
    assert run_script(script).exists()
    script.with_suffix(".solution.npz").unlink()

    def miscompiled(problem, **options):
        solve(problem, **options)
        problem.solution.opt_val *= 0.99

    monkeypatch.setattr(cp.Problem, "solve", miscompiled)
    with pytest.raises(SystemExit, match=r"CVXPY 1\.9\.3 reached.*pip install"):
        run_script(script)
    assert not script.with_suffix(".solution.npz").exists()
