"""Converts an image file's pixels to the value range and channels that a model takes."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._input_range import HOW_TO_STATE, INPUT_RANGE, states_units
from keras_landmarks._runtimes.predictor import Predictor
from keras_landmarks.io.images.brightness import (
    black_and_white,
    full_scale,
    measured_range,
    to_8_bits,
    to_input_range,
)
from keras_landmarks.io.images.read import as_rgb, hidden_by_alpha, read_raster

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# A model whose white level is at least this was trained on raw camera counts.
COUNTS = 100
# The value ranges of two camera bit depths differ by at least this factor.
OTHER_UNITS = 4


def read_plain(path: Path) -> np.ndarray:
    """Reads an image for training, as (H, W, C) in the file's own units."""
    return _plain(read_raster(path, pages=True).channels)


def read_for(
    predictor: Predictor,
    path: Path,
    *,
    name: str | None = None,
    input_range: Sequence[float] | None = None,
    channels: Sequence[int] | None = None,
) -> np.ndarray:
    """Reads an image as (H, W, C). A grey image stays (H, W, 1), for the caller to broadcast.

    `name` is the image input of a model that has several. The other options are the user's flags.
    """
    shape, dtype = predictor.inputs[name or next(iter(predictor.inputs))]
    units = _units_of(predictor.metadata, dtype, input_range)
    pixels = _plain(_in_channels(path, shape[-1], bool(units.get("stains")), channels))
    pixels = in_units(pixels, dtype.name, units)
    if dtype.kind == "f" and "intensity_range" in units:
        _warn_of_other_units(path, pixels, units["intensity_range"])
    if shape[-1] == 1 and pixels.shape[-1] == 3:
        grey = np.einsum("hwc,c->hw", pixels, LUMA, dtype=np.float32, casting="unsafe")[..., None]
        return grey.round() if dtype.kind in "iu" else grey
    return pixels


def _units_of(
    metadata: Mapping[str, Any], dtype: np.dtype, input_range: Sequence[float] | None
) -> Mapping[str, Any]:
    """Adds the user's range to the model's metadata. Refuses a float model that has no range."""
    if input_range is None:
        if dtype.kind == "f" and not states_units(metadata):
            raise InputError(
                f"The model takes floats, and does not say which range it expects. {HOW_TO_STATE}"
            )
        return metadata
    if dtype.kind != "f" or "intensity_range" in metadata:
        raise InputError("This model scales an image's values itself. Leave out --input-range.")
    return {**metadata, INPUT_RANGE: list(input_range)}


def range_for(metadata: Mapping[str, Any], stored: np.dtype) -> Sequence[float] | None:
    """Returns the values that a float model expects for black and white in an integer image.

    None means that the model takes the values as they are stored.
    """
    if trained_on := metadata.get("intensity_range"):
        white = full_scale(trained_on[1])
        return (0, white) if stored == np.uint8 or white < COUNTS else None
    return metadata.get(INPUT_RANGE)


def in_units(pixels: np.ndarray, dtype: str, metadata: Mapping[str, Any]) -> np.ndarray:
    """Converts pixels to the model's units. Raw counts change only if the bit depths differ."""
    if dtype == "uint8":
        return to_8_bits(pixels)
    if pixels.dtype.kind == "f" and (trained_on := metadata.get("intensity_range")):
        is_fraction = trained_on[1] >= COUNTS and black_and_white(pixels) == (0, 1)
        return pixels * np.float32(full_scale(trained_on[1])) if is_fraction else pixels
    limits = range_for(metadata, pixels.dtype)
    return pixels if limits is None else to_input_range(pixels, limits)


def _plain(pixels: np.ndarray) -> np.ndarray:
    """Replaces NaN and infinity by 0, and collapses three equal channels into one."""
    if pixels.dtype.kind == "f":
        pixels = pixels.astype(np.float32, copy=False)
        pixels = np.nan_to_num(pixels, copy=False, posinf=0, neginf=0)
    is_grey = pixels.shape[-1] == 3 and (pixels[..., 1:] == pixels[..., :1]).all()
    return pixels[..., :1].copy() if is_grey else pixels


def _in_channels(
    path: Path, taken: int | None, stains: bool, chosen: Sequence[int] | None
) -> np.ndarray:
    """Reads the `taken` channels of a model. Grey and RGB are interchangeable unless `stains`."""
    takes_pictures = taken in (1, 3) and not stains
    raster = read_raster(path, pages=bool(chosen) or not takes_pictures)
    if not (takes_pictures or chosen) and raster.samples.shape[-1] == taken:
        return raster.samples
    if hidden := hidden_by_alpha(raster):
        warnings.warn(f"{path} {hidden}", stacklevel=2)
    pixels = raster.channels
    count = pixels.shape[-1]
    if chosen:
        if max(chosen) > count:
            raise InputError(f"--channels names channel {max(chosen)}, but {path} has {count}.")
        pixels, count = pixels[..., np.subtract(chosen, 1)], len(chosen)
    if taken in (None, count) or (takes_pictures and count in (1, 3)):
        return pixels
    stated = f"{path} {'gives' if chosen else 'has'} {count} channel{'s' * (count > 1)}"
    if takes_pictures and count == 2 and taken == 3:
        shown, pixels = "them as red and green", as_rgb(pixels)
    elif takes_pictures and raster.is_rgb and not chosen:
        shown, pixels = "only red, green and blue", pixels[..., :3]
    else:
        choice = count > (taken or 1) or takes_pictures
        advice = " Say which to use with --channels, such as --channels 1." * choice
        kind = "grey or RGB" if takes_pictures else taken
        raise InputError(f"{stated}, but the model takes {kind}.{advice}")
    if not chosen:
        warnings.warn(
            f"{stated}, and the model takes grey or RGB, so it sees {shown}. "
            "To give it one, pass --channels 1 or --channels 2.",
            stacklevel=2,
        )
    return pixels


def _warn_of_other_units(path: Path, pixels: np.ndarray, trained_on: Sequence[float]) -> None:
    low, high = trained_on
    ceiling = low + OTHER_UNITS * (high - low)
    if pixels.max() > ceiling and (brightest := measured_range(pixels)[1]) > ceiling:
        warnings.warn(
            f"{path} has values up to {brightest:g}, and the model was trained on values up to "
            f"{high:g}. Save it in the units of the training images, or train on such images too.",
            stacklevel=2,
        )
