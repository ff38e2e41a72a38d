import math
from typing import Any

from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.attention import attend
from keras_landmarks._ops.patches import Window, extract, fold_mean
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Float32Layer, Shape, register
from keras_landmarks.layers._windows import PerAxis, checked, per_axis, spatial_rank


@register
class ContextualAttention(Float32Layer):
    """Rebuilds each patch of `queries` from the patches of `keys` that resemble it, in 2D or 3D.

    A key patch's weight is the softmax of `softmax_scale` times its cosine with the query patch.
    The weighted patches are folded back, and averaged where they overlap. Both maps are padded
    with zeros, as by "same". An image with no usable key gives zeros.

    Args:
        size: The size of the patches: one integer for all axes, or one for each.
        strides: The step between patches, at most `size`. In 2D, 2 takes a sixteenth of the time.
        softmax_scale: Higher values give more of the weight to the single best match.
        chunk_size: The number of queries matched at a time. The similarities take 4 * chunk_size
            bytes for each key patch, in the gradient too.

    Call arguments:
        queries: (B, *S, C).
        keys: (B, *T, C). By default the queries.
        key_mask: (B, *T) or (B, *T, 1), true or 1 where usable. A key patch that covers any
            other cell gets no weight.
        values: (B, *T, V), the map to copy from. By default the keys.

    Shapes:
        The result is (B, *S, V), in float32.

    Example:
        >>> import numpy as np
        >>> image = np.random.default_rng(0).normal(size=(1, 6, 5, 8)).astype("float32")
        >>> rebuilt = ContextualAttention(softmax_scale=100)(image, image)
        >>> np.allclose(keras.ops.convert_to_numpy(rebuilt), image, atol=1e-4)
        True
    """

    def __init__(
        self,
        size: PerAxis = 3,
        *,
        strides: PerAxis = 1,
        softmax_scale: float = 10.0,
        chunk_size: int = 512,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if chunk_size < 1 or not 0 < softmax_scale < math.inf:
            raise ValueError(
                "chunk_size and softmax_scale must be positive. "
                f"Received: {chunk_size} and {softmax_scale}"
            )
        self.size = checked("size", size)
        self.strides = checked("strides", strides)
        self.softmax_scale = softmax_scale
        self.chunk_size = chunk_size

    def call(
        self,
        queries: Tensor,
        keys: Tensor | None = None,
        key_mask: Tensor | None = None,
        values: Tensor | None = None,
    ) -> Tensor:
        others = [None if x is None else tuple(x.shape) for x in (keys, key_mask, values)]
        self.compute_output_shape(tuple(queries.shape), *others)
        windows = self._windows(len(queries.shape) - 2)
        keys = queries if keys is None else keys
        hidden = ops.zeros([*sizes(keys)[:-1], 1], "bool")
        if key_mask is not None:
            if len(key_mask.shape) < len(keys.shape):
                key_mask = ops.expand_dims(key_mask, -1)
            hidden = ops.cast(key_mask, "float32") < 0.5

        def rows(cells: Tensor) -> Tensor:
            patches = extract(ops.cast(cells, "float32"), windows)
            batch, *grid, features = sizes(patches)
            return ops.reshape(patches, [batch, math.prod(grid), features])

        def visible_rows(cells: Tensor) -> Tensor:
            # Masked cells may hold NaN, which a weight of zero would not remove.
            return rows(ops.where(hidden, 0.0, ops.cast(cells, "float32")))

        key_rows = visible_rows(keys)
        mixed = attend(
            self.softmax_scale * _unit(rows(queries)),
            _unit(key_rows),
            key_rows if values is None else visible_rows(values),
            1 - ops.amax(rows(hidden), -1),
            self.chunk_size,
        )
        batch, *lengths, _ = sizes(queries)
        grid = [window.count(length) for window, length in zip(windows, lengths, strict=True)]
        return fold_mean(ops.reshape(mixed, [batch, *grid, mixed.shape[-1]]), windows, lengths)

    def _windows(self, rank: int) -> list[Window]:
        axes = zip(
            per_axis("size", self.size, rank), per_axis("strides", self.strides, rank), strict=True
        )
        windows = [Window(size, stride, padding="same") for size, stride in axes]
        if any(window.stride > window.size for window in windows):
            raise ValueError(
                "strides above size would leave cells uncovered. "
                f"Received: {self.strides} and {self.size}"
            )
        return windows

    def compute_output_shape(
        self,
        queries_shape: Shape,
        keys_shape: Shape | None = None,
        key_mask_shape: Shape | None = None,
        values_shape: Shape | None = None,
    ) -> Shape:
        rank = spatial_rank(queries_shape)
        self._windows(rank)
        keys_shape = keys_shape or queries_shape
        cells = keys_shape[:-1]
        flat_mask = key_mask_shape is not None and len(key_mask_shape) == len(cells)
        for name, shape, expected in [
            ("keys", keys_shape, (queries_shape[0], *[None] * rank, queries_shape[-1])),
            ("key_mask", key_mask_shape, cells if flat_mask else (*cells, 1)),
            ("values", values_shape, (*cells, None)),
        ]:
            if shape is not None and not _fits(shape, expected):
                raise ValueError(f"{name} must have the shape {expected}. Received: {shape}")
        return (*queries_shape[:-1], (values_shape or keys_shape)[-1])


def _unit(vectors: Tensor) -> Tensor:
    return ops.normalize(vectors, epsilon=1e-6)


def _fits(shape: Shape, expected: Shape) -> bool:
    sides = zip(shape, expected, strict=False)
    return len(shape) == len(expected) and all(None in x or x[0] == x[1] for x in sides)
