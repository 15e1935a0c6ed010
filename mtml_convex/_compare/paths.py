"""Turns the methods that a user names into paths: one estimator, and the settings to try in order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from mtml_convex._estimators import METHODS
from mtml_convex._estimators.base import MetricEstimator
from mtml_convex._estimators.learner import weights_used
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks


@dataclass(frozen=True, eq=False)
class Path:
    name: str
    estimator: MetricEstimator
    settings: tuple[dict[str, Any], ...]

    def at(self, step: int) -> MetricEstimator:
        return clone(self.estimator).set_params(**self.settings[step])

    def only(self, step: int) -> "Path":
        return Path(self.name, self.estimator, (self.settings[step],))

    def follows_on(self, step: int) -> bool:
        """Whether only weights change from the step before, so that its result is a valid start."""
        if step == 0:
            return False
        before, now = self.settings[step - 1 : step + 1]
        weights = self.estimator._path[0]
        return all(name in weights or before.get(name) is now.get(name) for name in before | now)


def default_path(name: str, estimator: MetricEstimator, tasks: Tasks) -> Path:
    """The estimator's own weights times each set of factors in its `_path`."""
    own = {weight: getattr(estimator, weight) for weight in estimator._path[0]}
    if any(value is None for value in own.values()):
        used = weights_used(estimator.make_problem(tasks))
        own = {weight: used[weight] if value is None else value for weight, value in own.items()}
    settings = [{weight: _times(own[weight], factor) for weight, factor in step.items()} for step in estimator._path]
    return Path(name, estimator, tuple(settings))


def read_methods(methods: Any, tasks: Tasks, common: Mapping[str, Any]) -> list[Path]:
    """A path for each method. `common` holds the arguments that every estimator is given."""
    paths: list[Path] = []
    for entry in listed(methods):
        given, grid = entry if _has_grid(entry) else (entry, None)
        estimator = _estimator(given, common)
        name = next((n for n, cls in METHODS.items() if cls is type(estimator)), type(estimator).__name__)
        repeats = sum(type(path.estimator) is type(estimator) for path in paths)
        name += f" ({repeats + 1})" if repeats else ""
        if grid is None:
            paths.append(default_path(name, estimator, tasks))
        else:
            paths.append(Path(name, estimator, tuple(ParameterGrid(grid))))
            paths[-1].at(0)  # refuses unknown names before any fit
    if not paths:
        raise ValueError("methods must name at least one method; got none.")
    return paths


def listed(methods: Any) -> list[Any]:
    return list(methods) if isinstance(methods, list | tuple) and not _has_grid(methods) else [methods]


def own_preprocessor(methods: Any) -> Any:
    """The preprocessor of the first estimator given that has one."""
    given = [entry[0] if _has_grid(entry) else entry for entry in listed(methods)]
    return next((one.preprocessor for one in given if getattr(one, "preprocessor", None) is not None), None)


def _has_grid(entry: Any) -> bool:
    return isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], Mapping | list)


def _estimator(given: Any, common: Mapping[str, Any]) -> MetricEstimator:
    if isinstance(given, str):
        return METHODS[checks.choice("Each of methods", given, list(METHODS))](**common)
    if not isinstance(given, MetricEstimator):
        raise TypeError(f"Each of methods must be a name or an estimator, such as 'tml' or TML(); got {given!r}.")
    estimator: MetricEstimator = clone(given)
    if estimator.preprocessor is None:
        estimator.set_params(preprocessor=common["preprocessor"])
    return estimator


def _times(weight: Any, factor: float) -> Any:
    if hasattr(weight, "items"):
        return {name: factor * value for name, value in weight.items()}
    return [factor * value for value in weight] if hasattr(weight, "__len__") else factor * weight
