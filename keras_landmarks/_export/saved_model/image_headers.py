"""Reads the header of a JPEG or PNG file, using only graph ops.

TensorFlow's decoders allocate whatever a header claims, and ignore the orientation. A server has no
Python in which to check the file first.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

MAX_SEGMENTS = 4096
# Text can inflate a thousandfold. EXIF, at most 64 kB, stays below this even as hexadecimal.
MAX_COMPRESSED_TEXT = 100_000
JPEG_START, PNG_START = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
EXIF_START = b"Exif\0\0"
ORIENTATION_TAG = 0x112
XMP_ORIENTATION = r'^\C*?tiff:Orientation(?:="|>)([0-9])\C*$'


class Header(NamedTuple):
    """All fields are int64 scalars. Height and width are as stored, ignoring the orientation."""

    height: tf.Tensor
    width: tf.Tensor
    bits: tf.Tensor
    #: The EXIF orientation from 1 to 8, or 0 if the file has none.
    orientation: tf.Tensor


class _Bytes:
    """A byte string that can be read at many positions at once. Reading past its end gives 0."""

    def __init__(self, text: tf.Tensor) -> None:
        self.text = text
        self.size = tf.cast(tf.strings.length(text), tf.int64)
        self._values = tf.io.decode_raw(text + b"\0", tf.uint8)

    def _read(self, start: tf.Tensor | int, count: int) -> tf.Tensor:
        positions = tf.expand_dims(tf.cast(start, tf.int64), -1) + np.arange(count)
        return tf.cast(tf.gather(self._values, tf.minimum(positions, self.size)), tf.int64)

    def number(self, start: tf.Tensor | int, count: int, little: tf.Tensor = False) -> tf.Tensor:
        weights = 256 ** np.arange(count, dtype=np.int64)
        return tf.reduce_sum(
            self._read(start, count) * tf.where(little, weights, weights[::-1]), -1
        )

    def holds(self, start: tf.Tensor | int, expected: bytes) -> tf.Tensor:
        return tf.reduce_all(self._read(start, len(expected)) == list(expected), -1)

    def between(self, start: tf.Tensor, stop: tf.Tensor) -> tf.Tensor:
        start = tf.minimum(start, self.size)
        return tf.strings.substr(self.text, start, tf.maximum(stop - start, 0))


def refusing(value: tf.Tensor, *, unless: tf.Tensor, message: list) -> tf.Tensor:
    """Returns `value` if the condition holds. Otherwise the call fails with InvalidArgument."""
    parts = [tf.convert_to_tensor(part) for part in message]
    text = tf.strings.join([x if x.dtype == tf.string else tf.as_string(x) for x in parts])
    with tf.control_dependencies([tf.raw_ops.Assert(condition=unless, data=[text])]):
        return tf.identity(value)


def read_header(contents: tf.Tensor, name: tf.Tensor) -> Header:
    """`name` stands for the file in error messages."""
    file = _Bytes(contents)
    is_png = refusing(
        file.holds(0, PNG_START),
        unless=file.holds(0, PNG_START) | file.holds(0, JPEG_START),
        message=[name, " is neither a JPEG nor a PNG file."],
    )
    height, width, bits, exif, xmp = tf.cond(
        is_png, lambda: _png_header(file, name), lambda: _jpeg_header(file, name)
    )
    digit = tf.strings.regex_replace(xmp, XMP_ORIENTATION, r"\1")
    from_xmp = _first(digit == list("012345678"), np.arange(9))
    from_exif = _exif_orientation(_Bytes(exif))
    return Header(height, width, bits, tf.where(from_exif > 0, from_exif, from_xmp))


def _jpeg_header(file: _Bytes, name: tf.Tensor) -> tuple[tf.Tensor, ...]:
    def end_of(start: tf.Tensor) -> tf.Tensor:
        marker = file.number(start, 2) - 0xFF00
        has_length = (marker >= 0xC0) & (marker < 0xFF) & ((marker < 0xD0) | (marker > 0xD9))
        # Decoders step over fill bytes between segments.
        return start + tf.where(has_length, 2 + file.number(start + 2, 2), 1)

    def application_data(prefix: bytes) -> tf.Tensor:
        chosen = (markers == 0xE1) & file.holds(starts + 4, prefix)
        return file.between(_first(chosen, starts + 4), _first(chosen, end_of(starts)))

    starts = _segments(file, 2, end_of, lambda start: file.holds(start, b"\xff\xda"), name)
    markers = file.number(starts, 2) - 0xFF00
    frame_markers = [marker for marker in range(0xC0, 0xD0) if marker not in (0xC4, 0xC8, 0xCC)]
    frame = _first(tf.reduce_any(tf.expand_dims(markers, 1) == frame_markers, 1), starts)
    # Programs disagree on the colours of CMYK, and TensorFlow decodes no deeper JPEG.
    is_plain = (file.number(frame + 9, 1) < 4) & (file.number(frame + 4, 1) == 8)
    frame = refusing(frame, unless=is_plain, message=[name, " is no 8-bit grey or RGB JPEG."])
    return (
        file.number(frame + 5, 2),
        file.number(frame + 7, 2),
        file.number(frame + 4, 1),
        application_data(EXIF_START),
        application_data(b"http://ns.adobe.com/xap/1.0/\0"),
    )


def _png_header(file: _Bytes, name: tf.Tensor) -> tuple[tf.Tensor, ...]:
    def end_of(start: tf.Tensor) -> tf.Tensor:
        return start + 12 + file.number(start, 4)

    def text_under(keyword: bytes) -> tf.Tensor:
        plain, packed, wide = (file.holds(starts + 4, kind) for kind in (b"tEXt", b"zTXt", b"iTXt"))
        chosen = (plain | packed | wide) & file.holds(starts + 8, keyword + b"\0")
        flags = starts + 9 + len(keyword)
        begins = flags + tf.cast(packed, tf.int64) + 4 * tf.cast(wide, tf.int64)
        text = file.between(_first(chosen, begins), _first(chosen, end_of(starts) - 4))
        is_packed = _first(chosen, packed | (wide & file.holds(flags, b"\1"))) > 0
        return tf.cond(is_packed, lambda: _inflate(text, name), lambda: text)

    starts = _segments(file, 8, end_of, lambda start: file.holds(start + 4, b"IDAT"), name)
    starts = refusing(starts, unless=file.holds(12, b"IHDR"), message=[name, " is damaged."])
    is_exif = file.holds(starts + 4, b"eXIf")
    exif = tf.cond(
        tf.reduce_any(is_exif),
        lambda: file.between(_first(is_exif, starts + 8), _first(is_exif, end_of(starts) - 4)),
        lambda: _from_hexadecimal(text_under(b"Raw profile type exif")),
    )
    xmp = text_under(b"XML:com.adobe.xmp")
    return file.number(20, 4), file.number(16, 4), file.number(24, 1), exif, xmp


def _segments(
    file: _Bytes, first: int, end_of: Callable, holds_pixels: Callable, name: tf.Tensor
) -> tf.Tensor:
    """Returns the offset of each segment, up to the one that holds the pixels."""
    (starts,) = tf.while_loop(
        lambda starts: ~holds_pixels(starts[-1]) & (starts[-1] < file.size),
        lambda starts: [tf.concat([starts, end_of(starts[-1:])], 0)],
        [tf.constant([first], tf.int64)],
        shape_invariants=[tf.TensorShape([None])],
        maximum_iterations=MAX_SEGMENTS,
    )
    return refusing(starts, unless=holds_pixels(starts[-1]), message=[name, " is damaged."])


def _exif_orientation(exif: _Bytes) -> tf.Tensor:
    origin = tf.cast(exif.holds(0, EXIF_START), tf.int64) * len(EXIF_START)
    little = exif.holds(origin, b"II")
    table = origin + exif.number(origin + 4, 4, little)
    entries = table + 2 + 12 * tf.range(exif.number(table, 2, little))
    is_long = exif.number(entries + 2, 2, little) == 4
    values = tf.where(is_long, *(exif.number(entries + 8, size, little) for size in (4, 2)))
    return _first(exif.number(entries, 2, little) == ORIENTATION_TAG, values)


def _inflate(text: tf.Tensor, name: tf.Tensor) -> tf.Tensor:
    text = refusing(
        text,
        unless=tf.strings.length(text) <= MAX_COMPRESSED_TEXT,
        message=[name, f" has more than {MAX_COMPRESSED_TEXT:,} bytes of compressed metadata."],
    )
    return tf.io.decode_compressed(text, "ZLIB")


def _from_hexadecimal(profile: tf.Tensor) -> tf.Tensor:
    """Decodes EXIF as ImageMagick and GIMP store it in a PNG: three title lines, then digits."""
    digits = tf.strings.regex_replace(profile, r"^(?:[^\n]*\n){3}|\s", "")
    pairs = tf.minimum(tf.strings.length(digits) // 2, 2**16)
    codes = tf.reshape(tf.io.decode_raw(digits, tf.uint8)[: 2 * pairs], [pairs, 2])
    values = tf.cast(codes, tf.int32) % 16 + tf.cast(codes, tf.int32) // 64 * 9
    characters = [bytes([value]) for value in range(256)]
    return tf.strings.reduce_join(tf.gather(characters, (values[:, 0] * 16 + values[:, 1]) % 256))


def _first(chosen: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Returns the first of `values` where `chosen` is true, or 0 if there is none."""
    return tf.reduce_sum(tf.gather(tf.cast(values, tf.int64), tf.where(chosen)[:1]))
