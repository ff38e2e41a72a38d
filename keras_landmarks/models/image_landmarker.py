from collections.abc import Callable, Mapping
from typing import Any

import keras

from keras_landmarks._backend import Tensor
from keras_landmarks._geometry.anatomy import ImageAnatomy
from keras_landmarks._geometry.tensor_affines import floats
from keras_landmarks._ops.augmentation import SearchAugmentation
from keras_landmarks._ops.crop_votes import Crops
from keras_landmarks._ops.draws import Draws
from keras_landmarks._ops.photograph_crops import coarse_crops, fine_crops, working_photographs
from keras_landmarks.layers._base import register
from keras_landmarks.models._image_search import ImageSearch
from keras_landmarks.models._task_model import images_of
from keras_landmarks.models._two_stage import COARSE_CROPS, FINE_CROPS, TwoStageLandmarker
from keras_landmarks.models.vote_landmarker import VoteLandmarker


@register
class ImageLandmarker(TwoStageLandmarker):
    """Finds the landmarks of one specimen in a photograph of any size, all inside the graph.

    Coarse votes find the specimen at any angle and facing either way. Fine votes then place each
    landmark, in a crop around it. `train` makes these models from photographs with TPS files.

    `fit` takes batches of `(images, {"points"})`, and cuts its own crops. It does not calibrate
    `radius`; `train` does. A `sample_weight` applies to all the crops of its photograph.

    It cannot run under `jax.jit` or XLA, because the specimen's size decides the size of its
    working copies. On JAX it compiles its own steps.

    Args:
        coarse, fine: 2D `VoteLandmarker`s for three channels and any size, with K landmarks each.
            They receive values from -1 to 1.
        anatomy: The landmarks' names and mean shape, and the resolutions to work at.
        metadata: Further JSON values to store with the model and its exports.

    Shapes:
        "images" (B, H, W, 3) uint8 RGB -> "points" (B, K, 2) as (row, column); "scores", "found",
        and "spread" and "radius" in pixels (B, K).

    Example:
        >>> backbones = [unet((None, None, 3), widths=(4, 8), stride=4) for _ in range(2)]
        >>> anatomy = ImageAnatomy(
        ...     names=["a", "b", "c"], mean_shape=[[-20, 0], [10, -15], [10, 15]], shape_spread=1,
        ...     frame_sizes=[64], fine_spacing=0.25,
        ... )
        >>> stages = [VoteLandmarker(backbone, 3, radius=8) for backbone in backbones]
        >>> ImageLandmarker(*stages, anatomy).output["points"].shape
        (None, 3, 2)
    """

    measured_output = "points"

    def __init__(
        self,
        coarse: VoteLandmarker,
        fine: VoteLandmarker,
        anatomy: ImageAnatomy | Mapping[str, Any],
        *,
        metadata: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        inputs = {"images": keras.Input((None, None, 3), dtype="uint8", name="images")}
        super().__init__(ImageSearch, inputs, (coarse, fine), anatomy, metadata, **kwargs)

    def _cropping(self, inputs: Any, labels: dict[str, Tensor]) -> tuple[Callable, tuple]:
        anatomy, varied = self.anatomy, SearchAugmentation(rotation=10, fine_decoys=0.04)

        def cut(draws: Draws, image: Tensor, points: Tensor) -> Crops:
            coarse, fine = working_photographs(image, points, anatomy)
            return {
                **coarse_crops(coarse, points, COARSE_CROPS, anatomy, varied, draws),
                **fine_crops(fine, points, FINE_CROPS, anatomy, varied, draws),
            }

        return cut, (keras.ops.convert_to_tensor(images_of(inputs)), floats(labels["points"]))
