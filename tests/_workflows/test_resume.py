import json
import os
import resource
import shutil
import zipfile
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._files import locked, remove_abandoned_scratch, written_whole
from keras_landmarks._training.checkpoint import read_position
from keras_landmarks._workflows import predict
from tests.phantom_run import run_cli
from tests.snapshots import before_each_rename
from tests.tasks import POSE
from tests.tiny_runs import FIRST_RELEASE, OnePose, weight_difference, write_task

AWKWARD = os.fsdecode(b"study [2024]/Sch\xe4del a:b:c")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume") / AWKWARD
    recipe = write_task(folder, "pixels")
    with before_each_rename(folder / "run") as copies:
        run = keras_landmarks.train(recipe, folder / "run")

    def killed_before(name, occurrence):
        return [copy for target, copy in copies if target == name][occurrence]

    return SimpleNamespace(recipe=recipe, run=run, killed_before=killed_before)


@pytest.fixture
def half(whole, tmp_path):
    return moved(whole, whole.killed_before("history.csv", 1), tmp_path)


def moved(whole, run, folder):
    """A copy of a run, together with its data."""
    shutil.copytree(whole.recipe.parent / "pixels", folder / "pixels")
    run = shutil.copytree(run, folder / "run")
    remove_abandoned_scratch(run)
    return run


def cut(file):
    file.write_bytes(file.read_bytes()[:2000])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def history(run):
    return np.delete(np.loadtxt(run / "history.csv", delimiter=",", skiprows=1), 1, axis=1)


@contextmanager
def file_size_limit(size):
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


@pytest.mark.parametrize("moment", [("recipe.toml", 0), ("checkpoint.npz", 2), ("metrics.json", 0)])
def test_a_killed_run_ends_as_an_unbroken_one(moment, whole):
    run = keras_landmarks.train(whole.recipe, whole.killed_before(*moment), resume=True)
    assert weight_difference(run, whole.run) == 0
    np.testing.assert_array_equal(history(run), history(whole.run))
    assert contents(run).keys() == contents(whole.run).keys()
    assert contents(run)["recipe.toml"] == contents(whole.run)["recipe.toml"]


def test_a_full_disk_gets_one_message_and_loses_nothing(whole, half):
    before = contents(half)
    with file_size_limit(1000), pytest.raises(OSError, match="TMPDIR"):
        keras_landmarks.train(output=half, resume=True)
    assert contents(half) == before
    with file_size_limit(len(before["checkpoint.npz"]) - 1):
        result = run_cli("train", "--output", half, "--resume")
    assert result.exit_code == 1
    assert result.output.count("Error") == 1
    assert "checkpoint.npz" in result.output and "--resume" in result.output
    assert contents(half)["checkpoint.npz"] == before["checkpoint.npz"]
    assert weight_difference(keras_landmarks.train(output=half, resume=True), whole.run) == 0


@pytest.mark.parametrize(
    ("setting", "cause"),
    [({"model.width": 12}, "another network"), ({"training.held_back": 0.5}, "has changed")],
)
def test_settings_that_do_not_fit_leave_the_run_as_it_was(setting, cause, half):
    before = contents(half)
    with pytest.raises(InputError, match=cause):
        keras_landmarks.train(output=half, resume=True, settings=setting)
    assert contents(half) == before


def test_a_run_holds_no_absolute_path(whole, tmp_path_factory):
    files = contents(whole.run)
    with zipfile.ZipFile(whole.run / "model.keras") as archive:
        files |= {name: archive.read(name) for name in archive.namelist()}
    files["state"] = json.dumps(asdict(read_position(whole.run / "checkpoint.npz"))).encode()
    for place in (tmp_path_factory.getbasetemp().name, "study [2024]"):
        assert [name for name, content in files.items() if place.encode() in content] == []


def test_a_run_that_moved_alone_asks_for_its_data(whole, half):
    (half.parent / "pixels").rename(half.parent / "elsewhere")
    with pytest.raises(InputError, match="Name the data where it lies now"):
        keras_landmarks.train(output=half, resume=True)


def test_a_fine_tuned_run_resumes_without_its_start(whole, half):
    settings = {"training.start": "../left behind/model.keras"}
    run = keras_landmarks.train(output=half, resume=True, settings=settings)
    assert weight_difference(run, whole.run) == 0


@pytest.mark.parametrize("damage", [cut, Path.unlink])
def test_a_finished_runs_model_is_restored_from_its_checkpoint(whole, tmp_path, damage):
    run = shutil.copytree(whole.run, tmp_path / "run")
    damage(run / "model.keras")
    keras_landmarks.train(output=run, resume=True)
    assert contents(run) == contents(whole.run)
    damage(run / "model.keras")
    (run / "checkpoint.npz").unlink()
    with pytest.raises(InputError, match="no checkpoint is left"):
        keras_landmarks.train(output=run, resume=True)


