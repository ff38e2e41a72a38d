"""Photographs and micrographs as arrays, upright and in the file's own bit depth.

Pillow keeps only the top byte of 16-bit colour, so TIFF and 16-bit PNG have readers of their own.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, UnidentifiedImageError

from keras_landmarks._errors import InputError
from keras_landmarks.io._tiff import TIFF_SUFFIXES, open_tiff, refuse_missing_pixels
from keras_landmarks.io._voxel_stream import truncated
from keras_landmarks.io.limits import (
    DEFLATE_BEST_RATIO,
    MAX_CHANNELS,
    MAX_IMAGE_PIXELS,
    MAX_IMAGE_SIDE,
)

IMAGE_SUFFIXES = (".png", *TIFF_SUFFIXES, ".jpg", ".jpeg", ".bmp", ".webp")
CAMERA_BITS = (8, 10, 12, 14, 16)

_STRIP = 512
#: A pixel takes a bit before deflating, and a JPEG block of 64 pixels takes a bit.
_MOST_PIXELS_A_BYTE = {"PNG": 8 * DEFLATE_BEST_RATIO, "JPEG": 8 * 64, "BMP": 8 * DEFLATE_BEST_RATIO}
# EXIF orientation -> (whether to swap the axes, then the step along rows, and along columns).
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@dataclass(frozen=True)
class _Stored:
    """An open file: what its header says, and a way to decode it."""

    height: int
    width: int
    orientation: int
    decode: Callable[[], np.ndarray]

    @property
    def turn(self) -> tuple[bool, int, int]:
        return _TURNS.get(self.orientation, (False, 1, 1))


def find_images(folder: Path | str) -> list[Path]:
    """The image files directly inside `folder`, by name. Hidden files are left out."""
    return sorted(path for path in Path(folder).iterdir() if is_image(path))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "." and path.is_file()


def image_size(path: Path | str) -> tuple[int, int]:
    """(height, width) of the upright image, from its header."""
    with _opened(Path(path), palette_indices=False) as stored:
        swap, _, _ = stored.turn
        return (stored.width, stored.height) if swap else (stored.height, stored.width)


def read_image(path: Path | str, *, palette_indices: bool = False) -> np.ndarray:
    """The upright image as (H, W, C) in the file's own dtype.

    C is 1 (grey), 2 (grey, alpha), 3 (RGB) or 4 (RGBA). A palette is looked up, unless
    `palette_indices` asks for the indices, which carry the meaning of a label image.
    """
    with _opened(Path(path), palette_indices) as stored:
        pixels = np.atleast_3d(stored.decode())
    swap, row_step, column_step = stored.turn
    return np.ascontiguousarray(
        (pixels.swapaxes(0, 1) if swap else pixels)[::row_step, ::column_step]
    )


def read_rgb(path: Path | str) -> np.ndarray:
    """Reads an image as `PoseDetector` takes it: upright, RGB and 8-bit.

    The EXIF orientation is applied, alpha is dropped and grey is repeated. A deeper image is
    scaled by the bits that it uses, so 4095 is white from a 12-bit camera.

    Args:
        path: A PNG, JPEG, TIFF, BMP or WebP file.

    Returns:
        (H, W, 3) uint8.
    """
    pixels = to_8_bits(without_alpha(read_image(path)))
    return np.repeat(pixels, 3 // pixels.shape[-1], axis=-1)


def without_alpha(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., : 1 if pixels.shape[-1] < 3 else 3]


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Scales `white_level` to 255. Negative values and NaN become 0."""
    if pixels.dtype == np.uint8:
        return pixels
    scale = np.float32(255 / white_level(pixels))
    narrow = np.empty(pixels.shape, np.uint8)
    for index, row in enumerate(pixels):  # By rows, so that no float copy of a large image exists.
        narrow[index] = np.nan_to_num(row * scale).clip(0, 255).round()
    return narrow


def white_level(pixels: np.ndarray) -> float:
    """The top of the range that an image uses. Most cameras fill only some of a file's 16 bits."""
    peak = float(max(np.max(row, initial=0, where=np.isfinite(row)) for row in pixels))
    if pixels.dtype.kind == "f" and peak <= 1:
        return 1.0
    if pixels.dtype == np.uint16:
        for factor in (256, 257):  # The two ways in which programs widen an 8-bit image.
            if not any((row % factor).any() for row in pixels):
                return 255.0 * factor
    return next((2.0**bits - 1 for bits in CAMERA_BITS if peak < 2**bits), peak)


