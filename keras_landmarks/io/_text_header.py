"""What NRRD and MetaImage share: lines of text, then the voxels or the name of their file."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose
from keras_landmarks.io._types import MM_PER_UNIT
from keras_landmarks.io._voxel_stream import truncated
from keras_landmarks.io.limits import MAX_HEADER_BYTES


def header_lines(path: Path, file: BinaryIO) -> Iterator[str]:
    """Yields stripped lines. When the caller stops, `file` stands just after the last one."""
    while line := file.readline(MAX_HEADER_BYTES):
        if file.tell() >= MAX_HEADER_BYTES:
            raise InputError(f"{path} has no header within {MAX_HEADER_BYTES:,} bytes.")
        yield line.decode(errors="surrogateescape").strip()


def detached_file(header: Path, name: str) -> Path:
    """The file of voxels that a header names. A header cannot point out of its own folder."""
    if name.upper().startswith("LIST") or "%" in name:
        raise InputError(f"{header} spreads its voxels over many files. Save it as one file.")
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"{header} names {name}, outside its folder. Keep the two together.")
    if not (header.parent / name).is_file():
        raise InputError(f"{header} keeps its voxels in {name}, which is not beside it.")
    return header.parent / name


def warn_of_spare_voxels(
    header: Path, source: Path, start: int, shape: tuple[int, ...], dtype: np.dtype
) -> None:
    """Headers for raw voxels are often typed by hand, and a wrong size or type reads as noise."""
    held, needed = source.stat().st_size - start, math.prod(shape) * dtype.itemsize
    # A few bytes more are a line end or padding.
    if held - needed >= max(math.prod(sorted(shape)[:2]), 16):
        warnings.warn(
            f"{header} describes {needed:,} bytes of voxels, but there are {held:,}. Check its "
            "sizes and its type.",
            stacklevel=2,
        )


def unit_spacing(path: Path) -> np.ndarray:
    """The spacing of a header that states none."""
    warnings.warn(f"{path} states no voxel size. It is taken as 1 mm.", stacklevel=2)
    return np.ones(3)


def units_to_mm(path: Path, units: Sequence[str]) -> np.ndarray:
    """The affine that converts from the header's unit, or from its three, to millimetres."""
    scales = [MM_PER_UNIT.get(unit.lower()) for unit in units]
    stated = ", ".join(dict.fromkeys(units))
    if None in scales:
        warnings.warn(f"{path} is measured in {stated}. That is taken as mm.", stacklevel=2)
    elif set(scales) - {1.0}:
        warnings.warn(
            f"{path} is measured in {stated}, which is converted to mm. Programs built on ITK "
            "ignore this unit, so points placed or shown there will not line up.",
            stacklevel=2,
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
            f"{path} is truncated, or is a kind of {kind} that cannot be read: its header has a "
            f"missing or unknown {error}."
        ) from None
    except StopIteration:
        raise truncated(path) from None
    except ValueError as error:
        raise InputError(f"{path} has a damaged {kind} header: {error}.") from None
