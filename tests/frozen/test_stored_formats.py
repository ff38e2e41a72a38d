"""What each release stored opens, and gives what it gave then."""

import hashlib
import json
import re
import shutil
import tomllib
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_landmarks
import keras_landmarks.models
from keras_landmarks import InputError
from keras_landmarks._runtimes.keras_model import KerasRuntime
from keras_landmarks._training.recipes import read_recipe
from keras_landmarks._workflows.predictors import open_predictor
from tests.layer_check import assert_same

HERE = Path(__file__).parent
MODELS = sorted(HERE.glob("format_*/models/*"))
RUNS = sorted(HERE.glob("format_*/runs/*"))
PIXELS = HERE / "format_1" / "runs" / "pixels"
INSTANCES = HERE / "format_2" / "runs" / "instances"
PROJECT = HERE / "format_2" / "runs" / "project"


def named(folders):
    return pytest.mark.parametrize("folder", folders, ids=lambda x: f"{x.parts[-3]}-{x.name}")


def assert_as_expected(predictor, folder, atol=1e-4):
    with np.load(folder / "expected.npz") as stored:
        inputs, outputs = (
            {key.removeprefix(kind): stored[key] for key in stored if key.startswith(kind)}
            for kind in ("input/", "output/")
        )
    found = predictor(inputs)
    assert_same({name: found[name] for name in outputs}, outputs, atol)


def test_no_fixture_was_written_again():
    stored = dict(
        line.split("  ")[::-1] for line in (HERE / "checksums.txt").read_text().splitlines()
    )
    files = [path for path in HERE.glob("format_*/**/*") if path.is_file()]
    assert stored == {
        file.relative_to(HERE).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in files
    }


def test_every_class_that_a_file_may_hold_has_a_fixture():
    held = set()
    for file in HERE.glob("format_*/**/*.keras"):
        with zipfile.ZipFile(file) as archive:
            held.update(re.findall(r"keras_landmarks>\w+", archive.read("config.json").decode()))
    # The layers that a model builds for itself are not in its configuration.
    for name in ("format_1/models/PoseDetector", "format_2/models/InstanceSegmenter"):
        model = keras_landmarks.load(HERE / name / "model.keras")
        held.update(keras.saving.get_registered_name(type(x)) for x in model._flatten_layers())
    ours = {name for name in keras.saving.get_custom_objects() if "keras_landmarks>" in name}
    assert ours - held == set()


@named(MODELS)
def test_a_stored_model_gives_its_outputs(folder):
    assert_as_expected(KerasRuntime(keras.saving.load_model(folder / "model.keras")), folder)


@named(RUNS)
def test_a_stored_run_gives_its_outputs(folder):
    model = keras_landmarks.load(folder / "run")
    if (folder / "expected.npz").exists():
        assert_as_expected(
            KerasRuntime(model), folder, atol=1e-4 if folder.name == "pixels" else 0.01
        )
    else:
        with np.load(folder / "weights.npz") as stored:
            np.testing.assert_equal(model.get_weights(), list(stored.values()))


@named(RUNS)
def test_stored_recipes_keep_every_value(folder):
    for file in (folder / f"{folder.name}.toml", folder / "run" / "recipe.toml"):
        recipe = read_recipe(file, {}).model_dump(mode="json")
        assert Path(recipe["data"]["path"]).samefile(folder / folder.name)
        for name, table in tomllib.loads(file.read_text()).items():
            for key, value in table.items() if isinstance(table, dict) else ():
                assert key == "path" or recipe[name][key] == value


