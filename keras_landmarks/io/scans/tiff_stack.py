"""Reads a multi-page TIFF as a scan, with the calibration that ImageJ or OME states.

In ImageJ's files, a palette or an inversion is only for display, so the stored values are kept.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose
from keras_landmarks.io.images.tiff import read_page
from keras_landmarks.io.images.tiff_file import open_tiff, refuse_missing_pixels
from keras_landmarks.io.problems import truncated, warn
from keras_landmarks.io.scans.placement import GIVE_SPACING, Spacing, given_steps, sizes_text
from keras_landmarks.io.scans.voxel_stream import rescaled, stream_slices
from keras_landmarks.io.spatial_types import MM_PER_UNIT, STACK, StoredScan, refuse_oversized

FEWEST_SLICES = 3

#: ImageJ can overlay at most this many channels.
_MOST_OVERLAID = 7
_NOT_SLICES = {"C": "channels", "T": "time points"}
#: TIFF orientations from this value upwards swap rows and columns.
_FIRST_TRANSPOSED = 5
#: ImageJ's code for a linear calibration function.
_STRAIGHT_LINE = 0


def is_tiff_stack(path: Path, *, doubtful_too: bool = True) -> bool:
    """With `doubtful_too`, pages that are called channels but are probably slices also count."""
    try:
        with opened_tiff(path) as tiff:
            if _page_count(tiff) < FEWEST_SLICES:
                return False
            is_deep = bool(_long_axes(tiff).keys() - _NOT_SLICES.keys())
            return is_deep or (doubtful_too and _has_unnamed_slices(tiff))
    except InputError:
        return False


def open_tiff_stack(path: Path, spacing: Spacing) -> StoredScan:
    with opened_tiff(path) as tiff:
        first, count, from_imagej = tiff.pages.first, _page_count(tiff), tiff.is_imagej
        size = (first.imagewidth, first.imagelength)
        is_transposed = _is_transposed(tiff)
        shape = (*(size[::-1] if is_transposed else size), count)
        refuse_oversized(path, shape)
        refuse_missing_pixels(path, first, planes=count)
        _refuse_other_axes(path, tiff, count)
        affine, scaling = stack_affine(path, tiff, spacing), value_scaling(path, tiff)
        # Above 4 GB, ImageJ lists only the first page, and the pixels of the others follow it.
        if len(tiff.pages) == 1 and first.is_contiguous and first.ndim == 2 and not is_transposed:
            dtype, start = np.dtype(first.dtype).newbyteorder(tiff.byteorder), first.dataoffsets[0]
            stored = stream_slices(path, shape, dtype, compressed=False, start=start)
            return StoredScan(shape, affine, rescaled(stored, *scaling), STACK)
        # In a complete file, the last page's link to the next page is zero.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if len(tiff.pages) < count or tiff.filehandle.read(4) != bytes(4):
            raise truncated(path)

    def slices() -> Iterator[np.ndarray]:
        with opened_tiff(path) as tiff:
            for number, page in enumerate(tiff.pages, 1):
                if page.shape != first.shape:
                    raise InputError(f"{path}: page {number} is not the size of the first.")
                plane = grey(path, read_page(path, page.aspage(), palette_indices=from_imagej))
                if plane.shape != shape[1::-1]:
                    raise InputError(f"{path}: page {number} is not oriented like the first.")
                yield plane

    return StoredScan(shape, affine, rescaled(slices, *scaling), STACK)


def grey(path: Path, pixels: np.ndarray) -> np.ndarray:
    """Converts an (H, W, C) slice to (H, W) grey values."""
    if pixels.shape[-1] == 1 or (pixels == pixels[..., :1]).all():
        return pixels[..., 0]
    if pixels.shape[-1] != 3:
        raise InputError(f"{path} has {pixels.shape[-1]} channels. Save one of them as the scan.")
    return pixels.mean(axis=-1, dtype=np.float32)


def stack_affine(path: Path, tiff: tifffile.TiffFile | None, spacing: Spacing) -> np.ndarray:
    """The user's voxel size wins, because an image's calibration is often a default or stale."""
    stated = np.full(3, np.nan) if tiff is None else _stated_spacing(path, tiff)
    is_stated = np.isfinite(stated) & (stated > 0)
    if spacing is not None:
        steps = given_steps(path, spacing)
        if is_stated.all() and not np.allclose(stated, steps, rtol=0.01, atol=0):
            warn(
                f"{path} states voxels of {sizes_text(stated)} mm. The {sizes_text(steps)} mm of "
                "--spacing are used instead."
            )
        return compose(np.diag(steps))
    if not is_stated.all():
        known = f", only pixels of {sizes_text(stated[:2])} mm" if is_stated[:2].all() else ""
        raise InputError(
            f"{path} is a stack of slice images that states no voxel size{known}. {GIVE_SPACING}"
        )
    return compose(np.diag(stated))


def value_scaling(path: Path, tiff: tifffile.TiffFile) -> tuple[float, float]:
    """Returns ImageJ's slope and intercept. It stores signed values, as in CT, plus 32,768."""
    stated = tiff.imagej_metadata or {}
    if stated.get("cf") == _STRAIGHT_LINE:
        return float(stated.get("c1", 1)), float(stated.get("c0", 0))
    if "cf" in stated and "c0" in stated:
        warn(f"{path} has a calibration curve from ImageJ, which is not applied.")
    return 1.0, 0.0


