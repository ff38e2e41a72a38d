import collections
import functools
import threading

import keras
import numpy as np
import pytest
from keras import layers

import keras_landmarks
from keras_landmarks._export.rewrites import rewritten
from keras_landmarks._export.tracing import trace
from keras_landmarks._runtimes.tflite import TFLiteRuntime
from tests.exported import op_kinds

FORMS = [
    lambda: layers.Conv3D(3, 3, padding="same", activation="relu"),
    lambda: layers.Conv3D(3, (2, 4, 1), strides=(2, 3, 2), padding="same", use_bias=False),
    lambda: layers.Conv3D(3, (1, 3, 2), strides=(3, 1, 2), activation="tanh"),
    lambda: layers.Conv3D(3, (3, 2, 3), dilation_rate=(2, 3, 1), padding="same"),
    lambda: layers.Conv3D(3, 2, dilation_rate=2),
    lambda: layers.Conv3D(4, 3, groups=2, padding="same"),
    lambda: layers.MaxPooling3D((3, 2, 2), (2, 2, 1), "same"),
    lambda: layers.AveragePooling3D((3, 2, 3), 2, "same"),
    lambda: layers.MaxPooling3D(),
    lambda: keras.Sequential([layers.UpSampling3D((2, 1, 3)), layers.Conv3D(2, 3)]),
]


class Block(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.parts = [layers.Conv3D(4, 3, padding="same"), layers.BatchNormalization()]

    def call(self, inputs):
        return keras.ops.relu(self.parts[1](self.parts[0](inputs)))


def randomized(model, rng):
    for weight in model.weights:
        weight.assign(rng.uniform(0.1 if "variance" in weight.name else -0.3, 0.3, weight.shape))
    return model


def test_3d_layers_are_exported_in_2d_form_for_any_size(rng, tmp_path):
    images = keras.Input((None, None, None, 2))
    model = randomized(keras.Model(images, [make()(images) for make in FORMS]), rng)
    keras_landmarks.export(model, tmp_path / "model.tflite")
    assert "CONV_3D" not in op_kinds(tmp_path / "model.tflite")
    runtime = TFLiteRuntime(tmp_path / "model.tflite")
    for shape in [(2, 7, 8, 9, 2), (1, 6, 10, 5, 2), (1, 8, 9, 6, 2)]:
        volumes = rng.normal(size=shape).astype("f")
        for found, wanted in zip(
            runtime({"images": volumes}).values(), model(volumes), strict=True
        ):
            np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_channels_first_gives_the_same(rng):
    volumes = rng.normal(size=(1, 2, 5, 6, 7)).astype("f")
    layer = layers.Conv3D(3, 3, strides=2, padding="same", data_format="channels_first")
    model = keras.Sequential([keras.Input(volumes.shape[1:]), layer])
    (found,) = trace(model)(images=volumes).values()
    np.testing.assert_allclose(found, model(volumes), atol=1e-5)


def test_nested_layers_are_rewritten_and_folded_and_the_model_stays_as_it_was(rng, tmp_path):
    inner = keras.Sequential([Block(), Block()])
    model = randomized(keras.Sequential([keras.Input((None, None, None, 1)), inner]), rng)
    keras_landmarks.export(model, tmp_path / "model.tflite")
    kinds = op_kinds(tmp_path / "model.tflite")
    assert kinds.count("CONV_2D") == 2
    assert not {"CONV_3D", "RELU"} & set(kinds)
    assert "convolution_op" not in vars(inner.layers[0].parts[0])


def test_other_threads_and_later_calls_see_no_rewrite():
    model = keras.Sequential([keras.Input((1,)), layers.Rescaling(2)])
    seen = []

    def look(at=model):
        seen.append(float(at(np.ones((1, 1)))[0, 0]))

    look(rewritten(model, [(layers.Rescaling, "call", lambda _, call, inputs: -call(inputs))]))
    thread = threading.Thread(target=look)
    thread.start()
    thread.join()
    look()
    assert seen == [-2, 2, 2]


Pair = collections.namedtuple("Pair", "first second")
WAYS_TO_A_LAYER = {
    "method": (lambda block: block.double, lambda way, x: way(x)),
    "closure": (lambda block: lambda x: block.inner(x), lambda way, x: way(x)),
    "partial": (lambda block: functools.partial(block.inner), lambda way, x: way(x)),
    "named tuple": (lambda block: Pair(block.inner, 1), lambda way, x: way.first(x)),
    "tuple": (lambda block: (block.inner,), lambda way, x: (way + ())[0](x)),  # noqa: RUF005
    "key": (lambda block: {block.inner: 1}, lambda way, x: next(iter(way))(x)),
}


@pytest.mark.parametrize(("make", "use"), WAYS_TO_A_LAYER.values(), ids=WAYS_TO_A_LAYER)
def test_a_layer_is_rewritten_however_its_owner_reaches_it(make, use):
    class Owner(keras.Layer):
        def __init__(self):
            super().__init__()
            self.inner = layers.Rescaling(2)
            vars(self)["way"] = make(self)

        def double(self, inputs):
            return self.inner(inputs)

        def call(self, inputs):
            return use(self.way, inputs)

    model, ones = keras.Sequential([keras.Input((1,)), Owner()]), np.ones((1, 1))
    negated = rewritten(model, [(layers.Rescaling, "call", lambda _, call, x: -call(x))])
    assert [float(each(ones)[0, 0]) for each in (negated, model)] == [-2, 2]
