"""Keeps a video's detections on disk as they are found, so that a killed run can go on."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np

from keras_landmarks._files import write_json
from keras_landmarks._runtimes.predictor import Arrays

FORMAT = 1
SAVE_SECONDS = 2


class Spool:
    """One file of rows, and one that says how many of them, for how many frames, are safe."""

    def __init__(self, folder: Path) -> None:
        self._rows_path, self._progress_path = folder / "poses.bin", folder / "progress.json"
        self.frames = self._rows = self._keypoints = 0
        # Progress that cannot be trusted only costs the time to find those poses again.
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(self._progress_path.read_bytes())
            needed = stored["rows"] * _row_type(stored["keypoints"]).itemsize
            if stored["format"] == FORMAT and self._rows_path.stat().st_size >= needed:
                self.frames, self._rows, self._keypoints = (
                    stored[key] for key in ("frames", "rows", "keypoints")
                )

    def __enter__(self) -> Self:
        self._file, self._saved = self._rows_path.open("ab"), time.monotonic()
        self._file.truncate(self._rows * _row_type(self._keypoints).itemsize)
        return self

    def __exit__(self, *_: type | BaseException | TracebackType | None) -> None:
        with self._file:
            self._save()

    def add(self, found: Arrays) -> None:
        """Takes the next frame's detections, without padding."""
        self._keypoints = found["keypoints"].shape[1]
        rows = np.ones(len(found["scores"]), _row_type(self._keypoints))
        rows["frame"], rows["score"] = self.frames, found["scores"]
        rows["keypoints"][..., : found["keypoints"].shape[2]] = found["keypoints"]
        self._file.write(rows.tobytes())
        self.frames, self._rows = self.frames + 1, self._rows + len(rows)
        if time.monotonic() - self._saved > SAVE_SECONDS:
            self._save()

    def rows(self) -> np.ndarray:
        """Has the fields "frame", "score" and "keypoints". They stay on disk until looked at."""
        dtype = _row_type(self._keypoints)
        if not self._rows:
            return np.zeros(0, dtype)
        return np.asarray(np.memmap(self._rows_path, dtype, "r", shape=self._rows))

    def _save(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        counts = {"frames": self.frames, "rows": self._rows, "keypoints": self._keypoints}
        write_json(self._progress_path, {"format": FORMAT, **counts})
        self._saved = time.monotonic()


def _row_type(keypoints: int) -> np.dtype:
    return np.dtype([("frame", "<i4"), ("score", "<f4"), ("keypoints", "<f4", (keypoints, 3))])
