"""mtMLCS and TMTL on spoken letters."""

from pathlib import Path

import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.data import load
from validation.features import principal_components, split
from validation.nonconvex.experiment import Embed, Errors, Experiment, Trial, learn, neighbour_errors

_COLUMN = "3-NN error"
_STEPS = 40


def trial(folder: Path | None, seed: int) -> Trial:
    data = load("isolet", folder)
    y, task = data["y"], data["task"]
    masks = vars(split(task * 26 + y, seed, tuning=0.2, train=0.6))
    X = principal_components(data["X"][masks["train"]], 169, whiten=False)(data["X"])
    parts = {name: mc.Tasks.from_arrays(X[mask], y[mask], task[mask]) for name, mask in masks.items()}
    train = parts["train"]

    def score(embed: Embed, rows: str) -> Errors:
        return {_COLUMN: float(np.mean(list(neighbour_errors(train, parts[rows], embed, 3).values())))}

    methods = {
        "mtMLCS": learn(F.mtmlcs(train, rank=40), seed, max_iter=_STEPS),
        "LMCA (single-task)": learn(F.lmca(train, rank=40), seed, max_iter=_STEPS),
        "TMTL": learn(F.tmtl(train, mu=0.3, ridge=0.1), seed),
        "KISSME (single-task)": learn(F.kissme(train, ridge=0.1), seed),
    }
    return Trial(train, methods, score)


EXPERIMENT = Experiment(
    "Isolet",
    "Spoken letters (Cole and Fanty 1991, doi:10.24432/C51G69), with five groups of speakers as the tasks. The rows "
    "are split 60/20/20 into training, tuning and test rows, and reduced to 169 principal components of the training "
    f"rows. mtMLCS and LMCA have rank 40 and take {_STEPS} steps; TMTL has `mu=0.3`, and it and KISSME `ridge=0.1`.",
    trial,
    claims={"mtMLCS": 7.5, "TMTL": 7.5},
    columns=[_COLUMN],
)
