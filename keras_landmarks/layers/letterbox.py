from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._geometry.letterbox import draw_on_canvas, height_and_width, place
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Float32Layer, Shape, register


@register
class Letterbox(Float32Layer):
    """Resizes images of any size without distortion, and centres them on a canvas.

    `Unletterbox` maps detections back to the pixels of the original images.

    Args:
        size: The canvas: (height, width), or one integer for a square.
        multiple: Pad only up to a multiple of this, not up to `size`. It saves a fully
            convolutional network the work on the margins.
        fill: The value of the margins. Pixel values keep their range.

    Shapes:
        (B, H, W, C) -> "images", float32 (B, *size, C), and three (B, 2) tensors in (x, y) order:
        a point p lands on `p * "scale" + "offset"`, and "extent" is (W, H).

    Example:
        >>> canvas = Letterbox(64)(keras.ops.zeros((1, 16, 32, 3), "uint8"))
        >>> tuple(canvas["images"].shape), keras.ops.convert_to_numpy(canvas["offset"]).tolist()
        ((1, 64, 64, 3), [[0.0, 16.0]])
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        multiple: int | None = None,
        fill: float = 114,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if multiple is not None and multiple < 1:
            raise ValueError(f"multiple must be positive. Received: {multiple}")
        self.size = height_and_width(size, "size")
        self.multiple = None if multiple is None else int(multiple)
        self.fill = fill
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, images: Tensor) -> dict[str, Tensor]:
        batch, height, width, channels = sizes(images)
        known = None not in tuple(images.shape[1:3])
        placement = place(
            (height, width) if known else ops.stack([height, width]), self.size, self.multiple
        )
        canvas = draw_on_canvas(images, placement, self.fill)
        canvas_size = sizes(canvas)[1:3] if self.multiple else self.size
        pairs = {"scale": placement.scale, "offset": placement.offset, "extent": placement.extent}
        return {
            # Dynamic padding loses the static sizes, which the next layer needs.
            "images": ops.reshape(canvas, [batch, *canvas_size, channels]),
            **{
                name: ops.tile(ops.reshape(ops.convert_to_tensor(xy), [1, 2]), [batch, 1])
                for name, xy in pairs.items()
            },
        }

    def compute_output_shape(self, images_shape: Shape) -> dict[str, Shape]:
        batch, _, _, channels = images_shape
        canvas = (None, None) if self.multiple else self.size
        pairs = dict.fromkeys(("scale", "offset", "extent"), (batch, 2))
        return {"images": (batch, *canvas, channels), **pairs}
