import numpy as np
import pytest

from keras_landmarks.data.masked_crops import OUTSIDE, Jitter, LabelledImage
from keras_landmarks.data.pixel_crops import PixelCrops


def crops_of(labels, pixels, gain=1.0, empty=0.0):
    jitter = Jitter(flip=True, zoom=1.5, gain=gain, gamma=1, colour=1, grey=0, empty=empty)
    examples = [LabelledImage(lambda: pixels[..., None], lambda: labels)]
    return PixelCrops(
        examples, patch_size=31, stride=4, intensity_range=(0, 255), jitter=jitter, seed=0
    )


def test_each_label_is_that_of_its_patchs_centre_through_flips_and_zooms(rng):
    labels = rng.integers(200, size=(50, 90), dtype="uint8")
    dataset = crops_of(labels, labels + 1).dataset(40, "uint8")
    images, found = next(dataset.as_numpy_iterator())
    assert (found == OUTSIDE).any() and (found != OUTSIDE).any()
    np.testing.assert_array_equal(images[:, 15:-15:4, 15:-15:4, 2].astype(int) - 1, found)


def test_a_tiny_object_is_seen_often(rng):
    labels = np.zeros((600, 600), "uint8")
    labels[400, 100] = 2
    crops = crops_of(labels, labels)
    assert np.mean([(crops.crop(rng)[1] == 2).any() for _ in range(100)]) > 0.4


def test_batches_differ_and_repeat_with_the_seed(rng):
    labels = rng.integers(2, size=(50, 90), dtype="uint8")
    first, again = (
        [images for images, _ in crops_of(labels, labels * 99, 2).dataset(2, "uint8").take(2)]
        for _ in range(2)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(*first)
    (resumed,) = crops_of(labels, labels * 99, 2).dataset(2, "uint8", first_batch=1).take(1)
    np.testing.assert_array_equal(resumed[0], first[1])


def test_empty_scenes_and_bars_hold_nothing(rng):
    labels = np.kron(np.eye(2, dtype="uint8"), np.ones((6, 6), "uint8"))
    labels = np.tile(labels, (20, 20))
    crops = crops_of(labels, 77 + labels, empty=1 / 3)
    images, found = map(np.array, zip(*(crops.crop(rng) for _ in range(90)), strict=True))
    assert (images[:, 15:-15:4, 15:-15:4][found == 1] == 78).all()
    objects = (found == 1).sum(axis=(1, 2))
    assert 15 < (objects == 0).sum() < 45


def test_the_corners_of_empty_frames_are_seen_however_large_the_images(rng):
    labels = np.zeros((2000, 2000), "uint8")
    crops = crops_of(labels, labels + 77, empty=1 / 3)
    images, found = map(np.array, zip(*(crops.crop(rng) for _ in range(200)), strict=True))
    lit = images.any(axis=-1)
    in_corner = lit[:, 15, 15] & ~lit[:, 13].any(axis=-1) & ~lit[:, :, 13].any(axis=-1)
    assert in_corner.sum() > 4 and (found[in_corner, 0, 0] == 0).all()


@pytest.mark.parametrize("inside", [0, 255])
def test_the_inside_of_a_large_plain_object_is_not_taught_as_empty(inside, rng):
    labels = np.pad(np.ones((120, 120), "uint8"), 100)
    crops = crops_of(labels, np.uint8([128, inside])[labels], empty=0.3)
    scenes = [crops.empty_patches.scene(31, rng) for _ in range(300)]
    flat = {float(x[0, 0, 0]) for x in scenes if x is not None and not np.ptp(x)}
    assert 1 - inside / 255 in flat and inside / 255 not in flat


def test_every_crop_among_scribbles_holds_a_stroke(rng):
    labels = np.full((600, 600), OUTSIDE, "int16")
    labels[100, 100:110], labels[400:405, 500] = 0, 1
    crops = crops_of(labels, np.zeros_like(labels, "uint8"))
    highest = [crops.crop(rng)[1].max() for _ in range(40)]
    assert set(highest) == {0, 1}
