"""What the experiments have in common: their description, the baselines, and the table of scores."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import mtml_convex as mc
from validation.features import principal_components

Embed = Callable[[Hashable, np.ndarray], np.ndarray]
#: Errors in per cent, by column.
Errors = dict[str, float]
EUCLIDEAN, WHITENED = "Euclidean", "Whitened PCA"
_COMPONENTS = (16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Trial:
    """One seed of an experiment.

    Attributes:
        train: The training tasks.
        methods: By name, the embeddings learnt from them.
        score: The errors of an embedding on the "tuning" or the "test" rows.
    """

    train: mc.Tasks
    methods: Mapping[str, Embed]
    score: Callable[[Embed, str], Errors]


@dataclass(frozen=True)
class Experiment:
    """In each of `columns`, the methods in `claims` must beat both baselines and their limit on average."""

    title: str
    description: str
    trial: Callable[[Path | None, int], Trial]
    claims: Mapping[str, float]
    columns: Sequence[str]

    def run(self, folder: Path | None, seeds: Sequence[int], rows: str) -> dict[str, list[Errors]]:
        scores: dict[str, list[Errors]] = {}
        for seed in seeds:
            trial = self.trial(folder, seed)
            errors = {EUCLIDEAN: trial.score(lambda _, X: X, rows), WHITENED: _best_whitened(trial, rows)}
            errors |= {name: trial.score(embed, rows) for name, embed in trial.methods.items()}
            for name, found in errors.items():
                scores.setdefault(name, []).append(found)
            print(
                f"{self.title}, seed {seed}: " + ", ".join(f"{n} {e[self.columns[0]]:.1f}" for n, e in errors.items())
            )
        return scores

    def failures(self, scores: Mapping[str, list[Errors]]) -> list[str]:
        found = []
        for column in self.columns:
            means = {name: np.mean([errors[column] for errors in runs]) for name, runs in scores.items()}
            for name, limit in self.claims.items():
                rivals = {EUCLIDEAN: means[EUCLIDEAN], WHITENED: means[WHITENED], "the limit": limit}
                found += [
                    f"{self.title}, {column}: {name} has {means[name]:.1f}%, not below {rival} at {level:.1f}%"
                    for rival, level in rivals.items()
                    if not means[name] < level
                ]
        return found

    def section(self, scores: Mapping[str, list[Errors]]) -> str:
        columns = list(scores[EUCLIDEAN][0])
        cells = [[name, *(mean_and_spread([e[c] for e in runs]) for c in columns)] for name, runs in scores.items()]
        return f"{self.description}\n\n{table(['Method', *columns], cells)}"


def learn(problem: mc.Problem, seed: int, solver: str = "auto", **arguments: Any) -> Embed:
    """The embedding that a solve gives. A budget of iterations is a setting here, so running out is no surprise."""
    with warnings.catch_warnings(action="ignore", category=mc.ConvergenceWarning):
        values = mc.solve(problem, solver, random_state=seed, progress=False, **arguments).variables
    return lambda name, rows: problem.metric.embed(values, problem.tasks, problem.tasks.index(name), rows)


def neighbour_errors(train: mc.Tasks, test: mc.Tasks | None, embed: Embed, k: int) -> Errors:
    return {str(name): 100 - 100 * right for name, right in mc.scores.knn_accuracy(train, test, embed, k).items()}


def mean_and_spread(values: Sequence[float], digits: int = 1) -> str:
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def _best_whitened(trial: Trial, rows: str) -> Errors:
    """For each column, the whitened PCA that is best on the tuning rows: of any size, pooled or for each task."""
    train = trial.train
    used = np.unique(np.concatenate([task.rows for task in train]))
    fits = [dict.fromkeys(train.names, principal_components(train.X[used], max(_COMPONENTS), whiten=True))]
    if len(train) > 1:
        fits.append({t.name: principal_components(train.X[t.rows], max(_COMPONENTS), whiten=True) for t in train})
    candidates: list[Embed] = [
        lambda name, X, fit=fit, count=count: fit[name](X)[:, :count] for fit in fits for count in _COMPONENTS
    ]
    tuned = [trial.score(embed, "tuning") for embed in candidates]
    best = {column: int(np.argmin([errors[column] for errors in tuned])) for column in tuned[0]}
    scored = {place: trial.score(candidates[place], rows) for place in set(best.values())}
    return {column: scored[place][column] for column, place in best.items()}
