"""Reads a TIFF file as one image. Its channels may be within one page, or on separate pages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from keras_landmarks._errors import InputError
from keras_landmarks.io.images.raster import (
    EXIF_ORIENTATIONS,
    UPRIGHT,
    ExifOrientation,
    Raster,
    StoredImage,
    refuse_oversized_image,
    stack_error,
)
from keras_landmarks.io.images.tiff_file import open_tiff, refuse_missing_pixels
from keras_landmarks.io.problems import truncated

# tifffile's letters for channel axes, and for axes that the file does not name.
_CHANNEL_AXES, _UNNAMED_AXES = "CSE", "QI"
# By default, tifffile stores (H, W, 2) as H pages of width 2. No real picture is this narrow.
_NARROWEST_PAGE = 16


@contextmanager
def open_tiff_image(path: Path, palette_indices: bool) -> Iterator[StoredImage]:
    with open_tiff(path) as tiff:
        _check_page(path, tiff.pages.first)
        _refuse_missing_pages(path, tiff)
        series = _main_series(path, tiff)
        page = series.keyframe
        _check_page(path, page)
        if series.size == page.size and page.imagedepth == 1:
            yield StoredImage(
                page.imagelength,
                page.imagewidth,
                _orientation(page),
                lambda: _page_raster(page.asarray(), page, palette_indices),
            )
        else:
            yield _channel_pages(path, tiff, series)


def read_page(path: Path, page: tifffile.TiffPage, *, palette_indices: bool = False) -> np.ndarray:
    """Reads one page of a stack as (H, W, C), upright and without alpha."""
    _check_page(path, page)
    return _page_raster(page.asarray(), page, palette_indices).upright(_orientation(page)).channels


def _check_page(path: Path, page: tifffile.TiffPage) -> None:
    refuse_oversized_image(path, page.imagelength, page.imagewidth, page.samplesperpixel)
    refuse_missing_pixels(path, page)
    is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    decodes_to_rgb = page.photometric == PHOTOMETRIC.YCBCR and is_jpeg
    if page.photometric > PHOTOMETRIC.PALETTE and not decodes_to_rgb:
        name = PHOTOMETRIC(page.photometric).name.replace("SEPARATED", "CMYK")
        raise InputError(f"{path} holds {name} colours. Save it as RGB.")
    if page.dtype is None or page.dtype.kind not in "buif":
        raise InputError(f"{path} holds complex or unknown numbers. Save it as integers or floats.")


def _main_series(path: Path, tiff: tifffile.TiffFile) -> tifffile.TiffPageSeries:
    """Returns the file's one image, skipping thumbnails, pyramid levels and transparency masks."""
    pictures = [series for series in tiff.series if not series.keyframe.is_mask] or tiff.series
    first, *others = [series for series in pictures if not series.keyframe.is_reduced] or pictures
    area = first.keyframe.imagelength * first.keyframe.imagewidth
    if any(other.keyframe.imagelength * other.keyframe.imagewidth >= area for other in others):
        raise stack_error(path)
    return first


def _refuse_missing_pages(path: Path, tiff: tifffile.TiffFile) -> None:
    """tifffile silently returns the remaining pages of a truncated file."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    next_page = int.from_bytes(link, "little" if tiff.byteorder == "<" else "big")
    stated = (tiff.imagej_metadata or {}).get("images", 1) * tiff.pages.first.size
    if next_page >= tiff.filehandle.size or stated > sum(series.size for series in tiff.series):
        raise truncated(path)


def _channel_pages(
    path: Path, tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries
) -> StoredImage:
    kept = [(x, n) for x, n in zip(series.axes, series.shape, strict=True) if n > 1 or x in "YX"]
    page, shape, axes = series.keyframe, [n for _, n in kept], "".join(x for x, _ in kept)
    sizes = dict(re.findall(r"\bSize([CZT])=[\"'](\d+)", page.description))
    if len(shape) != 3 or page.imagedepth > 1:
        raise stack_error(path)
    if "<OME" in page.description:
        axes = "CYX" if sizes.get("C") == str(shape[0]) and page.ndim == 2 else "ZYX"
    elif axes == "QYX" and shape[2] <= _NARROWEST_PAGE < min(shape[:2]):
        axes = "YXC"
    other = axes.replace("Y", "").replace("X", "")
    if len(other) != 1 or other not in _CHANNEL_AXES + _UNNAMED_AXES:
        raise stack_error(path)
    order = [axes.index(letter) for letter in ("Y", "X", other)]
    height, width, count = (shape[axis] for axis in order)
    from_pages = other in _UNNAMED_AXES
    refuse_oversized_image(path, height, width, count)
    refuse_missing_pixels(path, page, planes=series.size // page.size)

    def decode() -> Raster:
        if series.dataoffset is None:
            for plane in series.pages:
                if plane is None:
                    raise truncated(path)
                refuse_missing_pixels(path, plane.aspage())
        samples = series.asarray().reshape(shape).transpose(order)
        return Raster(_from_black(samples, page), False, from_pages=from_pages)

    return StoredImage(height, width, _orientation(page), decode, from_pages)


def _page_raster(stored: np.ndarray, page: tifffile.TiffPage, palette_indices: bool) -> Raster:
    samples = np.atleast_3d(np.moveaxis(stored, 0, -1) if page.axes[0] == "S" else stored)
    is_rgb = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    colours = 3 if is_rgb else 1
    # OpenCV writes RGBA without saying what the fourth sample is.
    extras = page.extrasamples or [EXTRASAMPLE.UNASSALPHA] * (is_rgb and samples.shape[-1] == 4)
    alphas = tuple(
        index for index, kind in enumerate(extras, colours) if kind != EXTRASAMPLE.UNSPECIFIED
    )
    if is_rgb and samples.shape[-1] == 4 and not alphas and not np.ptp(samples[..., 3]):
        samples = samples[..., :3]  # The fourth sample only pads a pixel to four bytes.
    if page.photometric == PHOTOMETRIC.PALETTE:
        table = np.asarray(page.colormap).T
        palette = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
        samples = samples.view(np.uint8) if samples.dtype == bool else samples
        if palette_indices:
            return Raster(samples, False, alphas, palette)
        coloured = np.dstack([palette[samples[..., 0]], samples[..., 1:].astype(np.uint8)])
        return Raster(coloured, True, tuple(index + 2 for index in alphas))
    if palette_indices:  # Labels are never inverted, though ImageJ marks its masks as inverted.
        samples = samples * np.uint8(255) if samples.dtype == bool else samples
        return Raster(samples, is_rgb, alphas)
    levels = _from_black(samples, page)
    if page.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype != bool:
        levels[..., list(alphas)] = samples[..., list(alphas)]
    return Raster(levels, is_rgb, alphas)


def _from_black(samples: np.ndarray, page: tifffile.TiffPage) -> np.ndarray:
    """Converts values so that black is lowest, and stretches fewer than 8 bits to 8."""
    white = 2**page.bitspersample - 1 if isinstance(page.bitspersample, int) else 255
    if samples.dtype.kind in "bu" and white < 255:
        samples, white = (samples * np.float32(255 / white)).round().astype(np.uint8), 255
    if page.photometric != PHOTOMETRIC.MINISWHITE:
        return samples
    if samples.dtype.kind == "f":
        return 1 - samples
    return white - samples if samples.dtype.kind == "u" else ~samples


def _orientation(page: tifffile.TiffPage) -> ExifOrientation:
    return EXIF_ORIENTATIONS.get(page.tags.valueof("Orientation", 1), UPRIGHT)
