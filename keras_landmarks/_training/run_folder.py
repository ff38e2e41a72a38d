"""The files of one training run."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from keras_landmarks._errors import InputError
from keras_landmarks._files import SCRATCH_PREFIX, locked, remove_abandoned_scratch, write_text

FORMAT = 1


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model.keras"

    @property
    def recipe(self) -> Path:
        return self.path / "recipe.toml"

    @property
    def metrics(self) -> Path:
        """Written last: a run that has it is finished."""
        return self.path / "metrics.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.npz"

    def refuse_unless_empty(self) -> None:
        inside = self.path.iterdir() if self.path.is_dir() else []
        if self.path.is_file() or any(not p.name.startswith(SCRATCH_PREFIX) for p in inside):
            unfinished = self.recipe.exists() and not self.metrics.exists()
            advice = ", or go on with --resume" if unfinished else ""
            raise InputError(f"{self.path} already exists. Choose another --output{advice}.")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other processes from training here. Leaves no empty folder of its own making."""
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.path))
            except BlockingIOError:
                raise InputError(f"Another process is training in {self.path}.") from None
            remove_abandoned_scratch(self.path)
            try:
                yield
            finally:
                if is_new:
                    with suppress(OSError):
                        self.path.rmdir()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The start-up of a new run. If the user has to change something, no run is left."""
        if self.recipe.exists():
            raise InputError(f"Another run has taken {self.path}. Choose another --output.")
        try:
            yield
        except (InputError, KeyboardInterrupt):
            self.recipe.unlink(missing_ok=True)
            raise

    def write_history(self, rows: Sequence[dict[str, float]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.path / "history.csv", text.getvalue())
