"""Settings that TensorFlow and Keras read once, when they are imported."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def prepare_tensorflow() -> None:
    """Turns on memory reuse and quiet logs for our commands, unless the user has set either."""
    # Without this allocator, CPUs with oneDNN off map fresh memory for every large tensor.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def import_tensorflow() -> None:
    """Hides the oneDNN notice that TensorFlow prints on Intel CPUs even when its logs are off."""
    if "tensorflow" not in sys.modules and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
        with silenced_stderr():
            importlib.import_module("tensorflow")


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
