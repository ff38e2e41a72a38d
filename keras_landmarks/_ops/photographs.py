"""Averages a photograph down to a working resolution, and cuts crops from it."""

from typing import NamedTuple

from keras import ops

from keras_landmarks._backend import Tensor, scans
from keras_landmarks._geometry.grids import cells_to_voxels
from keras_landmarks._geometry.tensor_affines import compose, floats, identity, invert, multiply
from keras_landmarks._ops.resampling import sample

# Blocks are whole pixels, rounded down unless they fall short of the next size by less than this.
# The value is irregular, so that no common size lies on the boundary.
BLOCK_ROUNDING = 0.213


class Photograph(NamedTuple):
    values: Tensor  # (H, W, 3), from 0 to 255, of any type
    block: Tensor  # the side of one of these pixels, in pixels of the original

    def at_spacing(self, spacing: Tensor) -> "Photograph":
        """Averages square blocks of up to about `spacing` original pixels, and gives floats."""
        shape = scans.shape_vector(self.values)[:2]
        side = ops.floor(spacing / self.block + BLOCK_ROUNDING)
        side = ops.where(side > 1, ops.minimum(side, ops.min(shape)), 1.0)
        counts = ops.concatenate([ops.floor((shape + 0.5) / side), ops.reshape(side, [1])], 0)
        return Photograph(_block_means(self.values, *scans.to_sizes(counts)), self.block * side)

    def crops(self, grids: Tensor, shape: list) -> Tensor:
        """(N, *shape, 3) from -1 to 1, on grids that map a crop's index to the original's."""
        origin = cells_to_voxels(floats([0, 0]), self.block)
        to_index = invert(compose(identity(2) * self.block, origin))
        return sample(self.values, multiply(to_index, grids), shape, repeat_edge=True) / 127.5 - 1


@scans.compiled
def _block_means(values: Tensor, rows: int, columns: int, side: int) -> Tensor:
    whole = ops.cast(values[: rows * side, : columns * side], "float32")
    strips = ops.mean(ops.reshape(whole, [rows, side, -1]), 1)
    return ops.reshape(ops.mean(ops.reshape(strips, [-1, side, 3]), 1), [rows, columns, 3])