@contextmanager
def _opened(path: Path, palette_indices: bool) -> Iterator[_Stored]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    opener: Callable[[Path, bool], AbstractContextManager[_Stored]]
    opener = _open_tiff if path.suffix.lower() in TIFF_SUFFIXES else _open_picture
    try:
        with opener(path, palette_indices) as stored:
            yield stored
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is damaged, or is not the image that its name says.") from error
    except Exception as error:  # Each codec has exceptions of its own for a damaged file.
        raise InputError(f"{path} cannot be read as an image: {error}") from error


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path} has more than the limit of {MAX_IMAGE_PIXELS:,} pixels, or of "
        f"{MAX_IMAGE_SIDE:,} a side. Cut it into parts."
    )


def _refuse_oversized(path: Path, height: int, width: int) -> None:
    if height * width > MAX_IMAGE_PIXELS or max(height, width) > MAX_IMAGE_SIDE:
        raise _too_large(path)


@contextmanager
def _open_picture(path: Path, palette_indices: bool) -> Iterator[_Stored]:
    def decode() -> np.ndarray:
        if image.format == "PNG" and ";16" in str(image.tile[0].args):
            return imagecodecs.png_decode(path.read_bytes())
        if image.mode in ("L", "LA", "RGB", "RGBA") or (image.mode == "P" and palette_indices):
            return _as_array(image, image.mode)
        if image.mode == "1":
            return _as_array(image, "L")
        return _as_array(image, "RGBA" if image.has_transparency_data else "RGB")

    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(path, formats=("PNG", "JPEG", "BMP", "WEBP"))
    with image:
        _refuse_oversized(path, image.height, image.width)
        most_pixels = path.stat().st_size * _MOST_PIXELS_A_BYTE.get(str(image.format), math.inf)
        if image.height * image.width > most_pixels:
            raise truncated(path)
        # PNG's own getexif would decode the whole image in search of a late chunk.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        yield _Stored(image.height, image.width, orientation, decode)


def _as_array(image: Image.Image, mode: str) -> np.ndarray:
    """In strips, because np.array(image) holds three more copies of a large image at once."""
    pixels = np.empty((image.height, image.width, Image.getmodebands(mode)), np.uint8)
    for top in range(0, image.height, _STRIP):
        strip = image.crop((0, top, image.width, min(top + _STRIP, image.height)))
        pixels[top : top + _STRIP] = np.atleast_3d(np.asarray(strip.convert(mode)))
    return pixels


@contextmanager
def _open_tiff(path: Path, palette_indices: bool) -> Iterator[_Stored]:
    def decode() -> np.ndarray:
        pixels = page.asarray()
        if page.axes[0] == "S":
            pixels = np.moveaxis(pixels, 0, -1)
        if page.photometric == kinds.PALETTE and not palette_indices:
            return to_8_bits(np.asarray(page.colormap).T)[pixels]
        if page.photometric == kinds.MINISWHITE and pixels.dtype.kind in "bu":
            # A label image keeps its stored values: ImageJ shows masks through this inversion.
            pixels = pixels if palette_indices else ~pixels
        return pixels * np.uint8(255) if pixels.dtype == bool else pixels

    kinds = tifffile.PHOTOMETRIC
    with open_tiff(path) as tiff:
        page = tiff.pages.first
        _refuse_oversized(path, page.imagelength, page.imagewidth)
        refuse_missing_pixels(path, page)
        series = tiff.series[0]
        is_stack = series.size > page.size or page.imagedepth > 1
        if is_stack or (len(tiff.series) > 1 and tiff.series[1].shape == series.shape):
            raise InputError(f"{path} is a stack of images. Save each plane as a file of its own.")
        decodes_to_rgb = (
            page.photometric == kinds.YCBCR and page.compression == tifffile.COMPRESSION.JPEG
        )
        if page.photometric > kinds.PALETTE and not decodes_to_rgb:
            raise InputError(
                f"{path} holds {kinds(page.photometric).name} colours. Save it as RGB."
            )
        if page.samplesperpixel > MAX_CHANNELS:
            raise InputError(f"{path} has {page.samplesperpixel} channels. Save it as grey or RGB.")
        yield _Stored(
            page.imagelength, page.imagewidth, page.tags.valueof("Orientation", 1), decode
        )
