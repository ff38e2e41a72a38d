"""JPEG or PNG bytes -> the pixels that `predict` gives a model for the same file, in the graph.

This mirrors `io.images` and the pixels task's `read_for`. Tests hold the two together.
"""

import numpy as np
import tensorflow as tf

from keras_landmarks._export.image_headers import PNG_START, Header
from keras_landmarks._tasks.pixels.intensities import LUMA
from keras_landmarks.io.images import CAMERA_BITS, white_level


def upright_size(header: Header) -> tf.Tensor:
    """(height, width)."""
    size = tf.stack([header.height, header.width])
    return tf.where(_is_any(header.orientation, 5, 6, 7, 8), size[::-1], size)


def decode_for(
    spec: tf.TensorSpec, intensity_range: list[float] | None, contents: tf.Tensor, header: Header
) -> tf.Tensor:
    """The upright image as (H, W, C), in the channels, units and dtype of the input `spec`."""
    takes_bytes = spec.dtype == tf.uint8

    def finish(pixels: tf.Tensor) -> tf.Tensor:
        pixels = _luma(pixels, spec.dtype.is_integer) if spec.shape[-1] == 1 else pixels
        return tf.cast(pixels, spec.dtype)

    def shallow() -> tf.Tensor:
        pixels = tf.cond(
            tf.strings.substr(contents, 0, len(PNG_START)) == PNG_START,
            lambda: tf.io.decode_png(contents, 3),
            # The default, a faster transform, is several levels away from every other reader.
            lambda: tf.io.decode_jpeg(contents, 3, dct_method="INTEGER_ACCURATE"),
        )
        if takes_bytes or intensity_range is None:
            return finish(pixels)
        return finish(
            tf.cast(pixels, tf.float32) * (white_level(np.array([intensity_range])) / 255)
        )

    def deep() -> tf.Tensor:
        pixels = tf.io.decode_png(contents, 3, tf.uint16)
        return finish(_to_8_bits(pixels) if takes_bytes else pixels)

    return _upright(tf.cond(header.bits == 16, deep, shallow), header.orientation)


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def turned() -> tf.Tensor:
        swapped = tf.cond(
            _is_any(orientation, 5, 6, 7, 8),
            lambda: tf.transpose(pixels, [1, 0, 2]),
            lambda: pixels,
        )
        reversed_axes = [_is_any(orientation, 3, 4, 7, 8), _is_any(orientation, 2, 3, 6, 7)]
        return tf.reverse(swapped, tf.reshape(tf.where(reversed_axes), [-1]))

    return tf.cond(_is_any(orientation, *range(2, 9)), turned, lambda: pixels)


def _luma(pixels: tf.Tensor, whole: bool) -> tf.Tensor:
    """An image whose three channels are equal keeps its values exactly."""
    red, green, blue = (tf.cast(channel, tf.float32) for channel in tf.split(pixels, 3, 2))

    def weighted() -> tf.Tensor:
        grey = red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]
        return tf.round(grey) if whole else grey

    return tf.cond(tf.reduce_all((red == green) & (red == blue)), lambda: red, weighted)


def _to_8_bits(pixels: tf.Tensor) -> tf.Tensor:
    values = tf.cast(pixels, tf.int32)
    peak = tf.reduce_max(values)
    whites = np.array([255 * 256, 255 * 257, *(2**bits - 1 for bits in CAMERA_BITS)])
    fits = [tf.reduce_max(values % factor) == 0 for factor in (256, 257)]
    fits += [peak < 2**bits for bits in CAMERA_BITS]
    scale = tf.gather((255 / whites).astype(np.float32), tf.reduce_min(tf.where(fits)))
    return tf.cast(tf.round(tf.minimum(tf.cast(values, tf.float32) * scale, 255)), tf.uint8)


def _is_any(value: tf.Tensor, *options: int) -> tf.Tensor:
    return tf.reduce_any(value == options)
