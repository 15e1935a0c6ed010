"""The automatic model on rare classes, subjects, outliers and useless columns."""

from itertools import product

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import beta, dirichlet_multinomial
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import mtml_convex as mc
from mtml_convex._auto.priors import Prior, fit_prior
from mtml_convex._auto.rules import Ridge, rule_scores
from mtml_convex._estimators.pool import Pool

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")

QUICK = {"families": ["euclidean"]}


def sites(n=300, seed=0, rare=0.15, shift=2.0):
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < rare).astype(int)
    return rng.standard_normal((n, 4)) + shift * y[:, None], y, np.array(["a", "b", "c"])[np.arange(n) % 3]


def test_a_site_with_only_negatives_still_ranks_positives():
    X, y, site = sites()
    new, truth, _ = sites(seed=1)
    kept = (site != "a") | (y == 0)
    model = mc.AutoMetric(**QUICK).fit(X[kept], y[kept], site[kept])
    model.add_task(new[truth == 0][:20], np.zeros(20, int), "d")
    for name in "ad":
        assert roc_auc_score(truth, model.predict_proba(new, name)[:, 1]) > 0.95
    alone = mc.AutoMetric(**QUICK, borrow=0).fit(X[kept], y[kept], site[kept])
    assert not alone.predict_proba(new, "a")[:, 1].any()


@pytest.mark.parametrize("labels", [["cat", "dog", "car", "bus"], ["other", "cat", "other", "car"]])
def test_a_task_never_predicts_the_classes_of_one_with_other_labels(labels):
    X, y, _ = sites(120, rare=0.5)
    task = np.arange(120) % 2
    model = mc.AutoMetric(**QUICK).fit(X + 5 * task[:, None], np.array(labels)[2 * task + y], task)
    assert not model.predict_proba(X + 5, 0)[:, ~np.isin(model.classes_, labels[:2])].any()


def test_each_score_gets_the_predictions_that_suit_it():
    train = sites(rare=0.1, shift=0.7)
    new, truth, site = sites(3000, seed=1, rare=0.1, shift=0.7)
    plain, balanced = (mc.AutoMetric(**QUICK, scoring=one).fit(*train) for one in (None, "balanced_accuracy"))
    assert plain.score(new, truth, site) > 0.88 > balanced.score(new, truth, site)
    recalls = [balanced_accuracy_score(truth, model.predict(new, site)) for model in (plain, balanced)]
    assert recalls[1] > 0.7 > recalls[0]  # the best possible is 0.758


def test_one_large_class_of_long_recordings_does_not_swallow_the_rest():
    rng = np.random.default_rng(1)
    centres = rng.standard_normal((8, 8))
    kind = np.repeat(np.arange(8), 3)
    subject = np.repeat(np.arange(24), np.where(kind == 0, 80, 8))
    y = kind[subject]

    def draw():
        return centres[y] + 0.8 * rng.standard_normal((24, 8))[subject] + 0.3 * rng.standard_normal((len(y), 8))

    X = draw()
    new = np.vstack([draw() for _ in range(5)])
    truth = np.tile(y, 5)
    ours = balanced_accuracy_score(truth, mc.AutoMetric(**QUICK).fit(X, y, groups=subject).predict(new))
    assert ours > balanced_accuracy_score(truth, KNeighborsClassifier(3).fit(X, y).predict(new)) - 0.03


def test_subjects_that_leave_no_fold_are_blamed():
    X, y, site = sites(90, rare=0.5)
    assert "subjects enough" in mc.AutoMetric(**QUICK).fit(X, y, site, groups=site).explain()


def test_one_wrong_outlier_does_not_flatten_the_probabilities():
    X, y, _ = sites(200, rare=0.5, shift=1.0)
    X[np.flatnonzero(y == 0)[0]] = 60
    model = mc.AutoMetric(**QUICK, vote="mean").fit(X, y)
    assert model.predict_proba(np.full((1, 4), 1.5))[0, 1] > 0.8


