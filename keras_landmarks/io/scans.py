"""Reading and writing scans, whatever their format."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import written_whole
from keras_landmarks._geometry.affines import voxel_spacing
from keras_landmarks._geometry.blocks import average_blocks, shrink_factors, shrunk_grid
from keras_landmarks.io._dicom_file import is_dicom
from keras_landmarks.io._tiff import TIFF_SUFFIXES
from keras_landmarks.io._types import Scan, ScanHeader, StoredScan, refuse_oversized
from keras_landmarks.io.dicom import open_multi_frame, open_series
from keras_landmarks.io.limits import MAX_VOXELS_IN_MEMORY
from keras_landmarks.io.metaimage import open_metaimage, write_metaimage
from keras_landmarks.io.nifti import open_nifti, write_nifti
from keras_landmarks.io.nrrd import open_nrrd, write_nrrd
from keras_landmarks.io.slice_stack import (
    Spacing,
    numbered_runs,
    open_slice_folder,
    open_tiff_stack,
)

_OPENERS = {
    ".nii.gz": open_nifti,
    ".nii": open_nifti,
    ".nrrd": open_nrrd,
    ".nhdr": open_nrrd,
    ".mha": open_metaimage,
    ".mhd": open_metaimage,
}
_WRITERS = {
    ".nii.gz": write_nifti,
    ".nii": write_nifti,
    ".nrrd": write_nrrd,
    ".mha": write_metaimage,
}
VOLUME_SUFFIXES = tuple(_OPENERS)
#: Exports nest a series in folders for the patient, the study and so on.
_DICOM_DEPTH = 6


def read_scan(
    path: str | Path,
    *,
    spacing: Spacing = None,
    shrink_to_mm: float | None = None,
    max_voxels: int | None = None,
) -> Scan:
    """Reads NIfTI, NRRD, MetaImage, a DICOM series or a stack of slice images.

    Shrinking averages blocks of whole voxels while reading, so the full scan is never in memory.
    It gives float32, and the same blocks whatever the file's axis order and directions.

    Args:
        path: A file, or the folder of a DICOM series or of slice images.
        spacing: For slice images, millimetres between columns, rows and slices, or one number
            for all three. Other formats state their own.
        shrink_to_mm: Shrink each axis as far as keeps its voxels within this size.
        max_voxels: Shrink, finest axes first, until there are at most this many voxels.

    Returns:
        The voxels in the file's own axis order, rescaled as its header says, and their affine.

    Raises:
        ValueError: The file is damaged, ambiguous or past a limit. The message names the cause.
    """
    path = Path(path)
    for name, value in {"shrink_to_mm": shrink_to_mm, "max_voxels": max_voxels}.items():
        if value is not None and not value > 0:
            raise InputError(f"{name} must be positive. Received: {value}")
    with system_errors_named(path):
        stored = _open(path, spacing)
        factors = shrink_factors(
            stored.shape, voxel_spacing(stored.affine), to_mm=shrink_to_mm, max_voxels=max_voxels
        )
        shape, affine = shrunk_grid(stored.shape, stored.affine, factors)
        if math.prod(shape) > MAX_VOXELS_IN_MEMORY:
            raise InputError(
                f"{path} has {math.prod(shape):,} voxels, and the limit is "
                f"{MAX_VOXELS_IN_MEMORY:,}. Shrink it on reading with max_voxels."
            )
        if max(factors) > 1:
            array = average_blocks(stored.slices(), stored.shape[::-1], factors[::-1])
        else:
            array = _stack(stored)
    return Scan(array.T, affine)


def read_scan_header(path: str | Path, *, spacing: Spacing = None) -> ScanHeader:
    """The shape and affine that `read_scan` would give, without reading the voxels.

    Args:
        path: As for `read_scan`.
        spacing: As for `read_scan`.
    """
    with system_errors_named(Path(path)):
        stored = _open(Path(path), spacing)
    return ScanHeader(stored.shape, stored.affine)


def write_scan(path: str | Path, scan: Scan) -> None:
    """Writes a scan, replacing the file if there is one.

    Args:
        path: Its ending chooses the format: `.nii`, `.nii.gz`, `.nrrd` or `.mha`.
        scan: An (I, J, K) array of real numbers, and its affine to LPS millimetres.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_scan(f"{folder}/a.nii.gz", Scan(np.ones((4, 5, 6), "int16"), np.eye(4)))
    ...     read_scan(f"{folder}/a.nii.gz").shape
    (4, 5, 6)
    """
    path = Path(path)
    array, affine = np.asarray(scan.array), np.asarray(scan.affine, float)
    if suffix_among(path, _WRITERS) not in _WRITERS:
        raise InputError(f"{path}: a scan's name must end in one of {', '.join(_WRITERS)}.")
    if array.ndim != 3 or affine.shape != (4, 4) or array.dtype.kind not in "buif":
        raise InputError(
            f"{path}: a scan needs a 3D array of real numbers and a (4, 4) affine. "
            f"Received {array.dtype} {array.shape} and {affine.shape}."
        )
    _check_grid(path, array.shape, affine)
    storable = {"b1": "u1", "f2": "f4"}.get(array.dtype.str[1:], array.dtype.str[1:])
    with written_whole(path) as temporary:
        _WRITERS[suffix_among(path, _WRITERS)](
            temporary, Scan(array.astype(storable, copy=False), affine)
        )


def suffix_among(path: Path, suffixes: Iterable[str]) -> str:
    """The first of `suffixes` that ends the file's name in any letter case, or ""."""
    return next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), "")


