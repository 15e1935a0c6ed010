"""DMML on handwritten signatures, against skilled forgeries that training never sees."""

from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.data import load
from validation.features import gradient_features, split
from validation.nonconvex.experiment import Embed, Errors, Experiment, Trial, learn

_COMMON, _SCALED = "EER, one threshold", "EER, scaled by writer"
_STRANGERS, _SPREAD = 132, 0.1
_HIDDEN, _RIDGE, _EPOCHS = (250, 64), 1.0, 8


def trial(folder: Path | None, seed: int) -> Trial:
    data = load("cedar_signatures", folder)
    writer, genuine = data["y"], data["forged"] == 0
    masks = vars(split(2 * writer + genuine, seed, tuning=0.25, train=0.5))
    references = masks["train"] & genuine
    masks["test"] |= masks["train"] & ~genuine  # no forgery is trained on
    X = gradient_features(data["X"])
    X = (X - X[references].mean(axis=0)) * (_SPREAD / X[references].std(axis=0).mean())
    train = _pairs(X[references], writer[references], np.random.default_rng(seed))

    def score(embed: Embed, rows: str) -> Errors:
        nearest, usual = np.zeros((2, len(X)))
        for name in train.names:
            known, asked = embed(name, X[references & (writer == name)]), masks[rows] & (writer == name)
            nearest[asked] = cdist(embed(name, X[asked]), known).min(axis=1)
            usual[asked] = np.sort(cdist(known, known), axis=1)[:, 1].mean()
        asked = masks[rows]
        distances = {_COMMON: nearest[asked], _SCALED: nearest[asked] / usual[asked]}
        curves = {column: mc.scores.Verification.from_distances(d, genuine[asked]) for column, d in distances.items()}
        return {column: 100 * curve.equal_error_rate for column, curve in curves.items()}

    budget = {"max_iter": _EPOCHS, "solver_options": {"batch_size": 256}}
    methods = {
        "DMML": learn(F.dmml(train, _HIDDEN, ridge=_RIDGE), seed, **budget),
        "DDML (single-task)": learn(F.ddml(train, _HIDDEN, ridge=_RIDGE), seed, **budget),
    }
    return Trial(train, methods, score)


def _pairs(X: np.ndarray, writer: np.ndarray, rng: np.random.Generator) -> mc.Tasks:
    """For each writer, all pairs of their signatures, and some pairs of one of theirs with somebody else's."""
    by_writer = []
    for name in np.unique(writer):
        own, strangers = np.flatnonzero(writer == name), rng.choice(np.flatnonzero(writer != name), _STRANGERS, False)
        alike = own[np.column_stack(np.triu_indices(len(own), 1))]
        by_writer.append(np.vstack([alike, np.column_stack([np.resize(own, _STRANGERS), strangers])]))
    pairs = np.vstack(by_writer)
    return mc.Tasks.from_pairs(X, pairs, writer[pairs[:, 0]] == writer[pairs[:, 1]], writer[pairs[:, 0]])


EXPERIMENT = Experiment(
    "Signatures",
    "CEDAR (Kalera, Srihari and Xu 2004), with each of the 55 writers as a task and 288 gradient features. Training "
    "sees 12 genuine signatures a writer, and no forgery. Another 6 genuine ones and 6 skilled forgeries are for "
    "tuning, and the last 6 and 18 for the test. A signature's score is its distance to the nearest of the writer's "
    "12. The second column divides that by the same distance among the 12 themselves. Both networks have "
    f"`hidden={_HIDDEN}` and `ridge={_RIDGE:g}`, and train for {_EPOCHS} epochs. EER is the equal error rate.",
    trial,
    claims={"DMML": 20.0},
    columns=[_COMMON],
)
