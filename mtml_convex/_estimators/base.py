"""The base of every estimator. To fitting and predicting it adds calibration, importances and plain matrices."""

from collections.abc import Hashable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mtml_convex._estimators import judging, linear
from mtml_convex._estimators.groups import Group
from mtml_convex._estimators.inputs import Data, Target
from mtml_convex._estimators.judging import Examination
from mtml_convex._estimators.predictor import Predictor
from mtml_convex._folds import assign
from mtml_convex._subsets import keep_rows
from mtml_convex.formulations.data.columns import MISSING
from mtml_convex.formulations.data.kernels import KernelTasks
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import quiet
from mtml_convex.formulations.metrics.spanned import Compact, Held, Spanned, multiple_of_identity
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats
from mtml_convex.formulations.numerics.types import TaskIds
from mtml_convex.scores._inputs import codes_of
from mtml_convex.solvers.core.result import Status


class MetricEstimator(Predictor):
    """A metric for each task, and a classifier within each.

    Every method takes `task`: a task per row or one name for all, which replaces the task column.
    """

    def calibrate_probabilities(
        self, X: Data | None = None, y: Target = None, task: TaskIds = None, *, cv: int = 3
    ) -> Self:
        """Make `predict_proba` mean what it says, on rows or a `Tasks` that `fit` did not see. No prediction changes.

        Without `X`, the metric is fitted again in `cv` folds of the training rows, and those that are held out serve.
        """
        parts = self._examine_folds(cv) if X is None else _some(list(self._examine(self.held_out(X, y, task))))
        self.calibration_ = judging.fit_calibration(parts)
        return self

    def importances(self, cv: int = 3) -> Floats:
        """For each feature of the metric, the rise in the held-out Brier score when it is shuffled within tasks.

        The metric is fitted again in `cv` folds. Features that can stand in for each other may all look unimportant.
        """
        check_is_fitted(self)
        if isinstance(self.result_.variables, Compact):
            judging.check_features(self.result_.problem.tasks.n_features)
        return judging.importances(self._examine_folds(cv), self._seed())

    @property
    def feature_importances_(self) -> Floats:
        """`importances()`, as shares of 1 with nothing below 0. Each look at it costs three fits."""
        try:
            rises = np.maximum(self.importances(), 0.0)
        except ValueError as error:  # which would break hasattr
            raise AttributeError(f"There are no feature_importances_. {error}") from error
        return rises / (rises.sum() or 1.0)

    @property
    def components_(self) -> Mapping[Hashable, Floats] | None:
        """For each task, the L that `transform` applies to a preprocessed row; None with a kernel or a network."""
        if self.metrics_ is None or isinstance(self.result_.problem.tasks, KernelTasks):
            return None
        return linear.OnDemand(self.task_names_, lambda name: self._linear_map(name).T)

    def projector(self, task: Hashable = None) -> dict[str, Floats]:
        """`transform` for one task as `X @ matrix + offset`, with the preprocessor folded in and no training row.

        `X` has the fitted columns in their order, less the task column. Save it with `numpy.savez(path, **projector)`.
        """
        check_is_fitted(self)
        name = self.task_names_[0] if task is None and len(self.task_names_) == 1 else task
        group, width = self._group(name), self.n_features_in_ - (self.task_position_ is not None)
        reduced = self._reduction(group)
        matrix, offset = linear.affine_parts(lambda X: reduced(self._rows(X, task_given=True)[0]), width)
        return {"matrix": matrix, "offset": offset}

    def __dir__(self) -> list[str]:
        # scikit-learn's own list and its notebook display read every attribute, and this one would refit the model.
        return [name for name in object.__dir__(self) if name != "feature_importances_" and hasattr(self, name)]

    def _linear_map(self, name: Hashable, reduced: bool = True) -> Floats:
        group = self._group(name)
        function = self._reduction(group) if reduced else partial(self._embed, group)
        return linear.unit_images(function, self.result_.problem.tasks.n_features)

    def _examine_folds(self, cv: int) -> list[Examination]:
        """Each fold's rows, before the model of the other folds. All keep the features that `fit` prepared."""
        check_is_fitted(self)
        tasks = self.result_.problem.tasks
        if not all(task.has_labels for task in tasks):
            raise ValueError("Holding rows out needs class labels; this model was fitted on pairs or triplets.")
        folds = assign(tasks, checks.integer("cv", cv, least=2), self._seed())
        parts: list[Examination] = []
        for fold in range(cv):
            model, train, test = copy(self), keep_rows(tasks, folds != fold), keep_rows(tasks, folds == fold)
            with quiet():
                model.result_, model.added_ = self._solve_later(train), []
            if model.result_.status is Status.INTERRUPTED:
                raise KeyboardInterrupt
            if isinstance(fitted := model.result_.problem.tasks, KernelTasks) and fitted.X is not train.X:
                test = replace(test, X=fitted.transform(test.X))  # the recipe has mapped its rows once more
            parts += model._examine(test)
        return _some(parts)

    def _examine(self, tasks: Tasks) -> Iterator[Examination]:
        for task in tasks:
            if not len(task.anchors):
                continue
            group = self._group(task.name)
            possible = self._possible(group)
            known = (label for label, is_known in zip(group.classes, possible, strict=True) if is_known)
            places, codes = {label: place for place, label in enumerate(known)}, codes_of(task, task.anchors)
            truth = np.array([places.get(label, MISSING) for label in task.labels.classes])[codes]
            weights = task.row_weights[task.local(task.anchors)]
            if (used := (truth != MISSING) & (weights > 0)).any():
                shares = partial(self._shares_among, group, possible)
                yield Examination(shares, tasks.X[task.anchors[used]], truth[used], weights[used])

    def _shares_among(self, group: Group, classes: Bools, rows: Floats) -> Floats:
        return self._probabilities(group, rows)[:, classes]


class AdditiveEstimator(MetricEstimator):
    """A method whose metric is a shared part plus each task's own."""

    def _typical_task(self, values: Mapping[str, Held]) -> Mapping[str, Held]:
        own = {v.name: values[v.name] for v in self.result_.problem.metric.variables if v.per_task}
        return {
            name: multiple_of_identity(stack.shape[-1], 0.0) if isinstance(stack, Spanned) else np.zeros_like(stack[0])
            for name, stack in own.items()
        }


def _some(parts: list[Examination]) -> list[Examination]:
    if not parts:
        raise ValueError("This needs held-out rows of classes that the model knows; there are none. Give more rows.")
    return parts
