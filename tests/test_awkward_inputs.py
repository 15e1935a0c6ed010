"""Kinds of input that trouble metric-learning packages, on every estimator to which each applies."""

import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.preprocessing import StandardScaler

import mtml_convex as mc
from mtml_convex import scores
from mtml_convex._estimators import METHODS
from mtml_convex.model_selection import scorer
from tests.estimators.support import (
    CONVEX,
    NEURAL,
    ONE_OF_EACH_KIND,
    WITH_NEIGHBOURS,
    as_seen,
    base_frame,
    caught,
    for_methods,
    small,
    stops_early,
)
from tests.support import base_data

pytestmark = stops_early

X, y, task = base_data()
IN_SPANS = ["mt-lmnn", "common-metric", "mtmcml", "online-smdm", "robust-mt-lmnn", "tml", "clustered-mcml"]
LOW_RANK = ("mtmlcs", "cp-mtml", *NEURAL)


@cache
def fitted(method):
    return small(method, task_column="site").fit(*base_frame())


def embedding(method, features=X, labels=y, tasks=task, **arguments):
    embedded = as_seen(small(method, **arguments).fit(features, labels, tasks), features, tasks)
    assert np.isfinite(embedded).all()
    return embedded


def assert_solved(model):
    if model.result_.problem.convex:
        assert model.result_.status == "optimal"
    assert np.isfinite(model.result_.objective)


@for_methods()
def test_a_short_class_and_a_class_of_one(method):
    labels = y.copy()
    labels[[0, 2]] = 7
    labels[4] = 8
    with caught() as messages:
        model = small(method, n_neighbors=1).fit(X, labels, task)
    assert_solved(model)
    assert model.classes_.tolist() == [0, 1, 2, 7, 8]
    if method in WITH_NEIGHBOURS and method != "hmml":
        (message,) = messages
        assert "class 7 of task 0, class 8 of task 0." in message
        counts = np.bincount(model.result_.problem.neighbours[0][:, 0], minlength=60)
        assert counts[::2].tolist() == [1, 1, 0] + [3] * 27
    elif method == "hmml":
        assert all(any(f"class {label}" in message for message in messages) for label in (7, 8))


@for_methods()
@pytest.mark.parametrize("rows", [1, 6], ids=["one row", "one class"])
def test_a_task_with_nothing_to_teach_leans_on_the_others(method, rows):
    tasks = np.where(np.arange(60) < rows, "idle", np.array(["a", "b"])[task])
    with caught() as messages:
        model = small(method).fit(X, y, tasks)
    assert_solved(model)
    assert method == "hmml" or any("'idle'" in message for message in messages)  # HMML pools the tasks
    assert set(model.predict(X, "idle")) == {0}
    assert np.isfinite(as_seen(model, X, "idle")).all()


@for_methods()
@pytest.mark.filterwarnings("ignore::mtml_convex.formulations.errors.DataWarning")
def test_one_class_everywhere_is_an_error(method):
    with pytest.raises(ValueError, match=r"Nothing can be learnt|needs two rows that differ in class"):
        small(method).fit(X, np.zeros(60), task)


@for_methods()
def test_classes_far_apart(method):
    apart = X + 100 * np.outer(y, [1, 0, 0, 0, 0])
    model = small(method).fit(apart, y, task)
    assert_solved(model)
    assert model.score(apart, y, task=task) == 1


@for_methods(quick=ONE_OF_EACH_KIND)
def test_duplicate_rows_with_conflicting_labels_are_finite_and_deterministic(method):
    data = np.vstack([X, X[:20]]), np.concatenate([y, y[:10], y[10:20] + 1]), np.concatenate([task, task[:20]])
    assert np.array_equal(embedding(method, *data), embedding(method, *data))


@for_methods()
def test_constant_and_repeated_columns(method):
    features = np.column_stack([X, np.full(60, 3.0), X[:, 0]])
    model = small(method).fit(features, y, task)
    assert_solved(model)
    assert model.score(features, y, task=task) > 0.6


