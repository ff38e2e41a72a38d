"""Affines as tensors (..., D + 1, D + 1), in builtin TFLite ops."""

import tensorflow as tf

from keras_landmarks._geometry.affines import centre_of


def multiply(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """The product of small matrices, with batch axes broadcast."""
    return tf.reduce_sum(tf.expand_dims(left, -1) * tf.expand_dims(right, -3), -2)


def apply_matrix(matrix: tf.Tensor, points: tf.Tensor) -> tf.Tensor:
    """Applies (..., D, D) matrices to (..., K, D) points."""
    return tf.reduce_sum(tf.expand_dims(matrix, -3) * tf.expand_dims(points, -2), -1)


def transform(affine: tf.Tensor, points: tf.Tensor) -> tf.Tensor:
    """Applies (..., D + 1, D + 1) affines to (..., K, D) points."""
    return apply_matrix(affine[..., :-1, :-1], points) + tf.expand_dims(affine[..., :-1, -1], -2)


def compose(matrix: tf.Tensor, origin: tf.Tensor) -> tf.Tensor:
    """The affine of (..., D, D) followed by a shift (..., D) of the same batch shape."""
    top = tf.concat([matrix, tf.expand_dims(origin, -1)], -1)
    last_row = tf.zeros_like(top[..., :1, :]) + ([0.0] * matrix.shape[-1] + [1.0])
    return tf.concat([top, last_row], -2)


def centred_grid(steps: tf.Tensor, centre: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """The affine of a grid whose axes are the columns of `steps`, with its middle at `centre`."""
    middle = centre_of(tf.cast(shape, tf.float32))
    return compose(steps, centre - tf.reduce_sum(steps * middle, -1))


def invert(affine: tf.Tensor) -> tf.Tensor:
    """The inverse of (..., 4, 4), by cofactors."""
    first, second, third = (affine[..., :3, column] for column in range(3))
    rows = [_cross(second, third), _cross(third, first), _cross(first, second)]
    determinant = tf.reduce_sum(first * rows[0], -1, keepdims=True)
    matrix = tf.stack(rows, -2) / tf.expand_dims(determinant, -1)
    return compose(matrix, -tf.reduce_sum(matrix * tf.expand_dims(affine[..., :3, 3], -2), -1))


def length(vectors: tf.Tensor, axis: int = -1) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(tf.square(vectors), axis))


def voxel_spacing(affine: tf.Tensor) -> tf.Tensor:
    return length(affine[..., :3, :3], -2)


def depth_inside(points_mm: tf.Tensor, shape: tf.Tensor, affine: tf.Tensor) -> tf.Tensor:
    """How far (..., 3) points lie inside a scan, in millimetres. Negative outside."""
    to_index = invert(affine)
    half = tf.cast(shape, tf.float32) / 2
    from_middle = tf.abs(transform(to_index, points_mm) - centre_of(2 * half))
    return tf.reduce_min((half - from_middle) / length(to_index[:3, :3]), -1)


def _cross(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    def rolled(vectors: tf.Tensor, by: int) -> tf.Tensor:
        return tf.concat([vectors[..., by:], vectors[..., :by]], -1)

    return rolled(left, 1) * rolled(right, 2) - rolled(left, 2) * rolled(right, 1)
