"""Cross-validation of paths, one job for each path and fold."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from joblib import Parallel, delayed

from mtml_convex import scores
from mtml_convex._compare.paths import Path
from mtml_convex._estimators.base import MetricEstimator
from mtml_convex._subsets import keep_rows
from mtml_convex.formulations.data.columns import MISSING
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import ConvergenceWarning, DataWarning, silenced
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values
from mtml_convex.model_selection._splitter import deal
from mtml_convex.solvers.core.result import Result, Status

Start: TypeAlias = Result | Values | None

_ALWAYS_TRAINED_ON = -1
_CONVERGED = (Status.OPTIMAL, Status.STATIONARY, Status.CLOSED_FORM)


@dataclass(frozen=True, eq=False)
class Fit:
    """One setting on one fold. By task: 1 for each held-out row predicted wrongly, and each one's average precision."""

    errors: dict[Hashable, Floats]
    converged: bool
    precisions: dict[Hashable, Floats]
    model: MetricEstimator | None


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
    converged: list[bool] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._of_row = _assign(self.tasks, self.count, self.random_state)

    def split(self, fold: int, names: Sequence[Hashable]) -> tuple[Tasks, Tasks]:
        """The training and the held-out rows of some tasks. The rows of other tasks are in neither."""
        chosen = self.tasks.select(names)
        return keep_rows(chosen, self._of_row != fold), keep_rows(chosen, self._of_row == fold)

    def run(
        self, paths: Sequence[Path], names: Sequence[Hashable], *, detailed: bool = False, starts: Sequence[Start] = ()
    ) -> list[list[Trial]]:
        """For each path and each of its settings, a trial. `detailed` keeps the precisions and the models."""
        splits = [self.split(fold, names) for fold in range(self.count)]
        jobs = (
            delayed(_follow)(path, *split, self.solving, starts[fold] if starts else None, detailed)
            for path in paths
            for fold, split in enumerate(splits)
        )
        done = Parallel(n_jobs=self.n_jobs)(jobs)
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


@contextmanager
def quiet() -> Iterator[None]:
    """Folds would repeat what the final fit says of the data, and fits that stop early are counted instead."""
    with silenced((DataWarning, ConvergenceWarning)):
        yield


def _follow(
    path: Path, train: Tasks, test: Tasks, solving: dict[str, float], start: Start, detailed: bool
) -> list[Fit]:
    fits = []
    for step in range(len(path.settings)):
        start = start if step == 0 or path.follows_on(step) else None
        with quiet():
            model = path.at(step).fit_with(train, **solving, warm_start=start, progress=False)
        start = model.result_
        if start.status == Status.INTERRUPTED:
            raise KeyboardInterrupt  # the solver caught it, but it was meant for the whole comparison
        held_out = model.held_out(test)
        errors = {name: 1.0 - model.hits(held_out, held_out[name]) for name in with_anchors(test)}
        precisions = {}
        if detailed and errors:
            found = scores.retrieval(held_out.select(errors), start.problem.tasks, model.embed)
            precisions = {name: one.average_precisions for name, one in found.items()}
        fits.append(Fit(errors, start.status in _CONVERGED, precisions, model if detailed else None))
    return fits


def _assign(tasks: Tasks, count: int, random_state: int) -> Ints:
    """Each table row's fold. A row in several tasks is held out of all at once, lest its other labels leak."""
    owner, label = np.full((2, len(tasks.X)), MISSING)
    for index, task in reversed(list(enumerate(tasks))):
        owner[task.anchors], label[task.anchors] = index, task.labels.codes[task.local(task.anchors)]
    tested = owner != MISSING
    folds = np.full(len(tasks.X), _ALWAYS_TRAINED_ON)
    folds[tested] = deal([owner[tested], label[tested]], count, random_state)
    for task in tasks:
        if len(np.unique(folds[task.candidates])) == 1:  # or one fold would have nothing to vote with
            folds[task.candidates] = _ALWAYS_TRAINED_ON
    return folds
