"""What training a patch classifier and an instance model have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_landmarks._progress import track
from keras_landmarks._tasks.examples import Split
from keras_landmarks._tasks.inputs.image_units import in_units
from keras_landmarks._tasks.pixels.derive import derive
from keras_landmarks._tasks.pixels.examples import MaskedImage
from keras_landmarks._tasks.pixels.masks.coding import Coding
from keras_landmarks._tasks.pixels.recipe import PixelRecipe
from keras_landmarks.data._disk_cache import DiskCache
from keras_landmarks.data.masked_crops import Jitter, LabelledImage


@dataclass(frozen=True)
class Material:
    """A data set in the model's units."""

    #: With the values that do not depend on the kind of model filled in.
    recipe: PixelRecipe
    examples: dict[MaskedImage, LabelledImage]
    coding: Coding
    dtype: str
    stains: int

    @property
    def intensities(self) -> dict[str, Any]:
        """The arguments that both the network and the crops take."""
        limits = self.recipe.model.channel_ranges or self.recipe.model.intensity_range
        return {"intensity_range": limits, "channels": self.stains or 3}

    @property
    def metadata(self) -> dict[str, Any]:
        ranges = self.recipe.model.model_dump(include={"intensity_range", "channel_ranges"})
        return {**ranges, "stains": bool(self.stains), **self.coding.metadata}

    def crop_options(self, recipe: PixelRecipe) -> dict[str, Any]:
        jitter = Jitter(**recipe.augmentation.model_dump())
        return {**self.intensities, "jitter": jitter, "seed": recipe.training.seed}

    def filled(self, **tables: dict[str, Any]) -> PixelRecipe:
        """The recipe, in which the keys that the user left out of these tables take the values."""
        filled = {name: getattr(self.recipe, name).filled(**own) for name, own in tables.items()}
        return self.recipe.updated(**filled)


def read_material(
    recipe: PixelRecipe,
    split: Split[MaskedImage],
    start: keras.Model | None,
    read_labels: Callable[[MaskedImage], np.ndarray],
) -> Material:
    found, coding = split.trained[0].survey, split.trained[0].coding
    assert found is not None
    dtype = start.input.dtype if start else "uint8" if found.any_8_bits else "float32"
    settings = derive(recipe.model, dtype, found.stains, split.trained, start)
    cache = DiskCache()
    examples = {
        example: LabelledImage(
            cache.store(in_units(example.read(), dtype, settings.model_dump())),
            cache.store(read_labels(example)),
        )
        for example in track([*dict.fromkeys(split.trained + split.held_back)], "Reading images")
    }
    unlabelled = recipe.data.unlabelled if coding.unlabelled is None else coding.unlabelled
    data = recipe.data.updated(masks=coding.kind, unlabelled=unlabelled)
    recipe = recipe.updated(data=data, model=settings)
    return Material(recipe, examples, coding, dtype, found.stains)


def take_weights(network: keras.Model, start: keras.Model) -> None:
    """Both have their weights in the same order. Those of another shape stay random."""
    for own, given in zip(network.weights, start.weights, strict=True):
        if own.shape == given.shape:
            own.assign(given)
