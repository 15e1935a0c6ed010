"""Measures `AutoMetric`. Each part prints a table, and fails if a target is missed.

python -m validation.automatic small [--release DIR] | uneven | isolet | pairs | embeddings | limits

`small` and `uneven` take their sets and baselines from small_tasks.py and uneven_tasks.py, beside the data folder. With
DIR, which holds an earlier version's source, `small` also compares the times. Each part rewrites its page in
docs/generated/. `limits` goes by the clock, so it needs an idle core.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
import timeit
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import mtml_convex as mc
from validation import data

PAGES = Path(__file__).parents[1] / "docs" / "generated"
_TIME_THE_RELEASE = """
import json, runpy, sys, time, warnings
import mtml_convex as mc
warnings.simplefilter("ignore")
sets, seconds = runpy.run_path(sys.argv[1]), 0.0
mc.AutoMetric().fit(mc.datasets.stripe_tasks()[0])
for name in sets["NAMES"]:
    train, start = sets["load"](name, 0)[0], time.process_time()
    mc.AutoMetric().fit(*train)
    seconds += time.process_time() - start
print(json.dumps(seconds))
"""

Outcome = tuple[str, bool]


def sets_of(options: argparse.Namespace, name: str) -> ModuleType:
    sys.path.append(str(options.data.resolve().parent))
    return import_module(name)


def markdown(table: pd.DataFrame, corner: str) -> str:
    lines = [f"| {corner} | {' | '.join(table)} |", "|---" * (table.shape[1] + 1) + "|"]
    for name, row in table.iterrows():
        cells = (format(value, ".2f" if "loss" in str(column) else ".1f") for column, value in row.items())
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


def over_seeds(sets: ModuleType, measure: Callable[[ModuleType, str, int], dict[str, float]]) -> pd.DataFrame:
    runs = {}
    for seed in sets.SEEDS:
        for name in sets.NAMES:
            runs[name, seed] = measure(sets, name, seed)
            print(name, seed, {key: round(float(value), 2) for key, value in runs[name, seed].items()}, flush=True)
    return pd.DataFrame(runs).T


def by_set(runs: pd.DataFrame) -> pd.DataFrame:
    table = runs.groupby(level=0, sort=False).mean()
    table["Best baseline"] = table.filter(like="baseline").max(axis=1)
    table.loc["Mean"] = table.mean()
    return table


def log_loss(shares: np.ndarray, classes: np.ndarray, y: np.ndarray) -> float:
    return float(-np.log(np.maximum((shares * (y[:, None] == classes)).sum(axis=1), 1e-15)).mean())


def measure_small(sets: ModuleType, name: str, seed: int) -> dict[str, float]:
    train, test = sets.load(name, seed)
    X, y, task = train
    new, truth, new_task = test
    start = time.process_time()
    model = mc.AutoMetric().fit(*train)
    figures = {"seconds": time.process_time() - start}
    nearest = np.zeros_like(truth)
    losses = []
    for known, asked in ((task == one, new_task == one) for one in np.unique(task)):
        neighbours = sets.CLASSIFIERS["3-NN"]().fit(model.transform(X[known], task[known]), y[known])
        nearest[asked] = neighbours.predict(model.transform(new[asked], new_task[asked]))
        logistic = sets.CLASSIFIERS["logistic"]().fit(X[known], y[known])
        ours = log_loss(model.predict_proba(new[asked], new_task[asked]), model.classes_, truth[asked])
        losses.append([ours, log_loss(logistic.predict_proba(new[asked]), logistic.classes_, truth[asked])])
    figures["Metric only"] = sets.accuracy(nearest, test)
    figures["AutoMetric"] = sets.accuracy(model.predict(new, new_task), test)
    figures["Log loss"], figures["Logistic's loss"] = np.mean(losses, axis=0)
    return figures | {f"baseline {title}": value for title, value in sets.baselines(train, test).items()}


def small(options: argparse.Namespace) -> Outcome:
    sets = sets_of(options, "small_tasks")
    mc.AutoMetric().fit(mc.datasets.stripe_tasks()[0])  # compiles the kernels
    runs = over_seeds(sets, measure_small)
    table = by_set(runs).rename(columns={"baseline 3-NN": "3-NN"})
    seconds = runs["seconds"].xs(0, level=1).sum()
    ratio = 0.0
    if options.release is not None:
        # Python looks for modules in the working folder first.
        command = [sys.executable, "-B", "-c", _TIME_THE_RELEASE, str(sets.__file__)]
        earlier = subprocess.run(command, cwd=options.release, check=True, stdout=subprocess.PIPE).stdout
        ratio = seconds / json.loads(earlier)
        print(f"The fits take {ratio:.2f} times as long as those of {options.release}.")
    mean = table.loc["Mean"]
    print(f"The mean accuracy is {mean['AutoMetric']:.2f}.")
    shown = table[["3-NN", "Metric only", "AutoMetric", "Best baseline", "Log loss", "Logistic's loss"]]
    text = f"{markdown(shown, 'Set')}\n\nOn one seed the ten fits took {seconds:.0f} CPU seconds."
    keeps_up = (table["AutoMetric"] >= np.maximum(table["Best baseline"] - 2, table["3-NN"] - 0.5)).all()
    is_calibrated = mean["Log loss"] <= mean["Logistic's loss"]
    return text, bool(mean["AutoMetric"] >= 80.0 and keeps_up and is_calibrated and ratio <= 2)


def measure_uneven(sets: ModuleType, name: str, seed: int) -> dict[str, float]:
    split = sets.load(name, seed)
    plain = mc.AutoMetric(time_limit=None)
    X, y, task = split.train
    new, truth, new_task = split.test
    indicators = np.eye(task.max() + 1)
    neighbours = sets.CLASSIFIERS["3-NN"]().fit(np.hstack([X, indicators[task]]), y)
    return {
        "With `scoring`": sets.ours(mc.AutoMetric(scoring=split.scoring, time_limit=None), split),
        "No arguments": sets.ours(plain, split),
        "Its accuracy": 100 * plain.score(new, truth, new_task),
        "3-NN's accuracy": 100 * neighbours.score(np.hstack([new, indicators[new_task]]), truth),
        "by AUC": split.scoring == "roc_auc",
    } | {f"baseline {title}": value for title, value in sets.baselines(split).items()}


def uneven(options: argparse.Namespace) -> Outcome:
    table = by_set(over_seeds(sets_of(options, "uneven_tasks"), measure_uneven).astype(float))
    tuned = table["With `scoring`"]
    by_auc = table["by AUC"] == 1
    print(f"The mean score is {tuned['Mean']:.2f}.")
    met = (
        tuned["Mean"] >= 78.0
        and (tuned >= table["Best baseline"] - 2).all()
        and (table["No arguments"] >= np.maximum(tuned, table["Best baseline"]) - 2)[by_auc].all()
        and (table["Its accuracy"] >= table["3-NN's accuracy"] - 1).all()
    )
    shown = table[["Best baseline", "With `scoring`", "No arguments", "Its accuracy", "3-NN's accuracy"]]
    return markdown(shown, "Set"), bool(met)


def isolet(options: argparse.Namespace) -> Outcome:
    arrays = data.load("isolet_169", options.data)
    train, test = ([arrays[key][arrays["split"] == part] for key in ("X", "y", "task")] for part in (0, 2))
    start = time.process_time()
    model = mc.AutoMetric(time_limit=None).fit(*train)
    seconds = time.process_time() - start
    error = 1 - model.score(*test)
    rival = 1 - LogisticRegression(max_iter=1000).fit(*train[:2]).score(*test[:2])
    print(model.explain())
    text = (
        f"On full Isolet ({len(train[1]):,} training rows, 169 components) the test error is {error:.1%}, after "
        f"{seconds:.0f} CPU seconds. One logistic regression on all rows has {rival:.1%}."
    )
    return text, error < 0.045


def precision(vectors: np.ndarray, y: np.ndarray, queries: np.ndarray, index: np.ndarray) -> float:
    asked, searched = (mc.Tasks.from_arrays(vectors[rows], y[rows]) for rows in (queries, index))
    return 100 * mc.scores.retrieval(asked, searched)[0].mean_average_precision


def searches(options: argparse.Namespace) -> Iterator[tuple[mc.Tasks, np.ndarray, Mapping[str, Callable[..., float]]]]:
    """Pairs to learn from, all rows, and for each test the score of those rows' vectors."""
    arrays = data.load("clinc_minilm", options.data)
    rng = np.random.default_rng(0)
    X = arrays["X"].astype(float)
    y = arrays["y"]
    split = arrays["split"]
    seen = rng.permutation(np.unique(y))[:100]
    rows = np.concatenate([rng.choice(np.flatnonzero((y == c) & (split == 0)), 10, replace=False) for c in seen])
    sides = {"CLINC, the 100 intents seen": np.isin(y, seen), "CLINC, 50 other intents": ~np.isin(y, seen)}
    tests = {n: partial(precision, y=y, queries=s & (split == 2), index=s & (split == 1)) for n, s in sides.items()}
    yield mc.Tasks.from_pairs(X[rows], np.arange(len(rows)).reshape(-1, 2)), X, tests

    arrays = data.load("viper_features", options.data)
    X = arrays["X"].astype(float)
    y = arrays["y"]
    first = arrays["camera"] == arrays["camera"].min()
    seen = np.isin(y, rng.permutation(np.unique(y))[:316])
    test = partial(precision, y=y, queries=~seen & first, index=~seen & ~first)
    yield mc.Tasks.from_pairs(X[seen], np.argsort(y[seen]).reshape(-1, 2)), X, {"VIPeR, 316 other people": test}


