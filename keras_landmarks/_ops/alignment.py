"""Aligns a shape to points by rotation, scale and translation, in builtin TFLite ops."""

import numpy as np
import tensorflow as tf

from keras_landmarks._geometry.tensor_affines import apply_matrix, compose, multiply, transform

SQUARINGS = 20
REWEIGHTINGS = 6
SCALE_RANGE = (0.6, 1.6)


def _quaternion_basis() -> np.ndarray:
    """B (9, 16), such that B @ outer(q, q) is the rotation of a unit quaternion q, flattened."""
    basis = np.zeros((3, 3, 4, 4), np.float32)
    for i in range(3):
        basis[i, i] = np.diag([1, -1, -1, -1])
        for j in range(3):
            basis[i, j, i + 1, j + 1] += 1
            basis[i, j, j + 1, i + 1] += 1
        j, k = (i + 1) % 3, (i + 2) % 3
        basis[k, j, 0, i + 1] = basis[k, j, i + 1, 0] = 1
        basis[j, k, 0, i + 1] = basis[j, k, i + 1, 0] = -1
    return basis.reshape(9, 16)


QUATERNION_BASIS = _quaternion_basis()


def nearest_rotation(matrices: tf.Tensor) -> tf.Tensor:
    """The proper rotation nearest to each of (N, 3, 3) matrices.

    Its quaternion q is the leading eigenvector of Horn's matrix. Squaring that matrix repeatedly
    converges to outer(q, q), for planar and mirrored point sets too.
    """
    flat = tf.reshape(matrices, [-1, 9])
    flat /= tf.sqrt(tf.reduce_sum(tf.square(flat), 1, keepdims=True)) + 1e-20
    horn = tf.reshape(tf.matmul(flat, QUATERNION_BASIS), [-1, 4, 4]) + 2 * tf.eye(4)

    def square(iteration: tf.Tensor, power: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        power = multiply(power, power)
        return iteration + 1, power / tf.reduce_sum(power * tf.eye(4), [1, 2], keepdims=True)

    _, outer = tf.while_loop(lambda iteration, _: iteration < SQUARINGS, square, (0, horn))
    # The largest column is a valid q, even where several rotations fit equally well.
    column = tf.one_hot(tf.argmax(tf.reduce_sum(outer * tf.eye(4), 2), 1), 4)
    quaternion = tf.reduce_sum(outer * tf.expand_dims(column, 1), 2)
    return quaternion_rotation(quaternion)


def quaternion_rotation(quaternions: tf.Tensor) -> tf.Tensor:
    """(N, 4) of any length, real part first -> (N, 3, 3)."""
    outer = tf.reshape(tf.expand_dims(quaternions, 2) * tf.expand_dims(quaternions, 1), [-1, 16])
    outer /= tf.reduce_sum(tf.square(quaternions), 1, keepdims=True)
    return tf.reshape(tf.matmul(outer, QUATERNION_BASIS, transpose_b=True), [-1, 3, 3])


def fit_alignment(
    shape: tf.Tensor, points: tf.Tensor, weights: tf.Tensor, guess: tf.Tensor, stiffness: float
) -> tf.Tensor:
    """The affines (N, 4, 4) that map `shape` (K, 3) onto `points` (N, K, 3), with `weights` (N, K).

    `guess` (N, 3, 3) decides rotation and scale where the points cannot, as when there are two.
    It weighs as much as points at a mean squared distance of `stiffness` from the centre.
    """
    weights = tf.expand_dims(weights + 1e-9, -1)
    weights /= tf.reduce_sum(weights, 1, keepdims=True)
    shape_centre = tf.reduce_sum(weights * shape, 1, keepdims=True)
    centre = tf.reduce_sum(weights * points, 1, keepdims=True)
    arms = shape - shape_centre
    products = tf.expand_dims(weights * (points - centre), -1) * tf.expand_dims(arms, -2)
    covariance = tf.reduce_sum(products, 1) + guess * (stiffness / 3)
    rotation = nearest_rotation(covariance)
    size = tf.reduce_sum(weights * tf.square(arms), [1, 2], keepdims=True) + stiffness
    scale = tf.reduce_sum(rotation * covariance, [1, 2], keepdims=True) / size
    matrix = rotation * tf.minimum(tf.maximum(scale, SCALE_RANGE[0]), SCALE_RANGE[1])
    return compose(matrix, tf.squeeze(centre - apply_matrix(matrix, shape_centre), 1))


def fit_alignment_robustly(
    shape: tf.Tensor, points: tf.Tensor, weights: tf.Tensor, guess: tf.Tensor, tolerance: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """`fit_alignment` without outliers. Also returns each point's agreement (N, K), 0 to 1."""

    def refit(iteration: tf.Tensor, _: tf.Tensor, agreement: tf.Tensor) -> tuple[tf.Tensor, ...]:
        alignment = fit_alignment(shape, points, weights * agreement, guess, (tolerance / 20) ** 2)
        squared = tf.reduce_sum(tf.square(transform(alignment, shape) - points), -1)
        # The tolerance starts wide, so that a first fit that outliers have spoilt can recover.
        width = tolerance * tf.maximum(4.0 - tf.cast(iteration, tf.float32), 1.0)
        return iteration + 1, alignment, tf.square(1 / (1 + squared / width**2))

    start = (0, compose(guess, points[:, 0]), tf.ones_like(weights))
    _, alignment, agreement = tf.while_loop(lambda done, *_: done < REWEIGHTINGS, refit, start)
    return alignment, agreement
