import keras
import numpy as np

from keras_landmarks._export.precision import in_float32
from keras_landmarks._export.runtimes import KerasRuntime
from keras_landmarks._export.signature import metadata_of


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
