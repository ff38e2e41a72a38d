"""Filling the recipe's `[model]` table from the training images, or from a model to fine-tune."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pixels.examples import MaskedImage
from keras_landmarks._tasks.pixels.recipe import PixelNetwork
from keras_landmarks.io.images.brightness import measured_range


def derive(
    settings: PixelNetwork,
    dtype: str,
    stains: int,
    trained: list[MaskedImage],
    start: keras.Model | None,
) -> PixelNetwork:
    if start is not None:
        settings = _settings_of(start)
        if len(settings.channel_ranges or ()) != stains:
            settings = settings.updated(channel_ranges=None)
    ranges = settings.channel_ranges
    if ranges is not None and len(ranges) != stains:
        raise InputError(
            f"model.channel_ranges has {len(ranges)} ranges, but the images in "
            f"{trained[0].source.parent} have {stains or 'no'} stains."
        )
    if settings.intensity_range is not None:
        return settings
    if ranges is None and dtype == "uint8":
        return settings.updated(intensity_range=(0.0, 255.0))
    if ranges is None:
        ranges = ranges_of((example.read() for example in trained), stains or 1)
    whole = (min(low for low, _ in ranges), max(high for _, high in ranges))
    return settings.updated(intensity_range=whole, channel_ranges=ranges if stains else None)


def _settings_of(start: keras.Model) -> PixelNetwork:
    metadata: Any = getattr(start, "metadata", {})
    if "width" not in metadata:
        raise InputError(
            f"Training can only start from a model that the pixels task made, and {start.name!r} "
            "is not one. Train it further in Python, with compile and fit."
        )
    return PixelNetwork(
        patch_size=metadata["patch_size"][0],
        width=metadata["width"],
        intensity_range=metadata["intensity_range"],
        channel_ranges=metadata.get("channel_ranges"),
    )


def ranges_of(images: Iterable[np.ndarray], count: int) -> list[tuple[float, float]]:
    """Measures the black and white levels of images deeper than 8 bits, as `count` pairs.

    One pair covers all channels. Otherwise there is a pair for each channel.
    """

    def measured(pixels: np.ndarray) -> np.ndarray:
        parts = np.dsplit(pixels, min(count, pixels.shape[-1]))
        return np.broadcast_to([measured_range(part) for part in parts], (count, 2))

    found = np.array([measured(pixels) for pixels in images])
    ranges = []
    for of_images in found.swapaxes(0, 1):
        # An all-black or saturated frame says nothing about the range.
        varied = of_images[:, 0] < of_images[:, 1]
        counted = of_images[varied] if varied.any() else of_images
        low, high = float(counted.min()), float(counted.max())
        high = high if high > low else low + 1
        # The margin keeps the darkest values off the steep end of the network's log transform.
        ranges.append((low - (high - low) / 100, high))
    return ranges
