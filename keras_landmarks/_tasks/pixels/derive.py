"""Filling the recipe's `[model]` table from the training images, or from a model to fine-tune."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import note
from keras_landmarks._tasks.pixels.checks import Survey
from keras_landmarks._tasks.pixels.examples import MaskedImage
from keras_landmarks._tasks.pixels.recipe import PixelNetwork
from keras_landmarks.io.images.brightness import measured_range


def kind_of(settings: PixelNetwork, found: Survey | None, start: keras.Model | None) -> str:
    """Chooses between a patch classifier and an instance model."""
    assert found is not None and found.coding is not None
    folder = found.pairs[0].mask.parent
    kind: str | None
    if start is not None:
        kind = settings_of(start).kind
        if settings.kind not in (None, "auto", kind):
            raise InputError(f'The model to start from is not of model.kind = "{settings.kind}".')
    elif settings.kind == "auto":
        kind = [*settings.kinds_of_keys, "instances" if found.numbers_objects else "patches"][0]
    else:
        kind = settings.kind or "patches"
        if settings.kind is None and found.numbers_objects:
            note(
                f"The masks in {folder} number objects, but the recipe names no model.kind, so it "
                'trains a patch classifier. To tell objects apart, set model.kind = "instances".'
            )
    if kind == "instances" and (found.coding.values is not None or found.is_soft):
        cause = "have soft edges" if found.is_soft else "hold several classes"
        raise InputError(f"The masks in {folder} {cause}, so they cannot train an instance model.")
    return str(kind)


def derive(
    settings: PixelNetwork,
    dtype: str,
    stains: int,
    trained: list[MaskedImage],
    start: keras.Model | None,
) -> PixelNetwork:
    if start is not None:
        free = settings.model_dump(include={"min_size", "min_score", "hops", "crop_size"})
        settings = settings_of(start).updated(**free)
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


def settings_of(start: keras.Model) -> PixelNetwork:
    metadata: Any = getattr(start, "metadata", {})
    if "width" in metadata:
        own = {
            "kind": "patches",
            "patch_size": metadata["patch_size"][0],
            "width": metadata["width"],
        }
    elif "widths" in metadata and hasattr(start, "object_size"):
        own = {"kind": "instances", "widths": metadata["widths"], "object_size": start.object_size}
    else:
        raise InputError(
            f"Training can only start from a model that the pixels task made, and {start.name!r} "
            "is not one. Train it further in Python, with compile and fit."
        )
    return PixelNetwork(
        **own,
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
