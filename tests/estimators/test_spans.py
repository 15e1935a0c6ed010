"""Models whose matrices are held in spans: they act as the whole matrices do, and never form them."""

import pickle
import tracemalloc
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone

import mtml_convex as mc
from mtml_convex import plots
from mtml_convex._estimators import METHODS, cautions, warm
from mtml_convex._storage import dumps, loads
from mtml_convex._task_structure import task_specific_norms
from mtml_convex.formulations.metrics import spanned
from mtml_convex.formulations.metrics.spanned import Compact, Spanned
from mtml_convex.solvers.reductions.spans import points
from tests.support import swept

LAYOUTS = ("one span", "own spans", "whole shared part")


def rows_of(tasks, width, seed=0):
    """Eight rows of two classes in each task."""
    y = np.arange(8 * tasks) % 2
    task = np.arange(8 * tasks) // 8
    return np.random.default_rng(seed).normal(size=(len(y), width)) + 0.3 * y[:, None], y, task


def made_by_hand(layout, tasks=3, width=60, **arguments):
    X, y, task = rows_of(tasks, width)
    rng = np.random.default_rng(1)
    model = mc.MTLMNN(k=1, **arguments)

    def core(*shape):
        factor = rng.normal(size=(*shape, 4))
        return factor @ factor.mT

    basis = np.linalg.qr(X.T).Q
    task_bases = np.linalg.qr(X.reshape(tasks, 8, width).mT).Q
    task_bases[0, :, -1] = 0  # a task whose span is smaller
    M = Spanned(task_bases, core(tasks, 8) * task_bases.any(axis=1)[:, None] * task_bases.any(axis=1)[..., None])
    M = Spanned(basis, core(tasks, basis.shape[1])) if layout == "one span" else M
    M0 = Spanned(basis, core(basis.shape[1]) + 0.1 * np.eye(basis.shape[1]), 0.5)
    variables = Compact({"M0": np.asarray(M0) if layout == "whole shared part" else M0, "M": M})
    fresh = clone(model)
    problem = mc.formulations.mt_lmnn(fresh._read(X, y, task), k=1)
    return model._adopt(fresh, mc.Result(problem, mc.Status.ITERATION_LIMIT, "by hand", variables=variables))


def written_out(value):
    projection = value.basis @ value.basis.mT
    return value.basis @ value.core @ value.basis.mT + value.level * (np.eye(value.shape[-1]) - projection)


