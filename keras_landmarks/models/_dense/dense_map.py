"""One tensor of a patch model, for all patches of an image at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from keras_landmarks.layers.patch_extract import PatchExtract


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
            tensor = crop(cropping, dtype=self._dtype)(tensor)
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