def pairs(options: argparse.Namespace) -> Outcome:
    rows: dict[str, dict[str, float]] = {}
    for tasks, X, tests in searches(options):
        models = {"`MTLMNN()`": mc.MTLMNN(), "`AutoMetric()`": mc.AutoMetric(time_limit=None)}
        vectors = {"Frozen vectors": X} | {name: model.fit(tasks).transform(X) for name, model in models.items()}
        rows |= {title: {name: test(one) for name, one in vectors.items()} for title, test in tests.items()}
    table = pd.DataFrame(rows).T
    ours = table["`AutoMetric()`"]
    beats_lmnn = (ours > table["`MTLMNN()`"]).drop("CLINC, 50 other intents").all()
    return markdown(table, "Searching"), bool((ours > table["Frozen vectors"]).all() and beats_lmnn)


def embeddings(options: argparse.Namespace) -> Outcome:
    """Nine domains are fitted and the tenth is added, each from five requests of ten of its fifteen intents."""
    arrays = data.load("clinc_minilm", options.data)
    rng = np.random.default_rng(0)
    X = arrays["X"].astype(float)
    y = arrays["y"]
    domain = arrays["task"]
    split = arrays["split"]
    seen = np.concatenate([rng.permutation(np.unique(y[domain == name]))[:10] for name in np.unique(domain)])
    few = np.concatenate([rng.choice(np.flatnonzero((y == c) & (split == 0)), 5, replace=False) for c in seen])
    last = domain.max()
    old = few[domain[few] < last]
    new = few[domain[few] == last]

    def scores(vectors: np.ndarray) -> dict[str, float]:
        def within(name: int, side: np.ndarray) -> float:
            return precision(vectors, y, *(side & (domain == name) & (split == part) for part in (2, 1)))

        fitted = np.unique(domain)[:-1]
        return {
            "Intents seen": float(np.mean([within(name, np.isin(y, seen)) for name in fitted])),
            "Other intents": float(np.mean([within(name, ~np.isin(y, seen)) for name in fitted])),
            "The added domain": within(last, np.ones(len(y), dtype=bool)),
        }

    rows = {"Frozen, 384 numbers": scores(X)}
    for width in (None, 128, 32):
        model = mc.AutoMetric(
            scoring="mean_average_precision",
            families=["euclidean", "covariance"],
            n_components=width,
            unit_length=True,
            time_limit=None,
        )
        model.fit(X[old], y[old], domain[old]).add_task(X[new], y[new], last)
        rows[f"Learnt, {width or 384} numbers"] = scores(model.transform(X, domain))
    table = pd.DataFrame(rows).T
    return markdown(table, "Vectors"), bool((table.loc["Learnt, 128 numbers"] >= table.iloc[0]).all())


