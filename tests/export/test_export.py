"""What `export` refuses, says and leaves behind."""

import ast
import json
import runpy
import sys
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._export import write
from mtml_convex.solvers.export import cbf
from tests.export.support import needs_csdp, needs_dsdp, needs_mosek, needs_sdpa, run_script
from tests.support import base_data
from validation import outside_solvers as outside
from validation.round_trip import CASES, round_trip, small_tasks

FORMATS_AND_READERS = [
    (".cbf", outside.plain_cbf),
    (".py", run_script),
    pytest.param(".dat-s", outside.csdp, marks=needs_csdp),
    pytest.param(".dat-s", outside.dsdp, marks=needs_dsdp),
    pytest.param(".dat-s", outside.sdpa, marks=needs_sdpa),
    (".mat", outside.plain_sedumi),
    pytest.param(".ptf", outside.mosek_as_parser, marks=needs_mosek),
    pytest.param(".task", outside.mosek_as_parser, marks=needs_mosek),
]
ODD_NAMES = ("a\"'''\"\"\"\nraise SystemExit('ran')\r\\", "VER\n1\n\n* {d} %s \x00\u2028é" + "long " * 200)


@pytest.mark.parametrize(("suffix", "reader"), FORMATS_AND_READERS)
def test_names_stay_text(tmp_path, suffix, reader):
    tasks = small_tasks(names=ODD_NAMES)
    M = F.PSD("tasks", per_task=True)
    ridge = F.Weight(dict(zip(ODD_NAMES, [0.1, 0.3], strict=True)), ODD_NAMES[0])
    objective = F.PairLoss().named(ODD_NAMES[0]) + ridge * F.Frobenius(M, F.Constant(np.eye(3), "lambda"))
    path = tmp_path / f"p{suffix}"
    report, error = round_trip(mc.Problem(tasks, M, objective, name=ODD_NAMES[0]), path, reader)
    assert report.ok
    assert error <= 1e-6
    assert set(report.problem.tasks.names) == set(ODD_NAMES)
    if suffix == ".py":
        assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(path.read_bytes())))
        assert json.loads(runpy.run_path(str(path))["DATA"])["task names"] == list(tasks.names)


def test_script_reads_like_the_equation_and_can_be_changed(tmp_path):
    path = mc.export(F.mt_lmnn(small_tasks(), k=1, gamma0=1.0, gamma=2.0), tmp_path / "p.py").path
    source = path.read_text(encoding="utf-8")
    assert "gamma0 * cp.sum_squares(M0 - I)" in source
    path.write_text(source.replace("\ngamma = 2.0\n", "\ngamma = 0.1\n"), encoding="utf-8")
    solution = mc.read_solution(path, run_script(path))
    assert mc.verify(solution.problem, solution).verdict == "suboptimal"
    assert mc.verify(F.mt_lmnn(small_tasks(), k=1, gamma0=1.0, gamma=0.1), solution).ok


@pytest.mark.parametrize("suffix", [".cbf", ".py", pytest.param(".ptf", marks=needs_mosek)])
def test_approximation_is_announced_everywhere(tmp_path, suffix):
    with pytest.warns(UserWarning, match="APPROXIMATE.*quadrature"):
        written = mc.export(CASES["gpmtml"](), tmp_path / f"p{suffix}")
    assert written.approximate
    assert b"APPROXIMATE" in written.path.read_bytes()[:1000]
    np.savez(tmp_path / "s.npz", Mc=np.eye(2))
    assert any("APPROXIMATE" in note for note in mc.read_solution(written.path, tmp_path / "s.npz").notes)


@pytest.mark.filterwarnings("error")
def test_exact_export_is_silent_and_repeatable(tmp_path):
    first, second = (mc.export(CASES["gpmtml, Mc fixed"](), tmp_path / name) for name in ("a.cbf.gz", "b.cbf.gz"))
    assert not first.approximate
    assert not first.reduced
    assert first.path.read_bytes() == second.path.read_bytes()
    assert first.size == first.path.stat().st_size


def body_size(path):
    return sum(len(line) for line in path.read_bytes().splitlines() if not line.startswith((b"#", b"*")))


