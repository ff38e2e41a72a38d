from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_landmarks.layers import PlanarConv, ResidualBlock
from keras_landmarks.layers._upsample_onto import UpsampleOnto


def unet(
    input_shape: Sequence[int | None] = (None, None, None, 1),
    *,
    widths: Sequence[int] = (24, 48, 96),
    blocks: int | Sequence[int] = 1,
    stride: int = 2,
    name: str | None = None,
) -> keras.Model:
    """A residual U-Net in 2D or 3D that takes any size, and whose 3D form trains fast on CPUs.

    Args:
        input_shape: (*S, C). Sizes may be None.
        widths: Channels of the levels at strides 2, 4, 8 and so on.
        blocks: The number of `ResidualBlock`s in the encoder, for all levels or for each.
        stride: The stride of the returned features: 1, or the stride of a level.
        name: The model's name.

    Shapes:
        (B, *S, C) -> (B, *ceil(S / stride), width of that level)

    Example:
        >>> tuple(unet((None, None, 3), stride=4)(np.zeros((1, 30, 41, 3))).shape)
        (1, 8, 11, 48)
    """
    widths = [int(width) for width in widths]
    strides = [2**level for level in range(len(widths) + 1)]
    depths = np.ravel(blocks).tolist() * (1 if np.ndim(blocks) else len(widths))
    if stride not in strides or len(depths) != len(widths):
        raise ValueError(
            f"With {len(widths)} widths, stride must be one of {strides} and blocks must have as "
            f"many entries. Received: stride={stride}, blocks={blocks}"
        )
    images = keras.Input(tuple(input_shape), name="images")
    features = _convolved(images, widths[0], 3) if stride == 1 else images
    skips = [features]
    for level, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        # A kernel of size 4 covers every voxel equally often, so thin structures are not aliased.
        features = _convolved(features, width, 3 if level else 4, strides=2)
        for _ in range(depth):
            features = ResidualBlock(width)(features)
        skips.append(features)
    for skip in reversed(skips[strides.index(stride) : -1]):
        merged = UpsampleOnto()(PlanarConv(skip.shape[-1], 1, use_bias=False)(features), skip)
        features = _convolved(merged, skip.shape[-1], 3)
    return keras.Model(images, features, name=name)


def _convolved(features: Any, filters: int, size: int, strides: int = 1) -> Any:
    features = PlanarConv(filters, size, strides=strides, use_bias=False)(features)
    return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(features))
