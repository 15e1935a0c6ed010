"""Files that MOSEK, COPT and CSDP wrote, read with version-1 sidecars: whole, damaged and mismatched."""

import gzip
import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex._storage import dumps
from mtml_convex.solvers.export.answers import parse_answer
from tests.export.make_fixtures import fixture_problem
from tests.export.support import FIXTURES, damaged
from validation import outside_solvers as outside

V1 = FIXTURES / "v1"
SOLVERS = {
    "p.mosek.sol": "MOSEK",
    "p.mosek.jsol": "MOSEK",
    "p.copt.sol": "COPT",
    "p.csdp": "CSDP",
}
each_file = pytest.mark.parametrize("name", SOLVERS)


def source_of(name):
    return V1 / ("p.dat-s" if name == "p.csdp" else "p.cbf")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("solutions") / "answer.sol"


@pytest.fixture(scope="module")
def optimum():
    return mc.solve(fixture_problem(), solver="clarabel", tol=1e-7)


@each_file
def test_genuine_files_give_named_matrices_and_a_verdict(name, optimum):
    solution = mc.read_solution(source_of(name), V1 / name)
    assert solution.solver == SOLVERS[name]
    assert solution.objective == pytest.approx(optimum.objective, rel=1e-6)
    for task in ("north", "south"):
        np.testing.assert_allclose(solution.metrics[task], optimum.metrics[task], atol=1e-3)
    assert mc.verify(solution.problem, solution, tol=1e-6).ok


@each_file
@pytest.mark.parametrize("change", [gzip.compress, lambda content: content.replace(b"\n", b"\r\n")])
def test_gzip_and_windows_line_ends(scratch, name, change):
    scratch.write_bytes(change((V1 / name).read_bytes()))
    assert (
        mc.read_solution(source_of(name), scratch).objective == mc.read_solution(source_of(name), V1 / name).objective
    )


@each_file
def test_a_file_cut_short_is_refused(scratch, name):
    content = (V1 / name).read_bytes().rstrip()
    line_ends = [match.end() for match in re.finditer(b"\n", content)]
    for length in {*range(0, len(content), len(content) // 15), *line_ends[1::25], *line_ends[-2:], len(content) - 1}:
        scratch.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"answer\.sol"):
            mc.read_solution(source_of(name), scratch)


@each_file
def test_a_changed_matrix_entry_is_refused(scratch, name):
    entry = mc.read_solution(source_of(name), V1 / name)["M0"][0, 0]
    pattern = re.compile(r"-?\d+\.\d+(?:e[-+]\d+)?")
    text = (V1 / name).read_text()
    start = max(text.find("\nVARIABLES"), 0)  # in MOSEK's file, the constraints come first
    number = next(number for number in pattern.finditer(text, start) if np.isclose(float(number[0]), entry))
    scratch.write_text(text[: number.start()] + str(entry + 0.1) + text[number.end() :])
    with pytest.raises(ValueError, match=r"constraints.*damaged"):
        mc.read_solution(source_of(name), scratch)


def test_a_changed_objective_is_refused(scratch):
    scratch.write_text((V1 / "p.copt.sol").read_text().replace("value ", "value 1"))
    with pytest.raises(ValueError, match="states the objective"):
        mc.read_solution(V1 / "p.cbf", scratch)


def test_the_answer_to_another_weight_is_refused(tmp_path):
    first, second = (mc.export(fixture_problem(gamma), tmp_path / f"{gamma}.cbf").path for gamma in (2.0, 2.001))
    answer = outside.plain_cbf(first)
    assert mc.read_solution(first, answer).objective > 0
    with pytest.raises(ValueError, match="stamp"):
        mc.read_solution(second, answer)


def test_the_answer_to_another_format_is_refused():
    with pytest.raises(ValueError, match="answers another export"):
        mc.read_solution(V1 / "p.cbf", V1 / "p.csdp")
    with pytest.raises(ValueError, match=r"dual problem.*CBF"):
        mc.read_solution(V1 / "p.dat-s", V1 / "dual.copt.sol")
    with pytest.raises(ValueError, match=r"only with the export that it solves"):
        mc.read_solution(fixture_problem(), V1 / "p.csdp")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("p.mosek.sol", "SOLUTION STATUS     : UNKNOWN", "SOLUTION STATUS     : PRIMAL_INFEASIBLE_CER"),
        ("p.mosek.jsol", '"solsta":"unknown"', '"solsta":"dual_infeas_cer"'),
    ],
)
def test_a_certificate_is_no_solution(scratch, name, old, new):
    scratch.write_text((V1 / name).read_text().replace(old, new))
    with pytest.raises(ValueError, match="no solution"):
        mc.read_solution(source_of(name), scratch)


