"""Sums votes into heatmaps, or into their spread around points, in bounded memory."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, primitives
from keras_landmarks._backend import votes as backend
from keras_landmarks._ops.tensors import is_finite, sizes

# Longer offsets leave any grid, and could overflow the cast to integers.
MAX_OFFSET = 1e9
SAME_GRID = "Probabilities and offsets must share batch and grid."


class Votes(NamedTuple):
    """N votes, or padding of weight zero. N is the last axis, because that vectorises."""

    image: Tensor  # (N,) int32
    landmark: Tensor  # (N,) int32
    voter: Tensor  # (D, N) int32
    offset: Tensor  # (D, N), finite
    weight: Tensor  # (N,)


def count_landmarks(
    probabilities: tuple[int | None, ...], offsets: tuple[int | None, ...], rank: int
) -> int:
    """K, from the shapes of the two tensors. Raises if they do not belong together."""
    probabilities, offsets = tuple(probabilities), tuple(offsets)
    received = f"Received probabilities {probabilities} and offsets {offsets}"
    if len(probabilities) != rank + 2 or len(offsets) != rank + 2:
        raise ValueError(f"Expected (batch, {rank} spatial axes, channels) twice. {received}")
    pairs = zip(probabilities[:-1], offsets[:-1], strict=True)
    if any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise ValueError(f"{SAME_GRID} {received}")
    landmarks, remainder = divmod(offsets[-1] or 0, rank)
    if remainder or not landmarks or probabilities[-1] not in (landmarks, landmarks + 1):
        raise ValueError(
            f"For K landmarks, offsets need {rank} * K channels, and probabilities K or 1 + K. "
            f"{received}"
        )
    return landmarks


@backend.as_one_step
def sum_votes(
    probabilities: Tensor, offsets: Tensor, *, threshold: float, interpolation: str, margin: int
) -> Tensor:
    """Heatmaps (B, *S, K), with `margin` more cells on each side than the voters' grid.

    An empty heatmap has the gradient that it would have if every probability voted.
    """
    rank = len(offsets.shape) - 2
    landmarks = offsets.shape[-1] // rank

    def heatmap_grid(grid: list) -> list:
        return [size + 2 * margin for size in grid] if margin else grid

    def entries(votes: Votes, grid: list) -> tuple:
        return _shares(votes, heatmap_grid(grid), interpolation, margin)

    def voters(probabilities: Tensor, heatmaps: Tensor) -> Tensor:
        batch, *_, channels = shape = sizes(probabilities)
        cells = math.prod(heatmap_grid(shape[1:-1]))
        empty = ops.sum(ops.reshape(heatmaps, [batch, cells, landmarks]), 1) == 0
        lift = ops.pad(ops.cast(empty, "float32"), [[0, 0], [channels - landmarks, 0]])
        return probabilities + ops.reshape(lift, [batch, *[1] * rank, channels])

    batch, *grid, _ = sizes(offsets)
    shape = [batch, *heatmap_grid(grid), landmarks]
    table_shape = math.prod(shape[:-1]), landmarks
    table = _sum_entries(entries, table_shape, threshold, [probabilities, offsets], voters)
    return ops.reshape(table, shape)


@backend.as_one_step
def spread_around(
    points: Tensor, probabilities: Tensor, offsets: Tensor, *, threshold: float
) -> Tensor:
    """For B images of one landmark, the votes' weighted RMS distance from the (B, D) points."""

    def entries(votes: Votes, _: list, point: Tensor) -> tuple:
        misses = ops.cast(votes.voter, "float32") + votes.offset - point
        terms = ops.stack([votes.weight * ops.sum(ops.square(misses), 0), votes.weight])
        return votes.image, _column(2), terms

    sums = _sum_entries(entries, (sizes(points)[0], 2), threshold, [probabilities, offsets, points])
    return ops.sqrt(sums[:, 0] / ops.maximum(sums[:, 1], 1e-20) + 1e-12)


