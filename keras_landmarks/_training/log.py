"""What a run says while it trains, and the copy of it in `train.log`."""

import statistics
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.progress import BarColumn, Progress

from keras_landmarks._progress import QUIET_SECONDS, printable, say, terminal_bar

SMOOTHED_STEPS = 100


class RunLog:
    """Lines are held back until `open`, because a run that is refused leaves no file."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._path: Path | None = None

    def open(self, path: Path) -> None:
        self._path = path
        self._flush()

    def add(self, message: str) -> None:
        self._lines.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {printable(message)}\n")
        self._flush()

    def _flush(self) -> None:
        if self._path:
            # A full disk is reported by the checkpoint, which matters more.
            with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
                file.writelines(self._lines)
            self._lines.clear()


class StepDisplay:
    """A bar in a terminal, and a line now and then for the logs."""

    def __init__(self, bar: Progress) -> None:
        self._bar = bar
        self._row = self._bar.add_task("preparing the first step", total=None)
        self._written = -float("inf")
        self._losses: deque[float] = deque(maxlen=SMOOTHED_STEPS)

    def update(self, step: int, steps: int, loss: float, seconds_left: float) -> None:
        self._losses.append(loss)
        loss, now = statistics.fmean(self._losses), time.monotonic()
        status = f"step {step} of {steps}, loss {loss:.3f}, {_duration(seconds_left)} left"
        self._bar.update(self._row, completed=step, total=steps, description=status)
        if now - self._written >= QUIET_SECONDS:
            self._written = now
            say(f"Training: {status}", only_in_logs=True)


@contextmanager
def step_display() -> Iterator[StepDisplay]:
    with terminal_bar("Training", BarColumn(), "{task.description}") as bar:
        yield StepDisplay(bar)


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if minutes < 2:
        return f"{max(round(seconds), 0)} s"
    return f"{minutes} min" if minutes < 120 else f"{minutes / 60:.1f} h"
