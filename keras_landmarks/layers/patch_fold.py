from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_landmarks._backend import Tensor
from keras_landmarks._ops.patches import Window, fold, fold_mean, patch_cells
from keras_landmarks._ops.tensors import sizes
from keras_landmarks.layers._base import Shape, register
from keras_landmarks.layers._windows import PerAxis, WindowLayer, checked, per_axis

REDUCTIONS = {"sum": fold, "mean": fold_mean}


@register
class PatchFold(WindowLayer):
    """Puts patches back where `PatchExtract`, given the same arguments, took them from.

    Args:
        size, strides, dilation_rate, padding: As for `PatchExtract`.
        reduction: "sum" adds overlapping patches, as torch's `fold` does. "mean" averages them,
            which undoes `PatchExtract`. A cell that no patch covers is 0.
        output_size: The result's spatial size. With strides, several sizes give the same grid.
            The default is grid * strides for "same", and otherwise the smallest of them.

    Call arguments:
        patches: Flat or not, as `PatchExtract` gives them.
        like: Optionally a tensor (B, *S, any), whose spatial size the result takes.

    Shapes:
        (B, *grid, prod(size) * C) or (B, *grid, *size, C) -> (B, *S, C)

    Example:
        >>> import numpy as np
        >>> image = PatchFold(2)(np.ones((1, 2, 2, 4), "float32"))
        >>> keras.ops.convert_to_numpy(image)[0, :, :, 0].tolist()
        [[1.0, 2.0, 1.0], [2.0, 4.0, 2.0], [1.0, 2.0, 1.0]]
    """

    def __init__(
        self,
        size: PerAxis,
        *,
        strides: PerAxis = 1,
        dilation_rate: PerAxis = 1,
        padding: str | PerAxis = "valid",
        reduction: str = "sum",
        output_size: PerAxis | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(size, strides, dilation_rate, padding, **kwargs)
        if reduction not in REDUCTIONS:
            raise ValueError(f'reduction must be "sum" or "mean". Received: {reduction!r}')
        self.reduction = reduction
        self.output_size = None if output_size is None else checked("output_size", output_size)

    def call(self, patches: Tensor, like: Tensor | None = None) -> Tensor:
        shape = self.compute_output_shape(
            tuple(patches.shape), None if like is None else tuple(like.shape)
        )
        windows = self._windows(len(shape) - 2)
        batch, *grid = sizes(patches)[: len(shape) - 1]
        lengths = self._lengths(windows, grid, None if like is None else sizes(like))
        flat = ops.reshape(patches, [batch, *grid, patch_cells(windows) * shape[-1]])
        # Sums lose precision in 16 bits, and overflow in 8.
        wide = ops.cast(flat, "float64" if self.compute_dtype == "float64" else "float32")
        return ops.cast(REDUCTIONS[self.reduction](wide, windows, lengths), self.compute_dtype)

    def _lengths(self, windows: list[Window], grid: Sequence[Any], like_shape: Any) -> list[Any]:
        if like_shape is not None:
            return list(per_axis("like, of size", like_shape[1:-1], len(windows)))
        if self.output_size is not None:
            return list(per_axis("output_size", self.output_size, len(windows)))
        return [
            None if count is None else window.length(count)
            for count, window in zip(grid, windows, strict=True)
        ]

    def compute_output_shape(self, patches_shape: Shape, like_shape: Shape | None = None) -> Any:
        rank = {4: 2, 5: 3, 6: 2, 8: 3}.get(len(patches_shape), 2)
        windows = self._windows(rank)
        grid, patch = patches_shape[1 : 1 + rank], tuple(patches_shape[1 + rank :])
        size, cells = tuple(window.size for window in windows), patch_cells(windows)
        last = patch[-1] if patch else None
        if last is None or (last % cells if len(patch) == 1 else patch[:-1] != size):
            raise ValueError(
                f"Patches of size {size} have the shape (batch, *grid, {cells} * channels) or "
                f"(batch, *grid, *{size}, channels). Received shape: {patches_shape}"
            )
        lengths = self._lengths(windows, grid, like_shape)
        for count, length, window in zip(grid, lengths, windows, strict=True):
            if None not in (count, length) and (length < 1 or window.count(length) != count):
                raise ValueError(
                    f"An output of size {tuple(lengths)} does not have a grid of {grid} patches. "
                    "Use the size, strides, dilation_rate and padding that extracted them."
                )
        return (patches_shape[0], *lengths, last // cells if len(patch) == 1 else last)
