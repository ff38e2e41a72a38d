"""Opens a `.keras` or HDF5 model file as data: nothing in it gets to run as code."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras

import keras_landmarks.models  # noqa: F401 (registers our classes)
from keras_landmarks._errors import InputError
from keras_landmarks._internals import (
    SafeModeScope,
    decode_hdf5_config,
    keras_symbol,
    model_from_hdf5,
)
from keras_landmarks._runtimes.keras_2 import in_keras_3_terms

#: A file can name any Keras function for a `Lambda` to call. These ones have no side effects.
COMPUTES = re.compile(
    r"keras\.(ops|activations|losses|metrics|random)\.(?!(deserialize|serialize|get)$)[\w.]+"
    r"|keras\.applications\.[\w.]+\.preprocess_input"
)
#: Keras's own layers that hold a program, or name a file to load.
HOLDS_A_PROGRAM = ("__lambda__", "TFSMLayer", "TorchModuleWrapper")

SAVE_AS_HDF5 = 'Open it with Keras 2 (pip install tf-keras), and call model.save("model.h5").'
REBUILD = (
    "Build the same model in Keras 3, call model.load_weights on this file, "
    'and then model.save("model.keras").'
)


def open_keras_file(path: Path) -> keras.Model:
    # `keras.config.enable_unsafe_deserialization()` would override `safe_mode=True` alone.
    with SafeModeScope(True):
        return _open_hdf5(path) if is_hdf5(path) else _open_archive(path)


def is_hdf5(path: Path) -> bool:
    """Looks at the content, because before version 2.12 Keras also wrote HDF5 as `.keras`."""
    with path.open("rb") as file:
        return file.read(8) == b"\x89HDF\r\n\x1a\n"


def _open_archive(path: Path) -> keras.Model:
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole .keras or .h5 file.")
    with zipfile.ZipFile(path) as archive:
        # Keras does not verify the checksum when it reads the weights.
        if damaged := archive.testzip():
            raise InputError(f"{path} is damaged: {damaged} fails its checksum.")
        config = json.loads(archive.read("config.json"))
        if re.search(rb'"keras_version": *"2\.', archive.read("metadata.json")):
            raise InputError(f"{path} is in Keras 2's form of .keras. {SAVE_AS_HDF5}")
    # The loss and the metrics are never read, so they may be anything.
    _refuse_code({**config, "compile_config": None})
    return keras.saving.load_model(path, compile=False, safe_mode=True)


def _open_hdf5(path: Path) -> keras.Model:
    with path.open("rb") as stream, h5py.File(stream) as file:
        if "model_config" not in file.attrs:
            raise InputError(f"{path} holds no model, and at most its weights. {REBUILD}")
        config = decode_hdf5_config(_text(file.attrs["model_config"]))
        if not _text(file.attrs.get("keras_version", "")).startswith("3."):
            config = in_keras_3_terms(config)
        _refuse_code(config)
        return model_from_hdf5(config, file)


def _text(attribute: str | bytes) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else attribute


def _refuse_code(config: Any) -> None:
    if isinstance(config, dict):
        if code := _code_in(config):
            raise InputError(
                f"it holds code ({code}), which is never run from a file. "
                "Replace that with a layer of Keras's, or a registered one."
            )
        config = list(config.values())
    if isinstance(config, list | tuple):
        for part in config:
            _refuse_code(part)


def _code_in(entry: dict[str, Any]) -> str | None:
    kind, config = entry.get("class_name"), entry.get("config")
    if kind == "Lambda" and isinstance(config, dict):
        function = config.get("function")
        # HDF5 files hold a function's bytecode as a list, or its bare name.
        is_known = isinstance(function, str) and keras.saving.get_registered_object(function)
        if not (is_known or isinstance(function, dict)):
            return "a Lambda layer"
    if kind in HOLDS_A_PROGRAM:
        return "a Lambda layer" if kind == "__lambda__" else f"a {kind}"
    name = f"{entry.get('module')}.{config if kind == 'function' else kind}"
    named = keras_symbol(name)
    if named is None or isinstance(named, type) or COMPUTES.fullmatch(name):
        return None
    return f"a call of {name}"
