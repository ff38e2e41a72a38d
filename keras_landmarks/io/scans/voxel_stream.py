"""Reads a file's contiguous voxels, compressed or not, one slice at a time.

ITK is not used, because it loads a compressed scan whole and pads a truncated one with zeros.
"""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.limits import DEFLATE_BEST_RATIO
from keras_landmarks.io.problems import truncated, warn

_CHUNK_BYTES = 1 << 18
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_GZIP_MAGIC = b"\x1f\x8b"
#: How many bytes past the voxels are decompressed, at most, to reach the stream's checksum.
_MOST_SPARE_BYTES = 1 << 27
#: The value of `skip` which means that the voxels are the last bytes of the stream.
FROM_THE_END = -1


def first_bytes(path: Path, count: int = 512) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def is_gzip(path: Path) -> bool:
    return first_bytes(path).startswith(_GZIP_MAGIC)


def stream_slices(
    path: Path,
    shape: tuple[int, ...],
    dtype: np.dtype,
    *,
    compressed: bool,
    start: int = 0,
    skip: int = 0,
    header: Path | None = None,
) -> Callable[[], Iterator[np.ndarray]]:
    """Returns a function that yields the slices, which lie `skip` bytes into the stream.

    The stream begins at byte `start` of the file. If `header`, the file that describes the voxels,
    is given, any data after the voxels gives a warning.
    """
    needed, length = math.prod(shape) * dtype.itemsize, path.stat().st_size - start
    most_bytes = length * (DEFLATE_BEST_RATIO if compressed else 1)
    if start < 0 or skip < FROM_THE_END or most_bytes < max(skip, 0) + needed:
        raise truncated(path)
    if header and not compressed and skip != FROM_THE_END:
        _warn_of_spare_voxels(header, shape, needed, length - skip - needed)

    def before_voxels() -> int:
        if skip != FROM_THE_END:
            return skip
        if not compressed:
            return length - needed
        with _opened(path, start, compressed=True) as read:
            return _pass_over(read, needed + _MOST_SPARE_BYTES) - needed

    def slices() -> Iterator[np.ndarray]:
        with _opened(path, start, compressed=compressed) as read:
            _pass_over(read, before_voxels())
            for _ in range(shape[2]):
                content = read(needed // shape[2])
                if len(content) < needed // shape[2]:
                    raise truncated(path)
                plane = np.frombuffer(content, dtype).reshape(shape[1], shape[0])
                yield plane.astype(dtype.newbyteorder("="), copy=False)
            # A damaged stream often yields extra bytes, and only its checksum shows the damage.
            spare = _pass_over(read, _MOST_SPARE_BYTES) if compressed else 0
        if spare == _MOST_SPARE_BYTES or (spare and skip == FROM_THE_END):
            raise InputError(f"{path} is damaged: it holds far more than its header says.")
        if header:
            _warn_of_spare_voxels(header, shape, needed, spare)

    return slices


def rescaled(
    slices: Callable[[], Iterator[np.ndarray]], slope: float, intercept: float
) -> Callable[[], Iterator[np.ndarray]]:
    """Applies `slope * value + intercept` to each slice. A slope of 0 means no rescaling."""
    slope, intercept = np.nan_to_num([slope, intercept], posinf=0, neginf=0).tolist()
    if slope == 0 or (slope, intercept) == (1, 0):
        return slices
    return lambda: (plane.astype(np.float32) * slope + intercept for plane in slices())


@contextmanager
def damage_named_first(path: Path) -> Iterator[None]:
    """Reports gzip damage in place of a header error, since damage makes the header garbage."""
    try:
        yield
    except InputError:
        if path.is_file() and is_gzip(path):
            with _opened(path, 0, compressed=True) as read:
                _pass_over(read, _MOST_SPARE_BYTES)
        raise


@contextmanager
def _opened(path: Path, start: int, *, compressed: bool) -> Iterator[Callable[[int], bytes]]:
    with path.open("rb") as file:
        file.seek(start)
        try:
            yield _Inflater(file).read if compressed else file.read
        except EOFError:
            raise truncated(path) from None
        except zlib.error as error:
            raise InputError(f"{path} is damaged ({error}). Copy it again.") from None


def _pass_over(read: Callable[[int], bytes], most: int) -> int:
    """Skips up to `most` bytes, and returns how many were skipped."""
    count = 0
    while count < most and (content := read(min(most - count, _CHUNK_BYTES))):
        count += len(content)
    return count


def _warn_of_spare_voxels(header: Path, shape: tuple[int, ...], needed: int, spare: int) -> None:
    """Headers are often typed by hand, and a wrong size or type would be read as noise."""
    # A few extra bytes are only a line end or padding.
    if spare >= max(math.prod(sorted(shape)[:2]), 16):
        warn(
            f"{header} describes {needed:,} bytes of voxels, but there are {needed + spare:,}. "
            "Check its sizes and its type."
        )


class _Inflater:
    """Reads zlib streams as well as gzip ones, which `gzip.GzipFile` cannot."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._is_over = False
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)

    def read(self, size: int) -> bytes:
        parts = []
        while size and not self._is_over:
            if self._stream.eof:
                # Parallel compressors write one gzip member after another.
                pending = self._stream.unused_data
                if len(pending) < len(_GZIP_MAGIC):
                    pending += self._file.read(_CHUNK_BYTES)
                if not pending.startswith(_GZIP_MAGIC):
                    self._is_over = True
                    break
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            else:
                pending = self._stream.unconsumed_tail or self._file.read(_CHUNK_BYTES)
            parts.append(self._stream.decompress(pending, size))
            if not (pending or parts[-1] or self._stream.eof):
                raise EOFError
            size -= len(parts[-1])
        return b"".join(parts)
