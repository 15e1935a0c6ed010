"""Cuts real single tasks in two at random, and counts how often `compare` calls one half harmful to the other.

python -m validation.halves [--draws 20]
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml_convex as mc
from validation import data

#: Rows of each class, classes, columns and principal components.
SETS = {
    "sentiment": (40, 2, 60, 25),
    "isolet_169": (12, 8, 30, 15),
    "wine_quality": (30, 3, 11, 8),
    "usps": (16, 6, 64, 20),
}
#: The rule was worked out on the seeds below this.
FIRST_SEED = 20
PAGE = Path(__file__).parent / "results" / "halves.md"


def draw(name: str, folder: Path, rng: np.random.Generator, copies: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Distinct rows of the commonest classes of the set's first task, shuffled, with a mean variance of 1."""
    arrays = data.load(name, folder)
    size, classes, columns, _ = SETS[name]
    X = arrays["X"].reshape(len(arrays["y"]), -1).astype(float)
    y = arrays["y"]
    task_rows = np.flatnonzero(arrays["task"] == arrays["task"].min()) if "task" in arrays else np.arange(len(y))
    task_rows = task_rows[np.unique(X[task_rows], axis=0, return_index=True)[1]]
    labels, counts = np.unique(y[task_rows], return_counts=True)
    chosen = labels[np.argsort(-counts, kind="stable")[:classes]]
    rows = rng.permutation(
        np.concatenate([rng.choice(task_rows[y[task_rows] == c], copies * size, replace=False) for c in chosen])
    )
    X = X[rows][:, np.argsort(-X[task_rows].std(axis=0), kind="stable")[:columns]]
    return X / np.sqrt(X.var(axis=0).mean()), y[rows]


def named(name: str, X: np.ndarray, y: np.ndarray, prepared: bool, seed: int) -> tuple[object, ...]:
    steps = make_pipeline(StandardScaler(), PCA(SETS[name][3], random_state=0)) if prepared else None
    tasks = mc.Tasks.from_arrays(X, y, np.arange(len(y)) % 2)
    # The test of harm does not involve the method, so the cheapest will do.
    return mc.compare(tasks, ("tmtl", {}), preprocessor=steps, refit=False, random_state=seed).harmful


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    data.add_data_argument(parser)
    parser.add_argument("--draws", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore", mc.DataWarning)
    lines = []
    met = True
    for prepared in (False, True):
        alarms = 0
        named_sets = []
        for seed in range(FIRST_SEED, FIRST_SEED + options.draws):
            name = list(SETS)[seed % len(SETS)]
            alarms += bool(named(name, *draw(name, options.data, np.random.default_rng(seed)), prepared, seed))
        for name in SETS:
            X, y = draw(name, options.data, rng := np.random.default_rng(0), copies=2)
            y[1::2] = rng.permutation(y[1::2])
            named_sets += [name] * (named(name, X, y, prepared, 0) == (1,))
        met &= alarms <= options.draws / 20 and bool(named_sets)
        lines.append(
            f"| {'Scaler and PCA' if prepared else 'None'} | {alarms} of {options.draws} | {', '.join(named_sets)} |"
        )
        print(lines[-1], flush=True)
    head = [
        "# Halves of one task",
        "",
        f"Written by `python -m validation.halves --draws {options.draws}`.",
        "",
        f"Each draw takes 80 to 96 rows of one task of {', '.join(SETS)} in turn, and deals them into two tasks. "
        "Neither can harm the other. The rule was worked out on other draws. "
        "Then twice as many rows of each set are drawn once, and one half's labels are shuffled.",
        "",
        "| Preprocessor | False alarms | Sets whose shuffled half is named |",
        "|---|---|---|",
    ]
    PAGE.write_text("\n".join([*head, *lines, ""]), encoding="utf-8")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
