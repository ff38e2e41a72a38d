"""The metadata that a pixel model stores."""

from keras_landmarks._runtimes.metadata import Metadata
from keras_landmarks._runtimes.predictor import Predictor
from keras_landmarks._tasks.pixels.recipe import MaskKind


class PixelMetadata(Metadata, total=False):
    #: These two are the recipe's `[model]` values, which fine-tuning keeps.
    width: int
    channel_ranges: list[list[float]] | None
    #: These say what the training masks meant. `Coding` explains each.
    masks: MaskKind
    class_values: list[int] | None
    unlabelled: int | None
    mask_colours: bool
    background: int


PixelPredictor = Predictor[PixelMetadata]
