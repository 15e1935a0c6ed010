"""One class for each row of the table, for the methods that take equal labels in different tasks as one class."""

import numpy as np
from numpy.typing import NDArray

from mtml_convex.formulations.data.tasks import Tasks


def row_labels(tasks: Tasks, subject: str, if_unlabelled: str, if_ambiguous: str) -> NDArray[np.object_]:
    """Each row's label, or None if it has none.

    Args:
        subject: What needs the labels, as it begins a refusal.
        if_unlabelled: The advice if a task has only pairs or triplets.
        if_ambiguous: The advice if two tasks label one row differently.
    """
    labels = np.full(len(tasks.X), None, dtype=object)
    for task in tasks:
        if not task.has_labels:
            raise ValueError(
                f"{subject} needs class labels; task {task.name!r} has only pairs or triplets. {if_unlabelled}"
            )
        for code, label in enumerate(task.labels.classes):
            for row in task.rows[task.labels.codes == code]:
                if labels[row] is not None and labels[row] != label:
                    raise ValueError(
                        f"{subject} needs one label a row; row {row} has {labels[row]!r} and {label!r}. {if_ambiguous}"
                    )
                labels[row] = label
    return labels
