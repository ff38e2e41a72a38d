import numpy as np
import pytest

from keras_landmarks.data import Augmentation, landmark_crops

WILD = Augmentation(rotation=180, scale=0.3, shear=0.1, noise=0)


@pytest.mark.parametrize("point", [(14.3, 20.6), (14.3, 20.6, 11.5)])
def test_a_spot_and_its_point_move_together(point):
    rank = len(point)
    spot = np.exp(-np.sum((np.stack(np.indices((30, 36, 24)[:rank]), -1) - point) ** 2, -1) / 4)
    dataset = landmark_crops(
        [spot[..., None]],
        [[point, [np.nan] * rank]],
        crop_size=(64, 70, 60)[:rank],
        augmentation=WILD,
    )
    crops, labels = next(dataset.as_numpy_iterator())
    assert np.isnan(labels["points"][:, 1]).all()
    assert np.ptp(labels["points"][:, 0], axis=0).min() > 1
    for crop, moved in zip(crops[..., 0], labels["points"][:, 0], strict=True):
        centroid = [np.average(axis, weights=crop) for axis in np.indices(crop.shape)]
        np.testing.assert_allclose(centroid, moved, atol=0.05)
    np.testing.assert_array_equal(next(iter(dataset))[0].shape, crops.shape)


def test_a_seed_repeats_its_batches(rng):
    data = rng.uniform(size=(3, 20, 20, 3)), rng.uniform(0, 20, (3, 2, 2))
    first, again, other = (
        next(iter(landmark_crops(*data, crop_size=(8, 8), seed=seed)))[0] for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_no_tuner_runs_for_which_the_end_of_training_would_wait():
    crops = landmark_crops([np.zeros((9, 9, 1))], [[[1, 1]]], crop_size=(8, 8))
    assert crops.options().autotune.enabled is False


def test_images_without_channels_are_named():
    with pytest.raises(ValueError, match=r"\(\*S, C\)"):
        landmark_crops([np.zeros((9, 9))], [[[1, 1]]], crop_size=(8, 8))
