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
    #: For meshes: whether the labels of each landmark lay on the surface.
    on_surface: list[bool]
    #: For photographs: the `--exif` that the training labels were read with.
    exif: str


LandmarksPredictor = Predictor[LandmarksMetadata]


def landmark_names(metadata: LandmarksMetadata, count: int) -> list[str]:
    return metadata.get("names") or [str(index + 1) for index in range(count)]
