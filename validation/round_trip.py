"""Takes every convex method through every format: export, an independent reader, read_solution, verify.

    python -m validation.round_trip [--copt] [--out docs/generated/round-trip.md]

Readers that are not installed are left out. COPT runs only when asked for, since its free mode is for
non-commercial use.
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from validation import outside_solvers as outside

TOLERANCE = 1e-6
Reader = Callable[[Path], Path]
ROUTES: dict[str, tuple[str, Reader]] = {
    ".cbf, plain reader": (".cbf", outside.plain_cbf),
    ".cbf, MOSEK parses": (".cbf", outside.mosek_as_parser),
    ".ptf, MOSEK parses": (".ptf", outside.mosek_as_parser),
    ".task, MOSEK parses": (".task", outside.mosek_as_parser),
    ".cbf, COPT": (".cbf", outside.copt),
    ".dat-s, CSDP": (".dat-s", outside.csdp),
    ".py": (".py", outside.script),
}


def small_tasks(features: int = 3, names: tuple[str, str] = ("a", "b"), **options: object) -> mc.Tasks:
    """Two tasks of ten rows in overlapping classes, on which the optimal metrics are singular."""
    rng = np.random.default_rng(3)
    y = np.arange(20) // 2 % 2
    X = rng.standard_normal((20, features)).round(3)
    X[:, 0] += 1.5 * y
    return mc.Tasks.from_arrays(X, y, np.array(names, dtype=object)[np.arange(20) % 2], **options)


def _matrices(count: int) -> np.ndarray:
    factors = np.random.default_rng(1).standard_normal((count, 3, 3))
    return factors @ factors.mT / 3


def _hmml_node() -> mc.Problem:
    X = small_tasks().X
    tasks = mc.Tasks.from_arrays(X, np.arange(20) % 3, np.zeros(20, dtype=int))
    hierarchy = F.hmml(tasks, {0: "pair", 1: "pair", 2: "top", "pair": "top"}, 1, 1.0, 1.0, 0.1, 0.5)
    return hierarchy.problem("pair", _matrices(1)[0])


_BASIS = np.random.default_rng(2).standard_normal((6, 3))
CASES: dict[str, Callable[[], mc.Problem]] = {
    "mt_lmnn": lambda: F.mt_lmnn(small_tasks(), k=2, gamma0=1.0, gamma=[2.0, 0.5], push=0.7),
    "mt_lmnn, M0 fixed": lambda: F.mt_lmnn(small_tasks(), k=1, gamma0=1.0, gamma=1.0).fix(M0=_matrices(1)[0]),
    "common_metric": lambda: F.common_metric(small_tasks(), k=1, gamma0=1.0, gamma=2.0, prior=_matrices(1)[0]),
    "gpmtml": lambda: F.gpmtml(small_tasks(2), k=1, gamma0=1.0, gamma=6.0),
    "gpmtml, Mc fixed": lambda: F.gpmtml(small_tasks(), k=1, gamma0=1.0, gamma=6.0).fix(Mc=_matrices(1)[0] + np.eye(3)),
    "m2sl": lambda: F.m2sl(small_tasks(views=[2, 1]), gamma0=1.0, gamma=2.0, C=20.0, eta=0.5, p=1.5, sigma=0.5),
    "m2sl, p = √3": lambda: F.m2sl(small_tasks(views=[2, 1]), gamma0=1.0, gamma=2.0, C=20.0, eta=0.5, p=3**0.5),
    "tml": lambda: F.tml(small_tasks(), lambda1=0.02, lambda2=0.04, margin=0.5),
    "tml_transfer": lambda: F.tml_transfer(small_tasks().select(["a"]), _matrices(2), lambda1=0.02, lambda2=0.04),
    "tml_omega_step": lambda: F.tml_omega_step(_matrices(3)),
    "mtmcml": lambda: F.mtmcml(small_tasks(), coupling=0.2, ridge=0.2),
    "online_smdm": lambda: F.online_smdm(small_tasks(unlabelled=np.arange(20) >= 14), 1, 0.5, 0.1, 0.01, 0.5),
    "mt_scml": lambda: F.mt_scml(small_tasks(), _BASIS, k=2, impostors=2, beta=0.02),
    "hmml node": _hmml_node,
    "lmnn": lambda: F.lmnn(small_tasks(), k=2),
    "rdml": lambda: F.rdml(small_tasks(), ridge=0.1, margin=0.5),
    "mcml": lambda: F.mcml(small_tasks(), ridge=0.2),
    "scml": lambda: F.scml(small_tasks(), _BASIS, k=2, impostors=2, beta=0.02),
    "xing": lambda: F.xing(small_tasks()),
    "itml": lambda: F.itml(small_tasks(), gamma=0.5),
    "sparse_ml": lambda: F.sparse_ml(small_tasks(), k=2, impostors=2, gamma=0.05),
    "gsml": lambda: F.gsml(small_tasks(), k=2, impostors=2, gamma=0.05, L=_matrices(1)[0] + np.eye(3)),
    "rml": lambda: F.rml(small_tasks(), k=2, impostors=2, eta=0.5, ridge=1.0),
    "mtmlcs, relaxed": lambda: F.mtmlcs(small_tasks(), rank=2, k=1).relaxation(),
    "cp_mtml, relaxed": lambda: F.cp_mtml(small_tasks(), rank=2).relaxation(),
}


def round_trip(problem: mc.Problem, path: Path, reader: Reader) -> tuple[mc.VerifyReport, float]:
    """The verdict, and the larger of its proven gap and the relative error of the file's own objective."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*APPROXIMATE")
        mc.export(problem, path)
    solution = mc.read_solution(path, reader(path))
    report = mc.verify(solution.problem, solution, tol=TOLERANCE)
    if report.objective is None or report.suboptimality is None:
        return report, np.inf
    stated = report.objective if solution.objective is None else solution.objective
    return report, max(report.suboptimality, abs(stated / report.objective - 1))


