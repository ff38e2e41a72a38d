import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._export.formats import FORMATS
from keras_landmarks._export.tflite import write as tflite
from keras_landmarks._runtimes.keras_model import KerasRuntime
from keras_landmarks._tasks.landmarks.locating import model_inputs
from keras_landmarks._workflows.predictors import open_predictor
from keras_landmarks._workflows.zoo import zoo_folders
from keras_landmarks.io import read_scan
from keras_landmarks.io.images.read import read_rgb
from keras_landmarks.layers import YoloPoseNMS
from tests.exported import assert_runs_without_tensorflow, run_alone
from tests.phantom_run import run_cli
from tests.tiny_runs import FIRST_RELEASE

DOCS = Path(__file__).parents[2] / "docs" / "deployment.md"


@pytest.mark.parametrize("name", ["saved_model", "model.tflite"])
def test_an_export_gives_the_same_points_alone(name, phantom_run, phantom_model, tmp_path):
    path = tmp_path / name
    result = run_cli("export", phantom_run.run, "--format", name.split(".")[-1], "--output", path)
    assert "points_mm" in result.stdout
    first = model_inputs(read_scan(phantom_run.scans[0]))
    second = {key: np.concatenate([value, value]) for key, value in first.items()}
    second["images"] = second["images"][:, :-3, :, :-1]
    second["affine"][1, :3, 3] += 500
    cases = [first, second]
    for inputs, served in zip(cases, run_alone(path, cases, tmp_path), strict=True):
        for key, expected in phantom_model[1](inputs).items():
            np.testing.assert_allclose(served[key] * 1.0, expected, atol=0.01, err_msg=key)
    assert keras_landmarks.evaluate(path, phantom_run.unseen)["mean_error_mm"] < 1.5
    if path.suffix:
        job = path, phantom_run.unseen, phantom_run.scans[0], tmp_path / "points"
        assert_runs_without_tensorflow(job)


def test_exports_of_image_models_run_without_tensorflow(tmp_path):
    jobs = []
    for folder, suffix in [
        (FIRST_RELEASE / "pose", ".onnx"),
        (FIRST_RELEASE / "pixels", ".tflite"),
        (FIRST_RELEASE.parents[1] / "format_2/runs/instances", ".onnx"),
    ]:
        data = folder / folder.name
        path = keras_landmarks.export(folder / "run", tmp_path / f"{folder.name}{suffix}").path
        source = min(x for x in (data / "images").rglob("*.*"))
        jobs.append((path, data, source, tmp_path / folder.name))
    assert_runs_without_tensorflow(*jobs)


@pytest.mark.parametrize(("name", "val"), [("bee_pose", ""), ("nuclei", "val")])
def test_zoo_models_as_tflite_equal_keras_alone(name, val, shared_data, tmp_path):
    data, model = shared_data / name, keras_landmarks.load(name)
    full = keras_landmarks.export(model, tmp_path / "float.tflite")
    image = read_rgb(max((data / val / "images").rglob("*.*")))[None]
    cases = [{"images": image}, {"images": np.concatenate([image, image])[:, 11:, :-30]}]
    reference = KerasRuntime(model)
    for inputs, served in zip(cases, run_alone(full.path, cases, tmp_path), strict=True):
        for key, expected in reference(inputs).items():
            assert np.any(expected) or key == "classes"
            tolerance = 0.01 if key in ("boxes", "keypoints") else 1e-4
            np.testing.assert_allclose(served[key], expected, atol=tolerance, err_msg=key)

    if name == "bee_pose":  # benchmarks/exports.py scores the other models' int8 files.
        small = keras_landmarks.export(model, tmp_path / "int8.tflite", quantize="int8", data=data)
        assert small.megabytes <= 0.35 * full.megabytes
        card = json.loads((zoo_folders()[name] / "metrics.json").read_text())["metrics"]
        assert keras_landmarks.evaluate(small.path, data)["ap"] > card["ap"] - 0.02


