"""Has MOSEK, COPT and CSDP write their own solution files for one small exported problem.

    python -m tests.export.make_fixtures FOLDER

The files in fixtures/v1 came from mosek 11.2.9, coptpy 9.0.1 and CSDP 6.2.0. MOSEK had no licence: it wrote
the answer that Clarabel found for what MOSEK had read. Never write over that folder, which shows that old sidecars
still open. Add one for each new version.
"""

import sys
from pathlib import Path

import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from validation import outside_solvers as outside


def fixture_problem(gamma=2.0):
    rows = np.arange(12)
    X = np.cos(np.outer(rows + 1, [1.0, 2.3, 4.1]) ** 2).round(2)
    tasks = mc.Tasks.from_arrays(X, rows // 2 % 2, np.where(rows % 2, "south", "north"))
    return F.mt_lmnn(tasks, k=1, gamma0=1.0, gamma=gamma, push=1.0)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    cbf, sdpa = (mc.export(fixture_problem(), folder / name).path for name in ("p.cbf", "p.dat-s"))
    outside.csdp(sdpa)
    outside.copt(sdpa).rename(folder / "dual.copt.sol")
    for suffix in (".sol", ".jsol"):
        outside.mosek_as_parser(cbf, suffix).chmod(0o644)
    outside.copt(cbf)
    cbf.unlink()
    sdpa.unlink()
