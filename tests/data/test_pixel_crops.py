import numpy as np

from keras_landmarks.data.pixel_crops import OUTSIDE, Jitter, LabelledImage, PixelCrops


def crops_of(labels, pixels, gain=1.0):
    jitter = Jitter(flip=True, zoom=1.5, gain=gain, gamma=1, colour=1, grey=0)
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
