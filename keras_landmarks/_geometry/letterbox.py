"""Places an image on a network's canvas, and maps points between the two.

Points are (x, y) from the image's top-left corner, so resizing only multiplies them, and no
half-pixel correction is needed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, resizing


class Placement(NamedTuple):
    """Whole pixels, each as (height, width): tensors if the image's size is one, or else arrays."""

    image: Tensor
    resized: Tensor
    before: Tensor
    canvas: Tensor

    @property
    def scale(self) -> Tensor:
        """(x, y). The two differ a little, because the resized image has whole pixels."""
        return _as_xy(self.resized) / _as_xy(self.image)

    @property
    def offset(self) -> Tensor:
        return _as_xy(self.before)

    @property
    def extent(self) -> Tensor:
        """The image's bottom-right corner."""
        return _as_xy(self.image)


def height_and_width(size: int | Sequence[int], name: str) -> tuple[int, int]:
    """Parses a canvas size, which is a pair or one integer for a square."""
    sides = np.ravel(size)
    if len(sides) not in (1, 2) or sides.dtype.kind != "i" or sides.min() < 1:
        raise ValueError(f"{name} is one or two positive integers. Received: {size}")
    return int(sides[0]), int(sides[-1])


def place(image_size: Tensor, size: tuple[int, int], multiple: int | None = None) -> Placement:
    """Centres the largest undistorted copy of an image that fits in `size`.

    `image_size` is (..., 2). With `multiple`, the canvas is only as large as that copy, rounded
    up to a multiple.
    """
    math = _library_for(image_size)
    image = math.array(image_size, "int32")
    sides = math.array(image, "float32")
    factor = math.min(math.array(size, "float32") / sides, axis=-1, keepdims=True)
    resized = math.maximum(math.array(math.round(sides * factor), "int32"), 1)
    if multiple:
        canvas = (resized + multiple - 1) // multiple * multiple
    else:
        canvas = math.array(size, "int32")
    return Placement(image, resized, (canvas - resized) // 2, canvas)


def draw_on_canvas(images: Tensor, placement: Placement, fill: float) -> Tensor:
    """(B, H, W, C) -> float32 (B, *canvas, C), resized bilinearly."""
    after = placement.canvas - placement.resized - placement.before
    margins = _library_for(after).stack([placement.before, after], 1)
    return resizing.resize_and_pad(images, placement.resized, margins, float(fill))


def to_canvas(points: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    return points * scale + offset


def to_image(points: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    return (points - offset) / scale


def _as_xy(size: Tensor) -> Tensor:
    if ops.is_tensor(size):
        return ops.flip(ops.cast(size, "float32"), -1)
    return size[..., ::-1].astype("float32")


def _library_for(size: Any) -> Any:
    """Known sizes are worked out in NumPy, because a compiler needs the results as constants."""
    return ops if ops.is_tensor(size) else np
