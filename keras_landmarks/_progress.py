"""Progress bars and notes. They go to stderr, so that stdout holds only results."""

import re
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import (
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    SpinnerColumn,
    TimeElapsedColumn,
)

Item = TypeVar("Item")

# Markup and emoji codes are off because notes quote users' file names and labels.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_is_new: ContextVar[Callable[[str], bool]] = ContextVar("is_new", default=lambda _: True)
_copy: ContextVar[Callable[[str], None]] = ContextVar("copy", default=lambda _: None)
#: Where no bar can be seen, as in a log file, long work writes a line this often.
QUIET_SECONDS = 15


def printable(text: str) -> str:
    r"""Escapes control characters, and bytes of a file name that are not UTF-8: `Sch\xe4del`."""

    def spelt(match: re.Match[str]) -> str:
        code = ord(match[0])
        return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else ascii(match[0])[1:-1]

    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", spelt, text)


def say(message: str, *, only_in_logs: bool = False) -> None:
    """Prints a message that never goes into a report. A terminal has a bar for `only_in_logs`."""
    _copy.get()(message)
    if not (only_in_logs and console.is_terminal):
        console.print(printable(message))


@contextmanager
def copied_to(log: Callable[[str], None]) -> Iterator[None]:
    """Also gives `log` all that the block says."""
    token = _copy.set(log)
    try:
        yield
    finally:
        _copy.reset(token)


def note(message: str) -> None:
    """Prints a message, which also goes into the report if the command is gathering `Remarks`."""
    if _is_new.get()(message):
        say(message)


@contextmanager
def terminal_bar(*columns: str | ProgressColumn) -> Iterator[Progress]:
    """Outside a terminal it takes updates, and shows nothing."""
    bar = Progress(*columns, console=console, transient=True)
    with bar if console.is_terminal else nullcontext():
        yield bar


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    with progress(description, len(items)) as advance:
        for done, item in enumerate(items, 1):
            yield item
            advance(done)


@contextmanager
def progress(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the number done so far."""
    with terminal_bar(*Progress.get_default_columns(), MofNCompleteColumn()) as bar:
        row = bar.add_task(escape(printable(description)), total=total, completed=done)
        written = time.monotonic()

        def advance(done: int) -> None:
            nonlocal written
            bar.update(row, completed=done)
            if time.monotonic() - written >= QUIET_SECONDS:
                written = time.monotonic()
                say(f"{description}: {done} of {total}", only_in_logs=True)

        yield advance


@contextmanager
def stage(description: str) -> Iterator[None]:
    """Shows a step of unknown length: in a terminal with its time so far, and else as a line."""
    say(f"{description} ...", only_in_logs=True)
    with terminal_bar(SpinnerColumn(), "{task.description}", TimeElapsedColumn()) as bar:
        bar.add_task(escape(printable(description)))
        yield


class Remarks:
    """A command's notes and warnings. Each is shown once, however often its file is read."""

    def __init__(self) -> None:
        self._seen: dict[str, None] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._seen)

    @contextmanager
    def gathered(self, about: Path | None = None) -> Iterator[list[str]]:
        """Yields a list that collects the block's remarks. Warnings are held back until it ends.

        Warnings from other libraries name no file, so they get the path `about` as a prefix.
        """
        own: list[str] = []

        def is_new(message: str) -> bool:
            own.append(message)
            known = message in self._seen
            self._seen[message] = None
            return not known

        token = _is_new.set(is_new)
        try:
            with caught_warnings() as caught:
                yield own
        finally:
            _is_new.reset(token)
            for item in caught:
                message = item.message
                if item.category is UserWarning:
                    is_foreign = not Path(item.filename).is_relative_to(Path(__file__).parent)
                    if about and is_foreign and about.name not in str(message):
                        message = f"{about}: {message}"
                    if not is_new(f"warning: {message}"):
                        continue
                warnings.warn_explicit(message, item.category, item.filename, item.lineno)


@contextmanager
def caught_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Records warnings, including any UserWarning that is filtered out or was shown before."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        assert caught is not None
        yield caught
