"""Resamples images and volumes of any size, in builtin TFLite ops."""

import math

from keras import ops

from keras_landmarks._backend import Tensor, primitives, scans
from keras_landmarks._geometry.grids import cells_to_voxels
from keras_landmarks._geometry.tensor_affines import compose, floats, identity
from keras_landmarks._ops.tensors import sizes

FAR_OUTSIDE = 1e20


def sample(image: Tensor, grids: Tensor, shape: list, *, repeat_edge: bool = False) -> Tensor:
    """Interpolates (*S, C) linearly on N grids of `shape` -> (N, *shape, C), with zeros outside.

    `grids` (N, D + 1, D + 1) maps a grid's index to the image's. With `repeat_edge`, the nearest
    pixel stands in for those outside.
    """
    *grid, channels = sizes(image)
    margins = [[1, 2 + scans.spare_room(size)] for size in grid]
    # LiteRT pads one row of the last axis at a time, so merge the channels into the previous axis.
    rows = ops.reshape(image, [*grid[:-1], grid[-1] * channels])
    padded = ops.pad(rows, [*margins[:-1], [margin * channels for margin in margins[-1]]])
    extent = [size + sum(margin) for size, margin in zip(grid, margins, strict=True)]
    edges = scans.shape_vector(image) if repeat_edge else None
    return _interpolated(padded, extent, channels, grids, shape, edges)


@scans.compiled
def _interpolated(
    padded: Tensor, extent: list, channels: int, grids: Tensor, shape: list, edges: Tensor | None
) -> Tensor:
    rank, count = len(shape), sizes(grids)[0]
    # Keep NaN out of the indices. Clipping the indices instead is slow, as LiteRT's integers are.
    grids = ops.where(ops.abs(grids) < FAR_OUTSIDE, grids, -FAR_OUTSIDE)
    start, fractions = 0, []
    for axis in range(rank):
        position = grids[:, axis, rank:] + 1
        for along, size in enumerate(shape):
            steps = grids[:, axis, along : along + 1] * _float_range(size)
            position = ops.expand_dims(position, 2) + ops.expand_dims(steps, 1)
            position = ops.reshape(position, [count, -1])
        first = 0.0 if edges is None else 1.0
        last = ops.cast(extent[axis] - 2, "float32") if edges is None else edges[axis]
        position = ops.minimum(ops.maximum(ops.reshape(position, [-1]), first), last)
        cell = ops.floor(position)
        fractions.append(position - cell)
        start = start * extent[axis] + ops.cast(cell, "int32")
    values = ops.reshape(padded, [-1] if channels == 1 else [-1, channels])

    def blend(axis: int, offset: int | Tensor) -> Tensor:
        if axis == rank:
            return primitives.gather(values, start + offset)
        lower = blend(axis + 1, offset)
        upper = blend(axis + 1, offset + math.prod(extent[axis + 1 :]))
        fraction = fractions[axis] if channels == 1 else ops.expand_dims(fractions[axis], 1)
        return lower + fraction * (upper - lower)

    return ops.reshape(blend(0, 0), [count, *shape, channels])


def shrink(volume: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
    """Smooths and shrinks (D, H, W) by about `factors` (3,), over the same field of view.

    Also returns the affine from a new index to an old one. Reversing or reordering the input's
    axes only reverses or reorders the result.
    """
    new, steps, is_smaller, to_old = _shrunk_grid(scans.shape_vector(volume), factors)
    # Skip a scan that is already coarse enough: it would be multiplied by three identity matrices.
    shrunk = scans.cond(
        is_smaller, lambda: _averaged(volume, scans.to_sizes(new), steps), lambda: volume
    )
    return shrunk, to_old


@scans.compiled
def _shrunk_grid(old: Tensor, factors: Tensor) -> tuple[Tensor, ...]:
    # Common spacings give exact halves, where rounding at 0.5 would depend on float noise.
    new = ops.maximum(ops.floor(old / ops.maximum(factors, 1.0) + 0.537), 1.0)
    new = ops.where(new < old, new, old)  # A NaN would be cast to a size of 2^31.
    steps = old / new
    to_old = compose(identity(3) * steps, cells_to_voxels(floats([0, 0, 0]), steps))
    return new, steps, ops.any(new < old), to_old


@scans.compiled
def _averaged(volume: Tensor, new: list, steps: Tensor) -> Tensor:
    old = sizes(volume)
    for axis in range(3):
        centres = cells_to_voxels(_float_range(new[axis]), steps[axis])
        distances = ops.abs(ops.expand_dims(centres, 1) - _float_range(old[axis]))
        weights = ops.maximum(steps[axis] - distances, 0.0)
        weights /= ops.sum(weights, 1, keepdims=True)
        # Each product moves its axis to the end, so three of them restore the order.
        # The batch axis of length one is there because LiteRT accelerates batched products.
        lines = ops.reshape(volume, [1, old[axis], -1])
        volume = ops.matmul(
            ops.transpose(lines, [0, 2, 1]), ops.expand_dims(ops.transpose(weights), 0)
        )
    return ops.reshape(volume, new)


def _float_range(count: int | Tensor) -> Tensor:
    return ops.cast(ops.arange(count, dtype="int32"), "float32")
