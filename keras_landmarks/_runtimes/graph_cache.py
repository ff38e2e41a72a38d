"""Keeps the traced graphs of `.keras` files in the user's cache folder.

Tracing takes several times as long as importing TensorFlow. An entry is a zip file, whose checksums
show any damage. It is put in place by one rename, so processes need no lock.
"""

import functools
import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras
import numpy as np
import platformdirs
import tensorflow as tf

from keras_landmarks._files import remove_abandoned_scratch, written_whole
from keras_landmarks._runtimes.frozen_graph import FrozenGraph
from keras_landmarks._runtimes.metadata import Described
from keras_landmarks._runtimes.predictor import MOST_VARIANTS, Predictor

MOST_ENTRIES = 16
#: A graph holds at most 2 GB, and has a copy of a weight for each place that reads it.
LARGEST_FILE = 200_000_000
PACKAGE = Path(__file__).parents[1]
#: The parts of this package whose code decides what a model's graph is.
TRACED = ("_backend", "_geometry", "_ops", "_runtimes", "layers", "models")
#: In a configuration, these name a class or a function that is neither Keras's nor ours.
FOREIGN = re.compile(r'"module": "(?!keras[._"])|"(?!keras_landmarks>)[\w.]+>\w+"')
_DAMAGED = (
    OSError,
    KeyError,
    ValueError,
    EOFError,
    NotImplementedError,
    zipfile.BadZipFile,
    zlib.error,
)

Entry = tuple[bytes, dict[str, Any]]


def can_be_cached(path: Path) -> bool:
    """Code from elsewhere could change without the key changing."""
    with suppress(*_DAMAGED), zipfile.ZipFile(path) as archive:
        is_small = path.stat().st_size <= LARGEST_FILE
        return is_small and not FOREIGN.search(archive.read("config.json").decode())
    return False


class CachedModel(FrozenGraph):
    """A `.keras` file, which `load` opens only if the cache has no graph for it."""

    def __init__(self, path: Path, load: Callable[[], keras.Model], changes: str = "{}") -> None:
        """`changes` are those of `with_options`, as JSON."""
        file = platformdirs.user_cache_path("keras-landmarks") / f"{_key(path, changes)}.zip"
        if not (entry := _read(file)):
            model = load()
            entry = _traced(model if changes == "{}" else model.with_options(**json.loads(changes)))
            # The model may have been replaced meanwhile, as a run's is.
            if file.stem == _key(path, changes):
                _store(file, entry)
        graph, about = entry
        inputs, outputs = (_described(about[side]) for side in ("inputs", "outputs"))
        super().__init__(graph, inputs, outputs, about["metadata"])
        self._has_options = about["has_options"]
        self._variant = functools.lru_cache(MOST_VARIANTS)(
            functools.partial(CachedModel, path, load)
        )

    def with_options(self, **changes: Any) -> Predictor | None:
        return self._variant(json.dumps(changes, sort_keys=True)) if self._has_options else None


def _key(path: Path, changes: str) -> str:
    total = hashlib.sha256(f"{tf.__version__} {keras.__version__} {changes}".encode())
    total.update(_source_digest())
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: total).hexdigest()


@functools.cache
def _source_digest() -> bytes:
    """Unlike our version number, it also tells two checkouts apart."""
    files = sorted(file for part in TRACED for file in (PACKAGE / part).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()


def _traced(model: keras.Model) -> Entry:
    from keras_landmarks._runtimes import keras_model
    from keras_landmarks._runtimes.freezing import freeze

    specs = keras_model.input_specs(model)
    graph, outputs = freeze(model, functools.partial(keras_model.call_named, model), specs)
    about = {
        side: {name: [shape, dtype.name] for name, (shape, dtype) in tensors.items()}
        for side, tensors in [
            ("inputs", keras_model.described(specs)),
            ("outputs", keras_model.declared_outputs(model)),
        ]
    }
    assert list(about["outputs"]) == list(outputs)
    others = {
        "metadata": keras_model.metadata_of(model),
        "has_options": hasattr(model, "with_options"),
    }
    return graph.SerializeToString(), json.loads(json.dumps(about | others))


def _read(file: Path) -> Entry | None:
    try:
        with zipfile.ZipFile(file) as archive:
            entry = archive.read("graph.pb"), json.loads(archive.read("about.json"))
    except _DAMAGED:
        return None
    with suppress(OSError):
        file.touch()
    return entry


def _store(file: Path, entry: Entry) -> None:
    """A cache that is full or read-only only costs time."""
    with suppress(OSError):
        # It holds the weights of the user's models.
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        remove_abandoned_scratch(file.parent)
        with written_whole(file) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            archive.writestr("graph.pb", entry[0])
            archive.writestr("about.json", json.dumps(entry[1]))
        entries = sorted(file.parent.glob("*.zip"), key=lambda x: x.stat().st_mtime, reverse=True)
        for old in entries[MOST_ENTRIES:]:
            old.unlink()


def _described(stored: dict[str, Any]) -> Described:
    return {name: (tuple(shape), np.dtype(dtype)) for name, (shape, dtype) in stored.items()}
