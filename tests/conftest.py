import os
import shutil
import signal
import sys
from pathlib import Path

from hypothesis import settings

# The tests run in parallel processes on small problems, where BLAS's own threads only get in each other's way.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parents[1]
LINKED = ("formulations", "solvers")

# In a checkout without symbolic links, the package's two links are plain files. The tests, and the processes that they
# start, then import a new copy that is laid out as the wheel is.
if (ROOT / "mtml_convex" / LINKED[0]).is_file():
    copy = ROOT / "build" / "without-links"
    if "PYTEST_XDIST_WORKER" not in os.environ:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(ROOT / "mtml_convex", copy / "mtml_convex")
        for name in LINKED:
            (copy / "mtml_convex" / name).unlink()
            shutil.copytree(ROOT / name, copy / "mtml_convex" / name)
    sys.path.insert(0, str(copy))
