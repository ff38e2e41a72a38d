import json
import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner
from PIL import Image

from keras_landmarks import InputError, add_nms, export
from keras_landmarks._cli import cli
from keras_landmarks._export.formats import FORMATS
from keras_landmarks.layers import BatchKeypointNMS, YoloPoseNMS
from tests.layer_check import assert_same

SIZE, ANCHORS = 64, 200
WHITE = np.full((1, 100, 200, 3), 255, "uint8")
# The canvas holds that image in rows 16 to 48, and grey above and below.
CANVAS_BRIGHTNESS = (1 + 114 / 255) / 2


def raw_output(keypoints=17, classes=1, values=3, scale=1):
    """(channels, anchors). Anchors 3 and 4 see one object, whose box is (16, 24, 48, 40)."""
    rng = np.random.default_rng(0)
    raw = rng.uniform(0, SIZE, (4 + classes + keypoints * values, ANCHORS))
    raw[:4, 3:5] = [[32, 33], [32, 32], [32, 32], [16, 16]]
    raw[4 + classes :, 3] = 32
    raw *= scale
    raw[4 : 4 + classes] = 0.01
    raw[4 : 4 + classes, 3:5] = 1, 0.9
    return raw.astype("float32")


def network(raw, input_shape=(SIZE, SIZE, 3), dtype="float32", before=(), score_row=None):
    """Gives `raw`, with `score_row` times the image's mean."""
    kernel = np.zeros_like(raw)
    if score_row is not None:
        kernel[score_row] = raw[score_row]
    images = features = keras.Input(input_shape, dtype=dtype)
    for layer in before:
        features = layer(features)
    mean = keras.ops.mean(keras.ops.cast(features, "float32"), (1, 2, 3), keepdims=True)
    dense = keras.layers.Dense(raw.size)
    outputs = keras.layers.Reshape(raw.shape)(dense(keras.layers.Flatten()(mean)))
    dense.set_weights([kernel.reshape(1, -1), (raw - kernel).ravel()])
    return keras.Model(images, outputs)


def layout_of(model, **options):
    return add_nms(model, **options).get_layer("nms").layout