def whole(model):
    twin = copy(model)
    values = spanned.held(model.result_.variables)
    dense = {name: written_out(value) if isinstance(value, Spanned) else value for name, value in values.items()}
    twin.result_ = replace(model.result_, variables=dense)
    return twin


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def uses(model, X, y, task):
    """Everything that needs no whole matrix."""
    unseen = copy(model).set_params(unseen_task="shared")
    reduced = copy(model).set_params(n_components=3)
    return {
        "transform": model.transform(X, task),
        "reduced": reduced.transform(X, task),
        **{vote: copy(model).set_params(vote=vote).predict_proba(X, task) for vote in ("majority", "soft", "mean")},
        "borrowed": copy(model).set_params(vote="distance", borrow=0.5).predict_proba(X, task),
        "neighbours": model.kneighbors(X, task=task),
        "pairs": model.pair_distance(X, X[::-1], task=1),
        "thresholds": list(copy(model).calibrate_threshold(X, y, task).thresholds_.values()),
        "calibrated": copy(model).calibrate_probabilities(X, y, task).predict_proba(X, task),
        "unseen": unseen.transform(X, "new"),
        "unseen votes": unseen.predict_proba(X, "new"),
        "sizes": list(task_specific_norms(model.result_).values()),
        "scores": list(mc.scores.knn_accuracy(model.result_.problem.tasks, metrics=model.result_).values()),
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_in_a_span_acts_as_its_whole_matrices_do(layout):
    model = made_by_hand(layout)
    new = rows_of(3, 60, seed=5)
    dense = whole(model)
    expected = uses(dense, *new)
    for twin in (loads(dumps(model)), pickle.loads(pickle.dumps(model))):
        assert isinstance(twin.result_.variables, Compact)
        for name, answer in uses(twin, *new).items():
            assert np.allclose(answer, expected[name], rtol=1e-6, atol=1e-6), name
    for task in model.task_names_:
        assert np.allclose(model.metrics_[task], dense.metrics_[task])
        assert np.array_equal(model.metrics_[task], model.metrics_[task].T)
        assert np.allclose(model.components_[task], dense.components_[task])
        assert np.allclose(model.projector(task, reveal_rows=True)["matrix"], dense.components_[task])


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_wide_rows_are_served_with_no_whole_matrix(layout):
    model = made_by_hand(layout, width=3000)
    new = rows_of(3, 3000, seed=5)

    def serve():
        cautions.warn_of_zero_metrics(model.result_)
        uses(loads(dumps(model)), *new)

    assert peak_bytes(serve) < 8 * 3000**2 / 4
    assert len(dumps(model)) < 3.2 * new[0].nbytes


def test_many_tasks_share_one_decomposition(monkeypatch):
    model = made_by_hand("whole shared part", tasks=100, width=200)
    X, _, task = rows_of(100, 200, seed=5)
    orders = []
    eigh = np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: orders.append(len(matrix)) or eigh(matrix))
    assert peak_bytes(lambda: loads(dumps(model)).predict(X, task)) < 8 * 100 * 200**2 / 3
    assert orders.count(200) == 1
    assert len(dumps(model)) < 3 * X.nbytes


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_the_mean_of_the_tasks_and_a_start_for_other_tasks(layout):
    model = made_by_hand(layout)
    specific = model.result_.variables.held["M"]
    assert np.allclose(written_out(spanned.task_mean(specific)), written_out(specific).mean(axis=0))
    X, y, task = rows_of(3, 60)
    start = warm.start_from(model.result_, mc.formulations.mt_lmnn(mc.Tasks.from_arrays(X, y, task + 1), k=1))
    typical = written_out(specific).mean(axis=0) * (layout == "one span")
    assert np.allclose(written_out(start.held["M"]), [*written_out(specific)[1:], typical])


def test_a_zero_metric_in_a_span_is_pointed_out():
    result = made_by_hand("own spans").result_
    zero = {name: replace(value, core=0 * value.core) for name, value in result.variables.held.items()}
    with pytest.warns(mc.DataWarning, match="task 0, 1, 2 is zero"):
        cautions.warn_of_zero_metrics(replace(result, variables=Compact(zero)))


@pytest.mark.parametrize("method", swept(["mt-lmnn", "common-metric", "mtmcml", "online-smdm"], ["mt-lmnn", "mtmcml"]))
def test_a_task_added_in_a_span_is_optimal_over_whole_matrices(method, monkeypatch):
    monkeypatch.setattr(points, "_FEW_ENTRIES", 0)
    X, y, task = rows_of(3, 40)
    model = METHODS[method](tol=1e-5).fit(X[:16] / 4, y[:16], task[:16])
    dense = whole(model)
    for one in (model, dense):
        one.add_task(X[16:] / 4, y[16:], "new")
    added = loads(dumps(model)).added_[0]
    expected = dense.added_[0]
    assert isinstance(added.problem.fixed, Compact)
    assert added.status == "optimal"
    assert added.objective == pytest.approx(expected.objective, rel=1e-4)
    assert added.lower_bound <= expected.objective * (1 + 1e-9)
    assert added.problem.objective(dict(added.variables)) == pytest.approx(added.objective, rel=1e-9)
    assert mc.verify(added.problem, added).ok


def test_a_task_added_to_many_costs_only_its_task_specific_part():
    model = made_by_hand("whole shared part", width=100)
    X, y, _ = rows_of(1, 100, seed=5)
    before = len(dumps(model))
    dense = whole(model).add_task(X, y, "new")
    assert len(dumps(model.add_task(X, y, "new"))) - before < 8 * 100**2 / 2
    assert model.added_[0].objective == pytest.approx(dense.added_[0].objective, rel=1e-3)
    assert np.allclose(loads(dumps(model)).metrics_["new"], dense.metrics_["new"], atol=1e-2)


