"""Reads the frame positions and the pixels of one DICOM file.

pydicom reads the header, and SimpleITK, which has every codec, decodes the pixels. SimpleITK only
gets files known to be complete: it pads missing pixels, and a cut header can abort the process.
"""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose
from keras_landmarks.io.limits import MAX_VOXELS_IN_MEMORY
from keras_landmarks.io.problems import truncated
from keras_landmarks.io.scans.simple_itk import name_for_itk
from keras_landmarks.io.scans.voxel_stream import first_bytes
from keras_landmarks.io.spatial_types import refuse_oversized

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")

#: The SOP classes of DICOMDIR, presentation states, raw data, segmentations, reports, documents and
#: radiotherapy plans.
_NOT_A_SCAN = re.compile(
    rb"1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.1\.1\.(11|66|88|104|481\.[2-9]))(?!\d)"
)
_DEFLATED = b"1.2.840.10008.1.2.1.99"
_SOP_CLASS_TAG = 0x00080016
_UNDEFINED_LENGTH = 0xFFFFFFFF
_END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"
#: The best compression ratio for each transfer syntax: RLE, Huffman JPEG, and the rest. JPEG-LS and
#: JPEG 2000 have no bound, so their limit is set above the ratio of a blank slice.
_MOST_PIXELS_A_BYTE = {r".*\.2\.5": 64, r".*\.4\.(5\d|70)": 512, ".*": 50_000}


class Frame(NamedTuple):
    #: What messages call this frame.
    name: str
    path: Path
    number: int
    series: str
    size: tuple[int, ...]
    position: np.ndarray
    #: (2, 3): millimetres from one column to the next, and from one row to the next.
    steps: np.ndarray
    #: Slope and intercept.
    rescale: tuple[float, float]


class DicomFile(NamedTuple):
    #: Columns, rows and frames. All are 0 in a file that is not an image.
    shape: tuple[int, ...]
    #: Empty unless every frame states its position.
    frames: list[Frame]
    #: Whether the pixels are uncompressed and MONOCHROME2, so that they need no decoder.
    is_plain: bool
    series: str = ""
    #: Whether the file has a modality LUT, which none of the decoders applies.
    has_value_table: bool = False


def is_dicom(path: Path) -> bool:
    """Whether a file looks like a DICOM image. Scanners often leave the suffix out."""
    if path.name.startswith(".") or not path.is_file():
        return False
    start = first_bytes(path)
    marked = start[128:132] == b"DICM" or path.suffix.lower() in DICOM_SUFFIXES
    return marked and not _NOT_A_SCAN.search(start)


def read_header(path: Path) -> DicomFile:
    import pydicom  # Slow to import, and needed for DICOM alone.

    if _DEFLATED in first_bytes(path):
        raise InputError(f"{path} is deflated as a whole. Export it again, without that option.")
    with _faults_named(path), warnings.catch_warnings(action="ignore"):
        header = pydicom.dcmread(path, defer_size=1024, force=True)
        pixels: Any = header.get_item("PixelData", keep_deferred=True)
        if pixels is None:
            # A SOP class UID that is cut short would pass for another, so require a later tag.
            kind = header.get("SOPClassUID") if max(header.keys()) > _SOP_CLASS_TAG else None
            if "FloatPixelData" in header or "DoubleFloatPixelData" in header:
                raise InputError(f"{path} is a parametric map. Convert it to NIfTI or NRRD.")
            if kind and "Image Storage" not in kind.name:
                return DicomFile((0, 0, 0), [], is_plain=False)
            raise truncated(path)
        shape = (header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1))
        refuse_oversized(path, shape)
        _refuse_special_layouts(path, header)
        _refuse_missing_pixels(path, header, pixels, math.prod(shape))
        own_tags = header.get("PerFrameFunctionalGroupsSequence") or [{}]
        frames = [_frame(path, shape, header, own, number) for number, own in enumerate(own_tags)]
        placed = [frame for frame in frames if frame]
        is_grey = header.get("PhotometricInterpretation") == "MONOCHROME2"
        return DicomFile(
            shape,
            placed if len(placed) == shape[2] else [],
            is_plain=is_grey and pixels.length != _UNDEFINED_LENGTH,
            series=str(header.get("SeriesInstanceUID")),
            has_value_table=bool(header.get("ModalityLUTSequence")),
        )


