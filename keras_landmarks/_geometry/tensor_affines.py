"""Affines as tensors (..., D + 1, D + 1), in builtin TFLite ops."""

from typing import Any

import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, primitives, scans
from keras_landmarks._geometry.affines import centre_of


def floats(values: Any) -> Tensor:
    """PyTorch's operators do not take NumPy arrays, so constants go through this."""
    return ops.convert_to_tensor(values, "float32")


def identity(rank: int) -> Tensor:
    return floats(np.eye(rank))


@scans.compiled
def multiply(left: Tensor, right: Tensor) -> Tensor:
    """The product of small matrices, with batch axes broadcast."""
    return ops.sum(ops.expand_dims(left, -1) * ops.expand_dims(right, -3), -2)


@scans.compiled
def apply_matrix(matrix: Tensor, points: Tensor) -> Tensor:
    """Applies (..., D, D) matrices to (..., K, D) points."""
    return ops.sum(ops.expand_dims(matrix, -3) * ops.expand_dims(points, -2), -1)


@scans.compiled
def transform(affine: Tensor, points: Tensor) -> Tensor:
    """Applies (..., D + 1, D + 1) affines to (..., K, D) points."""
    return apply_matrix(affine[..., :-1, :-1], points) + ops.expand_dims(affine[..., :-1, -1], -2)


@scans.compiled
def compose(matrix: Tensor, origin: Tensor) -> Tensor:
    """The affine of (..., D, D) followed by a shift (..., D) of the same batch shape."""
    top = ops.concatenate([matrix, ops.expand_dims(origin, -1)], -1)
    last_row = ops.zeros_like(top[..., :1, :]) + floats([0.0] * matrix.shape[-1] + [1.0])
    return ops.concatenate([top, last_row], -2)


@scans.compiled
def centred_grid(steps: Tensor, centre: Tensor, shape: Any) -> Tensor:
    """The affine of a grid whose axes are the columns of `steps`, with its middle at `centre`."""
    middle = centre_of(ops.cast(shape, "float32"))
    return compose(steps, centre - ops.sum(steps * middle, -1))


@scans.compiled
def invert(affine: Tensor) -> Tensor:
    """The inverse of (..., 4, 4) or (..., 3, 3), by cofactors."""
    first, second, *rest = (affine[..., :-1, column] for column in range(affine.shape[-1] - 1))
    if rest:
        rows = [_cross(second, rest[0]), _cross(rest[0], first), _cross(first, second)]
    else:
        rows = [-_quarter_turn(second), _quarter_turn(first)]
    determinant = ops.sum(first * rows[0], -1, keepdims=True)
    matrix = ops.stack(rows, -2) / ops.expand_dims(determinant, -1)
    return compose(matrix, -ops.sum(matrix * ops.expand_dims(affine[..., :-1, -1], -2), -1))


@scans.compiled
def length(vectors: Tensor, axis: int = -1) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(vectors), axis))


@scans.compiled
def voxel_spacing(affine: Tensor) -> Tensor:
    return length(affine[..., :-1, :-1], -2)


@scans.compiled
def depth_inside(points_mm: Tensor, shape: Tensor, affine: Tensor) -> Tensor:
    """How far (..., D) points lie inside a scan of that `shape_vector`, in mm. Negative outside."""
    to_index = invert(affine)
    half = shape / 2
    from_middle = ops.abs(transform(to_index, points_mm) - centre_of(2 * half))
    return ops.min((half - from_middle) / length(to_index[:-1, :-1]), -1)


def _quarter_turn(vectors: Tensor) -> Tensor:
    return ops.concatenate([-vectors[..., 1:], vectors[..., :1]], -1)


def _cross(left: Tensor, right: Tensor) -> Tensor:
    def rolled(vectors: Tensor) -> Tensor:
        return primitives.gather(vectors, ops.convert_to_tensor([1, 2, 0]), len(vectors.shape) - 1)

    return rolled(left * rolled(right) - rolled(left) * right)