def test_without_its_checkpoint_a_run_keeps_a_model_that_it_cannot_beat(tmp_path):
    settings = {"training.steps": 100, "training.learning_rate": 0.02}
    run = keras_landmarks.train(write_task(tmp_path, "pixels"), tmp_path / "run", settings=settings)
    before = (run / "model.keras").read_bytes()
    for name in ("checkpoint.npz", "metrics.json"):
        (run / name).unlink()
    result = run_cli("train", "--output", run, "--resume", "--set", "training.steps=1")
    assert "is kept from before" in result.output
    assert (run / "model.keras").read_bytes() == before


def test_the_first_releases_checkpoint_restores_its_last_weights(tmp_path):
    run = shutil.copytree(FIRST_RELEASE / "pixels", tmp_path / "copy") / "run"
    cut(run / "model.keras")
    with pytest.raises(InputError, match="--resume` restores it"):
        keras_landmarks.load(run)
    assert "restored" in run_cli("train", "--output", run, "--resume").output
    assert "restored" in (run / "report.html").read_text()
    with np.load(run / "checkpoint.npz") as stored:
        kernel = next(stored[key] for key in stored if stored[key].ndim == 4)
    np.testing.assert_array_equal(keras_landmarks.load(run).get_weights()[0], kernel)


def test_a_run_that_diverges_fails_and_keeps_its_best_model(half):
    before = contents(half)["model.keras"]
    options = ["--set", "training.learning_rate=1000", "--set", "training.steps=200"]
    result = run_cli("train", "--output", half, "--resume", *options)
    assert result.exit_code == 1
    assert "diverged: the loss went from" in result.output
    assert "--set training.learning_rate=100." in result.output
    assert contents(half)["model.keras"] == before
    assert "metrics.json" not in contents(half)


def test_evaluate_knows_what_was_trained_on_under_any_name(whole, tmp_path):
    model = shutil.copy(whole.run / "model.keras", tmp_path / "renamed.keras")
    data = shutil.copytree(whole.recipe.parent / "pixels", tmp_path / "moved")
    for file in list(data.glob("*/*.tif")):
        file.rename(file.with_stem(f"cell_{9 - int(file.stem)}"))
    held_back = json.loads((whole.run / "metrics.json").read_text())["metrics"]
    assert keras_landmarks.evaluate(model, data, output=tmp_path / "scores") == held_back
    assert "Left out 4 of the 5" in (tmp_path / "scores" / "report.html").read_text()
    assert keras_landmarks.evaluate(model, data, include_trained=True)["images"] == 5


def test_a_newer_or_damaged_checkpoint_is_refused(half):
    np.savez(half / "checkpoint.npz", state=json.dumps({"format": 99}))
    with pytest.raises(InputError, match=r"checkpoint\.npz has format 99"):
        keras_landmarks.train(output=half, resume=True)
    (half / "checkpoint.npz").write_bytes(contents(half)["checkpoint.npz"][:50])
    with pytest.raises(InputError, match=r"checkpoint\.npz is damaged"):
        keras_landmarks.train(output=half, resume=True)


def test_a_live_process_keeps_its_run_and_its_scratch(half):
    with locked(half), pytest.raises(InputError, match="Another process"):
        keras_landmarks.train(output=half, resume=True)
    with written_whole(half / "note.txt") as temporary:
        temporary.write_text("kept")
        remove_abandoned_scratch(half)
    assert (half / "note.txt").read_text() == "kept"


def test_a_time_limit_survives_a_kill_during_start_up(whole, tmp_path):
    with (
        before_each_rename(tmp_path / "run") as copies,
        file_size_limit(1000),
        pytest.raises(OSError),
    ):
        keras_landmarks.train(whole.recipe, tmp_path / "run", minutes=0.001)
    assert [name for name, _ in copies] == ["recipe.toml"]
    run = keras_landmarks.train(output=tmp_path / "run", resume=True)
    assert history(run)[-1, 0] < 10
    assert "minutes" not in (run / "recipe.toml").read_text()


def test_a_killed_predict_goes_on_where_it_stopped(whole, tmp_path, monkeypatch):
    model, out = OnePose(), tmp_path / "out"
    monkeypatch.setattr(predict, "open_predictor", lambda _: (POSE, model))
    images = sorted((whole.recipe.parent / "pixels" / "images").iterdir())[:3]
    keras_landmarks.predict(whole.run, images[0], out)
    with before_each_rename(out) as copies:
        keras_landmarks.predict(whole.run, images, out)
    assert "results.json" in dict(copies)
    for _, copy in copies:
        model.calls, done = 0, len(list(copy.glob("*.jpg")))
        keras_landmarks.predict(whole.run, images, copy)
        assert model.calls == 3 - done
        assert contents(copy)["results.json"] == contents(out)["results.json"]
        assert not list(copy.glob(".partial*"))
