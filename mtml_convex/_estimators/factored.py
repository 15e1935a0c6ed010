"""Estimators of the methods that are not convex. Each takes its defaults from its builder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mtml_convex._estimators.base import LinearEstimator, MetricEstimator
from mtml_convex._estimators.docstrings import with_arguments
from mtml_convex._estimators.inputs import Data, Target
from mtml_convex._estimators.learner import defaults, parameters
from mtml_convex.formulations import Problem, dmml, mtdcml, mtmlcs
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import square_root
from mtml_convex.formulations.numerics.types import (
    ArraysByTask,
    Auxiliary,
    Mask,
    Neighbours,
    TaskIds,
)
from mtml_convex.solvers.core.result import Result

if TYPE_CHECKING:
    from torch.nn import Module

_cs = defaults(mtmlcs)
_dmml = defaults(dmml)
_dcml = defaults(mtdcml)


class FactoredEstimator(MetricEstimator):
    """A method that never forms a d × d matrix."""

    def _matrix_order(self, tasks: Tasks) -> int:
        return 0


@with_arguments
@parameters
class MTMLCS(FactoredEstimator, LinearEstimator):
    """A shared projection, and a metric per task within its subspace. See `formulations.mtmlcs`.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.MTMLCS().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    rank: int | None = _cs["rank"]
    k: int = _cs["k"]
    push: float = _cs["push"]
    neighbours: Neighbours = _cs["neighbours"]
    neighbour_metric: ArraysByTask | None = _cs["neighbour_metric"]

    _builder = mtmlcs

    def _typical_task(self, values: Mapping[str, Floats]) -> dict[str, Floats]:
        # Each R is known only up to a rotation, so the metrics are averaged and not the factors.
        return {"R": square_root(np.mean(values["R"].mT @ values["R"], axis=0))}


class _NeuralEstimator(FactoredEstimator):
    """A network is not translation invariant, so the rows are centred unless the network is the user's."""

    network: Module | None

    def _learn_table(self, X: Data, y: Target, task: TaskIds, unlabelled: Mask = None, aux: Auxiliary = None) -> Tasks:
        tasks = super()._learn_table(X, y, task, unlabelled, aux)
        self.centre_ = tasks.X.mean(axis=0) if self.network is None else np.zeros(tasks.n_features)
        return replace(tasks, X=self._coordinates(tasks.X))

    def _coordinates(self, rows: Floats) -> Floats:
        return rows - self.centre_


@with_arguments
@parameters
class DMML(_NeuralEstimator):
    """A network with shared first layers and a last layer per task. See `formulations.dmml`.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.DMML().fit(X, y, site)
        >>> len(model.transform(X, "north"))
        150
    """

    hidden: Sequence[int] = _dmml["hidden"]
    tau: float = _dmml["tau"]
    beta: float = _dmml["beta"]
    ridge: float = _dmml["ridge"]
    shared: int | None = _dmml["shared"]
    network: Module | None = _dmml["network"]
    sample: int | None = _dmml["sample"]
    device: str | None = None

    _builder = dmml


@with_arguments
@parameters
class MTDCML(_NeuralEstimator):
    """One network for all tasks, helped by the auxiliary labels `fit(..., aux=...)`. See `formulations.mtdcml`.

    All of it is shared, so `add_task` only keeps the new task's rows as neighbours.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.MTDCML().fit(X, y, site)
        >>> len(model.transform(X, "north"))
        150
    """

    network: Module | None = _dcml["network"]
    margin: float = _dcml["margin"]
    alpha: float | Mapping[str, float] = _dcml["alpha"]
    outputs: int = _dcml["outputs"]
    sample: int | None = _dcml["sample"]
    device: str | None = None

    _builder = mtdcml

    def _transfer_problem(self, tasks: Tasks, fitted: Result) -> Problem:
        return self._with_shared_part(self._later_problem(tasks, alpha=0.0), fitted)
