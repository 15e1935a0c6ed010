"""Cross-validation of paths, one job for each path and fold."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TypeAlias

import numpy as np
from joblib import Parallel, delayed
from sklearn.decomposition import PCA
from tqdm import tqdm

from mtml_convex import scores
from mtml_convex._compare.paths import Path
from mtml_convex._estimators.base import MetricEstimator
from mtml_convex._folds import ALWAYS_TRAINED_ON, assign, subjects
from mtml_convex._subsets import keep_rows
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import quiet
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values
from mtml_convex.scores._inputs import codes_of
from mtml_convex.solvers.core.result import Result, Status

Start: TypeAlias = Result | Values | None

_CONVERGED = (Status.OPTIMAL, Status.STATIONARY, Status.CLOSED_FORM)


@dataclass(frozen=True, eq=False)
class Fit:
    """One setting on one fold. By task: each held-out subject's share of wrong rows, and its average precision."""

    errors: dict[Hashable, Floats]
    converged: bool
    precisions: dict[Hashable, Floats]
    model: MetricEstimator | None
    narrowed: bool


#: One setting on every fold.
Trial = Sequence[Fit]


@dataclass(eq=False)
class Folds:
    """The same folds for every method, so that their errors can be compared row by row."""

    tasks: Tasks
    count: int
    random_state: int
    solving: dict[str, float]
    n_jobs: int | None
    progress: bool | None = False
    converged: list[bool] = field(default_factory=list)
    narrowed: bool = False

    def __post_init__(self) -> None:
        self._of_row = assign(self.tasks, self.count, self.random_state)
        if self.tasks.groups is not None and (self._of_row == ALWAYS_TRAINED_ON).all():
            raise ValueError(
                "Holding a subject out needs tasks with several subjects; each of these has one. If the subjects are "
                "the tasks, leave groups out."
            )

    def split(self, fold: int, names: Sequence[Hashable], whole_table: bool = False) -> tuple[Tasks, Tasks]:
        """The training and the held-out rows of some tasks.

        With `whole_table`, the other tasks' training rows stay in the table, where only a preprocessor sees them.
        """
        chosen = self.tasks.select(names)
        train = keep_rows(self.tasks if whole_table else chosen, self._of_row != fold).select(names)
        return train, keep_rows(chosen, self._of_row == fold)

    def run(
        self, paths: Sequence[Path], names: Sequence[Hashable], *, detailed: bool = False, starts: Sequence[Start] = ()
    ) -> list[list[Trial]]:
        """For each path and each of its settings, a trial.

        `detailed` is for the test of harm. It keeps the precisions and the models, and fits the preprocessor on all
        tasks: one that changed with the tasks left out would pass for their effect on the metric.
        """
        splits = [self.split(fold, names, detailed) for fold in range(self.count)]
        jobs = (
            delayed(_follow)(path, *split, self.solving, starts[fold] if starts else None, detailed)
            for path in paths
            for fold, split in enumerate(splits)
        )
        running = Parallel(n_jobs=self.n_jobs, return_as="generator")(jobs)
        title, hidden = ", ".join(path.name for path in paths), None if self.progress is None else not self.progress
        done = list(tqdm(running, title, len(paths) * self.count, leave=False, disable=hidden, unit="fold"))
        self.narrowed |= any(fit.narrowed for fits in done for fit in fits)
        self.converged += [fit.converged for fits in done for fit in fits]
        return [list(zip(*done[at : at + self.count], strict=True)) for at in range(0, len(done), self.count)]


def pooled(trial: Trial, what: str = "errors") -> dict[Hashable, Floats]:
    """Each task's `errors` or `precisions`, with the folds end to end."""
    parts: dict[Hashable, list[Floats]] = {}
    for fit in trial:
        for name, values in getattr(fit, what).items():
            parts.setdefault(name, []).append(values)
    return {name: np.concatenate(values) for name, values in parts.items()}


def with_anchors(tasks: Tasks) -> list[Hashable]:
    return [task.name for task in tasks if len(task.anchors)]


def _follow(
    path: Path, train: Tasks, test: Tasks, solving: dict[str, float], start: Start, detailed: bool
) -> list[Fit]:
    fits = []
    for step in range(len(path.settings)):
        start = start if step == 0 or path.follows_on(step) else None
        model = path.at(step)
        narrowed = narrow(model, len(train.X))
        with quiet():
            model.fit_with(train, **solving, warm_start=start, progress=False)
        start = model.result_
        if start.status == Status.INTERRUPTED:
            raise KeyboardInterrupt  # the solver caught it, but it was meant for the whole comparison
        held_out = model.held_out(test)
        errors = {
            name: _by_subject(1.0 - model.hits(held_out, held_out[name]), test, test[name].anchors)
            for name in with_anchors(test)
        }
        precisions = {}
        if detailed and errors:
            for name, found in scores.retrieval(held_out.select(errors), start.problem.tasks, model.embed).items():
                task, known = test[name], train[name]
                scored = np.isin(codes_of(task, task.anchors, known), codes_of(known, known.candidates))
                precisions[name] = _by_subject(found.average_precisions, test, task.anchors[scored])
        fits.append(Fit(errors, start.status in _CONVERGED, precisions, model if detailed else None, narrowed))
    return fits


def narrow(model: MetricEstimator, rows: int) -> bool:
    """Ask the model's PCA for no more components than there are rows, and say whether it was asking for more."""
    steps = [step for step in model.get_params().values() if isinstance(step, PCA)]
    wide = [step for step in steps if isinstance(step.n_components, Integral) and int(step.n_components) > rows]
    for step in wide:
        step.set_params(n_components=rows)
    return bool(wide)


def _by_subject(values: Floats, tasks: Tasks, rows: Ints) -> Floats:
    """Each subject's mean. Its rows succeed or fail together, so counting each would understate the standard error."""
    subject = np.unique(subjects(tasks)[rows], return_inverse=True)[1]
    return np.bincount(subject, values) / np.bincount(subject)