def test_useless_columns_are_dropped_by_a_certified_fit():
    rng = np.random.default_rng(0)
    y = np.arange(600) % 4
    X = rng.standard_normal((600, 40))
    X[:, :2] = 0.5 * X[:, :2] + 1.7 * np.column_stack([y % 2, y // 2])
    sparse, dense = (mc.AutoMetric(families=[one], cv=2).fit(X[:80], y[:80]) for one in ("diagonal", "euclidean"))
    assert sparse.score(X[80:], y[80:]) > dense.score(X[80:], y[80:]) + 0.08
    weights = np.diag(sparse.metrics_[0])
    assert np.count_nonzero(weights) < 25
    assert set(np.argsort(weights)[-2:]) == {0, 1}
    assert f"only {np.count_nonzero(weights)} of the 40 features: 0, 1" in sparse.explain()
    exact = mc.solve(sparse.fits_[0].problem, tol=1e-7)
    assert sparse.fits_[0].lower_bound <= exact.objective <= sparse.fits_[0].objective * (1 + 1e-7)


def with_counts(counts, unit=1.0):
    y = np.repeat(np.tile(np.arange(counts.shape[1]), len(counts)), counts.ravel())
    task = np.repeat(np.arange(len(counts)), counts.sum(axis=1))
    return mc.Tasks.from_arrays(np.zeros((len(y), 1)), y, task, weights=np.full(len(y), unit))


@pytest.mark.parametrize("unit", [1.0, 1e-3])
def test_the_prior_is_the_most_probable_by_scipy(unit):
    counts = np.array([[20, 2, 8], [12, 9, 9], [25, 0, 5], [1, 24, 5], [18, 5, 7], [17, 6, 7]])
    others = counts.sum(axis=0) - counts + 1
    rates = others / others.sum(axis=1, keepdims=True)
    uniform = dirichlet_multinomial.pmf(counts, np.ones(3), 30)
    centred = {weight: dirichlet_multinomial.pmf(counts, weight * rates, 30) for weight in 2.0 ** np.arange(1, 13)}
    weight, share = max(
        product(centred, np.arange(1, 20) / 20),
        key=lambda pair: beta.pdf(pair[1], 2, 2) * np.prod((1 - pair[1]) * centred[pair[0]] + pair[1] * uniform),
    )
    prior = fit_prior(with_counts(counts, unit), balanced=False)
    assert (prior.concentration, prior.outlying) == pytest.approx((unit * weight, share))


@pytest.mark.parametrize("unit", [1.0, 1e3])
def test_a_tasks_rate_is_the_posterior_mean_by_quadrature(unit):
    tasks = with_counts(np.array([[4, 15], [30, 19]]), unit)
    references = Pool([(tasks, task) for task in tasks], (0, 1)).references(0, True)
    rate = np.linspace(0, 1, 2001)
    posterior = (0.7 * beta.pdf(rate, 40 * 20 / 51, 40 * 31 / 51) + 0.3) * rate**15 * (1 - rate) ** 4
    logs = Prior(40 * unit, outlying=0.3, unit=unit).logs(references)
    assert softmax(logs)[1] == pytest.approx(np.average(rate, weights=posterior))


def test_tasks_that_agree_do_not_pull_an_outlying_tasks_rates_to_theirs():
    tasks = with_counts(np.array([[3, 27]] + [[15, 15]] * 12))
    model = mc.AutoMetric(**QUICK, vote="mean", cv=2).fit(tasks)
    assert model.predict_proba([[0.0]], 0)[0, 1] > 0.85


def test_chance_differences_between_the_tasks_rates_do_not_pass_for_a_signal():
    X, y, _ = sites(600, rare=0.2, shift=0.0)
    model = mc.AutoMetric(**QUICK, vote="mean", borrow=1.0, scoring="roc_auc").fit(X * 0, y, np.arange(600) % 15)
    assert model.choice_.score < 0.52


def test_the_ridge_rule_is_scikit_learns_kernel_ridge():
    X, y, _ = sites(40, rare=0.3)
    new = sites(7, seed=1)[0]
    tasks = mc.Tasks.from_arrays(X, y)
    references = Pool([(tasks, tasks[0])], (0, 1)).references(0, False)
    width = 0.3 * np.square(X[:, None] - X).sum(axis=2).mean()
    peer = KernelRidge(0.5, kernel="rbf", gamma=1 / width).fit(X, np.eye(2)[y] - 0.5, 20 / np.bincount(y)[y])
    expected = peer.predict(new)
    assert rule_scores([Ridge(0.3, 0.5)], references, new)[0] == pytest.approx(
        expected - expected.max(1, keepdims=True)
    )


def test_classes_that_differ_in_shape_get_a_certified_matrix_each(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(1090) % 3
    X = rng.standard_normal((1090, 6)) * np.where(np.arange(6) // 2 == y[:, None], 0.25, 1.0)
    model = mc.AutoMetric(families=["local"], vote="soft", cv=2).fit(X[:90], y[:90])
    plain = mc.AutoMetric(**QUICK, vote="soft", cv=2).fit(X[:90], y[:90])
    assert model.score(X[90:], y[90:]) > plain.score(X[90:], y[90:]) + 0.05
    (fit,) = model.fits_
    assert fit.status == "optimal"
    assert [np.diag(matrix).argmax() // 2 for matrix in fit.variables["C"]] == [0, 1, 2]
    model.importances(cv=2)
    model.add_task(X[:12] + 9 * (y[:12, None] == 0), np.where(y[:12], y[:12], -1), "new")
    assert model.fits_ == [fit]
    mc.save(model, tmp_path / "m.mtml")
    assert np.array_equal(mc.load(tmp_path / "m.mtml").predict_proba(X, "new"), model.predict_proba(X, "new"))
