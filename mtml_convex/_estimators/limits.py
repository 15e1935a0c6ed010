"""The largest inputs that an estimator takes. Each is checked before the work that it guards."""

import math

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import TooLargeError
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.reduction import reduction_of

MAX_CELLS = 500_000_000
MAX_TASKS = 10_000
MAX_ROWS_PER_TASK = 250_000
#: Over the shared matrix and every task's. Solvers hold some tens of copies.
MAX_METRIC_ENTRIES = 250_000_000


def check_table(shape: tuple[int, ...]) -> None:
    """Refuse a table before it is copied."""
    cells = math.prod(shape)
    if cells > MAX_CELLS:
        raise TooLargeError(
            f"X may have up to {MAX_CELLS:,} cells; got shape {shape}, about {_gigabytes(cells)} for each copy. "
            "Fit on a sample of the rows, or reduce the columns first."
        )


def check_tasks(tasks: Tasks, order: int) -> None:
    """Refuse tasks before their neighbours are searched or a metric of this order is allocated."""
    if len(tasks) > MAX_TASKS:
        raise TooLargeError(
            f"There may be up to {MAX_TASKS:,} tasks; got {len(tasks):,}. Check the task column, or fit on some "
            "tasks and use add_task for the rest."
        )
    for task in tasks:
        if task.has_labels and len(task.rows) > MAX_ROWS_PER_TASK:
            raise TooLargeError(
                f"A task may have up to {MAX_ROWS_PER_TASK:,} rows; got {len(task.rows):,} in task {task.name!r}, or "
                f"{len(task.rows) ** 2 / 2:.1e} pairs. Fit on a sample of its rows, or on Tasks.from_pairs."
            )
    if (entries := _entries(tasks, order)) > MAX_METRIC_ENTRIES:
        raise TooLargeError(
            f"The metrics may have up to {MAX_METRIC_ENTRIES:,} entries in all; {len(tasks)} tasks of "
            f"{order:,} features need {entries:,}, about {_gigabytes(entries)} for each copy. "
            "Pass preprocessor=PCA(...); or use a low-rank method, CPMTML or MTMLCS; or, if the rows of a task are "
            "fewer than the features, MTLMNN on standardised features, which works in their span."
        )


def check_problem(problem: Problem, solver: str) -> None:
    """As `check_tasks`, unless the problem will be solved in the spans of its rows, where the solver has a limit."""
    tasks, order = problem.tasks, problem.tasks.n_features * problem.metric.convex
    may_be_spanned = _entries(tasks, order) > MAX_METRIC_ENTRIES and solver in ("auto", "first-order")
    check_tasks(tasks, 0 if may_be_spanned and reduction_of(problem) else order)


def _entries(tasks: Tasks, order: int) -> int:
    return (len(tasks) + 1) * order**2


def _gigabytes(numbers: int) -> str:
    return f"{8 * numbers / 1e9:,.1f} GB"
