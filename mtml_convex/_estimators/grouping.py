"""Estimators whose fit tells which tasks differ from the rest, or which belong together."""

from __future__ import annotations

from collections.abc import Hashable

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from mtml_convex._estimators import limits
from mtml_convex._estimators.base import AdditiveEstimator, LinearEstimator
from mtml_convex._estimators.docstrings import with_arguments
from mtml_convex._estimators.growing import sources
from mtml_convex._estimators.learner import defaults, parameters, solution
from mtml_convex._task_structure import equal_groups, task_specific_norms
from mtml_convex.formulations import Constant, Problem, TaskSparsity, Weight, clustered_mcml, robust_mt_lmnn
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.methods.clustered_mcml import fused_pairs
from mtml_convex.formulations.metrics.spanned import held, of_task
from mtml_convex.formulations.numerics.types import ArraysByTask, Neighbours, PerTask
from mtml_convex.solvers.core.result import Result

_robust = defaults(robust_mt_lmnn)
_clustered = defaults(clustered_mcml)


@with_arguments
@parameters
class RobustMTLMNN(AdditiveEstimator):
    """mt-LMNN in which only the tasks that differ get a task-specific part.

    See `formulations.robust_mt_lmnn`.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.RobustMTLMNN().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    k: int = _robust["k"]
    gamma0: float = _robust["gamma0"]
    gamma: PerTask = _robust["gamma"]
    outliers: PerTask = _robust["outliers"]
    push: float = _robust["push"]
    neighbours: Neighbours = _robust["neighbours"]
    neighbour_metric: ArraysByTask | None = _robust["neighbour_metric"]

    _builder = robust_mt_lmnn
    _suits_spans = True
    _path = ({"gamma0": 10.0, "outliers": 3.0}, {"gamma0": 1.0, "outliers": 1.0}, {"gamma0": 1.0, "outliers": 0.3})

    @property
    def own_sizes_(self) -> dict[Hashable, float]:
        """The Frobenius norm of each task-specific part."""
        check_is_fitted(self)
        return {
            name: size for result in (self.result_, *self.added_) for name, size in task_specific_norms(result).items()
        }

    @property
    def outlier_tasks_(self) -> tuple[Hashable, ...]:
        """The tasks that have a task-specific part, the largest first. The rest have exactly the shared metric."""
        sizes = self.own_sizes_
        return tuple(sorted((name for name in sizes if sizes[name] > 0), key=lambda name: -sizes[name]))


@with_arguments
@parameters
class ClusteredMCML(LinearEstimator):
    """MCML in which tasks fall into groups that each share one metric. See `formulations.clustered_mcml`.

    `add_task` links the new task to every fitted one with weight 1, so it may join a group.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.ClusteredMCML().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    fusion: float = _clustered["fusion"]
    ridge: float = _clustered["ridge"]
    graph: ArrayLike | None = _clustered["graph"]
    sample: int | None = _clustered["sample"]

    _builder = clustered_mcml
    _suits_spans = True
    _path = ({"fusion": 1.0, "ridge": 10.0}, {"fusion": 0.3, "ridge": 1.0}, {"fusion": 0.1, "ridge": 1.0})

    @property
    def task_groups_(self) -> tuple[tuple[Hashable, ...], ...]:
        """The tasks in groups that each have one metric, in the order of `task_names_`."""
        check_is_fitted(self)
        stacks = ((result.problem.tasks, held(solution(result))["M"]) for result in (self.result_, *self.added_))
        metrics = {name: of_task(stack, index) for tasks, stack in stacks for index, name in enumerate(tasks.names)}
        return equal_groups(metrics)

    def _problem(self, tasks: Tasks, **changes: object) -> Problem:
        problem: Problem = super()._problem(tasks, **changes)
        limits.check_fusion(tasks, fused_pairs(tasks, self.graph if len(tasks) > 1 else None))
        return problem

    def _transfer_problem(self, tasks: Tasks, fitted: Result) -> Problem:
        alone = self._later_problem(tasks, graph=None)
        others = dict(enumerate(sources(fitted)))
        objective = alone.terms["loss"] + alone.terms["ridge"]
        for number, group in enumerate(equal_groups(others), start=1):
            link = TaskSparsity(alone.metric - Constant(others[group[0]], f"G{number}")).named("fusion")
            objective += len(group) * Weight(self.fusion, "fusion") * link
        return Problem(tasks, alone.metric, objective, "clustered_mcml_transfer")
