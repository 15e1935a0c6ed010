"""Fits every setting of every learner, and keeps the scores so that a stopped run can go on."""

import json
import time
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path

import mtml_convex as mc
from validation.reproductions.experiment import Experiment, Learner, Scores, Setting, Sharing, Trial


@dataclass(frozen=True)
class Run:
    """One learner at one setting on one split. `uncertified` counts convex solves that missed their tolerance."""

    seed: int
    learner: str
    sharing: Sharing
    setting: Setting
    validation: Scores
    test: Scores
    uncertified: int = 0
    seconds: float = 0.0


def run_all(experiment: Experiment, folder: Path | None, seeds: Sequence[int], cache: Path | None = None) -> list[Run]:
    runs = []
    for seed in seeds:
        for trial in experiment.trials(folder, seed):
            split = _fingerprint(trial) if cache else ""
            for learner in trial.learners:
                for setting in learner.grid:
                    key = sha256(json.dumps([split, seed, learner.name, setting]).encode()).hexdigest()[:24]
                    path = cache / f"{key}.json" if cache else None
                    runs.append(_recall(path, learner) or _keep(path, _run(trial, learner, setting, seed)))
        print(f"seed {seed}: {len(runs)} fits so far, in {sum(run.seconds for run in runs):.0f} s", flush=True)
    return runs


def _run(trial: Trial, learner: Learner, setting: Setting, seed: int) -> Run:
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Too few rows", mc.DataWarning)  # small classes are the point here
        fit = learner.fit(trial.train, seed, **setting)
    scores = trial.score(fit.model, "validation"), trial.score(fit.model, "test")
    finished = (mc.Status.OPTIMAL, mc.Status.CLOSED_FORM)
    uncertified = sum(result.problem.convex and result.status not in finished for result in fit.results)
    return Run(seed, learner.name, learner.sharing, setting, *scores, uncertified, time.process_time() - start)


def _fingerprint(trial: Trial) -> str:
    """Changes with the training rows, and through the Euclidean scores with the held-out rows and the scoring."""
    scores = [trial.score(lambda _, X: X, rows) for rows in ("validation", "test")]
    return f"{trial.train.X.shape} {abs(trial.train.X).sum():.6g} {scores}"


def _recall(path: Path | None, learner: Learner) -> Run | None:
    if path is None or not path.exists():
        return None
    return Run(**json.loads(path.read_text(encoding="utf-8")) | {"sharing": learner.sharing})


def _keep(path: Path | None, run: Run) -> Run:
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        draft.write_text(json.dumps(asdict(run)), encoding="utf-8")
        draft.replace(path)
    return run
