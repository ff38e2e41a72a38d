"""NRRD, with the voxels attached (`.nrrd`) or detached (`.nhdr`), raw or gzipped."""

import itertools
import re
from pathlib import Path
from typing import Literal

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose
from keras_landmarks.io.problems import warn
from keras_landmarks.io.scans.text_header import (
    detached_file,
    header_faults_named,
    header_lines,
    known_fields,
    units_to_mm,
)
from keras_landmarks.io.scans.voxel_stream import stream_slices
from keras_landmarks.io.spatial_types import RAS_TO_LPS, STACK, StoredScan, three_sizes
from keras_landmarks.io.text import plain

_C_TYPES = {
    "signed char": "i1", "uchar": "u1", "unsigned char": "u1",
    "short": "i2", "signed short": "i2", "ushort": "u2", "unsigned short": "u2",
    "int": "i4", "signed": "i4", "uint": "u4", "unsigned": "u4",
    "longlong": "i8", "long long": "i8", "signed long long": "i8",
    "ulonglong": "u8", "unsigned long long": "u8", "float": "f4", "double": "f8",
}  # fmt: skip
_BYTE_ORDERS: dict[str, Literal["<", ">"]] = {"little": "<", "big": ">"}
_SPACES_TO_LPS = {
    **dict.fromkeys(["ras", "rightanteriorsuperior"], RAS_TO_LPS),
    **dict.fromkeys(["las", "leftanteriorsuperior"], np.diag([1.0, -1, 1, 1])),
    **dict.fromkeys(["lps", "leftposteriorsuperior"], np.eye(4)),
    # Like ITK, we take a space without an anatomical name as LPS.
    **dict.fromkeys(["", "scannerxyz", "3drighthanded", "3dlefthanded"], np.eye(4)),
}
#: Whether each encoding is gzip. None marks the encodings that cannot be read.
_IS_COMPRESSED = {
    "raw": False, "gzip": True, "gz": True,
    **dict.fromkeys(["bzip2", "bz2", "hex", "ascii", "text", "txt", "zrl"]),
}  # fmt: skip
#: The keys that are read. No other affects geometry: `measurement frame` is only for vectors.
_KEYS = {
    plain(key): key
    for key in (
        "axis maxs", "axis mins", "byte skip", "centers", "data file", "dimension", "encoding",
        "endian", "kinds", "line skip", "sizes", "space", "space directions", "space origin",
        "space units", "spacings", "type", "units",
    )
} | {"centerings": "centers"}  # fmt: skip
#: These units mean that the image was never calibrated.
_NO_UNITS = {"pixel", "pixels", "voxel", "voxels"}
_SPATIAL_KINDS = ("domain", "space", "none", "???")


def open_nrrd(path: Path) -> StoredScan:
    fields, source, start = read_nrrd_header(path)
    with header_faults_named(path, "NRRD"):
        sizes = [int(size) for size in fields["sizes"].split()]
        shape = three_sizes(path, sizes)
        if int(fields.get("dimension", len(sizes))) != len(sizes):
            raise ValueError(f"it has {len(sizes)} sizes for dimension {fields['dimension']}")
        for kind in fields.get("kinds", "").split()[:3]:
            if kind.lower() not in _SPATIAL_KINDS:
                raise InputError(
                    f"{path} is damaged, or is no 3D scan: one of its axes is of the kind {kind}."
                )
        compressed = _IS_COMPRESSED[fields["encoding"].lower()]
        if compressed is None:
            raise InputError(
                f"{path} is encoded as {fields['encoding']}. Save it raw or with gzip."
            )
        with source.open("rb") as file:
            file.seek(start)
            list(itertools.islice(header_lines(source, file), int(fields.get("line skip", 0))))
            start = file.tell()
        skip, dtype = int(fields.get("byte skip", 0)), _dtype(fields)
        slices = stream_slices(
            source, shape, dtype, compressed=compressed, start=start, skip=skip, header=path
        )
        affine, unsized = _affine(path, fields, shape)
        return StoredScan(shape, affine, slices, _unoriented(fields, unsized), unsized)


