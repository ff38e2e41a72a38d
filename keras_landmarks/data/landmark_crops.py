from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_landmarks._geometry.affines import centre_of
from keras_landmarks._geometry.tensor_affines import apply_matrix, centred_grid, multiply
from keras_landmarks._ops.augmentation import Augmentation
from keras_landmarks._ops.draws import Draws
from keras_landmarks._ops.resampling import sample
from keras_landmarks.data._prefetching import prefetched


def landmark_crops(
    images: Sequence[np.ndarray],
    points: Any,
    *,
    crop_size: Sequence[int],
    batch_size: int = 4,
    augmentation: Augmentation | None = None,
    seed: int = 0,
) -> tf.data.Dataset:
    """Endless batches of random crops, `(images, {"points": ...})`, for `VoteLandmarker.fit`.

    Args:
        images: 2D or 3D arrays (*S, C) of any sizes, with intensities near 0 to 1.
        points: (N, K, D) in array index order. NaN is unlabelled, and stays NaN.
        crop_size: One length for each axis. Each crop holds a randomly chosen labelled point.
        batch_size: The number of crops in a batch.
        augmentation: By default `Augmentation()`.
        seed: The same seed gives the same batches.

    Example:
        >>> dataset = landmark_crops([np.zeros((40, 50, 1))], [[[20, 30]]], crop_size=(16, 16))
        >>> next(iter(dataset))[1]["points"].shape
        TensorShape([4, 1, 2])
    """
    points = np.asarray(points, np.float32)
    rank, shapes = len(crop_size), {np.shape(image) for image in images}
    if (
        points.ndim != 3
        or (len(points), points.shape[2]) != (len(images), rank)
        or len({shape[rank:] for shape in shapes}) != 1
        or any(len(shape) != rank + 1 for shape in shapes)
    ):
        raise ValueError(
            f"For {rank}D crops, expected N images (*S, C) and points (N, K, {rank}). "
            f"Received {len(images)} images of shapes {sorted(shapes)} and points {points.shape}"
        )
    varied = augmentation or Augmentation()
    image_shape = [None] * rank + [np.shape(images[0])[-1]]

    def crop(index: tf.Tensor, draw: tf.Tensor) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        image = tf.numpy_function(lambda i: np.asarray(images[i], np.float32), [index], tf.float32)
        image = tf.ensure_shape(image, image_shape)
        return _random_crop(image, tf.gather(points, index), list(crop_size), varied, Draws(draw))

    order = tf.data.Dataset.range(len(images)).shuffle(len(images), seed=seed).repeat()
    crops = tf.data.Dataset.zip(order, tf.data.Dataset.random(seed)).map(crop)
    return prefetched(crops.batch(batch_size, drop_remainder=True), 2)


def _random_crop(
    image: tf.Tensor, points: tf.Tensor, size: list[int], varied: Augmentation, draws: Draws
) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
    rank = len(size)
    steps = multiply(draws.rotation(1, varied.rotation, rank), varied.distortions(1, rank, draws))
    middle = centre_of(tf.cast(tf.shape(image)[:-1], tf.float32))
    anchor = tf.gather(points, draws.labelled_point(1, points))
    anchor = tf.where(tf.math.is_finite(anchor), anchor, middle)
    shift = apply_matrix(steps[0], draws.uniform([1, rank], -0.4, 0.4) * size)
    grids = centred_grid(steps, anchor + shift, size)

    crop = sample(image, grids, size)[0] * draws.factor([], varied.intensity)
    crop += varied.noise * draws.uniform([]) ** 2 * draws.normal(crop.shape)
    return crop, {"points": apply_matrix(tf.linalg.inv(steps[0]), points - grids[0, :-1, -1])}
