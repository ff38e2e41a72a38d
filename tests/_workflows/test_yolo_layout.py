"""How `add_nms` reads a network: by its metadata, or else by values that leave no doubt."""

import json
import os
import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml

from keras_landmarks import InputError, add_nms
from keras_landmarks._export.formats import FORMATS
from keras_landmarks._yolo.metadata import read_metadata

HEIGHT, WIDTH, ANCHORS = 320, 640, 120
METADATA = {
    "task": "pose",
    "imgsz": [HEIGHT, WIDTH],
    "names": dict(enumerate("abcde")),
    "kpt_shape": [4, 2],
    "end2end": False,
    "args": {"nms": False},
}


def raw_output(keypoints, values, classes, normalized=()):
    """As a trained network answers noise, but anchor 7 sees a keypoint at (300, 250)."""
    rng, sides = np.random.default_rng(0), np.array([[WIDTH], [HEIGHT]])
    centres = rng.uniform(size=(2, ANCHORS)) * sides
    centres[:, 7] = 310, 240
    boxes = np.vstack([centres, np.full((2, ANCHORS), 40)])
    points = np.zeros((keypoints, 3, ANCHORS))
    points[:, :2] = centres + rng.normal(0, 10, (keypoints, 2, ANCHORS))
    points[:, 2] = rng.uniform(size=(keypoints, ANCHORS))
    points[0, :2, 7] = 300, 250
    scores = rng.uniform(0, 0.01, (classes, ANCHORS))
    scores[-1, 7] = 0.9
    boxes /= np.vstack([sides, sides]) if "boxes" in normalized else 1
    points[:, :2] /= sides if "keypoints" in normalized else 1
    return np.vstack([boxes, scores, *points[:, :values]]).astype("float32")


def network(raw, size=(HEIGHT, WIDTH)):
    images = keras.Input((*size, 3))
    dense = keras.layers.Dense(raw.size)
    outputs = keras.layers.Reshape(raw.shape)(dense(keras.layers.GlobalAveragePooling2D()(images)))
    dense.set_weights([np.zeros((3, raw.size)), raw.ravel()])
    return keras.Model(images, outputs)


def assert_finds_it(found, label):
    assert (found["num_detections"][0], found["classes"][0, 0]) == (1, label)
    np.testing.assert_allclose(found["boxes"][0, 0], [290, 220, 330, 260], atol=1e-3)
    np.testing.assert_allclose(found["keypoints"][0, 0, 0, :2], [300, 250], atol=1e-3)


@pytest.mark.parametrize(
    ("keypoints", "normalized", "options"),
    [
        (17, ["boxes"], {}),
        (4, ["boxes"], {"num_keypoints": 4, "coordinates": "normalized"}),
        (4, ["boxes", "keypoints"], {"num_keypoints": 4}),
        (17, ["keypoints"], {}),
    ],
)
def test_boxes_and_keypoints_each_have_their_unit(keypoints, normalized, options):
    detector = add_nms(network(raw_output(keypoints, 3, 1, normalized)), **options)
    assert_finds_it(detector(np.zeros((1, HEIGHT, WIDTH, 3))), 0)


def test_keypoints_of_no_clear_unit_are_asked_about():
    raw = raw_output(17, 3, 1)
    raw[5:] /= 1e4
    with pytest.raises(InputError, match="--keypoint-coordinates pixels"):
        add_nms(network(raw))
    assert add_nms(network(raw), keypoint_coordinates="pixels").output["keypoints"].shape[2] == 17


@pytest.mark.parametrize("normalized", [[], ["boxes", "keypoints"]])
@pytest.mark.parametrize(
    ("layout", "options", "settles"),
    [
        ((4, 2, 5), {"num_keypoints": 4}, "--num-classes 5 --no-objectness --keypoint-values 2"),
        ((17, 2, 18), {"num_keypoints": 17}, "--num-classes 18"),
        ((16, 3, 4), {}, "--num-keypoints"),
    ],
)
def test_classes_are_never_taken_for_keypoints(layout, options, settles, normalized):
    raw = raw_output(*layout, normalized)
    # int8 rounds the scores of noise to zero.
    for scores in (raw[4 : 4 + layout[2]].copy(), 0):
        raw[4 : 4 + layout[2]] = scores
        with pytest.raises(InputError, match=settles):
            add_nms(network(raw), **options)


