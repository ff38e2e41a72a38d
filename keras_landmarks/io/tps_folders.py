"""Finds the TPS files of a folder, their records, and the photograph that each record names."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.images.read import IMAGE_SUFFIXES, is_image
from keras_landmarks.io.points.tps import TpsRecord, point_names, read_tps
from keras_landmarks.io.scan_folders import folded, visible


class Entry(NamedTuple):
    """A record, and where it stands."""

    path: Path
    number: int
    record: TpsRecord
    is_alone: bool

    @property
    def image_name(self) -> str:
        """The photograph's file name or stem, or "" if nothing tells it."""
        if self.record.image:
            return PureWindowsPath(self.record.image).name
        if self.is_alone:
            return self.path.stem
        # tpsDig numbers its records from 0, whatever their photographs are called.
        return "" if self.record.id.isdigit() else self.record.id

    @property
    def specimen(self) -> str:
        return _stem(self.image_name) or self.record.id or f"{self.path.stem}-{self.number}"

    @property
    def place(self) -> str:
        return str(self.path) if self.is_alone else f"{self.path}, record {self.number}"


def find_tps(path: Path) -> list[Path]:
    """The TPS files at `path`, except those of 3D points, which `table` writes for scans."""
    files = [x for x in (visible(path) if path.is_dir() else [path]) if x.suffix.lower() == ".tps"]
    return [file for file in files if file.is_file() and not _is_3d(file)]


def read_entries(path: Path) -> list[Entry]:
    records = read_tps(path)
    return [Entry(path, n, record, len(records) == 1) for n, record in enumerate(records, 1)]


def labelled_entries(entries: Iterable[Entry]) -> tuple[list[str], list[Entry]]:
    """Returns the points' names, and the records that have points, each with all of them.

    A record that another file repeats exactly is kept once. A record may lack all its curves.
    """
    unique: dict[tuple, Entry] = {}
    for entry in entries:
        if np.isfinite(points := entry.record.points).any():
            unique.setdefault((folded(entry.specimen), points.round(2).tobytes()), entry)
    kept = list(unique.values())
    if not kept:
        return [], []
    counts = [len(entry.record.landmarks) for entry in kept]
    count = max(set(counts), key=counts.count)
    if odd := [entry for entry, own in zip(kept, counts, strict=True) if own != count]:
        more = f" So do {len(odd) - 1} more." if len(odd) > 1 else ""
        raise InputError(
            f"{odd[0].place} ({odd[0].specimen}) has {len(odd[0].record.landmarks)} landmarks, and "
            f"most have {count}.{more} TPS matches points by their order, so give a missing one "
            "as -1 -1."
        )
    layouts = {tuple(map(len, x.record.curves)): x for x in kept if len(x.record.curves)}
    if len(layouts) > 1:
        (first, one), (second, other), *_ = layouts.items()
        warnings.warn(
            f"{one.path}: the curves are left out, because their points do not correspond: "
            f"{one.specimen} has {list(first)} and {other.specimen} has {list(second)}. Resample "
            "each curve to one count in tpsDig.",
            stacklevel=2,
        )
    layout = next(iter(layouts)) if len(layouts) == 1 else ()
    absent = [np.full((length, 2), np.nan) for length in layout]

    def completed(record: TpsRecord) -> TpsRecord:
        return replace(record, curves=record.curves if layout and len(record.curves) else absent)

    whole = [entry._replace(record=completed(entry.record)) for entry in kept]
    return point_names(count, layout), [x for x in whole if np.isfinite(x.record.points).any()]


class ImageFinder:
    """Finds a record's photograph in a folder or one level below it, wherever it once was."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        children = visible(self.folder)
        below = [path for child in children if child.is_dir() for path in visible(child)]
        by_name = defaultdict(list)
        for image in filter(is_image, children + below):
            for name in (image.name, image.stem):
                by_name[folded(name)].append(image)
        return by_name

    def find(self, entry: Entry) -> Path | None:
        typed = PureWindowsPath(entry.record.image)
        if (
            typed.name
            and not typed.anchor
            and is_image(near := entry.path.parent.joinpath(*typed.parts))
        ):
            return near
        found = self._by_name.get(folded(entry.image_name), [])
        old_folder = folded(typed.parent.name)
        for is_likelier in (
            lambda image: folded(image.parent.name) == old_folder,
            lambda image: image.parent == self.folder,
            lambda image: entry.image_name in (image.name, image.stem),
        ):
            found = list(filter(is_likelier, found)) or found
        if len(found) > 1:
            raise InputError(f"{entry.place} fits two photographs, {found[0]} and {found[1]}.")
        elsewhere = Path(entry.record.image)
        return found[0] if found else elsewhere if typed.anchor and is_image(elsewhere) else None

    def missing(self, entries: list[Entry]) -> InputError:
        """One message for all the records without a photograph."""
        first = entries[0]
        more = f" {len(entries) - 1} more records lack theirs too." if len(entries) > 1 else ""
        if not first.image_name:
            return InputError(f"{first.place} has no IMAGE= line to name its photograph.{more}")
        others = self._by_name.get(folded(_stem(first.image_name)), [])
        hint = f" If {others[0].name} is that photograph, correct IMAGE=." if others else ""
        return InputError(
            f"{first.place} names the photograph {first.image_name}, which is not in "
            f"{self.folder}.{hint}{more}"
        )


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def _is_3d(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.search(rb"(?im)^\W*LM3\s*=", file.read(4096)))
