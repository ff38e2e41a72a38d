"""2D image files as a kind of input, and the flags that say how a model is applied to them."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator

from keras_landmarks._errors import InputError
from keras_landmarks._input_range import parse_range
from keras_landmarks._runtimes.predictor import Arrays, Predictor
from keras_landmarks._tasks.inputs.image_units import read_for
from keras_landmarks._tasks.inputs.kind import SingleInput
from keras_landmarks._tasks.recipe import DataSettings, flag
from keras_landmarks.io.images.read import find_images

APPLYING = ("predict", "evaluate")


class ImageData(DataSettings):
    #: The keys that only affect how a model is applied, and not its training.
    applying: ClassVar[tuple[str, ...]] = ("score_threshold", "scale", "input_range")

    score_threshold: float | None = flag(
        "Images: the score from 0 to 1 that an object or a pixel must exceed.",
        *APPLYING,
        ge=0,
        lt=1,
    )
    scale: float | None = flag(
        "Images: the factor by which they are resized for the network. 1 keeps their size.",
        *APPLYING,
        ge=0.01,
        le=16,
    )
    input_range: Annotated[tuple[float, float], BeforeValidator(parse_range)] | None = flag(
        "Images: a float model's values for black and for white, such as 0,1.", *APPLYING
    )

    def refuse_applying_keys(self) -> None:
        """A training recipe must not set them, because they would seem to affect the training."""
        for key in self.applying:
            if getattr(self, key) is not None:
                raise InputError(
                    f"data.{key} is for predict and evaluate. Training does not use it."
                )


class ImageFiles(SingleInput):
    gives, rank = "image", 4

    def find(self, path: Path) -> list[Path]:
        return find_images(path) if path.is_dir() else [path]

    def sample(self, predictor: Predictor, name: str, source: Path, data: Any) -> Arrays:
        pixels = read_for(predictor, source, name=name, channels=getattr(data, "channels", None))
        channels = predictor.inputs[name][0][-1] or 1
        return {name: np.broadcast_to(pixels, (*pixels.shape[:2], channels))}


def centred(image: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Crops the middle to `sizes`, or pads up to them by mirroring, which adds no new values."""
    starts = [max(have - want, 0) // 2 for have, want in zip(image.shape, sizes, strict=False)]
    image = image[*map(slice, starts, np.add(starts, sizes))]
    margins = [(0, want - have) for have, want in zip(image.shape, sizes, strict=False)]
    return np.pad(image, [*margins, (0, 0)], "symmetric")
