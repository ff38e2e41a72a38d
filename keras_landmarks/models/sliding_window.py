import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.patches import slide
from keras_landmarks.layers._base import register
from keras_landmarks.layers._windows import PerAxis
from keras_landmarks.layers.patch_extract import PatchExtract
from keras_landmarks.models._config import saved_arguments
from keras_landmarks.models._dense.pixel_model import (
    MapModel,
    classify,
    describe,
    padded_images,
    patch_input,
    range_for,
)
from keras_landmarks.models._rescaling import keep_channels_last


@register
class SlidingWindow(MapModel):
    """Runs any patch classifier at every pixel, inside the graph, a batch of patches at a time.

    It gives the same map as `to_fully_convolutional`, also for models with no dense form. Only the
    image, the map and one batch are in memory. It shares the classifier's weights, and
    always runs it as in inference: without dropout, and with fixed batch statistics.

    Args:
        patch_model: A model from a 2D or 3D patch to one vector.
        padding, patch_size, input_range: As for `to_fully_convolutional`.
        batch_size: The most patches that the classifier sees at once.

    Shapes:
        images (B, *S, C) -> (B, *S, classes); for "valid", (B, *(S - size + 1), classes)

    Example:
        >>> from keras import layers
        >>> classifier = keras.Sequential([
        ...     keras.Input((5, 5, 1)), layers.Conv2D(4, 3, padding="same"),
        ...     layers.Flatten(), layers.Dense(2),
        ... ])
        >>> tuple(SlidingWindow(classifier)(keras.ops.ones((1, 12, 20, 1))).shape)
        (1, 12, 20, 2)
    """

    cloned_attributes = ("padding", "batch_size", "input_range")

    def __init__(
        self,
        patch_model: keras.Model,
        *,
        padding: str = "same",
        patch_size: PerAxis | None = None,
        input_range: str | Sequence[float] | None = None,
        batch_size: int = 256,
        **kwargs: Any,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be positive. Received: {batch_size}")
        patches = patch_input(patch_model, patch_size)
        images, padded = padded_images(patches, padding)
        loop = _PatchLoop(patch_model, patches.shape[1:-1], batch_size)
        super().__init__(inputs=images, outputs=loop(padded), **kwargs)
        self.padding = padding
        self.batch_size = batch_size
        self.input_range = range_for(patch_model, input_range)

    @property
    def patch_model(self) -> keras.Model:
        return self.layers[-1].patch_model

    @property
    def metadata(self) -> dict[str, Any]:
        return describe(self.layers[-1].patch_size, self.padding, self.input_range)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "patch_model": keras.saving.serialize_keras_object(self.patch_model),
            "batch_size": self.batch_size,
            **self.metadata,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SlidingWindow":
        model = cls(**saved_arguments(config))
        keep_channels_last(model.patch_model)
        return model


class _PatchLoop(keras.layers.Layer):
    """Saved files find the weights by the names of this class and of `patch_model`. Keep both."""

    def __init__(
        self, patch_model: keras.Model, patch_size: Sequence[int], batch_size: int
    ) -> None:
        super().__init__(name="patch_loop", autocast=False)
        scores = classify(patch_model, patch_input(patch_model, patch_size))
        self.patch_model = patch_model
        self.patch_size = tuple(patch_size)
        self.batch_size = batch_size
        self.block = _block(batch_size, len(self.patch_size))
        self.classes = scores.shape[-1] if len(scores.shape) > 1 else 1
        self.extract = PatchExtract(self.patch_size, autocast=False)

    def build(self, input_shape: Sequence[int | None]) -> None:
        self.extract.build(input_shape)

    def call(self, images: Tensor) -> Tensor:
        count = math.prod(self.block)

        def classify_region(region: Tensor) -> Tensor:
            patches = ops.reshape(self.extract(region), [count, *self.patch_size, images.shape[-1]])
            scores = ops.cast(classify(self.patch_model, patches), "float32")
            return ops.reshape(scores, [count, self.classes])

        variables = self.patch_model.variables
        return slide(classify_region, images, self.patch_size, self.block, self.classes, variables)

    def compute_output_spec(self, images: keras.KerasTensor) -> keras.KerasTensor:
        grid = self.extract.compute_output_shape(images.shape)[:-1]
        return keras.KerasTensor((*grid, self.classes), "float32")

    def get_config(self) -> dict[str, Any]:
        """Only cloning asks for this. A file holds `SlidingWindow`'s arguments instead."""
        return {name: getattr(self, name) for name in ("patch_model", "patch_size", "batch_size")}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "_PatchLoop":
        return cls(**{**config, "patch_model": keras.models.clone_model(config["patch_model"])})


def _block(batch_size: int, rank: int) -> tuple[int, ...]:
    """The sides of a block of positions. A near-cube wastes the least at the image's edges."""
    sides: list[int] = []
    for left in range(rank, 0, -1):
        sides.append(int((batch_size // math.prod(sides)) ** (1 / left) + 1e-9))
    return tuple(sides)
