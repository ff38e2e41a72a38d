"""Writes CSV in which a spreadsheet never runs text as a formula, whichever separator it uses."""

import csv
import io
import re
from collections.abc import Iterable

from keras_landmarks.io.points.cells import is_number

#: The characters that start a formula. East Asian spreadsheets also accept their full-width forms.
_FORMULA = r"[=+\-@\t\r\uff1d\uff0b\uff0d\uff20]"
#: A spreadsheet that expects another separator ignores our quotes, so a cell may begin after any
#: separator. After a space, only `=` is escaped, so that names like "left -1" stay unchanged.
_CELL_STARTS = ((r"(?:^|(?<=[,;|\t\r\n]))", rf"(?=['\" ]*{_FORMULA})"), (r"(?<= )", r"(?=['\"]*=)"))
_UNGUARDED = re.compile("|".join(start + formula for start, formula in _CELL_STARTS))
_GUARD = re.compile("|".join(f"{start}'{formula}" for start, formula in _CELL_STARTS))


def as_text_cell(text: str) -> str:
    """Puts an apostrophe wherever a spreadsheet could see a formula begin."""
    # A file name that is not UTF-8 arrives with surrogates, which no text file can hold.
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return text if is_number(text) else _UNGUARDED.sub("'", text)


def from_text_cell(cell: str) -> str:
    """Undoes `as_text_cell`."""
    return _GUARD.sub("", cell)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Returns comma-separated lines, with every string passed through `as_text_cell`."""
    lines = []
    for row in rows:
        line = io.StringIO()
        # The writer only quotes the characters of its own line end, so keep CRLF and swap it after.
        csv.writer(line).writerow(as_text_cell(x) if isinstance(x, str) else x for x in row)
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)
