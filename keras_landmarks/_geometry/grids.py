"""Converts between a grid of cells and voxels or (x, y) pixels. An integer is a cell's centre."""

from typing import Any

from keras import ops

from keras_landmarks._backend import Tensor


def cells_to_voxels(cells: Any, stride: Any) -> Any:
    return cells * stride + (stride - 1) / 2


def voxels_to_cells(voxels: Any, stride: Any) -> Any:
    return (voxels - (stride - 1) / 2) / stride


def cells_to_xy(cells: Tensor, stride: int) -> Tensor:
    """(..., 2) as (row, column), where an integer is a cell's centre -> (..., 2) as (x, y)."""
    return cells_to_voxels(_swapped(cells), stride) + 0.5


def xy_to_cells(points: Tensor, stride: int) -> Tensor:
    return voxels_to_cells(_swapped(points) - 0.5, stride)


def cell_centres(height: int | Tensor, width: int | Tensor, stride: int) -> Tensor:
    """(height * width, 2) as (x, y), row by row."""
    index = ops.arange(height * width, dtype="int32")
    return cells_to_xy(ops.cast(ops.stack([index // width, index % width], -1), "float32"), stride)


def _swapped(pairs: Tensor) -> Tensor:
    return ops.concatenate([pairs[..., 1:], pairs[..., :1]], -1)
