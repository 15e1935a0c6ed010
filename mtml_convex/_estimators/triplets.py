"""Estimators of the convex methods that learn from triplets. Each takes its defaults from its builder."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex._estimators.base import AdditiveEstimator, LinearEstimator
from mtml_convex._estimators.docstrings import with_arguments
from mtml_convex._estimators.learner import defaults, parameters, solution
from mtml_convex.formulations import Problem, common_metric, gpmtml, mt_lmnn, mt_scml
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.spanned import Held
from mtml_convex.formulations.numerics.types import ArraysByTask, Neighbours, PerTask
from mtml_convex.solvers.core.result import Result

_lmnn = defaults(mt_lmnn)
_common = defaults(common_metric)
_gp = defaults(gpmtml)
_scml = defaults(mt_scml)

GAMMA_PATH = (
    {"gamma0": 10.0, "gamma": 100.0},
    {"gamma0": 10.0, "gamma": 10.0},
    {"gamma0": 1.0, "gamma": 1.0},
    {"gamma0": 0.1, "gamma": 0.1},
)
#: A basis vector with less than this share of the largest weight is unused, up to the solver's accuracy.
_UNUSED = 1e-6


@with_arguments
@parameters
class MTLMNN(AdditiveEstimator):
    """Multi-task large margin nearest neighbours: a shared matrix plus one per task. See `formulations.mt_lmnn`.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.MTLMNN().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    k: int = _lmnn["k"]
    gamma0: float = _lmnn["gamma0"]
    gamma: PerTask = _lmnn["gamma"]
    push: float = _lmnn["push"]
    neighbours: Neighbours = _lmnn["neighbours"]
    neighbour_metric: ArraysByTask | None = _lmnn["neighbour_metric"]

    _builder = mt_lmnn
    _suits_spans = True
    _path = GAMMA_PATH


class _NearCommon(LinearEstimator):
    _path = GAMMA_PATH

    def _typical_task(self, values: Mapping[str, Held]) -> Mapping[str, Held]:
        return {"M": values["Mc"]}


@with_arguments
@parameters
class CommonMetric(_NearCommon):
    """A matrix per task, each held near a common one. See `formulations.common_metric`.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.CommonMetric().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    k: int = _common["k"]
    gamma0: float = _common["gamma0"]
    gamma: PerTask = _common["gamma"]
    push: float = _common["push"]
    prior: ArrayLike | None = _common["prior"]
    divergence: str = _common["divergence"]
    neighbours: Neighbours = _common["neighbours"]
    neighbour_metric: ArraysByTask | None = _common["neighbour_metric"]

    _builder = common_metric
    _suits_spans = True


@with_arguments
@parameters
class GPMTML(_NearCommon):
    """Geometry-preserving multi-task metric learning. See `formulations.gpmtml`.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.GPMTML().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    k: int = _gp["k"]
    gamma0: float = _gp["gamma0"]
    gamma: PerTask = _gp["gamma"]
    push: float = _gp["push"]
    prior: ArrayLike | None = _gp["prior"]
    neighbours: Neighbours = _gp["neighbours"]
    neighbour_metric: ArraysByTask | None = _gp["neighbour_metric"]

    _builder = gpmtml


@with_arguments
@parameters
class MTSCML(LinearEstimator):
    """Each task weighs a few vectors that all tasks choose together. See `formulations.mt_scml`.

    `add_task` lets a new task weigh the chosen vectors only.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.MTSCML().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    basis: ArrayLike | None = _scml["basis"]
    k: int = _scml["k"]
    impostors: int = _scml["impostors"]
    beta: float = _scml["beta"]
    neighbours: Neighbours = _scml["neighbours"]

    _builder = mt_scml
    _bytes_per_entry = 8  # it learns weights, and forms the matrices once
    _path = ({"beta": 10.0}, {"beta": 1.0}, {"beta": 0.1})

    def _transfer_problem(self, tasks: Tasks, fitted: Result) -> Problem:
        usage = np.linalg.norm(solution(fitted)["W"], axis=0)
        problem: Problem = self._later_problem(tasks, basis=fitted.problem.metric.basis[usage >= _UNUSED * usage.max()])
        return problem