def test_values_that_show_nothing_settle_nothing():
    given = keras.Input((17, ANCHORS))
    uniform = np.random.default_rng(0).uniform(size=(17, ANCHORS))
    for model in network(uniform), keras.Model(given, keras.layers.Identity()(given)):
        with pytest.raises(InputError, match=r"(?s)--num-classes 1 .*--num-classes 5"):
            add_nms(model, num_keypoints=4)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A folder like Ultralytics', without metadata: 5 classes and 4 x 2 keypoints."""
    folder = tmp_path_factory.mktemp("ultralytics") / "best_saved_model"
    network(raw_output(4, 2, 5, ["boxes"]), (None, None)).export(folder, verbose=False)
    content = tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()
    (folder / "best.tflite").write_bytes(content)
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "study [2024]" / os.fsdecode(b"Sch\xe4del"))


def with_entry(path, name, text):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(name, text)
    return path


def test_a_saved_models_metadata_decides_and_travels_on(folder):
    kpt_names = {"kpt_names": {0: list("wxyz")}}
    (folder / "metadata.yaml").write_text(yaml.safe_dump(METADATA | kpt_names))
    output = folder.parent / os.fsdecode(b"f\xfcr.tflite")
    add_nms(folder, output, letterbox=True)
    run = FORMATS["tflite"].open(output)
    assert_finds_it(run({"images": np.zeros((1, HEIGHT, WIDTH, 3), "uint8")}), 4)
    assert run.metadata == {
        "image_size": [HEIGHT, WIDTH],
        "score_threshold": 0.25,
        "class_names": list("abcde"),
        "keypoint_names": list("wxyz"),
    }
    assert b"study [2024]" not in output.read_bytes()


@pytest.mark.parametrize(
    ("kpt_names", "expected"),
    [([*"wxyz"], [*"wxyz"]), ({"a": [*"wxyz"], "b": [*"wxyz"]}, [*"wxyz"]), ({0: [*"0123"]}, None)],
)
def test_keypoint_names_as_a_data_set_may_give_them(tmp_path, kpt_names, expected):
    (tmp_path / "metadata.yaml").write_text(yaml.safe_dump(METADATA | {"kpt_names": kpt_names}))
    assert read_metadata(tmp_path).labels.get("keypoint_names") == expected


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        ("metadata.json", json.dumps(METADATA)),
        ("temp_meta.txt", str(METADATA)),
        ("metadata.json", json.dumps({"kpt_shape": [4, 2], "imgsz": [HEIGHT, WIDTH]})),
    ],
    ids=["json", "python", "no names"],
)
def test_a_tflite_files_metadata_decides(folder, entry, text):
    decoder = add_nms(with_entry(folder / "best.tflite", entry, text))
    assert_finds_it(decoder(raw_output(4, 2, 5, ["boxes"])[None]), 4)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"end2end": True}, {}, "already returns decoded"),
        ({"args": {"nms": True}}, {}, "already returns decoded"),
        ({"task": "detect"}, {}, "is a detect model"),
        ({}, {"num_classes": 1}, "--num-classes 1 contradicts the metadata"),
        ({"kpt_shape": [4, 3]}, {}, "does not fit its metadata"),
        ({"kpt_shape": [4, 7]}, {}, "metadata.yaml is damaged .kpt_shape"),
        ("names: [", {}, "metadata.yaml is damaged"),
    ],
)
def test_what_the_metadata_rules_out(folder, change, options, message):
    text = change if isinstance(change, str) else yaml.safe_dump(METADATA | change)
    (folder / "metadata.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        add_nms(folder / "best.tflite", **options)
