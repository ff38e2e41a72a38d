"""NIfTI-1 and NIfTI-2 in one file, gzipped or not. Their world is RAS."""

import gzip
import struct
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, corners_mm, voxel_spacing
from keras_landmarks.io._types import RAS_TO_LPS, Scan, StoredScan, three_sizes
from keras_landmarks.io._voxel_stream import stream_slices, truncated, write_slices

_NIFTI1_BYTES, _NIFTI2_BYTES = 348, 540
#: Field -> (offset, struct format) in NIfTI-1, and the same in NIfTI-2.
_FIELDS = {
    "magic": ((344, "3s"), (4, "3s")),
    "dim": ((40, "8h"), (16, "8q")),
    "datatype": ((70, "h"), (12, "h")),
    "bitpix": ((72, "h"), (14, "h")),
    "pixdim": ((76, "8f"), (104, "8d")),
    "vox_offset": ((108, "f"), (168, "q")),
    "scaling": ((112, "2f"), (176, "2d")),
    "units": ((123, "B"), (500, "i")),
    "codes": ((252, "2h"), (344, "2i")),
    "quaternion": ((256, "3f"), (352, "3d")),
    "qoffset": ((268, "3f"), (376, "3d")),
    "srow": ((280, "12f"), (400, "12d")),
}
_DTYPES = {
    2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8",
    1280: "u8",
}  # fmt: skip
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_MILLIMETRES = 2
_SCANNER_CODE = 1


def open_nifti(path: Path) -> StoredScan:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    order, header = _read_header(path, compressed)
    rank, *sizes = header["dim"]
    shape = three_sizes(path, sizes[:rank])
    (datatype,), (offset,) = header["datatype"], header["vox_offset"]
    if datatype not in _DTYPES:
        raise InputError(
            f"{path} holds colour or complex voxels (NIfTI data type {datatype}). "
            "Save it with one grey value a voxel."
        )
    if not 0 <= offset < 2**40:
        raise InputError(f"{path} is damaged: its voxels are said to begin at byte {offset}.")
    header_bytes = _NIFTI1_BYTES if header["magic"] == (b"n+1",) else _NIFTI2_BYTES
    stored = stream_slices(
        path,
        shape,
        np.dtype(order + _DTYPES[datatype]),
        compressed=compressed,
        skip=max(int(offset), header_bytes + 4),
    )
    slope, intercept = np.nan_to_num(header["scaling"], posinf=0, neginf=0).tolist()

    def scaled() -> Iterator[np.ndarray]:
        return (plane.astype(np.float32) * slope + intercept for plane in stored())

    is_scaled = slope != 0 and (slope, intercept) != (1, 0)
    return StoredScan(shape, _affine(path, header, shape), scaled if is_scaled else stored)


def write_nifti(path: Path, scan: Scan) -> None:
    """Writes NIfTI-1 with an sform alone, which can hold any affine."""
    dtype = scan.array.dtype
    values: dict[str, Any] = {
        "magic": [b"n+1"],
        "dim": [3, *scan.shape, 1, 1, 1, 1],
        "datatype": [code for code, name in _DTYPES.items() if name == dtype],
        "bitpix": [8 * dtype.itemsize],
        "pixdim": [1, *voxel_spacing(scan.affine), 1, 1, 1, 1],
        "vox_offset": [_NIFTI1_BYTES + 4],
        "scaling": [1, 0],
        "units": [_MILLIMETRES],
        "codes": [0, _SCANNER_CODE],
        "srow": (RAS_TO_LPS @ scan.affine)[:3].ravel(),
    }
    header = bytearray(struct.pack("<i", _NIFTI1_BYTES) + bytes(_NIFTI1_BYTES))
    for name, value in values.items():
        offset, layout = _FIELDS[name][0]
        struct.pack_into("<" + layout, header, offset, *value)
    compressed = path.suffix.lower() == ".gz"
    with gzip.GzipFile(path, "wb", 1, mtime=0) if compressed else path.open("wb") as file:
        file.write(header)
        write_slices(file.write, scan.array)


