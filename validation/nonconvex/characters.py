"""mtDCML on handwritten characters that training never sees."""

from pathlib import Path

import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.data import load
from validation.features import split
from validation.nonconvex.experiment import Embed, Errors, Experiment, Trial, learn, neighbour_errors

_COLUMN = "1-NN error"
_ALPHA, _EPOCHS = 0.001, 5


def trial(folder: Path | None, seed: int) -> Trial:
    data = load("omniglot8", folder)
    X, y, alphabet = data["X"] / 255, data["y"], data["task"]
    by_character = split(alphabet[np.unique(y, return_index=True)[1]], seed, tuning=0.2, train=0.55)
    masks = {name: mask[y] for name, mask in vars(by_character).items()}
    parts = {name: mc.Tasks.from_arrays(X[m], y[m], aux={"alphabet": alphabet[m]}) for name, m in masks.items()}

    def score(embed: Embed, rows: str) -> Errors:
        return {_COLUMN: neighbour_errors(parts[rows], None, embed, 1)["0"]}

    methods = {
        "mtDCML": learn(F.mtdcml(parts["train"], alpha=_ALPHA), seed, max_iter=_EPOCHS),
        "The same network without the alphabet": learn(F.mtdcml(parts["train"], alpha=0), seed, max_iter=_EPOCHS),
    }
    return Trial(parts["train"], methods, score)


EXPERIMENT = Experiment(
    "Characters",
    "Eight alphabets of Omniglot (Lake, Salakhutdinov and Tenenbaum 2015) at 28 × 28. The characters of each alphabet "
    "are split 55/20/25 into training, tuning and test characters. Each test image is matched against all the other "
    f"test images. The built-in network trains for {_EPOCHS} epochs, with the alphabet as the auxiliary label at "
    f"`alpha={_ALPHA:g}`.",
    trial,
    claims={"mtDCML": np.inf},
    columns=[_COLUMN],
)
