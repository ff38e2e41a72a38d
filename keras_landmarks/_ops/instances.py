"""Groups voxels into objects by where their votes land. Each step is a fixed number of passes.

A voxel's number is its flat index in the batch. Most steps visit only the voxels that vote.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from keras import ops

from keras_landmarks._backend import Tensor, primitives, votes
from keras_landmarks._ops.tensors import is_finite, sizes
from keras_landmarks._ops.votes import MAX_OFFSET, unravel

# The most steps that a vote takes from where it lands up to its peak.
CLIMB = 8
# A peak looks for a larger object this many voxels away, along each axis.
PROBES = (-3, 3, -8, 8, -20, 20)


class Voters(NamedTuple):
    """N voxels, of which those with a weight of zero are padding."""

    voxel: Tensor  # (N,) int32
    image: Tensor  # (N,) int32
    position: Tensor  # (D, N) int32
    offset: Tensor  # (D, N), finite
    weight: Tensor  # (N,)


def shifted(values: Tensor, grid: list, axis: int, reach: int) -> Iterator[Tensor]:
    """Yields the flat values of each neighbour along `axis`, from -reach to reach. Outside is 0."""
    size, inner = grid[axis], math.prod(grid[axis + 1 :])
    # Runtimes copy one row of the last axis at a time, so all later axes are merged into it.
    lines = ops.pad(ops.reshape(values, [-1, size * inner]), [[0, 0], [reach * inner] * 2])
    for step in range(2 * reach + 1):
        yield ops.reshape(lines[:, step * inner : (step + size) * inner], [-1])


def squared_radius(volume: Tensor, rank: int) -> Tensor:
    """That of the disc or ball with this many voxels."""
    return volume / math.pi if rank == 2 else ops.power(volume * (0.75 / math.pi), 2 / 3)


def sum_by(rows: Tensor, values: Tensor, count: Tensor | int) -> Tensor:
    """(N,) rows and (N, ...) values -> (count, ...), with the sum of the values in each row."""
    return ops.scatter(ops.expand_dims(rows, 1), values, [count, *values.shape[1:]])


@votes.as_one_step
def voters_of(probabilities: Tensor, offsets: Tensor, *, threshold: float) -> Voters:
    _, *grid, rank = sizes(offsets)
    flat = ops.reshape(probabilities, [-1])
    voxel = primitives.candidates(flat >= threshold)
    weight = primitives.gather(flat, voxel)
    offset = ops.transpose(primitives.gather(ops.reshape(offsets, [-1, rank]), voxel))
    counts = (weight >= threshold) & is_finite(weight) & ops.all(ops.abs(offset) < MAX_OFFSET, 0)
    offset, weight = (ops.where(counts, values, 0.0) for values in (offset, weight))
    return Voters(voxel, *unravel(voxel, grid), offset, weight)


@votes.as_one_step
def landings(voters: Voters, like: Tensor, *, hops: int) -> tuple[Tensor, Tensor, Tensor]:
    """The voxel where each vote ends, and the same as dense votes of weight 1 with whole offsets.

    A vote beyond the image lands on its edge. With each hop, it follows the offset where it landed.
    `like` is a tensor (B, *S, 1).
    """
    batch, *grid, _ = sizes(like)
    total, rank = batch * math.prod(grid), len(grid)
    steps = ops.cast(ops.floor(ops.stop_gradient(voters.offset) + 0.5), "int32")
    landing = voters.image
    for size, cell in zip(grid, ops.unstack(voters.position + steps), strict=True):
        landing = landing * size + ops.minimum(ops.maximum(cell, 0), size - 1)
    if hops:
        onwards = sum_by(voters.voxel, landing - voters.voxel, total)
        for _ in range(hops):
            landing = landing + primitives.gather(onwards, landing)
    steps = ops.cast(unravel(landing, grid)[1] - voters.position, "float32")
    weights = sum_by(voters.voxel, ops.cast(voters.weight > 0, "float32"), total)
    offsets = sum_by(voters.voxel, ops.transpose(steps), total)
    return landing, ops.reshape(weights, sizes(like)), ops.reshape(offsets, [batch, *grid, rank])


@votes.as_one_step
def summits(heatmaps: Tensor, starts: Tensor, *, reach: int) -> Tensor:
    """The peaks of (B, *S, 1) that steps of up to `reach` lead to, from the voxels `starts`."""
    grid, height = sizes(heatmaps)[1:-1], ops.reshape(heatmaps, [-1])
    for axis in range(len(grid)):
        before, own, after = shifted(height, grid, axis, 1)
        height = before + after + own * 2
    highest = ops.arange(sizes(height)[0], dtype="int32")
    # In this order a tie goes to the lowest number, so that a plateau has one peak.
    for axis in reversed(range(len(grid))):
        pairs = zip(*(shifted(x, grid, axis, reach) for x in (height, highest)), strict=True)
        height, highest = next(pairs)
        for other_height, other in pairs:
            highest = ops.where(other_height > height, other, highest)
            height = ops.maximum(other_height, height)
    for _ in range(CLIMB):
        starts = primitives.gather(highest, starts)
    return starts


@votes.as_one_step
def merged(voters: Voters, peaks: Tensor, like: Tensor, *, depth: int) -> Tensor:
    """Each voter's peak, after those `depth` inside a larger object's ball have joined that one."""
    batch, *grid, _ = sizes(like)
    total, counts = batch * math.prod(grid), ops.cast(voters.weight > 0, "int32")
    size = sum_by(peaks, counts, total)
    # A voxel of the background counts as its own peak.
    to_peak = sum_by(voters.voxel, (peaks - voters.voxel) * counts, total)
    centres = best = primitives.candidates(size > 0)
    position, probes = unravel(centres, grid)[1], ops.array([[step] for step in PROBES], "int32")
    for axis, along in enumerate(ops.unstack(position)):
        moved = ops.minimum(ops.maximum(along + probes, 0), grid[axis] - 1)
        others = centres + (moved - along) * math.prod(grid[axis + 1 :])
        others = others + primitives.gather(to_peak, others)
        apart = ops.cast(unravel(others, grid)[1] - ops.expand_dims(position, 1), "float32")
        volumes = primitives.gather(size, others)
        radii = ops.sqrt(squared_radius(ops.cast(volumes, "float32"), len(grid)))
        volumes = ops.where(ops.sqrt(ops.sum(ops.square(apart), 0)) < radii - depth, volumes, 0)
        for other, volume in zip(ops.unstack(others), ops.unstack(volumes), strict=True):
            best = ops.where(volume > primitives.gather(size, best), other, best)
    onwards = sum_by(centres, best - centres, total)
    for _ in range(2):
        peaks = peaks + primitives.gather(onwards, peaks)
    return peaks


@votes.as_one_step
def objects(
    voters: Voters,
    peaks: Tensor,
    like: Tensor,
    *,
    min_size: int,
    min_score: float,
    max_instances: int,
) -> dict[str, Tensor]:
    """`VoteInstances`' outputs, from each voter's peak. `like` is a tensor (B, *S, 1)."""
    batch, *grid, _ = sizes(like)
    volume, rank = math.prod(grid), len(grid)
    total, counts = batch * volume, ops.cast(voters.weight > 0, "float32")
    # Sums of places that are relative to the peak stay precise in a large image.
    aims = voters.offset + ops.cast(voters.position - unravel(peaks, grid)[1], "float32")
    size = sum_by(peaks, counts, total)
    sums = [sum_by(peaks, along * counts, total) for along in ops.unstack(aims)]

    def mean_at(voxels: Tensor, tables: list[Tensor]) -> Tensor:
        values = ops.stack([primitives.gather(table, voxels) for table in tables])
        return values / ops.maximum(primitives.gather(size, voxels), 1.0)

    misses = ops.sum(ops.square(aims - mean_at(peaks, sums)), 0)
    radii = squared_radius(ops.maximum(primitives.gather(size, peaks), 1.0), rank)
    sums.append(sum_by(peaks, voters.weight * ops.exp(-misses / radii), total))

    centres = primitives.candidates(size >= min_size)
    (image, position), means = unravel(centres, grid), mean_at(centres, sums)
    own_size = ops.cast(primitives.gather(size, centres), "int32")
    own_size = own_size * ops.cast((own_size >= min_size) & (means[rank] >= min_score), "int32")
    largest = _lesser(volume, sizes(peaks)[0])
    is_kept = _among_largest(own_size, image, batch, largest, max_instances)
    numbers = _count_up(is_kept, image, batch) * is_kept

    labels = primitives.gather(sum_by(centres, numbers, total), peaks) * ops.cast(counts, "int32")
    rows = ops.concatenate([means[:rank] + ops.cast(position, "float32"), means[rank:]])
    rows = ops.transpose(rows * ops.cast(is_kept, "float32"))
    table = sum_by(image * max_instances + ops.maximum(numbers - 1, 0), rows, batch * max_instances)
    table = ops.reshape(table, [batch, max_instances, rank + 1])
    return {
        "labels": ops.reshape(sum_by(voters.voxel, labels, total), [batch, *grid]),
        "points": table[:, :, :rank],
        "scores": table[:, :, rank],
        "num_instances": sum_by(image, is_kept, batch),
    }


def _among_largest(size: Tensor, image: Tensor, batch: Any, largest: Any, most: int) -> Tensor:
    """1 at the `most` largest positive sizes of each image. A histogram saves sorting them."""
    bins = largest + 1
    histogram = sum_by(image * bins + size, ops.ones_like(size), batch * bins)
    up_to_bin = ops.cumsum(ops.reshape(histogram, [batch, bins]), 1)
    limit = ops.sum(ops.cast(ops.max(up_to_bin, 1, keepdims=True) - up_to_bin > most, "int32"), 1)
    limit = primitives.gather(limit, image)
    is_larger = ops.cast(size > limit, "int32")
    is_tied = ops.cast((size == limit) & (size > 0), "int32")
    room = primitives.gather(most - sum_by(image, is_larger, batch), image)
    return is_larger + is_tied * ops.cast(_count_up(is_tied, image, batch) <= room, "int32")


def _count_up(flags: Tensor, image: Tensor, batch: Any) -> Tensor:
    """The cumulative sum of `flags`, which starts again with each image."""
    totals = sum_by(image, flags, batch)
    return ops.cumsum(flags, 0) - primitives.gather(ops.cumsum(totals, 0) - totals, image)


def _lesser(one: Any, other: Any) -> Any:
    return (min if isinstance(one, int) and isinstance(other, int) else ops.minimum)(one, other)
