"""Layers that run, with the same numbers, in Keras, SavedModel and builtin-only TFLite."""

from keras_landmarks.layers.batch_keypoint_nms import BatchKeypointNMS
from keras_landmarks.layers.contextual_attention import ContextualAttention
from keras_landmarks.layers.fully_conv_head import FullyConvHead
from keras_landmarks.layers.letterbox import Letterbox
from keras_landmarks.layers.patch_extract import PatchExtract
from keras_landmarks.layers.patch_fold import PatchFold
from keras_landmarks.layers.planar_conv import PlanarConv
from keras_landmarks.layers.residual_block import ResidualBlock
from keras_landmarks.layers.unletterbox import Unletterbox
from keras_landmarks.layers.vote_aggregation import VoteAggregation2D, VoteAggregation3D
from keras_landmarks.layers.vote_decode import VoteDecode
from keras_landmarks.layers.vote_head import VoteHead
from keras_landmarks.layers.vote_instances import VoteInstances
from keras_landmarks.layers.vote_peaks import VotePeaks
from keras_landmarks.layers.yolo_pose_nms import YoloPoseNMS

__all__ = [
    "BatchKeypointNMS",
    "ContextualAttention",
    "FullyConvHead",
    "Letterbox",
    "PatchExtract",
    "PatchFold",
    "PlanarConv",
    "ResidualBlock",
    "Unletterbox",
    "VoteAggregation2D",
    "VoteAggregation3D",
    "VoteDecode",
    "VoteHead",
    "VoteInstances",
    "VotePeaks",
    "YoloPoseNMS",
]
