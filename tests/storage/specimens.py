"""One small object of every kind that a model file can hold, and what must be true of it after loading.

    python -m tests.storage.specimens tests/storage/fixtures/NAME

writes NAME.mtml and NAME.json. Add a fixture for each new format version or class; never rewrite a released one.
"""

import json
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, OneHotEncoder, RobustScaler, StandardScaler

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._compare.baselines import Baseline, Euclidean
from mtml_convex._estimators import METHODS
from mtml_convex.formulations.metrics.spanned import Compact, Ragged, Spanned

_STEP = np.arange(24)
FRAME = pd.DataFrame(np.sin(np.outer(_STEP + 1, [1.3, 2.9, 4.7])) + (_STEP % 3)[:, None], columns=["a", "b", "c"])
LABELS = np.array(["x", "y", "z"])[_STEP % 3]
TASK = np.array(["north", "south"])[_STEP // 12]

SMALL = {"dmml": {"hidden": (3, 2)}, "mtmlcs": {"rank": 2}, "cp-mtml": {"rank": 2}}
NEED_TORCH = {"dmml", "mtdcml"}


def network():
    import torch

    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))


def fitted(method, **arguments):
    small = {"network": network()} if method == "mtdcml" else SMALL.get(method, {})
    with warnings.catch_warnings(action="ignore", category=mc.ConvergenceWarning):
        return METHODS[method](**small | {"max_iter": 2} | arguments).fit(FRAME, LABELS, task=TASK)


def in_a_span():
    model = fitted("mt-lmnn")
    basis = np.linalg.qr(FRAME[:2].to_numpy().T).Q
    M0, M = (basis.T @ model.result_.variables[name] @ basis for name in ("M0", "M"))
    model.result_ = replace(model.result_, variables=Compact({"M0": Spanned(basis, M0, 1.0), "M": Spanned(basis, M)}))
    return model


def in_spans_of_two_sizes():
    model = in_a_span()
    M = model.result_.variables.held["M"]
    count = len(model.result_.problem.tasks)
    stacks = np.asarray(M)[:1], Spanned(M.basis, M.core[1:], np.linspace(0.1, 0.2, count - 1))
    ragged = Ragged(stacks, (np.arange(1), np.arange(1, count)))
    model.result_ = replace(model.result_, variables=model.result_.variables | {"M": ragged})
    return model


def with_local_rules():
    """Each class is flat along a feature of its own, so that a matrix for each class is chosen."""
    step = np.arange(120)
    rows = np.sin(np.outer(step + 1, [1.3, 2.9, 4.7]) ** 1.5) * np.where(np.eye(3)[step % 3], 0.05, 2.0)
    model = mc.AutoMetric(families=["local"], vote="soft")
    return model.fit(pd.DataFrame(rows, columns=FRAME.columns), np.tile(LABELS, 5), task=np.repeat(TASK, 5))


class Ridged(F.Term):
    """A user's term, which is stored as its lowering."""

    def __init__(self, M):
        self.M = M

    def value(self, point):
        return np.abs(point[self.M]).sum() + np.square(point[self.M]).sum()

    def latex(self):
        return r"\operatorname{ridged}(M)"

    def lower(self, tasks):
        return [F.L1(self.M), F.Frobenius(self.M)]


def open_language():
    """Vectors, scalars, groups and a user's term."""
    tasks = mc.Tasks.from_arrays(FRAME, LABELS, TASK)
    i = np.array([0, 1, 12, 13])
    G = F.PSD("G", task_groups={"north": 2, "south": 1})
    C = F.PSD("C", row_groups=LABELS)
    s = F.NonNegative("s")
    b = F.Free("b", per_task=True)
    r = s + b + F.sqdist(i, i + 3) - F.inner(i, i + 1, G)
    objective = (
        F.Sum(np.eye(4)[::-1] @ r, "huber", 0.5, weights=[1, 2, 3, 4])
        + F.SumLargest(r, 1, "hinge", groups=[0, 0, 1, 1])
        + F.LogSumExp(r)
        + F.maximum(F.TripletLoss(1, 2))
        + F.Frobenius([1.0, 2.0] * G, s * F.identity)
        + 2 * Ridged(G)
        - s
    )
    return F.Problem(tasks, G + C, objective, constraints=[r <= [1, 2, np.inf, 3], F.Trace(C) <= s])


