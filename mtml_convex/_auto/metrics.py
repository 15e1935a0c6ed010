"""Learns the candidates' matrices from one set of tasks: a fold's, or all of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mtml_convex._auto import candidates, supervision
from mtml_convex._auto.candidates import Candidate, Convex, Covariance, Discriminant, Sparse
from mtml_convex._estimators.learner import solution
from mtml_convex._estimators.pool import class_means
from mtml_convex._subsets import has_both_kinds_of_pair
from mtml_convex.formulations import Problem, Task
from mtml_convex.formulations.data.columns import Labels
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.linalg import generalised_eigh
from mtml_convex.solvers.core.result import Result

#: Past this many entries over all tasks' matrices, the tasks share one.
MOST_ENTRIES = 1_500_000
_RIDGE = 1e-6
#: A direction with this much variance between classes, in units of that within them, has half the greatest weight.
_HALF_WEIGHT = 3.0
#: A column whose weight is below this share of the largest is dropped.
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True)
class Diagonal:
    """Names the fit of `diagonal_problem` at one penalty."""

    penalty: float


#: What one convex fit is known by.
Step = Convex | Sparse | Diagonal


def steps_of(candidate: Candidate) -> Iterator[Step]:
    """The convex fits that a candidate needs, in order."""
    if isinstance(candidate, Sparse):
        yield Diagonal(candidate.penalty)
    if isinstance(getattr(candidate, "inner", candidate), Convex):
        assert isinstance(candidate, Convex | Sparse)
        yield candidate


def all_steps(metric: Iterable[Candidate]) -> list[Step]:
    return list(dict.fromkeys(step for candidate in metric for step in steps_of(candidate)))


class Metrics:
    """Each candidate's matrices, as a stack with one for each task, or with one that all tasks share.

    With `sources`, the tasks are new ones: they take the shared parts from there, and learn only their own. Unless
    the tasks are already restated, labelled ones are balanced, and pairs become classes where they can.
    """

    def __init__(self, tasks: Tasks, sources: "Metrics | None" = None, *, is_restated: bool = False) -> None:
        self.tasks = tasks if is_restated else supervision.with_clusters_as_classes(supervision.balanced(tasks))
        self.has_task_matrices: bool = sources.has_task_matrices if sources else can_hold_a_matrix_per_task(tasks)
        self.fits: dict[Step, Result] = {}
        self._sources = sources
        self._matrices: dict[Candidate, Floats] = {}
        self._selections: dict[float, tuple[Ints, Floats, Metrics]] = {}

    @cached_property
    def can_learn(self) -> bool:
        """Whether some task has both a similar and a dissimilar pair, without which no loss says anything."""
        return any(has_both_kinds_of_pair(task) for task in self._posed_tasks)

    def _problem(self, step: Step) -> Problem | None:
        """The problem of a step, or None if these tasks have nothing to add to what their sources have learnt."""
        if self._sources is not None and (
            isinstance(step, Diagonal) or not self.has_task_matrices or not self.can_learn
        ):
            return None
        if isinstance(step, Diagonal):
            return self._diagonal_problem.reweight(sparsity=step.penalty * self._zeroing_penalty)
        owner, weights = (self._selection(step.penalty)[2], step.inner) if isinstance(step, Sparse) else (self, step)
        assert isinstance(weights, Convex)
        problem = owner._full_problem.reweight(gamma0=weights.gamma0, gamma=weights.gamma)
        return problem if self._sources is None else problem.fix(Mc=solution(self._sources.fits[step])["Mc"])

    def learn(self, step: Step, start: Result | None, **solving: Any) -> None:
        """Make one convex fit. It starts from another's variables, if they have the same shapes."""
        if (problem := self._problem(step)) is None:
            return
        if start is not None:
            shapes = [{n: v.shape(one.tasks) for n, v in one.variables.items()} for one in (problem, start.problem)]
            solving["warm_start"] = solution(start) if shapes[0] == shapes[1] else None
        self.fits[step] = candidates.fit_convex(problem, **solving)

    def latest(self, step: Step) -> Result | None:
        """The last fit of the same kind, which on a path of weights is the nearest."""
        return next((fit for done, fit in reversed(self.fits.items()) if type(done) is type(step)), None)

    def blend(self, shares: Mapping[Candidate, float]) -> Floats:
        blend = np.zeros((1, self.tasks.n_features, self.tasks.n_features))
        for candidate, share in shares.items():
            blend = blend + share * self._normalised(candidate)
        return blend

    def kept_columns(self, penalty: float) -> Ints:
        return self._selection(penalty)[0]

    def _normalised(self, candidate: Candidate) -> Floats:
        """In every candidate's units a row is about 1 from its class's mean, so that they can be averaged."""
        if candidate not in self._matrices:
            matrices = self._unscaled(candidate)
            self._matrices[candidate] = matrices / (np.tensordot(matrices, self._pooled, 2).mean() or 1.0)
        return self._matrices[candidate]

    def _unscaled(self, candidate: Candidate) -> Floats:
        if isinstance(candidate, Covariance):
            return self._inverse_covariance(candidate)
        if isinstance(candidate, Discriminant):
            return self._discriminant(candidate)
        if isinstance(candidate, Convex):
            return self._optimum(candidate)
        columns, scales, narrow = self._selection(candidate.penalty)
        is_closed = isinstance(candidate.inner, Covariance)
        inner = narrow._unscaled(candidate.inner) if is_closed else self._optimum(candidate)
        matrices = np.zeros((len(inner), self.tasks.n_features, self.tasks.n_features))
        matrices[:, columns[:, None], columns] = scales[:, None] * inner * scales
        return matrices

    def _optimum(self, step: Step) -> Floats:
        if step in self.fits:
            return solution(self.fits[step])["M"]
        assert self._sources is not None
        return self._sources._optimum(step).mean(axis=0, keepdims=True)

    def _inverse_covariance(self, candidate: Covariance) -> Floats:
        mixed = self._pooled[None]
        if candidate.pooling < 1:
            mixed = candidate.pooling * mixed + (1 - candidate.pooling) * self._within_each_task
        inverse = np.linalg.inv(_shrunk(mixed, candidate.shrinkage))
        return (inverse + inverse.mT) / 2

    def _discriminant(self, candidate: Discriminant) -> Floats:
        if self._sources is not None:
            return self._sources._discriminant(candidate)
        within = _shrunk(self._pooled[None], candidate.shrinkage)[0]
        between, directions = generalised_eigh(self._total - self._pooled, within)
        between = np.maximum(between, 0.0) + candidate.floor
        root = directions * np.sqrt(between / (between + _HALF_WEIGHT))
        return (root @ root.T)[None]

    def _selection(self, penalty: float) -> tuple[Ints, Floats, "Metrics"]:
        """The columns that the diagonal fit keeps, their scales, and the metrics over the columns so scaled."""
        if penalty not in self._selections:
            sources = None
            columns: Ints
            if self._sources is None:
                weights = np.diag(solution(self.fits[Diagonal(penalty)])["W"])
                weights = weights if weights.max() > 0 else np.ones(len(weights))
                columns = np.flatnonzero(weights > _NEGLIGIBLE * weights.max())
                scales = np.sqrt(weights[columns])
                scales /= np.sqrt(np.mean(scales**2 * self.tasks.X[:, columns].var(axis=0))) or 1.0
            else:
                columns, scales, sources = self._sources._selection(penalty)
            X = self.tasks.X[:, columns] * scales
            narrow = Metrics(Tasks(X, self.tasks.members, (len(columns),)), sources, is_restated=True)
            narrow.has_task_matrices = self.has_task_matrices
            self._selections[penalty] = columns, scales, narrow
        return self._selections[penalty]

    @cached_property
    def _posed_tasks(self) -> Tasks:
        return self.tasks if self.has_task_matrices else supervision.merged(self.tasks)

    @cached_property
    def _full_problem(self) -> Problem:
        return candidates.full_problem(self._posed_tasks)

    @cached_property
    def _diagonal_problem(self) -> Problem:
        return candidates.diagonal_problem(self._posed_tasks)

    @cached_property
    def _zeroing_penalty(self) -> float:
        """About the least penalty that drops every column: the loss's steepest descent along one weight, from zero.

        For each anchor that descent is twice the column's variance between classes.
        """
        tasks = self._posed_tasks
        descents = np.zeros(self.tasks.n_features)
        for task in tasks:
            rows, weights, freedom = _deviations(tasks, task)
            if freedom and has_both_kinds_of_pair(task):
                centred, masses, _ = _deviations(tasks, _as_one_class(task))
                between = masses @ centred**2 / masses.sum() - weights @ rows**2 / freedom
                descents += 2 * between * masses.sum() * candidates.sampled_share(tasks, task)
        return float(np.abs(descents).max())

    @cached_property
    def _pooled(self) -> Floats:
        """The covariance within classes, over all tasks."""
        if self._sources is not None:
            return self._sources._pooled
        return _covariance(self.tasks, self.tasks.members)

    @cached_property
    def _total(self) -> Floats:
        """The covariance within tasks."""
        return _covariance(self.tasks, map(_as_one_class, self.tasks))

    @cached_property
    def _within_each_task(self) -> Floats:
        """Each task's covariance within classes, or the pooled one if nothing varies within its classes."""
        parts = (_deviations(self.tasks, task) for task in self.tasks)
        return np.array(
            [(rows.T * weights) @ rows / freedom if freedom else self._pooled for rows, weights, freedom in parts]
        )


