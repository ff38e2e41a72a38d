"""The files of one training run."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks._files import SCRATCH_PREFIX

FORMAT = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model.keras"
        self.recipe = path / "recipe.toml"
        #: This file is written last, so a run that has it is finished.
        self.metrics = path / "metrics.json"
        self.history = path / "history.csv"
        self.log = path / "train.log"
        self.report = path / "report.html"
        self.checkpoint = path / "checkpoint.npz"

    def refuse_unless_empty(self, *, resumable: bool = True) -> None:
        inside = self.path.iterdir() if self.path.is_dir() else []
        if self.path.is_file() or any(not p.name.startswith(SCRATCH_PREFIX) for p in inside):
            unfinished = resumable and self.recipe.exists() and not self.metrics.exists()
            advice = ", or go on with --resume" if unfinished else ""
            raise InputError(f"{self.path} already exists. Choose another --output{advice}.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Guards a new run's start-up. A user's mistake or Ctrl-C removes its recipe again."""
        if self.recipe.exists():
            raise InputError(f"Another run has taken {self.path}. Choose another --output.")
        try:
            yield
        except (InputError, KeyboardInterrupt):
            self.recipe.unlink(missing_ok=True)
            raise


def is_whole(model: Path) -> bool:
    # A file that merely cannot be opened may well be whole, so that error is passed on.
    if not model.exists():
        return False
    with model.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return archive.testzip() is None
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
            return False
