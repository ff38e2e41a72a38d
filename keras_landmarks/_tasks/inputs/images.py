"""The keys of `[data]` that say how a model is applied to images, whatever its task."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.recipe import DataSettings
from keras_landmarks.io.input_range import parse_range


class ImageData(DataSettings):
    #: The keys that mean nothing to training.
    applying: ClassVar[tuple[str, ...]] = ("score_threshold", "scale", "input_range")

    #: The score that an object or a pixel must exceed. Unset, the model decides.
    score_threshold: float | None = Field(default=None, ge=0, lt=1)
    #: The factor by which an image is resized before the network sees it.
    scale: float | None = Field(default=None, ge=0.01, le=16)
    #: What a model of floats expects for black and for white.
    input_range: Annotated[tuple[float, float], BeforeValidator(parse_range)] | None = None

    def refuse_applying_keys(self) -> None:
        """In a recipe they would seem to shape the training."""
        for key in self.applying:
            if getattr(self, key) is not None:
                raise InputError(
                    f"data.{key} is for predict and evaluate. Training does not use it."
                )