def clouds(tasks: int, rows: int, features: int, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = np.tile(np.arange(rows) % classes, tasks)
    centres = rng.normal(size=(classes, features)) * 2 / np.sqrt(features)
    return centres[y] + rng.normal(size=(len(y), features)), y, np.repeat(np.arange(tasks), rows)


def limits(_: argparse.Namespace) -> Outcome:
    """Time limits by the clock, one row's `predict` beside scikit-learn's, and the peak memory of a large fit."""
    X, y, task = clouds(5, 100, 20, 4)
    model = mc.AutoMetric().fit(X, y, task)
    neighbours = KNeighborsClassifier(3).fit(X[:100], y[:100])
    calls = (lambda: model.predict(X[:1], 0), lambda: neighbours.predict(X[:1]))
    ours, theirs = (min(timeit.repeat(call, number=50)) for call in calls)
    seconds = {}
    for shape in [(2, 1500, 10, 500), (1000, 15, 16, 3), (1000, 15, 384, 3)]:
        table = clouds(*shape)
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=mc.ConvergenceWarning):
            mc.AutoMetric(time_limit=3).fit(*table)
        seconds[" × ".join(f"{size:,}" for size in shape)] = time.perf_counter() - start
    start = time.process_time()
    mc.AutoMetric().fit(*table)
    whole_seconds = time.process_time() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    text = (
        markdown(pd.DataFrame({"Seconds with `time_limit=3`": seconds}), "Tasks × rows × features × classes")
        + f"\n\nWith default settings the last takes {whole_seconds:.0f} CPU seconds, and the process peaks at "
        f"{gigabytes:.2f} GB. With 5 tasks of 100 rows and 20 features, one row's `predict` takes {ours / theirs:.1f} "
        "times as long as that of scikit-learn's `KNeighborsClassifier`."
    )
    return text, ours <= 3 * theirs and max(seconds.values()) <= 4.5 and gigabytes < 2


def main() -> int:
    parts = {part.__name__: part for part in (small, uneven, isolet, pairs, embeddings, limits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--release", type=Path, help="a folder with an earlier version's source")
    data.add_data_argument(parser)
    options = parser.parse_args()
    if options.release is not None and not (options.release / "mtml_convex").is_dir():
        parser.error("--release must be a folder that holds mtml_convex")
    warnings.simplefilter("ignore", mc.DataWarning)
    text, met = parts[options.part](options)
    (PAGES / f"automatic-{options.part}.md").write_text(text + "\n", encoding="utf-8")
    print(text, "The targets are met." if met else "A target is missed.", sep="\n")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
