"""A folder of numbered slice images, or one TIFF of many pages. The user states the spacing.

Columns, rows and slices run along L, P and S from the origin, which is how ITK loads a stack.
"""

import itertools
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose
from keras_landmarks.io._tiff import open_tiff, refuse_missing_pixels
from keras_landmarks.io._types import StoredScan, refuse_oversized
from keras_landmarks.io._voxel_stream import stream_slices, truncated
from keras_landmarks.io.images import find_images, image_size, read_image, without_alpha

Spacing = float | Sequence[float] | None

_FEWEST_SLICES = 3
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)")
_OME_LONG_AXIS = re.compile(r'\bSize[ZCT]="(?!1")')


def numbered_runs(folder: Path) -> list[list[tuple[int, Path]]]:
    """The groups of images whose names differ by their last number alone, each in order."""
    runs = defaultdict(list)
    for path in find_images(folder):
        if match := _LAST_NUMBER.fullmatch(path.name.lower()):
            runs[match[1], match[3]].append((int(match[2]), path))
    return [sorted(run) for run in runs.values() if len(run) >= _FEWEST_SLICES]


def is_tiff_stack(path: Path) -> bool:
    try:
        with _opened_tiff(path) as tiff:
            return _page_count(tiff) >= _FEWEST_SLICES
    except InputError:
        return False


def open_slice_folder(folder: Path, spacing: Spacing) -> StoredScan:
    run, *others = numbered_runs(folder)
    if others:
        raise InputError(
            f"{folder} holds more than one stack, such as {run[0][1].name} and "
            f"{others[0][0][1].name}. Give each its own folder."
        )
    step = min(later - earlier for (earlier, _), (later, _) in itertools.pairwise(run))
    for (earlier, first), (later, second) in itertools.pairwise(run):
        if later - earlier != step or not step:
            raise InputError(
                f"{folder}: a slice is missing or repeated between {first.name} and {second.name}."
            )
    paths = [path for _, path in run]
    if left_out := sorted(set(find_images(folder)) - set(paths)):
        names = ", ".join(path.name for path in left_out[:5])
        warnings.warn(f"{folder}: left out {names}, not named like the slices.", stacklevel=2)
    size = image_size(paths[0])

    def slices() -> Iterator[np.ndarray]:
        for path in paths:
            pixels = without_alpha(read_image(path))
            if pixels.shape[:2] != size:
                raise InputError(f"{path} is {pixels.shape[:2]} pixels, the first slice {size}.")
            is_grey = pixels.shape[-1] == 1 or (pixels == pixels[..., :1]).all()
            yield pixels[..., 0] if is_grey else pixels.mean(axis=-1, dtype=np.float32)

    return StoredScan((*size[::-1], len(paths)), _affine(folder, spacing), slices)


def open_tiff_stack(path: Path, spacing: Spacing) -> StoredScan:
    with _opened_tiff(path) as tiff:
        first, count = tiff.pages.first, _page_count(tiff)
        if count < _FEWEST_SLICES:
            raise InputError(f"{path} is one image. Give the folder that holds all the slices.")
        shape = (first.imagewidth, first.imagelength, count)
        refuse_oversized(path, shape)
        refuse_missing_pixels(path, first, planes=count)
        long_axes = max(tiff.series[0].ndim - 2, len(_OME_LONG_AXIS.findall(first.description)))
        if first.ndim != 2 or long_axes > 1:
            raise InputError(f"{path} has colours, channels or times. Save one grey 3D stack.")
        affine = _affine(path, spacing)
        # Past 4 GB, ImageJ lists the first page alone, and the others follow it.
        if len(tiff.pages) == 1 and first.is_contiguous:
            dtype, start = np.dtype(first.dtype).newbyteorder(tiff.byteorder), first.dataoffsets[0]
            stored = stream_slices(path, shape, dtype, compressed=False, start=start)
            return StoredScan(shape, affine, stored)
        # A whole file ends its chain of pages with a zero.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if len(tiff.pages) < count or tiff.filehandle.read(4) != bytes(4):
            raise truncated(path)

    def slices() -> Iterator[np.ndarray]:
        with _opened_tiff(path) as tiff:
            for number, page in enumerate(tiff.pages, 1):
                if page.shape != first.shape:
                    raise InputError(f"{path}: page {number} is not the size of the first.")
                refuse_missing_pixels(path, page.aspage())
                yield page.asarray()

    return StoredScan(shape, affine, slices)


def _page_count(tiff: tifffile.TiffFile) -> int:
    stated = (tiff.imagej_metadata or {}).get("images", 1)
    # Pages that shrink are a thumbnail or a pyramid.
    if len(tiff.pages) > 1 and tiff.pages[1].shape != tiff.pages.first.shape:
        return 1
    return max(len(tiff.pages), stated)


def _affine(path: Path, spacing: Spacing) -> np.ndarray:
    if spacing is None:
        raise InputError(
            f"{path} is a stack of slice images, which do not state their voxel size. Give it in "
            "millimetres with --spacing (spacing= in Python)."
        )
    steps = np.ravel(spacing).astype(float)
    if len(steps) not in (1, 3) or not all(0 < step < math.inf for step in steps):
        raise InputError(f"{path}: spacing must be one or three positive numbers, not {spacing}.")
    return compose(np.eye(3) * steps)


@contextmanager
def _opened_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    try:
        with open_tiff(path) as tiff:
            yield tiff
    except InputError:
        raise
    except Exception as error:  # Each codec has exceptions of its own for a damaged file.
        raise InputError(f"{path} is truncated or damaged: {error}") from None
