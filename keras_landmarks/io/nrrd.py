"""NRRD, with the voxels attached (`.nrrd`) or detached (`.nhdr`), raw or gzipped."""

import gzip
import itertools
import math
import re
from pathlib import Path
from typing import Literal

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose
from keras_landmarks.io._text import plain
from keras_landmarks.io._text_header import (
    detached_file,
    header_faults_named,
    header_lines,
    unit_spacing,
    units_to_mm,
    warn_of_spare_voxels,
)
from keras_landmarks.io._types import RAS_TO_LPS, Scan, StoredScan, three_sizes
from keras_landmarks.io._voxel_stream import stream_slices, write_slices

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
    # A space with no anatomical name is taken as LPS, as ITK takes it.
    **dict.fromkeys(["", "scannerxyz", "3drighthanded", "3dlefthanded"], np.eye(4)),
}


def open_nrrd(path: Path) -> StoredScan:
    with header_faults_named(path, "NRRD"):
        with path.open("rb") as file:
            lines = header_lines(path, file)
            if not next(lines).startswith("NRRD"):
                raise InputError(f"{path} is not a NRRD file: it has no NRRD header.")
            pairs = [line.partition(":") for line in itertools.takewhile(bool, lines)]
            start = file.tell()
        # "#" starts a comment, and ":=" a note of the user's own.
        fields = {
            plain(key): value.strip()
            for key, _, value in pairs
            if not (key.startswith("#") or value.startswith("="))
        }
        shape = three_sizes(path, [int(size) for size in fields["sizes"].split()])
        encoding, dtype = fields["encoding"].lower(), _dtype(fields)
        if encoding not in ("raw", "gzip", "gz"):
            raise InputError(f"{path} is encoded as {encoding}. Save it raw or with gzip.")
        source = path
        if "datafile" in fields:
            source, start = detached_file(path, fields["datafile"]), 0
        with source.open("rb") as file:
            file.seek(start)
            list(itertools.islice(header_lines(source, file), int(fields.get("lineskip", 0))))
            start = file.tell()
        skip = int(fields.get("byteskip", 0))
        if skip == -1:
            skip = source.stat().st_size - start - math.prod(shape) * dtype.itemsize
        slices = stream_slices(
            source, shape, dtype, compressed=encoding != "raw", start=start, skip=skip
        )
        if encoding == "raw":
            warn_of_spare_voxels(path, source, start + skip, shape, dtype)
        return StoredScan(shape, _affine(path, fields, shape), slices)


def write_nrrd(path: Path, scan: Scan) -> None:
    *directions, origin = (f"({','.join(map(str, row))})" for row in scan.affine[:3].T.tolist())
    name = scan.array.dtype.name
    header = [
        "NRRD0004",
        f"type: { {'float32': 'float', 'float64': 'double'}.get(name, name) }",
        "dimension: 3",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, scan.shape))}",
        f"space directions: {' '.join(directions)}",
        "kinds: domain domain domain",
        "endian: little",
        "encoding: gzip",
        f"space origin: {origin}",
    ]
    with path.open("wb") as file:
        file.write("\n".join(header).encode() + b"\n\n")
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as voxels:
            write_slices(voxels.write, scan.array)


def _dtype(fields: dict[str, str]) -> np.dtype:
    name = fields["type"].lower().removesuffix(" int").removesuffix("_t")
    dtype = np.dtype(name if re.fullmatch("u?int(8|16|32|64)", name) else _C_TYPES[name])
    if dtype.itemsize == 1:
        return dtype
    return dtype.newbyteorder(_BYTE_ORDERS[fields["endian"].lower()])


def _affine(path: Path, fields: dict[str, str], shape: tuple[int, ...]) -> np.ndarray:
    if "spacedirections" in fields:
        matrix, origin = _vectors(fields["spacedirections"]).reshape(3, 3).T, np.zeros(3)
    else:
        matrix, origin = _upright_grid(path, fields, shape)
    if "spaceorigin" in fields:
        origin = _vectors(fields["spaceorigin"]).reshape(3)
    units = re.findall('"([^"]+)"', fields.get("spaceunits", fields.get("units", "")))
    to_lps = _SPACES_TO_LPS[plain(fields.get("space", ""))]
    return units_to_mm(path, units[:3]) @ to_lps @ compose(matrix, origin)


def _upright_grid(
    path: Path, fields: dict[str, str], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and origin of an older header, which describes each axis by itself."""

    def numbers(key: str) -> np.ndarray:
        return np.array(fields.get(key, "nan nan nan").split()[:3], float).reshape(3)

    # An axis starts at the edge of its first cell, or else at its first node.
    centring = fields.get("centers", fields.get("centerings", "cell cell cell"))
    is_node = np.array([word == "node" for word in centring.lower().split()[:3]])
    lows, highs = numbers("axismins"), numbers("axismaxs")
    if "spacings" in fields:
        spacing = numbers("spacings")
    elif "axismaxs" in fields:
        spacing = (highs - lows) / np.maximum(np.subtract(shape, is_node), 1)
    else:
        spacing = unit_spacing(path)
    return np.diag(spacing), np.nan_to_num(lows + np.where(is_node, 0, spacing / 2))


def _vectors(text: str) -> np.ndarray:
    return np.array([vector.split(",") for vector in re.findall(r"\(([^()]*)\)", text)], float)
