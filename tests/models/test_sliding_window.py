import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_landmarks.layers import PatchExtract
from keras_landmarks.models import SlidingWindow, to_fully_convolutional
from tests.backends import compiled, gradients, to_numpy
from tests.layer_check import assert_same, every_runtime
from tests.model_check import check_model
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


def small_classifier():
    stack = [layers.Conv2D(3, 2, activation="tanh"), layers.Flatten(), layers.Dense(2, "softmax")]
    return classifier((3, 4, 2), *stack)


def test_is_exact_under_xla(rng):
    model, images = small_classifier(), rng.random((2, 7, 5, 2), "float32")
    assert_same(compiled(SlidingWindow(model, batch_size=6))(images), patch_by_patch(model, images))


def test_has_the_dense_models_gradients(rng):
    model, images = small_classifier(), rng.random((2, 7, 5, 2), "float32")
    sliding, dense = (
        gradients(lambda x, each=each: ops.sum(each(x) ** 2), images, weights=each.weights)
        for each in (SlidingWindow(model, batch_size=6), to_fully_convolutional(model))
    )
    for found, expected in zip(sliding, dense, strict=True):
        np.testing.assert_allclose(found.ravel(), expected.ravel(), atol=1e-4)


def test_a_clone_has_its_own_classifier():
    sliding = SlidingWindow(small_classifier(), batch_size=6)
    clone = keras.models.clone_model(sliding)
    assert not {id(x) for x in clone.weights} & {id(x) for x in sliding.weights}
    assert clone.batch_size == 6


def test_model_check(rng, tmp_path):
    model = small_classifier()
    check_model(
        lambda: SlidingWindow(model, padding="valid", input_range="0,1", batch_size=6),
        rng.random((2, 7, 6, 2), "float32"),
        rng.integers(2, size=(2, 5, 3)),
        tmp_path,
        loss="sparse_categorical_crossentropy",
    )
