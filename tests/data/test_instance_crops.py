import numpy as np

from keras_landmarks.data.instance_crops import InstanceCrops
from keras_landmarks.data.masked_crops import Jitter, LabelledImage


def crops_of(labels, pixels, side, **changes):
    plain = {"flip": True, "zoom": 1, "gain": 1, "gamma": 1, "colour": 1, "grey": 0, "empty": 0}
    examples = [LabelledImage(lambda: pixels[..., None], lambda: labels)]
    jitter = Jitter(**plain | changes)
    return InstanceCrops(examples, side=side, intensity_range=(0, 255), jitter=jitter, seed=0)


def test_labels_stay_on_their_pixels_through_turns_and_zooms(rng):
    labels = np.kron(rng.integers(2, size=(7, 9)) * 70_000, np.ones((9, 9), "int32"))
    crops = crops_of(labels, (200 * (labels > 0)).astype("uint8"), 48, zoom=2)
    for _ in range(40):
        pixels, found = crops.crop(rng)
        assert set(np.unique(found)) <= {0, 70_000}
        # The nearest pixel has at least a quarter of the weight.
        assert (pixels[found > 0] >= 50).all() and (pixels[found == 0] <= 150).all()


def test_a_crop_that_is_not_zoomed_is_a_part_of_the_image(rng):
    labels = np.arange(1, 40 * 50 + 1, dtype="int32").reshape(40, 50)
    labels[7] = -1
    crops = crops_of(labels, (labels % 251).astype("uint8"), 33, flip=False)
    for _ in range(20):
        pixels, found = crops.crop(rng)
        top, left = divmod(int(found.max()) - 1, 50)
        np.testing.assert_array_equal(found, labels[top - 32 : top + 1, left - 32 : left + 1])
        np.testing.assert_array_equal(pixels[..., 0], found % 251)


def test_beyond_a_small_image_is_black_background(rng):
    crops = crops_of(np.ones((10, 12), "int32"), np.full((10, 12), 9, "uint8"), 32, flip=False)
    pixels, found = crops.crop(rng)
    assert found.sum() == 120 and np.array_equal(pixels[..., 0], 9 * found)