def _cell(problem: mc.Problem, path: Path, reader: Reader) -> str:
    try:
        report, error = round_trip(problem, path, reader)
    except mc.UnsupportedError as refusal:
        if "SDPA cannot hold" not in str(refusal):
            raise
        return "refused"
    except Exception as failure:
        if reader is outside.copt and "POW" in path.read_text():
            return "not read"
        return f"FAILED ({type(failure).__name__}: {' '.join(str(failure).split())[:150]})"
    return f"{error:.0e}" if report.ok and error <= TOLERANCE else f"FAILED ({report.verdict}, {error:.0e})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--copt", action="store_true", help="also solve with COPT")
    parser.add_argument("--out", type=Path, help="write the table to this Markdown page")
    arguments = parser.parse_args()
    routes = {
        name: (suffix, reader)
        for name, (suffix, reader) in ROUTES.items()
        if outside.is_installed(reader) and (arguments.copt or reader is not outside.copt)
    }
    rows = [f"| Problem | {' | '.join(routes)} |", "|---" * (len(routes) + 1) + "|"]
    print(*rows, sep="\n")
    for name, build in CASES.items():
        problem = build()
        with tempfile.TemporaryDirectory() as folder:
            cells = [_cell(problem, Path(folder, "p" + suffix), reader) for suffix, reader in routes.values()]
        rows.append(f"| {name} | {' | '.join(cells)} |")
        print(rows[-1], flush=True)
    if arguments.out is not None:
        command = "python -m validation.round_trip" + " --copt" * arguments.copt
        arguments.out.write_text(_PAGE.format(command=command, table="\n".join(rows)), encoding="utf-8")
    sys.exit(any("FAILED" in row for row in rows))


_PAGE = """# Round trips through exported files

Written by `{command}`. Each problem has about twenty rows. It is exported,
solved from the file alone, read back and verified with `tol=1e-6`. A number is the larger of the proven gap and
the relative error of the file's own objective. Where MOSEK parses, Clarabel solves.

"refused": SDPA has no exponential or power cone. "not read": COPT takes no power cone.

{table}
"""

if __name__ == "__main__":
    main()