def slices_folder(folder: Path) -> Path | None:
    """`folder` if it holds DICOM or numbered images; or the DICOM folder that it alone leads to."""
    if numbered_runs(folder):
        return folder
    for _ in range(_DICOM_DEPTH):
        children = [path for path in folder.iterdir() if not path.name.startswith(".")]
        if any(map(is_dicom, children)):
            return folder
        subfolders = [path for path in children if path.is_dir()]
        if len(subfolders) != 1:
            break
        folder = subfolders[0]
    return None


def _open(path: Path, spacing: Spacing) -> StoredScan:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        stored = _open_folder(path, spacing)
    elif suffix := suffix_among(path, _OPENERS):
        stored = _OPENERS[suffix](path)
    elif suffix_among(path, TIFF_SUFFIXES):
        stored = open_tiff_stack(path, spacing)
    elif is_dicom(path):
        stored = open_multi_frame(path)
    else:
        raise InputError(
            f"{path} is not a scan. Expected {', '.join(_OPENERS)}, a TIFF stack, or a folder of "
            "DICOM or slice images."
        )
    _check_grid(path, stored.shape, stored.affine)
    return stored


def _open_folder(path: Path, spacing: Spacing) -> StoredScan:
    folder = slices_folder(path)
    if folder is None:
        raise InputError(f"{path} holds no DICOM series and no numbered slice images.")
    dicoms = [child for child in folder.iterdir() if is_dicom(child)]
    if len(dicoms) == 1:
        return open_multi_frame(dicoms[0])
    return open_series(folder) if dicoms else open_slice_folder(folder, spacing)


def _check_grid(path: Path, shape: tuple[int, ...], affine: np.ndarray) -> None:
    refuse_oversized(path, shape)
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path} has no usable geometry: its affine is {affine[:3].tolist()}.")


def _stack(stored: StoredScan) -> np.ndarray:
    slices = stored.slices()
    first = next(slices)
    array = np.empty(stored.shape[::-1], first.dtype)
    array[0] = first
    for index, plane in enumerate(slices, 1):
        # Each DICOM slice has its own rescaling, and so its own type.
        array = array.astype(np.promote_types(array.dtype, plane.dtype), copy=False)
        array[index] = plane
    return array


@contextmanager
def system_errors_named(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    except MemoryError:
        raise InputError(f"{path} does not fit into this machine's memory.") from None
