"""The metadata that a pixel model stores."""

from keras_landmarks._runtimes.metadata import Metadata
from keras_landmarks._runtimes.predictor import Predictor
from keras_landmarks._tasks.pixels.recipe import MaskKind

INSTANCE_OUTPUTS = ("labels", "points", "scores", "num_instances")


class PixelMetadata(Metadata, total=False):
    #: These are the recipe's `[model]` values, which fine-tuning keeps.
    width: int
    widths: list[int]
    channel_ranges: list[list[float]] | None
    #: How many pixels an instance model's network sees on each side.
    context: int
    #: These say what the training masks meant. `Coding` explains each.
    masks: MaskKind
    class_values: list[int] | None
    unlabelled: int | None
    mask_colours: bool
    background: int


PixelPredictor = Predictor[PixelMetadata]


def finds_instances(predictor: PixelPredictor) -> bool:
    return set(predictor.output_names).issuperset(INSTANCE_OUTPUTS)
