"""Decodes JPEG or PNG bytes in the graph, to the pixels that `predict` reads from the same file.

This mirrors `io.images` and `image_units.read_for`. Tests check that they agree.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from keras_landmarks._export.saved_model.image_headers import PNG_START, Header
from keras_landmarks._tasks.inputs.image_units import LUMA, range_for
from keras_landmarks.io.images.brightness import (
    CAMERA_BITS,
    DOUBTED,
    LEVELS,
    SATURATED,
    WIDENED_SHARE,
    WIDENINGS,
)


def upright_size(header: Header) -> tf.Tensor:
    """Returns (height, width) after the EXIF orientation has been applied."""
    size = tf.stack([header.height, header.width])
    return tf.where(_is_any(header.orientation, 5, 6, 7, 8), size[::-1], size)


def decode_for(
    spec: tf.TensorSpec, metadata: Mapping[str, Any], contents: tf.Tensor, header: Header
) -> tf.Tensor:
    """Returns the upright (H, W, C) image, with the channels, range and dtype of the model."""
    takes_bytes = spec.dtype == tf.uint8

    def finish(pixels: tf.Tensor) -> tf.Tensor:
        pixels = _luma(pixels, spec.dtype.is_integer) if spec.shape[-1] == 1 else pixels
        return tf.cast(pixels, spec.dtype)

    def eight_bit() -> tf.Tensor:
        pixels = tf.cond(
            tf.strings.substr(contents, 0, len(PNG_START)) == PNG_START,
            lambda: tf.io.decode_png(contents, 3),
            # The default DCT is faster, but differs from every other reader by several levels.
            lambda: tf.io.decode_jpeg(contents, 3, dct_method="INTEGER_ACCURATE"),
        )
        limits = None if takes_bytes else range_for(metadata, np.dtype(np.uint8))
        return finish(pixels if limits is None else _rescaled(pixels, 255, limits))

    def sixteen_bit() -> tf.Tensor:
        pixels = tf.io.decode_png(contents, 3, tf.uint16)
        if takes_bytes:
            return finish(tf.round(_rescaled(pixels, _white(pixels), (0, 255))))
        limits = range_for(metadata, np.dtype(np.uint16))
        if limits is None or limits[1] > 255:
            return finish(pixels)
        return finish(_rescaled(pixels, _white(pixels), limits))

    return _upright(tf.cond(header.bits == 16, sixteen_bit, eight_bit), header.orientation)


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def reoriented() -> tf.Tensor:
        swapped = tf.cond(
            _is_any(orientation, 5, 6, 7, 8),
            lambda: tf.transpose(pixels, [1, 0, 2]),
            lambda: pixels,
        )
        reversed_axes = [_is_any(orientation, 3, 4, 7, 8), _is_any(orientation, 2, 3, 6, 7)]
        return tf.reverse(swapped, tf.reshape(tf.where(reversed_axes), [-1]))

    return tf.cond(_is_any(orientation, *range(2, 9)), reoriented, lambda: pixels)


def _luma(pixels: tf.Tensor, whole: bool) -> tf.Tensor:
    """Converts RGB to grey. An image whose three channels are equal keeps its values exactly."""
    red, green, blue = (tf.cast(channel, tf.float32) for channel in tf.split(pixels, 3, 2))

    def weighted() -> tf.Tensor:
        grey = red * LUMA[0] + green * LUMA[1] + blue * LUMA[2]
        return tf.round(grey) if whole else grey

    return tf.cond(tf.reduce_all((red == green) & (red == blue)), lambda: red, weighted)


def _rescaled(pixels: tf.Tensor, white: tf.Tensor | float, limits: Sequence[float]) -> tf.Tensor:
    low, high = limits
    scale = tf.cast((high - low) / tf.cast(white, tf.float64), tf.float32)
    return tf.minimum(tf.cast(pixels, tf.float32), tf.cast(white, tf.float32)) * scale + low


def _white(pixels: tf.Tensor) -> tf.Tensor:
    """Estimates the white level of a 16-bit image, by the rule in `io.images.brightness`."""
    values = tf.cast(pixels, tf.int32)
    rows, columns = (
        [slice(tf.maximum(length - 1, 1)), slice(tf.minimum(length - 1, 1), None)]
        for length in tf.unstack(tf.shape(values)[:2], 2)
    )
    corners = [values[row, column] for row in rows for column in columns]
    least = reduce(tf.minimum, corners)
    peak = tf.reduce_max(least)
    apart = reduce(tf.logical_and, [corner != peak for corner in corners])
    # Values are shifted by one, so that windows which touch the peak fall into a bin of their own.
    counts = tf.math.bincount(tf.reshape(tf.where(apart, least + 1, 0), [-1]), minlength=1)
    below = tf.cast(tf.where(counts[1:] > 0)[-LEVELS:, 0], tf.int32)[::-1]
    doubted = tf.size(below) // DOUBTED
    doubted += tf.cast((doubted > 0) | ((peak == SATURATED) & (tf.size(below) > 1)), tf.int32)
    levels = tf.concat([[peak], below], 0)

    lit = tf.boolean_mask(levels, levels > 0)
    shares = [tf.reduce_mean(tf.cast(lit % factor == 0, tf.float64)) for factor in WIDENINGS]
    fits = [(tf.size(lit) > 0) & (share > WIDENED_SHARE) for share in shares]
    fits += [levels[doubted] < 2**bits for bits in CAMERA_BITS]
    whites = [*(255 * factor for factor in WIDENINGS), *(2**bits - 1 for bits in CAMERA_BITS)]
    return tf.gather(whites, tf.reduce_min(tf.where(fits)))


def _is_any(value: tf.Tensor, *options: int) -> tf.Tensor:
    return tf.reduce_any(value == options)
