import keras
import numpy as np

from keras_landmarks._export.precision import in_float32
from keras_landmarks._runtimes.keras_model import KerasRuntime, metadata_of
from keras_landmarks.layers import Letterbox, YoloPoseNMS


class Scaled(keras.Model):
    def __init__(self, factor=1.0):
        values = keras.Input((2,))
        super().__init__(values, keras.layers.Rescaling(factor)(values))

    def with_options(self, **changes):
        return Scaled(**changes)


def test_a_variant_runs_with_its_options_and_is_made_once():
    runtime = KerasRuntime(Scaled())
    tripled = runtime.with_options(factor=3.0)
    (found,) = tripled({"images": np.ones((1, 2))}).values()
    assert found.tolist() == [[3, 3]]
    assert runtime.with_options(factor=np.float32(3)) is tripled


def test_a_model_without_options_has_no_variant():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    assert KerasRuntime(model).with_options(factor=3.0) is None


def test_the_float32_copy_keeps_metadata_that_is_in_no_config():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, dtype="mixed_float16")])
    model.metadata = {"class_names": ["wall"]}
    assert metadata_of(in_float32(model)) == {"class_names": ["wall"]}


def test_layers_state_the_canvas_and_the_threshold_beside_a_models_own_metadata():
    images, raw = keras.Input((None, None, 3)), keras.Input((8, 5))
    inputs = [images, raw]
    outputs = Letterbox((24, 32))(images) | YoloPoseNMS(1, score_threshold=0.1)(raw)
    inner = keras.Model(inputs, outputs)
    wrapped = keras.Model(inputs, inner(inputs))
    wrapped.metadata = {"image_size": 640, "input_range": [0, 1]}
    expected = {"image_size": [24, 32], "score_threshold": 0.1, "input_range": [0, 1]}
    assert metadata_of(wrapped) == expected
    twice = keras.Model(images, [Letterbox(size)(images)["images"] for size in (8, 16)])
    assert "image_size" not in metadata_of(twice)
