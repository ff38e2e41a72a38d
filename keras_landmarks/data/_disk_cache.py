"""Arrays kept on disk, so that a data set need not fit in memory."""

import math
import mmap
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial

import numpy as np

#: Gives a stored array, read-only. Only the parts that are looked at come into memory.
Stored = Callable[[], np.ndarray]

# Pages that were read stay in the process's memory, so the file is remapped after this many bytes.
MAPPED_BYTES = 64 << 20
# Optional caching leaves this much of the disk free for checkpoints and other programs.
SPARE_BYTES = 2 << 30
ALIGNMENT = 64


class DiskCache:
    """One unnamed file in the temporary folder, so even a killed process leaves nothing behind."""

    def __init__(self) -> None:
        self._folder = tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._size = 0
        self._map: mmap.mmap | bytes = b""
        self._seen: set[int] = set()
        self._seen_bytes = 0

    def has_room(self) -> bool:
        return shutil.disk_usage(self._folder).free > SPARE_BYTES

    def store(self, array: np.ndarray) -> Stored:
        rest = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        if not rest:
            return lambda: array
        with self._lock:
            start = self._file.seek(math.ceil(self._size / ALIGNMENT) * ALIGNMENT)
            try:
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError as error:
                raise OSError(
                    f"{self._folder} cannot hold the cache of the training data: {error.strerror}. "
                    "Free some space, or set TMPDIR to a folder on a larger disk."
                ) from error
            self._size = start + array.nbytes
        return partial(self._read, start, array.shape, array.dtype)

    def _read(self, start: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        length = math.prod(shape) * dtype.itemsize
        with self._lock:
            if start not in self._seen:
                if self._seen_bytes + length > MAPPED_BYTES or start + length > len(self._map):
                    # The old mapping is freed with the last array that refers to it.
                    self._map = mmap.mmap(self._file.fileno(), self._size, access=mmap.ACCESS_READ)
                    self._seen, self._seen_bytes = set(), 0
                self._seen.add(start)
                self._seen_bytes += length
            return np.frombuffer(self._map, dtype, math.prod(shape), start).reshape(shape)
