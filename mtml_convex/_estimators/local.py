"""The estimator of mt-LMNN with a further matrix for each class or region."""

from __future__ import annotations

from typing import Any, NoReturn

from sklearn.utils import Tags

from mtml_convex._estimators import limits
from mtml_convex._estimators.base import AdditiveEstimator
from mtml_convex._estimators.docstrings import with_arguments
from mtml_convex._estimators.embedding import NO_EMBEDDING
from mtml_convex._estimators.learner import defaults, parameters
from mtml_convex._estimators.restating import TYPICAL, Restatement
from mtml_convex.formulations import Problem, local_mt_lmnn
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.numerics.types import ArraysByTask, Neighbours, PerTask
from mtml_convex.solvers.core.result import Result

_local = defaults(local_mt_lmnn)


class _NoTransformError(UnsupportedError, AttributeError):
    """scikit-learn tells a transformer by `hasattr`, which takes only an AttributeError for a no."""


def _refuse(model: object) -> NoReturn:
    raise _NoTransformError(NO_EMBEDDING)


@with_arguments
@parameters
class LocalMTLMNN(AdditiveEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """mt-LMNN with a further matrix for each class or region. See `formulations.local_mt_lmnn`.

    The distance from a query to a training row uses the matrix of that row's group, so a query needs no group. There
    is no single embedding, and so no `transform`, `projector` or `metrics_`. The matrices are in `result_.variables`.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.LocalMTLMNN().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    k: int = _local["k"]
    gamma0: float = _local["gamma0"]
    gamma: PerTask = _local["gamma"]
    gamma_local: float = _local["gamma_local"]
    push: float = _local["push"]
    regions: int | None = _local["regions"]
    neighbours: Neighbours = _local["neighbours"]
    neighbour_metric: ArraysByTask | None = _local["neighbour_metric"]

    _builder = local_mt_lmnn
    _path = (
        {"gamma0": 10.0, "gamma": 100.0, "gamma_local": 100.0},
        {"gamma0": 10.0, "gamma": 10.0, "gamma_local": 10.0},
        {"gamma0": 1.0, "gamma": 1.0, "gamma_local": 1.0},
        {"gamma0": 0.1, "gamma": 0.1, "gamma_local": 0.1},
    )

    transform = fit_transform = get_feature_names_out = property(_refuse)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags = None
        return tags

    @property
    def _takes_label_columns(self) -> bool:  # type: ignore[override]
        """A row with several labels has no one class."""
        return self.regions is not None

    def _problem(self, tasks: Tasks, **changes: object) -> Any:
        problem = super()._problem(tasks, **changes)
        limits.check_problem(problem, self.solver)
        return problem

    def _transfer_problem(self, tasks: Tasks, fitted: Result) -> Problem:
        return Restatement(fitted, TYPICAL, tasks).problem(self._later_problem(tasks, regions=1))
