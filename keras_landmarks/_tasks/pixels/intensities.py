"""A file's pixels in the units and channels that a model takes. The model does the scaling."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.task import Predictor
from keras_landmarks.io.images import read_image, to_8_bits, white_level, without_alpha

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_plain(path: Path) -> np.ndarray:
    """(H, W, 1 or 3), finite, without alpha. Three equal channels become one."""
    pixels = without_alpha(read_image(path))
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(
            pixels.astype(np.float32, copy=False), copy=False, posinf=0, neginf=0
        )
    is_grey = pixels.shape[-1] == 3 and (pixels[..., 1:] == pixels[..., :1]).all()
    return pixels[..., :1].copy() if is_grey else pixels


def read_for(predictor: Predictor, path: Path) -> np.ndarray:
    """(H, W, C), or (H, W, 1) where a grey image stands for three equal channels."""
    ((shape, dtype),) = predictor.inputs.values()
    if shape[-1] not in (1, 3):
        pixels = read_image(path)
        if pixels.shape[-1] != shape[-1]:
            raise InputError(
                f"{path} has {pixels.shape[-1]} channels, but the model takes {shape[-1]}."
            )
        return to_8_bits(pixels) if dtype == np.uint8 else pixels
    pixels = in_units(read_plain(path), dtype.name, predictor.metadata.get("intensity_range"))
    if pixels.shape[-1] > shape[-1]:
        grey = np.einsum("hwc,c->hw", pixels, LUMA, dtype=np.float32, casting="unsafe")[..., None]
        return grey.round() if dtype.kind in "iu" else grey
    return pixels


def in_units(pixels: np.ndarray, dtype: str, intensity_range: list[float] | None) -> np.ndarray:
    """Raw values stay as they are, unless image and model differ in bit depth."""
    if dtype == "uint8":
        return to_8_bits(pixels)
    if pixels.dtype == np.uint8 and intensity_range is not None:
        return pixels * np.float32(white_level(np.array([intensity_range])) / 255)
    return pixels


def range_of(images: Iterable[np.ndarray]) -> tuple[float, float]:
    """Black and white of deep images, whatever a camera's offset and its few hot pixels."""
    limits = np.array([np.percentile(pixels, [0.01, 99.99]) for pixels in images])
    low, high = float(limits[:, 0].min()), float(limits[:, 1].max())
    high = high if high > low else low + 1
    # The darkest values keep a little distance from the logarithm's steep end.
    return low - (high - low) / 100, high
