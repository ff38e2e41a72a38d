"""Checks the arguments that lay out patches: one integer for all axes, or one for each axis."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import keras

from keras_landmarks._ops.patches import Window
from keras_landmarks.layers._base import Shape

PerAxis = int | Sequence[int]


def checked(name: str, value: Any, minimum: int = 1) -> int | tuple[int, ...]:
    """Validates `value`, and returns it as plain integers that a config can hold."""
    items = list(value) if hasattr(value, "__len__") else [value]
    whole = all(isinstance(item, Integral) and int(item) >= minimum for item in items)
    if not whole or (hasattr(value, "__len__") and len(items) not in (2, 3)):
        raise ValueError(
            f"{name} must be an integer of at least {minimum}, or one for each of 2 or 3 axes. "
            f"Received: {value!r}"
        )
    return int(value) if len(items) == 1 else tuple(map(int, items))


def per_axis(name: str, value: PerAxis, rank: int) -> tuple[int, ...]:
    values = (value,) * rank if isinstance(value, int) else tuple(value)
    if len(values) != rank:
        raise ValueError(f"The input has {rank} spatial axes. Received {name}: {value}")
    return values


def spatial_rank(shape: Shape) -> int:
    if len(shape) not in (4, 5) or shape[-1] is None:
        raise ValueError(
            f"Expected (batch, *2 or 3 spatial axes, known channels). Received shape: {shape}"
        )
    return len(shape) - 2


class WindowLayer(keras.layers.Layer):
    """What `PatchExtract` and `PatchFold` share, so that equal arguments mean equal patches."""

    def __init__(
        self,
        size: PerAxis,
        strides: PerAxis,
        dilation_rate: PerAxis,
        padding: str | PerAxis,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(padding, str) and padding.lower() not in ("valid", "same"):
            raise ValueError(f'padding must be "valid", "same" or a number. Received: {padding!r}')
        self.size = checked("size", size)
        self.strides = checked("strides", strides)
        self.dilation_rate = checked("dilation_rate", dilation_rate)
        self.padding = (
            padding.lower() if isinstance(padding, str) else checked("padding", padding, 0)
        )

    def _windows(self, rank: int) -> list[Window]:
        paddings: Sequence[int | str]
        if isinstance(self.padding, str):
            paddings = ["same" if self.padding == "same" else 0] * rank
        else:
            paddings = per_axis("padding", self.padding, rank)
        names = ("size", "strides", "dilation_rate")
        size, strides, dilation = (per_axis(name, getattr(self, name), rank) for name in names)
        return [Window(*axis) for axis in zip(size, strides, dilation, paddings, strict=True)]
