import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._export.verify.samples import read_samples
from keras_landmarks._runtimes.keras_model import KerasRuntime, metadata_of
from keras_landmarks._runtimes.metadata import SAVED_MODEL_METADATA
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks.models import SlidingWindow, to_fully_convolutional
from tests.phantom_run import run_cli

BYTES, UNIT, STORED = {"input_range": [0, 255]}, {"input_range": [0, 1]}, {"stored_values": True}
GREYS = np.array([[0, 51], [204, 255]], np.uint8)


def starting_with(step, shape=(None, None, 3), dtype="float32"):
    images = keras.Input(shape, dtype=dtype)
    return keras.Model(images, step(images))


@pytest.mark.parametrize(
    ("step", "units"),
    [
        (layers.Rescaling(1 / 255), BYTES),
        (lambda x: x / 127.5 - 1, BYTES),
        (layers.Lambda(lambda x: x / 256), BYTES),
        (lambda x: layers.Rescaling(1 / 255)(keras.Sequential([layers.RandomFlip()])(x)), BYTES),
        (layers.Normalization(mean=[0.485, 0.456, 0.406], variance=[0.05] * 3), UNIT),
        (layers.Normalization(mean=900, variance=40_000, axis=None), STORED),
        (layers.Rescaling(1 / 4095), STORED),
        (lambda x: x - 110, STORED),
        (lambda x: layers.Rescaling(1 / 255)(layers.Conv2D(3, 1)(x)), {}),
        (lambda x: x + layers.Rescaling(1 / 255)(x), {}),
        (layers.Activation("tanh"), {}),
    ],
)
def test_a_model_that_scales_first_shows_its_units(step, units):
    assert metadata_of(starting_with(step)) == units


@pytest.mark.parametrize("convert", [to_fully_convolutional, SlidingWindow])
def test_a_dense_model_keeps_its_range(convert, tmp_path):
    stack = [layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(2)]
    classifier = keras.Sequential([keras.Input((3, 3, 1)), *stack])
    assert metadata_of(convert(classifier))["input_range"] == [0, 255]
    options = {"sliding_window": convert is SlidingWindow, "input_range": "-1,1"}
    keras_landmarks.densify(classifier, tmp_path / "dense.keras", **options)
    assert metadata_of(keras_landmarks.load(tmp_path / "dense.keras"))["input_range"] == [-1, 1]


def test_a_range_stated_once_reaches_the_bytes_signature(tmp_path):
    starting_with(layers.Activation("tanh"), (None, None, 1)).save(tmp_path / "model.keras")
    Image.fromarray(GREYS).save(tmp_path / "a.png")
    export = ["export", tmp_path / "model.keras", "--format", "saved_model", "--output"]
    assert run_cli(*export, tmp_path / "bees.v2", "--input-range", "-1,1").exit_code == 0
    predictor = open_predictor(tmp_path / "bees.v2")[1]
    assert predictor.metadata == {"input_range": [-1, 1]}
    files = tf.constant([(tmp_path / "a.png").read_bytes()])
    (found,) = predictor.signatures["serving_bytes"](images_bytes=files).values()
    np.testing.assert_allclose(found[0, ..., 0], np.tanh(GREYS / 127.5 - 1), atol=1e-6)

    assert "--input-range" in run_cli(*export, tmp_path / "unknown").stderr
    predictor = open_predictor(tmp_path / "unknown")[1]
    assert (list(predictor.signatures), predictor.metadata) == (["serving_default"], {})

    # As the first release wrote it.
    (tmp_path / "unknown" / SAVED_MODEL_METADATA).write_text(json.dumps({"format": 1}))
    with pytest.warns(UserWarning, match="such as 0 to 255"):
        keras_landmarks.predict(tmp_path / "unknown", tmp_path / "a.png", tmp_path / "results")
    assert "such as 0 to 255" in (tmp_path / "results" / "report.html").read_text()
    labels = np.asarray(Image.open(tmp_path / "results" / "a_labels.png"))
    np.testing.assert_array_equal(labels > 0, GREYS > 0)


def for_ranges(data, **metadata):
    runtime = KerasRuntime(starting_with(layers.Identity(), (None, None, 1)))
    runtime.metadata = metadata
    return read_samples(runtime, data, {}).for_ranges[0]()["images"][0, ..., 0]


def test_calibration_gets_the_stated_range_or_nothing(tmp_path):
    Image.fromarray(GREYS).save(tmp_path / "a.png")
    for data in [tmp_path, GREYS]:
        np.testing.assert_allclose(for_ranges(data, **UNIT), GREYS / 255, atol=1e-6)
        with pytest.raises(InputError, match="--input-range"):
            for_ranges(data)
    with pytest.raises(InputError, match="from 0 to 255, but the model expects 0 to 1"):
        for_ranges(GREYS * 1.0, **UNIT)
    with pytest.raises(InputError, match="from 0 to 1, but the model expects 0 to 255"):
        for_ranges(GREYS / 255, **BYTES)


def test_a_model_of_whole_numbers_takes_no_range(tmp_path):
    model = starting_with(layers.Flatten(), (3, 3, 1), "uint8")
    for write, name in [(keras_landmarks.export, "a"), (keras_landmarks.densify, "a.keras")]:
        with pytest.raises(InputError, match="--input-range is for"):
            write(model, tmp_path / name, input_range=(0, 1))
