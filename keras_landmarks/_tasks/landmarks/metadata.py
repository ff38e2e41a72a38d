"""What a model of landmarks says about itself."""

from keras_landmarks._runtimes.metadata import Metadata
from keras_landmarks._runtimes.predictor import Predictor


class LandmarksMetadata(Metadata, total=False):
    names: list[str]
    fine_spacing_mm: float
    coarse_spacing_mm: float
    #: Each kind of file without an orientation that it was trained on -> the orientation that the
    #: user stated for it, or None if those files were taken as Slicer shows them.
    orientations: dict[str, str | None]
    #: This is False if nothing in its training said which side is left.
    knows_sides: bool


LandmarksPredictor = Predictor[LandmarksMetadata]
