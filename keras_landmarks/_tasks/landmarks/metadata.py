"""The metadata that a landmarks model stores."""

from keras_landmarks._runtimes.metadata import Metadata
from keras_landmarks._runtimes.predictor import Predictor


class LandmarksMetadata(Metadata, total=False):
    names: list[str]
    fine_spacing_mm: float
    coarse_spacing_mm: float
    #: Maps each kind of unoriented training file to the orientation that the user stated for it,
    #: or to None if those files were used as Slicer shows them.
    orientations: dict[str, str | None]
    #: False if neither the training files nor the user said which side is left.
    knows_sides: bool


LandmarksPredictor = Predictor[LandmarksMetadata]