@pytest.mark.parametrize(("suffix", "reader"), FORMATS_AND_READERS[:3])
@pytest.mark.parametrize("name", ["mt_lmnn", "tml"])
def test_working_set_is_smaller_marked_and_optimal_for_the_whole(tmp_path, name, suffix, reader):
    problem = CASES[name]()
    whole = mc.export(problem, tmp_path / f"whole{suffix}")
    with pytest.warns(UserWarning, match="REDUCED"):
        reduced = mc.export(problem, tmp_path / f"p{suffix}", working_set=True)
    assert reduced.reduced
    assert b"REDUCED" in reduced.path.read_bytes()[:1000]
    assert body_size(reduced.path) < body_size(whole.path)
    solution = mc.read_solution(reduced.path, reader(reduced.path))
    assert mc.verify(solution.problem, solution, tol=1e-6).ok


def test_a_poor_working_set_is_caught_by_the_whole_problem(tmp_path):
    far = {"M0": 50 * np.eye(3), "M": np.zeros((2, 3, 3))}
    with pytest.warns(UserWarning, match="REDUCED"):
        path = mc.export(CASES["mt_lmnn"](), tmp_path / "p.cbf", working_set=far).path
    solution = mc.read_solution(path, outside.plain_cbf(path))
    report = mc.verify(solution.problem, solution)
    assert report.verdict == "suboptimal"
    assert solution.objective < report.lower_bound


def test_a_huge_file_is_refused_with_its_size_before_anything_is_built(tmp_path, monkeypatch):
    X = np.random.default_rng(0).standard_normal((2000, 60))
    problem = F.rdml(mc.Tasks.from_arrays(X, np.arange(2000) % 2, np.zeros(2000, dtype=int)), ridge=0.1)
    monkeypatch.setattr(write, "translate", None)
    with pytest.raises(mc.TooLargeError, match=r"1,999,000 pairs.*about \d+ GB.*working_set=True"):
        mc.export(problem, tmp_path / "p.cbf")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".cbf", ".dat-s.gz", ".mat", ".py"])
def test_expected_size_is_near_the_truth(tmp_path, suffix):
    plan = write.Plan.of(F.mt_lmnn(mc.Tasks.from_arrays(*base_data()), k=2), tmp_path / f"p{suffix}", False)
    assert 0.7 < plan.expected_bytes / plan.write().size < 2.5


@pytest.mark.parametrize("suffix", [".cbf", ".mps", ".lp.gz"])
def test_expected_size_counts_the_pairs_that_triplets_share(tmp_path, suffix):
    tasks = mc.Tasks.from_arrays(*base_data())
    problem = F.mt_scml(tasks, np.random.default_rng(0).standard_normal((40, tasks.n_features)))
    plan = write.Plan.of(problem, tmp_path / f"p{suffix}", False)
    assert 0.9 < plan.expected_bytes / plan.write().size < 2


def test_an_sdpa_comment_has_only_one_of_the_marks_at_which_sdpt3_cuts(tmp_path):
    path = mc.export(F.rdml(small_tasks(names=('a="1"', "b*")), ridge=0.1), tmp_path / "p.dat-s").path
    lines = path.read_text().splitlines()
    assert r"'a\x3d\x221\x22', 'b\x2a'" in lines[1]
    assert not set("".join(line[1:] for line in lines)) & set('*"=')