def read_nrrd_header(path: Path) -> tuple[dict[str, str], Path, int]:
    """Returns the header's fields, the voxel file, and the offset of the data in that file."""
    with header_faults_named(path, "NRRD"), path.open("rb") as file:
        lines = header_lines(path, file)
        if not next(lines).startswith("NRRD"):
            raise InputError(f"{path} is damaged, or is not a NRRD file: it has no NRRD header.")
        parts = [line.partition(":") for line in itertools.takewhile(bool, lines)]
        start = file.tell()
    # "#" starts a comment, and ":=" marks a user-defined key.
    pairs = [(key, value) for key, _, value in parts if key[:1] != "#" and value[:1] != "="]
    fields = known_fields(path, pairs, _KEYS)
    if set(fields.get("space directions", "").lower().split()) == {"none"}:
        del fields["space directions"]
    if "data file" in fields:
        return fields, detached_file(path, fields["data file"], start, _KEYS), 0
    return fields, path, start


def _dtype(fields: dict[str, str]) -> np.dtype:
    name = fields["type"].lower().removesuffix(" int").removesuffix("_t")
    dtype = np.dtype(name if re.fullmatch("u?int(8|16|32|64)", name) else _C_TYPES[name])
    if dtype.itemsize == 1:
        return dtype
    return dtype.newbyteorder(_BYTE_ORDERS[fields["endian"].lower()])


def _unoriented(fields: dict[str, str], unsized: bool) -> str:
    space = plain(fields.get("space", ""))
    if space == "3dlefthanded":
        return "NRRD"
    if "space directions" in fields:
        return "" if space else STACK
    return STACK if unsized else "NRRD"


def _affine(path: Path, fields: dict[str, str], shape: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    """Returns the affine, and whether the header lacks a voxel size."""
    if "space directions" in fields:
        matrix, origin = _vectors(fields["space directions"]).reshape(3, 3).T, np.zeros(3)
        unsized = False
    else:
        spacing, origin = _axis_aligned_grid(path, fields, shape)
        matrix, unsized = np.diag(np.nan_to_num(spacing, nan=1)), bool(np.isnan(spacing).any())
    to_lps = _SPACES_TO_LPS[plain(fields.get("space", ""))]
    if unsized:  # As in ITK, the named space then applies only to the origin.
        matrix = to_lps[:3, :3] @ matrix
    if "space origin" in fields:
        stated = _vectors(fields["space origin"]).reshape(3)
        origin = origin if np.isnan(stated).all() else stated
    units = fields.get("space units", fields.get("units", "")).split()
    units = [unit.strip('"') for unit in units if unit.strip('"')]
    if {unit.lower() for unit in units} & _NO_UNITS:
        units, unsized = [], True
    return units_to_mm(path, units[:3]) @ to_lps @ compose(matrix, origin), unsized


def _axis_aligned_grid(
    path: Path, fields: dict[str, str], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the spacing (NaN if unstated) and origin from an older header's per-axis keys."""

    def numbers(key: str) -> np.ndarray:
        return np.array(fields.get(key, "nan nan nan").split()[:3], float).reshape(3)

    # `axis mins` is the edge of the first voxel, or its centre if the axis is node-centred.
    centring = fields.get("centers", "cell cell cell")
    is_node = np.array([word == "node" for word in centring.lower().split()[:3]])
    lows, spacing = numbers("axis mins"), numbers("spacings")
    spanned = (numbers("axis maxs") - lows) / np.maximum(np.subtract(shape, is_node), 1)
    if (np.isnan(spacing) & np.isfinite(spanned) & (spanned != 1)).any():
        warn(
            f"{path} gives its voxel size by axis mins and axis maxs. Slicer and other programs "
            "built on ITK take 1 mm instead, so points placed or shown there will not line up."
        )
    spacing = np.where(np.isnan(spacing), spanned, spacing)
    return spacing, np.nan_to_num(lows + np.where(is_node, 0, spacing / 2))


def _vectors(text: str) -> np.ndarray:
    return np.array([vector.split(",") for vector in re.findall(r"\(([^()]*)\)", text)], float)
