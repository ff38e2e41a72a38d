"""ITK's MetaImage, in LPS, with the voxels attached (`.mha`) or detached (`.mhd`)."""

import re
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, voxel_spacing
from keras_landmarks.io.problems import warn
from keras_landmarks.io.scans.text_header import (
    detached_file,
    header_faults_named,
    header_lines,
    known_fields,
    units_to_mm,
)
from keras_landmarks.io.scans.voxel_stream import FROM_THE_END, rescaled, stream_slices
from keras_landmarks.io.spatial_types import STACK, StoredScan, three_sizes
from keras_landmarks.io.text import plain

_DTYPES = {
    "MET_CHAR": "i1", "MET_UCHAR": "u1", "MET_SHORT": "i2", "MET_USHORT": "u2",
    "MET_INT": "i4", "MET_UINT": "u4", "MET_LONG": "i4", "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8", "MET_ULONG_LONG": "u8", "MET_FLOAT": "f4", "MET_DOUBLE": "f8",
}  # fmt: skip
#: The key for each spelling. Other keys, such as `CenterOfRotation`, do not affect the geometry.
_SPELLINGS = {
    key: key
    for key in (
        "AnatomicalOrientation", "BinaryData", "BinaryDataByteOrderMSB", "CompressedData",
        "DimSize", "DistanceUnits", "ElementDataFile", "ElementDirection",
        "ElementNumberOfChannels", "ElementOrigin", "ElementSize", "ElementSpacing",
        "ElementToIntensityFunctionOffset", "ElementToIntensityFunctionSlope", "ElementType",
        "HeaderSize", "NDims", "Offset", "TransformMatrix",
        # These have no effect. They are listed so that they are not refused as typos.
        "ElementMax", "ElementMin", "ElementNBits",
    )
} | {
    **dict.fromkeys(["Position", "Origin", "ImagePosition"], "Offset"),
    **dict.fromkeys(["Rotation", "Orientation"], "TransformMatrix"),
    "ElementByteOrderMSB": "BinaryDataByteOrderMSB",
}  # fmt: skip
_KEYS = {plain(spelling): key for spelling, key in _SPELLINGS.items()}
_GEOMETRY_KEYS = ("ElementSize", "ElementSpacing", "Offset", "TransformMatrix")
_FLAGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
#: Default values of AnatomicalOrientation. It names the side where an axis starts, so RAI is LPS.
_DEFAULTS = ("RAI", "???", "")


def open_metaimage(path: Path) -> StoredScan:
    fields, source, start = read_metaimage_header(path)
    with header_faults_named(path, "MetaImage"):
        sizes = [int(size) for size in fields["DimSize"].split()]
        shape = three_sizes(path, sizes)
        if int(fields.get("NDims", len(sizes))) != len(sizes):
            raise ValueError(f"it has {len(sizes)} sizes for NDims {fields['NDims']}")
        is_grey = int(fields.get("ElementNumberOfChannels", 1)) == 1
        if not (is_grey and _flag(fields, "BinaryData", "True")):
            raise InputError(f"{path} holds colours or text. Save one binary grey value a voxel.")
        order = ">" if _flag(fields, "BinaryDataByteOrderMSB") else "<"
        dtype = np.dtype(order + _DTYPES[fields["ElementType"].upper()])
        skip = int(fields.get("HeaderSize", 0))
        if skip != FROM_THE_END:
            start, skip = skip or start, 0
        compressed = _flag(fields, "CompressedData")
        slices = rescaled(
            stream_slices(
                source, shape, dtype, compressed=compressed, start=start, skip=skip, header=path
            ),
            float(fields.get("ElementToIntensityFunctionSlope", 1)),
            float(fields.get("ElementToIntensityFunctionOffset", 0)),
        )
        affine = _affine(path, fields, len(sizes))
        unsized = not fields.keys() & {"ElementSpacing", "ElementSize"}
        return StoredScan(shape, affine, slices, _unoriented(path, fields, affine), unsized)


def read_metaimage_header(path: Path) -> tuple[dict[str, str], Path, int]:
    """Returns the header's fields, the voxel file, and the offset of the data in that file."""
    pairs: list[tuple[str, str]] = []
    with header_faults_named(path, "MetaImage"), path.open("rb") as file:
        lines = header_lines(path, file)
        while not pairs or plain(pairs[-1][0]) != "elementdatafile":
            key, *value = re.split("[=:]", next(lines), maxsplit=1)
            if not key.startswith(("#", "//")):
                pairs.append((key, "".join(value)))
        start = file.tell()
    fields = known_fields(path, pairs, _KEYS)
    _warn_of_keys_that_itk_ignores(path, [spelling.strip() for spelling, _ in pairs])
    if fields["ElementDataFile"].upper() == "LOCAL":
        return fields, path, start
    return fields, detached_file(path, fields["ElementDataFile"], start, _KEYS), 0


def _warn_of_keys_that_itk_ignores(path: Path, spellings: list[str]) -> None:
    for spelling in spellings:
        key = _KEYS.get(plain(spelling))
        if key in ("ElementDirection", "ElementOrigin"):
            warn(
                f"{path} states {key}, which is ignored, as in ITK 5. Its TransformMatrix and "
                "Offset place it."
            )
        elif key in _GEOMETRY_KEYS and spelling not in _SPELLINGS:
            warn(
                f"{path}: {spelling!r} is read as {key}. Slicer and other programs built on ITK "
                "pass over that spelling, so points placed or shown there will not line up."
            )


def _flag(fields: dict[str, str], key: str, default: str = "False") -> bool:
    return _FLAGS[fields.get(key, default).lower()]


def _unoriented(path: Path, fields: dict[str, str], affine: np.ndarray) -> str:
    letters = fields.get("AnatomicalOrientation", "").upper()
    if "TransformMatrix" not in fields:
        return STACK if letters in _DEFAULTS else "MetaImage"
    if letters not in _DEFAULTS and np.allclose(affine[:3, :3], np.diag(voxel_spacing(affine))):
        warn(
            f"{path}: its AnatomicalOrientation, {letters}, contradicts its TransformMatrix. The "
            "matrix is used, as in Slicer. Check the scan's left and right."
        )
    return ""


def _affine(path: Path, fields: dict[str, str], rank: int) -> np.ndarray:
    def numbers(key: str, default: np.ndarray) -> np.ndarray:
        stated = np.array(fields[key].split(), float) if key in fields else default
        return stated.reshape(default.shape)

    spacing = numbers("ElementSpacing", numbers("ElementSize", np.ones(rank)))[:3]
    # Each row of TransformMatrix is the direction of one array axis.
    matrix = numbers("TransformMatrix", np.eye(rank)).T[:3, :3] * spacing
    # "?" is the format's word for an unknown unit.
    to_mm = units_to_mm(path, fields.get("DistanceUnits", "").strip("?").split())
    return to_mm @ compose(matrix, numbers("Offset", np.zeros(rank))[:3])
