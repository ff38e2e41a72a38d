"""Writes tables, pictures and a command's warnings as one self-contained HTML page."""

import base64
import io
import math
import os
import re
import statistics
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from PIL import Image

from keras_landmarks._files import write_text
from keras_landmarks._progress import printable
from keras_landmarks._reports.curves import curve_figure
from keras_landmarks._tasks.findings import (
    MAX_PICTURES,
    Gallery,
    Picture,
    Section,
    Table,
    join_sections,
)
from keras_landmarks._tasks.task import Evaluation

STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; color: #1d2430; background: white; max-width: 72em;
  margin: 2em auto; padding: 0 1em }
h1, h2, figcaption { overflow-wrap: anywhere }
h1 { font-size: 1.6em }
h2 { font-size: 1.1em; margin: 2em 0 .5em }
p { color: #566070; margin: .5em 0 }
.table { max-width: fit-content; overflow: auto }
@media screen { .table { max-height: 28em } }
table { border-collapse: collapse; width: max-content }
th, td { padding: .15em .8em; text-align: left; border-bottom: 1px solid #e3e6ea;
  max-width: 40em; overflow-wrap: anywhere }
th { position: sticky; top: 0; background: #f1f3f6 }
.number { text-align: right; font-variant-numeric: tabular-nums }
.bar { min-width: 8em; background: linear-gradient(90deg, #bcd9f5 var(--share), #0000 0) }
.gallery { display: grid; gap: 1em;
  grid-template-columns: repeat(auto-fill, minmax(min(26em, 100%), 1fr)) }
figure { margin: 0; break-inside: avoid }
img { display: block; width: 100%; max-height: 32em; object-fit: contain; object-position: left }
.curves { grid-template-columns: repeat(auto-fill, minmax(min(20em, 100%), 1fr)) }
svg { font-size: 13px; fill: #566070 }
svg .rule { stroke: #e3e6ea }
polyline { fill: none; stroke: #2a72b5; stroke-width: 1.5 }
circle { fill: #2a72b5 }
"""
_WORD_START = re.compile(r"""(?<![^\s'"(`])\S""")
_SEPARATOR = re.compile(f"[{re.escape(os.sep)}/](?=\\S)")


def summary(evaluation: Evaluation) -> Table:
    rows: list[list[str | int | float]] = [
        [name, format_value(evaluation.metrics[name]), evaluation.meanings.get(name, "")]
        for name in evaluation.meanings or evaluation.metrics
    ]
    return Table("Summary", ["measure", "value", "meaning"], rows)


def format_value(value: str | float) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def write_report(path: Path, title: str, sections: Iterable[Section]) -> None:
    contents = ((section.title, _content(section)) for section in join_sections(sections))
    parts = [f"<h2>{escape(heading)}</h2>\n{content}" for heading, content in contents if content]
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{STYLE}</style>"
    )
    body = "\n".join([f"<h1>{escape(title)}</h1>", *parts])
    page = f'<!doctype html>\n<html lang="en"><head>{head}</head><body>{body}</body></html>\n'
    write_text(path, printable(page))


def _content(section: Section) -> str:
    if isinstance(section, Table):
        return _table(section) if section.rows else ""
    if isinstance(section, Gallery):
        return _gallery(section) if section.pictures else ""
    return f'<div class="gallery curves">{"".join(map(curve_figure, section.curves))}</div>'


def _table(table: Table) -> str:
    columns = zip(table.header, zip(*table.rows, strict=True), strict=True)
    cells = [_column(table, heading, values) for heading, values in columns]
    rows = "\n".join(f"<tr>{''.join(row)}</tr>" for row in zip(*cells, strict=True))
    note = f"<p>{escape(table.note)}</p>" if table.note else ""
    return f'{note}<div class="table"><table>{rows}</table></div>'


def _column(table: Table, heading: str, values: Sequence[str | int | float]) -> list[str]:
    """Returns a column's HTML cells, starting with its heading."""
    numbers = [value for value in values if not isinstance(value, str)]
    if len(numbers) < len(values):
        texts = (escape(format_value(value)) for value in values)
        return [f"<th>{escape(heading)}</th>", *(f"<td>{text}</td>" for text in texts)]
    decimals = _decimals(numbers)
    full_bar = table.full_bar or max(filter(math.isfinite, numbers), default=0)
    cells = [f'<th class="number">{escape(heading)}</th>']
    for number in numbers:
        look = 'class="number"'
        if heading == table.bars and full_bar > 0 and math.isfinite(number):
            look = f'class="number bar" style="--share: {number / full_bar:.0%}"'
        cells.append(f"<td {look}>{number:.{decimals}f}</td>")
    return cells


def _decimals(numbers: Sequence[float]) -> int:
    """Gives a typical value of the column three digits, or fewer if all its values are round."""
    sizes = [abs(number) for number in numbers if number and math.isfinite(number)] or [1]
    most = min(max(2 - math.floor(math.log10(statistics.median_low(sizes))), 0), 6)
    return next((n for n in range(most) if all(size == round(size, n) for size in sizes)), most)


def _gallery(gallery: Gallery) -> str:
    is_full = len(gallery.pictures) == MAX_PICTURES
    note = f"<p>At most {MAX_PICTURES} are shown.</p>" if is_full else ""
    figures = "\n".join(map(_figure, gallery.pictures))
    return f'{note}<div class="gallery">{figures}</div>'


def _figure(picture: Picture) -> str:
    encoded = io.BytesIO()
    Image.fromarray(picture.pixels).save(encoded, "JPEG", quality=90, subsampling=0)
    source = "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
    caption = escape(picture.caption)
    return (
        f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
    )


def remarks_table(messages: Iterable[str], root: Path | None = None) -> Table:
    shown = dict.fromkeys(without_folders(message, root) for message in messages)
    return Table("Warnings and notes", ["message"], [[message] for message in shown])


def without_folders(message: str, root: Path | None = None) -> str:
    """Shortens each path in a message to its last component, or to its part below `root`.

    A folder's name may hold spaces, so the file system is asked where a path ends.
    """
    parts, done = [], 0
    for word in _WORD_START.finditer(message):
        start = end = word.start()
        if start < done:
            continue
        for separator in _SEPARATOR.finditer(message, start):
            if not os.path.isdir(message[start : separator.end()]):  # noqa: PTH112
                break
            end = separator.end()
        if end > start:
            parts += [message[done:start], _below(Path(message[start:end]), root)]
            done = end
    return "".join([*parts, message[done:]])


def _below(folder: Path, root: Path | None) -> str:
    for form in (Path.resolve, Path.absolute):
        if root and form(root) in form(folder).parents:
            return f"{form(folder).relative_to(form(root)).as_posix()}/"
    return ""
