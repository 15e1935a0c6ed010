"""Times the building of MOSEK's task against Clarabel's solve of the same cone program. It needs no licence.

    python -m validation.benchmark.mosek_task [TASKS ...]

Both ways first translate the problem and have CVXPY compile it, which is timed apart. The exit status is 1 unless
building the task is the quicker for every number of tasks.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import TypeVar

import cvxpy as cp
import mosek
import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.solvers.exact import mosek_task
from mtml_convex.solvers.exact.cvxpy_internals import CompiledProblem
from mtml_convex.solvers.exact.interruptible import call_clarabel
from mtml_convex.solvers.export.from_cvxpy import compiled_with_cones, program_of

_Outcome = TypeVar("_Outcome")
ROWS = 20
FEATURES = 5


def timed(work: Callable[[], _Outcome]) -> tuple[_Outcome, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def problem_of(tasks: int) -> mc.Problem:
    labels = np.arange(tasks * ROWS) % 2
    X = np.random.default_rng(0).standard_normal((len(labels), FEATURES)) + 0.5 * labels[:, None]
    return F.mt_lmnn(mc.Tasks.from_arrays(X, labels, np.arange(len(labels)) // ROWS), k=2)


def measure(tasks: int) -> tuple[float, float, float, float]:
    """Seconds to compile for MOSEK and to build its task; and to compile for Clarabel and to solve with it."""
    problem = problem_of(tasks)
    for_mosek, compiling_for_mosek = timed(lambda: compiled_with_cones(mc.to_cvxpy(problem)))
    with mosek.Task() as task:
        _, building = timed(lambda: mosek_task.load(task, program_of(for_mosek)))
    for_clarabel, compiling_for_clarabel = timed(lambda: CompiledProblem(mc.to_cvxpy(problem), cp.CLARABEL))
    (answer, _), solving = timed(lambda: call_clarabel(for_clarabel.data, {}, verbose=False))
    if (status := for_clarabel.status_of(answer)) not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise RuntimeError(f"Clarabel ended {status!r} on {tasks} tasks.")
    return compiling_for_mosek, building, compiling_for_clarabel, solving


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", type=int, default=[20, 200])
    counts = parser.parse_args().tasks
    measure(2)  # so that no import is timed
    print(f"mt-LMNN with {ROWS} rows a task and {FEATURES} features, in seconds.\n")
    print("| Tasks | Compile for MOSEK | Build its task | Compile for Clarabel | Clarabel's solve | Build / solve |")
    print("|---|---|---|---|---|---|")
    ratios = []
    for tasks in counts:
        seconds = measure(tasks)
        ratios.append(seconds[1] / seconds[3])
        print(f"| {tasks} | {' | '.join(f'{part:.3f}' for part in seconds)} | {ratios[-1]:.3f} |", flush=True)
    return int(max(ratios) >= 1)


if __name__ == "__main__":
    sys.exit(main())
