"""Reading and writing scans, whatever their format."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._files import written_whole
from keras_landmarks._geometry.affines import voxel_spacing
from keras_landmarks._geometry.blocks import average_blocks, shrink_factors, shrunk_grid
from keras_landmarks.io.images.tiff_file import TIFF_SUFFIXES
from keras_landmarks.io.limits import MAX_VOXELS_IN_MEMORY
from keras_landmarks.io.scans.dicom import open_multi_frame, open_series
from keras_landmarks.io.scans.dicom_file import is_dicom
from keras_landmarks.io.scans.metaimage import open_metaimage, read_metaimage_header
from keras_landmarks.io.scans.nifti import (
    HEADER_SUFFIXES,
    IMG_SUFFIXES,
    nifti_files,
    open_nifti,
    write_nifti,
)
from keras_landmarks.io.scans.nrrd import open_nrrd, read_nrrd_header
from keras_landmarks.io.scans.placement import Spacing, with_orientation, with_spacing
from keras_landmarks.io.scans.simple_itk import write_with_itk
from keras_landmarks.io.scans.slice_stack import numbered_runs, open_slice_folder
from keras_landmarks.io.scans.tiff_stack import open_tiff_stack
from keras_landmarks.io.scans.voxel_stream import damage_named_first
from keras_landmarks.io.spatial_types import Scan, ScanHeader, StoredScan, refuse_oversized

_OPENERS = {
    ".nii.gz": open_nifti,
    ".nii": open_nifti,
    ".nrrd": open_nrrd,
    ".nhdr": open_nrrd,
    ".mha": open_metaimage,
    ".mhd": open_metaimage,
    **dict.fromkeys([*HEADER_SUFFIXES, *IMG_SUFFIXES], open_nifti),
}
_WRITERS = {
    ".nii.gz": write_nifti,
    ".nii": write_nifti,
    ".nrrd": write_with_itk,
    ".mha": write_with_itk,
}
VOLUME_SUFFIXES = tuple(_OPENERS)
#: How many folders deep to look. DICOM exports nest a series under patient, study and so on.
_DICOM_DEPTH = 6


def read_scan(
    path: str | Path,
    *,
    spacing: Spacing = None,
    orientation: str | None = None,
    shrink_to_mm: float | None = None,
    max_voxels: int | None = None,
) -> Scan:
    """Reads NIfTI, Analyze, NRRD, MetaImage, a DICOM series or a stack of slice images.

    Shrinking averages blocks of whole voxels while reading, so the full scan is never in memory.
    The result is float32, and does not depend on the order or direction of the file's axes.

    Args:
        path: A file, or the folder of a DICOM series or of slice images.
        spacing: For slice images, and other files that state no voxel size: millimetres between
            columns, rows and slices, or one number for all three.
        orientation: For a file that states no orientation, the anatomical direction of each array
            axis, such as "RAS". By default, such a scan is placed as Slicer would place it.
        shrink_to_mm: Shrink each axis as far as possible without exceeding this voxel size.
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
    stored = with_orientation(path, open_scan(path, spacing), orientation)
    return load_scan(path, stored, shrink_to_mm=shrink_to_mm, max_voxels=max_voxels)


def read_scan_header(
    path: str | Path, *, spacing: Spacing = None, orientation: str | None = None
) -> ScanHeader:
    """Returns the shape and affine that `read_scan` would give, without reading the voxels.

    Args:
        path: As for `read_scan`.
        spacing: As for `read_scan`.
        orientation: As for `read_scan`.
    """
    stored = with_orientation(Path(path), open_scan(Path(path), spacing), orientation)
    return ScanHeader(stored.shape, stored.affine)


def open_scan(path: Path, spacing: Spacing) -> StoredScan:
    """Reads a scan's header. Unlike `read_scan`, it does not report a missing orientation."""
    with system_errors_named(path), damage_named_first(path):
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
                f"{path} is not a scan. Expected NIfTI, Analyze, NRRD, MetaImage, a TIFF stack, "
                "or a folder of DICOM or slice images."
            )
        _check_grid(path, stored.shape, stored.affine)
        return with_spacing(path, stored, spacing)


