"""What TIFF images and TIFF stacks share: opening a file without trusting its header."""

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
    """One file alone. Microscopes' metadata would have every plane that it claims listed."""
    return tifffile.TiffFile(path, is_ome=False, is_mmstack=False, is_ndtiff=False)


def refuse_missing_pixels(path: Path, page: tifffile.TiffPage, *, planes: int = 1) -> None:
    """tifffile makes room for all that a header claims, and fills absent strips with zeros."""
    most_bits = 8 * path.stat().st_size * _BEST_RATIOS.get(page.compression, math.inf)
    if (
        planes * page.size * int(np.min(page.bitspersample)) > most_bits
        or min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(page.chunked)
        or page.tilewidth * page.tilelength * page.tiledepth > MAX_IMAGE_PIXELS
    ):
        raise truncated(path)
