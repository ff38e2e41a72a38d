"""Bilinear resizing that gives the same pixels on every backend."""

from typing import Any

import tensorflow as tf


def resize_and_pad(images: Any, size: Any, margins: Any, fill: float) -> tf.Tensor:
    """(B, H, W, C) of any type -> float32, resized to `size` and then padded with `fill`.

    The images' corners stay in place, and nothing is smoothed first. `size` is (height, width), and
    `margins` is (2, 2), as before and after on each axis. Both are NumPy arrays, except where
    TensorFlow does not know the images' size.
    """
    # LiteRT would round a resized uint8 image, so it is cast first.
    resized = tf.image.resize(tf.cast(images, tf.float32), size)
    return tf.pad(resized, tf.pad(margins, [[1, 1], [0, 0]]), constant_values=fill)