def _sum_entries(
    entries: Callable,
    shape: tuple,
    threshold: float,
    inputs: list[Tensor],
    voters: Callable[[Tensor, Tensor], Tensor] = lambda probabilities, _: probabilities,
) -> Tensor:
    """The table of `shape` that sums `entries(votes, grid, *further)` over all votes.

    `inputs` are the probabilities, the offsets, and any (B, C) tensors, of which `further` holds
    each vote's row as (C, N). The gradient visits the votes again instead of storing them. It
    takes as votes the values of `voters(probabilities, table)` that reach the threshold.
    """
    probabilities, offsets, *further = inputs
    rank = len(offsets.shape) - 2
    landmarks = offsets.shape[-1] // rank
    background = probabilities.shape[-1] - landmarks
    if None in (*probabilities.shape, *offsets.shape):
        # Fails on grids that differ, which would otherwise be read as wrong votes.
        same = ops.stack(sizes(probabilities)[:-1]) == ops.stack(sizes(offsets)[:-1])
        offsets = primitives.checked(offsets, same, SAME_GRID)

    def visit(inputs: Sequence, chosen: Tensor, shapes: list, use: Callable) -> list[Tensor]:
        grid, tables = sizes(inputs[1])[1:-1], [_as_table(tensor) for tensor in inputs]

        def chunk(voxel: Tensor, landmark: Tensor, real: Tensor) -> list[tuple]:
            image, voter = unravel(voxel, grid)
            cells = [(voxel, landmark + background), (voxel, _column(rank, landmarks) + landmark)]
            cells += [(image, _column(table.shape[1])) for table in tables[2:]]

            def from_values(weight: Tensor, offset: Tensor, *further: Tensor) -> tuple:
                usable = ops.abs(offset) < MAX_OFFSET
                weight = ops.where(real & is_finite(weight) & ops.all(usable, 0), weight, 0.0)
                votes = Votes(image, landmark, voter, ops.where(usable, offset, 0.0), weight)
                return entries(votes, grid, *further)

            values = [backend.look_up(x, *at) for x, at in zip(tables, cells, strict=True)]
            return use(from_values, values, cells)

        return backend.sum_over_votes(_as_table(chosen), background, threshold, chunk, shapes)

    def forward(*inputs: Tensor) -> Tensor:
        return visit(inputs, inputs[0], [shape], lambda term, values, _: [term(*values)])[0]

    def backward(inputs: Sequence, table: Tensor, upstream: Tensor) -> list[Tensor]:
        def pull(term: Callable, values: list, cells: list) -> list[tuple]:
            pulled = backend.pull_back(term, values, upstream)
            return [(*at, gradient) for at, gradient in zip(cells, pulled, strict=True)]

        shapes = [sizes(_as_table(tensor)) for tensor in inputs]
        tables = visit(inputs, voters(inputs[0], table), shapes, pull)
        return [ops.reshape(x, sizes(like)) for x, like in zip(tables, inputs, strict=True)]

    return backend.with_gradient(forward, backward)(probabilities, offsets, *further)


def _shares(votes: Votes, grid: list, interpolation: str, margin: int) -> tuple:
    """The voxel, landmark and weight of each vote, or of its share in each of 2^D corners."""
    rank, linear = len(grid), interpolation == "linear"
    whole = ops.floor(votes.offset if linear else votes.offset + 0.5)
    cells = votes.voter + ops.cast(whole, "int32")
    cells = ops.expand_dims(cells + margin if margin else cells, 1)  # (D, corners, N)
    if linear:
        cells = ops.concatenate([cells, cells + 1], 1)
    # Runtimes treat an index out of range differently, so use a valid cell and no weight.
    clipped = ops.minimum(ops.maximum(cells, 0), ops.reshape(ops.array(grid), [rank, 1, 1]) - 1)
    shares = ops.cast(clipped == cells, "float32")
    if linear:
        fraction = votes.offset - whole
        shares = shares * ops.stack([1 - fraction, fraction], 1)

    voxel, weight, count = votes.image, votes.weight, 1
    for size, cell, share in zip(grid, ops.unstack(clipped), ops.unstack(shares), strict=True):
        if linear and count > 1:
            voxel, weight = ops.expand_dims(voxel, 1), ops.expand_dims(weight, 1)
        voxel, weight, count = voxel * size + cell, weight * share, count * (1 + linear)
        if count > 2:
            shape = [count, sizes(votes.weight)[0]]
            voxel, weight = ops.reshape(voxel, shape), ops.reshape(weight, shape)
    return voxel, votes.landmark, weight


def unravel(voxel: Tensor, grid: list) -> tuple[Tensor, Tensor]:
    """A flat index into (B, *grid) -> the image (N,) and the position in it (D, N)."""
    position = []
    for size in reversed(grid):
        outer = voxel // size
        position.append(voxel - outer * size)
        voxel = outer
    return voxel, ops.stack(position[::-1])


def _as_table(tensor: Tensor) -> Tensor:
    return ops.reshape(tensor, [-1, tensor.shape[-1]])


def _column(count: int, step: int = 1) -> Tensor:
    return ops.convert_to_tensor(np.arange(count, dtype="int32")[:, None] * step)
