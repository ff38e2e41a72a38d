"""NIfTI-1, NIfTI-2 and their forerunner Analyze, gzipped or not. NIfTI's coordinates are RAS."""

import gzip
import itertools
import struct
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, corners_mm, has_right_angles, voxel_spacing
from keras_landmarks.io.problems import truncated, warn
from keras_landmarks.io.scans.placement import sizes_text
from keras_landmarks.io.scans.text_header import units_to_mm
from keras_landmarks.io.scans.voxel_stream import first_bytes, is_gzip, rescaled, stream_slices
from keras_landmarks.io.spatial_types import (
    ANALYZE,
    MM_PER_UNIT,
    RAS_TO_LPS,
    Scan,
    StoredScan,
    three_sizes,
)

HEADER_SUFFIXES, IMG_SUFFIXES = (".hdr", ".hdr.gz"), (".img", ".img.gz")

#: The first byte at which voxels may start, by magic string. "ni" means a separate `.img` file.
_FIRST_VOXEL_BYTES = {b"n+1": 352, b"n+2": 544, b"ni1": 0, b"ni2": 0}
_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
_SCANNER_CODE = 1


def open_nifti(path: Path) -> StoredScan:
    """Opens a `.nii` file, or a `.hdr` and `.img` pair given the path of either."""
    import nibabel  # Imported here because it is slow to load.

    header_file, source = nifti_files(path)
    is_one_file = source == header_file
    header, magic = _read_header(header_file, is_pair=not is_one_file)
    (rank, *sizes), offset = header["dim"].tolist(), header["vox_offset"].item()
    if not (1 <= rank <= len(sizes) and 0 <= offset < 2**40):
        raise InputError(f"{path} is damaged: it states {rank} axes, from byte {offset} on.")
    shape, datatype = three_sizes(path, sizes[:rank]), int(header["datatype"])
    dtype: Any = nibabel.nifti1.data_type_codes.dtype.get(datatype)
    if dtype is None or dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise InputError(
            f"{path} holds colour, complex or other unusual voxels (NIfTI data type {datatype}). "
            "Save it with one grey value a voxel."
        )
    stored = stream_slices(
        source,
        shape,
        header.get_data_dtype(),
        # The first voxel of an .img file can happen to equal gzip's magic number.
        compressed=(is_one_file or source.suffix.lower() == ".gz") and is_gzip(source),
        skip=max(int(offset), _FIRST_VOXEL_BYTES[magic] if is_one_file else 0),
        header=header_file,
    )
    # This also suits Analyze, because SPM stores its scale factor where NIfTI later put it.
    slices = rescaled(stored, float(header["scl_slope"]), float(header["scl_inter"]))
    is_analyze = magic not in _FIRST_VOXEL_BYTES
    unit = 1.0 if is_analyze else _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) & 7, 1.0)
    steps = np.multiply(header["pixdim"][1:4].tolist(), unit)
    if not is_analyze and max(header["qform_code"], header["sform_code"]) > 0:
        with np.errstate(all="ignore"):
            return StoredScan(shape, _affine(path, header, shape, unit, steps), slices)
    is_stated = np.isfinite(steps) & (steps != 0)
    affine = compose(np.diag(np.where(is_stated, steps, 1)))
    analyze = np.frombuffer(header.binaryblock, nibabel.analyze.header_dtype, count=1)
    word = analyze["vox_units"].item().decode("latin-1").strip("\0 .").lower()
    # Few programs fill in Analyze's unit, and some leave rubbish there.
    if is_analyze and all(is_stated) and word in MM_PER_UNIT:
        affine = units_to_mm(path, [word]) @ affine
    return StoredScan(shape, affine, slices, ANALYZE if is_analyze else "NIfTI", not all(is_stated))


def nifti_files(path: Path) -> tuple[Path, Path]:
    """Returns the header file and the voxel file, which are the same unless `path` is of a pair."""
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
    """Whether a `.hdr` belongs to a scan. HDR pictures and other programs use that suffix too."""
    if not path.is_file():
        return False
    start = first_bytes(path, 4)
    return b"\0" in start or len(start) < 4 or is_gzip(path)