def problems():
    """The recipes that no estimator covers, and a composed problem with a fixed variable."""
    tasks = mc.Tasks.from_arrays(FRAME, LABELS, TASK, unlabelled=_STEP % 12 > 8, aux={"odd": _STEP % 2})
    one = mc.Tasks.from_arrays(FRAME[:12], LABELS[:12])
    M = F.PSD("M", per_task=True)
    M0 = F.PSD("M0")
    objective = (
        F.MCMLLoss()
        + [1, 2] * F.VonNeumann(M, M0).named("tie")
        + F.Trace(M, np.diag([1.0, 2, 3]))
        + F.UnlabelledLoss(k=1)
    )
    S = F.Symmetric("S")
    D = F.PSD("D", per_task=True, diagonal=True)
    weighted = mc.Tasks.from_arrays(FRAME, LABELS, TASK, weights=1 + np.arange(len(FRAME)) % 3)
    sparse = F.L1(S - D) + F.TaskSparsity(D) + F.FeatureSparsity(D) + F.Fusion(D) + F.NuclearNorm(D)
    limits = [S >> 0, F.Trace(D) <= F.Weight(9, "budget"), F.Distances([[0, 1]], task=TASK[0]) >= 0.1]
    single = ["xing", "itml", "sparse_ml", "gsml", "rml", "rdml", "kissme", "nca"]
    return {
        "composed": F.Problem(tasks, M, objective).fix(M0=2 * np.eye(3)),
        "transfer": F.tml_transfer(one, [np.eye(3), np.diag([1.0, 2, 3])]),
        **{name: getattr(F, name)(one) for name in single},
        "constrained": F.Problem(
            weighted, S + 2 * D, sparse + F.PairLoss(shape="huber", width=0.5), constraints=limits
        ),
        "open_language": open_language(),
        "auxiliary": F.mtdcml(tasks, network()),
    }


def specimens():
    scalers = [StandardScaler(), MinMaxScaler(), MaxAbsScaler(), RobustScaler(), PCA(), Normalizer(), TruncatedSVD(2)]
    with tempfile.TemporaryDirectory() as folder:
        FRAME.assign(label=LABELS, task=TASK).to_csv(Path(folder, "table.csv"), index=False)
        table = mc.read_table(Path(folder, "table.csv"), "label", "task")
        FRAME.mask(np.eye(24, 3) > 0).assign(label=LABELS, task=TASK).to_csv(Path(folder, "gaps.csv"), index=False)
        with warnings.catch_warnings(action="ignore", category=mc.DataWarning):
            with_gaps = mc.read_table(Path(folder, "gaps.csv"), "label", "task")
    from_table = mc.MTLMNN(preprocessor=make_pipeline(*scalers)).fit(table)
    from_table.table_ = table.record
    models = {method: fitted(method) for method in METHODS}
    models |= {kind.__name__: kind(tol=0.1).fit(FRAME, LABELS, task=TASK) for kind in (Baseline, Euclidean)}
    models["auto"] = mc.AutoMetric().fit(FRAME, LABELS, task=TASK)
    models["auto, sparse"] = mc.AutoMetric(families=["diagonal"], vote="ridge").fit(FRAME, LABELS, task=TASK)
    models["auto, local"] = with_local_rules()
    searching = mc.AutoMetric(scoring="mean_average_precision", families=["covariance"])
    models["auto, for search"] = searching.fit(FRAME, np.arange(24) % 6, task=TASK)
    learner = mc.MetricLearner(F.local_mt_lmnn, gamma=1.0, kernel="rbf", components=3, tol=0.1)
    models["own recipe"] = learner.fit(FRAME, LABELS, task=TASK).set_params(recipe=None)
    models["gaps"] = Euclidean().fit(with_gaps)
    models["spanned"] = in_a_span()
    models["ragged"] = in_spans_of_two_sizes()
    steps = [
        (SimpleImputer(add_indicator=True), make_column_selector("a")),
        (OneHotEncoder(handle_unknown="ignore", max_categories=2), ["b"]),
    ]
    columns = make_column_transformer(*steps, remainder="passthrough")
    models["columns"] = fitted("tmtl", preprocessor=columns, vote="soft").calibrate_probabilities()
    streams = {
        f"{method}, streamed": METHODS[method](**SMALL.get(method, {})).partial_fit(FRAME, LABELS, task=TASK)
        for method in ("online-smdm", "cp-mtml")
    }
    return models | streams | {"kernel": fitted("m2sl", kernel="rbf", components=3), "table": from_table} | problems()


def behaviour(specimen):
    """Numbers that depend on all that was stored, and on no solver or random draw."""
    if isinstance(specimen, mc.Problem):
        tasks = specimen.tasks
        values = {}
        for name, variable in specimen.free.items():
            shape = variable.shape(tasks)
            value = np.cos(np.arange(np.prod(shape, dtype=int))).reshape(shape) / 10
            values[name] = variable.project(value + np.eye(shape[-1]) if isinstance(variable, F.PSD) else value, tasks)
        if specimen.name == "xing":  # its numbers are those of a point that is scaled to the budget
            values["M"] /= np.maximum(specimen.constraints["budget"].values(specimen.point(values)), 1.0)[:, None, None]
        return list(specimen.term_values({n: v for n, v in values.items() if n not in specimen.auxiliary}).values())
    new = FRAME[::5] + 0.1
    distances = specimen.pair_distance(new, new[::-1], task="south")
    return [*specimen.predict_proba(new, task=TASK[::5]).ravel().tolist(), *distances.tolist()]


if __name__ == "__main__":
    made = specimens()
    stem = Path(sys.argv[1])
    mc.save(made, stem.with_suffix(".mtml"))
    expected = {name: [float(f"{value:.10g}") for value in behaviour(one)] for name, one in made.items()}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(values)}" for name, values in expected.items())
    stem.with_suffix(".json").write_text(f"{{\n{lines}\n}}\n")