@contextmanager
def opened_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    try:
        with open_tiff(path) as tiff:
            yield tiff
    except InputError:
        raise
    except Exception as error:  # Each codec has exceptions of its own for a damaged file.
        raise InputError(f"{path} is truncated or damaged: {error}") from None


def _is_transposed(tiff: tifffile.TiffFile) -> bool:
    return bool(tiff.pages.first.tags.valueof("Orientation", 1) >= _FIRST_TRANSPOSED)


def _page_count(tiff: tifffile.TiffFile) -> int:
    stated = (tiff.imagej_metadata or {}).get("images", 1)
    # A second page of another size is a thumbnail or a pyramid level, not a slice.
    if len(tiff.pages) > 1 and tiff.pages[1].shape != tiff.pages.first.shape:
        return 1
    return max(len(tiff.pages), stated)


def _ome_images(tiff: tifffile.TiffFile) -> list[dict[str, str]]:
    """Returns the `Pixels` attributes of each image that an OME file describes."""
    text = tiff.pages.first.description
    if not text.rstrip().endswith("OME>"):
        return []
    return [pixels.attrib for pixels in ElementTree.fromstring(text).iterfind(".//{*}Pixels")]


def _long_axes(tiff: tifffile.TiffFile) -> dict[str, int]:
    """Returns the size of each page axis longer than 1: Z (slices), C (channels) or T (time)."""
    if images := _ome_images(tiff):
        sizes = {axis: int(images[0].get(f"Size{axis}", 1)) for axis in "ZCT"}
    elif stated := tiff.imagej_metadata:
        names = {"Z": "slices", "C": "channels", "T": "frames"}
        sizes = {axis: stated.get(name, 1) for axis, name in names.items()}
    else:
        series = tiff.series[0]
        lengths = zip(series.axes, series.shape, strict=True)
        # Unnamed axes share a letter, so their position is added to tell them apart.
        sizes = {
            axis if axis in _NOT_SLICES else f"{axis}{place}": size
            for place, (axis, size) in enumerate(lengths)
            if axis not in "YXS"
        }
    return {axis: size for axis, size in sizes.items() if size > 1} or {"Z": _page_count(tiff)}


def _has_unnamed_slices(tiff: tifffile.TiffFile) -> bool:
    """Unless told the axes, tifffile labels the slices of an ImageJ file as grey channels."""
    stated = tiff.imagej_metadata or {}
    is_plain = stated.get("mode") == "grayscale" and "Labels" not in stated
    return is_plain and list(_long_axes(tiff)) == ["C"] and stated["channels"] > _MOST_OVERLAID


def _refuse_other_axes(path: Path, tiff: tifffile.TiffFile, count: int) -> None:
    axes = _long_axes(tiff)
    others = " and ".join(f"{axes[a]} {name}" for a, name in _NOT_SLICES.items() if a in axes)
    if _has_unnamed_slices(tiff):
        warn(f"{path} calls its pages {others}. They are taken as slices.")
    elif others:
        raise InputError(
            f"{path} holds {others}, which are not slices. Save one grey 3D stack. If they are "
            "slices, say so under Image > Properties in ImageJ."
        )
    if count < FEWEST_SLICES:
        raise InputError(f"{path} is one image. Give the folder that holds all the slices.")
    ome = _ome_images(tiff)
    if len(axes) > 1 or len(ome) > 1:
        raise InputError(f"{path} holds several stacks. Save each as a file of its own.")
    if ome and axes["Z"] != count:
        raise InputError(
            f"{path} is truncated, or a part of a stack: it holds {count} of {axes['Z']} slices."
        )


def _stated_spacing(path: Path, tiff: tifffile.TiffFile) -> np.ndarray:
    """Returns the voxel size in mm, or NaN. A print resolution, such as dpi, does not count."""
    if images := _ome_images(tiff):
        sizes = [float(images[0].get(f"PhysicalSize{axis}", "nan")) for axis in "XYZ"]
        units = [images[0].get(f"PhysicalSize{axis}Unit", "um") for axis in "XYZ"]
    else:
        stated = tiff.imagej_metadata or {}
        pairs = [tiff.pages.first.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY"]
        sizes = [length / pixels if pixels else np.nan for pixels, length in pairs]
        # ImageJ omits a slice spacing of 1, which is also its value when none was ever set.
        sizes.append(float(stated.get("spacing", 1 if sizes == [1, 1] else "nan")))
        units = [str(stated.get(f"{axis}unit", stated.get("unit"))) for axis in "xyz"]
        # ImageJ writes the micro sign as a Java escape.
        units = [unit.lower().replace("\\u00b5", "u").replace("\\u03bc", "u") for unit in units]
        if any(stated.get(f"{axis}origin") for axis in "xyz"):
            warn(
                f"{path} has an origin set in ImageJ, which is ignored, as in Slicer. Points are "
                "measured from the first voxel."
            )
    steps = np.abs(sizes) * [MM_PER_UNIT.get(unit.lower(), np.nan) for unit in units]
    return steps[[1, 0, 2]] if _is_transposed(tiff) else steps
