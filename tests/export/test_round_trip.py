"""Export, an independent reader, read_solution and verify. `python -m validation.round_trip` does every pairing."""

import functools

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from tests import known_models
from tests.export.support import needs_copt, needs_csdp, needs_dsdp, needs_mosek, needs_sdpa, needs_sedumipy, run_script
from tests.support import KNOWN_CASES, known_problem
from validation import outside_solvers as outside
from validation.round_trip import CASES, ROUGH_TOLERANCE, TOLERANCE, round_trip, small_tasks

pytestmark = pytest.mark.filterwarnings("ignore:.*APPROXIMATE", "ignore:Solution may be inaccurate")

NOT_IN_SDPA = {
    "gpmtml": "exponential",
    "gpmtml, Mc fixed": "exponential",
    "m2sl, p = √3": "power",
    "mtmcml": "exponential",
    "mcml": "exponential",
    "itml": "exponential",
}
EVERY_CONE = ["mt_lmnn", "mtmcml", "m2sl, p = √3"]


@functools.cache
def case(name):
    return CASES[name]()


def assert_round_trip(problem, path, reader):
    report, error = round_trip(problem, path, reader)
    assert report.ok, str(report)
    assert error <= TOLERANCE
    return report


@pytest.mark.parametrize("name", CASES)
def test_cbf_and_script(tmp_path, name):
    report = assert_round_trip(case(name), tmp_path / "p.cbf", outside.plain_cbf)
    script = mc.export(case(name), tmp_path / "p.py").path
    assert "cone data" not in script.read_text(encoding="utf-8")
    solution = mc.read_solution(script, run_script(script))
    # The bound just proven serves the script's answer too, and saves a solve.
    feasible = {key: case(name).variables[key].project(value, case(name).tasks) for key, value in solution.items()}
    assert case(name).objective(feasible) == pytest.approx(report.lower_bound, rel=TOLERANCE)


@needs_csdp
@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_IN_SDPA])
def test_sdpa_with_csdp(tmp_path, name):
    assert_round_trip(case(name), tmp_path / "p.dat-s", outside.csdp)


@pytest.mark.parametrize("name", ["mt_lmnn", pytest.param("tml", marks=pytest.mark.sweep), "diagonal, second-order"])
@pytest.mark.parametrize(
    ("suffix", "reader"),
    [
        pytest.param(".dat-s", outside.dsdp, marks=needs_dsdp),
        pytest.param(".dat-s", outside.sdpa, marks=needs_sdpa),
        (".mat", outside.plain_sedumi),
        pytest.param(".mat", outside.sedumipy, marks=needs_sedumipy),
    ],
)
def test_other_semidefinite_solvers(tmp_path, name, suffix, reader):
    report, error = round_trip(case(name), tmp_path / f"p{suffix}", reader, ROUGH_TOLERANCE)
    assert report.ok, str(report)
    assert error <= ROUGH_TOLERANCE


@needs_mosek
def test_mosek_finds_constraints_by_name(tmp_path):
    import mosek

    M = F.PSD("M")
    limits = [(F.Trace(M) <= 2).named("budget"), (M >> 0.1 * F.identity).named("floor")]
    problem = F.Problem(small_tasks(), M, F.PairLoss() + F.Frobenius(M), constraints=limits)
    for suffix in (".ptf", ".task"):
        with mosek.Task() as task:
            task.readdata(str(mc.export(problem, tmp_path / f"p{suffix}").path))
            sizes = {task.getaccname(place): task.getaccn(place) for place in range(task.getnumacc())}
        assert (sizes["budget"], sizes["floor"]) == (1, 6)


@pytest.mark.parametrize(("name", "cone"), NOT_IN_SDPA.items())
def test_sdpa_names_the_cone_that_it_lacks(tmp_path, name, cone):
    with pytest.raises(mc.UnsupportedError, match=rf"SDPA cannot hold the {cone} cone.*CBF \(\.cbf\)"):
        mc.export(case(name), tmp_path / "p.dat-s")
    with pytest.raises(mc.UnsupportedError, match=rf"SeDuMi's format cannot hold the {cone} cone"):
        mc.export(case(name), tmp_path / "p.mat")
    assert not list(tmp_path.iterdir())


@needs_mosek
@pytest.mark.parametrize("name", EVERY_CONE)
@pytest.mark.parametrize("suffix", [".cbf.gz", ".ptf", ".task"])
def test_mosek_parses(tmp_path, name, suffix):
    assert_round_trip(case(name), tmp_path / f"p{suffix}", outside.mosek_as_parser)


@needs_mosek
@pytest.mark.parametrize("suffix", [".ptf.gz", ".task.gz"])
def test_mosek_formats_gzipped(tmp_path, suffix):
    path = tmp_path / f"p{suffix}"
    assert_round_trip(case("rdml"), path, functools.partial(outside.mosek_as_parser, suffix=".jsol"))
    assert path.read_bytes().startswith(b"\x1f\x8b")


@needs_mosek
def test_mosek_solves_where_it_has_a_licence(tmp_path):
    import mosek

    def with_mosek(path):
        with mosek.Task() as task:
            task.readdata(str(path))
            try:
                task.optimize()
            except mosek.Error as error:
                if "licen" not in str(error).lower():
                    raise
                pytest.skip("needs a MOSEK licence")
            task.writesolution(mosek.soltype.itr, str(tmp_path / "p.sol"))
        return tmp_path / "p.sol"

    assert_round_trip(case("mt_lmnn"), tmp_path / "p.cbf", with_mosek)


@needs_copt
@pytest.mark.parametrize("name", ["mt_lmnn", "mtmcml", "m2sl"])
def test_copt_solves(tmp_path, name):
    assert_round_trip(case(name), tmp_path / "p.cbf.gz", outside.copt)


@pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
@pytest.mark.parametrize("method", ["tml", "online_smdm"])
def test_file_has_the_known_optimum(tmp_path, method):
    known = next(case for case in KNOWN_CASES if case["method"] == method)
    path = mc.export(known_problem(known), tmp_path / "p.cbf").path
    assert mc.read_solution(path, outside.plain_cbf(path)).objective == pytest.approx(known["optimum"], rel=1e-6)


def test_features_far_from_unit_scale(tmp_path):
    tasks = mc.Tasks.from_arrays(100 * small_tasks().X, np.arange(20) // 2 % 2, np.arange(20) % 2)
    assert_round_trip(F.mt_lmnn(tasks, k=1, gamma0=1.0, gamma=1.0), tmp_path / "p.cbf", outside.plain_cbf)


def test_script_needs_nothing_but_itself(tmp_path):
    mc.export(case("mt_lmnn"), tmp_path / "p.py")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    answer = outside.script((tmp_path / "p.py").rename(elsewhere / "p.py"))
    solution = mc.read_solution(tmp_path / "p.py", answer)
    assert mc.verify(solution.problem, solution, tol=TOLERANCE).ok
    assert np.linalg.eigvalsh(solution["M"]).min() < 1e-6  # so the cone was put to the test


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
@pytest.mark.parametrize(
    ("model", "name", "reader"),
    [
        (known_models.must_and_cannot_link, "p.cbf", outside.plain_cbf),
        (known_models.authors_mt_lmnn, "p.py", run_script),
    ],
)
def test_an_answer_that_just_misses_its_constraints_is_judged_where_it_is(tmp_path, model, name, reader):
    report, _ = round_trip(model(), tmp_path / name, reader, ROUGH_TOLERANCE, mc.solve(model(), "clarabel", 1e-7))
    assert report.ok, str(report)
    assert report.objective == pytest.approx(known_models.CASES[model], rel=1e-5)
