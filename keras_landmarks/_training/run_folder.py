"""The files of one training run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks._files import SCRATCH_PREFIX, write_text
from keras_landmarks.io.points.csv_text import csv_text

FORMAT = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model.keras"
        self.recipe = path / "recipe.toml"
        #: This file is written last, so a run that has it is finished.
        self.metrics = path / "metrics.json"
        self.history = path / "history.csv"
        self.report = path / "report.html"
        self.checkpoint = path / "checkpoint.npz"

    def refuse_unless_empty(self) -> None:
        inside = self.path.iterdir() if self.path.is_dir() else []
        if self.path.is_file() or any(not p.name.startswith(SCRATCH_PREFIX) for p in inside):
            unfinished = self.recipe.exists() and not self.metrics.exists()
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

    def write_history(self, rows: Sequence[dict[str, float]]) -> None:
        # A run that an earlier version began may have fewer measures in its first rows.
        header = list(dict.fromkeys(key for row in rows for key in row))
        values = [[row.get(key, "") for key in header] for row in rows]
        write_text(self.history, csv_text([header, *values]))
