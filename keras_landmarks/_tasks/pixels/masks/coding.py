"""Reads a mask, and converts its values to classes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pixels.folders import Pair
from keras_landmarks._tasks.pixels.metadata import PixelMetadata
from keras_landmarks._tasks.pixels.recipe import MaskKind
from keras_landmarks.io.images.raster import UPRIGHT, Raster
from keras_landmarks.io.images.read import exif_orientation, image_size, read_raster

MAX_CLASSES = 256
#: The class of a pixel that the loss and the scores ignore.
UNLABELLED = -1
GREY = 0x010101


@dataclass(frozen=True)
class Mask:
    path: Path
    #: (H, W) whole numbers. A colour is the number 0xRRGGBB.
    values: np.ndarray
    is_colour: bool = False
    #: The colour of each value, if the file has a palette.
    palette: np.ndarray | None = None
    #: A warning to print after the file's name, if the mask's meaning is uncertain.
    doubt: str = ""

    def colours_of(self, values: np.ndarray) -> np.ndarray:
        if self.palette is not None:
            return self.palette.take(values, mode="clip")
        is_grey = not self.is_colour and self.values.dtype == np.uint8
        return values * np.uint32(GREY) if is_grey else values


@dataclass(frozen=True)
class Coding:
    """What the values in a data set's masks mean."""

    kind: MaskKind
    #: The mask value of each class, background first. If None, all but `background` is class 1.
    values: list[int] | None = None
    #: The value that is in no class.
    unlabelled: int | None = None
    #: Whether every mask is read as colours, even one that is stored as grey or with a palette.
    colours: bool = False
    background: int = 0

    @classmethod
    def of_model(cls, metadata: PixelMetadata) -> "Coding":
        return cls(
            metadata.get("masks") or "classes",
            metadata.get("class_values"),
            metadata.get("unlabelled"),
            metadata.get("mask_colours", False),
            metadata.get("background", 0),
        )

    @property
    def metadata(self) -> PixelMetadata:
        return {
            "masks": self.kind,
            "class_values": self.values,
            "unlabelled": self.unlabelled,
            "mask_colours": self.colours,
            "background": self.background,
        }

    @property
    def num_classes(self) -> int:
        return 2 if self.values is None else len(self.values)

    def name(self, value: int) -> str:
        return f"0x{value:06X}" if self.colours else str(value)

    def classes(self, mask: Mask) -> np.ndarray:
        """(H, W) int16 class indices, or UNLABELLED."""
        values = mask.colours_of(mask.values) if self.colours else mask.values
        if self.values is None:
            classes = (values != self.background).astype(np.int16)
        else:
            classes = np.full(values.shape, UNLABELLED, np.int16)
            for value in np.unique(values).tolist():
                if value in self.values:
                    classes[values == value] = self.values.index(value)
                elif value != self.unlabelled:
                    raise InputError(
                        f"{mask.path} holds the value {self.name(value)}, but the model's classes "
                        f"are {', '.join(map(self.name, self.values))}. If it marks what is in no "
                        f"class, pass --unlabelled {self.name(value)}. If the values number single "
                        "objects, pass --masks instances."
                    )
        if self.unlabelled is not None:
            classes[values == self.unlabelled] = UNLABELLED
        return classes

    def instances(self, mask: Mask) -> np.ndarray:
        """(H, W) int32: 0, a number from 1 for each region of one value, or UNLABELLED."""
        classes, regions = self.classes(mask), regions_of(mask.values)
        is_object = np.zeros(int(regions.max()) + 1, bool)
        is_object[regions[classes > 0]] = True
        numbers = np.cumsum(is_object, dtype=np.int32) * is_object
        return np.where(classes > 0, numbers[regions], classes)


def regions_of(values: np.ndarray) -> np.ndarray:
    """Labels the connected components of equal value."""
    import SimpleITK as sitk  # Slow to import, and every command imports the tasks.

    image = sitk.GetImageFromArray(values)
    return sitk.GetArrayFromImage(sitk.ScalarConnectedComponent(image, 0.0, True))


def read_mask(pair: Pair) -> Mask:
    path = pair.mask
    if path.suffix.lower() in (".jpg", ".jpeg"):
        raise InputError(
            f"{path} is a JPEG, which blurs a mask's values. Export it as PNG or TIFF."
        )
    _require_one_size(pair)
    raster = read_raster(path, palette_indices=True, pages=True)
    channels = raster.channels
    if channels.dtype.kind == "f":
        if not np.isfinite(channels).all() or (channels % 1).any():
            raise InputError(
                f"{path} holds values that are not whole numbers, such as probabilities or "
                "distances. Save a mask with one whole number for each class."
            )
        channels = channels.astype(np.int32)
    is_colour = not (channels[..., 1:] == channels[..., :1]).all()
    if is_colour and not (raster.is_rgb and channels.shape[-1] == 3):
        raise InputError(
            f"{path} has {channels.shape[-1]} planes, perhaps one for each class or object. "
            "Save a mask of one plane, with one value for each."
        )
    values = _numbered(channels) if is_colour else channels[..., 0]
    values, doubt = _painted(values, raster) if raster.alphas else (values, "")
    palette = None if raster.palette is None else _numbered(raster.palette)
    return Mask(path, values, is_colour, palette, doubt)


def _require_one_size(pair: Pair) -> None:
    (height, width), (rows, columns) = image_size(pair.image), image_size(pair.mask)
    if (rows, columns) == (height, width):
        return
    is_rotated = (columns, rows) == (height, width) and exif_orientation(pair.image) != UPRIGHT
    cause = (
        " The image's EXIF orientation turns it, and the mask fits its stored pixels. Turn the "
        "mask, or remove the orientation."
    )
    raise InputError(
        f"{pair.mask} has the size {columns} x {rows}, but its image {pair.image} "
        f"has {width} x {height}.{cause * is_rotated}"
    )


def _numbered(colours: np.ndarray) -> np.ndarray:
    """Packs (..., 3) colours as 0xRRGGBB. Deeper colours keep only their top 8 bits."""
    if colours.max() > 255:
        colours = colours >> 8
    return colours.astype(np.uint8, copy=False) @ np.array([1 << 16, 1 << 8, 1], np.uint32)


def _painted(values: np.ndarray, raster: Raster) -> tuple[np.ndarray, str]:
    """Zeroes the transparent pixels, whose colour means nothing. Also returns any warning."""
    alpha = raster.samples[..., raster.alphas[0]]
    # The more opaque half of a brush's soft edge belongs to the object.
    painted = alpha > alpha.max() / 2
    values = values * painted
    if painted.all() or np.count_nonzero(values) == np.count_nonzero(painted):
        return values, ""
    if not values.any() and painted.mean() < 0.5:
        return painted * np.uint8(255), ""
    return values, (
        "has both transparent and black pixels, and both count as 0. If black is a class of its "
        "own, paint it in another colour."
    )
