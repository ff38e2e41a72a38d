import copy
import json
import pickle
import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._export.saved_model.write import write_saved_model
from keras_landmarks._workflows.load import model_path
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks._workflows.zoo import zoo_folders


def test_code_in_a_model_file_is_refused(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: x + 1)])
    model.save(tmp_path / "code.keras")
    with pytest.raises(InputError, match=r"code.keras cannot be loaded: it holds code"):
        keras_landmarks.load(tmp_path / "code.keras")


def test_an_export_that_would_write_a_file_is_refused(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 1])], autograph=False)
    def serve(images):
        tf.io.write_file(str(tmp_path / "written"), "text")
        return {"probabilities": images}

    tf.saved_model.save(tf.Module(), tmp_path / "export", signatures=serve)
    with pytest.raises(InputError, match=r"export was not loaded.*WriteFile"):
        open_predictor(tmp_path / "export")


def test_a_truncated_or_missing_model_is_named(tmp_path):
    (tmp_path / "cut.keras").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"cut.keras is not a whole"):
        keras_landmarks.load(tmp_path / "cut.keras")
    with pytest.raises(InputError, match=r"mouse_skul does not exist.*mouse_skull"):
        keras_landmarks.load("mouse_skul")


def test_one_changed_bit_in_the_weights_is_refused(tmp_path):
    contents = bytearray((zoo_folders()["nuclei"] / "model.keras").read_bytes())
    contents[len(contents) * 3 // 4] ^= 1
    (tmp_path / "changed.keras").write_bytes(contents)
    with pytest.raises(InputError, match=r"changed.keras is damaged"):
        keras_landmarks.load(tmp_path / "changed.keras")


def newer_format(config):
    config["config"]["format"] = 1000


def newer_layer(config):
    layer = config["config"]["layers"][1]
    layer.update(class_name="Future", registered_name="keras_landmarks>Future")


@pytest.mark.parametrize("change", [newer_format, newer_layer])
def test_a_file_from_a_newer_version_asks_for_an_upgrade(change, tmp_path):
    with (
        zipfile.ZipFile(zoo_folders()["nuclei"] / "model.keras") as old,
        zipfile.ZipFile(tmp_path / "new.keras", "w") as new,
    ):
        change(config := json.loads(old.read("config.json")))
        for name in old.namelist():
            new.writestr(name, json.dumps(config) if name == "config.json" else old.read(name))
    with pytest.raises(InputError, match=r"new.keras cannot be loaded: [^{]*Upgrade[^{]*$"):
        keras_landmarks.load(tmp_path / "new.keras")


def convolution():
    return keras.Sequential([keras.Input((None, None, 1)), keras.layers.Conv2D(2, 3)])


def test_a_damaged_export_gives_one_message(tmp_path):
    write_saved_model(convolution(), tmp_path / "whole")
    open_predictor(tmp_path / "whole")
    names = ["saved_model.pb", "variables.index", "variables.data*", "keras_landmarks.json"]
    for index, name in enumerate(names):
        copy = shutil.copytree(tmp_path / "whole", tmp_path / f"cut{index}")
        (file,) = copy.rglob(name)
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        with pytest.raises(InputError, match=rf"cut{index} cannot be loaded: [^\n]+$"):
            open_predictor(copy)


def test_a_folder_of_versions_stands_for_the_highest(tmp_path):
    for name in ["9", "10", ".partial-x/11"]:
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "saved_model.pb").touch()
    assert model_path(tmp_path) == tmp_path / "10"


class Counting(keras.layers.Layer):
    calls = 0

    def call(self, inputs, training=False):
        Counting.calls += 1
        return inputs + 100 if training else inputs


def sequential():
    return keras.Sequential([keras.Input((None, None, 1)), Counting(), keras.layers.Conv2D(2, 3)])


def with_two_inputs():
    inputs = {name: keras.Input((None, None, 1), name=name) for name in ("pixels", "gain")}
    maps = keras.layers.Conv2D(2, 3)(Counting()(inputs["pixels"]))
    return keras.Model(inputs, {"maps": maps, "scaled": maps * inputs["gain"]})


@pytest.mark.parametrize("build", [sequential, with_two_inputs])
def test_a_warmed_model_never_runs_its_layers_in_python_again(build, rng):
    model, cases = build(), []
    for batch, height, width in [(1, 9, 7), (3, 5, 12)]:
        pixels = rng.uniform(size=(batch, height, width, 1))
        inputs = pixels if build is sequential else {"pixels": pixels, "gain": pixels[:, 2:, 2:]}
        cases.append((inputs, model(inputs)))
    own, attributes = model, set(vars(model))
    model = keras_landmarks.load(own, warm_up=True)
    assert isinstance(model, type(own)) and keras_landmarks.load(model) is own
    assert set(vars(own)) == attributes
    calls = Counting.calls
    for inputs, expected in cases:
        predicted = [model.predict(inputs, batch_size) for batch_size in (None, 2)]
        for found in (model(inputs), model.predict_on_batch(inputs), *predicted):
            keras.tree.map_structure(
                lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected
            )
    assert Counting.calls == calls


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_warmed_model_can_be_copied(copied):
    own = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Conv2D(2, 3)])
    pixels = np.ones((2, 4, 4, 1), "float32")
    again = copied(keras_landmarks.load(own, warm_up=True))
    np.testing.assert_allclose(again.predict(pixels), own(pixels), atol=1e-6)


def test_a_warmed_model_predicts_as_keras_does():
    class Negating(keras.Model):
        def predict_step(self, data):
            return -super().predict_step(data)

    inputs, ones = keras.Input((1,)), np.ones((3, 1), "float32")
    negating = keras_landmarks.load(Negating(inputs, inputs * 2), warm_up=True)
    assert negating.predict(ones, verbose=0)[0] == negating.predict_on_batch(ones)[0] == -2

    other = keras.Input((1,))
    adding = keras.Model([inputs, other], keras.ops.sum(inputs) + keras.ops.sum(other))
    adding = keras_landmarks.load(adding, warm_up=True)
    assert adding.predict([ones, ones], batch_size=2).tolist() == [4, 2]
    with pytest.raises(ValueError, match="cardinality"):
        adding.predict([ones[:2], ones])


def test_a_models_own_keys_called_task_and_input_mean_nothing(tmp_path):
    model = sequential()
    model.metadata = {"task": "counting", "input": "micrographs"}
    keras_landmarks.export(keras_landmarks.load(model, warm_up=True), tmp_path / "own.tflite")
    assert (tmp_path / "own.tflite").is_file()


def test_a_warmed_model_still_trains_and_saves(tmp_path):
    model = keras_landmarks.load(sequential(), warm_up=True)
    pixels = np.ones((2, 4, 4, 1), "float32")
    before = model(pixels)
    assert not np.allclose(model(pixels, training=True), before)
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(model(pixels))
    np.testing.assert_allclose(tape.gradient(total, model.weights[1]), [8, 8])
    model.compile("sgd", "mse")
    model.fit(pixels, np.zeros((2, 2, 2, 2)), verbose=0)
    assert not np.allclose(model(pixels), before)
    model.save(tmp_path / "warm.keras")
    again = keras.saving.load_model(tmp_path / "warm.keras", {"Counting": Counting})
    np.testing.assert_allclose(again(pixels), model(pixels), rtol=1e-5)
