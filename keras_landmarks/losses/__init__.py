"""Losses that build their targets from points."""

from keras_landmarks.losses.vote_loss import VoteLoss

__all__ = ["VoteLoss"]
