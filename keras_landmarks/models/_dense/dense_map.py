"""One tensor of a patch model for all patches at once, and one call of a layer on such tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import keras
import numpy as np

from keras_landmarks._backend import Tensor
from keras_landmarks.layers.patch_extract import PatchExtract


def dtype_of(tensor: Tensor) -> str:
    return keras.backend.standardize_dtype(tensor.dtype)


def as_floats(tensor: Tensor) -> np.ndarray:
    return keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32"))


class NoDenseForm(Exception):
    """Its message completes the sentence "The layer ...", to which the caller adds the name."""


@dataclass(frozen=True)
class DenseMap:
    """For the patch that starts at pixel p, cell j of the patch's tensor is `tensor[p + j * step]`.

    The arrays have one entry for each spatial axis.
    """

    tensor: Any
    #: How many cells the patch model's tensor has.
    cells: np.ndarray
    #: The product of the strides so far.
    step: np.ndarray
    #: How many trailing entries of `tensor` no patch reads, as when pooling drops a last row.
    spare: np.ndarray
    #: Whether the patch model has flattened the cells. They are only moved into the channels when
    #: a layer needs that. The usual next layer, Dense, does not.
    flat: bool = False

    def dilation(self, size: Sequence[int], rate: Any = 1) -> list[int]:
        """The dilation in `tensor` of a window that has `rate` in the patch."""
        return np.where(np.greater(size, 1), self.step * rate, 1).tolist()

    def windowed(self, tensor: Any, size: Any, strides: Any = 1, rate: Any = 1) -> "DenseMap":
        """The map of `tensor`, the result of an unstrided, unpadded window over this map."""
        strides, reach = np.array(strides), (np.array(size) - 1) * rate
        count, dropped = np.divmod(self.cells - 1 - reach, strides)
        spare = self.spare + dropped * self.step
        return DenseMap(tensor, count + 1, self.step * strides, spare)

    def select(self, start: Any, count: Any, strides: Any = 1) -> "DenseMap":
        """Keeps `count` cells from `start`, on each axis."""
        start, count = (np.broadcast_to(x, self.cells.shape) for x in (start, count))
        last = start + (count - 1) * np.array(strides)
        after = self.spare + (self.cells - 1 - last) * self.step
        cropping = list(zip((start * self.step).tolist(), after.tolist(), strict=True))
        crop = keras.layers.Cropping2D if len(cropping) == 2 else keras.layers.Cropping3D
        tensor = self.tensor
        if np.any(cropping):
            tensor = crop(cropping, data_format="channels_last", dtype=self._dtype)(tensor)
        return replace(self, tensor=tensor, cells=count, step=self.step * strides, spare=0 * after)

    def trimmed(self) -> "DenseMap":
        """Crops the spare entries, so that maps of the same grid have the same size."""
        return self.select(0, self.cells)

    def gathered(self) -> "DenseMap":
        """If the patch model has flattened the cells, moves them into the channels."""
        if not self.flat or self.cells.max() == 1:
            return self
        size = self.cells.tolist()
        extract = PatchExtract(size, dilation_rate=self.dilation(size), dtype=self._dtype)
        return self.windowed(extract(self.tensor), size)

    @property
    def _dtype(self) -> str | None:
        return self.tensor.dtype if "float" in self.tensor.dtype else None


@dataclass(frozen=True)
class Traced:
    """A tensor of the patch model."""

    #: Its value on a few sample patches, which gives its shape even where a nested model does not.
    sample: Tensor
    map: DenseMap


@dataclass(frozen=True)
class Call:
    operation: Any
    #: With a `Traced` in place of each tensor.
    args: Sequence[Any]
    kwargs: dict[str, Any]

    @cached_property
    def inputs(self) -> list[Traced]:
        return [x for x in keras.tree.flatten((self.args, self.kwargs)) if isinstance(x, Traced)]

    @cached_property
    def result(self) -> Any:
        return self.run([traced.sample for traced in self.inputs])

    def run(self, tensors: Sequence[Any], operation: Any = None) -> Any:
        """Repeats the call on other tensors, and perhaps with another operation."""
        remaining = iter(tensors)
        args, kwargs = keras.tree.map_structure(
            lambda x: next(remaining) if isinstance(x, Traced) else x, (self.args, self.kwargs)
        )
        return (self.operation if operation is None else operation)(*args, **kwargs)
