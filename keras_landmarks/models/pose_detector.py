import json
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._geometry.keypoints import DEFAULT_SIGMA
from keras_landmarks._ops.pose_targets import labels_on_canvas
from keras_landmarks.layers._base import register
from keras_landmarks.layers._keypoint_refine import KeypointRefine
from keras_landmarks.layers.batch_keypoint_nms import BatchKeypointNMS
from keras_landmarks.layers.letterbox import Letterbox
from keras_landmarks.layers.unletterbox import Unletterbox
from keras_landmarks.layers.vote_aggregation import VoteAggregation2D
from keras_landmarks.losses._pose_loss import TOO_LARGE_A_CLASS, PoseLoss
from keras_landmarks.models._config import HasMetadata, saved_arguments
from keras_landmarks.models._pose_network import (
    CANDIDATE_STRIDE,
    VOTE_STRIDE,
    light_backbone,
    pose_network,
    stage_strides,
)
from keras_landmarks.models._task_model import TaskModel, images_of

VOTE_THRESHOLD = 0.05


@register
class PoseDetector(HasMetadata, TaskModel):
    """Detects objects and their keypoints, with letterboxing, NMS and refinement in the graph.

    `compile()` and `fit()` train it on batches of (images, labels), with labels in the images'
    own pixels:

    - "boxes" (B, M, 4) as x1, y1, x2, y2. A box of zeros is padding.
    - "keypoints" (B, M, K, 2) as x, y with NaN where unlabelled, or (B, M, K, 3), where a third
      value of 0 means unlabelled too.
    - Optionally "classes" (B, M), where -1 is padding; "crowd" (B, M); and "areas" (B, M) for
      OKS, which default to the areas of the boxes.
    - Optionally "hidden" (B, M, K), for labelled keypoints that should get a low confidence.
    - Optionally "axes" (B, 2, 2), the matrix by which each image was turned, mirrored and zoomed.

    Labels may also be ragged along M, as one array for each image or as a `tf.RaggedTensor`.

    Args:
        num_keypoints: The number of keypoints of an object, K.
        num_classes: The number of object classes.
        image_size: Each image's longer side is resized to this.
        object_size: The side of a typical object after that resizing.
        sigmas: Each keypoint's tolerance in OKS. Default: 0.05.
        backbone: A model from RGB values of 0 to 255 to a list of features at strides 4, 8, 16
            and so on, such as `resnet(weights=..., stride=(4, 8, 16))`. The default is a small
            ResNet that suits objects of up to about 150 pixels.
        width: Channels of the layers between the backbone and the outputs.
        refine: Whether votes from nearby cells refine the keypoints.
        half_mass: A keypoint with fewer of those votes than this, out of about twelve, has a
            confidence below 0.5, as when it is hidden or wrong. With None, the votes play no part.
        label_offset: Whether to learn one shift that all labels have in the image, whichever way
            their objects lie. Turned training images then need "axes".
        metric, iou_threshold, score_threshold, max_detections, class_agnostic: As for
            `BatchKeypointNMS`.
        metadata: Names and skeleton, as plain JSON values. Exports include them.

    Shapes:
        uint8 RGB (B, H, W, 3) -> `BatchKeypointNMS`'s dictionary, in the pixels of the images

    Example:
        >>> model = PoseDetector(5, image_size=64, max_detections=10)
        >>> model(keras.ops.zeros((2, 30, 50, 3), "uint8"))["keypoints"].shape == (2, 10, 5, 3)
        True
    """

    labels_list_objects = True
    cloned_attributes = ("_pose_loss", "_options", "_metadata_text")

    def __init__(
        self,
        num_keypoints: int,
        *,
        num_classes: int = 1,
        image_size: int = 640,
        object_size: float = 64.0,
        sigmas: Sequence[float] | None = None,
        backbone: keras.Model | None = None,
        width: int = 64,
        refine: bool = True,
        half_mass: float | None = 5.0,
        label_offset: bool = False,
        metric: str = "iou",
        iou_threshold: float = 0.45,
        score_threshold: float = 0.25,
        max_detections: int = 100,
        class_agnostic: bool = False,
        metadata: Mapping[str, Any] | None = None,
        name: str = "pose_detector",
        **kwargs: Any,
    ) -> None:
        sigmas = [DEFAULT_SIGMA] * num_keypoints if sigmas is None else list(map(float, sigmas))
        if len(sigmas) != num_keypoints:
            raise ValueError(f"Expected {num_keypoints} sigmas. Received: {sigmas}")
        backbone = backbone or light_backbone()
        # A saved file holds only these arguments and the backbone, and finds the other weights by
        # class and order. So any change to the graph or its constants needs a new argument.
        shape: dict[str, Any] = {
            "num_keypoints": int(num_keypoints),
            "num_classes": int(num_classes),
            "object_size": float(object_size),
            "width": int(width),
            "label_offset": bool(label_offset),
        }
        suppression: dict[str, Any] = {
            "metric": metric,
            "sigmas": sigmas,
            "iou_threshold": float(iou_threshold),
            "score_threshold": float(score_threshold),
            "max_detections": int(max_detections),
            "class_agnostic": class_agnostic,
        }
        network = pose_network(backbone, votes=refine, **shape)
        letterbox = Letterbox(int(image_size), multiple=stage_strides(len(backbone.outputs))[-1])

        images = keras.Input((None, None, 3), dtype="uint8", name="images")
        canvas = letterbox(images)
        raw = network(canvas["images"])
        detections = BatchKeypointNMS(**suppression)(raw["boxes"], raw["scores"], raw["keypoints"])
        if refine:
            aggregate = VoteAggregation2D(threshold=VOTE_THRESHOLD)
            heatmaps = aggregate(raw["probabilities"], raw["offsets"])
            detections = KeypointRefine(stride=VOTE_STRIDE, half_mass=half_mass)(
                detections, heatmaps
            )
        if label_offset:
            canvas = {**canvas, "offset": canvas["offset"] - raw["label_offset"]}
        super().__init__(images, Unletterbox()(detections, canvas), name=name, **kwargs)

        self._pose_loss = PoseLoss(sigmas, stride=CANDIDATE_STRIDE, vote_stride=VOTE_STRIDE)
        options = {**shape, **suppression, "image_size": int(image_size), "refine": refine}
        options["half_mass"] = half_mass and float(half_mass)
        # Stored as text, so that Keras does not wrap the list of sigmas in order to track it.
        self._options = json.dumps(options)
        self.metadata = dict(metadata or {})

    @property
    def letterbox(self) -> Letterbox:
        return self.layers[1]

    @property
    def network(self) -> keras.Model:
        """The model from a canvas to undecoded candidates and votes."""
        return self.get_layer("network")

    @property
    def backbone(self) -> keras.Model:
        return self.network.layers[1]

    def with_options(self, **changes: Any) -> "PoseDetector":
        """A copy with the same weights and changed arguments, like `image_size` or a threshold."""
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
        canvas = self.letterbox(images_of(inputs))
        outputs = self.network(canvas["images"], training=training)
        shift = outputs.get("label_offset", 0.0)
        if "label_offset" in outputs and "axes" in labels:
            shift = ops.sum(ops.cast(labels["axes"], "float32") * shift[:, None], -1)
        on_canvas = labels_on_canvas(labels, canvas["scale"], canvas["offset"] - shift)
        return self._pose_loss(on_canvas, outputs, sample_weight)

    def host_labels(self, labels: Any) -> Any:
        labels = super().host_labels(labels)
        # The loss checks this too, but a compiled step cannot fail on values.
        if isinstance(labels, Mapping) and "classes" in labels:
            count = json.loads(self._options)["num_classes"]
            if (ops.convert_to_numpy(labels["classes"]) >= count).any():
                raise ValueError(f"{TOO_LARGE_A_CLASS} The model has num_classes={count}.")
        return labels

    def get_config(self) -> dict[str, Any]:
        backbone = keras.saving.serialize_keras_object(self.backbone)
        options = {**json.loads(self._options), "metadata": self.metadata}
        return {**options, "backbone": backbone, "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PoseDetector":
        # A file of format 1 lacks the key, and keeps the confidences that it had.
        arguments: dict[str, Any] = {"half_mass": None, **saved_arguments(config)}
        return cls(**arguments)
