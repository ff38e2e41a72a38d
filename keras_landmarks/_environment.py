"""Settings that TensorFlow and Keras read once, when they are imported."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def prepare_tensorflow() -> None:
    """For our own commands: the reusing allocator and quiet logs, unless the user chose others."""
    # Without it, on CPUs where oneDNN is off, every large tensor is freshly mapped memory.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"


def import_tensorflow() -> None:
    """On Intel CPUs, TensorFlow announces oneDNN on import even when told to log nothing."""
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
