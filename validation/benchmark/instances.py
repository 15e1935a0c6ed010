"""The benchmark's problems."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.data import default_folder, load

#: The convex methods besides mt-LMNN, each with its default weights.
METHODS = ("common_metric", "gpmtml", "m2sl", "tml", "mtmcml", "online_smdm", "mt_scml", "hmml")
SIZES = {"small": (3, 60, 15), "medium": (5, 300, 50)}
HARD = ("weak", "badly-scaled", "dense", "many-tasks", "wide", "tall")


class Instances:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder

    def isolet(
        self, tasks: int = 5, rows: int | None = None, columns: int = 169, split: int = 0, method: str = ""
    ) -> mc.Tasks:
        """The first rows and columns of the first tasks, with the views or unlabelled rows that `method` needs."""
        data = load("isolet_169", self.folder)
        chosen = np.concatenate(
            [np.flatnonzero((data["task"] == t) & (data["split"] == split))[:rows] for t in range(tasks)]
        )
        return mc.Tasks.from_arrays(
            data["X"][chosen, :columns],
            data["y"][chosen],
            data["task"][chosen],
            views=[columns // 5] * 5 if method == "m2sl" else None,
            unlabelled=np.arange(len(chosen)) % 3 == 0 if method == "online_smdm" and split == 0 else None,
        )

    def mt_lmnn(self, name: str) -> mc.Problem:
        tasks, gamma0, gamma = self.mt_lmnn_parts()[name]
        return F.mt_lmnn(tasks(), k=3, gamma0=gamma0, gamma=gamma, push=1.0)

    def mt_lmnn_parts(self) -> dict[str, tuple[Callable[[], mc.Tasks], float, float]]:
        """Each instance's tasks, γ₀ and γ."""
        return {
            "small-10": (lambda: self.isolet(3, 100, 10), 1, 1),
            "small-20": (lambda: self.isolet(3, 100, 20), 1, 1),
            "one-task": (lambda: self.isolet(1), 1, 1e6),
            "full": (self.isolet, 100, 1000),
            "weak": (lambda: self.isolet(3, 100, 20), 1e-3, 1e-3),
            "badly-scaled": (lambda: self._wine(1.0, None), 1, 1),
            "dense": (lambda: self._wine(1e-3, 800), 100, 100),
            "many-tasks": (self._school, 1, 10),
            "wide": (self._raw_isolet, 100, 1000),
            "tall": (self.letters, 1, 10),
        }

    def grid_parts(self) -> dict[str, tuple[Callable[[], mc.Tasks], float, float]]:
        """The grid's kinds of data, each with its γ₀ and γ."""
        return {
            "dense": (lambda: mc.Tasks.from_arrays(*self.dense_rows()), 100, 1000),
            "duplicates": (lambda: self._school(40), 1, 10),
            "categories": (self._heart_disease, 1, 10),
            "raw-units": (self._digit_features, 1, 10),
            "wide": (self.faces, 1e4, 1e5),
            "small-tasks": (lambda: self.tenants(60), 1e4, 1e5),
            "one-large-task": (self._tenants_and_a_domain, 1e4, 1e5),
            "tall": (lambda: self.letters(8000, 2), 1, 10),
        }

    def dense_rows(self, tasks: int = 5, rows: int = 300, columns: int = 50) -> tuple[np.ndarray, ...]:
        """The first rows and components of Isolet at a mean variance of 1, with their labels and tasks."""
        data = load("isolet_169", self.folder)
        chosen = np.concatenate([np.flatnonzero(data["task"] == t)[:rows] for t in range(tasks)])
        return _scaled(data["X"][chosen, :columns]), data["y"][chosen], data["task"][chosen]

    def letters(self, rows: int = 20000, tasks: int = 1) -> mc.Tasks:
        data = load("letter_recognition", self.folder)
        return mc.Tasks.from_arrays(_standardised(data["X"])[:rows], data["y"][:rows], np.arange(rows) % tasks)

    def intents(self, per_intent: int) -> mc.Tasks:
        """Text embeddings, with a task for each domain."""
        data = load("clinc_minilm", self.folder)
        rows = np.concatenate([_training_rows(data, intent)[:per_intent] for intent in range(150)])
        return mc.Tasks.from_arrays(_scaled(data["X"][rows]), data["y"][rows], data["task"][rows])

    def tenants(self, count: int) -> mc.Tasks:
        return mc.Tasks.from_arrays(*self.tenant_rows(count, tests=0)[0])

    def tenant_rows(self, count: int, tests: int = 6) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Rows, labels and tasks to train on and to test on. A task has three examples of five related intents."""
        data = load("clinc_minilm", self.folder)
        rng = np.random.default_rng(0)
        rows = []
        for t in range(count):
            for intent in rng.choice(np.unique(data["y"][data["task"] == t % 10]), 5, replace=False):
                rows += list(rng.choice(_training_rows(data, intent), 3, replace=False))
        is_test = data["split"] == data["split"].max()
        unseen = [
            rng.choice(np.flatnonzero(is_test & (data["y"] == y)), tests, replace=False) for y in data["y"][rows[::3]]
        ]
        known = data["X"][rows].astype(float)
        mean = known.mean(axis=0)
        spread = np.sqrt(known.var(axis=0).mean())
        return [
            ((data["X"][part] - mean) / spread, data["y"][part], np.repeat(np.arange(count), len(part) // count))
            for part in (np.array(rows), np.concatenate(unseen))
        ]

    def faces(self) -> mc.Tasks:
        """200 rows of 1024 pixels."""
        data = load("orl32", self.folder)
        kept = data["y"] < data["y"].min() + 20
        X = _scaled(data["X"][kept])
        y = data["y"][kept]
        return mc.Tasks.from_arrays(X, y, y % 4)

    def handwriting(self) -> mc.Tasks:
        data = load("ocr_letters", self.folder)
        return mc.Tasks.from_arrays(_scaled(_components(_centred(data["X"]), 16)), data["y"])

    def cultivars(self) -> mc.Tasks:
        """The 178 wines of scikit-learn."""
        X, y = load_wine(return_X_y=True)
        return mc.Tasks.from_arrays(_boxed(X), y)

    def spoken_letters(self) -> mc.Tasks:
        """Isolet as one task, with 20 rows of each letter and 30 components."""
        data = load("isolet_169", self.folder)
        rows = np.concatenate([_training_rows(data, letter)[:20] for letter in np.unique(data["y"])])
        return mc.Tasks.from_arrays(_boxed(data["X"][rows, :30]), data["y"][rows])

    def _wine(self, scale: float, rows: int | None) -> mc.Tasks:
        data = load("wine_quality", self.folder)
        chosen = np.concatenate([np.flatnonzero(data["task"] == t)[:rows] for t in np.unique(data["task"])])
        return mc.Tasks.from_arrays(data["X"][chosen].astype(float) * scale, data["y"][chosen], data["task"][chosen])

    def _school(self, schools: int = 139) -> mc.Tasks:
        data = load("school", self.folder)
        kept = data["task"] < data["task"].min() + schools
        return mc.Tasks.from_arrays(_standardised(data["X"][kept]), data["y_binary"][kept], data["task"][kept])

    def _heart_disease(self) -> mc.Tasks:
        """Four hospitals, with a full set of one-hot columns for each category."""
        path = Path(self.folder or default_folder()).parent / "tables" / "heart_disease_uci.csv"
        table = pd.read_csv(path).drop(columns="id")
        y = table.pop("heart_disease_status") > 0
        task = table.pop("dataset_location")
        table = pd.get_dummies(table).astype(float)
        X = _standardised(table.fillna(table.median()).to_numpy())
        return mc.Tasks.from_arrays(X, y.to_numpy(), task.to_numpy())

    def _digit_features(self) -> mc.Tasks:
        """Columns of all six views, in their own units."""
        data = load("mfeat", self.folder)
        rows = np.arange(0, 2000, 7)
        columns = np.r_[0:649:40, 643:649]
        return mc.Tasks.from_arrays(data["X"][np.ix_(rows, columns)], data["y"][rows], np.arange(len(rows)) % 3)

    def _tenants_and_a_domain(self) -> mc.Tasks:
        small = self.tenants(60)
        data = load("clinc_minilm", self.folder)
        rows = np.flatnonzero((data["task"] == 0) & (data["split"] == 1))
        X = np.vstack([small.X, _scaled(data["X"][rows])])
        y = np.concatenate([np.arange(len(small.X)) // 3, data["y"][rows]])
        return mc.Tasks.from_arrays(X, y, np.minimum(np.arange(len(X)) // 15, 60))

    def _raw_isolet(self) -> mc.Tasks:
        data = load("isolet", self.folder)
        return mc.Tasks.from_arrays(data["X"][::4], data["y"][::4], data["task"][::4])


def _training_rows(data: dict[str, np.ndarray], label: int) -> np.ndarray:
    return np.flatnonzero((data["y"] == label) & (data["split"] == 0))


def _centred(X: np.ndarray) -> np.ndarray:
    X = X.reshape(len(X), -1).astype(float)
    return X - X.mean(axis=0)


def _scaled(X: np.ndarray) -> np.ndarray:
    """Centred, with one factor for all columns that makes their mean variance 1."""
    X = _centred(X)
    return X / np.sqrt(X.var(axis=0).mean())


def _boxed(X: np.ndarray) -> np.ndarray:
    """With every column running from −1 to 1."""
    X = X.astype(float)
    return 2 * (X - X.min(axis=0)) / np.ptp(X, axis=0) - 1


def _components(X: np.ndarray, count: int) -> np.ndarray:
    return X @ np.linalg.svd(X, full_matrices=False)[2][:count].T


def _standardised(X: np.ndarray) -> np.ndarray:
    X = X.astype(float)
    spread = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1.0)
