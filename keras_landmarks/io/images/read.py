"""Reads photographs and micrographs as upright arrays, in the file's own bit depth."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.images.brightness import to_8_bits
from keras_landmarks.io.images.pillow_formats import open_picture
from keras_landmarks.io.images.raster import ExifOrientation, Raster, StoredImage, stack_error
from keras_landmarks.io.images.tiff import open_tiff_image
from keras_landmarks.io.images.tiff_file import TIFF_SUFFIXES
from keras_landmarks.io.problems import warn

IMAGE_SUFFIXES = (".png", *TIFF_SUFFIXES, ".jpg", ".jpeg", ".bmp", ".webp")

# Alpha that hides less than this share of an image is only the soft edge of a cut-out.
_NOTABLE_SHARE = 0.05


def find_images(folder: Path | str) -> list[Path]:
    """Lists the image files directly inside `folder`, sorted by name, except hidden ones."""
    return sorted(path for path in Path(folder).iterdir() if is_image(path))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "." and path.is_file()


def image_size(path: Path | str) -> tuple[int, int]:
    """Returns the (height, width) of the upright image, reading only its header."""
    with _opened(Path(path), palette_indices=False) as stored:
        swap, _, _ = stored.orientation
        return (stored.width, stored.height) if swap else (stored.height, stored.width)


def exif_orientation(path: Path) -> ExifOrientation:
    with _opened(path, palette_indices=False) as stored:
        return stored.orientation


def read_raster(path: Path | str, *, palette_indices: bool = False, pages: bool = False) -> Raster:
    """Reads an image, upright and in the file's own dtype.

    Palette indices become colours, unless `palette_indices` keeps them, as a label image needs.
    With `pages`, a TIFF's pages are read as channels unless the file says that they are not.
    """
    with _opened(Path(path), palette_indices) as stored:
        if stored.from_pages and not pages:
            raise stack_error(Path(path))
        raster, orientation = stored.decode(), stored.orientation
    del stored  # Frees the decoder's copy of the pixels.
    return raster.upright(orientation)


def read_image(path: Path | str, *, palette_indices: bool = False) -> np.ndarray:
    """Reads the upright image as (H, W, S), with all of its channels, including alpha."""
    return read_raster(path, palette_indices=palette_indices).samples


def read_rgb(path: Path | str) -> np.ndarray:
    """Reads an image as `PoseDetector` takes it: upright, RGB and 8-bit.

    The EXIF orientation is applied, alpha is dropped and grey is repeated. A TIFF's stain channels
    cycle through red, green and blue. An image of more than 8 bits is scaled by the bits that it
    uses, ignoring hot pixels and padding, so 4095 is white for a 12-bit camera.

    Args:
        path: A PNG, JPEG, TIFF, BMP or WebP file.

    Returns:
        (H, W, 3) uint8.
    """
    raster = read_raster(path)
    if hidden := hidden_by_alpha(raster):
        warn(f"{path} {hidden}")
    channels = raster.channels
    if (count := channels.shape[-1]) > 3:
        done = "only those are used" if raster.is_rgb else "they are merged into those in turn"
        warn(f"{path} has {count} channels. The model takes red, green and blue, so {done}.")
    return np.ascontiguousarray(as_rgb(to_8_bits(channels[..., :3] if raster.is_rgb else channels)))


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Repeats a grey channel, or cycles through red, green and blue for other channel counts."""
    count = pixels.shape[-1]
    if count in (1, 3):
        return pixels if count == 3 else np.repeat(pixels, 3, axis=-1)
    return np.dstack([pixels[..., first::3].max(axis=-1, initial=0) for first in range(3)])


def hidden_by_alpha(raster: Raster) -> str:
    """Returns a warning to follow the file's name if dropping alpha changes the picture, or ""."""
    if not raster.alphas:
        return ""
    step = max(max(raster.samples.shape[:2]) // 256, 1)
    alpha = raster.samples[::step, ::step, raster.alphas[0]]
    opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    under = raster.channels[::step, ::step][alpha < opaque / 2]
    if not np.ptp(alpha) or not len(under):
        return ""
    if (under != np.median(under, axis=0)).any(axis=-1).sum() < _NOTABLE_SHARE * alpha.size:
        return ""
    return (
        "has an alpha channel that hides part of the picture. The model sees all of the picture, "
        "and not the alpha. If that channel is a stain, save the file with channels, not as RGBA."
    )


@contextmanager
def _opened(path: Path, palette_indices: bool) -> Iterator[StoredImage]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    opener = open_tiff_image if path.suffix.lower() in TIFF_SUFFIXES else open_picture
    try:
        with opener(path, palette_indices) as stored:
            yield stored
    except InputError:
        raise
    except Exception as error:  # Each codec has exceptions of its own for a damaged file.
        raise InputError(f"{path} cannot be read as an image: {error}") from error
