"""Opens TIFF images and TIFF stacks without trusting the sizes in their headers."""

import math
from pathlib import Path

import numpy as np
import tifffile

from keras_landmarks.io.limits import DEFLATE_BEST_RATIO, MAX_IMAGE_PIXELS
from keras_landmarks.io.problems import truncated

TIFF_SUFFIXES = (".tif", ".tiff")

_BEST_RATIOS: dict[int, float] = {
    tifffile.COMPRESSION.NONE: 1,
    tifffile.COMPRESSION.PACKBITS: 64,
    tifffile.COMPRESSION.ADOBE_DEFLATE: DEFLATE_BEST_RATIO,
    tifffile.COMPRESSION.DEFLATE: DEFLATE_BEST_RATIO,
    tifffile.COMPRESSION.LZW: 4096,
}


def open_tiff(path: Path) -> tifffile.TiffFile:
    """Ignores microscope metadata, from which tifffile would list every plane that it claims."""
    return tifffile.TiffFile(path, is_ome=False, is_mmstack=False, is_ndtiff=False)


def refuse_missing_pixels(path: Path, page: tifffile.TiffPage, *, planes: int = 1) -> None:
    """tifffile would allocate all that a header claims, and fill missing strips with zeros."""
    most_bits = 8 * path.stat().st_size * _BEST_RATIOS.get(page.compression, math.inf)
    if (
        planes * page.size * int(np.min(page.bitspersample)) > most_bits
        or min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(page.chunked)
        or page.tilewidth * page.tilelength * page.tiledepth > MAX_IMAGE_PIXELS
    ):
        raise truncated(path)
