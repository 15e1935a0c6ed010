"""`compare`: cross-validates methods beside the baselines, and guards against negative transfer."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from mtml_convex._compare.baselines import EUCLIDEAN, PER_TASK, SHARED, Baseline, Euclidean
from mtml_convex._compare.comparison import Comparison, describe
from mtml_convex._compare.entries import Entry, explore, least
from mtml_convex._compare.estimates import ByTask, Estimate, change, estimate
from mtml_convex._compare.folds import Folds, narrow, pooled
from mtml_convex._compare.harm import Suspect, rank_suspects, try_suspects
from mtml_convex._compare.paths import Methods, Path, default_path, own_preprocessor, read_methods
from mtml_convex._estimators.base import MetricEstimator
from mtml_convex._subsets import keep_rows
from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.errors import quiet
from mtml_convex.formulations.numerics import checks

__all__ = ["Comparison", "compare"]

#: A change counts as clear beyond this many standard errors.
_CLEAR = 2.0
_ROUNDING = 1e-12


def compare(
    tasks: Tasks,
    methods: Methods = "mt-lmnn",
    *,
    preprocessor: TransformerMixin | None = None,
    cv: int = 3,
    n_neighbors: int = 3,
    tol: float = 1e-2,
    time_limit: float | None = None,
    suspects: int = 3,
    refit: bool = True,
    n_jobs: int | None = None,
    random_state: int = 0,
    progress: bool | None = None,
    margin: float = _CLEAR,
) -> Comparison:
    """Cross-validate methods and weights, say for each task whether sharing helped, and fit the best.

    The baselines are Euclidean distance, LMNN per task, and LMNN with one metric for all tasks. A task
    that harms the others is named, and the model that is returned learns it apart from them. If a baseline wins,
    it is that model.

    Args:
        tasks: Labelled tasks. If they have `groups`, a subject's rows stay in one fold and count as one.
        methods: A name such as "mt-lmnn", an estimator, either of those paired with a grid as in
            `("tml", {"lambda2": [1, 0.1]})`, or a list of such. Without a grid a short path of weights is tried,
            and followed further while its end is the best.
        preprocessor: A transformer, fitted within each fold, for the baselines and each method that has none.
            By default that of the first estimator that has one.
        cv: How many folds, stratified on task and class.
        n_neighbors: The size of the vote, for the baselines and the methods given by name.
        tol: The gap to which each fold is solved. The final fit keeps the estimator's own.
        time_limit: Seconds allowed for each fit of a fold.
        suspects: How many of the likeliest harmful tasks to try leaving out, at `cv` fits each. 0 tries none.
        refit: Whether to fit the best on all rows. If not, `model` is left unfitted.
        n_jobs: How many fits joblib runs at once.
        random_state: The seed of the folds, and of the methods given by name.
        progress: Whether to show a bar for each stage. By default it shows on a terminal.
        margin: By how many standard errors a baseline must beat the best method to be the model. With 0 the least
            error wins.
    """
    _check(tasks, suspects)
    checks.number("margin", margin, least=0)
    seed = checks.integer("random_state", random_state, least=0)
    preprocessor = own_preprocessor(methods) if preprocessor is None else preprocessor
    common = {"preprocessor": preprocessor, "n_neighbors": n_neighbors, "random_state": seed}
    solving = {"tol": tol} | ({} if time_limit is None else {"time_limit": time_limit})
    folds = Folds(tasks, checks.integer("cv", cv, least=2), seed, solving, n_jobs, progress)
    with quiet():
        paths = read_methods(methods, tasks, common)

    baselines, tried = _baselines_and_suspects(folds, common, suspects)
    harmful = tuple(suspect.name for suspect in tried if suspect.harmful)
    kept = [name for name in tasks.names if name not in harmful]
    entries = explore(folds, paths, kept)
    best = least(entries, kept)
    errors = dict(best.errors)
    for name in harmful:
        errors |= pooled(folds.run([best.path], [name])[0][0])

    rivals = [
        least([entry for entry in baselines if entry.path.name == n], kept) for n in (EUCLIDEAN, PER_TASK, SHARED)
    ]
    rival = least(rivals, kept)
    lead = change(best.errors, rival.errors, kept)
    winner = (rival if lead.mean > margin * lead.standard_error + _ROUNDING else best).path
    return Comparison(
        pd.DataFrame(
            [(e.path.name, e.path.settings[0], *estimate(e.errors, kept)) for e in baselines + entries],
            columns=["method", "settings", "error", "standard_error"],
        ),
        _task_table(tasks, [entry.errors for entry in rivals], errors, harmful),
        _suspect_table(tried),
        harmful,
        _in_words(winner),
        _refit(winner.at(0), tasks, kept, harmful) if refit else winner.at(0),
        tuple(_notes(folds, best, rival, lead, kept)),
        _in_words(best.path),
    )


def _check(tasks: Tasks, suspects: int) -> None:
    checks.integer("suspects", suspects, least=0)
    unlabelled = [task.name for task in check_tasks(tasks) if not task.has_labels]
    if unlabelled:
        raise ValueError(
            f"compare needs class labels; task {checks.listing(unlabelled)} has only pairs or triplets. "
            "Hold some pairs out and use scores.verification."
        )


def _in_words(path: Path) -> str:
    return " with ".join(filter(None, [path.name, describe(path.settings[0])]))


def _baselines_and_suspects(folds: Folds, common: dict[str, Any], suspects: int) -> tuple[list[Entry], list[Suspect]]:
    estimators = {EUCLIDEAN: Euclidean(**common), PER_TASK: Baseline(**common), SHARED: Baseline(shared=True, **common)}
    paths = [default_path(name, estimator, folds.tasks) for name, estimator in estimators.items()]
    names = folds.tasks.names
    entries = explore(folds, paths, names, detailed=suspects > 0)
    if not suspects:
        return entries, []
    per_task, shared = (least([e for e in entries if e.path.name == name], names) for name in (PER_TASK, SHARED))
    assert per_task.trial[0].model is not None
    likeliest = rank_suspects(folds, per_task.trial[0].model)[:suspects]
    along = [entry.trial for entry in entries if entry.path.name == SHARED]
    return entries, try_suspects(folds, likeliest, shared.path, shared.trial, along)


def _refit(
    model: MetricEstimator, tasks: Tasks, kept: Sequence[Hashable], harmful: Sequence[Hashable]
) -> MetricEstimator:
    if not harmful:
        return model.fit(tasks)
    # The harmful rows leave the table as well, or the preprocessor would still learn from them.
    rest = keep_rows(tasks.select(kept))
    narrow(model, len(rest.X))
    model.fit(rest)
    model.add_apart(keep_rows(tasks.select(harmful)))
    return model


def _task_table(tasks: Tasks, baselines: Sequence[ByTask], errors: ByTask, harmful: Sequence[Hashable]) -> pd.DataFrame:
    sources = dict(zip(("euclidean", "per_task", "shared", "error"), (*baselines, errors), strict=True))
    rows = []
    for task in tasks:
        figures = {column: estimate(source, [task.name]) for column, source in sources.items()}
        figures["change"] = change(errors, sources["per_task"], [task.name])
        verdict = "set apart" if task.name in harmful else _verdict(figures["change"])
        rows.append({"task": task.name, "rows": len(task.anchors), **_columns(figures), "sharing": verdict})
    return pd.DataFrame(rows)


def _columns(figures: dict[str, Estimate]) -> dict[str, float]:
    return {n + suffix: x for n, figure in figures.items() for suffix, x in zip(("", "_se"), figure, strict=True)}


def _verdict(shift: Estimate) -> str:
    # A handful of rows that all changed alike have no spread, which is no proof.
    if not abs(shift.mean) > _CLEAR * shift.standard_error > 0:
        return "unclear"
    return "helped" if shift.mean < 0 else "hurt"


def _suspect_table(tried: Sequence[Suspect]) -> pd.DataFrame:
    names = ["task", "precision_change", "precision_change_se", "error_change", "error_change_se", "harmful"]
    return pd.DataFrame([(s.name, *s.precision_change, *s.error_change, s.harmful) for s in tried], columns=names)


def _notes(folds: Folds, best: Entry, rival: Entry, lead: Estimate, kept: Sequence[Hashable]) -> list[str]:
    notes = []
    if len(kept) < len(folds.tasks):
        notes.append("The baselines were fitted with the harmful tasks, and the methods without them.")
    if _verdict(lead) != "helped":
        relation = "is clearly worse than" if _verdict(lead) == "hurt" else "is not clearly better than"
        notes.append(
            f"The multi-task method {relation} the baseline {rival.path.name!r}: the difference in error is "
            f"{100 * lead.mean:+.1f} ± {100 * lead.standard_error:.1f} points."
        )
    if best.at_edge:
        notes.append(f"The best {checks.listing(best.at_edge)} is at the edge of those tried. Try values beyond it.")
    if folds.narrowed:
        notes.append("PCA was given fewer components in the folds, which have fewer rows than it was asked for.")
    if folds.tasks.groups is not None:
        notes.append("A subject's rows were held out together, and each subject counts once in its task's error.")
    if not all(folds.converged):
        notes.append(
            f"{np.logical_not(folds.converged).sum()} of {len(folds.converged)} fits stopped short of tol, so their "
            "errors may be too high. Standardise the features, or raise time_limit or max_iter."
        )
    return notes
