"""Opens the MODEL argument, which is a zoo name, a run folder, a model file or an export.

Importing it needs only NumPy, so that `load` works where only Keras and a backend are installed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from keras_landmarks._environment import import_keras, require_tensorflow
from keras_landmarks._errors import InputError
from keras_landmarks._export.formats import format_at
from keras_landmarks._export.saved_model.versions import latest_version
from keras_landmarks._training.run_folder import RunFolder, is_whole
from keras_landmarks._workflows.zoo import zoo_folders

if TYPE_CHECKING:
    import keras

Model: TypeAlias = "str | Path | keras.Model"


def load(model: Model, *, warm_up: bool = False) -> keras.Model:
    """Returns the Keras model of a zoo name, a run folder, or a `.keras` or `.h5` file.

    It never runs code from the file, whatever the program has told Keras to allow. It works on
    every backend, but warming up needs TensorFlow.

    Args:
        model: A Keras model is taken as it is.
        warm_up: Traces and runs the model now, so that the first real call, of any size, is as fast
            as the rest. The result stands in for the model, which is not changed. Its `model(x)`,
            `predict` and `predict_on_batch` follow changes to the weights, but not to settings.
    """
    loaded = _load_keras_file(model_path(model)) if isinstance(model, str | Path) else model
    loaded = getattr(loaded, "__wrapped__", loaded)
    if not warm_up:
        return loaded
    require_tensorflow("load(warm_up=True)")
    from keras_landmarks._export.verify.probes import probes
    from keras_landmarks._runtimes.warm_up import WarmModel, WarmRuntime

    runtime = WarmRuntime(warm := WarmModel(loaded))
    runtime.warm_up(probes(runtime))
    return warm


def model_path(model: str | Path) -> Path:
    """Returns the path of the `.keras` file or the export that MODEL stands for."""
    path = Path(model)
    for folder in (path, zoo_folders().get(str(model))):
        if folder and RunFolder(folder).model.is_file():
            return RunFolder(folder).model
    if path.is_file() or format_at(path):
        return path
    path = latest_version(path) or path
    if format_at(path):
        return path
    cause = "holds no model.keras or saved_model.pb" if path.exists() else "does not exist"
    raise InputError(f"{path} {cause}, and is none of the zoo's {', '.join(zoo_folders())}.")


def model_name(model: Model) -> str:
    """For the title of a report. A run's model is called after its folder."""
    if not isinstance(model, str | Path):
        return model.name
    path = Path(model).absolute()
    is_in_run = path == RunFolder(path.parent).model
    return (path.parent if is_in_run else path).resolve().name


def _load_keras_file(path: Path) -> keras.Model:
    import_keras()
    from keras_landmarks._runtimes.keras_file import REBUILD, SAVE_AS_HDF5, is_hdf5, open_keras_file

    if (path / "keras_metadata.pb").is_file():
        raise InputError(f"{path} is a SavedModel of Keras 2. {SAVE_AS_HDF5}")
    if format_at(path):
        raise InputError(
            f"{path} is an export. This needs a zoo name, a run folder, or a .keras or .h5 file."
        )
    run = RunFolder(path.parent)
    if path == run.model and run.checkpoint.exists() and not is_whole(path):
        raise InputError(f"{path} is damaged. `train --output {run.path} --resume` restores it.")
    with one_message(path, f" {REBUILD}" if is_hdf5(path) else ""):
        return open_keras_file(path)


@contextmanager
def one_message(path: Path, advice: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each reader has exceptions of its own for a damaged file.
        if isinstance(error, InputError) and str(path) in str(error):
            raise
        # HDF5 reports a truncated file as an OSError, and rebuilding the model cannot help there.
        advice = "" if isinstance(error, OSError) else advice
        cause = _cause(error).rstrip(".")
        raise InputError(f"{path} cannot be loaded: {cause}.{advice}") from error


def _cause(error: BaseException) -> str:
    """Keras wraps an error once for each enclosing layer, with that layer's whole configuration."""
    while re.search("not be deserialized|when deserializing", str(error)) and error.__context__:
        error = error.__context__
    text = str(error).strip() or type(error).__name__
    if ours := re.match(r"Could not locate class '(\w+)'.*?'keras_landmarks>\1'", text, re.DOTALL):
        return f"this keras-landmarks has no {ours[1]}. Upgrade it to use what a newer one wrote."
    if "potential risk" in text:
        return "it holds code, or names another file to read, and neither is ever followed."
    return text.split(" Full object config")[0].splitlines()[0][:400]