def write_nifti(path: Path, scan: Scan) -> None:
    """Writes NIfTI-1 with an sform and no qform, because only an sform can hold any affine."""
    import nibabel

    if not has_right_angles(scan.affine):
        warnings.warn(
            f"{path.name} is sheared, and Slicer and other programs built on ITK refuse or move "
            "such a NIfTI file. Write it as .nrrd or .mha for them.",
            stacklevel=3,
        )
    image = nibabel.Nifti1Image(scan.array, None, dtype=scan.array.dtype)
    image.header.set_sform(RAS_TO_LPS @ scan.affine, _SCANNER_CODE)
    image.header.set_zooms(voxel_spacing(scan.affine))
    image.header.set_xyzt_units("mm")
    compressed = path.suffix.lower() == ".gz"
    with gzip.GzipFile(path, "wb", 1, mtime=0) if compressed else path.open("wb") as file:
        image.to_stream(file)


def _read_header(path: Path, *, is_pair: bool) -> tuple[Any, bytes]:
    """Returns nibabel's header and its magic string. Analyze is read with the NIfTI-1 layout."""
    from nibabel import Nifti1Header, Nifti2Header

    try:
        with gzip.open(path) if is_gzip(path) else path.open("rb") as file:
            content = file.read(Nifti2Header.sizeof_hdr)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise truncated(path) from None
    for kind, order in itertools.product((Nifti1Header, Nifti2Header), "<>"):
        if content.startswith(struct.pack(order + "i", kind.sizeof_hdr)):
            if len(content) < kind.sizeof_hdr:
                raise truncated(path)
            # nibabel's check would silently repair fields that we must report.
            header = kind(content[: kind.sizeof_hdr], order, check=False)
            magic = header["magic"].item()[:3]
            if is_pair or _FIRST_VOXEL_BYTES.get(magic):
                return header, magic
    raise InputError(f"{path} is damaged, or is not a NIfTI file: it has no NIfTI header.")


def _affine(
    path: Path, header: Any, shape: tuple[int, ...], unit: float, pixdim: np.ndarray
) -> np.ndarray:
    """Chooses between the qform and the sform as ITK does, so that Slicer's points line up."""
    to_mm = compose(np.eye(3) * unit) @ RAS_TO_LPS
    qform_code, sform_code = int(header["qform_code"]), int(header["sform_code"])
    sform, qform = to_mm @ header.get_sform(), to_mm @ _qform(header)
    # When the two forms are nearly equal, the sform is used because it is more precise.
    limits = 1e-4 * np.append(voxel_spacing(sform), unit)
    is_trusted = sform_code == _SCANNER_CODE or (np.abs(sform - qform) <= limits).all()
    uses_sform = qform_code <= 0 or (sform_code > 0 and is_trusted and has_right_angles(sform))
    used, affine = ("sform", sform) if uses_sform else ("qform", qform)

    own, doubts = voxel_spacing(affine), ""
    if not np.allclose(own, pixdim, rtol=1e-3, atol=0):
        doubts = (
            f", with voxels of {sizes_text(own)} mm. The header's pixdim says "
            f"{sizes_text(pixdim)}, which Slicer takes, so it will place this scan differently"
        )
    elif not has_right_angles(affine):
        doubts = ", which is sheared. Slicer will refuse this scan, or place it differently"
    else:
        # ITK takes the voxel size from pixdim. Differences that are only rounding are ignored.
        stretch = np.where(np.isclose(own, pixdim, 1e-6, 0), 1, pixdim / own)
        affine = affine @ compose(np.diag(stretch))

    gap = np.linalg.norm(corners_mm(shape, sform) - corners_mm(shape, qform), axis=1).max()
    # Near a rotation of 180 degrees, a float32 quaternion is accurate to about 0.001 radians.
    forms_agree = gap <= 1e-3 * np.linalg.norm(voxel_spacing(sform) * shape)
    if min(qform_code, sform_code) > 0 and not forms_agree:
        doubts += (
            f". The header's two transforms disagree by up to {gap:.3g} mm (qform against sform), "
            "so other programs may place this scan differently"
        )
    if doubts:
        warn(f"{path}: using the {used}{doubts}.")
    return affine


def _qform(header: Any) -> np.ndarray:
    """`header.get_qform` raises on a negative pixdim or a long quaternion, which ITK accepts."""
    from nibabel.quaternions import quat2mat

    vector = np.array([header[f"quatern_{part}"] for part in "bcd"], float)
    scalar_squared = 1 - vector @ vector
    rotation = quat2mat([0 if scalar_squared < 1e-7 else np.sqrt(scalar_squared), *vector])
    handedness, *spacing = header["pixdim"][:4].tolist()
    steps = np.abs(spacing) * [1, 1, -1 if handedness < 0 else 1]
    return compose(rotation * steps, [header[f"qoffset_{axis}"] for axis in "xyz"])
