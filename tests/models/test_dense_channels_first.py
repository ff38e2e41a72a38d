"""Dense models are channels-last, whatever the global `image_data_format` is."""

from pathlib import Path

import keras
from keras import layers

from keras_landmarks._internals import all_layers
from keras_landmarks.models import SlidingWindow, to_fully_convolutional
from keras_landmarks.models._patch_network import patch_network
from tests.layer_check import assert_same, channels_first
from tests.patch_reference import (
    classifier,
    patch_by_patch,
)


def test_a_saved_scale_for_each_channel_stays_on_the_channels(rng, tmp_path):
    model = classifier((2, 2, 3), layers.Rescaling([1, 2, 3]), layers.Flatten())
    images = rng.random((1, 2, 2, 3), "float32")
    expected = patch_by_patch(model, images)
    for each in (to_fully_convolutional(model), SlidingWindow(model)):
        # As Keras's own layer holds it, and so as older files do.
        (rescaling,) = (x for x in all_layers(each) if isinstance(x, layers.Rescaling))
        rescaling.scale = [1, 2, 3]
        each.save(tmp_path / "model.keras")
        with channels_first():
            assert_same(keras.saving.load_model(tmp_path / "model.keras")(images), expected)


def test_the_pixel_tasks_network_ignores_a_global_channels_first(rng):
    def dense():
        ranges = [(0, 100), (10, 200), (0, 255)]
        network = patch_network(2, patch_size=23, width=4, intensity_range=ranges, dtype="uint8")
        return to_fully_convolutional(network, patch_size=23)

    images, usual = rng.integers(256, size=(1, 3, 4, 3), dtype="uint8"), dense()
    expected = usual(images)
    with channels_first():
        twin = dense()
        twin.set_weights(usual.get_weights())
        assert_same(twin(images), expected)


def test_the_zoos_model_ignores_a_global_channels_first(rng):
    path = Path(__file__).parents[2] / "models" / "nuclei" / "model.keras"
    model = keras.saving.load_model(path)
    images = rng.integers(256, size=(1, 9, 8, model.input.shape[-1])).astype(model.input.dtype)
    expected = model.predict_on_batch(images)
    with channels_first():
        assert_same(keras.saving.load_model(path).predict_on_batch(images), expected, 0)
