import os
from unittest.mock import Mock

import pytest

import mtml_convex as mc
from mtml_convex.solvers.exact import backends
from tests.support import KNOWN_CASES, known_cases, known_problem

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
COPT_IS_LICENSED = os.environ.get("MTML_TEST_COPT") == "licensed"


def case_of(method):
    return next(case for case in KNOWN_CASES if case["method"] == method)


def beyond_copts_free_size():
    return mc.solve(known_problem(case_of("lmnn")), "copt", solver_options={"constraint_generation": False})


def mosek_is_licensed():
    mosek = pytest.importorskip("mosek")
    try:
        with mosek.Env() as environment:
            environment.checkoutlicense(mosek.feature.pton)
    except mosek.Error:
        return False
    return True


@pytest.fixture
def _copt():
    if not os.environ.get("MTML_TEST_COPT"):
        pytest.skip("COPT's free mode is for non-commercial use; set MTML_TEST_COPT=1 to run with it")
    pytest.importorskip("coptpy")


@pytest.mark.parametrize(("solver", "install"), [("mosek", r"\[mosek\]"), ("copt", "coptpy"), ("qics", r"\[qics\]")])
def test_a_missing_package_is_named(monkeypatch, solver, install):
    monkeypatch.setattr(backends, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=f"pip install .*{install}"):
        mc.solve(known_problem(KNOWN_CASES[0]), solver)


@known_cases
def test_mosek_without_a_licence_says_so(case):
    if mosek_is_licensed():
        pytest.skip("MOSEK has a licence here")
    with pytest.raises(mc.UnsupportedError, match="MOSEK has no licence"):
        mc.solve(known_problem(case), "mosek", time_limit=100, solver_options={"mosek_params": {"MSK_IPAR_LOG": 0}})


@known_cases
def test_mosek_meets_the_known_optimum(case):
    if not mosek_is_licensed():
        pytest.skip("needs a MOSEK licence")
    result = mc.solve(known_problem(case), "mosek", 1e-6)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(case["optimum"], rel=1e-6)


@pytest.mark.usefixtures("_copt")
@pytest.mark.parametrize("method", ["mt_scml", "tml", "online_smdm"])
def test_copt_meets_the_known_optimum(method):
    result = mc.solve(known_problem(case_of(method)), "copt", 1e-6, time_limit=100)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(case_of(method)["optimum"], rel=1e-6)


@pytest.mark.usefixtures("_copt")
def test_copt_is_not_given_the_cones_that_it_misjudges():
    with pytest.raises(mc.UnsupportedError, match=r"PSD and exponential.*cbf"):
        mc.solve(known_problem(case_of("mtmcml")), "copt")


@pytest.mark.usefixtures("_copt")
def test_copt_beyond_its_free_size_asks_for_a_licence():
    if COPT_IS_LICENSED:
        pytest.skip("COPT has a licence here")
    with pytest.raises(mc.UnsupportedError, match="Without a licence it takes at most 2000"):
        beyond_copts_free_size()


@pytest.mark.usefixtures("_copt")
@pytest.mark.skipif(not COPT_IS_LICENSED, reason="needs a COPT licence, and MTML_TEST_COPT=licensed")
def test_copt_with_a_licence_solves_beyond_its_free_size():
    result = beyond_copts_free_size()
    assert result.status == "optimal"
    assert result.objective == pytest.approx(case_of("lmnn")["optimum"], rel=1e-4)


def test_only_a_copt_that_never_started_is_taken_to_lack_a_licence():
    """With a stand-in for CVXPY's call, so that it runs where COPT may not."""

    def call(status):
        chain = Mock(**{"solve_via_data.return_value": {"model": Mock(status=status)}})
        return backends.BACKENDS["copt"].call(Mock(), {"dims": Mock(exp=0), "A": Mock(shape=(2500, 30))}, chain, {})

    assert call(1)[0]["model"].status == 1
    with pytest.raises(mc.UnsupportedError, match=r"Without a licence.*this model has 2,500"):
        call(0)
