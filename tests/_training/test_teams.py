import pickle
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import keras_landmarks
from tests import private_network
from tests._training import teams
from tests.tiny_runs import weight_difference, write_squares, write_task

MODELS = {
    "points": (teams.landmarker, teams.points_batch),
    "pose": (teams.detector, teams.pose_batch),
}


@cache
def learnt_alone(model):
    return teams.learn(*MODELS[model], tf.distribute.get_strategy())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teams")
    write_task(folder, "pixels")
    write_squares(folder / "fewer", count=4)
    return folder


@pytest.fixture(scope="module")
def result(folder):
    """A function from a process's name and a result's name to that result."""
    command = [sys.executable, "-m", teams.__name__, folder, "devices"]
    if private_network.is_allowed():
        command = [*private_network.PREFIX, *command, "worker0", "worker1"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=1200)
    assert "Traceback" not in done.stderr, done.stderr
    return lambda process, name: pickle.loads((folder / process / f"{name}.pickle").read_bytes())


@pytest.fixture(scope="module")
def devices(result):
    return lambda name: result("devices", name)


@pytest.fixture(scope="module")
def workers(result):
    if not private_network.is_allowed():
        pytest.skip("`unshare -n` is not allowed here, and workers would listen on every interface")
    return lambda name, ranks=(0, 1): [result(f"worker{rank}", name) for rank in ranks]


@pytest.fixture(scope="module")
def run_alone(folder):
    return keras_landmarks.train(folder / "pixels.toml", folder / "alone")


def test_two_devices_learn_what_one_does(devices):
    assert devices("replicas") == 2
    np.testing.assert_allclose(devices("learnt points"), learnt_alone("points"), 0, 1e-4)


@pytest.mark.parametrize("model", ["points", "pose", "scans"])
def test_plain_fit_works_on_two_devices(model, devices):
    first, second = devices(f"fit {model}")["loss"]
    assert 0 < second < first


def test_plain_fit_validates_on_two_devices(devices):
    assert np.isfinite(devices("fit points")["val_mean_distance"]).all()


@pytest.mark.parametrize("model", MODELS)
def test_two_workers_learn_what_one_process_does(model, workers):
    for learnt in workers(f"learnt {model}"):
        np.testing.assert_allclose(learnt, learnt_alone(model), 0, 1e-4)


def test_plain_fit_works_on_two_workers(workers):
    for history in workers("fit points"):
        assert 0 < history["loss"][1] < history["loss"][0]


def test_ctrl_c_on_one_worker_stops_all_and_they_go_on_without_a_shared_disk(
    workers, folder, run_alone
):
    assert [type(error) for error in workers("interrupted")] == [KeyboardInterrupt] * 2
    assert workers("resumed") == [None, None]
    assert "\n8," in (folder / "worker0" / "run" / "history.csv").read_text()
    assert weight_difference(folder / "worker0" / "run", run_alone) < 1e-4
    assert {path.suffix for path in (folder / "worker1").iterdir()} == {".pickle"}


def test_the_chiefs_minutes_hold_for_all_and_batches_are_made_to_divide(workers, folder):
    assert workers("timed") == [None, None]
    recipe = tomllib.loads((folder / "worker0" / "timed" / "recipe.toml").read_text())
    assert recipe["training"]["steps"] < 10
    assert recipe["training"]["batch_size"] == 4


def test_a_fault_in_one_workers_data_ends_all_with_its_cause(workers, folder):
    assert all("nowhere does not exist" in str(error) for error in workers("no data"))
    assert all("different data" in str(error) for error in workers("other data"))
    assert not {"none", "other"} & {path.name for path in (folder / "worker0").iterdir()}


def test_a_lost_worker_ends_the_chief_and_the_run_goes_on_alone(workers, folder, run_alone):
    (error,) = workers("lost", ranks=[0])
    assert isinstance(error, ConnectionError) and "--resume" in str(error)
    run = keras_landmarks.train(output=folder / "worker0" / "lost", resume=True)
    assert weight_difference(run, run_alone) < 1e-4
