"""Aligns a shape to points by rotation, scale and translation, in builtin TFLite ops."""

import itertools

import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, primitives, scans
from keras_landmarks._geometry.tensor_affines import (
    apply_matrix,
    compose,
    floats,
    identity,
    multiply,
    transform,
)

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


def cube_rotations() -> np.ndarray:
    """The 24 rotations that map a cube onto itself, the identity first."""
    matrices = [
        np.eye(3)[list(order)] * signs
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1, -1), repeat=3)
    ]
    return np.array([matrix for matrix in matrices if np.linalg.det(matrix) > 0], np.float32)


def nearest_rotation(matrices: Tensor) -> Tensor:
    """The proper rotation nearest to each of (N, 3, 3) or (N, 2, 2) matrices.

    In 3D, its quaternion q is the leading eigenvector of Horn's matrix. Squaring that matrix
    repeatedly converges to outer(q, q), for planar and mirrored point sets too.
    """
    if matrices.shape[-1] == 2:
        cosine = matrices[:, 0, 0] + matrices[:, 1, 1] + 1e-12
        sine = matrices[:, 1, 0] - matrices[:, 0, 1]
        norm = ops.sqrt(ops.square(cosine) + ops.square(sine) + 1e-30)
        return plane_rotation(cosine / norm, sine / norm)
    flat = ops.reshape(matrices, [-1, 9])
    flat = flat / (ops.sqrt(ops.sum(ops.square(flat), 1, keepdims=True)) + 1e-20)
    horn = ops.reshape(ops.matmul(flat, floats(QUATERNION_BASIS)), [-1, 4, 4]) + 2 * identity(4)

    def square(_: Tensor, power: Tensor) -> Tensor:
        power = multiply(power, power)
        return power / ops.sum(power * identity(4), (1, 2), keepdims=True)

    outer = ops.fori_loop(0, SQUARINGS, square, horn)
    # The largest column is a valid q, even where several rotations fit equally well.
    column = primitives.gather(identity(4), primitives.argmax(ops.sum(outer * identity(4), 2), 1))
    quaternion = ops.sum(outer * ops.expand_dims(column, 1), 2)
    return quaternion_rotation(quaternion)


def plane_rotation(cosine: Tensor, sine: Tensor) -> Tensor:
    """(N,) each -> (N, 2, 2)."""
    return ops.reshape(ops.stack([cosine, -sine, sine, cosine], 1), [-1, 2, 2])


@scans.compiled
def quaternion_rotation(quaternions: Tensor) -> Tensor:
    """(N, 4) of any length, real part first -> (N, 3, 3)."""
    outer = ops.reshape(ops.expand_dims(quaternions, 2) * ops.expand_dims(quaternions, 1), [-1, 16])
    outer /= ops.sum(ops.square(quaternions), 1, keepdims=True)
    return ops.reshape(ops.matmul(outer, floats(QUATERNION_BASIS.T)), [-1, 3, 3])


@scans.compiled
def fit_alignment(
    shape: Tensor, points: Tensor, weights: Tensor, guess: Tensor, stiffness: float
) -> Tensor:
    """The N affines that map `shape` (K, D) onto `points` (N, K, D), with `weights` (N, K).

    `guess` (N, D, D) decides rotation and scale where the points cannot, as when there are two.
    It weighs as much as points at a mean squared distance of `stiffness` from the centre.
    """
    weights = ops.expand_dims(weights + 1e-9, -1)
    weights /= ops.sum(weights, 1, keepdims=True)
    shape_centre = ops.sum(weights * shape, 1, keepdims=True)
    centre = ops.sum(weights * points, 1, keepdims=True)
    arms = shape - shape_centre
    products = ops.expand_dims(weights * (points - centre), -1) * ops.expand_dims(arms, -2)
    covariance = ops.sum(products, 1) + guess * (stiffness / shape.shape[-1])
    rotation = nearest_rotation(covariance)
    size = ops.sum(weights * ops.square(arms), (1, 2), keepdims=True) + stiffness
    scale = ops.sum(rotation * covariance, (1, 2), keepdims=True) / size
    matrix = rotation * ops.minimum(ops.maximum(scale, SCALE_RANGE[0]), SCALE_RANGE[1])
    return compose(matrix, ops.squeeze(centre - apply_matrix(matrix, shape_centre), 1))


@scans.compiled
def fit_alignment_robustly(
    shape: Tensor, points: Tensor, weights: Tensor, guess: Tensor, tolerance: float
) -> tuple[Tensor, Tensor]:
    """`fit_alignment` without outliers. Also returns each point's agreement (N, K), 0 to 1."""

    def refit(iteration: Tensor, _: Tensor, agreement: Tensor) -> tuple[Tensor, ...]:
        alignment = fit_alignment(shape, points, weights * agreement, guess, (tolerance / 20) ** 2)
        squared = ops.sum(ops.square(transform(alignment, shape) - points), -1)
        # The tolerance starts wide, so that a first fit that outliers have spoilt can recover.
        width = tolerance * ops.maximum(4.0 - ops.cast(iteration, "float32"), 1.0)
        return iteration + 1, alignment, ops.square(1 / (1 + squared / width**2))

    start = (0, compose(guess, points[:, 0]), ops.ones_like(weights))
    _, alignment, agreement = ops.while_loop(lambda done, *_: done < REWEIGHTINGS, refit, start)
    return alignment, agreement
