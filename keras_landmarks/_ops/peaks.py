"""Finds the peaks of heatmaps, or moves given points to the nearest ones."""

import itertools
import math

from keras import ops

from keras_landmarks._backend import Tensor, primitives, votes
from keras_landmarks._ops.tensors import is_finite, sizes

STEPS = 2


@votes.as_one_step
def heaviest_window(heatmaps: Tensor, *, window: int) -> tuple[Tensor, Tensor]:
    """(B, *S, K) -> the centroid (B, K, D) and mass (B, K) of each heatmap's heaviest window."""
    batch, *grid, landmarks = shape = sizes(heatmaps)
    before = (window - 1) // 2
    sums = ops.stop_gradient(heatmaps)
    for axis, size in enumerate(grid, start=1):
        # Runtimes copy one row of the last axis at a time, so merge all later axes into this one.
        inner = math.prod(shape[axis + 1 :])
        lines = ops.reshape(sums, [-1, size * inner])
        lines = ops.pad(lines, [[0, 0], [before * inner, (window - 1 - before) * inner]])
        shifted = [lines[:, step * inner : (step + size) * inner] for step in range(window)]
        sums = sum(shifted[1:], shifted[0])
    best = primitives.argmax(ops.reshape(sums, [batch, math.prod(grid), landmarks]), 1)

    steps = list(itertools.product(range(-before, window - before), repeat=len(grid)))
    voxel = ops.reshape(ops.arange(batch, dtype="int32"), [-1, 1, 1])
    inside, centre = 1.0, []
    for axis, size in enumerate(grid):
        centre.append(best // math.prod(grid[axis + 1 :]) % size)
        cell = ops.expand_dims(centre[-1], -1) + ops.array([step[axis] for step in steps], "int32")
        clipped = ops.minimum(ops.maximum(cell, 0), size - 1)
        inside = inside * ops.cast(clipped == cell, "float32")
        voxel = voxel * size + clipped
    landmark = ops.reshape(ops.arange(landmarks), [-1, 1])
    weights = votes.look_up(ops.reshape(heatmaps, [-1, landmarks]), voxel, landmark)
    weights = inside * ops.where(is_finite(weights), weights, 0.0)

    mass = ops.sum(weights, -1)
    moments = ops.sum(ops.expand_dims(weights, -1) * ops.array(steps, "float32"), 2)
    shift = moments / ops.expand_dims(ops.where(mass > 0, mass, 1.0), -1)
    return ops.cast(ops.stack(centre, -1), "float32") + shift, mass


def cells_within(points: Tensor, radius: float, grid: list) -> Tensor:
    """How many cells of `grid` lie within `radius` of each of the (N, D) points."""
    reach = math.ceil(radius)
    steps = ops.arange(-reach, reach + 2, dtype="float32")
    squared = ops.zeros_like(points[:, :1])
    for axis, size in enumerate(grid):
        cell = ops.floor(points[:, axis : axis + 1]) + steps
        inside = (cell >= 0) & (cell < ops.cast(size, "float32"))
        along = ops.where(inside, ops.square(cell - points[:, axis : axis + 1]), 2 * radius**2)
        squared = ops.expand_dims(squared, 2) + ops.expand_dims(along, 1)
        squared = ops.reshape(squared, [-1, (2 * reach + 2) ** (axis + 1)])
    # The margin keeps rounding errors from deciding about cells that lie exactly at the radius.
    return ops.sum(ops.cast(squared < radius**2 * (1 - 1e-4), "float32"), 1)


@votes.as_one_step
def mean_shift(heatmaps: Tensor, points: Tensor, *, bandwidth: float, start_mass: float) -> Tensor:
    """(B, H, W, K) and (B, N, K, 2) as (row, column) -> (B, N, K, 3): each point and its mass.

    Each step moves a point to the mean of its own heatmap, weighted by a Gaussian around the point.
    A weight of `start_mass` is added at the starting position, so an empty heatmap moves nothing.
    """
    batch, height, width, count = sizes(heatmaps)
    reach = math.ceil(2 * bandwidth)
    window = ops.array(list(itertools.product(range(-reach, reach + 1), repeat=2)), "float32")
    last = ops.cast(ops.array([height, width]), "float32") - 1

    start = ops.reshape(points, [-1, 1, 2])
    nearest = ops.floor(start + 0.5)
    # NaN also fails this comparison, which keeps it out of the indices.
    cells = ops.where(ops.abs(nearest) < 1e6, nearest, -1e6) + window
    clipped = ops.minimum(ops.maximum(cells, 0.0), last)
    inside = ops.cast(ops.sum(ops.abs(cells - clipped), -1) < 0.5, "float32")
    rows, columns = ops.unstack(ops.cast(clipped, "int32"), axis=-1)
    owner = ops.expand_dims(ops.arange(sizes(start)[0], dtype="int32"), -1)
    image, keypoint = owner // (sizes(points)[1] * count), owner % count
    flat = ((image * height + rows) * width + columns) * count + keypoint
    mass = primitives.gather(ops.reshape(heatmaps, [-1]), flat) * inside

    away = cells - start
    shift = ops.zeros_like(start)
    for _ in range(STEPS):
        closeness = ops.exp(ops.sum(ops.square(away - shift), -1) / (-2 * bandwidth**2))
        weights = ops.expand_dims(mass * closeness, -1)
        total = ops.sum(weights, 1, keepdims=True) + start_mass
        shift = ops.sum(weights * away, 1, keepdims=True) / total
    found = ops.concatenate([start + shift, total - start_mass], -1)
    return ops.reshape(found, [batch, sizes(points)[1], count, 3])
