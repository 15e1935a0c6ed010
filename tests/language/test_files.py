"""Each known model goes through a model file, a CVXPY script and a CBF file, and keeps its optimum."""

from unittest.mock import Mock

import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.solvers.export.script import losses
from mtml_convex.solvers.export.script.draft import NoShortForm
from tests import known_models as known
from tests.export.support import run_script
from tests.support import swept
from validation import what_works
from validation.outside_solvers import plain_cbf

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning", "ignore:Solution may be inaccurate")
STORABLE = [model for model in known.CASES if model not in (known.a_term_in_cvxpy, known.no_feasible_point)]


@pytest.mark.parametrize("model", swept(STORABLE, [known.budget]))
def test_a_saved_result_is_proven_again(model, tmp_path):
    result = mc.solve(model())
    mc.save(result, tmp_path / "result.mtml")
    loaded = mc.load(tmp_path / "result.mtml")
    assert loaded.problem.latex() == result.problem.latex()
    assert loaded.problem.weights == result.problem.weights
    report = mc.verify(loaded.problem, dict(loaded.variables), multipliers=loaded.multipliers, time_limit=0)
    assert report.ok
    assert report.objective == pytest.approx(known.CASES[model], rel=1e-4)


@pytest.mark.parametrize("model", swept(STORABLE, [known.unit_trace]))
def test_exported_files_have_the_known_optimum(model, tmp_path):
    problem = model()
    optimum = pytest.approx(known.CASES[model], rel=1e-5)
    script, cbf = (mc.export(problem, tmp_path / name).path for name in ("p.py", "p.cbf"))
    assert problem.objective(dict(mc.read_solution(script, run_script(script)))) == optimum
    solution = mc.read_solution(cbf, plain_cbf(cbf))
    assert solution.objective == optimum
    assert solution.problem.objective(dict(solution)) == optimum


def test_an_infeasible_model_stays_so(tmp_path):
    problem = known.no_feasible_point()
    with pytest.raises(SystemExit):
        run_script(mc.export(problem, tmp_path / "p.py").path)
    with pytest.warns(mc.ConvergenceWarning):
        mc.save(mc.solve(problem), tmp_path / "result.mtml")
    assert mc.load(tmp_path / "result.mtml").conflict == tuple(problem.constraints)


def test_a_shape_with_no_short_form_is_written_as_cone_data(tmp_path, monkeypatch):
    monkeypatch.setattr(losses, "shape_code", Mock(side_effect=NoShortForm))
    problem = what_works.coupled(F.PairLoss(shape="huber", width=0.5), F.Fusion(what_works.M))
    script = mc.export(problem, tmp_path / "p.py").path
    assert "cone data" in script.read_text(encoding="utf-8")
    at_solution = problem.objective(dict(mc.read_solution(script, run_script(script))))
    assert at_solution == pytest.approx(mc.solve(problem, tol=1e-6).objective, rel=1e-5)
