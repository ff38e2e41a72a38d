import resource
import tempfile
from pathlib import Path

import numpy as np
import pytest

from keras_landmarks.data import _disk_cache
from keras_landmarks.data._disk_cache import DiskCache


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return DiskCache()


def test_arrays_come_back_between_writes_and_no_file_has_a_name(cache, rng, tmp_path):
    arrays = [
        rng.integers(99, size=(3, 5, 1), dtype="uint8"),
        rng.normal(size=(4, 7)).T,
        np.ones(0),
    ]
    stored = []
    for array in arrays:
        stored.append(cache.store(array))
        for read, expected in zip(stored, arrays, strict=False):
            np.testing.assert_array_equal(read(), expected, strict=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads Linux's page counts")
def test_reading_everything_keeps_little_in_memory(cache, monkeypatch):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    monkeypatch.setattr(_disk_cache, "MAPPED_BYTES", 4 << 20)
    array, before = np.ones(1 << 20, "uint8"), resident_bytes()
    stored = [cache.store(array) for _ in range(100)]
    assert all(read().all() for read in stored)
    assert resident_bytes() - before < 20 << 20
