"""Reads and writes the TPS files of photographs, as tpsDig and tpsUtil have them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import write_text
from keras_landmarks.io.limits import MAX_POINTS_BYTES, MAX_TPS_POINTS
from keras_landmarks.io.points.csv_text import as_text_cell, from_text_cell
from keras_landmarks.io.problems import warn
from keras_landmarks.io.text import read_text

_KEYWORD = re.compile(r"([A-Za-z]\w*)\s*=\s*(.*)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_ONCE = ("LM", "IMAGE", "ID", "SCALE", "CURVES", "OUTLINES")
_MISSING_WORDS = ("na", "nan", "?", ".")
#: A point with one of these on both axes is missing. tpsDig writes -1.
_MISSING_CODES = (-1, -9, -99, -999, -9999)


@dataclass(frozen=True, eq=False)
class TpsRecord:
    """One specimen of a TPS file, with the file's own numbers: x to the right and y up, in pixels.

    Attributes:
        landmarks: (K, 2), NaN where a point is missing. An unlabelled photograph has K = 0.
        curves: (N, 2) for each curve.
        image: The photograph's name, as the file gives it.
        id: The specimen's name or number.
        scale: The length of a pixel, which is never applied to the numbers.
        comment: A line of text.

    >>> TpsRecord(np.array([[10.0, 20.0]])).indices(height=100).tolist()
    [[79.5, 9.5]]
    """

    landmarks: np.ndarray
    curves: Sequence[np.ndarray] = ()
    image: str = ""
    id: str = ""
    scale: float | None = None
    comment: str = ""

    @property
    def points(self) -> np.ndarray:
        """The landmarks, and then the points of each curve."""
        return np.concatenate([self.landmarks, *self.curves])

    def indices(self, height: int) -> np.ndarray:
        """`points` as (row, column) of a photograph of that height, for `ImageLandmarker`."""
        return (self.points - tps_affine(height)[:2, 2]) @ tps_affine(height)[:2, :2]


def tps_affine(height: int) -> np.ndarray:
    """Maps (row, column), where an integer is a pixel's centre, to x and y from the bottom left."""
    return np.array([[0, 1, 0.5], [-1, 0, height - 0.5], [0, 0, 1]])


def point_names(landmarks: int, curves: Iterable[int]) -> list[str]:
    """TPS has no names, so points are called by their place: 1, 2, and curve1_1, curve1_2."""
    names = [str(number + 1) for number in range(landmarks)]
    return names + [f"curve{c + 1}_{n + 1}" for c, count in enumerate(curves) for n in range(count)]


def point_places(names: Sequence[str]) -> list[tuple[int, int]]:
    """Undoes `point_names`: each point's curve, or 0, and its row. Other names give []."""
    places = [re.fullmatch(r"(?:curve([1-9]\d{0,3})_)?([1-9]\d{0,4})", name) for name in names]
    return [(int(x[1] or 0), int(x[2]) - 1) for x in places if x] if all(places) else []


def point_counts(names: Sequence[str]) -> list[int]:
    """The number of landmarks, and then of each curve's points, that a record needs for them."""
    places = point_places(names) or [(0, len(names) - 1)]
    counts = [0] * (max(places)[0] + 1)
    for curve, row in places:
        counts[curve] = max(counts[curve], row + 1)
    return counts


@dataclass
class _Block:
    """A keyword's line, and the lines without a keyword that follow it."""

    line: int
    key: str
    value: str
    rows: list[tuple[int, str]] = field(default_factory=list)


def read_tps(path: str | Path) -> list[TpsRecord]:
    """Reads the records of a TPS file of photographs. Outlines are left out, with a warning.

    Raises:
        ValueError: The file is damaged, ambiguous or in 3D. The message names the line.
    """
    path = Path(path)
    records: list[list[_Block]] = []
    for block in _blocks(read_text(path, MAX_POINTS_BYTES)):
        if block.key == "LM3":
            raise InputError(f"{path} holds 3D points (LM3=), and not those of photographs.")
        if block.key == "LM":
            records.append([])
        if records:
            records[-1].append(block)
        elif block.key in _ONCE or any(_numbers(text) for _, text in block.rows):
            raise InputError(
                f"{path}, line {block.line}: every record must begin with LM=, the number of its "
                "landmarks. Otherwise it is unclear which points belong to which photograph."
            )
    if not records:
        raise InputError(f"{path} holds no TPS record: no line begins with LM=.")
    if any(block.key == "OUTLINES" and block.value != "0" for x in records for block in x):
        warn(f"{path}: its outlines are left out. Only landmarks and curves are read.")
    return [_record(path, blocks) for blocks in records]


def write_tps(path: str | Path, records: Iterable[TpsRecord]) -> None:
    """Writes records for tpsDig, replacing the file if there is one. A missing point is `-1 -1`."""
    write_text(Path(path), tps_text(records, missing="-1", line_end="\r\n"))


