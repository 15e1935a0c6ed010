import numpy as np
import pytest

from mtml_convex.datasets import digit_tasks, stripe_tasks


def test_digit_tasks_have_their_own_digits_and_share_no_image():
    train, test = digit_tasks(4, classes=3, per_class=5, n_features=8)
    assert train.names == test.names
    assert train.X.shape == (60, 8)
    np.testing.assert_allclose(np.cov(train.X.T), np.eye(8), atol=1e-9)
    for task in train:
        assert task.name[2:] == "".join(map(str, task.labels.classes))
        assert test[task.name].labels.classes == task.labels.classes
    both = np.vstack([train.X, test.X])
    assert len(np.unique(both, axis=0)) == len(both)


@pytest.mark.parametrize("make", [digit_tasks, stripe_tasks])
def test_the_seed_decides(make):
    first, again, other = (make(random_state=seed)[0].X for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_more_images_than_there_are():
    with pytest.raises(ValueError, match="per_class must be at most"):
        digit_tasks(per_class=200)
