"""Weights of rows, pairs and triplets in every loss, against transcriptions and against repeats."""

import numpy as np
import pandas as pd
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.terms.auxiliary import AuxiliaryLoss
from mtml_convex.formulations.terms.bound_loss import BoundLoss
from mtml_convex.formulations.terms.distances import SimilarDistances
from mtml_convex.formulations.terms.separation import Separation
from mtml_convex.formulations.terms.worst_triplets import WorstTriplets
from tests.language.support import TABLE, TASKS, M, X, random_psd, solved, y
from tests.support import swept
from validation.transcriptions import language as plain
from validation.transcriptions.losses import hinge, pairs

w = np.random.default_rng(1).choice([0.0, 0.5, 1.0, 3.0], 24, p=[0.1, 0.3, 0.3, 0.3])
WEIGHTED = mc.Tasks.from_arrays(X, y, TABLE.task, weights=w, aux={"third": np.arange(24) % 3})
METRICS = random_psd(0, 3, 3, 3)


def _burg(ratio):
    return ratio - np.log(ratio) - 1


def _of_pairs(loss):
    return lambda *data: plain.pair_sum(*data, loss)


SHAPES = ["hinge", "squared", "huber", "logistic"]


def _shaped(name):
    width = 0.4 if name in ("huber", "logistic") else 1.0
    options = {"shape": name, "width": width}
    f = plain.shape(name, width)
    return {
        f"lmnn {name}": (F.LMNNLoss(2, 0.5, **options), lambda *data: plain.lmnn_loss(*data, 2, 0.5, f)),
        f"triplets {name}": (F.TripletLoss(2, 3, **options), lambda *data: plain.triplet_loss(*data, 2, 3, f)),
        f"pairs {name}": (F.PairLoss(0.3, **options), lambda *data: plain.pair_loss(*data, 0.3, f)),
    }


LOSSES = {
    **{key: case for name in SHAPES for key, case in _shaped(name).items()},
    "mcml": (F.MCMLLoss(), plain.mcml_loss),
    "nca": (F.NCALoss(), plain.nca_loss),
    "softplus": (F.SoftplusLoss(2, 4), _of_pairs(lambda d, s: plain.shape("logistic", 0.25)(1 - s * (2 - d)) / 2)),
    "contrastive": (F.ContrastiveLoss(2), _of_pairs(lambda d, s: (d if s > 0 else hinge(2 - d**0.5) ** 2) / 2)),
    "separation": (Separation(), _of_pairs(lambda d, s: -(d**0.5) * (s < 0))),
    "similar": (SimilarDistances(), _of_pairs(lambda d, s: d * (s > 0))),
    "itml": (BoundLoss((1, 3)), _of_pairs(lambda d, s: _burg(max(d, 1) if s > 0 else min(d / 3, 1)))),
}


def transcribed(loss, metrics):
    return sum(loss(X, y, w, rows, metric) for rows, metric in zip(TABLE.tasks(), metrics, strict=True))


@pytest.mark.parametrize("name", LOSSES)
def test_a_weighted_loss_has_its_formula(name):
    term, loss = LOSSES[name]
    assert F.Problem(WEIGHTED, M, term).objective({"M": METRICS}) == pytest.approx(transcribed(loss, METRICS))


@pytest.mark.parametrize(
    "name", swept([name for name, (term, _) in LOSSES.items() if term.convex], ["lmnn squared", "pairs huber"])
)
def test_both_solvers_minimise_a_weighted_loss(name):
    term, loss = LOSSES[name]
    problem = F.Problem(WEIGHTED, M, term + F.Frobenius(M, F.identity))
    fast, exact = (solved(problem, solver, 1e-5) for solver in ("first-order", "clarabel"))
    assert max(fast.lower_bound, exact.lower_bound) <= min(fast.objective, exact.objective)
    assert fast.terms[term.name] == pytest.approx(transcribed(loss, fast.variables["M"]))


@pytest.mark.parametrize("name", swept(["nca", "lmnn squared", "mcml", "softplus", "contrastive"], ["nca"]))
def test_a_factored_metric_ends_where_the_weighted_formula_is_flat(name):
    term, loss = LOSSES[name]
    L = F.Free("L", dimensions=(2, 3))
    learnt = mc.solve(F.Problem(WEIGHTED, F.Factored(L), term + F.SquaredNorm(L)), tol=1e-10).variables["L"]

    def objective(factor):
        return transcribed(loss, [factor.T @ factor] * 3) + np.square(factor).sum()

    steps = 1e-5 * np.eye(6).reshape(6, 2, 3)
    assert np.abs(learnt).max() > 0.01
    assert max(abs(objective(learnt + step) - objective(learnt - step)) / 2e-5 for step in steps) < 2e-3