def tps_text(records: Iterable[TpsRecord], *, missing: str, line_end: str = "\n") -> str:
    def rows(points: np.ndarray) -> Iterator[str]:
        for point in points:
            known = np.isfinite(point).all()
            trim: Literal["-", "0"] = "-" if len(point) == 2 else "0"
            texts = (np.format_float_positional(float(x), 6, trim=trim) for x in point)
            yield " ".join(texts if known else [missing] * len(point))

    lines = []
    for record in records:
        count, rank = np.shape(record.landmarks)
        lines += [f"LM{'3' * (rank == 3)}={count}", *rows(record.landmarks)]
        lines += [f"CURVES={len(record.curves)}"] * bool(len(record.curves))
        for curve in record.curves:
            lines += [f"POINTS={len(curve)}", *rows(curve)]
        # geomorph takes the first line with "SCALE" anywhere in it for the scale, and any line
        # with "LM=" or the like for a keyword.
        lines += [f"SCALE={plain_number(record.scale, 12)}"] if record.scale else []
        texts = {"IMAGE": record.image, "ID": record.id, "COMMENT": record.comment}
        for key, text in texts.items():
            forbidden = r"[\r\n]" if key == "IMAGE" else r"[=\r\n]"
            lines += [as_text_cell(f"{key}={re.sub(forbidden, '_', text)}")] * bool(text)
    return line_end.join([*lines, ""])


def plain_number(value: float, digits: int) -> str:
    return np.format_float_positional(float(value), digits, trim="-")


def _blocks(text: str) -> Iterator[_Block]:
    block = _Block(1, "", "")
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        # A spreadsheet pads lines with separators, and DOS ends a file with a control character.
        line = line.replace('"', "").strip(" \t,;\x1a\ufeff\xa0")
        if keyword := _KEYWORD.fullmatch(line):
            yield block
            block = _Block(number, keyword[1].upper(), from_text_cell(keyword[2]))
        elif line and not line.startswith("#"):
            block.rows.append((number, line))
    yield block


def _record(path: Path, blocks: list[_Block]) -> TpsRecord:
    stated: dict[str, _Block] = {}
    curves, section = [], ""
    for block in blocks:
        if stated.setdefault(block.key, block) is not block and block.key in _ONCE:
            raise InputError(
                f"{path}, line {block.line}: a second {block.key}= in the record that begins on "
                f"line {blocks[0].line}. Each record must begin with LM=."
            )
        section = block.key if block.key in ("CURVES", "OUTLINES") else section
        if block.key == "POINTS" and section != "OUTLINES":
            curves.append(_points(path, block))
        elif block.key != "LM" and section != "OUTLINES":
            for line in (line for line, text in block.rows if _numbers(text)):
                raise InputError(f"{path}, line {line}: a point after {block.key}=. Is LM= lost?")
    if "CURVES" in stated and _count(path, stated["CURVES"]) != len(curves):
        raise InputError(
            f"{path}, line {stated['CURVES'].line}: CURVES={stated['CURVES'].value}, but "
            f"{len(curves)} follow. The file may be truncated."
        )
    image, name, comment = (
        stated[key].value if key in stated else "" for key in ("IMAGE", "ID", "COMMENT")
    )
    scale = _scale(path, stated["SCALE"]) if "SCALE" in stated else None
    return TpsRecord(_points(path, blocks[0]), curves, image, name, scale, comment)


def _count(path: Path, block: _Block) -> int:
    if not re.fullmatch(r"\d{1,9}", block.value) or int(block.value) > MAX_TPS_POINTS:
        raise InputError(
            f"{path}, line {block.line}: {block.key}= needs a whole number of at most "
            f"{MAX_TPS_POINTS:,}, not {block.value[:40]!r}."
        )
    return int(block.value)


def _points(path: Path, block: _Block) -> np.ndarray:
    count, points = _count(path, block), []
    for line, text in block.rows:
        values = [np.nan] * 2 if text.lower() in _MISSING_WORDS else _numbers(text)
        if len(values) != 2 or np.isinf(values).any():
            raise InputError(f"{path}, line {line}: expected x and y, not {text[:60]!r}.")
        is_missing = np.isnan(values).any() or (values[0] == values[1] in _MISSING_CODES)
        points.append([np.nan] * 2 if is_missing else values)
    if len(points) != count:
        raise InputError(
            f"{path}, line {block.line}: {block.key}={count}, but {len(points)} points follow. "
            "A missing point needs a line of its own: -1 -1."
        )
    return np.reshape(np.array(points, float), (count, 2))


def _numbers(text: str) -> list[float]:
    """The numbers of a line, or [] for text. Commas are decimal if anything else separates."""
    words = [word.strip(",") for word in re.split(r"[\s;]+", text) if word.strip(",")]
    words = words[0].split(",") if len(words) == 1 else [x.replace(",", ".") for x in words]
    if not all(_NUMBER.fullmatch(word) or word.lower() in _MISSING_WORDS for word in words):
        return []
    return [float(word) if _NUMBER.fullmatch(word) else np.nan for word in words]


def _scale(path: Path, block: _Block) -> float | None:
    text = block.value.replace(",", ".")
    if text.lower() in ("", *_MISSING_WORDS):
        return None
    if not _NUMBER.fullmatch(text) or not 0 <= float(text) < np.inf:
        raise InputError(
            f"{path}, line {block.line}: SCALE= needs a positive number, not {block.value[:40]!r}."
        )
    return float(text) or None
