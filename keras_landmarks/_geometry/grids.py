"""Converts between a grid of cells and voxels or (x, y) pixels. An integer is a cell's centre."""

from typing import Any

import tensorflow as tf


def cells_to_voxels(cells: Any, stride: Any) -> Any:
    return cells * stride + (stride - 1) / 2


def voxels_to_cells(voxels: Any, stride: Any) -> Any:
    return (voxels - (stride - 1) / 2) / stride


def cells_to_xy(cells: tf.Tensor, stride: int) -> tf.Tensor:
    """(..., 2) as (row, column), where an integer is a cell's centre -> (..., 2) as (x, y)."""
    return cells_to_voxels(_swapped(cells), stride) + 0.5


def xy_to_cells(points: tf.Tensor, stride: int) -> tf.Tensor:
    return voxels_to_cells(_swapped(points) - 0.5, stride)


def cell_centres(height: int | tf.Tensor, width: int | tf.Tensor, stride: int) -> tf.Tensor:
    """(height * width, 2) as (x, y), row by row."""
    index = tf.range(height * width)
    return cells_to_xy(tf.cast(tf.stack([index // width, index % width], -1), tf.float32), stride)


def _swapped(pairs: tf.Tensor) -> tf.Tensor:
    return tf.concat([pairs[..., 1:], pairs[..., :1]], -1)
