"""The metrics among which the automatic model chooses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from mtml_convex._estimators.learner import solution
from mtml_convex._estimators.votes import class_means
from mtml_convex._solve import path
from mtml_convex._subsets import has_both_kinds_of_pair
from mtml_convex.formulations import PSD, Constant, Frobenius, MCMLLoss, Problem, Weight
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.core.result import Result, Status

FAMILIES = ("euclidean", "covariance", "convex")
_MOST_PAIRS = 2_000_000  # of a task, in the convex loss
_RIDGE = 1e-6


@dataclass(frozen=True)
class Covariance:
    """The inverse of a task's within-class covariance, shrunk towards all tasks' and then towards a sphere."""

    pooling: float
    shrinkage: float

    @property
    def family(self) -> str:
        return "euclidean" if self.shrinkage == 1 else "covariance"

    @property
    def shares(self) -> bool:
        return self.pooling > 0 and self.shrinkage < 1


@dataclass(frozen=True)
class Convex:
    """The optimum of `problem` at these weights."""

    gamma0: float
    gamma: float
    family = "convex"
    shares = True


Candidate: TypeAlias = Covariance | Convex

EUCLIDEAN = Covariance(1.0, 1.0)
COVARIANCES = tuple(Covariance(pooling, shrinkage) for pooling in (0.0, 0.6, 1.0) for shrinkage in (0.1, 0.35, 0.7))
#: From the most regularised down, which is the quick way along a path.
CONVEX = (Convex(300.0, 3000.0), Convex(30.0, 1000.0), Convex(30.0, 30.0))


def problem(tasks: Tasks) -> Problem:
    """Σ_t ( MCML_t(M_t) + γ‖M_t − M_c‖² ) + γ₀‖M_c − I/√d‖², for features with a mean variance of 1."""
    M, Mc, d = PSD("M", per_task=True), PSD("Mc"), tasks.n_features
    objective = (
        MCMLLoss(_MOST_PAIRS).named("loss")
        + Weight(1.0, "gamma") * Frobenius(M, Mc).named("coupling")
        + Weight(1.0, "gamma0") * Frobenius(Mc, Constant(np.eye(d) / np.sqrt(d), "P")).named("prior")
    )
    return Problem(tasks, M, objective, "auto_mcml")


def can_learn(tasks: Tasks) -> bool:
    return any(has_both_kinds_of_pair(task) for task in tasks)


def fit_convex(posed: Problem, steps: Sequence[Convex], **solving: Any) -> dict[Convex, Result]:
    results = path(posed, gamma0=[s.gamma0 for s in steps], gamma=[s.gamma for s in steps], **solving)
    if results[-1].status is Status.INTERRUPTED:
        raise KeyboardInterrupt  # the solver caught it, but it was meant for the whole search
    return dict(zip(steps, results, strict=True))


class Metrics:
    """Each candidate's matrices for some tasks. Those of `sources`, if given, are the ones that are shared from."""

    def __init__(self, tasks: Tasks, sources: Tasks | None = None) -> None:
        own, freedom = _within_classes(tasks)
        shared, counts = (own, freedom) if sources is None else _within_classes(sources)
        self._pooled = np.tensordot(counts / counts.sum(), shared, 1) if counts.any() else np.eye(tasks.n_features)
        self._own = np.where(freedom[:, None, None] > 0, own, self._pooled)
        self._found: dict[Candidate, Floats] = {}

    def add(self, fits: Mapping[Convex, Result]) -> "Metrics":
        for step, result in fits.items():
            self.put(step, solution(result)["M"])
        return self

    def put(self, candidate: Candidate, matrices: Floats) -> None:
        # In every candidate's units a row is about 1 from its class's mean, so that they can be averaged.
        self._found[candidate] = matrices / (np.tensordot(matrices, self._pooled, 2).mean() or 1.0)

    def blend(self, shares: Mapping[Candidate, float]) -> Floats:
        return np.sum([share * self._matrices(candidate) for candidate, share in shares.items()], axis=0)

    def _matrices(self, candidate: Candidate) -> Floats:
        if isinstance(candidate, Covariance) and candidate not in self._found:
            mixed = (1 - candidate.pooling) * self._own + candidate.pooling * self._pooled
            order = mixed.shape[1]
            sphere = np.trace(mixed, axis1=1, axis2=2)[:, None, None] / order * np.eye(order)
            inverse = np.linalg.inv((1 - candidate.shrinkage) * mixed + (candidate.shrinkage + _RIDGE) * sphere)
            self.put(candidate, (inverse + inverse.mT) / 2)
        return self._found[candidate]


def _within_classes(tasks: Tasks) -> tuple[Floats, Floats]:
    """Each task's covariance about its class means, and the weight behind it: 0 if nothing varies within a class."""
    covariances, freedom = np.zeros((len(tasks), tasks.n_features, tasks.n_features)), np.zeros(len(tasks))
    for index, task in enumerate(tasks):
        used = (task.labels.codes >= 0) & (task.row_weights > 0)
        if not used.any():
            continue
        rows, weights = tasks.X[task.rows[used]], task.row_weights[used]
        codes = np.unique(task.labels.codes[used], return_inverse=True)[1]
        residuals = rows - class_means(rows, codes, weights)[codes]
        if np.abs(residuals).max() > 1e-9:  # the features have a mean variance of 1
            freedom[index] = weights.sum() * (1 - (codes.max() + 1) / len(codes))
            covariances[index] = (residuals.T * weights) @ residuals / freedom[index]
    return covariances, freedom
