"""The scores in the form that scikit-learn's `scoring=` takes."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from mtml_convex import scores
from mtml_convex._estimators.base import MetricEstimator
from mtml_convex._estimators.inputs import Target
from mtml_convex._subsets import has_both_kinds_of_pair
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import warn
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.types import Features, TaskIds

_NAMES = ("accuracy", "mean_average_precision", "one_call", "roc_auc", "neg_equal_error_rate")


def scorer(name: str, *, K: int = 1) -> "TaskScorer":
    """A scorer of the held-out rows, for an estimator of this package or a Pipeline or search around one.

    It is the mean over tasks, so a small task counts as much as a large one. Higher is better.

    Args:
        name: "accuracy"; "mean_average_precision" or "one_call", where each held-out row retrieves the others
            of its task; "roc_auc" or "neg_equal_error_rate", over the pairs of held-out rows of a task.
        K: The K of 1-call@K.
    """
    return TaskScorer(checks.choice("name", name, _NAMES), checks.integer("K", K))


@dataclass(frozen=True)
class TaskScorer:
    """What `scorer` gives."""

    name: str
    K: int

    def __call__(self, estimator: BaseEstimator, X: Features, y: Target = None, task: TaskIds = None) -> float:
        while isinstance(estimator, Pipeline) or hasattr(estimator, "best_estimator_"):
            if isinstance(estimator, Pipeline):
                X = estimator[:-1].transform(X) if len(estimator) > 1 else X
            estimator = estimator[-1] if isinstance(estimator, Pipeline) else estimator.best_estimator_
        if not isinstance(estimator, MetricEstimator):
            raise TypeError(
                "This scorer needs an estimator such as MTLMNN, or a Pipeline or a search with refit=True around one; "
                f"got {type(estimator).__name__}."
            )
        tasks = estimator.held_out(X, y, task)
        values = {name: self._score(estimator, tasks.select([name])) for name in tasks.names}
        skipped = [name for name, value in values.items() if np.isnan(value)]
        if len(skipped) == len(values):
            raise ValueError(f"No task has enough labelled held-out rows for {self.name}. Use fewer folds.")
        if skipped:
            warn(f"Task {checks.listing(skipped)} has too few labelled held-out rows for {self.name}, and is left out.")
        return float(np.nanmean(list(values.values())))

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="task", alias=True)
        return request

    def _score(self, model: MetricEstimator, tasks: Tasks) -> float:
        """The score of the one task in `tasks`, or NaN if it has none."""
        (task,) = tasks
        if not len(task.anchors):
            return np.nan
        if self.name == "accuracy":
            return float(model.hits(tasks, task).mean())
        if self.name in ("mean_average_precision", "one_call"):
            found = scores.retrieval(tasks, metrics=model.embed)[task.name]
            return found.one_call(self.K) if self.name == "one_call" else found.mean_average_precision
        if not has_both_kinds_of_pair(task):
            return np.nan
        curve = scores.verification(tasks, model.embed)[task.name]
        return curve.auc if self.name == "roc_auc" else -curve.equal_error_rate
