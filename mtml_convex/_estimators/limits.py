"""The largest inputs that an estimator takes. Each is checked before the work that it guards."""

import math

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import TooLargeError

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
    entries = (len(tasks) + 1) * order**2
    if entries > MAX_METRIC_ENTRIES:
        raise TooLargeError(
            f"The metrics may have up to {MAX_METRIC_ENTRIES:,} entries in all; {len(tasks)} tasks of "
            f"{order:,} features need {entries:,}, about {_gigabytes(entries)} for each copy. "
            "Pass preprocessor=PCA(...), or use a low-rank method: CPMTML or MTMLCS."
        )


def _gigabytes(numbers: int) -> str:
    return f"{8 * numbers / 1e9:,.1f} GB"