def command(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def assert_finds_the_object(found):
    assert found["num_detections"][0] == 1
    np.testing.assert_allclose(found["boxes"][0, 0], [50, 25, 150, 75], atol=1e-3)
    np.testing.assert_allclose(found["keypoints"][0, 0, 0, :2], [100, 50], atol=1e-3)
    np.testing.assert_allclose(found["scores"][0, 0], CANVAS_BRIGHTNESS, atol=1e-3)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    model = network(raw_output(), score_row=4)
    model.save(folder / "net.keras")
    model.export(folder / "net", verbose=False)
    return folder


def test_a_keras_file_gets_the_layer(files, tmp_path):
    done = command(
        "add-nms", files / "net.keras", "--output", tmp_path / "out.keras", "--iou-threshold", 0.99
    )
    assert "17, of 3 values each" in done.output
    found = keras.saving.load_model(tmp_path / "out.keras")(np.ones((1, SIZE, SIZE, 3)))
    assert_same(found, YoloPoseNMS(17, iou_threshold=0.99)(raw_output()[None]))
    assert found["num_detections"] == 2


def test_a_read_only_folder_is_named_before_the_model_is_opened(read_only, tmp_path):
    with pytest.raises(InputError, match=f"Cannot write in {read_only}"):
        add_nms(tmp_path / "absent.keras", read_only / "out.keras")


def test_an_output_that_appears_meanwhile_is_kept(tmp_path, monkeypatch):
    model, output = network(raw_output()), tmp_path / "study [2024]" / os.fsdecode(b"\xe4.keras")
    save = keras.Model.save
    monkeypatch.setattr(keras.Model, "save", lambda *x: (save(*x), output.write_text("theirs")))
    with pytest.raises(InputError, match="already exists"):
        add_nms(model, output)
    assert output.read_text() == "theirs"


@pytest.mark.parametrize("flags", [[], ["--threshold-inputs"]])
def test_the_result_serves_predict_and_export(flags, files, tmp_path):
    model, exported = tmp_path / "out.keras", tmp_path / "exported"
    command("add-nms", files / "net.keras", "--output", model, "--letterbox", *flags)
    done = command("export", model, "--format", "saved_model", "--output", exported)
    assert done.exit_code == 0, done.output
    assert FORMATS["saved_model"].open(exported).metadata["image_size"] == [SIZE, SIZE]
    Image.fromarray(WHITE[0]).save(tmp_path / "white.png")
    done = command("predict", exported, tmp_path / "white.png", "--output", tmp_path / "found")
    assert done.exit_code == 0, done.output
    (result,) = json.loads((tmp_path / "found" / "results.json").read_text())
    assert result["keypoints"][:2] == [100, 50]


@pytest.mark.parametrize(("name", "runtime"), [("out", "saved_model"), ("out.tflite", "tflite")])
def test_a_saved_model_with_letterbox_and_threshold_inputs(name, runtime, files, tmp_path):
    add_nms(files / "net", output=tmp_path / name, letterbox=True, threshold_inputs=True)
    run = FORMATS[runtime].open(tmp_path / name)
    assert_finds_the_object(
        run({"images": WHITE, "iou_threshold": [0.5], "score_threshold": [0.5]})
    )
    limits = {"iou_threshold": [0.99], "score_threshold": [0.5, 0.7, 0.9]}
    assert run({"images": WHITE.repeat(3, 0), **limits})["num_detections"].tolist() == [2, 1, 0]


def test_a_quantised_tflite_without_a_signature_gets_a_decoder(tmp_path):
    model = network(raw_output(scale=1 / SIZE), score_row=4)
    function = tf.function(model).get_concrete_function(tf.TensorSpec((1, SIZE, SIZE, 3)))
    frozen = tf.lite.TFLiteConverter.from_concrete_functions([function])
    frozen.optimizations = [tf.lite.Optimize.DEFAULT]
    frozen.representative_dataset = lambda: (
        [np.full((1, SIZE, SIZE, 3), value, "float32")] for value in (0, 1)
    )
    frozen.inference_output_type = tf.int8
    (tmp_path / "net.tflite").write_bytes(frozen.convert())
    add_nms(tmp_path / "net.tflite", output=tmp_path / "decoder.tflite", letterbox=True)

    first = Interpreter(str(tmp_path / "net.tflite"))
    first.allocate_tensors()
    first.set_tensor(first.get_input_details()[0]["index"], np.ones((1, SIZE, SIZE, 3), "float32"))
    first.invoke()
    raw = first.get_tensor(first.get_output_details()[0]["index"])
    assert raw.dtype == np.int8
    found = FORMATS["tflite"].open(tmp_path / "decoder.tflite")(
        {"raw": raw, "image_size": [[100, 200]]}
    )
    assert found["num_detections"] == 1
    np.testing.assert_allclose(found["boxes"][0, 0], [50, 25, 150, 75], atol=1.5)


@pytest.mark.parametrize(
    ("shape", "dtype", "scale", "options"),
    [
        ((3, SIZE, SIZE), "float32", None, {}),
        ((None, None, 3), "float32", None, {"input_shape": SIZE}),
        ((SIZE, SIZE, 3), "float32", 1 / 255, {}),
        ((SIZE, SIZE, 3), "uint8", 1 / 255, {}),
        ((SIZE, SIZE, 3), "float32", 1 / 2, {"pixel_max": 2}),
    ],
)
def test_the_letterbox_feeds_what_the_network_takes(shape, dtype, scale, options):
    before = [keras.layers.Rescaling(scale)] if scale else []
    model = network(raw_output(scale=1 / SIZE), shape, dtype, before, score_row=4)
    assert_finds_the_object(add_nms(model, letterbox=True, **options)(WHITE))


def test_a_range_that_an_export_states_is_kept(tmp_path):
    from_minus_1_to_3 = [keras.layers.Rescaling(1 / 4, 1 / 4)]
    model = network(raw_output(), before=from_minus_1_to_3, score_row=4)
    export(model, tmp_path / "net", format="saved_model", input_range=(-1, 3))
    assert_finds_the_object(add_nms(tmp_path / "net", letterbox=True)(WHITE))
    assert add_nms(tmp_path / "net").metadata["input_range"] == [-1, 3]


@pytest.mark.parametrize(
    ("raw", "options", "expected"),
    [
        (raw_output().T, {}, {"num_keypoints": 17, "channels_first": False}),
        (raw_output()[:, :21], {}, {"channels_first": True, "normalized_to": None}),
        (raw_output(scale=1 / SIZE), {}, {"normalized_to": (SIZE, SIZE)}),
        (raw_output(scale=1 / SIZE), {"coordinates": "pixels"}, {"normalized_to": None}),
        (raw_output(5), {"num_keypoints": 5}, {"num_classes": 1, "keypoint_values": 3}),
        (raw_output(values=2), {"num_keypoints": 17}, {"keypoint_values": 2}),
        (raw_output(classes=2).T, {"objectness": True}, {"num_classes": 1, "objectness": True}),
        (raw_output(classes=2), {"num_classes": 2}, {"objectness": False}),
    ],
)
def test_layouts_that_are_settled(raw, options, expected):
    layout = layout_of(network(raw), **options)
    assert {name: getattr(layout, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("raw", "options", "message"),
    [
        (raw_output(5), {}, "several ways. Give --num-keypoints"),
        (raw_output(16, classes=4), {}, "--num-keypoints"),
        (raw_output(classes=2).T, {}, "--num-classes 1 --objectness"),
        (raw_output(classes=2).T, {"num_keypoints": 17}, "--num-classes 2 --no-objectness"),
        (raw_output(5, 6, 2), {"num_keypoints": 5}, "--keypoint-values 2"),
        (raw_output()[:, :56], {}, "--channels-first\n  --channels-last"),
        (raw_output(5), {"num_keypoints": 17}, "does not fit --num-keypoints 17"),
        (raw_output(scale=1e-4), {}, "--coordinates"),
        (raw_output(), {"input_shape": 32}, r"takes images of \(64, 64\)"),
        (raw_output(), {"classes": [3]}, "numbered 0 to 0"),
        (raw_output(), {"metric": "oks"}, "needs sigmas"),
        (raw_output(), {"threshold_inputs": True, "iou_threshold": 0.5}, "Leave them out"),
        (raw_output().ravel(), {}, "no raw YOLO-pose output"),
    ],
)
def test_refusals_name_what_settles_them(raw, options, message):
    with pytest.raises(InputError, match=message):
        add_nms(network(raw), **options)


def test_a_free_input_shape_must_be_given_where_it_matters():
    model = network(raw_output(), (None, None, 3))
    assert layout_of(model).normalized_to is None
    with pytest.raises(InputError, match="--input-shape"):
        add_nms(model, letterbox=True)


def test_one_of_several_outputs_is_chosen_by_name():
    model = network(raw_output())
    model = keras.Model(model.input, {"raw": model.output, "extra": model.output[:, :9]})
    with pytest.raises(InputError, match=r"--raw-output. It returns: .*extra \(None, 9, 200\)"):
        add_nms(model)
    assert layout_of(model, raw_output="raw").num_keypoints == 17


def test_decoded_outputs_are_recognised():
    rows = np.zeros((300, 57), "float32")
    padding_only = network(rows)
    rows[:2, :6] = [1, 2, 30, 40, 0.9, 0], [5, 5, 9, 9, 0.6, 1]
    inputs = [keras.Input(shape) for shape in [(9, 4), (9, 1), (9, 2, 3)]]
    found = BatchKeypointNMS()(*inputs)
    unnamed = keras.Model(inputs, [found["boxes"], found["scores"]])
    for model in padding_only, network(rows), unnamed, add_nms(network(raw_output())):
        with pytest.raises(InputError, match="already returns decoded detections"):
            add_nms(model, num_keypoints=17, objectness=True)


@pytest.mark.parametrize(
    ("model", "output", "message"),
    [
        ("absent.keras", "out", "does not exist"),
        ("broken.keras", "out", "not a whole .keras"),
        ("broken.tflite", "out.tflite", "cannot be loaded"),
        ("broken", "out", "cannot be loaded"),
        ("broken.pt", "out", "Export a PyTorch model as ONNX"),
        ("broken.tflite", "out.keras", "second .tflite file"),
        ("broken", "out.keras", "a .keras file cannot hold"),
        ("broken.keras", "out.KERAS", "the output is .keras"),
        ("broken.keras", "broken.pt", "already exists"),
    ],
)
def test_bad_files_end_in_one_message_and_write_nothing(model, output, message, tmp_path):
    (tmp_path / "broken").mkdir()
    for name in ("broken.keras", "broken.tflite", "broken.pt", "broken/saved_model.pb"):
        (tmp_path / name).write_text("not a model")
    before = set(tmp_path.iterdir())
    done = command("add-nms", tmp_path / model, "--output", tmp_path / output)
    assert done.exit_code == 1
    assert message in done.output
    assert set(tmp_path.iterdir()) == before
