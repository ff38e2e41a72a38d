"""Converts arrays or tensors between voxels and a coarser grid. An integer is a cell's centre."""

from typing import Any


def cells_to_voxels(cells: Any, stride: Any) -> Any:
    return cells * stride + (stride - 1) / 2


def voxels_to_cells(voxels: Any, stride: Any) -> Any:
    return (voxels - (stride - 1) / 2) / stride


def centre_of(shape: Any) -> Any:
    return (shape - 1) / 2
