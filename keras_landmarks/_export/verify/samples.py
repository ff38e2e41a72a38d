"""Reads the user's files, stored arrays or arrays in memory as inputs for a model."""

import itertools
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._input_range import HOW_TO_STATE, INPUT_RANGE
from keras_landmarks._runtimes.input_units import in_range, refuse_narrower
from keras_landmarks._runtimes.metadata import float_image, lacks_units
from keras_landmarks._runtimes.predictor import Arrays, Predictor, fits
from keras_landmarks._tasks.examples import Sample
from keras_landmarks._tasks.inputs.images import centred
from keras_landmarks._tasks.inputs.kind import InputKind
from keras_landmarks._tasks.registry import input_kind_for_model
from keras_landmarks._tasks.samples import default_inputs, file_samples

# At most this many items are read from an iterable, because it may be endless.
MOST_ITEMS = 256
# This many arrays are inspected to see whether the data is in the range that the model expects.
MOST_INSPECTED = 32

Loader = Callable[[], Arrays]


@dataclass(frozen=True)
class Samples:
    """Each loader gives one example, as a batch that the export takes."""

    #: An int8 export takes the range of each tensor from these.
    for_ranges: list[Loader]
    compared: list[Loader]


def read_samples(predictor: Predictor, data: Any, options: Mapping[str, Any]) -> Samples:
    if not isinstance(data, str | Path):
        loaders = _from_arrays(predictor, data, "The data")
    elif not Path(data).exists():
        raise InputError(f"{data} does not exist.")
    elif Path(data).suffix.lower() in (".npy", ".npz"):
        loaders = _from_arrays(predictor, _stored_arrays(Path(data)), str(data))
    else:
        readers = file_samples(predictor, Path(data), options)
        _require_units(predictor, f"those in {data}")
        loaders = [partial(_batch, predictor, read, str(file)) for file, read in readers.items()]
    range_count, compared_count = (input_kind_for_model(predictor) or InputKind).sample_counts
    for_ranges = Sample(loaders, range_count).chosen()
    # Examples that were not used to measure ranges show best how the export does on new data.
    spare = [loader for loader in loaders if loader not in for_ranges]
    candidates = [*spare, *for_ranges][: max(len(spare), compared_count)]
    return Samples(for_ranges, Sample(candidates, compared_count).chosen())


def _require_units(predictor: Predictor, given: str) -> None:
    if lacks_units(predictor.metadata, predictor.inputs):
        raise InputError(
            f"The model takes floats, and does not say whether it expects values like {given}. "
            f"{HOW_TO_STATE}"
        )


def _stored_arrays(path: Path) -> Any:
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        with stored:
            return dict(stored)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} holds no plain NumPy arrays.") from error


def _from_arrays(predictor: Predictor, data: Any, source: str) -> list[Loader]:
    if not isinstance(data, Iterable):
        raise InputError(f"data is a path, arrays or a dictionary of them. Received: {data!r}")
    is_one_batch = isinstance(data, Mapping) or hasattr(data, "shape")
    batches = [data] if is_one_batch else itertools.islice(data, MOST_ITEMS)
    examples = [example for batch in batches for example in _examples(predictor, batch, source)]
    if not examples:
        raise InputError(f"{source} holds no example.")
    if name := float_image(predictor.inputs):
        images = [example[name] for example in Sample(examples, MOST_INSPECTED).chosen()]
        if any(image.dtype.kind in "iu" for image in images):
            _require_units(predictor, "the whole numbers of the data")
        elif images[0].dtype.kind == "f" and (expected := predictor.metadata.get(INPUT_RANGE)):
            refuse_narrower(images, expected, source)
    return [partial(_batch, predictor, example.copy, source) for example in examples]


def _examples(predictor: Predictor, batch: Any, source: str) -> Iterator[Arrays]:
    if isinstance(batch, tuple):  # (inputs, labels), as `fit` takes them
        batch = batch[0]
    names = [name for name in predictor.inputs if name not in default_inputs(predictor)]
    if not isinstance(batch, Mapping):
        batch = {"an array": batch}
    if len(names) == len(batch) == 1:
        batch = dict(zip(names, batch.values(), strict=True))
    if not batch.keys() >= set(names):
        raise InputError(f"{source} must have the arrays {names}. It has: {list(batch)}")
    arrays = {
        name: _with_all_axes(np.asarray(batch[name]), predictor.inputs[name][0]) for name in names
    }
    if len({len(array) for array in arrays.values()}) > 1:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise InputError(f"{source} has different numbers of examples: {shapes}")
    for rows in zip(*arrays.values(), strict=True):
        yield dict(zip(names, rows, strict=True))


def _with_all_axes(array: np.ndarray, shape: tuple[int | None, ...]) -> np.ndarray:
    """Adds the batch axis to a single example, and the channel axis to single-channel data."""
    if array.ndim < len(shape) and shape[-1] == 1 and array.shape[-1:] != (1,):
        array = array[..., None]
    return array[None] if array.ndim < len(shape) else array


def _batch(predictor: Predictor, read: Callable[[], Arrays], source: str) -> Arrays:
    batch, example = {}, default_inputs(predictor) | read()
    for name, (shape, dtype) in predictor.inputs.items():
        array = given = np.asarray(example[name])
        if array.ndim == len(shape) - 1 >= 3:
            sizes = zip(shape[1:-1], array.shape, strict=False)
            array = centred(array, [fixed or size for fixed, size in sizes])
        if array.dtype.kind not in "biuf" or not fits(array.shape, shape[1:]):
            raise InputError(
                f"{source} has examples of shape {given.shape} and type {given.dtype}, "
                f"but the model takes {name} of shape {shape}."
            )
        if name == float_image(predictor.inputs) and INPUT_RANGE in predictor.metadata:
            array = in_range(array, predictor.metadata[INPUT_RANGE], source)
        batch[name] = np.stack([array.astype(dtype)] * (shape[0] or 1))
        if dtype.kind != "f" and not np.array_equal(batch[name][0], array):
            raise InputError(
                f"{source} has values from {array.min():g} to {array.max():g} that do not fit "
                f"{name}, which is {dtype}."
            )
    return batch
