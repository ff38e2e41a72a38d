"""Downsamples a scan by whole factors, with the same result in any axis order and direction."""

from collections.abc import Iterable, Sequence

import numpy as np

from keras_landmarks._geometry.affines import compose

# Files store spacings in float32, where 0.3 / 0.1 falls just short of 3.
_ROUNDING = 1e-4


def shrink_factors(
    shape: Sequence[int], spacing: np.ndarray, *, to_mm: float | None, max_voxels: int | None
) -> tuple[int, ...]:
    """The largest factors that keep voxels within `to_mm`, raised until `max_voxels` holds."""
    sizes = np.asarray(shape)
    size_mm = to_mm or 0.0
    while True:
        factors = np.clip(np.floor(size_mm / spacing * (1 + _ROUNDING)), 1, sizes)
        if max_voxels is None or np.ceil(sizes / factors).prod() <= max(max_voxels, 1):
            return tuple(int(factor) for factor in factors)
        size_mm = ((factors + 1) * spacing)[factors < sizes].min()


def shrunk_grid(
    shape: Sequence[int], affine: np.ndarray, factors: Sequence[int]
) -> tuple[tuple[int, ...], np.ndarray]:
    """The shape and affine of the blocks. They cover the scan, and share its centre."""
    sizes, steps = np.asarray(shape), np.asarray(factors)
    counts = -(-sizes // steps)
    first_centre = ((sizes - 1) - (counts - 1) * steps) / 2
    return tuple(counts.tolist()), affine @ compose(np.diag(steps), first_centre)


def average_blocks(
    slices: Iterable[np.ndarray], shape: Sequence[int], factors: Sequence[int]
) -> np.ndarray:
    """The float32 block means of an array that is read one slice of its first axis at a time."""
    taps = [_taps(size, factor) for size, factor in zip(shape, factors, strict=True)]
    result = np.empty([len(indices) for indices, _ in taps], np.float32)
    slice_indices, slice_weights = taps[0]
    sums: dict[int, np.ndarray] = {}
    for index, plane in enumerate(slices):
        shares = (slice_indices == index) @ slice_weights
        for block in np.flatnonzero(shares).tolist():
            weighted = np.multiply(plane, shares[block], dtype=np.float32)
            if block in sums:
                sums[block] += weighted
            else:
                sums[block] = weighted
            if index == slice_indices[block, -1]:
                rows = _average_rows(sums.pop(block), *taps[1])
                result[block] = _average_rows(rows.T, *taps[2]).T
    return result


def _taps(size: int, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """Each block's voxels (blocks, taps), and their weights (taps,).

    Where the blocks overhang the scan, they do so equally at both ends and the edge voxel repeats.
    An odd overhang puts block borders through voxels, which then count half for each block.
    """
    count = -(-size // factor)
    overhang = count * factor - size
    weights = np.ones(factor + overhang % 2, np.float32)
    if overhang % 2:
        weights[[0, -1]] = 0.5
    starts = np.arange(count) * factor - (overhang + 1) // 2
    indices = np.clip(starts[:, None] + np.arange(len(weights)), 0, size - 1)
    return indices, weights / factor


def _average_rows(plane: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("btc,t->bc", plane[indices], weights)
