"""The backbone that the pixels task trains for instance masks."""

from collections.abc import Sequence

import keras
from numpy.typing import ArrayLike

from keras_landmarks.models._log_levels import log_levels, mostly_edges
from keras_landmarks.models.unet import unet

STRIDE = 2
# On a black background, the steps between the lowest levels would outweigh every real edge.
FLOOR = 3.0


def instance_backbone(
    widths: Sequence[int], *, intensity_range: ArrayLike, dtype: str, channels: int
) -> keras.Model:
    """Raw (B, H, W, C) -> features at STRIDE."""
    images = keras.Input((None, None, channels), dtype=dtype)
    network = unet((None, None, channels), widths=widths, blocks=_blocks(widths), stride=STRIDE)
    first = network.layers[1].kernel
    first.assign(mostly_edges(first.shape) / 4)
    return keras.Model(images, network(log_levels(images, intensity_range, FLOOR)), name="backbone")


def context_of(widths: Sequence[int]) -> int:
    """No pixel that is further away than this changes a pixel's answer."""
    strides = [STRIDE * 2**level for level in range(len(widths))]
    down = sum(s // 2 + 2 * depth * s for s, depth in zip(strides, _blocks(widths), strict=True))
    return down + 2 * sum(strides[:-1]) + STRIDE


def _blocks(widths: Sequence[int]) -> list[int]:
    return [int(level > 0) for level in range(len(widths))]
