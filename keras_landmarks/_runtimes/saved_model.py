"""Opens a SavedModel, in a folder of any name, as a `Predictor`."""

import errno
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._runtimes.graph_check import side_effects
from keras_landmarks._runtimes.keras_model import described
from keras_landmarks._runtimes.metadata import SAVED_MODEL_METADATA
from keras_landmarks._runtimes.predictor import Arrays, Predictor

CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)


class SavedModelRuntime(Predictor):
    is_thread_safe = True

    def __init__(self, path: Path) -> None:
        self._loaded = load_saved_model(path)
        self.signatures = self._loaded.signatures
        self._signature = self.signatures["serving_default"]
        self.inputs = described(self._signature.structured_input_signature[1])
        self.outputs = described(self._signature.structured_outputs)
        self._read_metadata(path / SAVED_MODEL_METADATA, path)

    def _run(self, inputs: Arrays) -> Mapping[str, Any]:
        return self._signature(**{name: tf.constant(value) for name, value in inputs.items()})


def load_saved_model(path: Path) -> Any:
    """Like `tf.saved_model.load`, but refuses side effects and takes a folder of any name."""
    if found := side_effects(path):
        raise InputError(f"{path} was not loaded: its graph does more than compute ({found}).")
    with for_tensorflow(path) as folder:
        return tf.saved_model.load(folder)


@contextmanager
def for_tensorflow(folder: Path) -> Iterator[str]:
    """Yields a safe name for an existing folder. TensorFlow reads paths as UTF-8 glob patterns."""
    with ExitStack() as stack:
        name = folder.absolute().as_posix()
        if re.search(r"[][*?\\]", name) or os.fsencode(name) != name.encode(errors="replace"):
            link = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "saved_model"
            link.symlink_to(name, target_is_directory=True)
            name = str(link)
        try:
            yield name
        except tf.errors.OpError as error:
            # Only the message tells a full disk from a lack of memory: the error class is the same.
            for number in CANNOT_WRITE:
                if os.strerror(number) in error.message:
                    raise OSError(number, os.strerror(number), str(folder)) from error
            raise
