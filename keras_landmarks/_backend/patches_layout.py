"""Where the cells of each patch lie in a padded image."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_landmarks._backend import Tensor


class Axis(NamedTuple):
    """One spatial axis. Where TensorFlow does not know `length` and `patches`, they are tensors."""

    length: Any
    patches: Any
    size: int
    stride: int
    dilation: int


def cell_indices(axes: Sequence[Axis], arange: Any, reshape: Any) -> Tensor:
    """The flat index of every cell of every patch, in the order (*grid, *size)."""
    starts, offsets = [], []
    for index, axis in enumerate(axes):
        pitch = math.prod(later.length for later in axes[index + 1 :])
        starts.append(arange(axis.patches) * (axis.stride * pitch))
        offsets.append(arange(axis.size) * (axis.dilation * pitch))
    return outer_sum([outer_sum(starts, reshape), outer_sum(offsets, reshape)], reshape)


def outer_sum(vectors: Sequence[Tensor], reshape: Any) -> Tensor:
    total = vectors[0]
    for vector in vectors[1:]:
        total = reshape(reshape(total, [-1, 1]) + vector, [-1])
    return total