def can_hold_a_matrix_per_task(tasks: Tasks) -> bool:
    """Whether the search can hold a matrix for each task, for every candidate and fold."""
    return len(tasks) == 1 or len(tasks) * tasks.n_features**2 <= MOST_ENTRIES


def _shrunk(covariances: Floats, shrinkage: float) -> Floats:
    order = covariances.shape[1]
    spheres = np.trace(covariances, axis1=1, axis2=2)[:, None, None] / order * np.eye(order)
    return (1 - shrinkage) * covariances + (shrinkage + _RIDGE) * spheres


def _covariance(tasks: Tasks, members: Iterable[Task]) -> Floats:
    """The covariance within the classes of some tasks, or the identity if nothing varies there."""
    deviations, weights, freedom = zip(*(_deviations(tasks, task) for task in members), strict=True)
    if not any(freedom):
        return np.eye(tasks.n_features)
    rows = np.vstack(deviations)
    return (rows.T * np.concatenate(weights)) @ rows / sum(freedom)


def _deviations(tasks: Tasks, task: Task) -> tuple[Floats, Floats, float]:
    """A task's rows less their class means, their weights, and the degrees of freedom in those."""
    if task.has_labels:
        used = (task.labels.codes >= 0) & (task.row_weights > 0)
        rows = tasks.X[task.rows[used]]
        weights = task.row_weights[used]
        if not used.any():
            return rows, weights, 0.0
        codes = np.unique(task.labels.codes[used], return_inverse=True)[1]
        rows = rows - class_means(rows, codes, weights)[codes]
        freedom = weights.sum() - np.sum(np.bincount(codes, weights**2) / np.bincount(codes, weights))
    else:
        rows, weights = supervision.similar_differences(tasks, task)
        freedom = weights.sum()
    varies = np.abs(rows).max(initial=0.0) > 1e-9  # the features have a mean variance of 1
    return rows, weights, float(freedom * varies)


def _as_one_class(task: Task) -> Task:
    codes = np.minimum(task.labels.codes, 0) if task.has_labels else np.zeros(len(task.rows), dtype=int)
    return Task(task.name, task.rows, Labels(codes, (0,)), task.anchors, task.candidates, weights=task.row_weights)
