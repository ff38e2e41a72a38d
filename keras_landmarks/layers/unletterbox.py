from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._geometry.letterbox import to_image
from keras_landmarks.layers._base import Float32Layer, register


@register
class Unletterbox(Float32Layer):
    """Maps detections from a `Letterbox` canvas back to the pixels of the original images.

    Args:
        clip: Whether to move corners and keypoints that lie outside the image onto its edge.

    Shapes:
        layer(detections, canvas), the dictionaries of an NMS layer and of `Letterbox`
        -> detections of the same shapes. Padding stays zero.

    Example:
        >>> from keras_landmarks.layers import Letterbox
        >>> canvas = Letterbox(64)(keras.ops.zeros((1, 16, 32, 3)))
        >>> detections = {
        ...     "boxes": keras.ops.array([[[0.0, 16, 64, 48]]]),
        ...     "keypoints": keras.ops.array([[[[32.0, 32, 1]]]]),
        ...     "classes": keras.ops.array([[0]]),
        ... }
        >>> keras.ops.convert_to_numpy(Unletterbox()(detections, canvas)["boxes"]).tolist()
        [[[0.0, 0.0, 32.0, 16.0]]]
    """

    def __init__(self, *, clip: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.clip = clip

    def call(self, detections: dict[str, Tensor], canvas: dict[str, Tensor]) -> dict[str, Tensor]:
        scale, offset, extent = (
            ops.reshape(canvas[name], [-1, 1, 1, 2]) for name in ("scale", "offset", "extent")
        )
        real = ops.cast(detections["classes"] >= 0, "float32")
        real = ops.expand_dims(ops.expand_dims(real, -1), -1)

        def restore(points: Tensor) -> Tensor:
            points = to_image(points, scale, offset * real)
            return ops.minimum(ops.maximum(points, 0.0), extent) if self.clip else points

        boxes, keypoints = detections["boxes"], detections["keypoints"]
        corners = restore(ops.stack([boxes[..., :2], boxes[..., 2:]], 2))
        return {
            **detections,
            "boxes": ops.concatenate(ops.unstack(corners, axis=2), -1),
            "keypoints": ops.concatenate([restore(keypoints[..., :2]), keypoints[..., 2:]], -1),
        }

    def compute_output_spec(
        self, detections: dict[str, keras.KerasTensor], canvas: dict[str, keras.KerasTensor]
    ) -> dict[str, keras.KerasTensor]:
        return {name: keras.KerasTensor(x.shape, x.dtype) for name, x in detections.items()}
