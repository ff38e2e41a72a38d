from collections.abc import Callable, Mapping
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._geometry.anatomy import Anatomy
from keras_landmarks._geometry.tensor_affines import floats, transform
from keras_landmarks._ops.augmentation import SearchAugmentation
from keras_landmarks._ops.crop_votes import Crops
from keras_landmarks._ops.draws import Draws
from keras_landmarks._ops.scan_crops import coarse_crops, fine_crops
from keras_landmarks._ops.scans import Volume, working_volumes
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import register
from keras_landmarks.models._scan_search import ScanSearch
from keras_landmarks.models._two_stage import COARSE_CROPS, FINE_CROPS, TwoStageLandmarker
from keras_landmarks.models.vote_landmarker import VoteLandmarker


@register
class ScanLandmarker(TwoStageLandmarker):
    """Finds landmarks in a raw scan, in millimetres, with all preprocessing in the graph.

    It normalises and resamples the scan, aligns the specimen by coarse votes over the whole scan,
    and then votes at a fine resolution in a crop around each landmark. `train` makes these models.

    `fit` takes batches of `({"images", "affine"}, {"points_mm"})`, or labels as "points", and cuts
    its own crops. It does not calibrate `radius_mm`; `train` does. A `sample_weight` applies to
    all the crops of its scan.

    It cannot run under `jax.jit` or XLA, because a scan's voxel spacing decides the sizes of its
    working volumes. On JAX it compiles its own steps.

    Args:
        coarse, fine: 3D `VoteLandmarker`s for one channel and any size, with K landmarks each.
        anatomy: The landmarks' names and mean shape, and the resolutions to work at.
        metadata: Further JSON values to store with the model and its exports.

    Shapes:
        "images" (B, D, H, W, 1) of any intensities, and "affine" (B, 4, 4) from an array index to
        LPS millimetres -> "points" and "points_mm" (B, K, 3); "scores", "spread", "radius_mm"
        and "found" (B, K).

    Example:
        >>> stages = [VoteLandmarker(unet(widths=(4, 8), stride=4), 3, radius=6) for _ in range(2)]
        >>> anatomy = Anatomy(
        ...     names=["a", "b", "c"], mean_shape=np.eye(3) * 9, shape_spread_mm=1,
        ...     coarse_spacing_mm=2, fine_spacing_mm=1,
        ... )
        >>> ScanLandmarker(*stages, anatomy).output["points_mm"].shape
        (None, 3, 3)
    """

    measured_output = "points_mm"

    def __init__(
        self,
        coarse: VoteLandmarker,
        fine: VoteLandmarker,
        anatomy: Anatomy | Mapping[str, Any],
        *,
        metadata: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        inputs = {
            "images": keras.Input((None, None, None, 1), name="images"),
            "affine": keras.Input((4, 4), name="affine"),
        }
        super().__init__(ScanSearch, inputs, (coarse, fine), anatomy, metadata, **kwargs)

    def _derived_metadata(self) -> dict[str, Any]:
        return {
            "names": list(self.anatomy.names),
            "fine_spacing_mm": self.anatomy.fine_spacing_mm,
            "coarse_spacing_mm": self.anatomy.coarse_spacing_mm,
        }

    def true_outputs(self, inputs: Any, labels: dict[str, Tensor]) -> dict[str, Tensor]:
        return labels | {"points_mm": _points_mm(inputs, labels)}

    def _cropping(self, inputs: Any, labels: dict[str, Tensor]) -> tuple[Callable, tuple]:
        anatomy, varied = self.anatomy, SearchAugmentation()

        def cut(draws: Draws, values: Tensor, affine: Tensor, points_mm: Tensor) -> Crops:
            coarse, fine = working_volumes(
                Volume(ops.reshape(values, sizes(values)[:3]), affine),
                anatomy.coarse_spacing_mm,
                anatomy.fine_spacing_mm,
                anatomy.background_quantile,
            )
            return {
                **coarse_crops(coarse, points_mm, COARSE_CROPS, anatomy, varied, draws),
                **fine_crops(fine, points_mm, FINE_CROPS, anatomy, varied, draws),
            }

        return cut, (floats(inputs["images"]), floats(inputs["affine"]), _points_mm(inputs, labels))


def _points_mm(inputs: Any, labels: dict[str, Tensor]) -> Tensor:
    if "points_mm" in labels:
        return floats(labels["points_mm"])
    return transform(floats(inputs["affine"]), floats(labels["points"]))
