"""What a network should answer for a label map."""

import functools
import math
from typing import NamedTuple

from keras import ops

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._ops.instances import shifted, sum_by
from keras_landmarks._ops.tensors import sizes


class Targets(NamedTuple):
    """Each has a row for every voxel of the batch."""

    #: (N, D): the way to the centroid of the voxel's object.
    offsets: Tensor
    #: (N,): the voxels of that object.
    volumes: Tensor


def targets(labels: Tensor) -> Targets:
    """`labels` is (B, *S) int32, with any numbers. The background counts as one more object."""
    batch, *grid = sizes(labels)
    volume = math.prod(grid)
    flat = ops.reshape(labels, [batch, volume])
    starts = ops.expand_dims(ops.arange(batch, dtype="int32") * volume, 1)
    # Sorting gives each object a row in a table whose size does not depend on the labels.
    order = ops.reshape(ops.cast(ops.argsort(flat, 1), "int32") + starts, [-1])
    ordered = ops.reshape(primitives.gather(ops.reshape(flat, [-1]), order), [batch, volume])
    is_new = ops.pad(ops.cast(ordered[:, 1:] != ordered[:, :-1], "int32"), [[0, 0], [1, 0]])
    rows = sum_by(order, ops.reshape(ops.cumsum(is_new, 1) + starts, [-1]), batch * volume)

    cells = ops.meshgrid(*(ops.arange(size, dtype="int32") for size in grid), indexing="ij")
    own = ops.cast(ops.reshape(ops.stack(cells, -1), [volume, len(grid)]), "float32")
    own = ops.tile(own, [batch, 1])
    sums = sum_by(rows, ops.concatenate([ops.ones_like(own[:, :1]), own], 1), batch * volume)
    sums = primitives.gather(sums, rows)
    return Targets(sums[:, 1:] / sums[:, :1] - own, sums[:, 0])


def dilated(values: Tensor, grid: list, reach: int) -> Tensor:
    """The largest of the flat, non-negative `values` within `reach` of each voxel."""
    for axis in range(len(grid)):
        values = functools.reduce(ops.maximum, shifted(values, grid, axis, reach))
    return values