@named(RUNS)
def test_a_stored_checkpoint_trains_on(folder, tmp_path):
    run = shutil.copytree(folder, tmp_path / "copy") / "run"
    (run / "metrics.json").unlink()
    steps = read_recipe(run / "recipe.toml", {}).training.steps + 1
    settings = {"training.steps": steps, "training.learning_rate": 1e-6}
    keras_landmarks.train(output=run, resume=True, settings=settings)
    assert (run / "history.csv").read_text().splitlines()[-1].startswith(f"{steps},")
    with np.load(run / "checkpoint.npz") as new, np.load(folder / "run/checkpoint.npz") as old:
        kernels = [key for key in old if key.startswith("model/") and old[key].ndim > 1]
        assert 0 < max(np.abs(new[key] - old[key]).max() for key in kernels) < 1e-4


def test_a_checkpoint_of_format_2_restores_its_model_and_trains_on(tmp_path):
    run = shutil.copytree(PIXELS, tmp_path / "copy") / "run"
    stored = HERE / "format_2" / "checkpoints" / "pixels" / "checkpoint.npz"
    shutil.copy(stored, run)
    (run / "model.keras").unlink()
    keras_landmarks.train(output=run, resume=True)
    with np.load(stored) as arrays:
        assert (run / "model.keras").read_bytes() == arrays["best_model"].tobytes()
    (run / "metrics.json").unlink()
    keras_landmarks.train(output=run, resume=True, settings={"training.steps": 22})
    rows = (run / "history.csv").read_text().splitlines()
    assert [row.split(",")[0] for row in rows[-3:]] == ["20", "21", "22"]


@pytest.mark.parametrize(
    "export",
    [PIXELS / "saved_model", PIXELS / "model.tflite", INSTANCES / "model.onnx"],
    ids=lambda path: path.name,
)
def test_a_stored_export_gives_its_outputs(export):
    task, predictor = open_predictor(export)
    assert task.name == "pixels"
    assert predictor.metadata == keras_landmarks.load(export.with_name("run")).metadata
    assert_as_expected(predictor, export.parent)


@named([PIXELS, INSTANCES, PROJECT])
def test_predict_knows_its_stored_results(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")

    def state():
        # A summary of all results is written anew, with the same content.
        files = (copy / "results").glob("[!.]*" if folder == INSTANCES else "*")
        return {
            x: x.read_bytes() if x.name == "counts.csv" else x.stat().st_mtime_ns for x in files
        }

    before = state()
    (source,) = (copy / folder.name).glob("clip.mp4" if folder == PROJECT else "images/0.*")
    keras_landmarks.predict(copy / "run", source, copy / "results")
    assert state() == before


def raise_format(file):
    def raised(content):
        assert re.search(rb'\bformat"?(:| =) 1\b', content)
        return re.sub(rb'(\bformat"?(?::| =)) 1\b', rb"\1 99", content)

    if file.suffix == ".npz":
        with np.load(file) as stored:
            arrays = dict(stored)
        state = {**json.loads(str(arrays["state"])), "format": 99}
        np.savez(file, **{**arrays, "state": json.dumps(state)})
    elif file.suffix == ".keras":
        with zipfile.ZipFile(file) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in parts.items():
                archive.writestr(name, raised(content) if name == "config.json" else content)
    else:
        file.write_bytes(raised(file.read_bytes()))


def resume():
    Path("run/metrics.json").unlink()
    keras_landmarks.train(output="run", resume=True)


@pytest.mark.parametrize(
    ("file", "use"),
    [
        ("run/model.keras", lambda: keras_landmarks.load("run")),
        ("run/recipe.toml", lambda: keras_landmarks.train("run/recipe.toml", "again")),
        ("run/checkpoint.npz", resume),
        ("saved_model/assets.extra/keras_landmarks.json", lambda: open_predictor("saved_model")),
        (
            "results/.keras-landmarks.jsonl",
            lambda: keras_landmarks.predict("run", "pixels/images/1.tif", "results"),
        ),
    ],
    ids=["model", "recipe", "checkpoint", "export", "results"],
)
def test_a_newer_format_is_refused(file, use, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(PIXELS, tmp_path / "copy"))
    raise_format(Path(file))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        use()
