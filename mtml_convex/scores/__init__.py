"""How good a metric is at classification, retrieval and verification, task by task.

Each function takes the metric as a `Result`, a fitted estimator, a mapping from task names to matrices, one
matrix for all tasks, a function `(task name, rows) -> embedded rows`, or None for Euclidean distance.
"""

from mtml_convex.scores._knn import knn_accuracy, knn_predict
from mtml_convex.scores._retrieval import Retrieval, retrieval
from mtml_convex.scores._verification import Verification, verification

__all__ = ["Retrieval", "Verification", "knn_accuracy", "knn_predict", "retrieval", "verification"]
