import json
import marshal
import shutil
import zipfile
from base64 import b64encode
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
from keras.src.saving.serialization_lib import SafeModeScope, in_safe_mode

import keras_landmarks
from keras_landmarks import InputError
from tests.phantom_run import run_cli

KERAS_2 = Path(__file__).with_name("keras_2")


@pytest.mark.parametrize(("name", "copy"), [("sequential", "old.h5"), ("functional", "old.keras")])
def test_a_keras_2_classifier_is_made_dense(name, copy, tmp_path):
    old = shutil.copy(KERAS_2 / f"{name}.h5", tmp_path / copy)
    result = run_cli("densify", old, "--padding", "valid", "--output", tmp_path / "dense.keras")
    assert result.exit_code == 0
    # The functional one divides by 127.5 itself.
    assert ("--input-range" in result.stderr) == (name == "sequential")
    with h5py.File(old) as file:
        found = keras_landmarks.load(tmp_path / "dense.keras")(file["patches"][:])
        np.testing.assert_allclose(found[:, 0, 0], file["answers"], atol=1e-5)


def with_layer(layer, path):
    """A Keras 2 file that has one more layer."""
    with h5py.File(shutil.copy(KERAS_2 / "sequential.h5", path), "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"].append(layer)
        file.attrs["model_config"] = json.dumps(config)


def test_a_file_that_cannot_be_converted_says_how_to(tmp_path):
    with_layer({"class_name": "Unknown", "config": {}}, tmp_path / "custom.h5")
    h5py.File(tmp_path / "weights.h5", "w").close()
    for name in ["custom.h5", "weights.h5"]:
        with pytest.raises(InputError, match=rf"{name}[^\n]*load_weights[^\n]*$"):
            keras_landmarks.load(tmp_path / name)
    (tmp_path / "cut.h5").write_bytes((KERAS_2 / "sequential.h5").read_bytes()[:9000])
    with pytest.raises(InputError, match=r"cut.h5 cannot be loaded: .*truncated"):
        keras_landmarks.load(tmp_path / "cut.h5")


@pytest.fixture
def unsafe_program():
    with SafeModeScope(None):  # which puts back what it found
        keras.config.enable_unsafe_deserialization()
        yield
        assert in_safe_mode() is False


def with_lambda(function, path):
    keras.Sequential([keras.Input((3, 3, 1)), keras.layers.Lambda(keras.ops.relu)]).save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(parts["config.json"])
    config["config"]["layers"][1]["config"]["function"] = function
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (parts | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)


@pytest.mark.usefixtures("unsafe_program")
@pytest.mark.parametrize("name", ["code.keras", "code.h5"])
def test_no_command_runs_a_lambda_whatever_the_program_allows(name, tmp_path):
    source = f"lambda x: (open({str(tmp_path / 'ran')!r}, 'w').close(), x)[1]"
    code = b64encode(marshal.dumps(eval(source).__code__)).decode()
    if name.endswith(".h5"):
        layer = {"class_name": "Lambda", "config": {"function": [code, None, None]}}
        with_layer(layer, tmp_path / name)
    else:
        stored = {"code": code, "defaults": None, "closure": None}
        with_lambda({"class_name": "__lambda__", "config": stored}, tmp_path / name)
    for use in [
        keras_landmarks.load,
        lambda model: keras_landmarks.densify(model, tmp_path / "dense.keras"),
        lambda model: keras_landmarks.export(model, tmp_path / "export"),
    ]:
        with pytest.raises(InputError, match=r"holds code \(a Lambda layer\)"):
            use(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_lambda_may_name_only_a_function_that_computes(tmp_path):
    def naming(module, name):
        function = {"module": module, "class_name": "function", "config": name}
        with_lambda(function, tmp_path / f"{name}.keras")
        return tmp_path / f"{name}.keras"

    assert keras_landmarks.load(naming("keras.ops", "abs"))(-np.ones((1, 3, 3, 1)))[0, 0, 0] == 1
    for module, name in [("keras.utils", "set_random_seed"), ("keras.config", "set_floatx")]:
        with pytest.raises(InputError, match=f"a call of {module}.{name}"):
            keras_landmarks.load(naming(module, name))


@pytest.mark.usefixtures("unsafe_program")
def test_no_layer_opens_another_file(tmp_path):
    (tmp_path / "words.txt").write_text("private\n")
    for kind, key in [("StringLookup", "vocabulary"), ("TFSMLayer", "filepath")]:
        layer = {"class_name": kind, "config": {key: str(tmp_path / "words.txt")}}
        with_layer(layer, tmp_path / "reads.h5")
        with pytest.raises(InputError, match="it holds code"):
            keras_landmarks.load(tmp_path / "reads.h5")