@for_methods(quick=ONE_OF_EACH_KIND)
def test_more_columns_than_rows(method):
    wide = np.random.default_rng(0).standard_normal((24, 30)) + y[:48:2, None]
    model = small(method).fit(wide, y[:48:2], task[:24] * (y[:48:2] < 2))
    assert_solved(model)
    assert np.isfinite(as_seen(model, wide, 0)).all()


@for_methods()
def test_very_wide_data_is_solved_without_a_square_matrix_or_refused_at_once(method):
    wide = np.random.default_rng(0).standard_normal((24, 12_000))
    data = (wide, np.arange(24) // 12, task[:24])
    arguments = {"rank": 2} if method in LOW_RANK[:2] else {}
    model = small(method, max_iter=1, **arguments)
    tracemalloc.start()
    try:
        if method in (*LOW_RANK, *IN_SPANS):
            assert np.isfinite(model.fit_transform(*data)).all()
        else:
            with pytest.raises(mc.TooLargeError, match=r"3\.5 GB.*PCA.*CPMTML"):
                model.fit(*data)
        assert tracemalloc.get_traced_memory()[1] < 8 * 12_000**2 / 2
    finally:
        tracemalloc.stop()


@for_methods(quick=ONE_OF_EACH_KIND)
def test_the_type_of_the_numbers_does_not_matter(method):
    whole = np.column_stack([np.round(2 * X + 20), X[:, 1] > 0])
    expected = embedding(method, whole)
    as_frame = pd.DataFrame(whole).astype({0: np.uint8, 1: "Int64", 2: np.float32, 5: bool})
    for features in (whole.astype(np.uint8), whole.astype(np.float32), as_frame):
        assert np.array_equal(embedding(method, features), expected)


@for_methods(quick=ONE_OF_EACH_KIND)
def test_a_large_offset_does_not_matter(method):
    exact = np.round(X * 1024) / 1024  # so that adding the offset rounds nothing
    distances = [
        small(method, max_iter=3 if method in LOW_RANK else None, tol=1e-6)
        .fit(F, y, task)
        .pair_distance(F[:-2], F[2:], 0)
        for F in (exact - exact.mean(axis=0), exact + 1e8)
    ]
    assert distances[1] == pytest.approx(distances[0], abs=0.01 * distances[0].max())


extreme_scales = pytest.mark.parametrize("scale", [1e6, 1e-6, [1, 1e6, 1, 1, 1]], ids=["large", "small", "one large"])


@for_methods("tmtl", "mtmlcs", "cp-mtml")
@extreme_scales
def test_extreme_scales_do_not_trouble_a_factored_or_closed_form_method(method, scale):
    model = small(method, max_iter=None).fit(X * scale, y, task)
    unseen, truth, _ = base_data(1)
    assert model.result_.status in ("stationary", "closed_form")
    assert model.score(unseen * scale, truth, task=task) > 0.6


@for_methods(*NEURAL)
@extreme_scales
def test_extreme_scales_give_advice_for_a_network(method, scale):
    with pytest.warns(mc.DataWarning, match="Standardise"):
        embedding(method, X * scale)


@pytest.mark.parametrize("rows", [X * 1e6, X * 1e-6, X + 1e3], ids=["large", "small", "offset"])
def test_a_neural_recipe_gives_that_advice_too(rows):
    with pytest.warns(mc.DataWarning, match="Standardise"):
        mc.formulations.dmml(mc.Tasks.from_arrays(rows, y, task))


@for_methods(*CONVEX, quick=["mt-lmnn", "mtmcml", "hmml"])
@extreme_scales
def test_extreme_scales_give_a_true_gap_or_advice(method, scale):
    with caught(UserWarning) as messages:
        result = small(method, max_iter=6).fit(X * scale, y, task).result_
    assert result.status == "optimal" or any("standardis" in m.lower() for m in messages)
    for part in (result.nodes or {0: result}).values():
        assert part.objective == pytest.approx(part.problem.objective(part.variables))
        assert not part.history or part.objective <= part.history[0].objective * (1 + 1e-9)
        assert part.lower_bound is None or part.lower_bound <= part.objective * (1 + 1e-9)


@for_methods(quick=ONE_OF_EACH_KIND)
def test_every_kind_of_label_is_a_class(method):
    expected = fitted(method).predict(base_frame()[0])
    for names in (np.array(["a", "nan", "none"]), np.array([-2, -1, 0]), pd.Categorical([0.5, 1.5, 2.5])):
        predicted = small(method).fit(X, names[y], task).predict(X, task)
        assert predicted.tolist() == list(names[expected])
    assert small(method).fit(X, y > 0, task).predict(X, task).dtype == bool


@for_methods(quick=ONE_OF_EACH_KIND)
def test_only_a_missing_label_or_the_mask_means_unlabelled(method):
    hidden = np.arange(60) % 5 == 0
    model = small(method).fit(X, np.where(hidden, -1, y), task, unlabelled=hidden)
    assert model.classes_.tolist() == [0, 1, 2]
    assert not hidden[model.kneighbors(X, return_distance=False, task=task)].any()
    assert np.array_equal(embedding(method, labels=np.where(hidden, None, y)), as_seen(model, X, task))


@for_methods()
@pytest.mark.parametrize(("cell", "shown"), [(np.nan, "NaN"), (-np.inf, "-inf")])
def test_a_cell_that_is_not_finite_is_named(method, cell, shown):
    frame, _ = base_frame()
    frame.loc[7, "c"] = cell
    scaled = small(method, task_column="site", preprocessor=StandardScaler())
    for call in (small(method, task_column="site").fit, scaled.fit, fitted(method).score):
        with pytest.raises(ValueError, match=f"{shown} in row 7, column 'c'"):
            call(frame, y)


@for_methods()
def test_a_sparse_matrix_is_its_dense_one(method):
    model = small(method).fit(sparse.csr_array(X), y, task)
    assert np.array_equal(as_seen(model, sparse.csr_array(X), task), as_seen(small(method).fit(X, y, task), X, task))


@for_methods()
def test_columns_are_matched_by_name(method):
    frame, _ = base_frame()
    model = fitted(method)
    assert np.array_equal(as_seen(model, frame.assign(label=y).iloc[:, ::-1]), as_seen(model, frame))
    with pytest.raises(ValueError, match="lacks 'b', 'd'"):
        model.predict(frame.drop(columns=["b", "d"]))


@for_methods()
def test_a_missing_or_unseen_task_is_an_error_unless_the_shared_metric_is_asked_for(method):
    frame, _ = base_frame()
    tables = {
        "got 'east', which fit did not see": frame.assign(site="east"),
        "missing at row 0, 1": frame.drop(columns="site"),
        "missing at row 3.": frame.assign(site=frame["site"].mask(frame.index == 3)),
    }
    lenient = small(method, task_column="site", unseen_task="shared").fit(frame, y)
    for message, table in tables.items():
        with pytest.raises(ValueError, match=message):
            fitted(method).predict(table)
        assert lenient.score(table, y) > 0.6
    shared = (lenient.result_.variables or {}).get("Mc" if "Mc" in (lenient.result_.variables or {}) else "M0")
    if shared is not None and lenient.metrics_ is not None:
        z = X[0] - X[1]
        assert lenient.pair_distance(frame[:1], frame[1:2], "east") ** 2 == pytest.approx(z @ shared @ z)


@for_methods()
def test_a_mangled_task_column_is_pointed_out(method):
    with caught() as messages:
        small(method, task_column=0).make_problem(np.column_stack([(task - 0.5) / 0.7, X]), y)
    assert any("fractions" in message for message in messages)
    with caught() as messages:
        small(method, task_column=0).make_problem(np.column_stack([np.where(np.arange(60) % 5, range(60), 0), X]), y)
    assert any("nearly one task" in message for message in messages)


@for_methods()
def test_two_fits_agree_in_every_bit(method):
    frame, _ = base_frame()
    first = fitted(method)
    second = small(method, task_column="site").fit(frame, y)
    assert np.array_equal(as_seen(first, frame), as_seen(second, frame))
    assert all(np.array_equal(matrix, second.metrics_[name]) for name, matrix in (first.metrics_ or {}).items())


@for_methods(but=(*NEURAL, "local-mt-lmnn"))
def test_a_rank_deficient_metric_transforms(method):
    model = small(method, **({"rank": 1} if method in LOW_RANK else {})).fit(X, y, task)
    if method not in LOW_RANK:
        for part in (model.result_.nodes or {0: model.result_}).values():
            for name in {"M0", "M"} & set(part.variables):
                part.variables[name][..., 1:, :] = part.variables[name][..., :, 1:] = 0
            if "W" in part.variables:
                part.variables["W"][:, np.argsort(part.variables["W"][0])[:-1]] = 0
    metric = np.mean(list(model.metrics_.values()), axis=0) if method == "hmml" else model.metrics_[0]
    assert np.linalg.matrix_rank(metric) < 5
    embedded = model.transform(X, 0)
    assert embedded @ embedded.T == pytest.approx(X @ metric @ X.T, abs=1e-9)


@for_methods()
def test_a_query_whose_class_is_not_in_the_gallery_is_left_out_and_counted(method):
    model = fitted(method)
    frame = base_frame()[0]
    queries, gallery = (mc.Tasks.from_arrays(X[rows], y[rows], ["north"] * sum(rows)) for rows in (y >= 0, y > 0))
    retrieved = scores.retrieval(queries, gallery, model.measure())["north"]
    assert (retrieved.left_out, len(retrieved.ranks), retrieved.one_call(1)) == (20, 40, 1)
    assert 0 < scorer("mean_average_precision")(model, frame, [9, *y[1:]]) <= 1


WEIGHTS = [
    "gamma0",
    "gamma",
    "push",
    "C",
    "eta",
    "lambda1",
    "lambda2",
    "coupling",
    "ridge",
    "beta",
    "alpha",
    "mu",
    "margin",
]


@for_methods(but=("cp-mtml",))
@pytest.mark.parametrize("value", [-1.0, np.nan])
def test_a_bad_weight_is_named_with_its_value_and_range(method, value):
    names = [name for name in WEIGHTS if name in METHODS[method]().get_params()]
    assert names
    for name in names:
        with pytest.raises(ValueError, match=f"{name} must be a finite number (of at least|above) 0; got {value}"):
            small(method, **{name: value}).fit(X, y, task)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("m2sl", {"p": 1.0}, r"p must be .* above 1; got 1\.0"),
        ("m2sl", {"views": [2, 2]}, r"views must add up to the 5 columns of X; got \[2, 2\]"),
        ("mtmcml", {"graph": [[0, 1], [2, 0]]}, "graph must be symmetric; got 1"),
        ("cp-mtml", {"rank": 6}, "rank must be at most .* 5; got 6"),
        *[
            (method, {"neighbours": {0: [[0, 60]]}}, r"neighbours\[0\] must .* from 0 to 59; got 60")
            for method in WITH_NEIGHBOURS
            if method != "hmml"
        ],
    ],
)
def test_a_bad_argument_is_named_with_its_value_and_range(method, arguments, message):
    with pytest.raises(ValueError, match=message):
        small(method, **arguments).fit(X, y, task)


@for_methods(*CONVEX)
def test_a_problem_too_large_for_its_solver_is_refused_with_an_estimate_and_another_solver(method):
    features = np.random.default_rng(0).standard_normal((60, 400)) + y[:, None]
    arguments = {}
    if method == "mt-scml":  # it has no cone, so only a large basis makes it large
        features = X
        arguments = {"basis": np.tile(np.eye(5), (100_000, 1))}
    with pytest.raises(mc.TooLargeError, match=r"(?s)\d.*first-order"):
        small(method, solver="clarabel", **arguments).fit(features, y, task)
