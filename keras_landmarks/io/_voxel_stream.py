"""Voxels that lie one after another in a file, compressed or not, read a slice at a time.

ITK holds a compressed scan whole, and fills a truncated one with zeros. This does neither.
"""

import math
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.limits import DEFLATE_BEST_RATIO

_CHUNK_BYTES = 1 << 18
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def truncated(path: Path) -> InputError:
    return InputError(
        f"{path} is truncated or damaged: it holds less than its header says. Copy it again."
    )


def stream_slices(
    path: Path,
    shape: tuple[int, ...],
    dtype: np.dtype,
    *,
    compressed: bool,
    start: int = 0,
    skip: int = 0,
) -> Callable[[], Iterator[np.ndarray]]:
    """The reader of slices that begin `skip` bytes into the stream at byte `start` of the file."""
    most_bytes = (path.stat().st_size - start) * (DEFLATE_BEST_RATIO if compressed else 1)
    if min(start, skip) < 0 or most_bytes < skip + math.prod(shape) * dtype.itemsize:
        raise truncated(path)

    def slices() -> Iterator[np.ndarray]:
        with path.open("rb") as file:
            file.seek(start)
            read = _Inflater(file).read if compressed else file.read
            try:
                for left in range(skip, 0, -_CHUNK_BYTES):
                    read(min(left, _CHUNK_BYTES))
                size = shape[0] * shape[1] * dtype.itemsize
                for _ in range(shape[2]):
                    content = read(size)
                    if len(content) < size:
                        raise truncated(path)
                    plane = np.frombuffer(content, dtype).reshape(shape[1], shape[0])
                    yield plane.astype(dtype.newbyteorder("="), copy=False)
                # The checksum follows the last voxel.
                read(1)
            except EOFError:
                raise truncated(path) from None
            except zlib.error as error:
                raise InputError(f"{path} is damaged ({error}). Copy it again.") from None

    return slices


def write_slices(write: Callable[[bytes], object], array: np.ndarray) -> None:
    """Writes an (I, J, K) array little-endian, first axis fastest, without a copy of it all."""
    for plane in array.T:
        write(plane.astype(array.dtype.newbyteorder("<")).tobytes())


class _Inflater:
    """Reads zlib streams as well as gzip ones, which `gzip.GzipFile` cannot."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)

    def read(self, size: int) -> bytes:
        parts = []
        while size:
            if self._stream.eof:
                # Parallel compressors write one gzip member after another.
                pending = self._stream.unused_data + self._file.read(_CHUNK_BYTES)
                if not pending.startswith(b"\x1f\x8b"):
                    break
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            else:
                pending = self._stream.unconsumed_tail or self._file.read(_CHUNK_BYTES)
            parts.append(self._stream.decompress(pending, size))
            if not (pending or parts[-1] or self._stream.eof):
                raise EOFError
            size -= len(parts[-1])
        return b"".join(parts)
