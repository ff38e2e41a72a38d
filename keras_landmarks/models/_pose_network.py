"""The trainable part of `PoseDetector`, which predicts candidates and votes on a canvas."""

from collections.abc import Sequence

import keras

from keras_landmarks.layers._pose_head import PoseHead
from keras_landmarks.layers.planar_conv import PlanarConv
from keras_landmarks.layers.vote_head import VoteHead
from keras_landmarks.models.resnet import convolution_unit, resnet

VOTE_STRIDE, CANDIDATE_STRIDE = 4, 8
DEFAULT_WIDTHS, DEFAULT_BLOCKS = (32, 64, 96), (0, 1, 2)
# An image size that every stride divides.
PROBE = 512


def stage_strides(count: int) -> list[int]:
    return [VOTE_STRIDE * 2**stage for stage in range(count)]


def light_backbone(
    widths: Sequence[int] = DEFAULT_WIDTHS, blocks: Sequence[int] = DEFAULT_BLOCKS
) -> keras.Model:
    images = keras.Input((None, None, 3))
    stages = resnet(
        widths=widths, blocks=blocks, stem_stride=VOTE_STRIDE, stride=stage_strides(len(widths))
    )
    return keras.Model(images, stages(keras.layers.Rescaling(1 / 64, -114 / 64)(images)))


def pose_network(
    backbone: keras.Model,
    *,
    num_keypoints: int,
    num_classes: int,
    object_size: float,
    width: int,
    votes: bool,
    label_offset: bool,
) -> keras.Model:
    """The canvas's sides must be multiples of the backbone's last stride."""
    images = keras.Input((None, None, 3))
    probe = keras.KerasTensor((1, PROBE, PROBE, 3))
    shapes = [x.shape for x in keras.tree.flatten(backbone.compute_output_spec(probe))]
    strides = [PROBE // shape[1] if shape[1] else None for shape in shapes]
    if strides != stage_strides(max(len(strides), 2)):
        raise ValueError(
            "The backbone must return features at strides 4, 8 and optionally 16 and beyond. "
            f"Received strides: {strides}"
        )
    finest, *coarser = backbone(images)
    features = coarser.pop()
    while coarser:
        features = _merge(features, coarser.pop(), width, f"merge{len(coarser) + 1}")
    head = PoseHead(
        num_keypoints,
        num_classes=num_classes,
        stride=CANDIDATE_STRIDE,
        object_size=object_size,
        label_offset=label_offset,
        name="pose_head",
    )
    outputs = head(convolution_unit(features, width, 3, 1, "candidates"))
    if votes:
        fine = _merge(features, finest, width // 2, "merge0")
        outputs |= VoteHead(num_keypoints, radius=1, name="vote_head")(fine)
    return keras.Model(images, outputs, name="network")


def _merge(
    coarse: keras.KerasTensor, fine: keras.KerasTensor, width: int, name: str
) -> keras.KerasTensor:
    coarse = PlanarConv(width, 1, use_bias=False, name=f"{name}_coarse")(coarse)
    coarse = keras.layers.UpSampling2D(data_format="channels_last", interpolation="bilinear")(
        coarse
    )
    if fine.shape[-1] != width:
        fine = PlanarConv(width, 1, use_bias=False, name=f"{name}_fine")(fine)
    return convolution_unit(keras.layers.Add()([coarse, fine]), width, 3, 1, name)
