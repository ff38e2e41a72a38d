"""A task, a kind of input and an export format are each added by one module and one list entry."""

import json
import shutil
import tempfile
import tomllib
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_landmarks
from keras_landmarks._export.formats import FORMATS
from keras_landmarks._tasks.inputs.scans import SCAN_KINDS
from keras_landmarks._tasks.registry import TASKS
from keras_landmarks._training.checkpoint import read_position
from keras_landmarks.io import read_landmarks, read_scan
from tests.extensions.toy_format import PackedFormat
from tests.extensions.toy_input import ArchivedScans, write_archived
from tests.extensions.toy_task import BrightnessTask
from tests.phantom_run import run_cli


@pytest.fixture(autouse=True)
def extended(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(TASKS, "brightness", BrightnessTask())
    monkeypatch.setitem(FORMATS, "packed", PackedFormat())
    SCAN_KINDS.append(ArchivedScans())
    yield
    SCAN_KINDS.pop()


def succeeds(*arguments):
    result = run_cli(*arguments)
    assert result.exit_code == 0, result.output
    return result.output


def scores(model, data, *flags):
    folder = Path(tempfile.mkdtemp(dir="."))
    succeeds("evaluate", model, data, "--output", folder, *flags)
    return json.loads((folder / "metrics.json").read_text())["metrics"]


def test_every_command_works_with_a_new_task_and_a_new_format():
    Path("data").mkdir()
    for scene, level in enumerate(range(0, 250, 25)):
        for name in (f"data/{scene}_first", f"data/{scene}_second"):
            Image.new("RGB", (8, 6), (level,) * 3).save(f"{name}.png")
            Path(f"{name}.lux").write_text(str(level))
    scale = ["--label-scale", 255]
    assert "errors 0" in succeeds("check", "data", *scale)
    settings = ["--set", "training.steps=400", "--set", "training.learning_rate=0.05"]
    succeeds("train", "data", "--output", "run", *scale, *settings)
    assert "finished already" in succeeds("train", "--output", "run", "--resume")
    assert keras_landmarks.load("run").metadata.items() >= {
        ("task", "brightness"),
        ("input", "image"),
    }
    trained, held_back = read_position(Path("run/checkpoint.npz")).split
    assert not {name[0] for name in trained} & {name[0] for name in held_back}

    models = ["run"]
    for name, chosen in FORMATS.items():
        models.append(name + chosen.suffix)
        succeeds("export", "run", "--format", name, "--output", models[-1], "--data", "data")
    for model in models:
        assert scores(model, "data", *scale) == {"error": pytest.approx(0, abs=0.03), "images": 4}
        succeeds("predict", model, "data/4_first.png", "--output", f"of_{model}")
        found = float(Path(f"of_{model}/4_first.lux").read_text())
        assert found == pytest.approx(100 / 255, abs=0.03)

    Path("data/0_first.lux").unlink()
    assert "has no .lux file" in run_cli("train", "data", "--output", "again").output
    del TASKS["brightness"]
    assert "Upgrade it" in run_cli("predict", "run", "data", "--output", "unknown").output
    TASKS["brightness"] = BrightnessTask()


def test_a_new_format_has_only_its_own_options_and_serves_add_nms():
    raw = keras.Input((56, 100))
    keras.Model(raw, keras.layers.Identity()(raw)).save("raw.keras")
    succeeds("add-nms", "raw.keras", "--output", "detector.packed")
    assert "keypoints" in FORMATS["packed"].open(Path("detector.packed")).outputs
    for flags, message in [
        (["packed", "--output", "a.packed", "--static"], "--static needs --format tflite"),
        (["packed", "--output", "a"], "must end in .packed"),
        (["saved_model", "--output", "a.packed"], "must not end in .packed"),
    ]:
        assert message in run_cli("export", "raw.keras", "--format", *flags).output


def test_every_command_works_with_a_new_kind_of_input(phantom_run, phantom_model, monkeypatch):
    Path("data").mkdir()
    for source in phantom_run.scans:
        stem = SCAN_KINDS.stem(source)
        write_archived(Path(f"data/{stem}.voxels"), read_scan(source))
        shutil.copy(source.with_name(f"{stem}.mrk.json"), "data")
    assert "errors 0" in succeeds("check", "data")
    # The run's model is traced once for all tests.
    for workflow in ("evaluate", "predict"):
        name = f"keras_landmarks._workflows.{workflow}.open_predictor"
        monkeypatch.setattr(name, lambda _: phantom_model)
    assert scores(phantom_run.run, "data") == scores(phantom_run.run, phantom_run.unseen)
    succeeds("predict", phantom_run.run, "data", "--output", "points")
    found, truth = (read_landmarks(f"{x}/{stem}.mrk.json").points_mm for x in ("points", "data"))
    assert np.abs(found - truth).max() < 3
    assert "Specimens: 3" in succeeds("table", "points", "--output", "table.csv")

    volumes = keras.Input((None, None, None, 1))
    keras.Model(volumes, keras.layers.Conv3D(2, 1)(keras.layers.Rescaling(0.01)(volumes))).save(
        "own.keras"
    )
    succeeds("export", "own.keras", "--format", "tflite", "--output", "a.tflite", "--data", "data")
    brief = ["--minutes", 0.01, "--set", "training.learning_rate=1e-5"]
    succeeds("train", "data", "--from", phantom_run.run, "--output", "tuned", *brief)
    assert tomllib.loads(Path("tuned/recipe.toml").read_text())["training"]["steps"] < 10
    # Only a run that starts from the model's weights is this good so soon.
    assert json.loads(Path("tuned/metrics.json").read_text())["metrics"]["mean_error_mm"] < 2
    assert keras_landmarks.load("tuned").metadata["input"] == "scan"
