"""What is particular to ONNX. The shared checks run every layer and model in it."""

import json
import sys

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from onnx import helper, numpy_helper

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._export.formats import FORMATS
from keras_landmarks.layers import BatchKeypointNMS, VoteAggregation2D
from tests._workflows.test_add_nms import SIZE, WHITE, assert_finds_the_object, raw_output
from tests.layer_check import assert_same
from tests.tiny_runs import FIRST_RELEASE

ULTRALYTICS = {
    "task": "pose",
    "kpt_shape": "[4, 2]",
    "names": "{0: 'a', 1: 'b', 2: 'c', 3: 'd', 4: 'e'}",
    "imgsz": f"[{SIZE}, {SIZE}]",
    "args": "{'batch': 1, 'nms': False}",
    "description": "Ultralytics YOLO11n-pose model",
}


def exported(model, folder):
    return FORMATS["onnx"].open(keras_landmarks.export(model, folder / "model.onnx").path)


def test_the_file_is_standard_and_describes_itself(tmp_path):
    run = FIRST_RELEASE / "pixels" / "run"
    predictor = exported(run, tmp_path)
    file = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(file, full_check=True)
    assert [(x.domain, x.version) for x in file.opset_import] == [("", 18)]
    assert predictor.inputs == {"images": ((None, None, None, 3), np.uint8)}
    assert predictor.outputs == {"probabilities": ((None, None, None, 2), np.float32)}
    stored = json.loads({x.key: x.value for x in file.metadata_props}["keras_landmarks"])
    assert stored == {"format": 1, **keras_landmarks.load(run).metadata}


def test_many_votes_for_one_cell_are_all_summed(tmp_path):
    inputs = {name: keras.Input((None, None, 1 + i), name=name) for i, name in enumerate("po")}
    predictor = exported(keras.Model(inputs, VoteAggregation2D()(*inputs.values())), tmp_path)
    offsets = 3 - np.moveaxis(np.indices((800, 800)), 0, -1)[None]
    for _ in range(10):  # Threads that race for the cell would lose votes only in some runs.
        (heatmaps,) = predictor({"p": np.ones((1, 800, 800, 1)), "o": offsets}).values()
        assert heatmaps[0, 3, 3, 0] == heatmaps.sum() == 800**2
    assert b"ScatterND" not in (tmp_path / "model.onnx").read_bytes()


def test_whole_numbers_round_down_and_resizing_keeps_every_row(rng, tmp_path):
    images = keras.Input((47, 49, 1))
    whole = keras.ops.cast(images * 50 - 25, "int32")
    outputs = {"quotient": whole // 4, "rest": whole % -3}
    for method in ("nearest", "bilinear"):
        outputs[method] = keras.layers.Resizing(3, 64, interpolation=method)(images)
    model, pixels = keras.Model(images, outputs), rng.random((1, 47, 49, 1), "float32")
    assert_same(exported(model, tmp_path)({"images": pixels}), model(pixels))


def test_an_input_that_is_named_like_an_output_gets_an_ending(tmp_path):
    shapes = {"boxes": (9, 4), "scores": (9, 1), "keypoints": (9, 2, 3)}
    inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
    predictor = exported(keras.Model(inputs, BatchKeypointNMS()(*inputs.values())), tmp_path)
    assert predictor.inputs.keys() == shapes.keys()
    names = {x.name for x in onnx.load(tmp_path / "model.onnx").graph.input}
    assert names == {f"{name}_input" for name in shapes}


def test_an_op_that_onnx_lacks_is_named(tmp_path):
    class Gamma(keras.layers.Layer):
        def call(self, values):
            return tf.math.lgamma(values)

    with pytest.raises(InputError, match="has no op for Lgamma"):
        exported(keras.Sequential([keras.Input((3,)), Gamma()]), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_damaged_file_and_a_missing_extra_are_one_message_each(tmp_path, monkeypatch):
    (path := tmp_path / "cut.onnx").write_bytes(b"\x08\x08\x12")
    with pytest.raises(InputError, match=r"cut\.onnx cannot be loaded"):
        keras_landmarks.predict(path, tmp_path, tmp_path / "out")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"keras-landmarks\[onnx\]"):
        keras_landmarks.export("nuclei", tmp_path / "new.onnx")


def yolo_file(path, raw, opset, batch, **properties):
    """A channels-first network that gives `raw`, with its first class times the image's mean."""
    scores = np.zeros_like(raw)
    scores[4] = raw[4]
    nodes = [
        helper.make_node("GlobalAveragePool", ["images"], ["means"]),
        helper.make_node("Conv", ["means", "thirds"], ["mean"]),
        helper.make_node("Reshape", ["mean", "column"], ["factor"]),
        helper.make_node("Mul", ["factor", "scores"], ["scaled"]),
        helper.make_node("Add", ["scaled", "boxes"], ["output0"]),
    ]
    constants = {"scores": scores, "boxes": raw - scores, "column": np.array([-1, 1, 1])}
    constants["thirds"] = np.full((1, 3, 1, 1), 1 / 3, "float32")
    sides = [SIZE, SIZE] if batch == 1 else ["height", "width"]
    ends = [("images", [batch, 3, *sides]), ("output0", [batch, *raw.shape])]
    takes, gives = ([helper.make_tensor_value_info(x, 1, shape)] for x, shape in ends)
    weights = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    graph = helper.make_graph(nodes, "yolo", takes, gives, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    helper.set_model_props(model, properties)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(("opset", "batch"), [(12, 1), (22, "batch")])
def test_add_nms_writes_one_file_with_the_network_inside(opset, batch, tmp_path):
    raw = raw_output(keypoints=4, classes=5, values=2)
    raw[5:9] = 0.01
    network = yolo_file(tmp_path / "yolo.onnx", raw, opset, batch, **ULTRALYTICS)
    assert_finds_the_object(
        keras_landmarks.add_nms(network, tmp_path / "a.onnx", letterbox=True)(WHITE)
    )
    network.unlink()
    onnx.checker.check_model(tmp_path / "a.onnx")
    predictor = FORMATS["onnx"].open(tmp_path / "a.onnx")
    assert_finds_the_object(predictor({"images": WHITE}))
    assert predictor.metadata["class_names"] == list("abcde")


@pytest.mark.parametrize(
    ("output", "properties", "message"),
    [
        ("a.tflite", {}, r"can only become another \.onnx"),
        ("a.onnx", {"end2end": "True"}, "already returns"),
        ("a.onnx", {"kpt_shape": "__import__('os')"}, "metadata in .* is damaged"),
    ],
)
def test_add_nms_refuses(output, properties, message, tmp_path):
    network = yolo_file(tmp_path / "yolo.onnx", raw_output(), 17, 1, **properties)
    with pytest.raises(InputError, match=message):
        keras_landmarks.add_nms(network, tmp_path / output)
