"""What a task model finds out about a backbone, from its shapes alone."""

import math

import keras

from keras_landmarks._backend import Tensor

PROBE_SIZE = 256


def declared_input(backbone: keras.Model) -> keras.KerasTensor:
    """A new input named "images", like the backbone's own."""
    if not getattr(backbone, "inputs", None):
        raise ValueError(
            f"The backbone {backbone.name!r} has no declared input. "
            "Wrap it: inputs = keras.Input(...); keras.Model(inputs, backbone(inputs))."
        )
    return keras.Input(backbone.inputs[0].shape[1:], dtype=backbone.inputs[0].dtype, name="images")


def stride_of(backbone: keras.Model) -> int:
    grid, cells = _probed(backbone, PROBE_SIZE)
    if len(cells) == len(grid) and all(cells):
        stride = max(round(grid[0] / cells[0]), 1)
        if all(
            count in (size // stride, math.ceil(size / stride))
            for size, count in zip(grid, cells, strict=True)
        ):
            return stride
    raise ValueError(
        "The backbone must give one feature map, at one whole stride on every axis. If its shapes "
        f"hide that stride, pass stride=. For an input of {tuple(grid)} it gave {tuple(cells)}"
    )


def size_multiple_of(backbone: keras.Model, stride: int) -> int:
    """The power of two that must divide a free size, for the features to cover the whole image."""
    for multiple in (2**power for power in range(PROBE_SIZE.bit_length())):
        try:
            grid, cells = _probed(backbone, PROBE_SIZE + multiple, _Traced(backbone))
        except (
            ValueError,
            TypeError,
            RuntimeError,
        ):  # Its skip connections do not fit at this size.
            continue
        if all(
            not count or count * stride >= size for size, count in zip(grid, cells, strict=False)
        ):
            return multiple
    raise ValueError(
        f"At a stride of {stride}, the features of the backbone {backbone.name!r} must cover the "
        'whole image. Give its layers padding="same", and free sizes.'
    )


class _Traced(keras.layers.Layer):
    """Has the backend work out a model's shapes. Keras's own rules overlook sizes that differ."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self.model, self.built = model, True

    def call(self, images: Tensor) -> Tensor:
        return self.model(images)


def _probed(
    backbone: keras.Model, free_size: int, layer: keras.Layer | None = None
) -> tuple[list[int], list[int]]:
    """The spatial sizes of an input, and those of the features, if there is one feature map."""
    *grid, channels = backbone.inputs[0].shape[1:]
    grid = [size or free_size for size in grid]
    features = (layer or backbone)(keras.Input((*grid, channels), dtype=backbone.inputs[0].dtype))
    return grid, list(features.shape[1:-1]) if isinstance(features, keras.KerasTensor) else []
