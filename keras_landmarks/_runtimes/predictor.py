"""One way to call a model, whether it is a Keras model or an export."""

import json
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import numpy as np

from keras_landmarks._errors import InputError, refuse_newer
from keras_landmarks._input_range import INPUT_RANGE
from keras_landmarks._runtimes.metadata import METADATA_FORMAT, Described, Metadata, lacks_units

Arrays = dict[str, np.ndarray]
TaskMetadata = TypeVar("TaskMetadata", bound=Metadata)
#: The tasks' name for a model's only output. An export uses it only for true probabilities.
LONE_OUTPUT = "probabilities"
#: At most this many results of `with_options` are kept. Each has its own weights and graph.
MOST_VARIANTS = 4


class Predictor(ABC, Generic[TaskMetadata]):
    """Maps named arrays to named arrays. It checks and casts inputs, and a subclass runs them."""

    metadata: TaskMetadata
    inputs: Described
    outputs: Described
    #: Whether several threads may call it at once.
    is_thread_safe = False
    #: The names of an export's signatures.
    signatures: Any = ("serving_default",)
    #: An export that is made of several files has a predictor for each, under the file's name.
    files: Mapping[str, "Predictor"] = {}
    #: True for an export of version 0.1.0 that takes float 2D images, and states no range.
    predates_input_range = False

    @property
    def output_names(self) -> list[str]:
        return list(self.outputs) if len(self.outputs) > 1 else [LONE_OUTPUT]

    @property
    def image_rank(self) -> int:
        """The rank of the largest input, with its batch and channel axes."""
        return max(len(shape) for shape, _ in self.inputs.values())

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """Like `run`, but a lone output is always called "probabilities"."""
        return dict(zip(self.output_names, self.run(inputs).values(), strict=True))

    def run(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        arrays = {}
        for name, (shape, dtype) in self.inputs.items():
            if name not in inputs:
                raise InputError(f"The model needs an input {name!r}. Received: {list(inputs)}")
            arrays[name] = np.asarray(inputs[name], dtype)
            if not fits(arrays[name].shape, shape):
                raise InputError(
                    f"The model takes {name} of shape {shape}. Received: {arrays[name].shape}"
                    + (". It was made for that one size." if all(shape) else "")
                )
        outputs = self._run(arrays)
        return {name: np.asarray(outputs[name]) for name in self.outputs}

    def with_options(self, **changes: Any) -> "Predictor | None":
        """Returns the model with other settings, or None if they are fixed, as in an export."""
        return None

    @abstractmethod
    def _run(self, inputs: Arrays) -> Mapping[str, Any]: ...

    def _read_metadata(self, file: Path | zipfile.Path | None, export: Path) -> None:
        """Another tool's export has no such file."""
        self._take_metadata(
            json.loads(file.read_bytes()) if file and file.exists() else None, export
        )

    def _take_metadata(self, stored: dict[str, Any] | None, export: Path) -> None:
        """Call this once `inputs` is set."""
        if stored is not None:
            refuse_newer(stored.pop("format", None), METADATA_FORMAT, export)
            if INPUT_RANGE not in stored and lacks_units(stored, self.inputs):
                self.predates_input_range = self.image_rank == 4
            elif stored.get(INPUT_RANGE) is None:
                stored.pop(INPUT_RANGE, None)
        self.metadata = cast(TaskMetadata, stored or {})


def fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(fixed in (None, size) for size, fixed in pairs)
