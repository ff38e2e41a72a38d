from typing import Any

import keras
from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.patches import extract, patch_cells
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Shape, register
from keras_landmarks.layers._windows import PerAxis, WindowLayer, spatial_rank


@register
class PatchExtract(WindowLayer):
    """Every patch of an image or a volume, copied exactly, in `tf.image.extract_patches`' order.

    A patch larger than the padded input is an error. If the input's size is not known until the
    graph runs, the result is an empty grid instead.

    Args:
        size, strides, dilation_rate: One integer for all axes, or one for each.
        padding: "valid", "same" as in TensorFlow, or the zeros to add at each end, as in torch.
        flatten: Whether each patch is one vector, ordered (row, column, channel).

    Shapes:
        (B, *S, C) -> (B, *grid, prod(size) * C), or (B, *grid, *size, C) if not flattened

    Example:
        >>> import numpy as np
        >>> image = np.arange(9, dtype="float32").reshape(1, 3, 3, 1)
        >>> keras.ops.convert_to_numpy(PatchExtract(2)(image))[0, 1, 0].tolist()
        [3.0, 4.0, 6.0, 7.0]
    """

    def __init__(
        self,
        size: PerAxis,
        *,
        strides: PerAxis = 1,
        dilation_rate: PerAxis = 1,
        padding: str | PerAxis = "valid",
        flatten: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(size, strides, dilation_rate, padding, **kwargs)
        self.flatten = flatten

    def call(self, inputs: Tensor) -> Tensor:
        shape = self.compute_output_shape(tuple(inputs.shape))
        rank = len(inputs.shape) - 2
        patches = extract(inputs, self._windows(rank))
        if self.flatten:
            return patches
        return ops.reshape(patches, [*sizes(patches)[:-1], *shape[1 + rank :]])

    def compute_output_spec(self, inputs: Any) -> Any:
        spec = super().compute_output_spec(inputs)
        is_float = keras.backend.is_float_dtype(inputs.dtype)
        return spec if is_float else type(spec)(spec.shape, inputs.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        windows = self._windows(spatial_rank(input_shape))
        batch, *lengths, channels = input_shape
        assert channels is not None
        grid = [
            None if length is None else window.count(length)
            for length, window in zip(lengths, windows, strict=True)
        ]
        if 0 in grid:
            raise ValueError(
                f"A patch that spans {tuple(window.span for window in windows)} is larger than "
                f'the input. Use padding="same" or a smaller patch. Received shape: {input_shape}'
            )
        if self.flatten:
            return (batch, *grid, patch_cells(windows) * channels)
        return (batch, *grid, *(window.size for window in windows), channels)
