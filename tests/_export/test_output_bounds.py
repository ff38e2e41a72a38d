import keras
import pytest
from keras import layers, ops

import keras_landmarks
from keras_landmarks._export.tracing import trace
from keras_landmarks.models import SlidingWindow, to_fully_convolutional


class OwnHead(layers.Layer):
    def call(self, features):
        return ops.softmax(features, axis=1)[..., :1]


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("probabilities", layers.Conv2D(2, 1, activation="softmax")),
        ("probabilities", lambda x: layers.MaxPooling2D()(ops.sigmoid(x))),
        ("probabilities", lambda x: layers.Average()([ops.sigmoid(x), 1 - ops.softmax(x)])),
        ("probabilities", OwnHead()),
        ("probabilities", lambda x: {"probabilities": x * 2}),
        ("output_0", layers.Conv2D(2, 1, activation="relu")),
        ("output_0", lambda x: ops.sigmoid(x) * 2.3),
        ("output_0", lambda x: ops.sigmoid(x) - 0.5),
        ("output_0", layers.Activation("silu")),
        ("output_0", lambda x: ops.argmax(ops.softmax(x), -1)),
    ],
)
def test_a_lone_output_is_named_for_what_it_holds(name, head):
    images = keras.Input((4, 4, 2))
    assert list(trace(keras.Model(images, head(images))).structured_outputs) == [name]


@pytest.mark.parametrize("convert", [to_fully_convolutional, SlidingWindow])
@pytest.mark.parametrize(("name", "activation"), [("probabilities", "softmax"), ("output_0", None)])
def test_so_is_a_dense_model_s(convert, name, activation):
    stack = [layers.MaxPooling2D(), layers.Flatten(), layers.Dense(2, activation, name="classes")]
    dense = convert(keras.Sequential([keras.Input((5, 5, 1)), *stack]))
    assert list(trace(dense).structured_outputs) == [name]


def test_heatmaps_are_not_written_as_probabilities(tmp_path):
    model = keras.Sequential([keras.Input((4, 4, 1)), layers.Rescaling(2.3)])
    done = keras_landmarks.export(model, tmp_path / "heatmaps.TFLITE")
    assert done.outputs == {"output_0": "(None, 4, 4, 1) float32"}
