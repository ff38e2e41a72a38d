from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor, scans
from keras_landmarks._geometry.anatomy import Anatomy
from keras_landmarks._geometry.tensor_affines import floats, transform
from keras_landmarks._ops.augmentation import ScanAugmentation
from keras_landmarks._ops.crop_votes import own_votes
from keras_landmarks._ops.draws import Draws
from keras_landmarks._ops.scan_crops import Crops, coarse_crops, fine_crops
from keras_landmarks._ops.scans import Volume, working_volumes
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import register
from keras_landmarks.models._config import HasMetadata
from keras_landmarks.models._scan_search import ScanSearch
from keras_landmarks.models._task_model import TaskModel
from keras_landmarks.models.vote_landmarker import VoteLandmarker

# Crops that a step of `fit` cuts from each whole scan.
COARSE_CROPS = 2
FINE_CROPS = 16


@register
class ScanLandmarker(HasMetadata, TaskModel):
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
    cloned_attributes = ("anatomy", "_metadata_text")

    def __init__(
        self,
        coarse: VoteLandmarker,
        fine: VoteLandmarker,
        anatomy: Anatomy | Mapping[str, Any],
        *,
        metadata: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        anatomy = anatomy if isinstance(anatomy, Anatomy) else Anatomy(**anatomy)
        if not coarse.num_landmarks == fine.num_landmarks == len(anatomy.names):
            raise ValueError(
                f"Both networks need the anatomy's {len(anatomy.names)} landmarks. "
                f"Received: {coarse.num_landmarks} and {fine.num_landmarks}"
            )
        inputs = {
            "images": keras.Input((None, None, None, 1), name="images"),
            "affine": keras.Input((4, 4), name="affine"),
        }
        search = ScanSearch(coarse, fine, anatomy, name="search")
        super().__init__(inputs, search(inputs["images"], inputs["affine"]), **kwargs)
        self.anatomy = anatomy
        self.metadata = dict(metadata or {})

    @property
    def coarse(self) -> VoteLandmarker:
        return self.get_layer("search").coarse

    @property
    def fine(self) -> VoteLandmarker:
        return self.get_layer("search").fine

    @property
    def calibration(self) -> keras.Variable:
        """The weights that combine `ScanSearch`'s error features into `radius_mm`."""
        return self.get_layer("search").calibration

    def _derived_metadata(self) -> dict[str, Any]:
        return {
            "names": list(self.anatomy.names),
            "fine_spacing_mm": self.anatomy.fine_spacing_mm,
            "coarse_spacing_mm": self.anatomy.coarse_spacing_mm,
        }

    def network_loss(
        self,
        inputs: Any,
        labels: dict[str, Tensor],
        training: bool,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        crops = self._crops(inputs, labels, training) if "affine" in inputs else inputs | labels
        coarse = scans.call_layer(self.coarse.network, crops["coarse_crops"], training=training)
        fine = scans.call_layer(self.fine.network, crops["fine_crops"], training=training)
        fine = own_votes(fine, crops["fine_landmarks"])
        coarse_weights, fine_weights = (
            None if sample_weight is None else ops.repeat(sample_weight, count)
            for count in (COARSE_CROPS, FINE_CROPS)
        )
        loss = self.coarse.vote_loss(crops["coarse_points"], coarse, coarse_weights)
        return loss + self.fine.vote_loss(crops["fine_points"], fine, fine_weights)

    def true_outputs(self, inputs: Any, labels: dict[str, Tensor]) -> dict[str, Tensor]:
        return labels | {"points_mm": _points_mm(inputs, labels)}

    def _crops(self, inputs: Any, labels: dict[str, Tensor], training: bool) -> Crops:
        anatomy, varied = self.anatomy, ScanAugmentation()

        def cut(values: Tensor, affine: Tensor, points_mm: Tensor) -> Crops:
            coarse, fine = working_volumes(
                Volume(ops.reshape(values, sizes(values)[:3]), affine),
                anatomy.coarse_spacing_mm,
                anatomy.fine_spacing_mm,
                anatomy.background_quantile,
            )
            draws = Draws(scans.new_seed() if training else 0)
            return {
                **coarse_crops(coarse, points_mm, COARSE_CROPS, anatomy, varied, draws),
                **fine_crops(fine, points_mm, FINE_CROPS, anatomy, varied, draws),
            }

        batch = floats(inputs["images"]), floats(inputs["affine"]), _points_mm(inputs, labels)
        types = dict.fromkeys(
            ["coarse_crops", "coarse_points", "fine_crops", "fine_points"], "float32"
        )
        crops = scans.map_examples(cut, batch, types | {"fine_landmarks": "int32"})
        return {key: ops.reshape(value, [-1, *value.shape[2:]]) for key, value in crops.items()}

    def get_config(self) -> dict[str, Any]:
        search = self.get_layer("search").get_config()
        return search | {"name": self.name, "metadata": self._assigned_metadata()}


def _points_mm(inputs: Any, labels: dict[str, Tensor]) -> Tensor:
    if "points_mm" in labels:
        return floats(labels["points_mm"])
    return transform(floats(inputs["affine"]), floats(labels["points"]))
