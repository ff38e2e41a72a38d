from collections.abc import Mapping
from typing import Any

import keras

from keras_landmarks._backend import Tensor
from keras_landmarks.layers import VoteHead, VoteInstances
from keras_landmarks.layers._base import register
from keras_landmarks.layers._pad_to_multiple import PadToMultiple
from keras_landmarks.layers._subvoxels import Subvoxels
from keras_landmarks.layers._zero_if_blank import ZeroIfBlank
from keras_landmarks.losses import InstanceLoss
from keras_landmarks.models._backbone import declared_input, size_multiple_of, stride_of
from keras_landmarks.models._config import HasMetadata
from keras_landmarks.models._task_model import TaskModel, images_of

DECODER_OPTIONS = (
    "threshold",
    "max_instances",
    "min_size",
    "min_score",
    "min_distance",
    "hops",
    "merge_depth",
)


@register
class InstanceSegmenter(HasMetadata, TaskModel):
    """Numbers the objects in 2D or 3D images: a backbone, `VoteHead` and `VoteInstances`.

    `compile()` needs no arguments, and `fit()` takes batches of `(images, {"labels": (B, *S)})`,
    as `InstanceLoss` reads them. Each cell of the features answers for all the voxels that it
    covers, so the labels have the image's resolution at any stride. An image of one colour has no
    object.

    Args:
        backbone: Any Keras model from images (B, *S, C) to one feature map. It should see about
            as far as an object is wide.
        object_size: The diameter of a typical object, in voxels. Within a factor of two will do.
        stride: The backbone's stride. By default it is read from the backbone's shapes.
        size_multiple: Images are padded to a multiple of this for the backbone. By default it is
            the smallest that the backbone takes.
        threshold, max_instances, min_size, min_score, min_distance, hops, merge_depth: As for
            `VoteInstances`.
        metadata: JSON values that are saved and exported with the model.

    Shapes:
        (B, *S, C) -> `VoteInstances`' "labels", "points", "scores" and "num_instances", and the
        foreground's "probabilities" (B, *S, 1).

    Example:
        >>> model = InstanceSegmenter(unet((None, None, 1), widths=(8, 16)))
        >>> model(np.zeros((2, 25, 32, 1)))["labels"].shape == (2, 25, 32)
        True
    """

    cloned_attributes = ("object_size", "stride", "size_multiple", "metadata")

    def __init__(
        self,
        backbone: keras.Model,
        *,
        object_size: float = 16.0,
        stride: int | None = None,
        size_multiple: int | None = None,
        threshold: float = 0.5,
        max_instances: int = 10_000,
        min_size: int = 8,
        min_score: float = 0.5,
        min_distance: int = 2,
        hops: int = 6,
        merge_depth: int | None = 8,
        metadata: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        crops, images = declared_input(backbone), declared_input(backbone)
        if not object_size > 0:
            raise ValueError(f"object_size must be positive. Received: {object_size}")
        stride = stride or stride_of(backbone)
        size_multiple = size_multiple or size_multiple_of(backbone, stride)
        padded = PadToMultiple(size_multiple)(crops) if size_multiple > 1 else crops
        head = VoteHead(stride ** (len(crops.shape) - 2), radius=object_size / 2, name="head")
        votes = {key: Subvoxels(stride)(x, crops) for key, x in head(backbone(padded)).items()}
        network = keras.Model(crops, votes, name="network")
        decoder = VoteInstances(
            threshold=threshold,
            max_instances=max_instances,
            min_size=min_size,
            min_score=min_score,
            min_distance=min_distance,
            hops=hops,
            merge_depth=merge_depth,
            name="decoder",
        )
        votes = network(images)
        probabilities = ZeroIfBlank()(votes["probabilities"], images)
        found = decoder(probabilities, votes["offsets"])
        super().__init__(images, {**found, "probabilities": probabilities}, **kwargs)
        self.object_size = float(object_size)
        self.stride = int(stride)
        self.size_multiple = int(size_multiple)
        self.metadata = metadata or {}

    @property
    def network(self) -> keras.Model:
        """The model from images to each voxel's "probabilities" and "offsets"."""
        return self.get_layer("network")

    @property
    def decoder(self) -> VoteInstances:
        return self.get_layer("decoder")

    @property
    def backbone(self) -> keras.Model:
        return next(layer for layer in self.network.layers if isinstance(layer, keras.Model))

    def with_options(self, **changes: Any) -> "InstanceSegmenter":
        """A copy with the same weights and changed arguments, such as `min_size`."""
        twin = type(self).from_config({**self.get_config(), **changes})
        twin.network.set_weights(self.network.get_weights())
        return twin

    def network_loss(
        self,
        inputs: Any,
        labels: dict[str, Tensor],
        training: bool,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        votes = self.network(images_of(inputs), training=training)
        default = InstanceLoss(object_size=self.object_size)
        return self.labels_loss("labels", default, labels["labels"], votes, sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            **{name: getattr(self, name) for name in self.cloned_attributes},
            **{name: getattr(self.decoder, name) for name in DECODER_OPTIONS},
        }
