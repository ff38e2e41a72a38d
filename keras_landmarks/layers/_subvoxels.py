import math
from typing import Any

from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Float32Layer, Shape, register


@register
class Subvoxels(Float32Layer):
    """Spreads (B, *cells, C * stride^D) over the voxels of each cell, as (B, *S, C).

    A channel is `c * stride^D + voxel`, as `VoteHead` orders them. `images` only gives the size S.
    """

    def __init__(self, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stride = stride

    def call(self, cells: Tensor, images: Tensor) -> Tensor:
        batch, *grid, depth = sizes(cells)
        rank, stride = len(grid), self.stride
        channels = depth // stride**rank
        # One axis at a time, because TFLite transposes few axes.
        for axis in range(rank if stride > 1 else 0):
            inner = math.prod(grid[axis + 1 :]) * channels
            cells = ops.reshape(cells, [-1, inner, stride, stride ** (rank - axis - 1)])
            cells = ops.transpose(cells, [0, 2, 1, 3])
        voxels = ops.reshape(cells, [batch, *(size * stride for size in grid), channels])
        return voxels[(slice(None), *(slice(size) for size in sizes(images)[1:-1]))]

    def compute_output_shape(self, cells_shape: Shape, images_shape: Shape) -> Shape:
        return (*images_shape[:-1], (cells_shape[-1] or 0) // self.stride ** (len(cells_shape) - 2))
