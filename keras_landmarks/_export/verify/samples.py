"""The user's data as inputs of a model: files, stored arrays, or arrays in memory."""

import copy
import itertools
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from keras_landmarks._errors import InputError
from keras_landmarks._export.verify.probes import image_rank
from keras_landmarks._runtimes.input_units import float_image, in_range, refuse_narrower
from keras_landmarks._tasks import all_tasks, task_for_outputs
from keras_landmarks._tasks.inputs.image_units import read_for
from keras_landmarks._tasks.landmarks.examples import LandmarksData
from keras_landmarks._tasks.landmarks.predicting import model_inputs, read_for_model
from keras_landmarks._tasks.pixels.tiles import TILE
from keras_landmarks._tasks.pose.detector import THRESHOLDS
from keras_landmarks._tasks.task import Arrays, Predictor
from keras_landmarks._training.recipes import make_data
from keras_landmarks.io.images.read import find_images
from keras_landmarks.io.input_range import HOW_TO_STATE, INPUT_RANGE, states_units
from keras_landmarks.io.scan_folders import find_scans

# How many calibrate, and how many are compared. One scan gives a network hundreds of crops.
IMAGES, SCANS = (32, 8), (4, 2)
# An iterable may be endless.
MOST_ITEMS = 256

Loader = Callable[[], Arrays]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Samples:
    """Each loader gives one example, as a batch that the export takes."""

    calibrating: list[Loader]
    compared: list[Loader]


def read_samples(predictor: Predictor, data: Any, options: Mapping[str, Any]) -> Samples:
    if not isinstance(data, str | Path):
        loaders = _from_arrays(predictor, data, "The data")
    elif not Path(data).exists():
        raise InputError(f"{data} does not exist.")
    elif Path(data).suffix.lower() in (".npy", ".npz"):
        loaders = _from_arrays(predictor, _stored_arrays(Path(data)), str(data))
    else:
        loaders = _from_files(predictor, Path(data), options)
    counts = SCANS if image_rank(predictor) == 5 else IMAGES
    calibrating = _spread(loaders, counts[0])
    # Examples that set no range show best how the export does on new ones.
    spare = [loader for loader in loaders if loader not in calibrating]
    return Samples(
        calibrating, _spread([*spare, *calibrating][: max(len(spare), counts[1])], counts[1])
    )


def _spread(items: list[Item], count: int) -> list[Item]:
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _from_files(predictor: Predictor, path: Path, options: Mapping[str, Any]) -> list[Loader]:
    rank = image_rank(predictor)
    images, *others = [name for name in predictor.inputs if name not in (*THRESHOLDS, "affine")]
    if others or rank not in (4, 5):
        raise InputError(
            f"The model takes {list(predictor.inputs)}, which {path} cannot supply. "
            "Give --data a .npz file with an array for each."
        )
    if rank == 5:
        data = make_data(all_tasks()["landmarks"], path, options)
        assert isinstance(data, LandmarksData)
        files, read = find_scans(_training_part(path)), partial(_read_scan, predictor, images, data)
    else:
        given = {key: value for key, value in options.items() if key == "channels"}
        channels = make_data(all_tasks()["pixels"], path, given).model_dump()["channels"]
        files, read = _image_files(path, options), partial(_read_image, predictor, images, channels)
    if not files:
        raise InputError(f"{path} holds no {'scans' if rank == 5 else 'images'}.")
    _require_units(predictor, f"those in {path}")
    return [partial(read, file) for file in files]


def _require_units(predictor: Predictor, given: str) -> None:
    if float_image(predictor.inputs) and not states_units(predictor.metadata):
        raise InputError(
            f"The model takes floats, and does not say whether it expects values like {given}. "
            f"{HOW_TO_STATE}"
        )


def _training_part(path: Path) -> Path:
    return path / "train" if (path / "train").is_dir() else path


def _image_files(path: Path, options: Mapping[str, Any]) -> list[Path]:
    for task in all_tasks().values():
        if task.recognises(path) and (
            files := task.training_images(make_data(task, path, options))
        ):
            return files
    folder = _training_part(path)
    return find_images(folder) if folder.is_dir() else [path]


def _read_scan(predictor: Predictor, name: str, data: LandmarksData, file: Path) -> Arrays:
    inputs = model_inputs(read_for_model(file, data, predictor.metadata.get("fine_spacing_mm")))
    return _batch(predictor, {name: inputs["images"][0], "affine": inputs["affine"][0]}, str(file))


def _read_image(predictor: Predictor, name: str, channels: list[int] | None, file: Path) -> Arrays:
    of_images = copy.copy(predictor)
    of_images.inputs = {name: predictor.inputs[name]}
    shape, pixels = predictor.inputs[name][0], read_for(of_images, file, channels=channels)
    pixels = np.broadcast_to(pixels, (*pixels.shape[:2], shape[-1] or 1))
    task = task_for_outputs(predictor.output_names)
    if task and task.letterboxes and all(shape[1:3]):
        pixels = np.round(tf.image.resize_with_pad(pixels, *shape[1:3]))
    elif "patch_size" in predictor.metadata:  # It sees no further in a larger image.
        limits = zip(shape[1:3], pixels.shape, strict=False)
        pixels = _centred(pixels, [fixed or min(size, TILE) for fixed, size in limits])
    return _batch(predictor, {name: pixels}, str(file))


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
        images = [example[name] for example in _spread(examples, IMAGES[0])]
        if any(image.dtype.kind in "iu" for image in images):
            _require_units(predictor, "the whole numbers of the data")
        elif images[0].dtype.kind == "f" and (expected := predictor.metadata.get(INPUT_RANGE)):
            refuse_narrower(images, expected, source)
    return [partial(_batch, predictor, example, source) for example in examples]


def _examples(predictor: Predictor, batch: Any, source: str) -> Iterator[Arrays]:
    if isinstance(batch, tuple):  # (inputs, labels), as `fit` takes them
        batch = batch[0]
    names = [name for name in predictor.inputs if name not in THRESHOLDS]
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
    """A lone example may lack the batch axis, and one channel its own."""
    if array.ndim < len(shape) and shape[-1] == 1 and array.shape[-1:] != (1,):
        array = array[..., None]
    return array[None] if array.ndim < len(shape) else array


def _batch(predictor: Predictor, example: Mapping[str, Any], source: str) -> Arrays:
    batch = {}
    for name, (shape, dtype) in predictor.inputs.items():
        array = given = np.asarray(example[name] if name in example else THRESHOLDS[name])
        if array.ndim == len(shape) - 1 >= 3:
            sizes = zip(shape[1:-1], array.shape, strict=False)
            array = _centred(array, [fixed or size for fixed, size in sizes])
        if array.dtype.kind not in "biuf" or not tf.TensorShape(shape[1:]).is_compatible_with(
            array.shape
        ):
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


def _centred(image: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Cut to `sizes`, or mirrored up to them, which brings in no new values."""
    starts = [max(have - want, 0) // 2 for have, want in zip(image.shape, sizes, strict=False)]
    image = image[
        tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
    ]
    margins = [(0, want - have) for have, want in zip(image.shape, sizes, strict=False)]
    return np.pad(image, [*margins, (0, 0)], "symmetric")