def test_the_documented_calls_run_without_the_package(tmp_path):
    path = tmp_path / "bees.tflite"
    options = ["--format", "tflite", "--input-shape", "360,640", "--static", "--output", path]
    command = [sys.executable, "-m", "keras_landmarks", "export", "bee_pose", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    # The converter of an older TensorFlow logs a few lines, whatever its level.
    assert done.stderr == "" or version("tensorflow") < "2.22"
    listed = re.findall(r"^  (?:in|out)put +\d.*", done.stdout, re.MULTILINE)
    assert len(listed) == 16
    assert all(line in DOCS.read_text() for line in listed)

    task, predictor = open_predictor(path)
    hive = Image.fromarray(task.probe(predictor)["images"][0])
    hive.save(tmp_path / "hive.jpg", quality=100, subsampling=0)
    (example,) = re.findall(r"```python\n(import json.*?)```", DOCS.read_text(), re.DOTALL)
    code = f"import sys; sys.modules.update(keras_landmarks=None, tensorflow=None)\n{example}"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr

    Image.new("RGB", (100, 80)).save(tmp_path / "small.png")
    images = [tmp_path / "hive.jpg", tmp_path / "small.png"]
    result = run_cli("predict", path, *images, "--output", tmp_path / "results")
    found = json.loads((tmp_path / "results" / "hive.pose.json").read_text())
    assert done.stdout.count("\n") == len(found) > 0
    assert re.search(r"small\.png.*made for that one size", result.stderr)


def scaling(factor):
    return keras.Sequential([keras.Input((None, None, 1)), keras.layers.Rescaling(factor)])


@pytest.mark.parametrize("name", ["saved_model", "model.tflite"])
def test_named_inputs_and_outputs_keep_their_names(name, tmp_path):
    scan, age = keras.Input((None, None, 1), name="scan"), keras.Input((1,), name="age")
    mask = keras.layers.Conv2D(1, 1, name="mask")(scan)
    model = keras.Model([scan, age], [keras.layers.Dense(2, name="risk")(age), mask, mask * 2, age])
    done = keras_landmarks.export(model, tmp_path / name, input_shape="6x7")
    assert done.inputs == {"scan": "(1, 6, 7, 1) float32", "age": "(1, 1) float32"}
    assert done.outputs.keys() == {"risk", "mask", "output_2", "age"}
    if done.path.is_file():
        interpreter = Interpreter(str(done.path))
        for described, details, order in [
            (done.inputs, interpreter.get_input_details(), ["scan", "age"]),
            (
                done.outputs,
                interpreter.get_output_details(),
                ["risk", "mask", "output_2", "age"],
            ),
        ]:
            assert list(described) == [detail["name"] for detail in details] == order


def test_a_lone_named_output_keeps_its_name_and_still_predicts_in_tiles(rng, tmp_path):
    layer = keras.layers.Conv2D(2, 3, padding="same", activation="softmax", name="mask")
    model = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Rescaling(0.01), layer])
    done = keras_landmarks.export(model, tmp_path / "model.tflite", input_shape=(32, 48))
    assert list(done.outputs) == list(FORMATS["tflite"].open(done.path).outputs) == ["mask"]
    Image.fromarray(rng.integers(256, size=(70, 50), dtype=np.uint8)).save(tmp_path / "a.png")
    for source, folder in [(model, "keras"), (done.path, "fixed")]:
        keras_landmarks.predict(source, tmp_path / "a.png", tmp_path / folder)
    labels = [(tmp_path / folder / "a_labels.png").read_bytes() for folder in ("keras", "fixed")]
    assert labels[0] == labels[1]


def test_an_export_that_disagrees_leaves_no_file(monkeypatch, tmp_path):
    write = tflite.write_tflite
    monkeypatch.setattr(tflite, "write_tflite", lambda _, path, *a, **k: write(scaling(2), path))
    with pytest.raises(InputError, match="differ from Keras"):
        keras_landmarks.export(scaling(1), tmp_path / "model.tflite", format="tflite")
    assert not list(tmp_path.iterdir())


def test_a_detector_that_finds_nothing_is_compared_before_decoding(monkeypatch, tmp_path):
    raw = keras.Input((8, None), name="raw")
    model = keras.Model(raw, YoloPoseNMS(1)(keras.layers.Rescaling(0.125)(raw)))
    convert = tflite.convert

    def faulty(part):
        return convert(type(part)(lambda x: part.call({"raw": x["raw"] * 0.5}), part.specs))

    monkeypatch.setattr(tflite, "convert", faulty)
    with pytest.raises(InputError, match="Before decoding"):
        keras_landmarks.export(model, tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("", {}, "already exists"),
        ("a.tflite", {"quantize": "int8"}, "int8 needs --data"),
        ("a.tflite", {"quantize": "int4"}, "must be one of"),
        ("a", {"quantize": "float16"}, "needs --format tflite"),
        ("a.tflite", {"format": "saved_model"}, "must not end in .tflite"),
        ("a.onnx", {"format": "saved_model"}, "must not end in .onnx"),
        ("a.H5", {"format": "saved_model"}, "must not end in .H5"),
        ("a.mlpackage", {"next_version": True}, "must not end in .mlpackage"),
        ("a.pt", {"format": "tflite"}, "must end in .tflite"),
        ("a.tflite", {"input_range": "255"}, "the lower first"),
        ("a.tflite", {"input_range": (1, 0)}, "the lower first"),
        ("a.tflite", {"input_shape": "4,0"}, "is sizes like"),
        ("a.tflite", {"input_shape": "4,5,6"}, "needs 2 spatial sizes"),
        ("a.tflite", {"input_shape": (1, 4, 5, 3)}, "takes images of shape"),
    ],
)
def test_mistakes_are_named(name, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        keras_landmarks.export(scaling(1), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_an_op_that_tflite_lacks_is_named(tmp_path):
    matrices = keras.Input((4, 4))
    model = keras.Model(matrices, keras.ops.inv(matrices))
    with pytest.raises(InputError, match="no builtin op for MatrixInverse"):
        keras_landmarks.export(model, tmp_path / "model.tflite", format="tflite")