def _read_header(path: Path, compressed: bool) -> tuple[str, dict[str, tuple[Any, ...]]]:
    try:
        with gzip.open(path) if compressed else path.open("rb") as file:
            content = file.read(_NIFTI2_BYTES)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise truncated(path) from None
    for order in "<>":
        for version, size in enumerate((_NIFTI1_BYTES, _NIFTI2_BYTES)):
            if not content.startswith(struct.pack(order + "i", size)):
                continue
            if len(content) < size:
                raise truncated(path)
            header = {
                name: struct.unpack_from(order + places[version][1], content, places[version][0])
                for name, places in _FIELDS.items()
            }
            if header["magic"] in ((b"n+1",), (b"n+2",)):
                return order, header
    raise InputError(f"{path} is not a NIfTI file: it has no NIfTI header.")


def _affine(path: Path, header: dict[str, tuple[Any, ...]], shape: tuple[int, ...]) -> np.ndarray:
    """Where the two forms disagree, this chooses as ITK does, so that Slicer's points line up."""
    unit = _MM_PER_UNIT.get(header["units"][0] & 7, 1.0)
    to_mm = compose(np.eye(3) * unit)
    qform_code, sform_code = header["codes"]
    sform = to_mm @ RAS_TO_LPS @ np.vstack([np.reshape(header["srow"], (3, 4)), [0, 0, 0, 1]])
    qform = to_mm @ RAS_TO_LPS @ _qform(header)
    if qform_code <= 0 and sform_code <= 0:
        warnings.warn(
            f"{path} has no qform or sform. Its axes are taken as LPS, from the origin.",
            stacklevel=2,
        )
        return to_mm @ compose(np.diag(np.abs(header["pixdim"][1:4])))
    if qform_code <= 0 or sform_code <= 0:
        used, affine = ("sform", sform) if sform_code > 0 else ("qform", qform)
        return _compared_with_pixdim(path, used, affine, np.multiply(header["pixdim"][1:4], unit))
    gap = np.linalg.norm(corners_mm(shape, sform) - corners_mm(shape, qform), axis=1).max()
    # A float32 quaternion near a half turn is good to about a thousandth of a radian.
    if gap <= 1e-3 * np.linalg.norm(voxel_spacing(sform) * shape):
        return _compared_with_pixdim(path, "sform", sform, np.multiply(header["pixdim"][1:4], unit))
    trusts_sform = sform_code == _SCANNER_CODE and _has_right_angles(sform)
    used, affine = ("sform", sform) if trusts_sform else ("qform", qform)
    warnings.warn(
        f"{path}: using the {used}. The header's two transforms disagree by up to {gap:.3g} mm "
        "(qform against sform), so other programs may place this scan differently.",
        stacklevel=2,
    )
    return affine


def _has_right_angles(affine: np.ndarray) -> bool:
    products, spacing = affine[:3, :3].T @ affine[:3, :3], voxel_spacing(affine)
    return bool((np.abs(np.triu(products, 1)) <= 1e-4 * np.outer(spacing, spacing)).all())


def _compared_with_pixdim(
    path: Path, used: str, affine: np.ndarray, pixdim_mm: np.ndarray
) -> np.ndarray:
    """Gives `affine`. ITK takes the voxel size from pixdim, sign included, whatever the form."""
    if not np.allclose(voxel_spacing(affine), pixdim_mm, rtol=1e-3, atol=0):
        own, other = (" x ".join(f"{s:.4g}" for s in v) for v in (voxel_spacing(affine), pixdim_mm))
        warnings.warn(
            f"{path}: using the {used}, with voxels of {own} mm. The header's pixdim says {other}, "
            "so other programs may place this scan differently.",
            stacklevel=2,
        )
    return affine


def _qform(header: dict[str, tuple[Any, ...]]) -> np.ndarray:
    vector = np.array(header["quaternion"])
    scalar_squared = 1 - vector @ vector
    if scalar_squared < 1e-7:
        scalar_squared, vector = 0.0, vector / np.linalg.norm(vector)
    cross = np.cross(np.eye(3), vector)
    rotation = np.eye(3) + 2 * np.sqrt(scalar_squared) * cross + 2 * cross @ cross
    handedness, *spacing = header["pixdim"][:4]
    steps = np.abs(spacing) * [1, 1, -1 if handedness < 0 else 1]
    return compose(rotation * steps, header["qoffset"])