def stream_frames(path: Path, frames: Sequence[Frame]) -> Iterator[np.ndarray]:
    """Yields the frames of an uncompressed file one at a time, each with its own rescaling."""
    from pydicom.pixels import iter_pixels

    with _faults_named(path):
        planes = iter_pixels(path, indices=[frame.number for frame in frames])
        for plane, (slope, intercept) in zip(planes, (f.rescale for f in frames), strict=True):
            is_scaled = (slope, intercept) != (1, 0)
            yield plane.astype(np.float32) * slope + intercept if is_scaled else plane


def decode(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Decodes a whole file to (frames, rows, columns), with one rescaling for all frames."""
    import SimpleITK as sitk

    if math.prod(shape) > MAX_VOXELS_IN_MEMORY:
        raise InputError(
            f"{path} must be decoded whole, and the limit for that is {MAX_VOXELS_IN_MEMORY:,} "
            "voxels. Export it with one slice a file."
        )
    with _faults_named(path), name_for_itk(path) as name:
        pixels = sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO="GDCMImageIO"))
    if pixels.ndim != 3:
        raise InputError(f"{path} holds colour pixels. A scan has one grey value a voxel.")
    if pixels.shape != shape[::-1]:
        raise InputError(f"{path} is damaged: its pixels are not of the size that it states.")
    return pixels


def assumed_affine(path: Path) -> np.ndarray:
    """Returns the affine that ITK assumes for a multi-frame file without frame positions."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    with _faults_named(path), name_for_itk(path) as name:
        reader.SetFileName(name)
        reader.ReadImageInformation()
    matrix = np.reshape(reader.GetDirection(), (3, 3)) * reader.GetSpacing()
    return compose(matrix, reader.GetOrigin())


def _frame(path: Path, shape: tuple[int, ...], header: Any, own: Any, number: int) -> Frame | None:
    shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]

    def tag(group: str, name: str, default: Any = None) -> Any:
        """Looks in this frame's functional group, then the shared one, then the header."""
        holders = [*(own.get(group) or []), *(shared.get(group) or []), header]
        return next((item.get(name) for item in holders if item.get(name) is not None), default)

    position = tag("PlanePositionSequence", "ImagePositionPatient")
    directions = tag("PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = tag("PixelMeasuresSequence", "PixelSpacing", header.get("ImagerPixelSpacing"))
    if not (position and directions and spacing and any(directions[:3]) and any(directions[3:])):
        return None
    axes = np.array(directions, float).reshape(2, 3)
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    return Frame(
        name=path.name if shape[2] == 1 else f"frame {number + 1}",
        path=path,
        number=number,
        series=str(header.get("SeriesInstanceUID")),
        size=shape[:2],
        position=np.array(position, float).reshape(3),
        # PixelSpacing gives the distance between rows first.
        steps=axes / lengths * np.array(spacing, float).reshape(2, 1)[::-1],
        rescale=(
            float(tag("PixelValueTransformationSequence", "RescaleSlope", 1)) or 1.0,
            float(tag("PixelValueTransformationSequence", "RescaleIntercept", 0)),
        ),
    )


def _refuse_special_layouts(path: Path, header: Any) -> None:
    if "MOSAIC" in header.get("ImageType", ""):
        raise InputError(
            f"{path} is a Siemens mosaic: the slices of one volume, tiled into one picture. "
            "Convert the series with dcm2niix, and give one 3D volume."
        )
    if header.get("ConcatenationUID") and header.get("InConcatenationTotalNumber") != 1:
        raise InputError(
            f"{path} is one of several multi-frame files that make up a scan (a concatenation). "
            "Convert them to one NIfTI or NRRD file."
        )


def _refuse_missing_pixels(path: Path, header: Any, pixels: Any, count: int) -> None:
    size = path.stat().st_size
    if pixels.length != _UNDEFINED_LENGTH:
        is_long_enough = count * header.BitsAllocated <= 8 * pixels.length
        is_whole = is_long_enough and pixels.value_tell + pixels.length <= size
    else:
        with path.open("rb") as file:
            file.seek(max(size - len(_END_OF_FRAGMENTS) + 1, 0))
            # pydicom accepts a file that ends halfway through its closing tag.
            ends_in_tag = _END_OF_FRAGMENTS[:4] in file.read()
        syntax = header.file_meta.TransferSyntaxUID
        ratio = next(n for kind, n in _MOST_PIXELS_A_BYTE.items() if re.fullmatch(kind, syntax))
        is_whole = count <= size * ratio and not ends_in_tag
    if not is_whole:
        raise truncated(path)


@contextmanager
def _faults_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged header can raise any exception in either library.
        raise InputError(
            f"{path} is truncated or damaged, or is a kind of DICOM that cannot be read."
        ) from error
