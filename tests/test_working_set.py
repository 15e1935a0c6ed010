"""The working-set rule that the solvers share, against the shapes' own values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtml_convex.formulations.numerics.shapes import HINGE, shape_named
from mtml_convex.solvers.core.working_set import Band, clearances, nearest_triples

SHAPES = [HINGE, shape_named("huber", 0.5), shape_named("squared")]


@settings(max_examples=30)
@given(st.sampled_from(SHAPES), st.floats(0, 2), st.integers(0, 999))
def test_the_reduced_loss_falls_short_by_the_gaps_of_the_misjudged_comparisons(shape, reach, seed):
    trial, answer = 2 * np.random.default_rng(seed).standard_normal((2, 50))
    partition = Band.around_breakpoints(shape, reach).partition(trial)
    assert np.array_equal(partition.is_listed, clearances(shape, trial) <= reach)
    assert not partition.misjudged(trial).any()

    # Outside the list, the reduced loss is the tangent at the trial point.
    tangents = shape.value(trial) + shape.derivative(trial) * (answer - trial)
    shortfalls = np.where(partition.is_listed, 0.0, shape.value(answer) - tangents)
    assert partition.gaps(answer) == pytest.approx(shortfalls, abs=1e-12)
    assert not partition.listing(partition.misjudged(answer)).gaps(answer).any()


def test_a_comparison_stays_listed_until_its_multiplier_has_settled():
    residuals = np.array([-2.0, -2.0, 0.0, 2.0, 2.0])
    partition = Band.around_breakpoints(HINGE, 1.0).partition(residuals, np.array([0.0, 0.1, 0.0, 0.9, 1.0]))
    assert partition.is_listed.tolist() == [False, True, True, True, False]
    assert partition.fixed_multipliers.tolist() == [0, 0, 0, 0, 1]


def test_the_nearest_triples_do_not_depend_on_the_chunks():
    triples = np.arange(60).reshape(20, 3)
    distances = np.random.default_rng(0).random(20)
    chosen = nearest_triples(zip(np.split(triples, 5), np.split(distances, 5), strict=True), 6)
    assert sorted(chosen.tolist()) == sorted(triples[np.argsort(distances)[:6]].tolist())
