from typing import Any

import keras

from keras_landmarks._backend import Tensor
from keras_landmarks.layers import VoteDecode, VoteHead
from keras_landmarks.layers._base import register
from keras_landmarks.losses import VoteLoss
from keras_landmarks.models._backbone import declared_input, stride_of
from keras_landmarks.models._task_model import TaskModel, images_of


@register
class VoteLandmarker(TaskModel):
    """Finds landmarks in 2D or 3D images: a backbone, `VoteHead` and `VoteDecode`.

    `compile()` needs no arguments, and `fit()` takes batches of `(images, {"points": (B, K, D)})`.
    A `loss` given to `compile` receives the points and the head's dictionary. `metrics` and
    `weighted_metrics` receive true and decoded points, in validation only.

    Args:
        backbone: Any Keras model from images (B, *S, C) to one feature map.
        num_landmarks: The number of landmarks, K.
        radius: How far votes reach, in input voxels. Two to three strides is a good start.
        stride: The backbone's stride. By default it is read from the backbone's shapes.
        threshold: The lowest probability that casts a vote.

    Shapes:
        (B, *S, C) -> `VoteDecode`'s "points", "scores", "spread" and "found".

    Example:
        >>> model = VoteLandmarker(unet((None, None, 1), widths=(8, 16)), 5, radius=6)
        >>> model(np.zeros((2, 24, 32, 1)))["points"].shape == (2, 5, 2)
        True
    """

    measured_output = "points"
    cloned_attributes = ("num_landmarks", "radius", "stride", "threshold")

    def __init__(
        self,
        backbone: keras.Model,
        num_landmarks: int,
        *,
        radius: float,
        stride: int | None = None,
        threshold: float = 0.5,
        **kwargs: Any,
    ) -> None:
        crops, images = declared_input(backbone), declared_input(backbone)
        stride = stride or stride_of(backbone)
        head = VoteHead(num_landmarks, radius=radius / stride, name="head")
        network = keras.Model(crops, head(backbone(crops)), name="network")
        decoder = VoteDecode(radius=radius, stride=stride, threshold=threshold, name="decoder")
        super().__init__(images, decoder(network(images)), **kwargs)
        self.num_landmarks = head.num_landmarks
        self.radius = decoder.radius
        self.stride = decoder.stride
        self.threshold = threshold

    @property
    def network(self) -> keras.Model:
        """The model from images to undecoded votes."""
        return self.get_layer("network")

    @property
    def decoder(self) -> VoteDecode:
        return self.get_layer("decoder")

    @property
    def backbone(self) -> keras.Model:
        return self.network.layers[1]

    def vote_loss(
        self, points: Tensor, votes: dict[str, Tensor], sample_weight: Tensor | None = None
    ) -> Tensor:
        default = VoteLoss(radius=self.radius, stride=self.stride)
        return self.labels_loss("points", default, points, votes, sample_weight)

    def network_loss(
        self,
        inputs: Any,
        labels: dict[str, Tensor],
        training: bool,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        votes = self.network(images_of(inputs), training=training)
        return self.vote_loss(labels["points"], votes, sample_weight)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "num_landmarks": self.num_landmarks,
            "radius": self.radius,
            "stride": self.stride,
            "threshold": self.threshold,
        }
