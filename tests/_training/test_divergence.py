import numpy as np
import pytest

from keras_landmarks._training.divergence import LossWatch


@pytest.mark.parametrize(
    ("losses", "diverged"),
    [
        (np.geomspace(7, 1e12, 500), True),
        ([7, 6, 1e12, 5], True),
        ([0.7, *[300] * 10], True),
        ([1e12, 1e12], True),
        ([np.nan], True),
        ([7, np.inf], True),
        ([7, 6, 2000, 5, 4], False),
        ([1e-4, 0.5, 12, 3], False),
    ],
)
def test_a_runaway_loss_is_told_from_a_bad_batch(losses, diverged):
    watch = LossWatch(losses[0])
    assert any(map(watch.has_diverged, losses)) == diverged
