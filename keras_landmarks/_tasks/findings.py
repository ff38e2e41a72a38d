"""Findings, tables and pictures as plain data. `_reports` and `_cli` decide how they look."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import printable

Row = list[str | int | float]


@dataclass(frozen=True)
class Finding:
    """One fault of a data set. An error stops training; a warning does not."""

    severity: Literal["error", "warning"]
    path: Path
    message: str

    @property
    def text(self) -> str:
        named = str(self.path) in self.message
        return f"{self.severity}: {self.message if named else f'{self.path}: {self.message}'}"

    def __str__(self) -> str:
        return printable(self.text)


@contextmanager
def collect_error(findings: list[Finding], path: Path) -> Iterator[None]:
    """Appends an InputError to `findings` instead of raising it, so that the checks carry on."""
    try:
        yield
    except InputError as error:
        findings.append(Finding("error", path, str(error)))


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[Row]
    #: A sentence that explains how to read the table.
    note: str = ""
    #: The heading of the column that is also drawn as bars.
    bars: str | None = None
    #: The value that fills a bar, such as 100 for percentages. By default, the column's largest.
    full_bar: float | None = None


@dataclass(frozen=True)
class Picture:
    caption: str
    #: (H, W, 3) uint8.
    pixels: np.ndarray
    #: Where a gallery has too many pictures, those of the highest rank are shown.
    rank: float = 0.0


@dataclass(frozen=True)
class Gallery:
    title: str
    pictures: list[Picture] = field(default_factory=list)


#: In a report, sections with one title are joined.
Section = Table | Gallery
