import numpy as np
import pytest
from keras import layers

from keras_landmarks.layers import PatchExtract
from keras_landmarks.models import SlidingWindow
from tests.backends import to_numpy
from tests.layer_check import assert_same, every_runtime
from tests.patch_reference import classifier, patch_by_patch, stored_metadata


def test_a_same_convolution_is_padded_in_each_patch():
    convolution = layers.Conv2D(1, (1, 3), padding="same", use_bias=False)
    model = classifier((1, 3, 1), convolution, layers.Flatten(), layers.Dense(1, use_bias=False))
    model.set_weights([np.ones((1, 3, 1, 1)), np.ones((3, 1))])
    sliding = SlidingWindow(model, padding="valid")
    np.testing.assert_array_equal(
        to_numpy(sliding(np.ones((1, 1, 7, 1)))), np.full((1, 1, 5, 1), 7)
    )
    assert any(isinstance(layer, PatchExtract) for layer in sliding._flatten_layers())
    with pytest.raises(ValueError, match="smaller than the patch"):
        sliding(np.ones((1, 1, 2, 1)))


def test_the_classifier_never_sees_more_than_a_batch():
    seen = []
    spy = layers.Lambda(lambda x: (seen.append(x.shape[0]), x)[1], output_shape=(3, 3, 1))
    SlidingWindow(classifier((3, 3, 1), spy, layers.Flatten()), batch_size=10)(
        np.ones((2, 9, 8, 1))
    )
    assert 0 < max(filter(None, seen)) <= 10


@pytest.mark.parametrize(
    ("size", "padding", "dtype"), [((4, 5), "same", "uint8"), ((3, 2, 4), "valid", "float32")]
)
def test_every_runtime_equals_patch_by_patch(size, padding, dtype, rng, tmp_path):
    convolution = layers.Conv2D if len(size) == 2 else layers.Conv3D
    model = classifier(
        (*size, 2), layers.Rescaling(0.01), convolution(3, 3, padding="same"),
        layers.BatchNormalization(), layers.Dropout(0.5),
        layers.Flatten(), layers.Dense(3, "softmax"), dtype=dtype,
    )  # fmt: skip
    runtimes = every_runtime(SlidingWindow(model, padding=padding, batch_size=12), tmp_path)
    for batch, *lengths in [(2, 7, 9, 5), (1, 3, 4, 8)]:
        images = rng.integers(256, size=(batch, *lengths[: len(size)], 2)).astype(dtype)
        expected = patch_by_patch(model, images, padding)
        for name, runtime in runtimes.items():
            assert_same(runtime({"images": images}), expected, where=name)
    for metadata in stored_metadata(runtimes, tmp_path):
        assert (metadata["padding"], metadata["patch_size"]) == (padding, list(size))
