"""The base of the models that find a specimen by coarse votes, and then vote on each point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor, scans
from keras_landmarks._ops.crop_votes import Crops, own_votes
from keras_landmarks._ops.draws import Draws
from keras_landmarks.models._config import HasMetadata
from keras_landmarks.models._shape_search import ShapeSearch
from keras_landmarks.models._task_model import TaskModel
from keras_landmarks.models.vote_landmarker import VoteLandmarker

# Crops that a step of `fit` cuts from each whole scan or photograph.
COARSE_CROPS = 2
FINE_CROPS = 16


class TwoStageLandmarker(HasMetadata, TaskModel):
    cloned_attributes = ("anatomy", "_metadata_text")

    def __init__(
        self,
        search_type: type[ShapeSearch],
        inputs: dict[str, Any],
        stages: Sequence[VoteLandmarker],
        anatomy: Any,
        metadata: Mapping[str, Any] | None,
        **kwargs: Any,
    ) -> None:
        if isinstance(anatomy, Mapping):
            anatomy = search_type.anatomy_type(**anatomy)
        counts = [stage.num_landmarks for stage in stages]
        if set(counts) != {len(anatomy.names)}:
            raise ValueError(
                f"Both networks need the anatomy's {len(anatomy.names)} landmarks. "
                f"Received: {counts[0]} and {counts[1]}"
            )
        outputs = search_type(stages[0], stages[1], anatomy, name="search")(*inputs.values())
        super().__init__(inputs if len(inputs) > 1 else inputs["images"], outputs, **kwargs)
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
        """The weights that combine a point's error features into its radius."""
        return self.get_layer("search").calibration

    def _derived_metadata(self) -> dict[str, Any]:
        return {"names": list(self.anatomy.names)}

    def network_loss(
        self,
        inputs: Any,
        labels: dict[str, Tensor],
        training: bool,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        is_cropped = isinstance(inputs, Mapping) and "coarse_crops" in inputs
        crops = inputs | labels if is_cropped else self._crops(inputs, labels, training)
        coarse = scans.call_layer(self.coarse.network, crops["coarse_crops"], training=training)
        fine = scans.call_layer(self.fine.network, crops["fine_crops"], training=training)
        fine = own_votes(fine, crops["fine_landmarks"])
        coarse_weights, fine_weights = (
            None if sample_weight is None else ops.repeat(sample_weight, count)
            for count in (COARSE_CROPS, FINE_CROPS)
        )
        loss = self.coarse.vote_loss(crops["coarse_points"], coarse, coarse_weights)
        return loss + self.fine.vote_loss(crops["fine_points"], fine, fine_weights)

    def _cropping(self, inputs: Any, labels: dict[str, Tensor]) -> tuple[Callable, tuple]:
        """Returns `cut(draws, *example)`, and the batch of the tensors that make an example."""
        raise NotImplementedError

    def _crops(self, inputs: Any, labels: dict[str, Tensor], training: bool) -> Crops:
        cut, batch = self._cropping(inputs, labels)
        keys = ["coarse_crops", "coarse_points", "fine_crops", "fine_points"]
        crops = scans.map_examples(
            lambda *example: cut(Draws(scans.new_seed() if training else 0), *example),
            batch,
            dict.fromkeys(keys, "float32") | {"fine_landmarks": "int32"},
        )
        return {key: ops.reshape(value, [-1, *value.shape[2:]]) for key, value in crops.items()}

    def get_config(self) -> dict[str, Any]:
        search = self.get_layer("search").get_config()
        return search | {"name": self.name, "metadata": self._assigned_metadata()}