def test_sidecars_that_are_missing_stale_foreign_or_newer(tmp_path):
    answer = V1 / "p.mosek.sol"
    path = tmp_path / "p.cbf"
    sidecar = tmp_path / "p.cbf.sidecar"
    with pytest.raises(FileNotFoundError, match=r"no .*p\.cbf\.sidecar"):
        mc.read_solution(path, answer)
    mc.export(fixture_problem(3.0), path)
    shutil.copy(V1 / "p.cbf.sidecar", sidecar)
    with pytest.raises(ValueError, match=r"written with another p.cbf"):
        mc.read_solution(path, answer)
    assert mc.read_solution(sidecar, answer).solver == "MOSEK"
    for stored, message in [
        (fixture_problem(), "not the sidecar"),
        ({"sidecar_version": 99}, "version 99.*Upgrade"),
        ({"sidecar_version": 1}, "damaged"),
    ]:
        sidecar.write_bytes(dumps(stored))
        with pytest.raises(ValueError, match=message):
            mc.read_solution(sidecar, answer)


@each_file
@settings(max_examples=60)
@given(data=st.data())
def test_fuzzed_solutions_are_refused_or_nearly_unchanged(scratch, optimum, name, data):
    scratch.write_bytes(data.draw(damaged((V1 / name).read_bytes())))
    try:
        solution = mc.read_solution(source_of(name), scratch)
    except ValueError as error:
        refusal = str(error)
    else:
        refusal = None
        np.testing.assert_allclose(solution.metrics["north"], optimum.metrics["north"], atol=0.05)
    assert refusal is None or scratch.name in refusal


@settings(max_examples=60)
@given(content=damaged((V1 / "p.cbf.sidecar").read_bytes()))
def test_fuzzed_sidecars_are_refused_or_unchanged(scratch, optimum, content):
    sidecar = scratch.with_suffix(".sidecar")
    sidecar.write_bytes(content)
    try:
        solution = mc.read_solution(sidecar, V1 / "p.copt.sol")
    except ValueError as error:
        refusal = str(error)
    else:
        refusal = None
        assert solution.problem.objective(solution) == pytest.approx(optimum.objective, rel=1e-6)
    assert refusal is None or sidecar.name in refusal


@settings(max_examples=100)
@given(st.sampled_from(["", "NAME :\n", "# Objective value", '{"CoptVersion":', "1 2\n1 "]), st.text(max_size=40))
def test_arbitrary_text_gives_finite_numbers_or_a_value_error(start, text):
    try:
        answer = parse_answer(start + text + "\n")
    except ValueError:
        return
    assert np.isfinite(answer.x).all()


@pytest.mark.parametrize(
    ("statuses", "chosen"),
    [
        ({"basic": "optimal"}, "basic"),
        ({"interior": "optimal", "basic": "optimal"}, "basic"),
        ({"interior": "optimal", "basic": "unknown"}, "interior"),
        ({"interior": "unknown"}, "interior"),
        ({"basic": "prim_infeas_cer"}, "holds no solution"),
        ({}, "stopped before it had a point"),
    ],
)
def test_mosek_may_write_a_basic_solution_or_an_interior_one_or_both(statuses, chosen):
    points = {"basic": [1.0, 2.0], "interior": [1.1, 1.9]}
    text = json.dumps({"Task/solutions": {kind: {"solsta": s, "xx": points[kind]} for kind, s in statuses.items()}})
    if chosen in points:
        assert parse_answer(text).x.tolist() == points[chosen]
    else:
        with pytest.raises(ValueError, match=chosen):
            parse_answer(text)
