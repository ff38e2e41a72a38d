from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.layers._base import Shape
from keras_landmarks.layers.planar_conv import PlanarConv
from keras_landmarks.layers.residual_block import ResidualBlock
from keras_landmarks.models._rescaling import rescaling
from keras_landmarks.models._timm_weights import Checkpoint

DEFAULT_WIDTHS, DEFAULT_BLOCKS, DEFAULT_STEM_STRIDE = (32, 64, 128), 2, 2
IMAGENET_STEM_WIDTH, IMAGENET_STEM_STRIDE = 64, 4


def resnet(
    input_shape: Shape = (None, None, 3),
    *,
    widths: Sequence[int] | None = None,
    blocks: int | Sequence[int] | None = None,
    bottleneck: bool | None = None,
    stem_stride: int | None = None,
    stride: int | Sequence[int] | None = None,
    weights: str | Path | None = None,
    name: str | None = None,
) -> keras.Model:
    """A 2D or 3D ResNet backbone: a stem, then stages that each halve the resolution.

    Args:
        input_shape: (*S, C), without the batch. Sizes may be None.
        widths: Channels of each stage. Default: (32, 64, 128).
        blocks: Residual blocks in each stage, or one number for all. Default: 2.
        bottleneck: Whether the blocks are bottlenecks. Default: False.
        stem_stride: The stride of the first stage: 1, 2, 4 or 8. Default: 2.
        stride: The stride of the stage to return, or several strides for a list of tensors. Later
            stages are left out. Default: the last stage.
        weights: "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", or a folder with the files of
            one. They set `widths`, `blocks`, `bottleneck` and `stem_stride`, with strides 4 to 32.
            The model then takes RGB values from 0 to 255, and normalises them itself.
        name: The model's name.

    Shapes:
        (B, *S, C) -> (B, *ceil(S / stride), that stage's width)

    Example:
        >>> backbone = resnet((None, None, None, 1), widths=(4, 8))
        >>> tuple(backbone(keras.ops.ones((1, 16, 12, 9, 1))).shape)
        (1, 4, 3, 3, 8)
    """
    if len(input_shape) not in (3, 4) or input_shape[-1] is None:
        raise InputError(
            f"input_shape is two or three sizes, then the channels. Received: {input_shape}"
        )
    images = keras.Input(input_shape, name="images")
    checkpoint = None
    if weights is None:
        widths = DEFAULT_WIDTHS if widths is None else tuple(map(int, widths))
        blocks = _blocks_of_stages(DEFAULT_BLOCKS if blocks is None else blocks, widths)
        stem_stride = DEFAULT_STEM_STRIDE if stem_stride is None else stem_stride
        features = _light_stem(images, widths[0], stem_stride)
    else:
        if any(given is not None for given in (widths, blocks, bottleneck, stem_stride)):
            raise InputError(f"{weights} fixes widths, blocks, bottleneck and stem_stride.")
        if len(input_shape) != 3 or input_shape[-1] != 3:
            raise InputError(f"{weights} takes 2D RGB images. Received input_shape: {input_shape}")
        checkpoint = Checkpoint(weights)
        widths, blocks = checkpoint.architecture.widths, checkpoint.architecture.blocks
        bottleneck, stem_stride = checkpoint.architecture.bottleneck, IMAGENET_STEM_STRIDE
        features = _imagenet_stem(images, checkpoint)

    offered = [stem_stride * 2**stage for stage in range(len(widths))]
    stride = offered[-1] if stride is None else stride
    wanted = np.ravel(stride).tolist()
    if not wanted or not set(wanted) <= set(offered):
        raise InputError(f"This resnet has strides {offered}. Received stride: {stride}")
    blocks = blocks[: offered.index(max(wanted)) + 1]

    stages = {}
    for stage, count in enumerate(blocks):
        for index in range(count):
            features = ResidualBlock(
                widths[stage],
                strides=2 if stage and not index else 1,
                bottleneck=bool(bottleneck),
                name=f"stage{stage + 1}_block{index + 1}",
            )(features)
        stages[offered[stage]] = features
    outputs = [stages[each] for each in wanted] if np.ndim(stride) else stages[wanted[0]]
    model = keras.Model(images, outputs, name=name)
    if checkpoint:
        checkpoint.load_into(model, blocks)
    return model


def _blocks_of_stages(blocks: int | Sequence[int], widths: Sequence[int]) -> tuple[int, ...]:
    counts = tuple(np.ravel(blocks).tolist()) * (1 if np.ndim(blocks) else len(widths))
    if not widths or len(counts) != len(widths) or min(widths) < 1:
        raise InputError(
            "Each stage needs a positive width and a number of blocks. "
            f"Received widths: {widths}, blocks: {blocks}"
        )
    if counts[0] < 0 or any(count < 1 for count in counts[1:]):
        raise InputError(f"Only the first stage may have no blocks. Received blocks: {blocks}")
    return counts


def _light_stem(features: keras.KerasTensor, width: int, stride: int) -> keras.KerasTensor:
    """Downsamples by strided convolutions of size 3, because LiteRT has no 3D pooling."""
    if stride not in (1, 2, 4, 8):
        raise InputError(f"stem_stride is 1, 2, 4 or 8. Received: {stride}")
    steps = max(stride.bit_length() - 1, 1)
    for step in range(1, steps + 1):
        filters = max(width >> (steps - step), min(width, 8))
        features = convolution_unit(features, filters, 3, min(stride, 2), f"stem{step}")
    return features


def _imagenet_stem(images: keras.KerasTensor, checkpoint: Checkpoint) -> keras.KerasTensor:
    features = rescaling(1 / (255 * checkpoint.std), -checkpoint.mean / checkpoint.std)(images)
    features = convolution_unit(features, IMAGENET_STEM_WIDTH, 7, 2, "stem")
    # "same" pooling would shift with the parity of the size. After a ReLU, zeros pad harmlessly.
    features = keras.layers.ZeroPadding2D(1, data_format="channels_last")(features)
    return keras.layers.MaxPooling2D(3, 2, data_format="channels_last")(features)


def convolution_unit(
    features: keras.KerasTensor, filters: int, size: int, strides: int, name: str
) -> keras.KerasTensor:
    convolution = PlanarConv(filters, size, strides=strides, use_bias=False, name=f"{name}_conv")
    normalization = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=f"{name}_norm")
    return keras.layers.ReLU()(normalization(convolution(features)))
