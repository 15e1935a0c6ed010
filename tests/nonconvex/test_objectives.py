"""Objectives against transcriptions and scikit-learn, and gradients against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NeighborhoodComponentsAnalysis

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.data.comparisons import listed_pairs
from mtml_convex.solvers.local.batches import Batches
from mtml_convex.solvers.local.stream import FactorLearner, Stream
from mtml_convex.solvers.local.whole import Coordinates, WholeObjective
from tests.nonconvex.support import assert_gradient, random_values, small_table, small_tasks
from validation.transcriptions import nonconvex as plain

seeds = st.integers(0, 2**16)
DEEP = {"tau": 1.5, "beta": 2.0, "ridge": 0.3}
TRANSCRIBED = {
    "mtmlcs": ({"rank": 2}, {"k": 2, "push": 0.7}),
    "lmca": ({"rank": 2}, {"k": 2, "push": 0.7}),
    "cp_mtml": ({"rank": 2}, {}),
    "nca": ({"rank": 3}, {}),
    "dmml": ({"hidden": (3, 2)}, DEEP),
    "ddml": ({"hidden": (3, 2)}, DEEP),
}


@pytest.mark.parametrize("method", TRANSCRIBED)
@pytest.mark.parametrize("seed", range(3))
def test_objective_matches_its_transcription(method, seed):
    shape, weights = TRANSCRIBED[method]
    problem = getattr(F, method)(small_tasks(seed), **shape, **weights)
    values = random_values(problem, seed)
    assert problem.objective(values) == pytest.approx(getattr(plain, method)(small_table(seed), **values, **weights))
    assert problem.latex().count("{") == problem.latex().count("}")


def _mixed(metric, objective):
    return lambda tasks: F.Problem(tasks, metric, objective)


_L = F.Free("L", True, (2, 4))
_M = F.PSD("M", per_task=True)
DIFFERENTIATED = {
    "mtmlcs": lambda tasks: F.mtmlcs(tasks, 2, k=2, push=0.7),
    "lmca": lambda tasks: F.lmca(tasks, 2, k=2),
    "cp_mtml": lambda tasks: F.cp_mtml(tasks, 2),
    "cp_mtml on a sample": lambda tasks: F.cp_mtml(tasks, 2, sample=20),
    "nca": lambda tasks: F.nca(tasks, 3),
    "mcml, decay": _mixed(F.Factored(_L), [0.5, 2.0] * F.MCMLLoss() + 0.3 * F.SquaredNorm((_L,))),
    "softplus, contrastive": _mixed(F.Factored(_L), F.SoftplusLoss(1.5, 2.0) + 2 * F.ContrastiveLoss(3.0)),
    "nca over PSD": _mixed(F.PSD("M0") + _M, F.NCALoss() + 0.1 * F.Frobenius(_M)),
    "mt_scml's metric": _mixed(F.BasisMetric(F.NonNegative("W", True, 4), np.eye(4) + 1), F.TripletLoss(2, 3)),
}


@pytest.mark.parametrize("name", DIFFERENTIATED)
@pytest.mark.parametrize("smoothing", [0.0, 0.5])
def test_gradient_matches_finite_differences(name, smoothing):
    problem = DIFFERENTIATED[name](small_tasks())
    objective = WholeObjective(problem)
    for variable in problem.variables.values():
        coordinates = Coordinates(problem, [variable])
        values = random_values(problem)
        vector = coordinates.vector(values)
        state = objective(values, smoothing)
        assert state.objective == pytest.approx(problem.objective(values))

        def moved(vector, values=values, coordinates=coordinates):
            at = values | coordinates.values(vector)
            return objective(at, smoothing).smoothed if smoothing else problem.objective(at)

        assert_gradient(moved, vector, coordinates.pull_back(vector, state.gradient))


@pytest.mark.parametrize("sample", [None, 30])
def test_mini_batch_gradients_average_to_the_whole_gradient(sample):
    problem = F.cp_mtml(small_tasks().select([0]), 2, sample=sample)
    values = random_values(problem)
    batches = Batches(problem, 6, np.random.default_rng(0))
    learner = FactorLearner(batches, Stream.at(problem, values))
    mean = np.mean([learner.gradient(batch)["L0"] for _ in range(200) for batch in batches.one_pass()], axis=0)
    whole = WholeObjective(problem)(values, 0.0).gradient["L0"]
    assert np.linalg.norm(mean - whole) < 0.1 * np.linalg.norm(whole)


def test_nca_agrees_with_scikit_learn():
    table = small_table()
    problem = F.nca(mc.Tasks.from_arrays(table.X, table.y), 3)
    values = random_values(problem)
    theirs = NeighborhoodComponentsAnalysis()
    theirs.n_iter_ = 1
    loss, gradient = theirs._loss_grad_lbfgs(values["L"].ravel(), table.X, table.y[:, None] == table.y, -1.0)
    assert problem.objective(values) == pytest.approx(loss, rel=1e-12)
    assert WholeObjective(problem)(values, 0.0).gradient["L"].ravel() == pytest.approx(gradient, rel=1e-9)


@given(seeds, st.floats(0, 2), st.floats(0.01, 1))
def test_tmtl_and_kissme_match_their_transcriptions(seed, mu, ridge):
    table = small_table(seed)
    table = replace(table, task=(np.arange(len(table.y)) > 8).astype(int))  # unequal, so that the pooling shows
    tasks = mc.Tasks.from_arrays(table.X, table.y, table.task)
    result = mc.solve(F.tmtl(tasks, mu, ridge))
    assert (result.status, result.lower_bound) == ("closed_form", None)
    assert np.array(list(result.metrics.values())) == pytest.approx(np.array(plain.tmtl(table, mu, ridge)), abs=1e-9)
    of_task = plain.kissme(table.X, list(plain.pairs(table.y, table.tasks()[1])), ridge)
    assert mc.solve(F.kissme(tasks, ridge)).metrics[1] == pytest.approx(of_task, abs=1e-9)


@given(seeds)
def test_class_sums_give_the_listed_pairs_when_anchors_and_candidates_overlap(seed):
    tasks = small_tasks(seed)
    whole = mc.Tasks.from_arrays(tasks.X, small_table().y)[0]
    task = F.Task.between(0, np.arange(16), np.arange(10, 24), whole.labels)
    pairs, similar = listed_pairs(task)
    expected = plain.kissme(tasks.X, [(i, j, 2 * s - 1) for (i, j), s in zip(pairs, similar, strict=True)], 0.1)
    for form in replace(tasks, members=(task,)), mc.Tasks.from_pairs(tasks.X, pairs, similar):
        assert mc.solve(F.kissme(form, 0.1)).metrics[0] == pytest.approx(expected, abs=1e-9)


def test_kissme_says_what_to_do_about_a_singular_covariance():
    table = small_table()
    with pytest.raises(ValueError, match=r"singular at ridge=0.*Raise ridge"):
        F.tmtl(mc.Tasks.from_arrays(table.X[:, [0, 1, 1]], table.y, table.task), ridge=0)


def test_a_task_of_one_class_gets_the_shared_estimate():
    table = small_table()
    with pytest.warns(mc.DataWarning, match="task 1 lacks"):
        result = mc.solve(F.tmtl(mc.Tasks.from_arrays(table.X, table.y * (table.task == 0), table.task)))
    assert result.metrics[1] == pytest.approx(result.variables["M0"])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda tasks: F.mtmlcs(tasks, rank=5), "at most the number of features, 4"),
        (lambda tasks: F.cp_mtml(tasks, rank=0), "rank must be a whole number"),
        (lambda tasks: F.tmtl(tasks, mu=-1), "mu must be"),
        (lambda tasks: F.dmml(tasks, hidden=()), "hidden must list"),
        (lambda tasks: F.dmml(tasks, shared=3), "shared must be at most"),
        (lambda tasks: F.dmml(tasks, beta=0), "beta must be"),
        (lambda tasks: F.nca(mc.Tasks.from_triplets(tasks.X, [[0, 1, 2]])), "NCA needs class labels"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build(small_tasks())
