"""Neighbours, ties and the sets of comparisons, against plain enumeration."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.numerics import arrays
from tests.support import base_data
from validation.transcriptions import losses

seeds = st.integers(0, 2**32 - 1)


def integer_data(seed):
    """Full of ties and duplicates."""
    rng = np.random.default_rng(seed)
    return rng.integers(0, 3, (15, 2)).astype(float), rng.permutation(np.arange(15) % 3)


def loss_of(loss, tasks):
    M = F.PSD("M", per_task=True)
    return F.Problem(tasks, M, loss.named("loss")).terms["loss"]


@given(seeds, st.integers(1, 4), st.sampled_from([(1, 0), (0.1, 0), (3, 100)]))
def test_ties_go_to_the_lower_row_in_any_units(seed, k, units):
    X, y = integer_data(seed)
    problem = F.lmnn(mc.Tasks.from_arrays(units[0] * X + units[1], y), k=k)
    expected = {(i, j) for i in range(15) for j in losses.nearest(X, i, np.flatnonzero(y == y[i]), k)}
    assert set(map(tuple, problem.neighbours[0].tolist())) == expected


def test_a_short_class_gives_the_neighbours_it_has():
    tasks = mc.Tasks.from_arrays(np.arange(7.0)[:, None] ** 2, list("aaaabbc"))
    with pytest.warns(mc.DataWarning, match="class 'b' of task 0, class 'c'"):
        anchors = F.lmnn(tasks, k=3).neighbours[0][:, 0]
    assert np.bincount(anchors, minlength=7).tolist() == [3, 3, 3, 3, 1, 1, 0]


def test_neighbours_can_be_chosen_under_a_metric_or_given():
    X, y, task = base_data()
    tasks = mc.Tasks.from_arrays(X, y, task)
    stretch = np.array([5, 1, 1, 0.1, 0.1])
    chosen = F.mt_lmnn(mc.Tasks.from_arrays(X * stretch, y, task)).neighbours
    assert not np.array_equal(chosen[0], F.mt_lmnn(tasks).neighbours[0])
    for problem in (F.mt_lmnn(tasks, neighbour_metric=np.diag(stretch**2)), F.mt_lmnn(tasks, neighbours=chosen)):
        np.testing.assert_equal(problem.neighbours, chosen)


@pytest.mark.parametrize("pair", [[0, 0], [0, 1], [0, 58]], ids=["itself", "other task", "other class"])
def test_a_wrong_neighbour_is_refused(pair):
    with pytest.raises(ValueError, match="another labelled row of its class"):
        F.mt_lmnn(mc.Tasks.from_arrays(*base_data()), neighbours={0: [pair]})


@given(seeds)
def test_the_triplets_are_each_target_with_every_impostor(seed):
    X, y = integer_data(seed)
    tasks = mc.Tasks.from_arrays(X, y)
    comparisons = loss_of(F.LMNNLoss(k=2), tasks).comparisons(tasks, 0)
    expected = sorted(losses.triplets(X, y, range(15), 2, impostors=15))
    assert sorted(map(tuple, comparisons.listed().triples.tolist())) == expected
    assert comparisons.count == len(expected)


@pytest.mark.parametrize("loss", [F.LMNNLoss(2), F.TripletLoss(2, 3), F.PairLoss(), F.PairLoss(0.3, "euclidean")])
def test_look_up_finds_the_comparisons_of_a_set_and_no_others(loss):
    tasks = mc.Tasks.from_arrays(*integer_data(0))
    comparisons = loss_of(loss, tasks).comparisons(tasks, 0)
    listed = comparisons.listed()
    every = np.array(list(product(range(15), repeat=3)))
    looked_up = comparisons.look_up(every)
    offsets = looked_up.offsets
    counts = looked_up.masses
    order = np.lexsort(listed.triples.T[::-1])
    np.testing.assert_array_equal(every[counts > 0], listed.triples[order])
    np.testing.assert_allclose(offsets[counts > 0], listed.offsets[order], atol=1e-12)


@pytest.mark.parametrize("builder", [F.lmnn, F.tml, F.mtmcml])
def test_the_block_size_changes_nothing(builder, monkeypatch):
    tasks = mc.Tasks.from_arrays(*base_data())
    values = {"M": [np.eye(5) / 4, np.ones((5, 5))]}
    whole = builder(tasks).objective(values)
    monkeypatch.setattr(arrays, "_BLOCK_ENTRIES", 70)
    assert builder(tasks).objective(values) == pytest.approx(whole, rel=1e-12)


def test_listing_all_comparisons_gives_the_losses_of_the_labels():
    X, y = integer_data(1)
    labelled = mc.Tasks.from_arrays(X, y)
    values = {"M": np.diag([0.3, 0.8])}
    pairs = np.array(list(combinations(range(15), 2)))
    by_pairs = mc.Tasks.from_pairs(X, pairs, y[pairs[:, 0]] == y[pairs[:, 1]])
    by_triplets = mc.Tasks.from_triplets(X, list(losses.triplets(X, y, range(15), 3, impostors=15)))
    assert F.tml(by_pairs).objective(values) == pytest.approx(F.tml(labelled).objective(values))
    assert F.lmnn(by_triplets).objective(values) == pytest.approx(F.lmnn(labelled).objective(values))


def test_camera_pairs_compare_across_the_cameras_only():
    X, y, camera = base_data()
    tasks = mc.Tasks.from_camera_pairs(X, y, camera)
    M = np.eye(5) / 5
    hinges = [
        losses.hinge(0.5 - (1 if y[i] == y[j] else -1) * (1 - losses.distance(X, M, i, j)))
        for i, j in product(range(0, 60, 2), range(1, 60, 2))
    ]
    assert F.tml(tasks, margin=0.5).term_values({"M": M})["loss"] == pytest.approx(np.mean(hinges))


def test_a_sample_holds_distinct_pairs_and_repeats_with_its_seed():
    tasks = mc.Tasks.from_arrays(*base_data())
    first, again, other = (
        loss_of(F.PairLoss(sample=50, random_state=seed), tasks).comparisons(tasks, 0).triples for seed in (1, 1, 2)
    )
    assert len(np.unique(first, axis=0)) == 50
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_data_that_can_teach_nothing_are_refused():
    X, _, task = base_data()
    with pytest.raises(ValueError, match="Nothing can be learnt"):
        F.mt_lmnn(mc.Tasks.from_arrays(X, task, task))
