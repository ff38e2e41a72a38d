"""Settings that TensorFlow and Keras read once, when they are imported, and the backend in use."""

import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_landmarks._errors import NeedsTensorFlowError


def prepare_tensorflow() -> None:
    """Turns on memory reuse and quiet logs for our commands, unless the user has set either."""
    # Without this allocator, CPUs with oneDNN off map fresh memory for every large tensor.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def require_tensorflow(what: str) -> None:
    """Raises unless TensorFlow is installed and is Keras's backend. It imports neither."""
    keras = sys.modules.get("keras")
    backend = keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND")
    needed = f"{what} runs only on TensorFlow, unlike the layers, losses, metrics and models"
    if importlib.util.find_spec("tensorflow") is None:
        raise NeedsTensorFlowError(f"{needed}. Install keras-landmarks with its dependencies.")
    if backend and backend != "tensorflow":
        raise NeedsTensorFlowError(f"{needed}. Set KERAS_BACKEND=tensorflow instead of {backend}.")


def import_keras() -> None:
    """Hides the oneDNN notice that TensorFlow prints on Intel CPUs even when its logs are off."""
    if "keras" not in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
        with silenced_stderr():
            importlib.import_module("keras")


@contextmanager
def silenced_stderr() -> Iterator[None]:
    """Discards what native code writes to standard error, which Python cannot redirect."""
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