QUICK = ["mt-lmnn", "mtmcml"]


@pytest.mark.parametrize(
    "method", swept([*QUICK, "common-metric", "online-smdm", "robust-mt-lmnn", "tml", "clustered-mcml"], QUICK)
)
def test_wide_rows_are_fitted_extended_and_fitted_again(method):
    X, y, task = rows_of(3, 12_000)
    X = X / 40
    model = METHODS[method](tol=1e-2, warm_start=True)

    def work():
        model.fit(X[:16], y[:16], task[:16])
        if method in ("tml", "clustered-mcml"):
            with pytest.raises(mc.TooLargeError, match="add_task works with whole matrices"):
                model.add_task(X[16:], y[16:], 2)
        else:
            model.add_task(X[16:], y[16:], 2)
        with pytest.warns(mc.DataWarning, match="shared metric"):
            model.add_task(X[:1], y[:1], 3)
        assert loads(dumps(model)).predict(X[:16], task[:16]).tolist() == y[:16].tolist()
        assert (model.predict(X, 3) == y[0]).all()
        assert sorted(sum(getattr(model, "task_groups_", [(0, 1, 3)]), ())) == [0, 1, 3]
        assert model.fit(X, y, task).result_.status == "optimal"

    assert peak_bytes(work) < 8 * 12_000**2 / 4


@pytest.mark.parametrize(
    "attempt",
    [
        lambda *data: mc.GPMTML().fit(*data),
        lambda *data: mc.MTLMNN(solver="online").fit(*data),
        lambda *data: mc.OnlineSMDM().partial_fit(*data),
        lambda X, *rest: mc.MTLMNN().fit(X * np.r_[1e6, np.ones(X.shape[1] - 1)], *rest),
    ],
)
def test_wide_rows_that_cannot_be_solved_in_a_span_are_refused(attempt):
    with pytest.raises(mc.TooLargeError, match="MTLMNN on standardised features"):
        attempt(*rows_of(2, 12_000))


@pytest.fixture(scope="module")
def very_wide():
    return made_by_hand("own spans", tasks=2, width=30_000)


REFUSED = {
    "variables": lambda model, _: model.result_.variables["M"],
    "metrics_": lambda model, _: model.metrics_[0],
    "components_": lambda model, _: model.components_[0],
    "projector": lambda model, _: model.projector(0),
    "importances": lambda model, _: model.importances(),
    "kkt": lambda model, _: model.result_.kkt(),
    "prove": lambda model, folder: mc.prove(model, folder / "a.proof"),
    "export": lambda model, folder: mc.export(model.result_.problem, folder / "a.cbf"),
    "working set": lambda model, folder: mc.export(model.result_.problem, folder / "a.cbf", working_set=model.result_),
    **{
        f"plots.{name}": lambda model, _, name=name: getattr(plots, name)(model)
        for name in ("metrics", "parts", "relationships", "features", "task_groups")
    },
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_needs_gigabytes_is_refused(very_wide, tmp_path, name):
    def attempt():
        with pytest.raises(mc.TooLargeError, match=r"PCA|max_size"):
            REFUSED[name](very_wide, tmp_path)

    assert peak_bytes(attempt) < 400e6


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda M: replace(M, basis=2 * M.basis), "orthonormal"),
        (lambda M: replace(M, core=M.core[:2]), "does not fit a core"),
        (lambda M: replace(M, core=M.core[0]), "does not fit a core"),
        (lambda M: replace(M, core=M.core * np.nan), "finite"),
        (lambda M: replace(M, basis=M.basis.tolist()), "arrays of floats"),
        (lambda M: M.of_task(0), "does not fit its problem"),
    ],
)
def test_a_file_with_a_bad_span_is_refused(change, words):
    result = made_by_hand("own spans").result_
    bad = replace(result, variables=result.variables | {"M": change(result.variables.held["M"])})
    with pytest.raises(ValueError, match=f"damaged.*{words}"):
        loads(dumps(bad))
