"""Parses the text headers of NRRD and MetaImage, which end in the voxels or name their file."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose
from keras_landmarks.io.limits import MAX_HEADER_BYTES
from keras_landmarks.io.problems import truncated, warn
from keras_landmarks.io.spatial_types import MM_PER_UNIT
from keras_landmarks.io.text import plain

#: An unknown key this similar to a real one is a typo: about one wrong letter in five.
_NEAR_MISS = 0.8


def header_lines(path: Path, file: BinaryIO) -> Iterator[str]:
    """Yields stripped lines, and leaves `file` positioned just after the last one yielded."""
    while line := file.readline(MAX_HEADER_BYTES):
        if file.tell() >= MAX_HEADER_BYTES:
            raise InputError(
                f"{path} is damaged: it has no header within {MAX_HEADER_BYTES:,} bytes."
            )
        yield line.decode("utf-8-sig", errors="surrogateescape").strip()


def known_fields(
    path: Path, pairs: Iterable[tuple[str, str]], keys: Mapping[str, str]
) -> dict[str, str]:
    """Returns the values of the known keys. `keys` maps each `plain` spelling to its key.

    A mistyped key is refused, because ignoring it would silently apply the default value.
    """
    fields: dict[str, str] = {}
    unknown = {}
    for spelling, value in pairs:
        key, value = keys.get(plain(spelling)), value.strip()
        if key is None:
            unknown[plain(spelling).rstrip("0123456789")] = spelling
            continue
        if fields.get(key, value).split() != value.split():
            warn(f"{path} states {key} twice. The last is used, and Slicer may differ.")
        fields[key] = value
    absent = [spelling for spelling, key in keys.items() if key not in fields]
    for name, spelling in unknown.items():
        alike = [other for other in absent if abs(len(other) - len(name)) <= 1]
        for meant in difflib.get_close_matches(name, alike, 1, _NEAR_MISS):
            raise InputError(
                f"{path} has a damaged or mistyped header: {spelling.strip()[:60]!r} is nearly "
                f"the key {keys[meant]}."
            )
    return fields


def detached_file(path: Path, name: str, start: int, keys: Mapping[str, str]) -> Path:
    """Finds the voxel file that a header names. Warns of keys after `start`, the header's end."""
    with path.open("rb") as file:
        file.seek(start)
        lines = [line for line in header_lines(path, file) if not line.startswith(("#", "//"))]
    spellings = (plain(re.split("[=:]", line)[0]) for line in lines)
    if late := [keys[spelling] for spelling in spellings if spelling in keys]:
        warn(f"{path} states {late[0]} after the end of its header, where it is not read.")
    relative = Path(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        raise InputError(f"{path} names {name}, outside its folder. Keep the two together.")
    if (path.parent / relative).is_file():
        return path.parent / relative
    if name.upper().split()[:1] == ["LIST"] or "%" in name:
        raise InputError(f"{path} spreads its voxels over many files. Save it as one file.")
    raise InputError(f"{path} keeps its voxels in {name}, which is not beside it.")


def units_to_mm(path: Path, units: Sequence[str]) -> np.ndarray:
    """Returns the affine that converts the header's unit, or one for each axis, to millimetres."""
    scales = [MM_PER_UNIT.get(unit.lower()) for unit in units]
    stated = ", ".join(dict.fromkeys(units))
    if None in scales:
        warn(f"{path} is measured in {stated}. That is taken as mm.")
    elif set(scales) - {1.0}:
        warn(
            f"{path} is measured in {stated}, which is converted to mm. Slicer and other programs "
            "built on ITK ignore this unit, so points placed or shown there will not line up."
        )
    return compose(np.eye(3) * [scale or 1.0 for scale in scales or [1.0]])


@contextmanager
def header_faults_named(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(
            f"{path} is truncated or damaged, or is a kind of {kind} that cannot be read: its "
            f"header has a missing or unknown {error}."
        ) from None
    except StopIteration:
        raise truncated(path) from None
    except ValueError as error:
        raise InputError(f"{path} has a damaged {kind} header: {error}.") from None
