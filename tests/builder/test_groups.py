"""Several rows of one subject."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_the_targets_are_the_nearest_class_mates_of_other_subjects(seed):
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(8), 3)
    X = rng.normal(size=(8, 3))[subject] + 0.1 * rng.normal(size=(24, 3))
    y = subject % 2
    targets = F.mt_lmnn(mc.Tasks.from_arrays(X, y, groups=[f"s{one}" for one in subject]), k=2).neighbours[0]
    expected = {
        (i, j)
        for i in range(24)
        for j in sorted(
            np.flatnonzero((y == y[i]) & (subject != subject[i])), key=lambda j: np.sum((X[i] - X[j]) ** 2)
        )[:2]
    }
    assert set(map(tuple, targets.tolist())) == expected


def test_a_group_column_is_no_feature_and_is_saved(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2, 3, 4], "y": [0, 0, 1, 1], "who": ["b", "a", "b", "c"]})
    mc.save(mc.Tasks.from_frame(frame, "y", groups="who"), tmp_path / "tasks.mtml")
    tasks = mc.load(tmp_path / "tasks.mtml")
    assert (tasks.feature_names, tasks.groups.tolist()) == (("a",), [1, 0, 1, 2])


@pytest.mark.parametrize(("groups", "message"), [([0, 1], "one entry per row"), ([0, None, 1], "missing at 1")])
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=f"groups must.*{message}"):
        mc.Tasks.from_arrays(np.eye(3), [0, 0, 1], groups=groups)