@pytest.mark.parametrize("stage", ["cbf.table", "_stored"])
def test_an_interrupted_export_leaves_the_old_pair(tmp_path, monkeypatch, stage):
    mc.export(CASES["rdml"](), tmp_path / "p.cbf")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def interrupt(*_):
        yield "VER\n"
        raise KeyboardInterrupt

    monkeypatch.setattr(*((write, stage) if stage == "_stored" else (cbf, "table")), interrupt)
    with pytest.raises(KeyboardInterrupt):
        mc.export(CASES["tml"](), tmp_path / "p.cbf")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_refusals(tmp_path, monkeypatch):
    problem = CASES["rdml"]()
    for name in ("p.nl", "p", "p.py.gz"):
        with pytest.raises(ValueError, match=r"must end in one of \.cbf, \.dat-s"):
            mc.export(problem, tmp_path / name)
    with pytest.raises(mc.NotConvexError, match="relaxation"):
        mc.export(F.mtmlcs(small_tasks(), rank=2, k=1), tmp_path / "p.cbf")
    with pytest.raises(FileNotFoundError, match="no folder"):
        mc.export(problem, tmp_path / "nowhere" / "p.cbf")
    with pytest.raises(mc.UnsupportedError, match="has none"):
        mc.export(CASES["mcml"](), tmp_path / "p.cbf", working_set=True)
    monkeypatch.setitem(sys.modules, "mosek", None)
    with pytest.raises(mc.UnsupportedError, match=r"mtml-convex\[mosek\].*\.cbf"):
        mc.export(problem, tmp_path / "p.ptf")
    assert not list(tmp_path.iterdir())


@dataclass(frozen=True, eq=False)
class EveryCone(F.Term):
    """A user's own term."""

    M: F.PSD

    def value(self, point):
        M = point[self.M]
        return (
            np.exp(-M[0, 0]) + np.linalg.eigvalsh(M)[-1] + np.linalg.norm(M - 1) + (M[1, 1] + 1) ** 1.7 + abs(M[0, 1])
        )

    def latex(self):
        return "f(M)"


@mc.cvxpy_form(EveryCone)
def _every_cone(term, at):
    M = at[term.M]
    power = cp.power(M[1, 1] + 1, 1.7, approx=False)
    return cp.exp(-M[0, 0]) + cp.lambda_max(M) + cp.norm(M - 1, "fro") + power + cp.abs(M[0, 1])


@pytest.mark.parametrize(("suffix", "reader"), FORMATS_AND_READERS[:2])
def test_a_users_own_term(tmp_path, suffix, reader):
    M = F.PSD("M")
    problem = mc.Problem(small_tasks(), M, F.PairLoss() + 0.3 * EveryCone(M))
    with pytest.warns(UserWarning, match="sidecar cannot hold the problem"):
        path = mc.export(problem, tmp_path / f"p{suffix}").path
    solution = mc.read_solution(path, reader(path))
    assert solution.problem is None
    assert problem.objective(solution) == pytest.approx(mc.to_cvxpy(problem).solve(solver="CLARABEL"), rel=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda tasks: F.tml(tasks, 0.02, 0.04).fix(Omega=np.array([[0.6, 0.2], [0.2, 0.4]])),
        lambda tasks: F.m2sl(tasks, gamma=[1.0, 3.0], C=20.0, sigma=np.linspace(0.1, 1, 90)),
        lambda tasks: F.mt_lmnn(tasks, k=1, push=0.0).fix(M=np.stack([np.eye(3), np.zeros((3, 3))])),
        lambda tasks: F.mtmcml(tasks, coupling=0.0, ridge=0.3),
        lambda tasks: F.itml(tasks, prior=np.diag([1.0, 2.0, 0.5])),
        lambda tasks: F.online_smdm(tasks, k=1),
        lambda tasks: F.mt_lmnn(mc.Tasks.from_triplets(tasks.X, [[0, 4, 2], [0, 4, 2], [1, 5, 3]])),
        lambda tasks: F.mt_lmnn(mc.Tasks.from_arrays(tasks.X, np.arange(20) % 2, np.arange(20) // 19), k=1),
        lambda tasks: F.tml(mc.Tasks.from_arrays(tasks.X, np.arange(20) % 2, np.arange(20) // 19)),
        lambda tasks: F.mt_lmnn(small_tasks(features=1), k=1),
    ],
)
@pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning", "ignore:Solution may be inaccurate")
def test_script_and_file_agree_on_unusual_problems(tmp_path, build):
    problem = build(small_tasks())
    file, script = (mc.export(problem, tmp_path / name).path for name in ("p.cbf", "p.py"))
    optimum = mc.read_solution(file, outside.plain_cbf(file)).objective
    solution = mc.read_solution(script, run_script(script))
    assert problem.objective(solution) == pytest.approx(optimum, rel=1e-6)
