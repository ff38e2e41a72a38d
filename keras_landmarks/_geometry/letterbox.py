"""Places an image on a network's canvas, and maps points between the two.

Points are (x, y) from the image's top-left corner, so resizing only multiplies them, and no
half-pixel correction is needed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Placement(NamedTuple):
    """Whole pixels, each as (height, width)."""

    image: tf.Tensor
    resized: tf.Tensor
    before: tf.Tensor
    canvas: tf.Tensor

    @property
    def scale(self) -> tf.Tensor:
        """(x, y). The two differ a little, because the resized image has whole pixels."""
        return _as_xy(self.resized) / _as_xy(self.image)

    @property
    def offset(self) -> tf.Tensor:
        return _as_xy(self.before)

    @property
    def extent(self) -> tf.Tensor:
        """The image's bottom-right corner."""
        return _as_xy(self.image)


def height_and_width(size: int | Sequence[int], name: str) -> tuple[int, int]:
    """Parses a canvas size, which is a pair or one integer for a square."""
    sides = np.ravel(size)
    if len(sides) not in (1, 2) or sides.dtype.kind != "i" or sides.min() < 1:
        raise ValueError(f"{name} is one or two positive integers. Received: {size}")
    return int(sides[0]), int(sides[-1])


def place(image_size: tf.Tensor, size: tuple[int, int], multiple: int | None = None) -> Placement:
    """Centres the largest undistorted copy of an image that fits in `size`.

    `image_size` is (..., 2). With `multiple`, the canvas is only as large as that copy, rounded
    up to a multiple.
    """
    image = tf.cast(image_size, tf.int32)
    sides = tf.cast(image, tf.float32)
    factor = tf.reduce_min(tf.constant(size, tf.float32) / sides, -1, keepdims=True)
    resized = tf.maximum(tf.cast(tf.round(sides * factor), tf.int32), 1)
    canvas = (resized + multiple - 1) // multiple * multiple if multiple else tf.constant(size)
    return Placement(image, resized, (canvas - resized) // 2, canvas)


def draw_on_canvas(images: tf.Tensor, placement: Placement, fill: float) -> tf.Tensor:
    """(B, H, W, C) -> float32 (B, *canvas, C), resized bilinearly."""
    # LiteRT would round a resized uint8 image, so it is cast first.
    resized = tf.image.resize(tf.cast(images, tf.float32), placement.resized)
    after = placement.canvas - placement.resized - placement.before
    margins = tf.pad(tf.stack([placement.before, after], 1), [[1, 1], [0, 0]])
    return tf.pad(resized, margins, constant_values=float(fill))


def to_canvas(points: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    return points * scale + offset


def to_image(points: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    return (points - offset) / scale


def _as_xy(size: tf.Tensor) -> tf.Tensor:
    return tf.reverse(tf.cast(size, tf.float32), [-1])
