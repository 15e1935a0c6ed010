"""CP-mtML on three face sets, at d = 1024."""

from pathlib import Path

import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.data import load
from validation.features import split, unit_rows
from validation.nonconvex.experiment import Embed, Errors, Experiment, Trial, learn, neighbour_errors

_SETS = {"ORL": "orl32", "Yale": "yale32", "Yale B": "yaleb32"}
_RANK, _STEPS = 32, 60


def trial(folder: Path | None, seed: int) -> Trial:
    sets = [load(name, folder) for name in _SETS.values()]
    X = np.vstack([data["X"].reshape(len(data["X"]), -1) for data in sets]).astype(float)
    X = unit_rows(X - X.mean(axis=1, keepdims=True))
    y = np.concatenate([data["y"] + 1000 * place for place, data in enumerate(sets)])
    task = np.repeat(list(_SETS), [len(data["y"]) for data in sets])
    masks = vars(split(y, seed, tuning=0.2, train=0.45))
    parts = {name: mc.Tasks.from_arrays(X[mask], y[mask], task[mask]) for name, mask in masks.items()}
    train = parts["train"]

    def score(embed: Embed, rows: str) -> Errors:
        return neighbour_errors(train, parts[rows], embed, 1)

    def fit(tasks: mc.Tasks) -> Embed:
        return learn(F.cp_mtml(tasks, _RANK), seed, max_iter=_STEPS)

    alone = {name: fit(train.select([name])) for name in train.names}
    methods = {"CP-mtML": fit(train), "CP-mtML on each set alone": lambda name, rows: alone[name](name, rows)}
    return Trial(train, methods, score)


EXPERIMENT = Experiment(
    "Faces",
    "ORL (AT&T Laboratories Cambridge), Yale (Belhumeur et al. 1997) and Yale B (Georghiades et al. 2001), as cut to "
    "32 × 32 by Cai, are the three tasks. Each image has mean 0 and length 1. Each person's images are split 45/20/35 "
    f"into training, tuning and test rows. CP-mtML has rank {_RANK} and takes {_STEPS} steps. "
    "The figure is the 1-NN error.",
    trial,
    claims={"CP-mtML": np.inf},
    columns=list(_SETS),
)
