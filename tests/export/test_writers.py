"""The cone data and the two writers, on plain CVXPY problems."""

import gzip

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex._export.formats import FORMATS
from mtml_convex.solvers.export import text
from mtml_convex.solvers.export.answers import parse_answer
from mtml_convex.solvers.export.cbf import cbf_text
from mtml_convex.solvers.export.elimination import without_equalities
from mtml_convex.solvers.export.from_cvxpy import cone_program
from mtml_convex.solvers.export.sdpa import sdpa_text
from tests.export.support import needs_csdp, needs_mosek
from validation import outside_solvers as outside


def projection(order=4, offset=-3.0, seed=0):
    """The nearest PSD matrix to an indefinite one, whose cone is active, with an equality and a constant."""
    target = np.random.default_rng(seed).standard_normal((order, order))
    target += target.T
    w = cp.Variable(2, nonneg=True)
    M = cp.Variable((order, order), PSD=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(M - target) + offset), [w == M[0, :2] + 10])
    values, vectors = np.linalg.eigh(target)
    nearest = (vectors * np.maximum(values, 0)) @ vectors.T
    expected = {"M": nearest, "w": 2 * nearest[0, :2] + 21, "rows": nearest[:2]}
    return problem, {"M": M, "w": 2 * w + 1, "rows": M[:2]}, expected, np.square(nearest - target).sum() + offset


def solved(program, path, reader):
    text.write_text(path, (cbf_text if path.suffix == ".cbf" else sdpa_text)(program, ["a note"]))
    solution = reader(path)
    return np.load(solution) if solution.suffix == ".npy" else parse_answer(solution.read_text()).x


CBF_READERS = [outside.plain_cbf, pytest.param(outside.mosek_as_parser, marks=needs_mosek)]


@pytest.mark.parametrize("offset", [-3.0, 2.0])
@pytest.mark.parametrize("eliminate", [False, True])
@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("p.cbf", outside.plain_cbf),
        pytest.param("p.cbf", outside.mosek_as_parser, marks=needs_mosek),
        pytest.param("p.dat-s", outside.csdp, marks=needs_csdp),
    ],
)
def test_projection_matches_its_closed_form(tmp_path, name, reader, eliminate, offset):
    problem, named, expected, optimum = projection(offset=offset)
    program, readouts = cone_program(problem, named)
    if eliminate:
        program, readouts = without_equalities(program, readouts)
        assert program.cones.zero == 0
    program = program.without_offset() if name == "p.dat-s" else program
    x = solved(program, tmp_path / name, reader)
    assert program.cost @ x + program.offset == pytest.approx(optimum, rel=1e-6)
    for key, value in expected.items():
        np.testing.assert_allclose(readouts[key](x), value, atol=2e-3)


@needs_csdp
def test_equalities_that_cannot_be_solved_one_by_one_become_pairs(tmp_path):
    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.norm(x)), [cp.sum(x) == 6, x @ [1, 2, 3] == 14])
    program, readouts = without_equalities(*cone_program(problem, {"x": x}))
    assert program.cones.zero == 2
    np.testing.assert_allclose(readouts["x"](solved(program, tmp_path / "p.dat-s", outside.csdp)), [1, 2, 3], atol=1e-5)


@pytest.mark.parametrize("reader", CBF_READERS)
def test_exponential_and_power_cones(tmp_path, reader):
    u, x, y, z = (cp.Variable(2) for _ in range(4))
    alpha = np.array([0.3, 0.8])
    constraints = [cp.PowCone3D(x, y, z, alpha), x + y == 1]
    problem = cp.Problem(cp.Minimize(cp.sum(cp.exp(u) - cp.multiply([2, 5], u) - z)), constraints)
    program, readouts = cone_program(problem, {"u": u, "x": x})
    answer = solved(program, tmp_path / "p.cbf", reader)
    np.testing.assert_allclose(readouts["u"](answer), np.log([2, 5]), atol=1e-3)
    np.testing.assert_allclose(readouts["x"](answer), alpha, atol=1e-3)
    with pytest.raises(mc.UnsupportedError, match=r"exponential or the power cone.*\.cbf"):
        FORMATS[".dat-s"].check_cones(program.cones.kinds())


@pytest.mark.parametrize("reader", CBF_READERS)
def test_a_matrix_of_order_one_is_written_as_an_inequality(tmp_path, reader):
    a = cp.Variable((1, 1), PSD=True)
    B = cp.Variable((2, 2), PSD=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(a + 1) + cp.sum_squares(B - np.diag([2, -1]))))
    program, readouts = cone_program(problem, {"a": a, "B": B})
    assert program.cones.semidefinite == (2,)
    x = solved(program, tmp_path / "p.cbf", reader)
    np.testing.assert_allclose([readouts["a"](x)[0, 0], *readouts["B"](x).ravel()], [0, 2, 0, 0, 0], atol=1e-3)


def test_a_variable_that_nothing_uses_is_left_out_and_read_as_zero():
    x = cp.Variable(2)
    idle = cp.Variable(3)
    program, readouts = cone_program(cp.Problem(cp.Minimize(cp.sum(x)), [x >= 1]), {"idle": idle, "x": x})
    assert len(program.cost) == 2
    assert readouts["idle"](np.array([4.0, 5.0])).tolist() == [0, 0, 0]
    assert readouts["x"](np.array([4.0, 5.0])).tolist() == [4, 5]


@pytest.mark.parametrize("writer", [cbf_text, sdpa_text])
def test_text_does_not_depend_on_the_blocks_or_on_gzip(tmp_path, monkeypatch, writer):
    program, _ = cone_program(*projection()[:2])
    whole = "".join(writer(program))
    monkeypatch.setattr(text, "_BLOCK", 3)
    text.write_text(tmp_path / "p.gz", writer(program), compress=True)
    assert gzip.decompress((tmp_path / "p.gz").read_bytes()).decode() == whole


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_numbers_read_back_exactly(values):
    assert [float(word) for word in "".join(text.table(np.array(values))).split()] == values


@given(st.text(), st.integers(1, 300))
def test_any_note_stays_a_short_comment(note, repeats):
    for line in "".join(text.comments([note * repeats], "#")).splitlines():
        assert line.startswith("# ")
        assert line.isascii()
        assert line.isprintable()
        assert len(line) < 509
