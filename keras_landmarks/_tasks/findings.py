"""Findings, tables and pictures as plain data. `_reports` and `_cli` decide how they look."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import caught_warnings, printable

MAX_PICTURES = 24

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


@contextmanager
def collect_remarks(findings: list[Finding], path: Path) -> Iterator[None]:
    """Turns a reader's warnings and its InputError into findings."""
    with caught_warnings() as caught, collect_error(findings, path):
        yield
    messages = [str(item.message) for item in caught if item.category is UserWarning]
    findings += [Finding("warning", path, message) for message in messages]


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
    #: If set, only this many rows are kept when tables are joined: those with the longest bars.
    most_rows: int | None = None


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


@dataclass(frozen=True)
class Curve:
    name: str
    #: Each is (step, value).
    points: list[tuple[float, float]]


@dataclass(frozen=True)
class Curves:
    title: str
    curves: list[Curve]


#: In a report, tables or galleries with one title are joined.
Section = Table | Gallery | Curves


@dataclass(frozen=True)
class Facts:
    """JSON values about one prediction, which are kept even if its files are edited."""

    values: dict[str, Any]


@dataclass(frozen=True)
class Fault:
    """Why an input's results, which are still written, are incomplete. The command then fails."""

    message: str


def join_sections(sections: Iterable[Section]) -> list[Section]:
    """Joins sections of one title, and keeps each gallery's highest-ranked pictures."""
    joined: dict[str, Section] = {}
    for section in sections:
        earlier = joined.get(section.title)
        if isinstance(section, Table):
            rows = earlier.rows if isinstance(earlier, Table) else []
            rows = rows + section.rows
            if section.most_rows:
                rows.sort(key=itemgetter(section.header.index(str(section.bars))), reverse=True)
            joined[section.title] = replace(section, rows=rows[: section.most_rows])
        elif isinstance(section, Curves):
            joined[section.title] = section
        else:
            pictures = (earlier.pictures if isinstance(earlier, Gallery) else []) + section.pictures
            pictures.sort(key=lambda picture: -picture.rank)
            joined[section.title] = replace(section, pictures=pictures[:MAX_PICTURES])
    return list(joined.values())
