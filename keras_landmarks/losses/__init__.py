"""Losses that build their targets from points or label maps."""

from keras_landmarks.losses.instance_loss import InstanceLoss
from keras_landmarks.losses.vote_loss import VoteLoss

__all__ = ["InstanceLoss", "VoteLoss"]
