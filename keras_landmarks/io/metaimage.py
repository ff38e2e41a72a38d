"""ITK's MetaImage, with the voxels attached (`.mha`) or detached (`.mhd`). Its world is LPS."""

import math
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, voxel_spacing
from keras_landmarks.io._text import plain
from keras_landmarks.io._text_header import (
    detached_file,
    header_faults_named,
    header_lines,
    unit_spacing,
    units_to_mm,
    warn_of_spare_voxels,
)
from keras_landmarks.io._types import Scan, StoredScan, three_sizes
from keras_landmarks.io._voxel_stream import stream_slices, write_slices

_DTYPES = {
    "MET_CHAR": "i1", "MET_UCHAR": "u1", "MET_SHORT": "i2", "MET_USHORT": "u2",
    "MET_INT": "i4", "MET_UINT": "u4", "MET_LONG": "i4", "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8", "MET_ULONG_LONG": "u8", "MET_FLOAT": "f4", "MET_DOUBLE": "f8",
}  # fmt: skip
_KEYS = (
    "BinaryData", "BinaryDataByteOrderMSB", "CompressedData", "DimSize", "DistanceUnits",
    "ElementDataFile", "ElementNumberOfChannels", "ElementSize", "ElementSpacing", "ElementType",
    "HeaderSize", "Offset", "TransformMatrix",
)  # fmt: skip
#: Headers are often typed by hand, and a key that is passed over would fall back on a default.
_SPELLINGS = {plain(key): key for key in _KEYS} | {
    "position": "Offset",
    "origin": "Offset",
    "rotation": "TransformMatrix",
    "orientation": "TransformMatrix",
    "elementbyteordermsb": "BinaryDataByteOrderMSB",
}


def open_metaimage(path: Path) -> StoredScan:
    with header_faults_named(path, "MetaImage"):
        fields = {"BinaryData": "True", "ElementNumberOfChannels": "1"}
        with path.open("rb") as file:
            lines = header_lines(path, file)
            while "ElementDataFile" not in fields:
                key, _, value = next(lines).partition("=")
                if plain(key) in _SPELLINGS and not key.startswith(("#", "//")):
                    fields[_SPELLINGS[plain(key)]] = value.strip()
            start = file.tell()
        sizes = [int(size) for size in fields["DimSize"].split()]
        shape = three_sizes(path, sizes)
        if fields["ElementNumberOfChannels"] != "1" or not _flag(fields, "BinaryData"):
            raise InputError(f"{path} holds colours or text. Save one binary grey value a voxel.")
        order = ">" if _flag(fields, "BinaryDataByteOrderMSB") else "<"
        dtype = np.dtype(order + _DTYPES[fields["ElementType"]])
        source = path
        if fields["ElementDataFile"].upper() != "LOCAL":
            source, start = detached_file(path, fields["ElementDataFile"]), 0
        header_size = int(fields.get("HeaderSize", 0))
        if header_size == -1:
            skip = source.stat().st_size - start - math.prod(shape) * dtype.itemsize
        else:
            start, skip = header_size or start, 0
        compressed = _flag(fields, "CompressedData")
        slices = stream_slices(source, shape, dtype, compressed=compressed, start=start, skip=skip)
        if not compressed:
            warn_of_spare_voxels(path, source, start + skip, shape, dtype)
        return StoredScan(shape, _affine(path, fields, len(sizes)), slices)


def write_metaimage(path: Path, scan: Scan) -> None:
    spacing = voxel_spacing(scan.affine)
    fields = {
        "ObjectType": ["Image"],
        "NDims": [3],
        "BinaryData": [True],
        "BinaryDataByteOrderMSB": [False],
        "TransformMatrix": (scan.affine[:3, :3] / spacing).T.ravel(),
        "Offset": scan.affine[:3, 3],
        "ElementSpacing": spacing,
        "DimSize": scan.shape,
        "ElementType": [name for name, code in _DTYPES.items() if code == scan.array.dtype][:1],
        "ElementDataFile": ["LOCAL"],
    }
    with path.open("wb") as file:
        for key, values in fields.items():
            file.write(f"{key} = {' '.join(map(str, values))}\n".encode())
        write_slices(file.write, scan.array)


def _flag(fields: dict[str, str], key: str) -> bool:
    return fields.get(key, "").lower().startswith(("t", "1"))


def _affine(path: Path, fields: dict[str, str], rank: int) -> np.ndarray:
    def numbers(key: str, default: np.ndarray) -> np.ndarray:
        stated = np.array(fields[key].split(), float) if key in fields else default
        return stated.reshape(default.shape)

    if stated := [key for key in ("ElementSpacing", "ElementSize") if key in fields]:
        spacing = numbers(stated[0], np.ones(rank))[:3]
    else:
        spacing = unit_spacing(path)
    # Each row of TransformMatrix is the direction of one array axis.
    matrix = numbers("TransformMatrix", np.eye(rank)).T[:3, :3] * spacing
    # "?" is the format's word for an unknown unit.
    to_mm = units_to_mm(path, fields.get("DistanceUnits", "").strip("?").split())
    return to_mm @ compose(matrix, numbers("Offset", np.zeros(rank))[:3])
