"""NIfTI-1, NIfTI-2 and their forerunner Analyze, gzipped or not. NIfTI's world is RAS."""

import gzip
import struct
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, corners_mm, has_right_angles, voxel_spacing
from keras_landmarks.io.scans.placement import sizes_text
from keras_landmarks.io.scans.text_header import units_to_mm
from keras_landmarks.io.scans.voxel_stream import (
    is_gzip,
    rescaled,
    stream_slices,
    truncated,
    write_slices,
)
from keras_landmarks.io.spatial_types import (
    ANALYZE,
    MM_PER_UNIT,
    RAS_TO_LPS,
    Scan,
    StoredScan,
    three_sizes,
)

HEADER_SUFFIXES, IMG_SUFFIXES = (".hdr", ".hdr.gz"), (".img", ".img.gz")

_NIFTI1_BYTES, _NIFTI2_BYTES = 348, 540
#: Magic -> the first byte at which voxels may lie. With "ni" they are in a file of their own.
_FIRST_VOXEL_BYTES = {b"n+1": _NIFTI1_BYTES + 4, b"n+2": _NIFTI2_BYTES + 4, b"ni1": 0, b"ni2": 0}
#: Field -> (offset, struct format) in NIfTI-1, and the same in NIfTI-2.
_FIELDS = {
    "magic": ((344, "3s"), (4, "3s")),
    "dim": ((40, "8h"), (16, "8q")),
    "datatype": ((70, "h"), (12, "h")),
    "bitpix": ((72, "h"), (14, "h")),
    "pixdim": ((76, "8f"), (104, "8d")),
    "vox_offset": ((108, "f"), (168, "q")),
    "scaling": ((112, "2f"), (176, "2d")),
    "analyze_unit": ((56, "4s"), (0, "0s")),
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
    """One `.nii` file, or either of a `.hdr` and its `.img`."""
    header_file, source = nifti_files(path)
    order, header = _read_header(header_file, is_pair=header_file != source)
    rank, *sizes = header["dim"]
    (datatype,), (offset,), (magic,) = header["datatype"], header["vox_offset"], header["magic"]
    if not (1 <= rank <= len(sizes) and 0 <= offset < 2**40):
        raise InputError(f"{path} is damaged: it states {rank} axes, from byte {offset} on.")
    shape = three_sizes(path, sizes[:rank])
    if datatype not in _DTYPES:
        raise InputError(
            f"{path} holds colour, complex or other unusual voxels (NIfTI data type {datatype}). "
            "Save it with one grey value a voxel."
        )
    is_one_file = source == header_file
    stored = stream_slices(
        source,
        shape,
        np.dtype(order + _DTYPES[datatype]),
        # An .img starts with a voxel, which may look like gzip's mark.
        compressed=(is_one_file or source.suffix.lower() == ".gz") and is_gzip(source),
        skip=max(int(offset), _FIRST_VOXEL_BYTES[magic] if is_one_file else 0),
        header=header_file,
    )
    # SPM keeps an Analyze file's scale where NIfTI later put it.
    slices = rescaled(stored, *header["scaling"])
    is_analyze = magic not in _FIRST_VOXEL_BYTES
    unit = 1.0 if is_analyze else _MM_PER_UNIT.get(header["units"][0] & 7, 1.0)
    if not is_analyze and max(header["codes"]) > 0:
        with np.errstate(all="ignore"):
            return StoredScan(shape, _affine(path, header, shape, unit), slices)
    steps = np.multiply(header["pixdim"][1:4], unit)
    is_stated = np.isfinite(steps) & (steps != 0)
    affine = compose(np.diag(np.where(is_stated, steps, 1)))
    word = header["analyze_unit"][0].decode("latin-1").strip("\0 .").lower()
    # Few programs fill that field, and some leave rubbish in it.
    if is_analyze and all(is_stated) and word in MM_PER_UNIT:
        affine = units_to_mm(path, [word]) @ affine
    return StoredScan(shape, affine, slices, ANALYZE if is_analyze else "NIfTI", not all(is_stated))


def nifti_files(path: Path) -> tuple[Path, Path]:
    """The files of the header and of the voxels."""
    for own, others in [(HEADER_SUFFIXES, IMG_SUFFIXES), (IMG_SUFFIXES, HEADER_SUFFIXES)]:
        for suffix in filter(path.name.lower().endswith, own):
            stem = path.name[: -len(suffix)]
            endings = [spell(other) for other in others for spell in (str.lower, str.upper)]
            partners = (path.with_name(stem + ending) for ending in endings)
            if not (partner := next(filter(Path.is_file, partners), None)):
                raise InputError(f"{path} is half of a scan: {stem}{others[0]} is not beside it.")
            return (path, partner) if own == HEADER_SUFFIXES else (partner, path)
    return path, path


def is_nifti_header(path: Path) -> bool:
    """Whether a `.hdr` is meant for a scan. Pictures and other programs' notes end so too."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4)
    return b"\0" in start or len(start) < 4 or is_gzip(path)


def write_nifti(path: Path, scan: Scan) -> None:
    """Writes NIfTI-1 with an sform alone, which can hold any affine."""
    if not has_right_angles(scan.affine):
        warnings.warn(
            f"{path.name} is sheared, and Slicer and other programs built on ITK refuse or move "
            "such a NIfTI file. Write it as .nrrd or .mha for them.",
            stacklevel=3,
        )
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


def _read_header(path: Path, *, is_pair: bool) -> tuple[str, dict[str, tuple[Any, ...]]]:
    try:
        with gzip.open(path) if is_gzip(path) else path.open("rb") as file:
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
            if is_pair or _FIRST_VOXEL_BYTES.get(header["magic"][0]):
                return order, header
    raise InputError(f"{path} is damaged, or is not a NIfTI file: it has no NIfTI header.")


def _affine(
    path: Path, header: dict[str, tuple[Any, ...]], shape: tuple[int, ...], unit: float
) -> np.ndarray:
    """Of the two forms, this chooses as ITK does, so that Slicer's points line up."""
    to_mm = compose(np.eye(3) * unit) @ RAS_TO_LPS
    qform_code, sform_code = header["codes"]
    sform = to_mm @ np.vstack([np.reshape(header["srow"], (3, 4)), [0, 0, 0, 1]])
    qform = to_mm @ _qform(header)
    # Between forms that are all but equal, the sform is the more precise.
    limits = 1e-4 * np.append(voxel_spacing(sform), unit)
    is_trusted = sform_code == _SCANNER_CODE or (np.abs(sform - qform) <= limits).all()
    uses_sform = qform_code <= 0 or (sform_code > 0 and is_trusted and has_right_angles(sform))
    used, affine = ("sform", sform) if uses_sform else ("qform", qform)

    own, pixdim = voxel_spacing(affine), np.multiply(header["pixdim"][1:4], unit)
    doubts = ""
    if not np.allclose(own, pixdim, rtol=1e-3, atol=0):
        doubts = (
            f", with voxels of {sizes_text(own)} mm. The header's pixdim says "
            f"{sizes_text(pixdim)}, which Slicer takes, so it will place this scan differently"
        )
    elif not has_right_angles(affine):
        doubts = ", which is sheared. Slicer will refuse this scan, or place it differently"
    else:
        # ITK takes the voxel size from pixdim. Differences of mere rounding are left alone.
        stretch = np.where(np.isclose(own, pixdim, 1e-6, 0), 1, pixdim / own)
        affine = affine @ compose(np.diag(stretch))

    gap = np.linalg.norm(corners_mm(shape, sform) - corners_mm(shape, qform), axis=1).max()
    # A float32 quaternion near a half turn is good to about a thousandth of a radian.
    forms_agree = gap <= 1e-3 * np.linalg.norm(voxel_spacing(sform) * shape)
    if min(qform_code, sform_code) > 0 and not forms_agree:
        doubts += (
            f". The header's two transforms disagree by up to {gap:.3g} mm (qform against sform), "
            "so other programs may place this scan differently"
        )
    if doubts:
        warnings.warn(f"{path}: using the {used}{doubts}.", stacklevel=2)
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