def load_scan(
    path: Path, stored: StoredScan, *, shrink_to_mm: float | None, max_voxels: int | None
) -> Scan:
    """Reads the voxels of an opened scan, and shrinks them as `read_scan` does."""
    factors = shrink_factors(
        stored.shape, voxel_spacing(stored.affine), to_mm=shrink_to_mm, max_voxels=max_voxels
    )
    shape, affine = shrunk_grid(stored.shape, stored.affine, factors)
    if math.prod(shape) > MAX_VOXELS_IN_MEMORY:
        raise InputError(
            f"{path} has {math.prod(shape):,} voxels, and the limit is "
            f"{MAX_VOXELS_IN_MEMORY:,}. Shrink it on reading with max_voxels."
        )
    with system_errors_named(path):
        if max(factors) > 1:
            array = average_blocks(stored.slices(), stored.shape[::-1], factors[::-1])
        else:
            array = _stack(stored)
    return Scan(array.T, affine)


def scan_files(path: Path) -> list[Path]:
    """Lists the files that make up a scan, starting with its header."""
    if path.is_dir():
        # `rglob` does not follow symbolic links, and the folder of slices may be one.
        files = {*path.rglob("[!.]*"), *(slices_folder(path) or path).glob("[!.]*")}
        return sorted(f for f in files if f.is_file() and f.suffix not in (".json", ".html"))
    opener = _OPENERS.get(suffix_among(path, _OPENERS))
    with system_errors_named(path), warnings.catch_warnings(action="ignore"):
        if opener in (open_nrrd, open_metaimage):
            read_header = read_nrrd_header if opener is open_nrrd else read_metaimage_header
            return list(dict.fromkeys([path, read_header(path)[1]]))
        return list(dict.fromkeys(nifti_files(path)))


def write_scan(path: str | Path, scan: Scan) -> None:
    """Writes a scan, replacing the file if there is one.

    Args:
        path: Its extension chooses the format: `.nii`, `.nii.gz`, `.nrrd` or `.mha`.
        scan: An (I, J, K) array of real numbers, and its affine to LPS millimetres.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_scan(f"{folder}/a.nii.gz", Scan(np.ones((4, 5, 6), "int16"), np.eye(4)))
    ...     read_scan(f"{folder}/a.nii.gz").shape
    (4, 5, 6)
    """
    path = Path(path)
    array, affine = np.asarray(scan.array), np.asarray(scan.affine, float)
    if not (suffix := suffix_among(path, _WRITERS)):
        raise InputError(f"{path}: a scan's name must end in one of {', '.join(_WRITERS)}.")
    if array.ndim != 3 or affine.shape != (4, 4) or array.dtype.kind not in "buif":
        raise InputError(
            f"{path}: a scan needs a 3D array of real numbers and a (4, 4) affine. "
            f"Received {array.dtype} {array.shape} and {affine.shape}."
        )
    _check_grid(path, array.shape, affine)
    storable = {"b1": "u1", "f2": "f4"}.get(array.dtype.str[1:], array.dtype.str[1:])
    with written_whole(path) as temporary:
        _WRITERS[suffix](temporary, Scan(array.astype(storable, copy=False), affine))


def suffix_among(path: Path, suffixes: Iterable[str]) -> str:
    """Returns the first of `suffixes` that the name ends with, in any letter case, or else ""."""
    return next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), "")


def slices_folder(folder: Path) -> Path | None:
    """Finds the slices: in `folder` itself or, for DICOM, down a chain of single subfolders."""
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


def _open_folder(path: Path, spacing: Spacing) -> StoredScan:
    folder = slices_folder(path)
    if folder is None:
        raise InputError(f"{path} holds no DICOM series and no numbered slice images.")
    if any(map(is_dicom, folder.iterdir())):
        return open_series(folder)
    return open_slice_folder(folder, spacing)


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
        # Each DICOM slice has its own rescaling, so the dtype can differ between slices.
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
