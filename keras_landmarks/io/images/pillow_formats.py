"""Reads PNG, JPEG, BMP and WebP files with Pillow."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from keras_landmarks._errors import InputError
from keras_landmarks.io.images.raster import (
    EXIF_ORIENTATIONS,
    UPRIGHT,
    Raster,
    StoredImage,
    refuse_oversized_image,
)
from keras_landmarks.io.limits import DEFLATE_BEST_RATIO
from keras_landmarks.io.problems import truncated
from keras_landmarks.io.video.read import VIDEO_SUFFIXES

_STRIP = 512
# `Image.open` would apply Pillow's global size limit, which is too low for a phone's photographs.
_READERS: dict[bytes, type[ImageFile]] = {
    rb"\x89PNG": PngImageFile,
    rb"\xff\xd8\xff": JpegImageFile,
    rb"BM": BmpImageFile,
    rb"RIFF....WEBP": WebPImageFile,
}
_OTHER_FORMATS = {
    rb"....ftyp(hei[cx]|mif1)": "HEIC",
    rb"....ftypavif": "AVIF",
    rb"GIF8": "GIF",
    rb"II[*+]\0|MM\0[*+]": "TIFF",
}
_VIDEO_START = rb"....(ftyp|moov|mdat)|RIFF....AVI |\x1aE\xdf\xa3|\0\0\x01[\xba\xb3]|FLV|0&\xb2u"

#: The best possible compression: one bit for a pixel before deflating, or for an 8 x 8 JPEG block.
_MOST_PIXELS_A_BYTE = {"PNG": 8 * DEFLATE_BEST_RATIO, "JPEG": 8 * 64, "BMP": 8 * DEFLATE_BEST_RATIO}


@contextmanager
def open_picture(path: Path, palette_indices: bool) -> Iterator[StoredImage]:
    with path.open("rb") as file:
        image = _identified(path, file)
        refuse_oversized_image(path, image.height, image.width)
        most_pixels = path.stat().st_size * _MOST_PIXELS_A_BYTE.get(str(image.format), math.inf)
        if image.height * image.width > most_pixels:
            raise truncated(path)
        if getattr(image, "is_animated", False):
            raise InputError(f"{path} is an animation. Save each frame as a file of its own.")
        # PNG's own `getexif` would decode the whole image to look for EXIF data after the pixels.
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        yield StoredImage(
            image.height,
            image.width,
            EXIF_ORIENTATIONS.get(tag, UPRIGHT),
            lambda: _decode(path, image, palette_indices),
        )


def _identified(path: Path, file: IO[bytes]) -> ImageFile:
    start = file.read(16)
    file.seek(0)
    damaged = InputError(f"{path} is damaged, or is not the image that its name says.")
    for pattern, reader in _READERS.items():
        if re.match(pattern, start, re.DOTALL):
            try:
                return reader(file)
            except SyntaxError as error:  # Pillow raises this for a header that it cannot parse.
                raise damaged from error
    for pattern, name in _OTHER_FORMATS.items():
        if re.match(pattern, start, re.DOTALL):
            advice = "End its name in .tif" if name == "TIFF" else "Save it as PNG, JPEG or TIFF"
            raise InputError(f"{path} is in the {name} format. {advice}.")
    if re.match(_VIDEO_START, start, re.DOTALL) or path.suffix.lower() in VIDEO_SUFFIXES:
        raise InputError(
            f"{path} is a video, which only a pose model reads, by a name such as NAME.mp4. For "
            "others, save its frames in a folder, for example with: ffmpeg -i VIDEO frames/%06d.png"
        )
    raise damaged


def _decode(path: Path, image: ImageFile, palette_indices: bool) -> Raster:
    if image.mode == "P" and palette_indices:
        image.apply_transparency()
        table = np.array(image.getpalette("RGBA"), np.uint8).reshape(-1, 4)
        return Raster(_as_array(image, "P"), False, palette=table[:, :3] * (table[:, 3:] > 0))
    if image.format == "PNG" and ";16" in str(image.tile[0].args):
        # Pillow keeps only the top byte of 16-bit colour.
        samples = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    elif image.mode in ("1", "L", "LA", "RGB", "RGBA"):
        samples = _as_array(image, "L" if image.mode == "1" else image.mode)
    else:
        samples = _as_array(image, "RGBA" if image.has_transparency_data else "RGB")
    count = samples.shape[-1]
    return Raster(samples, count > 2, () if count % 2 else (count - 1,))


def _as_array(image: Image.Image, mode: str) -> np.ndarray:
    """Copies in strips, because `np.array(image)` holds three more copies of the image at once."""
    pixels = np.empty((image.height, image.width, Image.getmodebands(mode)), np.uint8)
    for top in range(0, image.height, _STRIP):
        strip = image.crop((0, top, image.width, min(top + _STRIP, image.height)))
        pixels[top : top + _STRIP] = np.atleast_3d(np.asarray(strip.convert(mode)))
    return pixels
