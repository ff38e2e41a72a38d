"""The intensity levels of a scan, estimated from a small sample of its voxels."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from keras_landmarks._backend import Tensor, primitives, scans
from keras_landmarks._ops.tensors import LARGEST, sizes

# The number is even, so that reversing an axis samples the same voxels.
SAMPLES_A_SIDE = 48
#: The share of voxels at either end that lies beyond a scan's `floor` and `top`.
TAIL = 0.001
#: At least this share of a scan must be empty for `air` to be the level of empty space.
LEAST_AIR = 0.05
#: An image of over 8 bits can exceed its data set's white. It is clipped at this multiple of it.
MOST_OVER_WHITE = 4


class Levels(NamedTuple):
    floor: Tensor
    top: Tensor
    #: The darkest and the brightest level after smoothing, which removes the extremes of noise.
    air: Tensor
    matter: Tensor
    #: The mean absolute deviation of a voxel of air.
    noise: Tensor

    @property
    def contrast(self) -> Tensor:
        return self.matter - self.air

    @property
    def tolerance(self) -> Tensor:
        """How far a voxel may be from a level and still belong to it."""
        return 0.1 * self.contrast + 2 * self.noise


@scans.compiled
def sampled(values: Tensor) -> Tensor:
    """Evenly spaced voxels of (D, H, W), both faces included. Averaging would hide constants."""
    for axis, size in enumerate(sizes(values)):
        count = (min if isinstance(size, int) else ops.minimum)(size, SAMPLES_A_SIDE)
        step = ops.cast(size - 1, "float32") / ops.cast(ops.maximum(count - 1, 1), "float32")
        indices = ops.cast(
            ops.cast(ops.arange(count, dtype="int32"), "float32") * step + 0.5, "int32"
        )
        values = primitives.gather(values, indices, axis=axis)
    return values


def levels(samples: Tensor, counted: Tensor) -> Levels:
    """Uses only the samples at which the 0-or-1 mask `counted` is 1."""
    weights = around(counted, operator.add)
    smooth = around(samples * counted, operator.add) / ops.maximum(weights, 1.0)
    total, others = ops.sum(counted), (1 - counted) * LARGEST

    def highest(values: Tensor, share: float) -> Tensor:
        return at_rank(values * counted - others, total * share)

    air = -highest(-smooth, LEAST_AIR)
    in_air = counted * ones_where(smooth <= air)
    noise = ops.sum(in_air * ops.abs(samples - smooth)) / (ops.sum(in_air) + 1e-6)
    return Levels(
        -highest(-samples, TAIL), highest(samples, TAIL), air, highest(smooth, TAIL), noise
    )


def at_rank(values: Tensor, rank: Tensor) -> Tensor:
    """The value that `rank` others exceed."""
    count = ops.minimum(ops.cast(rank, "int32") + 1, ops.size(values))
    return scans.kth_largest(ops.reshape(values, [-1]), count)


def around(values: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Combines each voxel with its 26 neighbours, which are 0 beyond the faces."""
    values = ops.pad(values, [[1, 1]] * 3)
    values = combine(combine(values[:-2], values[1:-1]), values[2:])
    values = combine(combine(values[:, :-2], values[:, 1:-1]), values[:, 2:])
    return combine(combine(values[:, :, :-2], values[:, :, 1:-1]), values[:, :, 2:])


def ones_where(condition: Tensor) -> Tensor:
    return ops.cast(condition, "float32")


def count_of(values: Tensor) -> Tensor:
    return ops.cast(ops.size(values), "float32")
