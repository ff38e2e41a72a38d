import json
import resource
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._files import locked, remove_abandoned_scratch, written_whole
from keras_landmarks._tasks.pose import TASK as POSE
from keras_landmarks._workflows import predict
from tests.phantom_run import run_cli
from tests.snapshots import before_each_rename
from tests.tiny_runs import weight_difference, write_task


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    recipe = write_task(folder, "pixels")
    with before_each_rename(folder / "run") as copies:
        run = keras_landmarks.train(recipe, folder / "run")

    def killed_before(name, occurrence):
        return [copy for target, copy in copies if target == name][occurrence]

    return SimpleNamespace(recipe=recipe, run=run, killed_before=killed_before)


@pytest.fixture
def half(whole, tmp_path):
    run = shutil.copytree(whole.killed_before("history.csv", 1), tmp_path / "run")
    remove_abandoned_scratch(run)
    return run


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


class OnePose:
    """Stands in for a pose model, whose results come with a summary of all images."""

    def __init__(self):
        self.metadata, self.calls = {}, 0
        self.inputs = {"images": ((None, None, None, 3), np.dtype("uint8"))}

    def __call__(self, inputs):
        self.calls += 1
        outputs = {"boxes": [[[1.0, 1, 9, 9]]], "scores": [[0.9]], "classes": [[0]]}
        outputs |= {"keypoints": [[[[5.0, 5, 1]]]], "num_detections": [1]}
        return {key: np.array(value) for key, value in outputs.items()}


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
