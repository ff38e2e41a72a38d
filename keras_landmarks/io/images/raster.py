"""The types that the reader of each image format returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.limits import (
    MAX_CHANNELS,
    MAX_IMAGE_PIXELS,
    MAX_IMAGE_SIDE,
    MAX_IMAGE_VALUES,
)

#: How to make an image upright: whether to swap its axes, then the row and column steps (1 or -1).
ExifOrientation = tuple[bool, int, int]

UPRIGHT: ExifOrientation = (False, 1, 1)
#: Keyed by the value of the EXIF or TIFF orientation tag.
EXIF_ORIENTATIONS: dict[int, ExifOrientation] = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@dataclass(frozen=True)
class Raster:
    """An image's pixel values, and what its file says that their channels mean."""

    #: (H, W, S), where S counts all channels, including alpha.
    samples: np.ndarray
    #: Whether the first three channels are RGB. Otherwise they are grey, or microscopy stains.
    is_rgb: bool
    #: The indices of the alpha channels.
    alphas: tuple[int, ...] = ()
    #: (N, 3) colours, if the samples are palette indices. A transparent colour is black.
    palette: np.ndarray | None = None
    #: Whether the channels are TIFF pages that the file does not declare to be channels.
    from_pages: bool = False

    @property
    def channels(self) -> np.ndarray:
        """(H, W, C): the samples without alpha."""
        count = self.samples.shape[-1] - len(self.alphas)
        if min(self.alphas, default=count) == count:
            return self.samples[..., :count]
        return np.delete(self.samples, self.alphas, axis=-1)

    def upright(self, orientation: ExifOrientation) -> "Raster":
        return replace(self, samples=np.ascontiguousarray(turned(self.samples, orientation)))


@dataclass(frozen=True)
class StoredImage:
    """An open image file: the facts from its header, and a function that decodes its pixels."""

    height: int
    width: int
    orientation: ExifOrientation
    decode: Callable[[], Raster]
    from_pages: bool = False


def turned(pixels: np.ndarray, orientation: ExifOrientation) -> np.ndarray:
    swap, row_step, column_step = orientation
    return (pixels.swapaxes(0, 1) if swap else pixels)[::row_step, ::column_step]


def refuse_oversized_image(path: Path, height: int, width: int, channels: int = 1) -> None:
    if height * width > MAX_IMAGE_PIXELS or max(height, width) > MAX_IMAGE_SIDE:
        raise InputError(
            f"{path} has more than the limit of {MAX_IMAGE_PIXELS:,} pixels, or of "
            f"{MAX_IMAGE_SIDE:,} a side. Cut it into parts."
        )
    if channels > MAX_CHANNELS or height * width * channels > MAX_IMAGE_VALUES:
        raise InputError(
            f"{path} has {channels:,} channels of {width} x {height} pixels. The limit is "
            f"{MAX_CHANNELS} channels, and {MAX_IMAGE_VALUES:,} values in all."
        )


def stack_error(path: Path) -> InputError:
    return InputError(
        f"{path} is a stack of images. Save each plane as a file of its own. If the planes are "
        "channels, have the file say so: in ImageJ, under Image > Properties."
    )
