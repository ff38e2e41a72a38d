"""Generated inputs, for when the user has given no data."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from keras_landmarks._input_range import INPUT_RANGE
from keras_landmarks._runtimes.keras_model import REFUSALS
from keras_landmarks._runtimes.metadata import float_image
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.registry import task_for_model

# Multiples of the strides that users' U-Nets have, by the rank of the input.
NOISE_SIDES = {4: (64, 256), 5: (32, 64)}
GROWTH = {4: 32, 5: 16}


def probes(predictor: Predictor) -> Iterator[Arrays]:
    """Yields inputs, the most informative first. A user's model may refuse the size of some."""
    task, rank = task_for_model(predictor), predictor.image_rank
    if task and rank in NOISE_SIDES:
        # A user's model may share an output's name with a task, and little else.
        with suppress(KeyError, *REFUSALS):
            yield from filter(None, [task.probe(predictor)])
    for side in NOISE_SIDES.get(rank, (64,)):
        yield _noise(predictor, side)


def enlarged(predictor: Predictor, inputs: Arrays) -> Arrays | None:
    """Returns the inputs with a larger batch and larger images, or None if no size is free."""
    shapes = {name: shape for name, (shape, _) in predictor.inputs.items()}
    has_free_batch = all(shape[:1] == (None,) for shape in shapes.values())
    larger = {}
    for name, shape in shapes.items():
        array = inputs[name]
        if growth := GROWTH.get(len(shape)):
            margins = [(0, 0 if size else growth) for size in shape[1:-1]]
            array = np.pad(array, [(0, 0), *margins, (0, 0)], "edge")
        second = np.flip(array, 1) if array.ndim in GROWTH else array
        larger[name] = np.concatenate([array, second]) if has_free_batch else array
    return larger if any(x.shape != inputs[name].shape for name, x in larger.items()) else None


def shifted(inputs: Arrays, pixels: int) -> Arrays:
    """Shifts images to vary the rounding. A mirror image might show a model nothing at all."""
    return {
        name: np.roll(array, pixels, (1, 2)) if array.ndim in GROWTH else array
        for name, array in inputs.items()
    }


def _noise(predictor: Predictor, side: int) -> Arrays:
    rng = np.random.default_rng(0)
    arrays: Arrays = {}
    for name, (shape, dtype) in predictor.inputs.items():
        sizes = [size or (side if axis else 1) for axis, size in enumerate(shape)]
        if dtype.kind == "f":
            stated = name == float_image(predictor.inputs) and predictor.metadata.get(INPUT_RANGE)
            black, white = stated or (0, 1)
            arrays[name] = rng.uniform(black, white, sizes)
        else:  # Integer inputs other than images are sizes or indices.
            arrays[name] = rng.integers(256, size=sizes) if len(shape) > 2 else np.ones(sizes)
    return arrays
