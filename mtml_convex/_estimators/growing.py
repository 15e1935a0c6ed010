"""The part of every estimator that learns further tasks after `fit`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from mtml_convex._estimators import cautions, inputs, weighing
from mtml_convex._estimators.inputs import Target
from mtml_convex._estimators.learner import Learner, solution, weights_used
from mtml_convex._estimators.pool import has_labelled_rows
from mtml_convex._estimators.restating import TYPICAL, Placement, Restatement
from mtml_convex._subsets import has_both_kinds_of_pair
from mtml_convex.formulations import Problem, Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import warn
from mtml_convex.formulations.metrics.spanned import Compact, Held, as_one_task, check_memory, held, task_mean
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.types import Column, Features, Mask
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.core.solution import Status

_SOLVER_COPIES = 15
#: The arguments that act when rows are read or predicted, and so cannot differ between tasks.
_MODEL_WIDE = (
    "task_column", "preprocessor", "unseen_task", "n_neighbors", "vote", "borrow", "n_components", "unit_length",
    "kernel", "components", "bandwidth", "regions",
)  # fmt: skip


class GrowingLearner(Learner):
    """Adds tasks. An added task lends no row to any other, so no other task's predictions change."""

    #: The added tasks that borrow no row either.
    apart_: tuple[Hashable, ...]

    def add_task(
        self,
        X: Features,
        y: Target,
        name: Hashable,
        *,
        unlabelled: Mask = None,
        groups: Column | None = None,
        sample_weight: ArrayLike | None = None,
        task_group: Hashable | Mapping[str, Hashable] = None,
        coefficients: Mapping[str, float] | None = None,
        **settings: object,
    ) -> Self:
        """Learn a new task from its rows against the frozen shared part. No other task's predictions change.

        A task that teaches nothing, as with no label or one row a class, takes the shared metric.

        Args:
            X: The new task's rows, with the fitted columns. A task column is not needed.
            y: A label per row, None or NaN where there is none.
            name: The new task's name.
            unlabelled: A boolean mask of rows whose labels are to be ignored.
            groups: The subject of each row. Its rows are not each other's target neighbours.
            sample_weight: A weight for each row, in the loss and among the neighbours.
            task_group: In a model with `task_groups`, the group whose matrix the task takes, or a dict of groups by
                the variables' names. Without it, the task takes the mean over the fitted tasks.
            coefficients: In a model with coefficients by task, this task's, by the names of the matrices that they
                multiply. One that is left out is the mean over the fitted tasks.
            settings: Arguments of the recipe or the solver for this task alone, such as `gamma` if that is per task.

        Returns:
            The estimator.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> mc.TMTL().fit(X[::2], y[::2]).add_task(X[1::2], y[1::2], "new").task_names_
            (0, 'new')
        """
        self._check_new(name)
        if model_wide := [argument for argument in settings if argument.split("__")[0] in _MODEL_WIDE]:
            raise ValueError(f"{model_wide[0]} holds for the whole model, not for one task. Change it with set_params.")
        placement = Placement(task_group, coefficients)
        placement.check(self.result_.problem)
        rows = self._rows(X, task_given=True)[0]
        labels = inputs.check_labels(y, type(self).__name__)
        tasks = weighing.weigh_rows(
            Tasks.from_arrays(rows, labels, unlabelled=unlabelled, groups=groups), sample_weight
        )
        tasks = self._like_fitted(replace(tasks, members=(replace(tasks.members[0], name=name),)))
        # Weights that the builder chose from the data stay as they were chosen for the fitted tasks.
        chosen = {n: value for n, value in weights_used(self.result_.problem).items() if getattr(self, n, 0) is None}
        learner = copy(self).set_params(**chosen | settings)
        tasks = weighing.weigh_classes(tasks, learner.class_weight)
        (task,) = tasks
        if has_labelled_rows(task) and self._can_learn_from(task):
            result = learner._learn_added(tasks, placement)
        else:
            lack = "one class or one row a class" if has_labelled_rows(task) else "no label"
            result = self._shared_result(tasks, placement)
            warn(f"Task {name!r} has {lack}, which teaches nothing. It takes the shared metric.")
        cautions.warn_of_zero_metrics(result)
        self.added_ = [*self.added_, result]
        return self

    def add_apart(self, tasks: Tasks) -> None:
        """Add tasks over the unprocessed features, each learnt alone: it neither gives to the others nor takes."""
        for name in tasks.names:
            self._check_new(name)
        tasks = weighing.weigh_classes(self._preprocess_tasks(tasks), self.class_weight)
        self.added_ = [*self.added_, *(self._solve_later(tasks.select([name])) for name in tasks.names)]
        self.apart_ = (*getattr(self, "apart_", ()), *tasks.names)

    def _check_new(self, name: Hashable) -> None:
        check_is_fitted(self)
        if not isinstance(name, Hashable) or pd.isna([name]).all():
            raise ValueError(f"name must be one name for the task, such as a text or a number; got {name!r}.")
        if self._fitted_name(name) in self._index.homes:
            raise ValueError(f"name must be new; the model already has the task {name!r}. Use fit to relearn it.")

    def _later_problem(self, tasks: Tasks, **changes: object) -> Any:
        """The method's problem for tasks that come after the fit, over rows that `_rows` has prepared."""
        # Neighbours that the user chose are rows of the fitted table.
        return self._problem(tasks, **{name: None for name in ["neighbours"] if hasattr(self, name)} | changes)

    def _solve_later(self, tasks: Tasks, fitted: Result | None = None) -> Result:
        """Learn tasks over prepared rows: against the shared part of `fitted`, or else by themselves."""
        return self._solve(self._later_problem(tasks) if fitted is None else self._transfer_problem(tasks, fitted))

    def _learn_added(self, tasks: Tasks, placement: Placement) -> Result:
        """Learn one further task. Only a recipe of the user's own can have groups of tasks or coefficients."""
        return self._solve_later(tasks, self.result_)

    def _can_learn_from(self, task: Task) -> bool:
        return has_both_kinds_of_pair(task)

    def _transfer_problem(self, tasks: Tasks, fitted: Result) -> Problem:
        """The problem of one new task, given the result for the others. By default it fixes the shared variables."""
        return self._with_shared_part(self._later_problem(tasks), fitted)

    @staticmethod
    def _with_shared_part(problem: Problem, fitted: Result) -> Problem:
        values = held(solution(fitted))
        shared = {name: values[name] for name, variable in problem.variables.items() if not variable.per_task}
        problem = problem.fix(**shared)
        if isinstance(
            fitted.variables, Compact
        ):  # with no copy, so that each added task costs only its task-specific part
            problem.fixed = Compact({**held(problem.fixed), **shared})
        return problem

    def _typical_task(self, values: Mapping[str, Any]) -> Mapping[str, Held]:
        """What stands in for each per-task variable in the shared metric, given the values as they are held."""
        variables = self.result_.problem.metric.variables
        return {variable.name: task_mean(values[variable.name]) for variable in variables if variable.per_task}

    def _shared_problem(self, tasks: Tasks | None = None, placement: Placement = TYPICAL) -> Problem:
        """The metric of a single task that has no task-specific part, with every variable fixed and no term."""
        typical = self._typical_task(held(solution(self.result_)))
        task_specific = {name: as_one_task(value) for name, value in typical.items()}
        return Restatement(self.result_, placement, tasks).without_terms(task_specific)

    def _shared_result(self, tasks: Tasks, placement: Placement = TYPICAL) -> Result:
        """One new task under the shared metric. Nothing is minimised."""
        problem = self._shared_problem(tasks, placement)
        notes = ("It is the shared metric.",)
        return Result(problem, Status.CLOSED_FORM, "closed-form", variables=problem.fixed, notes=notes)


def sources(fitted: Result) -> Floats:
    """The tasks' own matrices, for a method that states a new task's problem with them in full."""
    if isinstance(fitted.variables, Compact):
        entries = (len(fitted.problem.tasks) + _SOLVER_COPIES) * fitted.problem.tasks.n_features**2
        check_memory(entries, "add_task works with whole matrices for this method, unlike for MTLMNN, and", 24)
    return solution(fitted)["M"]
