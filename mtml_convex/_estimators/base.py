"""The base of every estimator. To fitting and predicting it adds calibration, importances and plain matrices."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from mtml_convex._estimators import judging, linear, preprocessing, privacy, weighing
from mtml_convex._estimators.calibration import fit_calibration
from mtml_convex._estimators.groups import Group
from mtml_convex._estimators.inputs import Data, Target
from mtml_convex._estimators.judging import Examination
from mtml_convex._estimators.learner import KERNEL_ARGUMENTS, defaults, parameters
from mtml_convex._estimators.predictor import Predictor
from mtml_convex._folds import assign, splits
from mtml_convex.formulations.data.columns import MISSING
from mtml_convex.formulations.data.kernels import KernelTasks, kernel_features
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError, quiet
from mtml_convex.formulations.metrics.spanned import Compact, Held, InSpan, multiple_of_identity
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints
from mtml_convex.formulations.numerics.types import TaskIds
from mtml_convex.scores._inputs import codes_of
from mtml_convex.solvers.core.solution import Status

#: The task column's lead over the second feature, as a share of the best feature's importance.
_JUST_ABOVE = 1e-6

_kernel = defaults(kernel_features)


class MetricEstimator(Predictor):
    """A metric for each task, and a classifier within each.

    Every method takes `task`: a task per row or one name for all, which replaces the task column.
    """

    def calibrate_probabilities(
        self,
        X: Data | None = None,
        y: Target = None,
        task: TaskIds = None,
        *,
        sample_weight: ArrayLike | None = None,
        cv: int = 3,
    ) -> Self:
        """Make `predict_proba` give probabilities, at the rates that the classes have in each task.

        `predict` does not change, so its class need not be the most probable one afterwards.

        Args:
            X: Rows, or a `Tasks`, that `fit` did not see. Without it, the metric is fitted again in `cv` folds of the
                training rows, and those that are held out serve.
            y: Their labels.
            task: A task per row, or one name for all. It replaces the task column.
            sample_weight: A weight for each row of `X`. Without `X`, one for each training row, by default that of
                `fit`. `class_weight` never counts here.
            cv: How many folds.

        Returns:
            The estimator.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> model = mc.TMTL().fit(X[::2], y[::2]).calibrate_probabilities(X[1::2], y[1::2])
            >>> bool(0.9 < model.predict_proba(X[:1])[0, 0] < 1)
            True
        """
        if X is None:
            self._check_can_hold_out("Pass X and y, with rows that fit did not see.")
            parts = self._examine_folds(cv, weighing.weigh_rows(self._without_class_weights(), sample_weight))
        else:
            parts = _some(list(self._examine(self.held_out(X, y, task, sample_weight))))
        self.calibration_ = tuple(fit_calibration(parts, [self._log_counts_of(part) for part in parts]))
        return self

    def importances(self, cv: int = 3) -> Floats:
        """Permutation importances: the rise in the held-out Brier score when a feature is shuffled within tasks.

        Features that can stand in for each other may all look unimportant.

        Args:
            cv: In how many folds the metric is fitted again.

        Returns:
            A rise for each feature that the metric acts on: after the preprocessor, and without the task column.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> mc.TMTL().fit(*load_iris(return_X_y=True)).importances().shape
            (4,)
        """
        check_is_fitted(self)
        self._check_can_hold_out("Use sklearn.inspection.permutation_importance on rows that fit did not see.")
        if isinstance(self.result_.variables, Compact):
            judging.check_features(self.result_.problem.tasks.n_features)
        return judging.importances(self._examine_folds(cv, self.result_.problem.tasks), self._seed())

    @property
    def feature_importances_(self) -> Floats:
        """`importances()` by column of `X`, as shares of 1 with nothing below 0. Each access costs three fits.

        The model cannot do without its task column, so that ranks just behind the best feature, and `RFE` keeps it.
        Where a feature mixes several columns, as after PCA or a kernel, there is no such attribute.
        """
        try:
            check_is_fitted(self)
            rises = np.bincount(self._source_columns(), self.importances(), self._n_columns)
        except ValueError as error:  # which would break hasattr
            raise AttributeError(f"There are no feature_importances_. {error}") from error
        rises = np.maximum(rises, 0.0)
        if self.task_position_ is not None:
            second, best = np.sort(np.append(rises, 0.0))[-2:]
            rises = np.insert(rises, self.task_position_, second + _JUST_ABOVE * (best or 1.0))
        return rises / (rises.sum() or 1.0)

    @property
    def components_(self) -> Mapping[Hashable, Floats] | None:
        """For each task, the L that `transform` applies to a preprocessed row.

        It is None with a kernel, a network or a local metric.
        """
        if self.metrics_ is None or isinstance(self.result_.problem.tasks, KernelTasks):
            return None
        return linear.OnDemand(self.task_names_, lambda name: self._linear_map(name).T)

    def projector(self, task: Hashable = None, *, reveal_rows: bool = False) -> dict[str, np.ndarray]:
        """`transform` for one task as plain arrays, with the preprocessor folded in.

        Any learnt map tells something of its training data. One that was learnt from no more rows than features gives
        the rows themselves away, so it is refused by default.

        Args:
            task: The task's name, if the model has several.
            reveal_rows: Give the map even so, for a receiver who may see the training rows of every task.

        Returns:
            "matrix" and "offset", for `X @ matrix + offset`, where `X` has the fitted columns in their order, less the
            task column. With `unit_length` there is also the entry "unit_length", and each vector is then to be divided
            by its length. Save them with `numpy.savez(path, **projector)`.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> projector = mc.TMTL(n_components=2).fit(X, y).projector()
            >>> (X @ projector["matrix"] + projector["offset"]).shape
            (150, 2)
        """
        check_is_fitted(self)
        self._check_embeds()
        tasks = self.result_.problem.tasks
        if isinstance(tasks, KernelTasks) and any(view.kernel != "linear" for view in tasks.maps):
            raise UnsupportedError(
                "A projector needs a linear model, and a kernel map is not linear: it is made of training rows. Keep "
                "the model, and hand out the vectors of transform."
            )
        group = self._group(self.task_names_[0] if task is None and len(self.task_names_) == 1 else task)
        matrix, offset = linear.affine_parts(
            lambda X: self._reduced(group, self._rows(X, task_given=True)[0]), self._n_columns
        )
        if not reveal_rows:
            self._check_private(group)
        projector = {"matrix": matrix, "offset": offset}
        return projector | {"unit_length": np.array(True)} if self.unit_length else projector

    def __dir__(self) -> list[str]:
        # scikit-learn's own list and its notebook display read every attribute, and this one would refit the model.
        return [name for name in object.__dir__(self) if name != "feature_importances_" and hasattr(self, name)]

    def _linear_map(self, name: Hashable, reduced: bool = True) -> Floats:
        group = self._group(name)
        function = partial(self._reduced if reduced else self._embed, group)
        return linear.unit_images(function, self.result_.problem.tasks.n_features)

    def _check_private(self, group: Group) -> None:
        """The shared part shows the span of all rows, and the difference of two tasks' matrices that of their rows."""
        tables = {"the model": self.result_.problem.tasks.X}
        if group.fitted:
            tables[f"task {group.name!r}"] = group.home.problem.tasks.X[group.task.rows]
        for whose, rows in tables.items():
            if reason := privacy.exposure(rows, self._n_columns):
                raise ValueError(
                    f"This projector would give away training rows, since {whose} has {reason}: its matrix tells them "
                    "from other rows, and sparse ones can be rebuilt from it. If whoever receives it may see the "
                    "training rows of every task, pass reveal_rows=True. If not, keep the model, and hand out the "
                    "vectors of their rows from transform."
                )

    def _source_columns(self) -> Ints:
        """For each feature of the metric, the column that it comes from, counted without the task column."""
        tasks = self.result_.problem.tasks
        sources: Ints = np.arange(self._n_columns)
        if self.preprocessor_ is not None:
            names = self._feature_names or [f"x{place}" for place in sources]
            sources = preprocessing.source_columns(self.preprocessor_, names)
        if isinstance(tasks, KernelTasks) or len(sources) != tasks.n_features:
            raise ValueError("The metric acts on mixtures of the columns, which importances() ranks.")
        return sources

    def _without_class_weights(self) -> Tasks:
        """The tasks of `fit`, with their sample weights alone."""
        check_is_fitted(self)
        tasks: Tasks = self.result_.problem.tasks
        if self.class_weight is None:
            return tasks
        weights = getattr(self, "sample_weights_", {})
        return replace(tasks, members=tuple(replace(task, weights=weights.get(task.name)) for task in tasks))

    def _log_counts_of(self, part: Examination) -> Floats:
        """The whole model's class counts. A fold's counts would penalise whichever class it holds out more of."""
        group = self._group(part.task)
        log_counts = dict(zip(group.classes, self._log_counts(group), strict=True))
        return np.array([log_counts[label] for label in part.classes])

    def _examine_folds(self, cv: int, scored: Tasks) -> list[Examination]:
        """Each fold's rows, before the model of the other folds. All keep the features that `fit` prepared.

        `scored` holds the tasks of `fit`, with the weights that their rows have when they are held out.
        """
        tasks = self.result_.problem.tasks
        if not all(task.has_labels for task in tasks):
            raise ValueError("Holding rows out needs class labels; this model was fitted on pairs or triplets.")
        folds = assign(tasks, checks.integer("cv", cv, least=2), self._seed())
        parts: list[Examination] = []
        for (train, _, _), (_, test, _) in zip(splits(tasks, folds), splits(scored, folds), strict=True):
            model = copy(self)
            with quiet():
                model.result_ = model._solve_later(train)
                model.added_ = []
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
            known = tuple(compress(group.classes, possible))
            places = {label: place for place, label in enumerate(known)}
            codes = codes_of(task, task.anchors)
            truth = np.array([places.get(label, MISSING) for label in task.labels.classes])[codes]
            weights = task.row_weights[task.local(task.anchors)]
            if (used := (truth != MISSING) & (weights > 0)).any():
                shares = partial(self._shares_among, group, possible)
                yield Examination(group.name, known, shares, tasks.X[task.anchors[used]], truth[used], weights[used])

    def _shares_among(self, group: Group, classes: Bools, rows: Floats) -> Floats:
        return self._probabilities(group, rows)[:, classes]


@parameters
class LinearEstimator(MetricEstimator):
    """A method whose metric is linear in the features, and so has a kernel version."""

    kernel: str | Sequence[str] | None = None
    components: int | None = _kernel["components"]
    bandwidth: float = _kernel["bandwidth"]

    def _kernel_arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in KERNEL_ARGUMENTS}

    def _arguments(self, builder: Callable[..., object] | None = None) -> dict[str, Any]:
        arguments = super()._arguments(builder)
        return {name: value for name, value in arguments.items() if name not in KERNEL_ARGUMENTS}  # the rows are mapped


class AdditiveEstimator(LinearEstimator):
    """A method whose metric is a shared part plus a task-specific one."""

    def _typical_task(self, values: Mapping[str, Held]) -> Mapping[str, Held]:
        task_specific = {v.name: values[v.name] for v in self.result_.problem.metric.variables if v.per_task}
        return {
            name: multiple_of_identity(stack.shape[-1], 0.0) if isinstance(stack, InSpan) else np.zeros_like(stack[0])
            for name, stack in task_specific.items()
        }


def _some(parts: list[Examination]) -> list[Examination]:
    if not parts:
        raise ValueError("This needs held-out rows of classes that the model knows; there are none. Give more rows.")
    return parts