@pytest.mark.parametrize("name", SHAPES)
def test_unlabelled_rows_are_weighted(name):
    hidden = np.arange(24) % 8 > 2
    problem = F.Problem(
        mc.Tasks.from_arrays(X, y, TABLE.task, weights=w, unlabelled=hidden), M, F.UnlabelledLoss(1, 0.9, shape=name)
    )
    parts = zip(TABLE.tasks(), METRICS, strict=True)
    expected = sum(plain.unlabelled_loss(X, w, rows[3:], m, 1, 0.9, plain.shape(name)) for rows, m in parts)
    assert problem.objective({"M": METRICS}) == pytest.approx(expected)


def test_auxiliary_labels_are_weighted_by_their_pairs():
    L = F.Free("L", dimensions=(2, 3))
    head = F.Free("head", dimensions=(3, 2))
    values = {"L": METRICS[0, :2], "head": METRICS[1, :, :2]}
    centred = X - X.reshape(3, 8, 3).mean(axis=1).repeat(8, axis=0)
    scores = centred @ values["L"].T @ values["head"].T
    entropy = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(24), np.arange(24) % 3]
    expected = sum(w[i] * w[j] * (entropy[i] + entropy[j]) for rows in TABLE.tasks() for i, j, _ in pairs(y, rows))
    assert F.Problem(WEIGHTED, F.Factored(L), AuxiliaryLoss(head, "third")).objective(values) == pytest.approx(expected)


def test_kissme_weighs_its_covariances():
    learnt = mc.solve(F.kissme(WEIGHTED, ridge=0)).variables["M"]
    for rows, metric in zip(TABLE.tasks(), learnt, strict=True):
        values, vectors = np.linalg.eigh(plain.kissme(X, y, w, rows))
        np.testing.assert_allclose(metric, (vectors * np.maximum(values, 0)) @ vectors.T, atol=1e-9)


_ON_LISTS = [F.SoftplusLoss(), F.ContrastiveLoss(), Separation(), SimilarDistances(), BoundLoss((1, 3))]


@pytest.mark.parametrize("term", [F.PairLoss(shape="squared"), *_ON_LISTS], ids=lambda term: term.name)
def test_a_whole_weight_of_a_pair_is_that_many_copies(term):
    listed = np.array(list(pairs(y, range(8))))
    counts = np.arange(len(listed)) % 4
    copies = np.repeat(listed, counts, axis=0)
    weighted = mc.Tasks.from_pairs(X, listed[:, :2], listed[:, 2], weights=counts)
    repeated = mc.Tasks.from_pairs(X, copies[:, :2], copies[:, 2])
    first, second = (solved(F.Problem(tasks, M, term + F.Frobenius(M, F.identity))) for tasks in (weighted, repeated))
    assert first.objective == pytest.approx(second.objective, rel=2e-6)
    np.testing.assert_allclose(*(mc.solve(F.kissme(tasks)).variables["M"] for tasks in (weighted, repeated)), atol=1e-9)


@pytest.mark.parametrize(
    "term", [F.TripletLoss(shape="huber"), WorstTriplets(F.TripletLoss(), 0.5)], ids=lambda term: term.name
)
def test_a_whole_weight_of_a_triplet_is_that_many_copies(term):
    listed = np.array([(i, (i + 2) % 8, (i + step) % 8) for i in range(8) for step in (1, 3)])
    counts = np.arange(len(listed)) % 4
    both = mc.Tasks.from_triplets(X, listed, weights=counts), mc.Tasks.from_triplets(X, np.repeat(listed, counts, 0))
    first, second = (solved(F.Problem(tasks, M, term + 0.1 * F.Frobenius(M))) for tasks in both)
    assert first.objective == pytest.approx(second.objective, rel=2e-6)


def test_weights_of_one_change_nothing_and_a_frame_names_their_column():
    frame = pd.DataFrame(X, columns=["u", "v", "z"]).assign(label=y, task=TABLE.task, weight=w)
    ones = mc.Tasks.from_arrays(X, y, TABLE.task, weights=np.ones(24))
    for tasks, same in [(ones, TASKS), (mc.Tasks.from_frame(frame, "label", "task", weights="weight"), WEIGHTED)]:
        first, second = (F.Problem(one, M, F.LMNNLoss(2) + F.PairLoss()) for one in (tasks, same))
        assert first.objective({"M": METRICS}) == pytest.approx(second.objective({"M": METRICS}), rel=1e-14)


@pytest.mark.parametrize(
    ("weights", "words"),
    [(w[1:], "each row, 24 in all"), (-w, "at least 0"), (0 * w, "only zeros"), (w * np.nan, "finite")],
)
def test_bad_weights_are_refused(weights, words):
    with pytest.raises(ValueError, match=words):
        mc.Tasks.from_arrays(X, y, weights=weights)
