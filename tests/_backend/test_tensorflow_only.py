"""What stays on TensorFlow says so in one line under another backend."""

import importlib
import os
import subprocess
import sys

import pytest

import keras_landmarks
from tests.backends import BACKEND

ONE_LINE = r"\A[^\n]* runs only on TensorFlow[^\n]*\Z"


@pytest.fixture
def another_backend(monkeypatch):
    if BACKEND == "tensorflow":
        monkeypatch.setattr("keras.backend.backend", lambda: "jax")


@pytest.mark.parametrize("name", ["train", "predict", "evaluate", "export", "add_nms", "densify"])
def test_the_functions_of_the_commands(name, another_backend):
    with pytest.raises(keras_landmarks.InputError, match=ONE_LINE):
        getattr(keras_landmarks, name)


def test_warming_up(another_backend):
    with pytest.raises(keras_landmarks.InputError, match=ONE_LINE):
        keras_landmarks.load("nuclei", warm_up=True)


def test_the_data_pipelines(another_backend, monkeypatch):
    monkeypatch.delitem(sys.modules, "keras_landmarks.data", raising=False)
    with pytest.raises(ImportError, match=ONE_LINE):
        importlib.import_module("keras_landmarks.data")


def test_the_command_line():
    done = subprocess.run(
        [sys.executable, "-m", "keras_landmarks", "list"],
        env=os.environ | {"KERAS_BACKEND": "jax"},
        capture_output=True,
        text=True,
    )
    assert len(done.stderr.splitlines()) == 1 and "on TensorFlow" in done.stderr
    assert (done.returncode == 0) == (importlib.util.find_spec("tensorflow") is not None)
